"""Other releases' Debian packages and conda-forge's, unpacked beside the host's own."""

import platform
import shutil
from pathlib import Path

from .images import BuildError, call


def download_debian(work: Path, release: str, components: str, *packages: str) -> None:
    """Into `work`, from the host's mirror, with lists of its own."""
    own = platform.freedesktop_os_release()["VERSION_CODENAME"]
    mirror = call("apt-get", "indextargets", "--format", "$(REPO_URI)", "Origin: Debian",
                  f"Codename: {own}").split()[0]
    (work / "sources.list").write_text(
        "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] "
        f"{mirror} {release} {components}\n")
    (work / "lists/partial").mkdir(parents=True)
    apt = ["apt-get", *(f"-o{setting}" for setting in (
        f"Dir::Etc::SourceList={work}/sources.list", "Dir::Etc::SourceParts=/dev/null",
        f"Dir::State::Lists={work}/lists", "Dir::State::Status=/dev/null", f"Dir::Cache={work}",
        "Acquire::Languages=none", "APT::Sandbox::User=root"))]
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
