"""Runs clang-tidy on C++ files: python3 -m tests.tidy BUILD FILE...

Most of clang-tidy's time goes on the system's headers, so files with the same flags are checked as
one translation unit. Those whose private names clash in it are put off to another.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Iterator, NamedTuple

ROUNDS = 3
MOST_FILES = 40


class Unit(NamedTuple):
    files: list[Path]
    flags: tuple[str, ...]


def run_on(unit: Unit, before: list[str], between: list[str]) -> "subprocess.CompletedProcess[str]":
    with tempfile.NamedTemporaryFile("w", suffix=".cpp") as source:
        source.writelines(f'#include "{file}"  // NOLINT\n' for file in unit.files)
        source.flush()
        return subprocess.run([*before, source.name, *between, *unit.flags], text=True,
                              stdout=subprocess.PIPE, stderr=subprocess.STDOUT)


def clashing(unit: Unit) -> list[Path]:
    """The files that do not compile after the others."""
    output = run_on(unit, ["clang++", "-fsyntax-only", "-ferror-limit=0", "-w"], []).stdout
    blamed, includer = set(), ""
    for line in output.splitlines():
        if match := re.match(r"In file included from (\S+\.cpp):", line):
            includer = match[1]
        elif match := re.match(r"(\S+):\d+:\d+: (fatal )?error:", line):
            blamed.add(Path(match[1] if match[1].endswith(".cpp") else includer))
    return [file for file in unit.files if file in blamed]


def without_clashes(unit: Unit) -> Iterator[Unit]:
    files = unit.files
    for _ in range(ROUNDS):
        later = clashing(Unit(files, unit.flags)) if len(files) > 2 else files[1:]
        if together := [file for file in files if file not in later]:
            yield Unit(together, unit.flags)
        files = later
    yield from (Unit([file], unit.flags) for file in files)


def faults(unit: Unit) -> str:
    done = run_on(unit, ["clang-tidy", "--quiet", "--config-file=.clang-tidy"], ["--"])
    if "clang-diagnostic-error" in done.stdout and len(unit.files) > 1:
        return "".join(faults(Unit([file], unit.flags)) for file in unit.files)
    return f"{done.stdout}clang-tidy: status {done.returncode}\n" if done.returncode else ""


def main(build: str, *names: str) -> int:
    flags = {Path(entry["file"]): tuple(word for word in shlex.split(entry["command"])
                                        if word.startswith(("-D", "-U", "-I", "-std=")))
             + tuple(f"-isystem{path}" for path in re.findall(r"-isystem (\S+)", entry["command"]))
             for entry in json.loads(Path(build, "compile_commands.json").read_text())}
    alike = defaultdict(list)
    for file in (Path(name).resolve() for name in names):
        alike[flags[file]].append(file)
    groups = [Unit(files[start:start + MOST_FILES], shared) for shared, files in alike.items()
              for start in range(0, len(files), MOST_FILES)]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        units = [unit for some in pool.map(lambda group: list(without_clashes(group)), groups)
                 for unit in some]
        assert sum(len(unit.files) for unit in units) == len(names)
        found = "".join(pool.map(faults, sorted(units, key=lambda unit: -len(unit.files))))
    print(f"{found}Checked {len(names)} files in {len(units)} translation units")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
