"""The user guide's examples."""

import pytest

from tests.support import host_image
from tests.support.apt_repository import Repository, write_wheel

from .pmix import needs_pmix
from .transcripts import copy_examples, sections, type_in

SECTIONS = sections("user.md")
# What each section needs in the registry.
IMAGES = {"A first job": ["busybox"], "An MPI simulation": ["mpi"], "PyTorch training": [],
          "Interactive work": ["busybox"], "A pod": ["mpi", "redis"],
          "Keeping track of images": ["busybox"], "Your own software": [],
          "What a job ran": ["busybox"]}


@pytest.fixture
def examples(cluster):
    cluster.env["GLOO_SOCKET_IFNAME"] = "lo"
    return copy_examples(cluster)


def follow(cluster, examples, title):
    for name in IMAGES[title]:
        cluster.image(name)
    type_in(cluster, examples, SECTIONS[title])


@pytest.mark.parametrize("title", [
    pytest.param(title, marks=[needs_pmix] if "mpi" in IMAGES[title] else [])
    for title in sorted(SECTIONS.keys() - {"PyTorch training", "Your own software"})])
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
