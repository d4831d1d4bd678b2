"""Named containers, and reaching into running jobs."""

import json
import re
from pathlib import Path

import pytest

from .harness import wait_until
from .pmix import ALLREDUCE, MPI, needs_pmix
from .sandbox.layout import SLURM_CONF
from .steps import WHERE, appears, busybox, finish, kill, only_job, stored


def test_later_steps_see_the_changes_without_a_new_podman(cluster):
    option = f"{busybox(cluster)} --environment-name=kept"
    podmans = "ps -eo pid,args | grep '[p]odman --root' | awk '{print $1}' | xargs"
    job = cluster.sbatch(f"""srun {option} sh -c 'hostname > /mark'
{podmans} > before
srun {option} cat /mark | sort
srun --environment-name=kept sh -c 'tar --help 2>&1 | grep -c Usage' | uniq
{podmans} > after
srun -N1 {busybox(cluster)} ls /mark 2> /dev/null || echo fresh
""", "-N2")
    assert job.output.split() == ["node1", "node2", "1", "fresh"]
    before, after = ((cluster.dir / name).read_text().split() for name in ("before", "after"))
    assert len(before) == 2 and before == after
    cluster.assert_clean()


@pytest.mark.vm
def test_a_later_step_brings_its_own_mounts_and_mpi(cluster):
    data = cluster.write("data/file", "content\n").parent
    cluster.run(["mksquashfs", data, "data.sqsh", "-quiet", "-no-progress"])
    image = stored(cluster, cluster.image("mpi"))
    job = cluster.sbatch(f"""
srun --container-image={image} --container-readonly --container-name=c true
srun -N1 -w node1 --container-name=c --container-mounts={data}:/in:ro,./data.sqsh:/set:sqsh \\
    --container-workdir=/in sh -c 'cat file /set/file; touch new 2> /dev/null || echo ro'
srun -N1 -w node1 --container-name=c ls /in
srun -n4 --overcommit --mpi={MPI} --container-name=c /opt/mpi/{ALLREDUCE} > ranks && echo reduced
""", "-N2")
    assert job.output.split() == ["content", "content", "ro", "reduced"]
    cluster.assert_clean()


def test_only_an_edfs_variables_and_directory_outlast_the_first_step(cluster):
    show = "sh -c 'echo $SEED $A $PWD'"
    job = cluster.sbatch(f"""export SEED=1
srun {busybox(cluster, env={"A": "edf"})} --container-name=e --container-env=SEED \\
    --container-workdir=/etc {show}
SEED=2 srun --container-name=e --chdir=/tmp {show}
srun {busybox(cluster, name="w.toml", workdir="/etc")} --container-name=w true
srun --container-name=w pwd
srun --container-name=e --container-env=FOO=bar echo ran
""")
    assert job.output.splitlines()[:3] == ["1 edf /etc", "2 edf /tmp", "/etc"]
    assert '"FOO" has a value' in job.output and "ran" not in job.output.split()


@pytest.mark.parametrize("first", ["", "--container-mount-home", "--container-readonly",
                                   "--container-mount-home --container-remap-root"])
def test_a_later_step_can_have_a_private_home(cluster, first):
    home = cluster.mkdir("home")
    cluster.write("home/real", "")
    image = stored(cluster, cluster.image("busybox"))
    job = cluster.sbatch(f"""export HOME={home}; cd
srun --container-image={image} --container-name=c {first} true
srun --container-name=c --no-container-mount-home sh -c \\
    'mkdir -p ~/.cache/x && ls ~ && touch ~/result && echo private'
srun --container-name=c ls {home}/real
""")
    assert [line for line in job.output.splitlines() if "brolga:" not in line] == [
        "private", f"{home}/real"]
    assert not (home / "result").exists() and not (home / ".cache/x").exists()
    assert re.search(r'/result" .*kept in', job.output)
    cluster.assert_clean()


def test_a_later_step_can_hide_the_containers_mounts(cluster):
    data = cluster.mkdir("data")
    cluster.write("data/file", "")
    inner = cluster.write("inner/stays", "").parent
    option = f"{busybox(cluster)} --container-name=c"
    hidden = "--container-mounts=umount:/data sh -c 'find /data -type f; touch /data/x || echo ro'"
    job = cluster.sbatch(f"""srun {option} --container-mounts={data}:/data,{inner}:/data/in true
srun --container-name=c {hidden} 2> /dev/null
srun {option} {hidden} 2> /dev/null
srun --container-name=c ls /data/file
""")
    assert job.output.split() == ["/data/in/stays", "ro"] * 2 + ["/data/file"]


@needs_pmix
def test_a_step_that_cannot_use_pmix_is_told_why(cluster):
    srun = f"srun --mpi=pmix --container-image={stored(cluster, cluster.image('mpi'))}"
    job = cluster.sbatch(f"""ENROOT_REMAP_ROOT=yes {srun} --container-name=c true
ENROOT_REMAP_ROOT=yes {srun} --container-name=c --no-container-remap-root true
{srun} --container-unshare=net true
""")
    root, network = job.output.splitlines()
    assert "add --no-container-remap-root" in root and "ENROOT_REMAP_ROOT" in root
    assert "MPI_Init will fail" in network and "--container-unshare=net" in network


def test_a_tmpfs_keeps_its_files_below_a_later_steps_mount(cluster, user):
    work = cluster.mkdir("work", user)
    job = cluster.sbatch(f"""
srun {busybox(cluster, mounts=["tmpfs:/work/tmp"])} --environment-name=c touch /work/tmp/kept
srun --environment-name=c --container-mounts={work}:/work ls /work/tmp
""", user=user)
    assert job.output.splitlines()[-1:] == ["kept"]
    cluster.assert_clean()


def test_steps_that_start_together_share_one_container(cluster):
    option = f"{busybox(cluster)} --environment-name=shared --overlap"
    job = cluster.sbatch(f"for n in 1 2 3 4; do srun {option} touch /mark-$n & done; wait; "
                         f"srun {option} sh -c 'ls /mark-* | wc -l'")
    assert job.output == "4\n"
    cluster.assert_clean()


def test_a_named_batch_container(cluster):
    job = cluster.sbatch("echo batch > /mark; srun cat /mark", busybox(cluster),
                         "--environment-name=whole")
    assert (job.output, job.state) == ("batch\n", "COMPLETED")
    cluster.assert_clean()


def test_a_signal_to_the_job_spares_its_named_containers(cluster):
    job = cluster.sbatch(f"""srun {busybox(cluster)} --environment-name=c touch /mark
scancel --signal=USR1 $SLURM_JOB_ID; scancel --signal=TERM $SLURM_JOB_ID; sleep 0.5
srun --environment-name=c ls /mark
""")
    assert job.output == "/mark\n"
    cluster.assert_clean()


def waits_for(name):
    return f"until test -e {name}; do sleep 0.1; done"


def test_named_containers_outlast_a_notice_of_preemption(cluster):
    cluster.replace_file(SLURM_CONF, SLURM_CONF.read_text() +
                         "PartitionName=low Nodes=node1 PriorityTier=0 GraceTime=300\n")
    cluster.slurm_conf(PreemptType="preempt/partition_prio", PreemptMode="CANCEL")
    job = cluster.submit(f"""srun {busybox(cluster)} --environment-name=c touch /mark
srun --environment-name=c sh -c 'trap exit TERM; touch ready; {waits_for("never")}'
for attempt in 1 2 3; do sleep 0.3; srun {busybox(cluster)} --environment-name=c ls /mark; done
""", "-plow", "--exclusive")
    appears(cluster.dir / "ready")
    cluster.submit("true", "-wnode1", "--exclusive")
    assert cluster.wait(job, 60).output.splitlines()[-3:] == ["/mark"] * 3
    cluster.assert_clean()


@pytest.mark.parametrize("victim", ["anchor", "holder"])
def test_a_lost_container_is_not_replaced(cluster, victim):
    option = busybox(cluster)
    job = cluster.submit(f"""srun {option} --environment-name=c touch /mark ready
{waits_for("killed")}
srun {option} --environment-name=c echo replaced
srun {option} --environment-name=other echo fresh
""")
    appears(cluster.dir / "ready")
    if victim == "anchor":
        kill(cluster, lambda process: process.argv[1:] == ["anchor"])
    else:
        steps = cluster.run(["squeue", "--steps", "--noheader", "--format=%j %i"]).stdout.split()
        cluster.run(["scancel", steps[steps.index("brolga-hold") + 1]])
    wait_until(lambda: not cluster.processes("brolga-fuse"), "the container to go")
    cluster.write("killed", "")
    output = cluster.wait(job).output
    assert '"c" was stopped, and its changes are lost' in output
    assert "replaced" not in output and output.endswith("fresh\n")


@pytest.mark.vm("5.10")
def test_a_step_can_be_root_in_a_container_that_is_not(cluster):
    job = cluster.sbatch(f"""srun {busybox(cluster)} --environment-name=c touch /mine
srun --environment-name=c --container-remap-root sh -c 'id -u; id -g; stat -c %u /mine; touch /its'
srun --environment-name=c sh -c 'id -un; stat -c %U /its'
""")
    assert job.output.split() == ["0", "0", "0", "bob", "bob"]
    cluster.assert_clean()


def test_a_later_steps_tmpfs_ends_with_it(cluster):
    job = cluster.submit(f"""srun {busybox(cluster)} --environment-name=c true
srun --environment-name=c --container-mounts=tmpfs:/fast touch /fast/left-behind
touch done; {waits_for("never")}
""")
    appears(cluster.dir / "done")
    # The keeper is the FUSE server's parent, and has the container's private files.
    server, = cluster.processes("brolga-fuse")
    keeper = Path(f"/proc/{server.pid}/stat").read_text().split()[3]
    mounts = Path(f"/proc/{keeper}/mounts").read_text()
    private = re.findall(r"^brolga (\S+) tmpfs", mounts, re.MULTILINE)[0]
    found = cluster.run(["find", f"/proc/{keeper}/root{private}", "-xdev", "-printf", "%f\n"],
                        user="root", check=False).stdout.split()
    assert "containers.conf" in found and "left-behind" not in found
    cluster.run(["scancel", job])


def test_mistakes_with_names(cluster):
    job = cluster.sbatch(f"""srun --environment-name=none-yet echo ran
srun {busybox(cluster)} --environment-name=c true
srun --container-image={cluster.image("static")} --container-name=c echo ran
srun --container-name=c --container-readonly echo ran
srun {busybox(cluster)} --environment-name=../c echo ran
""")
    for message in ('no container named "none-yet"', "is running the image", "cannot name",
                    "whether the root is writable"):
        assert message in job.output
    assert "ran" not in job.output.split()


@pytest.mark.vm("all")
def test_save_turns_changes_into_an_image(cluster):
    job = cluster.sbatch(f"srun {busybox(cluster)} --environment-name=c sh -c 'echo new > /made'\n"
                         "brolga save --name c $SLURM_JOB_ID built.sqsh")
    assert job.state == "COMPLETED", job.output
    edf = cluster.edf(image=cluster.dir / "built.sqsh")
    step = cluster.run(["brolga", "run", edf, "--", "sh", "-c", "cat /made; which srun; true"])
    assert step.stdout == "new\n"


@pytest.mark.vm
def test_ps_and_attach(cluster):
    step = cluster.start(["srun", "-N2", busybox(cluster, env={"A": "b"}), "sh", "-c",
                          "hostname > /mark; touch ready-$SLURM_NODEID; read line"])
    appears(cluster.dir / "ready-0")
    appears(cluster.dir / "ready-1")
    job = only_job(cluster)
    listed = json.loads(cluster.run(["brolga", "ps", "--json"]).stdout)
    assert [(each["job"], each["node"], each["step"]) for each in listed] == [
        (int(job), "node1", "0"), (int(job), "node2", "0")]
    assert "busybox" in cluster.run(["brolga", "ps"]).stdout
    assert cluster.run(["brolga", "ps", "--json"], user="alice").stdout == "[]\n"

    attached = cluster.run(["brolga", "attach", job, "--node", "node2", "--", "sh", "-c",
                            'cat /mark; echo $A "$@"; exit 5', "-", ":", "--x"], check=False)
    assert (attached.returncode, attached.stdout) == (5, "node2\nb : --x\n")
    terminal = cluster.terminal(["brolga", "attach", job])
    terminal.send(f"cat /mark; {WHERE}; exit\n")
    terminal.expect(r"node1\s+inside")
    assert terminal.wait() == 0
    stranger = cluster.run(["brolga", "attach", job, "--", "true"], user="alice", check=False)
    assert stranger.returncode == 1 and "no running job" in stranger.stderr

    step.stdin.write("\n")
    assert finish(step)[0] == 0
    cluster.assert_clean()


def test_ps_and_attach_take_an_element_of_an_array(cluster):
    array = cluster.submit(f"touch ready-$SLURM_ARRAY_TASK_ID; {waits_for('never')}", "--array=1-2",
                           busybox(cluster, env={"INDEX": "${SLURM_ARRAY_TASK_ID}"}))
    for index in (1, 2):
        appears(cluster.dir / f"ready-{index}")
        element = f"{array}_{index}"
        assert len(json.loads(cluster.run(["brolga", "ps", "--json", element]).stdout)) == 1
        attached = cluster.run(["brolga", "attach", element, "--", "sh", "-c", "echo $INDEX"])
        assert attached.stdout == f"{index}\n"
    absent = cluster.run(["brolga", "ps", f"{array}_3"], check=False)
    assert absent.returncode == 1 and f"no running job {array}_3" in absent.stderr


def test_a_step_can_be_itself_in_a_root_container(cluster):
    job = cluster.sbatch(f"""
srun {busybox(cluster)} --environment-name=c --container-remap-root touch /installed
srun --environment-name=c --no-container-remap-root sh -c 'id -un; id -gn; stat -c %U /installed
    squeue --noheader --format=%u'
srun --environment-name=c id -u
""")
    assert job.output.split() == ["bob", "bob", "bob", "bob", "0"]
    cluster.assert_clean()


def test_a_later_component_of_a_job_has_named_containers(cluster):
    cluster.slurm_conf(SchedulerType="sched/backfill", SchedulerParameters="bf_interval=1")
    cluster.site("[timeouts]\nstart = 20\n")
    job = cluster.sbatch(f"""#!/bin/sh
#SBATCH -wnode1
#SBATCH hetjob
#SBATCH -wnode2
srun --het-group=1 {busybox(cluster)} --environment-name=c sh -c 'hostname > /mark'
brolga attach $SLURM_JOB_ID+1 -- cat /mark
""")
    assert job.output == "node2\n"


def test_a_container_outlives_the_launcher_of_its_holder(cluster):
    option = f"{busybox(cluster)} --environment-name=c"
    job = cluster.submit(f"""srun {option} touch /mark ready
{waits_for("killed")}
sleep 1; srun {option} ls /mark
""")
    appears(cluster.dir / "ready")
    kill(cluster, lambda process: process.argv[1:2] == ["start-holder"])
    cluster.write("killed", "")
    assert cluster.wait(job).output == "/mark\n"
    cluster.assert_clean()
