"""Starts that nothing remembered can help, beside the same under the last release."""

import shutil
from pathlib import Path

from tests.cluster.harness import Argv
from tests.cluster.sandbox.layout import PLUGIN, PLUGSTACK
from tests.cluster.shipping import installation_of
from tests.support import releases

from .harness import Bench, Contender, Sample
from .readers import PYNAMIC, PYTHON, Forms

NOW, BEFORE = "This build", "The last release"
# The same command, which reads the quarter of the modules that a variable names.
SOME = [PYTHON, "-c", "import os, sys; sys.path.insert(0, '/opt/pynamic'); "
        "first = int(os.environ['FIRST']); "
        "[__import__(f'module{number:03}').visit() for number in range(first, first + 124)]; "
        "os._exit(0)"]


def run(bench: Bench) -> None:
    previous = installation_of(releases.PREVIOUS) / "lib/slurm/spank_brolga.so"
    bench.plugstack(f"required {PLUGIN}\n")
    forms = Forms(bench, "pynamic")
    option = forms.option()

    def job(plugin: Path, command: Argv, first: int = 0) -> Sample:
        PLUGSTACK.write_text(f"required {plugin}\n")
        sample = bench.measure(["srun", "-N1", "-n4", option, *command],
                               env={**forms.variables, "FIRST": first})
        bench.wait_for_idle()
        return Sample(sample.seconds)

    def forget() -> None:
        for cache in forms.store.glob("cache-*"):
            shutil.rmtree(cache)

    def first_run() -> Sample:
        forget()
        return job(PLUGIN, SOME)

    def other_reads() -> Sample:
        forget()
        job(PLUGIN, SOME, first=200)
        return job(PLUGIN, SOME)

    def compare(title: str, command: Argv, ours: dict[str, Contender], repetitions: int) -> None:
        results = bench.compare(title, {BEFORE: lambda: job(previous, command), **ours},
                                repetitions)
        for name in ours:
            bench.figure(f"{name}, over the last release",
                         results[name].median / results[BEFORE].median, "x", at_most=1.05)

    compare("124 compiled modules, 4 ranks", SOME,
            {"A first run": first_run, "After a run that read others": other_reads}, 15)
    job(PLUGIN, PYNAMIC)
    compare("Running `true`", ["true"], {NOW: lambda: job(PLUGIN, ["true"])}, 40)
