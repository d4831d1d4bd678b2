"""The broadcast and a mount that passes from step to step are the job's, and go with it."""

import pytest

from ..harness import wait_until
from ..reading import Reading, reports
from ..sandbox.layout import NODES
from ..sandbox.vm import remote
from ..steps import finish, only_job
from ..test_reused_mounts import allocate
from .nodes import MB, assert_all_in_job, job_memory, memory_of, waiting_step

pytestmark = pytest.mark.vm("all")


def received_by_broadcast(cluster, reading):
    step, sums = waiting_step(cluster, "md5sum /a", reading.option, nodes=2)
    assert sums == [f"{reading.sum('a')}  /a"] * 2
    for node in NODES:
        assert_all_in_job(node, only_job(cluster))
        assert job_memory(node, only_job(cluster))["file"] > 19 * MB
        # slurmd writes the parcels, so they count against it until they are taken.
        wait_until(lambda: not remote.shell(node, "find /dev/shm -type f"), "the parcels to go")
        assert memory_of(node, "/system.slice/slurmd.service")["shmem"] < MB
    report, = reports(finish(step)[2], "node2")
    cluster.assert_clean()
    return report.from_broadcast


def test_the_broadcast(cluster):
    reading = Reading(cluster)
    reading.read("a", "-wnode1")
    # Nodes wait only seconds for a broadcast, which emulation on a busy host may take.
    for _ in range(4):
        if received_by_broadcast(cluster, reading):
            return
        for mark in reading.store.glob("cache-*/no-broadcast"):
            mark.unlink()
    pytest.fail("no broadcast has arrived")


def test_a_mount_that_is_handed_on(cluster):
    reading = Reading(cluster)
    option = allocate(cluster, reading, "-N2")
    job = option.partition("=")[2]
    reading.read("a", option)
    for node in NODES:
        assert_all_in_job(node, job)
        assert job_memory(node, job)["file"] > 19 * MB
    again = reports(reading.read("a", option))
    assert [(each.took_over, each.from_store < 1) for each in again] == [(True, True)] * 2
    cluster.run(["scancel", job])
    cluster.assert_clean()
