"""A command on a pseudo-terminal, driven as a person would."""

import os
import re
import select
import subprocess
import time


class Terminal:
    def __init__(self, process: "subprocess.Popen[str]", master: int):
        self.process = process
        self.master = master
        self.output = ""
        self._matched = 0

    def send(self, keys: str) -> None:
        """Ctrl-C is "\\x03", Ctrl-D is "\\x04"."""
        os.write(self.master, keys.encode())

    def expect(self, pattern: str, timeout: float = 60) -> re.Match[str]:
        """Reads until the pattern appears after the previous match."""
        deadline = time.monotonic() + timeout
        while not (match := re.compile(pattern).search(self.output, self._matched)):
            assert self._read(deadline), f"no {pattern!r} on the terminal:\n{self.output}"
        self._matched = match.end()
        return match

    def wait(self, timeout: float = 60) -> int:
        """Reads the rest of the output, and returns the exit status."""
        deadline = time.monotonic() + timeout
        while self._read(deadline):
            pass
        return self.process.wait(max(deadline - time.monotonic(), 1))

    def _read(self, deadline: float) -> bool:
        if not select.select([self.master], [], [], max(deadline - time.monotonic(), 0))[0]:
            return False
        try:
            chunk = os.read(self.master, 65536)
        except OSError:  # the other side is closed
            return False
        self.output += chunk.decode(errors="replace")
        return bool(chunk)
