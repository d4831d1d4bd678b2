"""Runs benchmarks inside the sandbox. Each NAME.py here defines `run(bench: Bench) -> None`."""

import argparse
import importlib
import json
import os
import platform
import re
import shutil
import sys
import traceback
from contextlib import closing
from pathlib import Path

from tests.cluster.sandbox.layout import BUILD

from .harness import Bench

NAMES = sorted(path.stem for path in Path(__file__).parent.glob("[a-z]*.py")
               if "\ndef run(" in path.read_text())


def hardware() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return (f"{len(os.sched_getaffinity(0))} CPUs ({model[1] if model else platform.machine()}), "
            f"{memory:.0f} GiB, Linux {platform.release()}")


def save(name: str, report: object) -> None:
    """The files belong to whoever owns the build tree, who may have come through sudo."""
    path = BUILD / "bench" / f"{name}.json"
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(report, indent=2) + "\n")
    for made in (path.parent, path):
        os.chown(made, BUILD.stat().st_uid, BUILD.stat().st_gid)
    print(f"\nSaved in {path}")


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev bench")
    parser.add_argument("names", nargs="*", metavar="NAME",
                        help=f"of {', '.join(NAMES)} (default: all)")
    parser.add_argument("--repetitions", type=int, metavar="N",
                        help="instead of each comparison's own number")
    options = parser.parse_args()
    if unknown := set(options.names) - set(NAMES):
        parser.error(f"no benchmark named {', '.join(unknown)}; there are: {', '.join(NAMES)}")

    build_type, = re.findall(r"CMAKE_BUILD_TYPE:\w+=(.*)", (BUILD / "CMakeCache.txt").read_text())
    print(hardware())
    if build_type != "Release":
        print(f"warning: the build is {build_type}, not Release, so these figures mean little")
    failed = []
    for name in options.names or NAMES:
        print(f"\n== {name} ==", flush=True)
        context = {"hardware": hardware(), "build": build_type, "load": os.getloadavg()[0]}
        with closing(Bench(name, options.repetitions)) as bench:
            try:
                importlib.import_module(f"tests.bench.{name}").run(bench)
                save(name, context | bench.report)
            except Exception:
                traceback.print_exc()
                failed.append(name)
            bench.reset()
        shutil.rmtree(bench.dir)
    if failed:
        print(f"error: failed: {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
