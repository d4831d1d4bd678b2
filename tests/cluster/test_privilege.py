"""Root does nothing on a user's word, and users cannot reach each other's containers."""

import os
import re
import subprocess

from .sandbox.layout import BUILD, PLUGIN
from .steps import SHOW_REQUEST, appears, busybox, finish, process


def test_the_plugin_exports_only_spank_symbols():
    listing = subprocess.run(["nm", "-D", "--defined-only", PLUGIN], capture_output=True, text=True,
                             check=True).stdout
    names = {line.split()[-1] for line in listing.splitlines()}
    assert {name for name in names if not name.startswith("slurm_spank_")} == {
        "plugin_name", "plugin_type", "plugin_version", "spank_plugin_version"}
    assert "slurm_spank_task_init" in names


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

    calls = [line.split(maxsplit=1) for line in trace.read_text().splitlines()]
    unprivileged = {pid for pid, call in calls if re.match(r"set(re|res)?uid\(42002", call)}
    for _ in range(10):
        for pid, call in calls:
            child = re.search(r"(clone|fork).* = (\d+)", call)
            if child and pid in unprivileged:
                unprivileged.add(child[2])
    touching = {pid for pid, call in calls if "chosen-by-user" in call}
    assert touching and touching <= unprivileged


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
                                              "SLURM_BROLGA_SAVE": secret / "image.sqsh"})
    assert "Permission denied" in step.stderr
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
    job = next(iter(addresses)).split("/")[2]
    listed = cluster.run([BUILD / "libexec/brolga/brolga-helper", "list", job], user="alice",
                         node="node1")
    assert listed.stdout == ""

    step.stdin.write("\n")
    assert finish(step)[0] == 0
