"""Brolga beside the real Pyxis, in both orders of loading."""

import pytest

from tests.bench import peers

from .sandbox.layout import PLUGIN, PLUGSTACK
from .steps import busybox, lines

WHO = ["sh", "-c", "test -e /.brolga && echo brolga; test -e /etc/rc && echo pyxis; echo ran"]
SCRIPT = f"sh -c '{WHO[2]}'"
BROLGA, PYXIS, HOST = "brolga\nran\n", "pyxis\nran\n", "ran\n"


class Site:
    def __init__(self, cluster, first):
        try:
            self.pyxis = peers.Pyxis(cluster)
        except peers.Missing as missing:
            pytest.skip(str(missing))
        self.cluster, self.first = cluster, first
        self.file = self.pyxis.enroot.image(cluster.image("busybox"))
        self.ours, self.theirs = busybox(cluster), f"--container-image={self.file}"
        self.load()

    def load(self, arguments=""):
        both = [f"required {PLUGIN} {arguments}\n", self.pyxis.line()]
        self.cluster.replace_file(PLUGSTACK, "".join(both[::1 if self.first == "brolga" else -1]))


@pytest.fixture(params=["brolga", "pyxis"], ids=lambda first: f"{first}-first")
def site(cluster, request):
    return Site(cluster, request.param)


def test_each_keeps_its_own_options(cluster, site):
    variable = {"PYXIS_CONTAINER_IMAGE": site.file}
    for options, variables, expected in (([site.ours], {}, BROLGA), ([site.theirs], {}, PYXIS),
                                         ([], variable, PYXIS), ([], {}, HOST),
                                         (["--environment=none", site.theirs], {}, PYXIS)):
        step = cluster.run(["srun", "-N2", *options, *WHO], env=variables)
        assert lines(step) == sorted(expected.split() * 2), options
        assert "provided by both" not in step.stderr
    assert cluster.sbatch(SCRIPT, site.ours).output == BROLGA
    assert cluster.sbatch(SCRIPT, site.theirs).output == PYXIS


def test_one_job_can_use_each_in_turn(cluster, site):
    job = cluster.sbatch(f"""srun {site.ours} --environment-name=kept {SCRIPT}
srun {site.theirs} --container-name=kept {SCRIPT}
PYXIS_CONTAINER_IMAGE={site.file} brolga ps --json | grep -c '"kept"'
srun --environment-name=kept {SCRIPT}""")
    assert job.output == BROLGA + PYXIS + "1\n" + BROLGA
    inside = cluster.sbatch(f"srun --environment=none {site.theirs} {SCRIPT}", site.ours)
    assert inside.output == PYXIS


def test_asking_for_both_is_refused(cluster, site):
    ours, theirs, variable = site.ours, site.theirs, "PYXIS_CONTAINER_IMAGE"
    for command, named in (
            (["srun", ours, theirs], "--container-image"),
            (["srun", ours, "--container-mounts=/tmp:/in"], "--container-mounts"),
            (["srun", "--environment-name=kept", "--container-name=kept"], "--container-name"),
            (["env", f"{variable}={site.file}", "srun", ours], variable),
            (["srun", f"--export=ALL,{variable}={site.file}", ours], variable),
            (["srun", ours, *WHO, ":", "--environment=none", theirs], "--container-image"),
            (["srun", theirs, *WHO, ":", ours], "--container-image"),
            (["salloc", ours, theirs], "--container-image"),
            (["salloc", ours, "srun", theirs], "--container-image"),
            (["salloc", theirs, "srun", ours], "--container-image")):
        step = cluster.run([*command, *WHO], check=False)
        assert step.returncode != 0 and step.stdout == "", command
        assert f"both Brolga (--environment) and Pyxis ({named})" in step.stderr, command
    batch = cluster.run(["sbatch", ours, theirs, "--wrap=true"], check=False)
    assert batch.returncode != 0 and "both Brolga" in batch.stderr


def release(cluster, job):
    cluster.run(["scontrol", "release", job])
    return cluster.wait(job)


def test_the_move_and_the_way_back(cluster, site):
    """One command, and one image file, at each stage."""
    command = ["srun", site.theirs, "sh", "-c", "test -e /.brolga && echo brolga || echo pyxis"]
    assert cluster.run(command).stdout == "pyxis\n"
    site.load("pyxis_options=on")
    clash = cluster.run(command)
    assert clash.stdout == f"{site.first}\n" and "provided by both" in clash.stderr

    site.load()
    waiting = cluster.submit(SCRIPT, "--hold", site.theirs)
    cluster.replace_file(PLUGSTACK, f"required {PLUGIN}\n")
    assert cluster.run(command).stdout == "brolga\n"
    orphan = release(cluster, waiting)
    assert orphan.state == "FAILED" and "submitted for Pyxis" in orphan.output
    assert HOST not in orphan.output

    waiting = cluster.submit(SCRIPT, "--hold", f"--container-image={cluster.image('busybox')}")
    site.load()
    assert release(cluster, waiting).output.endswith(BROLGA)

    converted = cluster.dir / "converted.sqsh"
    cluster.run(["brolga", "convert", cluster.image("busybox"), converted])
    cluster.replace_file(PLUGSTACK, site.pyxis.line())
    assert cluster.run(command).stdout == "pyxis\n"
    back = cluster.run(["srun", f"--container-image={converted}", "cat", "/etc/os-release"])
    assert "ID=busybox" in back.stdout
