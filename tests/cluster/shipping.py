"""For the tests of packages and upgrades: the products, and clean machines to try them on."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

from .harness import Cluster
from .sandbox import daemons, filesystem, lifecycle, linux, machines
from .sandbox.layout import (BUILD, CONTROL, LOGIN, LOGS, NODES, REGISTRY, SLURM_CONF, USERS,
                             SandboxError)

#: The clean cluster's login machine.
HEAD = "head"
KEPT_FROM_MACHINE = ("/proc", "/sys", "/dev", "/run", "/tmp", "/var/spool", "/home", "/scratch",
                     str(LOGS))
#: For registries.conf.d.
STAND_IN_FOR_DOCKER_HUB = (
    f'[[registry]]\nprefix = "docker.io/library"\nlocation = "{REGISTRY}"\ninsecure = true\n')


@cache
def package(kind: str, release: str = "") -> Path:
    """The build tree as a "deb" or an "rpm"; with `release`, as a later one."""
    directory = BUILD / "test-packages" / (kind + release)
    variable = {"deb": "CPACK_DEBIAN_PACKAGE_RELEASE", "rpm": "CPACK_RPM_PACKAGE_RELEASE"}[kind]
    shutil.rmtree(directory, ignore_errors=True)
    lifecycle.on_host(["cpack", "--config", BUILD / "CPackConfig.cmake", "-G", kind.upper(),
                       "-B", directory, *(["-D", f"{variable}={release}"] if release else [])])
    made, = directory.glob(f"*.{kind}")
    return made


def installation_of(revision: str) -> Path:
    """A commit, built from a clone that is gone. The first call takes as long as a whole build."""
    return Path(lifecycle.on_host([sys.executable, "-B", "-m", "tests.support.releases",
                                   revision]).strip())


class CleanCluster:
    """Moves both nodes, and a login machine called HEAD, into a Debian that has only Slurm."""

    def __init__(self, cluster: Cluster):
        self._cluster = cluster
        self.root = Path(tempfile.mkdtemp(prefix="clean-", dir="/var/lib"))
        cluster.callback(self.root.rmdir)
        linux.mount_new("tmpfs", self.root, "mode=755")
        cluster.callback(subprocess.run, ["umount", "--no-mtab", "--lazy", self.root], check=True)
        # That image's first layer is debootstrap's minimal system.
        with cluster.load_image("mpi").layers[0].blob.open() as archive:
            subprocess.run(["tar", "-xz", "--numeric-owner", "-C", self.root], stdin=archive,
                           check=True)
        self._configure()
        self._move(HEAD, LOGIN)
        self.administer("apt-get", "update")
        self.administer("apt-get", "install", "slurmd", "slurm-client")
        shutil.copy(SLURM_CONF, self.path(SLURM_CONF))
        cluster.callback(daemons.restart_slurm)
        for node in NODES:
            self._move(node, node)
        cluster.callback(cluster.reset)
        daemons.restart_slurm()

    def path(self, path: linux.AnyPath) -> Path:
        return filesystem.inside(self.root, path)

    def run(self, argv: list[object], **how: Any) -> "subprocess.CompletedProcess[str]":
        """As `cluster.run`, on HEAD."""
        return self._cluster.run(argv, node=HEAD, **how)

    def administer(self, *argv: object) -> str:
        """Runs a command as root, with the host's network for apt."""
        network = lifecycle.HOST_NAMESPACES["net"]
        done = subprocess.run(
            ["nsenter", f"--mount=/proc/{machines.holder(HEAD)}/ns/mnt",
             f"--net=/proc/1/fd/{network}", "env", "-C", str(self._cluster.dir),
             "DEBIAN_FRONTEND=noninteractive", *map(str, argv)], env=lifecycle.host_variables(),
            stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        assert done.returncode == 0, done.stdout
        return done.stdout

    def _configure(self) -> None:
        for name in ("/etc/resolv.conf", "/etc/hosts"):
            self.path(name).write_text(lifecycle.on_host(["cat", name]))
        # Recommended packages would hide a missing dependency.
        self.path("/etc/apt/apt.conf.d/00test").write_text(
            lifecycle.on_host(["apt-config", "dump", "Acquire::http", "Acquire::https"])
            + 'APT::Install-Recommends "false";\nAPT::Get::Assume-Yes "true";\n')
        self.path("/usr/sbin/policy-rc.d").write_text("#!/bin/sh\nexit 101\n")
        self.path("/usr/sbin/policy-rc.d").chmod(0o755)
        (LOGS / "apt").mkdir(exist_ok=True)
        for name, wanted in (("/etc/passwd", tuple(USERS)), ("/etc/group", tuple(USERS)),
                             ("/etc/hosts", ("127",))):
            with self.path(name).open("a") as file:
                file.writelines(line for line in Path(name).read_text().splitlines(keepends=True)
                                if line.startswith(wanted))

    def _move(self, name: str, model: str) -> None:
        """Gives the machine a new holder, which has the model's devices and local directories."""
        record = CONTROL / f"{name}.pid"
        if record.exists():
            self._cluster.callback(record.write_text, record.read_text())
        else:
            self._cluster.callback(record.unlink)
        pid = os.fork()
        if pid == 0:
            try:
                linux.setns(machines.holder(model), linux.NEWNS | linux.NEWUTS)
                linux.unshare(linux.NEWNS)
                linux.mount("", "/", flags=linux.REC | linux.SLAVE)
                linux.bind(self.root, self.root)
                for path in KEPT_FROM_MACHINE:
                    linux.bind(path, self.path(path))
                linux.pivot_root(self.root)
                linux.mount("", "/", flags=linux.REC | linux.SHARED)
                record.write_text(str(os.posix_spawnp("sleep", ["sleep", "infinity"], os.environ)))
                os._exit(0)
            finally:
                os._exit(1)
        if os.waitpid(pid, 0)[1] != 0:
            raise SandboxError(f"cannot move {name} into {self.root}")
        self._cluster.callback(linux.end_process, machines.holder(name), signal.SIGKILL)
