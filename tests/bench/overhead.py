"""What Brolga costs outside containers: the plugin on a plain step, and the command's start."""

from tests.cluster.sandbox.layout import PLUGSTACK

from .harness import Bench, Contender, Sample


def run(bench: Bench) -> None:
    edf = bench.edf(image="localhost:5000/busybox", workdir="${SCRATCH}", env={"A": "b"},
                    mounts=["${SCRATCH}:${SCRATCH}", "/home:/home:ro"])
    started = bench.compare("The command's start", {
        "brolga render": bench.command(["brolga", "render", edf]),
        "curl --version": bench.command(["curl", "--version"]),
    }, repetitions=100, warm_up=3)
    bench.figure("brolga render over curl --version",
                 started["brolga render"].median / started["curl --version"].median, "x", at_most=1)

    # srun and slurmstepd read this file at each start, so it can change with no restart.
    loaded = PLUGSTACK.read_text()
    assert "spank_brolga.so" in loaded, "the plugin is not built"
    bench.replace_file(PLUGSTACK, loaded)

    def step(plugstack: str) -> Contender:
        def contender() -> Sample:
            PLUGSTACK.write_text(plugstack)
            bench.wait_for_idle()
            return bench.measure(["srun", "true"])
        return contender

    steps = bench.compare("srun true", {"with the plugin": step(loaded), "without": step("")},
                          repetitions=100, warm_up=3)
    bench.figure("The plugin adds",
                 (steps["with the plugin"].median / steps["without"].median - 1) * 100, "%",
                 at_most=2)
