"""The shipped features for fabrics, on stand-in libraries, and PyTorch's variables."""

import platform
from pathlib import Path

import pytest

from .sandbox.layout import BUILD
from .gpu_site import GPU_STEP
from .stand_ins import Site, library


@pytest.fixture
def site(cluster):
    return Site(cluster)


@pytest.fixture
def slingshot(site):
    """libfabric where HPE puts it, and the NCCL plugin for two versions of CUDA and for ROCm."""
    site.devices("/dev/cxi0")
    fabric = library(site.directory("/opt/cray/libfabric/1.22.0/lib64") / "libfabric.so.1.25.0",
                     "cray")
    plugins = site.directory("/opt/aws-ofi-nccl")
    for variant, name in (("cuda12", "nccl"), ("cuda13", "nccl"), ("rocm6", "rccl")):
        library(plugins / variant / f"lib/lib{name}-net.so", variant, fabric)


@pytest.mark.parametrize("feature, device, name", [
    ("xpmem", "/dev/xpmem", "libxpmem.so.0"), ("gdrcopy", "/dev/gdrdrv", "libgdrapi.so.2")])
def test_single_libraries(site, feature, device, name):
    site.devices(device)
    library(site.lib / name, "host")
    site.feature(feature, search=[site.lib])
    assert site.output(site.edf(site.image(), feature), "probe", name) == ["host"]
    assert "cannot open" in site.failure(site.edf(site.image()), "probe", name)


def test_amd(site):
    edf = site.edf(site.image(), "amd")
    assert "there is no /dev/kfd" in site.failure(edf)
    site.devices("/dev/kfd", "/dev/dri/renderD128")
    assert site.output(edf, "sh", "-c", "cat /dev/kfd /dev/dri/*; echo $ROCR_VISIBLE_DEVICES",
                       env={"ROCR_VISIBLE_DEVICES": "1"}) == ["1"]
    Path("/dev/kfd").chmod(0o660)  # as for a user outside the group "render"
    assert "cannot open /dev/kfd: Permission denied" in site.failure(
        site.edf(site.image()), env=GPU_STEP)


def test_nccl_on_slingshot(site, slingshot):
    library(site.root / "usr/lib/libfabric.so.1.9", "image")
    library(site.root / "usr/local/lib/python3.12/dist-packages/nvidia/cuda_runtime/lib"
            / "libcudart.so.12", "cudart")
    image = site.image(Env=["PATH=/bin", "NCCL_NET_PLUGIN=spcx"])
    show = ["sh", "-c", "probe libnccl-net-$NCCL_NET_PLUGIN.so libfabric.so.1; "
            "echo $NCCL_NET/$NCCL_CROSS_NIC/$NCCL_PROTO/$FI_CXI_RX_MATCH_MODE"]
    edf = site.edf(image, "nccl", env={"NCCL_CROSS_NIC": "2", "NCCL_PROTO": ""})
    assert site.srun(edf, *show).stdout == "cuda12\ncray\nAWS Libfabric/2//software\n"
    chosen = site.edf(image, "com.hooks.aws_ofi_nccl",
                      annotations={"com.hooks.aws_ofi_nccl.variant": "cuda13"})
    assert site.output(chosen, *show)[0] == "cuda13"
    assert site.output(site.edf(image), *show) == ["///"]
    assert "cxi (it is switched off)" in site.failure(
        site.edf(image, "nccl", annotations={"com.hooks.cxi.enabled": "false"}))


def test_cscss_settings_are_for_nccl_on_slingshot_alone(site, slingshot):
    def settings(feature):
        lines = site.output(site.edf(site.image(), feature, env={"CUDA_VERSION": "12.4"}), "env")
        return {line for line in lines if line.startswith(("FI_", "NCCL_"))}

    assert settings("nccl") >= {
        "FI_CXI_RDZV_PROTO=alt_read", "FI_CXI_RDZV_EAGER_SIZE=0", "FI_CXI_RDZV_GET_MIN=0",
        "FI_CXI_RDZV_THRESHOLD=0", "NCCL_CROSS_NIC=0", "FI_PROVIDER=cxi"}
    assert settings("cxi") == set()


def test_auto_says_when_it_leaves_a_fabric_unused(site):
    edf = site.edf(site.image(), annotations={"nccl.enabled": "auto"})
    assert site.run(edf, "true").stderr == ""
    site.devices("/dev/cxi0")
    assert "warning: nccl is left out: it needs aws_ofi_nccl (the host has no" in site.run(
        edf, "true").stderr


def test_the_plugin_follows_the_images_cuda_or_rocm(site, slingshot):
    rocm = site.edf(site.image(), "rccl", env={"ROCM_VERSION": "6.3"})
    assert site.output(rocm, "probe", "librccl-net.so") == ["rocm6"]
    refusal = site.failure(site.edf(site.image(), "nccl", env={"CUDA_VERSION": "11.8.0"}))
    assert "the image needs the variant cuda11" in refusal and "has cuda12, cuda13" in refusal


def test_a_network_stack_can_be_chosen(site, slingshot):
    stacks = site.directory(f"/opt/netstack/{platform.machine()}")
    # As at CSCS: flat directories with long names, and links to them.
    for version in ("25.9", "25.10", "26.1"):
        for shs in ("12.0.1", "14.0.0"):
            library(stacks / version / f"gpu:cuda13,cxi:{shs}/libfabric.so.1", f"{version} {shs}")
            (stacks / version / f"shs:{shs}").symlink_to(f"gpu:cuda13,cxi:{shs}")
        (stacks / version / "default").symlink_to("gpu:cuda13,cxi:12.0.1")

    def edf(**choice):
        return site.edf(site.image(), "com.hooks.cxi", annotations={
            f"com.hooks.netstack.{key}": value for key, value in choice.items()})

    assert site.output(edf(source="artifact"), "probe", "libfabric.so.1") == ["26.1 12.0.1"]
    (stacks / "latest").symlink_to("25.10")
    for choice, used in (({"source": "host"}, "cray"), ({"source": "artifact"}, "25.10 12.0.1"),
                         ({"version": "latest", "name": "shs:14.0.0"}, "25.10 14.0.0"),
                         ({"version": "25.9"}, "25.9 12.0.1")):
        assert site.output(edf(**choice), "probe", "libfabric.so.1") == [used]
    assert '25.9 "default"' in site.failure(edf(version="1"))


def test_infiniband_and_efa_bring_the_hosts_real_verbs(site):
    assert "there is no /dev/infiniband/uverbs" in site.failure(site.edf(site.image(), "nccl"))
    site.devices("/dev/infiniband/uverbs0")
    provider = next(Path("/usr/lib").glob("*/libibverbs/libmlx5-rdmav*.so")).name
    names = ["libibverbs.so.1", provider, "librdmacm.so.1"]
    assert len(site.output(site.edf(site.image(), "nccl"), "probe", *names)) == len(names)
    assert "cannot open" in site.failure(site.edf(site.image()), "probe", names[0])
    assert "cannot open" in site.failure(site.edf(site.image(), "nccl"), "probe", "libucp.so.0")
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
