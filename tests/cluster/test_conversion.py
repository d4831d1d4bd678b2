"""What `brolga convert` writes, as the kernel, unsquashfs, squashfuse and Podman see it."""

import io
import json
import os
import random
import stat
import struct
import subprocess
import tarfile
import time
from pathlib import Path

import pytest

from tests.support import oci, trees

CONFIG = ".brolga-image.json"


def convert(cluster, image, *options, prefix=(), name="image.sqsh"):
    cluster.run([*prefix, "brolga", "convert", *options, cluster.push(image), name])
    return cluster.dir / name


def mounted(cluster, *argv):
    point = cluster.mkdir(f"mount-{argv[0]}")
    subprocess.run([*argv, point], check=True)
    cluster.callback(subprocess.run, ["umount", "--no-mtab", point], check=True)
    return point


def kernel_mount(cluster, file):
    if "squashfs" not in Path("/proc/filesystems").read_text():
        pytest.skip("the kernel's squashfs module is not loaded")
    if not Path("/sys/module/loop").exists():
        pytest.skip("the kernel's loop module is not loaded")
    return mounted(cluster, "mount", "--no-mtab", "-t", "squashfs", "-o", "loop,ro,nosuid", file)


def unpacked(cluster, file):
    subprocess.run(["unsquashfs", "-q", "-n", "-d", cluster.dir / "unpacked", file], check=True)
    return cluster.dir / "unpacked"


def squashfuse_mount(cluster, file):
    return mounted(cluster, "squashfuse_ll", file)


READERS = [kernel_mount, unpacked, squashfuse_mount]


def with_xattr(name, key, value):
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode="w") as archive:
        header = tarfile.TarInfo(name)
        header.pax_headers = {f"SCHILY.xattr.{key}": value}
        archive.addfile(header)
    return output.getvalue()


@pytest.mark.parametrize("reader", READERS)
def test_every_reader_sees_what_was_put_in(cluster, reader):
    noise = random.Random(1).randbytes
    files = {f"many/{number:05}-{'n' * (number % 60)}": str(number).encode()
             for number in range(4000)}
    files |= {f"medium/module-{number}.py": b"x" * number for number in range(600)}
    files |= {f"size/{size}": noise(size) for size in (0, 1, 131071, 131072, 131073, 400000)}
    files |= {"holes": bytes(300000) + b"middle" + bytes(300000), "copy": files["size/400000"],
              "n" * 255: b"long", "caf\u00e9/\n": b"odd"}
    image = oci.Image([
        oci.layer({name: oci.Entry(data, owner=42) for name, data in files.items()}
                  | {"many/old": "old", "many/sub": oci.directory(0o1777)}),
        oci.layer({"many/.wh.old": "", "many/link": oci.hardlink("size/131073"),
                   "soft": oci.symlink("t" * 300), "pipe": oci.Entry(kind=tarfile.FIFOTYPE),
                   "null": oci.Entry(kind=tarfile.CHRTYPE)}, "zstd"),
        oci.layer(with_xattr("marked", "user.colour", "red"), "plain")])
    root = reader(cluster, convert(cluster, image))

    # By name first, so that the lookups go through the directories' indexes.
    for name in random.Random(2).sample(sorted(files), len(files)):
        assert (root / name).read_bytes() == files[name], name
    assert not (root / "many/02000-absent").exists()
    tree = trees.describe(root)
    assert tree.keys() - files.keys() == {CONFIG, "many", "medium", "size", "caf\u00e9", "many/sub",
                                          "many/link", "soft", "pipe", "marked"}
    assert all(facts["owner"] == [0, 0] for facts in tree.values())
    assert (tree["size/131073"]["first_name"], tree["size/131073"]["links"]) == ("many/link", 2)
    assert tree["copy"]["links"] == 1
    assert tree["many/sub"]["mode"] == stat.S_IFDIR | 0o1777
    assert tree["soft"]["content"] == "t" * 300
    assert stat.S_ISFIFO(tree["pipe"]["mode"])
    assert (root / "many").stat().st_nlink == 3
    assert os.getxattr(root / "marked", "user.colour") == b"red"


def test_a_sparse_file_of_over_4_gib(cluster):
    source = cluster.mkdir("source")
    with open(source / "huge", "wb") as file:
        file.seek(5 << 30)
        file.write(b"the end")
    archive = subprocess.run(["tar", "-cS", "--format=posix", "-C", source, "huge"], check=True,
                             stdout=subprocess.PIPE).stdout
    (source / "huge").unlink()
    converted = convert(cluster, oci.Image([oci.layer(archive)]))
    assert converted.stat().st_size < 20000
    with open(kernel_mount(cluster, converted) / "huge", "rb") as file:
        file.seek((5 << 30) - 3)
        assert file.read() == b"\0\0\0the end"


@pytest.mark.parametrize("name", ["busybox", pytest.param("mpi", marks=pytest.mark.slow)])
def test_a_real_image_matches_podmans_view(cluster, name):
    reference = cluster.image(name)
    cluster.run(["brolga", "convert", reference, "image.sqsh"])
    ours = trees.describe(kernel_mount(cluster, cluster.dir / "image.sqsh"))

    def podman(*argv):
        return cluster.run(["podman", *argv], user="alice", node="workstation").stdout

    pulled_at = int(time.time()) - 1
    podman("pull", "--tls-verify=false", reference)
    cluster.callback(podman, "rmi", "--force", reference)
    theirs = json.loads(podman(
        "unshare", "sh", "-ec", 'python3 "$1" "$(podman image mount "$0")"; '
        'podman image unmount "$0" >&2', reference, trees.__file__))

    assert len(theirs) > 100
    del ours[CONFIG]
    for path, facts in theirs.items():
        facts["owner"] = [0, 0]
        # Where a layer only implies a directory, Podman makes a new one.
        if stat.S_ISDIR(facts["mode"]) and facts["mtime"] >= pulled_at:
            facts["mtime"] = ours[path]["mtime"]
    assert trees.differences(ours, theirs) == []


def test_no_privileges_and_a_poor_filesystem(cluster):
    image = oci.Image([
        oci.layer({"d/x": "x", "e/y": "y", "a": "a", "b": oci.hardlink("a")}),
        oci.layer({"d/.wh.x": "", "e/.wh..wh..opq": "", "null": oci.Entry(kind=tarfile.CHRTYPE)})])
    calls = "/^(link|symlink|mknod)(at)?$|xattr"
    poor = ["env", "TMPDIR=/nowhere", "strace", "-fqq", "-o/dev/null", f"--trace={calls}",
            f"--inject={calls}:error=EPERM"]
    assert cluster.run([*poor, "ln", cluster.write("a", "", 0o666), "b"], check=False).returncode
    assert (convert(cluster, image, prefix=poor, name="poor.sqsh").read_bytes()
            == convert(cluster, image).read_bytes())


def test_threads_follow_the_cpu_mask(cluster):
    cpu = min(os.sched_getaffinity(0))
    convert(cluster, oci.Image([oci.layer({"a": "a"})]),
            prefix=["taskset", "-c", cpu, "strace", "-fqq", "-otrace", "--trace=prctl"])
    assert (cluster.dir / "trace").read_text().count('"compress"') == 1


def test_a_hostile_layer_leaves_nothing(cluster):
    image = oci.Image([oci.layer({"a": "a"}), oci.layer({"../escaped": "x"})])
    output = cluster.mkdir("output")
    refused = cluster.run(["brolga", "convert", cluster.push(image), output / "image.sqsh"],
                          check=False)
    assert refused.returncode == 1
    assert "layer 2 of 2" in refused.stderr and '"../escaped" leads out' in refused.stderr
    assert list(output.iterdir()) == []


# Files that run in place

def foreign_squashfs(cluster, files, *options):
    """busybox and `files`, owned by someone else, as another tool would have made it."""
    cluster.run(["brolga", "convert", cluster.image("busybox"), "busybox.sqsh"])
    root = unpacked(cluster, cluster.dir / "busybox.sqsh")
    (root / CONFIG).unlink()
    for name, text in files.items():
        cluster.write(root / name, text, 0o755)
    subprocess.run(["mksquashfs", root, cluster.dir / "foreign.sqsh", "-quiet", "-no-progress",
                    "-force-uid", "1234", "-mem", "64M", *options], check=True)
    return cluster.dir / "foreign.sqsh"


def enroot_file(cluster):
    return foreign_squashfs(cluster, {
        "etc/environment": "PATH=/bin:/usr/bin\nWHO=the image\nLATER=the image\n",
        "etc/rc": 'cd "/etc" && unset OLDPWD || exit 1\n'
                  'if [ $# -gt 0 ]; then\n    exec  "$@"\nelse\n    exec  \'/bin/sh\'\nfi\n',
    }, "-comp", "lzo", "-noD")


def sif_file(cluster):
    squashfs = foreign_squashfs(cluster, {
        ".singularity.d/env/10-docker2singularity.sh":
            'export PATH="/bin:/usr/bin"\nexport LATER="${LATER:-"the image"}"\n',
        ".singularity.d/env/90-environment.sh": 'export WHO="$(echo the image)"\n',
    }).read_bytes()
    config = b'{"WorkingDir": "/etc"}'
    header = struct.pack("<32x10s3s3s40xQQ", b"SIF_MAGIC", b"01", b"02", 2, 4096)
    table = struct.pack("<I?12xQQ40x512s", 0x4006, True, 8000, len(config), b"oci-config.json")
    table += struct.pack("<I?12xQQ168xII376x", 0x4004, True, 8192, len(squashfs), 1, 2)
    path = cluster.dir / "image.sif"
    path.write_bytes(((header.ljust(4096, b"\0") + table).ljust(8000, b"\0") + config)
                     .ljust(8192, b"\0") + squashfs)
    return path


def our_file(cluster):
    return convert(cluster, cluster.load_image("busybox").extend(
        Env=["PATH=/bin:/usr/bin", "WHO=the image", "LATER=the image"], WorkingDir="/etc"))


def test_a_sifs_overlay_is_not_left_out_in_silence(cluster):
    path = sif_file(cluster)
    assert cluster.run(["brolga", "inspect", path]).stderr == ""
    with open(path, "r+b") as file:  # Its first object becomes an ext3 overlay.
        file.seek(4096)
        file.write(struct.pack("<I?12xQQ168xII", 0x4004, True, 8000, 16, 2, 4))
    assert "has an overlay partition" in cluster.run(["brolga", "inspect", path]).stderr


def test_the_edf_beats_a_sifs_scripts(cluster):
    edf = cluster.edf(image=str(sif_file(cluster)), env={"WHO": "the EDF"})
    step = cluster.run(["srun", f"--environment={edf}", "/bin/sh", "-c", "echo $WHO"])
    assert step.stdout == "the EDF\n"


@pytest.mark.parametrize("make", [our_file, enroot_file, sif_file])
def test_a_file_runs_in_place_and_after_rewriting(cluster, make):
    original = make(cluster)
    cluster.run(["brolga", "convert", original, "rewritten.sqsh"])
    for file in (original, cluster.dir / "rewritten.sqsh"):
        edf = cluster.edf(image=file, writable=True, env={"LATER": "the EDF"})
        done = cluster.run(["brolga", "run", edf, "--", "sh", "-c",
                            'echo "$WHO, $LATER, $PWD" >>/bin/written && cat /bin/written'],
                           node="node1")
        assert done.stdout == "the image, the EDF, /etc\n"
    cluster.assert_clean()


def test_running_out_of_memory_is_said_in_words(cluster):
    layout = oci.Image([oci.layer({"data": bytes(1 << 20)})]).write_layout(cluster.dir / "layout")
    messages = set()
    for mebibytes in range(40, 400, 8):
        done = cluster.run(["prlimit", f"--as={mebibytes << 20}", "brolga", "convert", "--force",
                            f"oci:{layout}", "image.sqsh"], check=False)
        if done.returncode == 0:
            break
        assert done.returncode == 1 and "memory" in done.stderr and "hint:" in done.stderr, done
        messages.add(done.stderr)
    assert any("Brolga ran out of memory" in message for message in messages)
