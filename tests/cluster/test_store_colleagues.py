"""Reading other people's stores beside one's own, through EDF_IMAGESTORE_PATH."""

import shutil

import pytest

from tests.support import oci

from .signing import REJECT, policy_text
from .stores import image_saying

VARIABLE = "EDF_IMAGESTORE_PATH"


class Alice:
    """She has a store that all may read, which bob has added."""

    def __init__(self, stores):
        self.stores, self.cluster = stores, stores.cluster
        self.home = self.cluster.mkdir("alice", "alice")
        self.store = self.home / "shared"
        self.image = self.cluster.load_image("busybox").extend(oci.layer({"says": "hers"}))
        self.source = self.cluster.push(self.image, "hers")
        self.brolga("pull", self.source, "--name=analysis", "--share=all")
        self.cluster.env[VARIABLE] = self.store

    def brolga(self, *words, store="shared", **how):
        return self.stores.brolga(*words, user="alice", **how, env={
            "HOME": self.home, "EDF_IMAGESTORE": self.home / store, VARIABLE: ""})

    def contents(self):
        return [(path, path.stat().st_size) for path in self.stores.files(self.store)
                if path.parent.name != "use"]


@pytest.fixture
def alice(stores):
    return Alice(stores)


def step(cluster, image, *options, **how):
    return cluster.run(["srun", *options, f"--container-image={image}", "/bin/cat", "/says"], **how)


def test_her_image_runs_in_place_and_her_store_is_only_read(stores, alice):
    before, asked = alice.contents(), stores.cluster.registry_requests()
    assert step(stores.cluster, "analysis").stdout == "hers"
    job = stores.cluster.sbatch("srun --container-image=analysis /bin/cat /says", "--export=NONE")
    assert job.output == "hers"
    assert stores.cluster.registry_requests() == asked and stores.files() == []
    assert "analysis:latest" in stores.names()

    stores.brolga("pull", stores.cluster.push(image_saying("his")))
    stores.brolga("rmi", "analysis", check=False)
    stores.brolga("gc", "--older-than=0s", "--grace=0s")
    assert alice.contents() == before


def test_her_names_hide_none_of_his(stores, alice):
    host, path = stores.cluster.push(alice.image.extend(oci.layer({"says": "his tag"}))).split("/")
    stores.configure(".config/containers/registries.conf",
                     f'unqualified-search-registries = ["{host}"]')
    stores.brolga("pull", path)
    alice.brolga("tag", "analysis", path)
    named = stores.cluster.push(alice.image.extend(oci.layer({"says": "his name"})), "2")
    stores.brolga("pull", named, "--name=analysis")
    for name, text in ((path, "his tag"), ("analysis", "his name")):
        assert step(stores.cluster, name).stdout == text


def test_his_name_for_her_image_keeps_it_from_her_gc(stores, alice):
    stores.brolga("tag", "analysis", "borrowed")
    alice.brolga("rmi", "analysis", alice.source, check=False)
    alice.brolga("gc", "--grace=0s")
    assert step(stores.cluster, "borrowed").stdout == "hers"


def test_he_extends_her_image_and_sends_it_on(stores, alice):
    before = alice.contents()
    stores.brolga("run", "--image=analysis", "--save=mine", "--", "sh", "-c", "echo ' too' >>/says")
    assert step(stores.cluster, "mine").stdout == "hers too\n"
    stores.brolga("push", "mine", "oci-archive:mine.tar")
    assert alice.contents() == before

    shutil.rmtree(alice.store)
    del stores.cluster.env[VARIABLE]
    assert step(stores.cluster, "mine").stdout == "hers too\n"


def test_what_he_imports_does_not_depend_on_her_store(stores, alice):
    mine = stores.cluster.push(alice.image.extend(oci.layer({"says": "his"})))
    assert "in 3 layers" in stores.brolga("pull", mine).stderr
    shutil.rmtree(alice.store)
    done = step(stores.cluster, mine, "--pull=never")
    assert done.stdout == "his" and f'there is no store in "{alice.store}"' in done.stderr


@pytest.mark.parametrize("name, complaint", [("gone", "there is no store in"),
                                             ("private", "Permission denied; its owner can")])
def test_a_store_that_cannot_be_read_is_named_and_no_registry_stands_in(stores, alice, name,
                                                                        complaint):
    alice.brolga("pull", alice.source, "--name=analysis", store="private")
    stores.cluster.env[VARIABLE] = alice.home / name
    done = step(stores.cluster, "analysis", check=False)
    assert done.returncode != 0 and complaint in done.stderr
    assert f'"analysis:latest" may be in the store "{alice.home / name}"' in done.stderr
    assert str(alice.home / name) in stores.brolga("doctor", check=False).stdout.split("stores")[1]


def test_the_variable_takes_only_absolute_paths(stores):
    assert '"shared", which is not an absolute path' in stores.refused(
        "images", env={VARIABLE: "/a:shared"})


def test_a_store_that_anyone_can_write_to_is_not_trusted(stores, alice):
    alice.store.chmod(0o777)
    assert "anyone can write to it" in step(stores.cluster, "analysis", check=False).stderr


def test_the_sites_rule_applies(stores, alice):
    stores.cluster.site(f'images.site_stores = ["{stores.cluster.mkdir("site", "root")}"]\n'
                        "policy.require_site_images = true\n")
    for name in ("analysis", alice.image.digest):
        done = step(stores.cluster, name, check=False)
        assert done.stdout == "" and "only images from its own stores" in done.stderr


def test_her_copy_of_a_tag_does_not_get_round_his_signature_policy(stores, alice):
    assert step(stores.cluster, alice.source, "--pull=never").stdout == "hers"
    stores.configure(".config/containers/policy.json", policy_text(REJECT))
    done = step(stores.cluster, alice.source, check=False)
    assert done.stdout == "" and "policy.json" in done.stderr
