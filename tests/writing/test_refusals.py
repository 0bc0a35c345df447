"""What a writable mount refuses, so that nothing is lost by surprise."""

import errno
import os
import subprocess
import sys

import h5py
import hdf5plugin
import numpy as np
import pytest

from support import assert_refused, fails_with, is_mounted
from support.arrays import assert_holds, creation_list, ramp, store_bytes
from support.editing import (
    assert_only_values_changed,
    assert_unchanged,
    npy_bytes,
    pwrite,
    refused,
    reopened,
    set_xattr,
    shell_fails,
    writable,
)


def assert_not_writable(m, name, mention):
    content = (m / name).read_bytes()
    with refused(m, mention, errno.EPERM):
        pwrite(m / name, 0, b"1")
    with fails_with(errno.EPERM):
        (m / name).write_bytes(content)
    with fails_with(errno.EPERM):
        os.truncate(m / name, 0)
    assert (m / name).read_bytes() == content


@pytest.fixture
def m(file, mount):
    file["x"] = ramp(4, 3)
    file["x"].attrs["units"] = "K"
    file["table"] = ramp(2, dtype=[("id", "<i4")])
    file.create_dataset("ragged", (2,), h5py.vlen_dtype("<i4"))[0] = [1, 2]
    file.create_dataset("references", data=[file["x"].ref], dtype=h5py.ref_dtype)
    return writable(mount, file)


@pytest.mark.parametrize(
    "name", ["ragged", "references", "references.json", "x.tiff", "x.png", "x.info"]
)
def test_json_lines_references_and_other_views_are_not_written(m, name):
    assert_not_writable(m, name, name.partition(".")[0])
    assert_unchanged(m)


def test_the_header_of_a_npy_view_is_not_written_in_place(m):
    with refused(m, "/x", errno.EPERM, errno.EINVAL):
        pwrite(m / "x.npy", (m / "x.npy").read_bytes().index(b"<i4"), b"<f4")
    assert_unchanged(m)


def test_other_files_are_never_written(file, mount, sample, tmp_path):
    raw = tmp_path / "raw.bin"
    ramp(4).tofile(raw)
    file["linked"] = h5py.ExternalLink(sample.name, "/group")
    file.create_dataset("raw", (4,), "<i4", external=[(raw, 0, 16)])
    layout = h5py.VirtualLayout((10,), "<i8")
    layout[:] = h5py.VirtualSource(sample.name, "group/numbers", (10,))
    file.create_virtual_dataset("virtual", layout)
    before = sample.read_bytes(), raw.read_bytes()
    m = writable(mount, file)
    for name in ["linked/numbers", "raw", "virtual"]:
        assert_not_writable(m, name, os.path.basename(name))
    for change in [
        lambda: os.mkdir(m / "linked/new"),
        lambda: (m / "linked/new").touch(),
        lambda: os.unlink(m / "linked/numbers"),
        lambda: set_xattr(m / "linked/numbers", "units", "K"),
        lambda: os.rename(m / "raw", m / "linked/raw"),
        lambda: os.rename(m / "linked/numbers", m / "numbers"),
        lambda: os.link(m / "linked/numbers", m / "numbers"),
    ]:
        with fails_with(errno.EPERM, errno.EXDEV):
            change()
    assert_unchanged(m)
    assert (sample.read_bytes(), raw.read_bytes()) == before


@pytest.mark.parametrize(
    "storage", [{"scaleoffset": 2}, hdf5plugin.Zfp(rate=8)], ids=["scaleoffset", "zfp"]
)
def test_a_dataset_with_a_lossy_filter_is_not_written(file, mount, tmp_path, storage):
    file.create_dataset("x", data=ramp(40, dtype="<f8") / 7, **storage)
    file.close()
    before = (tmp_path / "data.h5").read_bytes()
    m = mount(tmp_path / "data.h5", "rw", env={"HDF5_PLUGIN_PATH": hdf5plugin.PLUGIN_PATH})
    assert_not_writable(m, "x", "/x")
    m.unmount()
    assert (tmp_path / "data.h5").read_bytes() == before


def test_a_dataset_whose_filter_cannot_encode_is_not_written(file, mount):
    file.create_dataset("x", data=ramp(400, dtype="<i2").reshape(20, 20), **hdf5plugin.FciDecomp())
    m = writable(mount, file)
    with refused(m, "/x", errno.EPERM):
        pwrite(m / "x", 0, bytes(800))
    assert_unchanged(m)


@pytest.fixture
def narrow(tmp_path, mount):
    """A mount of 12-bit integers, `plain` and `packed` by the n-bit filter."""
    file = h5py.File(tmp_path / "data.h5", "w", libver="latest")
    datatype = h5py.h5t.STD_I16LE.copy()
    datatype.set_precision(12)
    store_bytes(file, "plain", datatype, ramp(4, dtype="<i2").tobytes())
    plist = creation_list((4,))
    plist.set_filter(h5py.h5z.FILTER_NBIT)
    h5py.h5d.create(file.id, b"packed", datatype, h5py.h5s.create_simple((4,)), plist)
    file["packed"][...] = ramp(4)
    return writable(mount, file)


@pytest.mark.parametrize("name", ["plain", "packed"])
def test_a_value_that_would_not_read_back_is_refused(narrow, name):
    pwrite(narrow / name, 0, np.int16(-2048).tobytes())
    with refused(narrow, name, errno.EPERM, errno.EINVAL):
        pwrite(narrow / name, 2, np.int16([5, 30000]).tobytes())
    assert_only_values_changed(narrow, **{name: [-2048, 2, 3, 4]})


@pytest.mark.parametrize("suffix", ["", ".npy"])
def test_a_replacement_with_a_value_that_would_not_read_back_is_dropped(narrow, suffix):
    values = np.int16([5, 6, 7, 30000])
    with refused(narrow, "plain", errno.EPERM, errno.EINVAL):
        (narrow / f"plain{suffix}").write_bytes(npy_bytes(values) if suffix else values.tobytes())
    assert_unchanged(narrow, status=1)


@pytest.mark.parametrize("name", ["x@0", "x.npy", "x.info", "x.frames/0.npy", "table.fields/id"])
def test_a_view_is_neither_removed_nor_renamed(m, name):
    with refused(m, name[0], errno.EPERM):
        os.unlink(m / name)
    with fails_with(errno.EPERM):
        os.rename(m / name, m / "new")
    assert_unchanged(m)


@pytest.mark.parametrize("name", ["x.attrs", "x.frames", "table.fields"])
def test_a_folder_of_views_is_neither_removed_nor_renamed(m, name):
    with fails_with(errno.EPERM):
        os.rmdir(m / name)
    with fails_with(errno.EPERM):
        os.rename(m / name, m / "new")
    assert_unchanged(m)


def test_a_listed_form_stands_for_its_dataset(file, mount):
    file["x"], file["y"], file["g/z"] = ramp(3), ramp(4), ramp(5)
    m = writable(mount, file, "list=npy")
    os.unlink(m / "x.npy")
    os.rename(m / "y.npy", m / "new.npy")
    assert not shell_fails("rm -r g", m)
    assert os.listdir(m) == ["new.npy"]
    with reopened(m) as after:
        assert list(after) == ["new"]
        assert np.array_equal(after["new"], ramp(4))


@pytest.fixture
def shared(file, mount):
    """A mount in which the groups `one` and `two` are the same."""
    file["one/x"], file["one/deep/y"] = ramp(3), ramp(4)
    file["two"] = file["one"]
    return writable(mount, file)


def test_nothing_is_removed_below_a_group_with_several_names(shared):
    for name in ["two/x", "two/deep/y"]:
        with refused(shared, name[-1], errno.EPERM):
            os.unlink(shared / name)
    assert shell_fails("rm -r two/*", shared)
    assert_unchanged(shared)


def test_rmdir_of_one_name_of_a_group_removes_just_that_link(shared):
    os.rmdir(shared / "two")
    assert_holds(shared / "one/deep/y", ramp(4))
    os.unlink(shared / "one/x")
    with reopened(shared) as after:
        assert (list(after), list(after["one"])) == (["one"], ["deep"])


def test_a_group_cannot_be_moved_into_itself_by_its_other_name(shared):
    os.mkdir(shared / "one/new")
    assert (shared / "two/new").is_dir()
    with fails_with(errno.EINVAL, errno.EPERM):
        os.rename(shared / "one/deep", shared / "two/deep/inside")
    assert_holds(shared / "one/deep/y", ramp(4))


def test_a_group_shown_in_place_of_a_link_is_not_emptied(file, mount):
    file["elsewhere/x"] = ramp(3)
    file["top/link"] = h5py.SoftLink("/elsewhere")
    m = writable(mount, file, "root=/top")
    with refused(m, "x", errno.EPERM):
        os.unlink(m / "link/x")
    os.rmdir(m / "link")
    with reopened(m) as after:
        assert (list(after["top"]), list(after["elsewhere"])) == ([], ["x"])


@pytest.fixture
def scaled(file, mount):
    file["time"], file["first"], file["second"], file["other"] = (ramp(4) for _ in range(4))
    file["time"].make_scale("time")
    for name in ["first", "second"]:
        file[name].dims[0].attach_scale(file["time"])
    return writable(mount, file)


def test_an_attached_dimension_scale_is_not_removed(scaled):
    with refused(scaled, "time", errno.EPERM):
        os.unlink(scaled / "time")
    with refused(scaled, "time", errno.EPERM):
        os.rename(scaled / "other", scaled / "time")
    assert_unchanged(scaled)


def test_removing_a_variable_detaches_its_scales(scaled):
    os.unlink(scaled / "first")
    with reopened(scaled) as after:
        users = [after[row[0]].name for row in after["time"].attrs["REFERENCE_LIST"]]
        assert users == ["/second"]
        assert after["second"].dims[0][0] == after["time"]


def test_a_scale_is_removed_once_its_variables_are_gone(scaled):
    os.unlink(scaled / "first")
    os.rename(scaled / "other", scaled / "second")
    os.unlink(scaled / "time")
    with reopened(scaled) as after:
        assert list(after) == ["second"]


@pytest.mark.parametrize("mode", ["r", "r+"])
def test_a_file_that_another_program_has_locked_is_refused(fuse, h5fs, sample, point, mode):
    with h5py.File(sample, mode):
        assert_refused(h5fs("-o", "rw", sample, point), sample, "lock")
    assert not is_mounted(point)


def test_a_writable_mount_holds_the_exclusive_lock(mount, h5fs, sample, point):
    m = mount(sample, "rw")
    with pytest.raises(OSError, match="lock"):
        h5py.File(sample)
    assert_refused(h5fs("-o", "rw", sample, point), sample, "lock")
    m.unmount()
    h5py.File(sample, "r+").close()


def test_a_file_flagged_open_for_write_is_refused(fuse, h5fs, tmp_path, point):
    path = tmp_path / "crashed.h5"
    crash = "import h5py, os; f = h5py.File('crashed.h5', 'w', libver='latest'); f.flush()"
    subprocess.run([sys.executable, "-c", f"{crash}; os._exit(0)"], cwd=tmp_path, check=True)
    before = path.read_bytes()
    assert_refused(h5fs("-o", "rw", path, point), path, "open for write")
    assert path.read_bytes() == before


@pytest.mark.parametrize("option", ["rw", "create"])
@pytest.mark.parametrize(("driver", "name"), [("family", "run%d.h5"), ("split", "run")])
def test_a_file_stored_as_several_is_refused(fuse, h5fs, tmp_path, point, driver, name, option):
    size = {"memb_size": 4096} if driver == "family" else {}
    with h5py.File(tmp_path / name, "w", driver=driver, **size) as file:
        file["x"] = ramp(5000)
    before = {path: path.read_bytes() for path in tmp_path.glob("run*")}
    assert_refused(h5fs("-o", option, tmp_path / name, point), "several files")
    assert {path: path.read_bytes() for path in tmp_path.glob("run*")} == before
