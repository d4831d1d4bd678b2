"""The sandbox's registry, from inside. As a program, it provides the images that are named."""

import re
import sys
import urllib.request
import uuid

from tests.support import oci

from . import lifecycle, linux
from .daemons import REGISTRY_LOG
from .layout import CONTROL, REGISTRY


def provide(name: str) -> str:
    """Puts a recipe's image in the registry, once, and returns its reference."""
    reference = f"{REGISTRY}/{name}"
    layout = lifecycle.provide_image(name)
    pushed = CONTROL / f"pushed-{layout.name}"
    if not pushed.exists():
        oci.Image.from_layout(layout).push(reference)
        pushed.touch()
    return reference


def requests() -> list[str]:
    """Every request answered so far, such as "GET /v2/busybox/manifests/latest"."""
    # A request is logged after its answer. Once ours is in the log, earlier ones have had time.
    marker = f"/v2/?marker={uuid.uuid4().hex}"
    urllib.request.urlopen(f"http://{REGISTRY}{marker}").close()
    linux.wait_until(lambda: marker in REGISTRY_LOG.read_text(), "the registry's log")
    logged = re.findall(r'\] "([A-Z]+ \S+) HTTP/', REGISTRY_LOG.read_text())
    return [request for request in logged if "?marker=" not in request]


if __name__ == "__main__":
    for image in sys.argv[1:]:
        provide(image)
