"""Dependencies point one way, and there is one way to do what every part needs."""

import re
from graphlib import TopologicalSorter

import pytest

from tests.cluster.sandbox.layout import PROJECT

# The table in docs/architecture.md.
MAY_INCLUDE = {
    "base": [],
    "edf": ["base/"],
    "pod": ["base/", "edf/"],
    "parallax": ["base/"],
    "hooks": ["base/"],
    "join": ["base/"],
    "guest": ["base/wire.hpp", "base/text.hpp"],
    "runtime": ["base/", "edf/", "pod/", "parallax/", "hooks/", "join/", "guest/guest.hpp"],
    "plugin": ["base/", "join/"],
    # "brolga doctor" reads plugstack.conf with the plugin's own parser, which knows no Slurm.
    "ctl": ["base/", "edf/", "pod/", "parallax/", "hooks/", "join/", "guest/guest.hpp", "runtime/",
            "plugin/command_line/settings.hpp"],
}

# A file in one of these subfolders may include its own and earlier ones, and none lies beside them.
SUBFOLDERS: dict[str, list[str]] = {
    "hooks": ["binaries", "selection", "injection", "actions", "oci", "keeper", "programs"],
    "runtime": ["common", "jobs", "submit", "relay", "layer", "bytecode", "results", "history",
                "keeper", "supervisor", "holder", "builder", "command", "setup", "helper"],
    "runtime/keeper": ["process", "mounts", "container", "pod", "named"],
    "parallax": ["common", "oci", "layers", "squashfs", "convert", "sarus", "image_file",
                 "prefetch", "fuse", "source", "registry", "trust", "store", "import", "derive",
                 "upkeep", "pull", "podman", "push"],
}

# These run inside containers, without Brolga's libraries.
STANDALONE = ("guest/", "hooks/programs/ssh_session.cpp")

# What to use, the code that it replaces, and where that code belongs.
ONE_WAY = {
    "base/process.hpp": (r"\b(v?fork|exec[lv]p?e?|posix_spawnp?|popen|system)\(",
                         ("base/process.cpp", "plugin/save_waiter.cpp", *STANDALONE)),
    "base/fd.hpp or AtomicFile": (r"\b(std::[io]?fstream\b|fopen\(|mko?stemp\()", STANDALONE),
    "an Error": (r"\bthrow std::(runtime|logic|system)_error|\b(exit|perror)\(", STANDALONE),
    "base/log.hpp or fmt": (r"\bstd::(cout|cerr)\b", ()),
    "plugin/, for Slurm's headers": (r"#include <slurm/", ("plugin/",)),
}

SOURCES = {str(path.relative_to(PROJECT)): re.sub(r"//.*", "", path.read_text())
           for folder in MAY_INCLUDE for path in (PROJECT / folder).rglob("*.[ch]pp")}
INCLUDES = {name: re.findall(r'#include "(.*)"', text) for name, text in SOURCES.items()}


def subfolder(path, folder):
    return path.removeprefix(f"{folder}/").split("/")[0]


def test_every_folder_of_code_has_its_rule():
    with_code = {path.relative_to(PROJECT).parts[0] for depth in ("*", "*/*")
                 for path in PROJECT.glob(f"{depth}/*.[ch]pp")}
    assert {name for name in with_code if not name.startswith(("tests", "cmake", "build"))} \
        == MAY_INCLUDE.keys()


@pytest.mark.parametrize("folder", MAY_INCLUDE)
def test_a_folder_includes_only_what_lies_below_it(folder):
    allowed = (f"{folder}/", *MAY_INCLUDE[folder])
    assert [(name, header) for name, headers in INCLUDES.items() for header in headers
            if name.startswith(f"{folder}/") and not header.startswith(allowed)] == []


@pytest.mark.parametrize("folder", SUBFOLDERS)
def test_every_file_lies_in_a_listed_subfolder(folder):
    assert {subfolder(name, folder) for name in SOURCES if name.startswith(f"{folder}/")} \
        == set(SUBFOLDERS[folder])


@pytest.mark.parametrize("folder", SUBFOLDERS)
def test_a_subfolder_includes_only_earlier_ones(folder):
    def rank(path):
        return SUBFOLDERS[folder].index(subfolder(path, folder))

    assert [(name, header) for name, headers in INCLUDES.items() for header in headers
            if name.startswith(f"{folder}/") and header.startswith(f"{folder}/")
            and rank(header) > rank(name)] == []


def test_no_headers_include_each_other():
    assert SOURCES.keys() <= set(TopologicalSorter(INCLUDES).static_order())


@pytest.mark.parametrize("use", ONE_WAY)
def test_there_is_one_way(use):
    pattern, homes = ONE_WAY[use]
    assert [(name, found[0]) for name, text in SOURCES.items() if not name.startswith(homes)
            for found in re.finditer(rf"(?<![.>])(?:{pattern})", text)] == [], f"use {use}"
