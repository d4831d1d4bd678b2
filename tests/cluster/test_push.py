"""brolga push: to registries, layouts and archives, of images that stock Podman then runs."""

import errno
import itertools
import os
import shutil
import subprocess
import urllib.parse
from types import SimpleNamespace

import pytest

from tests.support import oci
from tests.support.upload_proxy import UploadProxy

from .sandbox.layout import REGISTRY, WORKSTATION
from .stores import faults, image_saying, noise
from .test_conversion import enroot_file, our_file, sif_file
from .test_registry import AUTH_FILE, CONF, auths, encoded, start_secure_registry, trust

MIB = 1 << 20
CHUNK = 16 * MIB


@pytest.fixture
def registry(cluster):
    """The sandbox's, through a proxy; `name` is a tag in a repository that it does not have."""
    proxy = UploadProxy(REGISTRY)
    cluster.callback(proxy.close)
    proxy.name = f"{proxy.host}/pushed/{os.urandom(8).hex()}:1"
    return proxy


@pytest.fixture
def podman(cluster):
    """Gives what a command prints in an image, as alice's own Podman runs it."""
    command = ["podman", f"--root={cluster.mkdir('storage', 'alice')}"]
    how = {"user": "alice", "node": WORKSTATION, "env": {"HOME": "/home/alice"}}
    cluster.callback(cluster.run, [*command, "system", "migrate"], **how)  # ends the pause process

    def run(image, *words):
        return cluster.run([*command, "run", "--rm", "--quiet", "--network=none",
                            "--tls-verify=false", image, *words], **how).stdout
    return run


def push(stores, image, destination, *options, **how):
    return stores.brolga("push", image, destination, *options, **how).stdout.strip()


def stored(stores, image, name="app"):
    """Imports an image from a layout, so that the registry has none of it."""
    layout = image.write_layout(stores.cluster.dir / f"origin-{name}")
    stores.brolga("pull", f"oci:{layout}", f"--name={name}")
    return layout


def runnable(cluster, text="hello", size=0):
    return cluster.load_image("busybox").extend(*image_saying(text, size).layers)


def reads_back(stores, name):
    """What the image says, once it has been imported afresh."""
    store = f"--store={stores.home}/{os.urandom(4).hex()}"
    stores.brolga("pull", name, store)
    return stores.says(name, store)


def test_an_image_keeps_its_digest_and_only_what_is_lacking_is_sent(stores, registry, podman):
    image = runnable(stores.cluster)
    origin = stored(stores, image)
    assert push(stores, "app", registry.name) == image.digest
    assert registry.uploads() == [blob.size for blob in image.blobs()]
    assert podman(registry.name, "cat", "/says") == "hello"

    newer = image.extend(oci.layer({"says": "newer"}))
    stored(stores, newer, "newer")
    shutil.rmtree(origin)
    registry.seen.clear()
    assert push(stores, "app", registry.name + "b") == image.digest
    assert push(stores, "newer", registry.name) == newer.digest
    assert registry.uploads() == [blob.size for blob in newer.blobs()[-2:]]


def test_layers_are_mounted_from_the_repository_that_they_came_from(stores, registry):
    image = image_saying("mounted", MIB)
    source = stores.behind(registry, image)
    stores.brolga("pull", source)
    registry.seen.clear()
    assert push(stores, source, registry.name) == image.digest
    assert registry.uploads() == [image.config.size]
    assert [each.path for each in registry.seen if each.command == "GET"] == []

    registry.rule = lambda exchange: "mount=" in exchange.path and exchange.reply(403)
    assert push(stores, source, registry.name.replace("/pushed/", "/other/")) == image.digest
    assert image.layers[0].blob.size in registry.uploads()


@pytest.mark.parametrize("loss", ["gone", "damaged"])
def test_without_its_origin_an_image_goes_as_one_reproducible_layer(stores, registry, podman, loss):
    deep = "d/" + "long" * 40
    image = runnable(stores.cluster).extend(oci.layer({
        deep: "deep", "link": oci.symlink(deep), "same": oci.hardlink("says"), "gone": "",
        "setuid": oci.Entry(b"x", 0o4755, owner=5)}), oci.layer({".wh.gone": ""}), Env=["A=b"])
    origin = stored(stores, image)
    blob = origin / "blobs/sha256" / image.layers[0].blob.digest[7:]
    shutil.rmtree(origin) if loss == "gone" else blob.write_bytes(noise(blob.stat().st_size))

    first = stores.brolga("push", "app", registry.name)
    assert "sent as one new layer" in first.stderr and first.stdout.strip() != image.digest
    assert podman(registry.name, "/bin/sh", "-c", "echo $A $(cat link) $(stat -c %h same) "
                  "$(stat -c %a setuid); ls -d gone .brolga* 2>&-; :") == "b deep 2 755\n"
    registry.seen.clear()
    again = stores.cluster.run(["taskset", "-c", min(os.sched_getaffinity(0)), "brolga", "push",
                                "app", registry.name])
    assert again.stdout == first.stdout
    assert sum(registry.uploads()) < (1 if loss == "gone" else blob.stat().st_size + 1)


@pytest.mark.parametrize("make", [our_file, enroot_file, sif_file])
def test_an_image_file_runs_under_podman_with_its_environment(stores, registry, podman, make):
    file = make(stores.cluster)
    show = ["/bin/sh", "-c", 'echo "$WHO, $LATER, $PWD"']
    push(stores, file, registry.name)
    assert podman(registry.name, *show) == "the image, the image, /etc\n"
    stores.brolga("pull", registry.name)
    assert stores.inspect(registry.name)["entrypoint"] == []

    stores.brolga("pull", file, "--name=app")
    file.unlink()
    registry.seen.clear()
    push(stores, "app", registry.name + "b")
    assert sum(registry.uploads()) < 4096
    assert podman(registry.name + "b", *show) == "the image, the image, /etc\n"


def save(stores, base, name, script):
    stores.brolga("run", "--image", base, "--save", name, "--", "/bin/sh", "-c", script)
    return stores.inspect(name)["digest"]


def test_a_thin_image_costs_only_its_own_layers(stores, registry, podman):
    source = stores.behind(registry, runnable(stores.cluster, "base", MIB))
    digest = save(stores, source, "first", "echo first >/says; rm /ballast")
    registry.seen.clear()
    assert push(stores, "first", registry.name) == digest
    assert sum(registry.uploads()) < MIB / 16
    assert podman(registry.name, "sh", "-c", "cat /says /ballast 2>&-; :") == "first\n"

    # More saves than an image may have files.
    for number in range(4):
        digest = save(stores, "first", "first", f"echo {number} >>/says")
    registry.seen.clear()
    assert push(stores, "first", registry.name + "b") == digest
    assert len(registry.uploads()) == 4 + 1
    assert podman(registry.name + "b", "cat", "/says").split() == ["first", "0", "1", "2", "3"]
    assert push(stores, "first", "docker-archive:first.tar") == digest
    assert reads_back(stores, "docker-archive:first.tar").split()[-1] == "3"


@pytest.mark.parametrize("base", ["lost", "file"])
def test_a_base_with_no_layers_to_be_had_is_sent_once(stores, registry, podman, base):
    origin = stored(stores, runnable(stores.cluster, "base", MIB))
    stores.brolga("convert", "app", "app.sqsh")
    shutil.rmtree(origin)
    sent = []
    for text in ("one", "two"):
        save(stores, "app" if base == "lost" else "./app.sqsh", text, f"echo {text} >>/says")
        registry.seen.clear()
        push(stores, text, registry.name + text)
        sent.append(sum(registry.uploads()))
        assert podman(registry.name + text, "cat", "/says") == f"base{text}\n"
    assert sent[0] > MIB and sent[1] < MIB / 16


@pytest.mark.parametrize("kind", ["oci", "oci-archive", "docker-archive"])
@pytest.mark.parametrize("types", ["oci", "v2s2"])
def test_layouts_and_archives(stores, podman, kind, types):
    repeated = oci.layer({"says": "filed"})
    image = stores.cluster.load_image("busybox").extend(repeated, oci.layer({"says": ""}), repeated)
    source = stores.cluster.push(image)
    subprocess.run(["skopeo", "copy", "-q", f"--format={types}", f"docker://{source}",
                    f"docker://{source}-copy"], check=True)
    stores.brolga("pull", f"{source}-copy", "--name=team/app:1")
    out = stores.cluster.dir / "out"
    digest = push(stores, "team/app:1", f"{kind}:out")
    assert types != "oci" or digest == image.digest
    assert reads_back(stores, f"{kind}:{out}:team/app:1") == "filed"
    assert podman(f"{kind}:out", "cat", "/says") == "filed"


def test_a_layout_keeps_its_other_images(stores):
    for text in ("one", "two", "three"):
        stored(stores, image_saying(text), text)
    for text, name in (("one", "a"), ("two", "b"), ("three", "a")):
        push(stores, text, f"oci:out:{name}")
    assert [reads_back(stores, f"oci:{stores.cluster.dir}/out:{name}") for name in "ab"] == [
        "three", "two"]


@pytest.mark.parametrize("kind", ["oci", "oci-archive"])
@pytest.mark.parametrize("fault", [{}, {"errno": errno.ENOSPC}], ids=["killed", "full"])
def test_a_push_that_is_cut_short_anywhere_loses_nothing(stores, kind, fault):
    stored(stores, image_saying("old"), "old")
    stored(stores, image_saying("new"), "new")
    out = stores.cluster.dir / "out"
    push(stores, "old", f"{kind}:out:app")
    seen = set()
    for at in itertools.count(1):
        done = stores.brolga("push", "new", f"{kind}:out:app", "--force", check=False,
                             env=faults(at=at, **fault))
        seen.add(reads_back(stores, f"{kind}:{out}:app"))
        if done.returncode == 0:
            break
    assert at > 3 and seen == {"old", "new"}
    assert reads_back(stores, f"{kind}:{out}:app") == "new"


def test_what_is_refused(stores):
    stored(stores, image_saying("refused"))
    for destination in ("app:2", "team/app", "out.tar", "./out.sqsh", "containers-storage:app",
                        f"{REGISTRY}/app@sha256:{'0' * 64}", "oci::name"):
        done = stores.brolga("push", "app", destination, check=False)
        assert done.returncode == 2 and "write REGISTRY/NAME:TAG" in done.stderr
    assert 'no store has "absent"' in stores.refused("push", "absent", "oci:out")
    notes = stores.cluster.write("notes/today", "mine")
    assert "is not an OCI layout" in stores.refused("push", "app", "oci:notes")
    assert "replace it with --force" in stores.refused("push", "app", f"oci-archive:{notes}")
    assert "not a regular file" in stores.refused("push", "-f", "app", "docker-archive:notes")
    assert os.listdir(notes.parent) == ["today"] and notes.read_text() == "mine"
    assert not (stores.cluster.dir / "out").exists()
    stores.configure(CONF, f'[[registry]]\nlocation = "{REGISTRY}"\nblocked = true\n')
    assert "is blocked by" in stores.refused("push", "app", f"{REGISTRY}/app")


# Logins

def test_a_registry_with_tls_and_passwords(stores):
    secure = start_secure_registry(stores.cluster)
    trust(stores, secure)
    stored(stores, image_saying("private"))
    name = f"{secure.host}/team/mine:1"
    assert "without a login" in stores.refused("push", "app", name)
    stores.configure(AUTH_FILE, auths(secure.host, "wrong"))
    assert 'with the login "carol"' in stores.refused("push", "app", name)
    stores.configure(AUTH_FILE, auths(secure.host))
    push(stores, "app", name)
    assert reads_back(stores, name) == "private"


def test_tokens_are_asked_for_with_the_right_to_push_and_to_mount(stores, registry):
    image = image_saying("token", MIB)
    source = stores.behind(registry, image)
    stores.brolga("pull", source)
    service = stores.proxy()

    def issue(exchange):
        scopes = urllib.parse.parse_qs(urllib.parse.urlparse(exchange.path).query)["scope"]
        is_known = exchange.headers["Authorization"] == f"Basic {encoded()}"
        exchange.reply(200, {"token": "&".join(scopes) if is_known else "stranger"})

    def check(exchange):
        address = urllib.parse.urlparse(exchange.path)
        own = address.path[4:].split("/blobs/")[0].split("/manifests/")[0]
        needed = [f"repository:{own}:pull" + ("" if exchange.command == "GET" else ",push")]
        needed += [f"repository:{other}:pull"
                   for other in urllib.parse.parse_qs(address.query).get("from", [])]
        if not all(scope in exchange.headers.get("Authorization", "") for scope in needed):
            exchange.reply(401, headers={
                "WWW-Authenticate": f'Bearer realm="http://{service.host}/token"'})

    service.rule, registry.rule = issue, check
    assert "denies access" in stores.refused("push", source, registry.name)
    stores.configure(AUTH_FILE, auths(registry.host))
    assert push(stores, source, registry.name) == image.digest
    assert registry.uploads() == [image.config.size]


def test_the_login_does_not_follow_an_upload_to_another_server(stores, registry):
    storage = UploadProxy(REGISTRY)
    stores.cluster.callback(storage.close)

    def send_on(exchange):
        if exchange.headers["Authorization"] != f"Basic {encoded()}":
            exchange.reply(401, headers={"WWW-Authenticate": 'Basic realm="test"'})
        elif exchange.command == "POST":
            status, headers, _ = exchange.pass_on()
            exchange.reply(status, headers={
                "Location": headers["Location"].replace(registry.host, storage.host)})

    registry.rule = send_on
    stores.configure(AUTH_FILE, auths(registry.host))
    stored(stores, image_saying("elsewhere"))
    push(stores, "app", registry.name)
    assert [each.headers["Authorization"] for each in storage.seen] == [None, None]


# A network that fails

@pytest.fixture
def large(stores):
    """The stored image "app", whose one layer takes three chunks."""
    image = oci.Image([oci.layer({"says": "large", "ballast": noise(36 * MIB)}, "plain")])
    stored(stores, image)
    return SimpleNamespace(digest=image.digest, size=image.layers[0].blob.size + image.config.size)


def once(registry, method, number, action):
    """Does `action` to the request of this number, among those with that method."""
    count = itertools.count(1)
    registry.rule = lambda each: each.command == method and next(count) == number and action(each)


def test_an_upload_goes_on_from_the_chunk_that_was_lost(stores, registry, large):
    once(registry, "PATCH", 2, lambda exchange: exchange.drop())
    assert push(stores, "app", registry.name) == large.digest
    assert sum(registry.uploads()) == large.size + CHUNK
    assert reads_back(stores, registry.name.replace(registry.host, REGISTRY)) == "large"


def test_an_upload_goes_on_from_the_byte_that_the_registry_reports(stores, registry, large):
    """As version 3 of Distribution does. The sandbox's knows an upload only by its latest URL."""
    def keep_a_part(exchange):
        latest = exchange.pass_on(5 * MIB)[1]["Location"].split(registry.host)[1]
        registry.rule = lambda each: each.command == "GET" and setattr(each, "path", latest)
        exchange.drop()

    once(registry, "PATCH", 2, keep_a_part)
    assert push(stores, "app", registry.name) == large.digest
    assert sum(registry.uploads()) == large.size + CHUNK - 5 * MIB


def test_an_upload_that_the_registry_gives_up_starts_again(stores, registry, large):
    once(registry, "PATCH", 3, lambda exchange: exchange.cut_off(MIB))
    assert push(stores, "app", registry.name) == large.digest
    assert reads_back(stores, registry.name.replace(registry.host, REGISTRY)) == "large"


@pytest.mark.parametrize("method, number", [("HEAD", 1), ("POST", 1), ("PUT", 1), ("PUT", 3)])
def test_a_lost_answer_costs_no_data(stores, registry, large, method, number):
    once(registry, method, number, lambda exchange: (exchange.pass_on(), exchange.drop()))
    assert push(stores, "app", registry.name) == large.digest
    assert sum(registry.uploads()) == large.size


def test_a_registry_that_takes_no_chunks_gets_whole_blobs(stores, registry, large):
    registry.rule = lambda exchange: exchange.command == "PATCH" and exchange.reply(416)
    assert push(stores, "app", registry.name) == large.digest
    assert sum(registry.uploads()) == large.size + CHUNK


def test_a_refusal_is_final_and_moves_no_tag(stores, registry):
    stored(stores, image_saying("too much"))
    quota = {"errors": [{"code": "DENIED", "message": "over quota"}]}
    registry.rule = lambda exchange: exchange.command == "PUT" and exchange.reply(413, quota)
    assert "over quota" in stores.refused("push", "app", registry.name)
    assert len(registry.uploads()) == 1 and registry.count("/manifests/") == 0
