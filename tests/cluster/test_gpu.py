"""GPU jobs. Each case runs on stand-ins, and with "-m slow" on NVIDIA's real driver, CDI hook and
libraries (gpu_site.py)."""

import json
import re
import shutil
from pathlib import Path

import pytest

from tests.bench import peers
from tests.support import host_image
from tests.support.gpu_parts import LIBRARIES

from . import gpu_site
from .gpu_site import CDI_FILE, GPU_STEP, WHEELS, GpuSite
from .sandbox import lifecycle
from .sandbox.layout import PROJECT
from .stand_ins import library
from .steps import BESIDE_LIBC

CUDA, NVML = "libcuda.so.1:cuDriverGetVersion", "libnvidia-ml.so.1:nvmlInit_v2"
JIT = "libnvidia-ptxjitcompiler.so.1:__cuda_CallJitEntryPoint"
VERBS = "libibverbs.so.1:ibv_get_device_list"
PROVIDER = next(Path("/", LIBRARIES).glob("libibverbs/libmlx5-rdmav*.so")).name
VIDEO = ["libnvcuvid.so.1:cuvidCreateDecoder", "libnvidia-encode.so.1:NvEncodeAPICreateInstance"]
GRAPHICS = ["libEGL_nvidia.so.0:__egl_Main", "libGLX_nvidia.so.0:vk_icdGetInstanceProcAddr",
            "libnvoptix.so.1:optixQueryFunctionTable"]


def real_site(cluster):
    if not shutil.which("micromamba", path=lifecycle.host_variables()["PATH"]):
        pytest.skip("micromamba, which fetches conda-forge's packages, is not installed")
    return GpuSite(cluster, gpu_site.real_parts())


@pytest.fixture(params=["stand-in", pytest.param("real", marks=pytest.mark.slow)])
def site(request, cluster):
    real = request.param == "real"
    return real_site(cluster) if real else GpuSite(cluster, gpu_site.stand_in_parts())


def installed(peer, pattern):
    try:
        return peers.locate(peer, pattern)
    except peers.Missing as missing:
        pytest.skip(str(missing))


def equip(site, branch, cdi=False):
    site.install_driver(branch)
    if cdi and site.parts.real:
        site.generate_cdi(installed("nvidia-container-toolkit", "bin/nvidia-cdi-hook").parent)
    elif cdi:
        site.write_cdi()


@pytest.mark.parametrize("cdi", [True, False], ids=["cdi", "no-cdi"])
@pytest.mark.parametrize("branch", [535, 550])
def test_both_kinds_of_image_get_the_driver_and_infiniband(site, branch, cdi):
    equip(site, branch, cdi)
    site.devices("/dev/infiniband/uverbs0")
    ngc, pip = (site.gpu_image(layout) for layout in ("ngc", "pip"))
    # The forward-compatibility driver lists 535, and not 550.
    driver = "/usr/local/cuda-12/compat/lib.real" if branch == 535 else "host"
    for before in ("true", "ldconfig"):
        edf = site.edf(ngc, "nccl")
        assert site.origins(
            edf, CUDA, JIT, NVML, "libnccl.so.2:ncclGetVersion", "libucp.so.0:ucp_init_version",
            VERBS, "libmlx5.so.1:mlx5dv_open_device", before=before) == [
            driver, driver, "host", "/usr/local/lib", "/opt/hpcx/ucx/lib", "/usr/lib", "/usr/lib"]
        edf = site.edf(pip, "nccl")
        assert site.origins(
            edf, CUDA, NVML, f"/{WHEELS}/nccl/lib/libnccl.so.2:ncclGetVersion", VERBS,
            f"{PROVIDER}:mlx5dv_open_device", before=before) == [
            "host", "host", f"/{WHEELS}/nccl/lib", "host", "host"]
    step = site.run(site.edf(ngc, "nccl"), "sh", "-ec", "uses-ucx; ucx_info -v > /dev/null; "
                    "test -x /usr/bin/nvidia-smi; echo $NCCL_NET $NVIDIA_VISIBLE_DEVICES",
                    env=GPU_STEP)
    assert (step.stdout, step.stderr) == (f"IB {'void' if cdi else 'all'}\n", "")


@pytest.mark.parametrize("runtime", ["crun", "runc"])
def test_tasks_stay_the_user_behind_nvidias_hook(site, runtime):
    equip(site, 550, cdi=True)
    site.cluster.site(f'podman.runtime = "/usr/bin/{runtime}"')
    if not shutil.which(runtime):
        pytest.skip(f"this sandbox has no {runtime}")
    script = (f"id -un; id -G | wc -w; locate {NVML} > /dev/null; "
              "test -c /dev/urandom -a -c /dev/nvidia0 -a -c /dev/pts/ptmx; "
              "ls /etc/ld.so.conf.d | grep -c 00-nvcr; touch /new 2> /dev/null || echo read-only")
    for writable in (True, False):
        edf = site.edf(site.gpu_image("pip"), writable=writable)
        assert site.srun(edf, "sh", "-ec", script, env=GPU_STEP).stdout.split() == [
            "bob", "2", "1", *["read-only"] * (not writable)]


@pytest.mark.parametrize("cdi", [True, False], ids=["cdi", "no-cdi"])
def test_cuda_13_runs_through_the_images_driver_or_is_refused(site, cdi):
    equip(site, 535, cdi)
    ngc = site.gpu_image("ngc", 13)
    assert site.origins(site.edf(ngc), CUDA) == ["/usr/local/cuda-13/compat/lib.real"]
    off = site.edf(ngc, annotations={"nvidia.compat": "false"})
    assert "is switched off by nvidia.compat" in site.failure(off, env=GPU_STEP)
    assert re.search(r"needs CUDA 13 \(.*libcudart.so.13\), but this node's driver 535.* runs up "
                     "to CUDA 12.2; it has no forward-compatibility driver",
                     site.failure(site.edf(site.gpu_image("pip", 13)), env=GPU_STEP))


def test_an_image_too_new_for_the_driver_is_refused(site):
    equip(site, 550)
    ngc = site.gpu_image("ngc", 13)
    # The image itself asks for GPUs.
    refusal = site.failure(site.edf(ngc))
    assert "runs up to CUDA 12.4" in refusal and "supports only the branches 535, 570" in refusal
    assert site.run(site.edf(ngc), "true", env={"NVIDIA_DISABLE_REQUIRE": "1"}).stderr == ""

    def requiring(text):
        return site.edf(site.gpu_image("pip"), env={"NVIDIA_REQUIRE_CUDA": text})

    assert "the image needs cuda>=12.8 (NVIDIA_REQUIRE_CUDA)" in site.failure(
        requiring("cuda>=12.8 brand=tesla,driver>=535,driver<536"), env=GPU_STEP)
    site.run(requiring("cuda>=12.8 brand=tesla,driver>=550,driver<551"), "true", env=GPU_STEP)
    # A job that Slurm keeps from the GPUs needs nothing of the driver, and may still link to it.
    for name in ("nvidia0", "nvidia1"):
        Path("/dev", name).chmod(0o600)
    assert site.run(site.edf(ngc), "locate", CUDA).stderr == ""


@pytest.mark.parametrize("branch", [535, 550])
def test_without_cdi_the_driver_is_whole(site, branch):
    equip(site, branch)
    ngc = site.gpu_image("ngc")
    assert site.origins(site.edf(ngc), *VIDEO, *GRAPHICS) == ["host"] * 5
    site.run(site.edf(ngc), "sh", "-ec", "cd /usr/share; grep EGL_nvidia glvnd/egl_vendor.d/*; "
             "grep GLX_nvidia vulkan/icd.d/*; ls /lib/firmware/nvidia/*/gsp*; "
             f"test -f {BESIDE_LIBC}/libcuda.so; "  # for -lcuda
             "probe $(ldconfig -p | grep -o 'libnvidia-eglcore[^ ]*' | head -1)")

    def asking(words):
        return site.edf(ngc, env={"NVIDIA_DRIVER_CAPABILITIES": words})

    assert site.origins(asking("compute,video"), NVML, *VIDEO) == ["host"] * 3
    assert "libEGL_nvidia.so.0: cannot open" in site.failure(asking("video"), "locate", *GRAPHICS)
    assert 'names "grafics"' in site.failure(asking("grafics"))


def test_the_hosts_older_ucx_never_breaks_the_image(site):
    if b"ucs_config_doc_nop" in Path("/", LIBRARIES, "libucs.so.0").read_bytes():
        pytest.skip("the host's UCX is not older than the image's")
    equip(site, 550)
    ngc = site.gpu_image("ngc")
    assert re.search("ucx: the image's .* needs uc[spt]_.* which the host's .* lacks",
                     site.failure(site.edf(ngc, "ucx")))
    left = site.run(site.edf(ngc, annotations={"ucx.enabled": "auto"}), "uses-ucx")
    assert "ucx is left out" in left.stderr


def install_plugin(site):
    """At AWS's path, with the SONAME of its other name, and with its topology files."""
    prefix = site.directory("/opt/amazon/ofi-nccl")
    if site.parts.real:
        plugin = installed("aws-ofi-nccl", "lib/libnccl-net.so")
        (prefix / "lib").mkdir()
        shutil.copy(plugin, prefix / "lib")
    else:
        library(prefix / "lib/libnccl-net.so", "plugin", "-l:libfabric.so.1",
                source="int ncclNetPlugin_v8;")
    (prefix / "share/aws-ofi-nccl/xml").mkdir(parents=True)
    (prefix / "share/aws-ofi-nccl/xml/p4d-24xl-topo.xml").write_text("<system/>\n")


@pytest.mark.parametrize("layout", ["ngc", "pip"])
def test_nccls_plugin_on_slingshot_outlasts_nvidias_ldconfig(site, layout):
    equip(site, 550, cdi=True)
    site.devices("/dev/cxi0")
    install_plugin(site)
    edf = site.edf(site.gpu_image(layout), "nccl")
    plugin, fabric = "libnccl-net-ofi.so:ncclNetPlugin_v8", "libfabric.so.1:fi_getinfo"
    runtime = "/usr/local/cuda-12/lib64" if layout == "ngc" else f"/{WHEELS}/cuda_runtime/lib"
    assert site.origins(edf, plugin, fabric, "libcudart.so:cudaRuntimeGetVersion") == [
        "/opt/amazon/ofi-nccl/lib", "host", runtime]
    # The image's own programs keep its newer libfabric.
    assert site.origins(edf, fabric) == ["/opt/amazon/efa/lib" if layout == "ngc" else "host"]
    assert site.output(edf, "sh", "-c", "cat /opt/amazon/ofi-nccl/share/*/xml/*; echo $NCCL_NET",
                       env=GPU_STEP) == ["<system/>", "AWS Libfabric"]


@pytest.mark.slow
@pytest.mark.parametrize("branch", [535, 550])
def test_our_list_of_the_drivers_files_has_the_toolkits(cluster, branch):
    site = real_site(cluster)
    equip(site, branch, cdi=True)
    theirs = {Path(path).resolve() for path in re.findall("hostPath: (.*)", CDI_FILE.read_text())}
    CDI_FILE.unlink()
    plan = json.loads(cluster.run(["brolga", "hooks", "explain", "--json",
                                   site.edf(site.gpu_image("pip"))], env=GPU_STEP).stdout)
    ours = {Path(each["path"]) for each in plan["libraries"] if each["verdict"] == "injected"}
    ours |= {Path(each["source"]).resolve() for each in plan["mounts"]
             if not each["target"].startswith("/.brolga-host") and "/current" not in each["target"]}
    ours |= set(map(Path, plan["devices"]))
    assert len(theirs) > 30
    assert {path for path in theirs if not ours & {path, path.parent}} == set()


@pytest.mark.slow
@pytest.mark.parametrize("layout, branch, cdi", [("ngc", 535, True), ("ngc", 550, True),
                                                 ("pip", 550, False)])
def test_the_guides_training_runs_on_two_gpu_nodes(cluster, layout, branch, cdi):
    if not host_image.has_pytorch():
        pytest.skip("Debian's python3-torch is not installed")
    site = real_site(cluster)
    equip(site, branch, cdi)
    site.devices("/dev/infiniband/uverbs0")
    site.offer_gpus_in_slurm()
    work = shutil.copytree(PROJECT / "examples/training", cluster.dir / "training")
    work.chmod(0o777)
    cluster.run(["brolga", "pull", "--name", "pytorch", site.gpu_image(layout)], timeout=600)
    step = cluster.run(["srun", "-N2", "--ntasks-per-node=2", "--gpus-per-node=2",
                        "--environment=training.toml", "sh", "-ec",
                        f"locate {CUDA} {NVML} > /dev/null; exec python3 train.py"],
                       cwd=work, env={"GLOO_SOCKET_IFNAME": "lo"}, timeout=300)
    assert step.stdout == "4 tasks: y = 3.00 x + 2.00\n" and "warning" not in step.stderr
    assert (work / "model.pt").exists()
