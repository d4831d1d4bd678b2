"""Describes a directory tree, so that two can be compared. As a program, it prints that as JSON."""

import hashlib
import json
import os
import stat
import sys
from typing import Any

Tree = dict[str, dict[str, Any]]


def describe(root: "os.PathLike[str] | str") -> Tree:
    """Each path's mode, time, owner and content. The names of one file share a `first_name`."""
    tree: Tree = {}
    first_names: dict[int, str] = {}

    def visit(directory: str, prefix: str) -> None:
        for entry in sorted(os.scandir(directory), key=lambda each: each.name):
            path, status = prefix + entry.name, entry.stat(follow_symlinks=False)
            facts = tree[path] = {"mode": status.st_mode, "mtime": int(status.st_mtime),
                                  "owner": [status.st_uid, status.st_gid]}
            if stat.S_ISDIR(status.st_mode):
                visit(entry.path, path + "/")
                continue
            facts["links"] = status.st_nlink
            facts["first_name"] = first_names.setdefault(status.st_ino, path)
            if stat.S_ISLNK(status.st_mode):
                facts["content"] = os.readlink(entry.path)
            elif stat.S_ISREG(status.st_mode):
                with open(entry.path, "rb") as file:
                    facts["content"] = hashlib.file_digest(file, "sha256").hexdigest()

    visit(os.fspath(root), "")
    return tree


def differences(left: Tree, right: Tree) -> list[str]:
    """The first few."""
    return [f"{path}: {left.get(path)} != {right.get(path)}"
            for path in sorted(left.keys() | right.keys())
            if left.get(path) != right.get(path)][:10]


if __name__ == "__main__":
    json.dump(describe(sys.argv[1]), sys.stdout)
