"""The warm start of a pod with one sidecar, beside that of a single container."""

from pathlib import Path

from tests.cluster.pods import manifest, probe, script

from .harness import Bench, Contender, Sample

SINGLE = "one container"
POD = "a pod with one sidecar"
PROBED = "the same, with an exec probe"


def run(bench: Bench) -> None:
    def step(environment: Path, cpus: int) -> Contender:
        def contender() -> Sample:
            bench.wait_for_idle()
            return Sample(bench.measure(
                ["srun", "-n1", f"-c{cpus}", f"--environment={environment}", "true"]).seconds)
        return contender

    sidecar = script("sidecar", "touch /shared/ready; exec sleep 1000")
    environments = {
        SINGLE: bench.edf(image=bench.image("busybox"), mounts=[str(bench.dir)]),
        POD: manifest(bench, sidecar).rename(bench.dir / "plain.yaml"),
        PROBED: manifest(bench, sidecar | {"readinessProbe": probe("test -e /shared/ready")})}
    # Each container has a Podman, and they start at once only if the step has a CPU for each.
    for cpus, where in ((1, "on one CPU"), (2, "on two CPUs")):
        results = bench.compare(f"srun of `true` in busybox, from start to end, warm, {where}", {
            name: step(file, cpus) for name, file in environments.items()}, 50, warm_up=2)
        for name in (POD, PROBED):
            bench.figure(f"{name.capitalize()}, over {SINGLE}, {where}",
                         results[name].median / results[SINGLE].median, "x", at_most=1.5)
