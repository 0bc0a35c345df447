"""After any edit, netCDF-C reads the file and can go on writing to it."""

import errno
import json
import os
import shutil
import sys

import h5py
import netCDF4
import numpy as np
import pytest

from support import run
from support.arrays import ramp
from support.editing import append, refused, set_xattr, shell, shell_fails

# In a process of its own, as netCDF crashes on bad bookkeeping. It also writes to every group.
DESCRIBE = """
import json, sys, netCDF4, numpy as np
def attributes(item):
    values = {name: np.asarray(item.getncattr(name)) for name in item.ncattrs()}
    return {name: [value.dtype.str[1:] if value.dtype.kind != "U" else "text", value.tolist()]
            for name, value in values.items()}
found = {}
def visit(group):
    found[group.path] = {"dimensions": {n: len(d) for n, d in group.dimensions.items()},
                         "attributes": attributes(group)}
    for name, variable in group.variables.items():
        found[f"{group.path.rstrip('/')}/{name}"] = {
            "dimensions": [f"{d.group().path.rstrip('/')}/{d.name}" for d in variable.get_dims()],
            "values": variable[...].tolist(), "attributes": attributes(variable)}
    for child in group.groups.values():
        visit(child)
def extend(group):
    group.createDimension("later", 2)
    group.createVariable("added", "i4", ("later", *list(group.dimensions)[:1]))
    for child in group.groups.values():
        extend(child)
with netCDF4.Dataset(sys.argv[1]) as data:
    visit(data)
with netCDF4.Dataset(sys.argv[2], "a") as data:
    extend(data)
netCDF4.Dataset(sys.argv[2]).close()
print(json.dumps(found))
"""

COPIERS = {
    "cp": "cp -a {0}/. {1}",
    "rsync": "rsync -rX {0}/ {1}",
    "tar": "tar c --xattrs --sort=name -C {0} . | tar x --xattrs -C {1}",
    "tar-reversed": "(cd {0}; find . -type d; find . -type f | sort -r)"
    " | tar c --xattrs --no-recursion -C {0} -T - | tar x --xattrs -C {1}",
}


def describe(path):
    scratch = shutil.copy(path, path.with_suffix(".scratch"))
    assert_scales_agree(path)
    return json.loads(run(sys.executable, "-c", DESCRIBE, path, scratch))


def assert_scales_agree(path):
    """Each variable's list of scales and each scale's list of variables say the same."""
    forward, backward = [], []
    with h5py.File(path) as file:

        def note(_, item):
            for axis, scales in enumerate(item.attrs.get("DIMENSION_LIST", [])):
                forward.extend((item.name, axis, file[scale].name) for scale in scales)
            for user, axis in item.attrs.get("REFERENCE_LIST", []):
                backward.append((file[user].name, axis, item.name))

        file.visititems(note)
    assert sorted(forward) == sorted(backward)


@pytest.fixture
def path(tmp_path):
    with netCDF4.Dataset(tmp_path / "climate.nc", "w") as data:
        data.Conventions, data.level, data.number = "CF-1.8", "2", np.int64(7)
        for name, size in [("time", None), ("x", 3), ("bare", 2), ("pair", 2), ("empty", None)]:
            data.createDimension(name, size)
        data.createVariable("x", "f8", ("x",))[:] = [1.5, 2.5, 3.5]
        data.createVariable("time", "i4", ("time",))[:] = [0, 1]
        data.createVariable("pair", "i2", ("pair", "x"))[:] = ramp(2, 3)
        data.createVariable("none", "f4", ("empty", "x"))
        data.createVariable("flags", "u1", ("time",))[:] = [1, 2]
        t = data.createVariable("t", "f4", ("time", "x"), zlib=True, fill_value=-9)
        t[:], t.units, t.valid_range, t.run = ramp(2, 3), "1", np.float32([0, 99]), "12"
        scalar = data.createVariable("scalar", "i2", (), fill_value=-1)
        scalar[...], scalar.code = 5, "4326"
        group = data.createGroup("g")
        group.edition = "3"
        group.createDimension("y", 2)
        group.createVariable("y", "i4", ("y",))[:] = [10, 20]
        group.createVariable("a", "i4", ("y", "x", "bare"))[:] = ramp(2, 3, 2)
    return tmp_path / "climate.nc"


@pytest.fixture
def before(path):
    return describe(path)


@pytest.fixture
def m(path, mount):
    return mount(path, "rw")


def after(m, path, status=0):
    m.unmount(status)
    return describe(path)


@pytest.mark.parametrize("copier", COPIERS)
def test_a_copy_of_a_whole_file_is_the_same_to_netcdf(path, before, mount, tmp_path, copier):
    source, copy = mount(path), mount(tmp_path / "copy.h5", "create")
    shell(COPIERS[copier].format(source, copy), tmp_path)
    assert after(copy, tmp_path / "copy.h5") == before


@pytest.mark.parametrize("command", ["cp -a", "rsync -X"])
def test_a_copy_of_a_variable_keeps_its_dimensions(path, before, m, command):
    names = ["t", "x", "time", "pair", "none", "flags", "scalar", "g/a", "g/y"]
    shell("; ".join(f"{command} {name} {name}2" for name in names), m)
    assert after(m, path) == before | {f"/{name}2": before[f"/{name}"] for name in names}


@pytest.mark.parametrize("copier", COPIERS)
def test_a_copy_of_a_group_has_dimensions_of_its_own(path, before, m, copier):
    shell("mkdir h; " + COPIERS[copier].format("g", "h"), m)
    found = after(m, path)
    assert found["/h"] == before["/g"]
    assert found["/h/a"] == before["/g/a"] | {"dimensions": ["/h/y", "/x", "/bare"]}
    assert found["/g/a"] == before["/g/a"]


def test_rsync_brings_a_copy_up_to_date(path, mount, tmp_path):
    older = shutil.copy(path, tmp_path / "older.nc")
    with netCDF4.Dataset(path, "a") as data:
        data["time"][2], data["t"][2], data["flags"][2], data["x"][0] = 2, 7, 3, 0.5
        data["time"].units = "days"
    source, copy = mount(path), mount(older, "rw")
    shell(f"rsync -rXI {source}/ {copy}", tmp_path)
    assert after(copy, older) == describe(path)


def test_a_variable_copied_without_its_dimensions_has_its_values(path, before, mount, tmp_path):
    source, copy = mount(path), mount(tmp_path / "copy.nc", "create")
    shell(f"cp -a {source}/t {source}/pair {copy}", tmp_path)
    assert "/t: the copy lacks its dimensions" in copy.unmount(1).stderr
    found = describe(tmp_path / "copy.nc")
    assert found["/t"]["values"] == before["/t"]["values"]
    assert found["/pair"]["values"] == before["/pair"]["values"]


def test_a_copy_of_a_file_from_before_netcdf_4_4_has_netcdfs_types(path, mount, tmp_path):
    with h5py.File(path, "r+") as file:
        del file.attrs["_NCProperties"], file["t"].attrs["_Netcdf4Coordinates"]
    source, copy = mount(path), mount(tmp_path / "copy.h5", "create")
    shell(f"cp -a {source}/. {copy}", tmp_path)
    assert after(copy, tmp_path / "copy.h5") == describe(path)


def test_a_copy_of_an_enum_keeps_its_names_and_its_fill_value(path, mount):
    with netCDF4.Dataset(path, "a") as data:
        kind = data.createEnumType("u1", "kind", {"none": 0, "some": 1})
        data.createVariable("sky", kind, ("bare",), fill_value=0)[:] = [1, 1]
    m = mount(path, "rw")
    shell("cp -a sky copy", m)
    wanted = {"dimensions": ["/bare"], "values": [1, 1], "attributes": {"_FillValue": ["u1", 0]}}
    assert after(m, path)["/copy"] == wanted
    with netCDF4.Dataset(path) as data:
        assert data["copy"].datatype.enum_dict == {"none": 0, "some": 1}


def test_a_copy_reads_as_missing_where_it_is_unwritten(path, m):
    shell("cp -a t copy; setfattr -n user.h5fs.shape -v '[3,3]' copy", m)
    assert after(m, path)["/copy"]["values"][2] == [None] * 3


@pytest.mark.parametrize("name", ["t", "x"])
def test_an_editors_backup_keeps_its_dimensions(path, before, m, name):
    content = (m / name).read_bytes()
    os.rename(m / name, m / f"{name}~")
    (m / name).write_bytes(content)
    assert after(m, path) == before | {f"/{name}~": before[f"/{name}"]}


def test_variables_grow_along_an_unlimited_dimension(path, m):
    np.save(m / "t.npy", ramp(4, 3, dtype="<f4"))
    append(m / "time", np.int32(2).tobytes())
    with refused(m, "dimension scales", errno.EPERM):
        np.save(m / "x.npy", np.zeros(4))
    found = after(m, path, status=1)
    assert found["/t"]["values"] == ramp(4, 3).tolist()
    assert found["/time"]["values"] == [0, 1, 2, None]


def test_a_fill_value_follows_the_type_of_its_variable(path, m):
    np.save(m / "scalar.npy", np.float64(2.5))
    assert after(m, path)["/scalar"]["attributes"]["_FillValue"] == ["f8", -1]


def test_renaming_and_removing_keep_dimensions_in_reach(path, before, m):
    for old, new in [("g/a", "a"), ("x", "g/x")]:
        with refused(m, "group of its dimensions", errno.EPERM):
            os.rename(m / old, m / new)
    with refused(m, "two names", errno.EPERM):
        os.link(m / "x", m / "x2")
    with refused(m, "leads nowhere", errno.EPERM):
        os.symlink("absent", m / "link")
    shell("mv x lon; mv t g/t; mkdir top; mv g top; rm none empty", m)
    found = after(m, path)
    assert found["/top/g/t"] == before["/t"] | {"dimensions": ["/time", "/lon"]}
    assert "empty" not in found["/"]["dimensions"]


def test_a_dimension_of_a_coordinate_variable_is_not_removed(path, m):
    shell("rm t none g/a", m)
    with refused(m, "attached", errno.EPERM):
        os.unlink(m / "x")
    assert after(m, path)["/pair"]["dimensions"] == ["/pair", "/x"]


def test_bookkeeping_cannot_be_made_wrong(path, before, m):
    for command in [
        "setfattr -n user.DIMENSION_LIST -v nonsense t",
        """setfattr -n user.DIMENSION_LIST -v '[["/x"],["/time"]]' t""",
        """setfattr -n user.DIMENSION_LIST -v '[["/time"]]' t""",
        "setfattr -n user.REFERENCE_LIST -v '[]' x",
        "setfattr -n user._Netcdf4Dimid -v 0 x",
        "setfattr -n user._Netcdf4Coordinates -v '[1,0]' t",
        "setfattr -n user.CLASS -v DIMENSION_SCALE t",
        "setfattr -n user.CLASS -v other x",
        "setfattr -n user._NCProperties -v other .",
        "setfattr -n user._FillValue -v 0.5 time",
        "setfattr -x user.CLASS x",
        "rm x.attrs/REFERENCE_LIST",
        "rm bare.attrs/NAME",
        "echo text > scalar.attrs/DIMENSION_LIST",
        "mv t.attrs/DIMENSION_LIST t.attrs/other",
        "mv scalar.attrs/code scalar.attrs/DIMENSION_LIST",
    ]:
        assert shell_fails(command, m), command
    assert after(m, path) == before


def test_dimensions_are_attached_and_detached_by_their_attribute(path, m):
    np.save(m / "new.npy", ramp(3, 2))
    set_xattr(m / "new", "DIMENSION_LIST", '[["/x"], ["/bare"]]')
    shell("rm flags.attrs/DIMENSION_LIST; sed -i s/bare/pair/ g/a.attrs/DIMENSION_LIST", m)
    found = after(m, path)
    assert found["/new"]["dimensions"] == ["/x", "/bare"]
    assert found["/g/a"]["dimensions"] == ["/g/y", "/x", "/pair"]
    assert found["/flags"]["values"] == [1, 2]


def test_new_attributes_have_netcdfs_types(path, m):
    cases = {
        "units": ("1", ["text", "1"]),
        "comment": ("dry", ["text", "dry"]),
        "_FillValue": ("-999", ["i4", -999]),
        "missing_value": ("-1", ["i4", -1]),
        "valid_range": ("[0, 50]", ["i4", [0, 50]]),
        "scale_factor": ("2", ["f8", 2]),
        "count": ("5", ["i8", 5]),
        "matrix": ("[[1,2],[3,4]]", ["text", "[[1,2],[3,4]]"]),
    }
    for name, (text, _) in cases.items():
        set_xattr(m / "time", name, text)
        shell(f"echo '{text}' > g/y.attrs/{name}", m)
    found = after(m, path)
    for variable in ["/time", "/g/y"]:
        assert found[variable]["attributes"] == {name: case[1] for name, case in cases.items()}
    with h5py.File(path) as file:
        assert file["time"].attrs.get_id("comment").dtype == "S3"


def test_an_edit_that_fits_keeps_the_type_and_the_order(path, mount):
    def forms():
        with h5py.File(path) as file:
            attributes = file["t"].attrs
            return [(name, attributes.get_id(name).get_type().encode()) for name in attributes]

    old = forms()
    m = mount(path, "rw")
    shell("echo K > t.attrs/units; setfattr -n user.run -v 7 t; sed -i s/7/34/ t.attrs/run", m)
    assert after(m, path)["/t"]["attributes"]["run"] == ["text", "34"]
    assert forms() == old


@pytest.mark.parametrize("backupcopy", ["yes", "no"])
def test_vim_edits_an_attribute(path, before, m, backupcopy):
    settings = f"set writebackup backupskip= backupcopy={backupcopy}"
    shell(f"vim.tiny -u NONE -i NONE -N -es -c '{settings}' -c s/12/345/ -c wq t.attrs/run", m)
    before["/t"]["attributes"]["run"] = ["text", "345"]
    assert after(m, path) == before


def test_the_classic_model_keeps_its_types_and_numbering(tmp_path, mount):
    path = tmp_path / "classic.nc"
    with netCDF4.Dataset(path, "w", format="NETCDF4_CLASSIC") as data:
        for name in "abc":
            data.createDimension(name, 2)
        data.createVariable("v", "i4", ("c", "b"))[:] = ramp(2, 2)
    m = mount(path, "rw")
    shell("rm a; echo 5 > v.attrs/count", m)
    found = after(m, path)
    assert found["/v"]["dimensions"] == ["/c", "/b"]
    assert found["/v"]["attributes"] == {"count": ["i4", 5]}


def test_netcdf_writes_to_a_file_that_h5fs_created(tmp_path, mount):
    m = mount(tmp_path / "new.h5", "create")
    (m / "g").mkdir()
    np.save(m / "g/d.npy", ramp(3))
    assert after(m, tmp_path / "new.h5")["/g/d"]["values"] == [1, 2, 3]


@pytest.mark.parametrize("copier", COPIERS)
def test_h5pys_scales_and_labels_are_copied(file, mount, tmp_path, copier):
    file["data/v"], file["scales/m"], file["scales/ft"] = ramp(2, 3), ramp(3), -ramp(3)
    for name in ["m", "ft"]:
        file["scales"][name].make_scale(name)
        file["data/v"].dims[1].attach_scale(file["scales"][name])
    file["data/v"].dims[0].label = "row"
    source, copy = mount(file), mount(tmp_path / "copy.h5", "create")
    shell(f"mkdir {copy}/in; " + COPIERS[copier].format(source, copy / "in"), tmp_path)
    copy.unmount()
    assert_scales_agree(tmp_path / "copy.h5")
    with h5py.File(tmp_path / "copy.h5", "r+") as found:
        rows, columns = found["in/data/v"].dims
        assert (rows.label, len(rows), columns.keys()) == ("row", 0, ["m", "ft"])
        columns.detach_scale(found["in/scales/m"])
        assert columns[0].name == "/in/scales/ft"
