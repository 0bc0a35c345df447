"""Fixed-size elements: their bytes, and the dtype that describes them."""

import struct

import h5py
import numpy as np
import pytest
from h5py import h5t

from support import xattr
from support.arrays import assert_holds, declared_dtype, ramp, store_bytes

NUMBERS = ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]


def integer(size, precision, offset=0, base=h5t.STD_I64LE):
    datatype = base.copy()
    datatype.set_size(max(size, 8))
    datatype.set_precision(precision)
    datatype.set_offset(offset)
    datatype.set_size(size)
    return datatype


def small_float(exponent_bits, mantissa_bits):
    bits = 1 + exponent_bits + mantissa_bits
    datatype = h5t.IEEE_F32LE.copy()
    datatype.set_fields(bits - 1, mantissa_bits, exponent_bits, 0, mantissa_bits)
    datatype.set_precision(bits)
    datatype.set_size(bits // 8)
    datatype.set_ebias(2 ** (exponent_bits - 1) - 1)
    return datatype


@pytest.mark.parametrize("order", "<>")
def test_numbers_are_in_host_order(file, mount, order):
    for code in NUMBERS:
        file[code] = ramp(7, 11, dtype=order + code)
    m = mount(file)
    for code in NUMBERS:
        assert_holds(m / code, ramp(7, 11, dtype=code))
        assert xattr(m / code, "h5fs.dtype") == np.dtype(code).str
        assert xattr(m / code, "h5fs.shape") == "[7,11]"


def test_swapping_keeps_every_bit_of_a_nan(file, mount):
    bits = np.array([0x7FA00001, 0xFFC12345, 0x80000000, 1], ">u4")
    file["x"] = bits.view(">f4")
    assert_holds(mount(file) / "x", bits)


def test_long_double_is_numpys(file, mount):
    file["x"] = values = ramp(5, dtype=np.longdouble) / 3
    path = mount(file) / "x"
    assert declared_dtype(path) == np.longdouble
    np.testing.assert_array_equal(np.fromfile(path, np.longdouble), values)


@pytest.mark.parametrize(
    ("datatype", "stored", "values"),
    [
        pytest.param(
            integer(3, 24),
            b"\xff\xff\xff\x00\x00\x80\x01\x02\x03",
            np.int32([-1, -(2**23), 0x030201]),
            id="24-bit",
        ),
        pytest.param(
            integer(5, 40, base=h5t.STD_U64BE),
            b"\x01\x02\x03\x04\x05",
            np.uint64([0x0102030405]),
            id="40-bit big-endian",
        ),
        pytest.param(
            integer(2, 12, offset=3),
            struct.pack("<2H", 0xFFF << 3, 5 << 3 | 0x8007),
            np.int16([-1, 5]),
            id="12 bits at an offset, among set padding bits",
        ),
        pytest.param(
            small_float(8, 7),
            struct.pack("<3H", 0x3F80, 0xC020, 0x7F80),
            np.float32([1, -2.5, np.inf]),
            id="bfloat16",
        ),
        pytest.param(
            small_float(4, 3),
            bytes([0x38, 0xC2, 0x77, 0x01]),
            np.float16([1, -2.5, 240, 2**-9]),
            id="float8 E4M3",
        ),
        pytest.param(
            small_float(5, 2),
            bytes([0x3C, 0xC1, 0x7B, 0x01]),
            np.float16([1, -2.5, 57344, 2**-16]),
            id="float8 E5M2",
        ),
        pytest.param(
            integer(16, 128), bytes(range(32)), np.frombuffer(bytes(range(32)), "V16"), id="128-bit"
        ),
        pytest.param(h5t.STD_B16BE, b"\x01\x02\x80\x00", np.uint16([0x102, 0x8000]), id="bitfield"),
        pytest.param(h5t.UNIX_D32BE, b"\x01\x02\x03\x04", np.int32([0x01020304]), id="time"),
    ],
)
def test_an_odd_number_becomes_the_numpy_type_that_holds_it(file, mount, datatype, stored, values):
    store_bytes(file, "x", datatype, stored)
    path = mount(file) / "x"
    assert_holds(path, values)
    assert declared_dtype(path) == values.dtype


def test_booleans_and_enums_are_their_integers(file, mount):
    file["flags"] = [True, False, True]
    colours = h5py.enum_dtype({"red": 1, "blue": 300}, basetype=">i2")
    file.create_dataset("colours", data=[300, 1], dtype=colours)
    m = mount(file)
    assert_holds(m / "flags", [True, False, True])
    assert xattr(m / "flags", "h5fs.dtype") == "|b1"
    assert_holds(m / "colours", np.int16([300, 1]))


def test_opaque_data_is_as_stored(file, mount):
    opaque = h5t.create(h5t.OPAQUE, 4)
    opaque.set_tag(b"tagged")
    store_bytes(file, "x", opaque, b"\0\1\2\3abcd")
    path = mount(file) / "x"
    assert path.read_bytes() == b"\0\1\2\3abcd"
    assert xattr(path, "h5fs.dtype") == "|V4"


@pytest.mark.parametrize(
    ("padding", "stored"),
    [
        (h5t.STR_NULLPAD, b"a b\0\0\0full!\0"),
        (h5t.STR_NULLTERM, b"a b\0xyfull!\0"),
        (h5t.STR_SPACEPAD, b"a b   full! "),
    ],
    ids=["padded", "terminated", "spaces"],
)
def test_fixed_strings_are_padded_with_nuls(file, mount, padding, stored):
    string = h5t.C_S1.copy()
    string.set_size(6)
    string.set_strpad(padding)
    store_bytes(file, "x", string, stored)
    path = mount(file) / "x"
    assert path.read_bytes() == b"a b\0\0\0full!\0"
    assert xattr(path, "h5fs.dtype") == "|S6"


@pytest.mark.parametrize("storage", [{}, {"chunks": (2,), "compression": "gzip"}], ids=str)
@pytest.mark.parametrize("order", "<>")
def test_a_padded_compound_keeps_its_offsets(file, mount, order, storage):
    formats = [order + "i4", order + "f8"]
    dtype = np.dtype({"names": ["id", "x"], "formats": formats, "offsets": [0, 8], "itemsize": 19})
    records = np.zeros(3, dtype)
    records["id"], records["x"] = [1, 2, 3], [0.5, 1.5, 2.5]
    file.create_dataset("t", data=records, **storage)
    path = mount(file) / "t"
    assert path.read_bytes() == b"".join(struct.pack("=i4xd3x", n, n - 0.5) for n in (1, 2, 3))
    assert xattr(path, "h5fs.dtype") == "[('id', '<i4'), ('', '|V4'), ('x', '<f8'), ('', '|V3')]"


def test_members_may_be_declared_out_of_order(file, mount):
    compound = h5t.create(h5t.COMPOUND, 6)
    compound.insert(b"second", 2, h5t.STD_I32BE)
    compound.insert(b"first", 0, h5t.STD_I16LE)
    store_bytes(file, "t", compound, b"\1\0\0\0\0\2")
    path = mount(file) / "t"
    assert path.read_bytes() == struct.pack("=hi", 1, 2)
    assert np.fromfile(path, declared_dtype(path))[["first", "second"]].tolist() == [(1, 2)]


def test_nested_and_array_members_are_swapped_one_by_one(file, mount):
    position = [("x", ">f4"), ("y", "<f8")]
    dtype = [("tag", "S3"), ("v", ">i2", (2, 3)), ("pos", position, (2,)), ("it's", ">c8")]
    records = np.zeros(50, dtype)
    records["tag"], records["v"], records["it's"] = b"ab", ramp(50, 2, 3), ramp(50) * (1 + 2j)
    records["pos"]["x"], records["pos"]["y"] = ramp(50, 2), -ramp(50, 2)
    file["t"] = records
    path = mount(file) / "t"
    assert_holds(path, records)
    assert declared_dtype(path) == records.dtype.newbyteorder("=")


def test_an_array_datatype_appends_its_axes(file, mount):
    file.create_dataset("x", (4,), np.dtype((">i2", (2, 3))))[...] = ramp(4, 2, 3)
    path = mount(file) / "x"
    assert_holds(path, ramp(4, 2, 3, dtype="i2"))
    assert xattr(path, "h5fs.shape") == "[4,2,3]"
    assert xattr(path, "h5fs.dtype") == "<i2"


@pytest.mark.parametrize(
    ("value", "shape", "content"),
    [
        (np.int16(7), "[]", struct.pack("=h", 7)),
        (h5py.Empty("f4"), "null", b""),
        (np.zeros((3, 0)), "[3,0]", b""),
        (np.ones((1,) * 32, "u1"), f"[{','.join('1' * 32)}]", b"\1"),
    ],
    ids=["scalar", "null", "empty", "rank 32"],
)
def test_every_dataspace_has_its_shape(file, mount, value, shape, content):
    file["x"] = value
    path = mount(file) / "x"
    assert (path.stat().st_size, path.read_bytes()) == (len(content), content)
    assert xattr(path, "h5fs.shape") == shape


def test_a_named_datatype_is_an_empty_file(file, mount):
    file["kind"] = np.dtype("<f4")
    file["kind"].attrs["unit"] = "K"
    file.create_dataset("x", data=ramp(3), dtype=file["kind"])
    m = mount(file)
    assert (m / "kind").read_bytes() == b""
    assert (xattr(m / "kind", "unit"), xattr(m / "kind", "h5fs.dtype")) == ("K", "<f4")
    assert_holds(m / "x", ramp(3, dtype="f4"))


@pytest.mark.skipif(np.finfo(np.longdouble).nmant != 63, reason="needs x87 long doubles")
def test_a_complex_of_quadruple_floats_is_rounded_to_clongdouble(tmp_path, mount):
    # h5py cannot make this type, so the base is put into the encoding of one that it has.
    half = h5py.h5t.NATIVE_LDOUBLE.copy()
    half.set_precision(128)
    half.set_fields(127, 112, 15, 0, 112)
    stored = h5py.h5t.decode(h5py.h5t.NATIVE_LDOUBLE_COMPLEX.encode()[:10] + half.encode()[2:])
    # Its numbers are x87's, with 48 more bits of fraction below.
    number = b"".join(bytes(6) + np.longdouble(part).tobytes()[:10] for part in (1.5, -2))
    path, space = tmp_path / "quadruple.h5", h5py.h5s.create_simple((1,))
    with h5py.File(path, "w", libver="latest") as file:
        dataset = h5py.h5d.create(file.id, b"z", stored, space)
        dataset.write(space, space, np.frombuffer(number, "V32"), stored)
        dataset.close()
    assert np.load(mount(path) / "z.npy").tolist() == [1.5 - 2j]
