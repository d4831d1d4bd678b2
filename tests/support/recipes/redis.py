"""busybox, with the host's redis-server and redis-cli and the libraries that they load."""

from pathlib import Path

from tests.support import images, oci
from tests.support.recipes.glibc import closure

# From redis-tools, which starts no service. Its checker is the server under another name.
SERVER = Path("/usr/bin/redis-check-rdb")
CLIENT = Path("/usr/bin/redis-cli")
INPUTS = [SERVER, CLIENT, Path("/bin/busybox")]


def build(work: Path) -> oci.Image:
    return images.load("busybox").extend(
        oci.layer({"bin/redis-server": oci.program(SERVER), "bin/redis-cli": oci.program(CLIENT),
                   **closure(SERVER), **closure(CLIENT)}), Cmd=["redis-server"])
