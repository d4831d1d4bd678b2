"""Sarus Suite's Parallax stores, and sarusctl's command lines."""

import json
import shutil
import subprocess

import pytest

from tests.support import oci

from .sandbox.layout import REGISTRY, SCRATCH
from .sarus import ALICE, ParallaxStore, snapshot
from .signing import REJECT, policy_text
from .stores import image_saying

APP = f"{REGISTRY}/sarus/app:1"
PINNED = f"{REGISTRY}/sarus/old@sha256:" + "ab" * 32
ENTRYPOINT = ["/bin/sh", "-c", 'export ENTERED=yes; exec "$@"', "sh"]
SHOW = ["/bin/sh", "-c", 'echo "$(cat /says) $FROM ${ENTERED:-no} $PWD"']


@pytest.fixture(scope="module")
def original():
    """Where the first test leaves a store for the others to copy."""
    yield SCRATCH / "parallax-store"
    shutil.rmtree(SCRATCH / "parallax-store", ignore_errors=True)


@pytest.fixture
def parallax(stores, original):
    """Alice's store, which bob names in EDF_IMAGESTORE."""
    cluster = stores.cluster
    store = ParallaxStore(cluster, cluster.mkdir("parallax", "alice"))
    if original.exists():
        subprocess.run(["cp", "-aT", original, store.path], check=True)
    else:
        app = cluster.load_image("busybox").extend(
            oci.layer({"says": "app"}), Env=["PATH=/bin", "FROM=image"], Entrypoint=ENTRYPOINT,
            Cmd=SHOW, WorkingDir="/bin")
        store.migrate(app, APP)
        store.migrate(image_saying("built"), "docker.io/library/built:latest", "built")
        store.migrate(image_saying("local"), "localhost/tool:2", PINNED)
        subprocess.run(["cp", "-aT", store.path, original], check=True)
    cluster.env.update(EDF_IMAGESTORE=store.path, SCRATCH=stores.home)
    stores.path = stores.home / ".edf_imagestore"
    return store


def step(cluster, image, *options, **how):
    edf = cluster.edf(image=image)
    return cluster.run(["srun", *options, f"--environment={edf}", "/bin/cat", "/says"], **how)


def refusal(cluster, image, *options, **how):
    done = step(cluster, image, *options, check=False, **how)
    assert done.returncode != 0
    return done.stderr


def test_an_image_runs_in_place_with_its_own_settings(stores, parallax):
    cluster = stores.cluster
    before, asked = snapshot(parallax.path), cluster.registry_requests()
    edf = cluster.edf(image=APP, entrypoint=True)
    assert cluster.run(["srun", "-N2", f"--environment={edf}", *SHOW]).stdout == \
        "app image yes /bin\n" * 2
    assert stores.brolga("validate", edf).stdout == f"{edf}: valid\n"
    assert cluster.registry_requests() == asked
    assert snapshot(parallax.path) == before and not stores.path.exists()


def test_a_workflow_engines_pull_copies_nothing(stores, parallax):
    apptainer = stores.brolga("shims").stdout.strip() + "/apptainer"
    stores.cluster.run([apptainer, "pull", "app.sif", f"docker://{APP}"])
    assert stores.cluster.run([apptainer, "exec", "app.sif", "cat", "/says"]).stdout == "app"
    assert not stores.path.exists()


def test_names_mean_what_they_mean_to_podman(stores, parallax):
    app, built, local = parallax.records()
    storage = stores.cluster.mkdir("empty", "alice")
    meanings = {APP: app, "app:1": app, "sarus/app:1": app, app["id"]: app, app["id"][:12]: app,
                f"sha256:{app['id']}": app, f"{REGISTRY}/sarus/app@{app['digest']}": app,
                "built": built, "built:latest": built, "docker.io/built": built,
                "tool:2": local, "localhost/tool:2": local, PINNED: local}
    theirs = parallax.podman_in(storage, f"--storage-opt=additionalimagestore={parallax.path}",
                                "image", "inspect", "--format={{.Id}}", *meanings).split()
    ours = [each["parallax_id"] for each in json.loads(stores.brolga("inspect", *meanings).stdout)]
    assert ours == theirs == [record["id"] for record in meanings.values()]
    for name in ("app", "pp:1", "tool", "other.example.org/sarus/app:1"):
        assert "no store has" in stores.refused("inspect", name)


def test_its_images_are_listed_and_described(stores, parallax):
    app = parallax.records()[0]
    assert stores.names() == sorted([APP, PINNED, "built:latest", "localhost/tool:2",
                                     "docker.io/library/built:latest"])
    assert stores.names("--store", parallax.path, env={"EDF_IMAGESTORE": "void"}) == stores.names()
    assert app["digest"] in stores.brolga("images", "--all", "--digests").stdout
    described = stores.inspect(app["digest"][7:19])
    assert described["path"] == str(parallax.squash_file(app))
    assert (described["env"]["FROM"], described["entrypoint"]) == ("image", ENTRYPOINT)
    assert stores.inspect(described["path"])["entrypoint"] == ENTRYPOINT


def test_nothing_changes_it_and_a_newer_image_goes_before_it(stores, parallax):
    shutil.chown(stores.home, "alice")
    owner = {"user": "alice"}
    before = snapshot(parallax.path)
    named = ("--store", parallax.path)
    for words in (["rmi", APP], ["rmi", *named, APP], ["gc", *named], ["verify", *named],
                  ["pull", *named, APP], ["tag", APP, "other"], ["sbom", APP]):
        assert "only lists and runs" in stores.refused(*words, **owner)
    assert "leaves alone" in stores.brolga("gc", "--older-than=0s", "--force", **owner).stderr

    image_saying("newer").push(APP)
    assert f"using {stores.path}" in stores.brolga("pull", APP, **owner).stderr
    assert stores.says(APP, **owner) == "newer"
    assert str(parallax.path) in stores.brolga("rmi", APP, **owner).stderr
    assert stores.says(APP, **owner) == "app"
    assert snapshot(parallax.path) == before


def test_a_site_store_is_the_sites_own_but_is_never_verified(stores, parallax):
    cluster = stores.cluster
    cluster.site("[policy]\nrequire_site_images = true\n", "rule.toml")
    assert "only images from its own stores" in refusal(cluster, APP)
    cluster.env["EDF_IMAGESTORE"] = None
    cluster.site(f'[images]\nsite_stores = ["{parallax.path}"]\n[defaults]\nentrypoint = true\n')
    for keys, entered in (({}, "yes"), ({"entrypoint": False}, "no")):
        edf = cluster.edf(image="app:1", **keys)
        assert cluster.run(["srun", f"--environment={edf}", *SHOW]).stdout.split()[2] == entered
    named = f"srun --environment={edf} --environment-name=c cat /says"
    assert cluster.sbatch(f"{named}; {named}").output == "appapp"
    cluster.site("[policy]\nrequire_verified_images = true\n", "rule.toml")
    assert "no signature can be checked" in refusal(cluster, APP)


def test_a_colleagues_store_and_the_pull_policies(stores, parallax):
    cluster = stores.cluster
    cluster.env.update(EDF_IMAGESTORE=None, EDF_IMAGESTORE_PATH=parallax.path)
    run = ("run", cluster.edf(image=APP), "/bin/cat", "/says")
    done = stores.brolga(*run)
    assert (done.stdout, done.stderr) == ("app", "")
    assert "has a newer one" in stores.brolga("run", "--pull=newer", *run[1:]).stderr
    assert "--pull=missing" in stores.refused("run", "--pull=always", *run[1:])
    stores.configure(".config/containers/policy.json", policy_text(REJECT))
    assert "rejected" in stores.refused(*run)


def test_damage_is_reported_and_never_leads_to_a_strangers_image(stores, parallax):
    cluster = stores.cluster
    edf = cluster.edf(image="built")

    def complaint():
        return stores.refused("validate", edf)

    record = parallax.records()[1]
    squash = parallax.squash_file(record)
    squash.write_bytes(squash.read_bytes()[:200])
    assert str(squash) in complaint()
    squash.unlink()
    assert "brolga migrate" in complaint()
    listed = stores.brolga("images")
    assert str(squash) in listed.stderr and APP in listed.stdout and "built" not in listed.stdout
    (parallax.path / "overlay" / record["layer"] / "link").write_text("../../elsewhere")
    assert "does not hold the name of a link" in complaint()
    parallax.index.write_text(parallax.index.read_text()[:-9])
    assert f'"{parallax.index}" is not valid JSON' in complaint()
    parallax.index.chmod(0o600)
    assert "chmod -R go+rX" in complaint()
    parallax.path.chmod(0o777)
    assert "anyone can write to it" in complaint()
    stores.brolga("validate", cluster.edf(image=cluster.image("busybox")))


def test_a_store_of_brolgas_in_the_same_directory_stays_in_use(stores, parallax):
    cluster = stores.cluster
    shutil.chown(stores.home, "alice")
    stores.brolga("pull", cluster.push(image_saying("ours")), "--name=ours", user="alice")
    (stores.path / "brolga-v1").rename(parallax.path / "brolga-v1")
    stores.brolga("tag", "ours", "again", user="alice")
    assert [stores.says(name, user="alice") for name in ("again", APP)] == ["ours", "app"]
    assert stores.files() == []


@pytest.mark.slow
def test_a_queued_job_keeps_its_image_when_the_name_moves(stores, parallax):
    cluster = stores.cluster
    job = cluster.submit("cat /says", "--hold", "--export=NONE",
                         f"--environment={cluster.edf(image=APP)}")
    app, built, _ = parallax.records()
    parallax.index.write_text(json.dumps([app | {"names": []}, built | {"names": [APP]}]))
    cluster.run(["scontrol", "release", job])
    assert cluster.wait(job).output == "app"
    # Without bob's variables, the job wrote its history in his real home.
    past = stores.brolga("history", "--edf", job, env={"HOME": "/home/bob"})
    again = cluster.write("again.toml", past.stdout)
    assert stores.brolga("run", again, "cat", "/says").stdout == "app"


def test_a_save_and_a_copy_keep_the_images_settings(stores, parallax):
    cluster = stores.cluster
    before = snapshot(parallax.path)
    saved = stores.home / "saved.sqsh"
    cluster.run(["srun", f"--container-image={APP}", "--container-writable",
                 f"--container-save={saved}", "/bin/sh", "-c", "printf changed > /says"])
    stores.brolga("convert", APP, stores.home / "copy.sqsh")
    stores.brolga("pull", "--name=copy", stores.inspect(APP)["path"])
    for image, says in ((saved, "changed"), (stores.home / "copy.sqsh", "app"), ("copy", "app")):
        described = stores.inspect(image)
        assert (stores.says(image), described["entrypoint"]) == (says, ENTRYPOINT)
    assert snapshot(parallax.path) == before


def test_setup_a_save_and_a_build_rest_on_one_copy(stores, parallax):
    cluster = stores.cluster
    before = snapshot(parallax.path)
    edf = cluster.edf('[setup]\nrun = ["printf set-up > /says"]', image=APP, entrypoint=True)
    assert cluster.run(["srun", f"--environment={edf}", *SHOW]).stdout == "set-up image yes /bin\n"
    stores.brolga("run", "--image", APP, "--save=mine", "--", "sh", "-c", "printf saved > /says")
    assert stores.brolga("run", "--image=mine").stdout == "saved image yes /bin\n"
    cluster.write("context/Containerfile", "FROM app:1\nRUN printf made > /says\n")
    stores.brolga("build", "--storage", cluster.mkdir("storage"), "-t", "made", "context")
    assert stores.brolga("run", "--image=made").stdout == "made image yes /bin\n"
    images = stores.images("--store", stores.path)
    assert sorted(len(image["bases"]) for image in images) == [0, 1, 1, 1]
    assert snapshot(parallax.path) == before


def test_podman_runs_it_and_takes_it_as_pushed(stores, parallax):
    shutil.chown(stores.home, "alice")
    assert stores.brolga("podman", "run", "--rm", "--pull=never", "--network=host", APP,
                         **ALICE).stdout == "app image yes /bin\n"
    stores.brolga("push", APP, "oci:out", **ALICE)
    stores.brolga("pull", "oci:out", **ALICE)
    assert stores.inspect("oci:out", **ALICE)["entrypoint"] == ENTRYPOINT


def test_sarusctls_run(stores, parallax):
    cluster = stores.cluster
    cluster.env["EDF_IMAGESTORE"] = None
    edf = cluster.edf(image=APP)
    store = ("--parallax-imagestore", parallax.path.name)
    done = stores.brolga(*store, "--profile", "-vv", "run", edf, "cat", "/says")
    assert done.stdout == "app" and "phase image" in done.stderr and "phase run" in done.stderr
    failed = stores.brolga(*store, "run", edf, "--", "sh", "-c", "exit 7", check=False)
    assert failed.returncode == 7
    assert stores.brolga(*store, "run", edf).stdout == "app image yes /bin\n"
    assert stores.brolga(*store, "run", cluster.edf(image=APP, entrypoint=False)).stdout == \
        "app image no /bin\n"


def test_sarusctls_other_command_lines(stores):
    cluster = stores.cluster
    name = cluster.push(image_saying("pulled"))
    store = f"--parallax-imagestore={stores.home}/new"
    stores.brolga(store, "pull", name)
    assert name in stores.brolga(store, "images").stdout and stores.names() == []
    stores.brolga(store, "rmi", name)
    assert name not in stores.brolga(store, "images").stdout

    assert stores.brolga("help", "rmi").stdout == stores.brolga("rmi", "--help").stdout
    done = stores.brolga("--hpc-image-store", "/x", "images", check=False)
    assert done.returncode == 2 and "--hpc-image-store" in done.stderr


def test_a_link_named_sarusctl_prints_what_sarusctl_prints(stores, parallax):
    cluster = stores.cluster
    link = cluster.dir / "sarusctl"
    cluster.run(["sh", "-c", 'ln -s "$(command -v brolga)" sarusctl'])
    good, bad = cluster.edf(image=APP), cluster.edf("image = [", name="bad.toml")
    for command in ("validate", "render"):
        for edf, status in ((good, 0), (bad, 1)):
            done = cluster.run([link, command, edf, "-o", "json"], check=False)
            report = json.loads(done.stdout)
            assert (done.returncode, report["return_code"], done.stderr) == (status, status, "")
            assert ("bad.toml:1" in report["stderr"]) == (edf == bad)
            assert report["stdout"] == cluster.run([link, command, edf], check=False).stdout.strip()
    assert cluster.run([link, "validate", good]).stdout == f"{good} is a valid EDF file\n"
    assert json.loads(cluster.run([link, "render", good]).stdout)["image"] == APP
    cluster.terminal([link, "run", good]).expect("app image yes")


def test_migrate_reads_podmans_storage(stores):
    cluster = stores.cluster
    shutil.chown(stores.home, "alice")
    image_saying("built").write_layout(cluster.dir / "built")
    made = cluster.run(["podman", "pull", "-q", "oci:built"], **ALICE).stdout.strip()
    cluster.callback(cluster.run, ["podman", "rmi", "-f", made], **ALICE)
    cluster.run(["podman", "tag", made, "mine:dev", "docker.io/library/hub:1"], **ALICE)
    spellings = {"localhost/mine:dev": "mine:dev", "hub:1": "docker.io/library/hub:1"}
    stores.brolga("migrate", *spellings, **ALICE)
    for name in (*spellings, *spellings.values()):
        assert stores.says(name, **ALICE) == "built"
    stores.brolga("rmi", *spellings, **ALICE)
    assert stores.names(**ALICE) == []

    remote = cluster.push(image_saying("remote"))
    asked = cluster.registry_requests()
    assert 'use "brolga pull"' in stores.refused("migrate", remote, **ALICE)
    assert cluster.registry_requests() == asked
