"""Debian 13's apparmor_parser, which knows the rule `userns` as Ubuntu 24.04's does.

As a program, it provides the parser with its own C library, and prints the directory that has
bin/apparmor_parser.
"""

import os
from pathlib import Path

from tests.cluster.sandbox.vm.disk import cached

from .images import call
from .packages import download_debian

WRAPPER = """#!/bin/sh
top=${0%/*}/..
libraries=$(echo "$top"/usr/lib/*-linux-gnu)
exec "$libraries"/ld-linux-* --library-path "$libraries" "$top/usr/sbin/apparmor_parser" "$@"
"""


def _build(work: Path, result: Path) -> None:
    download_debian(work, "trixie", "main", "apparmor", "libc6")
    for archive in work.glob("*.deb"):
        call("dpkg-deb", "--extract", archive, result)
    (result / "bin").mkdir()
    (result / "bin/apparmor_parser").write_text(WRAPPER)
    (result / "bin/apparmor_parser").chmod(0o755)


if __name__ == "__main__":
    os.umask(0o022)
    print(cached("apparmor-trixie", _build))
