"""Importing a large image from a registry, beside Podman and mksquashfs with the same compression.

The peer is the route of CSCS's Parallax, repeated with its parts: pull, mount, mksquashfs.
"""

import os
import shutil
from pathlib import Path
from typing import Any

from tests.cluster.sandbox.layout import WORKSTATION

from .harness import Bench, Sample

BROLGA = "brolga pull"
PEER = "podman pull + mksquashfs"
MKSQUASHFS = "-comp zstd -Xcompression-level 1 -b 128K -all-root -no-exports -quiet".split()
AS_ALICE: dict[str, Any] = {"user": "alice", "node": WORKSTATION}


def run(bench: Bench) -> None:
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

    def peer(*options: str) -> Sample:
        start_afresh()
        sample = bench.measure([*podman, "pull", "--quiet", image], **AS_ALICE)
        sample.extra["of which pull s"] = sample.seconds
        sample += bench.measure([*podman, "unshare", *podman, "image", "mount", image], **AS_ALICE)
        root = sample.stdout.strip()
        sample += bench.measure([*podman, "unshare", "mksquashfs", root, output, *MKSQUASHFS,
                                 *options], **AS_ALICE)
        size = bench.run([*podman, "unshare", "du", "-sb", root], **AS_ALICE).stdout.split()[0]
        assert int(size) >= 800e6, f"the image has shrunk to {size} bytes"
        sample.extra["flattened MB"] = int(size) / 1e6
        bench.run([*podman, "unshare", *podman, "image", "unmount", image], **AS_ALICE)
        return with_size(sample, output)

    bench.note("The registry is on loopback, and its files are in the page cache.")
    results = bench.compare("zstd level 1", {BROLGA: pull, PEER: peer}, repetitions=3, warm_up=0)
    bench.figure("Speed-up", results[PEER].median / results[BROLGA].median, "x", at_least=4)
    bench.figure("Brolga's peak memory", results[BROLGA].peak_mb, " MB", at_most=300)

    results = bench.compare("Data uncompressed (-noD), as Parallax has it", {
        "brolga convert": convert_uncompressed, PEER: lambda: peer("-noD"),
    }, repetitions=1, warm_up=0)
    bench.figure("Speed-up, uncompressed",
                 results[PEER].median / results["brolga convert"].median, "x")
