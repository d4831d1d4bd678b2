"""Test images, built from recipes and cached. As a program, it builds the images that are named.

A recipe is a module in recipes/ with `build(work: Path) -> oci.Image`, where `work` is an empty
directory. It runs as root, on the host. `INPUTS` lists the other files that the image depends on.
"""

import fcntl
import hashlib
import importlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from types import ModuleType

from . import oci

CACHE = Path(os.environ.get("BROLGA_IMAGE_CACHE", "/var/cache/brolga-sandbox"))
RECIPES = Path(__file__).parent / "recipes"


class BuildError(Exception):
    pass


def names() -> list[str]:
    return sorted(path.stem for path in RECIPES.glob("[a-z]*.py"))


def location(name: str) -> Path:
    """Where the image's OCI layout is once built. It changes with the recipe and its inputs."""
    key = hashlib.sha256()
    for source in (RECIPES / f"{name}.py", *getattr(_recipe(name), "INPUTS", ())):
        key.update(Path(source).read_bytes())
    return CACHE / f"{name}-{key.hexdigest()[:12]}"


def provide(name: str) -> Path:
    layout = location(name)
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not layout.exists():
            print(f"Building the {name} image", file=sys.stderr, flush=True)
            with tempfile.TemporaryDirectory(prefix=f"{name}.partial-", dir=CACHE) as temporary:
                work = Path(temporary, "work")
                work.mkdir()
                _recipe(name).build(work).write_layout(Path(temporary, "layout")).rename(layout)
    return layout


def load(name: str) -> oci.Image:
    """For a recipe that builds on another's image."""
    return oci.Image.from_layout(provide(name))


def call(*argv: object, cwd: Path = Path("/")) -> str:
    """Runs a step of a recipe, quietly unless it fails. Returns its output."""
    words = [str(word) for word in argv]
    result = subprocess.run(words, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True,
                            text=True, errors="replace")
    if result.returncode != 0:
        raise BuildError(f"{' '.join(words)} failed:\n{result.stdout[-2000:]}{result.stderr}")
    return result.stdout


def _recipe(name: str) -> ModuleType:
    if name not in names():
        raise BuildError(f"no recipe for an image named {name}; there are: {', '.join(names())}")
    return importlib.import_module(f"tests.support.recipes.{name}")


if __name__ == "__main__":
    os.umask(0o022)
    for image in sys.argv[1:]:
        provide(image)
