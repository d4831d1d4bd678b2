"""Importing an image of over 3 GB, beside peers that compress as Brolga does."""

from . import import_images
from .harness import Bench
from .importing import Imports


def prepare(bench: Bench) -> Imports:
    image = import_images.large(bench.load_image("science"), bench.dir)
    imports = Imports(bench, "over 3 GB", image, bench.push(image, "large"))
    assert imports.limit.file_bytes > 3e9, "the image has shrunk"
    return imports


def run(bench: Bench) -> None:
    prepare(bench).compare(repetitions=1, like_size=True, defaults=False)
