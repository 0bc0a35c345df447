"""Writes within a dataset's size, and growing or resizing it."""

import errno
import json
import os
import random

import h5py
import numpy as np
import pytest

from support import fails_with, pread, xattr
from support.arrays import assert_holds, creation_list, ramp
from support.editing import (
    append,
    assert_only_values_changed,
    assert_unchanged,
    noise,
    pwrite,
    refused,
    reopened,
    set_xattr,
    shell,
    writable,
)

SHAPE = (11, 13, 7)
RECORD = np.dtype([("id", ">i2"), ("pos", [("x", "<f8"), ("y", "<f4")]), ("v", "<u2", (3,))])


def compact():
    plist = creation_list()
    plist.set_layout(h5py.h5d.COMPACT)
    return {"dcpl": plist}


LAYOUTS = {
    "compact": compact,
    "contiguous": dict,
    "one-chunk": lambda: {"chunks": SHAPE, "compression": "gzip"},
    "chunked": lambda: {"chunks": (4, 5, 3)},
    "compressed": lambda: {"chunks": (4, 5, 3), "shuffle": True, "compression": "gzip"},
    "one-unlimited": lambda: {"chunks": (4, 5, 3), "maxshape": (None, 13, 7), "fletcher32": True},
    "all-unlimited": lambda: {"chunks": (4, 5, 3), "maxshape": (None,) * 3, "compression": "lzf"},
}


@pytest.mark.parametrize("libver", ["earliest", "latest"])
@pytest.mark.parametrize("filled", [True, False], ids=["written", "unwritten"])
def test_writes_at_any_byte_offset_land_in_every_layout(tmp_path, mount, libver, filled):
    start = ramp(*SHAPE) if filled else np.full(SHAPE, -7, "<i4")
    file = h5py.File(tmp_path / "data.h5", "w", libver=libver)
    for name, storage in LAYOUTS.items():
        data = start if filled else None
        file.create_dataset(name, SHAPE, ">i4", data, fillvalue=-7, **storage()).attrs["u"] = "K"
    m = writable(mount, file)
    chance, expected = random.Random(1), {}
    for name in LAYOUTS:
        content = bytearray(start.tobytes())
        for _ in range(12):
            at = chance.randrange(len(content))
            data = chance.randbytes(min(chance.choice([1, 3, 50, 400]), len(content) - at))
            pwrite(m / name, at, data)
            content[at : at + len(data)] = data
            assert (m / name).read_bytes() == content, name
        expected[name] = np.frombuffer(content, "<i4").reshape(SHAPE)
    assert_only_values_changed(m, **expected)


@pytest.mark.parametrize("dtype", ["u1", ">u2", "<f2", ">f8", ">c16", "S5", "V3", RECORD], ids=str)
def test_an_element_may_be_written_a_byte_at_a_time(file, mount, dtype):
    file.create_dataset("x", (9,), dtype, chunks=(4,), compression="gzip")
    m = writable(mount, file)
    native = np.dtype(dtype).newbyteorder("=")
    data = bytes(1 + index % 100 for index in range(9 * native.itemsize))
    with open(m / "x", "r+b", buffering=0) as stream:
        for at in random.Random(0).sample(range(len(data)), len(data)):
            os.pwrite(stream.fileno(), data[at : at + 1], at)
    assert_only_values_changed(m, x=np.frombuffer(data, native))


def test_a_scalar_is_written_in_place(file, mount):
    file["x"] = 1.5
    m = writable(mount, file)
    pwrite(m / "x", 0, np.float64(2.5).tobytes())
    assert_only_values_changed(m, x=2.5)


@pytest.mark.parametrize(("order", "dtype"), [("file", ">i4"), ("big", ">i4"), ("little", "<i4")])
def test_writes_are_in_the_mounts_byte_order(file, mount, order, dtype):
    file["x"] = file["y"] = np.zeros(5, ">i4")
    m = writable(mount, file, f"byteorder={order}")
    pwrite(m / "x", 0, ramp(5, dtype=dtype).tobytes())
    (m / "y").write_bytes(ramp(5, dtype=dtype).tobytes())
    assert_only_values_changed(m, x=ramp(5), y=ramp(5))


@pytest.mark.parametrize("chunks", [None, (4, 5, 3)], ids=["contiguous", "chunked"])
def test_a_write_through_a_slice_changes_just_those_elements(file, mount, chunks):
    expected = ramp(*SHAPE)
    file.create_dataset("x", data=expected, chunks=chunks)
    m = writable(mount, file)
    slices = {
        "5": np.s_[5],
        "-1,2": np.s_[-1, 2],
        "1:9:3,::2": np.s_[1:9:3, ::2],
        "...,3": np.s_[..., 3],
        "2:7,4,1::4": np.s_[2:7, 4, 1::4],
    }
    for seed, (text, index) in enumerate(slices.items()):
        part = bytearray(expected[index].tobytes())
        part[3:-2] = data = noise(len(part) - 5, seed)
        pwrite(m / f"x@{text}", 3, data)
        expected[index] = np.frombuffer(part, "<i4").reshape(expected[index].shape)
        assert_holds(m / "x", expected)
    assert_only_values_changed(m, x=expected)


def test_a_write_through_a_field_leaves_the_other_members(file, mount):
    expected = ramp(20, dtype=RECORD)
    file.create_dataset("t", data=expected, chunks=(6,), compression="gzip")
    m = writable(mount, file)
    pwrite(m / "t.fields/id", 4, np.int16([-1, -2]).tobytes())
    pwrite(m / "t.fields/pos.fields/y@::5", 0, np.float32([0.5] * 4).tobytes())
    pwrite(m / "t.fields/v@:,1", 2, np.uint16([900]).tobytes())
    expected["id"][2:4], expected["pos"]["y"][::5], expected["v"][1, 1] = [-1, -2], 0.5, 900
    assert_only_values_changed(m, t=expected)


def test_a_field_beside_a_variable_length_member_is_refused(file, mount):
    file["t"] = np.array([(1, "a"), (2, "bb")], [("id", "<i4"), ("name", h5py.string_dtype())])
    m = writable(mount, file)
    with fails_with(errno.EPERM):
        pwrite(m / "t.fields/id", 4, np.int32(9).tobytes())
    with reopened(m) as after:
        assert after["t"][...].tolist() == [(1, b"a"), (2, b"bb")]


def test_numpy_memmap_edits_raw_files_slices_and_npy(file, mount):
    expected = ramp(300, 50)
    file.create_dataset("x", data=expected, chunks=(64, 16), compression="gzip")
    m = writable(mount, file)
    raw = np.memmap(m / "x", "<i4", "r+", shape=expected.shape)
    raw[::7, 3] = expected[::7, 3] = -1
    raw.flush()
    del raw
    for name, part in {"x.npy": expected, "x@100:200,::2.npy": expected[100:200, ::2]}.items():
        mapped = np.load(m / name, mmap_mode="r+")
        mapped[5:90] *= 2
        part[5:90] *= 2
        mapped.flush()
        del mapped
    assert_holds(m / "x", expected)
    assert_only_values_changed(m, x=expected)


def test_a_mapping_that_outlives_its_descriptor_is_written_back(file, mount):
    file["x"] = ramp(5000)
    m = writable(mount, file)
    mapped = np.memmap(m / "x", "<i4", "r+")
    mapped += 1
    del mapped
    assert_only_values_changed(m, x=ramp(5000) + 1)


def test_a_read_after_a_write_sees_it_through_every_view(file, mount):
    expected = ramp(4, 3)
    file.create_dataset("x", data=expected, chunks=(2, 2), compression="gzip")
    file["alias"] = file["x"]
    m = writable(mount, file)
    with open(m / "x", "r+b", buffering=0) as writer, open(m / "x@2", "rb", 0) as reader:
        for value in [7, 123456, -5]:
            expected[2, 1] = value
            os.pwrite(writer.fileno(), np.int32(value).tobytes(), 28)
            assert os.pread(reader.fileno(), 12, 0) == expected[2].tobytes()
            assert_holds(m / "alias", expected)
            assert_holds(m / "x@:,1", expected[:, 1])
            assert np.load(m / "x.npy").tolist() == expected.tolist()
            assert np.load(m / "x.npy", mmap_mode="r").tolist() == expected.tolist()
            assert json.loads((m / "x.json").read_text()) == expected.tolist()
            assert np.loadtxt(m / "x.csv", delimiter=",").tolist() == expected.tolist()
            assert expected[2].tobytes() in (m / "x.tiff").read_bytes()


def test_a_virtual_dataset_shows_a_write_to_its_source(file, mount):
    file.create_dataset("x", data=ramp(6), chunks=(4,), compression="gzip")
    layout = h5py.VirtualLayout((6,), "<i4")
    layout[:] = h5py.VirtualSource(".", "x", (6,))
    file.create_virtual_dataset("v", layout)
    m = writable(mount, file)
    assert_holds(m / "v", ramp(6))
    pwrite(m / "x", 0, bytes(4))
    assert_holds(m / "v", np.int32([0, 2, 3, 4, 5, 6]))


def test_only_what_changes_gets_a_new_mtime(file, mount):
    file["x"], file["y"] = ramp(4), ramp(4)
    path = file.filename
    file.close()
    os.utime(path, (1e9, 1e9))
    m = writable(mount, path)
    pwrite(m / "x", 0, b"z")
    assert (m / "x").stat().st_mtime > 1e9
    assert (m / "y").stat().st_mtime == 1e9


@pytest.fixture
def rows(file, mount):
    """A mount of `x`, which can grow, `capped`, which can by two rows, and `fixed`."""
    growing = {"data": ramp(3, 4), "chunks": (2, 3), "compression": "gzip", "fillvalue": -7}
    file.create_dataset("x", maxshape=(None, 6), **growing)
    file.create_dataset("capped", maxshape=(5, 4), **growing)
    file["fixed"] = ramp(3, 4)
    return writable(mount, file)


def test_appending_grows_the_first_axis(rows, tmp_path):
    ramp(8, 4)[3:6].tofile(tmp_path / "more")
    shell(f"cat more >> {rows}/x", tmp_path)
    assert xattr(rows / "x", "h5fs.shape") == "[6,4]"
    with open(rows / "x", "ab", buffering=0) as stream:
        for byte in ramp(8, 4)[6:].tobytes():
            stream.write(bytes([byte]))
    assert_only_values_changed(rows, x=ramp(8, 4))


def test_part_of_an_appended_row_is_unseen_until_it_is_whole(rows):
    row = ramp(4, 4)[3].tobytes()
    with open(rows / "x", "ab", buffering=0) as stream:
        stream.write(row[:9])
        assert (rows / "x").read_bytes() == ramp(3, 4).tobytes()
        assert xattr(rows / "x", "h5fs.shape") == "[3,4]"
        stream.write(row[9:])
        assert_holds(rows / "x", ramp(4, 4))
    assert_only_values_changed(rows, x=ramp(4, 4))


def test_a_row_left_incomplete_is_dropped_and_fails_the_unmount(rows):
    shell("head -c 20 /dev/zero >> x || true", rows)
    assert_only_values_changed(rows, status=1, x=[*ramp(3, 4), [0] * 4])


def test_a_write_beyond_the_end_leaves_fill_values_between(rows):
    pwrite(rows / "x", 5 * 16, ramp(4).tobytes())
    assert_only_values_changed(rows, x=[*ramp(3, 4), [-7] * 4, [-7] * 4, ramp(4)])


def test_truncating_upwards_adds_rows(rows):
    shell("truncate -s 80 x", rows)
    assert (rows / "x").stat().st_size == 80
    assert_only_values_changed(rows, x=[*ramp(3, 4), [-7] * 4, [-7] * 4])


@pytest.mark.parametrize("name", ["fixed", "capped", "x@:2"])
def test_growing_past_maxshape_is_efbig(rows, name):
    with refused(rows, name[:1], errno.EFBIG):
        append(rows / name, bytes(3 * 16))
    with fails_with(errno.EFBIG):
        os.truncate(rows / name, 6 * 16)
    assert_unchanged(rows)


def test_a_dataset_grows_up_to_its_maxshape(rows):
    append(rows / "capped", ramp(5, 4)[3:].tobytes())
    assert_only_values_changed(rows, capped=ramp(5, 4))


@pytest.mark.parametrize("size", [0, 16, 17])
def test_truncation_never_shrinks_a_typed_dataset(rows, size):
    shell(f"truncate -s {size} x || true", rows)
    assert pread(rows / "x", 0, 100) == ramp(3, 4).tobytes()
    assert_unchanged(rows, status=1)


def test_setting_the_shape_resizes_and_old_values_do_not_return(rows):
    pwrite(rows / "x", 0, ramp(3, 4).tobytes())
    set_xattr(rows / "x", "h5fs.shape", "[1,2]")
    assert_holds(rows / "x", ramp(1, 2))
    set_xattr(rows / "x", "h5fs.shape", "[4, 6]")
    expected = np.full((4, 6), -7, "<i4")
    expected[0, :2] = 1, 2
    assert_holds(rows / "x", expected)
    assert_only_values_changed(rows, x=expected)


@pytest.mark.parametrize(
    ("name", "shape"),
    [("fixed", "[2,4]"), ("capped", "[6,4]"), ("x", "[12]"), ("x", "[-1,4]"), ("x", "many")],
)
def test_an_impossible_shape_is_refused(rows, name, shape):
    with refused(rows, name, errno.EINVAL, errno.EFBIG, errno.EPERM):
        set_xattr(rows / name, "h5fs.shape", shape)
    assert_unchanged(rows)
