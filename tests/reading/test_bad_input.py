"""Files that cannot be mounted, and damage that must stay confined to its object."""

import contextlib
import errno
import os
import struct
import zlib

import h5py
import netCDF4
import numpy as np
import pytest

from support import assert_refused, fails_with, is_mounted, overwrite, peak_memory, pread
from support.arrays import ramp

CHUNK = 65536


def netcdf3(path, _):
    netCDF4.Dataset(path, "w", format="NETCDF3_CLASSIC").close()


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path, _: None, "no such file"),
        (lambda path, _: path.touch(), "empty"),
        (lambda path, _: os.mkfifo(path), "regular|pipe"),
        (lambda path, _: path.write_text("x,y\n" * 500), "not an HDF5"),
        (lambda path, good: path.write_bytes(good[:-100]), "truncated"),
        (lambda path, _: path.write_bytes(b"\x0e\x03\x13\x01" + bytes(2000)), "HDF4"),
        (netcdf3, "netCDF.?3"),
    ],
    ids=range(7),
)
def test_a_file_that_cannot_be_mounted_gets_one_line(h5fs, sample, point, make, cause):
    path = sample.with_name("input.h5")
    make(path, sample.read_bytes())
    assert_refused(h5fs(path, point), path, cause)
    assert not is_mounted(point)


def test_a_mount_point_must_be_a_folder(h5fs, sample, tmp_path):
    absent, plain = tmp_path / "absent/below", tmp_path / "plain"
    plain.touch()
    assert_refused(h5fs(sample, absent), absent, "no such|not exist")
    assert_refused(h5fs(sample, plain), plain, "directory|folder")


@pytest.mark.parametrize("storage", [{"compression": "gzip"}, {"fletcher32": True}], ids=str)
def test_a_damaged_chunk_fails_its_own_bytes_alone(file, mount, tmp_path, storage):
    values = ramp(3, CHUNK // 4)
    dataset = file.create_dataset("scan/counts", data=values, chunks=(1, CHUNK // 4), **storage)
    offset = dataset.id.get_chunk_info(1).byte_offset
    file.close()
    overwrite(tmp_path / "data.h5", offset + 100, b"damage")
    m = mount(tmp_path / "data.h5")
    assert pread(m / "scan/counts", 0, CHUNK) == values[0].tobytes()
    with fails_with(errno.EIO):
        pread(m / "scan/counts", CHUNK, 4096)
    assert pread(m / "scan/counts", 2 * CHUNK, CHUNK) == values[2].tobytes()
    assert "scan/counts" in m.log()
    with fails_with(errno.EIO):
        (m / "scan/counts").read_bytes()


@pytest.mark.parametrize("length", [CHUNK - 1, 500 * CHUNK])
def test_a_chunk_that_decodes_to_the_wrong_length_fails(file, mount, length):
    dataset = file.create_dataset("x", (CHUNK,), "u1", chunks=(CHUNK,), compression="gzip")
    dataset.id.write_direct_chunk((0,), zlib.compress(bytes(length)))
    path = mount(file) / "x"
    with fails_with(errno.EIO):
        path.read_bytes()


def test_a_missing_filter_is_named_with_how_to_get_it(file, mount):
    storage = {"chunks": (4,), "compression": 32024, "allow_unknown_filter": True}
    file.create_dataset("x", (4,), "f4", **storage).id.write_direct_chunk((0,), b"sz3 stream")
    m = mount(file)
    assert (m / "x").stat().st_size == 16
    with fails_with(errno.EIO):
        (m / "x").read_bytes()
    assert "32024" in m.log()
    assert "HDF5_PLUGIN_PATH" in m.log()


def test_a_chunk_that_claims_gigabytes_is_not_allocated(file, mount, tmp_path):
    storage = {"chunks": (3, 5), "maxshape": (None, None), "compression": "gzip"}
    file.create_dataset("x", data=ramp(3, 5), **storage)
    file["good"] = "text"
    file.close()
    path = tmp_path / "data.h5"
    chunk_shape = path.read_bytes().index(struct.pack("<3I", 3, 5, 4))
    overwrite(path, chunk_shape, struct.pack("<2I", 30_000, 30_000))
    m = mount(path)
    with fails_with(errno.EIO, errno.EFBIG):
        (m / "x").read_bytes()
    assert (m / "good").read_text() == "text"
    assert peak_memory(m.pid) < 256 << 20


def test_a_type_nested_absurdly_deep_is_refused(file, mount):
    datatype = h5py.h5t.STD_U8LE
    for _ in range(500):
        member, datatype = datatype, h5py.h5t.create(h5py.h5t.COMPOUND, 1)
        datatype.insert(b"m", 0, member)
    h5py.h5d.create(file.id, b"deep", datatype, h5py.h5s.create_simple((1,)))
    file["good"] = "text"
    m = mount(file)
    assert sorted(os.listdir(m)) == ["deep", "good"]
    with pytest.raises(OSError):
        (m / "deep").read_bytes()
    assert "deep" in m.log()
    assert (m / "good").read_text() == "text"


def test_a_damaged_object_does_not_take_its_group(file, mount, tmp_path):
    file["a"], file["broken"], file["z"] = "first", np.zeros(3), "last"
    header = h5py.h5o.get_info(file["broken"].id).addr
    file.close()
    overwrite(tmp_path / "data.h5", header, b"\xff" * 16)
    m = mount(tmp_path / "data.h5")
    assert sorted(os.listdir(m)) == ["a", "broken", "z"]
    with fails_with(errno.EIO):
        (m / "broken").read_bytes()
    assert (m / "z").read_text() == "last"
    assert "broken" in m.log()


def test_a_name_cannot_forge_a_line_of_the_log(file, mount):
    dataset = file.create_dataset("x\nforged", (4,), "u1", compression="gzip")
    dataset.id.write_direct_chunk((0,), b"not gzip")
    m = mount(file)
    with contextlib.suppress(OSError):
        (m / "x\nforged").read_bytes()
    assert "forged" in m.log()
    assert "\nforged" not in m.log()


def test_zeros_in_the_global_heap_give_an_error_and_no_hang(tmp_path, mount):
    path = tmp_path / "zeroed.h5"
    with h5py.File(path, "w") as file:
        file["words"], file["numbers"] = ["word"] * 100, np.arange(3, dtype="u1")
    image = bytearray(path.read_bytes())
    start = image.index(b"GCOL") + 16 + 24 * 10
    image[start : start + 512] = bytes(512)
    path.write_bytes(image)
    m = mount(path)
    with fails_with(errno.EIO):
        (m / "words").read_bytes()
    assert "variable-length data" in m.log()
    assert (m / "numbers").read_bytes() == bytes([0, 1, 2])
