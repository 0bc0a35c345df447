"""Servers that fail, stall, redirect or refuse, and the secrets that must not be told."""

# The fixtures are imported, which looks to ruff like unused and redefined names.
# ruff: noqa: F401, F811

import base64
import errno
import itertools
import os
import shutil
import signal
import subprocess
import threading
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest

from servers import Files, Reply, Server
from servers.s3 import presigned
from support import assert_refused, fails_with, wait_until
from support.remote import CUBE, bucket, isolation, output, s3, save, web

# The size of the blocks in which metadata is fetched.
GAP = 64 << 10


def test_passing_failures_and_cut_off_bodies_are_tried_again(h5fs, s3):
    healthy, counts = s3.backend, {}

    def fail_each_request_at_first(request):
        key = (request.target, request.range and request.range.stop)
        attempt = next(counts.setdefault(key, itertools.count()))
        if attempt == 0:
            return Reply([429, 500, 503][len(counts) % 3], {"retry-after": "0"})
        return replace(healthy(request), cut_at=0.5 if attempt == 1 else None)

    s3.backend = fail_each_request_at_first
    assert output(h5fs, "ls", "s3://bucket/") == b"run.h5\n"
    assert output(h5fs, "cat", "s3://bucket/run.h5/cube") == CUBE.tobytes()


def test_an_outage_gives_eio_and_is_not_remembered(mount, bucket, web):
    save(bucket / "two.h5", first=CUBE, **{"late/words": ["a", "b"], "late/cube": CUBE[:9]})
    mounted = mount(f"{web.url}/bucket/two.h5")
    assert (mounted / "first@9").read_bytes() == CUBE[9].tobytes()
    healthy = web.backend
    # A longer wait than h5fs has patience for makes it give up at once.
    web.backend = lambda _: Reply(503, {"retry-after": "3600"})
    for name in ["first@100", "first@101.csv", "late/words"]:
        with fails_with(errno.EIO):
            (mounted / name).read_bytes()
    assert "503 Service Unavailable" in mounted.log()
    assert "damaged" not in mounted.log()
    assert (mounted / "first@9").read_bytes() == CUBE[9].tobytes()
    web.backend = healthy
    assert (mounted / "first@100").read_bytes() == CUBE[100].tobytes()
    rows = (mounted / "first@101.csv").read_text().splitlines()
    assert np.array_equal(np.loadtxt(rows, delimiter=","), CUBE[101])
    assert (mounted / "late/words").read_text() == "a\nb\n"


def write_scattered(path):
    """A file whose objects lie so far apart that each takes a request of its own."""
    with h5py.File(path, "w", meta_block_size=1) as file:

        def add(name, values, **attributes):
            file[name] = values
            file[name].attrs.update(attributes)
            file[f"filler/{len(file.get('filler', []))}"] = np.zeros(2 * GAP, "u1")

        add("first", [0])
        add("time", [0.5, 1.5], units="days since 2000-01-01", bounds="time_bnds")
        add("time_bnds", [[0, 1], [1, 2]])
        add("plot/counts", [7, 8], signal=1)
        add("plot/angle", [10, 20], axis=1)
        file["plot"].attrs["NX_class"] = "NXdata"


@pytest.mark.parametrize("view", [".zarr/zarr.json", "time_bnds.decoded.csv", "plot.csv", ".tree"])
def test_an_outage_is_never_taken_for_damage_that_a_view_can_do_without(h5fs, bucket, web, view):
    write_scattered(bucket / "far.h5")
    url, healthy = f"{web.url}/bucket/far.h5/{view}", web.backend
    whole, failures = output(h5fs, "cat", url), 0
    for lost in range(GAP, (bucket / "far.h5").stat().st_size, GAP // 2):
        web.backend = lambda request, lost=lost: (
            Reply(503, {"retry-after": "3600"})
            if lost in (request.range or ())
            else healthy(request)
        )
        done = h5fs("cat", url, text=False, errors=None)
        assert done.stdout == whole if done.returncode == 0 else b"503" in done.stderr
        failures += done.returncode != 0
    assert failures


def test_a_store_that_met_an_outage_is_whole_afterwards(mount, bucket, web):
    write_scattered(bucket / "far.h5")
    whole = (mount(bucket / "far.h5") / ".zarr/zarr.json").read_bytes()
    mounted, healthy = mount(f"{web.url}/bucket/far.h5"), web.backend
    web.backend = lambda request: (
        Reply(503, {"retry-after": "3600"}) if request.range.start > 5 * GAP else healthy(request)
    )
    with fails_with(errno.EIO):
        (mounted / ".zarr/zarr.json").read_bytes()
    assert "left out" not in mounted.log()
    web.backend = healthy
    assert (mounted / ".zarr/zarr.json").read_bytes() == whole


def test_a_lasting_failure_is_given_up_on(h5fs, web):
    web.backend = lambda _: Reply(500)
    assert_refused(h5fs("ls", f"{web.url}/bucket/run.h5"), "500 Internal Server Error")
    assert 2 <= len(web.requests) <= 16


@pytest.mark.parametrize("name", ["cube@150", "late"])
def test_a_stalled_request_holds_up_no_other_and_can_be_interrupted(mount, bucket, s3, name):
    save(bucket / "slow.h5", cube=CUBE, **{"late/x": 1})
    mounted = mount("s3://bucket/")
    assert (mounted / "slow.h5/cube@0").read_bytes() == CUBE[0].tobytes()
    healthy, stalled, released = s3.backend, threading.Event(), threading.Event()

    def stall(request):
        if "slow.h5" in request.path and request.range and request.range.start > 2 << 20:
            stalled.set()
            released.wait()
        return healthy(request)

    s3.backend = stall
    command = ["ls" if name == "late" else "cat", mounted / "slow.h5" / name]
    reader = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    try:
        assert stalled.wait(60)
        assert (mounted / "run.h5/cube").read_bytes() == CUBE.tobytes()
        assert (mounted / "slow.h5/cube@20").read_bytes() == CUBE[20].tobytes()
        reader.send_signal(signal.SIGINT)
        assert reader.wait(60) != 0
    finally:
        released.set()
        reader.kill()
    assert (mounted / "slow.h5/cube@150").read_bytes() == CUBE[150].tobytes()
    assert os.listdir(mounted / "slow.h5/late") == ["x"]


def test_each_refusal_is_one_clear_line(h5fs, fuse, bucket, web, point):
    url, files = f"{web.url}/bucket/run.h5", web.backend
    (bucket / "empty.h5").touch()
    assert_refused(h5fs(f"{web.url}/absent.h5", point), "absent.h5", "404 Not Found")
    assert_refused(h5fs(f"{web.url}/absent/", point), "absent/", "404 Not Found")
    assert_refused(h5fs(f"{web.url}/bucket/empty.h5", point), "it is empty")
    for backend, cause in [
        (lambda _: Reply(403), "403 Forbidden"),
        (lambda request: files(replace(request, headers={})), "ignores range requests"),
        (lambda request: files(replace(request, headers={"range": "bytes=1-9"})), "another range"),
        (lambda request: Reply(302, {"location": request.target}), "redirects more than"),
    ]:
        web.backend = backend
        assert_refused(h5fs(url, point), "run.h5", cause)
        assert_refused(h5fs("cat", f"{url}/greeting"), "run.h5", cause)


def test_a_redirect_is_followed_once_and_again_when_its_target_expires(mount, bucket, web):
    valid = "first"

    def check_ticket(request):
        return Files(bucket)(request) if request.query == {"ticket": valid} else Reply(403)

    with Server(check_ticket) as storage:
        web.backend = lambda _: Reply(302, {"location": f"{storage.url}/run.h5?ticket={valid}"})
        mounted = mount(web.url.replace("//", "//me:pass%20word@") + "/download?id=7")
        assert (mounted / "cube@100").read_bytes() == CUBE[100].tobytes()
        assert not any("if-match" in request.headers for request in web.requests)
        valid = "second"
        assert (mounted / "cube").read_bytes() == CUBE.tobytes()
        password = "Basic " + base64.b64encode(b"me:pass word").decode()
        assert {request.headers["authorization"] for request in web.requests} == {password}
        assert not any({"authorization", "referer"} & set(it.headers) for it in storage.requests)


def test_a_signed_url_works_with_a_path_before_or_after_its_query(h5fs, bucket, s3):
    shutil.copy(bucket / "run.h5", bucket / "a b=c+d")
    save(bucket / "other.h5", greeting="other")
    url, other = (presigned(s3.url, f"/bucket/{name}") for name in ["a b=c+d", "other.h5"])
    assert output(h5fs, "cat", f"{url}/greeting", other.replace("?", "/greeting?")) == b"helloother"
    output(h5fs, "diff", url, bucket / "run.h5")
    assert h5fs("diff", url, other).returncode == 1


def test_urls_that_differ_only_in_their_query_are_different_files(h5fs, bucket, web):
    save(bucket / "other.h5", greeting="other")
    files = Files(bucket)
    web.backend = lambda request: files(replace(request, target="/" + request.query["name"]))
    urls = [f"{web.url}/get?name={name}" for name in ["run.h5", "other.h5"]]
    assert h5fs("diff", *urls).returncode == 1


def test_no_secret_is_told(h5fs, fuse, bucket, web, point, tmp_path):
    save(bucket / "main.h5", cube=CUBE, link=h5py.ExternalLink("run.h5", "greeting"))
    url = web.url.replace("//", "//hush-user:hush-word@") + "/bucket/main.h5?signature=hush-hush"
    log = tmp_path / "verbose.log"
    assert h5fs("-v", "-o", f"log={log}", url, point).returncode == 0
    told = [(point / "link.info").read_text(), Path("/proc/self/mounts").read_text()]
    assert f"{web.url}/bucket/run.h5" in told[0]
    assert f"{web.url}/bucket/main.h5 {point} " in told[1]
    web.backend = lambda request: Reply(403, body=f"<Code>{request.target}</Code>".encode())
    with fails_with(errno.EIO):
        (point / "cube").read_bytes()
    wait_until(lambda: "403 Forbidden" in log.read_text())
    told += [(point / ".h5fs/log").read_text(), log.read_text()]
    for arguments in [
        ["ls", url],
        ["cat", f"{url}/cube"],
        ["diff", url, url],
        [url, tmp_path],
        ["recover", url, url],
        ["lss", url],
        ["ls", "s3://hush:hush@bucket/key"],
    ]:
        done = h5fs(*arguments)
        assert done.returncode != 0
        told += [done.stdout, done.stderr]
    assert not [text for text in told if "hush" in text]
