"""Debian testing builds Slurm without PMIx, and has Open MPI 6."""

from pathlib import Path

import pytest

HAS_PMIX = any(Path("/usr/lib").glob("*/slurm-wlm/mpi_pmix*.so"))
needs_pmix = pytest.mark.skipif(not HAS_PMIX, reason="this Slurm was built without PMIx")

HAS_OPEN_MPI_6 = any(Path("/usr/lib").glob("*/libopen_mpi.so.*"))

#: For a test that any MPI serves: the value of --mpi, and the mpi image's program for it.
MPI, ALLREDUCE = ("pmix", "allreduce") if HAS_PMIX else ("pmi2", "allreduce-mpich")
