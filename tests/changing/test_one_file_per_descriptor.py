"""An open file never gives bytes of two HDF5 files, however the second took the first's place."""

import contextlib
import errno
import mmap
import os
import shutil
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest

from support import eventually, fails_with, pread, wait_until

FRAME = 1 << 16


def write_frames(path, value, count):
    """Frames that differ from other files' only in their middles."""
    frames = np.zeros((count, FRAME), "u1")
    frames[:, 1000:-1000] = value
    with h5py.File(path, "w") as file:
        file["x"] = frames
        file["value"] = str(value)


def replace(m, path, how, count):
    if how == "rewritten":
        write_frames(path, 2, count)
    else:
        write_frames(other := path.with_name("next.h5"), 2, count)
        shutil.copyfile(other, path) if how == "copied over" else other.rename(path)
    wait_for_value(m, "2")


def wait_for_value(m, value):
    def caught_up():
        with contextlib.suppress(OSError):
            return (m / "value").read_text() == value

    wait_until(caught_up)


# Small files go through the kernel's page cache, and large ones bypass it.
@pytest.mark.parametrize("count", [64, 400], ids=["cached", "direct"])
@pytest.mark.parametrize("how", ["renamed over", "copied over", "rewritten"])
@pytest.mark.parametrize("order", ["in order", "backwards"])
def test_a_reader_gets_the_old_file_or_an_error(tmp_path, mount, count, how, order):
    write_frames(path := tmp_path / "data.h5", 1, count)
    m = mount(path)
    numbers = list(range(count)) if order == "in order" else list(range(count - 1, 0, -1))
    with open(m / "x", "rb", 0) as stream:
        assert max(os.pread(stream.fileno(), FRAME, numbers[0] * FRAME)) == 1
        replace(m, path, how, count)
        # Whoever opens it now gets the new file, and must not leave its pages to the old reader.
        assert (m / "x").read_bytes().count(2) == count * (FRAME - 2000)
        with fails_with(errno.ESTALE):
            for number in numbers[1:]:
                assert max(os.pread(stream.fileno(), FRAME, number * FRAME)) == 1


def test_starting_again_does_not_lead_into_a_file_that_was_renamed_over(tmp_path, mount):
    write_frames(path := tmp_path / "data.h5", 1, 400)
    m = mount(path)
    with open(m / "x", "rb", 0) as stream:
        stream.read(FRAME)
        replace(m, path, "renamed over", 400)
        with fails_with(errno.ESTALE):
            os.pread(stream.fileno(), FRAME, 0)


@pytest.mark.parametrize("count", [64, 400], ids=["cached", "direct"])
def test_a_reader_goes_on_after_a_change_to_something_else(tmp_path, mount, count):
    write_frames(path := tmp_path / "data.h5", 1, count)
    m = mount(path)
    with open(m / "x", "rb", 0) as stream:
        first = stream.read(3 * FRAME)
        with h5py.File(path, "r+") as writer:
            writer["value"][()] = "3"
        wait_for_value(m, "3")
        assert (first + stream.read()).count(1) == count * (FRAME - 2000)


@pytest.mark.parametrize("swmr", [False, True])
def test_a_follower_gets_no_zeros_from_the_last_page(tmp_path, mount, swmr):
    """Each time another reader has just put the last, partial page into the page cache."""
    path = tmp_path / "data.h5"
    with contextlib.ExitStack() as stack:
        writer = stack.enter_context(h5py.File(path, "w", libver="latest"))
        writer.create_dataset("x", data=np.ones(100, "u1"), maxshape=(None,), chunks=(4096,))
        if swmr:
            writer.swmr_mode = True
        else:
            writer.close()
        m = mount(path)
        stream = stack.enter_context(open(m / "x", "rb", 0))
        seen = b""
        for size in range(200, 600, 100):
            with contextlib.nullcontext(writer) if swmr else h5py.File(path, "r+") as file:
                file["x"].resize((size,))
                file["x"][size - 100 :] = 1
                file.flush()

            def has_grown(size=size):
                nonlocal seen
                with contextlib.suppress(OSError):
                    (m / "x").read_bytes()
                seen += stream.read()
                return len(seen) == size

            wait_until(has_grown)
        assert seen == b"\1" * 500


def store(path, value, length):
    """Overwrites the file in place, with no lock."""
    with h5py.File(draft := path.with_name("draft.h5"), "w") as file:
        file["x"] = np.full(length, value, "u1")
        file["value"] = str(value)
    shutil.copyfile(draft, path)


def sent(descriptor):
    with tempfile.TemporaryFile() as copy:
        while os.sendfile(copy.fileno(), descriptor, None, 1 << 20):
            pass
        copy.seek(0)
        return copy.read()


READS = {
    "read": lambda descriptor: os.read(descriptor, 1 << 20),
    "by size": lambda descriptor: os.read(descriptor, os.fstat(descriptor).st_size),
    "sendfile": sent,
    "mmap": lambda descriptor: mmap.mmap(descriptor, 0, prot=mmap.PROT_READ)[:],
}


@pytest.mark.parametrize("way", READS)
@pytest.mark.parametrize(("suffix", "text"), [("", b"%c"), (".tsv", b"%d\n")], ids=["raw", "text"])
def test_what_is_opened_just_after_a_change_is_the_new_version(tmp_path, mount, way, suffix, text):
    store(path := tmp_path / "data.h5", 0, 1)
    m = mount(path)
    for value, length in enumerate([10_000, 30_000, 30_000, 5000, 100], 1):
        store(path, value, length)
        descriptor = os.open(m / f"x{suffix}", os.O_RDONLY)
        try:
            assert READS[way](descriptor) == text % value * length
        finally:
            os.close(descriptor)


@pytest.mark.parametrize("length", [1000, 1 << 20, 17 << 20], ids=["tiny", "cached", "direct"])
@pytest.mark.parametrize("factor", [0.01, 1, 1.5], ids=["shrunk", "same size", "grown"])
@pytest.mark.parametrize("start", [0, 0.5], ids=["head first", "end first"])
def test_a_reader_cannot_go_on_in_another_version(tmp_path, mount, length, factor, start):
    store(path := tmp_path / "data.h5", 1, length)
    m = mount(path)
    with open(m / "x", "rb", 0) as stream:
        half = length // 2
        assert os.pread(stream.fileno(), half, int(start * length)) == b"\1" * half
        store(path, 2, int(length * factor))
        wait_for_value(m, "2")
        eventually(lambda: (m / "x").stat().st_size, int(length * factor))
        assert (m / "x").read_bytes() == b"\2" * int(length * factor)
        try:
            assert os.pread(stream.fileno(), half, half - int(start * length)) == b"\1" * half
        except OSError as error:
            assert error.errno == errno.ESTALE


def test_a_reader_that_knows_only_the_size_gets_no_longer_version(tmp_path, mount):
    store(path := tmp_path / "data.h5", 1, 10_000)
    m = mount(path)
    with open(m / "x", "rb", 0) as stream:
        size = os.fstat(stream.fileno()).st_size
        store(path, 2, 20_000)
        wait_for_value(m, "2")
        with fails_with(errno.ESTALE):
            stream.read(size)


def test_those_who_open_together_after_a_change_get_no_old_pages(tmp_path, mount):
    def last_byte(_):
        barrier.wait()
        return pread(m / "x", (12 << 20) - 1, 1)

    store(path := tmp_path / "data.h5", 1, 12 << 20)
    m, barrier = mount(path), threading.Barrier(8)
    with ThreadPoolExecutor(8) as pool:
        for value in range(2, 8):
            (m / "x").read_bytes()
            store(path, value, 12 << 20)
            assert set(pool.map(last_byte, range(8))) == {bytes([value])}


def test_a_view_is_finished_as_it_began_while_a_swmr_writer_adds_to_it(tmp_path, mount):
    with h5py.File(path := tmp_path / "data.h5", "w", libver="latest") as writer:
        x = writer.create_dataset("x", data=np.arange(1000), maxshape=(None,))
        writer.swmr_mode = True
        m = mount(path)
        whole = (m / "x.npy").read_bytes()
        with open(m / "x.npy", "rb", 0) as stream:
            start = stream.read(200)
            os.pread(stream.fileno(), 8, 4000)
            x.resize((2000,))
            x.flush()
            eventually(lambda: (m / "x").stat().st_size, 16000)
            assert start + stream.read() == whole


def test_a_view_does_not_mix_two_versions_of_a_file_that_it_links_to(file, mount, tmp_path):
    store(path := tmp_path / "linked.h5", 1, 500_000)
    file["data/s"] = h5py.ExternalLink("linked.h5", "x")
    file["data"].attrs.update(NX_class="NXdata", signal="s")
    file["value"] = h5py.ExternalLink("linked.h5", "value")
    m = mount(file)
    with open(m / "data.decoded.npy", "rb", 0) as stream:
        stream.read(1000)
        store(path, 2, 500_000)
        wait_for_value(m, "2")
        with fails_with(errno.ESTALE):
            stream.read()


def test_an_ordinary_file_in_a_folder_keeps_its_size_when_another_takes_its_name(tmp_path, mount):
    (tmp_path / "log").write_text("the old log")
    m = mount(tmp_path)
    with open(m / "log", "rb", 0) as stream:
        (tmp_path / "log").rename(tmp_path / "log.1")
        (tmp_path / "log").write_text("new")
        with open(m / "log", "rb", 0) as new:
            assert READS["by size"](new.fileno()) == b"new"
        assert READS["by size"](stream.fileno()) == b"the old log"


@pytest.mark.parametrize("access", ["ro", "rw"])
def test_a_file_that_shrinks_does_not_end_a_sendfile_early(tmp_path, mount, access):
    store(path := tmp_path / "data.h5", 1, 1 << 20)
    m = mount(tmp_path, access) / "data.h5"
    with open(m / "x", "rb", 0) as stream, tempfile.TemporaryFile() as copy:
        os.sendfile(copy.fileno(), stream.fileno(), None, 50_000)
        store(path, 2, 1000)
        wait_for_value(m, "2")
        eventually(lambda: (m / "x").stat().st_size, 1000)
        with fails_with(errno.ESTALE):
            sent(stream.fileno())


@pytest.mark.parametrize("length", [1 << 20, 2 << 20, 3 << 20])
def test_an_ordinary_file_may_grow_under_a_reader_but_not_be_rewritten(tmp_path, mount, length):
    (path := tmp_path / "log").write_bytes(b"a" * (1 << 20))
    with open(mount(tmp_path) / "log", "rb", buffering=0) as reader:
        assert reader.read(4) == b"aaaa"
        with path.open("ab") as writer:
            writer.write(b"b" * (1 << 20))
        eventually(lambda: os.pread(reader.fileno(), 2, 3 << 19), b"bb")
        path.write_bytes(b"c" * length)
        with fails_with(errno.ESTALE):
            reader.readall()
