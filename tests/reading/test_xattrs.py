"""Attributes, as extended attributes."""

import errno
import os

import h5py
import numpy as np

from support import fails_with, run, xattr

STATE = h5py.enum_dtype({"off": 0, "on": 1}, basetype="u1")

# Each attribute's value in h5py, and the bytes of its xattr.
ATTRIBUTES = {
    "text": ('Å "b"\n', 'Å "b"\n'.encode()),
    "empty": ("", b""),
    "fixed": (np.array(b"ab", "S8"), b"ab"),
    "latin-1": (np.bytes_(b"caf\xe9"), b"caf\xe9"),
    "opaque": (np.void(b"\0\xff\0"), b"\0\xff\0"),
    "null": (h5py.Empty("f4"), b""),
    "null string": (h5py.Empty("S4"), b""),
    "integer": (np.array(-3, ">i2"), b"-3"),
    "largest": (np.uint64(2**64 - 1), b"18446744073709551615"),
    "whole float": (2.0, b"2.0"),
    "single": (np.float32(0.1), b"0.1"),
    "half": (np.float16(0.1), b"0.1"),
    "not finite": ([np.nan, np.inf, -np.inf], b'["NaN","Infinity","-Infinity"]'),
    "boolean": (True, b"true"),
    "complex": (1 - 2.5j, b"[1.0,-2.5]"),
    "enum": (np.array([1, 7], STATE), b'["on",7]'),
    "matrix": ([[1, 2], [3, 4]], b"[[1,2],[3,4]]"),
    "one": ([5], b"[5]"),
    "no elements": (np.zeros((2, 0)), b"[[],[]]"),
    "strings": (["a", 'b"'], b'["a","b\\""]'),
    "opaques": (np.frombuffer(b"\x01\xab", "V1"), b'["01","ab"]'),
    "record": (np.array((1, [2, 3]), [("n", "i1"), ("v", ">i4", 2)]), b'{"n":1,"v":[2,3]}'),
}


def test_each_kind_of_value_has_its_text(file, mount):
    for name, (value, _) in ATTRIBUTES.items():
        file.attrs[name] = value
    m = mount(file)
    found = {name.removeprefix("user."): os.getxattr(m, name) for name in os.listxattr(m)}
    assert found.pop("h5fs.manifest").isascii()
    assert found == {name: text for name, (_, text) in ATTRIBUTES.items()}


def test_getfattr_shows_attributes_beside_the_description(file, mount):
    file["g/x"] = np.zeros((2, 3), "<f4")
    file["g"].attrs["NX_class"] = "NXdata"
    file["g/x"].attrs["units"] = "K"
    lines = run("getfattr", "-d", "g", "g/x", cwd=mount(file)).splitlines()
    assert {'user.NX_class="NXdata"', 'user.units="K"', 'user.h5fs.shape="[2,3]"'} <= set(lines)


def test_dimension_scales_are_shown_by_path(file, mount):
    file["x"], file["time"] = [1, 2], [0, 10]
    file["time"].make_scale()
    file["x"].dims[0].attach_scale(file["time"])
    assert xattr(mount(file) / "x", "DIMENSION_LIST") == '[["/time"]]'


def test_an_attribute_cannot_pose_as_the_description(file, mount):
    file["x"] = np.int32(1)
    file["x"].attrs["h5fs.dtype"] = "mine"
    path = mount(file) / "x"
    assert xattr(path, "h5fs.dtype") == "<i4"
    assert xattr(path, "h5fs.attr.h5fs.dtype") == "mine"
    assert "user.h5fs.attr.h5fs.dtype" in os.listxattr(path)


def test_awkward_names_do_not_spoil_the_list(file, mount):
    file.attrs[b"caf\xe9"], file.attrs["a/b"], file.attrs["n" * 300] = "1", "2", "3"
    m = mount(file)
    assert os.getxattr(m, b"user.caf\xe9") == b"1"
    assert xattr(m, "a/b") == "2"
    assert sorted(os.getxattr(m, name) for name in os.listxattr(m)[1:]) == [b"1", b"2", b"3"]


def test_a_value_past_the_limit_of_linux_is_e2big(file, mount):
    file.attrs["fits"], file.attrs["large"] = "x" * 65536, "x" * 65537
    m = mount(file)
    assert xattr(m, "fits") == "x" * 65536
    with fails_with(errno.E2BIG):
        xattr(m, "large")
    assert (m / ".attrs/large").read_text() == "x" * 65537


def test_an_absent_attribute_is_enodata(sample, mount):
    m = mount(sample)
    for name in ("user.absent", "user.h5fs.chunks"):
        with fails_with(errno.ENODATA):
            os.getxattr(m / "greeting", name)
    assert m.log() == ""
