"""The URLs that archives give out, and their rate limits. Each archive is a mock on loopback."""

# The fixtures are imported, which looks to ruff like unused and redefined names.
# ruff: noqa: F401, F811

import os
import signal
import subprocess
import threading
import time
from dataclasses import replace
from email.utils import formatdate

import h5py
import numpy as np
import pytest

from servers import Files, Limited, Reply
from support import assert_refused, wait_until
from support.remote import CUBE, bucket, isolation, output, save, web

DOI = "doi:10.5072/FK2/J8SJZB"
FORMS = [
    "/api/assets/1/download/",
    "/api/assets/1/download",
    "/api/assets/2/download/",
    "/api/records/1/files/run.h5/content",
    "/records/1/files/run.h5?download=1",
    "/api/access/datafile/42",
    f"/api/access/datafile/:persistentId?persistentId={DOI}",
    f"/api/access/datafile/:persistentId/?persistentId={DOI}",
    "/box/run?sv=1&sig=a/b+c/d=",
]


@pytest.fixture
def archive(bucket, web):
    """DANDI, Zenodo, Dataverse and a signed blob in one."""
    save(bucket / "run.h5", **{"a/b": "deep"})
    redirects = {FORMS[1]: FORMS[0], FORMS[0]: "/blob?sig=1", FORMS[2]: "/blob?sig=1"}

    def backend(request):
        if request.target in redirects:
            return Reply(302, {"location": redirects[request.target]})
        if request.target in [*FORMS, "/blob?sig=1"] or request.path == "/records/1/files/run.h5":
            return Files(bucket)(replace(request, target="/run.h5"))
        if request.path in ["/api/records/1/files/run.h5", "/api/assets/1/", "/api/assets/3/"]:
            return Reply(200, {"content-type": "application/json"}, b"{}")
        if request.path in ["/", "/records/1"]:
            return Reply(200, {"content-type": "text/html"}, b"<h1>Welcome</h1>")
        if request.target in ["/api/assets/3/download/", FORMS[6] + "2"]:
            return Reply(401)
        return Reply(403 if request.path == "/box/run" else 404)

    web.backend = backend
    return web.url


@pytest.mark.parametrize("form", FORMS)
def test_an_archives_url_opens_alone_and_with_a_path_after_it(h5fs, mount, bucket, archive, form):
    url = archive + form
    assert output(h5fs, "ls", url) == b"a\n"
    assert output(h5fs, "cat", f"{url.removesuffix('/')}/a/b") == b"deep"
    assert (mount(url) / "a/b").read_text() == "deep"
    assert output(h5fs, "shell", f"{url.removesuffix('/')}/a", "--", "cat", "b") == b"deep"
    output(h5fs, "diff", url, bucket / "run.h5")


def test_a_refusal_is_told_though_a_path_follows_the_url(h5fs, archive):
    for form in ["/api/assets/3/download", FORMS[6] + "2"]:
        assert_refused(h5fs("cat", f"{archive}{form}/a/b"), "401")


def test_no_part_of_a_signature_is_quoted_as_a_path(h5fs, bucket, web):
    web.backend = lambda request: Files(bucket)(replace(request, target="/run.h5"))
    done = h5fs("cat", f"{web.url}/run.h5?sig=first/second")
    assert (done.returncode, "first" in done.stderr, "second" in done.stderr) == (1, False, False)


# This server's clock is a day ahead.
def tomorrow(end):
    return {"retry-after": formatdate(end + 86400), "date": formatdate(end + 86399)}


@pytest.mark.parametrize(
    ("status", "headers"),
    [
        (429, lambda _: {"retry-after": "1"}),
        (503, tomorrow),
        (429, lambda end: {"x-ratelimit-reset": str(end)}),
        (206, lambda _: {"ratelimit-remaining": "0", "ratelimit-reset": "1"}),
    ],
)
def test_all_requests_to_a_host_wait_when_one_is_told_to(h5fs, web, status, headers):
    files, end, early = web.backend, None, []

    def refuse_once(request):
        nonlocal end
        if end is None:
            end = time.time() + 1
            reply = files(request) if status == 206 else Reply(status)
            return replace(reply, headers=reply.headers | headers(end))
        early.append(time.time() < end - 0.01)
        return files(request)

    web.backend = refuse_once
    assert output(h5fs, "cat", f"{web.url}/bucket/run.h5/cube") == CUBE.tobytes()
    assert not any(early)


def test_a_long_wait_can_be_interrupted_and_leaves_the_cache_readable(mount, web):
    mounted = mount(f"{web.url}/bucket/run.h5")
    assert (mounted / "cube@0").read_bytes() == CUBE[0].tobytes()
    web.backend = lambda _: Reply(429, {"retry-after": "200"})
    reader = subprocess.Popen(["cat", mounted / "cube@150"], stdout=subprocess.DEVNULL)
    try:
        wait_until(lambda: "waiting 200 s" in mounted.log())
        assert (mounted / "cube@0").read_bytes() == CUBE[0].tobytes()
        assert reader.poll() is None
        reader.send_signal(signal.SIGINT)
        assert reader.wait(60) != 0
    finally:
        reader.kill()


def test_a_mount_that_waits_to_start_can_be_interrupted(binary, point, web):
    asked = threading.Event()
    web.backend = lambda _: asked.set() or Reply(429, {"retry-after": "200"})
    command = [binary, f"{web.url}/bucket/run.h5", point]
    with subprocess.Popen(command, stderr=subprocess.PIPE, start_new_session=True) as process:
        assert asked.wait(30)
        os.killpg(process.pid, signal.SIGINT)
        # This returns only when every process that has the pipe has ended.
        process.communicate(timeout=30)
    assert process.returncode != 0


def test_a_wait_of_hours_is_an_error_at_once(h5fs, web):
    web.backend = lambda _: Reply(429, {"retry-after": "7200"})
    assert_refused(h5fs("ls", f"{web.url}/bucket/run.h5"), "429", "try again in 7200 s")


@pytest.mark.parametrize("chunks", [None, (1, 128, 128)])
def test_a_server_with_a_limit_gets_few_requests(h5fs, bucket, web, chunks):
    values = np.tile(CUBE, (10, 1, 1))
    with h5py.File(bucket / "large.h5", "w") as file:
        file.create_dataset("data", data=values, chunks=chunks)
    web.backend = Limited(web.backend)
    assert output(h5fs, "cat", f"{web.url}/bucket/large.h5/data") == values.tobytes()
    assert len([request for request in web.requests if len(request.range) > 1]) < 30


def test_scattered_chunks_share_requests_only_where_those_are_counted(h5fs, bucket, web):
    with h5py.File(bucket / "tiles.h5", "w") as file:
        file.create_dataset("data", data=np.tile(CUBE, (1, 2, 2)), chunks=(1, 128, 128))
    url, counts = f"{web.url}/bucket/tiles.h5/data@:,5,6", []
    for backend in [web.backend, Limited(web.backend)]:
        web.backend = backend
        web.requests.clear()
        assert output(h5fs, "cat", url) == CUBE[:, 5, 6].tobytes()
        counts.append(len(web.requests))
    assert counts[0] > 190 and counts[1] < 20
