"""brolga run: the same container without Slurm, on a machine with no site configuration."""

import pytest

from .sandbox.layout import WORKSTATION


@pytest.fixture
def edf(cluster):
    cluster.env["BROLGA_CONFIG_DIR"] = "/no/such"
    return cluster.edf(image=cluster.image("busybox"), mounts=[".:/here"], workdir="/here",
                       env={"PS1": "inside> ", "WHO": "world"})


def test_an_interactive_shell(cluster, edf):
    terminal = cluster.terminal(["brolga", "run", edf], node=WORKSTATION)
    terminal.expect("inside> ")
    terminal.send("tty; stty size; grep ^ID= /etc/os-release\n")
    terminal.expect(r"/dev/pts/\d+\s+24 80\s+ID=busybox")
    terminal.send("sh -c 'echo started$((1+1)); exec sleep 600'\n")
    terminal.expect("started2")
    terminal.send("\x03")
    terminal.expect("inside> ")
    terminal.send("echo status=$?; exit 7\n")
    terminal.expect("status=130")
    assert terminal.wait() == 7
    assert "job control" not in terminal.output
    cluster.assert_clean()


def test_ctrl_c_ends_a_command(cluster, edf):
    terminal = cluster.terminal(["brolga", "run", edf, "--", "sh", "-c", "echo up; exec sleep 600"])
    terminal.expect(r"\bup\r")
    terminal.send("\x03")
    assert terminal.wait() in (130, -2)
    cluster.assert_clean()


def test_a_command_has_its_input_words_and_status(cluster, edf, user):
    done = cluster.run(["brolga", "run", edf, "--", "sh", "-c",
                        'cat; echo "$WHO $1 $2"; ls env.toml; exit 3', "-", "[a,b]", "--json"],
                       stdin="typed\n", user=user, check=False)
    assert (done.returncode, done.stdout) == (3, "typed\nworld [a,b] --json\nenv.toml\n")
    assert cluster.run(["brolga", "run", edf, "--", "absent"], user=user,
                       check=False).returncode == 127


def test_verbose_shows_podman_and_the_phases(cluster, edf):
    log = cluster.run(["brolga", "run", "-v", edf, "--", "true"]).stderr
    assert "--rootfs" in log and "phase" in log


def test_a_variable_of_the_image_may_look_like_one_of_the_host(cluster):
    image = cluster.push(cluster.load_image("busybox").extend(Env=["MPI_HOME=/opt/mpi"]))
    cluster.env["OMPI_HOME"] = "/host"
    edf = cluster.edf(image=image, env={"A": "${MPI_HOME}/lib"})
    step = cluster.run(["srun", f"--environment={edf}", "sh", "-c", "echo $A"])
    assert step.stdout == "/opt/mpi/lib\n"
    cluster.edf(image=image, env={"A": "${OMPI_HOM}"})
    slip = cluster.run(["sbatch", f"--environment={edf}", "--wrap=true"], check=False)
    assert slip.returncode != 0 and "did you mean ${OMPI_HOME}?" in slip.stderr
