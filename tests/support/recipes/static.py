"""One static program, /app, and nothing else: no shell and no /etc."""

from pathlib import Path

from tests.support import oci
from tests.support.images import call

SOURCE = Path(__file__).with_name("static.c")
INPUTS = [SOURCE]


def build(work: Path) -> oci.Image:
    call("gcc", "-static", "-Os", "-s", SOURCE, "-o", work / "app")
    return oci.Image([oci.layer({"app": oci.program(work / "app")})], Cmd=["/app"])
