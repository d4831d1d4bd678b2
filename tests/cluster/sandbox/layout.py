"""The sandbox's names and places."""

import hashlib
import os
from pathlib import Path
from typing import NamedTuple

PROJECT = Path(__file__).resolve().parents[3]
BUILD = Path(os.environ.get("BROLGA_BUILD_DIR", PROJECT / "build")).resolve()
PLUGIN = BUILD / "lib/slurm/spank_brolga.so"
FUSE_SERVER = BUILD / "libexec/brolga/brolga-fuse"

# On the host. Each build tree has a sandbox of its own, and another for each name given here.
NAME = os.environ.get("BROLGA_SANDBOX", "")
STATE = Path("/var/lib/brolga-sandbox") / (hashlib.sha256(bytes(BUILD)).hexdigest()[:12] + NAME)

# Inside the sandbox, the same on every machine.
CONTROL = Path("/run/sandbox")
LOGS = Path("/var/log")
SCRATCH = Path("/scratch")
SLURM_CONF = Path("/etc/slurm/slurm.conf")
PLUGSTACK = Path("/etc/slurm/plugstack.conf")
REGISTRY = "localhost:5000"

LOGIN = "login"
# Benchmarks of wide steps ask for more.
NODE_COUNT = os.environ.get("BROLGA_SANDBOX_NODES", "2")
NODES = tuple(f"node{number + 1}" for number in range(int(NODE_COUNT)))
WORKSTATION = "workstation"  # outside Slurm, with what plain rootless Podman needs
MACHINES = (LOGIN, *NODES, WORKSTATION)

# The sandbox of `./dev vm` has virtual machines as its nodes, and Brolga's package installed.
VIRTUAL = NAME == "vm"
GUESTS = NODES if VIRTUAL else ()
LOGIN_ADDRESS = "192.0.2.1"
ADDRESSES = dict.fromkeys(MACHINES, LOGIN_ADDRESS if VIRTUAL else "127.0.0.1") | {
    node: f"192.0.2.{11 + index}" for index, node in enumerate(GUESTS)}
#: Every time-out of the harness is multiplied by this.
PATIENCE = 4 if VIRTUAL else 1

NODE_LOCAL = ("/tmp", "/var/tmp", "/dev/shm", "/run", "/var/spool")

SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"


class Account(NamedTuple):
    uid: int  # also the id of the primary group
    groups: tuple[int, ...] = ()


PROJECT_GROUP, PROJECT_GID = "physics", 42100
USERS = {"alice": Account(42001), "bob": Account(42002, (PROJECT_GID,))}
SUBORDINATE_IDS = range(2_000_000, 2_065_536)  # alice's


class SandboxError(Exception):
    """A failure whose message says all that there is to say."""
