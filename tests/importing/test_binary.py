"""Importing images, NumPy's files, Parquet and Arrow."""

import io
import random
import struct
import zlib
from datetime import UTC, date, datetime
from decimal import Decimal

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest
import tifffile
from PIL import Image

from support.importing import columns


def noise(shape, dtype):
    values = np.random.default_rng(0).normal(0, 1e6, shape)
    return (values if np.dtype(dtype).kind in "fc" else values.astype("i8")).astype(dtype)


def same(found, wanted):
    np.testing.assert_array_equal(found, wanted, strict=True)


GREY = {"photometric": "minisblack"}
RGB = {"photometric": "rgb"}


@pytest.mark.parametrize(
    "shape, dtype, how",
    [
        ((5, 7), "u1", {}),
        ((1, 5, 7), "i2", {}),
        ((6, 5, 7), "u2", {"byteorder": ">"}),
        (
            (2, 50, 70),
            "i4",
            {"byteorder": ">", "compression": "zlib", "predictor": True, "rowsperstrip": 8},
        ),
        (
            (2, 50, 70),
            "f8",
            {"bigtiff": True, "compression": "zlib", "tile": (16, 32), "byteorder": ">"},
        ),
        ((50, 70), "u8", {"tile": (32, 16)}),
        ((5, 7), "c8", {"byteorder": ">"}),
        ((5, 7), "f4", {"photometric": "miniswhite", "compression": "zlib"}),
        ((5, 7), "u2", {"photometric": "miniswhite"}),
        ((2, 5, 7, 3), "u2", RGB),
        (
            (5, 7, 5),
            "u1",
            {**RGB, "extrasamples": [0, 0], "planarconfig": "contig", "compression": "zlib"},
        ),
        (
            (3, 50, 70),
            "u1",
            {**RGB, "planarconfig": "separate", "tile": (16, 16), "compression": "zlib"},
        ),
        ((6, 5, 7), "f4", {"imagej": True, "truncate": True, "byteorder": ">"}),
        ((6, 5, 7), "u2", {"truncate": True}),
        ((2100, 1100), "f4", {"rowsperstrip": 100}),
        ((2100, 1100), "u2", {}),
    ],
)
def test_a_tiff_keeps_its_exact_values(importer, tmp_path, shape, dtype, how):
    values = noise(shape, dtype)
    tifffile.imwrite(tmp_path / "a.tif", values, **{**GREY, **how})
    same(importer(tmp_path / "a.tif"), values)


@pytest.mark.parametrize("compression", ["tiff_lzw", "packbits", "tiff_adobe_deflate"])
def test_a_tiff_from_libtiff(importer, tmp_path, compression):
    for dtype, predictor in [("u2", 2), ("f4", 3), ("u1", 1)]:
        values = noise((40, 33), dtype)
        tags = {} if compression == "packbits" else {317: predictor}
        Image.fromarray(values).save(tmp_path / "a.tiff", compression=compression, tiffinfo=tags)
        same(importer(tmp_path / "a.tiff", to=dtype), values)


@pytest.mark.parametrize("suffix", ["tif", "png"])
def test_palettes_and_single_bits_are_not_scaled(importer, tmp_path, suffix):
    indices = noise((9, 11), "u1") % 4
    image = Image.fromarray(indices).convert("P")
    image.putpalette([0, 0, 0, 255, 0, 0, 0, 255, 0, 0, 0, 255])
    image.save(tmp_path / f"a.{suffix}")
    same(importer(tmp_path / f"a.{suffix}"), indices)
    with h5py.File(importer.file) as file:
        assert (file["t"].attrs["palette"][1] > 0).tolist() == [True, False, False]
    Image.fromarray(indices > 1).save(tmp_path / f"b.{suffix}")
    same(importer(tmp_path / f"b.{suffix}", to="bits"), (indices > 1).astype("u1"))


def test_an_imagej_hyperstack_keeps_its_axes(importer, tmp_path):
    values = noise((2, 3, 2, 5, 7), "u2")
    tifffile.imwrite(tmp_path / "a.tif", values, imagej=True, truncate=True)
    same(importer(tmp_path / "a.tif"), values)
    with h5py.File(importer.file) as file:
        assert "slices=3" in file["t"].attrs["imagej"]
    cut = importer.write("cut.tif", (tmp_path / "a.tif").read_bytes()[:-10])
    assert "cut off" in importer.refusal(cut, to="cut")


def test_a_thumbnail_is_left_out_and_a_page_of_another_shape_is_refused(importer, tmp_path):
    for name, subfiletype in [("thumbnail.tif", 1), ("odd.tif", 0)]:
        with tifffile.TiffWriter(tmp_path / name) as tiff:
            tiff.write(noise((8, 8), "u1"), metadata=None)
            tiff.write(noise((2, 2), "u1"), metadata=None, subfiletype=subfiletype)
    assert importer(tmp_path / "thumbnail.tif").shape == (8, 8)
    assert "odd.tif: page 2 is [2, 2]" in importer.refusal(tmp_path / "odd.tif", to="odd")


@pytest.mark.parametrize("shape, dtype", [((5, 7), "u2"), ((5, 7, 2), "u1"), ((900, 800, 3), "u1")])
def test_a_png_keeps_its_exact_values(importer, tmp_path, shape, dtype):
    Image.fromarray(noise(shape, dtype)).save(tmp_path / "a.PNG", compress_level=1)
    same(importer(tmp_path / "a.PNG"), noise(shape, dtype))


def test_an_interlaced_png_of_16_bit_colour(importer):
    values = noise((9, 10, 3), "u2")
    passes = [
        (0, 0, 8, 8),
        (0, 4, 8, 8),
        (4, 0, 8, 4),
        (0, 2, 4, 4),
        (2, 0, 4, 2),
        (0, 1, 2, 2),
        (1, 0, 2, 1),
    ]
    rows = [row for y, x, down, across in passes for row in values[y::down, x::across]]
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", 10, 9, 16, 2, 0, 0, 1),
        b"IDAT" + zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in rows)),
        b"IEND",
    ]
    framed = [struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks]
    same(importer(importer.write("a.png", b"\x89PNG\r\n\x1a\n" + b"".join(framed))), values)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_npz_is_a_group(importer, tmp_path, save):
    arrays = {
        "big": noise((3, 4), ">f4"),
        "fortran": np.asfortranarray(noise((300, 40, 50), "i8")),
        "scalar": np.array(2.5),
        "empty": np.zeros((0, 3)),
        "thin": np.zeros((3, 0)),
        "layer/bias": np.array([(1, 2.0)], "i2,f4"),
    }
    save(tmp_path / "a.npz", words=np.array(["é", "bc"]), **arrays)
    importer(tmp_path / "a.npz")
    with h5py.File(importer.file) as file:
        assert list(file["t/words"].asstr()) == ["é", "bc"]
        for name, values in arrays.items():
            same(file["t"][name][...], values)
    save(tmp_path / "b.npz", good=[1], bad=np.array([{}]))
    assert "b.npz/bad.npy" in importer.refusal(tmp_path / "b.npz", to="u")


def write_stream(table, path):
    with pa.ipc.new_stream(path, table.schema) as stream:
        stream.write_table(table, max_chunksize=2)


WRITERS = {
    "a.parquet": lambda table, path: pa.parquet.write_table(table, path, row_group_size=2),
    "zstd.parquet": lambda table, path: pa.parquet.write_table(table, path, compression="zstd"),
    "a.arrow": lambda table, path: pa.feather.write_feather(table, path, chunksize=2),
    "stream.arrow": write_stream,
}


@pytest.mark.parametrize("name", WRITERS)
def test_arrows_types_keep_their_values(importer, tmp_path, name):
    noon = datetime(2020, 1, 15, 12, tzinfo=UTC)
    table = pa.table(
        {
            "small": pa.array([1, 2, 3], pa.int8()),
            "gap": pa.array([1, 2, None], pa.uint32()),
            "large": [2**53 + 1, None, 0],
            "float": pa.array([0.5, None, 2], pa.float32()),
            "truth": [True, False, True],
            "text": pa.array(["a", None, "ccc"], pa.large_string()),
            "label": pa.array(["x", "é", None]).dictionary_encode(),
            "day": [date(1960, 1, 1), None, date(2020, 1, 15)],
            "time": pa.array([noon, None, noon], pa.timestamp("ms", "Europe/Oslo")),
            "price": [Decimal("-0.10"), None, Decimal("19.99")],
            "precise": [Decimal("0.12345678901234567890"), None, None],
            "nothing": [None] * 3,
            "pair": pa.array([[1, 2], [3, 4], [5, 6]], pa.list_(pa.int16(), 2)),
            "hits": [[1.5], None, [2.5, 3.5]],
            "tags": [["a", "bc"], [], ["d"]],
            "point": [{"x": 1, "s": "a"}, None, {"x": 3, "s": "b"}],
        }
    )
    WRITERS[name](table, tmp_path / name)
    found = importer(tmp_path / name)
    assert columns(found[table.column_names[:13]]) == {
        "small": [1, 2, 3],
        "gap": [1, 2, None],
        "large": [str(2**53 + 1), "", "0"],
        "float": [0.5, None, 2],
        "truth": [True, False, True],
        "text": ["a", "", "ccc"],
        "label": ["x", "é", ""],
        "day": ["1960-01-01", None, "2020-01-15"],
        "time": ["2020-01-15T12:00:00.000", None, "2020-01-15T12:00:00.000"],
        "price": [-0.1, None, 19.99],
        "precise": ["0.12345678901234567890", "", ""],
        "nothing": [None] * 3,
        "pair": [[1, 2], [3, 4], [5, 6]],
    }
    assert [found.dtype[name] for name in ("small", "float", "truth")] == ["i1", "f4", "?"]
    assert [list(hits) for hits in found["hits"]] == [[1.5], [], [2.5, 3.5]]
    assert [list(tags) for tags in found["tags"]] == [[b"a", b"bc"], [], [b"d"]]
    assert columns(found["point"]) == {"x": [1, None, 3], "s": ["a", "", "b"]}


@pytest.mark.parametrize("suffix", ["tiff", "png", "npy", "npz", "parquet", "arrow"])
def test_a_damaged_file_is_imported_or_refused_and_never_crashes(importer, suffix):
    values, sound = noise((20, 30), "u1"), io.BytesIO()
    table = pa.table({"n": values.ravel(), "s": values.ravel().astype(str)})
    {
        "tiff": lambda: tifffile.imwrite(sound, values, compression="zlib", tile=(16, 16)),
        "png": lambda: Image.fromarray(values).save(sound, "png"),
        "npy": lambda: np.save(sound, values),
        "npz": lambda: np.savez(sound, values),
        "parquet": lambda: pa.parquet.write_table(table, sound),
        "arrow": lambda: pa.feather.write_feather(table, sound),
    }[suffix]()
    sound, chance = sound.getvalue(), random.Random(0)
    assert f"cut.{suffix}" in importer.refusal(
        importer.write(f"cut.{suffix}", sound[: len(sound) // 2])
    )
    for _ in range(8):
        damaged = bytearray(sound)
        for _ in range(3):
            damaged[chance.randrange(-200, 200)] = chance.randrange(256)
        done = importer.run(importer.write(f"bad.{suffix}", damaged), "--replace")
        assert done.returncode in (0, 1), done.stderr
