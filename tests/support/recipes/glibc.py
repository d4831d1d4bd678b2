"""busybox, the host's glibc with no ldconfig or cache, and /bin/probe, which loads libraries."""

import re
from pathlib import Path

from tests.support import images, oci
from tests.support.images import call

PROBE = Path(__file__).with_name("probe.c")
INPUTS = [PROBE, Path("/bin/busybox"), Path("/usr/bin/ldd")]  # ldd changes with glibc


def closure(program: Path) -> dict[str, oci.Entry]:
    """The host's libraries that a program loads, as the members of a layer."""
    paths = re.findall(r"(/\S+) \(0x", call("ldd", program))
    return {path.lstrip("/"): oci.program(Path(path)) for path in paths}


def build(work: Path) -> oci.Image:
    probe = work / "probe"
    call("gcc", "-O2", PROBE, "-o", probe, "-Wl,--no-as-needed", "-lm", "-l:libpthread.so.0",
         "-l:libdl.so.2", "-l:librt.so.1", "-l:libresolv.so.2", "-l:libutil.so.1")
    return images.load("busybox").extend(
        oci.layer({"bin/probe": oci.program(probe), **closure(probe)}))
