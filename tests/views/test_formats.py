"""Each format of a view, read by the programs that it is meant for."""

import csv
import json
import re
from pathlib import Path

import duckdb
import h5py
import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image

from support import run
from support.arrays import ramp

AWKWARD = ["plain", "a,b", 'say "hi"', "two\nlines", "tab\there", "back\\slash", "温度", " "]


def events(count):
    rng = np.random.default_rng(1)
    table = np.zeros(count, [("id", ">i8"), ("pos", [("x", "f8")]), ("v", "f4", 2), ("ok", "?")])
    table["id"], table["ok"] = np.arange(count) - 2**62, rng.random(count) < 0.5
    table["pos"]["x"], table["v"] = rng.normal(size=count), rng.random((count, 2))
    return table


@pytest.mark.parametrize("order", ["native", "big"])
def test_npy_loads_and_maps(file, mount, order):
    padded = np.ones(5, np.dtype([("a", "u1"), ("é", ">f8", (2,))], align=True))
    arrays = {"cube": ramp(30, 40, 50, dtype=">f4"), "padded": padded, "scalar": np.array(2 + 1j)}
    file.update(arrays)
    file["empty"] = np.zeros((0, 3))
    m = mount(file, f"byteorder={order}")
    for name, want in arrays.items():
        for mode in None, "r":
            got = np.load(m / f"{name}.npy", mmap_mode=mode)
            assert got.shape == want.shape and (got == want).all()
    assert np.load(m / "cube.npy").dtype == (">f4" if order == "big" else "=f4")
    assert np.load(m / "empty.npy").shape == (0, 3)


def test_npy_has_unicode_for_strings_and_never_a_pickle(file, mount):
    file["words"] = np.array(AWKWARD, h5py.string_dtype()).reshape(2, 4)
    file.create_dataset("ragged", (2,), h5py.vlen_dtype("i4"))[0] = [1, 2]
    m = mount(file)
    words = np.load(m / "words.npy", mmap_mode="r")
    assert words.dtype == "U10" and words.tolist() == [AWKWARD[:4], AWKWARD[4:]]
    assert not (m / "ragged.npy").exists() and "pickle" in m.log()
    assert json.loads((m / "ragged.json").read_text()) == [[1, 2], []]


def test_jq_reads_json(file, mount):
    file["t"], file["d"] = events(3), np.array([[1, np.nan], [-np.inf, 0.1]], "f4")
    m = mount(file)
    assert (m / "d.json").read_text() == '[[1.0,"NaN"],["-Infinity",0.1]]\n'
    assert float(run("jq", ".[2].pos.x", m / "t.json")) == events(3)["pos"]["x"][2]


def test_pandas_and_duckdb_read_a_table_exactly(file, mount):
    table = events(100_000)
    file.create_dataset("t", data=table, chunks=(7000,), compression="gzip")
    m = mount(file)
    frames = [
        pd.read_csv(m / "t.csv", converters={"pos.x": float}),
        pd.read_csv(m / "t.tsv", converters={"pos.x": float}, sep="\t"),
        duckdb.read_csv(str(m / "t.csv")).df(),
    ]
    for frame in frames:
        assert list(frame) == ["id", "pos.x", "v[0]", "v[1]", "ok"]
        assert np.array_equal(frame["id"], table["id"]) and np.array_equal(frame["ok"], table["ok"])
        assert np.array_equal(frame["pos.x"], table["pos"]["x"])
        assert np.array_equal(frame["v[1]"].astype("f4"), table["v"][:, 1])


def test_strings_survive_csv_and_keep_to_their_tsv_column(file, mount):
    words = [*AWKWARD, "", "=cmd()", "-", "-2"]
    file["t"] = np.array(list(enumerate(words)), [("n", "i4"), ("word", h5py.string_dtype())])
    m = mount(file)
    with open(m / "t.csv", newline="") as stream:
        assert [row["word"] for row in csv.DictReader(stream)] == [
            *AWKWARD,
            "",
            "'=cmd()",
            "-",
            "-2",
        ]
    column = pd.read_csv(m / "t.fields/word.csv", header=None, keep_default_na=False)[0]
    assert column.tolist()[:9] == [*AWKWARD, ""]
    escaped = [w.replace("\\", r"\\").replace("\t", r"\t").replace("\n", r"\n") for w in words]
    assert run("cut", "-f2", m / "t.tsv").splitlines() == ["word", *escaped]


def test_floats_that_are_not_finite_are_numbers_to_csv_readers(file, mount):
    want = file["d"] = np.array([[1.5, np.nan], [np.inf, -np.inf]])
    m = mount(file)
    np.testing.assert_array_equal(np.loadtxt(m / "d.csv", delimiter=","), want)
    np.testing.assert_array_equal(pd.read_csv(m / "d.csv", header=None).to_numpy(), want)


def test_text_far_larger_than_the_cache_is_exact_and_never_held_whole(file, mount):
    file.create_dataset("d", (8_000_000,), "i8", chunks=(100_000,), fillvalue=10**18)[-1] = 7
    m = mount(file, "cache=8M", "threads=2")
    assert run("tail", "-n2", m / "d.tsv") == f"{10**18}\n7\n"
    lines, size = run("wc", "-lc", m / "d.tsv").split()[:2]
    assert (int(lines), int(size)) == (8_000_000, (m / "d.tsv").stat().st_size)
    peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{m.pid}/status").read_text())[1]
    assert int(peak) << 10 < int(size) / 2


@pytest.mark.parametrize("dtype", ["u1", "i1", ">u2", "i4", "u8", "f2", ">f4", "f8", "c8"])
def test_tiff_holds_the_exact_values(file, mount, dtype):
    values = file["d"] = ramp(3, 5, 7).astype(dtype)
    m = mount(file)
    for name, want in ("d.tiff", values), ("d@1.tif", values[1]), ("d@:1.tiff", values[:1]):
        got = tifffile.imread(m / name)
        assert got.dtype == want.dtype.newbyteorder("=") and np.array_equal(got, want)


def test_pillow_reads_pages_and_copied_frames(file, mount, tmp_path):
    values = file["d"] = ramp(3, 5, 7, dtype="u2")
    m = mount(file)
    run("cp", *sorted((m / "d.frames").glob("*.tiff")), tmp_path)
    with Image.open(m / "d.tiff") as pages:
        assert pages.n_frames == 3
        for n, want in enumerate(values):
            pages.seek(n)
            with Image.open(tmp_path / f"{n}.tiff") as frame:
                assert np.array_equal(pages, want) and np.array_equal(frame, want)


def test_a_page_past_4_gib_can_be_read(file, mount):
    want = ramp(1024, 1024, dtype="u2")
    file.create_dataset("d", (2100, 1024, 1024), "u2", chunks=(1, 1024, 1024))[-1] = want
    with tifffile.TiffFile(mount(file) / "d.tiff") as tiff:
        assert tiff.is_bigtiff and np.array_equal(tiff.pages[2099].asarray(), want)


def test_png_is_grey_or_colour(file, mount):
    grey = ramp(16, 16, dtype="f4") - 1
    grey[3, 3], grey[4, 4] = np.nan, 1e9
    colour = np.random.default_rng(2).integers(256, size=(5, 6, 4), dtype="u1")
    file["grey"], file["colour"] = grey, colour
    m = mount(file)
    want = np.nan_to_num(grey).clip(0, 255)
    for name, mode, values in [
        ("grey.png", "L", want),
        ("colour.png", "RGBA", colour),
        ("colour@...,:3.png", "RGB", colour[..., :3]),
    ]:
        with Image.open(m / name) as image:
            assert image.mode == mode and np.array_equal(image, values)
