"""The sandbox's file tree: the host's programs and the checkout, and nothing else of the host's."""

import os
import stat
import tempfile
from pathlib import Path

from . import linux
from .layout import BUILD, CONTROL, LOGS, NODE_LOCAL, PROJECT, STATE, VIRTUAL

DEVICES = {"null": (1, 3), "zero": (1, 5), "full": (1, 7), "random": (1, 8), "urandom": (1, 9),
           "tty": (5, 0), "ptmx": (5, 2), "fuse": (10, 229)}
EMULATORS_DEVICES = {"kvm": (10, 232), "net/tun": (10, 200)}


def inside(root: Path, path: linux.AnyPath) -> Path:
    return root / Path(path).relative_to("/")


def make_root(cache: Path) -> Path:
    """Builds the tree. The caller is alone in a new mount namespace."""
    root = STATE / "root"
    linux.mount("", "/", flags=linux.REC | linux.SLAVE)
    root.mkdir()
    linux.bind(root, root)
    for name in ("usr", "bin", "sbin", "lib", "lib64"):
        host = Path("/", name)
        if host.is_symlink():
            (root / name).symlink_to(host.readlink())
        elif host.exists():
            linux.bind(host, root / name, read_only=True)
    for name in ("home", "mnt", "opt", "root", "scratch", "srv", "var/lib", "var/spool", "var/tmp"):
        (root / name).mkdir(parents=True)
    (root / "var/tmp").chmod(0o1777)
    (root / "var/run").symlink_to("../run")
    linux.mount_new("proc", root / "proc")
    linux.bind("/sys", root / "sys")
    linux.mount_new("tmpfs", root / "tmp")
    linux.mount_new("tmpfs", root / "run", "mode=755")
    _make_dev(root / "dev")
    _make_writable_copy("/etc", root)
    if VIRTUAL:
        _make_writable_copy("/usr", root)
    linux.bind(STATE / "log", inside(root, LOGS))
    linux.bind(cache, inside(root, cache))
    inside(root, CONTROL).mkdir()
    for tree in _checkouts():
        _show_checkout(tree, inside(root, tree))
    return root


def enter_root(root: Path) -> None:
    linux.pivot_root(root)
    # As under systemd. Nothing reaches the host, of whose mounts these are slaves.
    linux.mount("", "/", flags=linux.REC | linux.SHARED)


def make_node_local() -> None:
    """Gives the caller's new mount namespace the directories that a node does not share."""
    linux.mount("", "/", flags=linux.REC | linux.SLAVE)
    shared = {path: os.open(path, os.O_PATH)
              for path in (CONTROL, Path("/run/munge"), *_checkouts())
              if any(path.is_relative_to(local) for local in NODE_LOCAL)}
    for directory in NODE_LOCAL:
        mode = stat.S_IMODE(os.stat(directory).st_mode)
        if directory == "/var/tmp":  # on disk, for what is too large for memory
            disk = tempfile.mkdtemp(prefix="node-", dir="/var/lib")
            os.chmod(disk, mode)
            linux.bind(disk, directory)
        else:
            linux.mount_new("tmpfs", directory, f"mode={mode:o}")
    for path, descriptor in shared.items():
        linux.bind(f"/proc/self/fd/{descriptor}", path)
        os.close(descriptor)
    linux.mount("", "/", flags=linux.REC | linux.SHARED)


def _checkouts() -> list[Path]:
    return [PROJECT] if BUILD.is_relative_to(PROJECT) or not BUILD.exists() else [PROJECT, BUILD]


def _show_checkout(tree: Path, target: Path) -> None:
    """The directories above the target are new, so users can enter them."""
    if tree.stat().st_mode & 0o005 == 0o005:
        linux.bind(tree, target)
        return
    target.mkdir(parents=True)
    for entry in tree.iterdir():
        if entry.exists():
            linux.bind(entry, target / entry.name)


def _make_dev(dev: Path) -> None:
    linux.mount_new("tmpfs", dev, "mode=755")
    for name, number in DEVICES.items():
        os.mknod(dev / name, stat.S_IFCHR, os.makedev(*number))
        (dev / name).chmod(0o666)
    # For root alone. No devtmpfs is here to add a loop device's node when the kernel makes one.
    os.mknod(dev / "loop-control", stat.S_IFCHR | 0o600, os.makedev(10, 237))
    for minor in range(256):
        os.mknod(dev / f"loop{minor}", stat.S_IFBLK | 0o600, os.makedev(7, minor))
    for name, number in EMULATORS_DEVICES.items() if VIRTUAL else ():
        (dev / name).parent.mkdir(exist_ok=True)
        os.mknod(dev / name, stat.S_IFCHR | 0o600, os.makedev(*number))
    (dev / "fd").symlink_to("/proc/self/fd")
    for descriptor, name in enumerate(("stdin", "stdout", "stderr")):
        (dev / name).symlink_to(f"/proc/self/fd/{descriptor}")
    linux.bind("/dev/pts", dev / "pts")  # the caller's terminal keeps its name
    linux.mount_new("tmpfs", dev / "shm")
    linux.mount_new("mqueue", dev / "mqueue")


def _make_writable_copy(directory: str, root: Path) -> None:
    changes = inside(STATE, directory)
    linux.mount_new("tmpfs", changes)
    for name in ("upper", "work"):
        (changes / name).mkdir()
    linux.mount_new("overlay", inside(root, directory),
                    f"lowerdir={directory},upperdir={changes}/upper,workdir={changes}/work")
