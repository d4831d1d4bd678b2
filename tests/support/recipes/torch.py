"""busybox with the host's Python, PyTorch and SciPy, all precompiled, for benchmarks."""

from pathlib import Path

from tests.support import host_image, images, oci

INPUTS = [host_image.__file__]
SCIPY = [host_image.PACKAGES / name for name in ("scipy", "decorator.py")]


def build(work: Path) -> oci.Image:
    if not (host_image.has_pytorch() and SCIPY[0].exists()):
        raise images.BuildError("install Debian's python3-torch and python3-scipy")
    lone_modules = (host_image.PACKAGES / "__pycache__").glob("*.pyc")
    return host_image.make(images.load("busybox"),
                           [*host_image.PYTORCH, *SCIPY, *lone_modules], work)
