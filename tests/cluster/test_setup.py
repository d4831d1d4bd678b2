"""An EDF's [setup] runs once, and jobs mount its result."""

import json
import os
import signal

import pytest

from tests.support import oci
from tests.support.apt_repository import Repository

from .harness import toml
from .sandbox.layout import LOGIN
from .steps import finish, process
from .stores import Stores

#: Differs each time that it is run.
STAMP = "cat /proc/sys/kernel/random/uuid > /stamp"


@pytest.fixture
def stores(cluster):
    return Stores(cluster)


def with_setup(cluster, *commands, files=(), name="env.toml", **keys):
    if "base_environment" not in keys:
        keys.setdefault("image", cluster.image("busybox"))
    return cluster.edf(f"[setup]\nfiles = {toml(files)}\nrun = {toml(commands)}\n", name, **keys)


def srun(cluster, edf, *words, **how):
    return cluster.run(["srun", f"--environment={edf}", *words], **how)


def stamp(cluster, edf):
    return srun(cluster, edf, "cat", "/stamp").stdout


def without_podman_on_login(cluster):
    podman = cluster.write("podman", f'#!/bin/sh\n[ $(hostname) != {LOGIN} ] && exec podman "$@"\n',
                           0o755)
    cluster.site(f"[podman]\npath = '{podman}'\n")


def test_packages_and_wheels_are_installed_once_for_all_nodes(cluster, stores):
    with Repository(cluster.dir / "repository") as repository:
        cluster.write("requirements.txt", "answer\n")
        edf = with_setup(cluster, "apt-get update && apt-get install -y greeter",
                         "pip install -r requirements.txt", files=["requirements.txt"],
                         image=cluster.push(repository.client(cluster.load_image("mpi"))))
        use = ["-N2", "sh", "-c", "greet; id -un; python3 -c 'import answer; print(answer.VALUE)'"]
        first = srun(cluster, edf, *use)
    assert first.stderr.count("Setting up greeter") == 1
    assert "Successfully installed answer" in first.stderr
    again = srun(cluster, edf, *use)
    assert again.stderr == ""
    for step in (first, again):
        assert sorted(step.stdout.split()) == ["42", "42", "bob", "bob", "greetings", "greetings"]
    assert stores.brolga("run", edf, "--", "greet").stdout == "greetings\n"
    cluster.assert_clean()


def test_it_runs_again_only_when_the_base_a_command_or_a_file_changes(cluster, stores):
    data = cluster.write("data/deep/file", "one")
    base = cluster.load_image("busybox")

    def attempt(*more, image=cluster.push(base), **keys):
        edf = with_setup(cluster, STAMP, *more, files=["data"], image=image, **keys)
        return stamp(cluster, edf)

    first = attempt()
    os.utime(data, (1, 1))
    assert attempt(env={"A": "b"}, mounts=["/tmp"]) == first
    stamps = [first, attempt("true"), attempt(image=cluster.push(base.extend(Env=["A=1"]), "2"))]
    for change in (lambda: data.write_text("two"), lambda: data.chmod(0o755),
                   lambda: data.rename(data.with_name("other"))):
        change()
        stamps.append(attempt())
    assert len(set(stamps)) == len(stamps)


def test_an_image_file_can_be_the_base(cluster, stores):
    base = cluster.load_image("busybox")
    edf = with_setup(cluster, STAMP, image=str(cluster.dir / "base.sqsh"))
    stores.brolga("convert", cluster.push(base), "base.sqsh")
    first = stamp(cluster, edf)
    assert stamp(cluster, edf) == first
    (cluster.dir / "base.sqsh").unlink()
    stores.brolga("convert", cluster.push(base.extend(oci.layer({"new": ""})), "2"), "base.sqsh")
    assert srun(cluster, edf, "cat", "/new", "/stamp").stdout != first


def test_jobs_that_are_submitted_together_run_it_once(cluster, stores):
    edf = with_setup(cluster, "echo working; sleep 1", STAMP)
    many = [cluster.start(["sbatch", "--parsable", f"--environment={edf}", "--output=%j.stamp",
                           "--wrap=cat /stamp"]) for _ in range(8)]
    ended = [finish(each) for each in many]
    assert sum(stderr.splitlines().count("working") for _, _, stderr in ended) == 1
    cluster.wait_for_idle()
    stamps = {(cluster.dir / f"{int(stdout)}.stamp").read_text() for _, stdout, _ in ended}
    assert len(stamps) == 1 and len(stamps.pop()) == 37


def test_a_failure_costs_no_job_and_leaves_nothing(cluster, stores):
    stores.brolga("pull", cluster.image("busybox"))
    before = stores.images()
    edf = with_setup(cluster, "touch /half", "echo the cause; exit 3")
    refused = cluster.run(["sbatch", f"--environment={edf}", "--wrap=true"], check=False)
    assert refused.returncode != 0 and refused.stdout == ""
    assert "the cause\n" in refused.stderr and f"{edf}:4: " in refused.stderr
    assert "failed with status 3" in refused.stderr
    assert [each["digest"] for each in stores.images()] == [each["digest"] for each in before]
    cluster.assert_clean()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_submission_leaves_nothing_in_the_way(cluster, stores, number):
    started = cluster.start(["sbatch", f"--environment={with_setup(cluster, 'sleep 77')}",
                             "--wrap=true"])
    process(cluster, lambda each: each.argv == ["sleep", "77"])
    started.send_signal(number)
    assert finish(started, 20)[0] != 0
    cluster.assert_clean()
    assert len(stores.images()) == 1 and not list(stores.root.rglob("setup-*"))


def test_it_sees_nothing_that_it_was_not_given(cluster, stores):
    secret = cluster.write("secret", "hunter2")
    cluster.site(f'[defaults]\nmounts = ["{cluster.dir}:/site"]\n')
    edf = with_setup(
        cluster, "env > /seen; cat /etc/passwd >> /seen; pwd > /files; find . >> /files",
        f"! ls {secret} && ! ls /site/secret && ! ls /data/secret && ! ls /home/bob",
        "ln -s /.brolga/brolga-guest /tmp/squeue && ! /tmp/squeue",
        "! cat /proc/$PPID/environ", files=[cluster.write("sub/given", "")],
        mounts=[f"{cluster.dir}:/data"], env={"FROM_EDF": "hunter2"})
    step = srun(cluster, edf, "cat", "/seen", "/files", env={"TOKEN": "hunter2"})
    assert "hunter2" not in step.stdout + step.stderr and "bob" not in step.stdout
    assert step.stdout.endswith("/tmp/setup\n.\n./given\n")


def test_what_it_deletes_links_and_hides_is_in_the_result(cluster, stores):
    base = cluster.load_image("busybox").extend(oci.layer({
        "old/a": "", "old/b": "", "tmp": oci.directory(0o1777), "tmp/junk": ""}))
    edf = with_setup(cluster, "rm -r /old /tmp/junk; mkdir /old; echo 1 > /old/c; ln /old/c /old/d",
                     "mkdir -p ~/.cargo /scratch/made; echo 2 > ~/.cargo/env",
                     image=cluster.push(base), mounts=["umount:/scratch"])
    step = srun(cluster, edf, "sh", "-c", "ls /old /tmp; stat -c %h /old/c; stat -c %a /tmp;"
                "cat /root/.cargo/env; ls -d /scratch/made")
    assert step.stdout.split() == ["/old:", "c", "d", "/tmp:", "2", "1777", "2", "/scratch/made"]


def test_heirs_share_the_result_of_their_base(cluster, stores):
    cluster.write("team/list", "the team's\n")
    cluster.write("list", "mine\n")
    team = with_setup(cluster, STAMP, "cp list /team", files=["list"], name="team/team.toml")
    other = cluster.edf(name="other.toml", base_environment=str(team))
    mine = with_setup(cluster, "cat /team list > /both", files=["list"],
                      base_environment=[str(team), str(other)])
    assert srun(cluster, mine, "cat", "/both", "/stamp").stdout == (
        "the team's\nmine\n" + stamp(cluster, other))
    shown = json.loads(stores.brolga("render", "--json", mine).stdout)["setup"]
    assert [each["files"] for each in shown] == [[f"{cluster.dir}/team/list"],
                                                 [f"{cluster.dir}/list"]]


@pytest.mark.vm("all")
def test_the_nodes_run_it_once_where_the_login_node_cannot(cluster, stores):
    without_podman_on_login(cluster)
    step = srun(cluster, with_setup(cluster, "echo working", STAMP), "-N2", "cat", "/stamp")
    assert "the job will run [setup] when it starts" in step.stderr
    assert step.stderr.splitlines().count("working") == 1
    assert len(step.stdout.split()) == 2 and len(set(step.stdout.split())) == 1
    cluster.assert_clean()


def test_a_queued_job_runs_what_was_submitted(cluster, stores):
    file = cluster.write("file", "then\n")
    edf = with_setup(cluster, "cp file /file", files=["file"])
    built = cluster.submit("cat /file", "--hold", f"--environment={edf}")
    without_podman_on_login(cluster)
    file.write_text("later\n")
    deferred = cluster.submit("cat /file", "--hold", f"--environment={edf}")
    file.write_text("now\n")
    stores.brolga("gc", "--older-than", "0s")
    cluster.run(["scontrol", "release", f"{built},{deferred}"])
    assert cluster.wait(built).output == "then\n"
    failed = cluster.wait(deferred)
    assert failed.state == "FAILED" and "has changed since the job was submitted" in failed.output


def test_another_image_in_a_step_does_not_get_the_jobs_setup(cluster, stores):
    job = cluster.sbatch(f"""srun --container-mounts=/tmp:/t ls /stamp
srun --container-image={cluster.image("busybox")} sh -c 'test -e /stamp || echo plain'
""", f"--environment={with_setup(cluster, STAMP)}")
    assert job.output == "/stamp\nplain\n", job


@pytest.mark.parametrize("rule, refusal", [
    ("require_site_images = true", "so [setup] cannot make one"),
    ('allowed_registries = ["registry.example.org"]', "does not allow the image")])
def test_the_sites_rule_on_images_applies(cluster, stores, rule, refusal):
    cluster.site(f'[images]\nsite_stores = ["{cluster.mkdir("site")}"]\n[policy]\n{rule}\n')
    edf = with_setup(cluster, "echo working")
    for command in (["srun", f"--environment={edf}", "true"], ["brolga", "run", edf, "true"]):
        refused = cluster.run(command, check=False)
        assert refused.returncode != 0 and refusal in refused.stderr
        assert "[setup] echo" not in refused.stderr


def test_it_works_where_only_registries_are_allowed(cluster, stores):
    cluster.site('[policy]\nallowed_registries = ["localhost:5000"]\nallow_image_files = false\n')
    assert len(stamp(cluster, with_setup(cluster, STAMP))) == 37


def test_mistakes_are_named(cluster, stores):
    def refusal(edf, **how):
        return srun(cluster, edf, "true", check=False, **how).stderr

    absent = with_setup(cluster, "true", files=["absent.txt"])
    assert f"{absent}:3: cannot read the file" in refusal(absent)
    assert "absent.txt" in stores.refused("validate", absent)
    assert "has no /bin/sh" in refusal(with_setup(cluster, "true", image=cluster.image("static")))
    assert "needs a store" in refusal(with_setup(cluster, "true"), env={"EDF_IMAGESTORE": "void"})
    assert "needs an image" in refusal(cluster.edf('[setup]\nrun = ["true"]\n'))
