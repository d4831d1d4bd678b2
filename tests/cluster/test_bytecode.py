"""Later steps find the bytecode of the image's own sources, and never any other."""

import os
import random
import re
import subprocess

import pytest

from tests.support import oci

from .sandbox.linux import wait_until
from .steps import appears, finish, only_job, without_kernel_overlay

# Every file's time is 0, and the edits below keep a source's size, so that neither tells anything.
SOURCES = {"app/one.py": "VALUE = 'one'\n", "app/two.py": "VALUE = 'two'\n",
           "app/deep/three.py": "VALUE = 'three'\n",
           "app/large.py": f"VALUE = 'large'\nDATA = {random.Random(1).randbytes(300_000)!r}\n"}
EDIT = "sed -i s/one/new/ /app/one.py && touch -d @0 /app/one.py"
IMPORT = """#!/usr/bin/python3
import importlib, sys
sys.path.insert(0, "/app")
compiled = []
sys.addaudithook(lambda event, details: event == "compile" and compiled.append(details[1]))
for name in sys.argv[1:]:
    compiled.clear()
    value = importlib.import_module(name).VALUE
    print(value + "*" * any(path.startswith("/app") for path in compiled), end=" ", flush=True)
"""
# The host's /usr provides Python, which keeps the images small.
FILES = {**SOURCES, "bin/import": oci.program(IMPORT), "lib": oci.symlink("usr/lib"),
         "lib64": oci.symlink("usr/lib64")}


class Python:
    """In its containers, `import NAME...` prints each module's value, starred if it compiled it."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.store = cluster.env["EDF_IMAGESTORE"] = cluster.mkdir("store")
        self.use(self.pull())

    def pull(self, files=None, tag="latest"):
        image = self.cluster.push(self.cluster.load_image("busybox").extend(
            oci.layer(FILES), *([oci.layer(files)] if files else [])), tag)
        self.cluster.run(["brolga", "pull", image])
        return image

    def use(self, image, **keys):
        self.image = image
        self.edf = self.cluster.edf(image=image, mounts=["/usr:/usr:ro", str(self.cluster.dir)],
                                    **keys)
        self.option = f"--environment={self.edf}"

    def run(self, script, *options, **how):
        done = self.cluster.run(["brolga", "run", *options, self.edf, "--", "sh", "-c", script],
                                **how)
        assert done.stderr == "" or "--save" in options
        return done.stdout.strip()

    def as_file(self, *options, files=None):
        """Made by mksquashfs, in place of any earlier one."""
        flat, tree, file = (self.cluster.dir / name for name in ("flat.sqsh", "tree", "app.sqsh"))
        if not tree.exists():
            self.cluster.run(["brolga", "convert", self.image, flat])
            subprocess.run(["unsquashfs", "-q", "-n", "-d", tree, flat], check=True)
        for name, content in (files or {}).items():
            (tree / name).parent.mkdir(exist_ok=True)
            (tree / name).write_bytes(content)
        subprocess.run(["mksquashfs", tree, file, "-noappend", "-quiet", "-no-progress",
                        "-all-time", "0", *options], check=True)
        self.use(file)

    def caches(self):
        return list(self.store.glob("cache-*/*.bytecode"))


@pytest.fixture
def python(cluster):
    return Python(cluster)


@pytest.mark.parametrize("kind", ["stored", "thin", "enroot's file"])
def test_later_steps_compile_only_what_is_new(cluster, python, kind):
    if kind == "thin":
        python.use(python.pull({"extra": ""}, "thin"))
        assert any(file.read_bytes().startswith(b"thin") for file in python.store.rglob("*.sqsh"))
    elif kind != "stored":
        python.as_file("-comp", "lzo", "-noD", "-always-use-fragments")
    assert python.run("true") == "" and not python.caches()
    assert python.run("import one large") == "one* large*"
    assert python.run("import one two deep.three large") == "one two* three* large"
    cache, = python.caches()
    written = cache.stat()
    assert written.st_mode & 0o777 == 0o600
    assert python.run("import one two deep.three large") == "one two three large"
    assert python.run("cd /app && cp -r . /tmp/copy && find . -name '*.pyc' | wc -l") == "4"
    assert cache.stat().st_mtime_ns == written.st_mtime_ns

    assert python.run("PYTHONOPTIMIZE=1 import one") == "one*"
    assert python.run("PYTHONOPTIMIZE=1 import one; PYTHONOPTIMIZE=2 import one") == "one one*"
    python.use(python.image, writable=False)
    assert python.run("PYTHONDONTWRITEBYTECODE=1 import two") == "two"


def test_a_path_that_seems_to_hold_a_length_or_leads_through_a_link_is_recognised(python):
    # Python writes a string's length before it, and "3" is the byte 51.
    name = "m" * (51 - len("/.py"))
    python.use(python.pull({f"app/v3/{name}.py": "VALUE = 'm'", "app/link": oci.symlink("deep")}))
    assert python.run(f"import v3.{name} link.three") == "m* three*"
    assert python.run(f"import v3.{name} deep.three") == "m three"


def test_perfmon_says_what_was_used_and_added_on_one_node(cluster, python):
    python.use(python.image, annotations={"com.sarus.perfmon": "true"})
    first, second = (cluster.run(["srun", "-N2", python.option, "import", "one", "two"])
                     for _ in range(2))
    assert re.findall(r"bytecode: (none|\w+ \d+)", first.stderr) == ["none", "added 2"]
    assert re.findall(r"bytecode: (none|\w+ \d+)", second.stderr) == ["using 2"]
    assert sorted(second.stdout.split()) == ["one", "one", "two", "two"]


@pytest.mark.parametrize("overlay", ["kernel", "fuse-overlayfs"])
def test_only_bytecode_of_the_images_own_sources_is_kept(cluster, python, overlay):
    if overlay != "kernel":
        without_kernel_overlay(cluster)
    other = cluster.write("other/one.py", "VALUE = 'new'\n")
    os.utime(other, (0, 0))
    pyc = "/app/__pycache__/one.cpython-*.pyc"
    for script, output in {
        f"{EDIT} && import one": "new*",
        f"cp -p /app/one.py /tmp && {EDIT} && import one && cp -p /tmp/one.py /app": "new*",
        "rm -r /app && mkdir /app && cp -p other/one.py /app && import one && rm /app/one.py":
            "new*",
        "cp -p other/one.py /app/added.py && import added": "new*",
        "cp -a other /tmp/app && python3 -m compileall -q /tmp/app && cp -a /tmp/app/__py* /app":
            "",
        f"import one && mv {pyc} /app/__pycache__/one.cpython-311-pytest-7.2.1.pyc": "one*",
        f"import one && mv {pyc} /app/__pycache__/one.f-1.py311.1.nbc": "one*",
        "import large && truncate -s 8192 /app/__pycache__/large.*": "large*",
        "PYTHONDONTWRITEBYTECODE=1 import one": "one*",
        "PYTHONPYCACHEPREFIX=/app/deep import one": "one*",
    }.items():
        assert python.run(script) == output and not python.caches(), script
    assert python.run("import one", f"--mount={other}:/app/one.py") == "new*"
    assert not python.caches()
    assert (python.run("import one"), python.run("import one")) == ("one*", "one")


def test_a_later_steps_change_to_a_source_beats_its_cached_bytecode(cluster, python):
    other = cluster.write("one.py", "VALUE = 'new'\n")
    os.utime(other, (0, 0))
    assert python.run("import one") == "one*"
    assert python.run(f"{EDIT} && import one") == "new*"
    assert python.run("import one", f"--mount={other}:/app/one.py") == "new*"
    assert "No module named 'one'" in python.run("rm /app/one.py; ! import one 2>&1")
    assert python.run("import one") == "one"


def test_the_images_own_bytecode_gives_way_only_if_it_is_stale(cluster, python):
    compile_to = ("python3 -m compileall -q -d /app --invalidation-mode {} {} && "
                  "cp -r /app/__pycache__ .")
    python.run(f"sed -i s/two/old/ /app/two.py && touch /app/one.py && "
               f"{compile_to.format('timestamp', '/app/one.py')} && "
               f"{compile_to.format('unchecked-hash', '/app/two.py')}")
    python.as_file(files={f"app/__pycache__/{file.name}": file.read_bytes()
                          for file in (cluster.dir / "__pycache__").iterdir()})
    assert python.run("import one two large") == "one* old large*"
    assert python.run("rm /app/__pycache__/two.* && import one two large") == "one two* large"
    assert python.run("import two") == "old"
    python.run("python3 -m compileall -q --invalidation-mode unchecked-hash /app/deep")
    assert python.run("import deep.three") == "three"
    assert python.run("sed -i s/three/other/ /app/deep/three.py && import deep.three") == "other*"


def test_a_damaged_or_foreign_cache_is_passed_over_and_replaced(cluster, python):
    python.use(python.pull({"app/one.py": "VALUE = 'new'\n"}, "other"))
    python.run("import one large")
    another_images = python.caches()[0].read_bytes()
    python.caches()[0].unlink()
    python.use(python.pull())
    python.run("import one large")
    cache, = python.caches()

    def flip(position):
        data = bytearray(cache.read_bytes())
        data[position] ^= 1
        cache.write_bytes(data)

    for damage, output in [(lambda: flip(100_000), "one large*"), (lambda: flip(-1), "one* large*"),
                           (lambda: flip(20), "one* large*"),
                           (lambda: os.truncate(cache, 1000), "one* large*"),
                           (lambda: cache.write_bytes(another_images), "one* large*"),
                           (lambda: os.chown(cache, 1, 1) or cache.chmod(0o644), "one* large*"),
                           (lambda: cache.chmod(0o666), "one* large*")]:
        damage()
        assert python.run("cp -r /app /tmp/copy && import one large") == output
        assert python.run("import one large") == "one large"


def test_a_replaced_image_file_does_not_get_its_predecessors_bytecode(python):
    python.as_file()
    assert python.run("import one") == "one*"
    python.as_file(files={"app/one.py": b"VALUE = 'new'\n"})
    assert python.run("ls /app; import one").split() == ["deep", "large.py", "one.py", "two.py",
                                                         "new*"]
    assert python.run("import one") == "new" and len(python.caches()) == 1


def test_the_cache_can_go_under_a_running_step(cluster, python):
    python.run("import one two large")
    cache, = python.caches()
    step = cluster.start(["brolga", "run", python.edf, "--", "sh", "-c",
                          "import one; touch ready; read line; import large deep.three"])
    appears(cluster.dir / "ready")
    # As on a network filesystem, where an open file does not outlive its name.
    os.truncate(cache, 0)
    cluster.run(["brolga", "gc"])
    assert not python.caches()
    step.stdin.write("\n")
    assert finish(step) == (0, "one large* three* ", "")
    assert python.run("import one large deep.three") == "one* large three"


def test_one_step_writes_at_a_time_and_the_oldest_caches_make_room(cluster, python):
    python.run("import one")
    cache, = python.caches()
    partial, oldest = cache.with_suffix(".bytecode.new"), cache.with_name("0.bytecode")
    partial.touch()
    assert python.run("import two") == python.run("import two") == "two*"
    oldest.touch()
    os.truncate(oldest, 1 << 30)
    for file in (partial, oldest):
        os.utime(file, (0, 0))
    steps = [cluster.start(["brolga", "run", python.edf, "--", "import", "two"]) for _ in range(4)]
    assert {finish(step)[::2] for step in steps} == {(0, "")}
    assert python.run("import one two") == "one two"
    assert list(cache.parent.glob("*.bytecode*")) == [cache]


def test_saves_and_set_ups_hold_nothing_of_the_cache(cluster, python):
    python.run("import one two deep.three")
    assert python.run("import one", "--save", "saved") == "one*"
    job = cluster.sbatch(f"""srun {python.option} --environment-name=c sh -c \\
                                 'import one large; rm -r /app/__pycache__/two.* /app/deep/__py*'
                             brolga save $SLURM_JOB_ID --tag running""")
    assert job.exit_code == 0 and "one large*" in job.output, job.output
    image = python.image
    for name, expected in (("saved", ["one"]), ("running", ["large"])):
        python.use(name)
        assert re.findall(r"(\w+)\.cpython", python.run("find /app")) == expected
    cluster.run(["brolga", "push", "running", "oci:layout"])
    with oci.Image.from_layout(cluster.dir / "layout").layers[-1].blob.open() as layer:
        listing = subprocess.run(["tar", "-taf", layer.name], check=True, capture_output=True)
    assert re.fullmatch(rb"app/\napp/__pycache__/\napp/__pycache__/large.*\n", listing.stdout)
    python.use(image, setup={"run": ["find /app > /found"]})
    assert "pyc" not in cluster.run(["brolga", "run", python.edf, "--", "cat", "/found"]).stdout


def test_a_named_container_keeps_its_bytecode_but_not_that_of_a_steps_mount(cluster, python):
    other = cluster.write("one.py", "VALUE = 'new'\n")
    os.utime(other, (0, 0))
    job = cluster.sbatch(f"""srun {python.option} --environment-name=c import two
        srun --container-name=c --container-mounts={other}:/app/one.py import one""")
    assert job.output.split() == ["two*", "new*"]
    cluster.wait_for_idle()
    assert python.run("import one two") == "one* two"


@pytest.mark.parametrize("told", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_step_that_will_be_killed_keeps_its_bytecode_beforehand(cluster, python, told):
    step = cluster.start(["srun", python.option, "sh", "-c",
                          "trap '' TERM; import one; touch ready; read line"])
    appears(cluster.dir / "ready")
    if told:
        cluster.run(["scancel", "--signal=TERM", only_job(cluster)])
    wait_until(lambda: bool(python.caches()), "the cache", 6 if told else 20)
    cluster.run(["scancel", "--signal=KILL", only_job(cluster)])
    finish(step)
    assert python.run("import one") == "one"


def test_a_site_that_allows_only_its_own_images_gets_no_cache(cluster, python):
    site = cluster.mkdir("site", "root")
    cluster.site(f'[images]\nsite_stores = ["{site}"]\n')
    python.use(cluster.push(cluster.load_image("busybox").extend(oci.layer(FILES | {"site": ""}))))
    cluster.run(["brolga", "pull", "--store", site, python.image], user="root")
    assert python.run("import one") == "one*" and python.run("import one") == "one"
    cluster.site("policy.require_site_images = true\n", "rule.toml")
    assert python.run("import one") == "one*"
