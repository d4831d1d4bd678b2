"""Times `podman run --rootfs ROOT echo` with the settings that Brolga gives it, but no Brolga.

It is started as `unshare -Urm python3 bare_podman.py ROOT UID GID`, and prints the seconds until
the container's first output and until Podman's end.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

STATE = "/mnt"
CONFIGURATION = """\
[containers]
pids_limit = 0
keyring = false
label = false
http_proxy = false
default_sysctls = []
[engine]
cgroup_manager = "cgroupfs"
events_logger = "none"
lock_type = "file"
"""


def main(root: str, uid: str, gid: str) -> None:
    for directory in filter(os.path.exists, (STATE, "/sys/fs/cgroup/unified")):
        subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=700", "tmpfs", directory], check=True)
    Path(STATE, "run").mkdir()
    Path(STATE, "containers.conf").write_text(CONFIGURATION)
    argv = ["podman", f"--root={STATE}/storage", f"--runroot={STATE}/state",
            f"--tmpdir={STATE}/libpod", "--storage-driver=vfs", "run", f"--uidmap={uid}:0:1",
            f"--gidmap={gid}:0:1", f"--user={uid}:{gid}", "--passwd=false", "--cgroups=no-conmon",
            *(f"--{name}=host" for name in ("cgroupns", "network", "pid", "ipc", "uts")),
            "--security-opt=seccomp=unconfined", "--security-opt=unmask=ALL",
            "--volume=/dev:/dev:rslave", "--log-driver=none", "--sig-proxy=false",
            "--systemd=false", "--rootfs", root, "/bin/echo"]
    variables = {"PATH": os.environ["PATH"], "HOME": STATE, "TMPDIR": STATE,
                 "XDG_RUNTIME_DIR": f"{STATE}/run", "CONTAINERS_CONF": f"{STATE}/containers.conf",
                 "_CONTAINERS_USERNS_CONFIGURED": "done", "_CONTAINERS_ROOTLESS_UID": uid,
                 "_CONTAINERS_ROOTLESS_GID": gid, "GOGC": "1000", "GOMAXPROCS": "2"}
    start = time.monotonic()
    with subprocess.Popen(argv, env=variables, stdout=subprocess.PIPE) as podman:
        assert podman.stdout and podman.stdout.read(1) == b"\n", "the container did not start"
        running = time.monotonic()
    assert podman.returncode == 0
    print(running - start, time.monotonic() - start)


if __name__ == "__main__":
    main(*sys.argv[1:])
