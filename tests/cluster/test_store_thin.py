"""Thin images: each keeps only its own data, and behaves as any other image."""

import itertools
import json
import lzma
import os
import random
import shutil
import signal
from pathlib import Path

import pytest

from tests.support import oci, trees

from .harness import wait_until
from .sandbox.layout import PROJECT, REGISTRY
from .stores import faults, noise, read_member, timing, wait_until_stopped
from .test_conversion import CONFIG, unpacked
from .test_store import local, site  # noqa: F401
from .test_store_jobs import srun
from .test_store_marks import running

BASE = oci.Image([oci.layer({"big": noise(2 << 20), "says": "base", "gone": "soon"})])


def on(image, text):
    return image.extend(oci.layer({"says": text, ".wh.gone": "", text: noise(100_000, text)}))


def pull(stores, image, name, *options):
    stores.brolga("pull", stores.cluster.push(image, name), *options)
    return stores.inspect(image.digest)


def untag(stores, name):
    [tag] = (each for each in stores.names() if each.endswith(f":{name}"))
    return stores.brolga("rmi", tag).stdout


def flat_says(stores, image, name="says"):
    """Of the file that `brolga convert` writes, which other tools can read."""
    stores.brolga("convert", "--force", image, stores.home / "flat.sqsh")
    return read_member(stores.home / "flat.sqsh", name)


def runnable(stores):
    """A base that can run commands, and an image on it."""
    base = stores.cluster.load_image("busybox")
    return base, on(base, "needed")


def random_layer(dice):
    """Every directory has an entry and no link leads to one: unpackers differ about the rest."""
    entries = {}
    for top in dice.sample("abc", 2):
        entries[top] = oci.directory(0o700 + dice.randrange(64))
        if dice.random() < 0.15:
            entries[f"{top}/.wh..wh..opq"] = ""
        for name in dice.sample("uvwxyz", 4):
            path, choice = f"{top}/{name}", dice.randrange(8)
            files = [each for each, entry in entries.items() if isinstance(entry, bytes)]
            if choice == 0:
                entries[f"{top}/.wh.{name}"] = ""
            elif choice == 1:
                entries[path] = oci.symlink("nowhere")
            elif choice == 2:
                entries |= {path: oci.directory(), f"{path}/{dice.randrange(3)}": "inside"}
            elif choice == 3 and files:
                entries[path] = oci.hardlink(dice.choice(files))
            else:
                entries[path] = dice.randbytes(dice.choice([0, 10, 131_072, 300_000]))
    return oci.layer(entries)


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow)
                                          for seed in range(2, 12))])
def test_random_thin_images_match_podmans_view(stores, seed):
    cluster, dice, image = stores.cluster, random.Random(seed), BASE

    def podman(*argv):
        return cluster.run(["podman", *argv], user="alice", node="workstation",
                           env={"HOME": "/home/alice"}).stdout

    pull(stores, image, "0")
    for step in range(1, 5):
        image = image.extend(*(random_layer(dice) for _ in range(dice.randint(1, 2))))
        assert len(pull(stores, image, str(step))["bases"]) == min(step, 2)
    reference = cluster.push(image, "4")
    podman("pull", "--tls-verify=false", reference)
    cluster.callback(podman, "rmi", "--force", reference)
    theirs = json.loads(podman(
        "unshare", "sh", "-ec", 'python3 "$1" "$(podman image mount "$0")"; '
        'podman image unmount "$0" >&2', reference, trees.__file__))

    stores.brolga("convert", image.digest, cluster.dir / "flat.sqsh")
    ours = trees.describe(unpacked(cluster, cluster.dir / "flat.sqsh"))
    del ours[CONFIG]
    # An overlay counts the links that a file had in its own layer.
    for facts in itertools.chain(ours.values(), theirs.values()):
        facts.pop("links", None)
    assert len(ours) > 10 and trees.differences(ours, theirs) == []


def test_a_thin_image_costs_its_change_and_runs_everywhere(stores):
    cluster = stores.cluster
    base, image = runnable(stores)
    whole, thin = pull(stores, base, "base"), pull(stores, image, "thin")
    assert thin["size"] < 120_000 and thin["total_size"] == thin["size"] + whole["size"]
    assert [each["path"] for each in thin["bases"]] == [whole["path"]]
    assert f"on {base.digest[7:19]}" in stores.brolga("images").stdout

    shutil.move(stores.path, stores.home / "moved")
    cluster.env["EDF_IMAGESTORE"] = stores.home / "moved"
    job = ["srun", "-N2", f"--container-image={image.digest}", "cat", "/says"]
    assert cluster.run(job).stdout == "needed" * 2
    cluster.site('runtime.squashfuse = "squashfuse_ll"')
    assert cluster.run(job).stdout == "needed" * 2


def test_podman_runs_a_thin_image(stores):
    cluster = stores.cluster
    home = cluster.mkdir("alice", "alice")
    alice = {"user": "alice", "node": "workstation",
             "env": {"HOME": home, "EDF_IMAGESTORE": home / "store"}}
    names = [cluster.push(image, tag) for image, tag in zip(runnable(stores), ("base", "thin"))]
    stores.brolga("pull", *names, **alice)
    assert stores.inspect(names[1], **alice)["bases"]
    assert stores.brolga("podman", "run", "--rm", "--pull=never", "--network=host", names[1],
                         "cat", "/says", **alice).stdout == "needed"
    wait_until(lambda: not cluster.processes("brolga-fuse"), "the image to be let go")


def test_an_image_is_flat_if_its_base_is_small_or_when_forced(stores):
    pull(stores, BASE, "base")
    assert pull(stores, BASE.extend(oci.layer({"huge": noise(22 << 20)})), "huge")["bases"] == []
    assert pull(stores, on(BASE, "thin"), "thin")["bases"] != []
    assert read_member(pull(stores, on(BASE, "thin"), "thin", "--force")["path"]) == "thin"


def test_a_base_goes_only_after_what_rests_on_it(stores):
    middle = on(BASE, "middle")
    top = on(middle, "top")
    for image, name in ((BASE, "base"), (middle, "middle"), (top, "top")):
        pull(stores, image, name)
    assert "rests on it" in untag(stores, "base") and "top rests on it" in untag(stores, "middle")
    assert stores.removed("rmi", "--ignore-running", BASE.digest) == []
    assert stores.removed("gc", "--force") == []
    assert flat_says(stores, top.digest) == "top"

    everything = [top.digest, middle.digest, BASE.digest]
    assert stores.removed("gc", "--max-size=1M", "--dry-run") == everything
    assert stores.removed("rmi", "--dry-run", *everything[::-1]) == everything[::-1]
    assert stores.removed("gc", "--max-size=1M") == everything
    assert stores.files() == []


def test_an_import_that_begins_on_a_base_keeps_it_from_gc(stores):
    pull(stores, BASE, "base")
    image = on(BASE, "thin")
    importer = stores.cluster.start(["brolga", "pull", stores.cluster.push(image, "thin")],
                                    env=timing(stop_before="image.json"))
    wait_until_stopped(importer)
    assert "is using it" in untag(stores, "base")
    importer.send_signal(signal.SIGCONT)
    assert importer.wait() == 0
    assert stores.removed("gc") == [] and flat_says(stores, image.digest) == "thin"


def test_a_removal_gives_way_to_an_image_that_has_just_come_to_rest_on_it(stores):
    pull(stores, BASE, "base")
    remover = stores.cluster.start(["brolga", "rmi", "--force", BASE.digest],
                                   env=timing(stop_before="withdrawn"))
    wait_until_stopped(remover)
    image = on(BASE, "thin")
    assert pull(stores, image, "thin")["bases"]
    remover.send_signal(signal.SIGCONT)
    assert "rests on it" in remover.communicate()[0]
    assert flat_says(stores, image.digest) == "thin"


def test_jobs_keep_a_base_in_the_sites_store(stores, site):  # noqa: F811
    cluster = stores.cluster
    base, image = runnable(stores)
    site("pull", cluster.push(base, "base"))
    assert pull(stores, image, "thin")["bases"][0]["path"].startswith(str(site.path))
    step = running(stores, image.digest)
    assert "is using it" in site("rmi", "--grace=0", base.digest).stdout
    assert step.communicate("\n")[0] == "needed"
    cluster.submit("true", "--hold", f"--container-image={image.digest}")
    assert "may still be queued" in site("gc", "--grace=0").stdout

    # The registry has the image, so nothing is lost when the site insists.
    assert "removed" in site("gc", "--force").stdout
    assert "needs repair" in stores.brolga("images").stdout
    again = srun(cluster, cluster.push(image, "thin"), command="cat /says")
    assert cluster.run(again).stdout == "needed"


def test_a_shared_store_never_rests_on_a_private_one(stores):
    pull(stores, BASE, "base")
    shared = stores.cluster.mkdir("shared")
    stores.cluster.site(f'images.project_stores = ["{stores.path}"]')
    stores.cluster.env["EDF_IMAGESTORE"] = shared
    assert pull(stores, on(BASE, "public"), "public", "--share=all")["bases"] == []


def test_verify_reads_the_base_and_a_repaired_base_keeps_its_old_file(stores):
    old = Path(pull(stores, BASE, "base")["path"])
    image = on(BASE, "thin")
    pull(stores, image, "thin")
    pull(stores, BASE, "base", "--force")
    stores.brolga("gc", "--force")
    assert stores.brolga("verify").stdout.count(": ok") == 2

    with old.open("r+b") as file:
        file.seek(100_000)
        file.write(b"flip")
    assert f'DAMAGED: its base "{old}"' in stores.brolga("verify", check=False).stdout
    pull(stores, image, "thin", "--force")
    stores.brolga("gc")
    assert not old.exists() and stores.brolga("verify").stdout.count(": ok") == 2


def test_a_base_with_damaged_tables_is_passed_over(stores):
    path = pull(stores, BASE, "base")["path"]
    with open(path, "r+b") as file:
        file.seek(int.from_bytes(file.read(72)[64:], "little"))
        file.write(b"\xff" * 64)
    name = stores.cluster.push(on(BASE, "whole"), "whole")
    assert "is damaged" in stores.brolga("pull", name).stderr
    assert stores.says(name) == "whole"


def test_a_purged_record_does_not_lose_a_base(stores):
    base = Path(pull(stores, BASE, "base")["path"])
    image = on(BASE, "thin")
    pull(stores, image, "thin")
    untag(stores, "base")
    os.remove(base.with_name("image.json"))
    stores.brolga("gc", "--force")
    assert flat_says(stores, image.digest) == "thin"


@pytest.mark.parametrize("stride", [4, pytest.param(1, marks=pytest.mark.slow)])
def test_kills_at_each_change_to_the_disk(stores, stride):
    stores.cluster.env["BROLGA_LEASE_SECONDS"] = 1
    base, thin = local(stores, BASE, "base"), local(stores, on(BASE, "thin"), "thin")
    for command in (["pull", thin], ["rmi", base, thin]):
        for step in itertools.count(1, stride):
            shutil.rmtree(stores.path, ignore_errors=True)
            stores.brolga("pull", base, *([thin] if command[0] == "rmi" else []))
            if stores.brolga(*command, env=faults(at=step), check=False).returncode == 0:
                break
            stores.brolga("verify")
            stores.brolga("gc")
            stores.brolga("verify")
            stores.brolga("pull", thin)
            assert flat_says(stores, stores.inspect(thin)["digest"]) == "thin"
        assert step > 8


def saved_on_a_purged_base(stores):
    """Saves `app` on an image from the registry. Gives its digest."""
    cluster = stores.cluster
    base = cluster.push(cluster.load_image("busybox"), "base")
    stores.brolga("run", "--image", base, "--save", "app", "--", "sh", "-c", "printf mine >/says")
    shutil.rmtree(Path(stores.inspect(base)["path"]).parent)
    cluster.push(on(BASE, "moved"), "base")
    return stores.inspect("app")["digest"]


def test_a_job_repairs_a_saved_image_whose_base_was_purged(stores):
    digest = saved_on_a_purged_base(stores)
    stores.age(30)
    assert stores.removed("gc", "--force", "--max-size=0") == []
    assert "needs repair" in stores.brolga("images").stdout
    job = ["srun", "-N2", "--container-image=app", "cat", "/says"]
    assert '"never"' in stores.cluster.run([job[0], "--pull=never", *job[1:]], check=False).stderr
    step = stores.cluster.run(job)
    assert step.stdout == "mine" * 2 and step.stderr.count("importing the base") == 1
    assert stores.inspect("app")["digest"] == digest
    stores.brolga("verify")


@pytest.mark.parametrize("stride", [7, pytest.param(1, marks=pytest.mark.slow)])
def test_a_repair_that_is_killed_anywhere_loses_nothing(stores, stride):
    stores.cluster.env["BROLGA_LEASE_SECONDS"] = 1
    saved_on_a_purged_base(stores)
    stores.cluster.run(["cp", "-a", stores.path, stores.home / "before"])
    for step in itertools.count(1, stride):
        shutil.rmtree(stores.path)
        stores.cluster.run(["cp", "-a", stores.home / "before", stores.path])
        if stores.brolga("pull", "app", env=faults(at=step), check=False).returncode == 0:
            break
        stores.brolga("gc", "--force")
        assert flat_says(stores, "app") == "mine"
        stores.brolga("verify")
    assert step > 30


def runs(stores, image="app", **how):
    return stores.brolga("run", "--image", image, "--", "cat", "/says", **how).stdout


def test_a_repair_by_convert_keeps_to_the_stores_settings(stores):
    saved_on_a_purged_base(stores)
    out = stores.home / "out.sqsh"
    stores.brolga("convert", "--block-size=64", "--compressor=xz", "app", out)
    base = Path(stores.inspect("app")["bases"][0]["path"])
    # The superblock's block size and compressor, of which 4 is xz and 5 is LZ4.
    assert [(int.from_bytes(head[12:16], "little"), head[20])
            for head in (out.read_bytes(), base.read_bytes())] == [(65536, 4), (131072, 5)]
    assert runs(stores) == "mine"


def test_a_repair_rewrites_a_base_that_has_another_block_size(stores):
    name = stores.cluster.image("busybox")
    stores.brolga("run", "--image", name, "--save", "app", "--", "sh", "-c", "printf mine >/says")
    base = Path(stores.inspect(name)["path"])
    odd = base.with_name("0" * 16 + ".sqsh")
    stores.brolga("convert", "--block-size=64", stores.inspect(name)["digest"], odd)
    # An xz stream has the CRC-64 of its data just before its index and its 12-byte footer.
    packed = lzma.compress(odd.read_bytes(), check=lzma.CHECK_CRC64, preset=0)
    end = -12 - 4 * (int.from_bytes(packed[-8:-4], "little") + 1)
    record = base.with_name("image.json")
    record.write_text(json.dumps(json.loads(record.read_text()) | {
        "generation": odd.stem, "size": odd.stat().st_size,
        "checksum": "crc64:" + packed[end - 8:end][::-1].hex()}))
    base.unlink()
    assert runs(stores) == "mine"
    stores.brolga("verify")


def test_push_repairs_a_purged_base(stores):
    digest = saved_on_a_purged_base(stores)
    assert stores.brolga("push", "app", f"oci-archive:{stores.home}/a.tar").stdout == digest + "\n"


def test_podman_gets_a_repaired_image(stores):
    saved_on_a_purged_base(stores)
    stores.cluster.site("[podman]\npath = '/bin/true'\n")
    stores.brolga("podman", "images")
    assert stores.inspect("app")["lacks_base"]
    stores.brolga("podman", "run", "--rm", "app", "cat", "/says")
    assert not stores.inspect("app")["lacks_base"]


def test_a_saved_image_is_copied_to_a_store_for_a_colleague(stores):
    cluster = stores.cluster
    saved_on_a_purged_base(stores)
    stores.brolga("run", "--image", "app", "--save", "app", "--", "touch", "/more")
    digest, shared = stores.inspect("app")["digest"], cluster.mkdir("shared")
    copy = ["pull", "--store", shared, "--share=all"]
    assert stores.brolga(*copy, "app").stdout == f"app:latest {digest}\n"
    assert digest in stores.brolga(*copy, "--name", "other", digest[7:19]).stdout

    stores.brolga("run", "--image", "app", "--save", "app", "--", "sh", "-c", "printf new >/says")
    assert "add --name app:latest" in stores.brolga(*copy, "app").stderr
    assert stores.inspect("app", "--store", shared)["digest"] == digest
    stores.brolga(*copy, "--name", "app", "app")
    shutil.rmtree(stores.path)
    stores.brolga("verify", "--store", shared)
    home = cluster.mkdir("alice", "alice")
    alice = {"user": "alice", "env": {"HOME": home, "EDF_IMAGESTORE": home / "store",
                                      "EDF_IMAGESTORE_PATH": shared}}
    assert (runs(stores, **alice), runs(stores, "other", **alice)) == ("new", "mine")

    # Her own copy outlasts the store that it came from.
    stores.brolga("pull", "--store", home / "store", "other", **alice)
    shutil.rmtree(shared)
    del alice["env"]["EDF_IMAGESTORE_PATH"]
    assert stores.inspect("other", **alice)["digest"] == digest
    stores.brolga("verify", **alice)


def test_a_pulled_image_is_copied_by_its_given_name(stores):
    other = stores.cluster.mkdir("other")
    pull(stores, BASE, "base")
    image = on(BASE, "thin")
    stores.brolga("pull", "--name", "app", stores.cluster.push(image, "thin"))
    assert "copying app:latest" in stores.brolga("pull", "--store", other, "app").stderr
    assert stores.inspect("app", "--store", other)["digest"] == image.digest
    assert stores.says("app", "--store", other) == "thin"


def test_what_is_pulled_into_a_site_store_is_flat(stores):
    cluster = stores.cluster
    directory = cluster.mkdir("site")
    digest = saved_on_a_purged_base(stores)
    cluster.site(f'images.site_stores = ["{directory}"]')
    for image, name in ((BASE, "base"), (on(BASE, "thin"), "thin")):
        assert pull(stores, image, name, "--store", directory)["bases"] == []
    listed = cluster.write("list.toml", f'[[image]]\nsource = "{cluster.push(on(BASE, "a"), "a")}"')
    stores.brolga("sync", "--store", directory, "--keep-others", listed)
    stores.brolga("pull", "--store", directory, "app")
    assert [each["bases"] for each in stores.images("--store", directory)] == [[]] * 5
    assert stores.says(digest, "--store", directory) == "mine"
    stores.brolga("verify", "--store", directory)
    stores.brolga("push", "app", f"oci-archive:{stores.home}/a.tar")


def test_an_old_file_of_a_base_is_accounted_for(stores):
    pull(stores, BASE, "base")
    pull(stores, on(BASE, "thin"), "thin", "--name", "app")
    pull(stores, BASE, "base", "--force")
    report = stores.brolga("gc", "--force").stderr
    assert "an old file, kept for " in report and "leaving 4." in report
    assert "an old file, kept for " in stores.brolga("images").stdout
    stores.brolga("pull", "--force", "app")
    stores.brolga("gc", "--force")
    assert "an old file" not in stores.brolga("images").stdout


def test_a_saved_image_that_was_purged_is_called_so(stores):
    saved_on_a_purged_base(stores)
    assert "to move it" not in stores.brolga("pull", "app").stderr
    os.remove(stores.inspect("app")["path"])
    for words in (["run", "--image", "app", "--", "true"], ["pull", "--force", "app"],
                  ["convert", "app", "a.sqsh"], ["push", "app", "oci-archive:a.tar"]):
        assert "may have been purged" in stores.refused(*words)


def test_the_result_of_a_setup_goes_by_its_short_name(stores):
    image = stores.cluster.image("busybox")
    edf = stores.cluster.edf('[setup]\nrun = ["printf set >/says"]\n', image=image)
    stores.brolga("run", edf, "--", "true")
    [name] = (each[:20] for each in stores.names() if each.startswith("derived:"))
    assert f"\n{name} " in stores.brolga("images").stdout
    os.remove(stores.inspect(image)["path"])
    assert f" {name}: DAMAGED" in stores.brolga("verify", check=False).stdout
    stores.brolga("pull", "--force", name)
    assert flat_says(stores, name) == "set"
    stores.brolga("rmi", "--force", name)
    assert "use that EDF" in stores.refused("pull", name)


def copy_fixture(stores):
    """A pulled base, a pulled image on it, and `app`, which was derived from that one."""
    shutil.copytree(PROJECT / "tests/fixtures/store-thin", stores.path)
    stores.cluster.run(["chown", "-R", "bob:", stores.path], user="root")
    stores.cluster.run(["chmod", "-R", "go-w", stores.path])


def test_a_store_with_thin_images_still_opens(stores):
    copy_fixture(stores)
    assert stores.brolga("verify").stdout.count(": ok\n") == 3
    assert [flat_says(stores, "app", name) for name in ("base", "middle", "top")] == [
        "1" * 200_000, "2" * 200_000, "3" * 200_000]
    app = stores.inspect("app")
    assert (len(app["bases"]), app["origin"], app["former_names"]) == (
        2, "build:/src/app", ["old:latest"])
    assert "from build:/src/app, formerly old:latest" in stores.brolga("images").stdout
    stores.age(15)
    (stores.root / "names/app:latest").unlink()
    assert "(build:/src/app, formerly old:latest, " in stores.brolga("gc").stdout


def test_convert_never_takes_a_given_name_to_a_registry(stores):
    path = pull(stores, BASE, "base", "--name", "app")["path"]
    os.remove(path)
    stores.configure(".config/containers/registries.conf",
                     f'unqualified-search-registries = ["{REGISTRY}"]')
    assert flat_says(stores, "app") == "base"
