"""Run on the login machine of a new virtual cluster, or of one that is to get a new build."""

import json
import subprocess
import sys
from pathlib import Path

from .. import machines, registry
from ..layout import LOGIN, SandboxError
from . import guests


def main(settings: guests.Settings, kernel: str) -> None:
    if guests.SETTINGS.exists():
        guests.use_kernel(kernel)
    else:
        guests.create(settings, kernel)
    guests.install(Path(settings.package), Path(settings.login_package))
    registry.provide("busybox")
    # An emulated node would take minutes to import it.
    subprocess.run(["brolga", "pull", registry.provide("mpi")], check=True,
                   env=machines.environment("bob"), stdout=subprocess.DEVNULL,
                   preexec_fn=lambda: machines.become("bob", LOGIN))


if __name__ == "__main__":
    try:
        main(guests.Settings(*json.loads(sys.argv[1])), sys.argv[2])
    except SandboxError as error:
        sys.exit(f"error: {error}")
