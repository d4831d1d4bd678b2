"""Version 1 cgroups for Slurm to manage, in a subtree below the caller's own."""

import os
from pathlib import Path

from . import linux
from .layout import STATE, SandboxError

ROOT = Path("/sys/fs/cgroup")
CONTROLLERS = ("freezer", "memory", "cpuset", "devices")


def subtrees() -> list[Path]:
    current = dict(line.split(":", 2)[1:]
                   for line in Path("/proc/self/cgroup").read_text().splitlines())
    missing = [name for name in CONTROLLERS if name not in current]
    if missing:
        raise SandboxError(f"--cgroups needs version 1 controllers; missing: {', '.join(missing)}")
    return [ROOT / name / current[name].lstrip("/") / f"brolga-sandbox-{STATE.name}"
            for name in CONTROLLERS]


def enter(trees: list[Path]) -> None:
    for tree in trees:
        tree.mkdir(exist_ok=True)
        for setting in ("cpuset.cpus", "cpuset.mems"):
            if (tree / setting).exists():
                (tree / setting).write_text((tree.parent / setting).read_text())
        (tree / "cgroup.procs").write_text("0")
    linux.unshare(linux.NEWCGROUP)


def mount() -> None:
    """Shows the subtrees in place of the host's hierarchies."""
    linux.detach(ROOT)  # runc would still find them in the mount table if they were only covered
    linux.mount_new("tmpfs", ROOT, "mode=755")
    for name in CONTROLLERS:
        linux.mount_new("cgroup", ROOT / name, name)


def remove(trees: list[Path]) -> None:
    for tree in trees:
        for directory, _, _ in os.walk(tree, topdown=False):
            os.rmdir(directory)
