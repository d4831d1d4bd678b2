"""Finds what a job has left on the login machine and the nodes."""

import os
from pathlib import Path
from typing import Iterator, NamedTuple

from . import machines
from .layout import (BUILD, CONTROL, GUESTS, LOGIN, NODE_LOCAL, NODES, PROJECT, SUBORDINATE_IDS,
                     USERS)
from .vm import remote
from .vm import survey as on_guest

IN_NAMESPACES = [name for name in (LOGIN, *NODES) if name not in GUESTS]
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
    found = _in_namespaces()
    for node, listed in zip(GUESTS, remote.on_each(on_guest.processes)):
        # One slurmstepd only keeps systemd from removing the scope of all steps.
        found += [Process(pid, uid, node, name, argv) for pid, uid, name, argv in listed
                  if argv[-1] != "infinity"]
    uids = {account.uid for account in USERS.values()}
    return [each for each in found
            if each.uid in uids or each.uid in SUBORDINATE_IDS or each.name == "slurmstepd"]


def _in_namespaces() -> list[Process]:
    machine_of = {os.readlink(f"/proc/{machines.holder(name)}/ns/uts"): name
                  for name in IN_NAMESPACES}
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
        if machine:
            found.append(Process(int(entry.name), uid, machine, status["Name"], argv))
    return found


def survey() -> set[str]:
    """One line for each process, mount and node-local file, and each cgroup of a guest."""
    found = {f"{each.machine}: process {each.pid} {' '.join(each.argv)}" for each in processes()}
    for node, things in zip(GUESTS, remote.on_each(on_guest.things)):
        found |= {f"{node}: {thing}" for thing in things
                  if not thing.removeprefix("file ").startswith(SLURMD_FILES)}
    for machine in IN_NAMESPACES:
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
