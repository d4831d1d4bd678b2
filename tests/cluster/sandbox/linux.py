"""The system calls that Python 3.11 lacks, and waiting for processes that are not children."""

import ctypes
import os
import select
import signal
import sys
import time
from pathlib import Path
from typing import Callable, NoReturn, Optional, Union

from .layout import PATIENCE, SandboxError

NEWNS, NEWCGROUP, NEWUTS, NEWIPC = 0x20000, 0x2000000, 0x4000000, 0x8000000
NEWUSER, NEWPID, NEWNET = 0x10000000, 0x20000000, 0x40000000
RDONLY, REMOUNT, BIND, REC = 0x1, 0x20, 0x1000, 0x4000
SLAVE, SHARED = 0x80000, 0x100000

AnyPath = Union[str, Path]
_libc = ctypes.CDLL(None, use_errno=True)


def _check(result: int, action: str) -> None:
    if result != 0:
        code = ctypes.get_errno()
        raise OSError(code, f"cannot {action}: {os.strerror(code)}")


def unshare(flags: int) -> None:
    _check(_libc.unshare(flags), "make namespaces")


def setns(pid: int, flags: int) -> None:
    pidfd = os.pidfd_open(pid)
    try:
        _check(_libc.setns(pidfd, flags), f"enter the namespaces of process {pid}")
    finally:
        os.close(pidfd)


def mount(source: AnyPath, target: AnyPath, kind: str = "", flags: int = 0, data: str = "") -> None:
    _check(_libc.mount(os.fsencode(source), os.fsencode(target), kind.encode(),
                       ctypes.c_ulong(flags), data.encode()), f"mount {source} on {target}")


def mount_new(kind: str, target: AnyPath, data: str = "") -> None:
    os.makedirs(target, exist_ok=True)
    mount(kind, target, kind, data=data)


def bind(source: AnyPath, target: AnyPath, read_only: bool = False) -> None:
    if os.path.isdir(source):
        os.makedirs(target, exist_ok=True)
    elif not os.path.exists(target):
        Path(target).touch()
    mount(source, target, flags=BIND | REC)
    if read_only:
        mount("", target, flags=BIND | REMOUNT | RDONLY)


def detach(target: AnyPath) -> None:
    _check(_libc.umount2(os.fsencode(target), 2), f"detach {target}")  # MNT_DETACH


def pivot_root(root: Path) -> None:
    """Unlike chroot, this leaves users free to make user namespaces."""
    os.chdir(root)
    _check(_libc.pivot_root(b".", b"."), f"make {root} the root")
    detach(".")  # the host's root
    os.chdir("/")


def execute(argv: list[str], variables: dict[str, str]) -> NoReturn:
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvpe(argv[0], argv, variables)
    except OSError as error:
        print(f"error: cannot run {argv[0]}: {error.strerror}", file=sys.stderr, flush=True)
        os._exit(127)


def start_time(pid: int) -> Optional[str]:
    """Tells a process from a later one with the same pid. None once it has ended."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    return None if fields[0] == "Z" else fields[19]


def end_process(pid: int, how: signal.Signals, timeout: float = 30) -> None:
    try:
        pidfd = os.pidfd_open(pid)
    except ProcessLookupError:
        return
    try:
        signal.pidfd_send_signal(pidfd, how)
        if not select.select([pidfd], [], [], timeout)[0]:
            raise SandboxError(f"process {pid} still runs {timeout} s after {how.name}")
    finally:
        os.close(pidfd)


def wait_until(condition: Callable[[], object], what: str, timeout: float = 30) -> None:
    """Polls, for the states that Slurm announces in no other way."""
    timeout *= PATIENCE
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            raise SandboxError(f"waited {timeout} s in vain for {what}")
        time.sleep(0.05 * PATIENCE)
