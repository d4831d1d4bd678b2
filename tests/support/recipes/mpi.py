"""Debian with Python, Open MPI and MPICH, in four layers, the last of which deletes files.

/opt/mpi/allreduce is built on Open MPI (--mpi=pmix), /opt/mpi/allreduce-mpich on MPICH
(--mpi=pmi2).
"""

import shutil
from pathlib import Path

from tests.support import debian, oci
from tests.support.images import call

SOURCE = Path(__file__).parents[3] / "examples/allreduce.c"
INPUTS = [SOURCE, debian.__file__]


def build(work: Path) -> oci.Image:
    system = debian.Debian(work)
    system.commit()
    system.install("python3", "openmpi-bin", "libmpich12")
    system.commit()

    programs = system.root / "opt/mpi"
    programs.mkdir()
    for name, headers, soname in (("allreduce", "libopenmpi-dev", "libmpi.so.40"),
                                  ("allreduce-mpich", "libmpich-dev", "libmpich.so.12")):
        files = system.unpack(headers)
        # Newer releases have a second mpi.h, for MPI's standard ABI.
        header = next(path for path in files.rglob("mpi.h")
                      if path.is_file() and "_abi" not in str(path.relative_to(files)))
        library, = system.root.glob(f"usr/lib/*/{soname}")
        # Open MPI 6 has its constants in a library of their own.
        constants = library.parent.glob("libopen_mpi.so.40") if name == "allreduce" else ()
        call("gcc", "-O2", f"-I{header.parent}", SOURCE, library, *constants,
             "-Wl,--allow-shlib-undefined", "-o", programs / name)
    system.commit()

    for unwanted in ("usr/share/doc", "usr/share/man", "usr/share/locale", "var/lib/apt/lists"):
        shutil.rmtree(system.root / unwanted)
    system.commit()
    return oci.Image(system.layers, Cmd=["bash"])
