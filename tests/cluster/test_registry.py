"""Pulling from a real registry: names, logins, Podman's configuration, and a network that fails."""

import base64
import itertools
import json
import os
import re
import signal
import socket
import subprocess
import threading
import time
import urllib.parse
from contextlib import suppress
from types import SimpleNamespace

import pytest

from tests.support import oci

from .harness import wait_until
from .sandbox.layout import REGISTRY
from .stores import faults, image_saying, noise, read_member

PASSWORD = "open:sesame"
HTPASSWD = "carol:$2b$04$e.4HdsnzC5dRRss/CwiErO/pQCLrp/vbqxuNCQNkj5wMVIOrdsJzK\n"
AUTH_FILE = ".config/containers/auth.json"
CONF = ".config/containers/registries.conf"


def encoded(password=PASSWORD, user="carol"):
    return base64.b64encode(f"{user}:{password}".encode()).decode()


def auths(key, password=PASSWORD):
    return json.dumps({"auths": {key: {"auth": encoded(password)}}})


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def listens(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def give_names(cluster, *names):
    with open("/etc/hosts") as hosts:
        cluster.replace_file("/etc/hosts", f"{hosts.read()}\n127.0.0.1 {' '.join(names)}\n")


def certificate(cluster, name):
    """Self-signed, so that it is its own authority."""
    files = cluster.dir / f"{name}.crt", cluster.dir / f"{name}.key"
    subprocess.run(["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt",
                    "ec_paramgen_curve:P-256", "-nodes", "-subj", f"/CN={name}", "-addext",
                    "subjectAltName=DNS:localhost,DNS:secure.test", "-out", files[0], "-keyout",
                    files[1]], check=True, capture_output=True)
    return files


def start_secure_registry(cluster, client_authority=None):
    """docker-registry with TLS and htpasswd, holding team/app:1."""
    port = free_port()
    authority, key = certificate(cluster, "server")
    image = image_saying("secure")
    storage = cluster.dir / "registry/docker/registry/v2"
    for blob in (*image.blobs(), image.manifest):
        data = storage / "blobs/sha256" / blob.digest[7:9] / blob.digest[7:] / "data"
        data.parent.mkdir(parents=True)
        data.write_bytes(blob.content)
        kind = "_manifests/revisions" if blob is image.manifest else "_layers"
        cluster.write(storage / f"repositories/team/app/{kind}/sha256/{blob.digest[7:]}/link",
                      blob.digest)
    cluster.write(storage / "repositories/team/app/_manifests/tags/1/current/link", image.digest)
    tls = {"certificate": str(authority), "key": str(key),
           "clientcas": [str(client_authority)] if client_authority else []}
    settings = cluster.write("registry.yml", json.dumps({
        "version": "0.1", "storage": {"filesystem": {"rootdirectory": f"{cluster.dir}/registry"}},
        "http": {"addr": f"127.0.0.1:{port}", "tls": tls},
        "auth": {"htpasswd": {"realm": "test", "path": str(cluster.write("users", HTPASSWD))}}}))
    cluster.start(["docker-registry", "serve", settings], user="root",
                  stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    wait_until(lambda: listens(port), "the registry")
    return SimpleNamespace(port=port, host=f"localhost:{port}", authority=authority,
                           image=f"localhost:{port}/team/app:1")


def trust(stores, registry, host=None):
    stores.configure(f".config/containers/certs.d/{host or registry.host}/ca.crt",
                     registry.authority.read_text())


class TokenService:
    """Makes `registry` demand tokens, which a server on another port hands out."""

    def __init__(self, stores, registry, private=True):
        self.server = stores.proxy()
        self.server.rule = self.issue
        self.private = private
        self.valid = set()
        self.lifetime = 300
        self.after_check = lambda exchange: None
        registry.rule = self.check

    def issue(self, exchange):
        query = urllib.parse.parse_qs(exchange.form or urllib.parse.urlparse(exchange.path).query)
        assert query["service"] == ["a, b"] and query["scope"][0].endswith(":pull")
        token = f"token-{len(self.server.seen)}"
        if (not self.private or exchange.headers["Authorization"] == f"Basic {encoded()}"
                or query.get("refresh_token") == ["identity"]):
            self.valid.add(f"Bearer {token}")
        # Like Docker Hub, it gives anyone a token; a stranger's opens nothing private.
        exchange.reply(200, {"access_token" if exchange.form else "token": token,
                             "expires_in": self.lifetime})

    def check(self, exchange):
        if exchange.headers["Authorization"] in self.valid:
            self.after_check(exchange)
        else:
            exchange.reply(401, headers={"WWW-Authenticate": (
                f'Bearer realm="http://{self.server.host}/token",service="a, b"')})


# Names

def test_each_name_goes_to_its_own_registry(stores):
    proxy = stores.proxy()
    for name, host, read_as in [
            ("registry.example.org/team/app:1.0", "registry.example.org", None),
            ("registry.example.org#team/app", "registry.example.org",
             "registry.example.org/team/app:latest"),
            ("ubuntu", "registry-1.docker.io", "docker.io/library/ubuntu:latest"),
            ("docker://someone/unusual:2", "registry-1.docker.io", "docker.io/someone/unusual:2")]:
        message = stores.refused("pull", name, env={"https_proxy": f"http://{proxy.host}"})
        assert {exchange.path for exchange in proxy.seen} == {f"{host}:443"}
        assert f'cannot pull "{read_as or name}"' in message and "the proxy refuses" in message
        proxy.seen.clear()
    assert "secret" not in stores.refused("pull", "ubuntu", env={"https_proxy": "x://me:secret@a"})
    assert "app.sqsh" in stores.refused("pull", "app.sqsh", env={"https_proxy": proxy.host})
    assert proxy.seen == []


def test_a_missing_image_is_named_and_leaves_nothing(stores):
    message = stores.refused("pull", f"{REGISTRY}/no/such")
    assert f'"{REGISTRY}/no/such:latest"' in message and "has no image" in message
    assert stores.files() == []


def test_one_failure_does_not_stop_the_other_pulls(stores):
    good = stores.cluster.push(image_saying("good"))
    stores.refused("pull", f"{REGISTRY}/no/such", good)
    assert stores.names() == [good]


def test_pull_policies(stores):
    proxy = stores.proxy()
    name = stores.behind(proxy, image_saying("first"))
    assert '"never"' in stores.refused("pull", "--pull=never", name)
    assert proxy.seen == []
    stores.brolga("pull", "--pull=missing", name)
    stores.behind(proxy, image_saying("second"))
    proxy.seen.clear()
    for policy in ("missing", "never"):
        stores.brolga("pull", f"--pull={policy}", name)
    assert (proxy.seen, stores.says(name)) == ([], "first")
    stores.brolga("pull", "--pull=newer", name)
    assert stores.says(name) == "second"
    proxy.seen.clear()
    stores.brolga("pull", name)
    # The other requests look for SBOMs.
    assert (proxy.count("/manifests/latest"), proxy.count("/blobs/")) == (1, 0)
    proxy.close()
    assert "using the stored image" in stores.brolga("pull", "--pull=newer", name).stderr
    assert "cannot reach" in stores.refused("pull", "--pull=always", name)


def test_one_store_serves_two_architectures(stores):
    name = stores.cluster.push(image_saying("unused"), "multi")
    index = oci.push_index(name, [image_saying("attestation", architecture="unknown"),
                                  image_saying("arm", architecture="arm64"),
                                  image_saying("x86", architecture="amd64")])
    pulled = stores.brolga("pull", "--platform=linux/arm64", "--platform=x86_64", name)
    assert pulled.stdout == f"{name} {index}\n" * 2
    assert {image["platform"]: read_member(image["path"]) for image in stores.images()} == {
        "linux/arm64": "arm", "linux/amd64": "x86"}
    before = stores.cluster.registry_requests()
    stores.brolga("pull", "--pull=never", "--platform=aarch64", name)
    assert stores.cluster.registry_requests() == before
    assert "it has: linux/amd64, linux/arm64\n" in stores.refused("pull", "--platform=s390x", name)
    stores.brolga("rmi", name)
    assert stores.files() == []


def test_a_lone_image_for_another_platform(stores):
    name = stores.cluster.push(image_saying("power", architecture="s390x"))
    assert "is for linux/s390x" in stores.refused("pull", "--platform=linux/arm64", name)
    assert "warning:" in stores.brolga("pull", name).stderr


def test_docker_manifests(stores):
    layout = image_saying("docker").write_layout(stores.cluster.dir / "layout")
    name = stores.cluster.push(image_saying("replaced"))
    subprocess.run(["skopeo", "copy", "-q", "--format=v2s2", "--dest-tls-verify=false",
                    f"oci:{layout}", f"docker://{name}"], check=True)
    stores.brolga("pull", name)
    assert "docker.distribution" in stores.inspect(name)["manifest"]["mediaType"]
    assert stores.says(name) == "docker"


# TLS and logins

def test_tls_and_every_kind_of_login(stores):
    cluster = stores.cluster
    registry = start_secure_registry(cluster)
    host, image = registry.host, registry.image
    assert f"certs.d/{host}/ca.crt" in stores.refused("pull", image)
    trust(stores, registry)
    assert "without a login" in stores.refused("pull", image)

    answer = json.dumps({"Username": "carol", "Secret": PASSWORD})
    cluster.write("bin/docker-credential-vault",
                  f"#!/bin/sh\n[ \"$1 $(cat)\" = 'get {host}' ] && echo '{answer}'\n", 0o755)
    cluster.env.update(PATH=f"{cluster.dir}/bin:{os.environ['PATH']}", KEY=PASSWORD)
    enroot = ".config/enroot/.credentials"
    for file, text, variables in [
            (AUTH_FILE, auths(host), {}),
            (AUTH_FILE, json.dumps({"auths": {host: {"auth": encoded("wrong")},
                                              f"{host}/team": {"auth": encoded()}}}), {}),
            ("run/containers/auth.json", auths(host), {"XDG_RUNTIME_DIR": stores.home / "run"}),
            ("chosen.json", auths(host), {"REGISTRY_AUTH_FILE": stores.home / "chosen.json"}),
            (".docker/config.json", auths(f"https://{host}/v1/"), {}),
            (".dockercfg", json.dumps({host: {"auth": encoded()}}), {}),
            (AUTH_FILE, json.dumps({"credHelpers": {host: "vault"}}), {}),
            (".docker/config.json", json.dumps({"auths": {host: {}}, "credsStore": "vault"}), {}),
            (enroot, f"# mine\nmachine localhost login carol password {PASSWORD}\n", {}),
            (enroot, f"machine {host}\n login carol\n password $KEY\n", {})]:
        written = stores.configure(file, text)
        output = stores.brolga("pull", "-v", image, env=variables)
        assert PASSWORD not in output.stderr and encoded() not in output.stderr
        written.unlink()
    assert stores.says(image) == "secure"
    assert not any(PASSWORD.encode() in path.read_bytes() for path in stores.files())

    stores.configure(enroot, "machine localhost login dave password other\n"
                             "machine localhost login carol password ${KEY}\n")
    stores.brolga("pull", f"carol@{host}#team/app:1")
    assert '"dave"' in stores.refused("pull", image)
    stores.configure(enroot, f"\nmachine localhost login carol password $(touch {cluster.dir}/ran)")
    assert ".credentials:2: this password needs a shell" in stores.refused("pull", image)
    assert not (cluster.dir / "ran").exists()


def test_a_client_certificate_through_an_https_proxy(stores):
    client, key = certificate(stores.cluster, "client")
    registry = start_secure_registry(stores.cluster, client)
    proxy = stores.proxy()
    proxy.tunnels["secure.test:443"] = registry.port
    trust(stores, registry, "secure.test")
    stores.configure(AUTH_FILE, auths("secure.test"))
    stores.configure(".config/containers/certs.d/secure.test/me.cert", client.read_text())
    stores.configure(".config/containers/certs.d/secure.test/me.key", key.read_text())
    stores.cluster.env["HTTPS_PROXY"] = f"http://{proxy.host}"
    stores.brolga("pull", "secure.test/team/app:1")
    assert stores.says("secure.test/team/app:1") == "secure"
    proxy.seen.clear()
    stores.refused("pull", "secure.test/team/app:1", env={"no_proxy": ".test"})
    assert proxy.seen == []


def test_plain_http_needs_permission_except_on_loopback(stores):
    give_names(stores.cluster, "plain.test")
    name = stores.cluster.push(image_saying("plain")).replace("localhost", "plain.test")
    assert "insecure = true" in stores.refused("pull", name)
    conf = stores.configure(CONF, '[[registry]]\nlocation = "plain.test:5000"\ninsecure = true\n')
    stores.brolga("pull", name)
    conf.unlink()
    stores.cluster.site('images.insecure_registries = ["plain.test:5000"]')
    stores.brolga("pull", name)


def test_tokens_from_a_service_on_another_port(stores):
    proxy = stores.proxy()
    name = stores.behind(proxy, image_saying("private"))
    service = TokenService(stores, proxy)
    assert "without a login" in stores.refused("pull", name)
    file = stores.configure(AUTH_FILE, auths(proxy.host, "mistyped"))
    message = stores.refused("pull", "-v", name)
    assert '"carol"' in message and str(file) in message and "denies access" in message
    assert not re.search(f"mistyped|{encoded('mistyped')}|token-\\d", message)
    stores.configure(AUTH_FILE, auths(proxy.host))
    service.server.seen.clear()
    stores.brolga("pull", name)
    assert (stores.says(name), len(service.server.seen)) == ("private", 1)
    stores.configure(AUTH_FILE, json.dumps({"auths": {proxy.host: {"identitytoken": "identity"}}}))
    stores.brolga("pull", name)
    assert service.server.seen[-1].command == "POST"


def test_a_token_expires_during_a_download(stores):
    proxy = stores.proxy()
    image = image_saying("long", 300_000)
    name = stores.behind(proxy, image)
    service = TokenService(stores, proxy, private=False)

    def expire(exchange):
        if image.layers[0].blob.digest in exchange.path:
            service.valid.clear()
            exchange.forward(cut_after=120_000)

    service.after_check = expire
    stores.brolga("pull", name)
    # One token for each of three pieces, and one for the search for SBOMs.
    assert (stores.says(name), len(service.server.seen)) == ("long", 4)


def test_credentials_do_not_follow_a_redirect(stores):
    proxy, storage = stores.proxy(), stores.proxy()
    name = stores.behind(proxy, image_saying("stored far away"))
    TokenService(stores, proxy).after_check = lambda exchange: (
        "/blobs/" in exchange.path and exchange.reply(307, headers={
            "Location": f"http://{storage.host}{exchange.path}?signature=hidden"}))
    # The first address has expired; its challenge must not draw out the login either.
    storage.rule = lambda exchange: len(storage.seen) == 1 and exchange.reply(
        401, headers={"WWW-Authenticate": "Basic realm=storage"})
    stores.configure(AUTH_FILE, auths(proxy.host))
    assert "hidden" not in stores.brolga("pull", "-v", name).stderr
    assert [exchange.headers["Authorization"] for exchange in storage.seen] == [None] * 3


# registries.conf

def test_mirrors_aliases_and_blocks(stores):
    empty, mirror = stores.proxy(), stores.proxy()
    empty.rule = lambda exchange: exchange.reply(404)
    path = stores.cluster.push(image_saying("mirrored"), "3").split("/")[1].split(":")[0]
    stores.configure(CONF, f"""
        unqualified-search-registries = ["{empty.host}", "{REGISTRY}"]
        [[registry]]
        prefix = "far.test/team"
        location = "far.test/team"
        mirror = [{{location = "localhost:{free_port()}"}}, {{location = "{empty.host}"}},
                  {{location = "{REGISTRY}", pull-from-mirror = "digest-only"}},
                  {{location = "{mirror.host}"}}]
        [[registry]]
        prefix = "*.banned.test"
        blocked = true""")
    stores.configure(CONF + ".d/short.conf", f'[aliases]\nshort = "far.test/team/{path}"\n')
    stores.brolga("pull", "short:3")
    assert stores.names() == [f"far.test/team/{path}:3"]
    assert (empty.count("/manifests/"), mirror.count("/blobs/")) == (1, 2)
    assert stores.says("short:3") == "mirrored"
    assert stores.brolga("pull", f"{path}:3").stdout.startswith(f"{REGISTRY}/{path}:3 ")
    assert "is blocked by" in stores.refused("pull", "images.banned.test/app")
    stores.configure(CONF + ".d/strict.conf", 'short-name-mode = "enforcing"\n')
    assert "forbids guessing" in stores.refused("pull", f"{path}:3")
    stores.configure(CONF + ".d/strict.conf", "\n[[registry]]\nblocked = 3\n")
    assert "strict.conf:3:" in stores.refused("pull", f"{path}:3")


# Faults

@pytest.mark.parametrize("honour_range", [True, False])
def test_dropped_connections_are_resumed(stores, honour_range):
    proxy = stores.proxy()
    image = image_saying("patient", 400_000)
    name = stores.behind(proxy, image)
    digest = image.layers[0].blob.digest
    proxy.rule = lambda exchange: digest in exchange.path and exchange.forward(
        50_000 * (1 if honour_range else proxy.count(digest)), honour_range)
    stores.brolga("pull", name)
    assert [exchange.headers["Range"] for exchange in proxy.seen if digest in exchange.path] == [
        None, *(f"bytes={50_000 * part}-" for part in range(1, 9))]
    assert stores.says(name) == "patient"


def test_a_busy_registry_is_given_the_time_it_asks_for(stores):
    proxy = stores.proxy()
    image = image_saying("busy")
    name = stores.behind(proxy, image)
    times = []

    def be_busy(exchange):
        if image.layers[0].blob.digest in exchange.path:
            times.append(time.monotonic())
            if len(times) == 1:
                exchange.reply(429, headers={"Retry-After": "1"})
        elif len(proxy.seen) == 1:
            exchange.reply(503)

    proxy.rule = be_busy
    stores.brolga("pull", name)
    assert len(times) == 2 and times[1] - times[0] >= 1


def test_false_answers_publish_nothing(stores):
    proxy = stores.proxy()
    image = oci.Image([oci.layer({"says": "honest"}, "plain")])
    name = stores.behind(proxy, image)
    by_digest = name.replace(":latest", f"@{image.digest}")
    for wanted, part, change, complaint in [
            (name, image.layers[0].blob.digest, lambda b: b.replace(b"hon", b"for"), "digest"),
            (name, image.layers[0].blob.digest, lambda b: b + bytes(9999), "not among"),
            (name, image.config.digest, lambda b: b.replace(b"PATH", b"EVIL"), "digest"),
            (by_digest, "/manifests/", lambda b: b + b" ", "digest"),
            (name, "/manifests/", lambda b: b + b" " * (5 << 20), "limit of 4 MiB"),
            (name, "/manifests/", lambda b: b"<html>Log in to the Wi-Fi", "not valid JSON"),
            (name, "/manifests/", lambda b: b'{"schemaVersion": 1}', "schema 1")]:
        proxy.rule = lambda exchange: part in exchange.path and exchange.forward(change=change)
        assert complaint in stores.refused("pull", wanted)
        assert stores.files() == []
    proxy.rule = lambda exchange: exchange.reply(302, headers={"Location": exchange.path})
    assert "circles" in stores.refused("pull", name)


def test_layers_come_in_parallel_and_a_slow_one_holds_up_none(stores):
    proxy = stores.proxy()
    layers = [oci.layer({f"part{n}": noise(20 << 20, n)}, "plain") for n in range(2)]
    image = oci.Image([*layers, *image_saying("last to come").layers])
    name = stores.behind(proxy, image)
    # The layer that is needed first comes only after the others, which no buffer could hold.
    sent = threading.Barrier(3, timeout=30)

    def in_the_worst_order(exchange):
        if any(each.blob.digest in exchange.path for each in layers):
            exchange.forward()
        if any(each.blob.digest in exchange.path for each in image.layers):
            with suppress(threading.BrokenBarrierError):
                sent.wait()

    proxy.rule = in_the_worst_order
    stores.brolga("pull", name, env=faults(poor=1))
    assert not sent.broken and proxy.count("/blobs/") == 4
    assert stores.says(name) == "last to come"
    assert not [path for path in stores.files() if ".tmp-" in path.name]


def test_a_repeated_layer_is_downloaded_once(stores):
    proxy = stores.proxy()
    first, second = oci.layer({"says": "A"}), oci.layer({".wh.says": ""})
    name = stores.behind(proxy, oci.Image([first, second, first]))
    stores.brolga("pull", name)
    assert (stores.says(name), proxy.count(first.blob.digest)) == ("A", 1)


def test_mixed_compression_in_every_order(stores):
    trees = set()
    for order in itertools.permutations(["gzip", "zstd", "plain"]):
        contents = [{"says": "old", "gone": ""}, {"says": "new"}, {".wh.gone": "", "added": ""}]
        name = stores.cluster.push(oci.Image(map(oci.layer, contents, order)))
        stores.brolga("convert", "--force", name, stores.home / "out.sqsh")
        trees.add((stores.home / "out.sqsh").read_bytes())
    assert len(trees) == 1 and read_member(stores.home / "out.sqsh") == "new"


# What the user sees

def test_a_bar_on_a_terminal_and_two_lines_in_a_log(stores):
    proxy = stores.proxy()
    image = image_saying("slow", 8 << 20)
    name = stores.behind(proxy, image)
    log = stores.brolga("pull", "--store", stores.home / "other", name).stderr
    assert re.fullmatch(r"brolga: importing .*\nbrolga: imported .*\n", log)
    proxy.rule = lambda exchange: (image.layers[0].blob.digest in exchange.path
                                   and exchange.forward(seconds=0.6))
    terminal = stores.cluster.terminal(["brolga", "pull", name])
    terminal.expect(r"\r\[=* *\] \d+% of 8\.4 MB, [\d.]+ [kM]B/s, \d+ s left")
    assert terminal.wait() == 0


@pytest.mark.parametrize("command", ["pull", "convert"])
def test_ctrl_c_leaves_nothing(stores, command):
    proxy = stores.proxy()
    image = image_saying("never")
    name = stores.behind(proxy, image)
    stores.cluster.callback(proxy.stall(image.layers[0].blob.digest).set)
    output = [stores.home / "out.sqsh"] if command == "convert" else []
    terminal = stores.cluster.terminal(["brolga", command, name, *output])
    wait_until(lambda: proxy.count(image.layers[0].blob.digest), "the download")
    assert stores.files(stores.home)
    terminal.send("\x03")
    assert terminal.wait() == -signal.SIGINT
    assert stores.files(stores.home) == []
