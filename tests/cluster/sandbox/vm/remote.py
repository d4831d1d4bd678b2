"""Commands on the guests, over SSH from the login machine."""

import pwd
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Callable, Iterable, Mapping, Sequence, TypeVar

from ..layout import CONTROL, GUESTS, SandboxError
from ..linux import AnyPath

KEY = CONTROL / "ssh-key"
# Each guest is new, and nobody else is on its network.
SSH = ["ssh", "-F/dev/null", f"-i{KEY}", *(f"-o{option}" for option in (
    f"ControlPath={CONTROL}/ssh-%h", "BatchMode=yes", "StrictHostKeyChecking=no",
    "UserKnownHostsFile=/dev/null", "LogLevel=ERROR", "KexAlgorithms=curve25519-sha256"))]

Result = TypeVar("Result")


def command(node: str, argv: Sequence[object], user: str, variables: Mapping[str, str],
            cwd: AnyPath, terminal: bool = False) -> list[str]:
    """What root runs here to have `argv` run there, with no login session."""
    account = pwd.getpwnam(user)
    words = ["exec", "setpriv", f"--reuid={account.pw_uid}", f"--regid={account.pw_gid}",
             "--init-groups", "env", "-i", "-C", cwd,
             *(f"{name}={value}" for name, value in variables.items()), *argv]
    return [*SSH, *(["-t"] if terminal else []), node, shlex.join(map(str, words))]


def shell(node: str, script: str, stdin: bytes = b"") -> str:
    """Runs a script as root, and returns its output. It must succeed."""
    done = subprocess.run([*SSH, node, f"set -e\n{script}"], input=stdin, capture_output=True,
                          timeout=600)
    if done.returncode != 0:
        said = (done.stdout + done.stderr).decode(errors="replace")
        raise SandboxError(f"on {node}, this failed:\n{script}\n{said}")
    return done.stdout.decode(errors="replace")


def on_each(action: Callable[[str], Result], nodes: Iterable[str] = GUESTS) -> list[Result]:
    """All at once."""
    with ThreadPoolExecutor() as pool:
        return list(pool.map(action, nodes))


def publish(path: Path) -> None:
    """Makes the guests' file at this path the same as ours, which may be absent."""
    name = shlex.quote(str(path))
    if path.exists():
        script = f"install -D -m {path.stat().st_mode & 0o7777:o} /dev/stdin {name}"
        on_each(lambda node: shell(node, script, path.read_bytes()))
    else:
        on_each(lambda node: shell(node, f"rm -f {name}"))
