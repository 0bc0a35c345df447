"""`-v` logs what workers are asked and what is fetched, and no secret."""

# The fixtures are imported, which looks to ruff like unused and redefined names.
# ruff: noqa: F401, F811

import errno
import re

import pytest

from servers import Files, Reply, Server
from support import fails_with
from support.remote import CUBE, bucket, isolation, s3, web

TOOK = r"took [\d.]+[nµm]?s"


@pytest.fixture
def log_of(fuse, h5fs, point, tmp_path):
    """`log_of(source, work)` gives the log of a mount, in which `work` was done."""

    def run(source, work=lambda: None, flags=("-v",), env=None):
        log = tmp_path / "verbose.log"
        done = h5fs(*flags, "-o", f"log={log}", source, point, env=env)
        assert done.returncode == 0, done.stderr
        try:
            work()
        finally:
            assert h5fs("unmount", point).returncode == 0
        return log.read_text()

    return run


def read_cube(point):
    assert (point / "cube").read_bytes() == CUBE.tobytes()


def test_a_workers_start_calls_and_end_are_logged(log_of, bucket, point):
    log = log_of(bucket / "run.h5", lambda: read_cube(point))
    worker = re.search(r"worker \d+(?= started\n)", log)[0]
    path = re.escape(str(bucket / "run.h5"))
    assert re.search(rf"{worker}: Open on object 0 of {path} {TOOK}: ok\n", log)
    assert re.search(rf"worker \d+: \w+ on object [1-9]\d* of {path} {TOOK}: ok\n", log)
    assert f"{worker} ended\n" in log


def test_a_failed_call_is_logged_with_its_cause(log_of, file, point):
    with file:
        options = {"compression": 40000, "allow_unknown_filter": True}
        file.create_dataset("bad", (8,), "u1", chunks=(8,), **options).id.write_direct_chunk(
            (0,), b"filtered"
        )
        path = file.filename

    def read():
        with fails_with(errno.EIO):
            (point / "bad").read_bytes()

    assert re.search(rf"worker \d+: \w+ on object \d+ of .* {TOOK}: .*40000", log_of(path, read))


@pytest.mark.parametrize("kind", ["web", "s3"])
def test_each_request_is_logged_with_its_range_and_status(log_of, point, request, kind):
    server = request.getfixturevalue(kind)
    url = f"{server.url}/bucket/run.h5"
    log = log_of(url if kind == "web" else "s3://bucket/run.h5", lambda: read_cube(point))
    logged = re.findall(rf"GET {re.escape(url)} (\S+) {TOOK}: 206 Partial Content\n", log)
    asked = [it.headers["range"] for it in server.requests]
    assert len(logged) > 1
    assert sorted(logged) == sorted(asked)


def test_no_secret_of_a_url_or_of_a_redirect_is_logged(log_of, bucket, web, point):
    files = Files(bucket.parent)
    (bucket.parent / "hush-path").symlink_to(bucket)
    with Server(files) as storage:
        target = f"{storage.url}/hush-path/run.h5?sig=hush-target"
        web.backend = lambda request: Reply(302, {"Location": target, "Set-Cookie": "a=hush"})
        url = web.url.replace("//", "//hush-user:hush-word@") + "/run.h5?signature=hush-query"
        log = log_of(url, lambda: read_cube(point), env={"H5FS_BEARER_TOKEN": "hush-token"})
    assert re.search(rf"GET {web.url}/run.h5 \S+ {TOOK}: 302 Found\n", log)
    assert re.search(rf"GET {storage.url}/\.\.\. \S+ {TOOK}: 206", log)
    assert f"of {web.url}/run.h5 took" in log
    assert "hush" not in log


def test_without_the_flag_nothing_is_logged(log_of, web, point):
    assert log_of(f"{web.url}/bucket/run.h5", lambda: read_cube(point), flags=()) == ""


@pytest.mark.parametrize(
    "words",
    [["cat", "{}/cube"], ["cp", "{}/cube", "cube.npy"], ["repack", "{}", "copy.h5"]],
    ids=lambda words: words[0],
)
def test_commands_log_to_standard_error_only_when_asked(h5fs, bucket, tmp_path, words):
    command, *paths = (word.format(bucket / "run.h5") for word in words)
    for flags in ([], ["-v"]):
        folder = tmp_path / f"out{len(flags)}"
        folder.mkdir()
        done = h5fs(command, *flags, *paths, cwd=folder)
        assert done.returncode == 0, done.stderr
        assert bool(re.search(rf"worker \d+: Open .* {TOOK}: ok", done.stderr)) == bool(flags)
