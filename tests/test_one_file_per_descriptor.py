"""An open file never gives bytes of two HDF5 files, however the second took the first's place."""

import contextlib
import errno
import os
import shutil

import h5py
import numpy as np
import pytest

from support import fails_with, wait_until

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
