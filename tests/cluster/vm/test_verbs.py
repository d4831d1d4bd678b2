"""MPI between the nodes over Soft-RoCE, through the host's libraries."""

import pytest

from ..sandbox.layout import NODES
from ..sandbox.vm import remote
from ..steps import stored

pytestmark = pytest.mark.vm


def packets_received():
    counter = "/sys/class/infiniband/rxe0/ports/1/hw_counters/rcvd_pkts"
    return [int(remote.shell(node, f"cat {counter}")) for node in NODES]


def test_an_image_without_verbs_gets_the_hosts_mpi_and_uses_no_tcp(cluster):
    # UCX has no other transport to fall back on.
    edf = cluster.edf(image=stored(cluster, cluster.image("debian11")),
                      env={"UCX_TLS": "rc_verbs,ud_verbs,self"},
                      annotations={"mpi.enabled": "true", "glibc.enabled": "true"})
    inode = remote.shell("node1", "stat -Lc %i /usr/lib/*/libmpich.so.12").strip()
    before = packets_received()
    step = cluster.run(["srun", "-N2", "--mpi=pmi2", f"--environment={edf}", "which-mpich", "run"])
    assert [line.split("|")[1:] for line in step.stdout.splitlines()] == [[inode, "3"]] * 2
    assert all(now > then for now, then in zip(packets_received(), before))
    cluster.assert_clean()
