"""Images that come from files, directories and Podman, and Podman's view of a store."""

import json
import shutil
import subprocess

import pytest

from tests.support import oci

from .harness import wait_until
from .sandbox.layout import WORKSTATION
from .stores import image_saying, read_member


@pytest.fixture
def layout(cluster):
    image = oci.Image([oci.layer({"says": "old", "gone": ""}, "zstd"),
                       oci.layer({"says": "local", ".wh.gone": ""})], Env=["FROM=image"])
    return image.write_layout(cluster.dir / "lay:out", "v1")


def skopeo(source, destination):
    subprocess.run(["skopeo", "copy", "-q", source, destination], check=True)


def test_an_oci_directory_by_tag_and_after_a_rebuild(stores, layout):
    stores.brolga("pull", "oci:lay:out")
    assert stores.names() == [f"oci:{layout}"]
    assert stores.inspect("oci:./lay:out")["env"] == {"FROM": "image"}
    first = json.loads((layout / "index.json").read_text())["manifests"]
    image_saying("rebuilt").write_layout(layout, "v2")
    stores.brolga("pull", "--pull=missing", f"oci:{layout}")
    assert stores.says(f"oci:{layout}") == "rebuilt"
    index = json.loads((layout / "index.json").read_text())
    (layout / "index.json").write_text(json.dumps({"manifests": first + index["manifests"]}))
    assert 'one of "v1", "v2"' in stores.refused("pull", f"oci:{layout}")
    assert 'has no image "v3"' in stores.refused("pull", f"oci:{layout}:v3")
    stores.brolga("pull", f"oci:{layout}:v1")
    assert stores.says(f"oci:{layout}:v1") == "local"


@pytest.mark.parametrize("kind", ["oci-archive", "docker-archive"])
def test_archives(stores, kind):
    directory = stores.cluster.dir
    repeated = oci.layer({"says": "archived"})
    oci.Image([repeated, oci.layer({"says": "between"}), repeated]).write_layout(directory / "in")
    archive = directory / "app.tar"
    skopeo(f"oci:{directory}/in", f"{kind}:{archive}:team/app:1")
    archive.chmod(0o644)
    stores.brolga("pull", f"{kind}:app.tar", f"{kind}:app.tar:team/app:1")
    assert len(stores.images()) == 1 and stores.says(f"{kind}:app.tar") == "archived"

    whole = archive.read_bytes()
    for damaged, complaint in [(whole[:700], "cut short"), (b"x" * 2000, "not a tar archive"),
                               (b"\x1f\x8b\x08" + whole, "decompress it"), (b"", "has no file")]:
        archive.write_bytes(damaged)
        assert complaint in stores.refused("pull", f"{kind}:app.tar")
    assert "does not exist" in stores.refused("pull", f"{kind}:absent.tar")


def test_a_docker_archive_with_compressed_layers_and_long_names(stores):
    image = image_saying("compressed")
    layer = "layers/" + "long" * 40 + ".tar.gz"
    (stores.cluster.dir / "app.tar").write_bytes(oci.tar({
        "./config": image.config.content, layer: image.layers[0].blob.content,
        "layers/link": oci.symlink(f"../{layer}"),
        "manifest.json": json.dumps([{"Config": "config", "Layers": ["layers/link"]}])}))
    stores.brolga("pull", "docker-archive:app.tar")
    assert stores.says("docker-archive:app.tar") == "compressed"


def test_a_damaged_layout_publishes_nothing(stores, layout):
    for blob in (layout / "blobs/sha256").iterdir():
        whole = blob.read_bytes()
        for damage in (lambda: blob.write_bytes(whole[:-1] + b"?"), blob.unlink):
            damage()
            stores.refused("pull", f"oci:{layout}")
            assert stores.files() == []
        blob.write_bytes(whole)


def test_convert_writes_a_file_that_knows_its_environment(stores, layout):
    output = stores.home / "app.sqsh"
    stores.brolga("convert", f"oci:{layout}", output)
    assert (read_member(output), stores.inspect(output)["env"]) == ("local", {"FROM": "image"})
    assert not stores.path.exists()
    before = output.read_bytes()
    assert "--force" in stores.refused("convert", f"oci:{layout}", output)
    stores.refused("convert", "--force", "oci:absent", output)
    assert output.read_bytes() == before and stores.files(stores.home) == [output]


def test_an_enroot_file_is_rewritten_into_the_store(stores):
    cluster = stores.cluster
    cluster.write("tree/says", "enroot")
    cluster.write("tree/etc/environment", "FROM=enroot\n")
    cluster.write("tree/etc/rc", "")
    subprocess.run(["mksquashfs", cluster.dir / "tree", cluster.dir / "app.sqsh", "-quiet",
                    "-no-progress", "-comp", "lzo", "-force-uid", "77"], check=True)
    stores.brolga("pull", "app.sqsh", "--name", "legacy")
    assert "already in" in stores.brolga("pull", "./app.sqsh").stderr
    (cluster.dir / "app.sqsh").unlink()
    assert (stores.says("legacy"), stores.inspect("legacy")["env"]["FROM"]) == ("enroot", "enroot")
    stores.brolga("convert", "legacy", stores.home / "copy.sqsh")
    assert read_member(stores.home / "copy.sqsh") == "enroot"


@pytest.fixture
def alice(stores):
    """How to run a command as the user who has rootless Podman."""
    shutil.chown(stores.home, "alice")
    return {"user": "alice", "node": WORKSTATION, "env": {"HOME": "/home/alice"}}


def test_migrating_from_podman(stores, alice):
    cluster = stores.cluster

    def build(text):
        image_saying(text).write_layout(cluster.dir / text)
        made = cluster.run(["podman", "pull", "-q", f"oci:{text}"], **alice).stdout.strip()
        cluster.callback(cluster.run, ["podman", "rmi", "-f", made], **alice)
        cluster.run(["podman", "tag", made, "built:dev"], **alice)

    build("first")
    stores.brolga("migrate", "containers-storage:built:dev", **alice)
    assert stores.says("built:dev", **alice) == "first"
    assert "copying" not in stores.brolga("migrate", "containers-storage:built:dev", **alice).stderr
    build("second")
    stores.brolga("migrate", "containers-storage:built:dev", **alice)
    assert stores.says("built:dev", **alice) == "second"
    assert "image not known" in stores.refused("migrate", "containers-storage:absent", **alice)
    assert list((stores.root / "tmp").iterdir()) == []


def test_stock_podman_lists_and_runs_stored_images(stores, alice):
    cluster = stores.cluster
    name = cluster.push(cluster.load_image("busybox").extend(oci.layer({"says": "seen"})))
    stores.brolga("pull", name, "--name", "tools", **alice)
    image_saying("nameless").write_layout(cluster.dir / "other")
    stores.brolga("pull", "oci:other", **alice)
    listed = stores.brolga("podman", "images", "--format={{.Repository}}:{{.Tag}}", **alice).stdout
    assert sorted(listed.split()) == sorted(["<none>:<none>", "localhost/tools:latest", name])
    own = stores.brolga("podman", "info", "--format={{.Store.GraphRoot}}", **alice)
    assert "/brolga-podman-" in own.stdout

    run = ["run", "--rm", "-i", "--pull=never", "--network=host"]
    container = cluster.start(["brolga", "podman", *run, "tools", "sh", "-c",
                               "echo written >/new && cat /new && read line && cat /says"], **alice)
    assert container.stdout.readline() == "written\n", container.communicate()
    assert "is using it" in stores.brolga("rmi", "--force", "tools", name, **alice).stdout
    assert container.communicate("\n")[0] == "seen"

    stores.brolga("pull", name, **alice)
    conf = cluster.write("storage.conf", stores.brolga("podman", "--storage-conf", **alice).stdout)
    alice["env"]["CONTAINERS_STORAGE_CONF"] = conf
    assert cluster.run(["podman", *run, name, "cat", "/says"], **alice).stdout == "seen"
    wait_until(lambda: not stores.inspect(name, **alice)["running"]
               and not cluster.processes("brolga-fuse"), "the image to be let go")


@pytest.mark.parametrize("output", ["oci-archive:x.tar", "oci:x", "docker-archive:x.sqsh", "app:2",
                                    "docker://localhost/app", "x.tar", "x.sif", "-"])
def test_convert_refuses_to_write_squashfs_under_another_formats_name(stores, output):
    name = stores.cluster.push(image_saying("misnamed"))
    refused = stores.brolga("convert", name, output, cwd=stores.home, check=False)
    assert refused.returncode == 2 and "only SquashFS" in refused.stderr
    assert stores.files(stores.home) == []


def test_convert_keeps_a_replaced_file_private(stores):
    name, file = stores.cluster.push(image_saying("private")), stores.home / "app:1.sqsh"
    stores.brolga("convert", name, file.name, cwd=stores.home)
    file.chmod(0o600)
    stores.brolga("convert", "--force", name, file)
    assert file.stat().st_mode & 0o777 == 0o600


def test_zstd_chunked_as_skopeo_writes_it(stores):
    layout = image_saying("chunked", 5000).write_layout(stores.cluster.dir / "plain")
    stores.cluster.run(["skopeo", "copy", "-q", "--dest-compress",
                        "--dest-compress-format=zstd:chunked", f"oci:{layout}", "oci:chunked"])
    stores.brolga("pull", "oci:chunked")
    shown = stores.inspect("oci:chunked")
    assert "zstd-chunked" in str(shown["manifest"]) and read_member(shown["path"]) == "chunked"
