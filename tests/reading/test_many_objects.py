"""What is learnt ahead of a program, or kept after a file is closed, is never wrong."""

import errno
import os
import random

import h5py
import numpy as np
import pytest

from support import run, wait_until

COUNT = 3000


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """A group of datasets of many sizes, among other links, and the sizes by name."""
    path = tmp_path_factory.mktemp("wide") / "wide.h5"
    sizes = {}
    # So wide a type fills the room for answers, which then starts over.
    record = np.dtype([(f"column_with_a_long_name_{number}", "u1") for number in range(20)])
    with h5py.File(path, "w", libver="latest") as file:
        for number in range(COUNT):
            dtype = record if number % 3 == 0 else "f4"
            sizes[f"d{number}"] = file.create_dataset(f"d{number}", (number,), dtype).nbytes
            if number % 50 == 0:
                file.create_group(f"group{number}")
                file[f"soft{number}"] = h5py.SoftLink("d0")
    return path, sizes


@pytest.mark.parametrize("order", ["listed", "shuffled"])
def test_each_member_of_a_large_group_has_its_own_size(wide, mount, order):
    path, sizes = wide
    m = mount(path)
    names = [name for name in os.listdir(m) if name in sizes]
    if order == "shuffled":
        random.Random(0).shuffle(names)
    assert {name: (m / name).stat().st_size for name in names} == sizes


def test_an_edit_outdates_what_was_learnt_ahead(file, mount):
    for number in range(300):
        file.create_dataset(f"d{number:03}", (4,), "u1", maxshape=(None,))
    m = mount(file, "rw")
    run("ls", "-l", m)
    os.truncate(m / "d001", 9)
    sizes = [(m / f"d{number:03}").stat().st_size for number in [*range(300), 1]]
    assert sizes == [4, 9, *[4] * 298, 9]


def write_named(path, text):
    with h5py.File(path, "w") as file:
        # The text's place in the file differs with its length.
        file["padding"] = np.zeros(len(text))
        file["entry/name"] = np.bytes_(text)


def test_a_file_that_changed_while_it_was_closed_is_read_anew(tmp_path, mount):
    (tmp_path / "top").mkdir()
    names = {f"{number}.h5": f"sample {number}" for number in range(150)}
    for name, text in names.items():
        write_named(tmp_path / "top" / name, text)
    m = mount(tmp_path / "top")

    def read_all():
        return {name: (m / name / "entry/name").read_text() for name in names}

    assert read_all() == names
    for name in list(names)[::7]:
        names[name] += " after annealing"
        write_named(tmp_path / "top" / name, names[name])
    wait_until(lambda: read_all() == names, seconds=30)


def test_a_virtual_dataset_follows_its_sources_when_opened_anew(tmp_path, mount):
    with h5py.File(tmp_path / "part.h5", "w") as part:
        part.create_dataset("data", data=np.arange(2, dtype="u1"), maxshape=(None,))
    layout = h5py.VirtualLayout((2,), "u1", maxshape=(None,))
    source = h5py.VirtualSource("part.h5", "data", (2,), maxshape=(None,))
    layout[: h5py.h5s.UNLIMITED] = source[: h5py.h5s.UNLIMITED]
    with h5py.File(tmp_path / "whole.h5", "w") as whole:
        whole.create_virtual_dataset("data", layout)
    m = mount(tmp_path / "whole.h5")
    assert (m / "data").read_bytes() == b"\0\1"
    with h5py.File(tmp_path / "part.h5", "a") as part:
        part["data"].resize((5,))
    wait_until(lambda: (m / "data").stat().st_size == 5)


def test_many_slices_of_one_dataset_need_few_calls_to_a_worker(file, mount):
    file["d"] = range(2000)
    file["d@1999"] = [7, 8]
    m = mount(file)
    assert [(m / f"d@{index}").stat().st_size for index in range(2000)] == [8] * 1999 + [16]
    assert m.stats()["worker_calls"] < 200


@pytest.mark.parametrize("libver", ["earliest", "v108", "latest"])
def test_a_pass_over_small_files_needs_hardly_any_worker(tmp_path, mount, libver):
    (tmp_path / "top").mkdir()
    for number in range(200):
        with h5py.File(tmp_path / f"top/{number}.h5", "w", libver=libver) as file:
            entry = file.create_group("entry", track_order=number % 2 == 0)
            entry["name"] = f"sample {number}"
            values = np.arange(number + 1)
            storage = {"maxshape": (None,) if number % 3 else None, "compression": "gzip"}
            entry.create_dataset("d", data=values, chunks=(min(10, len(values)),), **storage)
            entry.update({f"link{n}": h5py.SoftLink("d") for n in range(number % 60)})
    m = mount(tmp_path / "top")
    for number in range(200):
        assert (m / f"{number}.h5/entry/name").read_text() == f"sample {number}"
        assert list(np.fromfile(m / f"{number}.h5/entry/d", int)) == list(range(number + 1))
    assert m.stats()["worker_calls"] < 10


def test_files_that_a_pass_has_left_hold_no_descriptor(tmp_path, mount):
    (tmp_path / "top").mkdir()
    for number in range(300):
        with h5py.File(tmp_path / f"top/{number}.h5", "w") as file:
            file["d"] = [number]
    m = mount(tmp_path / "top")
    for _ in range(2):
        assert [np.fromfile(m / f"{n}.h5/d", int)[0] for n in range(300)] == list(range(300))
    assert len(os.listdir(f"/proc/{m.pid}/fd")) < 100


def test_a_scan_of_files_that_need_a_worker_is_prefetched(tmp_path, mount):
    (top := tmp_path / "top").mkdir()
    for number in range(100):
        with h5py.File(top / f"{number:03}.h5", "w", fs_strategy="page") as file:
            file["entry/name"] = "same"
    m = mount(top, "threads=2")
    calls = []
    for number in range(34):
        calls.append(m.stats()["worker_calls"])
        assert (m / f"{number:03}.h5/entry/name").read_text() == "same"
    for_one_file = calls[11] - calls[10]
    assert for_one_file > 0
    wait_until(lambda: m.stats()["worker_calls"] > calls[-1] + 2 * for_one_file)


@pytest.mark.parametrize("storage", [{}, {"fs_strategy": "page"}], ids=["plain", "needs a worker"])
def test_working_ahead_of_a_pass_changes_none_of_its_answers(tmp_path, mount, storage):
    (top := tmp_path / "top").mkdir()
    expected = {}
    for number in range(200):
        name = f"{number:03}.h5"
        with h5py.File(top / name, "w", **storage) as file:
            file["other" if number == 90 else "entry/name"] = f"sample {number}"
        expected[name] = {90: errno.ENOENT, 100: errno.ENOTDIR, 110: errno.EIO}.get(
            number, f"sample {number}"
        )
    (top / "100.h5").write_text("not HDF5")
    os.truncate(top / "110.h5", 700)
    os.mkfifo(top / "120-pipe.h5")
    m = mount(top)

    def answer(name):
        try:
            return (m / name / "entry/name").read_text()
        except OSError as error:
            return error.errno

    assert os.listdir(m) == list(expected)
    for order in [list, reversed]:
        assert {name: answer(name) for name in order(expected)} == expected
    # A pass that stops may have prefetched files that it never came to.
    names = list(expected)
    assert [answer(name) for name in names[:60]] == [expected[name] for name in names[:60]]
    for name in names[60:80]:
        write_named(top / name, "changed")
    wait_until(lambda: {answer(name) for name in names[60:80]} == {"changed"})


def test_a_file_that_changes_after_a_pass_has_left_it_is_read_anew(tmp_path, mount):
    (top := tmp_path / "top").mkdir()
    for number in range(300):
        with h5py.File(top / f"{number}.h5", "w") as file:
            file["d"] = [number]
    m = mount(top)

    def values(number):
        return list(np.fromfile(m / f"{number}.h5/d", int))

    assert [values(number) for number in range(300)] == [[number] for number in range(300)]
    with h5py.File(top / "0.h5", "r+") as file:
        file["d"][0] = -1
    with h5py.File(top / "1.h5", "w") as file:
        file["other"], file["d"] = [5], [6, 7]
    (top / "3.h5").replace(top / "2.h5")
    wait_until(lambda: [values(0), values(1), values(2)] == [[-1], [6, 7], [3]])
    wait_until(lambda: not (m / "3.h5/d").exists())


# More than the kernel takes in one request, and enough for it to be allowed to keep them for long.
LONG_LISTING = 15_000


def write_long_listing(path, first, **storage):
    with h5py.File(path, "w", libver="latest") as file:
        for number in range(first, LONG_LISTING):
            file.create_dataset(f"d{number}", (first + number % 9 + 1,), "u1", **storage)


@pytest.mark.alone(reason="the change must show before the entries expire")
def test_a_change_shows_soon_after_a_long_listing(tmp_path, mount):
    write_long_listing(tmp_path / "data.h5", 0)
    write_long_listing(tmp_path / "next.h5", LONG_LISTING - 10)
    m = mount(tmp_path / "data.h5")
    sizes = {name: (m / name).stat().st_size for name in os.listdir(m)}
    assert sizes == {f"d{number}": number % 9 + 1 for number in range(LONG_LISTING)}
    assert m.stats()["worker_calls"] < 10
    (tmp_path / "next.h5").replace(tmp_path / "data.h5")
    # Well within the time for which the kernel may keep the entries.
    wait_until(lambda: not any((m / f"d{n}").exists() for n in range(0, 14_000, 99)), seconds=4)
    wait_until(lambda: (m / "d14999").stat().st_size == 14_990 + 14_999 % 9 + 1, seconds=4)


def test_a_listing_leaves_out_the_attributes_that_would_need_a_worker(tmp_path, mount):
    # Only libhdf5 reads the chunk index of a dataset that can grow up to a limit.
    write_long_listing(tmp_path / "data.h5", 0, chunks=(1,), maxshape=(100,))
    with h5py.File(tmp_path / "data.h5", "a") as file:
        for number in range(20):
            file.create_group(f"größe{number}")
            file[f"link{number}"] = h5py.SoftLink("d0")
        names = set(file)
    m = mount(tmp_path / "data.h5")
    entries = list(os.scandir(m))
    assert m.stats()["inodes"] < LONG_LISTING / 2
    assert sorted(entry.name for entry in entries) == sorted(names)
    for entry in entries[::50] + [entry for entry in entries if entry.name[0] != "d"]:
        kind = entry.is_dir(follow_symlinks=False), entry.is_symlink()
        assert kind == (entry.name[0] == "g", entry.name[0] == "l")
        assert entry.inode() == os.lstat(entry).st_ino


def test_a_long_list_of_links_or_attributes_is_whole(h5fs, tmp_path):
    """Their names lie in no order in a heap that outgrows the library's usual cache."""
    names = [f"{number:0200}" for number in range(20_000)]
    with h5py.File(tmp_path / "data.h5", "w", libver="latest") as file:
        file["x"] = 1
        for name in names:
            file.id.links.create_hard(name.encode(), file.id, b"x")
        file["x"].attrs.update(dict.fromkeys(names[:1500], 1))
    done = h5fs("cat", tmp_path / "data.h5/.index.fields/path")
    assert (done.returncode, done.stderr) == (0, "")
    attributes = [f"{names[0]}.attrs/{name}" for name in names[:1500]]
    assert done.stdout.split() == [".", names[0], *attributes, *names[1:], "x"]
