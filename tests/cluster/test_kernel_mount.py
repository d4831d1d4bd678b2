"""The kernel mounts the images of site stores, and never a file that a user can have written."""

import os
import platform
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import oci

from .harness import wait_until
from .sandbox import machines
from .sandbox.layout import MOUNT_PLUGIN, PLUGIN
from .stores import Stores

pytestmark = pytest.mark.skipif(
    tuple(map(int, re.findall(r"\d+", platform.release())[:2])) < (6, 2) or
    "squashfs" not in Path("/proc/filesystems").read_text() or
    not Path("/sys/module/loop").exists(),
    reason="needs Linux 6.2, with loop devices and SquashFS loaded")

# Asks for the image that two hexadecimal arguments name. What follows finds the answer in `words`
# and `fds`.
ASK = """
import ctypes, os, socket, sys
line = socket.socket(socket.AF_UNIX)
line.connect("/run/brolga-mounts/{SLURM_JOB_ID}/{SLURM_STEP_ID}".format_map(os.environ))
line.send(bytes.fromhex(sys.argv[1] + sys.argv[2]))
words, fds, _, _ = socket.recv_fds(line, 4096, 1)
"""


class Site:
    """A site store with busybox in it."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.stores = Stores(cluster)
        self.path = cluster.mkdir("site", user="root", mode=0o755)
        cluster.dir.chmod(0o1777)
        os.chown(cluster.dir, 0, 0)
        cluster.site(f'[images]\nsite_stores = ["{self.path}"]\n')
        self.image = cluster.image("busybox")
        self.stores.brolga("pull", "--store", self.path, self.image, user="root")
        self.file = next(self.path.rglob("*.sqsh"))
        self.edf = cluster.edf(image=self.image, annotations={"com.sarus.perfmon": "true"})
        self.load(self.path)

    def load(self, *arguments):
        self.cluster.plugstack(f"required {PLUGIN}\n"
                               f"optional {MOUNT_PLUGIN} {' '.join(map(str, arguments))}\n")

    def run(self, script="true", *options, **how):
        return self.cluster.run(["srun", "-wnode1", *options, f"--environment={self.edf}",
                                 "sh", "-c", script], **how)

    def ask(self, then, file=None, **how):
        file = file or self.file
        return self.cluster.run(["srun", "/usr/bin/python3", "-c", ASK + then, file.parent.name,
                                 file.stem], **how).stdout

    def devices(self):
        found = []
        for path in Path("/sys/block").glob("loop*/loop/backing_file"):
            try:
                found += [path.parts[3]] if self.file.name in path.read_text() else []
            except OSError:  # just freed
                continue
        return found

    def assert_clean(self):
        self.cluster.wait_for_idle()
        wait_until(lambda: not self.devices(), "the loop device is freed")
        for node in ("node1", "node2"):
            top = machines.path_on(node, "/run/brolga-mounts")
            if top.exists():
                top.rmdir()
        self.cluster.assert_clean()


@pytest.fixture
def site(cluster):
    made = Site(cluster)
    yield made
    made.assert_clean()


def test_a_site_image_needs_no_fuse_and_is_writable(site, user):
    step = site.run("echo new >> /etc/passwd; tail -n1 /etc/passwd; stat -c %u /bin/busybox; id -u",
                    user=user)
    said, owner, uid = step.stdout.split()
    assert (said, owner) == ("new", uid)
    assert f"the kernel mounts {site.file}" in step.stderr
    assert site.run("tail -n1 /etc/passwd", user=user).stdout != "new\n"


def test_a_thin_image_is_left_to_fuse(site):
    cluster = site.cluster
    thin = cluster.push(cluster.load_image("busybox").extend(oci.layer({"says": "thin"})))
    # A pull makes a thin image only in a store that it does not know as the site's.
    site.stores.brolga("pull", "--store", site.path, thin, user="root",
                       env={"BROLGA_CONFIG_DIR": cluster.mkdir("no-site")})
    site.edf = cluster.edf(image=thin, annotations={"com.sarus.perfmon": "true"})
    step = site.run("cat /says")
    assert step.stdout == "thin" and "kernel mount" not in step.stderr


def test_steps_and_users_share_one_device_until_their_jobs_end(site):
    cluster = site.cluster
    step = f"srun --environment={site.edf} true"
    jobs = [cluster.start(["salloc", "-wnode1", "-n1", "sh", "-c",
                           f"{step} && {step} && echo ran && read line"], user=name)
            for name in ("alice", "bob")]
    assert [job.stdout.readline() for job in jobs] == ["ran\n"] * 2
    assert len(site.devices()) == 1
    mounts = Path(f"/proc/{machines.holder('node1')}/mountinfo").read_text()
    assert mounts.count(" squashfs ") == 2
    for job in jobs:
        assert job.communicate("\n", timeout=30)[1].count("the kernel mounts") == 2


def test_a_named_container_and_two_nodes(site):
    step = f"srun -N2 --environment={site.edf} --environment-name=kept"
    job = site.cluster.run(["salloc", "-N2", "sh", "-c",
                            f"{step} touch /made && {step} ls /made && "
                            "cat /sys/block/loop*/loop/backing_file"])
    assert job.stdout.count("/made\n") == 2 and site.file.name in job.stdout


def test_files_that_a_user_could_change_go_through_fuse(site):
    def refused(reason):
        step = site.run("echo ran")
        assert step.stdout == "ran\n" and "the kernel mounts" not in step.stderr
        assert re.search(f"no kernel mount: .*{reason}", step.stderr), step.stderr
        assert not site.devices()

    for path in (site.file, site.file.parent, site.path, site.path.parent):
        mode = path.stat().st_mode
        shutil.chown(path, "bob")
        refused("belongs to a user")
        shutil.chown(path, "root")
        path.chmod(mode & 0o777 | 0o020)
        refused("writable by its group or by others")
        path.chmod(mode)
    site.file.parent.chmod(0o1777)
    refused("writable by its group or by others")
    site.file.parent.chmod(0o755)

    own = site.cluster.dir / "own.sqsh"
    site.file.rename(own)
    site.file.symlink_to(own)
    answer = site.ask("print(len(fds), words)")
    assert answer.startswith("0 ") and "is a symbolic link" in answer


def test_a_personal_store_and_a_bare_file_never_reach_the_kernel(site):
    image = site.cluster.push(site.cluster.load_image("static"))
    site.stores.brolga("pull", image)
    own = next(site.stores.path.rglob("*.sqsh"))
    answer = site.ask("print(len(fds), words)", own)
    assert answer.startswith("0 ") and "none of the stores" in answer

    for source in (image, own):
        edf = site.cluster.edf(name="own.toml", image=source,
                               annotations={"com.sarus.perfmon": "true"})
        step = site.cluster.run(["srun", f"--environment={edf}", "/app"])
        assert "mount" in step.stderr and "the kernel mounts" not in step.stderr


def test_a_store_on_fuse_is_refused_whoever_seems_to_own_it(site):
    cluster = site.cluster
    subprocess.run(["mksquashfs", site.path, cluster.dir / "store.sqsh", "-quiet", "-no-progress"],
                   check=True)
    cluster.run(["squashfuse", "-o", "allow_other", cluster.dir / "store.sqsh", site.path],
                user="root", node="node1")
    try:
        assert "is on FUSE" in site.run().stderr
    finally:
        cluster.wait_for_idle()
        cluster.run(["umount", "-n", "--lazy", site.path], user="root", node="node1")
        # A newer libfuse has mount(8) record what root mounts.
        cluster.run(["rm", "-rf", "/run/mount"], user="root", node="node1")


def test_a_user_gets_only_what_that_user_can_read(site):
    site.file.chmod(0o640)
    shutil.chown(site.file, group="physics")
    assert site.ask("print(len(fds))", user="bob") == "1\n"
    answer = site.ask("print(len(fds), words)", user="alice")
    assert answer.startswith("0 ") and "Permission denied" in answer


def test_the_mounts_flags_are_locked(site):
    # mount_setattr, to clear each of read-only, nosuid and nodev, in the user's own namespaces.
    answer = site.ask("""
import errno
libc = ctypes.CDLL(None, use_errno=True)
libc.syscall.argtypes = [ctypes.c_long, ctypes.c_int, ctypes.c_char_p, ctypes.c_long,
                         ctypes.c_void_p, ctypes.c_long]
assert libc.unshare(0x10020000) == 0
assert libc.syscall(429, fds[0], b"", -100, ctypes.c_char_p(b"/mnt"), 4) == 0
for flag in (1, 2, 4, 8):
    failed = libc.syscall(442, -100, b"/mnt", 0, (ctypes.c_uint64 * 4)(0, flag, 0, 0), 32)
    print(errno.errorcode[ctypes.get_errno()] if failed else "allowed")
""")
    # The last is noexec, which was never set: it shows that the call itself is permitted.
    assert answer.split() == ["EPERM", "EPERM", "EPERM", "allowed"]


def test_only_the_steps_user_reaches_its_socket_and_a_silent_one_delays_nothing(site):
    cluster = site.cluster
    hold = ASK.split("line.send")[0] + "print(line.getpeername(), flush=True); input()"
    step = cluster.start(["srun", "-wnode1", "/usr/bin/python3", "-c", hold])
    address = step.stdout.readline().strip()
    other = cluster.run(["/usr/bin/python3", "-c", "import socket, sys; "
                         "socket.socket(socket.AF_UNIX).connect(sys.argv[1])", address],
                        user="alice", node="node1", check=False)
    assert "PermissionError" in other.stderr
    step.communicate("\n", timeout=30)
    assert step.returncode == 0


def test_a_step_cannot_ask_without_end(site):
    again = "import sys\nfor count in range(100):\n" \
            f"    try: exec({ASK!r}); assert fds\n" \
            "    except (OSError, AssertionError): break\n" \
            "print(count)"
    step = site.cluster.run(["srun", "/usr/bin/python3", "-c", again, site.file.parent.name,
                             site.file.stem])
    assert step.stdout == "64\n"


def test_a_service_account_may_own_the_store_and_a_wrong_argument_costs_only_speed(site):
    for path in (site.path, *site.path.rglob("*")):
        shutil.chown(path, "slurm")
    closed = site.cluster.mkdir("closed", user="root", mode=0o700)
    site.load(closed, site.path, "owner=slurm")
    assert "the kernel mounts" in site.run().stderr
    site.load(site.path, "owner=nobody-at-all")
    assert 'wrong argument "owner=nobody-at-all"' in site.run().stderr
