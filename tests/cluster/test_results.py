"""What a step writes arrives, or fails, or is kept; and what is read-only stays so."""

import re
import shutil
import tarfile
from pathlib import Path

import pytest

from tests.support import oci

from .pods import manifest, script
from .sandbox.layout import PROJECT_GID
from .steps import appears, finish, stored


@pytest.fixture
def home(cluster):
    cluster.env.update(HOME=cluster.mkdir("home"), SCRATCH=cluster.mkdir("scratch"),
                       EDF_IMAGESTORE="/scratch/bob/.edf_imagestore", BROLGA_HISTORY_DIR="none")
    return cluster.env["HOME"]


@pytest.fixture
def work(cluster, home):
    """A directory to submit from, with a script that writes result.txt."""
    directory = cluster.mkdir("work")
    cluster.write("work/train.sh", "#!/bin/sh\necho trained > result.txt\n", 0o755)
    return directory


def plain(cluster, **keys):
    keys.setdefault("image", cluster.image("busybox"))
    return cluster.edf(**{**keys, "image": stored(cluster, keys["image"])})


def image_with(cluster, files, **config):
    return cluster.push(cluster.load_image("busybox").extend(oci.layer(files), **config))


def srun(cluster, edf, command, *options, **how):
    return cluster.run(["srun", f"--environment={edf}", *options, "sh", "-c", command], **how)


def kept(output):
    """The contents of the one archive that the output names."""
    (path,) = set(re.findall(r"kept in (\S+)", output))
    assert Path(path).stat().st_mode & 0o777 == 0o600
    with tarfile.open(path) as archive:
        return {"/" + member.name: archive.extractfile(member).read().decode()
                for member in archive}


def mount_tmpfs(cluster, path, options="mode=1777"):
    cluster.run(["mount", "-n", "-t", "tmpfs", "-o", options, "data", path], user="root",
                node="node1")
    cluster.callback(cluster.run, ["umount", "-nl", path], user="root", node="node1")


@pytest.mark.parametrize("way", ["srun", "sbatch", "run", "pyxis", "named", "pod", "read-only"])
def test_results_stay(cluster, home, work, way):
    edf = plain(cluster, writable=way != "read-only")
    command = ("sh train.sh && mkdir -p $SCRATCH/run1 ~/.cache ~/__pycache__ && "
               "echo model > $SCRATCH/run1/model.pt && echo state > ~/ckpt.pt && "
               "touch ~/.cache/junk ~/__pycache__/a.pyc /tmp/junk && ! mkdir /scratch/lost")
    if way == "pod":
        edf = cluster.write("pod.yaml", "{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: "
                            f"{{containers: [{{name: m, image: '{cluster.image('busybox')}'}}]}}}}")
    if way == "sbatch":
        job = cluster.sbatch(command, f"--environment={edf}", cwd=work)
        assert job.exit_code == 0, job.output
        said = job.output
    else:
        start = {"run": ["brolga", "run", edf, "--"],
                 "pyxis": ["srun", f"--container-image={cluster.image('busybox')}"],
                 "named": ["srun", f"--environment={edf}", "--environment-name=c"]}
        said = cluster.run([*start.get(way, ["srun", f"--environment={edf}"]), "sh", "-c", command],
                           cwd=work).stderr
    assert (work / "result.txt").read_text() == "trained\n"
    assert (cluster.dir / "scratch/run1/model.pt").read_text() == "model\n"
    assert kept(said) == {f"{home}/ckpt.pt": "state\n"}
    assert len(list(work.glob("brolga-kept-*"))) == 1 and not list(home.iterdir())


def test_nothing_is_kept_without_results_or_if_they_are_disposable(cluster, work):
    quiet = srun(cluster, plain(cluster), "touch ~/.history /tmp/x /etc/x", cwd=work)
    edf = plain(cluster, annotations={"com.brolga.disposable": "true"})
    assert quiet.stderr == srun(cluster, edf, "touch ~/result", cwd=work).stderr == ""
    assert [file.name for file in work.iterdir()] == ["train.sh"]


def test_odd_files_are_kept_elsewhere_if_the_directory_is_read_only(cluster, home):
    step = srun(cluster, plain(cluster), "cd; mkdir closed; echo a > 'closed/-C x=y'; "
                "echo c > closed/.part; "
                "echo b > \"$(printf 'two\\nlines')\"; chmod 0 closed/* closed",
                cwd=cluster.mkdir("theirs", user="alice"))
    assert f"kept in {cluster.dir}/scratch/" in step.stderr
    assert kept(step.stderr) == {f"{home}/closed/-C x=y": "a\n", f"{home}/two\nlines": "b\n",
                                 f"{home}/closed/.part": "c\n"}


def test_a_step_that_is_submitted_from_the_home(cluster, home):
    cluster.mkdir("home/.local")
    cluster.write("home/.local/lib/personal.py", "")
    cluster.write("home/train.sh", "echo trained > result.txt\n")
    edf = plain(cluster)
    step = srun(cluster, edf, "cd $SLURM_SUBMIT_DIR; sh train.sh; ls ~/.local/lib; pwd; "
                "echo kernel > ~/.local/state && ! touch ~/.local/lib/lost", cwd=home)
    assert (home / ".local/state").read_text() == "kernel\n"
    assert step.stdout == f"{home}\n" and (home / "result.txt").read_text() == "trained\n"
    inner = cluster.mkdir("home/project")
    step = srun(cluster, edf, "ls -A ~; echo a > here; echo b > ../above", cwd=inner)
    assert step.stdout == "project\n" and (inner / "here").read_text() == "a\n"
    assert kept(step.stderr) == {f"{home}/above": "b\n"}


def test_an_image_with_a_working_directory(cluster, work):
    image = image_with(cluster, {"workspace/serve.sh": "echo served | tee log > .checkpoint",
                                 "workspace/README": ""},
                       WorkingDir="/workspace")
    edf = plain(cluster, image=image)
    cluster.sbatch("echo see README; sh train.sh", f"--environment={edf}", cwd=work)
    (work / "result.txt").unlink()
    cluster.run(["srun", f"--environment={edf}", "./train.sh"], cwd=work)
    assert (work / "result.txt").exists()
    cluster.write("work/tools/fit.py", "")
    assert srun(cluster, edf, ": python -m tools.fit; pwd", cwd=work).stdout == f"{work}\n"
    assert kept(srun(cluster, edf, "sh serve.sh", cwd=work).stderr) == {
        "/workspace/log": "served\n", "/workspace/.checkpoint": "served\n"}


def test_scratch_arrives_by_its_real_path_and_without_the_users_variables(cluster, work):
    real, link = cluster.env["SCRATCH"], cluster.dir / "link"
    link.symlink_to(real)
    srun(cluster, cluster.edf(image=cluster.image("busybox")), f"touch {link}/a {real}/b",
         "--export=NONE", cwd=work, env={"SCRATCH": link})
    assert (real / "a").exists() and (real / "b").exists()


def test_files_are_kept_of_a_command_that_outlives_its_grace_time(cluster, home, work):
    job = cluster.submit("trap 'sleep 0.4; echo late > ~/late' TERM; echo early > ~/early; "
                         "touch ready; while :; do sleep 1 & wait; done",
                         f"--environment={plain(cluster)}", cwd=work)
    appears(work / "ready")
    cluster.run(["scancel", job])
    assert kept(cluster.wait(job).output) == {f"{home}/early": "early\n", f"{home}/late": "late\n"}


def test_a_workdir_that_beats_chdir_is_named(cluster, work):
    edf = plain(cluster, workdir="/etc")
    step = srun(cluster, edf, "pwd", f"--chdir={work}")
    assert step.stdout == "/etc\n" and "beats --chdir" in step.stderr
    assert srun(cluster, edf, "pwd").stderr == ""


def test_an_unasked_mount_hides_nothing_of_the_images(cluster, work):
    scratch = cluster.env["SCRATCH"]
    image = image_with(cluster, {f"{work}/own"[1:]: "one\n", f"{scratch}/own"[1:]: "two\n"})
    step = srun(cluster, plain(cluster, image=image),
                f"cat {work}/own $SCRATCH/own; sh train.sh; echo x > $SCRATCH/new", cwd=work)
    assert step.stdout == "one\ntwo\n" and (work / "result.txt").exists()
    assert kept(step.stderr) == {f"{scratch}/new": "x\n"}


def test_umount_and_the_sites_policy_take_unasked_mounts_away(cluster, work):
    cluster.write("scratch/secret", "")
    look = "cat $SCRATCH/secret || echo hidden; sh train.sh"
    edf = plain(cluster, mounts=["umount:${SCRATCH}"])
    assert srun(cluster, edf, look, cwd=work).stdout == "hidden\n"
    shown = cluster.run(["brolga", "render", edf], cwd=work).stdout.split("unasked")[1]
    assert str(work) in shown and str(cluster.env["SCRATCH"]) not in shown
    (work / "result.txt").unlink()

    cluster.site('[policy]\nallowed_mount_sources = ["/srv"]\n')
    edf = plain(cluster)
    step = srun(cluster, edf, f"{look}; echo x > out", cwd=work)
    assert step.stdout == "hidden\n" and not (work / "result.txt").exists()
    assert kept(step.stderr) == {"/out": "x\n"}
    assert "will not see" in cluster.run(["brolga", "validate", edf], cwd=work).stderr


def test_each_step_of_a_named_container_has_its_own_directory(cluster, home, work):
    other = cluster.mkdir("other")
    job = cluster.sbatch(f"""set -e
srun --environment={plain(cluster)} --environment-name=c sh -c 'echo 1 > ~/first'
srun --environment-name=c --container-mounts=umount:$SCRATCH sh -c '! touch $SCRATCH/x'
cd {other}
srun --environment-name=c sh -c 'cp ~/first copy; echo 2 > ~/second'
""", cwd=work)
    assert job.exit_code == 0 and (other / "copy").read_text() == "1\n", job.output
    assert job.output.count("kept in") == 2
    assert kept(job.output) == {f"{home}/first": "1\n", f"{home}/second": "2\n"}


def test_a_pods_containers_share_one_archive(cluster):
    pod = manifest(cluster, init=[script("fetch", "echo data > ~/file")])
    assert kept(srun(cluster, pod, "echo result > ~/file").stderr) == {
        "/home/bob/file": "result\n", "/fetch/home/bob/file": "data\n"}


def test_tmpdir_is_the_hosts(cluster):
    cluster.callback(cluster.run, ["rm", "-rf", "/var/tmp/job"], node="node1")
    srun(cluster, plain(cluster), "echo x > $TMPDIR/file", "-wnode1",
         env={"TMPDIR": "/var/tmp/job"})
    assert cluster.run(["cat", "/var/tmp/job/file"], node="node1").stdout == "x\n"


@pytest.mark.parametrize("place", ["disk", "memory"])
def test_a_step_that_fills_its_layer_is_told(cluster, place):
    if place == "disk":
        mount_tmpfs(cluster, cluster.mkdir("layers"), "mode=1777,size=8m")
        cluster.site(f'[runtime]\nwritable_dir = "{cluster.dir}/layers"\n')
    elif "proctrack/cgroup" not in cluster.run(["scontrol", "show", "config"]).stdout:
        pytest.skip("needs memory limits: ./dev cluster up --cgroups")
    step = srun(cluster, plain(cluster), "dd if=/dev/zero of=/tmp/big bs=1M count=600", "-wnode1",
                "--mem=300M", check=False)
    assert step.returncode == 1 and "writable layer is full" in step.stderr


@pytest.mark.parametrize("way", ["plain", "named", "pod"])
@pytest.mark.vm("5.10")
def test_read_only_covers_mounts_below_and_later_ones(cluster, way):
    apps = cluster.mkdir("apps")
    early, late = cluster.mkdir("apps/early"), cluster.mkdir("apps/late")
    mount_tmpfs(cluster, early)
    command = ("touch ready; until test -e /apps/late/mounted; do sleep 0.1; done; "
               "for d in . early late; do touch /apps/$d/x; done 2>&1 | grep -c Read-only")
    edf = plain(cluster, mounts=[cluster.dir, *([f"{apps}:/apps:ro"] if way == "plain" else [])])
    if way == "pod":
        edf = manifest(cluster, volumes=[{"name": "apps", "hostPath": {"path": str(apps)}}], main={
            "volumeMounts": [{"name": "apps", "mountPath": "/apps", "readOnly": True,
                              "recursiveReadOnly": "Enabled"}]})
    argv = ["srun", "-wnode1", f"--environment={edf}", "sh", "-c", command]
    if way == "named":
        argv = ["salloc", "-Q", "-wnode1", "sh", "-c",
                f'srun --environment={edf} --environment-name=c true && exec "$@"', "-", "srun",
                "--environment-name=c", f"--container-mounts={apps}:/apps:ro", "sh", "-c", command]
    step = cluster.start(argv)
    appears(cluster.dir / "ready")
    mount_tmpfs(cluster, late)
    cluster.run(["touch", late / "mounted"], node="node1")
    assert finish(step)[:2] == (0, "3\n")


def test_the_limits_that_the_manual_states(cluster, work):
    shutil.chown(cluster.write("work/file", ""), "bob", "bob")
    rename = "import os\ntry: os.rename('/opt/mpi', '/opt/moved')\nexcept OSError as e: print(e)"
    step = cluster.run(["srun", f"--environment={plain(cluster, image=cluster.image('mpi'))}",
                        "sh", "-c", f'python3 -c "$0"; chgrp {PROJECT_GID} file 2>&1 || true',
                        rename], cwd=work)
    assert "cross-device" in step.stdout and "Invalid argument" in step.stdout
    cluster.run(["srun", "chgrp", PROJECT_GID, "file"], cwd=work)


def test_a_step_does_not_end_well_if_its_files_cannot_be_kept(cluster, home, work):
    cluster.cover("/usr/bin/tar", cluster.write("tar", "#!/bin/sh\necho full >&2; exit 2", 0o755),
                  "node2")
    edf = cluster.edf(image=cluster.image("busybox"))
    write = ["sh", "-c", "echo result > ~/file"]
    done = cluster.run(["brolga", "run", edf, "--", *write], node="node2", cwd=work,
                       check=False)
    assert done.returncode == 1 and "could not be kept" in done.stderr
    job = cluster.sbatch(write[-1], f"--environment={edf}", "-wnode2", cwd=work)
    assert job.state == "CANCELLED" and "could not be kept" in job.output
    done = cluster.run(["srun", "-wnode2", f"--environment={edf}", *write], cwd=work, check=False)
    assert "could not be kept" in done.stderr and "CANCELLED" in done.stderr


@pytest.mark.slow
def test_slurm_waits_for_files_that_take_long_to_keep(cluster, home, work):
    shutil.copy("/usr/bin/tar", cluster.dir / "real-tar")
    cluster.cover("/usr/bin/tar", cluster.write(
        "tar", f'#!/bin/sh\nsleep 25; exec {cluster.dir}/real-tar "$@"', 0o755), "node1")
    step = cluster.run(["srun", f"--environment={cluster.edf(image=cluster.image('busybox'))}",
                        "sh", "-c", "echo result > ~/file"], cwd=work)
    assert list(kept(step.stderr).values()) == ["result\n"]
