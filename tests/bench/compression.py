"""What the converter's settings cost and gain: import time, size, and reading the result."""

import os
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path
from typing import Iterator

from tests.cluster.harness import Argv
from tests.cluster.sandbox.layout import FUSE_SERVER
from tests.cluster.sandbox.linux import wait_until

from .harness import Bench, Contender, Sample
from .readers import SCIPY

SETTINGS = {
    "lz4 (stores)": ["--compressor=lz4"],
    "lz4, 32 KiB blocks": ["--compressor=lz4", "--block-size=32"],
    "lz4, 1 MiB blocks": ["--compressor=lz4", "--block-size=1024"],
    "zstd 1 (brolga convert)": ["--compressor=zstd"],
    "zstd 3": ["--compressor=zstd", "--level=3"],
    "data uncompressed": ["--compressor=zstd", "--uncompressed-data"],
}


def read_libraries(root: Path) -> float:
    start = time.perf_counter()
    buffer = bytearray(1 << 20)
    for path in sorted((root / "usr/lib/gcc").rglob("*")):
        if path.is_file() and not path.is_symlink():
            with open(path, "rb", buffering=0) as file:
                while file.readinto(buffer):
                    pass
    return time.perf_counter() - start


def run(bench: Bench) -> None:
    image, file, point = bench.image("science"), bench.dir / "image.sqsh", bench.mkdir("root")
    readers: dict[str, Argv] = {"FUSE": [FUSE_SERVER, file, point]}
    if "squashfs" in Path("/proc/filesystems").read_text() and Path("/sys/module/loop").exists():
        readers["kernel"] = ["mount", "--no-mtab", "-t", "squashfs", "-o", "loop,ro", file, point]
    else:
        bench.note("Left out: the kernel, which has no SquashFS or no loop devices here.")

    @contextmanager
    def mounted(argv: Argv) -> Iterator[None]:
        bench.start(argv, user="root", stderr=None)
        wait_until(point.is_mount, "the mount")
        try:
            yield
        finally:
            subprocess.run(["umount", "--no-mtab", point], check=True)

    def converted(options: list[str]) -> Contender:
        def contender() -> Sample:
            file.unlink(missing_ok=True)
            os.sync()
            sample = bench.measure(["brolga", "convert", *options, image, file])
            sample.extra["MB"] = file.stat().st_size / 1e6
            for name, argv in readers.items():
                with mounted(argv):
                    sample.extra[f"SciPy, {name} s"] = bench.measure(
                        ["chroot", point, *SCIPY], user="root").seconds
                    sample.extra[f"GCC's files, {name} s"] = read_libraries(point)
            return sample
        return contender

    bench.note("The time is the import's. After it, one process imports SciPy and another reads "
               "GCC's files, from a new mount of a file that is in the page cache.")
    results = bench.compare("The science image", {name: converted(options) for name, options
                                                  in SETTINGS.items()}, repetitions=2, warm_up=0)
    bench.chart("Importing the science image", results)
    for column, unit in (("MB", "MB"), ("GCC's files, FUSE s", "s")):
        bench.chart("Its size" if unit == "MB" else "Reading GCC's files from it through FUSE",
                    {name: result.columns()[column] for name, result in results.items()}, unit)
