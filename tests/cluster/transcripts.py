"""The guides' transcripts, typed as they stand. In their output, "..." stands for any text."""

import re
import shutil
from pathlib import Path

from .harness import Cluster
from .sandbox.layout import PROJECT

SEPARATOR = "--- next command ---"


def sections(guide: str) -> dict[str, str]:
    """By their titles."""
    parts = (PROJECT / "docs/guides" / guide).read_text().split("\n## ")[1:]
    return {title: text for title, _, text in (part.partition("\n") for part in parts)}


def copy_examples(cluster: Cluster) -> Path:
    """Also gives bob an empty home, scratch directory and store."""
    copy = cluster.dir / "examples"
    shutil.copytree(PROJECT / "examples", copy)
    for path in (copy, *copy.rglob("*")):
        shutil.chown(path, "bob")
    cluster.env.update(HOME=cluster.mkdir("home"), SCRATCH=cluster.mkdir("scratch"),
                       EDF_IMAGESTORE=cluster.dir / "scratch/store")
    return copy


def type_in(cluster: Cluster, directory: Path, section: str) -> None:
    transcript = "".join(re.findall(r"```console\n(.*?)```", section, re.DOTALL))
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
    outputs = cluster.run(["bash", "-c", "\n".join(script)], cwd=directory, timeout=300).stdout
    for (command, shown), output in zip(steps, outputs.split(SEPARATOR + "\n")[:-1], strict=True):
        pattern = ".*".join(map(re.escape, re.split(r"\.\.\.\n?", shown)))
        assert re.fullmatch(pattern, output, re.DOTALL), f"$ {command}\n{output}"
