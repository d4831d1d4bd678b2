"""The .deb, the RPM and a build from source, on machines that have only Slurm."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import releases
from tests.support.manual import admin_guide as guide

from .sandbox.layout import BUILD, PLUGSTACK
from .shipping import HEAD, STAND_IN_FOR_DOCKER_HUB, CleanCluster, installation_of, package
from .upgrading import across_an_upgrade

ENTRY = "/etc/slurm/plugstack.conf.d/brolga.conf"
SITE = "/etc/brolga/brolga.toml"


@pytest.fixture
def clean(cluster):
    return CleanCluster(cluster)


def output(*argv):
    return subprocess.run(argv, check=True, stdout=subprocess.PIPE, text=True).stdout


def as_admin(clean, commands):
    return clean.administer("bash", "-ec", commands.replace("sudo ", ""))


def stand_in_for_docker_hub(cluster, clean):
    cluster.image("busybox")
    clean.path("/etc/containers/registries.conf.d/hub.conf").write_text(STAND_IN_FOR_DOCKER_HUB)


def install_dependencies(clean):
    clean.administer("apt-get", "satisfy", output("dpkg-deb", "--field", package("deb"), "Depends"))


def run_main_job(cluster, clean):
    edf = cluster.edf(image=cluster.image("mpi"))
    step = clean.run(["srun", "-N2", "-n4", "--mpi=pmi2", f"--environment={edf}",
                      "/opt/mpi/allreduce-mpich"], env={"EDF_IMAGESTORE": cluster.mkdir("fresh")})
    assert step.stdout.count("sum 10") == 4


def test_both_packages_hold_every_product_and_name_the_release_of_slurm(cluster):
    year, month = re.findall(r"(\d+)\.(\d+)", output("sinfo", "--version"))[0]
    release, following = f"{year}.{month}", f"{year}.{int(month) + 1:02}"
    deb, rpm = package("deb"), package("rpm")
    query = ("rpm", "--dbpath", cluster.dir, "--query", "--package", rpm)
    needs = output("dpkg-deb", "--field", deb, "Depends") + output(*query, "--requires")
    for need in (f"slurm-wlm-basic-plugins (>= {release})", f"basic-plugins (<< {following})",
                 f"slurm >= {release}", f"slurm < {following}", "libcurl4", "libcurl.so.4"):
        assert need in needs

    products = {f"/usr/{path.relative_to(BUILD)}" for top in ("bin", "lib/slurm", "libexec")
                for path in (BUILD / top).rglob("*") if path.is_file()}
    wanted = {*products, ENTRY, SITE, "/usr/share/brolga/features/mpi.toml",
              "/usr/share/man/man1/brolga-run.1.gz", "/usr/lib/tmpfiles.d/brolga.conf",
              "/usr/lib/systemd/system/brolga-sync.timer",
              "/usr/share/bash-completion/completions/brolga"}
    for listing in (output("dpkg-deb", "--contents", deb), output(*query, "--list", "--verbose")):
        entries = [line.partition(" -> ")[0].split() for line in listing.splitlines()]
        assert wanted <= {entry[-1].lstrip(".") for entry in entries}
        assert {entry[0] for entry in entries} == {"drwxr-xr-x", "-rwxr-xr-x", "-rw-r--r--",
                                                   "lrwxrwxrwx"}
    assert set(output(*query, "--configfiles").split()) == {ENTRY, SITE}
    assert set(output("dpkg-deb", "--info", deb, "conffiles").split()) == {ENTRY, SITE}


@pytest.mark.slow
def test_the_admin_guide_leads_from_the_deb_to_a_job_and_a_site_store(cluster, clean):
    shutil.copy(package("deb"), cluster.dir)
    installing, trying, *_ = guide("Installing")
    as_admin(clean, installing)
    stand_in_for_docker_hub(cluster, clean)
    assert clean.run(["bash", "-ec", trying]).stdout.endswith("\nhello\n")
    run_main_job(cluster, clean)

    # Each shell finds the package's completions by itself.
    clean.administer("apt-get", "install", "bash-completion", "zsh", "fish", "systemd")
    for shell, loading in {"bash": ". /usr/share/bash-completion/bash_completion",
                           "zsh -f": "autoload compinit; compinit -D", "fish": "true"}.items():
        terminal = cluster.terminal(shell.split(), node=HEAD, env={"TERM": "dumb"})
        terminal.send(f"{loading}; brolga --version\n")
        terminal.expect(r"brolga \d")
        terminal.send("brolga rend\thello.t\t\n")
        terminal.expect("library/busybox")

    # No systemd runs here, so the units are checked, and their commands run without capabilities.
    store, listing, timers, *_ = guide("A site store")
    as_admin(clean, store)
    clean.path("/etc/brolga/images.toml").write_text(listing)
    as_admin(clean, "\n".join(line.replace("--now ", "") for line in timers.splitlines()
                              if "enable" in line))
    wanted = clean.path("/etc/systemd/system/timers.target.wants").glob("brolga*")
    services = sorted((timer.stem + ".service" for timer in wanted), reverse=True)
    assert services == ["brolga-sync.service", "brolga-gc@shared-images.service"]
    assert clean.administer("systemd-analyze", "verify", "--man=no", *services) == ""
    for service in services:
        unit = clean.path("/usr/lib/systemd/system") / re.sub("@.*", "@.service", service)
        command = re.findall("ExecStart=(.*)", unit.read_text())[0].replace("%f", "/shared/images")
        clean.run(["setpriv", "--bounding-set=-all", "--no-new-privs", "sh", "-c", command],
                  user="root")
        step = clean.run(["srun", "--container-image=tools", "cat", "/etc/os-release"],
                         user="alice")
        assert (step.stdout.split()[0], step.stderr) == ("ID=busybox", "")

    clean.administer("systemd-tmpfiles", "--create", "brolga.conf")
    as_admin(clean, guide("Writable layers on disk")[0])
    step = clean.run(["srun", "--container-image=tools", "--container-mounts=/var/tmp/brolga:/all",
                      "sh", "-c", "touch /mark; ls /all/*/*/upper"])
    assert "mark" in step.stdout.split()
    left = clean.path("/var/tmp/brolga/left-by-a-crash")
    left.mkdir()
    clean.administer("systemd-tmpfiles", "--remove", "--clean", "brolga.conf")
    assert left.exists()
    clean.administer("systemd-tmpfiles", "--remove", "--boot", "brolga.conf")
    assert not left.exists()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["deb", "rpm"])
def test_upgrade_and_removal_keep_jobs_stores_and_configuration(cluster, clean, kind):
    first, second = (shutil.copy(package(kind, release), cluster.dir) for release in ("", "2"))
    install, remove = ["apt-get", "install"], ["apt-get", "remove", "brolga"]
    if kind == "rpm":
        install_dependencies(clean)
        clean.administer("apt-get", "install", "rpm")
        install, remove = ["rpm", "--force-debian", "--nodeps", "-U"], ["rpm", "-e", "brolga"]
    clean.administer(*install, first)
    site, entry = clean.path(SITE), clean.path(ENTRY)
    site.write_text(site.read_text().replace("#start = 120", "start = 200"))
    entry.write_text(entry.read_text().replace("brolga.so", "brolga.so partitions=debug"))
    edited = {file: file.read_text() for file in (site, entry)}
    assert "\nstart = 200" in edited[site]
    helper = clean.path("/usr/libexec/brolga/brolga-helper")
    with helper.open("rb") as old:
        across_an_upgrade(cluster, lambda: clean.administer(*install, second), node=HEAD)
        assert not helper.samefile(f"/proc/self/fd/{old.fileno()}")
    assert {file: file.read_text() for file in edited} == edited

    # A line that the admin wrote would be as fatal as the package's own.
    by_hand = "required /usr/lib/slurm/spank_brolga.so guard=off\n"
    own = clean.path(ENTRY).with_name("site.conf")
    own.write_text(by_hand)
    images = clean.run(["brolga", "images", "--json"]).stdout.count('"digest"')
    clean.administer(*remove)
    assert not helper.exists()
    step = clean.run(["srun", "-N2", "echo", "host"])
    assert (step.stdout, step.stderr) == ("host\nhost\n", "")
    assert clean.run(["srun", "--environment=x", "true"], check=False).returncode != 0

    if kind == "rpm":
        for file in edited:
            Path(f"{file}.rpmsave").rename(file)
    clean.administer(*install, second)
    assert own.read_text() == by_hand
    own.unlink()
    assert {file: file.read_text() for file in edited} == edited
    assert clean.run(["brolga", "images", "--json"]).stdout.count('"digest"') == images == 1
    clean.run(["brolga", "verify"])
    run_main_job(cluster, clean)

    if kind == "deb":
        clean.administer("apt-get", "purge", "brolga")
        assert not entry.exists() and not site.exists()
        assert list(cluster.dir.glob("store/**/*.sqsh"))
        clean.run(["srun", "true"])


@pytest.mark.slow
def test_an_installation_from_a_clone_works_once_the_clone_is_gone(cluster, clean):
    install_dependencies(clean)
    shutil.copytree(installation_of("HEAD"), clean.path(releases.PREFIX))
    as_admin(clean, guide("Building from source")[-1])
    assert f"required {releases.PREFIX}/" in clean.path(ENTRY).read_text()
    assert "brolga" not in clean.path(PLUGSTACK).read_text()
    run_main_job(cluster, clean)
    clean.run([f"{releases.PREFIX}/bin/brolga", "doctor", "--partition=debug"])
