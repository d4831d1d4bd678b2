"""The main job: MPI ranks on two nodes, in containers from a registry's image."""

import collections

import pytest

from .pmix import ALLREDUCE, MPI, needs_pmix
from .sandbox.layout import PROJECT, USERS

EXAMPLES = PROJECT / "examples"
RANKS = [f"rank {rank} of 4 on node{rank // 2 + 1}: sum 10" for rank in range(4)]
TWO_BY_TWO = ["srun", "-N2", "-n4", "--ntasks-per-node=2"]


def allreduce(cluster, mpi, program, user):
    step = cluster.run([*TWO_BY_TWO, f"--mpi={mpi}", "--environment=mpi.toml", program],
                       user=user, cwd=EXAMPLES)
    assert sorted(step.stdout.splitlines()) == RANKS


@pytest.mark.parametrize("mpi, program", [pytest.param("pmix", "./allreduce", marks=needs_pmix),
                                          ("pmi2", "./allreduce-mpich")])
@pytest.mark.vm("all")
def test_ranks_on_two_nodes_add_up(cluster, user, mpi, program):
    cluster.image("mpi")
    allreduce(cluster, mpi, program, user)
    cluster.assert_clean()


def test_two_nodes_import_once_and_the_second_run_needs_no_registry(cluster):
    cluster.image("mpi")
    store = cluster.env["EDF_IMAGESTORE"] = cluster.mkdir("store")
    layers = [layer.blob.digest for layer in cluster.load_image("mpi").layers]
    before = len(cluster.registry_requests())

    allreduce(cluster, MPI, f"./{ALLREDUCE}", "bob")
    first = cluster.registry_requests()
    assert [first[before:].count(f"GET /v2/mpi/blobs/{layer}") for layer in layers] == [1, 1, 1, 1]
    assert len(list(store.rglob("*.sqsh"))) == 1

    allreduce(cluster, MPI, f"./{ALLREDUCE}", "bob")
    assert cluster.registry_requests() == first


def test_the_ranks_of_a_node_share_one_container_as_the_user(cluster, user):
    # Each rank leaves a file in the container's root, and then waits for its input to end.
    script = ('touch /rank$SLURM_PROCID; '
              'echo $(hostname) $(id -u) $(id -un) $(readlink /proc/self/ns/mnt); cat; '
              'echo $(hostname) /rank*')
    edf = cluster.edf(image=cluster.image("busybox"))
    step = cluster.start([*TWO_BY_TWO, f"--environment={edf}", "sh", "-c", script], user=user)
    started = collections.Counter(tuple(step.stdout.readline().split()) for _ in range(4))

    assert [(*task[:3], count) for task, count in sorted(started.items())] == [
        (node, str(USERS[user].uid), user, 2) for node in ("node1", "node2")]
    assert sorted(each.machine for each in cluster.processes("conmon")) == ["node1", "node2"]

    seen = step.communicate(timeout=60)[0]
    assert set(seen.splitlines()) == {"node1 /rank0 /rank1", "node2 /rank2 /rank3"}
    assert step.returncode == 0
    cluster.assert_clean()


def test_the_deletions_in_the_image_hold(cluster):
    cluster.image("mpi")
    look = "import os; print(*map(os.path.exists, ['/usr/share/doc', '/usr/share/openmpi']))"
    step = cluster.run(["srun", "--environment=mpi.toml", "python3", "-c", look], cwd=EXAMPLES)
    assert step.stdout == "False True\n"


def test_the_hello_example(cluster):
    cluster.image("busybox")
    step = cluster.run(["srun", "--environment=hello.toml", "sh", "-c",
                        'echo "$GREETING in $PWD"; head -n 1 /etc/os-release'], cwd=EXAMPLES)
    assert step.stdout == "Hello from a container in /scratch\nID=busybox\n"
