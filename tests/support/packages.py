"""Other releases' Debian packages and conda-forge's, unpacked beside the host's own."""

import platform
import shutil
from pathlib import Path

from .images import BuildError, call


def pack(build: Path, kind: str, directory: Path, *options: str) -> Path:
    """A finished build tree as a "deb" or an "rpm", alone in the directory."""
    shutil.rmtree(directory, ignore_errors=True)
    call("cpack", "--config", build / "CPackConfig.cmake", "-G", kind.upper(), "-B", directory,
         *options)
    made, = directory.glob(f"*.{kind}")
    return made


def debian_mirror() -> str:
    own = platform.freedesktop_os_release()["VERSION_CODENAME"]
    mirrors = call("apt-get", "indextargets", "--format", "$(REPO_URI)", "Origin: Debian",
                   f"Codename: {own}").split()
    if not mirrors:
        raise BuildError(f"apt knows no mirror of Debian {own}; run apt-get update")
    return mirrors[0]


def download_debian(work: Path, release: str, components: str, *packages: str,
                    architecture: str = "") -> None:
    """Into `work`, from the host's mirror, with lists of its own."""
    mirror = debian_mirror()
    foreign = [f"APT::Architecture{each}={architecture}" for each in ("", "s") if architecture]
    (work / "sources.list").write_text(
        "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] "
        f"{mirror} {release} {components}\n")
    (work / "lists/partial").mkdir(parents=True)
    apt = ["apt-get", *(f"-o{setting}" for setting in (
        f"Dir::Etc::SourceList={work}/sources.list", "Dir::Etc::SourceParts=/dev/null",
        f"Dir::State::Lists={work}/lists", "Dir::State::Status=/dev/null", f"Dir::Cache={work}",
        "Acquire::Languages=none", "APT::Sandbox::User=root", *foreign))]
    call(*apt, "update")
    call(*apt, "download", *packages, cwd=work)


def install_conda(prefix: Path, *packages: str, at: str = "") -> Path:
    """`at` is the path that its programs will see it at, if that is another."""
    if not shutil.which("micromamba"):
        raise BuildError("micromamba is not installed")
    call("micromamba", "create", "--quiet", "--yes", "--always-copy", "--override-channels",
         "--channel=conda-forge", "--prefix", prefix, *(["--relocate-prefix", at] if at else []),
         *packages)
    return prefix
