"""Whatever fails: one message per node, no command on the host, no drained node, no leftovers."""

import json
import os
import platform
import signal
import socket

import pytest

from .sandbox import machines
from .sandbox.layout import NODES
from .sandbox.linux import wait_until
from .steps import (SHOW_REQUEST, appears, busybox, finish, kill, only_job, process,
                    reporting_nodes)

MARK = ["sh", "-c", "echo ran; touch ran"]


def fails_once_per_node(cluster, option, message, **how):
    step = cluster.run(["srun", "-N2", "-n8", *([option] if option else []), *MARK], check=False,
                       **how)
    assert step.returncode != 0 and step.stdout == "" and not (cluster.dir / "ran").exists()
    assert reporting_nodes(step.stderr) == list(NODES), step.stderr
    assert step.stderr.count(message) == 2, step.stderr
    cluster.assert_clean()


def podman_that(cluster, script, more=""):
    path = cluster.write("podman", f"#!/bin/sh\n{script}\n", 0o755)
    cluster.site(f'[podman]\npath = "{path}"\n{more}')


def hook_that(cluster, script, stage="prestart", more=""):
    path = cluster.write("hook", f"#!/bin/sh\n{script}\n", 0o755)
    cluster.write("hooks.d/hook.json", json.dumps(
        {"version": "1.0.0", "hook": {"path": str(path)}, "when": {"always": True},
         "stages": [stage]}))
    cluster.site(f'[podman]\nhooks_dirs = ["{cluster.dir}/hooks.d"]\n{more}')


def local_layers(cluster, size):
    """Keeps writable layers in a tmpfs of this size on each node."""
    layers = cluster.mkdir("layers", mode=0o1777)
    for node in NODES:
        cluster.cover(layers, layers, node)
        cluster.run(["mount", "-n", "-t", "tmpfs", "-o", f"size={size}", "layers", layers],
                    user="root", node=node)
        cluster.callback(cluster.run, ["umount", "-nl", layers], user="root", node=node)
    cluster.site(f'[runtime]\nwritable_dir = "{layers}"\n', name="layers.toml")
    return layers


def is_helper(each):
    return each.argv[-1] == "step" and each.name == "brolga-helper"


def test_podman_missing(cluster):
    cluster.site('[podman]\npath = "/usr/bin/absent"\n')
    fails_once_per_node(cluster, busybox(cluster), "Podman is not installed")
    job = cluster.sbatch("touch ran", busybox(cluster))
    assert job.state == "FAILED" and "Podman is not installed" in job.output


def test_podman_rejects_an_option(cluster):
    cluster.site('[podman]\nrun_options = ["--no-such-option"]\n')
    fails_once_per_node(cluster, busybox(cluster), "unknown flag: --no-such-option")


def test_podman_crashes(cluster):
    podman_that(cluster, "kill -SEGV $$")
    fails_once_per_node(cluster, busybox(cluster), "Podman crashed with signal 11")


def test_podman_hangs(cluster):
    podman_that(cluster, "setsid sleep 100 & sleep 100", "[timeouts]\nstart = 2\n")
    fails_once_per_node(cluster, busybox(cluster), "gave up after 2 s while waiting for Podman")


def test_a_hook_fails(cluster):
    hook_that(cluster, "exit 3")
    fails_once_per_node(cluster, busybox(cluster), "Podman could not start the container")


def test_a_hook_hangs(cluster):
    hook_that(cluster, "sleep 100", more="[timeouts]\nstart = 2\n")
    fails_once_per_node(cluster, busybox(cluster), "gave up after 2 s")


def test_a_poststop_hook_runs(cluster):
    hook_that(cluster, f"touch {cluster.dir}/stopped", "poststop")
    cluster.run(["srun", busybox(cluster), "true"])
    assert (cluster.dir / "stopped").exists()
    cluster.assert_clean()


def test_an_entrypoint_that_does_not_run_its_arguments(cluster):
    image = cluster.push(cluster.load_image("busybox").extend(Entrypoint=["echo", "hello"]))
    fails_once_per_node(cluster, busybox(cluster, image=image, entrypoint=True),
                        "without running its arguments")


def test_a_missing_working_directory(cluster):
    fails_once_per_node(cluster, busybox(cluster, workdir="/absent"), "as the working directory")


def test_an_image_cut_short_while_the_job_waits(cluster):
    image = cluster.dir / "image.sqsh"
    cluster.run(["brolga", "convert", cluster.image("busybox"), image])
    job = cluster.submit("srun touch ran", "--hold", "-N2", busybox(cluster, image=image))
    os.truncate(image, image.stat().st_size // 2)
    cluster.run(["scontrol", "release", job])
    ended = cluster.wait(job)
    assert ended.state == "FAILED" and len(reporting_nodes(ended.output)) == 1
    assert "image.sqsh" in ended.output and not (cluster.dir / "ran").exists()
    cluster.assert_clean()


def test_a_full_tmpfs(cluster):
    layers = local_layers(cluster, "64k")
    for node in NODES:
        cluster.run(["sh", "-c", f"cat /dev/zero > {layers}/filler; true"], node=node)
    fails_once_per_node(cluster, busybox(cluster), "No space left on device")
    assert [os.listdir(machines.path_on(node, layers)) for node in NODES] == [["filler"]] * 2


def test_clean_up_that_fails_keeps_the_exit_status(cluster):
    layers = local_layers(cluster, "10m")
    step = cluster.start(["srun", "-wnode1", busybox(cluster), "sh", "-c", "touch ready; read x"])
    appears(cluster.dir / "ready")
    machines.path_on("node1", layers).chmod(0o555)
    step.stdin.write("\n")
    status, _, stderr = finish(step)
    assert status == 0 and "cannot remove the writable layer" in stderr


def stored_request(cluster):
    """Leaves an image in a store of its own; gives the store, and a request that names it."""
    store = cluster.env["EDF_IMAGESTORE"] = cluster.mkdir("store")
    shown = cluster.run(["srun", busybox(cluster), *SHOW_REQUEST])
    return store, shown.stdout.rstrip("\n")


def test_an_unreadable_store(cluster):
    store, request = stored_request(cluster)
    store.chmod(0)
    cluster.site('[images]\npull = "never"\n')  # Otherwise each node imports a copy for itself.
    fails_once_per_node(cluster, None, "Permission denied", env={"SLURM_BROLGA_REQUEST": request})


def test_a_stalled_store(cluster):
    store, request = stored_request(cluster)
    cluster.site("[timeouts]\nstart = 1\n")
    # A FUSE mount that nobody serves answers nothing, like a filesystem whose server is down.
    device = os.open(machines.path_on("node1", "/dev/fuse"), os.O_RDWR)
    options = f"fd={device},rootmode=40000,user_id=0,group_id=0,allow_other"
    cluster.run(["mount", "-ni", "-t", "fuse", "-o", options, "stalled", store], user="root",
                node="node1", pass_fds=[device])
    try:
        step = cluster.run(["srun", "-wnode1", "-n4", *MARK], check=False,
                           env={"SLURM_BROLGA_REQUEST": request})
        assert step.stdout == "" and reporting_nodes(step.stderr) == ["node1"]
        assert "while looking for the image in the stores" in step.stderr
    finally:
        os.close(device)
        cluster.run(["umount", "-nlc", store], user="root", node="node1")
    cluster.assert_clean()


@pytest.mark.parametrize("request_text, message", [
    ("garbage", "is damaged"),
    ('1 digest=../../x {"version":1}', "a wrong digest"),
    ('2 {"version":2}', "another release of Brolga"),
    ('0 {"version":0}', "another release of Brolga"),
    ('1 future=1 {"version":1}', "may have a newer release"),
    ("1 " + "x" * 125_000, "above the limit"),
], ids=["garbage", "digest", "newer", "older", "unknown field", "oversized"])
def test_a_forged_request(cluster, request_text, message):
    fails_once_per_node(cluster, None, message, env={"SLURM_BROLGA_REQUEST": request_text})


def running_step(cluster, *options, prelude=""):
    step = cluster.start(["srun", "-wnode1", "-n4", busybox(cluster), *options, "sh", "-c",
                          f"{prelude} touch ready-$SLURM_PROCID; sleep 100; echo ran"])
    for task in range(4):
        appears(cluster.dir / f"ready-{task}")
    return step


@pytest.mark.parametrize("options", [[], ["--environment-name=kept"]], ids=["own", "named"])
@pytest.mark.vm
def test_the_fuse_process_is_killed(cluster, options):
    step = running_step(cluster, *options)
    kill(cluster, lambda each: each.name == "brolga-fuse")
    status, stdout, stderr = finish(step)
    assert status != 0 and stdout == "" and reporting_nodes(stderr) == ["node1"]
    cluster.assert_clean()


def crash(pid):
    """Puts invalid instructions where it sleeps, and wakes it: a mere signal would be blocked."""
    wait_until(lambda: "poll" in open(f"/proc/{pid}/wchan").read(), "it to wait")
    place = int(open(f"/proc/{pid}/syscall").read().split()[-1], 16)
    with open(f"/proc/{pid}/mem", "r+b", buffering=0) as memory:
        memory.seek(place - 4)
        memory.write(b"\xff" * 12)
    os.kill(pid, signal.SIGSTOP)
    wait_until(lambda: "stopped" in open(f"/proc/{pid}/status").read(), "it to stop")
    os.kill(pid, signal.SIGCONT)


@pytest.mark.parametrize("victim, subject", [(0, "Brolga's helper"), (1, "keeps the container")])
def test_a_crash_is_named_as_one(cluster, victim, subject):
    if victim == 0 and tuple(map(int, platform.libc_ver()[1].split("."))) >= (2, 41):
        pytest.skip("this glibc's calls share the code that the test ruins, so none can report")
    podman_that(cluster, f"touch {cluster.dir}/starting; exec sleep 100")
    step = cluster.start(["srun", busybox(cluster), *MARK])
    appears(cluster.dir / "starting")
    crash(sorted(each.pid for each in cluster.processes() if is_helper(each))[victim])
    status, _, stderr = finish(step)
    assert status != 0 and f"{subject} crashed with signal 4" in stderr and "--mem" not in stderr
    cluster.assert_clean()


@pytest.mark.parametrize("victim, message", [("task", "the task that was starting"),
                                             ("helper", "helper was killed")])
def test_a_kill_during_the_start(cluster, victim, message):
    podman_that(cluster, f"touch {cluster.dir}/starting; exec sleep 100")
    step = cluster.start(["srun", "-wnode1", "-n4", busybox(cluster), *MARK])
    appears(cluster.dir / "starting")
    if victim == "helper":
        os.kill(min(each.pid for each in cluster.processes() if is_helper(each)), signal.SIGKILL)
    else:
        # The other tasks sleep on a futex.
        kill(cluster, lambda each: each.name == "slurmstepd" and each.uid != 0
             and "poll" in open(f"/proc/{each.pid}/wchan").read())
    status, stdout, stderr = finish(step)
    assert status != 0 and stdout == "" and stderr.count(message) == 1
    cluster.assert_clean()


def test_slurmstepd_is_killed(cluster):
    layers = local_layers(cluster, "10m")
    # An earlier test's slurmstepd may hang in PMIx's own clean-up.
    earlier = cluster.processes()
    running_step(cluster)
    kill(cluster, lambda each: each.name == "slurmstepd" and each.uid == 0 and each not in earlier)
    process(cluster, lambda each: each.name == "srun")
    cluster.run(["scancel", only_job(cluster)])
    cluster.wait_for_idle()
    assert [each.argv for each in cluster.processes()
            if each.machine == "node1" and each not in earlier] == []
    assert os.listdir(machines.path_on("node1", layers)) == []


def stalled_import(cluster):
    """An option for an image whose registry never answers."""
    silent = socket.create_server(("127.0.0.1", 0))
    cluster.callback(silent.close)
    cluster.site("[timeouts]\nregistry = 1\n")
    cluster.env["EDF_IMAGESTORE"] = cluster.mkdir("store")
    return busybox(cluster, image=f"localhost:{silent.getsockname()[1]}/app")


def step_in_phase(cluster, phase, *options):
    if phase == "running":
        return running_step(cluster, *options, prelude="trap '' TERM;")
    if phase == "importing":
        option = stalled_import(cluster)
    else:
        podman_that(cluster, "exec sleep 200")
        option = busybox(cluster)
    step = cluster.start(["srun", "-wnode1", "-n4", *options, option, *MARK])
    process(cluster, is_helper if phase == "importing" else lambda each: each.name == "sleep")
    return step


@pytest.mark.parametrize("phase", ["importing", "starting", "running"])
def test_scancel(cluster, phase):
    layers = local_layers(cluster, "10m")
    step = step_in_phase(cluster, phase)
    cluster.run(["scancel", only_job(cluster)])
    assert finish(step)[1] == ""
    cluster.assert_clean()
    assert os.listdir(machines.path_on("node1", layers)) == []


@pytest.mark.slow  # Slurm looks at time limits twice a minute.
@pytest.mark.parametrize("phase", ["importing", "starting", "running"])
def test_the_time_limit(cluster, phase):
    step = step_in_phase(cluster, phase, "--time=5")
    cluster.run(["scontrol", "update", f"JobId={only_job(cluster)}", "EndTime=now+1"], user="root")
    # srun's status says nothing here: it is 0, container or not, if it stops waiting for a task.
    _, stdout, stderr = finish(step, 90)
    assert stdout == "" and "TIME LIMIT" in stderr
    cluster.assert_clean()


def test_a_node_without_the_plugin(cluster):
    cluster.plugstack("", node="node2")
    step = cluster.run(["srun", "-N2", busybox(cluster), "hostname"], check=False)
    assert step.returncode != 0 and step.stdout == "node1\n"
    assert "plugin-is-not-loaded-on-this-node" in step.stderr and "node2: task 1" in step.stderr


@pytest.mark.vm
def test_a_helper_out_of_memory(cluster):
    if "proctrack/cgroup" not in cluster.run(["scontrol", "show", "config"]).stdout:
        pytest.skip("needs memory limits: ./dev cluster up --cgroups")
    podman_that(cluster, "exec tail /dev/zero")
    step = cluster.run(["srun", "--mem=200M", busybox(cluster), *MARK], check=False)
    assert step.returncode != 0 and step.stdout == "" and "Out Of Memory" in step.stderr
    cluster.assert_clean()
