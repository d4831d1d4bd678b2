"""The injection engine, through Podman's real hooks and the images' real loaders."""

import json
import os
import shutil
import subprocess

import pytest

from tests.support import oci

from .stand_ins import Site, library
from .steps import BESIDE_LIBC

NEW_GLIBC = {"source": "#include <dlfcn.h>\nvoid* use = dlopen;"}  # dlopen@GLIBC_2.34


@pytest.fixture
def site(cluster):
    made = Site(cluster)
    made.feature("foo", search=[made.lib], libraries=["libfoo.so.1"])
    return made


def ldconfig(root):
    subprocess.run(["ldconfig", "-r", root], check=True, stderr=subprocess.DEVNULL)


def explained(site, edf):
    plan = json.loads(site.cluster.run(["brolga", "hooks", "explain", "--json", edf]).stdout)
    return {each["names"][0]: each for each in plan["libraries"]}


def test_an_annotation_makes_a_library_and_its_closure_loadable(site):
    deep = library(site.lib / "libdeep.so.3.1", "", source='const char* deep = "from the host";')
    library(site.lib / "libfoo.so.1.2", "=deep", deep, source="extern const char* deep;")
    # The image has no ldconfig, cache or ld.so.conf.d, and a truncated library.
    (site.root / "usr/lib").mkdir(parents=True)
    (site.root / "usr/lib/libfoo.so.1.0").write_bytes(deep.read_bytes()[:700])
    image = site.image()
    on = site.edf(image, "com.hooks.foo", writable=False)
    assert site.srun(on, "-N2", "probe", "libfoo.so.1").stdout == "from the host\n" * 2
    assert "libfoo.so.1: cannot open" in site.failure(site.edf(image), "probe", "libfoo.so.1")
    site.cluster.assert_clean()


def test_every_copy_in_the_image_is_covered(site):
    library(site.lib / "libfoo.so.1.2", "host")
    site.feature("foo", search=[site.lib], libraries=["libfoo.so.1"],
                 image_search=["/opt/software/*/*/foo-*/lib"])
    first = library(site.root / "usr/lib/libfoo.so.1.1", "image")
    copies = ["/usr/lib/libfoo.so.1.1", "/opt/conda/envs/ml/lib/libfoo.so.1.1", "/x/libfoo.so.1.1",
              "/venv/lib/python3.12/site-packages/bar.libs/libfoo-0a1b2c3d.so.1.1",
              "/opt/software/linux/gcc/foo-1.1-abcdef/lib/libfoo.so.1.1"]
    for copy in copies[1:]:
        (site.root / copy[1:]).parent.mkdir(parents=True)
        shutil.copy(first, site.root / copy[1:])
    library(site.root / "usr/lib/libfoo.so.2.0", "another major")
    (site.root / "etc").mkdir()
    ldconfig(site.root)
    image = site.image(Env=["PATH=/venv/bin:/bin", "LD_LIBRARY_PATH=/x"])
    edf = site.edf(image, "foo")
    assert site.output(edf, "probe", "libfoo.so.1", *copies, "libfoo.so.2") == [
        *["host"] * 6, "another major"]
    assert sorted(explained(site, edf)["libfoo.so.1"]["covers"]) == sorted(copies)
    text = site.cluster.run(["brolga", "hooks", "explain", edf]).stdout
    assert "foo: asked for\n  injected libfoo.so.1" in text and f"covers {copies[1]}" in text

    mine = library(site.cluster.dir / "mine/libfoo.so.1.1", "the user's")
    edf = site.edf(image, "foo", mounts=[f"{mine}:{copies[0]}"])
    assert site.output(edf, "probe", "libfoo.so.1") == ["the user's"]


def test_dependencies_replace_the_images_only_when_they_must(site):
    def dependency(directory, name, says, source="", *options):
        return library(directory / name, says, *options, source=f"int {name[:6]};{source}")

    images, private = site.root / "usr/lib", site.lib / "private"
    for name in ("libfit.so.1.0", "libold.so.1.0", "libown.so.1.0"):
        dependency(images, name, "image")
    needs = [dependency(site.lib, "libfit.so.1.5", "host"),
             dependency(site.lib, "libold.so.1.5", "host", "int added;"),
             dependency(private, "libown.so.1.5", "host", 'const char* own = "private";')]
    library(site.lib / "libfoo.so.1", "=own", *needs, "-Wl,-rpath,$ORIGIN/private",
            source="extern int libfit, added; extern const char* own; int* use[] = "
                   "{&libfit, &added};")
    edf = site.edf(site.image(), "foo")
    assert site.output(edf, "probe", "libfit.so.1", "libold.so.1", "libown.so.1") == [
        "image", "host", "image"]
    assert site.output(edf, "probe", "libfoo.so.1") == ["private"]
    assert {name: each["verdict"] for name, each in explained(site, edf).items()} == {
        "libfoo.so.1": "injected", "libfit.so.1": "kept", "libold.so.1": "injected",
        "libown.so.1": "hidden"}

    for path in images.glob("libold*"):
        path.unlink()
    dependency(images, "libold.so.1.9", "newer, yet without that symbol")
    assert "needs added from libold.so.1" in site.failure(site.edf(site.image(), "foo"))


def program(path, calls, *libraries):
    path.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(["gcc", "-xc", "-", "-xnone", *libraries, "-o", path], check=True, text=True,
                   input=f"extern int {calls}; int main(void) {{ return {calls}; }}")


@pytest.mark.parametrize("name", ["libfoo.so.1", "libdep.so.1"])
def test_a_copy_is_covered_only_if_the_image_uses_nothing_that_the_hosts_lacks(site, name):
    needed = library(site.lib / "libdep.so.1.0", "host", source="int added;")
    library(site.lib / "libfoo.so.1.0", "host", needed,
            source="extern int added; int* use = &added;")
    own = library(site.root / f"usr/lib/{name}.0", "image", source="int dropped;")
    assert site.output(site.edf(site.image(), "foo"), "probe", name) == ["host"]
    program(site.root / "some/where/app", "dropped", own)
    image = site.image()
    assert f"/some/where/app needs dropped from {name}" in site.failure(site.edf(image, "foo"))
    site.run(site.edf(image, annotations={"foo.enabled": "auto"}), "/some/where/app")


def test_a_covered_librarys_modules_and_programs_are_the_hosts_too(site):
    site.feature("foo", search=[site.lib], libraries=["libfoo.so.1"], plugins=["{libdir}/foo"],
                 programs=["foo_info"])
    library(site.lib / "libfoo.so.1", "host")
    library(site.lib / "foo/module.so", "host")
    program(site.lib.parent / "bin/foo_info", "opterr")
    own = library(site.root / "opt/foo/lib/libfoo.so.1", "image", source="int internal;")
    library(site.root / "opt/foo/lib/foo/module.so", "image", own,
            source="extern int internal; int* use = &internal;")
    program(site.root / "opt/foo/bin/foo_info", "internal", own)
    script = "probe /opt/foo/lib/foo/module.so; /opt/foo/bin/foo_info; echo $?"
    assert site.output(site.edf(site.image(), "foo"), "sh", "-c", script) == ["host", "1"]


def test_abi_checks(site):
    library(site.lib / "libfoo.so.1.2", "host")
    library(site.root / "usr/lib/libfoo.so.1.3", "image")
    image = site.image()

    def with_abi(abi):
        return site.edf(image, "foo", annotations={"foo.abi": abi})

    assert site.run(with_abi("major"), "true").stderr == ""
    warned = site.run(with_abi("full"), "probe", "libfoo.so.1")
    assert warned.stdout == "host\n" and "is older than the image's" in warned.stderr
    assert "another minor version" in site.failure(with_abi("strict"))
    shutil.rmtree(site.root / "usr")
    library(site.root / "usr/lib/libfoo.so.2.0", "image")
    assert "another major version" in site.failure(site.edf(site.image(), "foo"))


def test_an_old_glibc(site):
    library(site.lib / "libfoo.so.1", "host", **NEW_GLIBC)
    library(site.lib / "libGLX.so.0", "host", **NEW_GLIBC)
    library(site.root / "usr/lib/libGLX.so.0", "image")
    site.feature("gl", search=[site.lib], optional_libraries=["libGLX.so.0"])
    image = site.image("debian11")
    assert site.output(site.edf(image, "gl"), "probe", "libGLX.so.0") == ["image"]

    failed = site.srun(site.edf(image, "foo"), "true", check=False)
    assert failed.returncode != 0 and "crun" not in failed.stderr
    assert "the host's libfoo.so.1 needs GLIBC_2.34; the image has glibc 2.31" in failed.stderr
    assert 'glibc.enabled = "true"' in failed.stderr

    swapped = site.edf(image, "foo", "gl", "com.hooks.glibc")
    assert site.output(swapped, "probe", "libfoo.so.1", "libGLX.so.0") == ["host", "host"]


def test_musl(site):
    library(site.lib / "libfoo.so.1.2", "=getenv(\"PATH\") ? \"host\" : 0",
            source="#include <stdlib.h>")
    library(site.root / "usr/local/lib/libown.so.1", "image", compiler="musl-gcc")
    image = site.image("musl")
    edf = site.edf(image, "foo")
    assert site.output(edf, "probe", "libfoo.so.1", "libown.so.1") == ["host", "image"]
    library(site.lib / "libfoo.so.1.2", "=gnu_get_libc_version()",
            source="#include <gnu/libc-version.h>")
    assert "needs glibc's gnu_get_libc_version; the image has musl" in site.failure(edf)


def test_an_image_with_no_c_library(site):
    library(site.lib / "libfoo.so.1", "host")
    assert "no C library" in site.failure(site.edf(site.image("busybox"), "foo"))


def test_the_cache_is_one_that_ldconfig_reads_and_rebuilds(site):
    library(site.lib / "libfoo.so.1", "host")
    (site.root / "etc").mkdir()
    (site.root / "etc/ld.so.conf").write_text("include /etc/ld.so.conf.d/*.conf\n")
    (site.root / "bin").mkdir()
    shutil.copy("/sbin/ldconfig", site.root / "bin")
    lines = site.output(site.edf(site.image(), "foo"), "sh", "-c",
                        "ldconfig -p | grep foo; ldconfig; probe libfoo.so.1")
    assert lines[0].endswith(f"=> {site.lib}/libfoo.so.1") and lines[1] == "host"


@pytest.mark.parametrize("base, configuration", [
    ("glibc", None), ("glibc", "/apps\n"),
    ("debian11", "/apps\ninclude /etc/ld.so.conf.d/*.conf\n")])
def test_every_name_and_private_dependency_outlasts_ldconfig(site, base, configuration):
    versions = site.cluster.write("versions", "FOO_1 { global: *; };")
    versioned = f"-Wl,--version-script={versions}"
    hidden = library(site.lib / "libown.so.1", "", source='const char* own = "host";')
    library(site.lib / "libvendor.so.7", "=own", hidden, "-Wl,-rpath,$ORIGIN", versioned,
            source='extern const char* own; const char* call = "called";')
    site.feature("foo", search=[site.lib],
                 libraries=[["libvendor.so.7", "libfoo.so.7", "libfoo-plugin.so"]])
    library(site.root / "apps/libown.so.1", "image")
    linked = library(site.cluster.dir / "libfoo.so.7", "", versioned, source="char* call;")
    library(site.root / "apps/libuser.so.1", "=call", linked, source="extern char* call;")
    (site.root / "etc").mkdir()
    if configuration:
        (site.root / "etc/ld.so.conf").write_text(configuration)
    (site.root / "bin").mkdir()
    shutil.copy("/sbin/ldconfig", site.root / "bin")
    step = site.run(site.edf(site.image(base), "foo"),
                    "sh", "-ec", "ldconfig /apps; for name in vendor.so.7 foo.so.7 foo-plugin.so "
                    "own.so.1; do probe lib$name; done; probe /apps/libuser.so.1")
    assert (step.stdout.split(), step.stderr) == (["host"] * 3 + ["image", "called"], "")


def test_a_dependency_yields_to_a_copy_that_is_installed_later(site):
    library(site.lib / "libfoo.so.1", "host", library(site.lib / "libdep.so.1", "host"))
    library(site.root / "new/libdep.so.1", "installed")
    (site.root / "bin").mkdir()
    shutil.copy("/sbin/ldconfig", site.root / "bin")
    script = f"ldconfig; probe libdep.so.1; cp /new/* {BESIDE_LIBC}; ldconfig; probe libdep.so.1"
    assert site.output(site.edf(site.image(), "foo"), "sh", "-ec", script) == ["host", "installed"]


def test_the_images_builds_for_newer_processors_stay_in_use(site):
    if "x86-64-v2 (supported" not in site.cluster.run(["ld.so", "--help"]).stdout:
        pytest.skip("this processor has no glibc-hwcaps directory x86-64-v2")
    library(site.lib / "libfoo.so.1", "host")
    library(site.root / "apps/libblas.so.3", "baseline")
    library(site.root / "apps/glibc-hwcaps/x86-64-v2/libblas.so.3", "tuned")
    (site.root / "etc").mkdir()
    (site.root / "etc/ld.so.conf").write_text("/apps\n")
    ldconfig(site.root)
    assert site.output(site.edf(site.image(), "foo"), "probe", "libblas.so.3", "libfoo.so.1") == [
        "tuned", "host"]


@pytest.mark.parametrize("command", ["true", "ldconfig"])
def test_a_saved_image_works_with_the_features_off(site, command):
    library(site.lib / "libfoo.so.1.2", "host")
    site.feature("foo", search=[site.lib], libraries=["libfoo.so.1"], programs=["getent"])
    library(site.root / "apps/libfoo.so.1.1", "image")  # found only through the cache
    (site.root / "etc").mkdir()
    (site.root / "etc/ld.so.conf").write_text("include /etc/ld.so.conf.d/*.conf\n/apps\n")
    ldconfig(site.root)
    (site.root / "bin").mkdir()
    shutil.copy("/sbin/ldconfig", site.root / "bin")
    saved = site.cluster.dir / "saved.sqsh"
    step = site.srun(site.edf(site.image(), "foo", "com.hooks.slurm"), f"--container-save={saved}",
                     "sh", "-c", f"{command} && test -s /usr/bin/getent && probe libfoo.so.1")
    assert step.stdout == "host\n"
    assert site.output(site.edf(saved), "sh", "-c", "probe libfoo.so.1; ls -d /.brolga-host "
                       "/usr/bin/getent; cat /etc/ld.so.conf") == [
        "image", "include /etc/ld.so.conf.d/*.conf", "/apps"]


def test_links_in_the_image_lead_nowhere_outside(site):
    library(site.lib / "libfoo.so.1", "host")
    outside = site.cluster.mkdir("outside")
    victim = library(outside / "libfoo.so.1.0", "victim")
    shutil.chown(victim, "bob")
    before = victim.read_bytes()
    layer = oci.layer({
        "etc/ld.so.cache": oci.symlink(str(victim)),
        "etc/ld.so.conf": oci.symlink("../" * 12 + str(victim)),
        "usr/lib/libfoo.so.1": oci.symlink(str(victim)),
        str(outside)[1:]: oci.directory()})
    image = site.cluster.push(site.cluster.load_image("glibc").extend(layer))
    assert site.output(site.edf(image, "foo"), "probe", "libfoo.so.1") == ["host"]
    assert victim.read_bytes() == before
    assert sorted(os.listdir(outside)) == ["libfoo.so.1", "libfoo.so.1.0"]


def test_mistakes_are_named(site):
    image = site.image()
    assert "foo is not available on node1: the host has no libfoo.so.1" in site.failure(
        site.edf(image, "foo"))
    assert 'did you mean "nccl.enabled"' in site.failure(site.edf(image, "ncl"))
    assert site.run(site.edf(image, annotations={"foo.enabled": "auto"}), "true").stderr == ""
    site.feature("bar", librarys=["x"])
    assert 'bar.toml:1: unknown key "librarys"' in site.failure(site.edf(image, "bar"))


def test_the_list_says_what_this_node_offers(site):
    listed = json.loads(site.cluster.run(["brolga", "hooks", "--json"]).stdout)
    features = {each["name"]: each for each in listed}
    assert features["mpi"]["variants"] == ["mpich", "openmpi"]
    assert not features["cxi"]["available"] and "/dev/cxi" in features["cxi"]["reason"]
    assert "com.hooks.nvidia_cuda_mps.enabled" in features["mps"]["annotations"]
    assert "the host has no libfoo.so.1" in site.cluster.run(["brolga", "hooks"]).stdout


def test_plain_podman(site):
    cluster = site.cluster
    library(site.lib / "libfoo.so.1", "host")
    site.devices("/dev/foo0")
    site.feature("foo", search=[site.lib], libraries=["libfoo.so.1"], devices=["/dev/foo*"],
                 env={"A": "ours", "B": "ours"})
    cluster.write("hooks.d/brolga.json", cluster.run(["brolga", "hooks", "definition"]).stdout)
    storage = cluster.mkdir("storage", "alice")
    podman = ["podman", f"--root={storage}", f"--hooks-dir={cluster.dir}/hooks.d"]
    how = {"user": "alice", "node": "workstation"}
    cluster.callback(cluster.run, [*podman, "system", "migrate"], **how)  # ends the pause process

    def run(*options):
        done = cluster.run(
            [*podman, "run", "--rm", "--quiet", "--network=none", "--tls-verify=false", *options,
             site.image(), "sh", "-c", "probe libfoo.so.1 && ls /dev/foo0 && echo $A $B"],
            check=False, **how)
        return done.stdout + done.stderr

    assert run("--annotation=foo.enabled=true", "--read-only", "--env=B=mine") == (
        "host\n/dev/foo0\nours mine\n")
    assert "cannot open shared object" in run()
    assert "cxi is not available" in run("--annotation=com.hooks.cxi.enabled=true")
