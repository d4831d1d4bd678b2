"""Brolga's own FUSE server, on images that mksquashfs made."""

import hashlib
import os
import random
import socket
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import oci, trees

from .harness import wait_until
from .sandbox.layout import FUSE_SERVER
from .steps import appears, busybox, finish


def compressible(size, seed=1):
    return random.Random(seed).randbytes(size // 2).hex().encode()


def squash(tree, *options):
    image = tree.with_suffix(".sqsh")
    subprocess.run(["mksquashfs", tree, image, "-quiet", "-no-progress", *options], check=True)
    return image


def mount(cluster, image, *offset):
    point = cluster.mkdir("mount")
    server = cluster.start([FUSE_SERVER, image, point, *offset], user="root")
    wait_until(point.is_mount, "the mount")
    cluster.callback(subprocess.run, ["umount", "--no-mtab", "--quiet", "--lazy", point])
    return point, server


@pytest.mark.parametrize("options", [
    "-comp gzip", "-comp lzo -noD", "-comp lzo -b 1M", "-comp lz4 -always-use-fragments",
    "-comp xz -Xbcj x86", "-comp lzma", "-comp zstd -b 4K -no-fragments", "-noI -noD -noF -noX"])
def test_what_mksquashfs_was_given(cluster, options):
    tree = cluster.mkdir("tree")
    for number in range(400):
        cluster.write(f"tree/many/{number}-{'n' * (number % 50)}", str(number) * number)
    for size in (0, 4096, 131072, 131074, 300000):
        (tree / f"size-{size}").write_bytes(compressible(size))
    with open(tree / "holes", "wb") as file:
        file.seek(1100000)
        file.write(b"end")
    os.link(tree / "size-4096", tree / "many/hard")
    os.symlink("t" * 1000, tree / "soft")
    os.mkfifo(tree / "pipe")
    os.mknod(tree / "device", stat.S_IFCHR | 0o600, os.makedev(300, 70000))
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(tree / "socket"))
    for name in ("many", "holes"):  # a long value that two files have is stored once
        os.setxattr(tree / name, "user.shared", b"v" * 200)
    os.setxattr(tree / "holes", "user.own", b"")
    expected = trees.describe(tree)
    image = squash(tree, *options.split(), "-force-uid", "42", "-force-gid", "43")
    image.write_bytes(bytes(1001) + image.read_bytes())

    point, server = mount(cluster, image, 1001)
    assert not trees.differences(trees.describe(point), expected)
    assert (point / "device").stat().st_rdev == os.makedev(300, 70000)
    assert (point / "holes").stat().st_blocks * 512 < 100000
    assert sorted(os.listxattr(point / "holes")) == ["user.own", "user.shared"]
    assert {os.getxattr(point / name, "user.shared") for name in ("many", "holes")} == {b"v" * 200}
    with pytest.raises(OSError, match="No data"):
        os.getxattr(point / "many", "user.own")
    subprocess.run(["umount", "--no-mtab", point], check=True)
    assert finish(server) == (0, "", "")


def test_many_readers_at_once(cluster):
    data = compressible(8 << 20)
    (cluster.mkdir("tree") / "file").write_bytes(data)
    point, _ = mount(cluster, squash(cluster.dir / "tree", "-comp", "zstd", "-Xcompression-level",
                                     "1"))

    def read(seed):
        dice = random.Random(seed)
        with open(point / "file", "rb", buffering=0) as file:
            for _ in range(30):
                start, size = dice.randrange(len(data)), dice.choice([10, 5000, 1500000])
                assert os.pread(file.fileno(), size, start) == data[start:start + size]
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    with ThreadPoolExecutor(8) as readers:
        list(readers.map(read, range(8)))


@pytest.fixture
def image(cluster):
    """Busybox with a large file, whose blocks come first."""
    layer = oci.layer({"large": compressible(1 << 20)})
    cluster.run(["brolga", "convert", cluster.push(cluster.load_image("busybox").extend(layer)),
                 "image.sqsh"])
    return cluster.dir / "image.sqsh"


def test_a_damaged_block_fails_its_file_alone_and_says_why(cluster, image):
    with open(image, "r+b") as file:
        file.seek(50000)
        file.write(bytes(200000))
    step = cluster.run(["srun", busybox(cluster, image=image), "sh", "-c",
                        "cat /large /large >/dev/null; echo $?; ls / | grep large"])
    assert step.stdout == "1\nlarge\n" and "Input/output error" in step.stderr
    assert f'the image "{image}" is damaged: its block at byte' in step.stderr
    assert "pull it again" in step.stderr
    cluster.assert_clean()


def test_an_image_that_is_cut_short_while_in_use(cluster, image):
    step = cluster.start(["srun", busybox(cluster, image=image), "sh", "-c",
                          "exec 3</large; touch ready; read line; read line <&3 || echo failed"])
    appears(cluster.dir / "ready")
    os.truncate(image, 0)
    stdout, stderr = step.communicate("\n", timeout=60)
    assert stdout == "failed\n" and "cut short while in use" in stderr
    cluster.assert_clean()


@pytest.mark.parametrize("content, message", [(b"", "cut short"), (b"x" * 5000, "not valid")])
def test_what_is_no_image_is_not_mounted(cluster, content, message):
    (cluster.dir / "file").write_bytes(content)
    point = cluster.mkdir("mount")
    refused = cluster.run([FUSE_SERVER, "file", point], user="root", check=False)
    assert refused.returncode == 1 and message in refused.stderr and not point.is_mount()


@pytest.mark.parametrize("setting, server", [("", "brolga-fuse"),
                                             ('squashfuse = "squashfuse_ll"', "squashfuse_ll")])
def test_a_site_can_choose_squashfuse(cluster, setting, server):
    cluster.site(f"[runtime]\n{setting}\n")
    step = cluster.run(["srun", busybox(cluster), "sh", "-c",
                        "echo >>/etc/passwd && cat /proc/[0-9]*/comm 2>/dev/null; true"])
    assert [name for name in step.stdout.split() if "fuse" in name] == [server]
    cluster.assert_clean()


def reader_of(cluster, image):
    step = cluster.start(["srun", busybox(cluster, image=image), "sh", "-c",
                          "touch ready; read line; exec md5sum /large"])
    appears(cluster.dir / "ready")
    return step


def version(cluster, number):
    """Every version has the same superblock, and its data at the same places."""
    data = random.Random(number).randbytes(1 << 20)
    name = cluster.push(cluster.load_image("busybox").extend(oci.layer({"large": data})))
    cluster.run(["brolga", "convert", name, f"v{number}.sqsh"])
    return cluster.dir / f"v{number}.sqsh", hashlib.md5(data).hexdigest()


@pytest.mark.parametrize("command", ["cp v2.sqsh v1.sqsh", "cp -p v2.sqsh v1.sqsh",
                                     "dd if=v2.sqsh of=v1.sqsh conv=notrunc"])
def test_an_image_that_is_overwritten_gives_none_of_the_new_bytes(cluster, command):
    (image, _), _ = version(cluster, 1), version(cluster, 2)
    step = reader_of(cluster, image)
    cluster.run(command.split())
    stdout, stderr = step.communicate("\n", timeout=60)
    assert (stdout, step.returncode != 0) == ("", True)
    assert f'the image "{image}" was overwritten' in stderr and '"mv"' in stderr


def test_an_image_may_be_touched_or_replaced_by_renaming(cluster):
    (image, checksum), (other, _) = version(cluster, 1), version(cluster, 2)
    step = reader_of(cluster, image)
    for argv in (["chmod", "600", image], ["touch", image]):
        cluster.run(argv)
    assert step.communicate("\n", timeout=60)[0].split()[0] == checksum
    (cluster.dir / "ready").unlink()
    step = reader_of(cluster, image)
    cluster.run(["mv", other, image])
    assert step.communicate("\n", timeout=60)[0].split()[0] == checksum
