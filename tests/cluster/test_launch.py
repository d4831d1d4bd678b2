"""Every way to launch a step, and how a step in a container compares with a bare one."""

import re
import shutil

import pytest

from tests.support import oci

from .harness import wait_until
from .sandbox.layout import PLUGIN, PROJECT_GID
from .steps import (WHERE, appears, busybox, fake_gpus, finish, lines, load_installation,
                    only_job, without_kernel_overlay)


def test_stdin_and_exit_codes(cluster):
    option = busybox(cluster)
    assert cluster.run(["srun", "-N2", option, "cat"], stdin="fed\n").stdout == "fed\nfed\n"
    for script in ("exit 42", "kill -SEGV $$", "exit $SLURM_PROCID"):
        bare, inside = (cluster.run(["srun", "-n2", *options, "sh", "-c", script], check=False)
                        for options in ([], [option]))
        assert inside.returncode == bare.returncode != 0
    cluster.assert_clean()


def test_process_state_is_that_of_a_bare_step(cluster):
    show = ("umask; ulimit -n; ulimit -s; ulimit -c; cat /proc/self/oom_score_adj; "
            "grep -E '^(Cpus_allowed_list|SigBlk|SigIgn|CapEff|Seccomp:)' /proc/self/status; "
            "echo $CUDA_VISIBLE_DEVICES; cat /proc/$PPID/comm; ls /sys/kernel/mm; "
            # With builtins alone: a pipeline's own pipes and processes would sometimes show.
            "cd /proc/$$/fd; echo *; read kids < ../task/$$/children; echo children: $kids")

    def state(*options):
        return lines(cluster.run([
            "sh", "-c", 'umask 027; ulimit -Sn 500; ulimit -Ss 4000; exec "$@"', "-",
            "srun", "-N1", "-n2", "--label", "--cpu-bind=map_cpu:1,0", *options,
            "/bin/busybox", "sh", "-c", show]))

    bare = state()
    assert "0: Cpus_allowed_list:\t1" in bare and "1: 0027" in bare and "0: 500" in bare
    assert state(busybox(cluster)) == bare


def test_each_task_keeps_its_own_gpu(cluster):
    fake_gpus(cluster)
    image = cluster.push(cluster.load_image("busybox").extend(Env=["CUDA_VISIBLE_DEVICES=all"]))
    bare, inside = (lines(cluster.run(["srun", "-N1", "-n2", "--gpus-per-task=1", "--label",
                                       *options, "sh", "-c", "echo $CUDA_VISIBLE_DEVICES"]))
                    for options in ([], [busybox(cluster, image=image)]))
    assert inside == bare == ["0: 0", "1: 1"]


def test_supplementary_groups(cluster):
    shared = cluster.mkdir("physics", user="alice", mode=0o2750)
    shutil.chown(shared, group=PROJECT_GID)
    cluster.write("physics/data/result", "42\n")
    store = cluster.mkdir("physics/store")
    edf = cluster.edf(image=cluster.image("busybox"), workdir="/group",
                      mounts=[f"{shared}:/group", f"{shared}/data:/data"])
    step = cluster.run(["srun", f"--environment={edf}", "cat", "data/result", "/data/result"],
                       env={"EDF_IMAGESTORE": store})
    assert step.stdout == "42\n42\n"


def test_signals_reach_the_task_and_spare_the_container(cluster):
    script = ("trap 'echo USR1 $(cat /etc/passwd | wc -l)' USR1; trap 'ls /bin/tar; exit 7' TERM; "
              "touch ready; while :; do sleep 0.1; done")
    step = cluster.start(["srun", busybox(cluster), "sh", "-c", script])
    appears(cluster.dir / "ready")
    job = only_job(cluster)
    cluster.run(["scancel", "--signal=USR1", job])
    assert re.fullmatch(r"USR1 [1-9]\n", step.stdout.readline())
    cluster.run(["scancel", "--signal=TERM", f"{job}.0"])
    assert finish(step)[:2] == (7, "/bin/tar\n")
    cluster.assert_clean()


def test_pty(cluster):
    terminal = cluster.terminal(["srun", "--pty", busybox(cluster), "sh"])
    terminal.send(f"tty; {WHERE}; echo $((6 * 7)); /bin/sleep 100\n")
    terminal.expect(r"/dev/pts/\d+\s+inside\s+42")
    wait_until(lambda: cluster.processes("sleep"), "the command to start")
    terminal.send("\x03")
    terminal.expect(r"\$ ")
    terminal.send("exit 3\n")
    assert terminal.wait() == 3


def test_a_read_only_container_can_still_share_memory(cluster):
    step = cluster.run(["srun", busybox(cluster, writable=False), "sh", "-c",
                        "touch /dev/shm/made && rm /dev/shm/made && touch /made"], check=False)
    assert step.stderr.count("Read-only") == 1 and "touch: /made: Read-only" in step.stderr


def test_srun_inside_sbatch(cluster):
    job = cluster.sbatch(f"{WHERE}; srun {busybox(cluster)} sh -c '{WHERE}'", "-N2")
    assert job.output == "host\ninside\ninside\n"


def test_batch_script_inside_and_inheritance(cluster):
    other = cluster.edf(name="other.toml", image=cluster.image("busybox"), env={"B": "other"})
    show = f"sh -c '{WHERE}; echo A=$A B=$B'"
    job = cluster.sbatch(f"""#!/bin/sh
#SBATCH {busybox(cluster, env={"A": "outer", "PATH": "${PATH}:/x"})}
{show}
srun {show}
srun --environment={other} {show}
srun --environment=none {show}
srun sh -c 'echo $PATH' | grep -o /x
echo "$SLURM_EDF_EXPANDED" | grep ^image
""")
    assert job.output.splitlines() == [
        "inside", "A=outer B=", "inside", "A=outer B=", "inside", "A= B=other", "host", "A= B=",
        "/x", f'image = "{cluster.image("busybox")}"']
    cluster.assert_clean()


def test_an_inner_step_keeps_what_its_script_changed(cluster):
    data = cluster.mkdir("data")
    option = busybox(cluster, workdir="/bin", mounts=[f"{data}:/data"],
                     env={"THREADS": "1", "GONE": "edf", "LISTED": "edf", "SAME": "edf"})
    show = "sh -c 'echo $THREADS $GONE $LISTED $SAME $LD_LIBRARY_PATH ${PATH%%:*} $(pwd)'"
    job = cluster.sbatch(f"""
export THREADS=8 PATH=/venv:$PATH LD_LIBRARY_PATH=/venv/lib; unset GONE; ulimit -Sn 333; cd /etc
srun --export=ALL,LISTED=4 {show}
srun -o /data/out --chdir=/data sh -c 'pwd; ulimit -n'; cat /data/out
srun {option} sh -c 'echo $THREADS $GONE $(pwd)'
printf '#!/bin/sh\\necho generated' > /tmp/job.sh; sbatch -Q -o /data/next /tmp/job.sh
""", option)
    assert job.output.splitlines() == ["8 4 edf /venv/lib /venv /etc", "/data", "333", "1 edf /bin"]
    cluster.wait_for_idle()
    assert (data / "next").read_text() == "generated\n"


def test_an_inner_srun_obeys_job_control(cluster):
    terminal = cluster.terminal(["srun", "--pty", busybox(cluster), "sh"])
    terminal.send("srun --overlap sh -c 'echo back$((1 + 1)); sleep 100' &\n")
    terminal.expect("back2")
    terminal.send("srun --overlap sh -c 'echo front$((1 + 1)); sleep 100'\n")
    terminal.expect("front2")
    terminal.send("\x1a")
    terminal.expect("Stopped")
    for number in range(4):
        terminal.send(f"echo typed$(({number} + 1))\n")
        terminal.expect(f"typed{number + 1}", 20)


def test_the_interactive_step_of_salloc(cluster):
    cluster.slurm_conf(LaunchParameters="use_interactive_step")
    terminal = cluster.terminal(["salloc", busybox(cluster)], env={"SHELL": "/bin/sh"})
    terminal.expect(r"\$ ")
    terminal.send(f"{WHERE}; srun sh -c '{WHERE}' < /dev/null; exit\n")
    terminal.expect(r"inside\s+inside")
    assert terminal.wait() == 0


def test_salloc(cluster):
    script = (f"{WHERE}; srun sh -c '{WHERE}'; rm env.toml; srun sh -c '{WHERE}'; "
              f"srun --environment=none sh -c '{WHERE}'")
    session = cluster.run(["salloc", "--quiet", busybox(cluster), "sh", "-c", script])
    assert session.stdout.split() == ["host", "inside", "inside", "host"]


def test_job_array(cluster):
    option = busybox(cluster, env={"INDEX": "${SLURM_ARRAY_TASK_ID}"})
    cluster.submit(f"({WHERE}) > out-$INDEX; test $((INDEX % 2)) = 0 || sleep 1", "--array=0-7",
                   option)
    cluster.wait_for_idle()
    assert [(cluster.dir / f"out-{index}").read_text() for index in range(8)] == ["inside\n"] * 8


def test_steps_side_by_side(cluster):
    job = cluster.sbatch(f"""for n in 0 1 0 1 0 1 0 1; do
srun --overlap {busybox(cluster)} sh -c "test ! -e /mark && touch /mark && sleep $n && echo ok" &
done; wait""")
    assert job.output == "ok\n" * 8
    cluster.assert_clean()


def test_heterogeneous_job(cluster):
    cluster.slurm_conf(SchedulerType="sched/backfill", SchedulerParameters="bf_interval=1")
    first, second = (cluster.edf(name=f"{name}.toml", image=cluster.image("busybox"),
                                 env={"PART": name}) for name in ("first", "second"))
    show = ["sh", "-c", f"echo $PART $({WHERE})"]
    step = cluster.run(["srun", "--label", f"--environment={first}", *show, ":",
                        f"--environment={second}", *show])
    assert lines(step) == ["0: first inside", "1: second inside"]

    job = cluster.sbatch(f"""#!/bin/sh
#SBATCH -N1
#SBATCH hetjob
#SBATCH -N1
srun -l --environment=none sh -c '{WHERE}' : --environment={second} sh -c 'echo $PART' | sort
srun --het-group=1 --environment={first} sh -c 'echo $PART'
""")
    assert job.output == "0: host\n1: second\nfirst\n"


def test_what_slurm_cannot_do_for_components_is_refused(cluster):
    first, second = (cluster.edf(name=f"{name}.toml", image=cluster.image("busybox"),
                                 env={"PART": name}) for name in ("first", "second"))
    refused = cluster.run(["sbatch", f"--environment={first}", ":", f"--environment={second}"],
                          stdin="#!/bin/sh\n", check=False)
    assert refused.returncode != 0 and "name them in the script" in refused.stderr
    named = cluster.run(["srun", f"--environment={first}", "--environment-name=c", "true", ":",
                         "true"], check=False)
    assert named.returncode != 0 and "cannot use a named container" in named.stderr
    job = cluster.sbatch(f"srun --environment={first} true : --environment={second} true", "-N2")
    assert job.exit_code != 0 and "make the job heterogeneous too" in job.output


def test_multi_prog(cluster):
    cluster.write("tasks.conf", "0 ls /.brolga/brolga-guest\n1 echo task %t\n")
    step = cluster.run(["srun", "-n2", busybox(cluster), "--multi-prog", "tasks.conf"])
    assert lines(step) == ["/.brolga/brolga-guest", "task 1"] and step.stderr == ""


@pytest.mark.parametrize("destination", ["/tmp/sent", "/tmp/"])
def test_bcast(cluster, destination):
    program = cluster.write("program", f"#!/bin/sh\n{WHERE}; rm $0 2> /dev/null; true\n", 0o755)
    edf = cluster.edf(image=cluster.image("busybox"))
    step = cluster.run(["srun", "-N2", f"--bcast={destination}", f"--environment={edf}", program])
    assert step.stdout == "inside\ninside\n"


@pytest.mark.parametrize("export", ["NONE", "KEPT"])
def test_export(cluster, export):
    script = f"{WHERE}; echo $KEPT-$DROPPED-$SET; touch $HOME/.file && id -un"
    expected = f"inside\n{'yes' if export == 'KEPT' else ''}--edf\nbob\n"
    options = [f"--export={export}", busybox(cluster, env={"SET": "edf"})]
    variables = {"KEPT": "yes", "DROPPED": "no"}
    assert cluster.run(["srun", *options, "sh", "-c", script], env=variables).stdout == expected
    assert cluster.sbatch(script, *options, env=variables).output == expected


def test_export_file_never_runs_on_the_host(cluster):
    cluster.write("variables", "A=b\0")
    job = cluster.sbatch("touch ran", "--export-file=variables", busybox(cluster))
    assert job.exit_code != 0 and "--export-file" in job.output
    shutil.copy("/usr/bin/sbatch", cluster.dir / "submit.real")
    cluster.run(["./submit.real", "--export-file=variables", busybox(cluster), "--wrap=touch ran"])
    cluster.wait_for_idle()
    assert not (cluster.dir / "ran").exists()


def test_working_directory(cluster):
    inner = cluster.mkdir("inner")
    with_workdir = cluster.push(cluster.load_image("busybox").extend(WorkingDir="/opt/app"))

    def start(*options, **keys):
        return cluster.run(["srun", busybox(cluster, **keys), *options, "pwd"]).stdout.strip()

    assert start() == str(cluster.dir)
    assert start(f"--chdir={inner}") == str(inner)
    assert start(image=with_workdir) == "/opt/app"
    assert start(f"--chdir={inner}", image=with_workdir) == str(inner)
    assert start(f"--chdir={inner}", workdir="/bin") == "/bin"


def test_requeue_runs_what_was_submitted(cluster):
    job = cluster.submit(f"({WHERE}) > run-${{SLURM_RESTART_COUNT:-0}}; "
                         "test -n \"$SLURM_RESTART_COUNT\" || sleep 100",
                         "--requeue", busybox(cluster))
    appears(cluster.dir / "run-0")
    (cluster.dir / "env.toml").unlink()
    cluster.run(["scontrol", "requeue", job])
    wait_until(lambda: cluster.run(["squeue", "-h", "-o%T", f"-j{job}"]).stdout == "PENDING\n",
               "the job to be queued again")
    # slurmd refuses a job that comes back within a second of being killed.
    cluster.run(["scontrol", "update", f"JobId={job}", "StartTime=now+3"], user="root")
    assert cluster.wait(job).state == "COMPLETED"
    assert (cluster.dir / "run-1").read_text() == "inside\n"


def test_the_sites_task_prolog_runs_on_the_host(cluster):
    cluster.replace_file("/etc/site-prolog",
                         "#!/bin/bash\necho export SITE=$BASH_VERSINFO\n", 0o755)
    cluster.slurm_conf(TaskProlog="/etc/site-prolog")
    own = cluster.write("prolog", "#!/bin/sh\necho export OWN=$SLURM_PROCID\n", 0o755)
    edf = cluster.edf(image=cluster.image("busybox"))
    step = cluster.run(["srun", "-n2", f"--environment={edf}", f"--task-prolog={own}",
                        "sh", "-c", "echo $SITE $OWN"])
    assert lines(step) == ["5 0", "5 1"]
    assert cluster.sbatch("echo $SITE", f"--environment={edf}").output == "5\n"


def test_job_container_tmpfs(cluster):
    load_installation(cluster)  # the job's own /tmp would hide a build tree that is in /tmp
    cluster.replace_file("/etc/slurm/job_container.conf",
                         "AutoBasePath=true\nBasePath=/var/tmp/jobs\n")
    cluster.slurm_conf(JobContainerType="job_container/tmpfs", PrologFlags="Contain")
    option = busybox(cluster)
    job = cluster.sbatch(f"echo private > /dev/shm/mark; srun {option} cat /dev/shm/mark; "
                         f"srun {option} --environment-name=kept cat /dev/shm/mark")
    assert job.output == "private\nprivate\n"
    # On a busy machine, an srun that allocates can give up on the prolog that Contain asks for.
    other = cluster.sbatch(f"srun {option} ls /dev/shm")
    assert (other.state, other.output) == ("COMPLETED", "")


def test_entrypoint_runs_once_and_its_variables_reach_every_task(cluster):
    script = '#!/bin/sh\necho started; echo x >> /runs; export FROM=entry; unset GONE; exec "$@"\n'
    image = cluster.push(cluster.load_image("busybox").extend(
        oci.layer({"entry": oci.program(script)}), Entrypoint=["/entry"], Env=["GONE=here"]))
    show = ["sh", "-c", "echo $FROM-$GONE-$(cat /runs 2> /dev/null)"]
    step = cluster.run(["srun", "-N1", "-n3", busybox(cluster, image=image, entrypoint=True),
                        *show])
    assert step.stdout == "entry--x\n" * 3 and "started" not in step.stderr
    assert cluster.run(["srun", busybox(cluster, image=image), *show]).stdout == "-here-\n"
    logged = cluster.run(["srun", busybox(cluster, image=image), "--container-entrypoint",
                          "--container-entrypoint-log", "true"])
    assert logged.stderr == "started\n"


@pytest.mark.parametrize("how", ["directive", "command line"])
def test_a_chain_of_jobs_reads_its_edf_afresh(cluster, how):
    busybox(cluster, env={"LINK": "1"})
    (cluster.dir / "env.toml").chmod(0o666)
    directive = "#SBATCH --environment=./env.toml" if how == "directive" else ""
    script = cluster.write("chain.sh", f"""#!/bin/sh
{directive}
echo $LINK $({WHERE}) >> links
test $LINK = 3 && exit
edited=$(sed "s/\\"$LINK\\"/\\"$((LINK + 1))\\"/" env.toml) && echo "$edited" > env.toml
sbatch chain.sh
""")
    cluster.run(["sbatch", *([] if directive else ["--environment=./env.toml"]), script])
    cluster.wait_for_idle()
    assert (cluster.dir / "links").read_text() == "1 inside\n2 inside\n3 inside\n"


CHANGE_THE_ROOT = ("echo more >> /etc/os-release && rm /bin/tar && rm -r /usr/bin && "
                   "mkdir /usr/bin && ls /usr/bin /bin/tar 2> /dev/null; "
                   "awk '$2 == \"/\" {print $3}' /proc/mounts")


def test_a_layer_without_user_attributes_gets_fuse_overlayfs(cluster):
    layers = without_kernel_overlay(cluster)
    step = cluster.run(["srun", "-wnode1", busybox(cluster), "sh", "-c", CHANGE_THE_ROOT])
    assert step.stdout.split() == ["/usr/bin:", "fuse.fuse-overlayfs"]
    assert cluster.run(["ls", layers], node="node1").stdout == ""


def test_an_image_file_with_other_owners_is_writable(cluster):
    cluster.run(["brolga", "convert", cluster.image("busybox"), "own.sqsh"])
    cluster.run(["unsquashfs", "-q", "-n", "-d", "tree", "own.sqsh"])
    cluster.run(["mksquashfs", "tree", "foreign.sqsh", "-force-uid", "1000", "-force-gid", "42"])
    step = cluster.run(["srun", busybox(cluster, image=cluster.dir / "foreign.sqsh"), "sh", "-c",
                        CHANGE_THE_ROOT])
    assert step.stdout.split() == ["/usr/bin:", "overlay"]


def test_odd_session_variables_do_no_harm(cluster):
    cluster.run(["brolga", "pull", cluster.image("busybox")])
    temporary = cluster.mkdir("t" * 150)
    edf = cluster.edf(image=cluster.image("busybox"))
    step = cluster.run(["srun", f"--environment={edf}", "sh", "-c", "touch $TMPDIR/x && echo ok"],
                       env={"XDG_RUNTIME_DIR": "/run/user/42002", "TMPDIR": temporary,
                            "CONTAINERS_CONF": "/missing", "LD_PRELOAD": ""})
    assert (step.stdout, step.stderr) == ("ok\n", "")


def test_slurm_commands_inside(cluster):
    job = cluster.sbatch("""scontrol show hostnames
srun hostname | sort
sinfo --noheader --format=%P
squeue --noheader --format=%T
echo piped | srun -N1 -n1 cat
srun -N1 -n1 sh -c 'exit 9' 2> /dev/null; echo $?
scancel $(sbatch --parsable --hold --wrap true) && squeue --noheader | wc -l
""", "-N2", busybox(cluster))
    assert job.output.split() == ["node1", "node2", "node1", "node2", "debug*", "RUNNING", "piped",
                                  "9", "1"]
    empty = cluster.edf(name="empty.toml", image=cluster.image("static"))
    assert "debug*" in cluster.run(["srun", f"--environment={empty}", "sinfo"]).stdout
    cluster.assert_clean()


def test_a_site_can_turn_slurm_commands_off(cluster):
    cluster.site("[runtime]\nslurm_commands = false\n")
    step = cluster.run(["srun", busybox(cluster), "sh", "-c",
                        "which sinfo; ln -s /.brolga/brolga-guest /tmp/sinfo; /tmp/sinfo"],
                       check=False)
    assert (step.returncode, step.stdout) == (127, "")
    assert "not one of the host's commands" in step.stderr


def test_pyxis_options_alone(cluster):
    data = cluster.write("data/file", "content\n").parent
    image = cluster.push(cluster.load_image("busybox").extend(Env=["A=image", "B=image"]))
    step = cluster.run([
        "srun", f"--container-image={image.replace('/', '#', 1)}", "--container-env=A",
        f"--container-mounts={data}:/in:ro,{data}:/again", "--container-workdir=/in",
        "--container-readonly", "--container-remap-root", "--container-mount-home", "sh", "-c",
        "cat file /again/file; echo $A $B; id -u; touch /x || echo ro; touch $HOME/from-inside"],
        env={"A": "host", "B": "host"})
    assert step.stdout.split() == ["content", "content", "host", "image", "0", "ro"]
    cluster.run(["rm", "/home/bob/from-inside"])


def test_pyxis_options_on_top_of_an_edf(cluster):
    edf = cluster.edf(writable=False, entrypoint=True, mounts=["${HOME}"], env={"A": "edf"})
    image = cluster.push(cluster.load_image("busybox").extend(Entrypoint=["false"]))
    step = cluster.run([
        "srun", f"--environment={edf}", f"--container-image={image}", "--container-writable",
        "--no-container-entrypoint", "--no-container-mount-home", "--container-remap-root",
        "--no-container-remap-root", "sh", "-c", "touch /x && echo $A $(id -un) $(ls -A $HOME)"])
    assert step.stdout == "edf bob\n"
    for option in ("--container-readonly", "--pull=always"):
        orphan = cluster.run(["srun", option, "true"], check=False)
        assert orphan.returncode != 0 and "needs an image" in orphan.stderr


def test_container_save(cluster):
    cluster.run(["srun", "-N2", busybox(cluster, env={"A": "b"}), "--container-save=saved.sqsh",
                 "sh", "-c", "hostname > /made; rm /bin/tar"])
    step = cluster.run(["srun", "--container-image=../saved.sqsh", "sh", "-c",
                        f"cat /made; ls /bin/tar {cluster.dir}/env.toml 2> /dev/null; true"],
                       cwd=cluster.mkdir("elsewhere"))
    assert step.stdout == "node1\n"
    taken = cluster.mkdir("taken")
    refused = cluster.run(["srun", busybox(cluster), f"--container-save={taken}", "true"],
                          check=False)
    assert refused.returncode != 0 and "is a directory" in refused.stderr


def test_a_site_can_rename_and_restrict(cluster):
    edf = cluster.edf(image=cluster.image("busybox"))
    cluster.plugstack(f"required {PLUGIN} option=brolga pyxis_options=off groups=physics "
                      "partitions=debug\n")
    assert cluster.run(["srun", f"--brolga={edf}", "sh", "-c", WHERE]).stdout == "inside\n"
    usage = cluster.run(["srun", "--help"]).stdout
    assert "--brolga-name" in usage and "--container-image" not in usage
    outsider = cluster.run(["srun", f"--brolga={edf}", "true"], user="alice", check=False)
    assert outsider.returncode != 0 and "only to the groups physics" in outsider.stderr

    for arguments, message in (("partitions=gpu", 'partition "debug"'), ("colour=on", "colour=on")):
        cluster.replace_file("/etc/slurm/plugstack.conf", f"required {PLUGIN} {arguments}\n")
        refused = cluster.run(["srun", f"--environment={edf}", "true"], check=False)
        assert refused.returncode != 0 and message in refused.stderr
        cluster.run(["srun", "true"])
