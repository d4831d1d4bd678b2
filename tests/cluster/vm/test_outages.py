"""Whatever befalls a job, its node or its file server, no node drains and no store is damaged."""

import hashlib

import pytest

from ..harness import wait_until
from ..sandbox import daemons
from ..sandbox.layout import NODES
from ..sandbox.vm import file_server, guests, remote
from ..steps import busybox, finish, only_job, stored
from ..stores import noise
from .nodes import MB, assert_sound, waiting_step, with_ballast

pytestmark = pytest.mark.vm


def test_a_task_that_runs_out_of_memory(cluster, stores):
    step = cluster.run(["srun", "-wnode1", "--mem=150M", busybox(cluster), "sh", "-c",
                        "touch /written; exec dd if=/dev/zero of=/dev/null bs=300M"], check=False)
    assert step.returncode != 0 and "Out Of Memory" in step.stderr
    assert_sound(stores)


def test_a_job_with_a_named_container_is_preempted(cluster, stores):
    job = cluster.submit(f"srun {busybox(cluster)} --environment-name=c sh -c "
                         "'touch /written; echo ready; sleep 1000'",
                         "-ppreemptible", "-wnode1", "--exclusive")
    output = cluster.dir / f"slurm-{job}.out"
    wait_until(lambda: output.exists() and "ready" in output.read_text(), "the container")
    urgent = cluster.sbatch("echo mine", "-wnode1", "--exclusive")
    assert (cluster.wait(job).state, urgent.output) == ("PREEMPTED", "mine\n")
    assert_sound(stores)
    assert not list(stores.root.glob("use/*,running,*"))


def test_the_file_server_stops_under_a_reading_job_that_is_then_cancelled(cluster, stores):
    image = stored(cluster, cluster.push(with_ballast(cluster, 8)))
    step, _ = waiting_step(cluster, "echo ready; read line; exec cat /ballast > /dev/null",
                           f"--container-image={image}", nodes=2)
    with file_server.stopped():
        step.stdin.write("read\n")
        step.stdin.flush()
        for node in NODES:
            wait_until(lambda: "D" in remote.shell(node, "ps -L -o state= -C brolga-fuse"),
                       f"{node} to hang in NFS")
        cluster.run(["scancel", only_job(cluster)])
        cluster.wait_for_idle()
        cluster.assert_in_service()
    finish(step)
    assert_sound(stores)


def test_the_file_server_stops_under_a_reading_job_and_comes_back(cluster, stores):
    image = stored(cluster, cluster.push(with_ballast(cluster, 2)))
    step, _ = waiting_step(cluster, "echo ready; read line; exec md5sum /ballast",
                           f"--container-image={image}", "-wnode2")
    with file_server.stopped():
        step.stdin.write("read\n")
        step.stdin.flush()
        wait_until(lambda: "D" in remote.shell("node2", "ps -L -o state= -C brolga-fuse"),
                   "node2 to hang in NFS")
    status, output, _ = finish(step)
    assert (status, output.split()[0]) == (0, hashlib.md5(noise(2 * MB)).hexdigest())
    assert_sound(stores)


def test_a_power_cut_during_an_import(cluster, stores, kernel):
    image = cluster.push(with_ballast(cluster, 12))
    running, _ = waiting_step(cluster, "touch /written", "-wnode2", busybox(cluster))
    bare, _ = waiting_step(cluster, "true", "-wnode2")
    importing = cluster.start(["srun", "-wnode2", f"--container-image={image}", "true"])
    known = set(stores.files())
    wait_until(lambda: any(path.stat().st_size > MB for path in set(stores.files()) - known),
               "part of the image")
    remote.shell("node2", "sync -f /")  # so that the first step's layer outlasts the cut
    guests.cut_power("node2")
    assert image not in stores.names()

    again = cluster.run(["srun", "-wnode1", f"--container-image={image}", "md5sum", "/ballast"])
    assert again.stdout.split()[0] == hashlib.md5(noise(12 * MB)).hexdigest()
    guests.use_kernel(kernel)
    # Slurm 22.05's srun exits with 0 when it loses its node, with or without a container.
    status, _, _ = finish(bare)
    for ended, _, errors in map(finish, (importing, running)):
        assert ended == status and "Job step aborted" in errors
    cluster.wait_for_idle()
    wait_until(lambda: daemons.node_states()["node2"] == "idle", "node2 to return")
    assert remote.shell("node2", "ls -A /var/tmp/brolga") == ""
    remote.shell("node2", "find /var/spool/slurmd -type s -delete")  # of the dead slurmstepds
    cluster.run(["srun", "-wnode2", f"--container-image={image}", "true"])
    assert_sound(stores)
