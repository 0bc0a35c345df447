"""Files that another program is writing, or creates at the same time."""

import contextlib
import errno
import os
import shutil
import stat
import subprocess
import sys

import h5py
import numpy as np
import pytest

from support import assert_refused, eventually

WRITER = """
import h5py, sys
with h5py.File(sys.argv[1], "r+", locking=sys.argv[2] == "True") as file:
    file["x"][...] = 7
    print(flush=True)
    sys.stdin.read()
"""


def make(path, libver="earliest"):
    with h5py.File(path, "w", libver=libver) as file:
        file.create_dataset("x", (4,), "u1", chunks=(2,))
    return path


@contextlib.contextmanager
def writer(path, locking=True):
    """A process that has set `x` to sevens, which are not on the disk until it ends."""
    command = [sys.executable, "-c", WRITER, path, str(locking)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield process


def error_of(look):
    try:
        look()
    except OSError as error:
        return error.errno


@pytest.mark.parametrize(
    ("libver", "locking"), [("earliest", True), ("latest", True), ("earliest", False)]
)
def test_commands_refuse_a_file_that_is_being_written(tmp_path, h5fs, point, libver, locking):
    path = make(tmp_path / "data.h5", libver)
    with writer(path, locking):
        for command in [("cat", path / "x"), ("repack", path, tmp_path / "out.h5"), (path, point)]:
            assert_refused(h5fs(*command), "writing it without SWMR", "-o peek")
        unlocked = {"HDF5_USE_FILE_LOCKING": "FALSE"}
        assert_refused(h5fs("cat", path / "x", env=unlocked), "-o peek")
        assert h5fs("diff", path, make(tmp_path / "other.h5")).returncode == 2
        assert h5fs("cat", "-o", "peek", path / "x").stdout == "\0" * 4
        assert h5fs("repack", "-o", "peek", path, tmp_path / "out.h5").returncode == 0
    assert h5fs("cat", path / "x").stdout == "\7" * 4


@pytest.mark.parametrize("way", ["data.h5", "folder", "link", "virtual"])
def test_a_mount_is_busy_from_a_writers_arrival_until_it_leaves(file, mount, tmp_path, way):
    path = make(tmp_path / "source.h5")
    layout = h5py.VirtualLayout((4,), "u1")
    layout[...] = h5py.VirtualSource("source.h5", "x", (4,))
    file.create_virtual_dataset("virtual", layout)
    file["link"] = h5py.ExternalLink("source.h5", "x")
    file["own"] = "fine"
    if way in file:
        m = mount(file, "missing=fill")
        x = m / way
    else:
        x = mount(tmp_path) / "source.h5/x" if way == "folder" else mount(path) / "x"
    assert x.read_bytes() == bytes(4)
    with writer(path):
        eventually(lambda: error_of(x.read_bytes), errno.EBUSY)
        if x.name != "x":
            assert sorted(os.listdir(m)) == ["link", "own", "virtual"]
            assert (m / "own").read_text() == "fine"
    eventually(x.read_bytes, b"\7" * 4)
    with writer(path) as process:
        eventually(lambda: error_of(x.read_bytes), errno.EBUSY)
        process.kill()
    eventually(x.read_bytes, b"\7" * 4)


def test_the_commits_of_a_writable_mount_can_be_read_beside_it(sample, mount, h5fs):
    (mount(sample, "rw", "sync") / "note").write_text("committed")
    assert h5fs("cat", sample / "note").stdout == "committed"


@pytest.mark.parametrize("how", ["renamed", "renamed over", "removed"])
def test_in_a_writable_folder_a_name_means_the_file_that_has_it_now(tmp_path, mount, how):
    (tmp_path / "folder").mkdir()
    path, old = make(tmp_path / "folder/a.h5"), tmp_path / "folder/old.h5"
    m = mount(path.parent, "rw", "sync")
    (m / "a.h5/first").mkdir()
    if how != "renamed over":
        path.rename(old) if how == "renamed" else path.unlink()
    make(tmp_path / "new.h5").rename(path)
    (m / "a.h5/second").mkdir()
    assert sorted(os.listdir(m / "a.h5")) == ["second", "x"]
    if how == "renamed":
        (m / "old.h5/third").mkdir()
        assert sorted(os.listdir(m / "old.h5")) == ["first", "third", "x"]


@pytest.mark.parametrize("is_empty", [False, True])
@pytest.mark.parametrize("command", ["import", "repack"])
def test_of_several_that_create_a_file_each_one_that_succeeds_is_in_it(
    tmp_path, binary, is_empty, command
):
    np.save(tmp_path / "in.npy", np.arange(300_000))
    for name in "abc":
        with h5py.File(tmp_path / f"{name}.h5", "w") as file:
            file[name] = np.arange(300_000)
    if is_empty:
        (tmp_path / "out.h5").touch()

    def start(name):
        paths = ["in.npy", f"out.h5/{name}"] if command == "import" else [f"{name}.h5", "out.h5"]
        return subprocess.Popen([binary, command, *paths], cwd=tmp_path, stderr=subprocess.DEVNULL)

    started = {name: start(name) for name in "abc"}
    done = {name for name, process in started.items() if process.wait() == 0}
    with h5py.File(tmp_path / "out.h5") as file:
        assert done == set(file)
    assert not list(tmp_path.glob(".h5fs*"))


def test_an_empty_file_that_is_being_filled_is_not_created_over(tmp_path, h5fs, point):
    (path := tmp_path / "new.h5").touch()
    with subprocess.Popen(
        ["flock", path, "cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        holder.stdin.write(b"\n")
        holder.stdin.flush()
        holder.stdout.readline()
        assert_refused(h5fs("-o", "create", path, point), "locked")
    assert path.stat().st_size == 0


@pytest.mark.parametrize(("private", "mode"), [(0o600, 0o600), (0o640, 0o640), (0o444, 0o644)])
def test_a_new_file_is_no_more_readable_than_its_sources(sample, tmp_path, h5fs, private, mode):
    (tmp_path / "tree").mkdir()
    np.save(source := tmp_path / "tree/x.npy", [1])
    shutil.copyfile(sample, tmp_path / "replaced.h5")
    (tmp_path / "replaced.h5").chmod(0o644)
    (tmp_path / "links").mkdir()
    (tmp_path / "links/x.npy").symlink_to(source)
    source.chmod(private)
    sample.chmod(private)
    for out, command in {
        "file.h5": ["import", source, "file.h5/x"],
        "folder.h5": ["import", "tree", "folder.h5/x"],
        "links.h5": ["import", "links", "links.h5/x"],
        "stdin.h5": ["import", "--format", "npy", "-", "stdin.h5/x"],
        "replaced.h5": ["repack", "--replace", sample, "replaced.h5"],
    }.items():
        with source.open() as stdin:
            assert h5fs(*command, cwd=tmp_path, umask=0o022, stdin=stdin).returncode == 0
        assert stat.S_IMODE((tmp_path / out).stat().st_mode) == mode, out
