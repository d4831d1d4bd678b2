"""Slurm's commands mean inside a container what they mean outside."""

import re

import pytest

from .steps import WHERE, busybox, fake_gpus, stored


@pytest.fixture
def job(cluster):
    """A directory that containers have as /job."""
    return cluster.mkdir("job")


def inside(cluster, job, script, *options, **keys):
    """What a batch script prints in a container whose working directory is not mounted."""
    option = busybox(cluster, mounts=[f"{job}:/job"], workdir="/", **keys)
    ended = cluster.sbatch(f"set -e\n{script}", option, *options)
    assert ended.exit_code == 0, ended.output
    return ended.output.splitlines()


def every_option(cluster, command):
    """All that the command's help lists, as words, with any value in a word of its own."""
    listed = re.findall(r"^ {1,6}(?:(-\w),? +)?(--(?!help|usage|version)[\w-]+)",
                        cluster.run([command, "--help"]).stdout, re.MULTILINE)
    # The help is wrong about some values. An option that takes the next word swallows "--first".
    # It also lists options that are gone, and one that needs cgroups.
    listed = [each for each in listed if each[1] != "--wait-for-children"]
    refused = cluster.run(["sh", "-c", 'for name; do echo $($0 $name --first --second 2>&1 | '
                           'grep -m1 -o "unrecognized option .*"); done', command,
                           *(name for _, name in listed)]).stdout.splitlines()
    return [word for (letter, name), said in zip(listed, refused) if f"'{name}'" not in said
            for spelling in (name, letter) if spelling
            for word in ([spelling] if "--first" in said else [spelling, "value"])]


@pytest.mark.parametrize("command", ["srun", "sbatch", "salloc"])
def test_a_path_is_translated_after_any_option(cluster, job, command):
    cluster.write(f"bin/{command}", f'#!/bin/sh\ntest "$*" = --version && exec /usr/bin/{command} '
                  '--version\nprintf "%s\\n" "$@"\n', 0o755)
    cluster.write("job/nodes", "node1\n")
    words = every_option(cluster, command)
    assert len(words) > 150
    if command == "salloc":
        words.append("--no-shell")
    shown = cluster.run(["/usr/bin/srun", busybox(cluster, mounts=[f"{job}:/job"]), command, *words,
                         "--nodef", "/job/nodes", "-vD", "/job", "app", "-F", "/job/nodes"],
                        env={"PATH": f"{cluster.dir}/bin:/usr/bin:/bin"})
    assert shown.stdout.splitlines()[-6:] == [
        f"{job}/nodes", "-vD", str(job), "app", "-F", "/job/nodes"]


def test_paths_of_srun(cluster, job):
    cluster.write("job/sub/fed", "fed\n")
    cluster.write("job/nodes", "node1\n")
    cluster.write("job/prolog", "#!/bin/sh\necho export FROM=$(ls -d /.brolga)\n", 0o755)
    assert inside(cluster, job, """
srun --cpu-bind none --chdir /job/sub pwd
srun -lo /job/labelled echo a; cat /job/labelled
ln -s /job/sub /tmp/link; srun --inp /tmp/link/fed -F /job/nodes cat
SLURM_STDOUTMODE=/job/variable srun echo b; cat /job/variable
echo '0 echo c' > /tmp/tasks; srun --multi /tmp/tasks
srun --task-pro /job/prolog sh -c 'echo $FROM'
printf '#!/bin/sh\\necho d' > /bin/made; chmod +x /bin/made; srun --bcast=/job/sent made
scontrol show hostlist /job/nodes
""", "-wnode1") == ["/job/sub", "0: a", "fed", "b", "c", "/.brolga", "d", "node1"]


def test_each_component_has_its_own_directory(cluster, job):
    cluster.mkdir("job/sub")
    assert inside(cluster, job, "srun -l -N1 -D /job pwd : -N1 -D /job/sub pwd | sort",
                  "-N2") == ["0: /job", "1: /job/sub"]


def test_paths_of_sbatch(cluster, job):
    cluster.write("job/sub/fed", "fed\n")
    cluster.write("job/nodes", "node2\n")
    cluster.write("job/script", '#!/bin/sh\n#SBATCH -J "a b" -o /job/directive # -o /job/no\n'
                  "#SBATCH -D /job/sub --input=fed -F /job/nodes\n"
                  "cat; hostname\n#SBATCH -o /job/no\n")
    printed = inside(cluster, job, """
sbatch -Q --array 1 -o /job/array-%a --wrap 'echo array'
sbatch -Q /job/script
sed s/directive/piped/ /job/script | sbatch -Q
SBATCH_OUTPUT=/job/variable sbatch -Q /job/script
sbatch -Q -o ../given /job/script
sbatch -Q -o /job/wrapped --wrap /bin/pwd
mkdir /only-here; sbatch -o /only-here/out /job/script || echo refused
""")
    assert "is the container's own" in printed[0] and printed[-1] == "refused"
    cluster.wait_for_idle()
    assert (job / "array-1").read_text() == "array\n"
    for name in ("directive", "piped", "variable", "given"):
        assert (job / name).read_text() == "fed\nnode2\n", name
    assert (job / "wrapped").read_text() == "/\n"


def test_a_script_that_unsets_its_gpus_leaves_each_task_its_own(cluster, job):
    fake_gpus(cluster)
    assert inside(cluster, job, """unset CUDA_VISIBLE_DEVICES
srun -n2 --gpus-per-task=1 --label sh -c 'echo $CUDA_VISIBLE_DEVICES' | sort
""", "-N1", "-n2", "--gpus=2") == ["0: 0", "1: 1"]


def test_export_gives_its_values(cluster, job):
    image = stored(cluster, cluster.push(cluster.load_image("busybox").extend(
        Env=["PATH=/bin:/usr/bin", "A=image"])))
    show = "/bin/sh -c 'echo $PATH $A $B $LD_LIBRARY_PATH'"
    assert inside(cluster, job, f"""{show}
srun --export=ALL,PATH=/given,LD_LIBRARY_PATH=/libs {show}
srun {show}
export A=script LD_LIBRARY_PATH=/script; srun {show}
srun --export=NONE {show}
""", "--export=ALL,A=job,B=job", image=image, env={"B": "edf"}) == [
        "/bin:/usr/bin job job", "/given job job /libs", "/bin:/usr/bin job job",
        "/bin:/usr/bin script job /script", "/bin:/usr/bin image edf"]

    cluster.site('[defaults.env]\nB = "site"\nC = "site"\n[policy]\nlocked_env = ["C"]\n')
    step = cluster.run(["srun", "--export=ALL,A=2000,B=1,C=1", "--container-env=A",
                        f"--container-image={image}", "sh", "-c", "echo $A $B $C"],
                       env={"A": "own"})
    assert step.stdout == "2000 1 site\n"


def test_a_later_step_of_a_named_container_has_its_own_paths(cluster, job):
    prolog = cluster.write("prolog", "#!/bin/sh\necho export FROM=$(ls -d /.brolga)\n", 0o755)
    ended = cluster.sbatch(f"""srun {busybox(cluster)} --environment-name=c true
srun --environment-name=c --container-mounts={job}:/job --container-workdir=/job \\
    sh -c 'srun --overlap -o /job/absolute echo a; srun --overlap -o relative echo b'
srun --environment-name=c --task-prolog={prolog} sh -c 'echo $FROM'
""")
    assert ended.output == "/.brolga\n"
    assert [(job / name).read_text() for name in ("absolute", "relative")] == ["a\n", "b\n"]
    cluster.assert_clean()


def test_no_variable_opens_the_list_of_host_commands(cluster):
    step = cluster.run(["srun", busybox(cluster), "sh", "-c",
                        "ln -s /.brolga/brolga-guest /usr/bin/getent; "
                        "SLURM_SCRIPT_CONTEXT=prolog_task /usr/bin/getent passwd"], check=False)
    assert (step.returncode, step.stdout) == (127, "")
    assert "not one of the host's commands" in step.stderr


def test_a_job_stays_inside_when_its_tool_clears_the_variables(cluster, job):
    inside(cluster, job, f"env -i /usr/bin/sbatch -Q -o /job/where --wrap '{WHERE}'")
    cluster.wait_for_idle()
    assert (job / "where").read_text().endswith("inside\n")


def test_only_a_real_dependency_excuses_a_missing_image(cluster):
    script = cluster.write("job.sh", "#!/bin/sh\n")
    option = "--container-image=./absent.sqsh"
    refused = cluster.run(["sbatch", option, script, "-data"], check=False)
    assert refused.returncode != 0 and "absent.sqsh" in refused.stderr
    held = cluster.submit("true", "--hold")
    cluster.submit(f"#!/bin/sh\n#SBATCH -Hdafterok:{held}\n", option)


def test_a_job_keeps_what_its_script_has_changed(cluster, job):
    cluster.mkdir("job/sub")
    show = cluster.write("job/show", "#!/bin/sh\necho $FOO ${PATH%%:*} $LD_LIBRARY_PATH $PWD\n",
                         0o755).name
    printed = inside(cluster, job, f"""
export PATH=/venv:$PATH FOO=script LD_LIBRARY_PATH=/job/lib
sbatch -Q -D /job/sub -o /job/given /job/{show}
cd /job/sub
sbatch -Q -o /job/kept --wrap '/job/{show}; srun /job/{show}'
sbatch -Q -o /job/none --export=NONE /job/{show}
salloc -Q srun /job/{show}
""", env={"FOO": "edf", "PATH": "/bin:/usr/bin"})
    cluster.wait_for_idle()
    kept = "script /venv /job/lib /job/sub"
    assert printed == [kept]
    assert [(job / name).read_text().splitlines() for name in ("given", "kept", "none")] == [
        [kept], [kept, kept], ["edf /bin /job/sub"]]


def test_a_path_that_the_host_has_too_is_the_containers(cluster, job):
    printed = inside(cluster, job, """
srun -o /tmp/o.txt -e /dev/null -i none echo a; cat /tmp/o.txt
echo b > /etc/shells; srun -i /etc/shells cat
cd /tmp; srun -o relative-%j echo c; cat relative-$SLURM_JOB_ID
srun -o /dev/null -i 0 echo hidden
for refused in 'srun -o /tmp/%t true' 'sbatch -o relative --wrap true' \
    'sbatch -D /tmp --wrap true' 'srun --epilog=/bin/sh true' 'scontrol update StdOut=/tmp/o'
do $refused 2>&1 | grep -c "is the container's own"; done
""")
    assert printed == ["a", "b", "c"] + ["1"] * 5


def test_salloc_runs_nothing_on_the_host_unasked(cluster, job):
    cluster.write("job/where", f"#!/bin/sh\n{WHERE}\n", 0o755)
    assert inside(cluster, job, """
salloc -Q /job/where 2>&1 | grep -c 'outside this container'
salloc -Q 2>&1 | grep -c 'outside this container'
salloc -Q srun -o /job/out /job/where; cat /job/out
salloc -Q --environment=none /job/where
""") == ["1", "1", "inside", "host"]
