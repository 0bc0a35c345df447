"""Variable-length data and references, which are shown as text."""

import h5py
import numpy as np

from support import pread, xattr
from support.arrays import assert_holds, json_lines, ramp

TEXT = h5py.string_dtype()


def test_one_string_is_its_bytes_with_nothing_added(file, mount):
    file["x"] = "Å\\ngström\nsecond line"
    path = mount(file) / "x"
    assert path.read_bytes() == "Å\\ngström\nsecond line".encode()
    assert xattr(path, "h5fs.dtype") == "text"


def test_strings_are_one_a_line_in_c_order(file, mount):
    file.create_dataset("x", data=[[b"a\nb", b"c\\d"], [b"", b"\xff\t"]], dtype=TEXT)
    path = mount(file) / "x"
    assert path.read_bytes() == b"a\\nb\nc\\\\d\n\n\xff\t\n"
    assert xattr(path, "h5fs.shape") == "[2,2]"


def test_strings_never_written_are_empty(file, mount):
    file.create_dataset("none", (3,), TEXT)
    file.create_dataset("some", (5,), TEXT, chunks=(2,))[2] = "x"
    file.create_dataset("scalar", (), TEXT)
    m = mount(file)
    assert (m / "none").read_bytes() == b"\n\n\n"
    assert (m / "some").read_bytes() == b"\n\nx\n\n\n"
    assert (m / "scalar").read_bytes() == b""


def test_long_text_has_an_exact_size_and_allows_any_offset(file, mount):
    lines = [f"{n}{'x' * (n % 37)}" for n in range(60_000)]
    file.create_dataset("x", data=lines, dtype=TEXT, chunks=(1000,), compression="gzip")
    text = "".join(f"{line}\n" for line in lines).encode()
    path = mount(file) / "x"
    assert pread(path, len(text) - 5, 100) == text[-5:]
    assert_holds(path, np.frombuffer(text, "u1"))


def test_one_sequence_is_its_elements(file, mount):
    file.create_dataset("x", (), h5py.vlen_dtype("i4"))[()] = ramp(5)
    assert_holds(mount(file) / "x", ramp(5))


def test_sequences_are_json_lines(file, mount):
    dataset = file.create_dataset("x", (3,), h5py.vlen_dtype("f4"))
    dataset[0], dataset[2] = [0.1, 2], [np.nan, np.inf, -np.inf]
    path = mount(file) / "x"
    assert path.read_text() == '[0.1,2.0]\n[]\n["NaN","Infinity","-Infinity"]\n'
    assert xattr(path, "h5fs.dtype") == "jsonl"


def test_a_compound_with_a_string_is_an_object_a_line(file, mount):
    state = h5py.enum_dtype({"off": 0, "on": 1}, basetype="u1")
    dtype = [("name", TEXT), ("n", ">u8"), ("ok", "?"), ("z", "c8"), ("state", state), ("s", "S4")]
    rows = [(b'a"\n', 2**64 - 1, True, 1 - 2j, 1, b"ab"), (b"\xff", 0, False, 0, 9, b"")]
    file["t"] = np.array(rows, dtype)
    assert json_lines(mount(file) / "t") == [
        {"name": 'a"\n', "n": 2**64 - 1, "ok": True, "z": [1, -2], "state": "on", "s": "ab"},
        {"name": "\ufffd", "n": 0, "ok": False, "z": [0, 0], "state": 9, "s": ""},
    ]


def test_references_name_their_targets(file, mount):
    file["g/x"] = ramp(4, 4)
    objects = file.create_dataset("objects", (3,), h5py.ref_dtype)
    objects[0], objects[1] = file["g/x"].ref, file.ref
    file.create_dataset("regions", (1,), h5py.regionref_dtype)[0] = file["g/x"].regionref[1:3]
    m = mount(file)
    assert json_lines(m / "objects") == ["/g/x", "/", None]
    (region,) = json_lines(m / "regions")
    assert region["path"] == "/g/x"
    assert region["selection"]
