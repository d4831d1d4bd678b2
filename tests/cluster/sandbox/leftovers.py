"""Finds what a job has left on the login machine and the nodes."""

import os
from pathlib import Path
from typing import Iterator, NamedTuple

from . import machines
from .layout import BUILD, CONTROL, LOGIN, NODE_LOCAL, NODES, PROJECT, SUBORDINATE_IDS, USERS

NOT_LOCAL = (CONTROL, PROJECT, BUILD, Path("/run/munge"), Path("/run/whole-proc"))
SLURMD_FILES = ("/var/spool/slurmd/cred_state", "/var/spool/slurmd/hwloc_topo")


class Process(NamedTuple):
    pid: int
    uid: int
    machine: str
    name: str
    argv: list[str]


def processes() -> list[Process]:
    """Those of alice and bob, and every slurmstepd, on the login machine and the nodes."""
    machine_of = {os.readlink(f"/proc/{machines.holder(name)}/ns/uts"): name
                  for name in (LOGIN, *NODES)}
    uids = {account.uid for account in USERS.values()}
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            status = dict(line.split(":\t", 1) for line in (entry / "status").read_text().split(
                "\n") if ":\t" in line)
            machine = machine_of.get(os.readlink(entry / "ns/uts"))
            argv = (entry / "cmdline").read_text(errors="replace").rstrip("\0").split("\0")
        except OSError:  # it has just ended
            continue
        uid = int(status["Uid"].split()[0])
        if machine and (uid in uids or uid in SUBORDINATE_IDS or status["Name"] == "slurmstepd"):
            found.append(Process(int(entry.name), uid, machine, status["Name"], argv))
    return found


def survey() -> set[str]:
    """One line for each process, mount and node-local file."""
    found = {f"{each.machine}: process {each.pid} {' '.join(each.argv)}" for each in processes()}
    for machine in (LOGIN, *NODES):
        mounts = Path(f"/proc/{machines.holder(machine)}/mountinfo").read_text()
        found |= {f"{machine}: mount {line.split()[4]}" for line in mounts.splitlines()}
        for top in NODE_LOCAL:
            found |= {f"{machine}: file {path}" for path in _files(machine, Path(top))}
    return found


def _files(machine: str, directory: Path) -> Iterator[Path]:
    try:
        entries = list(os.scandir(machines.path_on(machine, directory)))
    except OSError:  # just removed, or a FUSE mount, which is reported as a mount
        return
    for entry in entries:
        path = directory / entry.name
        if path not in NOT_LOCAL and not str(path).startswith(SLURMD_FILES):
            yield path
            if entry.is_dir(follow_symlinks=False):
                yield from _files(machine, path)
