"""LAMMPS and a PyTorch training on two nodes, in a container and on the bare host.

The image is made of the host's own files, so that the container is the only difference.
"""

import random
import re
import statistics
import sysconfig
import uuid
from pathlib import Path
from typing import Callable, Iterable

from tests.cluster.harness import Argv
from tests.support import host_image

from .harness import Bench, Contender, Result, Sample
from .mpi import NOISE_LIMIT, PINNED

WORKLOADS = Path(__file__).with_name("workloads")
LIBRARIES = Path("/usr/lib", sysconfig.get_config_var("MULTIARCH"))
LAMMPS = Path("/usr/bin/lmp")
HOST, CONTAINER = "Bare host", "Brolga"
WHOLE = "whole srun s"

# One machine plays both nodes, so the transport between them is named.
VARIABLES = {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,tcp", "OMPI_MCA_btl_tcp_if_include": "lo",
             "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": 1, "OPENBLAS_NUM_THREADS": 1}


def image_of(bench: Bench, paths: Iterable[Path]) -> str:
    image = bench.push(host_image.make(bench.load_image("busybox"), paths, bench.dir),
                       tag=uuid.uuid4().hex)
    (bench.dir / "layer.tar").unlink()
    bench.run(["brolga", "pull", image])
    return image


def interval(host: Result, container: Result) -> tuple[float, float]:
    """Where the ratio of the medians lies with 95% confidence, by resampling."""
    draw = random.Random(0)

    def median(result: Result) -> float:
        return statistics.median(each.seconds
                                 for each in draw.choices(result.samples, k=len(result.samples)))

    ratios = sorted(median(container) / median(host) for _ in range(2000))
    return ratios[50], ratios[-51]


def compare(bench: Bench, name: str, files: Iterable[Path], command: Callable[[], Argv]) -> None:
    """The command prints "Loop time of SECONDS", and a line that starts with "result"."""
    edf = bench.edf(image=image_of(bench, files), mounts=[str(WORKLOADS), str(bench.dir)])
    answers = set()

    def contender(*options: str) -> Contender:
        def measure() -> Sample:
            whole = bench.measure(["srun", *options, "-N2", "-n2", "--mpi=pmix", "sh", "-c", PINNED,
                                   "sh", *command()], env=VARIABLES)
            answer, = re.findall(r"^result (.*)", whole.stdout, re.MULTILINE)
            answers.add(answer)
            loop, = re.findall(r"^Loop time of (\S+)", whole.stdout, re.MULTILINE)
            return Sample(float(loop), extra={WHOLE: whole.seconds})
        return measure

    results = bench.compare(f"{name}, one rank on each of two nodes; the main loop",
                            {HOST: contender(), CONTAINER: contender(f"--environment={edf}")},
                            warm_up=0)
    assert len(answers) == 1, f"the results differ: {answers}"
    bench.note(f"{name}: every run gave the same result, to the last bit: {answers.pop()}")
    bench.chart(f"{name}: the main loop, on two nodes", results)

    host, container = results[HOST], results[CONTAINER]
    noise = max((each.quartiles[1] - each.quartiles[0]) / each.median for each in (host, container))
    low, high = interval(host, container)
    slower = (container.median / host.median - 1) * 100
    bench.figure(f"{name}: noise (the larger interquartile range)", noise * 100, "%")
    bench.note(f"{name}: with 95% confidence, the container takes {low - 1:+.1%} to "
               f"{high - 1:+.1%} of the host's time more.")
    if noise * 100 > NOISE_LIMIT:
        bench.note(f"{name}: inconclusive, at {slower:+.1f}%.")
    else:
        bench.figure(f"{name}: the container is slower by", slower, "%", at_most=1)
    bench.figure(f"{name}: start, loading and exit take longer by", statistics.median(
        each.extra[WHOLE] - each.seconds for each in container.samples) - statistics.median(
        each.extra[WHOLE] - each.seconds for each in host.samples), " s")


def run(bench: Bench) -> None:
    bench.env["EDF_IMAGESTORE"] = bench.mkdir("store")
    if LAMMPS.exists():
        compare(bench, "LAMMPS",
                [LAMMPS, LIBRARIES / "openmpi/lib/openmpi3", LIBRARIES / "pmix2/lib",
                 Path("/etc/openmpi"), Path("/usr/share/openmpi")],
                lambda: [LAMMPS, "-log", "none", "-in", WORKLOADS / "melt.lmp"])
    else:
        bench.note("Left out: LAMMPS is not installed (Debian's lammps).")
    if host_image.has_pytorch():
        compare(bench, "PyTorch", host_image.PYTORCH,
                lambda: [host_image.PYTHON, WORKLOADS / "train.py", bench.dir / uuid.uuid4().hex])
    else:
        bench.note("Left out: PyTorch is not installed (Debian's python3-torch).")
