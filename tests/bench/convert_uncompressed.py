"""The `convert` benchmark with file data left uncompressed on both sides, as Parallax has it."""

from . import convert
from .harness import Bench


def run(bench: Bench) -> None:
    ours, peer = convert.compare(bench, compress_data=False)
    bench.figure("Speed-up", peer.median / ours.median, "x")
