"""The programs and the plugin are built with the usual protections."""

import re
import subprocess

from tests.cluster.sandbox.layout import BUILD


def readelf(*arguments):
    return subprocess.run(["readelf", "--wide", *arguments], check=True, text=True,
                          stdout=subprocess.PIPE, env={"PATH": "/usr/bin", "LC_ALL": "C"}).stdout


def lacks(file):
    text = readelf("--file-header", "--segments", "--dynamic", file)
    signs = {"PIE": r"Type:\s+DYN", "RELRO": r"GNU_RELRO", "BIND_NOW": r"BIND_NOW",
             "no executable stack": r"GNU_STACK( +0x\w+){5} RW +0"}
    return [name for name, sign in signs.items() if not re.search(sign, text)]


def guards_its_stack(objects):
    """Not judged from a whole program, where the libraries that it carries have guards too."""
    return "__stack_chk_fail" in readelf("--symbols", *objects)


def test_every_program_and_the_plugin():
    files = [path for folder in ("bin", "lib", "libexec") for path in (BUILD / folder).rglob("*")
             if path.is_file() and path.read_bytes().startswith(b"\x7fELF")]
    assert {"brolga", "brolga-helper", "brolga-guest", "brolga-hook"} <= {f.name for f in files}
    expected = {file.name: [] for file in files}
    if "BROLGA_HAS_STATIC_PIE:INTERNAL=1" not in (BUILD / "CMakeCache.txt").read_text():
        # This linker cannot make a static PIE, and a plain static program binds nothing.
        expected["brolga-guest"] = ["PIE", "BIND_NOW"]
    assert {file.name: lacks(file) for file in files} == expected


def test_the_guest_needs_no_loader():
    assert "INTERP" not in readelf("--segments", BUILD / "libexec/brolga/brolga-guest")
    assert "INTERP" in readelf("--segments", BUILD / "bin/brolga")


def test_every_target_has_the_stack_protector():
    targets = {folder.stem: objects for folder in BUILD.glob("*/CMakeFiles/*.dir")
               if (objects := list(folder.rglob("*.o")))}
    assert {"brolga", "brolga-guest", "brolga_parallax", "brolga_join"} <= targets.keys()
    assert [name for name, objects in targets.items() if not guards_its_stack(objects)] == []


def test_an_unprotected_program_would_be_noticed(tmp_path):
    (tmp_path / "weak.c").write_text("int main(void) { char text[64] = {0}; return text[0]; }")
    subprocess.run(["cc", "-c", "-fno-stack-protector", "weak.c"], cwd=tmp_path, check=True)
    subprocess.run(["cc", "-no-pie", "-Wl,-z,norelro,-z,lazy,-z,execstack", "weak.o"],
                   cwd=tmp_path, check=True)
    assert lacks(tmp_path / "a.out") == ["PIE", "RELRO", "BIND_NOW", "no executable stack"]
    assert not guards_its_stack([tmp_path / "weak.o"])
