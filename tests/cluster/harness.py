"""What a test or benchmark does to the sandbox, from inside it. All of it is undone at the end."""

import fcntl
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
import termios
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable, Mapping, Optional, Sequence, Union

from tests.support import oci

from .sandbox import daemons, leftovers, lifecycle, linux, machines, registry
from .sandbox.layout import (CONTROL, GUESTS, LOGIN, PATIENCE, PLUGSTACK, REGISTRY, SCRATCH,
                             SLURM_CONF, SandboxError)
from .sandbox.linux import wait_until
from .sandbox.vm import remote
from .terminal import Terminal

Argv = Sequence[object]
Variables = Mapping[str, object]  # None unsets


@dataclass
class Job:
    id: str
    state: str
    exit_code: int
    output: str  # stdout and stderr


def toml(value: object) -> str:
    """A Python value as a TOML one."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{toml(key)} = {toml(each)}" for key, each in value.items()) + "}"
    if isinstance(value, (list, tuple)):
        return "[" + ", ".join(map(toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False, default=str)


class Cluster:
    def __init__(self, name: str):
        if not CONTROL.exists():
            raise SandboxError("this must run inside the sandbox: use ./dev cluster test")
        #: Shared by all machines, open to both users, and where commands start.
        self.dir = Path(tempfile.mkdtemp(prefix=re.sub(r"\W", "_", name)[:30] + "-", dir=SCRATCH))
        self.dir.chmod(0o777)
        #: Added to the environment of every command.
        self.env: dict[str, object] = {}
        self._before = leftovers.survey()
        self._undo = ExitStack()

    def callback(self, undo: Callable[..., object], *args: Any, **kwargs: Any) -> None:
        """Has `undo` called at the end, before anything that was registered earlier."""
        self._undo.callback(undo, *args, **kwargs)

    def close(self) -> None:
        self._undo.close()

    # Commands

    def start(self, argv: Argv, *, user: str = "bob", node: str = LOGIN,
              env: Optional[Variables] = None, cwd: Optional[Path] = None,
              **popen: Any) -> "subprocess.Popen[str]":
        """In the background, in its own session, with three pipes unless `popen` says otherwise."""
        def prepare() -> None:
            if os.isatty(0):
                fcntl.ioctl(0, termios.TIOCSCTTY, 0)
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            if node not in GUESTS:
                machines.become(user, node, cwd or self.dir)

        variables: dict[str, object] = {"PWD": cwd or self.dir}
        variables.update(machines.environment(user, node))
        variables.update({**self.env, **(env or {})})
        given = {name: str(value) for name, value in variables.items() if value is not None}
        if node in GUESTS:
            argv, given = remote.command(node, argv, user, given, cwd or self.dir), {}
        defaults: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        defaults.update(encoding="utf-8", errors="replace")
        process = subprocess.Popen([str(word) for word in argv], preexec_fn=prepare, env=given,
                                   start_new_session=True, **(defaults | popen))
        self.callback(_end, process)
        return process

    def run(self, argv: Argv, *, stdin: str = "", timeout: float = 120, check: bool = True,
            **how: Any) -> "subprocess.CompletedProcess[str]":
        """To its end; `how` is for `start`. Unless `check` is false, it must succeed."""
        process = self.start(argv, **how)
        command = shlex.join(map(str, argv))
        timeout *= PATIENCE
        try:
            stdout, stderr = process.communicate(stdin, timeout)
        except subprocess.TimeoutExpired as late:
            raise AssertionError(f"{command}: still running after {timeout} s\n"
                                 f"{late.stdout!r}\n{late.stderr!r}") from None
        if check and process.returncode != 0:
            raise AssertionError(f"{command}: status {process.returncode}\n{stdout}{stderr}")
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def terminal(self, argv: Argv, env: Optional[Variables] = None, **how: Any) -> Terminal:
        master, slave = os.openpty()
        self.callback(os.close, master)
        termios.tcsetwinsize(slave, (24, 80))
        shutil.chown(os.ttyname(slave), how.get("user", "bob"))
        process = self.start(argv, env={"TERM": "xterm", **(env or {})}, stdin=slave, stdout=slave,
                             stderr=slave, **how)
        os.close(slave)
        return Terminal(process, master)

    # Batch jobs

    def submit(self, script: str, *options: object, **how: Any) -> str:
        """Returns the job's id. A script without `#!` is for /bin/sh."""
        text = script if script.startswith("#!") else f"#!/bin/sh\n{script}\n"
        submitted = self.run(["sbatch", "--parsable", f"--output={self.dir}/slurm-%j.out",
                              *options], stdin=text, **how)
        return submitted.stdout.strip()

    def wait(self, job: str, timeout: float = 120) -> Job:
        def field(name: str) -> str:
            shown = daemons.ask("scontrol", "show", "job", job)
            return str(re.findall(rf"\b{name}=(\w+)", shown)[0])

        wait_until(lambda: not daemons.ask("squeue", "--noheader", f"--jobs={job}"),
                   f"job {job}", timeout)
        output = self.dir / f"slurm-{job}.out"
        return Job(job, field("JobState"), int(field("ExitCode")),
                   output.read_text(errors="replace") if output.exists() else "")

    def sbatch(self, script: str, *options: object, **how: Any) -> Job:
        return self.wait(self.submit(script, *options, **how))

    def wait_for_idle(self) -> None:
        """Slurm goes on ending a job for a moment after srun has returned."""
        daemons.wait_for_no_jobs()

    # Files and images

    def write(self, name: Union[str, Path], text: str, mode: int = 0o644) -> Path:
        path = self.dir / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(mode)
        return path

    def mkdir(self, name: str, user: str = "bob", mode: int = 0o755) -> Path:
        path = self.dir / name
        path.mkdir(parents=True)
        path.chmod(mode)
        shutil.chown(path, user, user)
        return path

    def edf(self, text: str = "", name: str = "env.toml", **keys: object) -> Path:
        """Such as `edf(image=reference, env={"A": "b"})`; the text follows the keys."""
        return self.write(name, "".join(f"{key} = {toml(value)}\n"
                                        for key, value in keys.items()) + text)

    def image(self, name: str) -> str:
        """The reference of a recipe's image, which is built and pushed if need be."""
        return registry.provide(name)

    def load_image(self, name: str) -> oci.Image:
        """A recipe's image, to `extend` and `push`."""
        return oci.Image.from_layout(lifecycle.provide_image(name))

    def push(self, image: oci.Image, tag: str = "latest") -> str:
        """To a repository of this test's own. Returns the reference."""
        repository = re.sub("[^a-z0-9]+", "-", self.dir.name.lower()).strip("-")
        return image.push(f"{REGISTRY}/{repository}:{tag}")

    def registry_requests(self) -> list[str]:
        """All since the sandbox came up; compare two lists."""
        return registry.requests()

    # Configuration

    def replace_file(self, path: linux.AnyPath, text: str, mode: int = 0o644) -> None:
        """Writes a file of the sandbox's, such as one in /etc, for all machines."""
        file = Path(path)
        self.callback(remote.publish, file)
        if file.exists():
            self.callback(file.chmod, file.stat().st_mode)
            self.callback(file.write_bytes, file.read_bytes())
        else:
            file.parent.mkdir(parents=True, exist_ok=True)
            self.callback(file.unlink, missing_ok=True)
        file.write_text(text)
        file.chmod(mode)
        remote.publish(file)

    def cover(self, path: linux.AnyPath, source: linux.AnyPath, node: str) -> None:
        """Mounts `source` over an existing file or directory, on one node alone."""
        self.run(["mount", "--no-mtab", "--bind", source, path], user="root", node=node)
        self._before.add(f"{node}: mount {os.path.realpath(path)}")
        self.callback(self.run, ["umount", "--no-mtab", "--lazy", path], user="root", node=node)

    def site(self, text: str, name: str = "test.toml") -> Path:
        """Adds site configuration."""
        path = Path("/etc/brolga/brolga.d", name)
        self.replace_file(path, text)
        return path

    def slurm_conf(self, **settings: object) -> None:
        """Changes or adds settings, ends all jobs and restarts Slurm."""
        kept = [line for line in SLURM_CONF.read_text().splitlines()
                if line.split("=")[0] not in settings]
        self.callback(daemons.restart_slurm)
        self.replace_file(SLURM_CONF, "\n".join(
            [*kept, *(f"{key}={value}" for key, value in settings.items()), ""]))
        self.callback(daemons.end_jobs)
        daemons.restart_slurm()

    def plugstack(self, text: str, node: Optional[str] = None) -> None:
        """Replaces plugstack.conf on one node or everywhere, and restarts the slurmds concerned."""
        def restart() -> None:
            daemons.restart_node(node) if node else daemons.restart_slurm()

        self.callback(restart)
        if node:
            self.cover(PLUGSTACK, self.write(f"plugstack-{node}.conf", text), node)
        else:
            self.replace_file(PLUGSTACK, text)
        self.callback(daemons.end_jobs)
        restart()

    # The nodes' health

    def processes(self, name: Optional[str] = None) -> list[leftovers.Process]:
        """The users' processes and the slurmstepds, or those of them with this name."""
        return [each for each in leftovers.processes() if name in (None, each.name)]

    def assert_in_service(self) -> None:
        states = daemons.node_states()
        assert not _out_of_service(states), f"a node is out of service: {states}"

    def assert_clean(self, timeout: float = 15) -> None:
        """No node is drained, and no process, mount or local file is left that this test caused."""
        left: list[str] = []

        def is_clean() -> bool:
            left[:] = sorted(leftovers.survey() - self._before)
            return not left

        deadline = time.monotonic() + timeout * PATIENCE
        while not is_clean() and time.monotonic() < deadline:
            time.sleep(2 if GUESTS else 0.05)
        assert not left, "left behind:\n" + "\n".join(left)
        self.assert_in_service()

    def reset(self) -> None:
        """Ends all jobs and resumes drained nodes, so that one failure does not cause the next."""
        daemons.end_jobs()
        for node in _out_of_service(daemons.node_states()):
            daemons.ask("scontrol", "update", f"NodeName={node}", "State=RESUME")


def _out_of_service(states: Mapping[str, str]) -> list[str]:
    return [node for node, state in states.items() if state.startswith(("drain", "down", "fail"))]


def _end(process: "subprocess.Popen[str]") -> None:
    with process:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
