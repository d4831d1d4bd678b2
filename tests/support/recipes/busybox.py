"""A shell and the usual tools, statically linked: the image has no C library."""

from pathlib import Path

from tests.support import oci
from tests.support.images import call

BUSYBOX = Path("/bin/busybox")  # from busybox-static
INPUTS = [BUSYBOX]


def build(work: Path) -> oci.Image:
    tools = {f"bin/{name}": oci.symlink("busybox")
             for name in call(BUSYBOX, "--list").split() if name != "busybox"}
    return oci.Image([oci.layer({
        "bin": oci.directory(),
        "bin/busybox": oci.program(BUSYBOX),
        **tools,
        "etc": oci.directory(),
        "etc/group": "root:x:0:\n",
        "etc/os-release": 'ID=busybox\nPRETTY_NAME="BusyBox test image"\n',
        "etc/passwd": "root:x:0:0:root:/root:/bin/sh\n",
        "root": oci.directory(0o700),
        "tmp": oci.directory(0o1777),
        "usr": oci.directory(),
        "usr/bin": oci.directory(),
        "usr/bin/env": oci.symlink("/bin/busybox"),
    })], Cmd=["sh"])
