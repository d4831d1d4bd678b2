"""The sandbox's machines, and becoming a user on one. Everything here runs inside the sandbox."""

import os
import pwd
import signal
import socket
import uuid
from pathlib import Path
from typing import Optional

from . import configuration, filesystem, linux
from .layout import (BUILD, CONTROL, GUESTS, LOGIN, SCRATCH, SYSTEM_PATH, USERS, VIRTUAL,
                     WORKSTATION, SandboxError)
from .vm import remote

WORKSTATION_CONF = "/run/containers.conf"


def create(name: str) -> None:
    """Leaves a process behind that holds the machine's mount and UTS namespaces."""
    pid = os.fork()
    if pid == 0:
        linux.unshare(linux.NEWNS | linux.NEWUTS)
        socket.sethostname(name)
        filesystem.make_node_local()
        if name == WORKSTATION:
            _equip_workstation()
        else:
            _give_own_boot_id(name)
        sleeper = os.posix_spawnp("sleep", ["sleep", "infinity"], os.environ)
        (CONTROL / f"{name}.pid").write_text(str(sleeper))
        os._exit(0)
    if os.waitpid(pid, 0)[1] != 0:
        raise SandboxError(f"cannot set up {name}")


def holder(name: str) -> int:
    """The pid of a process on the machine that lives as long as the sandbox."""
    return 1 if name == LOGIN else int((CONTROL / f"{name}.pid").read_text())


def path_on(name: str, path: linux.AnyPath) -> Path:
    """Where root finds a file of that machine, from any machine."""
    return filesystem.inside(Path(f"/proc/{holder(name)}/root"), path)


def environment(user: str, machine: str = LOGIN) -> dict[str, str]:
    """What the user has after logging in."""
    account = pwd.getpwnam(user)
    variables = {"PATH": SYSTEM_PATH if VIRTUAL else f"{BUILD}/bin:{SYSTEM_PATH}", "USER": user,
                 "HOME": account.pw_dir, "LOGNAME": user, "SHELL": "/bin/bash", "LANG": "C.UTF-8"}
    if user in USERS:
        variables["SCRATCH"] = str(SCRATCH / user)
    if VIRTUAL:  # On Soft-RoCE, UCX hangs with the GID for IPv4, in a container or not.
        variables["UCX_IB_GID_INDEX"] = "0"
    if machine == WORKSTATION:
        variables["CONTAINERS_CONF"] = WORKSTATION_CONF
        variables["PODMAN_IGNORE_CGROUPSV1_WARNING"] = "1"
        if user in USERS:
            variables["XDG_RUNTIME_DIR"] = f"/run/user/{account.pw_uid}"
    return variables


def become(user: str, machine: str, cwd: Optional[linux.AnyPath] = None) -> None:
    """For a child process, just before it executes its program."""
    linux.setns(holder(machine), linux.NEWNS | linux.NEWUTS)
    take_ids(user, cwd)


def kill(machine: str, pid: int, number: signal.Signals = signal.SIGKILL) -> None:
    if machine in GUESTS:
        remote.shell(machine, f"kill -{number.value} {pid}")
    else:
        os.kill(pid, number)


def take_ids(user: str, cwd: Optional[linux.AnyPath] = None) -> None:
    account = pwd.getpwnam(user)
    os.initgroups(user, account.pw_gid)
    os.setgid(account.pw_gid)
    os.setuid(account.pw_uid)
    os.chdir(cwd or "/")


def _give_own_boot_id(name: str) -> None:
    """By this UCX tells hosts apart; ranks on two nodes would otherwise try to share memory."""
    file = CONTROL / f"{name}.boot_id"
    file.write_text(f"{uuid.uuid4()}\n")
    linux.bind(file, "/proc/sys/kernel/random/boot_id")
    # Users may mount a fresh /proc, as NVIDIA's hook does, only if they can see one with nothing
    # mounted over it.
    linux.mount_new("proc", "/run/whole-proc")


def _equip_workstation() -> None:
    # crun refuses hybrid cgroups.
    if os.path.ismount("/sys/fs/cgroup/unified"):
        linux.mount_new("tmpfs", "/sys/fs/cgroup/unified")
    for account in USERS.values():
        runtime = Path(f"/run/user/{account.uid}")
        runtime.mkdir(0o700, parents=True)
        os.chown(runtime, account.uid, account.uid)
    # There is no systemd, and no network to share out.
    configuration.write(WORKSTATION_CONF, '[containers]\nnetns = "host"\n[engine]\n'
                        'cgroup_manager = "cgroupfs"\nevents_logger = "file"\n')
