"""A save is whole or says that it is not, harms no other file, and adds only the user's work."""

import os
import random
import signal
import stat
import subprocess

import pytest

from tests.support import oci

from .gpu_site import GPU_STEP, GpuSite, stand_in_parts
from .harness import wait_until
from .sandbox import linux
from .steps import appears, busybox, finish, only_job

SAVE = "--container-save=out/app.sqsh"


@pytest.fixture
def out(cluster):
    return cluster.mkdir("out")


def convert(cluster, image, path):
    cluster.run(["brolga", "convert", image, path])
    return cluster.dir / path


def contents(image):
    """Each path's mode, and its bytes or its link's target."""
    root = image.parent.parent / f"unpacked-{random.getrandbits(48)}"
    subprocess.run(["unsquashfs", "-q", "-n", "-d", root, image], check=True)
    return {f"/{path.relative_to(root)}": (
        path.lstat().st_mode,
        os.readlink(path).encode() if path.is_symlink() else path.is_file() and path.read_bytes())
        for path in root.rglob("*") if path.name != ".brolga-image.json"}


def differences(before, after):
    """The new bytes of each path that differs: False for a directory, None if it has gone."""
    old, new = contents(before), contents(after)
    return {path: new[path][1] if path in new else None
            for path in old | new if old.get(path) != new.get(path)}


def made(image):
    return subprocess.run(["unsquashfs", "-cat", image, "made"], capture_output=True, text=True,
                          check=True).stdout


def save(cluster, script, *options, **how):
    return cluster.run(["srun", busybox(cluster), SAVE, *options, "sh", "-c", script], **how)


def restored(cluster, out):
    [changes] = out.glob("*.changes")
    cluster.run(["brolga", "restore", changes, "restored.sqsh"])
    return made(cluster.dir / "restored.sqsh")


def test_a_save_that_fails_fails_its_step_or_job(cluster, out):
    lock = "chmod 500 out"
    step = save(cluster, lock, "-n2", check=False)
    assert step.returncode == 1 and step.stderr.count("the container was not saved") == 1
    out.chmod(0o755)
    job = cluster.sbatch(lock, busybox(cluster), SAVE)
    assert (job.state, job.exit_code) == ("FAILED", 1) and "was not saved" in job.output
    assert os.listdir(out) == []


def test_a_step_that_saves_has_its_commands_status_and_signals(cluster, out):
    assert save(cluster, "exit 7", check=False).returncode == 7
    assert "User defined signal 2" in save(cluster, "kill -USR2 $$", check=False).stderr
    job = cluster.submit("trap 'echo caught' USR1; touch ready; sleep 100 & wait; sleep 0.2",
                         busybox(cluster), SAVE)
    appears(cluster.dir / "ready")
    cluster.run(["scancel", "--batch", "--signal=USR1", job])
    ended = cluster.wait(job)
    assert ended.state == "COMPLETED" and ended.output.count("caught") == 1
    cluster.assert_clean()


def test_only_a_step_that_succeeds_replaces_an_image(cluster, out):
    image = out / "app.sqsh"
    save(cluster, "echo good > /made")
    image.chmod(0o600)
    assert cluster.run(["srun", busybox(cluster), SAVE, "no-such"], check=False).returncode != 0
    assert os.listdir(out) == ["app.sqsh"] and made(image) == "good\n"

    step = save(cluster, "echo half > /made; exit $SLURM_PROCID", "-n2", check=False)
    assert "brolga restore" in step.stderr and made(image) == "good\n"
    assert restored(cluster, out) == "half\n"

    step = save(cluster, "echo other > /made; exit $SLURM_NODEID", "-N2", check=False)
    [aside] = out.glob("app.*[0-9a-f].sqsh")
    assert str(aside) in step.stderr and (made(image), made(aside)) == ("good\n", "other\n")

    for nodes in "12":
        save(cluster, f"echo {nodes} > /made", "-N", nodes)
        assert made(image) == f"{nodes}\n"
    assert [stat.S_IMODE(each.stat().st_mode) for each in out.iterdir()] == [0o600] * 3


def test_under_salloc_a_step_does_not_replace_an_earlier_ones_image(cluster, out):
    convert(cluster, cluster.image("busybox"), "out/app.sqsh")
    cluster.run(["salloc", busybox(cluster), SAVE, "sh", "-c",
                 "srun sh -c 'echo first > /made'; srun sh -c 'echo second > /made'"])
    [second] = out.glob("app.*.1.sqsh")
    assert (made(out / "app.sqsh"), made(second)) == ("first\n", "second\n")


def test_the_elements_of_an_array_do_not_replace_each_others_image(cluster, out):
    job = cluster.run(["sbatch", "--parsable", "--wait", "--array=1-2", busybox(cluster), SAVE,
                       "--wrap=echo $SLURM_ARRAY_TASK_ID > /made"]).stdout.strip()
    assert {image.name: made(image) for image in out.iterdir()} == {
        f"app.{job}_1.sqsh": "1\n", f"app.{job}_2.sqsh": "2\n"}


def test_roots_hidden_files_are_not_saved(cluster, out):
    base = convert(cluster, cluster.image("busybox"), "out/base.sqsh")
    cluster.run(["srun", f"--container-image={base}", "--container-remap-root", SAVE, "sh", "-c",
                 "mkdir -p /root/.ssh; echo a > /root/.ssh/key; echo b > /root/app"])
    saved = differences(base, out / "app.sqsh")
    assert saved["/root/app"] == b"b\n" and "/root/.ssh" not in saved


def test_a_file_that_is_no_image_is_never_replaced(cluster, out):
    step = cluster.start(["srun", busybox(cluster), SAVE, "sh", "-c",
                          "echo kept > /made; echo 1,2 > out/app.sqsh; touch ready; read line"])
    appears(cluster.dir / "ready")
    for slip in (["brolga", "save", only_job(cluster), "out/app.sqsh"],
                 ["sbatch", busybox(cluster), SAVE, "--wrap=true"]):
        refused = cluster.run(slip, check=False)
        assert refused.returncode != 0 and "is not a SquashFS image" in refused.stderr
    step.stdin.write("\n")
    assert finish(step)[0] == 1
    assert (out / "app.sqsh").read_text() == "1,2\n" and restored(cluster, out) == "kept\n"


@pytest.mark.vm
def test_a_replaced_image_keeps_a_name_while_a_job_reads_it(cluster, out):
    image = convert(cluster, cluster.image("busybox"), "out/app.sqsh")
    older = image.stat().st_ino
    reader = cluster.start(["srun", "-wnode2", busybox(cluster, image=image, name="reader.toml"),
                            "sh", "-c", "touch ready; read line"])
    appears(cluster.dir / "ready")
    cluster.run(["srun", "-wnode1", f"--container-image={image}", SAVE, "sh", "-c",
                 "echo new > /made"])
    assert made(image) == "new\n" and older in [each.stat().st_ino for each in out.iterdir()]
    reader.stdin.write("\n")
    assert finish(reader)[0] == 0 and os.listdir(out) == ["app.sqsh"]


@pytest.mark.parametrize("nameless_files", [True, False], ids=["local", "like-nfs"])
def test_a_save_that_is_killed_leaves_the_changes_and_nothing_partial(cluster, out, nameless_files):
    if not nameless_files:
        behind = cluster.mkdir("behind")
        subprocess.run(["fuse-overlayfs", "-o", f"allow_other,lowerdir={cluster.mkdir('lower')},"
                        f"upperdir={behind},workdir={cluster.mkdir('work')}", out], check=True)
        cluster.callback(linux.detach, out)
    base = convert(cluster, cluster.push(cluster.load_image("busybox").extend(
        oci.layer({"large": random.randbytes(40 << 20)}, "zstd"))), "base.sqsh")
    step = cluster.start(["srun", busybox(cluster, image=base), SAVE, "sh", "-c",
                          "echo kept > /made"])
    while not list(out.glob("*.changes")):
        assert step.poll() is None
    supervisor = min(each.pid for each in cluster.processes("brolga-helper"))
    os.kill(supervisor, signal.SIGKILL)
    status, _, stderr = finish(step)
    assert status != 0 and "brolga restore" in stderr
    cluster.wait_for_idle()
    assert [each.suffix for each in out.iterdir()] == [".changes"]
    assert restored(cluster, out) == "kept\n"

    os.utime(base, (0, 0))
    refused = cluster.run(["brolga", "restore", *out.iterdir(), "again.sqsh"], check=False)
    assert refused.returncode != 0 and "--base" in refused.stderr


@pytest.mark.parametrize("path", ["out/app.sqsh", "out/"])
def test_a_save_is_not_taken_for_a_straggler(cluster, out, path):
    """Under --wait it is srun that writes the image, when no task can be waited for any more."""
    base = convert(cluster, cluster.image("busybox"), "base.sqsh")
    trace = cluster.dir / "trace"
    cluster.run(["strace", "-f", "-o", trace, "-etrace=execve", "srun", "-N2", "-W5",
                 busybox(cluster, image=base), f"--container-save={path}",
                 "sh", "-c", "echo new > /made"])
    [image] = out.iterdir()
    assert differences(base.rename(out / "base.sqsh"), image) == {"/made": b"new\n"}
    assert '"restore"' in trace.read_text()


def test_a_step_that_saves_has_its_terminal(cluster, out):
    terminal = cluster.terminal(["srun", "--pty", busybox(cluster), SAVE, "sh"])
    terminal.send("sh -c 'echo $((6*7)); exec /bin/sleep 100'\n")
    terminal.expect("42")
    wait_until(lambda: cluster.processes("sleep"), "the command to start")
    terminal.send("\x03")
    terminal.expect("\\^C")
    terminal.send("echo typed > /made; exit\n")
    assert terminal.wait() == 0 and made(out / "app.sqsh") == "typed\n"


def test_changes_outlast_a_cancellation_that_the_command_ignores(cluster, out):
    job = cluster.submit("trap '' TERM; echo kept > /made; touch ready; sleep 100",
                         busybox(cluster), SAVE)
    appears(cluster.dir / "ready")
    cluster.run(["scancel", job])
    assert "brolga restore" in cluster.wait(job).output
    assert restored(cluster, out) == "kept\n"
    cluster.assert_clean()


def test_srun_fails_if_its_task_outlives_the_grace_time(cluster, out):
    step = cluster.start(["srun", busybox(cluster), SAVE, "sh", "-c",
                          "trap '' TERM; echo kept > /made; touch ready; sleep 100"])
    appears(cluster.dir / "ready")
    cluster.run(["scancel", only_job(cluster)])
    assert finish(step)[0] != 0 and restored(cluster, out) == "kept\n"


def test_a_command_that_ends_well_when_cancelled_replaces_no_image(cluster, out):
    before = convert(cluster, cluster.image("busybox"), "out/app.sqsh").read_bytes()
    job = cluster.submit("trap 'echo last > /made; exit 0' TERM; touch ready; sleep 100 & wait",
                         busybox(cluster), SAVE)
    appears(cluster.dir / "ready")
    cluster.run(["scancel", job])
    cluster.wait(job)
    assert (out / "app.sqsh").read_bytes() == before and restored(cluster, out) == "last\n"


@pytest.mark.parametrize("layer", ["memory", "disk"])
@pytest.mark.vm("6.1", "5.10")
def test_an_image_differs_from_its_base_only_by_the_users_changes(cluster, out, layer):
    if layer == "disk":
        cluster.site("[runtime]\nwritable_dir = '/var/tmp'")
    accounts = "root:x:0:0::/root:/bin/sh\napp:x:42002:42002::/app:/bin/sh\nlast:x:9:9::/:\n"
    base = convert(cluster, cluster.push(cluster.load_image("busybox").extend(oci.layer({
        "etc/passwd": accounts, "usr/bin/srun": oci.program("own"), "tmp/stays": "a",
        "tmp/goes": "b", "opt/tree/old": "c", "opt/becomes-file/inner": "d", "opt/mode": "e",
        "opt/moved": "f"}))), "out/base.sqsh")
    step = cluster.run(["srun", busybox(cluster, image=base), SAVE, "sh", "-ec", """
        mkdir -p ~/.cache; echo secret | tee ~/.cache/token /tmp/x /var/tmp/x $TMPDIR/x
        rm /tmp/goes; cd /opt; rm -r tree becomes-file; mkdir tree empty; echo new > tree/new
        echo file > becomes-file; chmod 600 mode; mv moved there; ln -s there link
        echo 'added:x:7:7::/:' >> /etc/passwd"""], env={"TMPDIR": "/var/scratch"})
    assert "files in the home are not saved" in step.stderr
    assert differences(base, out / "app.sqsh") == {
        "/tmp/goes": None, "/opt/tree/old": None, "/opt/tree/new": b"new\n", "/opt/empty": False,
        "/opt/becomes-file": b"file\n", "/opt/becomes-file/inner": None, "/opt/mode": b"e",
        "/opt/moved": None, "/opt/there": b"f", "/opt/link": b"there",
        "/etc/passwd": f"{accounts}added:x:7:7::/:\n".encode()}


def test_a_later_steps_mount_points_are_not_saved(cluster, out):
    base = convert(cluster, cluster.image("busybox"), "out/base.sqsh")
    job = cluster.sbatch(f"""set -e
srun --container-image={base} --container-name=c sh -c 'echo new > /made'
srun --container-name=c --container-mounts={out}:/a/b/c,{out}:/a/d,{base}:/etc/file true
brolga save --name c $SLURM_JOB_ID out/app.sqsh""")
    assert job.state == "COMPLETED", job.output
    assert differences(base, out / "app.sqsh") == {"/made": b"new\n"}
    assert sorted(os.listdir(out)) == ["app.sqsh", "base.sqsh"]


def test_a_gpus_driver_leaves_no_trace(cluster, out):
    site = GpuSite(cluster, stand_in_parts())
    site.install_driver(550)
    site.write_cdi()
    base = convert(cluster, site.gpu_image("ngc"), "out/base.sqsh")
    cluster.run(["srun", f"--container-image={base}", SAVE, "sh", "-ec",
                 "test -s /usr/bin/nvidia-smi; ls /etc/ld.so.conf.d/00-nvcr*; echo new > /made"],
                env=GPU_STEP)
    assert differences(base, out / "app.sqsh") == {"/made": b"new\n"}
