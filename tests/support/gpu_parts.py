"""NVIDIA's real driver and the real libraries of GPU images, from Debian's non-free and
conda-forge. As a program, it downloads them (1 GB) into the image cache. Nothing is installed.

    driver-535/, driver-550/     a host's files, as Debian's packages leave them
    compat/                      the forward-compatibility driver, for CUDA 13.2
    cudart-12/, cudart-13/, nccl/, libfabric/
    ucx/, verbs/                 prefixes, for /opt/hpcx/ucx and /usr

tests/cluster/gpu_stand_ins.py makes the same layout.
"""

import hashlib
import os
import shutil
import sysconfig
import tempfile
from pathlib import Path

from .images import CACHE, call
from .packages import download_debian, install_conda

LIBRARIES = Path("usr/lib", sysconfig.get_config_var("MULTIARCH"))
DRIVER = """firmware-nvidia-gsp libcuda1 libcudadebugger1 libegl-nvidia0 libgles-nvidia1
    libgles-nvidia2 libglx-nvidia0 libnvcuvid1 libnvidia-allocator1 libnvidia-api1 libnvidia-cfg1
    libnvidia-eglcore libnvidia-encode1 libnvidia-fbc1 libnvidia-glcore libnvidia-glvkspirv
    libnvidia-ml1 libnvidia-ngx1 libnvidia-nvvm4 libnvidia-opticalflow1 libnvidia-pkcs11-openssl3
    libnvidia-ptxjitcompiler1 libnvidia-rtcore libnvoptix1 nvidia-cuda-mps nvidia-driver-bin
    nvidia-egl-common nvidia-opencl-common nvidia-opencl-icd nvidia-smi nvidia-vdpau-driver
    nvidia-vulkan-common""".split()
BRANCHES = {535: ("bookworm", DRIVER), 550: ("trixie", [*DRIVER, "libnvidia-gpucomp"])}


def location() -> Path:
    return CACHE / f"gpu-parts-{hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:12]}"


def select_driver(root: Path) -> None:
    """Makes the links that Debian's alternatives would."""
    libraries = root / LIBRARIES
    current = Path("/", LIBRARIES, "nvidia/current")
    (libraries / "vdpau").mkdir()
    for path in (libraries / "nvidia/current").glob("lib*"):
        if path.is_symlink() or path.name == "libnvidia-api.so.1":
            directory = libraries / "vdpau" if "vdpau" in path.name else libraries
            (directory / path.name).symlink_to(current / path.name)
    for name in ("nvidia-smi", "nvidia-debugdump"):
        (root / "usr/bin" / name).symlink_to(f"/usr/lib/nvidia/current/{name}")
    if (libraries / "nvidia/current/nvoptix.bin").exists():
        (root / "usr/share/nvidia/nvoptix.bin").symlink_to(current / "nvoptix.bin")


def _driver(root: Path, work: Path, release: str, packages: list[str]) -> None:
    work.mkdir()
    download_debian(work, release, "non-free non-free-firmware", *packages)
    for archive in work.glob("*.deb"):
        call("dpkg-deb", "--extract", archive, root)
    if (root / "lib").exists():  # from before /usr was merged
        shutil.copytree(root / "lib", root / "usr/lib", dirs_exist_ok=True)
        shutil.rmtree(root / "lib")
    select_driver(root)


def _take(prefix: Path, target: Path, *patterns: str, whole_paths: bool = False) -> None:
    for path in (path for pattern in patterns for path in prefix.glob(pattern)):
        moved = target / (path.relative_to(prefix) if whole_paths else path.name)
        moved.parent.mkdir(parents=True, exist_ok=True)
        path.rename(moved)


def _conda(parts: Path, work: Path) -> None:
    new = install_conda(work / "13", "cuda-compat=13.2", "cuda-cudart=13.2")
    _take(new, parts / "compat", "cuda-compat/*")
    _take(new, parts / "cudart-13", "targets/*/lib/libcudart.*")
    old = install_conda(work / "12", "cuda-cudart=12.9", "nccl", "libfabric1>=2")
    _take(old, parts / "cudart-12", "targets/*/lib/libcudart.*")
    _take(old, parts / "nccl", "lib/libnccl.so*", "lib/libstdc++.so.6*", "lib/libgcc_s.so.1")
    _take(old, parts / "libfabric", "lib/libfabric.so*")
    _take(install_conda(work / "ucx", "ucx>=1.22", at="/opt/hpcx/ucx"), parts / "ucx",
          "bin/ucx_*", "lib/libuc*", "lib/ucx", whole_paths=True)
    _take(install_conda(work / "verbs", "rdma-core", at="/usr"), parts / "verbs", "bin/ibv_devices",
          "etc/libibverbs.d", *(f"lib/lib{name}*" for name in (
              "ibverbs", "rdmacm", "mlx", "efa", "mana", "hns", "ionic", "nl-*.so")),
          whole_paths=True)


def provide() -> Path:
    if not location().exists():
        with tempfile.TemporaryDirectory(prefix="gpu-parts.partial-", dir=CACHE) as temporary:
            parts = Path(temporary, "parts")
            parts.mkdir()
            _conda(parts, Path(temporary))
            for branch, (release, packages) in BRANCHES.items():
                _driver(parts / f"driver-{branch}", Path(temporary, release), release, packages)
            parts.rename(location())
    return location()


if __name__ == "__main__":
    os.umask(0o022)
    provide()
