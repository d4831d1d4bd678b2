"""The apptainer and singularity commands, as workflow engines call them."""

import http.server
import json
import shutil
import signal
import threading
from functools import partial

import pytest

from tests.support import oci

from .steps import finish, load_installation
from .stores import Stores, image_saying
from .transcripts import copy_examples, sections, type_in


class Shims(Stores):
    def __init__(self, cluster, brolga="brolga"):
        super().__init__(cluster)
        self.directory = cluster.run([brolga, "shims"]).stdout.strip()
        cluster.env["PATH"] = f"{cluster.run(['printenv', 'PATH']).stdout.strip()}:{self.directory}"
        self.busybox = f"docker://{cluster.image('busybox')}"

    def run(self, *words, **how):
        return self.cluster.run(["singularity", *words], **how)

    def shell(self, options, script, **how):
        return self.run("exec", *options, self.busybox, "sh", "-c", script, **how).stdout

    def refusal(self, *words, **how):
        done = self.run(*words, check=False, **how)
        assert done.returncode != 0 and done.stdout == "", done
        return done.stderr


@pytest.fixture
def shims(cluster):
    return Shims(cluster)


def test_an_installation_has_them_off_the_path_and_points_out_a_real_apptainer(cluster):
    prefix = load_installation(cluster)
    assert not list(prefix.glob("bin/[as]*"))
    shims = Shims(cluster, prefix / "bin/brolga")
    assert shims.directory.startswith(str(prefix))
    assert shims.run("--version").stdout.startswith("apptainer version 1.1.0+brolga.")
    assert cluster.run(["apptainer", "exec", shims.busybox, "echo", "hi"]).stdout == "hi\n"
    assert shims.brolga("shims").stderr == ""
    real = cluster.write("bin/apptainer", "#!/bin/sh\n", 0o755)
    assert str(real) in shims.brolga(
        "shims", env={"PATH": f"{cluster.env['PATH']}:{real.parent}"}).stderr


def test_the_home_tmp_and_the_directory_are_the_hosts(cluster, shims):
    work = cluster.mkdir("work")
    image = cluster.push(cluster.load_image("busybox").extend(WorkingDir="/etc"))
    note = f"/tmp/{cluster.dir.name}"
    done = shims.run("exec", f"docker://{image}", "sh", "-c",
                     f"pwd; touch here ~/home {note}; exit 3", cwd=work, check=False)
    assert (done.returncode, done.stdout) == (3, f"{work}\n")
    assert (work / "here").exists() and (shims.home / "home").exists()
    look = f"for f in ~/home {note} {work}/here; do test -e $f && echo 1 || echo 0; done; pwd"
    assert shims.shell(["--no-home"], look, cwd=work).split() == ["0", "1", "1", str(work)]
    assert shims.shell(["--contain"], look, cwd=work).split() == ["0", "0", "0", str(shims.home)]
    assert shims.shell(["--home", work], f"echo $HOME; {look}", cwd=work).split() == [
        str(work), "0", "1", "1", str(work)]
    cluster.run(["rm", note])


def test_variables_and_binds(cluster, shims):
    data = cluster.write("a,$b:c/file", "data\n").parent
    data.chmod(0o777)
    escaped = str(data).replace(",", "\\,").replace(":", "\\:")
    variables = {"HOST": "host", "SINGULARITYENV_A": "$(a) b", "APPTAINERENV_EMPTY": "",
                 "CUDA_VISIBLE_DEVICES": "", "APPTAINERENV_SLURM_X": "mine", "SLURM_X": "jobs",
                 "APPTAINERENV_PREPEND_PATH": "/first", "SINGULARITY_BIND": f"{escaped}:/in:ro"}
    script = ('echo "$HOST|$A|${EMPTY-unset}|$SLURM_X|$SINGULARITYENV_A|$PATH"; '
              "cat /in/file; touch /in/x || echo ro")
    rest = f"|$(a) b||mine||/first:{oci.DEFAULT_PATH.removeprefix('PATH=')}\ndata\nro\n"
    assert shims.shell(["--network=none"], script, env=variables) == "host" + rest
    assert shims.shell(["--cleanenv", "--nv"], script, env=variables) == rest


def test_the_root_is_read_only_unless_asked(shims):
    script = "mkdir /results && echo 1 > /results/o && cat /results/o"
    assert "Read-only" in shims.refusal("exec", shims.busybox, "sh", "-c", script)
    assert shims.shell(["--writable-tmpfs"], script) == "1\n"
    assert shims.shell(["--contain"], "touch /tmp/a /var/tmp/a ~/a && echo done") == "done\n"


def test_the_locale_is_passed_on(shims):
    locale = {"LC_ALL": "C.UTF-8", "LANG": "C", "LANGUAGE": "de", "APPTAINERENV_LANGUAGE": "fr"}
    script = "echo $LC_ALL $LANG $LANGUAGE"
    assert shims.shell([], script, env=locale) == "C.UTF-8 C fr\n"
    assert shims.shell(["--cleanenv"], script, env=locale) == "fr\n"


def test_containers_in_a_job_are_in_the_history(cluster, shims):
    cluster.env["BROLGA_HISTORY_DIR"] = cluster.dir / "history"
    edf = str(cluster.edf(image=cluster.image("busybox")))
    shims.shell([], "true")
    cluster.run(["srun", "-n2", "apptainer", "exec", shims.busybox, "true"])
    cluster.run(["srun", "brolga", "run", edf, "--", "true"])
    cluster.sbatch(f"#!/bin/sh\napptainer exec {shims.busybox} true\n")
    entries = json.loads(shims.brolga("history", "--json").stdout)
    assert [(each["step"], each["edf"]) for each in entries] == [
        ("0", None), ("0", edf), ("batch", None)]
    again = cluster.write("again.toml", shims.brolga("history", "--edf", entries[0]["job"]).stdout)
    assert cluster.run(["srun", f"--environment={again}", "echo", "hi"]).stdout == "hi\n"


def test_srun_names_the_image_that_a_pulled_file_stands_for(cluster, shims):
    folder = cluster.mkdir("folder")
    shims.run("pull", "--name", "r.sif", shims.busybox, env={"APPTAINER_PULLFOLDER": str(folder)})
    done = cluster.run(["srun", "--container-image=./r.sif", "true"], cwd=folder, check=False)
    assert done.returncode != 0 and "stands for" in done.stderr, done.stderr
    image = done.stderr.partition("stands for")[2].split('"')[1]
    assert cluster.run(["srun", f"--container-image={image}", "echo", "hi"]).stdout == "hi\n"


def test_cwltools_command_line(cluster, shims):
    out, temporary = cluster.mkdir("out"), cluster.mkdir("tmp")
    text = cluster.write("in, put", "input\n")
    image = cluster.push(cluster.load_image("busybox").extend(
        Entrypoint=["sh", "-c"], Cmd=["echo default"]))
    shims.run("pull", "--force", "--name", "tool.sif", f"docker://{image}")
    assert shims.run("run", "tool.sif").stdout == "default\n"
    done = shims.run(
        "--quiet", "run", "--contain", "--ipc", "--cleanenv", "--no-eval", "--pid", "--home",
        f"{out}:/aBcDeF", f"--mount=type=bind,source={temporary},target=/tmp",
        f'--mount=type=bind,"source={text}",target=/var/lib/cwl/in,readonly', "--pwd", "/aBcDeF",
        "--net", "--network", "none", cluster.dir / "tool.sif",
        "echo $HOME $$ /proc/[0-9]*; cp /var/lib/cwl/in result; touch $TMPDIR/t; "
        "ip -o link | cut -d' ' -f2,3; readlink /proc/self/ns/ipc",
        cwd=out, env={"SINGULARITYENV_TMPDIR": "/tmp"})
    first, *links, ipc = done.stdout.splitlines()
    assert first == "/aBcDeF 2 /proc/1 /proc/2"
    assert [link for link in links if "UP" in link] == ["lo: <LOOPBACK,UP,LOWER_UP>"]
    assert ipc != cluster.run(["readlink", "/proc/self/ns/ipc"]).stdout.strip()
    assert (out / "result").read_text() == "input\n" and (temporary / "t").exists()


@pytest.mark.parametrize("engine", ["singularity", "apptainer"])
def test_nextflows_command_lines(cluster, shims, engine):
    """As SingularityCache and SingularityBuilder make them in Nextflow 26."""
    cache, task = cluster.mkdir("cache"), cluster.mkdir("work/ab/cd")
    data = cluster.write("data dir/reads", "ACGT\n").parent
    cluster.run(["bash", "-c", f"{engine} pull  --name busybox.img.pulling.17 {shims.busybox} "
                 "> /dev/null && mv busybox.img.pulling.17 busybox.img"], cwd=cache)
    cluster.write(task / ".command.sh",
                  f"cat '{data}/reads' > out; sleep 100 & echo $NXF_DEBUG $(cat /proc/$$/comm)")
    prefix, quoted = f"{engine.upper()}ENV", str(data).replace(" ", "\\ ")
    asked = cluster.registry_requests()
    job = cluster.sbatch(f"""#!/bin/bash
NXF_TASK_WORKDIR={task}
set +u; env - PATH="$PATH" ${{TMP:+{prefix}_TMP="$TMP"}} ${{TMPDIR:+{prefix}_TMPDIR="$TMPDIR"}} \
{prefix}_NXF_DEBUG="0" {engine} exec --no-home --pid -B {quoted}:{quoted}:ro \
-B "$NXF_TASK_WORKDIR" {cache}/busybox.img /bin/sh -c "cd \\"$NXF_TASK_WORKDIR\\"; sh .command.sh"
""", "-wnode2", cwd=task)
    assert job.exit_code == 0 and (task / "out").read_text() == "ACGT\n", job.output
    # The sandbox's nodes cover a file in /proc, unlike its login machine.
    assert "does not allow --pid" in job.output and job.output.endswith("\n0 sh\n")
    assert cluster.registry_requests() == asked
    cluster.assert_clean()


@pytest.mark.parametrize("number, status", [(signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_a_signal_ends_a_task_with_its_own_processes(cluster, shims, number, status):
    task = cluster.start(["singularity", "exec", "--pid", shims.busybox, "sh", "-c",
                          "sleep 100 & echo up; exec sleep 100"])
    assert task.stdout.readline() == "up\n"
    task.send_signal(number)
    assert finish(task, 30)[0] == status
    cluster.assert_clean()


def test_a_pulled_file_is_no_copy_and_keeps_its_image(cluster, shims):
    def push(text):
        return "docker://" + cluster.push(cluster.load_image("busybox").extend(
            *image_saying(text).layers[-1:]))

    def says(file, **how):
        return shims.run("exec", file, "cat", "/says", **how).stdout

    shims.run("pull", "old.sif", push("old"))
    assert (cluster.dir / "old.sif").stat().st_size < 1000
    uri = push("new")
    assert "--force" in shims.refusal("pull", "old.sif", uri)
    shims.run("pull", "new.sif", uri)
    assert shims.removed("gc") == []
    assert (says("old.sif"), says("new.sif")) == ("old", "new")

    shutil.rmtree(shims.path)
    assert says("old.sif", node="node1") == "old"
    assert says("old.sif", user="alice", env={"HOME": None, "EDF_IMAGESTORE": None}) == "old"

    shims.run("pull", "whole.sif", uri, env={"EDF_IMAGESTORE": "void"})
    assert (cluster.dir / "whole.sif").read_bytes().startswith(b"hsqs")
    assert says("whole.sif") == "new"


def test_an_image_file_is_downloaded(cluster, shims):
    served = cluster.mkdir("served/moved")
    shims.brolga("convert", shims.busybox, "busybox.sqsh")
    (cluster.dir / "busybox.sqsh").rename(served / "index.html")
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=served.parent)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        cluster.callback(server.shutdown)
        url = f"http://127.0.0.1:{server.server_port}"
        # The server redirects to the directory's name with a slash.
        shims.run("pull", "--name", "tool.img", f"{url}/moved")
        assert "404" in shims.refusal("pull", f"{url}/absent")
    assert shims.run("exec", "tool.img", "echo", "hi").stdout == "hi\n"
    assert not list(cluster.dir.glob("*absent*"))


def test_the_sites_policy_applies(cluster, shims):
    shims.run("pull", "image.sif", shims.busybox)
    shims.brolga("convert", shims.busybox, "file.sqsh")
    work = cluster.mkdir("work")
    (shims.home / "mine").touch()
    cluster.site(f'[policy]\nallow_image_files = false\nlocked_env = ["A"]\n'
                 f'allowed_mount_sources = ["{work}"]\n')
    assert shims.run("exec", "image.sif", "ls", shims.home).stdout == ""
    assert "local images" in shims.refusal("exec", "file.sqsh", "true")
    assert "not allow mounting" in shims.refusal("exec", "-B", shims.home, "image.sif", "true")
    assert "variable" in shims.refusal("exec", "image.sif", "true", env={"APPTAINERENV_A": "b"})
    for rule, message in (('allowed_registries = ["example.org"]', "does not allow the image"),
                          ("require_site_images = true", "only images")):
        cluster.site(f"[policy]\n{rule}\n")
        assert message in shims.refusal("exec", "image.sif", "true")
        assert message in shims.refusal("pull", "other.sif", shims.busybox)


def test_a_site_that_runs_only_its_own_images_serves_them(cluster, shims):
    store = cluster.mkdir("site", "root")
    cluster.site(f'images.site_stores = ["{store}"]\npolicy.require_site_images = true\n')
    shims.brolga("pull", "--store", store, shims.busybox, user="root")
    shims.run("pull", "image.sif", shims.busybox)
    assert shims.run("exec", "image.sif", "echo", "hi").stdout == "hi\n"
    assert not shims.path.exists() or not list(shims.path.rglob("*.sqsh"))


def test_other_sources_and_a_run_script(cluster, shims):
    image = cluster.load_image("busybox").extend(oci.layer({
        ".singularity.d/runscript": oci.program('#!/bin/sh\necho "script $*"\n'),
        ".singularity.d/env/90-environment.sh": ""}))
    shims.run("pull", "layout.sif", f"oci://{image.write_layout(cluster.dir / 'layout')}")
    shims.brolga("tag", image.digest, "mine")
    shims.run("pull", "docker://mine")
    for file in ("layout.sif", "mine_latest.sif"):
        assert shims.run("run", file, "echo", "hi").stdout == "hi\n"
    shims.run("exec", "layout.sif", "sh", "-c", "mkdir tree; cp -a /bin /.singularity.d tree")
    cluster.run(["mksquashfs", "tree", "made.sif", "-quiet"])
    assert shims.run("run", "made.sif", "a", "b").stdout == "script a b\n"


def test_the_rest_of_apptainer_is_refused_by_name(shims):
    assert '"--overlay"' in shims.refusal("exec", "--overlay", "o.img", shims.busybox, "echo")
    assert '"library://"' in shims.refusal("pull", "library://alpine")
    assert "absent.sif" in shims.refusal("exec", "absent.sif", "echo")


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["Snakemake", "cwltool"])
def test_a_real_engine(cluster, engine):
    if not shutil.which(engine.lower()):
        pytest.skip(f"Debian's {engine.lower()} is not installed")
    cluster.image("busybox")
    cluster.image("mpi")
    directory = copy_examples(cluster) / "tools"
    type_in(cluster, directory, sections("tools.md")[engine])
    if engine == "Snakemake":
        assert len(list(directory.glob(".snakemake/slurm_logs/**/*.log"))) == 2
        # For a script, Snakemake mounts its own modules.
        cluster.write(directory / "script.smk", 'container: "docker://localhost:5000/mpi"\n'
                      'rule:\n  output: "image.txt"\n  script: "s.py"\n')
        cluster.write(directory / "s.py", "import os\nprint(os.environ['BROLGA_IMAGE'], "
                      "file=open(snakemake.output[0], 'w'))\n")
        cluster.run(["sh", "-c", "PATH=$PATH:$(brolga shims) snakemake --use-singularity -c1 "
                     "-s script.smk"], cwd=directory)
        assert (directory / "image.txt").read_text() == "localhost:5000/mpi:latest\n"
    cluster.assert_clean()
