"""Times, enums, tables of groups, pictures and trees show all of a value, and as what it is."""

import io
import re

import anndata
import h5py
import numpy as np
import pyarrow.ipc
import pytest
import scipy.sparse
import tifffile
import xarray as xr
from PIL import Image

from support import run
from support.terminal import on_terminal

UNITS = ["Y", "M", "W", "D", "h", "m", "s", "ms", "us", "ns", "ps", "fs", "as", "25ms"]


def tagged(values):
    return values.astype(h5py.opaque_dtype(values.dtype))


def test_numpy_times_print_as_times_and_come_back(mount, file, tmp_path):
    counts = np.append(np.random.default_rng(0).integers(-1500, 5000, 5), -(2**63))
    arrays = {f"{kind}{unit}": counts.view(f"{kind}8[{unit}]") for kind in "Mm" for unit in UNITS}
    arrays["big"] = arrays["Ms"].astype(">M8[s]")
    for name, values in arrays.items():
        file[name] = tagged(values)
        file[f"{name}_copy"] = tagged(np.zeros_like(values))
    file["known"] = tagged(np.array([-1500, 93784500, 0], "m8[ms]"))
    file["known"].attrs["days"] = tagged(np.array(["2026-03-14", "NaT"], "M8[D]"))
    m = mount(file, "rw")
    assert (m / "known.tsv").read_text().split() == ["-PT1.5S", "PT26H3M4.5S", "PT0S"]
    assert (m / "known.attrs/days.json").read_text() == '["2026-03-14",null]\n'
    run("cp", "-a", m / "known", m / "known_copy")
    for number, (name, values) in enumerate(arrays.items()):
        if values.dtype.kind == "M":
            *texts, missing = (m / f"{name}.tsv").read_text().splitlines()
            assert [np.datetime64(text, np.datetime_data(values.dtype)) for text in texts] == list(
                values[:-1]
            )
            assert missing == ""
        suffix = ["csv", "tsv", "json"][number % 3]
        (m / f"{name}_copy.{suffix}").write_bytes((m / f"{name}.{suffix}").read_bytes())
        assert (m / f"{name}_copy").read_bytes() == values.tobytes(), name
    assert (m / "known_copy.attrs/days").read_text() == '["2026-03-14",null]'


def test_an_enum_value_without_a_name_is_its_number(views, file):
    colour = h5py.enum_dtype({"red": 0, "7": 1}, "i2")
    file["flat"] = np.array([0, 7, -3, 1], colour)
    file["rows"] = np.array([(1.0, (0, 9))], [("x", "f8"), ("pair", colour, 2)])
    file.close()
    expected = ["red", "#7", "-3", "7"]
    assert views.parquet("data.h5/flat")["flat"].to_pylist() == expected
    arrow = pyarrow.ipc.open_file(views.bytes("data.h5/flat.arrow")).read_all()
    assert arrow["flat"].to_pylist() == expected
    assert views.parquet("data.h5/rows")["pair"].to_pylist() == [["red", "9"]]


def test_a_groups_table_has_every_dataset_of_its_length(views, file):
    actions, images = np.arange(4).reshape(2, 2), np.ones((2, 1, 2), "u1")
    file.update({"a/actions": actions, "a/images": images, "a/reward": [5, 6], "a/k": np.eye(3)})
    file.create_dataset("a/done", data=np.uint8([0, 1]), maxshape=(None,))
    file.create_dataset("a/README", data=np.uint8(list(b"notes")), maxshape=(None,))
    file.update({"b/actions": actions, "c/x": [1], "c/y": h5py.ExternalLink("gone.h5", "y")})
    file.close()
    expected = {"actions": actions.tolist(), "done": [0, 1], "images": images.tolist()}
    assert views.parquet("data.h5/a").to_pydict() == {**expected, "reward": [5, 6]}
    assert views.lines("data.h5/b.csv") == ["actions[0],actions[1]", "0,1", "2,3"]
    views.refuses("data.h5/c.csv", "column y", "gone.h5")


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4"])
@pytest.mark.parametrize("shape", [(5, 6, 3), (5, 6, 4), (2, 5, 6, 3)])
def test_colour_in_a_tiff(views, file, shape, dtype):
    file["d"] = values = np.random.default_rng(0).integers(200, size=shape).astype(dtype)
    file.close()
    with tifffile.TiffFile(io.BytesIO(views.bytes("data.h5/d.tiff"))) as tiff:
        assert len(tiff.pages) == np.prod(shape[:-3])
        assert tiff.pages[0].photometric == tifffile.PHOTOMETRIC.RGB
        assert tiff.asarray().dtype == dtype and np.array_equal(tiff.asarray(), values)


def picture(views, path):
    return np.asarray(Image.open(io.BytesIO(views.bytes(path))))


def test_channels_may_come_first_or_be_one(views, file):
    colour = np.random.default_rng(0).integers(256, size=(5, 6, 4), dtype="u1")
    file.update(last=colour, first=colour.transpose(2, 0, 1))
    file.close()
    assert np.array_equal(picture(views, "data.h5/first.png"), colour)
    assert np.array_equal(picture(views, "data.h5/first@:3.png"), colour[..., :3])
    grey = picture(views, "data.h5/first@0.viridis.png")
    for name in ("first@:1", "last@...,:1"):
        assert np.array_equal(picture(views, f"data.h5/{name}.viridis.png"), grey)


@pytest.mark.parametrize(
    "dtype, gaps", [("u4", [2**32 - 1, 2**32 - 2]), ("u2", [65535]), ("i4", [-1]), ("f4", [1e9])]
)
def test_gaps_stay_out_of_a_logarithmic_scale(views, file, dtype, gaps):
    counts = np.geomspace(1, 5000, 1600).reshape(40, 40).astype(dtype)
    file.update(plain=counts, gaps=np.vstack([counts, np.resize(np.array(gaps, dtype), (8, 40))]))
    file.close()
    assert np.array_equal(
        picture(views, "data.h5/gaps.log.png")[:40], picture(views, "data.h5/plain.log.png")
    )


def test_encoded_images_are_frames_with_their_own_suffix(mount, file):
    images = []
    for kind in ("JPEG", "PNG"):
        Image.new("RGB", (8, 8), "red").save(stream := io.BytesIO(), kind)
        images.append(stream.getvalue())
    lists = file.create_dataset("lists", (3,), h5py.vlen_dtype("u1"))
    lists[1], lists[2] = (np.frombuffer(image, "u1") for image in images)
    file["strings"] = np.array(images)
    file["rows"] = np.array(images).view("u1").reshape(2, -1)
    m = mount(file)
    found = {path.name: path.read_bytes() for path in (m / "lists.frames").iterdir()}
    assert found == {"0": b"", "1.jpg": images[0], "2.png": images[1]}
    assert not (m / "lists.frames/1.png").exists()
    for name in ("strings", "rows"):
        paths = sorted((m / f"{name}.frames").iterdir())
        assert [(path.name, Image.open(path).format) for path in paths] == [
            ("0.jpg", "JPEG"),
            ("1.png", "PNG"),
        ]


def test_a_tree_says_what_the_numbers_are(h5fs, tmp_path):
    data = xr.Dataset({"t": (("y", "x"), [[273.0, 274.0]], {"units": "K"})})
    encoding = {"t": {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -1}}
    data.to_netcdf(tmp_path / "a.nc", encoding=encoding)
    anndata.AnnData(scipy.sparse.csr_matrix((30, 20))).write_h5ad(tmp_path / "b.h5ad")
    with h5py.File(tmp_path / "c.h5", "w") as file:
        file["dataset1/data1/data"] = np.uint8([[100]])
        file.create_group("dataset1/data1/what").attrs.update(gain=0.5, quantity="DBZH")
        file.create_group("v").attrs["neurodata_type"] = "TimeSeries"
        file.update({"v/data": [1, 2], "v/timestamps": [0.0, 1.0]})
        file.create_group("m").attrs.update(MATLAB_class="double", MATLAB_sparse=7)
        file["m/jc"] = np.zeros(4, "u8")
        file["v/data"].attrs.update(conversion=0.1, unit="volts")
    tree = re.sub(" +", " ", h5fs("tree", tmp_path).stdout)
    for line in (
        "t int16 (y: 1, x: 2) = [[546, 548]] packed",
        "X/ (30, 20) csr_matrix",
        "data uint8 (1, 1) = 100 packed",
        "m/ (7, 3) double",
        "@gain = 0.5",
        '@quantity = "DBZH"',
        "data int64 (time: 2) = [1, 2] packed",
    ):
        assert line in tree
    assert "volts" not in tree and " K" not in tree


def test_tree_limits_its_depth(h5fs, file, tmp_path):
    file["a/b/c/d"] = 1
    file["z"] = file["a/b"]
    file.close()

    def names(*words):
        return re.findall(r"── (\S+)", h5fs("tree", *words).stdout)

    assert names("-L", 1, tmp_path) == ["data.h5/"]
    assert names("-L", 2, tmp_path / "data.h5") == ["a/", "b/", "z/", "c/"]
    assert h5fs("tree", "-L", 0, tmp_path).returncode == 2


def test_cat_puts_no_raw_numbers_on_a_terminal(binary, sample):
    status, shown = on_terminal(binary, "cat", sample / "group/numbers@:3")
    assert status == 1 and "numbers@:3.csv" in shown
    assert on_terminal(binary, "cat", sample / "group/numbers@1.csv") == (0, "1\r\n")
    assert on_terminal(binary, "cat", sample / "greeting") == (0, "hello")
