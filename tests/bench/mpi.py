"""The host's Open MPI in a container, beside the same program on the bare host."""

import re
import statistics
import subprocess
from pathlib import Path

from .harness import Bench, Contender, Result, Sample

MEBIBYTES = 4
NOISE_LIMIT = 5  # per cent

# One machine plays both nodes, so each place's transport is named. Within a node, large messages
# go by cross-memory attach, with a single copy.
PLACES = {
    "within a node": ("-N1", 5000, {"btl": "self,vader", "btl_vader_single_copy_mechanism": "cma"}),
    "between nodes": ("-N2", 300, {"btl": "self,tcp", "btl_tcp_if_include": "lo"}),
}
# Each rank spins, so it needs a processor of its own.
PINNED = 'exec taskset -c "$SLURM_PROCID" "$@"'


def judge(bench: Bench, name: str, results: dict[str, Result], column: str) -> None:
    """How much longer the container takes, unless either side's runs disagree too much."""
    values = {side: [sample.extra[column] for sample in result.samples]
              for side, result in results.items()}
    medians = {side: statistics.median(each) for side, each in values.items()}
    noise = 0.0
    for side, each in values.items():
        low, _, high = statistics.quantiles(each * 2 if len(each) < 2 else each)
        noise = max(noise, (high - low) / medians[side] * 100)
    slower = (medians["container"] / medians["host"] - 1) * 100
    if noise > NOISE_LIMIT:
        bench.note(f"{name}: inconclusive; {slower:+.1f}% with an interquartile range of "
                   f"{noise:.1f}%")
    else:
        bench.figure(f"{name}: the container is slower by", slower, "%", at_most=2)


def run(bench: Bench) -> None:
    program = bench.dir / "ping_pong"
    subprocess.run(["mpicc.openmpi", "-O2", Path(__file__).with_name("ping_pong.c"), "-o", program],
                   check=True)
    edf = bench.edf(image=bench.image("glibc"), mounts=[f"{program}:{program}"],
                    annotations={"mpi.enabled": "true", "mpi.variant": "openmpi"})

    for place, (nodes, trips, settings) in PLACES.items():
        variables = {f"OMPI_MCA_{name}": value for name, value in settings.items()}

        def contender(*options: str) -> Contender:
            def measure() -> Sample:
                done = bench.run(["srun", *options, nodes, "-n2", "--mpi=pmix", "sh", "-c", PINNED,
                                  "sh", program, trips], env={"OMPI_MCA_pml": "ob1", **variables})
                # Open MPI complains here, and copies twice, if cross-memory attach is refused.
                assert not re.search("Read -1|single-copy", done.stderr), done.stderr
                latency, transfer = map(float, done.stdout.split())
                return Sample(latency, extra={"8 B, us": latency * 1e6, "4 MiB, us": transfer * 1e6,
                                              "GB/s": (MEBIBYTES << 20) / transfer / 1e9})
            return measure

        results = bench.compare(f"Ping-pong {place}", {
            "host": contender(), "container": contender(f"--environment={edf}")}, repetitions=15)
        judge(bench, f"Latency {place}", results, "8 B, us")
        judge(bench, f"Bandwidth {place}", results, "4 MiB, us")
    bench.note("Single-copy transfers (cross-memory attach) worked in every run within a node.")
