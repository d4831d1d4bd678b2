"""The store: who may use it, importing once, surviving faults, and taking images out."""

import errno
import itertools
import json
import os
import random
import re
import shutil
import signal
import stat
import subprocess
import time

import pytest

from tests.support import oci

from .harness import wait_until
from .sandbox.layout import NODES, PROJECT, PROJECT_GID, REGISTRY
from .stores import faults, image_saying, noise, read_member

YEAR = 365 * 86400


def with_umask(mask, *argv):
    return ["sh", "-c", f'umask {mask}; exec "$@"', "sh", *argv]


def modes(directory):
    return {stat.S_IMODE(path.stat().st_mode) for path in directory.rglob("*")}


def local(stores, image, name="layout"):
    return f"oci:{image.write_layout(stores.cluster.dir / name)}"


def assert_sound(stores, text):
    """Whatever is listed is whole."""
    for image in stores.images():
        assert read_member(image["path"]) == text
    stores.brolga("verify")


def assert_tidy(stores, images=1):
    """After gc, nothing is left but the files of whole images."""
    stores.brolga("gc")
    kinds = [path.suffix for path in stores.files() if path.parent.parent.name == "images"]
    assert sorted(kinds) == sorted([".json", ".layers", ".sqsh"] * images)
    assert list(stores.root.glob("leases/*")) == []


# Who may use a store

def test_a_personal_store_is_private_under_any_umask(stores):
    name = stores.cluster.push(image_saying("private"))
    stores.cluster.mkdir("home/store")
    stores.cluster.run(with_umask("000", "brolga", "pull", name))
    assert modes(stores.path) == {0o700, 0o600}
    assert stores.images(user="alice") == []


def test_two_members_share_a_group_store(stores):
    cluster = stores.cluster
    shared = cluster.mkdir("shared", "root", 0o770)
    os.chown(shared, 0, PROJECT_GID)
    cluster.site(f'images.project_stores = ["{shared}", "${{UNSET}}/images"]')
    base = image_saying("base", 300_000)
    first, second = cluster.push(base, "1"), cluster.push(base.extend(oci.layer({"b": ""})), "2")
    cluster.run(with_umask("077", "brolga", "pull", "--store", shared, first))

    def as_member(*words):
        return cluster.run(["setpriv", "--reuid=alice", "--regid=alice", f"--groups={PROJECT_GID}",
                            *with_umask("077", "brolga", *words)], user="root")

    assert "already in" in as_member("pull", "--pull=never", first).stderr
    assert "reused" in as_member("pull", "--store", shared, second).stderr
    assert modes(shared) == {0o2770, 0o640}
    assert {path.stat().st_gid for path in shared.rglob("*")} == {PROJECT_GID}
    as_member("rmi", "--store", shared, first)
    assert stores.names() == [second]
    assert stores.images(user="alice") == []


@pytest.fixture
def site(stores):
    """A site store, kept by a root whom the filesystem treats as nobody."""
    directory = stores.cluster.mkdir("site", "root")
    os.chown(directory, 65534, 65534)
    stores.cluster.site(f'images.site_stores = ["{directory}"]')

    def admin(command, *words):
        argv = with_umask("077", "brolga", command, "--store", directory, *words)
        return stores.cluster.run(argv, user="root", env=faults(squash=1))

    admin.path = directory
    return admin


def test_a_site_store_under_root_squash_with_named_images(stores, site):
    proxy = stores.proxy()
    name = stores.behind(proxy, image_saying("blessed"))
    site("pull", name, "--name", "ngc-pytorch")
    site("tag", "ngc-pytorch", "ubuntu")
    assert modes(site.path) == {0o755, 0o644, 0o1733}
    assert {path.stat().st_uid for path in site.path.rglob("*")} == {65534}
    proxy.seen.clear()
    for given in ("ngc-pytorch", "ubuntu"):
        assert f"already in {site.path}" in stores.brolga("pull", given).stderr
        assert stores.says(given) == "blessed"
    assert proxy.seen == [] and not stores.path.exists()
    for words in (["rmi", "ubuntu"], ["gc"], ["tag", "ubuntu", "mine"]):
        assert "Permission denied" in stores.refused(*words, "--store", site.path)

    # The name outlives its image, and never turns into a registry's image of that name.
    stores.behind(proxy, image_saying("moved on"))
    next(site.path.rglob("*.sqsh")).unlink()
    stores.brolga("pull", "ubuntu")
    assert stores.says("ubuntu") == "blessed"
    stores.brolga("tag", "ubuntu", "mine")
    assert "cannot be given" in stores.refused("tag", "ubuntu", "./file")


def test_a_site_store_keeps_removed_images_for_a_grace_period(stores, site):
    name = stores.cluster.push(image_saying("retiring"))
    site("pull", name)
    assert "keeps it for another 14 days" in site("rmi", name).stdout
    assert stores.names() == [] and len(stores.images()) == 1
    stores.age(13, store=site.path)
    assert "keeping" in site("gc").stdout
    site("pull", name)
    assert "another 14 days" in site("rmi", name).stdout
    stores.age(15, store=site.path)
    assert "removed" in site("gc").stdout
    assert stores.files(site.path) == []


def test_stores_that_others_could_fill_are_not_trusted(stores):
    cluster = stores.cluster
    name = cluster.push(image_saying("planted"))
    planted = cluster.mkdir("scratch/.edf_imagestore", "alice")
    stores.brolga("pull", "--store", planted, "--share=all", name, user="alice")
    as_default = {"EDF_IMAGESTORE": None, "SCRATCH": planted.parent}
    assert "belongs to another user" in stores.refused("pull", "--pull=never", name, env=as_default)
    stores.brolga("pull", "--pull=never", name, env={"EDF_IMAGESTORE": planted})
    for directory, mode in [(planted, 0o777), (planted, 0o1777), (planted / "brolga-v1", 0o777)]:
        directory.chmod(mode)
        assert "anyone can write" in stores.refused("pull", name, env={"EDF_IMAGESTORE": planted})
        directory.chmod(0o755)


def test_an_unreadable_entry_does_not_block_an_own_copy(stores, site):
    name = stores.cluster.push(image_saying("mine too"))
    site("pull", name)
    next(site.path.rglob("*.sqsh")).chmod(0o600)
    stores.brolga("pull", "--pull=missing", name)
    assert stores.inspect(name)["store"] == str(stores.path)


def test_where_the_store_is(stores):
    name = stores.cluster.push(image_saying("placed"))
    scratch = stores.cluster.mkdir("scratch")
    stores.brolga("pull", name, env={"EDF_IMAGESTORE": None, "SCRATCH": scratch})
    stores.brolga("pull", name, env={"EDF_IMAGESTORE": None, "SCRATCH": ""})
    assert (scratch / ".edf_imagestore").is_dir() and (stores.home / ".edf_imagestore").is_dir()
    assert "no store" in stores.refused("pull", name, env={"EDF_IMAGESTORE": "void"})
    assert "absolute" in stores.refused("images", env={"EDF_IMAGESTORE": "relative"})
    assert "No such file" in stores.refused("images", "--store", "mistyped")


# Importing once

def start_importers(stores, name, count, **variables):
    return [stores.cluster.start(["brolga", "pull", "--pull=missing", name], node=NODES[n % 2],
                                 env=variables) for n in range(count)]


def start_stalled_import(stores, **variables):
    """Gives the proxy, the image's name, its importer and the event that lets downloads go on."""
    proxy = stores.proxy()
    image = image_saying("wanted", 200_000)
    name = stores.behind(proxy, image)
    gate = proxy.stall(image.layers[0].blob.digest)
    stores.cluster.callback(gate.set)
    [leader] = start_importers(stores, name, 1, **variables)
    wait_until(lambda: proxy.count("/blobs/") == 2, "the download")
    return proxy, name, leader, gate


def test_32_importers_with_no_locks_and_wild_clocks_download_once(stores):
    proxy, name, leader, gate = start_stalled_import(stores, **faults(poor=1, skew=-YEAR))
    waiters = start_importers(stores, name, 31, **faults(poor=1, skew=YEAR, hide=700))
    for waiter in waiters:
        assert f'waiting for bob on "node1" (process {leader.pid})' in waiter.stderr.readline()
    gate.set()
    assert [each.wait(60) for each in (leader, *waiters)] == [0] * 32
    assert [proxy.count(part) for part in ("/manifests/latest", "/referrers/", "/blobs/")] == [
        1, 1, 2]
    assert len(list(stores.root.rglob("*.sqsh*"))) == 1 and stores.says(name) == "wanted"


def test_32_importers_that_start_together_download_once(stores):
    proxy = stores.proxy()
    name = stores.behind(proxy, image_saying("raced"))
    assert [each.wait(60) for each in start_importers(stores, name, 32)] == [0] * 32
    assert [proxy.count(part) for part in ("/manifests/latest", "/referrers/", "/blobs/")] == [
        1, 1, 2]


def test_one_of_16_takes_over_from_a_killed_importer(stores):
    proxy, name, leader, gate = start_stalled_import(stores)
    waiters = start_importers(stores, name, 15)
    for waiter in waiters:
        assert "waiting for" in waiter.stderr.readline()
    leader.kill()
    gate.set()
    assert [each.wait(60) for each in waiters] == [0] * 15
    assert proxy.count("/blobs/") == 4
    assert len(list(stores.root.rglob("*.sqsh*"))) == 1
    assert_sound(stores, "wanted")


def test_a_silent_importer_is_replaced_and_does_no_harm_when_it_wakes(stores):
    proxy, name, leader, gate = start_stalled_import(stores, BROLGA_LEASE_SECONDS=1)
    [waiter] = start_importers(stores, name, 1, **faults(skew=YEAR))
    time.sleep(1.5)  # A holder that renews its lease keeps it past its lifetime.
    assert proxy.count("/blobs/") == 2
    leader.send_signal(signal.SIGSTOP)
    second_gate = proxy.stall(proxy.seen[-1].path)
    stores.cluster.callback(second_gate.set)
    wait_until(lambda: proxy.count("/blobs/") == 4, "the second download")
    gate.set()
    leader.send_signal(signal.SIGCONT)
    with pytest.raises(subprocess.TimeoutExpired):
        leader.wait(0.5)
    second_gate.set()
    assert "taking over from bob" in waiter.communicate()[1]
    assert (waiter.returncode, leader.wait(60)) == (0, 0)
    assert stores.says(name) == "wanted"
    assert_tidy(stores)


def test_a_replaced_importer_that_gives_up_leaves_its_successor_the_lease(stores):
    proxy, name, leader, gate = start_stalled_import(stores, BROLGA_LEASE_SECONDS=1)
    leader.send_signal(signal.SIGSTOP)
    [successor] = start_importers(stores, name, 1)
    wait_until(lambda: proxy.count("/blobs/") == 4, "the second download")
    leader.send_signal(signal.SIGTERM)
    leader.send_signal(signal.SIGCONT)
    leader.wait(60)
    [newcomer] = start_importers(stores, name, 1)
    assert f"(process {successor.pid})" in newcomer.stderr.readline()
    gate.set()
    assert (successor.wait(60), newcomer.wait(60), proxy.count("/blobs/")) == (0, 0, 4)


def test_two_importers_at_once_both_succeed(stores):
    proxy, name, first, gate = start_stalled_import(stores)
    shutil.rmtree(stores.root / "leases")
    second_gate = proxy.stall(proxy.seen[-1].path)
    stores.cluster.callback(second_gate.set)
    [second] = start_importers(stores, name, 1)
    wait_until(lambda: proxy.count("/blobs/") == 4, "the second download")
    gate.set()
    assert any("waiting for" in line for line in first.stderr)
    second_gate.set()
    assert (first.wait(60), second.wait(60)) == (0, 0)
    assert stores.says(name) == "wanted"
    assert_tidy(stores)


def test_gc_says_whom_it_waits_for_and_waits_once_for_all(stores):
    stores.brolga("pull", local(stores, image_saying("bystander")))
    for number in range(4):
        lease = stores.root / f"leases/ask-{number}.0"
        lease.write_text(f"1\n1000\n0\nnode9\n{100 + number}\nanother boot\n")
        shutil.chown(lease, "bob")
    [notice] = re.findall("waiting.*", stores.brolga("gc").stderr)
    assert 'root on "node9" (process 100)' in notice
    assert_tidy(stores)


@pytest.mark.slow
def test_waiters_give_up_after_three_importers_have_failed(stores):
    proxy = stores.proxy()
    proxy.rule = lambda exchange: (time.sleep(0.5), exchange.reply(404))
    importers = start_importers(stores, f"{proxy.host}/absent", 12, BROLGA_LEASE_SECONDS=1)
    messages = [each.communicate()[1] for each in importers]
    assert [each.returncode for each in importers] == [1] * 12
    assert any("3 processes in turn failed" in message for message in messages)
    assert proxy.count("/manifests/") < 12


def test_nothing_waits_for_an_import_of_something_else(stores):
    other = stores.cluster.push(image_saying("other"), "other")
    stores.brolga("pull", other)
    stores.cluster.site(f'images.site_stores = ["{stores.cluster.mkdir("empty", "root", 0o555)}"]')
    _, name, leader, gate = start_stalled_import(stores, BROLGA_LEASE_SECONDS=2)
    assert stores.names() == [other]
    assert stores.brolga("pull", "--pull=never", other).stderr.count("\n") == 1
    stores.brolga("gc")
    assert leader.poll() is None
    gate.set()
    assert leader.wait(60) == 0 and stores.says(name) == "wanted"


def traced(stores, *words):
    """The command, and the file to which its calls on paths, sockets, threads and locks go."""
    log = stores.home / "calls"
    return ["strace", "-f", "-o", log, "-e", "trace=%file,%network,clone,clone3,flock,getdents64",
            "brolga", *words], log


def test_a_stored_image_costs_a_handful_of_operations(stores):
    name = stores.cluster.push(image_saying("warm"))
    stores.brolga("pull", name)
    command, log = traced(stores, "pull", "--pull=missing", name)
    stores.cluster.run(command)
    # The second look at the store is this command's check for a hidden name, not a launch's.
    calls = log.read_text()
    assert 0 < calls.count(str(stores.path)) <= 20
    assert not re.search(r"socket\(|clone3?\(|flock\(|libcurl", calls)


def test_a_waiter_in_a_large_job_looks_seldom(stores):
    _, name, _, _ = start_stalled_import(stores)
    command, log = traced(stores, "pull", "--pull=missing", name)
    waiter = stores.cluster.start(command, env={"SLURM_STEP_NUM_NODES": 2000})
    assert "waiting for" in waiter.stderr.readline()
    before = log.read_text().count(str(stores.path))
    time.sleep(0.8)
    assert log.read_text().count(str(stores.path)) - before <= 1


# Faults

@pytest.mark.parametrize("failure", [0, errno.EDQUOT], ids=["killed", "quota"])
@pytest.mark.parametrize("stride", [4, pytest.param(1, marks=pytest.mark.slow)])
def test_an_import_that_stops_at_each_change_to_the_disk(stores, stride, failure):
    # A lease that was made but never filled in names no process, and has to be waited out.
    stores.cluster.env["BROLGA_LEASE_SECONDS"] = 1
    source = local(stores, image_saying("whole", 200_000))
    for step in itertools.count(1, stride):
        shutil.rmtree(stores.path, ignore_errors=True)
        stopped = stores.brolga("pull", source, env=faults(at=step, errno=failure), check=False)
        if stopped.returncode == 0:
            assert stores.says(source) == "whole"
            break
        assert stopped.returncode == (1 if failure else -signal.SIGKILL)
        if failure:
            assert "Disk quota exceeded" in stopped.stderr
            assert not [path for path in stores.files() if ".tmp-" in path.name]
        assert_sound(stores, "whole")
        stores.brolga("pull", source)
        stores.age(1, "*,running,*")  # The killed command's mark lapses.
        assert_tidy(stores)
    assert step > 15


@pytest.mark.parametrize("rounds", [12, pytest.param(200, marks=pytest.mark.slow)])
def test_kill_9_at_random_moments(stores, rounds):
    stores.cluster.env["BROLGA_LEASE_SECONDS"] = 1
    base = image_saying("survivor", 3 << 20)
    names = [stores.cluster.push(base.extend(oci.layer({"n": str(n)})), str(n)) for n in range(3)]
    started = time.monotonic()
    stores.brolga("pull", names[0])
    usual_time = time.monotonic() - started
    dice = random.Random(rounds)
    killed = 0
    for _ in range(rounds):
        name = dice.choice(names)
        commands = [["pull", "--force", name], dice.choice(
            [["pull", name], ["rmi", name], ["gc", "--max-size=0"], ["pull", dice.choice(names)]])]
        victims = [stores.cluster.start(["brolga", *words]) for words in commands]
        for victim in dice.sample(victims, 2):
            time.sleep(dice.uniform(0, usual_time * 0.7))
            victim.kill()
        for victim in victims:
            victim.communicate()
            killed += victim.returncode == -signal.SIGKILL
        assert_sound(stores, "survivor")
    assert killed >= rounds // 4
    stores.brolga("pull", *names)
    stores.age(1)  # The killed commands' marks lapse.
    assert_tidy(stores, 3)


@pytest.mark.slow
def test_a_removal_that_is_killed_at_each_step(stores):
    stores.cluster.env["BROLGA_LEASE_SECONDS"] = 1
    source = local(stores, image_saying("doomed"))
    for step in itertools.count(1):
        stores.brolga("pull", source)
        if stores.brolga("rmi", source, env=faults(at=step), check=False).returncode == 0:
            break
        assert_sound(stores, "doomed")
    stores.brolga("gc")
    assert step > 4 and stores.files() == []


def test_a_full_disk(stores):
    cluster = stores.cluster
    small = cluster.mkdir("small")
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m,mode=700,uid=bob", "none", small],
                   check=True)
    cluster.callback(subprocess.run, ["umount", small], check=True)
    cluster.env["EDF_IMAGESTORE"] = small
    first, second = (cluster.push(image_saying(tag, 600_000), tag) for tag in ("first", "second"))
    stores.brolga("pull", first)
    before = stores.files(small)
    message = stores.refused("pull", second)
    assert "No space left" in message and "brolga gc" in message
    assert stores.files(small) == before
    subprocess.run(["dd", "if=/dev/zero", f"of={small}/filler"], capture_output=True)
    stores.brolga("pull", "--pull=never", first)
    stores.brolga("rmi", first, env=faults(at=1, errno=errno.ENOSPC))
    (small / "filler").unlink()
    stores.brolga("pull", second)
    assert stores.names() == [second]


def test_remains_never_hide_a_copy_in_a_later_store(stores, site):
    name = stores.cluster.push(image_saying("good copy"))
    stores.brolga("pull", name)
    for pattern, damage in [("*.sqsh", lambda path: os.truncate(path, 100)), ("*.sqsh", os.unlink),
                            ("image.json", lambda path: path.write_text("{")),
                            ("image.json", os.unlink)]:
        site("pull", name)
        for path in site.path.rglob(pattern):
            damage(path)
        assert f"already in {stores.path}" in stores.brolga("pull", "--pull=never", name).stderr
        assert stores.images("--store", site.path) == []


def test_a_purge_of_any_one_file_or_directory(stores):
    name = stores.cluster.push(image_saying("unused"))
    oci.push_index(name, [image_saying("purged")])
    stores.brolga("pull", name)
    pristine = stores.path.rename(stores.home / "pristine")
    victims = [path.relative_to(pristine) for path in pristine.rglob("*")]
    assert len(victims) >= 14
    for victim in victims:
        subprocess.run(["rm", "-rf", stores.path], check=True)
        subprocess.run(["cp", "-a", pristine, stores.path], check=True)
        subprocess.run(["rm", "-r", stores.path / victim], check=True)
        for image in stores.images():
            assert read_member(image["path"]) == "purged"
        stores.brolga("pull", "--pull=missing", name)
        stores.brolga("gc")
        assert stores.says(name) == "purged", victim
        assert len(list(stores.root.rglob("*.sqsh"))) == 1


def test_a_poor_filesystem_gives_the_same_bytes(stores):
    name = stores.cluster.push(oci.Image([
        oci.layer({"x": "", "d/old": "", "a": "linked", "b": oci.hardlink("a")}),
        oci.layer({".wh.x": "", "d/.wh..wh..opq": "", "d/new": ""})]))
    stores.brolga("pull", name)
    stores.brolga("pull", "--store", "poor", name, env=faults(poor=1))
    files = [stores.inspect(name)["path"], stores.inspect(name, "--store", "poor")["path"]]
    assert subprocess.run(["cmp", *files]).returncode == 0


def test_lustre_gets_the_stripe_layout_before_the_file_is_made(stores):
    cluster = stores.cluster
    cluster.site("images.stripe_count = 8\nimages.stripe_size = 4194304")
    cluster.write("bin/lfs", '#!/bin/sh\nfor last; do :; done\n'
                  'echo "$1 $2 $3 $4 $5 files: $(ls -A "$last" | wc -l)" >>"$HOME/lfs"\n', 0o755)
    cluster.env["PATH"] = f"{cluster.dir}/bin:{os.environ['PATH']}"
    stores.brolga("pull", local(stores, image_saying("elsewhere"), "a"))
    assert not (stores.home / "lfs").exists()
    stores.brolga("pull", local(stores, image_saying("striped"), "b"), env=faults(lustre=1))
    made, reset = (stores.home / "lfs").read_text().splitlines()
    assert made == "setstripe -c 8 -S 4194304 files: 0"
    assert reset.startswith("setstripe -d ") and reset.endswith("files: 1")


def test_verify_finds_a_flipped_bit_and_pull_repairs_it(stores):
    name, other = (stores.cluster.push(image_saying(tag, 500_000), tag) for tag in "ab")
    stores.brolga("pull", name, other)
    damaged = stores.inspect(name)["path"]
    with open(damaged, "r+b") as file:
        file.seek(250_000)
        byte = file.read(1)[0]
        file.seek(250_000)
        file.write(bytes([byte ^ 4]))
    checked = stores.brolga("verify", "--json", check=False)
    assert checked.returncode == 1 and "pull --force" in checked.stderr
    assert [each["digest"] for each in json.loads(checked.stdout) if not each["ok"]] == [
        stores.inspect(name)["digest"]]
    stores.brolga("verify", other)
    stores.brolga("pull", "--force", name)
    stores.brolga("verify")
    assert stores.inspect(name)["path"] != damaged and os.path.exists(damaged)
    assert_tidy(stores, 2)


def test_pull_repairs_an_image_by_its_digest(stores):
    name = stores.cluster.push(image_saying("first"), "moving")
    stores.brolga("pull", name)
    first = stores.inspect(name)
    second = image_saying("second")
    stores.cluster.push(second, "moving")
    os.truncate(first["path"], 100)
    stores.brolga("pull", "--force", first["digest"])
    stores.brolga("verify", first["digest"])
    assert stores.inspect(name)["digest"] == first["digest"]

    stores.brolga("pull", name)
    assert "no name that says where" in stores.refused("pull", "--force", first["digest"])
    assert "no store has" in stores.refused("pull", "--force", "sha256:" + "0" * 64)
    stores.brolga("pull", "--force", second.digest)
    assert stores.inspect(name)["digest"] == second.digest


# Rebuilds

def test_a_rebuild_downloads_only_its_new_layer(stores, site):
    proxy = stores.proxy()
    base = oci.Image([oci.layer({"big": noise(1 << 20), "says": "old", "gone": noise(200_000, 1)}),
                      oci.layer({"lib": noise(500_000, 2)})])
    site("pull", stores.behind(proxy, base, "base"))
    for version in ("new", "newer"):
        top = oci.layer({"says": version, ".wh.gone": "", "added": noise(200_000, version)})
        image = base.extend(top)
        name = stores.behind(proxy, image, "dev")
        proxy.seen.clear()
        assert "reused" in stores.brolga("pull", name).stderr
        # The search for SBOMs asks about the manifest's digest.
        assert {exchange.path.split("/")[-1] for exchange in proxy.seen
                if image.digest[7:] not in exchange.path} == {
            "dev", image.config.digest, top.blob.digest}
    stores.brolga("convert", name, stores.home / "fresh.sqsh")
    stores.brolga("convert", stores.inspect(name)["path"], stores.home / "reused.sqsh")
    trees = [stores.home / "fresh", stores.home / "reused"]
    for tree in trees:
        subprocess.run(["unsquashfs", "-q", "-n", "-d", tree, f"{tree}.sqsh"], check=True)
    assert subprocess.run(["diff", "-r", "-x", ".brolga-image.json", *trees]).returncode == 0


# Removal

def test_rmi_by_name_and_by_digest(stores):
    image = image_saying("twice named")
    one, two = stores.cluster.push(image, "one"), stores.cluster.push(image, "two")
    stores.brolga("pull", one, two, one.replace(":one", f"@{image.digest}"))
    assert "also named" in stores.brolga("rmi", one).stdout
    assert len(stores.names()) == 2
    assert "has no image" in stores.refused("rmi", one)
    before = stores.files()
    assert "would remove" in stores.brolga("rmi", "--dry-run", image.digest[7:19]).stdout
    assert stores.files() == before
    stores.brolga("rmi", image.digest[7:19])
    assert stores.files() == []


def test_gc_by_age_and_by_size_whatever_this_nodes_clock_says(stores):
    stores.cluster.env.update(faults(skew=YEAR))
    names = {}
    for days in (40, 30, 20, 10, 5):
        image = image_saying(f"{days} days", 100_000)
        names[days] = local(stores, image, str(days))
        stores.brolga("pull", names[days])
        stores.age(days, f"{image.digest[7:]}/*")
        stores.age(days, f"{image.digest[7:]},*")
    stores.brolga("tag", names[40], "keeper")
    stores.brolga("pull", names[20])  # Using it makes it young.

    def removed(*options):
        report = json.loads(stores.brolga("gc", "--json", *options).stdout)
        return [name for each in report if each["removed"] for name in each["names"]]

    before = stores.files()
    assert removed() == []
    assert removed("--older-than=1w", "--dry-run") == [names[30], names[10]]
    assert stores.files() == before
    assert removed("--older-than=15d") == [names[30]]
    assert removed("--max-size=250kB") == [names[10], names[5]]
    assert stores.names() == sorted(["keeper:latest", names[40], names[20]])
    assert stores.brolga("gc", "--older-than=30", check=False).returncode == 2


@pytest.mark.parametrize("directory", ["names", "indexes"])
def test_an_unreadable_name_stops_gc_and_a_damaged_one_fails_verify(stores, directory):
    name = stores.cluster.push(image_saying("unused"))
    oci.push_index(name, [image_saying("precious")])
    stores.brolga("pull", name)
    before = stores.files()
    [file] = (stores.root / directory).iterdir()
    file.chmod(0)
    assert str(file) in stores.refused("gc")
    file.chmod(0o600)
    assert stores.files() == before and stores.says(name) == "precious"
    file.write_text("[" + file.read_text()[1:])
    assert str(file) in stores.refused("verify")
    stores.brolga("pull", name)
    stores.brolga("verify")


def test_sync_brings_a_store_to_its_list(stores):
    cluster = stores.cluster
    kept, dropped = (cluster.push(image_saying(tag), tag) for tag in ("kept", "dropped"))

    def sync(*options, extra="", **how):
        cluster.write("images.toml", f'store = "{stores.path}"\n\n[[image]]\nsource = "{kept}"\n'
                                     f'name = "tool"\n{extra}')
        return stores.brolga("sync", "images.toml", *options, **how)

    assert f"would import {kept}" in sync("--dry-run").stdout and not stores.path.exists()
    sync(extra=f'[[image]]\nsource = "{dropped}"\n')
    everything = stores.names()
    assert everything == sorted([kept, dropped, "tool:latest"])
    assert f"would untag {dropped}" in sync("--dry-run").stdout
    sync("--keep-others")
    failed = sync(extra=f'[[image]]\nsource = "{REGISTRY}/absent"\n', check=False)
    assert failed.returncode == 1 and "none was removed" in failed.stderr
    assert 'images.toml:6: unknown key "nmes"' in sync(extra="nmes = []", check=False).stderr
    assert stores.names() == everything

    cluster.push(image_saying("rebuilt"), "kept")
    sync()
    assert [image["names"] for image in stores.images()] == [[kept, "tool:latest"]]
    assert stores.says("tool") == "rebuilt"
    assert sync().stdout == f"up to date {kept}\n"

    stores.brolga("pull", dropped, "--name", kept)
    assert "is a given name" in stores.brolga("pull", kept).stderr
    sync()
    assert stores.says(kept) == "rebuilt"


def test_a_version_1_store_still_opens(stores):
    stores.cluster.run(["cp", "-r", PROJECT / "tests/fixtures/store-v1", stores.path], user="root")
    subprocess.run(["chown", "-R", "bob:", stores.path], check=True)
    tag = "registry.example.org/team/app:1.0"
    assert {(image["platform"], *image["names"]) for image in stores.images()} == {
        ("linux/amd64", "app:latest", tag), ("linux/arm64", "app:latest", tag)}
    assert stores.brolga("verify").stdout.count(": ok\n") == 2
    stores.brolga("pull", "--pull=never", "--platform=linux/arm64", "app", tag)
    for image in json.loads(stores.brolga("inspect", "app").stdout):
        assert f"linux/{read_member(image['path'])}" == image["platform"]
        assert image["env"] == {"FORMAT": "1"}
    assert_tidy(stores, 2)
