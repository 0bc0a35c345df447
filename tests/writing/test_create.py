"""New datasets: from `.npy` files, from plain files, and from `cp -a` between mounts."""

import errno
import itertools
import os
import pickle

import h5py
import numpy as np
import pytest

from support import fails_with, run, wait_until, xattr
from support.arrays import assert_holds, ramp
from support.editing import (
    append,
    assert_only_values_changed,
    assert_unchanged,
    comparable,
    noise,
    npy_bytes,
    pwrite,
    refused,
    reopened,
    set_xattr,
    shell,
    writable,
)

PADDED = np.dtype([("a", "u1"), ("b", ">f8"), ("c", [("d", "<i2", (2, 3))])], align=True)
ARRAYS = {
    "float": ramp(30, 40, dtype="<f8"),
    "half": ramp(5, dtype="<f2"),
    "long-double": ramp(5, dtype=np.longdouble),
    "fortran": np.asfortranarray(ramp(20, 30, 7)),
    "big-endian": ramp(3, 4, dtype=">u2"),
    "structured": ramp(7, dtype=PADDED),
    "bool": ramp(9) % 2 == 0,
    "complex": ramp(4, dtype="<c8") * (1 + 2j),
    "bytes": np.array([b"a", b"bcd"]),
    "octets": ramp(9, dtype="u1"),
    "scalar": np.array(2.5),
    "empty": np.zeros((0, 3), "<i2"),
}


@pytest.fixture
def m(file, mount):
    file.create_dataset("x", data=ramp(6, 4), chunks=(2, 4), compression="gzip")
    file["x"].attrs["units"] = "K"
    return writable(mount, file)


@pytest.mark.parametrize("name", ARRAYS)
def test_numpy_save_makes_a_dataset_of_that_dtype_and_shape(m, name):
    np.save(m / "new.npy", ARRAYS[name])
    assert sorted(os.listdir(m)) == ["new", "x"]
    assert np.array_equal(np.load(m / "new.npy"), ARRAYS[name])
    with reopened(m) as after:
        np.testing.assert_array_equal(after["new"][...], ARRAYS[name], strict=True)
    run("h5dump", m.source)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_every_npy_version_imports_however_the_writes_are_split(m, version):
    with open(m / "new.npy", "wb", buffering=0) as stream:
        data = npy_bytes(ramp(3, 5), version)
        for at in range(0, len(data), 7):
            assert not (m / "new").exists()
            stream.write(data[at : at + 7])
    with reopened(m) as after:
        assert comparable(after["new"][...]) == comparable(ramp(3, 5))


@pytest.mark.parametrize("dtype", ["<U5", ">U5"])
def test_unicode_becomes_strings(m, dtype):
    words = [["é", ""], ["a\nb", "日本語"]]
    np.save(m / "new.npy", np.array(words, dtype))
    assert np.load(m / "new.npy").tolist() == words
    with reopened(m) as after:
        assert after["new"].asstr()[...].tolist() == words


@pytest.mark.parametrize("dtype", ["<M8[ns]", "<M8[D]", "<m8[s]"])
def test_times_keep_their_unit(m, dtype):
    np.save(m / "new.npy", ramp(4, dtype=dtype))
    assert comparable(np.load(m / "new.npy")) == comparable(ramp(4, dtype=dtype))
    with reopened(m) as after:
        assert comparable(after["new"][...]) == comparable(ramp(4, dtype=dtype))


@pytest.mark.parametrize(
    "command",
    [
        "cp a.npy $m",
        "cp -a a.npy $m",
        "cp --sparse=always a.npy $m",
        "cat a.npy > $m/a.npy",
        "rsync -a a.npy $m/",
        "mv a.npy $m",
        "cp a.npy $m/draft; mv $m/draft $m/a.npy",
    ],
)
def test_a_tool_imports_a_npy_file(m, tmp_path, command):
    values = np.zeros((100, 100))
    values[50] = 1
    np.save(tmp_path / "a.npy", values)
    shell(f"m={m}; {command}", tmp_path)
    with reopened(m) as after:
        assert list(after) == ["a", "x"]
        assert comparable(after["a"][...]) == comparable(values)


def test_a_new_dataset_is_mapped_once_it_has_been_saved(m):
    # This mode closes the file after its header, which is a cut-off .npy like any other.
    with fails_with(errno.EINVAL):
        np.lib.format.open_memmap(m / "new.npy", "w+", "<i4", (300, 50))
    np.save(m / "new.npy", np.zeros((300, 50), "<i4"))
    mapped = np.load(m / "new.npy", mmap_mode="r+")
    mapped[...] = ramp(300, 50)
    mapped.flush()
    del mapped
    with reopened(m, status=1) as after:
        assert comparable(after["new"][...]) == comparable(ramp(300, 50))


def test_a_npy_file_of_the_same_kind_changes_only_the_values(m):
    np.save(m / "x.npy", -ramp(6, 4))
    assert_only_values_changed(m, x=-ramp(6, 4))


@pytest.mark.parametrize("values", [ramp(2, 4), ramp(6, 4, dtype="<f8"), ramp(50)], ids=np.shape)
def test_a_npy_file_of_another_kind_keeps_the_attributes(m, values):
    np.save(m / "x.npy", values)
    assert_holds(m / "x", values)
    with reopened(m) as after:
        assert comparable(after["x"][...]) == comparable(values)
        assert dict(after["x"].attrs) == {"units": "K"}


@pytest.mark.parametrize("name", ["linked", "scale"])
def test_another_kind_is_refused_where_links_or_scales_point_at_the_dataset(file, mount, name):
    file["linked"], file["scale"], file["variable"] = ramp(4), ramp(4), ramp(4)
    file["alias"] = file["linked"]
    file["scale"].make_scale()
    file["variable"].dims[0].attach_scale(file["scale"])
    m = writable(mount, file)
    with refused(m, name, errno.EPERM):
        (m / f"{name}.npy").write_bytes(npy_bytes(ramp(5, dtype="<f4")))
    assert_unchanged(m, status=1)


@pytest.mark.parametrize("command", ["mkdir taken", "echo text > taken"])
def test_a_npy_file_does_not_replace_a_group_or_a_plain_file(m, command):
    shell(command, m)
    before = (m / "taken").stat()
    with fails_with(errno.EEXIST):
        (m / "taken.npy").write_bytes(npy_bytes(ramp(3)))
    after = (m / "taken").stat()
    assert (after.st_mode, after.st_size) == (before.st_mode, before.st_size)


GOOD = npy_bytes(-ramp(6, 4))
BAD = {
    "cut-in-the-data": GOOD[:-1],
    "cut-in-the-header": GOOD[:30],
    "too-long": GOOD + b"more",
    "objects": npy_bytes(np.array([{}, None])),
    "pickle": pickle.dumps([1, 2]),
    "text": b"1,2,3\n",
    "unknown-version": GOOD[:6] + b"\x09" + GOOD[7:],
    "unknown-dtype": GOOD.replace(b"<i4", b"<q9"),
    "absurd-shape": GOOD.replace(b"(6, 4), }" + b" " * 20, b"(6, 4" + b"0" * 20 + b"), }"),
}


@pytest.mark.parametrize("name", ["x", "new"])
@pytest.mark.parametrize("case", BAD)
def test_a_bad_npy_file_fails_and_changes_nothing(m, name, case):
    with fails_with(errno.EINVAL, errno.EFBIG):
        (m / f"{name}.npy").write_bytes(BAD[case])
    wait_until(lambda: f"/{name}" in m.log())
    assert os.listdir(m) == ["x"]
    assert_unchanged(m, status=1)


def test_a_plain_file_is_a_resizable_dataset_of_bytes(m):
    path = m / "notes.txt"
    path.touch()
    assert path.read_bytes() == b""
    path.write_bytes(b"hello, world")
    os.truncate(path, 5)
    append(path, b"!")
    pwrite(path, 10, b"end")
    assert path.read_bytes() == b"hello!\0\0\0\0end"
    with reopened(m) as after:
        assert comparable(after["notes.txt"][...]) == comparable(
            np.frombuffer(b"hello!\0\0\0\0end", "u1")
        )
        assert after["notes.txt"].maxshape == (None,)


def test_an_unlimited_dataset_of_bytes_is_a_plain_file_if_its_holes_are_zeros(file, mount):
    file.create_dataset("x", data=ramp(100, dtype="u1"), maxshape=(None,))
    file.create_dataset("typed", data=ramp(100, dtype="u1"), maxshape=(None,), fillvalue=9)
    m = writable(mount, file)
    with fails_with(errno.EINVAL):
        os.truncate(m / "typed", 4)
    (m / "x").write_bytes(b"ab")
    os.truncate(m / "x", 4)
    assert_only_values_changed(m, x=list(b"ab\0\0"))


def test_a_plain_file_that_is_removed_while_open_goes_on_working(m):
    with open(m / "scratch", "w+b", buffering=0) as stream:
        stream.write(b"abc")
        os.unlink(m / "scratch")
        stream.write(b"def")
        assert os.pread(stream.fileno(), 10, 0) == b"abcdef"
        assert os.fstat(stream.fileno()).st_nlink == 0
    assert_unchanged(m)


@pytest.mark.parametrize(
    "order", list(itertools.permutations(["dtype", "shape", "bytes"])), ids="-".join
)
@pytest.mark.parametrize("held", [False, True], ids=["closed", "open"])
def test_a_plain_file_becomes_typed_once_dtype_shape_and_size_agree(m, order, held):
    path, values = m / "new", ramp(3, 2, dtype="<f4")
    with open(path, "wb", buffering=0) as stream:
        if not held:
            stream.close()
        set_xattr(path, "units", "K")
        for step in order:
            if step != "bytes":
                set_xattr(path, f"h5fs.{step}", {"dtype": "<f4", "shape": "[3,2]"}[step])
            elif held:
                stream.write(values.tobytes())
            else:
                path.write_bytes(values.tobytes())
    assert comparable(np.load(m / "new.npy")) == comparable(values)
    with reopened(m) as after:
        assert comparable(after["new"][...]) == comparable(values)
        assert dict(after["new"].attrs) == {"units": "K"}


def test_a_plain_file_whose_size_never_agrees_keeps_its_bytes(m):
    (m / "new").write_bytes(b"12345")
    set_xattr(m / "new", "h5fs.dtype", "<f4")
    set_xattr(m / "new", "h5fs.shape", "[3,2]")
    assert (m / "new").read_bytes() == b"12345"
    with reopened(m) as after:
        assert after["new"][...].tobytes() == b"12345"


@pytest.mark.parametrize(
    ("name", "value"), [("dtype", "<q9"), ("dtype", "|O"), ("shape", "[-1]"), ("filters", "zip")]
)
def test_a_description_that_does_not_parse_is_refused(m, name, value):
    (m / "new").write_bytes(b"1234")
    with refused(m, "new", errno.EINVAL):
        set_xattr(m / "new", f"h5fs.{name}", value)
    assert (m / "new").read_bytes() == b"1234"


@pytest.mark.parametrize("command", ["cp -a $from/. $to", "rsync -aHX $from/ $to"])
def test_copying_between_mounts_keeps_types_text_storage_and_links(file, mount, tmp_path, command):
    group = file.create_group("g")
    for name, values in ARRAYS.items():
        group[name] = values
    storage = {"chunks": (2, 4), "maxshape": (None, 4), "shuffle": True, "compression": "gzip"}
    file.create_dataset("packed", data=ramp(6, 4), **storage)
    file["packed"].attrs.update(units="K", gain=1.5, origin=[1, 2])
    group.attrs["title"] = "é"
    file["note"], file["lines"], file["null"] = "a\nb", ["a\nb", "", "c"], h5py.Empty("<f4")
    file["hard"], file["soft"] = file["packed"], h5py.SoftLink("/g/float")
    source, target = mount(file), mount(tmp_path / "copy.h5", "create")
    shell(f"from={source} to={target}; {command}", tmp_path)
    run("diff", "-r", source, target)
    target.unmount()
    with h5py.File(tmp_path / "copy.h5") as copy:
        for name, values in ARRAYS.items():
            np.testing.assert_array_equal(copy["g"][name][...], values, name, strict=True)
        assert {name: getattr(copy["packed"], name) for name in storage} == storage
        assert {name: comparable(value) for name, value in copy["packed"].attrs.items()} == {
            "units": comparable("K"),
            "gain": comparable(1.5),
            "origin": comparable([1, 2]),
        }
        assert copy["g"].attrs["title"] == "é"
        assert copy["note"][()] == b"a\nb"
        assert copy["lines"][...].tolist() == [b"a\nb", b"", b"c"]
        assert copy["null"][()] == h5py.Empty("<f4")
        assert copy["hard"] == copy["packed"]
        assert copy["soft"] == copy["g/float"]


def test_the_filters_option_applies_to_new_datasets(file, mount):
    m = writable(mount, file, "filters=shuffle+gzip:6")
    np.save(m / "array.npy", ramp(500, 500))
    np.save(m / "scalar.npy", 1.5)
    np.save(m / "words.npy", ["a", "b"])
    (m / "plain").write_bytes(b"text " * 100_000)
    assert xattr(m / "array", "h5fs.filters") == "shuffle+gzip:6"
    with reopened(m) as after:
        for name in ["array", "plain"]:
            assert (after[name].compression, after[name].compression_opts) == ("gzip", 6)
        assert np.array_equal(after["array"], ramp(500, 500))
        assert after["plain"][...].tobytes() == b"text " * 100_000
        assert after["scalar"][()] == 1.5
        assert after["words"][...].tolist() == [b"a", b"b"]
    assert m.source.stat().st_size < 200_000


@pytest.mark.parametrize("command", ["cp -a tree $m", "tar c tree | tar xC $m", "rsync -a tree $m"])
def test_an_ordinary_tree_is_copied_in_twice_over(m, tmp_path, command):
    script = f"""
        mkdir -p tree/sub/empty; seq 50000 > tree/z; echo one > tree/y.csv; touch tree/sub/none
        ln -s z tree/a; ln -s ../z tree/sub/up; ln tree/y.csv tree/hard
        m={m}; {command}; seq 9 > tree/z; {command}
        diff -r --no-dereference tree $m/tree
    """
    shell(script, tmp_path)
    with reopened(m) as after:
        assert after["tree/sub/up"][...].tobytes() == (tmp_path / "tree/z").read_bytes()


def test_a_plain_files_views_do_not_block_ordinary_names(m):
    shell("echo a > report; echo b > report.csv; echo c > draft; mv draft report.json", m)
    assert sorted(os.listdir(m)) == ["report", "report.csv", "report.json", "x"]


def test_many_small_files_take_little_room(m):
    for index in range(100):
        (m / f"file{index}").write_bytes(noise(100, index))
    m.unmount()
    assert m.source.stat().st_size < 100 * 20_000
