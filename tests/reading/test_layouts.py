"""Every way in which a file stores a dataset's bytes."""

import os
import zlib

import h5py
import numpy as np
import pytest

from support import pread, run, xattr
from support.arrays import assert_holds, call_libhdf5, creation_list, ramp

SHAPE = (13, 22, 17)
GZIP = {"shuffle": True, "compression": "gzip"}

# With the latest format, the chunk and maximum shapes decide which index the library uses.
INDEXES = {
    "single chunk": {"chunks": SHAPE},
    "fixed array": {"chunks": (4, 5, 6)},
    "paged fixed array": {"chunks": (1, 2, 2)},
    "fixed array with room to grow": {"chunks": (4, 5, 6), "maxshape": (20, 40, 30)},
    "extensible first axis": {"chunks": (4, 5, 6), "maxshape": (None, 22, 17)},
    "extensible middle axis": {"chunks": (4, 5, 6), "maxshape": (13, None, 17)},
    "extensible last axis with room to grow": {"chunks": (4, 5, 6), "maxshape": (20, 40, None)},
    "version 2 B-tree": {"chunks": (4, 5, 6), "maxshape": (None, 40, None)},
    "chunks larger than the data": {"chunks": (16, 32, 32), "maxshape": (None, None, None)},
}


def test_compact_and_contiguous_data(file, mount):
    compact = creation_list()
    compact.set_layout(h5py.h5d.COMPACT)
    file.create_dataset("compact", data=ramp(*SHAPE), dcpl=compact)
    file["contiguous"] = ramp(*SHAPE)
    m = mount(file)
    assert_holds(m / "compact", ramp(*SHAPE))
    assert_holds(m / "contiguous", ramp(*SHAPE))


@pytest.mark.parametrize("libver", ["earliest", "v110", "latest"])
@pytest.mark.parametrize("index", INDEXES)
def test_every_chunk_index_with_partial_edge_chunks(tmp_path, mount, index, libver):
    with h5py.File(tmp_path / "data.h5", "w", libver=libver) as file:
        file.create_dataset("plain", data=ramp(*SHAPE), **INDEXES[index])
        file.create_dataset("packed", data=ramp(*SHAPE), **INDEXES[index], **GZIP)
        holes = file.create_dataset("holes", SHAPE, "i4", fillvalue=-1, **INDEXES[index], **GZIP)
        holes[5:7, 11:, :3] = 9
        expected = holes[...]
        m = mount(file)
    assert_holds(m / "plain", ramp(*SHAPE))
    assert_holds(m / "packed", ramp(*SHAPE))
    assert_holds(m / "holes", expected)


@pytest.mark.parametrize("maxshape", [SHAPE, (20, 40, 30)])
def test_the_implicit_chunk_index(tmp_path, mount, maxshape):
    early = creation_list()
    early.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    with h5py.File(tmp_path / "data.h5", "w", libver="latest") as file:
        file.create_dataset("x", data=ramp(*SHAPE), chunks=(4, 5, 6), maxshape=maxshape, dcpl=early)
        assert_holds(mount(file) / "x", ramp(*SHAPE))


def test_a_dataset_that_shrank_and_grew_shows_no_old_values(file, mount):
    dataset = file.create_dataset("x", data=ramp(9, 9), chunks=(4, 4), maxshape=(None, None))
    dataset.resize((5, 6))
    dataset.resize((11, 10))
    assert_holds(mount(file) / "x", np.pad(ramp(9, 9)[:5, :6], ((0, 6), (0, 4))))


def test_a_chunk_whose_mask_skips_a_filter(file, mount):
    values = ramp(4, 100)
    shuffled = [row.view("u1").reshape(-1, 4).T.tobytes() for row in values]
    dataset = file.create_dataset("x", values.shape, values.dtype, chunks=(1, 100), **GZIP)
    dataset.id.write_direct_chunk((0, 0), zlib.compress(shuffled[0]), filter_mask=0b00)
    dataset.id.write_direct_chunk((1, 0), zlib.compress(values[1].tobytes()), filter_mask=0b01)
    dataset.id.write_direct_chunk((2, 0), shuffled[2], filter_mask=0b10)
    dataset.id.write_direct_chunk((3, 0), values[3].tobytes(), filter_mask=0b11)
    assert_holds(mount(file) / "x", values)


def test_filters_in_an_unusual_order(file, mount):
    plist = creation_list((4, 5, 6))
    plist.set_fletcher32()
    plist.set_deflate(4)
    plist.set_shuffle()
    space = h5py.h5s.create_simple(SHAPE)
    h5py.h5d.create(file.id, b"x", h5py.h5t.STD_I32LE, space, plist)
    file["x"][...] = ramp(*SHAPE)
    assert_holds(mount(file) / "x", ramp(*SHAPE))


def test_edge_chunks_that_are_stored_unfiltered(tmp_path, mount):
    dont_filter_partial_chunks = 2
    plist = creation_list((4, 5, 6))
    plist.set_deflate(4)
    call_libhdf5("H5Pset_chunk_opts", plist, dont_filter_partial_chunks)
    with h5py.File(tmp_path / "data.h5", "w", libver="latest") as file:
        h5py.h5d.create(file.id, b"x", h5py.h5t.STD_I32LE, h5py.h5s.create_simple(SHAPE), plist)
        file["x"][...] = ramp(*SHAPE)
        assert_holds(mount(file) / "x", ramp(*SHAPE))


@pytest.mark.parametrize("libver", ["earliest", "latest"])
@pytest.mark.parametrize("prepended", [False, True], ids=["reserved", "prepended"])
def test_data_behind_a_user_block(tmp_path, mount, libver, prepended):
    path = tmp_path / "data.h5"
    with h5py.File(path, "w", libver=libver, userblock_size=0 if prepended else 2048) as file:
        file["contiguous"] = ramp(*SHAPE)
        file.create_dataset("chunked", data=ramp(*SHAPE), chunks=(4, 5, 6))
        file.create_dataset("packed", data=ramp(*SHAPE), chunks=(4, 5, 6), **GZIP)
        file["text"] = ["a", "b"]
    if prepended:
        path.write_bytes(b"#" * 512 + path.read_bytes())
    m = mount(path)
    for name in ("contiguous", "chunked", "packed"):
        assert_holds(m / name, ramp(*SHAPE))
    assert (m / "text").read_text() == "a\nb\n"


def test_unwritten_parts_read_as_the_fill_value(file, mount):
    file.create_dataset("last", (10, 7), ">f4", chunks=(3, 7), fillvalue=2.5, **GZIP)[:3] = 1
    file.create_dataset("unallocated", (100,), ">i2", fillvalue=258)
    file.create_dataset("never", (100,), "i4", chunks=(10,), fill_time="never")
    m = mount(file)
    assert_holds(m / "last", np.float32([1] * 21 + [2.5] * 49))
    assert_holds(m / "unallocated", np.full(100, 258, "i2"))
    assert_holds(m / "never", np.zeros(100, "i4"))


def test_a_terabyte_dataset_is_read_where_it_was_written(file, mount):
    file.create_dataset("x", (2**20, 2**20), "u1", chunks=(64, 64), **GZIP)[-1, -3:] = [1, 2, 3]
    path = mount(file) / "x"
    assert path.stat().st_size == 2**40
    assert pread(path, 2**40 - 4, 100) == b"\0\1\2\3"


def test_a_size_past_the_largest_offset_is_clamped_and_logged(file, mount):
    file.create_dataset("vast", (2**31, 2**31), "i8", chunks=(8, 8), fillvalue=-1)
    m = mount(file)
    assert (m / "vast").stat().st_size == 2**63 - 1
    assert pread(m / "vast", 0, 8) == b"\xff" * 8
    assert "vast" in m.log()


def test_xattrs_describe_the_storage_where_they_apply(file, mount):
    file.create_dataset("x", (3, 8, 8), "f4", chunks=(1, 8, 8), maxshape=(None, 8, 8), **GZIP)
    file["plain"] = ramp(3)
    m = mount(file)
    assert xattr(m / "x", "h5fs.chunks") == "[1,8,8]"
    assert xattr(m / "x", "h5fs.maxshape") == "[null,8,8]"
    assert xattr(m / "x", "h5fs.filters") == "shuffle+gzip:4"
    listed = sorted(os.listxattr(m / "plain"))
    assert listed == ["user.h5fs.dtype", "user.h5fs.manifest", "user.h5fs.shape"]


def test_blocks_count_the_stored_size(file, mount):
    packed = file.create_dataset("packed", data=ramp(300, 300), **GZIP)
    stored = packed.id.get_storage_size()
    m = mount(file)
    assert (m / "packed").stat().st_blocks == -(-stored // 512)


def test_sparse_tar_keeps_a_fill_value_that_is_not_stored(file, mount, tmp_path):
    file.create_dataset("x", (5000,), "u1", fillvalue=7)
    run("tar", "-cSf", tmp_path / "all.tar", "-C", mount(file), ".")
    assert run("tar", "-xOf", tmp_path / "all.tar", "./x") == "\7" * 5000
