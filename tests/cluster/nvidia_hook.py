#!/usr/bin/python3 -B
"""Stands in for nvidia-cdi-hook, with the system calls that need privilege or a writable place."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.cluster.sandbox import linux


def update_ldcache(root: Path, folders: list[str]) -> None:
    """Runs the host's ldconfig in the container's root, in new namespaces with a fresh /proc."""
    linux.unshare(linux.NEWNS | linux.NEWUTS | linux.NEWIPC | linux.NEWPID | linux.NEWNET)
    if child := os.fork():
        sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    linux.mount_new("proc", root / "proc")
    linux.mount_new("tmpfs", root / "run/nvidia-ctk-hook/scratch")
    linux.bind("/sbin/ldconfig", root / "run/nvidia-ctk-hook/scratch/ldconfig")
    linux.pivot_root(root)
    if not os.path.exists("/etc/ld.so.conf"):
        Path("/etc/ld.so.conf").write_text("include /etc/ld.so.conf.d/*.conf\n")
    os.makedirs("/etc/ld.so.conf.d", exist_ok=True)
    os.write(tempfile.mkstemp(".conf", "00-nvcr-", "/etc/ld.so.conf.d")[0],
             "\n".join(folders).encode())
    linux.execute(["/run/nvidia-ctk-hook/scratch/ldconfig"], {})


def main(verb: str, *options: str) -> None:
    bundle = Path(json.load(sys.stdin)["bundle"])
    root = Path(json.loads((bundle / "config.json").read_text())["root"]["path"])
    values = list(options[1::2])
    if verb == "update-ldcache":
        update_ldcache(root, values)
    elif verb == "create-symlinks":
        for target, link in (value.split("::") for value in values):
            path = root / link.lstrip("/")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)
            path.symlink_to(target)
    else:  # chmod, as up to toolkit 1.14
        subprocess.run([verb, values[0], *(f"{root}{path}" for path in values[1:])], check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
