"""The command line behind `./dev vm`."""

import argparse
import json
import os
import shutil
import sys
from pathlib import Path
from typing import Optional

from tests.support import images
from tests.support.packages import pack

from .. import lifecycle
from ..layout import BUILD, LOGIN, NODES, STATE, USERS, SandboxError
from . import disk, emulator, guests

PYTHON = [sys.executable, "-B"]


def parse(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev vm")
    verbs = parser.add_subparsers(dest="verb", required=True)
    start = verbs.add_parser("up", help="boot the nodes if need be, and install the build's .deb")
    start.add_argument("--kernel", default=disk.USUAL_KERNEL, choices=disk.KERNELS)
    start.add_argument("--package", type=Path, metavar="FILE",
                       help="give the nodes this .deb instead, and its architecture")
    run = verbs.add_parser("run", help="run a command, or a shell, in the project's root")
    run.add_argument("--user", default="bob", choices=[*USERS, "root"])
    run.add_argument("--node", default=LOGIN, choices=[LOGIN, *NODES])
    run.add_argument("command", nargs=argparse.REMAINDER)
    verbs.add_parser("test", help="run the tests marked vm; the arguments are pytest's")
    verbs.add_parser("down", help="end the nodes and remove their files")
    if words[:1] == ["test"]:
        return argparse.Namespace(verb="test", rest=words[1:])
    return parser.parse_args(words)


def up(kernel: str = disk.USUAL_KERNEL, other: Optional[Path] = None) -> None:
    packages = BUILD / "test-packages"
    own = pack(BUILD, "deb", packages / "vm")
    # The login machine sees little of the host but the build tree.
    package = Path(shutil.copy(other, packages)) if other else own
    architecture = images.call("dpkg-deb", "--field", package, "Architecture").strip()
    prepared = disk.provide(architecture, package)
    settings = guests.Settings(architecture, str(prepared),
                               emulator.kvm_works(architecture, prepared), str(package), str(own))
    for name in ("busybox", "mpi"):
        images.provide(name)
    lifecycle.up()
    if lifecycle.run([*PYTHON, "-m", f"{__package__}.start", json.dumps(settings), kernel], "root"):
        raise SandboxError(f"the nodes did not start; their consoles are in {STATE}/log")
    print(f"The virtual cluster is up, with Linux {kernel} "
          f"under {'KVM' if settings.kvm else 'emulation'}. Logs: {STATE}/log")


def test(arguments: list[str]) -> int:
    """On the cluster that is up, or else on one that lasts as long as the tests."""
    is_temporary = lifecycle.init_pid() is None
    try:
        if is_temporary:
            up()
        return lifecycle.run([*PYTHON, "-m", "pytest", "-m", "vm", *arguments], "root")
    finally:
        if is_temporary:
            lifecycle.down()


def main(options: argparse.Namespace) -> int:
    if options.verb == "test":
        return test(options.rest)
    if options.verb == "run":
        command = options.command[1:] if options.command[:1] == ["--"] else options.command
        return lifecycle.run(command or ["bash"], options.user, options.node)
    if options.verb == "up":
        up(options.kernel, options.package)
    else:
        lifecycle.down()
    return 0


if __name__ == "__main__":
    os.umask(0o022)
    try:
        sys.exit(main(parse(sys.argv[1:])))
    except (SandboxError, images.BuildError) as error:
        sys.exit(f"error: {error}")
