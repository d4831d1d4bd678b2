"""What the tests of launching share."""

import os
import re
import signal

from .harness import wait_until


def stored(cluster, image):
    """Imports the image now, so that a job's output has no lines about that."""
    cluster.run(["brolga", "pull", image])
    return image


def busybox(cluster, **keys):
    """The option for a busybox container that has the test's directory."""
    if "image" not in keys:
        keys["image"] = stored(cluster, cluster.image("busybox"))
    keys["mounts"] = [str(cluster.dir), *keys.get("mounts", [])]
    return f"--environment={cluster.edf(**keys)}"


#: Prints "inside" or "host".
WHERE = "test -e /.brolga && echo inside || echo host"
SHOW_REQUEST = ["sh", "-c", 'printf %s "$SLURM_BROLGA_REQUEST"']


def lines(result):
    return sorted(result.stdout.splitlines())


def reporting_nodes(stderr):
    """The node of each of Brolga's error messages."""
    return sorted(re.findall(r"^brolga: (node\d): error:", stderr, re.MULTILINE))


def appears(path, timeout=30):
    wait_until(path.exists, f"{path} to appear", timeout)


def process(cluster, match):
    """Waits for a process of the users' that `match` accepts."""
    found = []

    def look():
        found[:] = [each for each in cluster.processes() if match(each)]
        return found

    wait_until(look, "the process to start", 30)
    return found[0]


def kill(cluster, match):
    os.kill(process(cluster, match).pid, signal.SIGKILL)


def finish(started, timeout=30):
    """The exit status, stdout and stderr of a background command."""
    stdout, stderr = started.communicate(timeout=timeout)
    return started.returncode, stdout, stderr


def only_job(cluster):
    return cluster.run(["squeue", "--noheader", "--format=%A"]).stdout.split()[0]
