"""Importing a large image from a registry, beside Podman and mksquashfs with the same compression.

The peer is the route of CSCS's Parallax, repeated with its parts: pull, mount, mksquashfs.
"""

import os
import shutil
from pathlib import Path
from typing import Any

from tests.cluster.sandbox.layout import WORKSTATION

from .harness import Bench, Result, Sample

MKSQUASHFS = "-comp zstd -Xcompression-level 1 -b 128K -all-root -no-exports -quiet".split()
AS_ALICE: dict[str, Any] = {"user": "alice", "node": WORKSTATION}


def run(bench: Bench) -> None:
    ours, peer = compare(bench, compress_data=True)
    bench.figure("Speed-up", peer.median / ours.median, "x", at_least=4)
    bench.figure("Brolga's peak memory", ours.peak_mb, " MB", at_most=300)


def compare(bench: Bench, compress_data: bool) -> tuple[Result, Result]:
    image = bench.image("science")
    work = bench.dir / "work"
    output = work / "image.sqsh"
    podman = ["podman", f"--root={work}/storage", f"--runroot=/tmp/{os.getpid()}"]

    def start_afresh() -> None:
        shutil.rmtree(work, ignore_errors=True)
        bench.mkdir(work.name, "alice")
        os.sync()  # so that nobody pays for the previous contender's writes

    def with_size(sample: Sample, file: Path) -> Sample:
        sample.extra["output MB"] = file.stat().st_size / 1e6
        return sample

    def pull() -> Sample:
        start_afresh()
        sample = bench.measure(["brolga", "pull", "--store", work / "store", image], **AS_ALICE)
        stored, = work.rglob("*.sqsh")
        return with_size(sample, stored)

    def convert_uncompressed() -> Sample:
        start_afresh()
        return with_size(bench.measure(["brolga", "convert", "--uncompressed-data", image,
                                        output], **AS_ALICE), output)

    def peer() -> Sample:
        start_afresh()
        sample = bench.measure([*podman, "pull", "--quiet", image], **AS_ALICE)
        sample.extra["of which pull s"] = sample.seconds
        sample += bench.measure([*podman, "unshare", *podman, "image", "mount", image], **AS_ALICE)
        root = sample.stdout.strip()
        sample += bench.measure([*podman, "unshare", "mksquashfs", root, output, *MKSQUASHFS,
                                 *([] if compress_data else ["-noD"])], **AS_ALICE)
        size = bench.run([*podman, "unshare", "du", "-sb", root], **AS_ALICE).stdout.split()[0]
        assert int(size) >= 800e6, f"the image has shrunk to {size} bytes"
        sample.extra["flattened MB"] = int(size) / 1e6
        bench.run([*podman, "unshare", *podman, "image", "unmount", image], **AS_ALICE)
        return with_size(sample, output)

    bench.note("The registry is on loopback, and its files are in the page cache.")
    ours = {"brolga pull": pull} if compress_data else {"brolga convert": convert_uncompressed}
    results = bench.compare("zstd level 1" + ("" if compress_data else ", data uncompressed"),
                            {**ours, "podman pull + mksquashfs": peer},
                            repetitions=3, warm_up=0)
    first, second = results.values()
    return first, second
