"""The `torch` image without any bytecode, like Docker's Python images and what uv installs."""

import tarfile
from pathlib import Path

from tests.support import images, oci

from . import torch

INPUTS = [torch.__file__, *torch.INPUTS]


def build(work: Path) -> oci.Image:
    image = images.load("torch")
    with image.layers[-1].blob.open() as stream, tarfile.open(fileobj=stream) as archive:
        folders = {name.partition("__pycache__")[0] for name in archive.getnames()
                   if "__pycache__" in name}
    return image.extend(oci.layer({f"{folder}.wh.__pycache__": "" for folder in sorted(folders)}))
