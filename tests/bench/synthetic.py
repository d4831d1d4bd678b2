"""Large images that are cheap to make: each gzip member is compressed once and used often."""

import gzip
import hashlib
import random
import tarfile
from pathlib import Path
from typing import Iterable, Iterator, NamedTuple

from tests.support import oci

MIB = 1 << 20


class Part(NamedTuple):
    """Some bytes of a tar archive, and the same as one gzip member."""
    plain: bytes
    packed: bytes


def part(plain: bytes, level: int = 1) -> Part:
    return Part(plain, gzip.compress(plain, level, mtime=0))


def header(name: str, size: int) -> bytes:
    member = tarfile.TarInfo(name)
    member.size = size
    return member.tobuf()


def small_file(name: str, data: bytes) -> bytes:
    return header(name, len(data)) + data + bytes(-len(data) % 512)


def real_data(megabytes: int = 64) -> list[Part]:
    """Of this machine's programs and libraries, a MiB each, so that it compresses as images do."""
    paths = sorted(path for pattern in ("bin/*", "lib/*-linux-gnu/*.so*")
                   for path in Path("/usr").glob(pattern) if path.is_file())
    random.Random(1).shuffle(paths)
    data = bytearray()
    while len(data) < megabytes * MIB:
        with paths.pop().open("rb") as file:
            data += file.read(4 * MIB)
    return [part(bytes(data[index * MIB:(index + 1) * MIB]), 6) for index in range(megabytes)]


def files(directory: str, megabytes: int, data: list[Part]) -> Iterator[Part]:
    """For each 4 MiB, one large file and 60 small ones. No two are alike, so none is shared."""
    choose = random.Random(directory)
    for number in range(megabytes // 4):
        text = choose.choice(data).plain
        names = [f"{directory}/{number}/module{index}.py" for index in range(60)]
        small = b"".join(small_file(name, name.encode() + text[index * 2000:][:2000])
                         for index, name in enumerate(names))
        name = f"{directory}/{number}/library.so"
        yield part(small + header(name, 512 + 4 * MIB) + name.encode().ljust(512))
        yield from choose.sample(data, 4)


def layer(path: Path, parts: Iterable[Part]) -> oci.Layer:
    """Writes the blob at `path`."""
    digest, diff_id = hashlib.sha256(), hashlib.sha256()
    with path.open("wb") as blob:
        for each in parts:
            blob.write(each.packed)
            digest.update(each.packed)
            diff_id.update(each.plain)
    return oci.Layer(oci.Blob(f"{oci.LAYER}+gzip", path, f"sha256:{digest.hexdigest()}"),
                     f"sha256:{diff_id.hexdigest()}")


def layout(image: oci.Image, path: Path) -> str:
    """An OCI layout that links to the layers' files instead of copying them. Returns the source."""
    (path / "blobs/sha256").mkdir(parents=True)
    small = oci.Image([])
    small.config, small.manifest = image.config, image.manifest
    for each in image.layers:
        assert isinstance(each.blob.content, Path)
        (path / "blobs" / each.blob.digest.replace(":", "/")).hardlink_to(each.blob.content)
    return f"oci:{small.write_layout(path)}"
