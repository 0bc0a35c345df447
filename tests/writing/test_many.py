"""Many small edits: what they cost, by counts and sizes, and failures among them."""

import errno
import os
import shutil

import h5py
import netCDF4
import numpy as np
import pytest

from support import fails_with
from support.arrays import ramp
from support.editing import append, kill, noise, reopened, set_xattr, shell, writable

COUNT = 300


def cost(m, work):
    """The calls to workers and the flushes that `work` takes."""
    before = m.stats()
    work()
    after = m.stats()
    return [after[name] - before[name] for name in ["worker_calls", "flushes"]]


def fail_inside_libhdf5(m):
    """In the oldest format, this attribute is too large, so the file has to be rolled back."""
    reopens = m.stats()["reopens"]
    with fails_with(errno.E2BIG):
        set_xattr(m / "x", "huge", "[" + "0," * 19_999 + "0]")
    assert m.stats()["reopens"] > reopens


@pytest.mark.parametrize(
    ("edit", "most_calls"),
    [
        (lambda m, n: set_xattr(m / "d", f"a{n}", "1"), 3),
        (lambda m, n: (m / f"d/g{n}").mkdir(), 2),
        (lambda m, n: (m / f"d/f{n}").write_bytes(b"text"), 6),
        (lambda m, n: (m / f"full/f{n}").unlink(), 5),
    ],
    ids=["setxattr", "mkdir", "create", "unlink"],
)
def test_small_edits_share_their_flushes(tmp_path, mount, edit, most_calls):
    with h5py.File(tmp_path / "data.h5", "w", track_order=True) as file:
        file.update({f"full/f{n}": [n] for n in range(COUNT)})
    m = mount(tmp_path / "data.h5", "rw")
    (m / "d").mkdir()
    calls, flushes = cost(m, lambda: [edit(m, n) for n in range(COUNT)])
    # Commits flush too, every few seconds.
    assert flushes < COUNT / 2
    assert calls < COUNT * most_calls


def test_a_failed_change_keeps_the_edits_that_had_no_flush(file, mount):
    file.update({name: ramp(4) for name in ["x", "gone", "held", "moved", "g/inner"]})
    file["x"].attrs.update(old=1, changed=1)
    m = writable(mount, file)
    with open(m / "held", "rb", 0) as held:
        for n in range(20):
            set_xattr(m / "x", f"a{n}", str(n))
        set_xattr(m / "x", "changed", "2")
        os.removexattr(m / "x", "user.old")
        shell("rm -r gone held g; mv moved renamed", m)
        os.setxattr(held.fileno(), "user.late", b"1")
        fail_inside_libhdf5(m)
        assert held.read() == ramp(4).tobytes()
    assert sorted(os.listdir(m)) == ["renamed", "x"]
    set_xattr(m / "renamed", "after", "3")
    fail_inside_libhdf5(m)
    with reopened(m) as after:
        assert sorted(after) == ["renamed", "x"]
        assert dict(after["x"].attrs) == {"changed": 2, **{f"a{n}": n for n in range(20)}}
        assert dict(after["renamed"].attrs) == {"after": 3}


def test_a_failed_change_keeps_the_entries_of_new_groups(file, mount):
    file["x"] = ramp(4)
    m = writable(mount, file)
    shell("mkdir -p a/b/c; echo one > a/f; ln -s f a/soft; ln a/f a/hard; mv a/f a/b/f", m)
    fail_inside_libhdf5(m)
    shell("mkdir a/d; echo two > a/d/f; mv a/hard a/d/hard", m)
    names = ["a/b/f", "a/d/f", "a/d/hard"]
    assert [(m / name).read_text() for name in names] == ["one\n", "two\n", "one\n"]
    with reopened(m) as after:
        assert [after[name][...].tobytes() for name in names] == [b"one\n", b"two\n", b"one\n"]
        assert sorted(after["a"]) == ["b", "d", "soft"]


def test_a_kill_among_small_edits_leaves_the_first_of_them(tmp_path, mount):
    m = mount(tmp_path / "new.h5", "create")
    for n in range(40):
        (m / f"g{n:02}").mkdir()
        set_xattr(m, f"a{n:02}", "1")
        if n == 19:
            shell("sync .", m)
    kill(m)
    with h5py.File(tmp_path / "new.h5") as after:
        groups, attributes = len(after), len(after.attrs)
        assert groups >= 20 and groups - attributes in (0, 1)
        assert list(after) == [f"g{n:02}" for n in range(groups)]


def test_small_files_take_little_more_than_their_bytes(tmp_path, mount):
    m = mount(tmp_path / "new.nc", "create")
    contents = {f"f{n}": noise(400, n) for n in range(COUNT)}
    contents.update(large=noise(100_000), zeros=bytes(20_000) + b"end" + bytes(9))
    for name, content in contents.items():
        (m / name).write_bytes(content)
    m.unmount()
    assert (tmp_path / "new.nc").stat().st_size < 150_000 + COUNT * 1500
    with h5py.File(tmp_path / "new.nc", libver=("earliest", "v108")) as after:
        assert {name: after[name][...].tobytes() for name in after} == contents


def test_netcdf_reads_a_plain_file(tmp_path, mount):
    m = mount(tmp_path / "new.nc", "create")
    (m / "notes").write_bytes(b"text")
    m.unmount()
    with netCDF4.Dataset(tmp_path / "new.nc") as after:
        assert np.asarray(after["notes"][:]).tobytes() == b"text"


def test_appending_a_line_neither_reads_nor_rewrites_the_others(file, mount, tmp_path):
    lines = [f"line {n}" for n in range(100_000)]
    file.create_dataset("log", data=lines, maxshape=(None,), chunks=(1024,))
    m = writable(mount, file)
    stored, size = m.source.stat().st_size, (m / "log").stat().st_size
    reading, _ = cost(m, lambda: shell("echo 'a\\b' >> log; stat log", m))
    appending, _ = cost(m, lambda: shell("for n in 1 2 3 4 5 6 7 8; do echo $n >> log; done", m))
    assert appending < 4 * reading
    assert (m / "log").stat().st_size == size + len("a\\\\b\n") + 16
    shutil.copyfile(m / "log", tmp_path / "copy")
    assert (tmp_path / "copy").stat().st_size == (m / "log").stat().st_size
    with reopened(m) as after:
        assert after["log"].asstr()[...].tolist() == [*lines, "a\\b", *"12345678"]
    assert m.source.stat().st_size < stored + 100_000


def test_appenders_keep_each_others_lines_and_may_read_and_truncate(file, mount):
    file.create_dataset("log", data=["a"], maxshape=(None,))
    m = writable(mount, file)
    with open(m / "log", "ab", 0) as first:
        first.write(b"c")
        append(m / "log", b"b\n")
        os.fsync(first.fileno())
        first.write(b"c\n")
    with open(m / "log", "a+b", 0) as both:
        both.write(b"d\n")
        assert os.pread(both.fileno(), 99, 0) == b"a\nb\ncc\nd\n"
    with open(m / "log", "ab", 0) as cutting:
        cutting.write(b"eee\n")
        cutting.truncate(len(b"a\nb\ncc\nd\ne"))
    with reopened(m) as after:
        assert after["log"].asstr()[...].tolist() == ["a", "b", "cc", "d", "e"]
