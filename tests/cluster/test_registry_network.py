"""Registries that are slow, that redirect, or that count what is pulled."""

import ssl
import threading

import pytest

from tests.support import oci
from tests.support.proxy import Proxy

from .sandbox.layout import REGISTRY
from .stores import image_saying
from .test_registry import AUTH_FILE, CONF, auths, certificate, encoded, give_names


def secure_proxy(stores, port=0):
    """In front of the sandbox's registry, as localhost and secure.test."""
    authority, key = certificate(stores.cluster, "server")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(authority, key)

    class SecureProxy(Proxy):
        def server_bind(self):
            self.server_address = ("127.0.0.1", port)
            super().server_bind()
            self.socket = context.wrap_socket(self.socket, server_side=True)

    proxy = SecureProxy(REGISTRY)
    stores.cluster.callback(proxy.close)
    stores.cluster.env["SSL_CERT_FILE"] = authority
    give_names(stores.cluster, "secure.test", "storage.test")
    return proxy


def to_plain_http(part):
    return lambda exchange: part in exchange.path and exchange.reply(
        307, headers={"Location": f"http://storage.test:5000{exchange.path}?signature=hidden"})


def test_a_public_images_blobs_may_come_by_plain_http_but_not_its_manifest(stores):
    proxy = secure_proxy(stores)
    name = stores.behind(proxy, image_saying("public"))
    proxy.rule = to_plain_http("/manifests/")
    assert "by plain HTTP" in stores.refused("pull", name)
    proxy.rule = to_plain_http("/blobs/")
    stores.brolga("pull", name)
    assert stores.says(name) == "public"


def test_a_private_image_goes_by_plain_http_only_with_leave_for_that_host(stores):
    proxy = secure_proxy(stores)
    name = stores.behind(proxy, image_saying("in the clear"))

    def behind_a_login(exchange):
        if exchange.headers["Authorization"] != f"Basic {encoded()}":
            exchange.reply(401, headers={"WWW-Authenticate": "Basic realm=test"})
        else:
            to_plain_http("/blobs/")(exchange)

    proxy.rule = behind_a_login
    stores.configure(AUTH_FILE, auths(name.split("/")[0]))
    message = stores.refused("pull", name)
    assert 'location = "storage.test:5000" and insecure = true' in message
    assert "hidden" not in message
    stores.configure(CONF, '[[registry]]\nlocation = "storage.test:5000"\ninsecure = true\n')
    assert "certs.d" in stores.refused("pull", name, env={"SSL_CERT_FILE": None})
    stores.brolga("pull", name)
    assert stores.says(name) == "in the clear"


@pytest.mark.parametrize("asked, redirected", [("secure.test", "secure.test:443"),
                                               ("secure.test:443", "secure.test")])
def test_a_host_is_the_same_with_its_default_port(stores, asked, redirected):
    proxy = secure_proxy(stores, 443)
    name = stores.cluster.push(image_saying("at home")).replace(REGISTRY, asked)

    def redirect_once(exchange):
        if exchange.headers["Authorization"] != f"Basic {encoded()}":
            exchange.reply(401, headers={"WWW-Authenticate": "Basic realm=test"})
        elif "?moved" not in exchange.path:
            exchange.reply(307, headers={"Location": f"https://{redirected}{exchange.path}?moved"})

    proxy.rule = redirect_once
    stores.configure(AUTH_FILE, auths(asked))
    stores.brolga("pull", name)
    assert stores.says(name) == "at home"


def test_a_submission_asks_only_for_the_headers(stores):
    cluster = stores.cluster
    images = [cluster.load_image("busybox").extend(oci.layer({"says": text})) for text in "ab"]
    name = cluster.push(images[0])
    before = len(cluster.registry_requests())
    job = cluster.submit("cat /says", "--hold", f"--container-image={name}")
    assert [request.split()[0] for request in cluster.registry_requests()[before:]] == ["HEAD"]
    cluster.push(images[1])
    cluster.run(["scontrol", "release", job])
    assert cluster.wait(job).output.endswith("a")


def test_a_slow_plain_registry_is_only_a_warning(stores):
    """Its answer to the attempt at TLS is read as the time runs out."""
    cluster = stores.cluster
    cluster.site("timeouts.registry = 1")
    edf = cluster.edf(image=cluster.push(image_saying("slow")))
    checked = cluster.run(["strace", "-o", stores.home / "calls", "-e",
                           "inject=recvfrom:delay_enter=1100ms", "brolga", "validate", edf])
    assert "cannot be checked from here" in checked.stderr and "timed out" in checked.stderr


def trickling_pull(stores):
    """From a registry that sends its layer at two bytes a second."""
    proxy, image, over = stores.proxy(), image_saying("slow", 100_000), threading.Event()
    stores.cluster.callback(over.set)
    stores.cluster.site("timeouts.registry = 1")
    layer = image.layers[0].blob

    def trickle(exchange):
        if layer.digest in exchange.path:
            exchange.reply(200, length=layer.size)
            for byte in layer.content:
                exchange.wfile.write(bytes([byte]))
                if over.wait(0.5):
                    break

    proxy.rule = trickle
    return stores.cluster.start(["brolga", "pull", stores.behind(proxy, image)])


def test_a_trickle_is_reported(stores):
    pull = trickling_pull(stores)
    watchdog = threading.Timer(60, pull.kill)
    watchdog.start()
    stores.cluster.callback(watchdog.cancel)
    assert any("has sent only" in line for line in pull.stderr)


@pytest.mark.slow
def test_a_trickle_is_given_up(stores):
    pull = trickling_pull(stores)
    assert "it sent only" in pull.communicate(timeout=200)[1] and pull.returncode == 1
