"""Running the steps of a configuration."""

import shlex
import subprocess

from tests.cluster.sandbox.layout import PROJECT
from tests.support.images import BuildError


class Unavailable(Exception):
    """This machine lacks something that the configuration needs."""


def show_and_run(*argv: object) -> None:
    words = [str(word) for word in argv]
    print(f"$ {shlex.join(words)}", flush=True)
    if subprocess.run(words, cwd=PROJECT, stdin=subprocess.DEVNULL).returncode != 0:
        raise BuildError(shlex.join(words))
