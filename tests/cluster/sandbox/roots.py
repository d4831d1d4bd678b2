"""Other Debian systems in which `./dev` and the sandbox run as on a host: `./dev root`."""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from typing import NoReturn, Sequence

from tests.support import debian
from tests.support.images import BuildError

from . import filesystem, linux
from .layout import PROJECT, STATE, SYSTEM_PATH, SandboxError

ROOTS = Path("/var/lib/brolga-roots")
PASSED_ON = ("TERM", "NO_COLOR", "http_proxy", "https_proxy")


def location(name: str) -> Path:
    if not name.replace("-", "").isalnum():
        raise SandboxError(f"a root's name is made of letters, digits and dashes: {name}")
    return ROOTS / name


def create(name: str, release: str) -> None:
    """A minimal system from the host's mirror. One that exists is left as it is."""
    if location(name).exists():
        return
    print(f"Installing Debian {release} in {location(name)}", file=sys.stderr, flush=True)
    ROOTS.mkdir(0o700, exist_ok=True)
    partial = ROOTS / f"{name}.partial"
    _delete(partial)
    debian.bootstrap(release, partial)
    no_services = partial / "usr/sbin/policy-rc.d"
    no_services.write_text("#!/bin/sh\nexit 101\n")
    no_services.chmod(0o755)
    partial.rename(location(name))


def enter(name: str, argv: Sequence[str], shared: Sequence[Path] = ()) -> NoReturn:
    """Becomes the command, as root in the checkout, which builds into a tree of the root's own."""
    root = location(name)
    if not root.exists():
        raise SandboxError(f"there is no root named {name}; make it: ./dev root create {name}")
    debian.borrow_name_service(root)
    linux.unshare(linux.NEWNS)
    linux.mount("", "/", flags=linux.REC | linux.SLAVE)
    linux.bind(root, root)
    kernel = [Path("/proc"), Path("/sys"), Path("/dev")]
    for path in (*kernel, PROJECT, *(each.resolve() for each in shared)):
        linux.bind(path, filesystem.inside(root, path))
    linux.pivot_root(root)
    os.chdir(PROJECT)
    variables = {name: os.environ[name] for name in PASSED_ON if name in os.environ}
    variables |= {"PATH": f"/usr/local/sbin:{SYSTEM_PATH}", "HOME": "/root", "LANG": "C.UTF-8",
                  "DEBIAN_FRONTEND": "noninteractive",
                  "BROLGA_BUILD_DIR": str(PROJECT / f"build-{name}")}
    linux.execute(list(argv), variables)


def remove(name: str) -> None:
    if any(filesystem.inside(location(name), STATE.parent).glob("*/init.json")):
        raise SandboxError(f"its sandbox is up; first: ./dev root run {name} ./dev cluster down")
    _delete(location(name))


def _delete(tree: Path) -> None:
    subprocess.run(["rm", "-rf", "--one-file-system", tree], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev root")
    verbs = parser.add_subparsers(dest="verb", required=True)
    make = verbs.add_parser("create", help="install a minimal Debian, unless it is there")
    make.add_argument("--release", default=debian.HOST_RELEASE,
                      help="such as trixie or testing (default: this one)")
    run = verbs.add_parser("run", help="run a command, or a shell, in it, in the checkout")
    run.add_argument("--share", action="append", default=[], type=Path, metavar="PATH",
                     help="show this path of the host's too")
    for verb in (make, run, verbs.add_parser("remove", help="delete it")):
        verb.add_argument("name")
    run.add_argument("command", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    if options.verb == "create":
        create(options.name, options.release)
    elif options.verb == "run":
        enter(options.name, options.command or ["bash"], options.share)
    else:
        remove(options.name)


if __name__ == "__main__":
    os.umask(0o022)
    try:
        main()
    except (SandboxError, BuildError) as error:
        sys.exit(f"error: {error}")
