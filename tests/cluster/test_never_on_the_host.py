"""What has asked for a container runs in one, or not at all."""

import re

from .sandbox.layout import PLUGIN, PLUGSTACK, SLURM_CONF
from .steps import WHERE, busybox, stored


def test_pyxis_variables_stand_for_options(cluster):
    image = stored(cluster, cluster.image("busybox"))
    variables = {"PYXIS_CONTAINER_IMAGE": image, "PYXIS_CONTAINER_REMAP_ROOT": "1",
                 "PYXIS_CONTAINER_WORKDIR": "/bin"}
    show = f"{WHERE}; id -u; pwd"
    step = cluster.run(["srun", "--container-workdir=/etc", "sh", "-c", show], env=variables)
    assert step.stdout.split() == ["inside", "0", "/etc"]
    assert cluster.sbatch(f"srun sh -c '{show}'", env=variables).output.split() == [
        "inside", "0", "/bin"]
    exported = cluster.run(["srun", f"--export=ALL,PYXIS_CONTAINER_IMAGE={image}",
                            "sh", "-c", WHERE])
    assert exported.stdout == "inside\n"
    alone = cluster.run(["srun", "sh", "-c", WHERE],
                        env={"PYXIS_CONTAINER_WORKDIR": "/bin", "PYXIS_CONTAINER_IMAGE": ""})
    assert alone.stdout == "host\n"


def test_pyxis_variables_that_nobody_reads_are_refused(cluster):
    variable = {"PYXIS_CONTAINER_IMAGE": cluster.image("busybox")}
    cluster.replace_file(PLUGSTACK, "")
    waiting = cluster.submit("echo ran", "--hold", env=variable)
    cluster.replace_file(PLUGSTACK, f"required {PLUGIN} pyxis_options=off\n")
    step = cluster.run(["srun", "echo", "ran"], env=variable, check=False)
    assert step.stdout == "" and "has turned Pyxis's options off" in step.stderr
    cluster.run(["scontrol", "release", waiting])
    job = cluster.wait(waiting)
    assert job.state == "FAILED" and "submitted for Pyxis" in job.output


def test_an_image_from_an_empty_variable_is_refused(cluster):
    step = cluster.run(["srun", f"--environment={cluster.edf(image='${IMAGE}')}", "echo", "ran"],
                       env={"IMAGE": ""}, check=False)
    assert step.stdout == "" and "env.toml:1" in step.stderr and "is empty" in step.stderr


def test_a_node_without_the_plugin_runs_no_step(cluster):
    cluster.plugstack("", node="node2")
    option = busybox(cluster)
    job = cluster.sbatch("srun --mpi=none /bin/touch ran", option, "-wnode2", "--export=NONE")
    assert job.exit_code != 0 and "plugin-is-not-loaded-on-this-node" in job.output
    cluster.write("tasks.conf", "* touch ran\n")
    for words in (["-wnode2", "--multi-prog", "tasks.conf"],
                  ["-wnode1", "true", ":", "-wnode2", "touch", "ran"]):
        job = cluster.sbatch(" ".join(["srun", option, *words]), "-N2")
        assert job.exit_code != 0, job.output
    assert not (cluster.dir / "ran").exists()
    assert cluster.sbatch("echo $SLURM_THREADS; srun true", option, "-wnode1").output == "\n"
    script = "echo $SLURM_THREADS; srun sh -c 'echo $SLURM_THREADS'"
    for words, env in (([], {"SLURM_THREADS": "4"}), (["--export=ALL,SLURM_THREADS=4"], {})):
        assert cluster.sbatch(script, option, "-wnode1", *words, env=env).output == "4\n4\n"
        job = cluster.sbatch("srun true", option, "-wnode2", *words, env=env)
        assert job.exit_code != 0 and "plugin-is-not-loaded-on-this-node" in job.output


def test_a_site_can_require_a_node_feature(cluster):
    cluster.replace_file(SLURM_CONF, re.sub(
        r"^NodeName=(node\d)", lambda node: f"{node[0]} Features=any,{node[1]}-only",
        SLURM_CONF.read_text(), flags=re.MULTILINE))
    cluster.plugstack(f"required {PLUGIN} feature=node2-only groups=bob\n")
    option = busybox(cluster)
    assert cluster.run(["srun", option, "hostname"]).stdout == "node2\n"
    assert cluster.run(["srun", "--prefer=any", option, "hostname"]).stdout == "node2\n"
    assert cluster.sbatch("#!/bin/sh\n#SBATCH -C node1-only|any\nsrun hostname",
                          option).output == "node2\n"
    for counted in ("--constraint=any*1", "--prefer=any*1"):
        step = cluster.run(["srun", counted, option, "hostname"], check=False)
        assert step.stdout == "" and f"{counted} has a count" in step.stderr
    assert cluster.run(["srun", "--edf=none", "hostname"], user="alice").stdout == "node1\n"


def test_a_job_that_a_step_submits_inherits_its_environment(cluster):
    submit = f"sbatch -Q -o $0 --wrap '{WHERE}'"
    cluster.run(["srun", busybox(cluster), "sh", "-c", submit, "lone"])
    cluster.write("submit", submit.replace("$0", "joined"))
    cluster.sbatch(f"srun {busybox(cluster)} --environment-name=c true\n"
                   "srun --environment-name=c sh submit")
    cluster.wait_for_idle()
    assert [(cluster.dir / name).read_text() for name in ("lone", "joined")] == ["inside\n"] * 2
