"""A proxy that holds each connection to a rate, as the storage behind public registries does."""

import copy
import re
import threading
import time
from contextlib import suppress
from typing import Optional

from .oci import Blob
from .proxy import Exchange, Proxy

PIECE = 256 << 10
#: A connection that has fallen behind its rate may catch up by so many seconds.
SLACK = 0.02


class Pace:
    """When the next bytes may go."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._due = 0.0

    def wait(self, seconds: float) -> None:
        with self._lock:
            now = time.monotonic()
            due = self._due = max(self._due, now - SLACK) + seconds
        time.sleep(max(0, due - now))


class ThrottledExchange(Exchange):
    """Its connection is kept open, and serves one request after another."""
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: "Throttle"

    def setup(self) -> None:
        super().setup()
        self.pace = self.server.shared_pace or Pace()

    def do_HEAD(self) -> None:
        self.reply(200)

    def do_GET(self) -> None:
        self.answered = False
        self.server.seen.append(copy.copy(self))
        with suppress(ConnectionError):
            if self.server.blob.digest not in self.path:
                self.server.other_rule(self)
                if not self.answered:
                    self.forward()
                return
            self.server.rule(self)
            if not self.answered:
                self.send_blob()

    def finish(self) -> None:
        super().finish()
        if [each.client_address for each in self.server.downloads[:1]] == [self.client_address]:
            self.server.first_connection_closed.set()

    @property
    def span(self) -> range:
        """The bytes that are asked for."""
        first, last = re.findall(r"bytes=(\d+)-(\d*)", self.headers["Range"] or "bytes=0-")[0]
        return range(int(first), int(last) + 1 if last else self.server.blob.size)

    def send_blob(self, span: Optional[range] = None, cut_after: Optional[int] = None,
                  stated: Optional[range] = None) -> None:
        """Sends `span`, by default the one asked for, and says that it is `stated`."""
        blob = self.server.blob
        span = span or self.span
        stated = stated or span
        if len(stated) == blob.size:
            self.reply(200, length=len(span))
        else:
            self.reply(206, length=len(span), headers={
                "Content-Range": f"bytes {stated.start}-{stated.stop - 1}/{blob.size}"})
        sent = span[:cut_after]
        self.close_connection = sent != span
        with blob.open() as file:
            for start in sent[::PIECE]:
                size = min(PIECE, sent.stop - start)
                self.pace.wait(size / self.server.rate)
                self.connection.sendfile(file, start, size)


class Throttle(Proxy):
    """Serves `blob` itself, at `rate` bytes a second. `rule` gets only the requests for that."""

    def __init__(self, upstream: str, blob: Blob, rate: float):
        super().__init__(upstream)
        self.RequestHandlerClass = ThrottledExchange
        self.blob, self.rate = blob, rate
        self.other_rule = self.rule
        self.first_connection_closed = threading.Event()
        #: If set, the rate is that of all connections together.
        self.shared_pace: Optional[Pace] = None

    @property
    def downloads(self) -> list[Exchange]:
        return [each for each in self.seen if self.blob.digest in each.path]

    @property
    def connections(self) -> int:
        """How many have asked for the blob."""
        return len({each.client_address for each in self.downloads})
