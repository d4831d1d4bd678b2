"""Runs a command that may start AArch64 programs: python3 -m ...foreign EMULATOR CMD...

The rule that gives them to qemu-user holds only in a new user namespace, so the host does not
change. That needs Linux 6.7.
"""

import os
import sys
from pathlib import Path
from typing import NoReturn

from .. import linux

RULES = Path("/proc/sys/fs/binfmt_misc")
# The start of an ELF header, for a program or a shared object of machine 183, and its mask.
MAGIC = r"\x7fELF\x02\x01\x01" + r"\x00" * 9 + r"\x02\x00\xb7\x00"
MASK = r"\xff" * 7 + r"\x00" + r"\xff" * 8 + r"\xfe\xff\xff\xff"


def enter_user_namespace() -> None:
    """Every account keeps its id, which only a process outside can allow."""
    entered, announce = os.pipe()
    if (outside := os.fork()) == 0:
        os.close(announce)
        if os.read(entered, 1):
            for name in ("uid_map", "gid_map"):
                Path(f"/proc/{os.getppid()}/{name}").write_text("0 0 65536")
        os._exit(0)
    linux.unshare(linux.NEWUSER | linux.NEWNS)
    os.write(announce, b".")
    os.waitpid(outside, 0)


def main(emulator: str, *argv: str) -> NoReturn:
    enter_user_namespace()
    linux.mount_new("binfmt_misc", RULES)
    # With F, the emulator is opened now, and so serves in a chroot too.
    (RULES / "register").write_text(f":aarch64:M::{MAGIC}:{MASK}:{emulator}:F")
    linux.execute(list(argv), dict(os.environ))


if __name__ == "__main__":
    main(*sys.argv[1:])
