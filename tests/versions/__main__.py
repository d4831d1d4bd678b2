"""The command line behind `./dev versions`: the tests, on other software than the host's."""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Callable, Sequence

from tests.cluster.sandbox.layout import PROJECT
from tests.support.images import CACHE, BuildError

from . import aarch64, slurm_source
from .commands import Unavailable, show_and_run

DEV = PROJECT / "dev"
PODMAN = "5.8"
# A newer crun wants a directory for its state even to say its version.
SHOW_VERSIONS = ("srun --version; podman --version; "
                 "XDG_RUNTIME_DIR=$(mktemp -d) $(command -v crun || echo runc) --version")


def cluster_suite(dev: Sequence[object], variant: Sequence[object], pytest: list[str]) -> None:
    if subprocess.run([*map(str, dev), "cluster", "status"], capture_output=True).returncode == 0:
        raise BuildError("the sandbox is up; take it down first")
    try:
        show_and_run(*dev, "cluster", "up", *variant, "--images")
        show_and_run(*dev, "cluster", "run", "sh", "-c", SHOW_VERSIONS)
        show_and_run(*dev, "cluster", "test", "--quiet", *pytest)
    finally:
        show_and_run(*dev, "cluster", "down")


def on_host(options: argparse.Namespace, *variant: object) -> None:
    show_and_run(DEV, "build", "brolga_products")
    cluster_suite([DEV], variant, options.pytest)


def in_root(options: argparse.Namespace, name: str, release: str) -> None:
    show_and_run(DEV, "root", "create", name, "--release", release)
    dev = [DEV, "root", "run", name, DEV]
    show_and_run(*dev, "test", "--label-regex", "unit")
    cluster_suite(dev, [], options.pytest)


def newer_podman(options: argparse.Namespace) -> None:
    prefix = CACHE / f"podman-{PODMAN}"
    if not (prefix / "bin/podman").exists():
        if not shutil.which("micromamba"):
            raise Unavailable(f"needs micromamba, or Podman {PODMAN} installed in {prefix}")
        show_and_run("micromamba", "create", "--quiet", "--yes", "--prefix", prefix,
                     "--override-channels", "--channel", "conda-forge", f"podman={PODMAN}")
    # With the runc that comes with it: Debian 12's crun is too old for Podman 5.
    on_host(options, "--podman", prefix, "--runc")


def cgroups(options: argparse.Namespace) -> None:
    if ":freezer:" not in Path("/proc/self/cgroup").read_text():
        raise Unavailable("needs a host with cgroup version 1")
    on_host(options, "--cgroups")


CONFIGURATIONS: dict[str, Callable[[argparse.Namespace], None]] = {
    "debian13": lambda options: in_root(options, "debian13", "trixie"),
    "testing": lambda options: in_root(options, "testing", "testing"),
    f"podman{PODMAN}": newer_podman,
    "runc": lambda options: on_host(options, "--runc"),
    "cgroups": cgroups,
    "aarch64": lambda options: aarch64.check(),
    "slurm-source": lambda options: slurm_source.check(options.slurm_source),
}


def parse(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev versions",
                                     epilog="Arguments after -- go to the cluster suite's pytest.")
    parser.add_argument("names", nargs="*", metavar="NAME",
                        help=f"of {', '.join(CONFIGURATIONS)} (default: all)")
    parser.add_argument("--slurm-source", type=Path, metavar="DIRECTORY",
                        help="a Slurm source tree, against whose headers the plugin is compiled")
    end = words.index("--") if "--" in words else len(words)
    options = parser.parse_args(words[:end], argparse.Namespace(pytest=words[end + 1:]))
    if unknown := [name for name in options.names if name not in CONFIGURATIONS]:
        parser.error(f"there is no {unknown[0]}; there are: {', '.join(CONFIGURATIONS)}")
    return options


def main(options: argparse.Namespace) -> int:
    outcomes = {}
    for name in options.names or CONFIGURATIONS:
        print(f"\n== {name}", flush=True)
        try:
            CONFIGURATIONS[name](options)
            outcomes[name] = "passed"
        except Unavailable as reason:
            # What was asked for by name must run.
            outcomes[name] = f"{'FAILED' if options.names else 'skipped'}: {reason}"
        except BuildError as error:
            outcomes[name] = f"FAILED: {error}"
    print("", *(f"{name:14}{outcome}" for name, outcome in outcomes.items()), sep="\n")
    return any(outcome.startswith("FAILED") for outcome in outcomes.values())


if __name__ == "__main__":
    os.umask(0o022)
    sys.exit(main(parse(sys.argv[1:])))
