"""Starts and restarts munged, Slurm and the registry, inside the sandbox."""

import signal
import socket
import subprocess
from typing import Sequence

from . import linux, machines
from .configuration import REGISTRY_CONF
from .layout import CONTROL, LOGIN, LOGS, NODES, REGISTRY, SYSTEM_PATH, VIRTUAL
from .vm import remote

REGISTRY_LOG = LOGS / "registry.log"
CONTROLLER_PORT = 6817


def start_all() -> None:
    start(["docker-registry", "serve", str(REGISTRY_CONF)], REGISTRY_LOG.name)
    start(["munged", "--foreground", "--num-threads=4"], "munged.log", user="munge")
    linux.wait_until(lambda: _succeeds("munge", "--no-input"), "munged")
    _start_controller()
    if not VIRTUAL:  # A guest starts its own as it boots.
        _start_nodes(NODES)
    linux.wait_until(lambda: listens(int(REGISTRY.split(":")[1])), "the registry")


def restart_slurm() -> None:
    """Ends all jobs first, even one whose srun has returned. A step that finds no controller to
    report its end to retries for minutes, and until then no slurmd of its node can stop."""
    if listens(CONTROLLER_PORT):
        end_jobs()
    _stop("slurmctld")
    _stop_nodes(NODES)
    _start_controller()
    _start_nodes(NODES)


def restart_node(node: str) -> None:
    end_jobs()
    _stop_nodes([node])
    _start_nodes([node])


def end_jobs() -> None:
    if partitions := set(ask("squeue", "--noheader", "--format=%P").replace(",", " ").split()):
        for partition in partitions:
            ask("scancel", "--quiet", f"--partition={partition}")
        wait_for_no_jobs()


def wait_for_no_jobs() -> None:
    linux.wait_until(lambda: not ask("squeue", "--noheader"), "all jobs to end", 90)


def ask(*argv: str) -> str:
    """The output of one of Slurm's commands."""
    return subprocess.run(argv, check=True, stdout=subprocess.PIPE, text=True).stdout


def node_states() -> dict[str, str]:
    """Such as {"node1": "idle", "node2": "drained: batch job complete failure"}."""
    listing = subprocess.run(["sinfo", "--noheader", "--Node", "--format=%N %T: %E"],
                             check=True, capture_output=True, text=True).stdout
    return dict(line.removesuffix(": none").split(" ", 1) for line in listing.splitlines())


def start(argv: list[str], log: str, user: str = "root", machine: str = LOGIN) -> None:
    """The daemon becomes a child of init, whoever starts it."""
    with open(LOGS / log, "a") as output:
        subprocess.run(["setsid", "--fork", *argv], env={"PATH": SYSTEM_PATH}, check=True,
                       stdin=subprocess.DEVNULL, stdout=output, stderr=output,
                       preexec_fn=lambda: machines.become(user, machine))


def _stop(name: str) -> None:
    pid_file = CONTROL / f"{name}.pid"
    if pid_file.exists():
        linux.end_process(int(pid_file.read_text()), signal.SIGTERM)
        pid_file.unlink(missing_ok=True)


def _stop_nodes(nodes: Sequence[str]) -> None:
    if VIRTUAL:
        remote.on_each(lambda node: remote.shell(node, "systemctl stop slurmd"), nodes)
    for node in nodes:
        _stop(f"slurmd-{node}")


def _start_controller() -> None:
    # With no saved state (-c), a node is idle only once its new slurmd has registered.
    start(["slurmctld", "-c"], "startup.log")
    linux.wait_until(lambda: listens(CONTROLLER_PORT), "slurmctld")


def _start_nodes(nodes: Sequence[str]) -> None:
    if VIRTUAL:
        remote.on_each(lambda node: remote.shell(node, "systemctl start slurmd"), nodes)
    else:
        for node in nodes:
            start(["slurmd", "-N", node], "startup.log", machine=node)
        # slurmd writes its pid once it listens.
        linux.wait_until(lambda: all((CONTROL / f"slurmd-{node}.pid").exists() for node in nodes),
                         "slurmd")
    wait_for_nodes()


def wait_for_nodes() -> None:
    linux.wait_until(lambda: not any(state.startswith("unknown") or "*" in state
                                     for state in node_states().values()), "the nodes to register")


def _succeeds(*argv: str) -> bool:
    return subprocess.run(argv, capture_output=True).returncode == 0


def listens(port: int, address: str = "127.0.0.1") -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((address, port)) == 0
