"""Files whose writer is unfinished, that are cut off or partly damaged: right bytes, or EIO."""

import ctypes
import errno
import json
import os
import subprocess
import sys
import time

import h5py
import hdf5plugin
import numpy as np
import pytest

from support import assert_refused, fails_with, overwrite, pread, run, wait_until


def crash_after(tmp_path, script):
    """Runs a writer that ends without closing its files."""
    code = f"import h5py, numpy as np, os\n{script}\nos._exit(0)"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    return tmp_path / "f.h5"


def twelve_bits():
    datatype = h5py.h5t.STD_U16LE.copy()
    datatype.set_precision(12)
    return h5py.Datatype(datatype)


def virtual_over(path, source, dtype, rows):
    """A virtual dataset `d` that grows with its source."""
    layout = h5py.VirtualLayout((rows, 4), dtype, maxshape=(None, 4))
    endless = slice(0, h5py.h5s.UNLIMITED)
    layout[endless, :] = h5py.VirtualSource(source, "d", (rows, 4), maxshape=(None, 4))[endless, :]
    with h5py.File(path, "w", libver="latest") as file:
        file.create_virtual_dataset("d", layout)
        file["link"] = h5py.ExternalLink(source, "d")


def test_rows_that_libhdf5_converts_are_right_after_a_swmr_writer_crashed(tmp_path, mount):
    path = crash_after(
        tmp_path,
        """
f = h5py.File("f.h5", "w", libver="latest")
t = h5py.h5t.STD_U16LE.copy(); t.set_precision(12)
d = f.create_dataset("d", (2, 1000), h5py.Datatype(t), maxshape=(None, 1000), chunks=(1, 1000))
d[1] = 1; d[0] = 0
f.swmr_mode = True
for n in range(2, 8): d.resize(n + 1, 0); d[n] = n; d.flush()""",
    )
    got = np.fromfile(mount(path, "threads=1") / "d", "u2")
    assert got.tolist() == np.arange(8).repeat(1000).tolist()


@pytest.mark.parametrize("first", ["d", "link"])
@pytest.mark.parametrize("odd", [False, True])
def test_a_virtual_dataset_and_a_link_follow_a_live_swmr_source(tmp_path, mount, first, odd):
    with h5py.File(tmp_path / "source.h5", "w", libver="latest") as writer:
        dtype = twelve_bits() if odd else "u2"
        rows = writer.create_dataset("d", (2, 4), dtype, maxshape=(None, 4), chunks=(1, 4))
        rows[...] = 1
        writer.swmr_mode = True
        virtual_over(tmp_path / "f.h5", "source.h5", "u2", 2)
        m = mount(tmp_path / "f.h5")
        names = sorted(["d", "link"], key=lambda name: name != first)

        def columns():
            return [np.frombuffer((m / name).read_bytes(), "u2")[::4].tolist() for name in names]

        assert columns() == [[1, 1]] * 2
        rows.resize(4, 0)
        rows[2:] = 2
        rows.flush()
        wait_until(lambda: columns() == [[1, 1, 2, 2]] * 2)


def test_strings_past_the_end_of_a_crashed_writers_file_fail(tmp_path, mount):
    path = crash_after(
        tmp_path,
        """
f = h5py.File("f.h5", "w", libver="latest")
first = f.create_dataset("first", (200000,), "i4")
d = f.create_dataset("d", (1000,), h5py.string_dtype()); f.flush()
first[...] = 7; d[...] = ["hello"] * 1000; f.flush()""",
    )
    os.truncate(path, 500_000)
    m = mount(path)
    with fails_with(errno.EIO):
        (m / "d").read_bytes()
    assert "past the end" in m.log()
    assert pread(m / "first", 0, 8) == np.int32([7, 7]).tobytes()


@pytest.mark.parametrize("libver", ["earliest", "latest"])
@pytest.mark.parametrize("chunks", [None, (50_000,)])
@pytest.mark.parametrize("odd", [False, True])
def test_salvage_serves_what_is_intact(tmp_path, h5fs, point, mount, libver, chunks, odd):
    path, values = tmp_path / "f.h5", np.arange(1_000_000, dtype="u2") % 4000 + 1
    with h5py.File(path, "w", libver=libver) as file:
        file["whole"] = "text"
        dtype = twelve_bits() if odd else "u2"
        file.create_dataset("cut", values.shape, dtype, chunks=chunks)[...] = values
    os.truncate(path, 1_000_001)
    assert_refused(h5fs(path, point), "truncated", "-o salvage")
    m = mount(path, "salvage")
    assert (m / "whole").read_text() == "text"
    assert pread(m / "cut", 0, 200_000) == values[:100_000].tobytes()
    for offset in (999_000, 1_900_000):
        with fails_with(errno.EIO):
            pread(m / "cut", offset, 4096)
    assert "past the end" in m.log()


def test_salvage_never_shows_cut_metadata_as_empty(tmp_path, mount):
    path = tmp_path / "f.h5"
    with h5py.File(path, "w") as file:
        file["pad"] = np.zeros(10_000)
        file.create_group("g").attrs.update({f"a{n}": np.arange(50) for n in range(20)})
    os.truncate(path, path.stat().st_size - 1000)
    m = mount(path, "salvage")
    assert (m / "pad").read_bytes() == bytes(80_000)
    with pytest.raises(OSError):
        os.listdir(m / "g.attrs")


def test_strings_in_a_metadata_cache_image_are_the_new_ones(tmp_path, mount):
    path = tmp_path / "f.h5"
    with h5py.File(path, "w", libver=("v110", "v110")) as file:
        file["s"], file["pad"] = ["old"], np.arange(1000)
    access = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
    access.set_libver_bounds(h5py.h5f.LIBVER_V110, h5py.h5f.LIBVER_V110)
    library, generate_image = ctypes.CDLL(h5py.h5p.__file__), (ctypes.c_int * 3)(1, 1, -1)
    assert library.H5Pset_mdc_image_config(ctypes.c_int64(access.id), generate_image) >= 0
    with h5py.File(h5py.h5f.open(bytes(path), h5py.h5f.ACC_RDWR, access)) as file:
        file["s"][:] = ["new"]
    assert (mount(path) / "s").read_text() == "new\n"


@pytest.mark.parametrize("damaged", ["group", "group/target"])
def test_damage_never_makes_a_reference_null(file, mount, tmp_path, damaged):
    target = file.create_dataset("group/target", data=np.arange(4))
    file.create_dataset("object", data=[target.ref], dtype=h5py.ref_dtype)
    file.create_dataset("region", data=[target.regionref[1:3]], dtype=h5py.regionref_dtype)
    header = h5py.h5o.get_info(file[damaged].id).addr
    file.close()
    overwrite(tmp_path / "data.h5", header, b"\xff" * 16)
    m = mount(tmp_path / "data.h5")
    with fails_with(errno.EIO):
        (m / "region").read_bytes()
    assert f"/{damaged}" in m.log()
    if damaged == "group":
        with fails_with(errno.EIO):
            (m / "object").read_bytes()
    else:
        assert json.loads((m / "object").read_text()) == "/group/target"


def test_a_dataset_without_its_dataspace_is_no_named_datatype(file, mount, tmp_path):
    file["x"], file["type"] = np.arange(5), np.dtype("i4")
    header = h5py.h5o.get_info(file["x"].id).addr
    file.close()
    # The first message follows a prefix of 16 bytes, and starts with its kind.
    assert pread(tmp_path / "data.h5", header + 16, 2) == b"\1\0"
    overwrite(tmp_path / "data.h5", header + 16, b"\0")
    m = mount(tmp_path / "data.h5")
    with fails_with(errno.EIO):
        (m / "x").read_bytes()
    assert (m / "type").read_bytes() == b""


def test_a_reference_to_a_removed_object_is_null(file, mount, tmp_path):
    target = file.create_dataset("target", data=np.arange(4))
    file.create_dataset("object", data=[target.ref], dtype=h5py.ref_dtype)
    file.create_dataset("region", data=[target.regionref[1:3]], dtype=h5py.regionref_dtype)
    header = h5py.h5o.get_info(target.id).addr
    del file["target"]
    file.close()
    overwrite(tmp_path / "data.h5", header, b"\xff" * 16)
    m = mount(tmp_path / "data.h5")
    assert [(m / name).read_text() for name in ("object", "region")] == ["null\n"] * 2


@pytest.mark.parametrize("chunks", [None, (2,)])
def test_data_reads_though_its_fill_value_does_not(tmp_path, mount, chunks):
    path = tmp_path / "f.h5"
    with h5py.File(path, "w") as file:
        file.create_dataset("s", (4,), h5py.string_dtype(), chunks=chunks, fillvalue="absent")
        file["s"][:] = list("abcd")
    image = path.read_bytes()
    heap = image.index(b"GCOL").to_bytes(8, "little")
    path.write_bytes(image.replace(b"\6\0\0\0" + heap, b"\6\0\0\0" + (8).to_bytes(8, "little")))
    with h5py.File(path) as file:
        assert file["s"][:].tolist() == [b"a", b"b", b"c", b"d"]
        with pytest.raises((OSError, RuntimeError)):
            file["s"].fillvalue  # noqa: B018
    m = mount(path)
    assert (m / "s").read_text() == "a\nb\nc\nd\n"
    assert "fill value" in (m / "s.info").read_text()


@pytest.fixture
def coarse(tmp_path_factory):
    """A folder on a file system whose times are whole seconds."""
    folder = tmp_path_factory.mktemp("coarse")
    image = folder.with_suffix(".img")
    make = f"truncate -s 16M {image} && mke2fs -q -t ext4 -I 128 {image}"
    if subprocess.run(f"{make} && mount -o loop {image} {folder}", shell=True).returncode:
        pytest.skip("needs root and a loop device")
    yield folder
    run("umount", "-l", folder)


def test_two_changes_within_a_whole_second_are_both_seen(coarse, mount):
    with h5py.File(coarse / "f.h5", "w") as file:
        file["d"] = np.zeros(100, "u1")
    m = mount(coarse / "f.h5")
    time.sleep(1.03 - time.time() % 1)
    with h5py.File(coarse / "f.h5", "r+") as file:
        file["d"][:] = 1
    with subprocess.Popen(["bash", "-c", f"sleep 0.4; cat {m}/d"], stdout=subprocess.DEVNULL):
        time.sleep(0.7)
        with h5py.File(coarse / "f.h5", "r+") as file:
            file["d"][:] = 2
    wait_until(lambda: (m / "d").read_bytes() == b"\2" * 100)


def test_plugins_are_found_in_a_conda_environment(file, binary, tmp_path, point, h5fs, fuse):
    values = np.arange(1000, dtype="i2").reshape(20, 50)
    file.create_dataset("x", data=values, **hdf5plugin.FciDecomp())
    file.close()
    (tmp_path / "conda/lib/hdf5").mkdir(parents=True)
    (tmp_path / "conda/lib/hdf5/plugin").symlink_to(hdf5plugin.PLUGIN_PATH)
    variables = {name: value for name, value in os.environ.items() if name != "HDF5_PLUGIN_PATH"}
    run(binary, tmp_path / "data.h5", point, env={**variables, "CONDA_PREFIX": tmp_path / "conda"})
    assert (point / "x").read_bytes() == values.tobytes()
    assert h5fs("unmount", point).returncode == 0


@pytest.mark.parametrize("rows", [(3, 3), (4, 2), (1, 3), (0, 2)], ids=str)
@pytest.mark.parametrize("interleaved", [False, True])
def test_unlimited_mappings_read_as_by_h5py(tmp_path, mount, rows, interleaved):
    shape = (2, 4) if interleaved else (1, 8)
    layout = h5py.VirtualLayout(shape, "i4", maxshape=(None, shape[1]))
    endless = h5py.h5s.UNLIMITED
    for number, count in enumerate(rows):
        with h5py.File(tmp_path / f"{number}.h5", "w") as source:
            values = np.arange(count * 4, dtype="i4").reshape(count, 4) + 100 * number
            source.create_dataset("d", data=values, maxshape=(None, 4), chunks=(1, 4))
        part = h5py.VirtualSource(f"{number}.h5", "d", (1, 4), maxshape=(None, 4))[0:endless, :]
        if interleaved:
            layout[number:endless:2, :] = part
        else:
            layout[0:endless, 4 * number : 4 * number + 4] = part
    with h5py.File(tmp_path / "f.h5", "w") as file:
        file.create_virtual_dataset("d", layout, fillvalue=-1)
    with h5py.File(tmp_path / "f.h5") as file:
        wanted = file["d"][...]
    assert wanted.size >= 4 * sum(rows)
    m = mount(tmp_path / "f.h5")
    assert np.load(m / "d.npy").tolist() == wanted.tolist()
    assert np.load(m / "d@-1.npy").tolist() == wanted[-1].tolist()
