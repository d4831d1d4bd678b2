"""Runs the fuzzers that `./dev fuzz` has built, and reports how much each one did."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .seeds import FOR_FUZZER


def fuzz(tree: Path, name: str, seconds: int) -> bool:
    """False after a finding. The corpus is kept, so that the next run goes on from it."""
    folder = tree / "fuzz" / name
    (folder / "corpus").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        for number, seed in enumerate(FOR_FUZZER[name](Path(scratch))):
            (folder / f"corpus/seed-{number}").write_bytes(seed)
    with open(folder / "log", "wb") as log:
        fuzzer = subprocess.Popen(
            [f"{tree}/tests/fuzz/fuzz_{name}", f"-max_total_time={seconds}", "-timeout=60",
             "-print_final_stats=1", f"-artifact_prefix={folder}/", f"{folder}/corpus"],
            stdout=log, stderr=log, cwd=folder)
        _, status, usage = os.wait4(fuzzer.pid, 0)
    text = (folder / "log").read_text(errors="replace")
    if status != 0:
        print(f"{name}: FAILED, see {folder}/log", *text.splitlines()[-60:], sep="\n  ")
        return False
    runs, edges = re.findall(r"#(\d+)\s+DONE\s+cov: (\d+)", text)[-1]
    print(f"{name}: {int(runs):,} executions in {usage.ru_utime + usage.ru_stime:.0f} CPU seconds, "
          f"{edges} edges, no finding", flush=True)
    return True


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev fuzz")
    parser.add_argument("--tree", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--seconds", type=int, default=600, help="for each fuzzer (default: 600)")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)),
                        help="fuzzers at a time (default: one for each CPU)")
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(FOR_FUZZER))
    options = parser.parse_args()
    names = options.names or list(FOR_FUZZER)
    if unknown := set(names) - FOR_FUZZER.keys():
        parser.error(f"no fuzzer is called {min(unknown)}; there are {', '.join(FOR_FUZZER)}")
    subprocess.run(["ninja", "-C", options.tree, f"-j{options.jobs}",
                    *(f"fuzz_{name}" for name in names)], check=True)
    with ThreadPoolExecutor(options.jobs) as pool:
        passed = list(pool.map(lambda name: fuzz(options.tree, name, options.seconds), names))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
