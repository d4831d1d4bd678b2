"""Brings the sandbox up, enters it and takes it down. Everything here starts on the host."""

import fcntl
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import traceback
from contextlib import contextmanager
from pathlib import Path
from typing import Iterator, NoReturn, Optional, Sequence

from tests.support import images

from . import cgroups, configuration, daemons, filesystem, linux, machines
from .layout import (BUILD, GUESTS, LOGIN, LOGIN_ADDRESS, MACHINES, NAME, NODE_COUNT, PROJECT,
                     STATE, SYSTEM_PATH, VIRTUAL, SandboxError)
from .variant import Variant
from .vm import remote

NAMESPACES = linux.NEWNS | linux.NEWNET | linux.NEWUTS | linux.NEWIPC
RECORD = STATE / "init.json"
# Where init keeps the host's namespaces, in which images are built.
HOST_NAMESPACES = {"mnt": 100, "net": 101}


def init_pid() -> Optional[int]:
    """The sandbox's first process, with which all others end."""
    if not RECORD.exists():
        return None
    record = json.loads(RECORD.read_text())
    return int(record["pid"]) if linux.start_time(record["pid"]) == record["started"] else None


def up(variant: Variant = Variant()) -> bool:
    """Returns whether it had to start the sandbox."""
    with _locked():
        if init_pid():
            if variant != Variant() and json.loads(RECORD.read_text())["variant"] != vars(variant):
                raise SandboxError("the sandbox is up with other options; take it down first")
            return False
        variant.check()
        _remove()
        shutil.rmtree(STATE / "log", ignore_errors=True)
        (STATE / "log").mkdir()
        images.CACHE.mkdir(parents=True, exist_ok=True)
        trees = cgroups.subtrees() if variant.cgroups else []
        ready, announce = os.pipe()
        if os.fork() == 0:
            _launch(variant, trees, announce)
        os.close(announce)
        os.wait()
        with open(ready) as pipe:
            report = pipe.read()
        if report != "ready":
            _remove()
            raise SandboxError(f"the sandbox did not start; its logs are in {STATE}/log\n{report}")
        return True


def down() -> None:
    """Only the logs remain."""
    with _locked():
        _remove()


@contextmanager
def running() -> Iterator[None]:
    """Uses the sandbox that is up, or else one that lasts as long as the block."""
    started = up()
    try:
        yield
    finally:
        if started:
            down()


def run(argv: list[str], user: str, machine: str = LOGIN) -> int:
    """Runs a command on the caller's terminal, and returns its status as a shell would."""
    pid = init_pid()
    if pid is None:
        raise SandboxError("the sandbox is not up; start it with: "
                           f"./dev {'vm' if VIRTUAL else 'cluster'} up")
    sys.stdout.flush()
    child = os.fork()
    if child == 0:
        with _ending_process():
            linux.setns(pid, NAMESPACES | linux.NEWPID | linux.NEWCGROUP)
            configuration.load_plugin_once_built()
            command = os.fork()  # only a child is in the PID namespace
            if command == 0:
                _execute(argv, user, machine)
            os._exit(_wait_for(command))
    return _wait_for(child)


def host_variables() -> dict[str, str]:
    """From inside: those with which the sandbox was started."""
    return dict(entry.split("=", 1)
                for entry in Path("/proc/1/environ").read_text().split("\0") if entry)


def on_host(argv: Sequence[object]) -> str:
    """From inside: runs a command with the host's files and network, and returns its output."""
    return subprocess.run(["nsenter", f"--mount=/proc/1/fd/{HOST_NAMESPACES['mnt']}",
                           f"--net=/proc/1/fd/{HOST_NAMESPACES['net']}", "env", "-C", str(PROJECT),
                           *map(str, argv)], env=host_variables(),
                          check=True, stdout=subprocess.PIPE, text=True).stdout


def provide_image(name: str) -> Path:
    """From inside: the image's OCI layout, built if need be where the network is."""
    layout = images.location(name)
    if not layout.exists():
        on_host([sys.executable, "-B", "-m", "tests.support.images", name])
    return layout


@contextmanager
def _locked() -> Iterator[None]:
    STATE.parent.mkdir(0o700, exist_ok=True)
    STATE.mkdir(exist_ok=True)
    with open(STATE / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@contextmanager
def _ending_process(report: int = 2) -> Iterator[None]:
    """A forked child must never return into its parent's code."""
    try:
        yield
    except BaseException:
        os.write(report, traceback.format_exc().encode())
    finally:
        os._exit(1)


def _remove() -> None:
    if pid := init_pid():
        linux.end_process(pid, signal.SIGKILL)
    if RECORD.exists():
        cgroups.remove([Path(tree) for tree in json.loads(RECORD.read_text())["cgroups"]])
        RECORD.unlink()
    # The mounts were the sandbox's own: from here, this is a plain tree.
    subprocess.run(["rm", "-rf", "--one-file-system", STATE / "root"], check=True)


def _launch(variant: Variant, trees: list[Path], announce: int) -> NoReturn:
    with _ending_process(announce):
        os.setsid()
        linux.unshare(linux.NEWPID)
        pid = os.fork()
        if pid == 0:
            _be_init(variant, trees, announce)
        RECORD.write_text(json.dumps({"pid": pid, "started": linux.start_time(pid),
                                      "cgroups": [str(tree) for tree in trees],
                                      "variant": vars(variant)}))
        os._exit(0)


def _be_init(variant: Variant, trees: list[Path], announce: int) -> NoReturn:
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    log = os.open(STATE / "log/startup.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.closerange(3, announce)
    os.closerange(announce + 1, os.sysconf("SC_OPEN_MAX"))
    for name, descriptor in HOST_NAMESPACES.items():
        os.dup2(os.open(f"/proc/self/ns/{name}", os.O_RDONLY), descriptor, inheritable=False)
    os.environ["PATH"] = SYSTEM_PATH
    if trees:
        cgroups.enter(trees)
    linux.unshare(NAMESPACES)
    socket.sethostname(LOGIN)
    root = filesystem.make_root(images.CACHE)
    variant.replace_programs(root)
    filesystem.enter_root(root)
    if trees:
        cgroups.mount()
    _make_network()
    configuration.write_all(variant)
    for machine in MACHINES[1:]:
        if machine not in GUESTS:
            machines.create(machine)
    daemons.start_all()
    os.write(announce, b"ready")
    os.close(announce)
    while True:
        os.wait()


def _make_network() -> None:
    """Loopback, and an interface that leads nowhere: Slurm and Open MPI insist on having one.
    Guests are joined to it, and so reach nothing outside the sandbox."""
    # A bridge with a fixed address has no carrier until it has a port, and UCX then ignores it.
    fixed = ["address", "52:54:00:00:00:00"] if VIRTUAL else []
    for kind in ("bridge",) if VIRTUAL else ("dummy", "bridge", "veth"):  # whichever the kernel has
        if not subprocess.run(["ip", "link", "add", "eth0", *fixed, "type", kind]).returncode:
            break
    subprocess.run(["ip", "-batch", "-"], check=True, text=True, input=(
        f"link set lo up\naddress add {LOGIN_ADDRESS}/24 dev eth0\nlink set eth0 up\n"))


def _execute(argv: list[str], user: str, machine: str) -> NoReturn:
    variables = machines.environment(user, machine)
    variables |= {name: os.environ[name] for name in ("TERM", "NO_COLOR") if name in os.environ}
    if user == "root":  # for the harness
        variables |= {"BROLGA_BUILD_DIR": str(BUILD), "BROLGA_IMAGE_CACHE": str(images.CACHE),
                      "BROLGA_SANDBOX": NAME, "BROLGA_SANDBOX_NODES": NODE_COUNT,
                      "PYTHONDONTWRITEBYTECODE": "1"}
    if machine in GUESTS:
        argv = remote.command(machine, argv, user, variables, PROJECT, os.isatty(0))
    else:
        machines.become(user, machine, PROJECT)
    linux.execute(argv, variables)


def _wait_for(child: int) -> int:
    """The terminal signals the child itself; signals meant for this process are passed on."""
    before = {number: signal.signal(number, signal.SIG_IGN)
              for number in (signal.SIGINT, signal.SIGQUIT)}
    for number in (signal.SIGTERM, signal.SIGHUP):
        before[number] = signal.signal(number, lambda received, _: os.kill(child, received))
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    for number, handler in before.items():
        signal.signal(number, handler)
    return status if status >= 0 else 128 - status
