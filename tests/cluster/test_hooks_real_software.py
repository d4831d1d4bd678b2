"""Real NCCL and PyTorch, which are too large for CI. BROLGA_TEST_SOFTWARE names a directory that
the sandbox can see, with the conda environments `nccl` (nccl<2.13) and `torch` (pytorch-cpu)."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.support import oci
from tests.support.recipes.glibc import closure

from .stand_ins import Site, library

pytestmark = pytest.mark.slow

ALL_REDUCE = """
import torch, torch.distributed as dist
dist.init_process_group("gloo")
value = torch.tensor([dist.get_rank() + 1])
dist.all_reduce(value)
print(f"{dist.get_rank()}/{dist.get_world_size()}:{value.item()}\\n", end="", flush=True)
dist.destroy_process_group()
"""

# Enough of NCCL's network interface, version 5, to be chosen.
PLUGIN = """
#include <stdio.h>
unsigned fi_version(void);
static int init(void* log) { return printf("plugin on libfabric %u.", fi_version() >> 16) < 0; }
static int devices(int* count) { *count = 1; return 0; }
const void* ncclNetPlugin_v5[16] = {"AWS Libfabric", init, devices};
"""
START_NCCL = "int ncclGetUniqueId(char*); char id[128]; int main() { return ncclGetUniqueId(id); }"


def environment(name):
    path = Path(os.environ.get("BROLGA_TEST_SOFTWARE", "/var/cache/brolga-sandbox/software"), name)
    if not path.is_dir():
        pytest.skip(f"there is no conda environment at {path}")
    return path


def test_pytorch_meets_on_two_nodes_with_no_set_up(cluster):
    site, torch = Site(cluster), environment("torch")
    script = cluster.write("train.py", ALL_REDUCE)
    keys = {"mounts": [f"{torch}:{torch}:ro", f"{script}:/train.py"],
            "env": {"GLOO_SOCKET_IFNAME": "lo"}}
    python = torch / "bin/python"
    expected = [f"{rank}/4:10" for rank in range(4)]
    edf = site.edf(site.image(), "pytorch", **keys)
    assert sorted(site.srun(edf, "-N2", "-n4", python, "/train.py").stdout.split()) == expected
    launched = site.srun(edf, "-N2", "-n2", python, "-m", "torch.distributed.run",
                         "--nproc-per-node=2", "/train.py")
    assert sorted(launched.stdout.split()) == expected
    off = site.srun(site.edf(site.image(), **keys), python, "/train.py", check=False)
    assert "RANK expected, but not set" in off.stderr


def test_nccl_loads_the_injected_plugin(cluster):
    """Up to 2.12, NCCL chooses its network before it looks for a GPU."""
    site, nccl = Site(cluster), environment("nccl") / "lib/libnccl.so.2"
    site.devices("/dev/cxi0")
    library(site.directory("/opt/aws-ofi-nccl/cuda11/lib") / "libnccl-net.so", "plugin",
            "-l:libfabric.so.1", source=PLUGIN)
    (site.root / "bin").mkdir()
    subprocess.run(["gcc", "-xc", "-", "-xnone", nccl, "-o", site.root / "bin/start-nccl"],
                   input=START_NCCL, text=True, check=True)
    image = site.cluster.load_image("glibc").extend(
        oci.layer(site.root), oci.layer({path: entry for path, entry in closure(nccl).items()
                                         if path.startswith("lib")}),
        Env=["PATH=/bin", "CUDA_VERSION=11.2", "LD_LIBRARY_PATH=/nccl", "NCCL_DEBUG=INFO"])
    keys = {"mounts": [f"{nccl.parent}:/nccl"]}
    reference = cluster.push(image)
    on = site.run(site.edf(reference, "nccl", **keys), "start-nccl").stdout
    assert "plugin on libfabric 1." in on and "Using network AWS Libfabric" in on
    assert "Using network Socket" in site.run(site.edf(reference, **keys), "start-nccl").stdout
