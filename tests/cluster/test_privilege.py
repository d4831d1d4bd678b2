"""Root does nothing on a user's word, and users cannot reach each other's containers."""

import os
import re
import signal
import subprocess
from pathlib import Path

from .sandbox.layout import BUILD, PLUGIN
from .sandbox.linux import wait_until
from .steps import SHOW_REQUEST, appears, busybox, finish, process

SQUAT = """
import select, socket, sys
listeners = [socket.create_server("\\0" + each, family=socket.AF_UNIX) for each in sys.argv[1:]]
print("listening", flush=True)
while True:
    for listener in select.select(listeners, [], [])[0]:
        listener.accept()[0].close()
        print("asked", flush=True)
"""
FLOOD = """
import socket, sys
count = 0
while True:
    with socket.socket(socket.AF_UNIX) as each:
        each.connect("\\0" + sys.argv[1])
    if (count := count + 1) == 100:
        print("flooding", flush=True)
"""


def test_the_plugin_exports_only_spank_symbols():
    listing = subprocess.run(["nm", "-D", "--defined-only", PLUGIN], capture_output=True, text=True,
                             check=True).stdout
    names = {line.split()[-1] for line in listing.splitlines()}
    assert {name for name in names if not name.startswith("slurm_spank_")} == {
        "plugin_name", "plugin_type", "plugin_version", "spank_plugin_version"}
    assert "slurm_spank_task_init" in names


def callers_of(text, trace):
    """For each call in an strace log that mentions `text`, whether bob's id had been taken by then,
    for good, by that process or by an ancestor before its fork."""
    calls = [line.split(maxsplit=1) for line in trace.splitlines()]
    dropped, born, forking = {}, {}, {}
    for at, (pid, call) in enumerate(calls):
        if re.match(r"set(uid\(42002|reuid\(42002, 42002|resuid\(42002, 42002, 42002)", call):
            dropped.setdefault(pid, at)
        if re.match(r"(clone3?|v?fork)\(", call):
            forking[pid] = at
        if child := re.match(r"(?:<... )?(?:clone|v?fork).* = (\d+)", call):
            born[child[1]] = pid, forking[pid]

    def is_bob(pid, at):
        return dropped.get(pid, at) < at or (pid in born and is_bob(*born[pid]))

    return [is_bob(pid, at) for at, (pid, call) in enumerate(calls) if text in call]


def test_a_call_before_the_drop_counts_as_roots():
    assert callers_of("mine", """1 open("mine")
1 clone() = 2
1 setuid(42002) = 0
2 open("mine")
1 clone() = 3
3 open("mine")""") == [False, False, True]


def test_root_touches_no_path_that_the_user_names(cluster):
    chosen = cluster.mkdir("chosen-by-user")
    cluster.run(["brolga", "convert", cluster.image("busybox"), chosen / "image.sqsh"])
    edf = cluster.edf(name="chosen-by-user/env.toml", image=chosen / "image.sqsh",
                      mounts=[f"{chosen}:/chosen-by-user"], workdir="/chosen-by-user")
    slurmd = next(int(pid) for pid in os.listdir("/proc") if pid.isdigit() and
                  re.search(r"slurmd\0.*node1", open(f"/proc/{pid}/cmdline").read()))
    trace = cluster.dir / "trace"
    tracer = cluster.start(["strace", "-f", "-s200", "-o", trace, "-p", slurmd, "-e",
                            "trace=%file,%process,setuid,setreuid,setresuid"], user="root")
    assert "attached" in tracer.stderr.readline()
    cluster.run(["srun", "-wnode1", f"--environment={edf}", f"--container-save={chosen}/out.sqsh",
                 "true"], env={"EDF_IMAGESTORE": chosen, "BROLGA_CONFIG_DIR": chosen})
    cluster.wait_for_idle()
    tracer.terminate()
    finish(tracer)

    touching = callers_of("chosen-by-user", trace.read_text())
    assert touching and all(touching)


def test_paths_that_only_root_could_use_are_refused(cluster):
    secret = cluster.mkdir("secret", user="root", mode=0o700)
    cluster.run(["brolga", "convert", cluster.image("busybox"), "image.sqsh"])
    (secret / "image.sqsh").write_bytes((cluster.dir / "image.sqsh").read_bytes())
    (secret / "data").mkdir()
    public = cluster.mkdir("public")
    (public / "data").mkdir()
    os.link(cluster.dir / "image.sqsh", public / "image.sqsh")

    # Requests that passed the checks at submission, then edited by hand.
    for keys in ({"image": public / "image.sqsh"}, {"mounts": [f"{public}/data:/data"]}):
        request = cluster.run(["srun", busybox(cluster, **keys), *SHOW_REQUEST]).stdout.rstrip("\n")
        step = cluster.run(["srun", "echo", "ran"], check=False,
                           env={"SLURM_BROLGA_REQUEST": request.replace("/public/", "/secret/")})
        assert step.returncode != 0 and step.stdout == "" and "secret" in step.stderr
    step = cluster.run(["srun", "true"], env={"SLURM_BROLGA_REQUEST": request,
                                              "SLURM_BROLGA_SAVE": secret / "image.sqsh"},
                       check=False)
    assert step.returncode != 0 and "Permission denied" in step.stderr
    assert sorted(os.listdir(secret)) == ["data", "image.sqsh"]


def test_another_user_cannot_reach_a_container(cluster):
    step = cluster.start(["srun", "-wnode1", busybox(cluster), "--environment-name=mine",
                          "sh", "-c", "touch ready; read line; cat /etc/passwd > /dev/null"])
    appears(cluster.dir / "ready")
    anchor = process(cluster, lambda each: each.argv[-1] == "anchor" and len(each.argv) == 2).pid
    for attempt in (["nsenter", "--preserve-credentials", "-U", "-m", "-t", anchor, "true"],
                    ["ls", f"/proc/{anchor}/root/.brolga/host.sock"], ["kill", anchor]):
        assert cluster.run(attempt, user="alice", node="node1", check=False).returncode != 0

    addresses = set(re.findall(r"@(brolga/42002/\S+)", open("/proc/net/unix").read()))
    assert len(addresses) >= 2
    listen = ("import socket, sys; s = socket.socket(socket.AF_UNIX); s.settimeout(10); "
              "s.connect('\\0' + sys.argv[1]); print(len(s.recv(100)))")
    for address in addresses:
        heard = cluster.run(["/usr/bin/python3", "-c", listen, address], user="alice", node="node1")
        assert heard.stdout == "0\n"

    # Nor can she pass for bob: she listens on an older address of each kind, and is told nothing.
    job = next(iter(addresses)).split("/")[2]
    squatter = cluster.start(["/usr/bin/python3", "-c", SQUAT, *(
        re.sub(r"/[0-9a-f]{21}/", f"/{0:021}/", each) for each in addresses)],
        user="alice", node="node1")
    assert squatter.stdout.readline() == "listening\n"
    listed = cluster.run([BUILD / "libexec/brolga/brolga-helper", "list", job], node="node1")
    assert [line.split("\t")[3] for line in listed.stdout.splitlines()] == ["mine"]
    assert squatter.stdout.readline() == "asked\n"

    step.stdin.write("\n")
    assert finish(step)[0] == 0


def supervisor_of_step(cluster):
    return min(each.pid for each in cluster.processes("brolga-helper"))


def test_another_user_cannot_starve_a_supervisor(cluster):
    step = cluster.start(["srun", "-wnode1", busybox(cluster), "sh", "-c",
                          "touch ready; read line; squeue --version"])
    appears(cluster.dir / "ready")
    [address] = set(re.findall(r"@(brolga/42002/\S+)", open("/proc/net/unix").read()))
    # Slowed down, the supervisor never catches up, however few CPUs there are to flood it from.
    tracer = cluster.start(["strace", "-o/dev/null", "-einject=accept4:delay_exit=50000", "-p",
                            supervisor_of_step(cluster)], user="root")
    assert "attached" in tracer.stderr.readline()
    flood = cluster.start(["/usr/bin/python3", "-c", FLOOD, address], user="alice", node="node1")
    assert flood.stdout.readline() == "flooding\n"
    step.stdin.write("\n")
    status, stdout, _ = finish(step, 30)
    assert status == 0 and stdout.startswith("slurm")


def test_root_does_not_wait_for_whoever_gets_a_dead_helpers_pid(cluster):
    step = cluster.start(["srun", "-wnode1", busybox(cluster), "--container-save=out.sqsh",
                          "sh", "-c", "touch ready; read line"])
    appears(cluster.dir / "ready")
    helper = supervisor_of_step(cluster)
    os.kill(helper, signal.SIGKILL)

    def take_its_pid():
        Path("/proc/sys/kernel/ns_last_pid").write_text(str(helper - 1))
        other = subprocess.Popen(["sleep", "100"])
        cluster.callback(other.wait)
        cluster.callback(other.kill)
        return other.pid == helper

    wait_until(take_its_pid, "the pid to be free")
    step.stdin.write("\n")
    assert finish(step, 30)[0] != 0
