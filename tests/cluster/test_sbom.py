"""SBOMs: finding them, keeping them, and printing them with no network."""

import json
import shutil
import struct

import pytest

from tests.support import artifacts, oci

from .sandbox.layout import PROJECT, REGISTRY
from .signing import COSIGN_KEY, REPOSITORY, Signing, sigstore_signed
from .stores import image_saying

SPDX_TYPE = "application/spdx+json"


def spdx(name):
    return {"spdxVersion": "SPDX-2.3", "name": name, "packages": [{"name": "zlib"}]}


def spdx_blob(name):
    return oci.Blob(SPDX_TYPE, json.dumps(spdx(name), indent=3).encode())


def push_with(stores, image, *contents):
    name = stores.cluster.push(image)
    artifacts.push_referrers(name.rsplit(":", 1)[0], image.manifest, *contents)
    return name


def test_referrers_are_kept_byte_for_byte(stores):
    cyclonedx = b'<?xml version="1.0"?>\n<bom xmlns="http://cyclonedx.org/schema/bom/1.5"/>\n'
    scan = oci.Blob("application/sarif+json", b"{}")
    name = push_with(stores, image_saying("listed"), spdx_blob("a"), scan,
                     oci.Blob("application/vnd.cyclonedx+xml", cyclonedx))
    stores.brolga("pull", name, "--name=app")
    before = stores.cluster.registry_requests()
    assert stores.brolga("sbom", "app").stdout.encode() == spdx_blob("a").content
    assert stores.brolga("sbom", "--number=2", name).stdout.encode() == cyclonedx
    assert [line.split()[:3] for line in stores.brolga("sbom", "--list", name).stdout.splitlines()
            ][1:] == [["1", "spdx-json", "referrer"], ["2", "cyclonedx-xml", "referrer"]]
    assert "has no SBOM 3" in stores.refused("sbom", "--number=3", name)
    assert stores.inspect(name)["sboms"][0]["digest"] == spdx_blob("a").digest
    assert stores.cluster.registry_requests() == before
    assert not any(scan.digest in each and "GET" in each for each in before)


def test_buildkits_attestations_for_each_platform(stores):
    ours, theirs = image_saying("ours"), oci.Image([oci.layer({"a": ""})], "s390x")
    name = stores.cluster.push(ours)
    artifacts.push_as_buildkit(name, {theirs: spdx("theirs"), ours: spdx("ours")})
    stores.brolga("pull", "--platform=s390x", f"--platform={oci.ARCHITECTURE}", name)
    assert json.loads(stores.brolga("sbom", name).stdout) == spdx("ours")
    assert json.loads(stores.brolga("sbom", "--platform=s390x", name).stdout) == spdx("theirs")
    assert "linux/s390x" in stores.refused("sbom", "--platform=ppc64le", name)

    archive = f"oci-archive:{stores.home}/built.tar"
    stores.cluster.run(["skopeo", "copy", "--all", "--preserve-digests", "--src-tls-verify=false",
                        f"docker://{name}", archive])
    other = ["--store", stores.home / "other"]
    stores.brolga("pull", archive, "--name=local", *other)
    assert json.loads(stores.brolga("sbom", "local", *other).stdout) == spdx("ours")


@pytest.mark.parametrize("suffix", ["", ".att", ".sbom"])
def test_what_cosign_attaches(stores, suffix):
    name = Signing(stores).cosigned(suffix)
    stores.brolga("pull", name)
    assert json.loads(stores.brolga("sbom", name).stdout) == {"spdxVersion": "SPDX-2.3"}


def test_a_jobs_import_keeps_it(stores):
    name = push_with(stores, stores.cluster.load_image("busybox"), spdx_blob("job"))
    stores.cluster.run(["srun", "-N2", f"--container-image={name}", "true"])
    assert json.loads(stores.brolga("sbom", name).stdout) == spdx("job")


def test_a_sifs_own(stores):
    stores.brolga("convert", stores.cluster.push(image_saying("sif")), stores.home / "root.sqsh")
    root, sbom = (stores.home / "root.sqsh").read_bytes(), spdx_blob("sif").content

    def write_sif(sbom_size):
        def descriptor(kind, offset, size, extra):
            return struct.pack("<i?12xqq168x384s", kind, True, offset, size, extra)

        header = struct.pack("<32x10s3s43xqq24x", b"SIF_MAGIC", b"01", 2, 128)
        table = (descriptor(0x4004, 4096, len(root), struct.pack("<ii", 1, 2))
                 + descriptor(0x4009, 4096 + len(root), sbom_size, struct.pack("<i", 4)))
        (stores.home / "app.sif").write_bytes((header + table).ljust(4096, b"\0") + root + sbom)
        return stores.home / "app.sif"

    sif = write_sif(len(sbom))
    assert stores.brolga("sbom", sif).stdout.encode() == sbom
    stores.brolga("pull", sif, "--name=app")
    assert "cut short" in stores.refused("sbom", write_sif(1 << 20))
    assert stores.brolga("sbom", "app").stdout.encode() == sbom
    assert "came with no SBOM" in stores.refused("sbom", stores.home / "root.sqsh")


def test_a_bad_sbom_is_explained_and_stops_no_import(stores):
    for number, (content, reason) in enumerate((
            (oci.Blob(SPDX_TYPE, b'{\n"spdxVersion": '), "its document:2: this is not JSON"),
            (oci.Blob(SPDX_TYPE, b""), "neither JSON, SPDX nor CycloneDX"),
            (oci.Blob(SPDX_TYPE, b'{"a":' * 100_000), "nested more than 64"),
            (artifacts.statement("sha256:" + "0" * 64, spdx("x")), "describes another image"))):
        name = push_with(stores, image_saying(str(number)), content)
        assert reason in stores.brolga("pull", name).stderr
        assert reason in stores.refused("sbom", name) and stores.says(name) == str(number)

    name = push_with(stores, image_saying("many"), *map(spdx_blob, range(17)))
    assert "limit of 16 SBOMs" in stores.brolga("pull", name).stderr
    assert len(stores.inspect(name)["sboms"]) == 16

    image, proxy = image_saying("huge"), stores.proxy()
    name = stores.behind(proxy, image)
    huge = {"layers": [spdx_blob("a").descriptor() | {"size": 1 << 30}]}
    proxy.rule = lambda exchange: exchange.path.endswith(".sbom") and exchange.reply(200, huge)
    assert "above the limit of 64 MiB" in stores.brolga("pull", name).stderr
    assert proxy.count(spdx_blob("a").digest) == 0


def test_a_later_pull_adds_and_never_loses(stores):
    image, proxy = image_saying("later"), stores.proxy()
    name = stores.behind(proxy, image)
    assert "warning" not in stores.brolga("pull", name).stderr
    assert "came with no SBOM" in stores.refused("sbom", name)
    for version in "first", "second":
        push_with(stores, image, spdx_blob(version))
        stores.brolga("pull", name)
    proxy.rule = lambda exchange: "/referrers/" in exchange.path and exchange.reply(503)
    assert "HTTP 503" in stores.brolga("pull", name).stderr
    assert [json.loads(stores.brolga("sbom", f"--number={number}", name).stdout)["name"]
            for number in (1, 2)] == ["second", "first"]


def test_verify_gc_and_rmi_know_the_files(stores):
    signing = Signing(stores)
    name = signing.cosigned("")
    signing.policy(sigstore_signed(COSIGN_KEY, signedIdentity=REPOSITORY))
    stores.brolga("pull", name)
    sbom, = stores.root.rglob("*.sbom")
    stray = shutil.copy(sbom, sbom.with_stem("0" * 64))
    stores.brolga("gc")
    assert not stray.exists() and "ok" in stores.brolga("verify").stdout

    for pattern in "*.sbom", "*.signed", "sboms.json":
        file, = stores.root.rglob(pattern)
        whole = file.read_bytes()
        file.write_bytes(whole.replace(b"s", b"S"))
        report = stores.brolga("verify", check=False)
        assert report.returncode == 1 and file.name in report.stdout
        stores.brolga("gc")
        assert sbom.exists() and stores.says(name) == "x"
        stores.brolga("pull", "--force", name)
        assert file.read_bytes() == whole and "ok" in stores.brolga("verify").stdout
    stores.brolga("rmi", name)
    assert not list((stores.root / "images").iterdir())


def test_a_store_from_the_first_release(stores):
    old = shutil.copytree(PROJECT / "tests/fixtures/store-v1", stores.home / "old")
    shown = stores.inspect("registry.example.org/team/app:1.0", "--store", old)
    assert (shown["signer"], shown["signatures"], shown["sboms"]) == (None, [], [])
    assert shown["origin"] and REGISTRY not in shown["origin"]
    assert "came with no SBOM" in stores.refused("sbom", shown["digest"], "--store", old)
