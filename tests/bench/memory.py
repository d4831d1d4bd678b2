"""The converter's peak memory: 300 MB plus 400 bytes a file is the bound, at any size."""

import os
import re
from typing import Iterable, Iterator

from tests.support import oci

from . import synthetic
from .harness import Bench


def tiny_files(layer: int, count: int) -> Iterator[synthetic.Part]:
    """With paths of about 80 bytes, as in a Python installation."""
    for package in range(count // 1000):
        names = (f"opt/conda/lib/python3.11/site-packages/package_{layer}_{package}/"
                 f"part_{index // 25}/module_{index}.py" for index in range(1000))
        yield synthetic.part(b"".join(synthetic.small_file(name, name.encode()) for name in names))


def run(bench: Bench) -> None:
    def prepare(name: str, layers: Iterable[Iterable[synthetic.Part]]) -> str:
        image = oci.Image(synthetic.layer(bench.dir / f"{name}{number}", parts)
                          for number, parts in enumerate(layers))
        return synthetic.layout(image, bench.dir / name)

    def measure(title: str, source: str, *options: str, prefix: Iterable[object] = ()) -> None:
        sample = bench.measure([*prefix, "sh", "-c", 'exec "$@" 2>&1', "sh", "brolga", "convert",
                                *options, source, "out.sqsh"])
        (bench.dir / "out.sqsh").unlink()
        files = int(re.findall(r"(\d+) files", sample.stdout)[-1])
        bench.figure(f"{title} ({files} files, {sample.seconds:.1f} s)", sample.peak_mb, " MB",
                     at_most=round(300 + files * 400 / 1e6))

    data = synthetic.real_data()
    usual = prepare("usual", [synthetic.files("opt/usual", 800, data)])
    measure("0.9 GB", usual)
    measure("0.9 GB on 32 threads", usual, "--threads=32")
    large = prepare("large", (synthetic.files(f"opt/{number}", 2560, data) for number in range(4)))
    measure("11 GB on one CPU", large, prefix=["taskset", "-c", min(os.sched_getaffinity(0))])
    measure("A million small files", prepare("many", (tiny_files(n, 250_000) for n in range(4))))
    bench.note("Peak resident memory of brolga convert, reading an OCI layout.")
