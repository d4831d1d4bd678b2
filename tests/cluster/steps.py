"""What the tests of launching share."""

import re
import subprocess
from pathlib import Path
from typing import Any, Callable

from .harness import Cluster
from .sandbox import machines
from .sandbox.layout import BUILD, PATIENCE, SLURM_CONF
from .sandbox.leftovers import Process
from .sandbox.linux import wait_until
from .stand_ins import Site

#: Prints "inside" or "host".
WHERE = "test -e /.brolga && echo inside || echo host"
#: For a shell in an image with ldconfig: where a package would put its libraries.
BESIDE_LIBC = "$(dirname $(ldconfig -p | grep -o '/.*/libc.so.6'))"
SHOW_REQUEST = ["sh", "-c", 'printf %s "$SLURM_BROLGA_REQUEST"']


def stored(cluster: Cluster, image: str) -> str:
    """Imports the image now, so that a job's output has no lines about that."""
    cluster.run(["brolga", "pull", image])
    return image


def busybox(cluster: Cluster, **keys: Any) -> str:
    """The option for a busybox container that has the test's directory."""
    if "image" not in keys:
        keys["image"] = stored(cluster, cluster.image("busybox"))
    keys["mounts"] = [str(cluster.dir), *keys.get("mounts", [])]
    return f"--environment={cluster.edf(**keys)}"


def load_installation(cluster: Cluster) -> Path:
    """Installs the build in the test's directory, and has Slurm load that. Gives the prefix."""
    prefix = cluster.dir / "prefix"
    subprocess.run(["cmake", "--install", BUILD, "--prefix", prefix], check=True)
    cluster.plugstack(f"required {prefix}/lib/slurm/spank_brolga.so\n")
    return prefix


def lines(result: "subprocess.CompletedProcess[str]") -> list[str]:
    return sorted(result.stdout.splitlines())


def reporting_nodes(stderr: str) -> list[str]:
    """The node of each of Brolga's error messages."""
    return sorted(re.findall(r"^brolga: (node\d): error:", stderr, re.MULTILINE))


def appears(path: Path) -> None:
    wait_until(path.exists, f"{path} to appear", 45)


def process(cluster: Cluster, match: Callable[[Process], bool]) -> Process:
    """Waits for a process of the users' that `match` accepts."""
    found: list[Process] = []

    def look() -> bool:
        found[:] = filter(match, cluster.processes())
        return bool(found)

    wait_until(look, "the process to start", 45)
    return found[0]


def kill(cluster: Cluster, match: Callable[[Process], bool]) -> None:
    victim = process(cluster, match)
    machines.kill(victim.machine, victim.pid)


def finish(started: "subprocess.Popen[str]", timeout: float = 60) -> tuple[int, str, str]:
    """The exit status, stdout and stderr of a background command."""
    stdout, stderr = started.communicate(timeout=timeout * PATIENCE)
    return started.returncode, stdout, stderr


def only_job(cluster: Cluster) -> str:
    return cluster.run(["squeue", "--noheader", "--format=%A"]).stdout.split()[0]


def fake_gpus(cluster: Cluster) -> None:
    """No GPU is at hand, so Slurm is told that two other devices on each node are GPUs."""
    # Not NVIDIA's, which would need a driver.
    Site(cluster).devices("/dev/dri/renderD128")
    conf = SLURM_CONF.read_text()
    cluster.replace_file("/etc/slurm/gres.conf",
                         "Name=gpu File=/dev/zero\nName=gpu File=/dev/full\n")
    cluster.slurm_conf(GresTypes="gpu")
    cluster.replace_file(SLURM_CONF,
                         re.sub(r"^(NodeName=.*)", r"\1 Gres=gpu:2", conf, flags=re.MULTILINE))
    cluster.slurm_conf(GresTypes="gpu")


def without_kernel_overlay(cluster: Cluster) -> Path:
    """Puts writable layers on ramfs, which has no user attributes, like tmpfs before Linux 6.6."""
    layers = cluster.mkdir("layers")
    cluster.run(["mount", "-n", "-t", "ramfs", "-o", "mode=1777", "ram", layers], user="root")
    cluster.callback(cluster.run, ["umount", "-nl", layers], user="root")
    cluster.site(f'[runtime]\nwritable_dir = "{layers}"\n')
    return layers
