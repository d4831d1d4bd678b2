"""The command line behind `./dev cluster`."""

import argparse
import os
import sys

from tests.support import images

from . import lifecycle
from .layout import LOGIN, MACHINES, REGISTRY, STATE, USERS, SandboxError
from .variant import Variant

USUAL_IMAGES = ["busybox", "static", "mpi"]
PYTHON = [sys.executable, "-B"]


def parse(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev cluster")
    verbs = parser.add_subparsers(dest="verb", required=True)
    up = verbs.add_parser("up", help="start the sandbox and fill its registry")
    up.add_argument("--cgroups", action="store_true", help="let Slurm track steps with cgroups")
    up.add_argument("--runc", action="store_true", help="take crun away, so that Podman uses runc")
    up.add_argument("--podman", default="", type=lambda path: path and os.path.abspath(path),
                    metavar="PREFIX", help="use the Podman in PREFIX/bin, and its conmon and runc")
    up.add_argument("--installed", action="store_true",
                    help="use the installed Brolga, with /etc/brolga and plugstack.conf")
    up.add_argument("--images", nargs="*", default=USUAL_IMAGES, choices=images.names(),
                    help=f"the images to provide (default: {' '.join(USUAL_IMAGES)})")
    run = verbs.add_parser("run", help="run a command, or a shell, in the project's root")
    run.add_argument("--user", default="bob", choices=[*USERS, "root"])
    run.add_argument("--node", default=LOGIN, choices=MACHINES)
    run.add_argument("command", nargs=argparse.REMAINDER)
    verbs.add_parser("test", help="run the cluster tests; the arguments are pytest's")
    verbs.add_parser("bench", help="run the benchmarks on what is built")
    build = verbs.add_parser("images", help="only build images, into the cache")
    build.add_argument("images", nargs="+", choices=images.names())
    verbs.add_parser("status", help="say whether the sandbox is up, and where its logs are")
    verbs.add_parser("down", help="end the sandbox and remove its files")
    if words[:1] in (["test"], ["bench"]):
        return argparse.Namespace(verb=words[0], rest=words[1:])
    return parser.parse_args(words)


def main(options: argparse.Namespace) -> int:
    for name in getattr(options, "images", ()):
        images.provide(name)
    if options.verb == "up":
        lifecycle.up(Variant(cgroups=options.cgroups, installed=options.installed,
                             runc=options.runc, podman=options.podman))
        status = lifecycle.run([*PYTHON, "-m", "tests.cluster.sandbox.registry", *options.images],
                               "root")
        provided = " ".join(f"{REGISTRY}/{name}" for name in options.images)
        print(f"The sandbox is up. Images: {provided or 'none yet'}")
        return status
    if options.verb == "run":
        command = options.command[1:] if options.command[:1] == ["--"] else options.command
        return lifecycle.run(command or ["bash"], options.user, options.node)
    if options.verb in ("test", "bench"):
        module = "pytest" if options.verb == "test" else "tests.bench"
        with lifecycle.running():
            return lifecycle.run([*PYTHON, "-m", module, *options.rest], "root")
    if options.verb == "status":
        pid = lifecycle.init_pid()
        print(f"The sandbox is {'up' if pid else 'down'}. Logs: {STATE}/log")
        return 0 if pid else 1
    if options.verb == "down":
        lifecycle.down()
    return 0


if __name__ == "__main__":
    os.umask(0o022)
    try:
        sys.exit(main(parse(sys.argv[1:])))
    except (SandboxError, images.BuildError) as error:
        sys.exit(f"error: {error}")
