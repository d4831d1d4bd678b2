"""mpirun, sbcast, submitit, Jupyter and debuggers, as the guide to everyday tools has them."""

import json
import os
import re
import shutil
import signal
import sysconfig
import tarfile
from pathlib import Path

import pytest

from tests.support import host_image, oci

from .pmix import HAS_OPEN_MPI_6
from .sandbox.layout import PROJECT
from .sandbox.machines import path_on
from .steps import busybox, finish, only_job, stored
from .test_main_job import RANKS
from .transcripts import copy_examples, sections, type_in

GUIDE = sections("tools.md")


def hosts_program(cluster, name):
    """Mounts that add it, and its libraries, to the `mpi` image, which is of the same Debian."""
    path = shutil.which(name)
    return [path, *re.findall(r"=> (/\S+)", cluster.run(["ldd", path]).stdout)]


@pytest.mark.parametrize("title, image", [("mpirun", "mpi"), ("sbcast", "busybox")])
def test_a_section(cluster, title, image):
    if title == "mpirun" and HAS_OPEN_MPI_6:
        pytest.skip("even on the host, Open MPI 6 cannot connect nodes that share their address")
    cluster.image(image)
    examples = copy_examples(cluster)
    # bob's usual store probably has the image.
    cluster.env["EDF_IMAGESTORE"] = "/scratch/bob/.edf_imagestore"
    type_in(cluster, examples / "tools", GUIDE[title])
    cluster.assert_clean()


def test_mpichs_mpiexec(cluster):
    edf = cluster.edf(image=stored(cluster, cluster.image("mpi")), mounts=[
        *hosts_program(cluster, "mpiexec.hydra"), shutil.which("hydra_pmi_proxy")])
    job = cluster.sbatch("mpiexec.hydra /opt/mpi/allreduce-mpich", f"--environment={edf}", "-N2",
                         "--ntasks-per-node=2")
    assert (job.exit_code, sorted(job.output.splitlines())) == (0, RANKS)
    cluster.assert_clean()


def test_sbcast_translates_its_paths(cluster):
    for node in ("node1", "node2"):
        cluster.run(["mkdir", "/tmp/cast"], node=node)
        cluster.callback(shutil.rmtree, path_on(node, "/tmp/cast"))
    job = cluster.sbatch("""set -e
        echo own > /etc/own
        sbcast -t 20 /etc/own /local/a --size 1m
        cd /local; sbcast -fp -- a b
        cd /etc; sbcast --time 20 own ../local/c
        srun cat /local/a /local/b /local/c
        for refused in "own /tmp/lost" "own lost" "--send-libs /bin/sh /local/sh"; do
            sbcast $refused 2>&1 | head -n1
        done""", busybox(cluster, mounts=["/tmp/cast:/local:nofail"]), "-N2")
    *sent, absolute, relative, libraries = job.output.splitlines()
    assert sent == ["own"] * 6, job.output
    assert '"/tmp" is the container\'s own' in absolute and '"/etc" is the' in relative
    assert "--send-libs" in libraries


@pytest.mark.slow
def test_submitit(cluster):
    if not shutil.which("micromamba"):
        pytest.skip("micromamba is not installed, so there is no submitit")
    cluster.image("submitit")
    with tarfile.open(fileobj=cluster.load_image("submitit").layers[-1].blob.open()) as layer:
        layer.extractall(cluster.dir / "layer")
    directory = copy_examples(cluster) / "tools"
    cluster.env["PYTHONPATH"] = cluster.dir / "layer/opt/submitit"
    type_in(cluster, directory, GUIDE["submitit"])

    # From inside a container, with nothing about Brolga in the program.
    cluster.write(directory / "inside.py", """import os, submitit
executor = submitit.AutoExecutor("logs", cluster="slurm")
executor.update_parameters(nodes=2, tasks_per_node=1)
print(*executor.submit(lambda: os.path.exists("/opt/submitit")).results())""")
    job = cluster.sbatch("python3 inside.py", "--environment=./sweep.toml", cwd=directory)
    assert job.output.endswith("True True\n"), job.output


def debug(cluster, debugger, *arguments):
    """A task that reads its input, and a debugger that is attaching to it."""
    edf = cluster.edf(image=cluster.image("mpi"), mounts=hosts_program(cluster, debugger))
    step = cluster.start(["srun", "-wnode2", f"--environment={edf}", "sh", "-c",
                          "cp /bin/dash /only-here; exec /only-here -c 'echo $$; read a; echo $a'"])
    pid = step.stdout.readline().strip()
    return step, cluster.start(["brolga", "attach", only_job(cluster), "--node", "node2", "--",
                                debugger, *arguments, "-p", pid])


def test_strace_attaches(cluster):
    step, strace = debug(cluster, "strace", "-o", "trace")
    assert "attached" in strace.stderr.readline()
    assert step.communicate("traced\n", 30)[0] == "traced\n"
    finish(strace)
    assert 'write(1, "traced' in (cluster.dir / "trace").read_text()


@pytest.mark.slow
def test_gdb_attaches(cluster):
    if not shutil.which("gdb"):
        pytest.skip("Debian's gdb is not installed")
    step, gdb = debug(cluster, "gdb", "-batch", "-ex", "backtrace", "-ex", "info proc exe")
    _, shown, errors = finish(gdb)
    assert re.search(r"#0 .*read", shown) and "exe = '/only-here'" in shown, shown + errors
    assert step.communicate("still running\n", 30)[0] == "still running\n"


STUB_KERNEL = """#!/bin/sh
test "$1" = -c && exit
trap 'echo interrupted' INT
echo "$1 $2 $3 $(cat "$4") $PWD"
while :; do sh -c 'echo waiting; exec sleep 100'; done
"""


def test_a_kernel_is_interrupted_once_and_ends_with_its_server(cluster, stores):
    image = cluster.push(cluster.load_image("busybox").extend(
        oci.layer({"bin/python3": oci.program(STUB_KERNEL)}), WorkingDir="/etc"))
    cluster.edf(image=image, name="My env.toml")
    assert "ipykernel" in stores.refused("kernel", "install", "My env.toml", "--python", "false")
    kernels = stores.home / ".local/share/jupyter/kernels"
    assert not kernels.exists()
    stores.brolga("kernel", "install", "My env.toml")
    spec = json.loads((kernels / "brolga-my-env/kernel.json").read_text())
    assert spec["env"] == {"EDF_IMAGESTORE": str(stores.path)}

    connection, notebooks = cluster.write("runtime/kernel.json", "ports"), cluster.mkdir("books")
    server = cluster.start(
        ["python3", "-c", "import os, subprocess, sys\n"
         "os.environ['JPY_PARENT_PID'] = str(os.getpid())\n"
         "print(subprocess.Popen(sys.argv[1:], start_new_session=True).pid, flush=True); input()",
         *(word.format(connection_file=connection) for word in spec["argv"])], cwd=notebooks)
    launcher = int(server.stdout.readline())
    assert server.stdout.readline() == f"-m ipykernel_launcher -f ports {notebooks}\n"
    assert server.stdout.readline() == "waiting\n"
    os.killpg(launcher, signal.SIGINT)
    assert [server.stdout.readline() for _ in range(2)] == ["interrupted\n", "waiting\n"]
    assert finish(server, 30)[1] == ""
    cluster.assert_clean()


def test_a_kernel_keeps_its_relative_paths_and_its_name(cluster, stores):
    image = cluster.push(cluster.load_image("busybox").extend(
        oci.layer({"bin/python3": oci.program("#!/bin/sh\ncat /data/project\n")})))
    for project in ("p1", "p2"):
        cluster.write(f"{project}/data/project", project)
        cluster.write(f"{project}/env.toml", f'image = "{image}"\nmounts = ["./data:/data"]\n')

    def install(project, *options, **how):
        return cluster.run(["brolga", "kernel", "install", "env.toml", *options],
                           cwd=cluster.dir / project, **how)

    def start():
        spec = stores.home / ".local/share/jupyter/kernels/brolga-env/kernel.json"
        connection = cluster.write("connection.json", "")
        return cluster.run([word.format(connection_file=connection)
                            for word in json.loads(spec.read_text())["argv"]]).stdout

    install("p1")
    install("p1")
    assert "--force" in install("p2", check=False).stderr
    assert start() == "p1"
    install("p2", "--force")
    assert start() == "p2"


@pytest.mark.slow
def test_jupyter_interrupts_and_restarts_a_kernel(cluster, stores):
    if not (host_image.PACKAGES / "ipykernel").exists():
        pytest.skip("Debian's python3-ipykernel is not installed")
    image = cluster.push(host_image.make(cluster.load_image("busybox"), [
        host_image.PYTHON, Path(sysconfig.get_path("stdlib")), host_image.PACKAGES / "zmq"],
        cluster.dir))
    cluster.edf(image=image, name="train.toml", mounts=[str(host_image.PACKAGES)])
    command = re.findall("```sh\n(.*)\n```", GUIDE["Jupyter"])[0]
    cluster.run(command.split())
    notebooks = cluster.mkdir("notebooks")
    shown = cluster.run([host_image.PYTHON, PROJECT / "tests/cluster/notebook.py", "brolga-train"],
                        cwd=notebooks).stdout
    assert shown.splitlines() == [f"{image} {notebooks}", "KeyboardInterrupt", "42", "NameError",
                                  "False", "NameError"]
    assert (notebooks / "result").exists()
    cluster.assert_clean()
