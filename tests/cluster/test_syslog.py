"""The line that each launch logs, on a socket of the test's own."""

import re
import shlex
import socket
from contextlib import suppress

import pytest

from .pods import manifest, script
from .steps import busybox


def logger(cluster, kind=socket.SOCK_DGRAM):
    path = cluster.dir / "log"
    listener = socket.socket(socket.AF_UNIX, kind)
    cluster.callback(listener.close)
    listener.bind(str(path))
    listener.settimeout(20)
    path.chmod(0o666)
    cluster.site(f"[runtime]\nsyslog_socket = '{path}'")
    return listener


def fields(connection, priority=14):
    line = re.fullmatch(rf"<{priority}>brolga\[\d+\]: (.*?)\0?", connection.recv(8192).decode())
    return dict(word.split("=", 1) for word in shlex.split(line[1]))


def test_one_line_for_each_node(cluster):
    log = logger(cluster)
    option = busybox(cluster, annotations={"pytorch.enabled": "true"})
    job, digest = cluster.run(["srun", "-N2", "-n4", "-A", "physics", option, "sh", "-c",
                               "echo $SLURM_JOB_ID $BROLGA_IMAGE_DIGEST"]).stdout.split()[:2]
    found = sorted((fields(log) for _ in range(2)), key=lambda each: each["node"])
    for node, line in zip(("node1", "node2"), found):
        assert line.items() >= {"launch": "started", "user": "bob", "job": job, "step": "0",
                                "node": node, "digest": digest, "features": "pytorch",
                                "account": "physics", "nodes": "2",
                                "edf": option.removeprefix("--environment=")}.items()
        assert all(0 < float(line[f"{phase}_ms"]) < float(line["total_ms"])
                   for phase in ("mount", "podman"))
    cluster.run(["srun", "true"])
    log.setblocking(False)
    with pytest.raises(BlockingIOError):
        log.recv(1)


def test_a_failed_pod_on_a_stream_socket(cluster):
    log = logger(cluster, socket.SOCK_STREAM)
    log.listen()
    pod = manifest(cluster, init=[script("fetch", "echo private; false")])
    cluster.run(["srun", f"--environment={pod}", "true"], check=False)
    with log.accept()[0] as connection:
        line = fields(connection, priority=12)
    assert (line["launch"], line["pod"]) == ("failed", f"fetch@{line['digest']}")
    assert '"fetch" failed with status 1' in line["error"] and "private" not in line["error"]


def test_a_logger_that_is_behind_holds_nothing_up(cluster):
    log = logger(cluster)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as other, suppress(BlockingIOError):
        other.setblocking(False)
        while True:
            other.sendto(b"noise", log.getsockname())
    step = cluster.run(["srun", busybox(cluster), "echo", "ran"])
    assert (step.stdout, step.stderr) == ("ran\n", "")
    cluster.assert_clean()
