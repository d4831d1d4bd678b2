"""What the hooks add to a container's start, on an image with 2,000 libraries."""

import shutil
import statistics
import subprocess
import time
from pathlib import Path

from tests.cluster.stand_ins import Site, library
from tests.support.recipes.glibc import closure

from .harness import Bench, Contender, Result, Sample

LIBRARIES = 2000
DRIVER = {"libcuda": 1, "libnvidia-ml": 1, "libnvidia-ptxjitcompiler": 1, "libnvidia-nvvm": 4,
          "libnvidia-cfg": 1, "libnvidia-allocator": 1, "libnvidia-opencl": 1, "libnvcuvid": 1}


def host_library(name: str) -> Path:
    return next(Path("/usr/lib").glob(f"*/{name}")).resolve()


def compose_image(site: Site) -> str:
    """With its own MPICH, libfabric and their dependencies, and a conda environment."""
    directory = site.root / host_library("libc.so.6").parent.relative_to("/usr")
    model = library(site.cluster.dir / "libpad0000.so.1", "padding").read_bytes()
    conda = site.root / "opt/conda/lib"
    for each in (directory, conda, site.root / "etc"):
        each.mkdir(parents=True)
    for number in range(LIBRARIES):
        name = f"libpad{number:04}.so.1"
        (conda if number % 10 == 0 else directory).joinpath(name).write_bytes(
            model.replace(b"libpad0000.so.1", name.encode()))
    for name in ("libmpich.so.12", "libfabric.so.1"):
        shutil.copy(host_library(name), directory)
        for path in closure(host_library(name)):
            shutil.copy(Path("/", path), directory)
    library(conda / "libcudart.so.12", "runtime")
    subprocess.run(["ldconfig", "-r", site.root], check=True, stderr=subprocess.DEVNULL)
    return site.image(Env=["PATH=/opt/conda/bin:/usr/bin:/bin"])


def equip_host(site: Site) -> None:
    """Real MPICH and libfabric; stand-ins for the driver, the plugin and the devices."""
    site.devices("/dev/nvidiactl", "/dev/nvidia0", "/dev/nvidia-uvm",
                 "/dev/cxi0", "/dev/xpmem", "/dev/gdrdrv")
    for stem, major in DRIVER.items():
        library(site.lib / f"{stem}.so.550.54.15", "driver", soname=f"{stem}.so.{major}")
    for name in ("libxpmem.so.0", "libgdrapi.so.2", "libdcgm.so.4"):
        library(site.lib / name, "host")
    for feature in ("nvidia", "xpmem", "gdrcopy", "dcgm"):
        site.feature(feature, search=[site.lib])
    library(site.directory("/opt/aws-ofi-nccl/cuda12/lib") / "libnccl-net.so", "plugin",
            host_library("libfabric.so.1"))
    site.feature("mps", options={"program": "true"})


def fuse_work(bench: Bench) -> dict[str, float]:
    """What the image's server has done so far. Unlike times, the counts ignore other load."""
    server, = bench.processes("brolga-fuse")
    counts = dict(line.split(": ")
                  for line in Path(f"/proc/{server.pid}/io").read_text().splitlines())
    nanoseconds = Path(f"/proc/{server.pid}/schedstat").read_text().split()[0]
    return {"FUSE replies": int(counts["syscw"]), "FUSE kB read": int(counts["rchar"]) / 1e3,
            "FUSE CPU ms": int(nanoseconds) / 1e6}


def added_ms(results: dict[str, Result], name: str) -> float:
    """Runs of one round share the machine's mood, so they are compared in pairs."""
    return 1000 * statistics.median(
        on.seconds - off.seconds
        for on, off in zip(results[name].samples, results["no feature"].samples))


def run(bench: Bench) -> None:
    site = Site(bench)
    equip_host(site)
    image = compose_image(site)
    bench.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "key"])
    injecting = ["nvidia", "dcgm", "nccl", "mpi", "glibc", "pytorch"]
    choices: dict[str, list[str]] = {
        "no feature": [], "variables alone": ["pytorch"], "all libraries": injecting,
        "with SSH and MPS": [*injecting, "ssh", "mps"]}

    def start_up(features: list[str]) -> Contender:
        edf = bench.edf(name=f"{len(features)}.toml", image=image, annotations={
            "ssh.authorize_ssh_key": f"{bench.dir}/key.pub",
            **{f"{feature}.enabled": "true" for feature in features}})

        def measure() -> Sample:
            process = bench.start(["brolga", "run", edf, "--", "sh", "-c", "echo; read _"],
                                  node="node1")
            began = time.perf_counter()
            assert process.stdout is not None
            first_line = process.stdout.readline()
            started = time.perf_counter()
            work = fuse_work(bench) if first_line else {}
            errors = process.communicate("\n", 60)[1]
            assert first_line == "\n" and "warning" not in errors, errors
            return Sample(started - began, extra=work)
        return measure

    results = bench.compare("From brolga run to the command's first output", {
        name: start_up(features) for name, features in choices.items()}, repetitions=40, warm_up=2)
    bench.figure("Setting variables alone adds", added_ms(results, "variables alone"), " ms")
    bench.figure("All injection together adds", added_ms(results, "all libraries"), " ms",
                 at_most=15)
    bench.figure("With the SSH and MPS daemons too", added_ms(results, "with SSH and MPS"), " ms",
                 at_most=15)
