"""A plain step and an import, beside the same under the last release, which is built once."""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path
from typing import Iterator

from tests.cluster.sandbox.layout import BUILD, PLUGIN, PLUGSTACK
from tests.cluster.shipping import installation_of
from tests.support import releases

from .harness import Bench, Contender, Sample
from .startup_peers import step

BARE, NOW, BEFORE = "srun", "This build", "The last release"


def run(bench: Bench) -> None:
    installed = installation_of(releases.PREVIOUS)
    previous = installed / "lib/slurm/spank_brolga.so"
    edf = f"--environment={bench.edf(image=bench.image('busybox'))}"
    bench.plugstack(f"required {PLUGIN}\n")

    def under(plugin: Path, store: str) -> Contender:
        @contextmanager
        def loaded() -> Iterator[None]:
            PLUGSTACK.write_text(f"required {plugin}\n")
            yield
        return step(bench, [edf], loaded, env={"EDF_IMAGESTORE": bench.mkdir(store)})

    results = bench.compare("Running `true` in busybox, warm", {
        BARE: step(bench, []), NOW: under(PLUGIN, "now"), BEFORE: under(previous, "before"),
    }, repetitions=50, warm_up=2)
    now, before = (results[name].median - results[BARE].median for name in (NOW, BEFORE))
    bench.figure("What a container adds, over the last release's", now / before, "x", at_most=1.1)

    image, store = bench.image("science"), bench.dir / "imported"

    def pull(prefix: Path) -> Sample:
        shutil.rmtree(store, ignore_errors=True)
        os.sync()
        return bench.measure([prefix / "bin/brolga", "pull", image], env={"EDF_IMAGESTORE": store})

    pulls = bench.compare("Importing 1.2 GB, warm", {
        NOW: lambda: pull(BUILD), BEFORE: lambda: pull(installed)}, repetitions=5)
    bench.figure("An import, over the last release's", pulls[NOW].median / pulls[BEFORE].median,
                 "x", at_most=1.05)
