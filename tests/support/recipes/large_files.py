"""The mpi image with two files of 256 MiB, for reading benchmarks.

/opt/data/programs is real programs and libraries end to end, which compress like any large library.
/opt/data/weights is floating-point numbers of similar size, like a trained model's: they hardly do.
"""

import gzip
import random
from pathlib import Path

from tests.support import images, oci

INPUTS = [images.RECIPES / "mpi.py"]
SIZE = 256 << 20


def weights() -> bytearray:
    dice = random.Random(1)
    data = bytearray().join(dice.randbytes(1 << 20) for _ in range(SIZE >> 20))
    # The last byte of each holds the sign and most of the exponent.
    likely = bytes(byte & 0x80 | (0x3a, 0x3b, 0x3b, 0x3c, 0x3c, 0x3c, 0x3c, 0x3d)[byte & 7]
                   for byte in range(256))
    data[3::4] = data[3::4].translate(likely)
    return data


def build(work: Path) -> oci.Image:
    base = images.load("mpi")
    programs = b"".join(gzip.decompress(layer.blob.open().read()) for layer in base.layers)
    directory = work / "layer/opt/data"
    directory.mkdir(parents=True)
    (directory / "programs").write_bytes((programs * (SIZE // len(programs) + 1))[:SIZE])
    (directory / "weights").write_bytes(weights())
    return base.extend(oci.layer(work / "layer"))
