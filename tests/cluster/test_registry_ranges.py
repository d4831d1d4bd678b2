"""A large layer from a server that holds each connection to a rate, and that may misbehave."""

import ctypes
import itertools
import json
import math
import signal
import ssl
import threading
import time

import pytest

from tests.support import oci
from tests.support.throttle import Pace, Throttle

from .harness import wait_until
from .sandbox.layout import REGISTRY
from .stores import noise
from .test_registry import AUTH_FILE, TokenService, auths, certificate

MIB = 1 << 20


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    path = tmp_path_factory.mktemp("ranges") / "layer"
    path.write_bytes(oci.tar({"ballast": noise(MIB + 1) * 72, "says": "whole"}))
    blob = oci.Blob(oci.LAYER, path)
    made = oci.Image([oci.Layer(blob, blob.digest)])
    made.push(f"{REGISTRY}/ranges")
    yield made
    path.unlink()


@pytest.fixture
def throttle(stores, image):
    def make():
        made = Throttle(REGISTRY, image.layers[0].blob, 24e6)
        stores.cluster.callback(made.close)
        return made

    return make


@pytest.fixture
def server(throttle):
    return throttle()


def pull(stores, host, **how):
    """Returns the log."""
    log = stores.brolga("pull", "-v", f"{host}/ranges", **how).stderr
    assert stores.says(f"{host}/ranges") == "whole"
    return log


def is_segment(exchange):
    return 1 < len(exchange.span) <= 8 * MIB and not exchange.headers["Range"].endswith("-")


def asked(server):
    return [each.headers["Range"] for each in server.downloads]


def test_ranges_take_over_and_fetch_each_byte_once(stores, server):
    pull(stores, server.host)
    spans = sorted((each.span for each in server.downloads if is_segment(each)),
                   key=lambda span: span.start)
    assert [span.stop for span in spans] == [*(span.start for span in spans[1:]), server.blob.size]
    assert server.connections > 2 and len(spans) == len(server.downloads) - 2


def test_a_fast_link_gets_one_request(stores, server):
    server.rate = math.inf
    pull(stores, server.host)
    assert asked(server) == [None]


def test_a_small_layer_gets_one_request_however_slow(stores, server):
    small = oci.Image([oci.layer({"ballast": noise(20 * MIB)}, "plain")])
    server.blob = small.layers[0].blob
    stores.brolga("pull", stores.behind(server, small))
    assert asked(server) == [None]


def test_connections_that_do_not_help_are_given_up(stores, server):
    server.rate, server.shared_pace = 12e6, Pace()

    def hurry_at_the_end(exchange):
        if (exchange.headers["Range"] or "").endswith("-"):
            server.rate = math.inf

    server.rule = hurry_at_the_end
    pull(stores, server.host)
    assert asked(server)[-1].endswith("-")


REFUSALS = {
    "ignored": lambda exchange: exchange.send_blob(range(exchange.server.blob.size)),
    "416": lambda exchange: exchange.reply(416),
    "wrong": lambda exchange: exchange.send_blob(range(1, len(exchange.span) + 1)),
    "429": lambda exchange: exchange.reply(429),
}


@pytest.mark.parametrize("refusal", REFUSALS)
def test_a_server_without_ranges_costs_one_request(stores, server, refusal):
    def refuse(exchange):
        if exchange.headers["Range"]:
            threading.Timer(0.2, setattr, (server, "rate", math.inf)).start()
            REFUSALS[refusal](exchange)

    server.rule = refuse
    pull(stores, server.host)
    assert len(asked(server)) == 2


@pytest.mark.parametrize("refusal", ["ignored", "416", "wrong"])
def test_a_server_that_stops_giving_ranges_is_read_from_the_start(stores, server, refusal):
    def refuse_later(exchange):
        if exchange.headers["Range"] and len(server.downloads) > 3:
            server.first_connection_closed.wait(30)
            server.rate = math.inf
            REFUSALS[refusal](exchange)

    server.rule = refuse_later
    assert "goes on with one connection" in pull(stores, server.host)
    assert (asked(server)[-1] is None) == (refusal != "ignored")


def test_a_busy_server_gets_one_connection_after_the_time_it_asks_for(stores, server):
    times = []

    def be_busy(exchange):
        if is_segment(exchange) and len(server.downloads) > 3:
            server.first_connection_closed.wait(30)
            server.rate = math.inf
            times.append(time.monotonic())
            exchange.reply(429, headers={"Retry-After": "1"})
        elif times and not is_segment(exchange):
            times.append(time.monotonic())

    server.rule = be_busy
    pull(stores, server.host)
    assert asked(server)[-1].endswith("-") and times[-1] - times[-2] > 0.99


def test_ranges_that_are_cut_are_resumed(stores, server):
    server.rule = lambda exchange: is_segment(exchange) and exchange.send_blob(cut_after=3 * MIB)
    assert "goes on with one connection" not in pull(stores, server.host)
    assert any(len(each.span) == 5 * MIB for each in server.downloads)


def test_a_range_that_stalls_is_asked_for_again(stores, server):
    over, stalled = threading.Event(), []
    stores.cluster.callback(over.set)

    def stall_once(exchange):
        if stalled:
            server.rate = math.inf
        elif is_segment(exchange):
            stalled.append(exchange.headers["Range"])
            over.wait(120)

    server.rule = stall_once
    assert "still waiting" not in pull(stores, server.host)
    assert sum(each.span.start == server.downloads[2].span.start for each in server.downloads) == 2


def test_false_bytes_in_a_range_publish_nothing(stores, server):
    server.rule = lambda exchange: len(server.downloads) == 3 and exchange.send_blob(
        range(exchange.span.start + 1, exchange.span.stop + 1), stated=exchange.span)
    assert "its digest should be" in stores.refused("pull", f"{server.host}/ranges")
    assert stores.files() == []


def test_storage_addresses_are_reused_until_they_expire_and_see_no_login(stores, server, throttle):
    storage, signatures = throttle(), itertools.count()
    service = TokenService(stores, server)
    server.other_rule = server.rule
    service.after_check = lambda exchange: server.blob.digest in exchange.path and exchange.reply(
        307, headers={"Location": f"http://{storage.host}{exchange.path}?hidden{next(signatures)}"})
    storage.rule = lambda exchange: (
        sum(each.path == exchange.path for each in storage.seen) > 2 and exchange.reply(403))
    stores.configure(AUTH_FILE, auths(server.host))
    log = pull(stores, server.host)
    assert "hidden" not in log and "fewer connections" not in log
    assert sum(each.path.endswith("hidden1") for each in storage.seen) == 3
    assert {each.headers["Authorization"] for each in storage.seen} == {None}


def test_each_connection_has_its_own_tunnel_although_http2_is_offered(stores, server):
    authority, key = certificate(stores.cluster, "server")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(authority, key)
    context.set_alpn_protocols(["h2", "http/1.1"])
    accept = server.get_request
    server.get_request = lambda: (lambda plain, address: (
        context.wrap_socket(plain, server_side=True), address))(*accept())
    proxy = stores.proxy()
    proxy.tunnels["secure.test:443"] = server.server_port
    pull(stores, "secure.test",
         env={"https_proxy": f"http://{proxy.host}", "SSL_CERT_FILE": authority})
    assert len(proxy.seen) > server.connections > 1


def test_ctrl_c_ends_every_range(stores, server):
    over = threading.Event()
    stores.cluster.callback(over.set)
    server.rule = lambda exchange: len(server.downloads) > 3 and over.wait(120)
    terminal = stores.cluster.terminal(["brolga", "pull", f"{server.host}/ranges"])
    wait_until(lambda: len(server.downloads) > 3, "the ranges")
    terminal.send("\x03")
    assert terminal.wait() == -signal.SIGINT
    assert stores.files(stores.home) == []


# The same layer is large enough for what only a large import does.

def test_a_checksum_made_in_parts_is_that_of_the_whole_file(stores, image):
    stores.brolga("pull", f"{REGISTRY}/ranges")
    file, = stores.path.rglob("*.sqsh")
    crc64 = ctypes.CDLL("libisal.so.2").crc64_ecma_refl
    crc64.restype = ctypes.c_uint64
    crc64.argtypes = [ctypes.c_uint64, ctypes.c_char_p, ctypes.c_uint64]
    whole = crc64(0, file.read_bytes(), file.stat().st_size)
    assert json.loads(file.with_name("image.json").read_text())["checksum"] == f"crc64:{whole:016x}"


def test_a_failed_sync_on_the_way_publishes_nothing(stores, server):
    server.rate, server.shared_pace = 80e6, Pace()
    done = stores.cluster.run([
        "strace", "-f", "--seccomp-bpf", "-o", stores.home / "calls", "-e", "trace=fdatasync", "-e",
        "inject=fdatasync:error=EIO", "brolga", "pull", f"{server.host}/ranges"], check=False)
    assert done.returncode == 1 and "cannot write the image" in done.stderr
    assert stores.files() == []
