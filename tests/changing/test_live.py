"""Files that another program changes while they are mounted. That program is h5py, here."""

import contextlib
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest

from support import eventually, xattr

SIZE = 8 << 20


def write_letters(path, order):
    """Datasets `a` and `z`, each full of its own letter. The order decides their addresses."""
    with h5py.File(path, "w") as file:
        for letter in order:
            file.create_dataset(letter, data=np.full(SIZE, ord(letter), "u1"), chunks=(SIZE // 32,))


def test_edits_in_place_appear(file, mount, tmp_path):
    file.create_dataset("x", data=np.uint8([1, 2]), maxshape=(None,), compression="gzip")
    file["x"].attrs["state"] = "old"
    file["doomed"] = 1
    m = mount(file)
    assert ((m / "x").read_bytes(), xattr(m / "x", "state")) == (b"\1\2", "old")
    assert (m / "doomed").exists()
    assert not (m / "new").exists()
    with h5py.File(tmp_path / "data.h5", "r+") as writer:
        writer["x"].resize((3,))
        writer["x"][...] = [7, 8, 9]
        writer["x"].attrs["state"] = "new"
        writer["new"] = "text"
        del writer["doomed"]
    eventually((m / "x").read_bytes, b"\7\10\11")
    eventually(lambda: xattr(m / "x", "state"), "new")
    eventually(lambda: sorted(os.listdir(m)), ["new", "x"])
    eventually((m / "new").read_text, "text")
    eventually((m / "doomed").exists, False)


def test_a_change_that_keeps_every_size_appears_to_an_open_file(file, mount, tmp_path):
    file["x"] = np.uint8([1, 2])
    with (mount(file) / "x").open("rb", buffering=0) as stream:
        assert stream.read() == b"\1\2"
        with h5py.File(tmp_path / "data.h5", "r+") as writer:
            writer["x"][0] = 9
        eventually(lambda: os.pread(stream.fileno(), 2, 0), b"\11\2")


@pytest.mark.parametrize("how", ["rewritten", "renamed over", "removed first"])
def test_a_working_directory_outlives_a_new_file(sample, mount, how):
    m = mount(sample)
    folder = os.open(m / "group", os.O_RDONLY)
    try:
        assert os.listdir(folder) == ["numbers"]
        if how == "removed first":
            sample.unlink()
        new = sample.with_name("new.h5") if how == "renamed over" else sample
        with h5py.File(new, "w") as writer:
            writer["greeting/now"] = "a group"
            writer["group/other"] = 1
        new.rename(sample)
        eventually(lambda: os.listdir(folder), ["other"])
        eventually((m / "greeting/now").read_text, "a group")
    finally:
        os.close(folder)


def test_a_linked_file_is_followed_too(file, mount, sample):
    file["link"] = h5py.ExternalLink(sample.name, "/greeting")
    m = mount(file)
    assert (m / "link").read_text() == "hello"
    with h5py.File(sample, "w") as writer:
        writer["padding"] = np.zeros(1000)
        writer["greeting"] = "good evening"
    eventually((m / "link").read_text, "good evening")


def test_a_virtual_source_that_arrives_later_is_read(file, mount, tmp_path):
    layout = h5py.VirtualLayout((2,), "u1")
    layout[...] = h5py.VirtualSource("late.h5", "x", (2,))
    file.create_virtual_dataset("v", layout)
    m = mount(file)
    with pytest.raises(OSError):
        (m / "v").read_bytes()
    with h5py.File(tmp_path / "late.h5", "w") as writer:
        writer["x"] = np.uint8([1, 2])
    eventually((m / "v").read_bytes, b"\1\2")


def test_an_open_file_never_gets_another_datasets_bytes(tmp_path, mount):
    path = tmp_path / "data.h5"
    write_letters(path, "az")
    m = mount(path, "cache=1M")
    with (m / "a").open("rb", buffering=0) as stream:
        assert stream.read(4096) == b"a" * 4096
        write_letters(path, "za")
        with contextlib.suppress(OSError):
            assert os.pread(stream.fileno(), 4096, SIZE - 4096) == b"a" * 4096
    eventually((m / "a").read_bytes, b"a" * SIZE)


def test_truncation_in_the_middle_of_a_read_fails_it(tmp_path, mount):
    path = tmp_path / "data.h5"
    write_letters(path, "az")
    m = mount(path, "cache=1M")
    with (m / "a").open("rb", buffering=0) as stream:
        assert stream.read(4096) == b"a" * 4096
        os.truncate(path, SIZE // 4)
        with pytest.raises(OSError):
            os.pread(stream.fileno(), 4096, SIZE - 4096)
    write_letters(path, "za")
    eventually((m / "a").read_bytes, b"a" * SIZE)


def test_the_mount_survives_a_writer_that_keeps_starting_over(tmp_path, mount):
    path = tmp_path / "data.h5"
    write_letters(path, "az")
    m = mount(path, "cache=1M")
    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(lambda: [write_letters(path, order) for order in ["za", "az"] * 10])
        while not writer.done():
            with contextlib.suppress(OSError):
                assert (m / "a").read_bytes().count(b"z") == 0
        writer.result()
    eventually((m / "a").read_bytes, b"a" * SIZE)
    assert m.stats()["pid"] == m.pid


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_tail_follows_a_swmr_writer(tmp_path, mount, compression):
    path, seen = tmp_path / "data.h5", tmp_path / "seen"
    with h5py.File(path, "w", libver="latest") as writer, seen.open("wb") as output:
        storage = {"maxshape": (None,), "chunks": (16,), "compression": compression}
        log = writer.create_dataset("log", (0,), "u1", **storage)
        writer.swmr_mode = True
        command = ["tail", "-f", "-s", "0.05", "-c", "+1", mount(path) / "log"]
        with subprocess.Popen(command, stdout=output) as tail:
            try:
                text = b""
                for number in range(4):
                    text += b"reading %d\n" % number
                    log.resize((len(text),))
                    log[...] = np.frombuffer(text, "u1")
                    log.flush()
                    eventually(seen.read_bytes, text)
            finally:
                tail.kill()


@pytest.mark.parametrize("swmr", [False, True])
def test_a_file_left_flagged_by_a_crash_mounts_with_a_warning(tmp_path, mount, swmr):
    crashed = tmp_path / "left.h5"
    with h5py.File(tmp_path / "data.h5", "w", libver="latest") as writer:
        writer.create_dataset("x", data=np.uint8([1, 2]), compression="gzip")
        if swmr:
            writer.swmr_mode = True
        writer.flush()
        shutil.copyfile(writer.filename, crashed)
    with pytest.raises(OSError, match="open for write"):
        h5py.File(crashed)
    before = crashed.read_bytes()
    m = mount(crashed)
    assert (m / "x").read_bytes() == b"\1\2"
    # A crashed SWMR writer cannot be told from one that is at work, which needs no warning.
    assert swmr or "open for writ" in m.log()
    assert crashed.read_bytes() == before


def test_a_file_opened_just_after_a_change_is_not_cut_to_its_old_size(tmp_path, mount):
    path = tmp_path / "data.h5"
    with h5py.File(path, "w") as file:
        file["x"] = np.full(100, 1, "u1")
    m = mount(path)
    for size in range(2, 8):
        with h5py.File(tmp_path / "next.h5", "w") as file:
            file["x"] = np.full(100 * size, size, "u1")
        os.replace(tmp_path / "next.h5", path)
        while (values := np.fromfile(m / "x", "u1"))[0] != size:
            assert len(values) == 100 * (size - 1)
        assert len(values) == 100 * size
