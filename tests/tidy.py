"""Runs clang-tidy on C++ files: python3 -m tests.tidy BUILD FILE...

It is release 22, which passes over the system's headers and so is several times as quick as
Debian's default. The build's precompiled headers are GCC's, so Clang's own is made here.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

STANDARD_HEADERS = ("algorithm array chrono filesystem functional future map memory optional random"
                    " set span sstream string thread unordered_map variant vector").split()


def flags_by_file(build: Path) -> dict[Path, list[str]]:
    """Those that change a file's meaning; the rest are GCC's."""
    return {Path(entry["file"]): [word for flag in re.findall(
        r" (-[DUI]\S+|-std=\S+|-isystem \S+)", entry["command"].replace('\\"', '"'))
        for word in flag.split() if "_FORTIFY_SOURCE" not in word and "_GLIBCXX_" not in word]
        for entry in json.loads((build / "compile_commands.json").read_text())}


def precompile(scratch: Path) -> Path:
    header, output = scratch / "standard.hpp", scratch / "standard.pch"
    header.write_text("".join(f"#include <{name}>\n" for name in STANDARD_HEADERS))
    subprocess.run(["clang++-22", "-std=c++20", "-fpch-instantiate-templates", "-xc++-header",
                    header, "-o", output], check=True)
    return output


def main(build: str, *names: str) -> int:
    flags = flags_by_file(Path(build))
    with tempfile.TemporaryDirectory() as scratch:
        precompiled = precompile(Path(scratch))

        def faults(name: str) -> str:
            done = subprocess.run(["clang-tidy-22", "--quiet", name, "--", "-include-pch",
                                   str(precompiled), *flags[Path(name).resolve()]],
                                  text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
            return f"{done.stdout}{name}: status {done.returncode}\n" if done.returncode else ""

        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            found = "".join(pool.map(faults, names))
    print(f"{found}Checked {len(names)} files")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
