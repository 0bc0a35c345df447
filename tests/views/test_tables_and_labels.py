"""Groups as tables, long forms, slices by label and negative steps, judged by NumPy and xarray."""

import errno
import io
import json
import os
import random

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from support import fails_with, xattr
from support.arrays import ramp
from support.editing import pwrite, reopened, set_xattr, shell, writable


def assert_absent(m, name, mention):
    with fails_with(errno.ENOENT):
        (m / name).read_bytes()
    assert mention in m.log()


def test_slices_with_any_steps_select_what_numpy_does(file, mount):
    values, words = ramp(7, 5, 6), np.array([f"w{n}" for n in range(12)], object).reshape(3, 4)
    file.create_dataset("x", data=values, chunks=(3, 2, 4), compression="gzip")
    file["words"] = words
    m, chance = mount(file), random.Random(0)

    def part():
        ends = [chance.choice([None, *range(-9, 9)]) for _ in "ab"]
        return slice(*ends, chance.choice([None, -3, -2, -1, -1, 2]))

    def text(index):
        ends = ((part.start, part.stop, part.step) for part in index)
        return ",".join(":".join("" if n is None else str(n) for n in each) for each in ends)

    for _ in range(150):
        first, second = (tuple(part() for _ in range(chance.randint(1, 2))) for _ in "12")
        name = f"@{text(first)}@{text(second)}.npy"
        np.testing.assert_array_equal(
            np.load(m / f"x{name}"), values[first][second], name, strict=True
        )
        assert np.load(m / f"words{name}").tolist() == words[first][second].tolist(), name


def test_writing_through_a_negative_step(file, mount):
    file["x"] = np.zeros((2, 3), "u1")
    m = writable(mount, file)
    (m / "x@::-1,::-1").write_bytes(bytes([1, 2, 3, 4, 5, 6]))
    pwrite(m / "x@0,::-2", 1, b"\x09")
    with reopened(m) as after:
        assert after["x"][...].tolist() == [[9, 5, 4], [3, 2, 1]]


def test_decoded_is_the_dataset_itself_where_no_convention_applies(file, mount):
    file["x"] = ramp(4, 3)
    m = mount(file)
    for name in ["x.decoded@1", "x@1.decoded", "x.decoded.frames/1", "x.frames/1.decoded"]:
        assert (m / name).read_bytes() == (m / "x@1").read_bytes(), name
    assert (xattr(m / "x.decoded", "h5fs.dtype"), xattr(m / "x.decoded", "h5fs.shape")) == (
        "<i4",
        "[4,3]",
    )


@pytest.fixture
def columns(file):
    for group in [file, file.create_group("g")]:
        group.create_dataset("b", data=np.arange(1000) / 2, chunks=(100,), compression="gzip")
        group.create_dataset("a", data=np.arange(1000), chunks=(100,), compression="gzip")
        group["name"] = [f"row {n}" for n in range(1000)]
        group["scalar"], group["image"] = 1, np.zeros((2, 2))
        group.create_dataset("notes.txt", data=np.uint8([1, 2]), maxshape=(None,))
    file["uneven/a"], file["uneven/b"] = [1, 2], [1, 2, 3]
    return file


def test_a_group_of_columns_is_a_table(columns, mount):
    m = mount(columns)
    assert (m / "g@:2.tsv").read_text() == "a\tb\tname\n0\t0.0\trow 0\n1\t0.5\trow 1\n"
    for same in ["g.table.csv", "g/.table.csv", ".table.csv", "g.decoded.csv"]:
        assert (m / same).read_bytes() == (m / "g.csv").read_bytes(), same
    assert np.load(m / "g.npy")["name"][999] == "row 999"
    assert os.listdir(m / "g.fields") == ["a", "b", "name"]
    assert json.loads((m / ".table@-1.json").read_text()) == {
        "a": 999,
        "b": 499.5,
        "name": "row 999",
    }
    assert_absent(m, "uneven.csv", "differ in length")


def test_one_column_of_a_table_decodes_no_other(columns, mount):
    m = mount(columns)
    assert np.load(m / "g@:300.fields/b.npy").tolist() == [n / 2 for n in range(300)]
    assert m.stats()["chunks_decoded"] == 3


def test_a_table_follows_edits_of_its_columns(columns, mount):
    m = writable(mount, columns)
    with open(m / "g@:1.tsv") as stream:
        assert stream.read().endswith("0\t0.0\trow 0\n")
        pwrite(m / "g/b", 0, np.float64(7.25).tobytes())
        assert os.pread(stream.fileno(), 99, 0).endswith(b"0\t7.25\trow 0\n")
    np.save(m / "g/c.npy", np.ones(1000, "u1"))
    set_xattr(m / "g/a", "add_offset", "0.5")
    assert (m / "g@:1.tsv").read_text() == "a\tb\tc\tname\n0.5\t7.25\t1\trow 0\n"


@pytest.mark.parametrize(
    "command",
    [
        "echo text > $m/$name",
        "cp text $m/$name",
        "cp text $name && mv $name $m/",
        "cp text $m/other && mv $m/other $m/$name",
        "cp text $name && tar c $name | tar xC $m",
        "mkdir $m/$name && rmdir $m/$name && cp text $m/$name",
    ],
)
def test_the_names_of_these_views_stay_free_for_files(columns, mount, tmp_path, command):
    m = writable(mount, columns)
    (tmp_path / "text").write_text("text\n")
    for name in [
        "g.csv",
        "g.npy.json",
        "a.parquet",
        "a.jsonl",
        "a.table",
        "a.decoded",
        "a@dim_0=1.parquet",
    ]:
        shell(f"m={m} name={name}; {command}", tmp_path)
        assert (m / name).read_text() == "text\n", name
    with reopened(m) as after:
        assert after["a"][...].tolist() == list(range(1000))


def test_the_long_form_has_a_column_for_each_axis(file, mount):
    file["x"], file["line"], file["one"] = ramp(3, 4, 5), [0.5, 1.5], 7
    m = mount(file)
    expected = xr.DataArray(ramp(3, 4, 5), name="x").to_dataframe().reset_index()
    for index in ["0:", "7:44", "::7", "::-1", "3::300"]:
        rows = slice(*(int(part) if part else None for part in index.split(":")))
        found = pd.read_csv(m / f"x.table@{index}.csv")
        assert found.equals(expected[rows].reset_index(drop=True).astype("i8")), index
    assert (m / "line.table.tsv").read_text() == "dim_0\tline\n0\t0.5\n1\t1.5\n"
    assert (m / "one.table.tsv").read_text() == "one\n7\n"


@pytest.fixture
def climate(tmp_path, mount):
    time = pd.date_range("2019-12-30", periods=140, freq="12h")
    coordinates = {
        "time": time,
        "lat": np.float32([60.1, 50.1, 40.1, 35.1, 30.1]),
        "site": ["Oslo", "St. Ives", "a..b"],
    }
    values = np.random.default_rng(0).uniform(250, 300, (140, 5, 3))
    data = xr.Dataset({"t": (list(coordinates), values)}, coordinates)
    packed = {"dtype": "i2", "scale_factor": 0.01, "add_offset": 275.0, "_FillValue": -32768}
    data.to_netcdf(tmp_path / "data.nc", encoding={"t": packed})
    with xr.open_dataset(tmp_path / "data.nc") as opened:
        return mount(tmp_path / "data.nc"), opened["t"].load()


@pytest.mark.parametrize(
    ("text", "select"),
    [
        ("time=2020-01", lambda t: t.sel(time="2020-01")),
        ("time=2020", lambda t: t.sel(time="2020")),
        ("time=2020-01-15", lambda t: t.sel(time="2020-01-15")),
        ("time=2020-01-15T12", lambda t: t.sel(time="2020-01-15T12")),
        ("time=2020-1-15 12:00:00", lambda t: t.sel(time="2020-01-15T12")),
        ("time=2020-01-30..2020-02", lambda t: t.sel(time=slice("2020-01-30", "2020-02"))),
        ("time=..2019", lambda t: t.sel(time=slice(None, "2019"))),
        ("lat=35.1..60.1", lambda t: t.isel(lat=slice(4))),
        ("lat=60..35", lambda t: t.isel(lat=slice(1, 4))),
        ("lat=45..", lambda t: t.isel(lat=slice(2))),
        ("lat=0..1", lambda t: t.isel(lat=slice(0))),
        ("lat=47", lambda t: t.sel(lat=47, method="nearest")),
        ("lat=28", lambda t: t.isel(lat=4)),
        ("site=St. Ives", lambda t: t.sel(site="St. Ives")),
        ("site=a..b", lambda t: t.sel(site="a..b")),
        ("site=Oslo..St. Ives", lambda t: t.isel(site=slice(2))),
        ("3,site=Oslo,lat=40", lambda t: t[3, 2, 0]),
        ("::-2,::-1@lat=30..41", lambda t: t[::-2, ::-1].isel(lat=slice(3))),
    ],
)
def test_slices_by_label_select_what_xarray_does(climate, text, select):
    m, t = climate
    expected = select(t)
    np.testing.assert_array_equal(np.load(m / f"t@{text}.npy"), expected, strict=True)
    stored = np.load(m / f"t@{text}.stored.npy")
    assert stored.dtype == "i2"
    np.testing.assert_allclose(stored * 0.01 + 275, expected)


def test_a_region_as_a_table_has_its_coordinates(climate):
    m, t = climate
    text = (m / "t@time=2020-02,lat=35..51.table.csv").read_text()
    found = pd.read_csv(io.StringIO(text), parse_dates=["time"], float_precision="round_trip")
    expected = t.sel(time="2020-02").isel(lat=slice(1, 4)).to_dataframe().reset_index()
    assert list(found) == ["time", "lat", "site", "t"]
    pd.testing.assert_frame_equal(found.astype(expected.dtypes), expected)
    assert (m / "lat.table.tsv").read_text().startswith("lat\n60.1\n")


@pytest.mark.parametrize(
    ("text", "mention"),
    [
        ("lat=71", "outside"),
        ("lat=north", "not a number"),
        ("lon=3", "time, lat, site"),
        ("time=2021", "no coordinate"),
        ("time=2020-13", "not a date"),
        ("site=Bergen", "no label Bergen"),
        ("lat=40,0", "must come before"),
        ("lat=40,lat=50", "twice"),
        ("0,time=2020", "twice"),
    ],
)
def test_a_label_that_selects_nothing_says_why(climate, text, mention):
    assert_absent(climate[0], f"t@{text}.npy", mention)


def test_dates_of_other_calendars_and_large_integers_are_labels_too(tmp_path, mount):
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file["time"], file["id"] = np.arange(90.0), [2**62 + 1, 2**62 + 2]
        file["time"].attrs.update(units="days since 2001-01-01", calendar="360_day")
        file["x"] = ramp(90, 2)
        for axis, name in enumerate(["time", "id"]):
            file[name].make_scale(name)
            file["x"].dims[axis].attach_scale(file[name])
    m = mount(tmp_path / "data.h5")
    assert np.array_equal(np.load(m / "x@time=2001-02.npy"), ramp(90, 2)[30:60])
    assert np.load(m / f"x@time=2001-02-30,id={2**62 + 2}.npy") == ramp(90, 2)[59, 1]


def test_info_tells_the_convention_the_axes_and_the_views(climate):
    m, _ = climate
    info = json.loads((m / "t.info").read_text())
    assert info["convention"] == "CF"
    assert info["dimensions"] == ["time", "lat", "site"]
    assert {"t.decoded.npy", "t.table.csv", "t.parquet"} <= {f"t{view}" for view in info["views"]}
    assert all((m / f"t{view}").exists() for view in info["views"])


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("t.jpg", ".png"),
        ("t@0.jpg", "t@0 has .npy"),
        ("t.csv@0", "t@0.csv"),
        ("t.decode.npy", ".decoded"),
    ],
)
def test_a_name_that_is_nearly_a_view_logs_what_would_work(climate, name, advice):
    assert_absent(climate[0], name, advice)


def test_listings_take_the_new_forms(file, mount):
    file["x"] = ramp(2, 2)
    m = writable(mount, file, "list=decoded.npy+table.csv+parquet")
    assert os.listdir(m) == ["x.decoded.npy", "x.table.csv", "x.parquet"]
    os.rename(m / "x.table.csv", m / "y.table.csv")
    with reopened(m) as after:
        assert list(after) == ["y"]
