"""The large image and the small files beside peers at their defaults, which takes many minutes."""

from . import convert_large, convert_small_files
from .harness import Bench


def run(bench: Bench) -> None:
    for prepare in (convert_small_files.prepare, convert_large.prepare):
        prepare(bench).compare(repetitions=1, like_size=False, defaults=True)
