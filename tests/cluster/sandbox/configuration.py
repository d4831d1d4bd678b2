"""Writes the sandbox's private /etc: accounts, Slurm, munge, the registry and Podman."""

import os
import shutil
import subprocess
from pathlib import Path

from .layout import (ADDRESSES, CONTROL, LOGIN, LOGS, NODES, PLUGIN, PLUGSTACK, PROJECT_GID,
                     PROJECT_GROUP, REGISTRY, SCRATCH, SLURM_CONF, SUBORDINATE_IDS, USERS, VIRTUAL)
from .variant import Variant

REGISTRY_CONF = Path("/etc/docker/registry/config.yml")
NO_PLUGIN = "# The plugin has not been built.\n"

SLURM = {
    "ClusterName": "sandbox",
    "SlurmctldHost": f"{LOGIN}({ADDRESSES[LOGIN]})",
    "SlurmUser": "slurm",
    "StateSaveLocation": "/var/lib/slurmctld",
    "SlurmdSpoolDir": "/var/spool/slurmd",
    "SlurmctldPidFile": f"{CONTROL}/slurmctld.pid",
    "SlurmdPidFile": f"{CONTROL}/slurmd-%n.pid",
    "SlurmctldLogFile": f"{LOGS}/slurmctld.log",
    "SlurmdLogFile": f"{LOGS}/slurmd-%n.log",
    "SlurmdParameters": "config_overrides",
    "MailProg": "/bin/true",
    "MpiDefault": "none",
    "ProctrackType": "proctrack/linuxproc",
    "TaskPlugin": "task/affinity",
    # Binding by default would fail for steps with more tasks than the host has real CPUs.
    "TaskPluginParam": "None",
    "SelectType": "select/cons_tres",
    "SelectTypeParameters": "CR_CPU",
    "SchedulerType": "sched/builtin",
    "SchedulerParameters": "sched_interval=1,batch_sched_delay=0,sched_min_interval=0",
    "ReturnToService": "2",
    "KillWait": "2",
}
SLURM_WITH_CGROUPS = {
    "ProctrackType": "proctrack/cgroup",
    "TaskPlugin": "task/cgroup,task/affinity",
    "SelectTypeParameters": "CR_CPU_Memory",
    "DefMemPerCPU": "1024",
}
SLURM_ON_GUESTS = SLURM_WITH_CGROUPS | {
    "SlurmdPidFile": "/run/slurmd.pid",
    "GresTypes": "gpu",
    "DefMemPerCPU": "512",
    "PreemptType": "preempt/partition_prio",
    "PreemptMode": "CANCEL",
    "PropagateResourceLimitsExcept": "MEMLOCK",  # which RDMA needs
    # Emulated nodes are slow.
    "MessageTimeout": "60",
    "KillWait": "10",
}


def write(path: os.PathLike[str] | str, text: str) -> None:
    """Replaces the file, which in the host's /etc may be a link that leads nowhere here."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).unlink(missing_ok=True)
    Path(path).write_text(text)


def write_all(variant: Variant) -> None:
    brolgas = () if variant.installed else ("/etc/slurm", "/etc/brolga")
    for directory in ("/etc/munge", "/etc/cdi", *brolgas):
        shutil.rmtree(directory, ignore_errors=True)
    Path("/etc/brolga/brolga.d").mkdir(parents=True, exist_ok=True)
    write("/etc/hosts", "127.0.0.1 localhost\n"
          + "".join(f"{address} {name}\n" for name, address in ADDRESSES.items()))
    write("/etc/resolv.conf", "")
    write("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files\n")
    _write_accounts()
    _write_munge()
    _write_slurm(variant.cgroups)
    if VIRTUAL:
        write(PLUGSTACK, f"include {PLUGSTACK}.d/*.conf\n")  # as Debian's package has it
    elif not variant.installed:
        write(PLUGSTACK, NO_PLUGIN)
        load_plugin_once_built()
    _write_containers()


def slurm_release() -> tuple[int, int]:
    shown = subprocess.run(["slurmd", "-V"], check=True, capture_output=True, text=True).stdout
    year, month = shown.split()[-1].split(".")[:2]
    return int(year), int(month)


def load_plugin_once_built() -> None:
    if PLUGIN.exists() and PLUGSTACK.exists() and PLUGSTACK.read_text() == NO_PLUGIN:
        PLUGSTACK.write_text(f"required {PLUGIN}\n")


def _owned_directory(path: Path, owner: str, mode: int = 0o755) -> None:
    path.mkdir(mode, parents=True)
    shutil.chown(path, owner, owner)


def _add_entries(database: str, entries: list[str]) -> None:
    names = {entry.split(":")[0] for entry in entries}
    kept = [line for line in Path(database).read_text().splitlines()
            if line.split(":")[0] not in names]
    write(database, "\n".join(kept + entries) + "\n")


def _write_accounts() -> None:
    members = ",".join(name for name, user in USERS.items() if PROJECT_GID in user.groups)
    # With "x", su would want an entry in /etc/shadow. Slurm runs su for sbatch --export=NONE.
    _add_entries("/etc/passwd", [f"{name}:*:{user.uid}:{user.uid}::/home/{name}:/bin/bash"
                                 for name, user in USERS.items()])
    _add_entries("/etc/group", [f"{name}:x:{user.uid}:" for name, user in USERS.items()]
                 + [f"{PROJECT_GROUP}:x:{PROJECT_GID}:{members}"])
    for database in ("/etc/subuid", "/etc/subgid"):
        write(database, f"alice:{SUBORDINATE_IDS.start}:{len(SUBORDINATE_IDS)}\n")
    for name in USERS:
        for parent in (Path("/home"), SCRATCH):
            (parent / name).mkdir(exist_ok=True)  # the checkout may be under /home/NAME
            shutil.chown(parent / name, name, name)


def _write_munge() -> None:
    for directory in ("/etc/munge", "/run/munge", "/var/lib/munge"):
        _owned_directory(Path(directory), "munge")
    key = Path("/etc/munge/munge.key")
    key.touch(0o600)
    key.write_bytes(os.urandom(128))
    shutil.chown(key, "munge", "munge")


def _write_slurm(cgroups: bool) -> None:
    settings = SLURM | (SLURM_ON_GUESTS if VIRTUAL else SLURM_WITH_CGROUPS if cgroups else {})
    resources = "CPUs=4 " + ("RealMemory=2800 Gres=gpu:2" if VIRTUAL else "RealMemory=4096")
    lines = [f"{key}={value}" for key, value in settings.items()]
    lines += [f"NodeName={node} NodeHostname={node} NodeAddr={ADDRESSES[node]} "
              f"Port={17001 + index} {resources}" for index, node in enumerate(NODES)]
    lines.append("PartitionName=debug Nodes=ALL Default=YES MaxTime=INFINITE State=UP")
    if VIRTUAL:
        lines.append("PartitionName=preemptible Nodes=ALL PriorityTier=0")
    write(SLURM_CONF, "\n".join(lines) + "\n")
    if VIRTUAL:
        write("/etc/slurm/cgroup.conf", "CgroupPlugin=cgroup/v2\nConstrainCores=yes\n"
              "ConstrainDevices=yes\nConstrainRAMSpace=yes\n")
        write("/etc/slurm/gres.conf", "Name=gpu File=/dev/card[0-1]\n")
    elif cgroups:
        write("/etc/slurm/cgroup.conf", "CgroupPlugin=cgroup/v1\nConstrainRAMSpace=yes\n")
    elif slurm_release() >= (24, 5):  # from then on, slurmd sets up cgroups even if none is used
        write("/etc/slurm/cgroup.conf", "CgroupPlugin=disabled\n")
    _owned_directory(Path(SLURM["StateSaveLocation"]), "slurm")


def _write_containers() -> None:
    address = REGISTRY.removeprefix("localhost") if VIRTUAL else REGISTRY
    write(REGISTRY_CONF, f"""\
version: 0.1
log: {{level: error}}
storage:
  filesystem: {{rootdirectory: /var/lib/registry}}
  delete: {{enabled: true}}
http: {{addr: "{address}", secret: sandbox}}
""")
    write("/etc/containers/registries.conf",
          f'[[registry]]\nlocation = "{REGISTRY}"\ninsecure = true\n')
