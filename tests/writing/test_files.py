"""The file as a whole: its format stays, its other readers go on, and memory stays bounded."""

import io
import os
import struct

import h5py
import netCDF4
import numpy as np
import pytest

from support import assert_refused, peak_memory, run
from support.arrays import ramp
from support.editing import (
    append,
    fsync,
    noise,
    pwrite,
    reopened,
    set_xattr,
    shell,
    snapshot,
    writable,
)

FORMATS = {
    "earliest": {},
    "1.8": {"libver": ("v108", "v108")},
    "1.10": {"libver": ("v110", "v110")},
    "latest": {"libver": "latest"},
    "user-block": {"userblock_size": 2048},
    "paged": {"fs_strategy": "page", "fs_persist": True, "libver": ("v110", "v110")},
    "free-space": {"fs_strategy": "fsm", "fs_persist": True},
    "creation-order": {"track_order": True},
}


@pytest.fixture(params=FORMATS)
def source(tmp_path, request):
    path, options = tmp_path / f"{request.param}.h5", FORMATS[request.param]
    with h5py.File(path, "w", **options) as file:
        file.create_dataset("x", data=ramp(9, 5), maxshape=(None, 5), compression="gzip")
        file["doomed"], file["g/kept"], file["note"], file["gap"] = (
            ramp(900),
            ramp(7),
            "a",
            ramp(999),
        )
        file["g/kept"].attrs["units"] = "K"
        file["last"] = ramp(999)
        del file["gap"]
    pwrite(path, 0, noise(options.get("userblock_size", 0)))
    return path


def file_format(path):
    """The user block, the superblock's signature and version, and the handling of free space."""
    with h5py.File(path) as file:
        strategy = file.id.get_create_plist().get_file_space_strategy()
        return path.read_bytes()[: file.userblock_size + 9], strategy


def test_an_edited_file_keeps_its_format_and_its_readers(source, mount):
    before = file_format(source)
    m = writable(mount, source)
    append(m / "x", ramp(12, 5)[9:].tobytes())
    fsync(m / "x")
    shell("rm doomed; mkdir new; echo text > new/plain; printf b > note; ln -s ../x new/link", m)
    table = ramp(4, dtype=[("flag", "?"), ("z", "<c8"), ("half", "<f2")])
    np.save(m / "new/table.npy", table)
    set_xattr(m / "new", "gain", "[1.5,2.5]")
    m.unmount()
    assert file_format(source) == before
    if source.stem != "latest":
        assert "56, 57, 58, 59, 60" in run("h5dump", source)
    with h5py.File(source, "r+") as file:
        file["later"] = ramp(5000)
    assert snapshot(source)["g/kept"] == m.before["g/kept"]
    with h5py.File(source) as file:
        assert set(file) == {"x", "g", "note", "last", "new", "later"}
        assert np.array_equal(file["new/link"], ramp(12, 5))
        assert np.array_equal(file["new/table"], table)
        assert np.array_equal(file["last"], ramp(999))
        assert (file["new/plain"][...].tobytes(), file["note"][()]) == (b"text\n", b"b")


def test_a_writable_mount_that_changes_nothing_leaves_every_byte(source, mount):
    before = source.read_bytes(), source.stat().st_mtime_ns
    m = mount(source, "rw")
    shell("find . -type f -exec cat {} + | cksum; getfattr -Rd .; cat x.info; : <> x; sync x .", m)
    m.unmount()
    assert source.read_bytes() == before[0]
    # libhdf5 writes on opening a file that stores its free space, and h5fs takes that back.
    with h5py.File(source) as file:
        stores_free_space = file.id.get_create_plist().get_file_space_strategy()[1]
    assert stores_free_space or source.stat().st_mtime_ns == before[1]


def test_creation_order_is_kept_and_continued(tmp_path, mount):
    file = h5py.File(tmp_path / "data.h5", "w", track_order=True)
    names = list("zyxwvutsrqpo")
    for name in names:
        file[name], file.attrs[name] = ramp(2), 1
    m = writable(mount, file)
    shell("mkdir b; rm x; echo > a", m)
    set_xattr(m, "y", "2")
    set_xattr(m, "a", "3")
    with reopened(m) as after:
        assert list(after) == [*(name for name in names if name != "x"), "b", "a"]
        assert list(after["/"].attrs) == [*names, "a"]
        assert after.attrs["y"] == 2


def test_netcdf_reads_and_extends_an_edited_file(tmp_path, mount):
    path = tmp_path / "climate.nc"
    with netCDF4.Dataset(path, "w") as data:
        data.title = "old"
        for name, size in [("time", None), ("x", 3)]:
            data.createDimension(name, size)
            data.createVariable(name, "f8", (name,))[:] = [1, 2, 3]
        for name in ["heat", "doomed", "renamed"]:
            variable = data.createVariable(name, "i4", ("time", "x"), zlib=True)
            variable[:], variable.units, variable.gain = ramp(3, 3), "K", np.float32(1)
    m = mount(path, "rw")
    np.save(m / "heat.npy", -ramp(3, 3))
    append(m / "heat", (-ramp(4, 3))[3].tobytes())
    append(m / "time", np.float64(4).tobytes())
    shell("rm doomed; mv renamed cold; mkdir group; printf 'a longer title' > .attrs/title", m)
    for name, value in {"units": "degrees Celsius", "gain": "2.5", "comment": "new"}.items():
        set_xattr(m / "heat", name, value)
    np.save(m / "extra.npy", ramp(5))
    m.unmount()
    run("h5dump", path)
    with netCDF4.Dataset(path, "a") as data:
        heat = data["heat"]
        assert set(data.variables) == {"time", "x", "heat", "cold", "extra"}
        assert heat.dimensions == data["cold"].dimensions == ("time", "x")
        assert heat[:].tolist() == (-ramp(4, 3)).tolist()
        assert (heat.units, heat.gain, heat.comment) == ("degrees Celsius", 2.5, "new")
        assert (data.title, data["time"][:].tolist()) == ("a longer title", [1, 2, 3, 4])
        data["group"].createVariable("later", "i4", ("x",))[:] = 7
    with netCDF4.Dataset(path) as data:
        assert data["group/later"][:].tolist() == [7, 7, 7]


def test_create_makes_a_file_that_hdf5_1_10_opens(tmp_path, mount):
    m = mount(tmp_path / "new.h5", "create", "filters=gzip")
    np.save(m / "x.npy", ramp(3))
    m.unmount()
    assert "1, 2, 3" in run("h5dump", tmp_path / "new.h5")
    assert os.listdir(tmp_path) == ["new.h5"]


def test_create_never_empties_a_file(sample, mount, h5fs, point, tmp_path):
    assert (mount(sample, "create") / "greeting").read_text() == "hello"
    notes = tmp_path / "notes.txt"
    notes.write_text("notes")
    assert_refused(h5fs("-o", "create", notes, point), notes)
    assert notes.read_text() == "notes"


def test_rw_alone_makes_no_file(fuse, h5fs, tmp_path, point):
    assert_refused(h5fs("-o", "rw", tmp_path / "new.h5", point), "new.h5", "no such file")
    assert not (tmp_path / "new.h5").exists()


def test_a_sequential_write_stores_each_chunk_once(file, mount):
    values = np.random.default_rng(0).poisson(50, (32, 256, 256)).astype("<i4")
    file.create_dataset("x", values.shape, "<i4", chunks=(8, 64, 64), compression="gzip")
    m = writable(mount, file, "cache=8M")
    with open(m / "x", "r+b", buffering=0) as stream:
        for row in values.reshape(-1, 4096):
            stream.write(row)
    with reopened(m) as after:
        assert np.array_equal(after["x"], values)
        assert m.source.stat().st_size < 1.05 * after["x"].id.get_storage_size()


@pytest.mark.parametrize(
    ("name", "mode"), [("x", "r+b"), ("x", "wb"), ("plain", "wb"), ("new.npy", "wb")]
)
def test_writing_much_takes_no_more_memory_than_writing_little(tmp_path, mount, name, mode):
    row = ramp(1 << 20, dtype="u1")

    def peak(mebibytes):
        path, shape = tmp_path / f"{mebibytes}.h5", (mebibytes, row.size)
        with h5py.File(path, "w") as file:
            file.create_dataset("x", shape, "u1", chunks=(1, row.size), compression="lzf")
        m = mount(path, "rw", "cache=8M", "threads=2", "filters=lzf")
        header = io.BytesIO()
        if name == "new.npy":
            fields = {"descr": "|u1", "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(header, fields)
        with open(m / name, mode) as stream:
            stream.writelines([header.getvalue(), *[row] * mebibytes])
        fsync(m)
        most = peak_memory(m.pid)
        m.unmount()
        with h5py.File(path) as file:
            dataset = file[name.removesuffix(".npy")]
            assert dataset.size == mebibytes * row.size
            assert np.array_equal(dataset[-1] if dataset.ndim == 2 else dataset[-row.size :], row)
        return most

    assert peak(320) < peak(32) + (24 << 20)


def test_a_chunk_that_skipped_its_filter_is_rewritten_at_the_same_size(file, mount):
    # Shuffling keeps the size, so only the filter mask tells that the chunk is now shuffled.
    dataset = file.create_dataset("x", (8,), "<i4", chunks=(8,), shuffle=True)
    dataset.id.write_direct_chunk((0,), ramp(8).astype("<i4").tobytes(), filter_mask=1)
    m = writable(mount, file)
    with open(m / "x", "r+b") as stream:
        stream.write(struct.pack("<i", -5))
    with reopened(m) as after:
        assert after["x"][...].tolist() == [-5, *ramp(8)[1:]]


def test_bytes_that_look_like_a_damaged_heap_are_only_data(file, mount):
    data = b"GCOL\x01\0\0\0" + struct.pack("<Q", 4096) + bytes(5000)
    m = writable(mount, file)
    with open(m / "plain", "wb") as stream:
        stream.write(data)
        stream.flush()
        os.fsync(stream.fileno())
    assert (m / "plain").read_bytes() == data
