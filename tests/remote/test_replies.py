"""A reply counts only if it is what was asked for, and of the same version as the others."""

# The fixtures are imported, which looks to ruff like unused and redefined names.
# ruff: noqa: F401, F811

import errno
import gzip
import os
import time
from dataclasses import replace
from email.utils import formatdate

import numpy as np
import pytest

from servers import Reply
from support import assert_refused, fails_with, wait_until
from support.remote import CUBE, bucket, isolation, output, s3, save, web


def in_memory(reply):
    if isinstance(reply.body, tuple):
        file, part = reply.body
        with file:
            reply.body = os.pread(file.fileno(), len(part), part.start)
    return reply


def spoil_late_ranges(server, spoil):
    """Each range is spoiled once, so that an attempt to resume it would succeed."""
    healthy, seen = server.backend, set()

    def backend(request):
        reply = in_memory(healthy(request))
        if request.range and request.range.start > 1 << 20 and request.range.stop not in seen:
            seen.add(request.range.stop)
            return spoil(reply)
        return reply

    server.backend = backend


@pytest.fixture(params=["web", "s3"])
def served(request):
    """A server, and the URL of the folder that it gives."""
    server = request.getfixturevalue(request.param)
    return server, "s3://bucket" if request.param == "s3" else f"{server.url}/bucket"


def encoded(reply, encoding="gzip", **changes):
    return replace(reply, headers={**reply.headers, "content-encoding": encoding}, **changes)


SPOILERS = {
    "Content-Encoding: gzip": lambda it: encoded(it, body=gzip.compress(it.body), framing="chunks"),
    "Content-Encoding: br": lambda it: encoded(it, "identity, BR", body=it.body[::-1]),
    "bytes for a range of": lambda it: replace(it, body=it.body[7:]),
    "more than the range": lambda it: replace(it, body=b"!" + it.body, framing="chunks"),
    "203": lambda it: replace(it, status=203),
    "204": lambda _: Reply(204),
    "another range": lambda it: replace(it, headers={"etag": it.headers["etag"]}),
}


@pytest.mark.parametrize("cause", SPOILERS)
def test_a_reply_that_is_not_the_range_is_refused(h5fs, served, cause):
    server, folder = served
    spoil_late_ranges(server, SPOILERS[cause])
    done = h5fs("cat", f"{folder}/run.h5/cube", text=False, errors=None)
    if done.returncode:
        assert cause.encode() in done.stderr
    assert done.stdout == CUBE.tobytes()[: len(done.stdout) if done.returncode else None]


@pytest.mark.parametrize("framing", ["chunks", "close"])
def test_nothing_is_kept_of_a_body_that_ends_early_in_good_order(h5fs, web, framing):
    spoil_late_ranges(web, lambda it: replace(it, body=b"Sorry, come back later", framing=framing))
    assert output(h5fs, "cat", f"{web.url}/bucket/run.h5/cube") == CUBE.tobytes()


def test_a_server_may_give_less_than_was_asked_for(h5fs, web):
    files = web.backend

    def at_most_200_kb(request):
        last = min(request.range.stop, request.range.start + 200_000) - 1
        return files(replace(request, headers={"range": f"bytes={request.range.start}-{last}"}))

    web.backend = at_most_200_kb
    assert output(h5fs, "cat", f"{web.url}/bucket/run.h5/cube") == CUBE.tobytes()


def test_a_label_that_changes_no_byte_is_no_encoding(h5fs, bucket, s3):
    packed, healthy = gzip.compress(b"plain"), s3.backend
    (bucket / "notes.gz").write_bytes(packed)
    s3.backend = lambda it: encoded(healthy(it), "gzip" if ".gz" in it.path else "aws-chunked")
    assert output(h5fs, "cat", "s3://bucket/notes.gz") == packed
    assert output(h5fs, "cat", "s3://bucket/run.h5/greeting") == b"hello"


@pytest.mark.parametrize("validator", ["weak", "time"])
def test_a_plain_object_never_mixes_versions_whatever_tells_them(mount, bucket, s3, validator):
    (bucket / "large.bin").write_bytes(b"a" * (40 << 20))
    os.utime(bucket / "large.bin", (0, 1e9))
    s3.backend.is_public, healthy = True, s3.backend

    def backend(request):
        reply = healthy(request)
        if etag := reply.headers.pop("etag", None):
            reply.headers |= {"etag": f"W/{etag}"} if validator == "weak" else {}
        return reply

    s3.backend = backend
    with open(mount("s3://bucket/") / "large.bin", "rb", buffering=0) as stream:
        assert os.pread(stream.fileno(), 3, 0) == b"aaa"
        (bucket / "new").write_bytes(b"b" * (40 << 20))
        os.replace(bucket / "new", bucket / "large.bin")
        with fails_with(errno.ESTALE):
            os.pread(stream.fileno(), 3, 39 << 20)


def test_a_version_in_whole_seconds_is_trusted_only_once_its_second_is_over(h5fs, bucket, web):
    files, start = web.backend, time.monotonic()
    save(bucket / "old.h5", first=CUBE[:9], second=CUBE[:9])
    save(bucket / "new.h5", first=~CUBE[:9], second=~CUBE[:9])

    def replaced_after_one_request(request):
        name = "old" if len(web.requests) == 1 else "new"
        reply = files(replace(request, target=f"/bucket/{name}.h5"))
        now = formatdate(1e9 + int(time.monotonic() - start) * (name == "new"), usegmt=True)
        del reply.headers["etag"]
        reply.headers |= {"last-modified": formatdate(1e9, usegmt=True), "date": now}
        return reply

    web.backend = replaced_after_one_request
    assert output(h5fs, "cat", f"{web.url}/f.h5/first") == (~CUBE[:9]).tobytes()


def test_without_etag_or_time_a_sample_tells_a_change(mount, bucket, web):
    files = web.backend

    def bare(request):
        reply = files(request)
        reply.headers = {name: it for name, it in reply.headers.items() if "range" in name}
        return reply

    web.backend = bare
    save(bucket / "small.h5", x=1)
    mounted = mount(f"{web.url}/bucket/small.h5")
    assert (mounted / "x.csv").read_text() == "1\n"
    save(bucket / "small.h5", x=2)
    wait_until(lambda: (mounted / "x.csv").read_text() == "2\n", 60)
    large = np.tile(CUBE, (3, 1, 1))
    save(bucket / "large.h5", data=large)
    with open(mount(f"{web.url}/bucket/large.h5") / "data", "rb", buffering=0) as stream:
        assert os.pread(stream.fileno(), 100, 4096) == large.tobytes()[4096:4196]
        save(bucket / "large.h5", data=~large)
        with fails_with(errno.ESTALE):
            os.pread(stream.fileno(), 100, large.nbytes - 100)
