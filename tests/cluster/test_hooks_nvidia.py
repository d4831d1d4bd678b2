"""When a job gets NVIDIA's driver, when it is refused, and MPS. test_gpu.py has whole images."""

import shutil
from pathlib import Path

import pytest

from .gpu_site import GPU_STEP, GpuSite, stand_in_parts
from .gpu_stand_ins import libcuda
from .sandbox.layout import NODES
from .stand_ins import library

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
    return GpuSite(cluster, stand_in_parts())


@pytest.fixture
def driver(site):
    """NVIDIA's 550 branch, outside the system's directories."""
    site.devices("/dev/nvidiactl", "/dev/nvidia0", "/dev/nvidia1", "/dev/nvidia-uvm")
    libcuda(site.lib / "libcuda.so.550.54.15", "driver", 12040)
    library(site.lib / "libnvidia-ml.so.550.54.15", "nvml", soname="libnvidia-ml.so.1")
    (site.lib.parent / "bin").mkdir()
    shutil.copy("/usr/bin/printenv", site.lib.parent / "bin/nvidia-smi")
    site.feature("nvidia", search=[site.lib])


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
    assert "cannot use them: there is no /dev/nvidiactl" in site.failure(site.edf(image),
                                                                         env=GPU_STEP)
    # As where GPU nodes and others boot the same system.
    site.cluster.replace_file("/etc/cdi/nvidia.yaml", "cdiVersion: 0.5.0\nkind: nvidia.com/gpu\n"
                              "devices: [{name: all, containerEdits: {deviceNodes: "
                              "[{path: /dev/nvidia0}]}}]")
    assert site.run(site.edf(image), "true").stderr == ""
    site.devices("/dev/dri/renderD128")  # another maker's
    assert site.run(site.edf(image), "true", env=GPU_STEP).stderr == ""


def test_each_task_keeps_the_gpu_that_slurm_gave_it(site, driver):
    cluster = site.cluster
    site.offer_gpus_in_slurm()
    step = ["-N1", "-n2", "--gpus-per-task=1", "--label"]
    host = cluster.run(["srun", *step, "printenv", "CUDA_VISIBLE_DEVICES"]).stdout
    inside = site.srun(site.edf(site.image()), *step, "nvidia-smi", "CUDA_VISIBLE_DEVICES").stdout
    assert sorted(inside.splitlines()) == sorted(host.splitlines()) == ["0: 0", "1: 1"]


def cdi_file(version, directory, driver):
    return f"""cdiVersion: {version}
kind: nvidia.com/gpu
devices:
- name: all
  containerEdits:
    env: [THROUGH=cdi]
    mounts:
    - hostPath: {directory}/libcuda.so.{driver}
      containerPath: /usr/lib/libcuda.so.1
      options: [ro, bind]
    # - hostPath: /removed/long/ago
"""


def test_the_sites_cdi_file_is_used_unless_podman_could_not(site, driver):
    def run(version, driver="550.54.15"):
        site.cluster.replace_file("/etc/cdi/nvidia.yaml", cdi_file(version, site.lib, driver))
        return site.run(site.edf(site.image()), "sh", "-c", "probe libcuda.so.1; echo $THROUGH",
                        env=GPU_JOB)

    assert run("0.5.0").stdout == "driver\ncdi\n"
    stale = run("0.5.0", "535.1")
    assert stale.stdout == "driver\n\n" and "nvidia.yaml is out of date" in stale.stderr
    named = site.edf(site.image(), devices=["nvidia.com/gpu=all"])
    assert "nvidia.yaml is out of date" in site.failure(named)
    new = run("99.0.0")
    assert new.stdout == "driver\n\n" and "Podman cannot read this node's CDI file" in new.stderr
    podman = site.cluster.run(["podman", "--version"], user="root").stdout.split()[-1]
    reads_it = tuple(map(int, podman.split(".")[:2])) >= (5, 2)
    assert run("0.7.0").stdout == f"driver\n{'cdi' * reads_it}\n"
    site.feature("nvidia", search=[site.lib], options={"cdi_version": "0.5.0"})
    assert "has cdiVersion 0.7.0" in run("0.7.0").stderr


@pytest.mark.parametrize("version, branches, used", [
    ("580.65.06", [535, 550], "compat"), ("580.65.06", [535, 570], "driver"),
    ("570.86.10", None, "compat"), ("535.104.05", None, "driver")])
@pytest.mark.parametrize("directory", ["compat", "compat/lib.real"])
def test_cuda_forward_compatibility(site, driver, version, branches, used, directory):
    libcuda(site.root / f"usr/local/cuda/{directory}/libcuda.so.{version}", "compat", 13000,
            branches and {"Driver": branches})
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


def test_mps_is_refused_where_tasks_are_confined_to_their_own_gpus(site, driver):
    site.feature("mps", options={"program": "true"})
    edf = site.edf(site.image(), "mps")
    one_each = GPU_STEP | {"CUDA_VISIBLE_DEVICES": "0"}
    Path("/dev/nvidia1").chmod(0o600)  # What Slurm's device cgroup does to the leading task.
    refusal = site.failure(edf, env=one_each)
    assert "confines each task to some of the step's 2 GPUs" in refusal
    assert "--gpus-per-node" in refusal
    site.run(edf, "true", env=one_each | {"SLURM_GPUS_ON_NODE": "1"})
    Path("/dev/nvidia1").chmod(0o666)
    site.run(edf, "true", env=one_each)


def test_a_confined_step_does_not_join_the_mps_of_a_named_container(site, driver):
    site.feature("mps", options={"program": "true"})
    shutil.chown("/dev/nvidia1", "bob")
    job = site.cluster.sbatch(
        f"srun --environment={site.edf(site.image(), 'mps')} --environment-name=c echo first\n"
        "srun --environment-name=c echo second\n"
        "chmod 0 /dev/nvidia1; srun --environment-name=c echo third")
    assert "first\nsecond\n" in job.output and "third" not in job.output
    assert "Slurm confines this step to some of them" in job.output


@pytest.mark.slow
def test_mps_under_slurms_real_device_cgroups(site, driver):
    if "task/cgroup" not in Path("/etc/slurm/slurm.conf").read_text():
        pytest.skip("needs ./dev cluster up --cgroups")
    site.feature("mps", options={"program": "true"})
    conf = Path("/etc/slurm/cgroup.conf")
    site.cluster.replace_file(conf, conf.read_text() + "ConstrainDevices=yes\n")
    site.offer_gpus_in_slurm()
    edf = site.edf(site.image(), "mps")
    refused = site.srun(edf, "-N1", "-n2", "--gpus-per-task=1", "true", check=False)
    assert refused.returncode != 0 and "confines each task" in refused.stderr
    site.srun(edf, "-N1", "-n2", "--gpus-per-node=2", "true")
    site.srun(edf, "-N1", "-n2", "--gpus-per-task=1", "--gpu-bind=none", "true")


def test_a_sites_own_mps_daemon_can_be_reached(site, driver):
    site.cluster.run(["mkdir", "/tmp/nvidia-mps"], node="node1")
    site.cluster.callback(site.cluster.run, ["rm", "-r", "/tmp/nvidia-mps"], node="node1")
    site.run(site.edf(site.image()), "touch", "/tmp/nvidia-mps/control_lock", env=GPU_JOB)
    site.cluster.run(["ls", "/tmp/nvidia-mps/control_lock"], node="node1")


def test_dcgm(site, driver):
    library(site.lib / "libdcgm.so.4", "host")
    site.feature("dcgm", search=[site.lib])
    edf = site.edf(site.image(), "com.hooks.dcgm")
    assert site.output(edf, "probe", "libdcgm.so.4") == ["host"]
    assert "cannot open" in site.failure(site.edf(site.image()), "probe", "libdcgm.so.4")


def test_a_job_that_cannot_use_its_gpus_is_told_why(site, driver):
    cluster, edf = site.cluster, site.edf(site.image())
    cluster.cover("/sys/module", cluster.write("module/nvidia/version", "550.90.07\n").parents[1],
                  "node1")
    assert "driver is 550.90.07, but the host's libraries are 550.54.15" in site.failure(
        edf, env=GPU_STEP)
    Path("/dev/nvidia-uvm").chmod(0o600)
    assert "CUDA cannot use /dev/nvidia-uvm" in site.failure(edf, env=GPU_STEP)
    Path("/dev/nvidiactl").chmod(0o600)
    assert "cannot open /dev/nvidiactl: Permission denied" in site.failure(edf, env=GPU_STEP)
    shutil.rmtree(site.lib)
    assert "cannot use them: the host has no libcuda.so.1" in site.failure(edf, env=GPU_STEP)
    site.run(site.edf(site.image(), annotations={"nvidia.enabled": "false"}), "true", env=GPU_STEP)


def test_the_drivers_helper_makes_a_missing_device_as_for_a_bare_job(site, driver):
    cluster = site.cluster
    # The real one is set-user-id, which has no effect in a user namespace.
    shutil.chown("/dev", "bob")
    cluster.callback(shutil.chown, "/dev", "root")
    Path("/dev/nvidia-uvm").unlink()
    helper = cluster.write("sbin/nvidia-modprobe", '#!/bin/sh\n[ "$*/$(id -un)" = "-u -c=0/bob" ] '
                           "&& ln -s null /dev/nvidia-uvm\n", 0o755)
    cluster.cover("/usr/local/sbin", helper.parent, "node1")
    site.run(site.edf(site.image()), "test", "-c", "/dev/nvidia-uvm", env=GPU_STEP)


def test_a_consumer_gpu_keeps_the_hosts_driver(site, driver):
    libcuda(site.root / "usr/local/cuda/compat/libcuda.so.570.86.10", "compat", 12080)
    about = site.cluster.write("driver/nvidia/gpus/0000:01:00.0/information",
                               "Model: \t\t NVIDIA GeForce RTX 4090\n")
    site.cluster.cover("/proc/driver", about.parents[3], "node1")
    assert site.output(site.edf(site.image(), "nvidia"), "probe", "libcuda.so.1") == ["driver"]


def test_an_images_own_libcuda_never_comes_first(site, driver):
    libcuda(site.root / "stubs/libcuda.so", "stub", 0)
    variables = ["PATH=/bin", "LD_LIBRARY_PATH=/stubs"]
    site.cluster.replace_file("/etc/cdi/nvidia.yaml", cdi_file("0.5.0", site.lib, "550.54.15"))
    edf = site.edf(site.image(Env=variables), devices=["nvidia.com/gpu=all"])
    assert site.output(edf, "probe", "libcuda.so.1") == ["driver"]
    libcuda(site.root / "usr/local/cuda/compat/libcuda.so.570.86.10", "compat", 12080)
    edf = site.edf(site.image(Env=variables), devices=["nvidia.com/gpu=all"])
    assert site.output(edf, "probe", "libcuda.so.1") == ["compat"]


def test_the_empty_files_of_an_image_saved_on_a_gpu_machine_are_covered(site, driver):
    (site.root / "saved").mkdir()
    (site.root / "saved/libcuda.so.470.82").touch()
    (site.root / "saved/libcuda.so.1").symlink_to("libcuda.so.470.82")
    edf = site.edf(site.image(Env=["PATH=/bin", "LD_LIBRARY_PATH=/saved"]), "nvidia")
    assert site.output(edf, "probe", "libcuda.so.1") == ["driver"]


def test_doctor_names_the_missing_device(site, driver):
    Path("/dev/nvidia-uvm").rename("/dev/away")
    site.cluster.callback(Path("/dev/away").rename, "/dev/nvidia-uvm")
    assert "no /dev/nvidia-uvm" in site.cluster.run(["brolga", "doctor"], check=False).stdout


def test_nccl_is_not_left_on_tcp_unannounced(site, driver):
    site.devices("/dev/infiniband/uverbs0")
    image = site.gpu_image("pip")

    def said(*nodes, **annotations):
        return site.srun(site.edf(image, annotations=annotations), *nodes, "true",
                         env=GPU_STEP).stderr

    assert said(f"-N{len(NODES)}").count("NCCL will use TCP and not this node's infiniband") == 1
    assert said("-N1") == said("-N2", **{"nccl.enabled": "false"}) == ""
