"""The proxy of proxy.py for requests that carry data, on a network that drops them on request."""

import http.client
import socket
from contextlib import closing, suppress
from typing import Optional

from .proxy import Exchange, Proxy


class Upload(Exchange):
    """A request of any method. Unless a rule answers or drops it, it is passed on as it is."""
    body = b""

    def do_GET(self) -> None:
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append(self)
        with suppress(ConnectionError):
            self.server.rule(self)
            if not self.answered:
                status, headers, body = self.pass_on()
                self.reply(status, body, headers)

    do_HEAD = do_POST = do_PATCH = do_PUT = do_GET

    def pass_on(self, size: Optional[int] = None) -> tuple[int, dict[str, str], bytes]:
        """Has the registry take the request, or its first `size` bytes as a whole one."""
        headers = {name: ", ".join(self.headers.get_all(name, [])) for name in self.headers
                   if name != "Content-Length"}
        with closing(http.client.HTTPConnection(self.server.upstream)) as upstream:
            upstream.request(self.command, self.path, self.body[:size], headers)
            answer = upstream.getresponse()
            return answer.status, {name: value for name, value in answer.getheaders()
                                   if name != "Content-Length"}, answer.read()

    def cut_off(self, size: int) -> None:
        """Drops the connection when the registry has seen the start of the request."""
        host, port = self.server.upstream.split(":")
        with socket.create_connection((host, int(port))) as upstream:
            upstream.sendall(f"{self.requestline}\r\n".encode() + "".join(
                f"{name}: {value}\r\n" for name, value in self.headers.items()).encode() + b"\r\n")
            upstream.sendall(self.body[:size])
            upstream.shutdown(socket.SHUT_WR)
            upstream.recv(1)
        self.drop()

    def drop(self) -> None:
        self.answered = True


class UploadProxy(Proxy):
    def __init__(self, upstream: str):
        super().__init__(upstream)
        self.RequestHandlerClass = Upload

    def uploads(self) -> list[int]:
        """The sizes of the requests that carried parts of blobs."""
        return [len(each.body) for each in self.seen
                if isinstance(each, Upload) and "/blobs/" in each.path and each.body]
