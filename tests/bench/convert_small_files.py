"""Importing an image of 300,000 small files, beside peers that compress as Brolga does."""

from . import import_images
from .harness import Bench
from .importing import Imports


def prepare(bench: Bench) -> Imports:
    image = import_images.small_files(bench.load_image("busybox"), bench.dir)
    return Imports(bench, "300,000 small files", image, bench.push(image, "small"))


def run(bench: Bench) -> None:
    prepare(bench).compare(repetitions=4, like_size=True, defaults=False)
