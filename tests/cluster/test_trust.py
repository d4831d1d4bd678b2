"""policy.json. Wherever skopeo can judge the same image, Brolga must agree with it."""

import base64
import json
import re
import shutil
import urllib.request

import pytest

from tests.support import oci

from .sandbox import machines
from .sandbox.layout import BUILD, REGISTRY
from .signing import (ACCEPT, COSIGN_KEY, REJECT, REPOSITORY, Signing, policy_text, signed_by,
                      sigstore_signed)
from .stores import image_saying

BOTH, NEITHER = (True, True), (False, False)


@pytest.fixture
def signing(stores):
    return Signing(stores)


def test_the_narrowest_scope_decides(stores, signing):
    image = image_saying("scoped")
    name = stores.cluster.push(image, "1")
    repository = name[:-2]
    for narrow, wide in (name, repository), (repository, REGISTRY), (REGISTRY, ""):
        signing.policy(ACCEPT, docker={narrow: [REJECT], wide: [ACCEPT]})
        assert signing.verdicts(name) == NEITHER
        signing.policy(REJECT, docker={narrow: [ACCEPT], wide: [REJECT]})
        assert signing.verdicts(name) == BOTH
    signing.policy(REJECT, docker={"localhost": [ACCEPT], repository[:-1]: [ACCEPT],
                                   name: [ACCEPT]})
    assert signing.verdicts(f"{repository}@{image.digest}") == NEITHER
    signing.policy(ACCEPT, REJECT)
    assert signing.verdicts(name) == NEITHER

    stores.configure(".config/containers/policy.json", policy_text(ACCEPT))
    assert signing.verdicts(name, env={"XDG_CONFIG_HOME": stores.home / "elsewhere"}) == BOTH


def test_a_rejected_image_costs_no_request_and_reaches_no_job(stores, signing):
    cluster = stores.cluster
    name = cluster.image("busybox")
    signing.policy(ACCEPT, docker={REGISTRY: [REJECT]})
    before = cluster.registry_requests()
    expected = f'rejected by the docker scope "{REGISTRY}" of /etc/containers/policy.json'
    assert expected in stores.refused("pull", name)
    assert expected in stores.refused("convert", name, stores.home / "out.sqsh")
    step = cluster.run(["srun", f"--container-image={name}", "echo", "ran"], check=False)
    assert step.returncode != 0 and expected in step.stderr and step.stdout == ""
    assert expected in stores.refused("run", cluster.edf(image=name), "--", "true",
                                      env={"EDF_IMAGESTORE": "void"})
    assert cluster.registry_requests() == before and stores.images() == []


def test_scopes_of_local_transports(stores, signing):
    cluster = stores.cluster
    layout = image_saying("local").write_layout(cluster.dir / "kept/layout")
    (cluster.dir / "link").symlink_to(layout)
    for kind in "oci-archive", "docker-archive":
        cluster.run(["skopeo", "copy", f"oci:{layout}", f"{kind}:{stores.home}/{kind}.tar"])
    stores.brolga("convert", f"oci:{layout}", stores.home / "file.sqsh")
    sources = ["oci:link:latest", f"oci-archive:{stores.home}/oci-archive.tar",
               f"docker-archive:{stores.home}/docker-archive.tar"]

    signing.policy(REJECT, oci={str(layout.parent): [ACCEPT]}, docker_archive={"": [ACCEPT]})
    assert [signing.verdicts(each) for each in sources] == [BOTH, NEITHER, BOTH]
    assert "rejected by the default" in stores.refused("pull", stores.home / "file.sqsh")
    assert "rejected by the default" in stores.refused("convert", stores.home / "file.sqsh", "out")
    signing.policy(REJECT, oci={f"{cluster.dir}/link": [ACCEPT]}, sif={"": [ACCEPT]},
                   oci_archive={str(stores.home): [ACCEPT]})
    assert [signing.verdicts(each) for each in sources] == [NEITHER, BOTH, NEITHER]
    stores.brolga("pull", stores.home / "file.sqsh")
    signing.policy(sigstore_signed(COSIGN_KEY))
    assert "only for images in a registry" in stores.refused("pull", sources[0])


def test_scopes_of_podmans_storage(stores, signing):
    alice = {"user": "alice", "node": "workstation", "env": {
        "HOME": "/home/alice", "EDF_IMAGESTORE": stores.cluster.mkdir("hers", "alice")}}
    run = stores.cluster.run
    image_saying("scoped storage").write_layout(stores.cluster.dir / "layout")
    made = run(["podman", "pull", "-q", "oci:layout"], **alice).stdout.strip()
    stores.cluster.callback(run, ["podman", "rmi", "-f", made], **alice)
    run(["podman", "tag", made, "team/tool:1"], **alice)
    driver, root = run(["podman", "info", "--format={{.Store.GraphDriverName}} "
                        "{{.Store.GraphRoot}}"], **alice).stdout.split()
    for scope in f"[{root}]", f"[{driver}@{root}]localhost/team":
        signing.policy(ACCEPT, containers_storage={scope: [REJECT]})
        assert f'scope "{scope}"' in stores.refused("pull", "containers-storage:team/tool:1",
                                                    **alice)
    signing.policy(ACCEPT, containers_storage={f"[{driver}@{root}]localhost/other": [REJECT]})
    stores.brolga("pull", "containers-storage:team/tool:1", **alice)


@pytest.mark.parametrize("kind", ["gpg", "sigstore"])
def test_only_a_signature_by_each_required_key_will_do(stores, signing, kind):
    def accepted(name):
        if kind == "sigstore":
            return stores.brolga("pull", name, check=False).returncode == 0
        theirs, ours = signing.verdicts(name)
        assert theirs == ours
        return ours

    make, require = ((signing.gpg_key, signed_by) if kind == "gpg"
                     else (signing.sigstore_key, sigstore_signed))
    key, other = make("release"), make("other")
    image = image_saying("signed")
    name = signing.push(image, key, "1")
    signing.policy(require(other))
    assert "made by another key" in stores.refused("pull", name) and stores.images() == []
    assert not accepted(name)
    signing.policy(require(key), require(other))
    assert not accepted(name)
    inline = require(key, keyData=base64.b64encode(key.read_bytes()).decode())
    del inline["keyPath"]
    signing.policy(inline)
    assert accepted(name)

    signing.policy(require(key))
    assert accepted(name)
    shown = stores.inspect(name)
    assert (shown["digest"], shown["platform"], shown["origin"], shown["signer"]) == (
        image.digest, f"linux/{oci.ARCHITECTURE}", name,
        "release <release@example.org>" if kind == "gpg" else str(key))
    assert [(each["format"], each["signed_as"]) for each in shown["signatures"]] == [(kind, name)]
    unsigned = stores.cluster.push(image_saying("unsigned"), "2")
    assert not accepted(unsigned)
    assert "and it has none" in stores.refused("pull", unsigned)

    # The image is stored, but this name for it is signed by nobody.
    alias = stores.cluster.push(image, "alias")
    assert "signedIdentity" in stores.refused("run", stores.cluster.edf(image=alias), "--", "true")
    assert stores.names() == [name]


def test_signed_identity(stores, signing):
    key = signing.gpg_key("release")
    image, moved = image_saying("here"), image_saying("moved")
    name = signing.push(image, key, "1")
    alias, by_digest = stores.cluster.push(image, "2"), f"{name[:-2]}@{image.digest}"
    mirrored = signing.push(moved, key, "3", identity="vendor.example.org/app:3")
    sources = name, alias, by_digest, mirrored
    for identity, expected in (
            ({"type": "matchRepoDigestOrExact"}, [name, by_digest]),
            ({"type": "matchExact"}, [name]),
            (REPOSITORY, [name, alias, by_digest]),
            ({"type": "exactReference", "dockerReference": name}, [name, alias, by_digest]),
            ({"type": "exactRepository", "dockerRepository": "vendor.example.org/app"}, [mirrored]),
            ({"type": "remapIdentity", "prefix": name[:-2],
              "signedPrefix": "vendor.example.org/app"}, [mirrored])):
        signing.policy(signed_by(key, signedIdentity=identity))
        assert [signing.verdicts(each) for each in sources] == [
            BOTH if each in expected else NEITHER for each in sources], identity


def test_bad_gpg_signatures(stores, signing):
    cluster = stores.cluster
    key = signing.gpg_key("release")
    image, other = image_saying("one"), image_saying("two")
    name = signing.push(image, key)
    file = signing.signature_file(image)
    good = file.read_bytes()
    payload = cluster.write("payload", signing.gpg("--decrypt", file))
    signing.push(other, key, "other", identity=name)
    signing.policy(signed_by(key))

    def signed(*options, text=payload):
        signing.gpg(*options, "--output", stores.home / "message", "--sign", text)
        return (stores.home / "message").read_bytes()

    plain = signed("--compress-algo=none")
    for content, reason in (
            (signing.signature_file(other).read_bytes(), "for another image"),
            (plain.replace(b"atomic container", b"atomic Container"), "has been altered"),
            (good[:len(good) // 2], "not an OpenPGP message"), (b"", "not an OpenPGP message"),
            (b"<html>", "not an OpenPGP message"), (plain + plain, "none of its signatures"),
            (signed(text=cluster.write("bomb", " " * 3_000_000)), "at most 1 MiB"),
            (signed(text=cluster.write("note", '{"critical": 1}')), "its payload:1"),
            (bytes(2 << 20), "limit")):
        file.write_bytes(content)
        assert reason in stores.refused("pull", name), reason
    assert stores.images() == []
    file.write_bytes(b"junk")
    signing.signature_file(image, 2).write_bytes(good)
    stores.brolga("pull", name)

    past = "--faked-system-time=20200101T000000!"
    expired = signing.gpg_key("old", past, expires="1d")
    file.write_bytes(signed(past, "--local-user=old@"))
    signing.signature_file(image, 2).unlink()
    signing.policy(signed_by(expired))
    assert signing.verdicts(name) == NEITHER and "expired key" in stores.refused("pull", name)

    file.write_bytes(good)
    revocation = next(each.read_text() for each in cluster.dir.glob("gnupg/openpgp-revocs.d/*")
                      if "release@" in each.read_text())
    key.write_text(key.read_text() + revocation[revocation.index(":-----BEGIN") + 1:])
    signing.policy(signed_by(key))
    assert signing.verdicts(name) == NEITHER and "revoked key" in stores.refused("pull", name)
    signing.policy(signed_by(COSIGN_KEY))
    assert "holds no OpenPGP public key" in stores.refused("pull", name)


def test_lookaside_on_a_web_server_and_at_home(stores, signing):
    key = signing.gpg_key("release")
    name = signing.push(image_saying("web"), key)
    signing.policy(signed_by(key))
    server = stores.proxy()

    def serve(exchange):
        file = signing.lookaside / exchange.path.removeprefix("/signatures/")
        exchange.reply(200, file.read_bytes()) if file.exists() else exchange.reply(404)

    server.rule = serve
    stores.configure(".config/containers/registries.d/mine.yaml",
                     f"docker:\n  {REGISTRY}:\n    sigstore: http://{server.host}/signatures\n")
    assert signing.verdicts(name) == BOTH
    server.rule = lambda exchange: exchange.reply(403)
    assert "HTTP 403" in stores.refused("pull", name)

    stores.configure(".config/containers/registries.d/mine.yaml", "# nothing\n")
    assert signing.verdicts(name) == NEITHER
    shutil.copytree(signing.lookaside, stores.home / ".local/share/containers/sigstore")
    assert signing.verdicts(name) == BOTH


@pytest.mark.parametrize("algorithm", ["RSA", "ED25519"])
def test_other_kinds_of_sigstore_key(signing, algorithm):
    key = signing.sigstore_key("release", "-algorithm", algorithm)
    name = signing.push(image_saying(algorithm), key)
    signing.policy(sigstore_signed(key))
    signing.stores.brolga("pull", name)
    signing.places("use-sigstore-attachments: false")
    assert "use-sigstore-attachments: true" in signing.stores.refused("pull", name)


def test_cosigns_classic_signature(stores, signing):
    name, copied = signing.cosigned(".sig", repository="app"), signing.cosigned(".sig", ".att")
    signing.policy(sigstore_signed(COSIGN_KEY))
    assert "matchRepository" in stores.refused("pull", name)
    signing.policy(sigstore_signed(COSIGN_KEY, signedIdentity=REPOSITORY))
    stores.brolga("pull", name)
    assert f'for the name "{REGISTRY}/app"' in stores.refused("pull", copied)


def test_cosigns_bundle_under_the_fallback_tag_and_through_the_api(stores, signing):
    name = signing.cosigned("")
    signing.policy(sigstore_signed(signing.sigstore_key("other"), signedIdentity=REPOSITORY))
    assert "(bundle): it was made by another key" in stores.refused("pull", name)
    signing.policy(sigstore_signed(COSIGN_KEY, signedIdentity=REPOSITORY))
    stores.brolga("pull", name)
    shown = stores.inspect(name)
    assert [each["format"] for each in shown["signatures"]] == ["bundle"]

    tag = shown["digest"].replace(":", "-")
    with urllib.request.urlopen(urllib.request.Request(
            f"http://{REGISTRY}/v2/{signing.repository}/manifests/{tag}",
            headers={"Accept": oci.INDEX})) as answer:
        signature, attestation = json.load(answer)["manifests"]
    proxy = stores.proxy()
    pages = [attestation, signature]

    def with_api(exchange):
        path, _, page = exchange.path.partition("?page=")
        if "/referrers/" in path:
            number = int(page or 0)
            link = {"Link": f'<{path}?page={number + 1}>; rel="next"'}
            exchange.reply(200, {"manifests": pages[number:number + 1]},
                           link if number + 1 < len(pages) else {})

    proxy.rule = with_api
    behind = name.replace(REGISTRY, proxy.host)
    stores.brolga("pull", behind)
    assert not any(each.path.endswith(tag) for each in proxy.seen)
    pages = [attestation]
    assert "and it has none" in stores.refused("pull", behind)
    pages = [attestation] * 100 + [signature]
    assert "limit of 16 pages" in stores.refused("pull", behind)


def test_a_signature_on_the_index_or_on_the_image_will_do(stores, signing):
    cluster = stores.cluster
    key = signing.gpg_key("release")
    ours, theirs = image_saying("ours"), oci.Image([oci.layer({"a": ""})], "s390x")
    name = signing.push(ours, key, "1")
    index = oci.push_index(name, [theirs, ours])
    signing.policy(signed_by(key))
    assert signing.verdicts(name) == BOTH
    assert "it has none" in stores.refused("pull", "--platform=linux/s390x", name)

    payload = signing.gpg("--decrypt", signing.signature_file(ours)).replace(ours.digest, index)
    file = cluster.mkdir(f"lookaside/{signing.repository}@{index.replace(':', '=')}")
    signing.gpg("--output", file / "signature-1", "--sign", cluster.write("payload", payload))
    stores.brolga("pull", "--platform=linux/s390x", name)
    assert stores.inspect(theirs.digest)["signatures"][0]["digest"] == index


def test_what_cannot_be_verified_is_refused_by_name(stores, signing):
    name = signing.cosigned(".sig")
    for feature, requirement in (
            ("fulcio", {"type": "sigstoreSigned", "fulcio": {}, "rekorPublicKeyPath": "/r"}),
            ("rekorPublicKeyPath", sigstore_signed(COSIGN_KEY, rekorPublicKeyPath="/r")),
            ("X509Certificates", signed_by(COSIGN_KEY, keyType="X509Certificates")),
            ("signedBaseLayer", {"type": "signedBaseLayer", "baseLayerIdentity": REPOSITORY})):
        signing.policy(ACCEPT, docker={REGISTRY: [requirement]})
        assert f'Brolga cannot verify "{feature}"' in stores.refused("pull", name)
    signing.policy(ACCEPT, docker={"elsewhere.example.org": [requirement]})
    stores.brolga("pull", name)
    signing.policy({"type": "rejected"})
    assert 'policy.json:4: unknown type "rejected"' in stores.refused("pull", name)


def test_a_job_verifies_once_for_all_its_nodes(stores, signing):
    cluster = stores.cluster
    key, gpg_key = signing.sigstore_key("release"), signing.gpg_key("vendor")
    signing.policy(sigstore_signed(key), signed_by(gpg_key))

    def requests(nodes):
        image = cluster.load_image("busybox").extend(oci.layer({"says": "signed\n" * nodes}))
        signing.push(image, gpg_key, str(nodes))
        name = signing.push(image, key, str(nodes))
        before = len(cluster.registry_requests())
        step = cluster.run(["srun", f"-N{nodes}", f"--container-image={name}", "head", "-1",
                            "/says"], env={"EDF_IMAGESTORE": stores.home / str(nodes)})
        assert step.stdout == "signed\n" * nodes
        return len(cluster.registry_requests()) - before

    assert requests(2) == requests(1)
    unsigned = cluster.push(image_saying("unsigned"), "unsigned")
    job = cluster.run(["sbatch", f"--container-image={unsigned}", "--wrap=true"], check=False)
    assert job.returncode != 0 and "it has none" in job.stderr and job.stdout == ""
    cluster.assert_clean()


def test_the_helper_links_nothing_for_signatures(cluster):
    linked = cluster.run(["ldd", BUILD / "libexec/brolga/brolga-helper"]).stdout
    assert "libcrypto" in linked and not re.search("yaml|gpg|curl", linked)


def test_signatures_made_by_cosign_itself(stores, signing):
    cosign = shutil.which("cosign", path=machines.environment("bob")["PATH"])
    if not cosign:
        pytest.skip("cosign 3 is not installed: copy it to build/bin")
    cluster = stores.cluster

    def run(*words):
        cluster.run([cosign, *words], env={"COSIGN_PASSWORD": "secret"})

    run("generate-key-pair")
    offline = ["--key=cosign.key", "--yes", "--use-signing-config=false", "--tlog-upload=false"]
    signing.policy(sigstore_signed(cluster.dir / "cosign.pub", signedIdentity=REPOSITORY))
    sbom = cluster.write("sbom.json", '{"bomFormat":"CycloneDX"}')
    for form, bundled in ("sigstore", "false"), ("bundle", "true"):
        name = f"{REGISTRY}/{signing.repository}:{form}"
        index = oci.push_index(name, [image_saying(form)])
        options = [*offline, f"--new-bundle-format={bundled}", f"{name}@{index}"]
        run("attest", "--type=cyclonedx", f"--predicate={sbom}", *options)
        assert "it has none" in stores.refused("pull", name)
        run("sign", *options)
        stores.brolga("pull", name)
        assert [each["format"] for each in stores.inspect(name)["signatures"]] == [form]
        assert json.loads(stores.brolga("sbom", name).stdout) == {"bomFormat": "CycloneDX"}


def test_sigstore_signatures_made_and_judged_by_skopeo(stores, signing):
    cluster = stores.cluster
    if "generate-sigstore-key" not in cluster.run(["skopeo", "--help"]).stdout:
        pytest.skip("this skopeo lacks Sigstore: copy a newer one to build/bin")
    phrase = cluster.write("phrase", "secret")
    for prefix in "release", "other":
        cluster.run(["skopeo", "generate-sigstore-key", f"--output-prefix={prefix}",
                     f"--passphrase-file={phrase}"])
    key, other = cluster.dir / "release.pub", cluster.dir / "other.pub"
    image = image_saying("signed by skopeo")
    name, alias = cluster.push(image, "1"), cluster.push(image, "2")
    cluster.run(["skopeo", "--insecure-policy", "copy", "--preserve-digests",
                 "--sign-by-sigstore-private-key=release.private",
                 f"--sign-passphrase-file={phrase}", "--src-tls-verify=false",
                 "--dest-tls-verify=false", f"docker://{name}", f"docker://{name}"])
    by_digest = f"{name[:-2]}@{image.digest}"
    cosigned = signing.cosigned(".sig", repository="app")
    sources = name, alias, by_digest, cosigned, cluster.push(image_saying("unsigned"), "3")
    for requirements, expected in (
            ([sigstore_signed(key)], [name, by_digest]),
            ([sigstore_signed(key, signedIdentity={"type": "matchExact"})], [name]),
            ([sigstore_signed(key, signedIdentity=REPOSITORY)], [name, alias, by_digest]),
            ([sigstore_signed(other)], []),
            ([sigstore_signed(key), sigstore_signed(other)], []),
            ([{"type": "sigstoreSigned", "keyPaths": [other, key]}], [name, by_digest]),
            ([sigstore_signed(COSIGN_KEY)], []),
            ([sigstore_signed(COSIGN_KEY, signedIdentity=REPOSITORY)], [cosigned])):
        signing.policy(*requirements)
        assert [signing.verdicts(each, "skopeo") for each in sources] == [
            BOTH if each in expected else NEITHER for each in sources], requirements
    signing.policy(sigstore_signed(key))
    signing.places("use-sigstore-attachments: false")
    assert signing.verdicts(name, "skopeo") == NEITHER
