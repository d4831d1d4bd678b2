"""Images made of the host's own files."""

import os
import re
import subprocess
import sysconfig
from pathlib import Path
from typing import Iterable

from . import oci

PACKAGES = Path("/usr/lib/python3/dist-packages")
PYTHON = Path("/usr/bin/python3")
PYTORCH = [PYTHON, Path(sysconfig.get_path("stdlib")),
           *(PACKAGES / name for name in ("torch", "numpy", "typing_extensions.py"))]


def has_pytorch() -> bool:
    return (PACKAGES / "torch").exists()


def make(base: oci.Image, paths: Iterable[Path], work: Path) -> oci.Image:
    """`base`, with these files and trees and the libraries that they load. The new layer is
    `work`/layer.tar."""
    files = {file for path in (Path("/etc/ld.so.cache"), *paths)
             for file in (path, *path.rglob("*")) if file.is_file()}
    programs = [file for file in files if file.suffix == ".so" or file.parent == PYTHON.parent]
    loaded = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
    files |= set(map(Path, re.findall(r"(/\S+) \(0x", loaded)))
    archive = work / "layer.tar"
    subprocess.run(["tar", "-cf", archive, "--dereference", "-C", "/", "--files-from=-"],
                   input="\n".join(sorted({os.path.normpath(file)[1:] for file in files})),
                   text=True, check=True)
    blob = oci.Blob(oci.LAYER, archive)
    return base.extend(oci.Layer(blob, blob.digest))
