"""Runs benchmarks inside the sandbox. Each NAME.py here defines `run(bench: Bench) -> None`."""

import argparse
import importlib
import json
import os
import platform
import re
import shutil
import sys
import time
import traceback
from contextlib import closing
from pathlib import Path
from typing import Any, Optional

from tests.cluster.sandbox.layout import BUILD, PROJECT

from . import charts
from .harness import Bench

NAMES = sorted(path.stem for path in Path(__file__).parent.glob("[a-z]*.py")
               if "\ndef run(" in path.read_text())
RESULTS = BUILD / "bench"
PAGE_CHARTS = PROJECT / "docs/charts"


def hardware() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return (f"{len(os.sched_getaffinity(0))} CPUs ({model[1] if model else platform.machine()}), "
            f"{memory:.0f} GiB, Linux {platform.release()}")


def save(path: Path, text: str) -> None:
    """The files belong to whoever owns the build tree, who may have come through sudo."""
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    for made in (path.parent, path):
        os.chown(made, BUILD.stat().st_uid, BUILD.stat().st_gid)
    print(f"Saved {path}")


def run_one(name: str, build_type: str, repetitions: Optional[int], without: list[str]) -> bool:
    """Whether it succeeded. What it measured before a failure is saved too."""
    report: dict[str, Any] = {"hardware": hardware(), "build": build_type,
                              "load": os.getloadavg()[0], "error": None}
    started = time.monotonic()
    bench = Bench(name, repetitions, without)
    try:
        with closing(bench):
            try:
                importlib.import_module(f"tests.bench.{name}").run(bench)
            finally:
                bench.reset()
    except Exception as error:
        traceback.print_exc()
        report["error"] = f"{type(error).__name__}: {error}"
    shutil.rmtree(bench.dir, ignore_errors=True)
    report["took s"] = round(time.monotonic() - started)
    report |= bench.report
    print(f"\n{name} took {report['took s']} s")
    save(RESULTS / f"{name}.json", json.dumps(report, indent=2) + "\n")
    if report["charts"] and not report["error"]:
        # Only a run by the documented method may change the performance page.
        for_page = build_type == "Release" and repetitions is None
        save((PAGE_CHARTS if for_page else RESULTS) / f"{name}.svg", charts.draw(report["charts"]))
    return not report["error"]


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev bench")
    parser.add_argument("names", nargs="*", metavar="NAME",
                        help=f"of {', '.join(NAMES)} (default: all)")
    parser.add_argument("--repetitions", type=int, metavar="N",
                        help="instead of each comparison's own number")
    parser.add_argument("--without", action="append", default=[],
                        choices=["apptainer", "enroot", "parallax", "pyxis"],
                        help="leave a peer out; may be repeated")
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
        if not run_one(name, build_type, options.repetitions, options.without):
            failed.append(name)
    if failed:
        print(f"error: failed: {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
