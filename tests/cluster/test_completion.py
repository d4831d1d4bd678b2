"""Completion in the real shells, and the man pages."""

import re
import shlex

import pytest

from .sandbox.layout import BUILD

SHELLS = {
    "bash": (["bash", "--norc"], "source <(brolga completion bash)"),
    "zsh": (["zsh", "--no-rcs"], "autoload compinit; compinit -D; source <(brolga completion zsh)"),
    "fish": (["fish", "--no-config", "--private"], "brolga completion fish | source"),
}
# What is typed before Tab, and the words that the line then holds.
CASES = {
    "ren": ["render"],
    "render --expl": ["render", "--explain"],
    "run pyt": ["run", "pytorch"],
    "run --pull ne": ["run", "--pull", "ne"],
    "run --pull=alw": ["run", "--pull=always"],
    "validate --json pytorch trai": ["validate", "--json", "pytorch", "train.toml"],
    "render po": ["render", "pod.yaml"],
    "render my": ["render", "my run.toml"],
    "render ~/.edf/py": ["render", "HOME/.edf/pytorch.toml"],
    "hooks explain pyt": ["hooks", "explain", "pytorch"],
    "rmi localh": ["rmi", "localhost:5000/busybox:latest"],
    "inspect localhost:5000/b": ["inspect", "localhost:5000/busybox:latest"],
    "inspect --store ./project site-": ["inspect", "--store", "./project", "site-box:latest"],
    "inspect site-": ["inspect", "site-"],
    "pull ./trainin": ["pull", "./training.log"],
    "images --store=pro": ["images", "--store=project"],
    "run pytorch -- cat trainin": ["run", "pytorch", "--", "cat", "training.log"],
}


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_commands_options_edfs_and_images(cluster, shell):
    home = cluster.mkdir("home")
    cluster.env |= {"HOME": home, "EDF_IMAGESTORE": cluster.mkdir("store")}
    image = cluster.image("busybox")
    cluster.run(["brolga", "pull", image])
    cluster.run(["brolga", "pull", "--store", cluster.mkdir("project"), "--name=site-box", image])
    for name in ("home/.edf/pytorch.toml", "train.toml", "training.log", "my run.toml", "prose",
                 "pod.yaml"):
        cluster.write(name, "")
    # Completes with the real command, and shows what any other line would have run.
    cluster.write("bin/brolga", f"""#!/bin/sh
case $1 in __complete | completion) exec {BUILD}/bin/brolga "$@" ;; esac
printf 'ran '; printf "'%s' " "$@"; echo end
""", 0o755)

    argv, loading = SHELLS[shell]
    terminal = cluster.terminal(argv, env={"PATH": f"{cluster.dir}/bin:/usr/bin", "TERM": "dumb"})
    terminal.send(f"{loading}; brolga ready\n")
    terminal.expect("ran 'ready' end")
    seen = {}
    for typed in CASES:
        terminal.send(f"brolga {typed}\t\n")
        words = shlex.split(terminal.expect(r"ran ('.*') end")[1])
        seen[typed] = [word.replace(str(home), "HOME").rstrip("/") for word in words]
    assert seen == CASES


def test_a_broken_configuration_only_leaves_files_to_complete(cluster):
    cluster.site("nonsense")
    cluster.write("train.toml", "")
    terminal = cluster.terminal(["bash", "--norc"])
    terminal.send("source <(brolga completion bash); echo loaded$?\n")
    terminal.expect("loaded0")
    terminal.send("brolga render tra\t")
    terminal.expect("train.toml")
    assert "error" not in terminal.output


def test_each_subcommand_has_a_man_page_with_the_options_of_its_help(cluster):
    def shown(page):
        done = cluster.run(["man", "--warnings", "--no-justification", "-M", BUILD / "share/man",
                            page], env={"MANWIDTH": 200})
        assert done.stderr == ""
        return done.stdout

    names = re.findall(r"^  ([a-z]+)\b", cluster.run(["brolga", "--help"]).stdout.split(
        "Examples:")[0], re.MULTILINE)
    assert {"run", "pull", "doctor"} < set(names)
    overview = shown("brolga")
    for name in names:
        assert f"brolga-{name}(1)" in overview
        usage = cluster.run(["brolga", name, "--help"]).stdout
        options = re.findall(r"^  (?:-\w,)?(--[\w-]+)", usage, re.MULTILINE)
        assert set(re.findall(r"^ {7}(?:-\w, )?(--[\w-]+)", shown(f"brolga-{name}"),
                              re.MULTILINE)) == set(options)
    for page, text in {"brolga-edf": "base_environment", "brolga.toml": "site_stores",
                       "brolga-slurm": "--environment-name", "brolga-admin": "apt install"}.items():
        assert f"{page}(" in overview and text in shown(page)
