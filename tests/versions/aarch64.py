"""Cross-builds everything for AArch64, runs the unit tests under qemu-user, and starts containers
on emulated nodes."""

import os
import platform
import shlex
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import Iterator

from tests.cluster.sandbox.layout import BUILD as NATIVE_BUILD, PROJECT
from tests.cluster.sandbox.vm.disk import user_emulator
from tests.support.images import call
from tests.support.packages import pack

from .commands import show_and_run

BUILD = PROJECT / "build-aarch64"
SYSROOT = BUILD / "sysroot"
TRIPLET = "aarch64-linux-gnu"


def libraries() -> list[str]:
    listed = (PROJECT / "packaging/debian-packages.txt").read_text()
    to_build = listed.split("\n\n")[0].splitlines()
    return ["libc6-dev", "libstdc++6", "catch2",
            *(name for name in to_build if name.endswith("-dev"))]


def make_sysroot() -> None:
    """Unpacks arm64 packages with lists of its own, so that the host gains no architecture."""
    contents = SYSROOT / "packages.txt"
    if contents.exists() and contents.read_text().split() == libraries():
        return
    shutil.rmtree(SYSROOT, ignore_errors=True)
    SYSROOT.mkdir(parents=True)
    release = platform.freedesktop_os_release()["VERSION_CODENAME"]
    mirror = call("apt-get", "indextargets", "--format", "$(REPO_URI)", "Origin: Debian",
                  f"Codename: {release}").split()[0]
    with tempfile.TemporaryDirectory(dir=BUILD) as work:
        Path(work, "lists/partial").mkdir(parents=True)
        key = "/usr/share/keyrings/debian-archive-keyring.gpg"
        Path(work, "sources.list").write_text(f"deb [signed-by={key}] {mirror} {release} main\n")
        apt = ["apt-get", *(f"-o{setting}" for setting in (
            "APT::Architecture=arm64", "APT::Architectures=arm64",
            f"Dir::Etc::SourceList={work}/sources.list", "Dir::Etc::SourceParts=/dev/null",
            f"Dir::State::Lists={work}/lists", "Dir::State::Status=/dev/null", f"Dir::Cache={work}",
            "Debug::NoLocking=true", "Acquire::Languages=none", "APT::Sandbox::User=root"))]
        call(*apt, "update")
        call(*apt, "install", "--yes", "--download-only", "--no-install-recommends", *libraries())
        for archive in Path(work).glob("archives/*.deb"):
            call("dpkg-deb", "--extract", archive, SYSROOT)
    for link in [path for path in SYSROOT.rglob("*") if path.is_symlink()]:
        if (target := link.readlink()).is_absolute():
            link.unlink()
            link.symlink_to(os.path.relpath(SYSROOT / target.relative_to("/"), link.parent))
    contents.write_text("\n".join(libraries()))


@contextmanager
def started_through(emulation: list[str], program: Path) -> Iterator[None]:
    """Puts a script in the program's place. qemu-user does not follow exec, and a rule in
    binfmt_misc would change the host."""
    foreign = program.rename(program.with_suffix(".aarch64"))
    try:
        program.write_text(f'#!/bin/sh\nexec {shlex.join([*emulation, str(foreign)])} "$@"\n')
        program.chmod(0o755)
        yield
    finally:
        foreign.replace(program)


def run_on_nodes() -> None:
    show_and_run(PROJECT / "dev", "build", "brolga_products")
    # dpkg-shlibdeps knows only the host's libraries, and both builds need the same packages.
    native = pack(NATIVE_BUILD, "deb", BUILD / "native-package")
    package = pack(BUILD, "deb", BUILD / "packages", *(
        word for setting in ("ARCHITECTURE=arm64", "SHLIBDEPS=OFF",
                             f"DEPENDS={call('dpkg-deb', '--field', native, 'Depends').strip()}")
        for word in ("-D", f"CPACK_DEBIAN_PACKAGE_{setting}")))
    vm = [PROJECT / "dev", "vm"]
    show_and_run(*vm, "down")
    try:
        show_and_run(*vm, "up", "--package", package)
        show_and_run(*vm, "test", "tests/cluster/vm/test_architecture.py")
    finally:
        show_and_run(*vm, "down")


def check() -> None:
    show_and_run(PROJECT / "dev", "packages", f"g++-{TRIPLET}", "qemu-system-arm")
    emulation = [str(user_emulator()), "-L", str(SYSROOT)]
    make_sysroot()
    pkg_config = ["env", f"PKG_CONFIG_SYSROOT_DIR={SYSROOT}",
                  f"PKG_CONFIG_LIBDIR={SYSROOT}/usr/lib/{TRIPLET}/pkgconfig:"
                  f"{SYSROOT}/usr/lib/pkgconfig:{SYSROOT}/usr/share/pkgconfig"]
    show_and_run(*pkg_config, "cmake", "-S", PROJECT, "-B", BUILD, "-G", "Ninja",
                 "-DBROLGA_WERROR=ON", "-DCMAKE_SYSTEM_NAME=Linux",
                 "-DCMAKE_SYSTEM_PROCESSOR=aarch64", f"-DCMAKE_CXX_COMPILER={TRIPLET}-g++",
                 f"-DCMAKE_SYSROOT={SYSROOT}",
                 *(f"-DCMAKE_FIND_ROOT_PATH_MODE_{kind}=ONLY"
                   for kind in ("INCLUDE", "LIBRARY", "PACKAGE")),
                 "-DCMAKE_FIND_ROOT_PATH_MODE_PROGRAM=NEVER",
                 "-DCMAKE_CROSSCOMPILING_EMULATOR=" + ";".join(emulation))
    show_and_run(*pkg_config, "cmake", "--build", BUILD)
    with started_through(emulation, BUILD / "libexec/brolga/brolga-yaml"):
        # The emulator opens the sysroot for "/", below which the tests look for their files.
        (SYSROOT / "tmp").mkdir(exist_ok=True)
        show_and_run("unshare", "--mount", "sh", "-c", 'mount --bind /tmp "$0/tmp" && exec "$@"',
                     SYSROOT, "ctest", "--test-dir", BUILD, "--label-regex", "unit", "--verbose",
                     "--no-tests=error")
    run_on_nodes()
