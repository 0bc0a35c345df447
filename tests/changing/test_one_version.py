"""All that a command gives comes from one version of each source."""

import errno
import functools
import os
import signal
import subprocess

import h5py
import numpy as np
import pytest

from support import fails_with, overwrite, wait_until

LONG = 4 << 20
ROWS = 3000


def write(path, value):
    with h5py.File(path, "w") as file:
        file["x"], file["long"] = np.uint8([value]), np.full(LONG, value, "u1")
        file.create_dataset("rows", data=np.full((ROWS, 4), value, "u1"), chunks=(1, 4))


def replace(path):
    write(path.with_name("new"), 2)
    path.with_name("new").replace(path)


def rewrite(path):
    with h5py.File(path, "r+") as file:
        file["x"][...] = file["rows"][...] = 2


def remove(path):
    path.unlink()


@pytest.fixture
def top(tmp_path):
    """`a.h5` and `b.h5` hold ones, and `links.h5` leads to the objects of `a.h5`."""
    top = tmp_path / "top"
    top.mkdir()
    write(top / "a.h5", 1)
    write(top / "b.h5", 1)
    with h5py.File(top / "links.h5", "w") as file:
        for name in ["x", "rows"]:
            file[name] = h5py.ExternalLink("a.h5", name)
        layout = h5py.VirtualLayout((1,), "u1")
        layout[:] = h5py.VirtualSource("a.h5", "x", (1,))
        file.create_virtual_dataset("virtual", layout)
    return top


def cat_around(binary, top, paths, change):
    """Makes a change while `cat` waits to write the dataset `long`."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([binary, "cat", *paths], cwd=top, **pipes) as process:
        start = process.stdout.read(1) + process.stdout.read(1) + process.stdout.read(1)
        change()
        rest, errors = process.communicate()
    return process.returncode, start + rest, errors.decode()


@pytest.mark.parametrize(
    ("first", "last"),
    [
        ("a.h5/x", "a.h5/x"),
        ("a.h5/x", "./../top/a.h5/x"),
        ("links.h5/x", "links.h5/x"),
        ("links.h5/x", "a.h5/x"),
        ("a.h5/x", "links.h5/x"),
        ("links.h5/virtual", "links.h5/virtual"),
    ],
)
@pytest.mark.parametrize("change", [replace, rewrite])
def test_cat_gives_no_second_version(binary, top, first, last, change):
    paths = [first, "b.h5/long", last, "b.h5/x"]
    status, output, errors = cat_around(binary, top, paths, lambda: change(top / "a.h5"))
    assert (status, output) == (1, b"\1" * (LONG + 2))
    assert "changed while it was being read" in errors


def test_a_file_that_has_been_read_may_change(binary, top):
    paths = ["a.h5/x", "b.h5/long", "b.h5/x"]
    assert cat_around(binary, top, paths, lambda: replace(top / "a.h5"))[0] == 0


def test_an_ordinary_file_that_changes_fails_too(binary, top):
    (top / "notes").write_bytes(bytes(LONG))
    status, _, errors = cat_around(binary, top, ["notes"], lambda: os.truncate(top / "notes", 9))
    assert (status, "changed" in errors) == (1, True)


def test_external_storage_that_changes_fails_too(binary, top):
    (top / "raw").write_bytes(b"\1" * (16 * LONG))
    with h5py.File(top / "c.h5", "w") as file:
        file.create_dataset("x", (16 * LONG,), "u1", external="raw")
    change = functools.partial(overwrite, top / "raw", 15 * LONG, b"\2")
    status, output, errors = cat_around(binary, top, ["c.h5/x"], change)
    assert (status, 2 in output, "changed" in errors) == (1, False, True)


def copy_around(binary, words, out, change):
    """Makes a change once `cp -r` has begun to fill a folder with the files of `rows`."""
    with subprocess.Popen([binary, "cp", "-r", *words], stderr=subprocess.PIPE, text=True) as cp:
        wait_until(lambda: any(len(folders) > 9 for _, folders, _ in os.walk(out)), 60)
        cp.send_signal(signal.SIGSTOP)
        try:
            os.waitid(os.P_PID, cp.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
            change()
        finally:
            cp.send_signal(signal.SIGCONT)
        errors = cp.stderr.read()
    return cp.returncode, errors


@pytest.mark.parametrize(
    ("source", "change"), [("a", replace), ("a", rewrite), ("a", remove), ("links", replace)]
)
def test_a_copy_of_a_file_that_changes_is_not_kept(binary, top, tmp_path, source, change):
    (out := tmp_path / "out").mkdir()
    words = [top / f"{source}.h5/.zarr", out / "copy"]
    status, errors = copy_around(binary, words, out, lambda: change(top / "a.h5"))
    assert (status, len(errors.splitlines()), os.listdir(out)) == (1, 1, []), errors
    assert "changed while it was being read" in errors


@pytest.mark.parametrize("source", ["a", "links"])
@pytest.mark.parametrize("change", ["chmod", "link", "rewrite"])
def test_a_copy_starts_over_if_only_the_ctime_changes(binary, top, tmp_path, source, change):
    path, before = top / "a.h5", (top / "a.h5").stat()
    times = (before.st_atime_ns, before.st_mtime_ns)
    changes = {
        "chmod": lambda: path.chmod(0o600),
        "link": lambda: os.link(path, tmp_path / "other"),
        "rewrite": lambda: (rewrite(path), os.utime(path, ns=times)),
    }
    (out := tmp_path / "out").mkdir()
    words = [top / f"{source}.h5/.zarr", out / "copy"]
    assert copy_around(binary, words, out, changes[change]) == (0, "")
    chunks = [chunk.read_bytes() for chunk in out.glob("copy/rows/c/*/0")]
    assert chunks == [bytes([1 + (change == "rewrite")] * 4)] * ROWS
    assert os.listdir(out) == ["copy"]


@pytest.mark.parametrize("added", [0, 9])
def test_an_ordinary_file_in_a_mount_is_compared_whole(mount, top, added):
    (path := top / "notes").write_bytes(bytes(3 * LONG))
    before = path.stat()
    with (mount(top) / "notes").open("rb") as stream:
        stream.read(2 * LONG)
        path.chmod(0o600)
        stream.read(1 << 20)
        overwrite(path, LONG + (1 << 20), b"\1")
        overwrite(path, 3 * LONG - 1, b"\1" * (1 + added))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        with fails_with(errno.ESTALE):
            stream.read()


def test_the_other_files_of_a_folder_are_still_copied(binary, top, tmp_path):
    with h5py.File(top / "a.h5", "w") as file:
        for number in range(ROWS):
            file[f"{number}/x"] = number
    (top / "links.h5").unlink()
    (out := tmp_path / "out").mkdir()
    status, errors = copy_around(binary, [top, out], out, lambda: replace(top / "a.h5"))
    assert (status, len(errors.splitlines())) == (1, 1), errors
    assert os.listdir(out / "top") == ["b.h5"]
    assert (out / "top/b.h5/x").read_bytes() == b"\1"


def test_a_swmr_writer_may_go_on(binary, top, tmp_path):
    (out := tmp_path / "out").mkdir()
    with h5py.File(top / "live.h5", "w", libver="latest") as writer:
        rows = writer.create_dataset(
            "rows", data=np.ones((ROWS, 4), "u1"), chunks=(1, 4), maxshape=(None, 4)
        )
        writer.swmr_mode = True

        def append():
            rows.resize(len(rows) + 1, 0)
            rows[-1] = 1
            rows.flush()

        words = [top / "live.h5/.zarr", out / "copy"]
        assert copy_around(binary, words, out, append) == (0, "")
        assert len(os.listdir(out / "copy/rows/c")) == ROWS
        paths = ["live.h5/rows@0,0", "b.h5/long", "live.h5/rows@0,0"]
        assert cat_around(binary, top, paths, append) == (0, b"\1" * (LONG + 2), "")


def test_a_folder_that_was_there_gets_no_part_of_a_store(binary, top, tmp_path):
    (out := tmp_path / "out").mkdir()
    words = [f"{top}/a.h5/.zarr/.", out]
    assert copy_around(binary, words, out, lambda: replace(top / "a.h5"))[0] == 1
    assert os.listdir(out) == []
