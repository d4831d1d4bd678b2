"""A stand-in for a parallel filesystem, which delays each operation and counts them."""

import os
import resource
import subprocess
import tempfile
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Iterator

from tests.cluster.harness import Cluster
from tests.cluster.sandbox import machines
from tests.cluster.sandbox.layout import LOGIN
from tests.cluster.sandbox.linux import wait_until

# Requests carry up to 1 MiB, like those of NFS. Clients of such filesystems read far ahead.
READ_AHEAD_KIB = 4096


@dataclass
class Counts:
    operations: Counter[str]
    bytes_read: int

    @property
    def total(self) -> int:
        return sum(self.operations.values())

    @property
    def metadata(self) -> int:
        return self.total - self.operations["read"] - self.operations["write"]


class Meter:
    def __init__(self, log: IO[str]):
        self._log = log

    def take(self) -> Counts:
        """What has been served since the last call."""
        lines = [line.split() for line in self._log.readlines()]
        return Counts(Counter(name for name, _ in lines), sum(int(size) for _, size in lines))


@contextmanager
def slowed(cluster: Cluster, directory: Path, node: str = LOGIN, milliseconds: float = 1,
           shared_mb_per_second: int = 0) -> Iterator[Meter]:
    """Covers `directory` with a slow view of itself, whose caches start cold.

    A mount on the login node shows on every machine, and they share its caches. To count what each
    node costs, slow the directory on each. All views that have a bandwidth share it.
    """
    program = cluster.dir / ".slow_filesystem"
    if not program.exists():
        flags = subprocess.check_output(["pkgconf", "--cflags", "--libs", "fuse3"], text=True)
        subprocess.run(["gcc", "-O2", Path(__file__).with_suffix(".c"), *flags.split(), "-o",
                        program], check=True)
    link = cluster.dir / ".link"
    if not link.exists():
        link.write_bytes(bytes(8))
    cap = [shared_mb_per_second, link] if shared_mb_per_second else []
    seen_there = directory if node == LOGIN else machines.path_on(node, directory)
    uncovered = directory.stat().st_dev
    with tempfile.NamedTemporaryFile("r") as log, open(log.name, "a") as output:
        server = cluster.start([program, directory, int(milliseconds * 1000), *cap], user="root",
                               node=node, stdout=output, stderr=None)
        # It holds a descriptor for every file that any task has open or mapped.
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.prlimit(server.pid, resource.RLIMIT_NOFILE, (most, most))
        wait_until(lambda: seen_there.stat().st_dev != uncovered, "the slow filesystem")
        try:
            device = seen_there.stat().st_dev
            Path(f"/sys/class/bdi/{os.major(device)}:{os.minor(device)}/read_ahead_kb").write_text(
                str(READ_AHEAD_KIB))
            meter = Meter(log)
            meter.take()
            yield meter
        finally:
            cluster.run(["umount", "--no-mtab", "--lazy", directory], user="root", node=node)
            server.kill()
            server.wait()
