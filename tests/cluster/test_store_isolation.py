"""An image holds no byte of a layer that is not its own."""

import random
import subprocess
import zlib
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support import oci

from .sandbox.layout import PROJECT
from .stores import image_saying, noise, read_member

TOKEN = noise(32, "token").hex()
BASE = oci.layer({"licence": "the same in both layers", "says": "base"})


def every_byte(image_file):
    """The file as it is, each zlib stream in it whether or not it is in use, and its index."""
    data = Path(image_file).read_bytes()
    parts = [data]
    for start in (index for index, byte in enumerate(data) if byte == 0x78):
        with suppress(zlib.error):
            parts.append(zlib.decompressobj().decompress(data[start:]))
    index = Path(image_file).with_suffix(".layers")
    if index.exists():
        parts.append(subprocess.run(["zstd", "-d"], input=index.read_bytes()[8:], check=True,
                                    stdout=subprocess.PIPE).stdout)
    return b"".join(parts)


def random_layer(dice, secret):
    """Small and large files, some of them the same in many layers, and deletions."""
    files = {f"named-{secret}": "", f"secret{dice.randrange(3)}": f"{secret} " * 20,
             f"licence-{secret}": f"common {dice.randrange(2)}"}
    for _ in range(dice.randint(1, 5)):
        name = f"file{dice.randrange(6)}"
        files.update(dice.choice([
            {name: f"common {dice.randrange(3)} " * 30}, {name: f"common {dice.randrange(3)}"},
            {name: f"{secret} {name} " * dice.choice([3, 9000])},
            {name: f"large {dice.randrange(2)} " * 20_000}, {f".wh.{name}": ""}]))
    return oci.layer(dict(dice.sample(sorted(files.items()), len(files))))


@pytest.mark.parametrize("seed", [1, 2, 3, *(pytest.param(seed, marks=pytest.mark.slow)
                                             for seed in range(4, 40))])
def test_random_imports_rebuilds_and_removals(stores, seed):
    cluster, dice = stores.cluster, random.Random(seed)
    project = cluster.mkdir("project", mode=0o770)
    cluster.site(f'images.compressor = "gzip"\nimages.project_stores = ["{project}"]')
    secrets = [dice.randbytes(12).hex() for _ in range(10)]
    layers = {secret: random_layer(dice, secret) for secret in secrets}
    stacks, names, rebuilds = {}, [], 0
    for step in range(25):
        where = dice.choice([[], [], ["--store", project]])
        if names and dice.random() < 0.25:
            name, where = names.pop(dice.randrange(len(names)))
            stores.brolga("rmi", name, *where)
            continue
        stack = [dice.choice(secrets[:2]), *dice.sample(secrets[2:], dice.randrange(4))]
        image = oci.Image(layers[secret] for secret in stack)
        stacks[image.digest] = stack
        name = f"oci:{image.write_layout(cluster.dir / f'layout{step}')}"
        rebuilds += "reused" in stores.brolga("pull", name, *where).stderr
        names.append((name, where))
        for stored in stores.images():
            data = every_byte(stored["path"])
            assert {secret for secret in secrets if secret.encode() in data} == set(
                stacks[stored["digest"]])
    assert rebuilds >= 5


def test_a_groups_store_takes_no_blocks_from_a_members_own(stores):
    cluster = stores.cluster
    private = image_saying("private", 200_000)
    other = cluster.mkdir("other")
    stores.brolga("pull", "--store", other, cluster.push(private, "private"))
    cluster.site(f'images.project_stores = ["{other}"]')
    name = cluster.push(private.extend(oci.layer({"more": ""})), "shared")
    assert "reused" not in stores.brolga("pull", "--share=group", name).stderr
    assert "reused" in stores.brolga("pull", name,
                                     env={"EDF_IMAGESTORE": stores.home / "own"}).stderr


@pytest.fixture
def leaky(stores):
    """Release 0.2.0 built its one image on BASE, beside another whose top layer held TOKEN."""
    subprocess.run(["cp", "-r", PROJECT / "tests/fixtures/store-0.2.0", stores.path], check=True)
    subprocess.run(["chown", "-R", "bob:", stores.path], check=True)
    subprocess.run(["chmod", "-R", "go=", stores.path], check=True)
    old = stores.inspect("two")
    assert old["config"]["rootfs"]["diff_ids"][0] == BASE.diff_id
    assert TOKEN.encode() in Path(old["path"]).read_bytes()
    return old


def test_an_image_of_0_2_0_is_not_built_on(stores, leaky):
    name = stores.cluster.push(oci.Image([BASE, oci.layer({"says": "three"})]))
    assert "reused" not in stores.brolga("pull", name).stderr
    assert TOKEN.encode() not in Path(stores.inspect(name)["path"]).read_bytes()


def test_scrubbing_a_store_of_0_2_0(stores, leaky):
    members = ["says", "licence", ".brolga-image.json"]
    before = [read_member(leaky["path"], name) for name in members]
    assert "again with --scrub" in stores.brolga("gc").stderr
    stores.brolga("gc", "--scrub", "--dry-run")
    assert stores.inspect("two") == leaky

    stores.brolga("gc", "--scrub")
    clean = stores.inspect("two")
    assert not any(TOKEN.encode() in path.read_bytes() for path in stores.files())
    assert [read_member(clean["path"], name) for name in members] == before
    assert (clean["digest"], clean["imported"]) == (leaky["digest"], leaky["imported"])
    stores.brolga("verify")
    assert "scrub" not in stores.brolga("gc", "--scrub").stderr


def test_scrubbing_does_not_hide_damage(stores, leaky):
    with open(leaky["path"], "r+b") as file:
        file.seek(200)
        file.write(b"damage")
    assert "does not match its checksum" in stores.refused("gc", "--scrub")
    stores.refused("verify")


def test_a_public_store_says_that_it_keeps_the_old_file_for_its_readers(stores, leaky):
    stores.root.chmod(0o755)
    assert leaky["path"] in stores.brolga("gc", "--scrub").stderr
    stores.brolga("gc", "--grace=0")
    assert not any(TOKEN.encode() in path.read_bytes() for path in stores.files())
