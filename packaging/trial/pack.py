"""Packs a build with all that it needs to run a CUDA kernel on a machine that has only NVIDIA's
driver: python3 pack.py BUILD ARCHIVE"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
NAME = "brolga-trial"
SIZE_LIMIT = 55_000_000
BORROWED = ("podman", "conmon", "crun", "fuse-overlayfs")
#: The parts of glibc that NVIDIA's libraries and programs are linked to.
FOR_THE_DRIVER = ("libm.so.6", "libdl.so.2", "libpthread.so.0", "librt.so.1")
GLIBC = re.compile(r"ld-linux|ld64|lib(c|m|dl|pthread|rt|resolv|util)\.so")


def call(*argv: object) -> str:
    return subprocess.check_output(list(map(str, argv)), text=True)


def copy(source: Path, target: Path) -> Path:
    target.parent.mkdir(parents=True, exist_ok=True)
    return Path(shutil.copy(source, target))


def on_path(name: str) -> Path:
    return Path(shutil.which(name) or sys.exit(f"error: {name} is not installed"))


def libraries_of(program: Path) -> list[Path]:
    """With the loader. None for a static program."""
    listed = subprocess.run(["ldd", program], capture_output=True, text=True).stdout
    return [Path(path) for path in re.findall(r"(/\S+) \(0x", listed)]


def add_programs(build: Path, tree: Path) -> None:
    for directory in ("bin", "libexec", "share/brolga"):
        shutil.copytree(build / directory, tree / directory, symlinks=True)
    for name in BORROWED:
        copy(on_path(name), tree / "libexec/brolga" / name)
    programs = [path for path in (*tree.glob("bin/*"), *tree.glob("libexec/brolga/*"))
                if path.suffix != ".so" and libraries_of(path)]
    patchelf = copy(on_path("patchelf"), tree / "glibc/patchelf")
    libraries = {library for program in (*programs, patchelf) for library in libraries_of(program)}
    libc, = (each for each in libraries if each.name == "libc.so.6")
    for library in libraries | {libc.with_name(name) for name in FOR_THE_DRIVER}:
        name = "loader" if library.name.startswith("ld") else library.name
        copy(library, tree / ("glibc" if GLIBC.match(library.name) else "lib") / name)
    call("strip", *programs)
    (tree / "glibc/programs").write_text(
        "".join(f"{each.relative_to(tree)}\n" for each in programs))
    (tree / "glibc/version").write_text(call("getconf", "GNU_LIBC_VERSION"))
    add_licences(tree, [*libraries, *map(on_path, (*BORROWED, "patchelf", "busybox"))])


def add_licences(tree: Path, files: list[Path]) -> None:
    copy(HERE.parents[1] / "LICENSE", tree / "licences/brolga")
    owners = call("dpkg-query", "--search", *(f"*/{f.parent.name}/{f.name}" for f in files))
    for package in set(re.findall(r"(?m)^([a-z0-9+.-]+):", owners)):
        copy(Path("/usr/share/doc", package, "copyright"), tree / "licences" / package)


def add_image(tree: Path, root: Path) -> None:
    busybox = copy(on_path("busybox"), root / "bin/busybox")
    for name in set(call(busybox, "--list").split()) - {"busybox"}:
        (root / "bin" / name).symlink_to("busybox")
    kernel = root / "bin/cuda-kernel"
    call("cc", "-O2", "-Wall", "-Werror", HERE / "cuda_kernel.c", "-o", kernel,
         "-Wl,--no-as-needed", *(f"-l:{name}" for name in FOR_THE_DRIVER))
    for library in libraries_of(kernel):
        copy(library, root / library.relative_to("/"))
    call("mksquashfs", root, tree / "gpu.sqsh", "-all-root", "-quiet", "-no-progress")


def main(build: str, archive: str) -> None:
    if not call(on_path("podman"), "--version").split()[-1].startswith("4."):
        sys.exit("error: only Podman 4 runs without netavark; pack the archive on Debian 12")
    with tempfile.TemporaryDirectory() as work:
        tree = Path(work, NAME)
        add_programs(Path(build), tree)
        add_image(tree, Path(work, "root"))
        copy(HERE / "try.sh", tree / "try").chmod(0o755)
        Path(archive).parent.mkdir(parents=True, exist_ok=True)
        call("tar", "-czf", archive, "--owner=0", "--group=0", "-C", work, NAME)
    size = os.path.getsize(archive)
    if size > SIZE_LIMIT:
        sys.exit(f"error: {archive} has {size} bytes, over the limit of {SIZE_LIMIT}")
    print(f"{archive}: {size / 1e6:.1f} MB\nOn a GPU machine: "
          f"tar -xf {os.path.basename(archive)} && {NAME}/try")


if __name__ == "__main__":
    main(*sys.argv[1:])
