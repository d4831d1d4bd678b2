"""The sandbox is what the other tests take it for, and the harness's checks can fail."""

import json

import pytest

from tests.support import oci

from .sandbox import machines
from .sandbox.layout import LOGS, WORKSTATION


def test_a_step_runs_on_both_nodes_as_the_user(cluster):
    step = cluster.run(["srun", "-N2", "sh", "-c", "echo $(hostname) $(id -Gn) $(pwd)"])
    assert sorted(step.stdout.splitlines()) == [f"{node} bob physics {cluster.dir}"
                                                for node in ("node1", "node2")]
    cluster.assert_clean()


def test_only_alice_has_subordinate_ids_and_nobody_a_session(cluster):
    seen = cluster.run(["sh", "-c", "cut -d: -f1 /etc/subuid; test ! -e /run/user"], node="node1")
    assert seen.stdout == "alice\n"


@pytest.mark.parametrize("directory", ["/tmp", "/var/tmp", "/dev/shm"])
def test_local_files_stay_on_their_node_and_count_as_left_behind(cluster, directory):
    cluster.run(["touch", f"{directory}/mark"], node="node1")
    cluster.callback(machines.path_on("node1", f"{directory}/mark").unlink)
    for elsewhere in ("login", "node2"):
        cluster.run(["test", "!", "-e", f"{directory}/mark"], node=elsewhere)
    with pytest.raises(AssertionError, match=f"node1: file {directory}/mark"):
        cluster.assert_clean(timeout=0)


def test_a_process_and_a_mount_count_as_left_behind(cluster):
    cluster.start(["sleep", "100"], node="node2")
    cluster.run(["mount", "-t", "tmpfs", "tmpfs", "/mnt"], user="root", node="node1")
    cluster.callback(cluster.run, ["umount", "/mnt"], user="root", node="node1")
    with pytest.raises(AssertionError, match=r"(?s)node1: mount /mnt.*node2: process \d+ sleep"):
        cluster.assert_clean(timeout=0)


def test_a_drained_node_is_noticed(cluster):
    cluster.run(["scontrol", "update", "NodeName=node2", "State=DRAIN", "Reason=test"], user="root")
    with pytest.raises(AssertionError, match="drained: test"):
        cluster.assert_clean()
    cluster.reset()


def test_a_batch_job_gives_its_state_and_output(cluster):
    job = cluster.sbatch("srun hostname; exit 3", "-w", "node2")
    assert (job.state, job.exit_code, job.output) == ("FAILED", 3, "node2\n")


def test_a_terminal_reaches_the_node(cluster):
    terminal = cluster.terminal(["srun", "--pty", "sh", "-c", "stty size; read n; exit $n"])
    terminal.expect("24 80")
    terminal.send("7\n")
    assert terminal.wait() == 7


def test_slurm_can_be_reconfigured_for_one_test(cluster):
    prolog = cluster.write("prolog", "#!/bin/sh\necho export SEEN=yes\n", 0o755)
    cluster.slurm_conf(TaskProlog=prolog)
    assert cluster.run(["srun", "printenv", "SEEN"]).stdout == "yes\n"
    cluster.plugstack("# none\n", node="node2")
    shown = cluster.run(["srun", "-N2", "--label", "cat", "/etc/slurm/plugstack.conf"]).stdout
    assert "1: # none" in shown and "0: # none" not in shown
    cluster.close()
    assert cluster.run(["srun", "-N2", "sh", "-c", "echo $SEEN; grep none /etc/slurm/plugstack.conf"
                        " || true"]).stdout == "\n\n"


@pytest.mark.parametrize("node", [None, "node1"])
def test_no_step_outlives_a_restart_of_slurm(cluster, node):
    step = cluster.start(["srun", "-wnode1", "sh", "-c", "echo up; exec sleep 100"])
    assert step.stdout.readline() == "up\n"
    log = LOGS / "slurmctld.log"
    before = log.read_text().count("Orphan")
    cluster.plugstack("# none\n", node=node)
    assert not cluster.processes("sleep")
    assert log.read_text().count("Orphan") == before


@pytest.mark.parametrize("compression", ["gzip", "zstd", "plain"])
def test_stock_podman_runs_a_composed_image(cluster, compression):
    change = oci.layer({"etc/.wh.passwd": "", "note": compression}, compression)
    reference = cluster.push(cluster.load_image("busybox").extend(change))
    before = cluster.registry_requests()
    podman = cluster.run(["podman", "run", "--rm", "--passwd=false", reference, "sh", "-c",
                          "cat /note; test ! -e /etc/passwd"], user="alice", node=WORKSTATION)
    assert podman.stdout == compression
    assert any(request.endswith(change.blob.digest)
               for request in cluster.registry_requests()[len(before):])


def test_the_network_leads_nowhere(cluster):
    routes = json.loads(cluster.run(["ip", "-json", "route"]).stdout)
    assert [route["dst"] for route in routes] == ["192.0.2.0/24"]
