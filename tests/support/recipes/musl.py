"""busybox, Debian's musl, and /bin/probe built on it: what Alpine is to the loader."""

import platform
from pathlib import Path

from tests.support import images, oci
from tests.support.images import call

PROBE = Path(__file__).with_name("probe.c")
LOADER = Path(f"/lib/ld-musl-{platform.machine()}.so.1")
INPUTS = [PROBE, LOADER, Path("/bin/busybox")]


def build(work: Path) -> oci.Image:
    call("musl-gcc", "-O2", PROBE, "-o", work / "probe")
    return images.load("busybox").extend(oci.layer({
        "bin/probe": oci.program(work / "probe"), str(LOADER)[1:]: oci.program(LOADER)}))
