"""Bulk reads: the tools that do them, the chunk cache, and readers side by side."""

import filecmp
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import h5py
import numpy as np
import pytest

from support import pread, run, wait_until
from support.arrays import assert_holds, ramp

VALUES = ramp(64, 250, 260)
FRAME = VALUES[0].nbytes


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    path = tmp_path_factory.mktemp("stack") / "stack.h5"
    gzip = {"shuffle": True, "compression": "gzip", "compression_opts": 1}
    with h5py.File(path, "w") as file:
        file["contiguous"] = VALUES
        file.create_dataset("frames", data=VALUES, chunks=(1, 250, 260), **gzip)
        file.create_dataset("pencils", data=VALUES, chunks=(64, 25, 26), **gzip)
    return path


@pytest.mark.parametrize("name", ["contiguous", "frames", "pencils"])
def test_numpy_and_coreutils_read_the_same_bytes(stack, mount, tmp_path, name):
    path = mount(stack) / name
    mapped = np.memmap(path, VALUES.dtype, "r", shape=VALUES.shape)
    np.testing.assert_array_equal(mapped[::7, 3], VALUES[::7, 3])
    del mapped
    assert np.array_equal(np.fromfile(path, VALUES.dtype), VALUES.ravel())
    run("dd", f"if={path}", f"of={tmp_path / 'part'}", "bs=4099", "skip=1000", "count=50")
    assert (tmp_path / "part").read_bytes() == VALUES.tobytes()[4099 * 1000 : 4099 * 1050]
    run("cp", path, tmp_path / "copy")
    VALUES.tofile(tmp_path / "expected")
    assert filecmp.cmp(tmp_path / "copy", tmp_path / "expected", shallow=False)


def test_a_read_past_the_end_is_empty(stack, mount):
    assert pread(mount(stack) / "frames", VALUES.nbytes + 1, 10) == b""


def test_mounting_and_listing_decode_nothing(stack, mount):
    m = mount(stack)
    run("ls", "-l", m)
    assert m.stats()["chunks_decoded"] == 0


def test_a_random_read_decodes_only_its_chunk(stack, mount):
    m = mount(stack)
    assert pread(m / "frames", 30 * FRAME + 40_000, 4) == VALUES[30].flat[10_000].tobytes()
    assert m.stats()["chunks_decoded"] == 1


def test_readers_side_by_side_share_each_decode(stack, mount):
    m = mount(stack)
    with ThreadPoolExecutor(6) as pool:
        copies = list(pool.map(lambda _: (m / "frames").read_bytes(), range(6)))
    assert copies == [VALUES.tobytes()] * 6
    assert m.stats()["chunks_decoded"] == len(VALUES)


def test_a_row_of_chunks_larger_than_the_cache_does_not_thrash(stack, mount):
    m = mount(stack, "cache=4M")
    assert (m / "pencils").read_bytes() == VALUES.tobytes()
    stats = m.stats()
    # A plain LRU would decode each of the 100 chunks once for each of the 64 planes.
    assert stats["chunks_decoded"] <= 100 * 16
    assert stats["cache_used"] <= stats["cache_budget"] == 4 << 20


@pytest.fixture(scope="module")
def large_chunks(tmp_path_factory):
    """96 chunks of 4 MiB, in which every element is the chunk's number."""
    path = tmp_path_factory.mktemp("large") / "large.h5"
    with h5py.File(path, "w") as file:
        frames = file.create_dataset(
            "frames", (96, 2048, 2048), "u1", chunks=(1, 2048, 2048), compression="lzf"
        )
        for index in range(len(frames)):
            frames[index] = np.full(frames.chunks[1:], index, "u1")
    return path


@pytest.mark.alone(reason="a reader that stalls loses its turn")
def test_many_readers_take_turns_with_a_small_cache(large_chunks, mount):
    def decodes_of_each_chunk():
        m = mount(large_chunks, "cache=16M")

        def read_three_frames(first):
            with (m / "frames").open("rb", buffering=0) as stream:
                stream.seek(first << 22)
                for part in range(3 * 16):
                    assert stream.read(1 << 18) == bytes([first + part // 16]) * (1 << 18)

        with ThreadPoolExecutor(32) as pool:
            list(pool.map(read_three_frames, range(0, 96, 3)))
        return m.stats()["chunks_decoded"] / 96

    # A share of the cache for each reader would make it 8 or more. Readers go back to shares if
    # the machine stalls them, so they get three tries.
    assert any(decodes_of_each_chunk() < 4 for _ in range(3))


def test_one_program_reads_more_files_in_step_than_the_cache_has_room_for(large_chunks, mount):
    m = mount(large_chunks, "cache=16M")
    with ExitStack() as stack:
        streams = [stack.enter_context((m / "frames").open("rb", buffering=0)) for _ in range(6)]
        for part in range(32):
            for index, stream in enumerate(streams):
                frame, within = divmod(part, 16)
                stream.seek((index * 16 + frame << 22) + (within << 18))
                assert stream.read(1 << 18) == bytes([index * 16 + frame]) * (1 << 18)


@pytest.mark.parametrize("option", ["cache=100K", "threads=1", "threads=7", "kernel_cache"])
def test_tuning_options_do_not_change_the_bytes(stack, mount, option):
    assert_holds(mount(stack, option) / "frames", VALUES)


def test_closed_files_leave_no_handles(stack, mount):
    m = mount(stack)
    idle = m.stats()["open_handles"]
    with (m / "frames").open("rb"), (m / "pencils").open("rb"):
        assert m.stats()["open_handles"] >= 2
    wait_until(lambda: m.stats()["open_handles"] <= idle)
