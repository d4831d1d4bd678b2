"""What the tests on real nodes share."""

import re
import subprocess
from typing import Any

from tests.support import oci

from ..harness import Cluster
from ..sandbox.layout import USERS
from ..sandbox.vm import remote
from ..stores import Stores, noise

MB = 1 << 20
BROLGAS = {"brolga-helper", "brolga-fuse", "brolga-guest", "podman", "conmon"}


def waiting_step(cluster: Cluster, script: str, *options: object, nodes: int = 1,
                 **how: Any) -> tuple["subprocess.Popen[str]", list[str]]:
    """Gives a step that has run `script` and waits for its input to end, and what it printed."""
    step = cluster.start(["srun", f"-N{nodes}", *options, "sh", "-ec",
                          f"{script}\necho ready; cat"], **how)
    assert step.stdout and step.stderr
    lines: list[str] = []
    while lines.count("ready") < nodes:
        lines.append(step.stdout.readline().removesuffix("\n"))
        assert lines[-1], step.stderr.read()
    return step, [line for line in lines if line != "ready"]


def with_ballast(cluster: Cluster, megabytes: int) -> oci.Image:
    """busybox, and /ballast, which does not compress."""
    return cluster.load_image("busybox").extend(oci.layer({"ballast": noise(megabytes * MB)}))


def job_cgroup(node: str, job: str) -> str:
    return f"/system.slice/{node}_slurmstepd.scope/job_{job}"


def memory_of(node: str, cgroup: str) -> dict[str, int]:
    stat = remote.shell(node, f"cat /sys/fs/cgroup{cgroup}/memory.stat")
    return {name: int(value) for name, value in re.findall(r"(\w+) (\d+)", stat)}


def job_memory(node: str, job: str) -> dict[str, int]:
    return memory_of(node, job_cgroup(node, job))


def assert_all_in_job(node: str, job: str) -> set[str]:
    """No process of a user's or of Brolga's is outside the job's cgroup. Gives those inside."""
    uids = {str(account.uid) for account in USERS.values()}
    listing = remote.shell(node, "ps -e -ww --no-headers -o uid,cgroup:200,comm")
    members = [(name, cgroup)
               for uid, cgroup, name in (line.split(None, 2) for line in listing.splitlines())
               if uid in uids or name in BROLGAS or name.startswith(("brolga", "fuse-"))]
    outside = [each for each in members if f"::{job_cgroup(node, job)}/" not in each[1]]
    assert not outside, outside
    return {name for name, _ in members}


def assert_sound(stores: Stores) -> None:
    """No node is drained or has anything left on it, and the store is whole."""
    stores.cluster.assert_clean()
    stores.brolga("verify")
