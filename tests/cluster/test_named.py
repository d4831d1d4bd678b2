"""Named containers, and reaching into running jobs."""

import json

from .steps import WHERE, appears, busybox, finish, only_job, stored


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


def test_a_later_step_brings_its_own_mounts_and_mpi(cluster):
    data = cluster.write("data/file", "content\n").parent
    cluster.run(["mksquashfs", data, "data.sqsh", "-quiet", "-no-progress"])
    image = stored(cluster, cluster.image("mpi"))
    job = cluster.sbatch(f"""
srun --container-image={image} --container-readonly --container-name=c true
srun -N1 -w node1 --container-name=c --container-mounts={data}:/in:ro,./data.sqsh:/set:sqsh \\
    --container-workdir=/in sh -c 'cat file /set/file; touch new 2> /dev/null || echo ro'
srun -N1 -w node1 --container-name=c ls /in
srun -n4 --overcommit --mpi=pmix --container-name=c /opt/mpi/allreduce > ranks && echo reduced
""", "-N2")
    assert job.output.split() == ["content", "content", "ro", "reduced"]
    cluster.assert_clean()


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


def test_mistakes_with_names(cluster):
    job = cluster.sbatch(f"""srun --environment-name=none-yet echo ran
srun {busybox(cluster)} --environment-name=c true
srun --container-image={cluster.image("static")} --container-name=c echo ran
srun --container-name=c --container-readonly echo ran
srun --container-name=c --container-remap-root echo ran
srun {busybox(cluster)} --environment-name=../c echo ran
""")
    for message in ('no container named "none-yet"', "is running the image", "cannot name",
                    "whether the root is writable", "cannot change the user id"):
        assert message in job.output
    assert "ran" not in job.output.split()


def test_save_turns_changes_into_an_image(cluster):
    job = cluster.sbatch(f"srun {busybox(cluster)} --environment-name=c sh -c 'echo new > /made'\n"
                         "brolga save --name c $SLURM_JOB_ID built.sqsh")
    assert job.state == "COMPLETED", job.output
    edf = cluster.edf(image=cluster.dir / "built.sqsh")
    step = cluster.run(["brolga", "run", edf, "--", "sh", "-c", "cat /made; which srun; true"])
    assert step.stdout == "new\n"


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
