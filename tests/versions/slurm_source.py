"""Compiles the plugin against the headers in a Slurm source tree, which need not be configured."""

import re
import shutil
from pathlib import Path
from typing import Optional

from tests.cluster.sandbox.layout import PROJECT
from tests.support.images import BuildError

from .commands import Unavailable, show_and_run

BUILD = PROJECT / "build-slurm-source"


def prepare_headers(source: Path, include: Path) -> None:
    """Slurm's configure script would fill in the release from the file META."""
    template = source / "slurm/slurm_version.h.in"
    if not template.exists() or not (source / "META").exists():
        raise BuildError(f"{source} is no source tree of Slurm: it lacks META or {template.name}")
    meta = dict(re.findall(r"^\s*(\w+):\s*(\S+)", (source / "META").read_text(), re.MULTILINE))
    print(f"Slurm {meta['Version']}", flush=True)
    number = "".join(f"{int(meta[part]):02x}" for part in ("Major", "Minor", "Micro"))
    shutil.rmtree(include, ignore_errors=True)
    # With new time stamps, so that another release is compiled anew.
    shutil.copytree(source / "slurm", include / "slurm", copy_function=shutil.copy)
    (include / "slurm/slurm_version.h").write_text(template.read_text().replace(
        "#undef SLURM_VERSION_NUMBER", f"#define SLURM_VERSION_NUMBER 0x{number}"))


def check(source: Optional[Path]) -> None:
    if source is None:
        raise Unavailable("needs --slurm-source DIRECTORY")
    prepare_headers(source, BUILD / "include")
    show_and_run("cmake", "-S", PROJECT, "-B", BUILD, "-G", "Ninja", "-DBROLGA_WERROR=ON",
                 "-DBROLGA_TESTS=OFF", f"-DSLURM_INCLUDE_DIR={BUILD}/include")
    show_and_run("cmake", "--build", BUILD, "--target", "plugin/all")
