"""An image with enough data for its reads to be remembered, and what steps say that they read."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Optional

from tests.support import oci

from .harness import Cluster
from .stores import noise

UNITS = {"B": 1e-6, "kB": 1e-3, "MB": 1, "GB": 1e3}
SIZE = r"([\d.]+) (B|kB|MB|GB)"
MEGABYTES = {"a": 20, "b": 20}


@dataclass
class Report:
    """One node's, in MB."""
    text: str

    def _size(self, following: str) -> Optional[float]:
        found = re.search(f"{SIZE} {following}", self.text)
        return float(found[1]) * UNITS[found[2]] if found else None

    @property
    def from_store(self) -> float:
        return self._size("from the store") or 0

    @property
    def from_broadcast(self) -> Optional[float]:
        return self._size("from the broadcast")

    @property
    def has_given_up(self) -> bool:
        """Whether it waited for the broadcast until its patience ended."""
        return "gave up" in self.text

    @property
    def read_ahead(self) -> Optional[float]:
        return self._size("was read ahead")

    @property
    def took_over(self) -> bool:
        return "took over" in self.text


def reports(output: str, node: str = r"\w+") -> list[Report]:
    return [Report(text) for text in re.findall(rf"image on {node}: (.*)", output)]


class Reading:
    """The image has the files /a and /b. Bob's store is the test's own."""

    def __init__(self, cluster: Cluster):
        self.cluster = cluster
        self.store = cluster.env["EDF_IMAGESTORE"] = cluster.mkdir("store")
        self.files = {name: noise(size * 10**6, name) for name, size in MEGABYTES.items()}
        self.image = cluster.dir / "data.sqsh"
        self._layout = cluster.load_image("busybox")
        self.replace_image()
        self.option = self.environment()

    def replace_image(self) -> None:
        archive = self.cluster.dir / "data"
        self._layout.extend(oci.layer(self.files, compression="plain")).write_layout(archive)
        self.cluster.run(["brolga", "convert", "--force", f"oci:{archive}", self.image])

    def environment(self, name: str = "env.toml", **switches: str) -> str:
        notes = {f"com.brolga.{key}": value
                 for key, value in {"broadcast": "true", **switches}.items() if value}
        edf = self.cluster.edf(name=name, image=self.image, mounts=[str(self.cluster.dir)],
                               annotations={"com.sarus.perfmon": "true", **notes})
        return f"--environment={edf}"

    def sum(self, name: str) -> str:
        return hashlib.md5(self.files[name]).hexdigest()

    def read(self, name: str, *options: object, **how: Any) -> str:
        """Has each task of a step read the file, and gives the step's stderr."""
        done = self.cluster.run(["srun", self.option, *options, "md5sum", f"/{name}"], **how)
        assert set(done.stdout.split()) == {self.sum(name), f"/{name}"}
        return done.stderr

    def report(self, name: str, *options: object, **how: Any) -> Report:
        only, = reports(self.read(name, *options, **how))
        return only

    def records(self) -> list[Path]:
        return list(self.store.glob("cache-*/*.reads"))
