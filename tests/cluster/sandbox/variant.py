"""The ways in which a sandbox can differ from the usual one."""

import os
import shutil
import stat
from dataclasses import dataclass
from pathlib import Path

from . import filesystem, linux
from .layout import STATE, SandboxError


@dataclass(frozen=True)
class Variant:
    cgroups: bool = False  # Slurm's cgroup plugins
    installed: bool = False  # the host's installed Brolga and its configuration, not the build
    runc: bool = False  # crun is taken away
    podman: str = ""  # a prefix whose Podman, conmon and runc stand in for the host's

    def check(self) -> None:
        if self.podman and not Path(self.podman, "bin/podman").exists():
            raise SandboxError(f"there is no {self.podman}/bin/podman")
        if self.runc and not (shutil.which("runc") or self._programs().get("runc")):
            raise SandboxError("runc is not installed")

    def replace_programs(self, root: Path) -> None:
        """In /usr/bin, where Podman looks first, so that no configuration has to know."""
        if not self.runc and not self.podman:
            return
        changes = STATE / "programs"
        linux.mount_new("tmpfs", changes, "mode=755")
        if self.runc:
            os.mknod(changes / "crun", stat.S_IFCHR, 0)  # an overlay's whiteout
        for name, program in self._programs().items():
            (changes / name).symlink_to(program)
        if self.podman:
            linux.bind(self.podman, filesystem.inside(root, self.podman), read_only=True)
            self._replace_libseccomp(root)
        linux.mount_new("overlay", root / "usr/bin", f"lowerdir={changes}:/usr/bin")

    def _replace_libseccomp(self, root: Path) -> None:
        """For a build's RUN step Podman starts a copy of itself, which misses PREFIX/lib."""
        own = Path(self.podman, "lib/libseccomp.so.2")
        if own.exists():
            for library in Path("/usr/lib").glob(f"*/{own.name}"):
                linux.bind(own, filesystem.inside(root, library.resolve()), read_only=True)

    def _programs(self) -> dict[str, Path]:
        offered = {name: Path(self.podman, "bin", name) for name in ("podman", "conmon", "runc")}
        return {name: path for name, path in offered.items() if self.podman and path.exists()}
