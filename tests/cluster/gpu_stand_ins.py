"""Small libraries in the layout of tests/support/gpu_parts.py, with the real ones' names, notes and
dependencies."""

import json
import re
import shutil
import subprocess
from pathlib import Path

from tests.support.gpu_parts import LIBRARIES, select_driver

from .stand_ins import library

VERSIONS = {535: ("535.261.03", 12020), 550: ("550.163.01", 12040)}
COMPAT_NOTE = {"format": 1, "CUDA version": "13.2", "driver": [535, 570, 580, 590, 595]}


def libcuda(path: Path, says: str, cuda: int, note: object = None) -> Path:
    source = f"int cuDriverGetVersion(int* version) {{ *version = {cuda}; return 0; }}"
    if note:
        source += f"""
            __attribute__((section(".note.cuda.fwd_compatibility"), used, aligned(4)))
            static const struct {{ int sizes[3]; char owner[20], text[128]; }} note =
                {{{{19, 128, 0}}, "NVIDIA Corporation", {json.dumps(json.dumps(note))}}};"""
    return library(path, says, soname="libcuda.so.1", source=source)


def _defining(path: Path, soname: str, *symbols: str, options: tuple[object, ...] = ()) -> Path:
    return library(path, path.name, *options, soname=soname,
                   source="".join(f"int {name}(void) {{ return 0; }}" for name in symbols))


def _write(path: Path, text: str) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def _driver(root: Path, version: str, cuda: int) -> None:
    current = root / LIBRARIES / "nvidia/current"
    libcuda(current / f"libcuda.so.{version}", "driver", cuda)
    # These have the whole version in their SONAMEs, and lie outside the alternatives.
    core, _ = (_defining(root / LIBRARIES / name, name, "core") for name in (
        f"libnvidia-glcore.so.{version}", f"libnvidia-eglcore.so.{version}"))
    for soname, symbol in (
            ("libnvidia-ml.so.1", "nvmlInit_v2"), ("libnvcuvid.so.1", "cuvidCreateDecoder"),
            ("libnvidia-encode.so.1", "NvEncodeAPICreateInstance"),
            ("libnvidia-ptxjitcompiler.so.1", "__cuda_CallJitEntryPoint"),
            ("libnvoptix.so.1", "optixQueryFunctionTable"), ("libEGL_nvidia.so.0", "__egl_Main"),
            ("libGLX_nvidia.so.0", "vk_icdGetInstanceProcAddr")):
        _defining(current / f"{soname.split('.')[0]}.so.{version}", soname, symbol,
                  options=(core,) if "GLX" in soname else ())
    for path, name in (("glvnd/egl_vendor.d/10_nvidia.json", "libEGL_nvidia.so.0"),
                       ("vulkan/icd.d/nvidia_icd.json", "libGLX_nvidia.so.0")):
        _write(root / "usr/share" / path, json.dumps({"ICD": {"library_path": name}}))
    _write(root / f"usr/lib/firmware/nvidia/{version}/gsp_ga10x.bin", "firmware")
    for directory in ("usr/bin", "usr/lib/nvidia/current"):
        (root / directory).mkdir(parents=True)
    for name in ("nvidia-smi", "nvidia-debugdump"):
        shutil.copy("/usr/bin/printenv", root / "usr/lib/nvidia/current" / name)
    select_driver(root)


def _program(path: Path, calls: str, *options: object) -> None:
    path.parent.mkdir(parents=True)
    subprocess.run(["gcc", "-xc", "-", "-xnone", *map(str, options), "-o", path], check=True,
                   text=True, input=f"int {calls}(void); int main(void) {{ return {calls}(); }}")


def make(parts: Path) -> Path:
    for branch, (version, cuda) in VERSIONS.items():
        _driver(parts / f"driver-{branch}", version, cuda)
    libcuda(parts / "compat/libcuda.so.595.45.04", "compat", 13020, COMPAT_NOTE)
    _defining(parts / "compat/libnvidia-ptxjitcompiler.so.595.45.04",
              "libnvidia-ptxjitcompiler.so.1", "__cuda_CallJitEntryPoint")
    for major in (12, 13):
        _defining(parts / f"cudart-{major}/libcudart.so.{major}.2.51", f"libcudart.so.{major}",
                  "cudaRuntimeGetVersion")
    _defining(parts / "nccl/libnccl.so.2.32.3", "libnccl.so.2", "ncclGetVersion")
    versions = _write(parts / "versions", "FABRIC_1.9 { global: *; };")
    _defining(parts / "libfabric/libfabric.so.1.32.0", "libfabric.so.1", "fi_getinfo",
              options=(f"-Wl,--version-script={versions}",))

    # Debian 12's UCX lacks this function. The file's version is 0.0.0 in every release.
    ucs = _defining(parts / "ucx/lib/libucs.so.0.0.0", "libucs.so.0", "ucs_config_doc_nop")
    _defining(parts / "ucx/lib/libucp.so.0.0.0", "libucp.so.0", "ucp_init_version", options=(ucs,))
    _program(parts / "ucx/bin/ucx_info", "ucs_config_doc_nop", ucs)

    # A later rdma-core differs above all in the version that ties its providers to it.
    (parts / "verbs/lib").mkdir(parents=True)
    for name in ("libibverbs.so.1", "librdmacm.so.1", "libmlx5.so.1", "libefa.so.1"):
        hosts = Path("/", LIBRARIES, name).read_bytes()
        (parts / f"verbs/lib/{name}.99").write_bytes(
            re.sub(rb"IBVERBS_PRIVATE_\d\d", b"IBVERBS_PRIVATE_99", hosts))
    for name in ("libnl-3.so.200", "libnl-route-3.so.200"):
        shutil.copy(Path("/", LIBRARIES, name), parts / "verbs/lib")
    _write(parts / "verbs/etc/libibverbs.d/mlx5.driver", "driver mlx5\n")
    return parts
