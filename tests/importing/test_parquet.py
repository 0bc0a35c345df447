"""Importing Parquet as other programs write it. DuckDB is the judge."""

import random

import duckdb
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.importing import columns

INT96 = {"use_deprecated_int96_timestamps": True}


def random_table(seed):
    chance = np.random.default_rng(seed)
    rows = int(chance.integers(1, 300))

    def with_gaps(values):
        return pa.array(values, mask=chance.random(rows) < chance.choice([0, 0.2]))

    first, last = np.array(["0001-01-01", "9999-12-31"], "M8[us]").astype("i8")
    return pa.table(
        {
            "n": with_gaps(chance.integers(-(2**31), 2**31, rows)),
            "x": with_gaps(chance.normal(size=rows)),
            "s": chance.choice(["a", "é", "a longer one"], rows),
            "t": with_gaps(chance.integers(first, last, rows).astype("M8[us]")),
        }
    )


def test_random_files_of_every_codec_have_the_values_that_duckdb_reads(importer, tmp_path):
    chance, folder = random.Random(2), tmp_path / "files"
    folder.mkdir()
    for n, codec in enumerate(["none", "snappy", "gzip", "brotli", "lz4", "zstd"] * 4):
        table = random_table(n)
        flags = ["use_dictionary", "write_page_checksum", "store_schema", *INT96]
        pq.write_table(
            table,
            folder / f"{n}.parquet",
            compression=codec,
            row_group_size=100,
            data_page_version=chance.choice(["1.0", "2.0"]),
            **{flag: chance.random() < 0.5 for flag in flags},
        )
        codec = codec.replace("none", "uncompressed")
        duckdb.from_arrow(table).write_parquet(str(folder / f"d{n}.parquet"), compression=codec)
    importer(folder)
    with h5py.File(importer.file) as file:
        for name, dataset in file["t"].items():
            found, rows = dataset[()], duckdb.read_parquet(str(folder / f"{name}.parquet"))
            ours = [*columns(found[["n", "x", "s"]]).values(), found["t"].astype("M8[us]").tolist()]
            assert list(zip(*ours, strict=True)) == rows.fetchall(), name


def test_int96_times_get_a_unit_that_holds_them_wherever_they_lie(importer, tmp_path):
    far = np.array(["0001-01-01T00:00:00.000001", "9999-12-31"], "M8[us]")
    fine = np.array(["2020-01-01T00:00:00.000000001", "1969-12-31"], "M8[ns]")
    inner = pa.StructArray.from_arrays([pa.array([1, 2]), pa.array(far)], ["n", "far"])
    table = pa.table(
        {"fine": fine, "inner": inner, "list": pa.ListArray.from_arrays([0, 2, 2], far)}
    )
    pq.write_table(table, tmp_path / "a.parquet", store_schema=False, **INT96)
    importer.run(tmp_path / "a.parquet").check_returncode()
    with h5py.File(importer.file) as file:
        np.testing.assert_array_equal(file["t"]["fine"], fine, strict=True)
        np.testing.assert_array_equal(file["t"]["inner"]["far"], far, strict=True)
    assert "9999-12-31" in importer.h5fs("cat", f"{importer.file}/t.decoded.jsonl").stdout

    plain = {"use_dictionary": False, "compression": "none", **INT96}
    pq.write_table(pa.table({"t": far}), tmp_path / "b.parquet", **plain)
    stored = (tmp_path / "b.parquet").read_bytes()
    micro, nano = ((count).to_bytes(8, "little") for count in (1000, 1001))
    both = importer.write("b.parquet", stored.replace(micro, nano))
    assert "column `t`: no 64-bit time holds" in importer.refusal(both, to="b")


def test_a_type_that_only_arrows_schema_names_is_read_as_parquet_has_it(importer, tmp_path):
    lists = pa.array([[1, 2], [3]], pa.list_view(pa.int8()))
    numbers = pa.array([1, 2], pa.decimal256(10, 2))
    pq.write_table(pa.table({"lists": lists, "x": numbers}), tmp_path / "a.parquet")
    table = importer(tmp_path / "a.parquet")
    assert [(list(row), x) for row, x in table] == [([1, 2], 1), ([3], 2)]


def test_a_part_whose_column_is_all_null_joins_text_and_times(importer, tmp_path):
    paths = [tmp_path / f"{n}.parquet" for n in range(2)]
    pq.write_table(pa.table({"s": pa.nulls(1), "t": pa.nulls(1), "x": [np.inf]}), paths[0])
    pq.write_table(pa.table({"s": ["a"], "t": np.array([1], "M8[D]"), "x": ["b"]}), paths[1])
    wanted = {"s": ["", "a"], "t": [None, "1970-01-02"], "x": ["Infinity", "b"]}
    assert columns(importer(*paths)) == wanted


@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_a_page_that_fails_its_checksum_is_refused(importer, tmp_path, version):
    how = {"compression": "none", "write_page_checksum": True, "data_page_version": version}
    pq.write_table(pa.table({"x": [1.5, 2.5, 3.5]}), tmp_path / "a.parquet", **how)
    stored = (tmp_path / "a.parquet").read_bytes()
    changed = stored.replace(np.float64(2.5).tobytes(), np.float64(2.75).tobytes())
    assert "checksum" in importer.refusal(importer.write("a.parquet", changed))
