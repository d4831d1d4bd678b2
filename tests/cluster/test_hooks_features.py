"""The shipped features for GPUs and fabrics, on stand-in drivers, and PyTorch's variables."""

import json
import platform
import re
import shutil
from pathlib import Path

import pytest

from .sandbox.layout import BUILD, SLURM_CONF
from .stand_ins import Site, library

GPU_JOB = {"CUDA_VISIBLE_DEVICES": "0"}

MPS_CONTROL = """#!/bin/sh
if [ "$1" = -d ]; then
    echo "start ${CUDA_VISIBLE_DEVICES-all}" >> %(log)s
    echo ready > "$CUDA_MPS_PIPE_DIRECTORY/control"
else
    cat >> %(log)s
fi
"""


@pytest.fixture
def site(cluster):
    return Site(cluster)


@pytest.fixture
def driver(site):
    """NVIDIA's 550 branch."""
    site.devices("/dev/nvidiactl", "/dev/nvidia0", "/dev/nvidia1", "/dev/nvidia-uvm")
    library(site.lib / "libcuda.so.550.54.15", "driver", soname="libcuda.so.1")
    library(site.lib / "libnvidia-ml.so.550.54.15", "nvml", soname="libnvidia-ml.so.1")
    (site.lib.parent / "bin").mkdir()
    shutil.copy("/usr/bin/printenv", site.lib.parent / "bin/nvidia-smi")
    site.feature("nvidia", search=[site.lib])


@pytest.fixture
def slingshot(site):
    """libfabric where HPE puts it, and the NCCL plugin for two versions of CUDA and for ROCm."""
    site.devices("/dev/cxi0")
    fabric = library(site.directory("/opt/cray/libfabric/1.22.0/lib64") / "libfabric.so.1.25.0",
                     "cray")
    plugins = site.directory("/opt/aws-ofi-nccl")
    for variant, name in (("cuda12", "nccl"), ("cuda13", "nccl"), ("rocm6", "rccl")):
        library(plugins / variant / f"lib/lib{name}-net.so", variant, fabric)


def test_a_job_with_gpus_gets_the_driver_unasked(site, driver):
    library(site.root / "usr/local/cuda/lib64/stubs/libcuda.so", "stub", soname="libcuda.so.1")
    image = site.image(Env=["PATH=/usr/bin:/bin", "LD_LIBRARY_PATH=/usr/local/cuda/lib64/stubs"])
    command = ["probe", "libcuda.so.1", "libcuda.so", "libnvidia-ml.so.1"]
    assert site.output(site.edf(image), *command, env=GPU_JOB) == ["driver", "driver", "nvml"]
    assert "libnvidia-ml.so.1: cannot open" in site.failure(site.edf(image), *command)
    off = site.edf(image, annotations={"nvidia.enabled": "false"})
    assert "libnvidia-ml.so.1: cannot open" in site.failure(off, *command, env=GPU_JOB)
    # An image that cannot use the driver still runs.
    static = site.run(site.edf(site.cluster.image("busybox")), "true", env=GPU_JOB)
    assert "nvidia is left out: the image has no C library" in static.stderr


def test_an_image_that_asks_for_gpus_runs_without_a_driver(site):
    image = site.image(Env=["PATH=/bin", "NVIDIA_VISIBLE_DEVICES=all"])
    assert site.run(site.edf(image), "true").stderr == ""
    assert "there is no /dev/nvidiactl" in site.failure(site.edf(image, "nvidia"))


def test_each_task_keeps_the_gpu_that_slurm_gave_it(site, driver):
    cluster = site.cluster
    cluster.replace_file("/etc/slurm/gres.conf", "Name=gpu File=/dev/nvidia[0-1]\n")
    nodes = re.findall("(?m)^NodeName=(.*)", SLURM_CONF.read_text())
    cluster.slurm_conf(GresTypes="gpu", SelectType="select/cons_tres",
                       NodeName="\nNodeName=".join(f"{node} Gres=gpu:2" for node in nodes))
    step = ["-N1", "-n2", "--gpus-per-task=1", "--label"]
    host = cluster.run(["srun", *step, "printenv", "CUDA_VISIBLE_DEVICES"]).stdout
    inside = site.srun(site.edf(site.image()), *step, "nvidia-smi", "CUDA_VISIBLE_DEVICES").stdout
    assert sorted(inside.splitlines()) == sorted(host.splitlines()) == ["0: 0", "1: 1"]


def test_the_sites_cdi_file_is_used_unless_podman_could_not(site, driver):
    def run(version, mounted):
        site.cluster.replace_file("/etc/cdi/nvidia.yaml", f"""cdiVersion: {version}
kind: nvidia.com/gpu
devices:
- name: all
  containerEdits:
    env: [THROUGH=cdi]
    mounts:
    - hostPath: {site.lib}/{mounted}
      containerPath: /usr/lib/libcuda.so.1
      options: [ro, bind]
""")
        return site.run(site.edf(site.image()), "sh", "-c", "probe libcuda.so.1; echo $THROUGH",
                        env=GPU_JOB)

    assert run("0.5.0", "libcuda.so.550.54.15").stdout == "driver\ncdi\n"
    stale = run("0.5.0", "libcuda.so.535.1")
    assert stale.stdout == "driver\n\n" and "nvidia.yaml is out of date" in stale.stderr
    new = run("0.7.0", "libcuda.so.550.54.15")
    assert new.stdout == "driver\n\n" and "has cdiVersion 0.7.0" in new.stderr


@pytest.mark.parametrize("version, branches, used", [
    ("580.65.06", [535, 550], "compat"), ("580.65.06", [535, 570], "driver"),
    ("570.86.10", None, "compat"), ("535.104.05", None, "driver")])
def test_cuda_forward_compatibility(site, driver, version, branches, used):
    note = "" if branches is None else f"""
        __attribute__((section(".note.cuda.fwd_compatibility"), used, aligned(4)))
        static const struct {{ int sizes[3]; char owner[20], text[64]; }} note =
            {{{{19, 64, 0}}, "NVIDIA Corporation", {json.dumps(json.dumps({"Driver": branches}))}}};
    """
    library(site.root / f"usr/local/cuda/compat/libcuda.so.{version}", "compat",
            soname="libcuda.so.1", source=note)
    edf = site.edf(site.image(), "nvidia")
    assert site.output(edf, "probe", "libcuda.so.1", "libnvidia-ml.so.1") == [used, "nvml"]


def test_mps_starts_once_on_each_node_and_is_stopped(site, driver):
    log = site.cluster.write("mps.log", "", 0o666)
    control = site.cluster.write("control", MPS_CONTROL % {"log": log}, 0o755)
    site.feature("mps", options={"program": control})
    read_pipe = ["sh", "-c", "cat $CUDA_MPS_PIPE_DIRECTORY/control"]
    edf = site.edf(site.image(), "com.hooks.nvidia_cuda_mps")
    assert site.srun(edf, "-N2", "-n4", *read_pipe, env=GPU_JOB).stdout == "ready\n" * 4
    site.cluster.assert_clean()
    assert sorted(log.read_text().splitlines()) == ["quit", "quit", "start all", "start all"]
    site.failure(site.edf(site.image()), *read_pipe, env=GPU_JOB)


@pytest.mark.parametrize("feature, device, name", [
    ("com.hooks.dcgm", None, "libdcgm.so.4"), ("xpmem", "/dev/xpmem", "libxpmem.so.0"),
    ("gdrcopy", "/dev/gdrdrv", "libgdrapi.so.2")])
def test_single_libraries(site, driver, feature, device, name):
    site.devices(*filter(None, [device]))
    library(site.lib / name, "host")
    site.feature(feature.split(".")[-1], search=[site.lib])
    assert site.output(site.edf(site.image(), feature), "probe", name) == ["host"]
    assert "cannot open" in site.failure(site.edf(site.image()), "probe", name)


def test_amd(site):
    edf = site.edf(site.image(), "amd")
    assert "there is no /dev/kfd" in site.failure(edf)
    site.devices("/dev/kfd", "/dev/dri/renderD128")
    assert site.output(edf, "sh", "-c", "cat /dev/kfd /dev/dri/*; echo $ROCR_VISIBLE_DEVICES",
                       env={"ROCR_VISIBLE_DEVICES": "1"}) == ["1"]


def test_nccl_on_slingshot(site, slingshot):
    library(site.root / "usr/lib/libfabric.so.1.9", "image")
    library(site.root / "usr/local/lib/python3.12/dist-packages/nvidia/cuda_runtime/lib"
            / "libcudart.so.12", "cudart")
    image = site.image(Env=["PATH=/bin", "NCCL_NET_PLUGIN=spcx"])
    show = ["sh", "-c", "probe libnccl-net-$NCCL_NET_PLUGIN.so libfabric.so.1; "
            "echo $NCCL_NET/$NCCL_CROSS_NIC/$NCCL_PROTO/$FI_CXI_RX_MATCH_MODE"]
    edf = site.edf(image, "nccl", env={"NCCL_CROSS_NIC": "0", "NCCL_PROTO": ""})
    assert site.srun(edf, *show).stdout == "cuda12\ncray\nAWS Libfabric/0//software\n"
    chosen = site.edf(image, "com.hooks.aws_ofi_nccl",
                      annotations={"com.hooks.aws_ofi_nccl.variant": "cuda13"})
    assert site.output(chosen, *show)[0] == "cuda13"
    assert site.output(site.edf(image), *show) == ["///"]
    assert "cxi (it is switched off)" in site.failure(
        site.edf(image, "nccl", annotations={"com.hooks.cxi.enabled": "false"}))


def test_the_plugin_follows_the_images_cuda_or_rocm(site, slingshot):
    rocm = site.edf(site.image(), "rccl", env={"ROCM_VERSION": "6.3"})
    assert site.output(rocm, "probe", "librccl-net.so") == ["rocm6"]
    refusal = site.failure(site.edf(site.image(), "nccl", env={"CUDA_VERSION": "11.8.0"}))
    assert "the image needs the variant cuda11" in refusal and "has cuda12, cuda13" in refusal


def test_a_network_stack_can_be_chosen(site, slingshot):
    stacks = site.directory(f"/opt/netstack/{platform.machine()}")
    for version in ("25.9", "25.10"):
        library(stacks / version / "default/lib/libfabric.so.1", version)

    def edf(**choice):
        return site.edf(site.image(), "com.hooks.cxi", annotations={
            f"com.hooks.netstack.{key}": value for key, value in choice.items()})

    for choice, used in (({"source": "host"}, "cray"), ({"source": "artifact"}, "25.10"),
                         ({"version": "25.9", "name": "default"}, "25.9")):
        assert site.output(edf(**choice), "probe", "libfabric.so.1") == [used]
    assert 'it has 25.10 "default", 25.9 "default"' in site.failure(edf(version="1"))


def test_infiniband_and_efa_bring_the_hosts_real_verbs_and_ucx(site):
    assert "there is no /dev/infiniband/uverbs" in site.failure(site.edf(site.image(), "nccl"))
    site.devices("/dev/infiniband/uverbs0")
    provider = next(Path("/usr/lib").glob("*/libibverbs/libmlx5-rdmav*.so")).name
    names = ["libibverbs.so.1", provider, "librdmacm.so.1", "libucp.so.0"]
    assert len(site.output(site.edf(site.image(), "nccl"), "probe", *names)) == len(names)
    assert "cannot open" in site.failure(site.edf(site.image()), "probe", names[0])
    site.feature("efa", devices=["/dev/infiniband/uverbs0"])  # The real sign of one is in /sys.
    assert site.output(site.edf(site.image(), "efa"), "sh", "-c",
                       "probe libfabric.so.1 libefa.so.1 > /dev/null && echo $FI_PROVIDER") == [
        "efa"]


def test_pytorch_variables(site):
    show = ["sh", "-c", "echo $RANK $LOCAL_RANK $WORLD_SIZE $LOCAL_WORLD_SIZE $OMP_NUM_THREADS "
            "$MASTER_ADDR $MASTER_PORT"]
    image = site.image("busybox")
    lines = sorted(site.srun(site.edf(image, "pytorch"), "-N2", "-n3", *show).stdout.splitlines())
    port = lines[0].split()[-1]
    assert lines == [f"{start} 1 node1 {port}" for start in ("0 0 3 2", "1 1 3 2", "2 0 3 1")]

    mine = site.edf(image, annotations={"com.pyxis.pytorch_remap_vars": "true"},
                    env={"MASTER_PORT": "29500"})
    assert site.srun(mine, "-w", "node2", *show, env={"RANK": "7"}).stdout == (
        "7 0 1 1 node2 29500\n")
    assert site.srun(site.edf(image), *show).stdout == "\n"


def test_pytorch_variables_follow_each_step_of_a_named_container(site):
    edf = site.edf(site.image("busybox"), "pytorch")
    show = "sh -c 'echo $RANK $WORLD_SIZE $MASTER_ADDR $OMP_NUM_THREADS'"
    job = site.cluster.sbatch(f"""srun -n4 --environment={edf} --environment-name=c true
srun -N1 -n1 -wnode2 --environment-name=c {show}
MASTER_ADDR=mine srun -n2 --environment-name=c {show} | sort
""", "-N2", "-n4")
    assert job.output.splitlines()[-3:] == ["0 1 node2", "0 2 mine", "1 2 mine"]


def test_the_self_check_reports_what_is_missing(site):
    done = site.cluster.run(["python3", BUILD / "share/brolga/self_check.py", "--provider=tcp"],
                            check=False)
    assert done.returncode == 1
    assert "FAILED cuda: libcuda.so.1" in done.stdout and "ok fabric: tcp" in done.stdout
