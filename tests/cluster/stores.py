"""What the tests of sources, registries and the store share."""

import json
import os
import random
import subprocess
import time
from pathlib import Path
from typing import Any, Optional

from tests.support import oci
from tests.support.proxy import Proxy

from .harness import Cluster
from .sandbox.layout import PROJECT, REGISTRY, SCRATCH


def noise(size: int, seed: object = 0) -> bytes:
    return random.Random(str(seed)).randbytes(size)


def image_saying(text: str, size: int = 0, **config: Any) -> oci.Image:
    """One layer, with the text in /says and perhaps `size` bytes of ballast."""
    return oci.Image([oci.layer({"says": text, "ballast": noise(size, text)})], **config)


def read_member(image_file: object, name: str = "says") -> str:
    return subprocess.run(["unsquashfs", "-cat", str(image_file), name], check=True, text=True,
                          stdout=subprocess.PIPE).stdout


def preload(name: str, prefix: str, settings: dict[str, object]) -> dict[str, object]:
    source = PROJECT / f"tests/support/{name}.c"
    library = SCRATCH / f"{name}-{source.stat().st_mtime_ns}.so"
    if not library.exists():
        subprocess.run(["gcc", "-shared", "-fPIC", "-O1", source, "-o", library], check=True)
    return {"LD_PRELOAD": library,
            **{f"{prefix}_{key.upper()}": value for key, value in settings.items()}}


def faults(**settings: object) -> dict[str, object]:
    """The variables that load tests/support/faults.c with these settings."""
    return preload("faults", "FAULT", settings)


def timing(**settings: object) -> dict[str, object]:
    """The same for tests/support/timing.c."""
    return preload("timing", "TIMING", settings)


def wait_until_stopped(process: "subprocess.Popen[str]") -> None:
    assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])


class Stores:
    """Gives bob an empty store and home of this test's own, and runs brolga on them."""

    def __init__(self, cluster: Cluster):
        self.cluster = cluster
        self.home = cluster.mkdir("home")
        self.path = self.home / "store"
        self.root = self.path / "brolga-v1"
        cluster.env.update(HOME=self.home, EDF_IMAGESTORE=self.path)

    def brolga(self, *words: object, **how: Any) -> "subprocess.CompletedProcess[str]":
        return self.cluster.run(["brolga", *words], **how)

    def refused(self, *words: object, **how: Any) -> str:
        """The message of a command that must fail with status 1."""
        done = self.brolga(*words, check=False, **how)
        assert done.returncode == 1, done
        return done.stderr

    def images(self, *words: object, **how: Any) -> list[dict[str, Any]]:
        return list(json.loads(self.brolga("images", "--json", *words, **how).stdout))

    def names(self, *words: object, **how: Any) -> list[str]:
        return sorted(name for image in self.images(*words, **how) for name in image["names"])

    def inspect(self, name: object, *words: object, **how: Any) -> dict[str, Any]:
        return dict(json.loads(self.brolga("inspect", name, *words, **how).stdout)[0])

    def says(self, name: object, *words: object, **how: Any) -> str:
        return read_member(self.inspect(name, *words, **how)["path"])

    def files(self, store: Optional[Path] = None) -> list[Path]:
        return sorted(path for path in (store or self.path).rglob("*") if path.is_file())

    def age(self, days: float, pattern: str = "*", store: Optional[Path] = None) -> None:
        """Makes files look as if they were last touched so long ago."""
        then = time.time() - days * 86400
        for path in (store or self.path).rglob(pattern):
            os.utime(path, (then, then))

    def removed(self, *words: object, **how: Any) -> list[str]:
        """The digests of the images that a `gc` or `rmi` removes."""
        report = json.loads(self.brolga(*words, "--json", **how).stdout)
        return [each["digest"] for each in report if each["removed"]]

    def configure(self, name: str, text: str) -> Path:
        """Writes a file in the home directory."""
        return self.cluster.write(self.home / name, text)

    def proxy(self) -> Proxy:
        made = Proxy(REGISTRY)
        self.cluster.callback(made.close)
        return made

    def behind(self, proxy: Proxy, image: oci.Image, tag: str = "latest") -> str:
        """Pushes an image, and gives its name by way of the proxy."""
        return self.cluster.push(image, tag).replace(REGISTRY, proxy.host)
