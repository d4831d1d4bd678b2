"""Real ELF libraries, device nodes and features that stand in for a site's, for tests of hooks."""

import os
import re
import shutil
import stat
import subprocess
import tempfile
from pathlib import Path
from typing import Any, Optional

from tests.support import oci

from .harness import Argv, Cluster, toml
from .sandbox.linux import AnyPath

Done = subprocess.CompletedProcess[str]


def library(path: Path, says: str, *options: object, soname: str = "", source: str = "",
            compiler: str = "gcc") -> Path:
    """A library whose `who` returns `says`, which is C if it starts with "=".

    Its SONAME is its name up to the major version, and is a link beside it.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    stem, _, version = path.name.partition(".so")
    soname = soname or f"{stem}.so{'.'.join(version.split('.')[:2])}"
    value = says[1:] if says.startswith("=") else f'"{says}"'
    subprocess.run([compiler, "-shared", "-fPIC", "-xc", "-", "-xnone", f"-Wl,-soname,{soname}",
                    "-Wl,--no-as-needed", *map(str, options), "-o", path], check=True, text=True,
                   input=f"{source}\nconst char* who(void) {{ return {value}; }}\n")
    if soname != path.name and not (path.parent / soname).is_symlink():
        (path.parent / soname).symlink_to(path.name)
    return path


class Site:
    """A test's view of the host's software, and of an image that it composes."""

    def __init__(self, cluster: Cluster):
        self.cluster = cluster
        self.lib = cluster.dir / "host/lib"
        #: What is put here becomes the image's top layer.
        self.root = cluster.dir / "root"
        self.root.mkdir()

    def feature(self, name: str, **keys: object) -> None:
        self.cluster.replace_file(f"/etc/brolga/features.d/{name}.toml", "".join(
            f"{key} = {toml(value)}\n" for key, value in keys.items()))

    def directory(self, path: AnyPath) -> Path:
        """One at a fixed place in the sandbox, which is removed afterwards."""
        path = Path(path)
        top = next(each for each in reversed([path, *path.parents]) if not each.exists())
        path.mkdir(parents=True)
        self.cluster.callback(shutil.rmtree, top)
        return path

    def devices(self, *paths: str) -> None:
        for path in map(Path, paths):
            if not path.parent.exists():
                self.directory(path.parent)
            # Slurm's device cgroup tells GPUs apart by NVIDIA's numbers.
            gpu = re.fullmatch(r"nvidia(\d+)", path.name)
            os.mknod(path, stat.S_IFCHR,
                     os.makedev(195, int(gpu[1])) if gpu else os.stat("/dev/null").st_rdev)
            path.chmod(0o666)
            self.cluster.callback(path.unlink)

    def image(self, base: str = "glibc", **config: Any) -> str:
        if not config and not any(self.root.iterdir()):
            return self.cluster.image(base)
        image = self.cluster.load_image(base).extend(oci.layer(self.root), **config)
        return self.cluster.push(image, Path(tempfile.mkdtemp(dir=self.cluster.dir)).name)

    def edf(self, image: str, *features: str, annotations: Optional[dict[str, str]] = None,
            **keys: Any) -> Path:
        switches = {f"{name}.enabled": "true" for name in features}
        return self.cluster.edf(image=image, annotations=switches | (annotations or {}), **keys)

    def _run(self, argv: Argv, **how: Any) -> Done:
        """Leaves the lines about importing the image out of stderr."""
        done = self.cluster.run(argv, **how)
        done.stderr = re.sub(r"(?m)^brolga: (import|waiting for|localhost:).*\n", "", done.stderr)
        return done

    def run(self, edf: Path, *command: object, **how: Any) -> Done:
        return self._run(["brolga", "run", edf, "--", *command], node="node1", **how)

    def output(self, edf: Path, *command: object, **how: Any) -> list[str]:
        return self.run(edf, *command, **how).stdout.split("\n")[:-1]

    def failure(self, edf: Path, *command: object, **how: Any) -> str:
        done = self.run(edf, *(command or ["true"]), check=False, **how)
        assert done.returncode != 0, done.stdout
        return done.stderr

    def srun(self, edf: Path, *words: object, **how: Any) -> Done:
        return self._run(["srun", f"--environment={edf}", *words], **how)
