"""The `mpi` image with conda-forge's submitit, whose packages alone make up the last layer."""

import shutil
from pathlib import Path

from tests.support import images, oci, packages


def build(work: Path) -> oci.Image:
    prefix = packages.install_conda(work / "conda", "submitit", "python=3.11")
    shutil.copytree(prefix / "lib/python3.11/site-packages", work / "layer/opt/submitit",
                    ignore=shutil.ignore_patterns("pip*", "__pycache__"))
    return images.load("mpi").extend(oci.layer(work / "layer"),
                                     Env=[oci.DEFAULT_PATH, "PYTHONPATH=/opt/submitit"])
