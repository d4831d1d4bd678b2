"""The warm start of a pod with one sidecar, beside that of a single container."""

from pathlib import Path

from tests.cluster.pods import manifest, probe, script

from .harness import Bench, Contender, Sample

SINGLE = "one container"
POD = "a pod with one sidecar"
PROBED = "the same, with an exec probe"


def run(bench: Bench) -> None:
    def step(environment: Path) -> Contender:
        def contender() -> Sample:
            bench.wait_for_idle()
            return Sample(bench.measure(["srun", f"--environment={environment}", "true"]).seconds)
        return contender

    sidecar = script("sidecar", "touch /shared/ready; exec sleep 1000")
    plain = manifest(bench, sidecar).rename(bench.dir / "plain.yaml")
    probed = manifest(bench, sidecar | {"readinessProbe": probe("test -e /shared/ready")})
    results = bench.compare("srun of `true` in busybox, from start to end, warm", {
        SINGLE: step(bench.edf(image=bench.image("busybox"), mounts=[str(bench.dir)])),
        POD: step(plain),
        PROBED: step(probed),
    }, repetitions=100, warm_up=2)
    for name in (POD, PROBED):
        bench.figure(f"{name.capitalize()}, over {SINGLE}",
                     results[name].median / results[SINGLE].median, "x", at_most=1.5)
