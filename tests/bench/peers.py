"""Finds Enroot, Pyxis and Apptainer where they are installed, and sets them up in the sandbox.

A peer is looked for in a prefix of its own, /usr/local/lib/peers/NAME, and then under /usr/local
and /usr. The first keeps a newer squashfuse from replacing the one that the tests meet.
"""

import re
import shlex
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Iterator, Optional, TypeVar

from tests.cluster.harness import Argv, Cluster
from tests.cluster.sandbox import machines
from tests.cluster.sandbox.layout import MACHINES, NODES, PLUGSTACK, SYSTEM_PATH

from .harness import Bench

PREFIXES = Path("/usr/local/lib/peers")
#: Variables for an untimed import of a small enough image: unpacking it on disk is slow.
IN_MEMORY = {"ENROOT_TEMP_PATH": "/tmp", "APPTAINER_TMPDIR": "/tmp"}
Peer = TypeVar("Peer", "Enroot", "Pyxis", "Apptainer")


class Missing(Exception):
    """A peer is not installed."""


def locate(peer: str, *files: str) -> Path:
    for prefix in (PREFIXES / peer, Path("/usr/local"), Path("/usr")):
        for pattern in files:
            for found in prefix.glob(pattern):
                return found
    raise Missing(f"{peer} is not installed in {PREFIXES / peer}, /usr/local or /usr")


def find(bench: Bench, kind: type[Peer]) -> Optional[Peer]:
    """Such as `find(bench, Enroot)`. The report gets its version, or that it was not found."""
    if kind.__name__.lower() in bench.without:
        bench.note(f"Left out, as asked: {kind.__name__}.")
        return None
    try:
        peer = kind(bench)
    except Missing as missing:
        bench.note(f"Left out: {missing}.")
        return None
    bench.note(f"Beside {peer.version}.")
    return peer


def _version(*argv: object) -> str:
    done = subprocess.run([str(word) for word in argv], capture_output=True, text=True)
    found = re.search(r"\d+\.\d+\.\d+", done.stdout + done.stderr)
    return found[0] if found else "(version unknown)"


class Enroot:
    """With the newest squashfuse installed, and its containers in the node's memory."""

    #: Variables for the fastest documented start.
    FASTEST = {"ENROOT_LOGIN_SHELL": "no"}

    def __init__(self, cluster: Cluster):
        installed = locate("enroot", "bin/enroot")
        squashfuse = locate("squashfuse", "bin/squashfuse")
        self._cluster = cluster
        self._state = f"/tmp/enroot-{cluster.dir.name}"
        self.cache = cluster.dir / "enroot-cache"
        # Pyxis passes on neither PATH nor these directories, and enroot.conf is read-only here.
        path = shlex.quote(f"{squashfuse.parent}:{installed.parent}:{SYSTEM_PATH}")
        self.program = cluster.write("enroot-bin/enroot", f"""#!/bin/sh
export PATH={path} ENROOT_ALLOW_HTTP=yes ENROOT_CACHE_PATH={self.cache} \\
  ENROOT_RUNTIME_PATH={self._state}/run ENROOT_DATA_PATH={self._state}/data \\
  ENROOT_TEMP_PATH="${{ENROOT_TEMP_PATH:-/var/tmp}}"
exec {shlex.quote(str(installed))} "$@"
""", 0o755)
        cluster.callback(self.forget)
        version = cluster.run([self.program, "version"]).stdout.strip()
        self.version = f"Enroot {version} with squashfuse {_version(squashfuse)}"
        self.forget()

    def import_command(self, reference: str, output: Path) -> Argv:
        """ENROOT_SQUASH_OPTIONS replaces its default, `-comp lzo -noD`."""
        return [self.program, "import", "--output", output, self.uri(reference)]

    def uri(self, reference: str) -> str:
        """The same blobs under a Docker manifest, by digest.

        Enroot's first request names no format, and the sandbox's registry answers it for no other.
        """
        digest = self._cluster.dir / ".digest"
        repository = re.sub(r"(:[^/]*|@.*)$", "", reference)
        subprocess.run(["skopeo", "copy", "--quiet", "--format=v2s2", f"--digestfile={digest}",
                        f"docker://{reference}", f"docker://{repository}:enroot"], check=True)
        return f"docker://{repository.replace('/', '#', 1)}@{digest.read_text()}"

    def image(self, reference: str, **how: Any) -> Path:
        """Imports, untimed. `how` is for `Cluster.run`."""
        output = self._cluster.dir / f"{reference.rpartition('/')[2]}.enroot.sqsh"
        self._cluster.run(self.import_command(reference, output), timeout=900, **how)
        self.forget()
        return output

    def forget(self) -> None:
        """Removes cached layers and containers: before a cold import, or one as another user."""
        for path in (self.cache, *(machines.path_on(name, self._state) for name in MACHINES)):
            shutil.rmtree(path, ignore_errors=True)


class Pyxis:
    def __init__(self, cluster: Cluster):
        self.plugin = locate("pyxis", "lib*/slurm/spank_pyxis.so", "lib/*/slurm/spank_pyxis.so")
        self.enroot = Enroot(cluster)
        version = re.search(rb"pyxis: version v([\d.]+)", self.plugin.read_bytes())
        self.version = f"Pyxis {version[1].decode() if version else ''} on {self.enroot.version}"
        self._runtime = f"/run/pyxis-{cluster.dir.name}"
        # Pyxis looks for enroot on slurmd's PATH.
        for node in NODES:
            cluster.cover("/usr/local/bin", self.enroot.program.parent, node)
            runtime = machines.path_on(node, self._runtime)
            runtime.mkdir()
            cluster.callback(shutil.rmtree, runtime)

    def line(self, squashfuse: bool = False) -> str:
        """For plugstack.conf."""
        return (f"required {self.plugin} runtime_path={self._runtime}"
                f"{' use_squashfuse=1' if squashfuse else ''}\n")

    @contextmanager
    def loaded(self, squashfuse: bool = False) -> Iterator[None]:
        """In Brolga's place, for the steps that start within the block; Slurm needs no restart."""
        before = PLUGSTACK.read_text()
        PLUGSTACK.write_text(self.line(squashfuse))
        try:
            yield
        finally:
            PLUGSTACK.write_text(before)


class Apptainer:
    """Unprivileged, so it mounts through its own squashfuse."""

    def __init__(self, cluster: Cluster):
        installed = locate("apptainer", "bin/apptainer")
        self._cluster = cluster
        self.version = f"Apptainer {_version(installed, '--version')}"
        self.program: Argv = ["env", f"PATH={installed.parent}:{SYSTEM_PATH}",
                              "TMPDIR=/var/tmp", installed, "--silent"]

    def pull_command(self, reference: str, output: Path, mksquashfs: str = "") -> Argv:
        """With no cache. `mksquashfs` replaces its default compression, gzip."""
        verb = ["build", f"--mksquashfs-args={mksquashfs}"] if mksquashfs else ["pull"]
        return [*self.program, *verb, "--no-https", "--disable-cache", output,
                f"docker://{reference}"]

    def image(self, reference: str, mksquashfs: str = "", **how: Any) -> Path:
        """Pulls, untimed. `how` is for `Cluster.run`."""
        output = self._cluster.dir / f"{reference.rpartition('/')[2]}.sif"
        self._cluster.run(self.pull_command(reference, output, mksquashfs), timeout=900, **how)
        return output

    def exec_command(self, image: Path, *options: object) -> Argv:
        """What goes before the command. With `--sharens`, a node's tasks share one container."""
        return [*self.program, "exec", *options, image]
