"""Brolga as a site builds it: cloned, compiled and installed, with the checkout then deleted.

As a program, it provides the commit that is named, and prints the installation's directory. The
.deb of the same build is in its folder `package`.
"""

import fcntl
import os
import shutil
import sys
import tempfile
from pathlib import Path

from tests.cluster.sandbox.layout import BUILD, PROJECT

from .images import CACHE, call
from .packages import pack

#: The last release, whose jobs an upgrade must carry on.
PREVIOUS = "f9509b9"
PREFIX = "/opt/brolga"
# Taken from the build tree, so that its compiler cache serves this build too.
SETTINGS = ("CMAKE_BUILD_TYPE", "CMAKE_CXX_COMPILER_LAUNCHER", "CMAKE_CXX_FLAGS_DEBUG",
            "CMAKE_EXE_LINKER_FLAGS", "BROLGA_WERROR")


def provide(revision: str) -> Path:
    commit = call("git", "-c", f"safe.directory={PROJECT}", "rev-parse", "--verify",
                  f"{revision}^{{commit}}", cwd=PROJECT).strip()
    installation = CACHE / f"brolga-{commit[:12]}"
    with open(CACHE / "brolga.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (installation / "package").exists():
            shutil.rmtree(installation, ignore_errors=True)
            _build(commit, installation)
    return installation


def _build(commit: str, installation: Path) -> None:
    settings = [f"-D{line}" for line in (BUILD / "CMakeCache.txt").read_text().splitlines()
                if line.split(":")[0] in SETTINGS]
    with tempfile.TemporaryDirectory(prefix="brolga.partial-", dir=CACHE) as work:
        source, staged = Path(work, "brolga"), Path(work, "staged")
        call("git", "clone", "--no-checkout", f"file://{PROJECT}", source)
        call("git", "checkout", "--detach", commit, cwd=source)
        call("cmake", "-S", ".", "-B", "build", "-G", "Ninja", "-DBROLGA_TESTS=OFF", *settings,
             cwd=source)
        call("env", f"CCACHE_BASEDIR={source}", "cmake", "--build", "build", "--parallel",
             os.cpu_count(), cwd=source)
        call("env", f"DESTDIR={staged}", "cmake", "--install", "build", "--strip", "--prefix",
             PREFIX, cwd=source)
        made = staged / PREFIX.lstrip("/")
        (made / "package").mkdir()
        shutil.copy(pack(source / "build", "deb", Path(work, "packages")), made / "package")
        made.rename(installation)


if __name__ == "__main__":
    os.umask(0o022)
    print(provide(sys.argv[1]))
