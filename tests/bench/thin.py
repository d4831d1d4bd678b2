"""Thin images on the 3.4 GB image: what a change costs, and whether jobs notice."""

import itertools
import os
import shutil
import time
from pathlib import Path

from . import import_images, synthetic
from .harness import Bench, Contender, Sample

# 50 MB that add, replace and delete files. The last line says when the commands ended.
CHANGE = """
mkdir /opt/new && cat /opt/stack0/* | head -c 40000000 | split -b 400000 - /opt/new/part
head -c 10000000 /dev/urandom > /usr/bin/gcc-12
rm -rf /opt/stack1 /usr/include && date +%s.%N
"""
READ = "cat /opt/stack2/* > /dev/null; find /usr/lib/python3 -type f -exec cat {} + > /dev/null"


def size_of(store: Path) -> int:
    return sum(path.stat().st_size for path in store.rglob("*") if path.is_file())


def run(bench: Bench) -> None:
    base = import_images.large(bench.load_image("science"), bench.dir)
    data = synthetic.real_data(16)
    thin, flat = bench.dir / "thin", bench.dir / "flat"
    numbers = itertools.count()

    def rebuild() -> str:
        """The base with a new layer of 10 MB, in the registry."""
        name = f"v{next(numbers)}"
        parts = [*synthetic.files(f"opt/{name}", 8, data),
                 synthetic.part(synthetic.small_file("usr/bin/gcc-12", data[0].plain * 2)
                                + synthetic.small_file("usr/.wh.include", b""))]
        return bench.push(base.extend(synthetic.layer(bench.dir / name, parts)), name)

    def pull(reference: str, store: Path) -> Sample:
        os.sync()
        before = size_of(store)
        sample = bench.measure(["brolga", "pull", reference], env={"EDF_IMAGESTORE": store})
        sample.extra["added MB"] = (size_of(store) - before) / 1e6
        return sample

    base_name, changed = bench.push(base, "base"), rebuild()
    pull(base_name, thin)

    def whole() -> Sample:
        shutil.rmtree(flat, ignore_errors=True)
        return pull(changed, flat)

    pulls = bench.compare("brolga pull from a registry on loopback, warm caches",
                          {"whole": whole, "on its base": lambda: pull(rebuild(), thin)},
                          repetitions=3, warm_up=0)
    bench.figure("A 10 MB layer's speed-up", pulls["whole"].median / pulls["on its base"].median,
                 "x", at_least=30)
    seconds = [pull(rebuild(), thin).seconds for _ in range(20)]
    bench.figure("The last three of twenty more rebuilds against the first three",
                 sorted(seconds[-3:])[1] / sorted(seconds[:3])[1], "x", at_most=1.2)

    pull(changed, thin)

    def jobs(script: str) -> dict[str, Contender]:
        return {store.name: bench.command(
            ["brolga", "run", bench.edf(image=changed), "--", "sh", "-c", script],
            env={"EDF_IMAGESTORE": store}, node="node1") for store in (thin, flat)}

    starts = bench.compare("Running `true`, warm", jobs("true"), repetitions=30, warm_up=2)
    bench.figure("A thin image starts later by",
                 (starts["thin"].median - starts["flat"].median) * 1000, " ms", at_most=10)
    reads = bench.compare("Reading 700 MB of libraries and all of Python's packages", jobs(READ))
    bench.figure("Reading a thin image takes", reads["thin"].median / reads["flat"].median, "x",
                 at_most=1.05)

    def save() -> Sample:
        os.sync()
        before = size_of(thin)
        ran = bench.run(["brolga", "run", "--image", base_name, "--save", f"saved{next(numbers)}",
                         "--", "sh", "-ec", CHANGE], env={"EDF_IMAGESTORE": thin}, node="node1")
        return Sample(time.time() - float(ran.stdout),
                      extra={"added MB": (size_of(thin) - before) / 1e6})

    saves = bench.compare("From a container's last command to its saved image",
                          {"50 MB of changes": save}, repetitions=5)["50 MB of changes"]
    bench.figure("A saved change is runnable after", saves.median, " s", at_most=1)
    bench.figure("It adds to the store, tables included",
                 max(sample.extra["added MB"] for sample in saves.samples) / 50, "x", at_most=1.2)
