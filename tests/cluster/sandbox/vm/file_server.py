"""The login machine's NFS server. It is NFS-Ganesha, so the host's kernel needs no nfsd."""

import os
import signal
from contextlib import contextmanager
from pathlib import Path
from typing import Iterator

from .. import configuration, daemons, linux
from ..layout import CONTROL, LOGIN_ADDRESS, LOGS, SCRATCH

#: The nodes find it through autofs.
SHARED = Path("/shared")
EXPORTS = (SCRATCH, Path("/home"), SHARED)

CONFIGURATION = "/etc/ganesha/ganesha.conf"
PID_FILE = CONTROL / "ganesha.pid"
PORT = 2049
# The login machine changes the files behind the server's back, so the server caches nothing.
SETTINGS = """\
NFS_CORE_PARAM { Protocols = 3, 4; Enable_RQUOTA = false; }
NFSv4 { Graceless = true; Only_Numeric_Owners = true; RecoveryRoot = /var/lib/nfs; }
NFS_KRB5 { Active_krb5 = false; }
MDCACHE { Dir_Chunk = 0; }
EXPORT_DEFAULTS { Access_Type = RW; Squash = root_squash; Anonymous_Uid = 65534;
                  Anonymous_Gid = 65534; SecType = sys; Attr_Expiration_Time = 0; }
"""


def start() -> None:
    for directory in (str(SHARED), "/var/lib/nfs/sm", "/var/lib/nfs/sm.bak", "/run/rpcbind"):
        Path(directory).mkdir(parents=True)
    configuration.write(CONFIGURATION, SETTINGS + "".join(
        f"EXPORT {{ Export_Id = {number}; Path = {path}; Pseudo = {path};"
        " FSAL { Name = VFS; } }\n" for number, path in enumerate(EXPORTS, 1)))
    # Version 3 needs these two, for mounts and for locks.
    daemons.start(["rpcbind", "-f"], "nfs.log")
    linux.wait_until(lambda: daemons.listens(111), "rpcbind")
    daemons.start(["rpc.statd", "--foreground", "--no-notify"], "nfs.log")
    daemons.start(["ganesha.nfsd", "-F", "-f", CONFIGURATION, "-p", str(PID_FILE),
                   "-L", str(LOGS / "nfs.log")], "nfs.log")
    linux.wait_until(lambda: daemons.listens(PORT, LOGIN_ADDRESS), "the NFS server")


@contextmanager
def stopped() -> Iterator[None]:
    """No request is answered until the block ends."""
    pid = int(PID_FILE.read_text())
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)
