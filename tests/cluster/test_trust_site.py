"""A site that runs only its own images, or only those of them that are signed."""

import shutil

import pytest

from tests.support import oci

from .pods import manifest, script
from .signing import ACCEPT, REJECT, Signing, policy_text, signed_by, sigstore_signed
from .steps import SHOW_REQUEST
from .stores import image_saying, noise

FOREIGN = "this site runs only images from its own stores"
UNVERIFIED = "this site runs only verified images"


class Site:
    def __init__(self, stores):
        self.stores, self.cluster, self.signing = stores, stores.cluster, Signing(stores)
        self.store = self.cluster.mkdir("site", "root")
        self.require()

    def require(self, *keys):
        self.cluster.site(f'images.site_stores = ["{self.store}"]\n'
                          + "".join(f"policy.require_{key}_images = true\n" for key in keys))

    def image(self, text):
        return self.cluster.load_image("busybox").extend(oci.layer({"says": text}))

    def pull(self, *words, **how):
        return self.stores.brolga("pull", "--store", self.store, *words, user="root", **how)

    def says(self, image):
        return self.cluster.run(["srun", f"--container-image={image}", "cat", "/says"]).stdout

    def request(self, **keys):
        edf = self.cluster.edf(**keys)
        return self.cluster.run(["srun", f"--environment={edf}", *SHOW_REQUEST]).stdout.rstrip("\n")

    def refusal(self, *options, **how):
        step = self.cluster.run(["srun", *options, "echo", "ran"], check=False, **how)
        assert step.returncode != 0 and step.stdout == "", step
        return step.stderr

    def node_refusal(self, request):
        """The request skips every check at submission."""
        return self.refusal(env={"SLURM_BROLGA_REQUEST": request})


@pytest.fixture
def site(stores):
    return Site(stores)


def test_only_the_sites_images_run(site):
    cluster, stores = site.cluster, site.stores
    ours, private = cluster.push(site.image("site's"), "ours"), site.image("private")
    site.pull(ours, "--name=tools")
    theirs = cluster.push(private, "theirs")
    file = stores.home / "image.sqsh"
    stores.brolga("convert", theirs, file)
    layout = private.write_layout(cluster.dir / "layout")
    requests = {image: site.request(image=image) for image in (theirs, file, f"oci:{layout}", ours)}
    mounting = site.request(image=ours, mounts=[f"{file}:/opt:sqsh"])
    # The user's store gets the site's names, and one more, for their own image.
    for name in "tools", "mine":
        stores.brolga("tag", theirs, name)
    site.require("site")

    before = cluster.registry_requests()
    digest = stores.inspect(ours)["digest"]
    assert [site.says(each) for each in (ours, "tools", digest)] == ["site's"] * 3
    for image in theirs, "mine", private.digest, file, f"oci:{layout}":
        assert FOREIGN in site.refusal(f"--container-image={image}", "--pull=always"), image
    assert FOREIGN in stores.refused("validate", cluster.edf(image=file))
    assert FOREIGN in stores.refused("run", cluster.edf(image=theirs), "--", "true")
    for image in theirs, file, f"oci:{layout}":
        assert FOREIGN in site.node_refusal(requests[image]), image
    assert digest[7:] in requests[ours]
    assert FOREIGN in site.node_refusal(requests[ours].replace(digest[7:], private.digest[7:]))
    assert "SquashFS" in site.node_refusal(mounting)
    assert FOREIGN in site.refusal(env={"SLURM_BROLGA_REQUEST": requests[theirs],
                                        "BROLGA_CONFIG_DIR": stores.home})
    assert cluster.registry_requests() == before

    cluster.site(f'defaults.mounts = ["{file}:/opt:sqsh"]', "mount.toml")
    assert cluster.run(["srun", "--container-image=tools", "cat", "/opt/says"]).stdout == "private"
    cluster.assert_clean()


def test_a_named_container_is_no_way_around(site):
    cluster = site.cluster
    ours, theirs = cluster.push(site.image("approved"), "a"), cluster.push(site.image("smuggled"))
    site.pull(ours)
    site.stores.brolga("convert", theirs, site.stores.home / "mine.sqsh")
    rule = cluster.site("", "rule.toml")
    rule.chmod(0o666)
    job = cluster.sbatch(f"""
        srun --container-image={theirs} --container-name=early true
        echo policy.require_site_images = true > {rule}
        srun --container-name=early cat /says
        srun --container-image={ours} --container-name=good cat /says
        srun --container-name=good --container-mounts=$HOME/mine.sqsh:/opt:sqsh cat /opt/says
        srun --container-name=good cat /says""")
    assert FOREIGN in job.output and "SquashFS" in job.output, job.output
    assert job.output.count("approved") == 2
    assert "smuggled" not in job.output


def test_a_named_container_must_run_the_sites_own_file(site):
    cluster = site.cluster
    image = cluster.push(site.image("approved"))
    site.stores.brolga("pull", image)
    site.stores.brolga("convert", image, site.stores.home / "mine.sqsh")
    rule = cluster.site("", "rule.toml")
    rule.chmod(0o666)
    job = cluster.start(["salloc", "sh", "-c", f"""
        srun --container-image={image} --container-name=copy echo started; read line
        srun --container-image={image} --container-name=mounting \\
             --container-mounts=$HOME/mine.sqsh:/opt:sqsh true
        echo policy.require_site_images = true > {rule}
        srun --container-name=copy cat /says
        srun --container-image={image} --container-name=mounting cat /opt/says"""])
    assert job.stdout.readline() == "started\n"
    site.pull(image)
    output, errors = job.communicate("\n", timeout=60)
    assert output == "" and FOREIGN in errors and "SquashFS" in errors, errors


def test_every_member_of_a_pod_must_be_the_sites(site):
    cluster = site.cluster
    site.pull(cluster.image("busybox"))
    theirs = cluster.push(site.image("smuggled"))
    pod = manifest(cluster, init=[script("first", "true", image=theirs)])
    request = cluster.run(["srun", f"--environment={pod}", *SHOW_REQUEST]).stdout.rstrip("\n")
    site.require("site")
    assert FOREIGN in site.refusal(f"--environment={pod}")
    assert FOREIGN in site.node_refusal(request)
    site.pull(theirs)
    cluster.run(["srun", f"--environment={pod}", "true"])


def test_a_step_that_joins_a_pod_checks_every_member(site):
    cluster = site.cluster
    site.pull(cluster.image("busybox"))
    theirs = cluster.push(site.image("smuggled"))
    rule = cluster.site("", "rule.toml")
    rule.chmod(0o666)

    def job():
        rule.write_text("")
        pod = manifest(cluster, script("side", "exec sleep 1000", image=theirs))
        return cluster.run(["salloc", f"--environment={pod}", "sh", "-c", f"""
            srun echo before
            echo policy.require_site_images = true > {rule}
            srun echo after"""], check=False)

    refused = job()
    assert refused.stdout == "before\n" and FOREIGN in refused.stderr, refused
    site.pull(theirs)
    assert job().stdout == "before\nafter\n"


@pytest.mark.parametrize("kind", ["gpg", "sigstore"])
def test_only_verified_images_run(site, kind):
    cluster, stores, signing = site.cluster, site.stores, site.signing
    make, require = ((signing.gpg_key, signed_by) if kind == "gpg"
                     else (signing.sigstore_key, sigstore_signed))
    key, next_key = make("release"), make("next")
    image, unsigned_image = site.image("signed"), site.image("unsigned")
    signed, unsigned = signing.push(image, key, "1"), cluster.push(unsigned_image, "2")
    site.pull(signed, unsigned)
    requests = {name: site.request(image=name) for name in (signed, unsigned)}
    site.require("verified")
    assert "stored without a signature" in site.node_refusal(requests[signed])
    assert "jobs will refuse" in site.pull(unsigned).stderr

    # Neither the administrator's own policy nor the user's has a say.
    signing.policy(require(key))
    stores.configure(".config/containers/policy.json", policy_text(ACCEPT))
    assert "importing" not in site.pull(signed).stderr
    assert "it has none" in site.pull(unsigned, check=False).stderr
    shutil.rmtree(signing.lookaside)
    before = cluster.registry_requests()
    assert site.says(signed) == "signed" and cluster.registry_requests() == before
    assert UNVERIFIED in site.refusal(f"--container-image={unsigned}")
    assert UNVERIFIED in site.node_refusal(requests[unsigned])
    assert UNVERIFIED in site.node_refusal(
        requests[signed].replace(image.digest[7:], unsigned_image.digest[7:]))

    images = site.store / "brolga-v1/images"
    shutil.copy(next((images / image.digest[7:]).glob("*.signed")),
                images / unsigned_image.digest[7:])
    assert UNVERIFIED in site.node_refusal(requests[unsigned])

    # Each node goes by its own policy, as it is now.
    cluster.cover("/etc/containers/policy.json",
                  cluster.write("rotated.json", policy_text(require(next_key))), "node2")
    assert "made by another key" in site.refusal("-wnode2", f"--container-image={signed}")
    cluster.run(["srun", "-wnode1", f"--container-image={signed}", "true"])
    for policy, reason in (ACCEPT, "trusts no key"), (REJECT, "is rejected by"):
        signing.policy(policy)
        assert reason in site.refusal(f"--container-image={signed}")
    cluster.assert_clean()


def test_a_site_store_takes_no_blocks_from_a_projects(site):
    cluster, stores = site.cluster, site.stores
    project = cluster.mkdir("project")
    cluster.site(f'images.project_stores = ["{project}"]', "project.toml")
    base = image_saying("base", 500_000)
    stores.brolga("pull", "--store", project, "--share=all", cluster.push(base))

    def import_child(tag, **how):
        child = base.extend(oci.layer({"more": noise(10, tag)}))
        return stores.brolga("pull", cluster.push(child, tag), **how).stderr

    assert "reused" in import_child("personal")
    into_site = {"user": "root", "env": {"EDF_IMAGESTORE": site.store}}
    assert "reused" not in import_child("first", **into_site)
    assert "reused" in import_child("second", **into_site)
