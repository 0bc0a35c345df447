"""An HTTP server that logs, delays, throttles and fails the requests for a backend."""

import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, BinaryIO
from urllib.parse import parse_qsl, unquote

PIECE = 256 << 10


@dataclass(frozen=True)
class Request:
    method: str
    # The path and the query, as they were sent.
    target: str
    # By lower-case name.
    headers: dict[str, str]
    body: bytes = b""

    @property
    def path(self) -> str:
        return unquote(self.target.partition("?")[0])

    @property
    def query(self) -> dict[str, str]:
        return dict(parse_qsl(self.target.partition("?")[2], keep_blank_values=True))

    @property
    def range(self) -> range | None:
        first, _, last = self.headers.get("range", "").removeprefix("bytes=").partition("-")
        return range(int(first), int(last or 1 << 62) + 1) if first else None


@dataclass
class Reply:
    status: int
    headers: dict[str, str] = field(default_factory=dict)
    # Bytes, or a part of a file, which is closed once it is sent.
    body: bytes | tuple[BinaryIO, range] = b""
    # The connection is closed after this share of the body.
    cut_at: float | None = None
    # How the end of the body is told: by its "length", by "chunks" or by a "close".
    framing: str = "length"


Backend = Callable[[Request], Reply]


class Server:
    """Serves inside a `with` block. `delay` is in seconds, and `rate` in bytes a second for each
    connection. `backend` may be replaced at any time, as by one that fails some requests."""

    def __init__(self, backend: Backend, delay: float = 0, rate: float | None = None) -> None:
        self.backend = backend
        self.delay = delay
        self.rate = rate
        self.requests: list[Request] = []
        self._listener = Listener(self)
        self.url = f"http://127.0.0.1:{self._listener.server_port}"

    def __enter__(self) -> "Server":
        threading.Thread(target=self._listener.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._listener.shutdown()
        self._listener.server_close()
        for connection in list(self._listener.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class Listener(ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self, front: Server) -> None:
        self.front = front
        self.connections: set[socket.socket] = set()
        super().__init__(("127.0.0.1", 0), Handler)

    def server_bind(self) -> None:
        """The usual one asks DNS for the host's name."""
        self.socket.bind(self.server_address)
        self.server_port = self.socket.getsockname()[1]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Listener

    def handle(self) -> None:
        self.server.connections.add(self.connection)
        with suppress(ConnectionError):
            super().handle()
        self.server.connections.discard(self.connection)

    def log_message(self, *_: Any) -> None:
        pass

    def do_GET(self) -> None:
        front = self.server.front
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = self.rfile.read(int(headers.get("content-length", 0)))
        request = Request(self.command, self.path, headers, body)
        front.requests.append(request)
        time.sleep(front.delay)
        reply = front.backend(request)
        try:
            self.send_reply(reply, front.rate)
        finally:
            if isinstance(reply.body, tuple):
                reply.body[0].close()

    do_HEAD = do_PUT = do_POST = do_GET

    def send_reply(self, reply: Reply, rate: float | None) -> None:
        size = len(reply.body[1]) if isinstance(reply.body, tuple) else len(reply.body)
        self.send_response_only(reply.status)
        framing = {
            "length": {"content-length": str(size)},
            "chunks": {"transfer-encoding": "chunked"},
            "close": {"connection": "close"},
        }
        for name, value in {**framing[reply.framing], **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "HEAD":
            return
        if reply.cut_at is not None:
            size = int(size * reply.cut_at)
            self.close_connection = True
        start = time.monotonic()
        if reply.framing == "chunks":
            self.wfile.write(b"%x\r\n" % size)
        for done in range(0, size, PIECE):
            count = min(PIECE, size - done)
            if rate:
                time.sleep(max(0, start + (done + count) / rate - time.monotonic()))
            if isinstance(reply.body, tuple):
                self.connection.sendfile(reply.body[0], reply.body[1].start + done, count)
            else:
                self.wfile.write(reply.body[done : done + count])
        if reply.framing == "chunks" and reply.cut_at is None:
            self.wfile.write(b"\r\n0\r\n\r\n")
