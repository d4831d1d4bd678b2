"""The made-up images of the import benchmarks."""

import random
from pathlib import Path
from typing import Iterator

from tests.support import oci

from . import synthetic

END_OF_ARCHIVE = synthetic.part(bytes(1024))


def large(base: oci.Image, work: Path) -> oci.Image:
    """With 2.1 GB of libraries of 1 to 32 MiB in three layers, as a GPU stack has."""
    data = synthetic.real_data()

    def libraries(layer: int) -> Iterator[synthetic.Part]:
        choose = random.Random(layer)
        left = 670
        while left > 0:
            megabytes = min(left, choose.randint(1, 32))
            name = f"opt/stack{layer}/lib{left}.so"
            # Sizes differ, as a search for duplicates is slow among many files of one size.
            start = name.encode().ljust(512 * choose.randint(1, 200))
            yield synthetic.part(synthetic.header(name, len(start) + megabytes * synthetic.MIB)
                                 + start)
            yield from choose.sample(data, megabytes)
            left -= megabytes
        yield END_OF_ARCHIVE

    return base.extend(*(synthetic.layer(work / f"large{layer}", libraries(layer))
                         for layer in range(3)))


def small_files(base: oci.Image, work: Path, count: int = 300_000) -> oci.Image:
    """With `count` different files of Python source, of 1.3 KB on average, in three layers."""
    library = sorted(Path(random.__file__).parent.rglob("*.py"))
    text = b"".join(path.read_bytes() for path in library if path.is_file())

    def packages(layer: int) -> Iterator[synthetic.Part]:
        choose = random.Random(layer)
        for package in range(count // 3 // 500):
            members = []
            for index in range(500):
                name = (f"opt/conda/lib/python3.11/site-packages/package_{layer}_{package}/"
                        f"part_{index // 25}/module_{index}.py")
                start, size = choose.randrange(len(text)), int(choose.expovariate(1 / 1200))
                members.append(synthetic.small_file(name, name.encode() + text[start:start + size]))
            yield synthetic.part(b"".join(members), 3)
        yield END_OF_ARCHIVE

    return base.extend(*(synthetic.layer(work / f"small{layer}", packages(layer))
                         for layer in range(3)))


def one_large_layer(work: Path) -> oci.Image:
    """Of 2 GB as it is served: 1.8 GB of a model's weights, and the rest libraries."""
    data, choose = synthetic.real_data(), random.Random(0)
    weights = [synthetic.part(choose.randbytes(synthetic.MIB)) for _ in range(64)]

    def contents() -> Iterator[synthetic.Part]:
        size = 0
        for shard in range(4):
            name, megabytes = f"opt/model/shard{shard}.safetensors", 428 + shard
            yield synthetic.part(synthetic.header(name, megabytes * synthetic.MIB))
            yield from choose.choices(weights, k=megabytes)
            size += megabytes * synthetic.MIB
        for part in synthetic.files("opt/stack", 2000, data):
            if size >= 2e9 and part not in data:
                break
            size += len(part.packed)
            yield part
        yield END_OF_ARCHIVE

    return oci.Image([synthetic.layer(work / "layer", contents())])
