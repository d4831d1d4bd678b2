"""What the plugin costs a step that asks for no container."""

from tests.cluster.sandbox.layout import PLUGSTACK

from .harness import Bench, Contender, Sample


def run(bench: Bench) -> None:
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
