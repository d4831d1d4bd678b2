"""A server on loopback that stands in front of a real registry and misbehaves on request."""

import http.client
import json
import select
import socket
import threading
import time
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Callable, Mapping, Optional, Union


class Exchange(BaseHTTPRequestHandler):
    """One request. A rule answers it with `reply` or `forward`, or leaves it to be forwarded."""
    server: "Proxy"
    answered = False
    form = ""

    def do_GET(self) -> None:
        self.form = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        self.server.seen.append(self)
        with suppress(ConnectionError):
            self.server.rule(self)
            if not self.answered:
                self.forward()

    do_POST = do_GET

    def do_CONNECT(self) -> None:
        """As an HTTPS proxy, it tunnels only to the names that it has been given."""
        self.server.seen.append(self)
        if self.path not in self.server.tunnels:
            self.reply(403)
            return
        with socket.create_connection(("127.0.0.1", self.server.tunnels[self.path])) as far:
            self.reply(200)
            other = {far: self.connection, self.connection: far}
            with suppress(ConnectionError):
                while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                    other[ready].sendall(data)

    def reply(self, status: int, body: Union[bytes, Mapping[str, Any]] = b"",
              headers: Optional[Mapping[str, str]] = None, length: Optional[int] = None) -> None:
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.answered = True
        self.send_response(status)
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(data) if length is None else length))
        self.end_headers()
        self.wfile.write(data)

    def forward(self, cut_after: Optional[int] = None, honour_range: bool = True,
                seconds: float = 0, change: Callable[[bytes], bytes] = bytes) -> None:
        """Passes on the registry's answer: perhaps only its start, changed, or spread over time."""
        passed = ("Accept", "Range") if honour_range else ("Accept",)
        with closing(http.client.HTTPConnection(self.server.upstream)) as upstream:
            upstream.request("GET", self.path, headers={
                name: self.headers[name] for name in passed if name in self.headers})
            answer = upstream.getresponse()
            body = change(answer.read())
        self.reply(answer.status, b"", {name: value for name, value in answer.getheaders()
                                        if name in ("Content-Type", "Content-Range")}, len(body))
        body = body[:cut_after]
        pieces = 20 if seconds else 1
        for piece in range(pieces):
            self.wfile.write(body[len(body) * piece // pieces:len(body) * (piece + 1) // pieces])
            time.sleep(seconds / pieces)

    def log_message(self, format: str, *args: Any) -> None:
        pass


class Proxy(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, upstream: str):
        super().__init__(("127.0.0.1", 0), Exchange)
        self.upstream = upstream
        self.host = f"localhost:{self.server_port}"
        self.rule: Callable[[Exchange], object] = lambda exchange: None
        self.tunnels: dict[str, int] = {}
        self.seen: list[Exchange] = []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Clients try TLS first, and are killed in mid-request."""

    def count(self, part_of_path: str) -> int:
        return sum(part_of_path in exchange.path for exchange in self.seen)

    def stall(self, part_of_path: str) -> threading.Event:
        """Holds back the answers for such paths until the event is set."""
        gate = threading.Event()
        self.rule = lambda exchange: part_of_path in exchange.path and gate.wait(120)
        return gate
