"""What Brolga does on a kernel that lacks something, which strace or ramfs imitates. The virtual
cluster boots such kernels."""

import pytest

from .steps import busybox, without_kernel_overlay
from .test_results import mount_tmpfs, plain
from .test_setup import srun, with_setup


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


def test_setup_works_under_fuse_overlayfs(cluster, stores):
    without_kernel_overlay(cluster)
    edf = with_setup(cluster, "awk '$2 == \"/\" {print $3}' /proc/mounts > /made")
    assert srun(cluster, edf, "cat", "/made").stdout == "fuse.fuse-overlayfs\n"


def test_slurm_commands_see_the_containers_files_under_fuse_overlayfs(cluster):
    without_kernel_overlay(cluster)
    step = cluster.run(["srun", busybox(cluster), "sh", "-c",
                        "echo own > /fed; srun --overlap -i /fed cat"])
    assert step.stdout == "own\n"


def test_a_fuse_overlayfs_that_fails_is_quoted(cluster):
    without_kernel_overlay(cluster)
    broken = cluster.write("broken", "#!/bin/sh\necho out of order >&2; exit 1\n", 0o755)
    cluster.cover("/usr/bin/fuse-overlayfs", broken, "node1")
    step = cluster.run(["srun", "-wnode1", busybox(cluster), "true"], check=False)
    assert step.returncode != 0
    assert "cannot mount the writable layer: fuse-overlayfs: out of order" in step.stderr
