"""SSH into a step's container, with OpenSSH's client, inside the sandbox's own network."""

import re
import socket
from pathlib import Path

import pytest

from .sandbox.linux import wait_until
from .stand_ins import Site


@pytest.fixture
def site(cluster):
    keys = cluster.mkdir("keys")
    for name in ("mine", "other"):
        cluster.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", keys / name])
    return Site(cluster)


def start(site, *options, **annotations):
    """A step that lasts until its stdin is closed, and its port."""
    annotations["com.hooks.ssh.authorize_ssh_key"] = str(site.cluster.dir / "keys/mine.pub")
    edf = site.edf(site.image("busybox"), "com.hooks.ssh", annotations=annotations, writable=False,
                   env={"NCCL_NET": "AWS Libfabric $(x)"}, mounts=["/home/bob:/home/bob"])
    step = site.cluster.start(["srun", "--overlap", "-w", "node1", f"--environment={edf}", *options,
                               "sh", "-c", "echo mark > /tmp/mark; echo up; cat"])
    assert step.stdout.readline() == "up\n", step.stderr.read()
    notice = next(line for line in step.stderr if "ssh -p" in line)
    return step, re.search(r"ssh -p (\d+) node1.*SHA256:", notice)[1]


def client(program, port, key="mine"):
    return [program, "-F", "none", "-i", f"keys/{key}", *(f"-o{option}" for option in (
        f"Port={port}", "BatchMode=yes", "IdentitiesOnly=yes", "StrictHostKeyChecking=no",
        "UserKnownHostsFile=/dev/null", "LogLevel=ERROR"))]


def test_ssh(site):
    run = site.cluster.run
    step, port = start(site)
    ssh = [*client("ssh", port), "127.0.0.1"]
    assert run([*ssh, 'id -un; cat /tmp/mark; echo "$NCCL_NET" $HOME $SLURMD_NODENAME']).stdout == (
        "bob\nmark\nAWS Libfabric $(x) /home/bob node1\n")
    # With its input left open: a newer Dropbear hangs up the terminal when that ends.
    assert site.cluster.start([*ssh, "-tt", "tty"]).stdout.read().startswith("/dev/pts/")
    run([*client("scp", port), "127.0.0.1:/tmp/mark", "copied"])
    assert (site.cluster.dir / "copied").read_text() == "mark\n"

    for refused in ([*client("ssh", port, "other"), "127.0.0.1"], [*ssh, "-l", "root"]):
        assert "Permission denied (publickey)" in run([*refused, "true"], check=False).stderr

    second, other_port = start(site)
    assert other_port != port
    session = site.cluster.start([*ssh, "echo in; sleep 1000"])
    assert session.stdout.readline() == "in\n"
    for each in (step, second):
        each.communicate("", 30)
    assert session.wait(30) != 0
    site.cluster.assert_clean()


def test_ssh_that_cannot_work_fails_the_step(site):
    def failure(key, **more):
        return site.failure(site.edf(site.image("busybox"), "ssh", annotations={
            "ssh.authorize_ssh_key": str(site.cluster.dir / key), **more}))

    assert "cannot read a public key" in failure("absent")
    assert "is a private key" in failure("keys/mine")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        assert f"cannot listen on port {port}" in failure("keys/mine.pub", **{"ssh.port": port})


def test_nothing_listens_unless_asked(site):
    edf = site.edf(site.image("busybox"), annotations={"ssh.port": "15263"})
    assert site.failure(edf, "nc", "127.0.0.1", "15263").endswith("Connection refused\n")


def test_a_jobs_containers_share_a_host_key_and_start_sessions_in_the_workdir(site):
    cluster = site.cluster
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    edf = site.edf(site.image("busybox"), "ssh", workdir="/etc", annotations={
        "ssh.authorize_ssh_key": str(cluster.dir / "keys/mine.pub"), "ssh.port": port})
    job = cluster.submit("srun sh -c 'echo up; sleep 100'", f"--environment={edf}")
    output = cluster.dir / f"slurm-{job}.out"
    wait_until(lambda: output.exists() and re.search("(?m)^up$|error", output.read_text()),
               "the inner step", 45)
    (first, key), (second, same_key) = re.findall(r"ssh -p (\d+) .*(SHA256:\S+)",
                                                  output.read_text())
    assert first == port != second and key == same_key
    for each in (first, second):
        assert cluster.run([*client("ssh", each), "127.0.0.1", "pwd"]).stdout == "/etc\n"
    kept = Path("/home/bob/.local/state/brolga/ssh_host_key")
    assert kept.stat().st_mode & 0o777 == 0o600


def test_an_editor_knows_the_host_key_in_any_later_job(site):
    cluster = site.cluster
    home = cluster.env["HOME"] = cluster.mkdir("home")
    server = cluster.mkdir("home/.editor-server")
    cluster.write("home/.ssh/authorized_keys", (cluster.dir / "keys/mine.pub").read_text())
    image = site.image("busybox")
    # As editors do: a script through stdin starts a server, which a forwarded port then reaches.
    script = ("echo $SLURMD_NODENAME >> /server/index.html\n"
              "httpd -p 127.0.0.1:15264 -h /server\n")
    for node, checking, options, variables, page in (
            ("node1", "accept-new", [], {}, "node1\n"),
            ("node2", "yes", [], {"HOME": "/tmp"}, "node1\nnode2\n"),
            ("node1", "yes", ["--container-remap-root"], {}, "node1\nnode2\nnode1\n")):
        edf = site.edf(image, "ssh", mounts=[f"{server}:/server"], env=variables)
        step = cluster.start(["srun", "-w", node, f"--environment={edf}", *options, "cat"])
        notice = next(line for line in step.stderr if "ssh -p" in line or "error" in line)
        assert "ssh -p" in notice
        ssh = ["ssh", f"-oStrictHostKeyChecking={checking}", "-oHostKeyAlias=brolga-container",
               f"-oUserKnownHostsFile={home}/known_hosts",
               *client("ssh", re.search(r"-p (\d+)", notice)[1])[1:]]
        cluster.run([*ssh, "-T", "127.0.0.1", "sh"], stdin=script)
        forwarded = cluster.start([*ssh, "-W", "127.0.0.1:15264", "127.0.0.1"])
        forwarded.stdin.write("GET / HTTP/1.0\r\n\r\n")
        forwarded.stdin.flush()
        assert forwarded.stdout.read().endswith("\n\n" + page)
        step.communicate("", 30)
        cluster.assert_clean()
