"""From a registry to a runnable image: Brolga, its peers, and the limit that the libraries set."""

import os
import re
import shutil
import statistics
import struct
import subprocess
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from tests.cluster.harness import Argv
from tests.cluster.sandbox import machines
from tests.cluster.sandbox.layout import WORKSTATION
from tests.support import oci

from . import peers
from .harness import Bench, Contender, Result, Sample

AS_ALICE: dict[str, Any] = {"user": "alice", "node": WORKSTATION}
#: What Sarus Suite's Parallax gives to mksquashfs.
PARALLAX_DEFAULTS = "-comp zstd -Xcompression-level 1 -noD -no-xattrs"
OURS, OURS_UNCOMPRESSED = "Brolga", "Brolga, data uncompressed"
#: Outputs within this factor of each other count as of a like size.
LIKE_SIZE = 1.2
LIMIT = "The limit"
#: The machine's speed drifts, so Brolga, the limit and the peers take turns so many times.
ROUNDS = 3
#: After the first round, a peer goes on only if it is within this factor of the fastest.
CLOSE = 1.25


@dataclass
class Limit:
    """CPU seconds, for the whole image unless the name says otherwise."""
    inflate: float
    hash: float
    compress: float
    inflate_largest_layer: float
    file_bytes: float

    @property
    def total(self) -> float:
        return self.inflate + self.hash + self.compress


class Imports:
    """One image, and the ways to import it. Each starts with nothing cached but the registry."""

    def __init__(self, bench: Bench, title: str, image: oci.Image, reference: str):
        self.bench, self.title, self.image, self.reference = bench, title, image, reference
        self.work = bench.dir / "work"
        self.output = self.work / "image.sqsh"
        self.stage_seconds: dict[str, list[float]] = defaultdict(list)
        self.results: dict[str, Result] = {}
        # Also the warm-up.
        self.pull()
        self.stage_seconds.clear()
        stored, = self.work.rglob("*.sqsh")
        self.like_ours = _mksquashfs_options(stored)
        self.stored = stored.rename(bench.dir / "measured.sqsh")
        self.limits = [self._measure_limit()]
        bench.note(f"{title}: {self.limit.file_bytes / 1e6:.0f} MB of files in {len(image.layers)}"
                   f" layers, {sum(each.blob.size for each in image.layers) / 1e6:.0f} MB to "
                   "download. The registry is on loopback, shares the CPUs, and is cached.")

    @property
    def limit(self) -> Limit:
        """The median of those measured."""
        return sorted(self.limits, key=lambda limit: limit.total)[len(self.limits) // 2]

    def compare(self, repetitions: int, like_size: bool, defaults: bool) -> None:
        """`repetitions` are Brolga's in each round. A peer runs once in a round."""
        bench = self.bench
        if defaults:
            self.results |= bench.compare(f"{self.title}, brolga convert", {
                OURS_UNCOMPRESSED: partial(self.convert, "--uncompressed-data"),
                "Brolga, zstd": partial(self.convert, "--compressor=zstd")}, 3, warm_up=0)
        routes = {"Parallax stand-in": self.parallax} if "parallax" not in bench.without else {}
        if enroot := peers.find(bench, peers.Enroot):
            routes["Enroot"] = partial(self.enroot, enroot)
        if apptainer := peers.find(bench, peers.Apptainer):
            routes["Apptainer"] = partial(self.apptainer, apptainer)
        bench.note("The stand-in for Parallax is podman pull, podman image mount and mksquashfs. "
                   f"\"As Brolga\" is {self.like_ours}. Only Brolga syncs its output.")
        contenders: dict[str, Contender] = {}
        for peer, route in routes.items():
            if like_size:
                contenders[f"{peer}, as Brolga"] = partial(route, self.like_ours)
            if defaults:
                contenders[f"{peer}, defaults"] = partial(route, "")
        for _ in range(ROUNDS):
            self._add(self.title, {OURS: self.pull, LIMIT: self.time_limit}, repetitions)
            if contenders:
                self._add(f"{self.title}, peers", contenders, 1)
            contenders = {name: run for name, run in contenders.items() if self._is_close(name)}
        bench.table(f"{self.title}, all rounds", {
            name: {"runs": len(result.samples), **result.columns()}
            for name, result in self.results.items()})
        self._conclude()

    def _add(self, title: str, contenders: dict[str, Contender], repetitions: int) -> None:
        for name, result in self.bench.compare(title, contenders, repetitions, warm_up=0).items():
            self.results.setdefault(name, Result([])).samples += result.samples

    def _is_close(self, peer: str) -> bool:
        """To the fastest with the same kind of settings."""
        settings = peer[peer.rindex(", "):]
        return self.results[peer].median <= CLOSE * min(
            result.median for name, result in self.results.items() if name.endswith(settings))

    def time_limit(self) -> Sample:
        self.limits.append(limit := self._measure_limit())
        return Sample(limit.total / len(os.sched_getaffinity(0)), limit.total)

    def pull(self) -> Sample:
        self._start_afresh()
        sample = self.bench.measure(["sh", "-c", 'exec "$@" 2>&1', "sh", "brolga", "-v", "pull",
                                     "--store", self.work / "store", self.reference], **AS_ALICE)
        summary, = re.findall(r"CPU time by stage: (.*)", sample.stdout)
        stages = {stage: int(ms) / 1000 for stage, ms in re.findall(r"(\w+) (\d+) ms", summary)}
        stages["download, checksum and sync"] = sample.cpu_seconds - sum(stages.values())
        for stage, seconds in stages.items():
            self.stage_seconds[stage].append(seconds)
        stored, = self.work.rglob("*.sqsh")
        return _with_size(sample, stored)

    def convert(self, option: str) -> Sample:
        self._start_afresh()
        return self._measure(["brolga", "convert", option, self.reference, self.output])

    def parallax(self, options: str) -> Sample:
        self._make_way_for_peer()
        podman = ["podman", f"--root={self.work}/storage", f"--runroot=/tmp/{os.getpid()}"]
        image = [*podman, "unshare", *podman, "image"]
        sample = self.bench.measure([*podman, "pull", "--quiet", self.reference], **AS_ALICE)
        sample += self.bench.measure([*image, "mount", self.reference], **AS_ALICE)
        try:
            return sample + self._measure([*podman, "unshare", "mksquashfs", sample.stdout.strip(),
                                           self.output, *(options or PARALLAX_DEFAULTS).split()])
        finally:
            self.bench.run([*image, "unmount", self.reference], **AS_ALICE)

    def enroot(self, enroot: peers.Enroot, options: str) -> Sample:
        self._make_way_for_peer()
        try:
            return self._measure(enroot.import_command(self.reference, self.output),
                                 env={"ENROOT_SQUASH_OPTIONS": options} if options else {})
        finally:
            enroot.forget()

    def apptainer(self, apptainer: peers.Apptainer, options: str) -> Sample:
        self._make_way_for_peer()
        return self._measure(apptainer.pull_command(self.reference, self.output, options))

    def _measure(self, argv: Argv, **how: Any) -> Sample:
        return _with_size(self.bench.measure(argv, timeout=1200, **AS_ALICE, **how), self.output)

    def _start_afresh(self) -> None:
        shutil.rmtree(self.work, ignore_errors=True)
        self.bench.mkdir(self.work.name, "alice")
        os.sync()  # so that nobody pays for the previous contender's writes

    def _make_way_for_peer(self) -> None:
        """A peer keeps the blobs, the unpacked tree and up to two copies of its output."""
        self._start_afresh()
        needed = 4 * self.limit.file_bytes + 5e9
        for place in (self.work, machines.path_on(WORKSTATION, "/var/tmp")):
            if shutil.disk_usage(place).free < needed:
                raise RuntimeError(f"a peer needs {needed / 1e9:.0f} GB free in {place}")

    def _measure_limit(self) -> Limit:
        program, stored = self.bench.dir / "import_limit", self.stored
        if not program.exists():
            subprocess.run(["gcc", "-O2", Path(__file__).with_name("import_limit.c"), "-o", program,
                            "-lisal", "-lcrypto", "-lsquashfs"], check=True)
        blobs = []
        for number, layer in enumerate(self.image.layers):
            assert isinstance(layer.blob.content, Path), f"layer {number} is not in a file"
            blobs.append(layer.blob.content)
        lines = subprocess.run([program, stored, *blobs], check=True, text=True,
                               stdout=subprocess.PIPE).stdout.splitlines()
        layers = [list(map(float, line.split())) for line in lines]
        inflate, hashing, compress, file_bytes, compressed = map(sum, zip(*layers))
        # Hidden and repeated files need not be compressed, and are not in the output.
        needed = min(1, stored.stat().st_size / compressed)
        return Limit(inflate, hashing, compress * needed, max(each[0] for each in layers),
                     file_bytes)

    def _conclude(self) -> None:
        bench, limit, ours = self.bench, self.limit, self.results[OURS]
        del self.results[LIMIT]
        others = {name: each for name, each in self.results.items() if not name.startswith(OURS)}
        if others:
            fastest = min(others, key=lambda name: others[name].median)
            bench.figure(f"{OURS} against the fastest at any size ({fastest})",
                         others[fastest].median / ours.median, "x", at_least=5)
        # No peer is run with zstd for the sake of that row, so it gets no ratio.
        for own in (name for name in (OURS, OURS_UNCOMPRESSED) if name in self.results):
            alike = {name: result.median for name, result in others.items()
                     if 1 / LIKE_SIZE <= _size(result) / _size(self.results[own]) <= LIKE_SIZE}
            if alike:
                fastest = min(alike, key=alike.__getitem__)
                bench.figure(f"{own} against the fastest at a like size ({fastest})",
                             alike[fastest] / self.results[own].median, "x", at_least=5)
            else:
                bench.note(f"No peer's output has a size like that of \"{own}\".")

        cores = len(os.sched_getaffinity(0))
        bench.note(f"The limit is {limit.inflate:.2f} s to inflate, {limit.hash:.2f} s to hash and "
                   f"{limit.compress:.2f} s to compress, over {cores} cores.")
        bench.figure("Time over the limit", ours.median * cores / limit.total, "x", at_most=1.3)
        bench.figure("CPU time over the limit's", ours.columns()["CPU s"] / limit.total, "x")

        stages = {stage: statistics.median(times) for stage, times in self.stage_seconds.items()}
        cpu = sum(stages.values())
        for stage in sorted(stages, key=stages.__getitem__, reverse=True):
            bench.figure(f"Share of CPU time, {stage}", 100 * stages[stage] / cpu, "%")
        # These stages have one thread each; the others have one for each layer, or more.
        floors = {"all CPU time": cpu / 64, "the largest layer": limit.inflate_largest_layer,
                  "parsing": stages["parse"], "writing": stages["write"]}
        cause = max(floors, key=floors.__getitem__)
        bench.figure(f"Least time on 64 such cores, worked out (set by {cause})", floors[cause],
                     " s")
        bench.chart(f"Registry to runnable image: {self.title}",
                    {LIMIT: limit.total / cores,
                     **{f"{name} ({_size(result):.0f} MB)": result
                        for name, result in self.results.items()}})


def _with_size(sample: Sample, file: Path) -> Sample:
    sample.extra["output MB"] = file.stat().st_size / 1e6
    return sample


def _size(result: Result) -> float:
    return result.samples[0].extra["output MB"]


def _mksquashfs_options(image: Path) -> str:
    """The options that compress as this file was."""
    with image.open("rb") as file:
        block_size, compressor, level = struct.unpack("<12xI4xH76xI", file.read(102))
    name = {1: "gzip", 4: "xz", 5: "lz4", 6: "zstd"}[compressor]
    with_level = f" -Xcompression-level {level}" if name in ("gzip", "zstd") else ""
    return f"-comp {name}{with_level} -b {block_size // 1024}K"
