"""Importing a scientific image of about 1 GB, beside peers at their defaults and at a like size."""

from .harness import Bench
from .importing import Imports


def run(bench: Bench) -> None:
    imports = Imports(bench, "a scientific image", bench.load_image("science"),
                      bench.image("science"))
    assert imports.limit.file_bytes >= 800e6, "the image has shrunk"
    imports.compare(repetitions=4, like_size=True, defaults=True)
