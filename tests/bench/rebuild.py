"""Importing a 3 GB image that differs from a stored one in its last layer, of 10 MB."""

import os
import shutil
import subprocess
from pathlib import Path
from typing import Iterator

from tests.support import oci, trees

from . import synthetic
from .harness import Bench, Sample


def changes(data: list[synthetic.Part]) -> Iterator[synthetic.Part]:
    yield from synthetic.files("opt/added", 4, data)
    yield synthetic.part(
        synthetic.small_file("opt/base0/3/library.so", data[0].plain * 6)
        + synthetic.small_file("opt/base1/5/module7.py", b"replaced")
        + synthetic.small_file("opt/base1/6/.wh.module7.py", b"")
        + synthetic.small_file("opt/base2/.wh.9", b""))


def image_files(store: Path) -> set[Path]:
    return set(store.rglob("*.sqsh"))


def contents(file: Path, point: Path) -> trees.Tree:
    subprocess.run(["squashfuse_ll", file, point], check=True)
    try:
        return trees.describe(point)
    finally:
        subprocess.run(["umount", "--no-mtab", point], check=True)


def run(bench: Bench) -> None:
    data = synthetic.real_data()
    base = oci.Image(
        synthetic.layer(bench.dir / name, synthetic.files(f"opt/{name}", 940, data))
        for name in ("base0", "base1", "base2"))
    changed = base.extend(synthetic.layer(bench.dir / "changes", changes(data)))
    # On the base itself it would be a thin image, which has a benchmark of its own.
    earlier = base.extend(oci.layer({"opt/earlier": "build"}))
    old, new = bench.push(earlier, "old"), bench.push(changed, "new")
    empty, stocked = bench.dir / "empty", bench.dir / "stocked"

    def pull(reference: str, store: Path) -> Sample:
        os.sync()
        before = image_files(store)
        sample = bench.measure(["brolga", "pull", reference], env={"EDF_IMAGESTORE": store})
        made, = image_files(store) - before
        sample.extra["output MB"] = made.stat().st_size / 1e6
        return sample

    pull(old, stocked)
    base_files = image_files(stocked)

    def first_time() -> Sample:
        shutil.rmtree(empty, ignore_errors=True)
        return pull(new, empty)

    def rebuilt() -> Sample:
        # A copy of the store's directories and files, with the large ones linked.
        shutil.rmtree(bench.dir / "rebuilt", ignore_errors=True)
        bench.run(["cp", "-al", stocked, bench.dir / "rebuilt"])
        return pull(new, bench.dir / "rebuilt")

    results = bench.compare("brolga pull from a registry on loopback, warm caches",
                            {"first time": first_time, "rebuild": rebuilt},
                            repetitions=3, warm_up=0)
    bench.figure("A rebuild's speed-up",
                 results["first time"].median / results["rebuild"].median, "x",
                 at_least=4)

    fresh_file, = image_files(empty)
    rebuilt_file, = (file for file in image_files(bench.dir / "rebuilt")
                     if not any(map(file.samefile, base_files)))
    point = bench.mkdir("mount")
    fresh = contents(fresh_file, point)
    assert trees.differences(fresh, contents(rebuilt_file, point)) == []
    assert "opt/added" in fresh and "opt/base2/9" not in fresh
    bench.note(f"Both files hold the same {len(fresh)} entries, by mode, time, links and SHA-256.")
