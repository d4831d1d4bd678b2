"""Where the writable layer goes on each kernel, and what `brolga doctor` says about it."""

import pytest

from ..sandbox.vm import remote
from ..steps import busybox, finish, kill, only_job
from ..test_doctor import doctor, expect
from ..test_failures import is_helper
from .nodes import waiting_step

pytestmark = pytest.mark.vm

PLACES = ("/var/tmp/brolga", "/var/tmp", "/tmp")


def layers():
    return remote.shell("node1", f"find {' '.join(PLACES)} -maxdepth 1 -name 'brolga-4*'").split()


def mount_on(cluster, place, script):
    remote.shell("node1", script)
    cluster.callback(remote.shell, "node1", f"umount {place}")


@pytest.mark.vm("all")
def test_doctor_passes_a_node_as_installed(cluster, kernel):
    findings = doctor(cluster)
    expect(findings, "container", "ok")
    expect(findings, "writable layer", *{"6.12": ("ok", "in memory"),
                                         "6.1": ("ok", "/var/tmp/brolga"),
                                         "5.10": ("warning", "fuse-overlayfs", "5.14")}[kernel])
    assert [each["check"] for each in findings if each["status"] != "ok"] == (
        ["kernel", "writable layer"] if kernel == "5.10" else [])


def test_disks_that_would_trap_a_job_are_passed_over_and_named(cluster):
    cluster.callback(remote.shell, "node1", "rm /root/quota.img")
    mount_on(cluster, "/var/tmp", "mount -t tmpfs -o mode=1777 memory /var/tmp")
    mount_on(cluster, "/var/tmp/brolga", """mkdir /var/tmp/brolga; cd /root
        mke2fs -q -t ext4 -O quota,^has_journal -N 100 quota.img 6G
        mount -o loop,usrquota quota.img /var/tmp/brolga; chmod 1777 /var/tmp/brolga
        setquota bob 0 100M 0 0 /var/tmp/brolga""")
    mount_on(cluster, "/tmp", "mount --bind -o noexec /tmp /tmp")
    findings = doctor(cluster)
    expect(findings, "container", "ok")
    for reason in ('"/var/tmp/brolga" has only 105 MB', '"/var/tmp" is not on a local disk',
                   '"/tmp" is mounted noexec'):
        expect(findings, "writable layer", "warning", reason, "runtime.writable_dir")


@pytest.mark.parametrize("victim", ["helper", "job"])
def test_a_layer_on_disk_is_swept_after_a_kill(cluster, victim):
    step, _ = waiting_step(cluster, "mkdir -m 0 /closed", "-wnode1", busybox(cluster))
    assert len(layers()) == 1
    own = cluster.run(["mktemp", "-d", "/var/tmp/brolga/brolga-42002-XXXXXX"], node="node1").stdout
    if victim == "helper":
        kill(cluster, is_helper)
    else:
        cluster.run(["scancel", "--signal=KILL", only_job(cluster)])
    finish(step)
    cluster.wait_for_idle()
    cluster.run(["rmdir", own.strip()], node="node1")
    cluster.assert_clean()
