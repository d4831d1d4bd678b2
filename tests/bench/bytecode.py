"""Importing SciPy and PyTorch from an image that has no bytecode."""

import os
import shutil

from .harness import Bench, Sample
from .readers import ENROOT, SCIPY, Forms, Steps

IMPORTS = [*SCIPY[:-1], f"import torch; {SCIPY[-1]}"]
PRECOMPILED = "Brolga, precompiled image"
LATER = "Brolga, later job"
FIRST = "Brolga, first job"
FORGETTING = "Brolga, remembering nothing"


def run(bench: Bench) -> None:
    steps = Steps(bench, tasks=1)
    bench.note("Times are of the whole srun, each in a job of its own. The image files are in the "
               "page cache, and Enroot's has its data uncompressed, as by default.")
    precompiled, bare = Forms(bench, "torch"), Forms(bench, "torch_bare")
    fresh_store = bench.dir / "fresh"
    bench.run(["cp", "-a", bare.store, fresh_store])
    forgetting = bare.option(annotations={"com.brolga.remember": "false"})
    first_job = steps.plain([bare.option(), *IMPORTS], env={"EDF_IMAGESTORE": fresh_store})

    def first() -> Sample:
        for cache in fresh_store.glob("cache-*"):
            shutil.rmtree(cache)
        return first_job()

    later = steps.plain([bare.option(), *IMPORTS], env=bare.variables)
    contenders = {LATER: later, FIRST: first,
                  FORGETTING: steps.plain([forgetting, *IMPORTS], env=bare.variables)}
    if enroot := steps.enroot(bare.enroot_file, IMPORTS):
        contenders[ENROOT] = enroot
    os.sync()
    title = "Importing SciPy and PyTorch from an image without bytecode"
    results = bench.compare(title, contenders, repetitions=3)
    assert len({sample.stdout for result in results.values() for sample in result.samples}) == 1
    bench.chart(title, results)
    time = {name: result.median for name, result in results.items()}
    if ENROOT in time:
        bench.figure("A later job's speed-up over Enroot", time[ENROOT] / time[LATER], "x",
                     at_least=2)
    bench.figure("The first job, over one that remembers nothing", time[FIRST] / time[FORGETTING],
                 "x", at_most=1.05)

    title = "The same, beside a precompiled image"
    results = bench.compare(title, {LATER: later, PRECOMPILED: steps.plain(
        [precompiled.option(), *IMPORTS], env=precompiled.variables)}, repetitions=11)
    bench.chart(title, results)
    bench.figure("A later job, over the precompiled image",
                 results[LATER].median / results[PRECOMPILED].median, "x", at_most=1.1)
    cache, = bare.store.glob("cache-*/*.bytecode")
    bench.figure("The cache's size", cache.stat().st_size / 1e6, " MB")

    short = bench.compare("Running true in that image", {
        LATER: steps.plain([bare.option(), "true"], env=bare.variables),
        FORGETTING: steps.plain([forgetting, "true"], env=bare.variables)}, repetitions=21)
    bench.figure("With the cache, over without", short[LATER].median / short[FORGETTING].median,
                 "x", at_most=1.05)
