"""The user guide's transcripts, typed as they stand. In their output, "..." stands for any text."""

import re
import shutil

import pytest

from tests.support import host_image
from tests.support.apt_repository import Repository, write_wheel

from .sandbox.layout import PROJECT

SECTIONS = dict(section.split("\n", 1) for section in
                (PROJECT / "docs/guides/user.md").read_text().split("\n## ")[1:])
# What each section needs in the registry.
IMAGES = {"A first job": ["busybox"], "An MPI simulation": ["mpi"], "PyTorch training": [],
          "Interactive work": ["busybox"], "A pod": ["mpi", "redis"],
          "Keeping track of images": ["busybox"], "Your own software": [],
          "What a job ran": ["busybox"]}
SEPARATOR = "--- next command ---"


@pytest.fixture
def examples(cluster):
    copy = shutil.copytree(PROJECT / "examples", cluster.dir / "examples")
    for path in (copy, *copy.rglob("*")):
        shutil.chown(path, "bob")
    cluster.env.update(HOME=cluster.mkdir("home"), SCRATCH=cluster.mkdir("scratch"),
                       EDF_IMAGESTORE=cluster.dir / "scratch/store", GLOO_SOCKET_IFNAME="lo")
    return copy


def follow(cluster, examples, title):
    for name in IMAGES[title]:
        cluster.image(name)
    transcript = "".join(re.findall(r"```console\n(.*?)```", SECTIONS[title], re.DOTALL))
    assert transcript
    steps = [each.split("\n", 1) for each in re.split(r"^\$ ", transcript, flags=re.MULTILINE)[1:]]
    script = ["set -e"]
    for command, _ in steps:
        # What a person would type into salloc's shell goes to it as a script.
        if command.startswith("salloc"):
            script.append(f"{command} sh -ec \"$(cat <<'JOB'")
        else:
            script.append("JOB\n)\"" if command == "exit" else command)
        script.append(f"echo '{SEPARATOR}'")
    outputs = cluster.run(["bash", "-c", "\n".join(script)], cwd=examples, timeout=300).stdout
    for (command, shown), output in zip(steps, outputs.split(SEPARATOR + "\n")[:-1], strict=True):
        pattern = ".*".join(map(re.escape, re.split(r"\.\.\.\n?", shown)))
        assert re.fullmatch(pattern, output, re.DOTALL), f"$ {command}\n{output}"


@pytest.mark.parametrize("title", sorted(SECTIONS.keys() - {"PyTorch training",
                                                            "Your own software"}))
def test_a_section(cluster, examples, title):
    follow(cluster, examples, title)


def test_your_own_software(cluster, examples):
    with Repository(cluster.dir / "repository") as repository:
        write_wheel(repository.directory / "wheels", "tabulate", "")
        image = cluster.push(repository.client(cluster.load_image("mpi")))
        cluster.run(["brolga", "pull", "--name", "python", image])
        follow(cluster, examples, "Your own software")


@pytest.mark.slow
def test_the_training(cluster, examples):
    if not host_image.has_pytorch():
        pytest.skip("Debian's python3-torch is not installed")
    image = cluster.push(host_image.make(cluster.load_image("busybox"), host_image.PYTORCH,
                                         cluster.dir))
    cluster.run(["brolga", "pull", "--name", "pytorch", image], timeout=600)
    follow(cluster, examples, "PyTorch training")


@pytest.mark.parametrize("command", ["brolga run hello.toml",
                                     "srun --pty --environment=hello.toml sh"])
def test_a_shell(cluster, examples, command):
    assert command + "  " in SECTIONS["Interactive work"]
    cluster.image("busybox")
    terminal = cluster.terminal(command.split(), cwd=examples)
    terminal.send('echo "$GREETING"; exit 3\n')
    terminal.expect("Hello from a container")
    assert terminal.wait() == 3
