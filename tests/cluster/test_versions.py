"""What differs between releases of Slurm and Podman, and between OCI runtimes."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support import oci

from .pmix import needs_pmix
from .sandbox.layout import SLURM_CONF, USERS
from .steps import busybox, finish, lines, only_job, process, stored

AWKWARD = 'a,b=c "quoted", \\ é\nnext'


def test_a_sites_hook_sees_annotations_unchanged(cluster):
    hook = cluster.write("hook", f"#!/bin/sh\ncat > {cluster.dir}/state\n", 0o755)
    cluster.write("hooks.d/note.json", json.dumps({
        "version": "1.0.0", "hook": {"path": str(hook)}, "stages": ["prestart"],
        "when": {"annotations": {"org.example.note": "^a,b"}}}))
    cluster.site(f'podman.hooks_dirs = ["{cluster.dir}/hooks.d"]')
    cluster.run(["srun", busybox(cluster, annotations={"org.example.note": AWKWARD}), "true"])
    state = json.loads((cluster.dir / "state").read_text())
    assert state["annotations"]["org.example.note"] == AWKWARD


@pytest.mark.parametrize("runtime", ["crun", "runc"])
def test_entrypoint_and_tasks_are_the_user_under_each_runtime(cluster, runtime):
    if not shutil.which(runtime):
        pytest.skip(f"{runtime} is not installed")
    cluster.site(f'podman.runtime = "{runtime}"')
    layer = oci.layer({"start": oci.program('#!/bin/sh\nexport BY=$(id -u):$(id -g)\nexec "$@"\n')})
    image = stored(cluster, cluster.push(
        cluster.load_image("busybox").extend(layer, Entrypoint=["/start"])))
    show = ["sh", "-c", "touch /new; echo $BY $(id -u):$(id -g) $(stat -c %u:%g /new)"]
    option = busybox(cluster, image=image, entrypoint=True)
    own = "{0}:{0}".format(USERS["bob"].uid)
    assert lines(cluster.run(["srun", "-n2", option, *show])) == [f"{own} {own} {own}"] * 2
    assert lines(cluster.run(["srun", "--container-remap-root", option, *show])) == ["0:0 0:0 0:0"]
    cluster.assert_clean()


@pytest.mark.parametrize("mount, tree", [("/etc/hosts:/proc/new", "/proc"),
                                         ("/etc:/sys/class/new", "/sys"),
                                         ("tmpfs:/sys/new", "/sys"), ("tmpfs:/dev/new", "/dev")])
def test_a_new_mount_target_among_the_kernels_files_is_refused(cluster, mount, tree):
    step = cluster.run(["srun", busybox(cluster, mounts=[mount]), "true"], check=False)
    assert step.returncode != 0 and "Podman" not in step.stderr
    assert f'env.toml:1: "{mount.split(":")[1]}" cannot be made, as the container\'s {tree}' \
        in step.stderr


def test_mounts_on_the_kernels_files_and_within_them(cluster):
    file = cluster.write("text", "mine\n")
    option = busybox(cluster, mounts=[f"{file}:/proc/cpuinfo", "tmpfs:/sys/class",
                                      f"{file}:/sys/class/new"])
    step = cluster.run(["srun", option, "cat", "/proc/cpuinfo", "/sys/class/new"])
    assert step.stdout == "mine\nmine\n"


def test_an_unknown_cdi_device_is_named(cluster):
    step = cluster.run(["srun", busybox(cluster, devices=["example.org/card=7"]), "true"],
                       check=False)
    assert step.returncode != 0 and "unresolvable" not in step.stderr
    assert ('env.toml:1: no CDI file that Podman can read describes "example.org/card=7"'
            in step.stderr)


@needs_pmix
def test_pmix_finds_its_directory_in_each_component_and_under_a_nodes_own_tmpfs(cluster):
    for node in ("node1", "node2"):
        cluster.mkdir(f"tmp-{node}", mode=0o777)
    cluster.slurm_conf(TmpFS=f"{cluster.dir}/tmp-%n", SchedulerType="sched/backfill",
                       SchedulerParameters="bf_interval=1")
    edf = cluster.edf(image=stored(cluster, cluster.image("busybox")))
    show = ["sh", "-c", f"test -d {cluster.dir}/tmp-$SLURMD_NODENAME/spmix_appdir_* && hostname"]
    step = cluster.run(["srun", "--mpi=pmix", f"--environment={edf}", "-w", "node1", *show, ":",
                        "-w", "node2", *show])
    assert lines(step) == ["node1", "node2"]


def test_no_process_leaves_its_cgroup_on_a_version_2_node(cluster):
    if not Path("/sys/fs/cgroup/unified/cgroup.procs").exists():
        pytest.skip("needs a hybrid host, whose version 2 tree a node can be shown alone")
    cluster.cover("/sys/fs/cgroup", "/sys/fs/cgroup/unified", "node1")
    step = cluster.start(["srun", "-w", "node1", busybox(cluster), "cat"])
    task = process(cluster, lambda each: each.name == "cat")
    assert Path(f"/proc/{task.pid}/root/sys/fs/cgroup/cgroup.controllers").exists()
    assert {Path(f"/proc/{each.pid}/cgroup").read_text() for each in cluster.processes()
            if each.machine == "node1"} == {Path(f"/proc/{task.pid}/cgroup").read_text()}
    assert finish(step)[0] == 0


@pytest.mark.parametrize("options", [[], ["--environment-name=kept"]], ids=["step", "named"])
def test_every_process_is_charged_to_the_job(cluster, user, options):
    if "proctrack/cgroup" not in SLURM_CONF.read_text():
        pytest.skip("needs Slurm's cgroup plugins: ./dev cluster up --cgroups")
    step = cluster.start(["srun", "-N2", busybox(cluster), *options, "sh", "-c", "echo; exec cat"],
                         user=user)
    for node in ("node1", "node2"):
        process(cluster, lambda each: each.name == "cat" and each.machine == node)
    job = only_job(cluster)
    ours = [each for each in cluster.processes()
            if each.machine != "login" and each.name != "slurmstepd"]
    programs = {Path(each.argv[0]).name for each in ours}
    assert programs >= {"brolga-helper", "conmon", "brolga-guest", "cat"}
    for each in ours:
        groups = dict(line.split(":", 2)[1:]
                      for line in Path(f"/proc/{each.pid}/cgroup").read_text().splitlines())
        for controller in ("memory", "freezer"):
            assert f"/job_{job}/step_" in groups[controller], (each.argv, groups)
    assert finish(step)[0] == 0
    cluster.assert_clean()
