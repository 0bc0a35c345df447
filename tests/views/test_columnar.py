""".parquet, .arrow and .jsonl, read by pyarrow, DuckDB and polars."""

import datetime
import json
import os
from errno import EIO, ENOENT

import duckdb
import h5py
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support import fails_with

NAMES = {"red": 5, "green": -1, "-blue": 70}
WORDS = ["", "a", "-X", "=1+1", "é温", "two\nlines"]
NUMBERS = ["i1", "u1", "<i2", ">u2", "i4", "u4", ">i8", "u8", "f2", "f4", ">f8", "c8", "c16", "?"]


def read_arrow(path):
    table = pa.ipc.open_file(str(path)).read_all()
    table.validate(full=True)
    return table


def readings(path):
    """The table at `path`, without its suffix, as each reader sees it."""
    parquet, arrow = f"{path}.parquet", f"{path}.arrow"
    yield "pyarrow parquet", pq.read_table(parquet).to_pylist()
    yield "pyarrow arrow", read_arrow(arrow).to_pylist()
    yield "polars parquet", pl.read_parquet(parquet).to_dicts()
    yield "polars arrow", pl.read_ipc(arrow).to_dicts()
    yield "duckdb", duckdb.read_parquet(parquet).to_arrow_table().to_pylist()


def random_dtype(rng, depth, variable):
    kind = rng.integers(9 if depth < 3 else 6)
    if kind == 3:
        return h5py.enum_dtype(NAMES, "i2")
    if kind == 4:
        return np.dtype(rng.choice(["S9", "S30", "V3"]))
    if kind == 5 and variable:
        return (
            h5py.string_dtype() if rng.random() < 0.5 else h5py.vlen_dtype(rng.choice(["i2", "f8"]))
        )
    if kind in (6, 7):
        return random_record(rng, depth + 1, variable)
    if kind == 8:
        base = random_dtype(rng, depth + 1, variable=False).base
        return np.dtype((base, tuple(rng.integers(1, 4, rng.integers(1, 3)))))
    return np.dtype(rng.choice(NUMBERS))


def random_record(rng, depth, variable):
    members = [(f"m{n}", random_dtype(rng, depth, variable)) for n in range(rng.integers(1, 5))]
    return np.dtype(members, align=not variable and rng.random() < 0.3)


def fill(rng, array):
    dtype, shape = array.dtype, array.shape
    if dtype.names:
        for name in dtype.names:
            fill(rng, array[name])
    elif h5py.check_enum_dtype(dtype):
        array[...] = rng.choice(list(NAMES.values()), shape)
    elif h5py.check_string_dtype(dtype):
        array[...] = rng.choice(np.array([word.encode() for word in WORDS], object), shape)
    elif base := h5py.check_vlen_dtype(dtype):
        for index in np.ndindex(shape):
            array[index] = rng.integers(-99, 99, rng.integers(4)).astype(base)
    elif dtype.kind in "iuV":
        array[...] = np.frombuffer(rng.bytes(array.nbytes), dtype).reshape(shape)
    elif dtype.kind == "b":
        array[...] = rng.random(shape) < 0.5
    else:
        array[...] = rng.normal(size=shape) * (1 + 2j if dtype.kind == "c" else 1)


def expected(value, dtype):
    if dtype.shape:
        return [expected(item, np.dtype((dtype.base, dtype.shape[1:]))) for item in value]
    if dtype.names:
        return {name: expected(value[name], dtype[name]) for name in dtype.names}
    if h5py.check_enum_dtype(dtype):
        return next(name for name, number in NAMES.items() if number == value)
    if h5py.check_string_dtype(dtype):
        return value.decode()
    if dtype.kind == "c":
        return {"r": float(value.real), "i": float(value.imag)}
    return value.tolist()


@pytest.mark.parametrize("seed", range(int(os.environ.get("H5FS_SEEDS", 4))))
def test_records_of_random_types_read_the_same_everywhere(file, mount, seed):
    rng = np.random.default_rng(seed)
    tables = {}
    for n, rows in enumerate([0, 1, 7, 8, 9, 64, 65, 300, 1000, 5000]):
        table = tables[f"t{n}"] = np.zeros(rows, random_record(rng, 0, rng.random() < 0.5))
        fill(rng, table)
        file.create_dataset(
            f"t{n}", data=table, chunks=(min(rows, 97),) if rows and n % 2 else None
        )
    m = mount(file, "cache=4M")
    for name, table in tables.items():
        want = [expected(record, table.dtype) for record in table]
        for reader, got in readings(m / name):
            assert got == want, (reader, table.dtype)


def test_unusual_types(file, mount):
    day = h5py.opaque_dtype(np.dtype("M8[D]"))
    members = [("day", day), ("long", np.longdouble), ("text", "S3"), ("nan", "f4")]
    members += [("colour", h5py.enum_dtype(NAMES, "i1")), ("to", h5py.ref_dtype)]
    rows = [
        ("2020-02-29", 0.5, b"a\xffb", np.inf, 5, file.ref),
        ("NaT", 2, b"", 1, 0, h5py.Reference()),
    ]
    file["t"] = np.array(rows, members)
    m = mount(file)
    first = [datetime.datetime(2020, 2, 29), 0.5, "a\ufffdb", np.inf, "red", "/"]
    for reader, got in readings(m / "t"):
        assert [list(row.values()) for row in got] == [first, [None, 2, "", 1, "0", None]], reader
    assert pa.types.is_dictionary(pq.read_schema(m / "t.parquet").field("colour").type)


def test_fixed_strings_that_are_not_utf8_keep_within_their_room(file, mount):
    file["few"] = np.array([(b"\xe9\xe9",)] * 3, [("s", "S2")])
    file["many"] = np.array([(b"\xe9\xe9",)] * 5000, [("s", "S2")])
    m = mount(file)
    for name, want in ("few", [{"s": "\ufffd\ufffd"}] * 3), ("many", [{"s": "??"}] * 5000):
        for reader, got in readings(m / name):
            assert got == want, reader


def test_lists_of_lists_keep_their_empty_ones(file, mount):
    inner = np.dtype([("v", h5py.vlen_dtype("i4"), (2,))])
    table = np.zeros(3, inner)
    want = [[[1, 2], []], [[], []], [[], [3]]]
    for index in np.ndindex(3, 2):
        table["v"][index] = np.array(want[index[0]][index[1]], "i4")
    file["t"] = table
    for reader, got in readings(mount(file) / "t"):
        assert [row["v"] for row in got] == want, reader


def test_an_array_that_is_no_table_gives_its_long_form(file, mount):
    file["a"] = np.arange(6).reshape(2, 3)
    want = [{"dim_0": n // 3, "dim_1": n % 3, "a": n} for n in range(6)]
    for reader, got in readings(mount(file) / "a"):
        assert got == want, reader


@pytest.mark.parametrize("suffix", ["parquet", "arrow"])
def test_a_large_table_has_its_size_and_schema_without_a_read(file, mount, suffix):
    dtype = [("id", "i8"), ("x", "f4"), ("name", "S8"), ("colour", h5py.enum_dtype(NAMES, "i1"))]
    table = file.create_dataset("t", (10**8,), dtype, chunks=(50_000,), compression="gzip")
    table[:1] = table[-1:] = np.array([(1, 2, b"a", 5)], dtype)
    m = mount(file)
    path = str(m / f"t.{suffix}")
    assert os.path.getsize(path) > 2 * 10**9
    schema = pq.read_schema(path) if suffix == "parquet" else pa.ipc.open_file(path).schema
    assert schema.names == ["id", "x", "name", "colour"]
    assert m.stats()["chunks_decoded"] == 0
    with pytest.raises(OSError):
        pq.ParquetFile(path).read_row_group(0) if suffix == "parquet" else pa.ipc.open_file(
            path
        ).get_batch(0)
    assert "no name for its value 0" in m.log()


def test_one_column_of_a_group_decodes_no_other(file, mount):
    for name in "abc":
        file.create_dataset(f"g/{name}", data=np.arange(10**6), chunks=(10**4,), compression="lzf")
    m = mount(file)
    total = duckdb.sql(f"select sum(b) from '{m}/g.parquet'").fetchall()[0][0]
    assert total == sum(range(10**6)) and m.stats()["chunks_decoded"] == 100


def test_the_columns_of_a_compound_share_one_decoding(file, mount):
    table = np.arange(4 * 10**6).view([(name, "i8") for name in "abcd"])
    file.create_dataset("t", data=table, chunks=(10**4,), compression="lzf")
    m = mount(file)
    assert (pq.read_table(m / "t.parquet")["d"].to_numpy() == table["d"]).all()
    assert m.stats()["chunks_decoded"] == 100


def test_long_strings_make_short_groups_that_outlive_the_cache(file, mount):
    words = [f"{n:05}" * 2000 for n in range(2000)]
    file["g/words"] = np.array(words, h5py.string_dtype())
    file["g/n"] = np.arange(2000)
    m = mount(file, "cache=4M")
    assert pq.read_metadata(m / "g.parquet").row_group(0).total_byte_size < 2**20
    for reader, got in readings(m / "g"):
        assert got == [{"n": n, "words": word} for n, word in enumerate(words)], reader


def test_a_damaged_column_spares_the_others(file, mount):
    for name in "ab":
        file.create_dataset(f"g/{name}", data=np.arange(10**6), chunks=(10**4,), compression="gzip")
    file["g/b"].id.write_direct_chunk((0,), b"not gzip")
    m = mount(file)
    assert duckdb.sql(f"select max(a) from '{m}/g.parquet'").fetchall() == [(10**6 - 1,)]
    with fails_with(EIO):
        (m / "g.parquet").read_bytes()
    assert "column b" in m.log()


def test_a_table_too_large_for_a_footer_is_refused(file, mount):
    file.create_dataset("t", (2**50,), [("a", "i8")], chunks=(1000,))
    m = mount(file)
    with fails_with(ENOENT):
        (m / "t.parquet").stat()
    assert "take a slice" in m.log()
    assert pq.read_table(m / "t@-3:.parquet").to_pydict() == {"a": [0, 0, 0]}


def test_jsonl_has_a_record_or_element_a_line(file, mount):
    file["t"] = np.array([(1, b"-X"), (2, b"")], [("n", "i4"), ("s", "S2")])
    file["a"] = np.arange(4).reshape(2, 2)
    file["empty"] = np.zeros(0)
    m = mount(file, "list=jsonl+parquet")
    records = [json.loads(line) for line in (m / "t.jsonl").read_text().splitlines()]
    assert records == [{"n": 1, "s": "-X"}, {"n": 2, "s": ""}]
    assert (m / "a.jsonl").read_text() == "0\n1\n2\n3\n" and (m / "empty.jsonl").read_text() == ""
    assert {"t.jsonl", "t.parquet"} <= set(os.listdir(m))
