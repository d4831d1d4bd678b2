"""GPU nodes and GPU images, made of the real parts or of their stand-ins. Only the devices are
always stand-ins."""

import functools
import hashlib
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import NamedTuple

from tests.support import gpu_parts, host_image, oci
from tests.support.gpu_parts import LIBRARIES
from tests.support.recipes.glibc import closure

from . import gpu_stand_ins
from .harness import Cluster
from .sandbox import lifecycle, linux
from .sandbox.layout import PROJECT, REGISTRY, SCRATCH, SLURM_CONF
from .stand_ins import Site

HERE = Path(__file__).parent
CDI_FILE = Path("/etc/cdi/nvidia.yaml")
WHEELS = Path(f"usr/local/lib/python{sysconfig.get_python_version()}/dist-packages/nvidia")
NGC_VARIABLES = [
    "PATH=/usr/local/nvidia/bin:/usr/local/cuda/bin:/usr/bin:/bin:/opt/hpcx/ucx/bin",
    "LD_LIBRARY_PATH=/usr/local/cuda/compat/lib:/usr/local/nvidia/lib:/usr/local/nvidia/lib64",
    "_CUDA_COMPAT_PATH=/usr/local/cuda/compat", "NVIDIA_VISIBLE_DEVICES=all",
    "NVIDIA_DRIVER_CAPABILITIES=compute,utility,video", "NVIDIA_REQUIRE_CUDA=cuda>=9.0"]


class Parts(NamedTuple):
    directory: Path
    real: bool


@functools.cache
def real_parts() -> Parts:
    lifecycle.on_host([sys.executable, "-B", "-m", "tests.support.gpu_parts"])
    return Parts(gpu_parts.location(), True)


@functools.cache
def stand_in_parts() -> Parts:
    directory = Path(tempfile.mkdtemp(prefix="gpu-parts-", dir=SCRATCH))
    directory.chmod(0o755)
    return Parts(gpu_stand_ins.make(directory), False)


def _copy(source: Path, target: Path) -> None:
    shutil.copytree(source, target, symlinks=True, dirs_exist_ok=True)


def _lay_out_ngc(parts: Path, root: Path, cuda: int) -> None:
    toolkit = root / f"usr/local/cuda-{cuda}"
    _copy(parts / f"cudart-{cuda}", toolkit / "lib64")
    _copy(parts / "compat", toolkit / "compat/lib.real")
    (toolkit / "lib64/libcudart.so").symlink_to(f"libcudart.so.{cuda}")
    (root / "usr/local/cuda").symlink_to(toolkit.name)
    _copy(parts / "nccl", root / "usr/local/lib")
    _copy(parts / "ucx", root / "opt/hpcx/ucx")
    _copy(parts / "libfabric", root / "opt/amazon/efa/lib")
    for older in root.glob("**/*-linux-gnu/libibverbs.so*"):
        older.unlink()
    _copy(parts / "verbs", root / "usr")
    (root / "etc/libibverbs.d").symlink_to("../usr/etc/libibverbs.d")
    (root / "etc/ld.so.conf.d/000_cuda.conf").write_text("/usr/local/cuda/lib64\n/usr/local/lib\n")
    (root / "etc/ld.so.conf.d/hpcx.conf").write_text("/opt/hpcx/ucx/lib\n/opt/amazon/efa/lib\n")
    # As PyTorch's own libraries are, it is linked to HPC-X.
    subprocess.run(["gcc", "-xc", "-", "-xnone", parts / "ucx/lib/libucs.so.0", "-o",
                    root / "usr/bin/uses-ucx"], check=True, text=True,
                   input="int ucs_config_doc_nop(); int main(int c) "
                         "{ return c > 1 && ucs_config_doc_nop(); }")


def _lay_out_pip(parts: Path, root: Path, cuda: int) -> None:
    """A wheel has no links, and its directory is in no search path."""
    for part, wheel, name in ((f"cudart-{cuda}", "cuda_runtime", f"libcudart.so.{cuda}"),
                              ("nccl", "nccl", "libnccl.so.2")):
        (root / WHEELS / wheel / "lib").mkdir(parents=True)
        for path in (parts / part / name, *(parts / part).glob("lib[sg]*.so.[0-9]")):
            shutil.copy(path, root / WHEELS / wheel / "lib")


def _compose(parts: Parts, layout: str, cuda: int, work: Path) -> oci.Image:
    image = oci.Image.from_layout(lifecycle.provide_image("glibc"))
    root = work / "root"
    for directory in ("usr/bin", "etc/ld.so.conf.d"):
        (root / directory).mkdir(parents=True)
    # ldconfig -r must see glibc too.
    subprocess.run(["tar", "-xC", root], input=oci.tar(closure(Path("/bin/ls"))), check=True)
    if parts.real and host_image.has_pytorch():
        host_image.make(image, host_image.PYTORCH, work)
        subprocess.run(["tar", "-xf", work / "layer.tar", "-C", root], check=True)
    subprocess.run(["gcc", HERE / "locate.c", "-o", root / "usr/bin/locate"], check=True)
    shutil.copy("/sbin/ldconfig", root / "usr/bin")
    (root / "etc/ld.so.conf").write_text("include /etc/ld.so.conf.d/*.conf\n")
    (_lay_out_ngc if layout == "ngc" else _lay_out_pip)(parts.directory, root, cuda)
    subprocess.run(["ldconfig", "-r", root], check=True, stderr=subprocess.DEVNULL)
    variables = NGC_VARIABLES if layout == "ngc" else ["PATH=/usr/local/bin:/usr/bin:/bin"]
    return image.extend(oci.layer(root, "zstd"), Env=variables)


@functools.cache
def _image(parts: Parts, layout: str, cuda: int) -> str:
    """It is kept beside its parts. With real ones it has Debian's PyTorch too."""
    key = hashlib.sha256(repr((parts, layout, cuda, host_image.has_pytorch())).encode()
                         + Path(__file__).read_bytes()).hexdigest()[:12]
    kept = parts.directory / f"image-{key}"
    if not kept.exists():
        with tempfile.TemporaryDirectory(dir=parts.directory) as work:
            image = _compose(parts, layout, cuda, Path(work))
            image.write_layout(Path(work, "layout")).rename(kept)
    return oci.Image.from_layout(kept).push(f"{REGISTRY}/{layout}:{key}")


class GpuSite(Site):
    def __init__(self, cluster: Cluster, parts: Parts):
        super().__init__(cluster)
        self.parts = parts

    def gpu_image(self, layout: str, cuda: int = 12) -> str:
        """Laid out as NGC's images are ("ngc"), or as pip installs PyTorch ("pip")."""
        return _image(self.parts, layout, cuda)

    def install_driver(self, branch: int) -> None:
        """On every machine, with two GPUs."""
        self.devices("/dev/nvidiactl", "/dev/nvidia0", "/dev/nvidia1", "/dev/nvidia-uvm",
                     "/dev/nvidia-caps/nvidia-cap1")
        cache = Path("/etc/ld.so.cache")
        self.cluster.callback(cache.write_bytes, cache.read_bytes())
        root = self.parts.directory / f"driver-{branch}"
        for directory in (root / "usr").iterdir():
            target = f"/usr/{directory.name}"
            linux.mount("overlay", target, "overlay", data=f"lowerdir={directory}:{target}")
            self.cluster.callback(linux.detach, target)
        for file in root.glob("etc/OpenCL/*/*"):
            self.cluster.replace_file(Path("/", file.relative_to(root)), file.read_text())
        subprocess.run(["ldconfig", "-X", "-i"], check=True, stderr=subprocess.DEVNULL)

    def offer_gpus_in_slurm(self) -> None:
        self.cluster.replace_file("/etc/slurm/gres.conf", "Name=gpu File=/dev/nvidia[0-1]\n")
        nodes = re.findall("(?m)^NodeName=(.*)", SLURM_CONF.read_text())
        self.cluster.slurm_conf(
            GresTypes="gpu", NodeName="\nNodeName=".join(f"{node} Gres=gpu:2" for node in nodes))

    def generate_cdi(self, toolkit: Path) -> None:
        """Has the real nvidia-ctk in the directory `toolkit` write the CDI file."""
        preload = self.cluster.dir / "one_gpu.so"
        subprocess.run(["gcc", "-shared", "-fPIC", HERE / "one_gpu.c", "-o", preload], check=True)
        self.cluster.replace_file(CDI_FILE, self.cluster.run(
            [toolkit / "nvidia-ctk", "cdi", "generate", "--mode=nvml",
             f"--nvidia-cdi-hook-path={toolkit}/nvidia-cdi-hook"],
            user="root", env={"LD_PRELOAD": preload}).stdout)

    def write_cdi(self, version: str = "0.5.0") -> None:
        """A file like nvidia-ctk's, with the stand-in for its hook."""
        files = sorted({path.resolve() for directory in (LIBRARIES, LIBRARIES / "nvidia/current")
                        for path in Path("/", directory).glob("lib*.so.5[0-9][0-9].*")})
        current = Path("/", LIBRARIES, "nvidia/current")
        files += [Path("/usr/bin/nvidia-smi"), *Path("/usr/share").glob("*/*.d/*nvidia*.json")]
        hooks = [["create-symlinks", "--link", f"libcuda.so.1::{current}/libcuda.so"],
                 ["update-ldcache", "--folder", str(current)],
                 ["chmod", "--mode", "755", "--path", "/dev/nvidia-caps"]]
        self.cluster.replace_file(CDI_FILE, "\n".join([
            "---", f"cdiVersion: {version}", "kind: nvidia.com/gpu", "devices:", "- name: all",
            "  containerEdits:", "    deviceNodes:",
            *(f"    - path: /dev/nvidia{name}" for name in ("0", "1", "-caps/nvidia-cap1")),
            "containerEdits:", "  env:", "  - NVIDIA_VISIBLE_DEVICES=void", "  hooks:",
            *(f"  - hookName: createContainer\n    path: {HERE}/nvidia_hook.py\n"
              f"    args: [nvidia-cdi-hook, {', '.join(map(repr, words))}]\n"
              f"    env: [PYTHONPATH={PROJECT}, PATH=/usr/bin]" for words in hooks),
            "  mounts:",
            *(f"  - hostPath: {path}\n    containerPath: {path}\n"
              "    options: [ro, nosuid, nodev, rbind, rprivate]" for path in files), ""]))

    def origins(self, edf: Path, *wanted: str, before: str = "true") -> list[str]:
        """For each LIBRARY:SYMBOL, "host" if the host's file of that name is what a task loads, or
        else the directory in the image."""
        lines = self.output(edf, "sh", "-ec", f'{before}; locate "$@"', "-", *wanted, env=GPU_STEP)
        origins = []
        for name, line in zip((each.split(":")[0] for each in wanted), lines, strict=True):
            inode, path = line.split()
            hosts = [each for each in (Path("/", LIBRARIES, name),
                                       Path("/", LIBRARIES, "libibverbs", name)) if each.exists()]
            is_hosts = bool(hosts) and hosts[0].stat().st_ino == int(inode)
            origins.append("host" if is_hosts else os.path.dirname(path))
        return origins


#: What Slurm sets for a step with GPUs.
GPU_STEP = {"CUDA_VISIBLE_DEVICES": "0,1", "SLURM_STEP_GPUS": "0,1", "SLURM_GPUS_ON_NODE": "2"}
