"""The nodes' disk and kernels, made on the host from Debian's packages and cached."""

import fcntl
import hashlib
import platform
import re
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Callable

from tests.support.images import CACHE, call
from tests.support.packages import debian_mirror, download_debian

from ..layout import PROJECT

#: Each kernel, and the release of Debian that it comes from.
KERNELS = {"6.1": "bookworm", "6.12": "trixie", "5.10": "bullseye"}
USUAL_KERNEL = "6.1"

PACKAGES = """
apparmor autofs busybox-static dbus e2fsprogs ibverbs-providers ibverbs-utils iproute2 kmod
libmpich12 libpmix-dev munge nfs-common openssh-server procps quota runc slurm-client slurmd strace
sudo systemd-sysv udev""".split()
SIZE = "16G"


def provide(architecture: str, package: Path) -> Path:
    """A directory with disk.img, busybox and a folder for each kernel. The disk has the packages
    that `package` depends on, but not Brolga."""
    depends = call("dpkg-deb", "--field", package, "Depends")
    wanted = sorted({*PACKAGES, *(need.split()[0] for need in depends.split(","))})
    key = hashlib.sha256(repr((wanted, KERNELS, SIZE)).encode()).hexdigest()[:12]
    return cached(f"vm-{architecture}-{key}",
                  lambda work, result: _build(architecture, wanted, work, result))


def is_foreign(architecture: str) -> bool:
    return architecture != call("dpkg", "--print-architecture").strip()


def user_emulator() -> Path:
    """Debian 13's qemu-aarch64, which is static. Debian 12's lacks the system call openat2."""
    def unpack(work: Path, result: Path) -> None:
        download_debian(work, "trixie", "main", "qemu-user")
        call("dpkg-deb", "--extract", *work.glob("*.deb"), work / "files")
        shutil.copy(work / "files/usr/bin/qemu-aarch64", result)

    return cached("qemu-user-trixie", unpack) / "qemu-aarch64"


def cached(name: str, build: Callable[[Path, Path], object]) -> Path:
    """The first time, calls `build` with a directory to work in and one to fill."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (CACHE / name).exists():
            print(f"Building {CACHE / name}", file=sys.stderr, flush=True)
            with tempfile.TemporaryDirectory(prefix="vm.partial-", dir=CACHE) as work:
                result = Path(work, "result")
                result.mkdir()
                build(Path(work), result)
                result.rename(CACHE / name)
    return CACHE / name


def _build(architecture: str, packages: list[str], work: Path, result: Path) -> None:
    root = work / "root"
    work.chmod(0o755)  # apt downloads as a user of its own
    proxies = call("apt-config", "dump", "Acquire::http", "Acquire::https").splitlines()
    # mmdebstrap mounts /proc, which must not outlive an interruption.
    apart = ([sys.executable, "-B", "-m", f"{__package__}.foreign", str(user_emulator())]
             if is_foreign(architecture) else ["unshare", "--mount"])
    call(*apart, "mmdebstrap", "--variant=apt", f"--architectures={architecture}",
         "--skip=check/qemu",
         f"--include={','.join(packages)}", "--dpkgopt=force-unsafe-io",
         *(f"--aptopt={line}" for line in proxies),
         platform.freedesktop_os_release()["VERSION_CODENAME"], root, debian_mirror(),
         cwd=PROJECT)
    shutil.copy(root / "bin/busybox", result)
    for name, release in KERNELS.items():
        _add_kernel(architecture, release, work / name, root, result / name)
    call("mke2fs", "-q", "-t", "ext4", "-E", "lazy_itable_init=0,assume_storage_prezeroed=1",
         "-d", root, result / "disk.img", SIZE)


def _add_kernel(architecture: str, release: str, work: Path, root: Path, result: Path) -> None:
    """Puts its modules on the disk, and keeps beside it what a boot needs before that."""
    def fetch(name: str) -> Path:
        (work / name).mkdir(parents=True)
        download_debian(work / name, release, "main", name, architecture=architecture)
        return next((work / name).glob("*.deb"))

    # Grace's kernels often have pages larger than 4 KiB, and this is Debian's only such kernel.
    flavour = "arm64-16k" if (architecture, release) == ("arm64", "trixie") else architecture
    depends = call("dpkg-deb", "--field", fetch(f"linux-image-{flavour}"), "Depends")
    call("dpkg-deb", "--extract", fetch(re.findall(r"linux-image-\S+", depends)[0]), work / "files")
    modules, = work.glob("files/**/lib/modules/*")
    (root / "lib/modules").mkdir(exist_ok=True)
    modules.rename(root / "lib/modules" / modules.name)
    call("depmod", "--basedir", root, modules.name)
    result.mkdir()
    shutil.copy(work / f"files/boot/vmlinuz-{modules.name}", result / "vmlinuz")
    needed = call("modprobe", "--dirname", root, "--set-version", modules.name, "--show-depends",
                  "--config", "/dev/null", "--all",
                  "virtio_pci", "virtio_blk", "virtio_net", "virtio_rng", "crc32c_generic", "ext4")
    (result / "modules").mkdir()
    for place, file in enumerate(dict.fromkeys(re.findall(r"insmod (\S+)", needed))):
        shutil.copy(file, result / f"modules/{place:02}-{Path(file).name}")
