"""gc keeps what has, or may have, a name, and what could not be had again."""

import os
import re
import shutil
import signal

import pytest

from tests.support import oci

from .sandbox.layout import PROJECT_GID
from .stores import image_saying, read_member, timing, wait_until_stopped


def indexed(stores, text):
    name = stores.cluster.push(image_saying("unused"))
    oci.push_index(name, [image_saying(text)])
    return name


@pytest.mark.parametrize("directory", ["names", "indexes"])
def test_a_damaged_name_or_index_stops_removal(stores, directory):
    stores.brolga("pull", indexed(stores, "precious"))
    [file] = (stores.root / directory).iterdir()
    before, text = stores.files(), file.read_text()
    for damaged in ("", text[:40], text.replace("a", "b")):
        file.write_text(damaged)
        assert str(file) in stores.refused("gc", "--force")
        assert stores.files() == before


def test_a_name_that_has_lost_its_index_still_keeps_its_image(stores):
    name = indexed(stores, "precious")
    stores.brolga("pull", name)
    shutil.rmtree(stores.root / "indexes")
    assert stores.removed("gc") == stores.removed("gc") == []
    assert "already in" in stores.brolga("pull", name).stderr


def test_a_named_file_outlasts_damage_to_its_record(stores):
    stores.brolga("pull", stores.cluster.push(image_saying("precious")), "--name", "mine")
    image = stores.inspect("mine")
    next(stores.root.rglob("image.json")).write_text("{")
    assert "keeping the damaged image" in stores.brolga("gc", "--force").stderr
    assert os.path.exists(image["path"])
    stores.brolga("rmi", *(path.name.replace("+", "/") for path in stores.root.glob("names/*")))
    stores.brolga("gc")
    assert stores.files() == []


def test_names_in_one_store_keep_images_in_another(stores):
    cluster = stores.cluster
    project = cluster.mkdir("project", mode=0o770)
    cluster.site(f'images.project_stores = ["{project}"]')
    theirs, alias = (cluster.push(image_saying("shared"), tag) for tag in ("theirs", "alias"))
    stores.brolga("pull", "--store", project, theirs)
    stores.brolga("pull", alias)
    stores.brolga("gc")
    assert f"also named {alias}" in stores.brolga("rmi", "--store", project, theirs).stdout
    assert stores.removed("gc", "--store", project) == []
    stores.brolga("pull", "--pull=never", alias)
    stores.brolga("rmi", alias)
    assert len(stores.removed("gc", "--store", project)) == 1


def test_a_given_name_keeps_its_image_from_an_owner_who_cannot_see_it(stores):
    cluster = stores.cluster
    site = cluster.mkdir("site", "alice")
    cluster.site(f'images.site_stores = ["{site}"]')
    owner = {"user": "alice", "env": {"EDF_IMAGESTORE": site}}
    images = [image_saying(text) for text in "abc"]
    names = [cluster.push(image, tag) for image, tag in zip(images, "abc")]
    stores.brolga("pull", *names, **owner)
    stores.brolga("tag", names[0], "moved")
    stores.brolga("tag", names[1], "moved")
    stores.brolga("tag", names[2], "removed")
    stores.brolga("rmi", "removed")
    stores.age(400, store=site)
    assert "bob has given it a name" in stores.brolga("rmi", "--grace=0", *names, **owner).stdout
    assert [image["digest"] for image in stores.images()] == [images[1].digest]
    assert stores.removed("gc", "--grace=0", **owner) == []
    assert stores.removed("gc", "--force", **owner) == [images[1].digest]


def test_gc_tells_a_projects_owner_how_to_overrule_a_name_that_was_purged(stores):
    cluster = stores.cluster
    project = cluster.mkdir("project", "alice", mode=0o2770)
    shutil.chown(project, group="bob")
    cluster.site(f'images.project_stores = ["{project}"]')
    owner = {"user": "alice", "env": {"EDF_IMAGESTORE": project}}
    image = image_saying("shared")
    name = cluster.push(image)
    stores.brolga("pull", name, **owner)
    stores.brolga("tag", name, "mine")
    shutil.rmtree(stores.path)
    kept = stores.brolga("gc", "--force", "--max-size=0", **owner).stdout
    [advice] = re.findall(r'bob has given it a name.*"brolga (.*)"', kept)
    assert stores.removed(*advice.split(), **owner) == [image.digest]


def test_what_cannot_be_imported_again_has_a_grace_period(stores):
    cluster = stores.cluster
    old, new, pulled = (image_saying(text) for text in ("old", "new", "pulled"))
    for image in (old, new):
        shutil.rmtree(cluster.dir / "layout", ignore_errors=True)
        stores.brolga("pull", f"oci:{image.write_layout(cluster.dir / 'layout')}")
    stores.brolga("pull", cluster.push(pulled))
    stores.brolga("pull", cluster.push(image_saying("moved")), "--name", "stays")
    shutil.rmtree(cluster.dir / "layout")
    assert stores.removed("gc", "--max-size=0") == [pulled.digest]
    assert "cannot be imported again" in stores.brolga("gc").stdout
    stores.age(15)
    stores.brolga("pull", "--pull=never", old.digest)
    assert stores.removed("gc", "--max-size=0") == [new.digest]
    assert stores.removed("gc", "--force") == [old.digest]


@pytest.mark.parametrize("kind", ["oci", "oci-archive", "docker-archive", "file"])
def test_a_source_that_has_moved_on_cannot_give_its_image_again(stores, kind):
    cluster = stores.cluster

    def write(text, name):
        layout = cluster.dir / name
        shutil.rmtree(layout, ignore_errors=True)
        image_saying(text).write_layout(layout)
        if kind == "oci":
            return f"oci:{layout}"
        if kind == "file":
            stores.brolga("convert", "--force", f"oci:{layout}", f"{layout}.sqsh")
            return f"{layout}.sqsh"
        cluster.run(["tar", "-C", layout, "-cf", f"{layout}.tar", "."])
        return f"{kind}:{layout}.tar"

    for name in ("same", "moved"):
        stores.brolga("pull", write(name, name))
    write("another", "moved")
    assert "cannot be imported again" in stores.brolga("gc", "--older-than=0s").stdout
    assert [read_member(image["path"]) for image in stores.images()] == ["moved"]


def test_a_layout_that_has_lost_a_layer_cannot_give_its_image_again(stores):
    layout = image_saying("precious", 10000).write_layout(stores.cluster.dir / "layout")
    stores.brolga("pull", f"oci:{layout}")
    max(layout.glob("blobs/sha256/*"), key=os.path.getsize).unlink()
    assert stores.removed("gc", "--max-size=0") == []


def stopped_gc(stores, *options, **moment):
    gc = stores.cluster.start(["brolga", "gc", *options], env=timing(**moment))
    wait_until_stopped(gc)
    return gc


@pytest.mark.parametrize("command, option", [("use", "--max-size=0"), ("tag", "--max-size=0"),
                                             ("tag", "--force")])
def test_an_image_that_is_wanted_as_it_is_withdrawn_is_put_back(stores, command, option):
    name = stores.cluster.push(image_saying("wanted"))
    stores.brolga("pull", name)
    stores.age(1)
    gc = stopped_gc(stores, *{"--max-size=0", option}, stop_before="withdrawn")
    stores.brolga(*(["pull", "--pull=never", name] if command == "use" else ["tag", name, "mine"]))
    gc.send_signal(signal.SIGCONT)
    assert "it has just been" in gc.communicate()[0] and gc.returncode == 0
    assert name in stores.names() and stores.says(name) == "wanted"


def test_a_withdrawn_image_is_not_given_out_and_comes_back_after_a_crash(stores):
    name = stores.cluster.push(image_saying("wanted"))
    stores.brolga("pull", name)
    gc = stopped_gc(stores, "--max-size=0", stop_after="withdrawn")
    assert "no store has" in stores.refused("pull", "--pull=never", name)
    gc.kill()
    gc.wait()
    stores.brolga("gc")
    assert stores.says(name) == "wanted"


@pytest.mark.parametrize("share", ["none", "group", "all"])
@pytest.mark.parametrize("group", [PROJECT_GID, 54321], ids=["member", "stranger"])
def test_a_new_store_keeps_the_group_of_a_project_directory(stores, share, group):
    project = stores.cluster.mkdir("project")
    os.chown(project, -1, group)
    project.chmod(0o2755)
    stores.brolga("pull", "--store", project / "images", f"--share={share}",
                  stores.cluster.push(image_saying("counted")))
    assert {path.stat().st_gid for path in project.rglob("*")} == {group}
