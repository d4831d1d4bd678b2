"""One image's files, in each of the forms in which a step can read them."""

import os
import shutil
import subprocess
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Iterator, Optional

from tests.cluster.harness import Argv

from . import peers
from .harness import Bench, Contender, Sample

LOCAL = "Local disk"
PERSONAL = "Brolga, job's first step"
LATER = "Brolga, later step"
SQUASHFUSE = "Brolga, with squashfuse"
UNCOMPRESSED = "Brolga, on Enroot's file"
ENROOT = "Enroot with squashfuse"
APPTAINER = "Apptainer"
APPTAINER_UNCOMPRESSED = "Apptainer, on Enroot's file"

PYTHON = "/usr/bin/python3"
PYNAMIC = [PYTHON, "/opt/pynamic/driver.py"]
#: Small enough for the sandbox's memory to hold it once for each of 32 nodes.
QUARTER = [*PYNAMIC, "124"]
TORCH = [PYTHON, "-c", "import torch; print(torch.__version__)"]
SCIPY = [PYTHON, "-c", "import numpy, scipy.integrate, scipy.linalg, scipy.optimize, "
         "scipy.signal, scipy.sparse, scipy.stats; print(scipy.__version__)"]


def note_formats(bench: Bench) -> None:
    bench.note("The peers' files come from mksquashfs, with the peers' compressors: Enroot's has "
               "its data uncompressed, as by default, and Apptainer's is gzip, at level 1.")


class Forms:
    """Each is made when it is first needed."""

    def __init__(self, bench: Bench, name: str):
        self._bench = bench
        self.reference = bench.image(name)
        self.dir = bench.mkdir(name, "root")
        self.store = bench.mkdir(f"{name}/personal", mode=0o700)
        self.variables = {"EDF_IMAGESTORE": self.store}
        bench.run(["brolga", "pull", self.reference], env=self.variables, timeout=900)
        self.file, = self.store.rglob("*.sqsh")

    @cached_property
    def tree(self) -> Path:
        tree = self.dir / "tree"
        subprocess.run(["unsquashfs", "-quiet", "-no-progress", "-dest", tree, self.file],
                       check=True)
        # What Enroot's import adds, and what Apptainer mounts on.
        for name, text in {"environment": "PATH=/usr/bin\n", "rc": 'exec "$@"\n', "fstab": "",
                           "hosts": "", "resolv.conf": ""}.items():
            (tree / "etc" / name).write_text(text)
        return tree

    @cached_property
    def enroot_file(self) -> Path:
        return self._squashed("enroot", "-comp", "lzo", "-noD")

    @cached_property
    def apptainer_file(self) -> Path:
        return self._squashed("apptainer", "-comp", "gzip", "-Xcompression-level", "1")

    def _squashed(self, name: str, *options: str) -> Path:
        file = self._bench.mkdir(f"{self.dir.name}/{name}") / "image.sqsh"
        subprocess.run(["mksquashfs", self.tree, file, *options, "-all-root", "-quiet",
                        "-no-progress"], check=True)
        return file

    def on_local_disk(self) -> Argv:
        return ["unshare", "--map-root-user", f"--root={self.tree}"]

    def option(self, image: object = None, **keys: Any) -> str:
        """For srun; by default, for the stored image."""
        name = f"{self.dir.name}/{len(os.listdir(self.dir))}.toml"
        return f"--environment={self._bench.edf(name=name, image=image or self.reference, **keys)}"

    def remove(self) -> None:
        shutil.rmtree(self.dir)


class Steps:
    """Times steps of a running job. The image file is in the page cache, but for a job's first step
    nothing that was decompressed is."""

    def __init__(self, bench: Bench, tasks: int):
        self._bench = bench
        self._tasks = tasks
        self._pyxis = peers.find(bench, peers.Pyxis)
        self._site_configuration = bench.site("")
        bench.env["OPENBLAS_NUM_THREADS"] = 1

    @contextmanager
    def _job(self) -> Iterator[str]:
        granted = self._bench.run(["salloc", "--no-shell", "-wnode1", f"-n{self._tasks}"])
        job = granted.stderr.split("Granted job allocation ")[1].split()[0]
        try:
            yield f"--jobid={job}"
        finally:
            self._bench.run(["scancel", job])
            self._bench.wait_for_idle()

    def _step(self, job: str, argv: Argv, **how: Any) -> Sample:
        sample = self._bench.measure(["srun", job, f"-n{self._tasks}", *argv], **how)
        # srun's memory and CPU time say nothing about the step's.
        return Sample(sample.seconds, stdout=sample.stdout)

    def plain(self, argv: Argv, **how: Any) -> Contender:
        def contender() -> Sample:
            with self._job() as job:
                return self._step(job, argv, **how)
        return contender

    @contextmanager
    def _configured(self, text: str) -> Iterator[None]:
        self._site_configuration.write_text(text)
        try:
            yield
        finally:
            self._site_configuration.write_text("")

    def in_one_job(self, argv: Argv, steps: int = 2, **how: Any) -> list[Contender]:
        """A contender for each of a job's steps; the later find the first one's pages."""
        waiting: list[list[Sample]] = [[] for _ in range(steps)]

        def contender(samples: list[Sample]) -> Contender:
            def take() -> Sample:
                if not samples:
                    with self._job() as job:
                        for each in waiting:
                            each.append(self._step(job, argv, **how))
                return samples.pop()
            return take
        return [contender(samples) for samples in waiting]

    def enroot(self, file: Path, command: Argv) -> Optional[Contender]:
        if self._pyxis is None:
            return None
        pyxis = self._pyxis

        def contender() -> Sample:
            with self._job() as job, pyxis.loaded(squashfuse=True):
                return self._step(job, [f"--container-image={file}", *command],
                                  env=pyxis.enroot.FASTEST)
        return contender

    def through_squashfuse(self, contender: Contender) -> Optional[Contender]:
        try:
            program = peers.locate("squashfuse", "bin/squashfuse_ll")
        except peers.Missing:
            return None

        def configured() -> Sample:
            with self._configured(f'[runtime]\nsquashfuse = "{program}"\n'):
                return contender()
        return configured

    def contenders(self, forms: Forms, command: Argv) -> dict[str, Contender]:
        stored = [forms.option(), *command]
        found = {LOCAL: self.plain([*forms.on_local_disk(), *command])}
        found[PERSONAL], found[LATER] = self.in_one_job(stored, env=forms.variables)
        if other := self.through_squashfuse(self.plain(stored, env=forms.variables)):
            found[SQUASHFUSE] = other
        found[UNCOMPRESSED] = self.plain([forms.option(forms.enroot_file), *command])
        if enroot := self.enroot(forms.enroot_file, command):
            found[ENROOT] = enroot
        os.sync()  # so that nobody pays for writing the forms
        return found
