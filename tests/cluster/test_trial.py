"""The archive with which an admin tries Brolga on a GPU machine, before installing anything."""

import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support import oci
from tests.support.gpu_parts import LIBRARIES
from tests.support.images import CACHE

from .sandbox import lifecycle, linux, machines
from .sandbox.layout import BUILD, PROJECT, USERS
from .stand_ins import Site
from .test_gpu import equip, real_site

RAN = "A CUDA kernel ran on a stand-in, and its 256 results are right."


@pytest.fixture(scope="module")
def archive():
    if " 4." not in subprocess.check_output(["podman", "--version"], text=True):
        pytest.skip("the archive is packed with Podman 4")
    with tempfile.TemporaryDirectory(dir=CACHE) as directory:
        Path(directory).chmod(0o755)
        path = Path(directory, "trial.tar.gz")
        lifecycle.on_host([sys.executable, "-B", PROJECT / "packaging/trial/pack.py", BUILD, path])
        yield path


def test_it_runs_a_kernel_on_an_older_system_that_has_only_the_driver(cluster, archive):
    """That system is Debian 11's glibc with busybox."""
    assert archive.stat().st_size < 55e6
    Site(cluster).devices("/dev/nvidiactl", "/dev/nvidia0", "/dev/nvidia-uvm")
    root = cluster.mkdir("machine", "root")
    for layer in cluster.load_image("debian11").layers:
        subprocess.run(["tar", "-xzC", root], input=layer.blob.open().read(), check=True)
    subprocess.run(["gcc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o",
                    root / LIBRARIES / "libcuda.so.550.1", Path(__file__).with_name("fake_gpu.c")],
                   check=True)
    subprocess.run(["ldconfig", "-r", root], check=True)
    uid = USERS["bob"].uid
    subprocess.run(["tar", "-xC", root], check=True, input=oci.tar({
        "etc/passwd": f"bob:x:{uid}:{uid}::/tmp:/bin/sh\n", "etc/group": f"bob:x:{uid}:\n",
        "run/lock": oci.directory(), "trial.tar.gz": archive}))

    def enter():
        linux.unshare(linux.NEWNS)
        linux.mount("", "/", flags=linux.REC | linux.SLAVE)
        linux.bind(root, root)
        for directory in ("/dev", "/proc", "/sys"):
            linux.bind(directory, root / directory[1:])
        linux.pivot_root(root)
        machines.take_ids("bob", "/tmp")

    done = subprocess.run(["/bin/sh", "-c", "tar -xzf /trial.tar.gz && brolga-trial/try && "
                           "mv brolga-trial 'moved here' && moved*/try"],
                          preexec_fn=enter, env={"PATH": "/bin"}, capture_output=True, text=True)
    assert done.stdout.count(RAN) == 2, done.stderr


def test_it_says_when_there_is_no_gpu(cluster, archive):
    cluster.run(["tar", "-xf", archive])
    for user in ("bob", "alice"):
        done = cluster.run(["brolga-trial/try"], user=user, check=False)
        assert done.returncode != 0 and "there is no /dev/nvidiactl" in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("cdi", [True, False], ids=["cdi", "no-cdi"])
def test_it_reaches_the_real_driver(cluster, archive, cdi):
    equip(real_site(cluster), 550, cdi)
    cluster.run(["tar", "-xf", archive])
    done = cluster.run(["brolga-trial/try"], check=False)
    assert done.stdout == "The driver runs up to CUDA 12.4.\n"
    assert done.stderr.startswith("error: cuInit gave error")
