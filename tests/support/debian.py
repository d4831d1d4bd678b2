"""A Debian root directory that recipes change step by step, taking a layer after each."""

import io
import os
import platform
import shutil
import tarfile
from pathlib import Path

from . import oci
from .images import call
from .packages import debian_mirror

HOST_RELEASE = platform.freedesktop_os_release().get("VERSION_CODENAME", "")
APT_SETTINGS = "etc/apt/apt.conf.d/00proxy"
# The host's, so that apt reaches the mirror; they stay out of the layers.
BORROWED = ("etc/resolv.conf", "etc/hosts", APT_SETTINGS)


def bootstrap(release: str, root: Path) -> None:
    """Installs a minimal system whose apt uses the host's mirror as the host's does."""
    # debootstrap mounts /proc, which must not outlive an interruption.
    call("unshare", "--mount", "debootstrap", "--variant=minbase", release, root, debian_mirror())
    (root / APT_SETTINGS).write_text(call("apt-config", "dump", "Acquire::http", "Acquire::https",
                                          "Acquire::Check-Valid-Until"))
    (root / "etc/dpkg/dpkg.cfg.d/unsafe-io").write_text("force-unsafe-io\n")


def borrow_name_service(root: Path) -> None:
    for name in ("etc/resolv.conf", "etc/hosts"):
        (root / name).unlink(missing_ok=True)
        shutil.copy(Path("/", name), root / name)


class Debian:
    """Starts as the minimal system of the host's release."""

    def __init__(self, work: Path):
        self.root = work / "root"
        self.layers: list[oci.Layer] = []
        self._work = work
        self._seen: dict[str, tuple[int, int]] = {}
        bootstrap(HOST_RELEASE, self.root)
        borrow_name_service(self.root)
        self.run("apt-get", "update")
        self.run("apt-get", "clean")

    def run(self, *argv: str) -> str:
        return call("env", "DEBIAN_FRONTEND=noninteractive", "LC_ALL=C", "TMPDIR=/tmp",
                    oci.DEFAULT_PATH, "chroot", self.root, *argv)

    def install(self, *packages: str) -> None:
        self.run("apt-get", "install", "--yes", "--no-install-recommends", *packages)
        self.run("apt-get", "clean")

    def unpack(self, package: str) -> Path:
        """A package's files, outside the image: headers, without the compilers they depend on."""
        self.run("env", "-C", "/tmp", "apt-get", "download", package)
        archive, = (self.root / "tmp").glob(f"{package}_*.deb")
        call("dpkg-deb", "--extract", archive, self._work / package)
        archive.unlink()
        return self._work / package

    def commit(self) -> None:
        """Adds a layer with what was written and deleted since the last."""
        now = self._survey()
        output = io.BytesIO()
        with tarfile.open(fileobj=output, mode="w", format=tarfile.GNU_FORMAT) as archive:
            for name in sorted(self._seen.keys() - now.keys()):
                parent, base = os.path.split(name)
                if not parent or parent in now:
                    archive.addfile(tarfile.TarInfo(os.path.join(parent, f".wh.{base}")))
            for name in sorted(now):
                if now[name] != self._seen.get(name):
                    archive.add(self.root / name, name, recursive=False)
        self._seen = now
        self.layers.append(oci.layer(output.getvalue()))

    def _survey(self) -> dict[str, tuple[int, int]]:
        found = {}
        for parent, directories, files in os.walk(self.root):
            for base in directories + files:
                path = os.path.join(parent, base)
                name = os.path.relpath(path, self.root)
                if name not in BORROWED and not name.startswith("dev/"):
                    status = os.lstat(path)
                    found[name] = (status.st_ino, status.st_ctime_ns)
        return found
