"""What is on a guest that a job may have left."""

import re

from . import remote

PROCESSES = "ps -e -ww --no-headers -o pid:10,uid:10,comm:16,args"
THINGS = """
cut -d ' ' -f 5 /proc/1/mountinfo | sed 's/^/mount /'
find /sys/fs/cgroup -mindepth 1 -type d -printf 'cgroup %p\\n' 2> /dev/null || true
find /tmp /var/tmp /dev/shm /run /var/spool -xdev -mindepth 1 \\
  \\( -path /run/systemd -o -path /run/udev -o -path /run/log -o -name 'systemd-private-*' \\) \\
  -prune -o -printf 'file %p\\n' 2> /dev/null || true
"""
# systemd's units, autofs and NFS come and go by themselves.
SYSTEMS_OWN = re.compile(r"cgroup .*\.(service|socket|mount|slice)$|mount /(shared|run/cred)|"
                         r"file /run/(mount|rpc|nfs|sm-notify|blkid|autofs|needrestart)")


def processes(node: str) -> list[tuple[int, int, str, list[str]]]:
    """Each one's pid, uid, name and arguments, which are split at every space."""
    return [(int(line[:10]), int(line[11:21]), line[22:38].rstrip(), line[39:].split(" "))
            for line in remote.shell(node, PROCESSES).splitlines()]


def things(node: str) -> list[str]:
    """Lines such as "mount /x", "cgroup /x" and "file /x"."""
    return [line for line in remote.shell(node, THINGS).splitlines() if not SYSTEMS_OWN.match(line)]
