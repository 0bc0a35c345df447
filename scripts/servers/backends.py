"""What a `Server` can stand in front of: the files of a folder, another server, a rate limit."""

import http.client
import math
import os
import threading
import time
from contextlib import closing
from dataclasses import dataclass, field
from email.utils import formatdate
from pathlib import Path

from servers.front import Backend, Reply, Request


def etag(status: os.stat_result) -> str:
    return f'"{status.st_ino:x}-{status.st_mtime_ns:x}-{status.st_size:x}"'


@dataclass(frozen=True)
class Files:
    """With ranges and `If-Match`, and no index pages."""

    folder: Path

    def __call__(self, request: Request) -> Reply:
        path = self.folder / request.path.lstrip("/")
        if ".." in path.parts or request.path.endswith("/") or not path.is_file():
            return Reply(404)
        file = path.open("rb")
        status = os.fstat(file.fileno())
        headers = {
            "accept-ranges": "bytes",
            "etag": etag(status),
            "last-modified": formatdate(status.st_mtime, usegmt=True),
        }
        asked, size = request.range, status.st_size
        if request.headers.get("if-match", headers["etag"]) != headers["etag"]:
            file.close()
            return Reply(412)
        if asked is None:
            return Reply(200, headers, (file, range(size)))
        if asked.start >= size:
            file.close()
            return Reply(416, {"content-range": f"bytes */{size}"})
        given = range(asked.start, min(asked.stop, size))
        headers["content-range"] = f"bytes {given.start}-{given.stop - 1}/{size}"
        return Reply(206, headers, (file, given))


@dataclass(frozen=True)
class Relay:
    """Passes requests on unchanged, `Host` included, so that their signatures hold."""

    url: str

    def __call__(self, request: Request) -> Reply:
        with closing(http.client.HTTPConnection(self.url.removeprefix("http://"))) as connection:
            connection.request(
                request.method, request.target, request.body or None, request.headers
            )
            answer = connection.getresponse()
            headers = {name.lower(): value for name, value in answer.getheaders()}
            for name in ["connection", "transfer-encoding"]:
                headers.pop(name, None)
            return Reply(answer.status, headers, answer.read())


@dataclass
class Limited:
    """Allows `limit` requests in each `period` of seconds. Zenodo's are the defaults."""

    backend: Backend
    limit: int = 133
    period: float = 60
    # Whether every reply tells the limit, or only a refusal its `Retry-After`.
    announces: bool = True
    refused: int = 0
    _count: int = 0
    _reset: float = 0
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def __call__(self, request: Request) -> Reply:
        with self._lock:
            if time.time() >= self._reset:
                self._count, self._reset = 0, time.time() + self.period
            self._count += 1
            remaining, reset = self.limit - self._count, self._reset
            self.refused += remaining < 0
        wait = {"retry-after": str(math.ceil(reset - time.time()))}
        reply = Reply(429, wait) if remaining < 0 else self.backend(request)
        if self.announces:
            reply.headers |= wait | {
                "x-ratelimit-limit": str(self.limit),
                "x-ratelimit-remaining": str(max(remaining, 0)),
                "x-ratelimit-reset": str(math.ceil(reset)),
            }
        return reply
