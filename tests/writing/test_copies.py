"""`cp -a`, `mv`, `rsync -X` and `tar --xattrs` between mounts: exact types, or a failure."""

import errno
import os
import shutil
import subprocess

import anndata
import h5py
import netCDF4
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from support.editing import comparable, refused, shell, shell_fails, snapshot

COPIERS = {
    "cp": "cp -a $from/. $to",
    "rsync": "rsync -aX $from/ $to",
    "tar": "tar c --xattrs -C $from . | tar x --xattrs -C $to",
    "mv": "mv $from/* $to",
}
every_copier = pytest.mark.parametrize("copier", COPIERS)
CLOUD = h5py.enum_dtype({"clear": 0, "cirrus": 1}, "i1")


@pytest.fixture
def copied(mount, tmp_path):
    """`copied(path, copier)` copies all of a file into a new one, and gives that one's path."""

    def copy(path, copier="cp", *options):
        original = shutil.copy(path, tmp_path / f"original{path.suffix}")
        new = tmp_path / f"copy{path.suffix}"
        source = mount(original, "rw" if copier == "mv" else "ro", *options)
        target = mount(new, "create")
        shell(f"from={source} to={target}; {COPIERS[copier]}", tmp_path)
        target.unmount()
        return new

    return copy


def exactly(path):
    """The stored type and the value of every object and attribute."""
    found = {}

    def note(name, item):
        for key in item.attrs:
            stored = item.attrs.get_id(key).get_type()
            found[name, key] = stored.copy().encode(), comparable(item.attrs[key])
        if isinstance(item, h5py.Dataset):
            stored = item.id.get_type().copy().encode()
            found[name] = stored, item.maxshape, comparable(item[()]), comparable(item.fillvalue)
        elif isinstance(item, h5py.Datatype):
            found[name] = item.id.copy().encode()

    with h5py.File(path) as file:
        file.visititems(note)
    return found


def fill_with_every_type(group):
    twelve = h5py.h5t.STD_U16LE.copy()
    twelve.set_precision(12)
    spaces = h5py.h5t.C_S1.copy()
    spaces.set_size(4), spaces.set_strpad(h5py.h5t.STR_SPACEPAD)
    record = np.dtype([("name", h5py.string_dtype()), ("n", ">i2"), ("sky", CLOUD)])
    ragged = np.array([np.float32([1, 2]), np.float32([3.5])], h5py.vlen_dtype("f4"))
    values = {
        "big": np.arange(3, dtype=">f4"),
        "small": np.int8(5),
        "flag": np.True_,
        "sky": np.array([0, 1], CLOUD),
        "words": np.array(["a", "é\n"], h5py.string_dtype()),
        "ascii": np.array(b"1e-3", h5py.string_dtype("ascii")),
        "fixed": np.array(["é".encode()], h5py.string_dtype("utf-8", 5)),
        "ragged": ragged,
        "records": np.array([("x", 1, 0), ("", -2, 1)], record),
        "complex": np.complex64([1 + 2j]),
        "null": h5py.Empty("<i2"),
        "none": np.zeros((0, 2), "u2"),
        "opaque": np.void(b"\0\xff"),
        "nan": np.float32([np.nan, np.inf, 0.1]),
    }
    for name, value in values.items():
        group[name] = group.attrs[name] = group["big"].attrs[name] = value
    group.create_dataset("twelve", (2,), h5py.Datatype(twelve))[:] = [1, 4095]
    bits = h5py.Datatype(h5py.h5t.STD_B8LE.copy())
    group.create_dataset("bits", (2,), bits, maxshape=(None,))[:] = [1, 0]
    group.create_dataset("spaces", (1,), h5py.Datatype(spaces))[0] = b"ab"
    group.create_dataset("cells", (2,), "(2,3)i2", chunks=(1,), maxshape=(None,))[1] = np.eye(2, 3)
    group.create_dataset("filled", (3,), "u1", maxshape=(None,), fillvalue=255)[0] = 1
    group.create_dataset("scaled", data=[1, 2], scaleoffset=0, compression="gzip")
    group["kind"] = CLOUD
    group["kind"].attrs["n"] = np.uint8(2)


@every_copier
def test_a_copy_has_the_exact_types_of_datasets_and_attributes(file, copied, copier, tmp_path):
    fill_with_every_type(file.create_group("run"))
    file.close()
    assert exactly(copied(tmp_path / "data.h5", copier)) == exactly(tmp_path / "data.h5")


def test_the_byte_order_of_the_mount_does_not_change_a_copy(file, copied, tmp_path):
    fill_with_every_type(file.create_group("run"))
    file.close()
    new = copied(tmp_path / "data.h5", "cp", "byteorder=big")
    assert exactly(new) == exactly(tmp_path / "data.h5")


def test_the_manifest_may_come_after_all_other_xattrs(file, mount, tmp_path):
    file.create_dataset("d", data=np.arange(3, dtype=">f4"), fillvalue=9).attrs["n"] = np.int8(1)
    source, target = mount(file), mount(tmp_path / "copy.h5", "create")
    shutil.copyfile(source / "d", target / "d")
    for name in reversed(os.listxattr(source / "d")):
        os.setxattr(target / "d", name, os.getxattr(source / "d", name))
    target.unmount()
    assert exactly(tmp_path / "copy.h5") == exactly(tmp_path / "data.h5")


@pytest.mark.parametrize("command", ["cp -a", "rsync -X"])
def test_a_npy_and_an_attribute_keep_their_types_too(file, mount, tmp_path, command):
    file["d"] = np.array([0, 1], CLOUD)
    file["d"].attrs["flag"] = True
    file.attrs["large"] = large = np.random.default_rng(0).random(5000)
    source, target = mount(file), mount(tmp_path / "copy.h5", "create")
    shell(
        f"{command} {source}/d.npy {target}; cp -a {source}/.attrs/large {target}/.attrs", tmp_path
    )
    target.unmount()
    assert exactly(tmp_path / "copy.h5") == exactly(tmp_path / "data.h5")
    with h5py.File(tmp_path / "copy.h5") as copy:
        assert comparable(copy.attrs["large"]) == comparable(large)


def test_an_attribute_that_is_moved_to_another_object_keeps_its_type(file, mount):
    file.create_group("a").attrs["gain"] = np.float32([1.5])
    file.create_group("b")
    path, m = file.filename, mount(file, "rw")
    shell("mv a.attrs/gain b.attrs/", m)
    m.unmount()
    with h5py.File(path) as after:
        assert not after["a"].attrs
        assert comparable(after["b"].attrs["gain"]) == comparable(np.float32([1.5]))


@pytest.mark.parametrize("copier", ["cp", "rsync", "tar"])
def test_anndata_reads_a_copy(copied, tmp_path, copier):
    obs = pd.DataFrame({"kind": pd.Categorical(["x", "y"]), "ok": [True, False]}, index=["a", "b"])
    data = anndata.AnnData(scipy.sparse.csr_matrix(np.eye(2)), obs=obs, uns={"note": "5"})
    data.write_h5ad(tmp_path / "cells.h5ad")
    copy = anndata.read_h5ad(copied(tmp_path / "cells.h5ad", copier))
    pd.testing.assert_frame_equal(copy.obs, anndata.read_h5ad(tmp_path / "cells.h5ad").obs)
    assert (copy.X.toarray().tolist(), copy.uns["note"]) == ([[1, 0], [0, 1]], "5")


def test_pandas_reads_a_copy_of_its_fixed_format(copied, tmp_path):
    frame = pd.DataFrame({"fruit": np.array(["fig", None], object), "ripe": [True, False]})
    frame.to_hdf(tmp_path / "shop.h5", key="df")
    wanted = pd.read_hdf(tmp_path / "shop.h5")
    pd.testing.assert_frame_equal(pd.read_hdf(copied(tmp_path / "shop.h5")), wanted)


@pytest.mark.parametrize("copier", ["cp", "rsync", "tar"])
def test_pandas_queries_a_copy_of_an_indexed_table(copied, tmp_path, copier):
    frame = pd.DataFrame({"ripe": [True, False]})
    frame.to_hdf(tmp_path / "shop.h5", key="df", format="table", data_columns=True)
    new = copied(tmp_path / "shop.h5", copier)
    pd.testing.assert_frame_equal(pd.read_hdf(new, where="ripe=True"), frame[:1])
    with h5py.File(new) as copy:
        assert copy["df/_i_table/ripe/abounds"].id.get_type().get_class() == h5py.h5t.BITFIELD


def test_rsync_brings_new_values_that_happen_to_spell_numbers(file, mount, tmp_path):
    file["d"] = np.frombuffer(b"42", "i2")
    with h5py.File(tmp_path / "copy.h5", "w") as copy:
        copy["d"] = np.int16([1])
    source, target = mount(file), mount(tmp_path / "copy.h5", "rw")
    shell(f"rsync -aXI {source}/ {target}", tmp_path)
    target.unmount()
    assert exactly(tmp_path / "copy.h5") == exactly(tmp_path / "data.h5")


@pytest.mark.parametrize("copier", ["cp", "rsync", "tar"])
def test_netcdf_reads_a_copy_with_types_of_its_own(copied, tmp_path, copier):
    inner = np.dtype([("x", "f4"), ("y", "f4")])
    with netCDF4.Dataset(tmp_path / "types.nc", "w") as data:
        data.createDimension("n", 2)
        sky = data.createEnumType("u1", "z_sky", {"clear": 0, "cirrus": 1})
        data.createCompoundType(inner, "z_point")
        track = data.createCompoundType(np.dtype([("at", inner), ("n", "i4")]), "b_track")
        data.createVariable("a", sky, ("n",), fill_value=0)[:] = [1, 1]
        data.createVariable("c", track, ("n",))[0] = np.array(((1, 2), 3), track.dtype)
        data.createVariable("d", data.createVLType("i2", "z_ragged"), ("n",))[0] = np.int16([4, 5])
        data.createVariable("t", "i2", ("n",)).scale_factor = np.float32(0.1)
    with netCDF4.Dataset(copied(tmp_path / "types.nc", copier)) as copy:
        assert sorted(copy.variables) == list("acdt")
        assert copy["a"].datatype.enum_dict == {"clear": 0, "cirrus": 1}
        assert (copy["c"][0].tolist(), copy["d"][0].tolist()) == (((1, 2), 3), [4, 5])
        assert copy["t"].scale_factor.dtype == "f4"


def test_a_slice_takes_along_the_attributes_that_decode_it(mount, tmp_path):
    with netCDF4.Dataset(tmp_path / "from.nc", "w") as data:
        data.createDimension("x", 4)
        t = data.createVariable("t", "i2", ("x",), fill_value=-1)
        t.setncatts({"scale_factor": 0.01, "add_offset": 270.0})
        t[1:] = [281, 282, 283]
    source, target = mount(tmp_path / "from.nc"), mount(tmp_path / "to.nc", "create")
    shell(f"cp -a {source}/t@:2 {target}/t; cp -a {source}/t@2:.npy {target}/u.npy", tmp_path)
    target.unmount()
    with netCDF4.Dataset(tmp_path / "to.nc") as copy:
        assert (copy["t"][:].tolist(), copy["u"][:].tolist()) == ([None, 281], [282, 283])


UNCARRIABLE = {
    "large": lambda item: item.attrs.update(text="x" * 70_000),
    "many": lambda item: item.attrs.update({f"{n:0200}": n for n in range(400)}),
    "reference": lambda item: item.attrs.update(next=item.ref),
    "latin-1": lambda item: item.attrs.update(units=np.array([b"\xb5m", b"s"])),
    "long name": lambda item: item.attrs.update({"n" * 300: 1}),
}


@pytest.mark.parametrize("kind", ["group", "dataset"])
@pytest.mark.parametrize("what", UNCARRIABLE)
def test_what_cannot_be_carried_fails_the_copy_and_stays_where_it_was(mount, tmp_path, kind, what):
    with h5py.File(tmp_path / "from.h5", "w", libver="latest") as file:
        item = file.create_group("it") if kind == "group" else file.create_dataset("it", data=[1])
        UNCARRIABLE[what](item)
        names = list(item.attrs)
    source, target = mount(tmp_path / "from.h5", "rw"), mount(tmp_path / "to.h5", "create")
    assert shell_fails(f"cp -a {source}/it {target}/copied", tmp_path)
    assert "the copy lacks attribute" in target.log()
    assert shell_fails(f"mv {source}/it {target}/moved", tmp_path)
    assert shell_fails(f"mv {source}/it outside", tmp_path)
    assert [name for name in os.listdir(source / "it.attrs") if len(name) < 201] == [
        name for name in names if len(name) < 201
    ]
    shell("rm -r it", source)
    source.unmount()


def test_references_and_dangling_links_fail_the_copy(file, mount, tmp_path):
    file["g/refs"] = np.array([file.create_dataset("g/d", data=[1]).ref], h5py.ref_dtype)
    file["h/away"] = h5py.ExternalLink("absent.h5", "/x")
    path = file.filename
    source, target = mount(file, "rw"), mount(tmp_path / "to.h5", "create")
    for name in "gh":
        assert shell_fails(f"mv {source}/{name} {target}", tmp_path)
    source.unmount()
    with h5py.File(path) as after:
        assert (list(after["g"]), list(after["h"])) == (["d", "refs"], ["away"])


@pytest.mark.parametrize("form", ["info", "parquet", "csv", "npy"])
def test_mv_does_not_remove_a_dataset_for_a_view_that_lacks_its_type(file, mount, tmp_path, form):
    file["g/d"] = np.array([("x", 1)], [("name", h5py.string_dtype()), ("n", "i2")])
    before = snapshot(path := file.filename)
    source, target = mount(file, "rw", f"list={form}"), mount(tmp_path / "to.h5", "create")
    assert shell_fails(f"mv {source}/g {target}", tmp_path)
    source.unmount()
    assert snapshot(path) == before


def test_an_attribute_that_is_lost_on_its_way_fails_the_copy(file, mount, tmp_path):
    file.create_dataset("d", data=[1]).attrs.update(units="K", gain=2)
    source, target = mount(file), mount(tmp_path / "to.h5", "create")
    with refused(target, "lacks attribute gain", errno.EIO), open(target / "d", "wb", 0) as copy:
        copy.write((source / "d").read_bytes())
        for name in set(os.listxattr(source / "d")) - {"user.gain"}:
            os.setxattr(copy.fileno(), name, os.getxattr(source / "d", name))


def test_rsync_gives_attributes_that_exist_the_types_of_their_originals(file, mount, tmp_path):
    file.create_group("g").attrs.update(flag=True, zero=np.int8(0))
    with h5py.File(tmp_path / "copy.h5", "w") as copy:
        copy.create_group("g").attrs.update(flag="no", zero="none")
    source, target = mount(file), mount(tmp_path / "copy.h5", "rw")
    shell(f"rsync -aX {source}/ {target}", tmp_path)
    target.unmount()
    assert exactly(tmp_path / "copy.h5") == exactly(tmp_path / "data.h5")


def test_a_copy_is_not_given_the_packing_of_the_dataset_that_it_replaces(file, mount):
    file["plain"], file["packed"] = [1, 2], [3, 4]
    file["packed"].attrs["scale_factor"] = 0.1
    m = mount(file, "rw")
    assert shell_fails("cp -a plain packed", m)
    assert (m / "packed.tsv").read_text() == "3\n4\n"


def test_a_copy_does_not_give_values_the_names_of_another_enum(file, mount):
    file["sky"] = np.array([0, 1], CLOUD)
    file["mood"] = np.array([1, 1], h5py.enum_dtype({"sad": 0, "glad": 1}, "i1"))
    path, m = file.filename, mount(file, "rw")
    assert shell_fails("cp -a sky mood", m)
    m.unmount(1)
    with h5py.File(path) as after:
        assert after["mood"][()].tolist() == [1, 1]


def test_mv_between_the_files_of_a_folder_is_refused(mount, tmp_path):
    (tmp_path / "folder").mkdir()
    for name in "ab":
        with h5py.File(tmp_path / f"folder/{name}.h5", "w") as file:
            file[f"{name}/d"] = [1]
    before = [snapshot(tmp_path / f"folder/{name}.h5") for name in "ab"]
    m = mount(tmp_path / "folder", "rw")
    with refused(m, "another HDF5 file", errno.EPERM):
        os.rename(m / "a.h5/a/d", m / "b.h5/d")
    assert subprocess.run(["mv", m / "a.h5/a", m / "b.h5"]).returncode
    m.unmount()
    assert [snapshot(tmp_path / f"folder/{name}.h5") for name in "ab"] == before
