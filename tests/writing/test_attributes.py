"""Setting and removing attributes, as xattrs and as files under `.attrs/`."""

import errno
import json
import os

import h5py
import numpy as np
import pytest

from support import fails_with, run, xattr
from support.arrays import ramp
from support.editing import (
    assert_unchanged,
    comparable,
    noise,
    refused,
    reopened,
    set_xattr,
    shell,
    writable,
)

PAIR = np.dtype([("id", "<i2"), ("x", ">f4")])
COLOUR = h5py.enum_dtype({"red": 1, "blue": 2}, "u1")

# The old value, the text that is set, and the new value.
EXISTING = {
    "byte": (np.int8(1), "-128", np.int8(-128)),
    "wide": (np.uint64(1), str(2**64 - 1), np.uint64(2**64 - 1)),
    "float": (np.float32(1), "3", np.float32(3)),
    "matrix": (ramp(2, 2, dtype=">i2"), "[[5, 6], [7, 8]]", np.array([[5, 6], [7, 8]], ">i2")),
    "flag": (np.True_, "false", np.False_),
    "complex": (np.complex64(1), "[1.5,-2.0]", np.complex64(1.5 - 2j)),
    "colour": (np.array(1, COLOUR), '"blue"', np.uint8(2)),
    "pair": (np.zeros(1, PAIR), '[{"id":3,"x":0.5}]', np.array([(3, 0.5)], PAIR)),
    "text": ("old", "42", "42"),
    "words": (["a", "b"], '["c","longer"]', np.array(["c", "longer"], object)),
}


def as_file(path, name, value):
    data = value.encode() if isinstance(value, str) else value
    (path.with_name(f"{path.name}.attrs") / name).write_bytes(data)


either_way = pytest.mark.parametrize("put", [set_xattr, as_file], ids=["xattr", "file"])


@pytest.fixture
def m(file, mount):
    file["x"] = ramp(3)
    file["x"].attrs.update({name: old for name, (old, _, _) in EXISTING.items()})
    file["x"].attrs["fixed"] = np.bytes_("ab")
    file.create_group("g")
    return writable(mount, file)


@either_way
def test_an_existing_attribute_keeps_its_type(m, put):
    for name, (_, text, _) in EXISTING.items():
        put(m / "x", name, text)
    with reopened(m) as after:
        for name, (_, _, new) in EXISTING.items():
            assert comparable(after["x"].attrs[name]) == comparable(new), name
            assert after["x"].attrs.get_id(name).dtype == m.before["x"][0]["attributes"][name][0]
        assert h5py.check_enum_dtype(after["x"].attrs.get_id("colour").dtype)


@either_way
def test_a_fixed_string_grows(m, put):
    put(m / "x", "fixed", "longer than two")
    with reopened(m) as after:
        assert comparable(after["x"].attrs["fixed"]) == comparable(np.bytes_("longer than two"))


@pytest.mark.parametrize(("put", "status"), [(set_xattr, 0), (as_file, 1)], ids=["xattr", "file"])
def test_a_value_that_does_not_parse_or_fit_is_einval(m, put, status):
    for name, text in [
        ("byte", "128"),
        ("byte", "1.5"),
        ("byte", "many"),
        ("wide", "-1"),
        ("float", "1e60"),
        ("matrix", "[[1,2],[3]]"),
        ("flag", "2"),
        ("colour", '"green"'),
        ("pair", '[{"id":3}]'),
        ("text", "a\0b"),
    ]:
        with refused(m, name, errno.EINVAL):
            put(m / "x", name, text)
    assert_unchanged(m, status)


@either_way
def test_a_new_attribute_gets_the_type_that_reads_back_the_same(m, put):
    cases = {
        b"42": np.int64(42),
        b"-0.5": np.float64(-0.5),
        b"[[1,2],[3,4]]": ramp(2, 2, dtype="<i8"),
        b"[1.0,2.5]": np.array([1, 2.5]),
        b"007": "007",
        b"1,50": "1,50",
        "é".encode(): "é",
        b"": "",
        b"\xff\0\x01": np.void(b"\xff\0\x01"),
    }
    for index, data in enumerate(cases):
        put(m / "g", f"a{index}", data)
        assert os.getxattr(m / "g", f"user.a{index}") == data
        assert (m / f"g.attrs/a{index}").read_bytes() == data
    with reopened(m) as after:
        for index, value in enumerate(cases.values()):
            assert comparable(after["g"].attrs[f"a{index}"]) == comparable(value)


@either_way
def test_a_number_is_one_however_it_is_typed(m, put):
    cases = {"1e-3": 0.001, "293.150": 293.15, "[0, 0, 1]": [0, 0, 1], "(.5, 2)": [0.5, 2.0]}
    for index, text in enumerate(cases):
        put(m / "g", f"a{index}", text.encode())
    put(m / "g", "format_version", b"1.10")
    with reopened(m) as after:
        for index, value in enumerate(cases.values()):
            assert comparable(after["g"].attrs[f"a{index}"]) == comparable(value)
        assert after["g"].attrs["format_version"] == "1.10"


def test_an_xattr_that_is_copied_from_an_ordinary_file_reads_back_the_same(m, tmp_path):
    (tmp_path / "note").write_text("x")
    try:
        os.setxattr(tmp_path / "note", "user.release", b"1.10")
    except OSError:
        pytest.skip("the temporary folder has no xattrs")
    shell(f"cp -a note {m}", tmp_path)
    assert os.getxattr(m / "note", "user.release") == b"1.10"


def test_the_tools_set_and_remove_attributes(m):
    script = """
        setfattr -n user.title -v 'a scan' .
        setfattr -n user.byte -v 7 x
        echo 2.5 > x.attrs/float
        sed -i s/4/9/ x.attrs/matrix
        setfattr -x user.flag x
        rm x.attrs/pair
    """
    shell(script, m)
    assert xattr(m / "x", "matrix") == "[[1,2],[3,9]]"
    with reopened(m) as after:
        found = after["x"].attrs
        assert after.attrs["title"] == "a scan"
        assert set(found) == {*EXISTING, "fixed"} - {"flag", "pair"}
        assert comparable(found["byte"]) == comparable(np.int8(7))
        assert comparable(found["float"]) == comparable(np.float32(2.5))
        assert comparable(found["matrix"]) == comparable(np.array([[1, 2], [3, 9]], ">i2"))


def test_a_change_shows_at_once_in_every_form(m):
    for value in [5, -100]:
        set_xattr(m / "x", "byte", str(value))
        assert (m / "x.attrs/byte").read_text() == str(value)
        assert np.load(m / "x.attrs/byte.npy") == value
        assert json.loads((m / "x.info").read_text())["attributes"]["byte"] == value
    os.removexattr(m / "x", "user.byte")
    assert not (m / "x.attrs/byte").exists()


def test_the_flags_of_setxattr_are_honoured(m):
    with fails_with(errno.EEXIST):
        os.setxattr(m / "x", "user.byte", b"2", os.XATTR_CREATE)
    with fails_with(errno.ENODATA):
        os.setxattr(m / "x", "user.absent", b"2", os.XATTR_REPLACE)
    with fails_with(errno.ENODATA):
        os.removexattr(m / "x", "user.absent")
    assert_unchanged(m)


def test_a_typed_datasets_description_is_not_an_attribute(m):
    set_xattr(m / "x", "h5fs.dtype", "<i4")
    with refused(m, "/x", errno.EPERM, errno.EINVAL):
        set_xattr(m / "x", "h5fs.dtype", "<f4")
    with fails_with(errno.EPERM):
        os.removexattr(m / "x", "user.h5fs.shape")
    assert_unchanged(m)


def test_a_large_string_fits_in_the_oldest_format(m):
    as_file(m / "x", "text", "long " * 100_000)
    as_file(m / "g", "new", "wide " * 100_000)
    with reopened(m) as after:
        assert after["x"].attrs["text"] == "long " * 100_000
        assert after["g"].attrs["new"] == "wide " * 100_000
    run("h5dump", "-A", m.source)


def test_other_large_values_are_e2big_in_the_oldest_format(m):
    with refused(m, "new", errno.E2BIG):
        as_file(m / "x", "new", noise(100_000))
    with refused(m, "fixed", errno.E2BIG):
        as_file(m / "x", "fixed", "a" * 100_000)
    assert_unchanged(m, status=1)


def test_large_values_fit_in_newer_formats(tmp_path, mount):
    file = h5py.File(tmp_path / "data.h5", "w", libver="v108")
    file.create_group("g").attrs["table"] = np.zeros(30_000, "<i4")
    m = writable(mount, file)
    as_file(m / "g", "table", json.dumps(ramp(30_000).tolist()))
    as_file(m / "g", "blob", noise(100_000))
    with reopened(m) as after:
        assert comparable(after["g"].attrs["table"]) == comparable(ramp(30_000))
        assert after["g"].attrs["blob"].tobytes() == noise(100_000)


def test_a_stand_in_that_is_set_during_a_replacement_means_its_attribute(file, mount):
    name = "long" * 80
    file["x"] = ramp(3)
    file["x"].attrs[name] = 1
    m = writable(mount, file)
    [stand_in] = [shown for shown in os.listxattr(m / "x") if "~" in shown]
    with open(m / "x.npy", "wb") as stream:
        os.setxattr(stream.fileno(), stand_in, b"2")
        np.save(stream, np.ones(5))
    with reopened(m) as after:
        assert after["x"].shape == (5,)
        assert dict(after["x"].attrs) == {name: 2}
