"""What Brolga does on a kernel that lacks something, which strace imitates. The virtual cluster
boots such kernels."""

import pytest

from .test_results import mount_tmpfs, plain


def run_without(cluster, call, error, edf, script):
    return cluster.run(["strace", "-f", "--seccomp-bpf", "-o/dev/null", f"-etrace={call}",
                        f"-einject={call}:error={error}", "brolga", "run", edf, "--", "sh", "-c",
                        script], node="node1").stdout


@pytest.mark.parametrize("setting, on_disk", [("", True), ("memory", False)])
def test_without_attributes_in_tmpfs_the_layer_goes_to_a_disk(cluster, setting, on_disk):
    cluster.site(f'runtime.writable_dir = "{setting}"')
    root = run_without(cluster, "fsetxattr", "EOPNOTSUPP", plain(cluster), "cat /proc/mounts")
    assert ("upperdir=/var/tmp/brolga-" in root) == on_disk
    cluster.assert_clean()


def test_without_mount_setattr_read_only_still_covers_the_mounts_below(cluster):
    mount_tmpfs(cluster, cluster.mkdir("apps/sub"), "mode=1777,noexec")
    edf = plain(cluster, mounts=[f"{cluster.dir}/apps:/apps:ro"])
    said = run_without(cluster, "mount_setattr", "ENOSYS", edf,
                       "touch /apps/x /apps/sub/x /scratch/x 2>&1; grep /apps/sub /proc/mounts")
    assert said.count("Read-only file system") == 3 and "noexec" in said
