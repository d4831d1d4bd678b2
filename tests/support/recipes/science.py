"""A scientific stack of over 800 MB, for benchmarks: compilers, MPI, SciPy and their kin."""

import shutil
from pathlib import Path

from tests.support import debian, oci

INPUTS = [debian.__file__]
LAYERS = [
    ["g++", "gfortran", "make"],
    ["openmpi-bin", "libopenmpi-dev", "libopenblas-dev", "libfftw3-dev", "libhdf5-openmpi-dev"],
    ["python3-numpy", "python3-scipy", "python3-pandas", "python3-mpi4py"],
]


def build(work: Path) -> oci.Image:
    system = debian.Debian(work)
    system.commit()
    for packages in LAYERS:
        system.install(*packages)
        system.commit()
    for unwanted in ("usr/share/doc", "var/lib/apt/lists"):
        shutil.rmtree(system.root / unwanted)
    system.commit()
    return oci.Image(system.layers, Cmd=["bash"])
