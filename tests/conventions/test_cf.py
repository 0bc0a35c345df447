"""CF decoding and the axes of dimension scales, judged by xarray."""

import errno
import json
import warnings

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from support import fails_with, wait_until

INTEGERS = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"]


@pytest.fixture
def nc(tmp_path):
    """A new netCDF file, which `mounted` closes."""
    return netCDF4.Dataset(tmp_path / "data.nc", "w")


def add(group, name, dimensions, values, **attributes):
    """A variable with exactly these stored values. Its dimensions are made where they are new."""
    values = np.asarray(values)
    for dimension, length in zip(dimensions.split(), values.shape, strict=True):
        if dimension not in group.dimensions and not (
            group.parent and dimension in group.parent.dimensions
        ):
            group.createDimension(dimension, None if dimension.startswith("open") else length)
    fill = attributes.pop("_FillValue", None)
    dtype = str if values.dtype == object else values.dtype
    variable = group.createVariable(name, dtype, dimensions.split(), fill_value=fill)
    variable.set_auto_maskandscale(False)
    variable[tuple(map(slice, values.shape)) or ...] = values
    with warnings.catch_warnings(action="ignore"):
        variable.setncatts(attributes)


def mounted(mount, nc):
    path = nc.filepath()
    nc.close()
    return mount(path), path


def judged(mount, nc, group=None):
    """Mounts the file, and expects every variable to decode as it does in xarray."""
    root, path = mounted(mount, nc)
    with warnings.catch_warnings(action="ignore"), xr.open_dataset(path, group=group) as dataset:
        for name, variable in dataset.load().variables.items():
            ours = np.load(root / (group or "") / f"{name}.decoded.npy")
            theirs = variable.values
            about = f"{name}: {variable.encoding}"
            if theirs.dtype.kind in "OU":
                texts = [as_text(it) for it in theirs.flat]
                assert ours.shape == theirs.shape, about
                assert [as_text(it) for it in ours.flat] == texts, about
            else:
                np.testing.assert_array_equal(ours, theirs, about, strict=True)
    return root


def as_text(value):
    if isinstance(value, bytes):
        return value.decode()
    if hasattr(value, "calendar"):
        return value.isoformat()
    return value if isinstance(value, str) else ""


def decoded(root, name):
    return json.loads((root / f"{name}.decoded.json").read_text())


@pytest.mark.parametrize("seed", range(3))
def test_numbers_are_masked_and_unpacked_as_by_xarray(mount, nc, seed):
    random = np.random.default_rng(seed)
    for number in range(150):
        dtype = np.dtype(random.choice([*INTEGERS, "f4", "f8"]))
        low = -100 if dtype.kind != "u" else 0
        values = random.integers(low, 127, (3, 1500)).astype(dtype)
        attributes = {}
        if random.random() < 0.5:
            attributes["_FillValue"] = values[0, 0]
        if random.random() < 0.3:
            attributes["missing_value"] = values[1, : random.integers(1, 4)]
        # xarray compares as floats, which cannot tell the largest of wider integers apart.
        if dtype.kind == "i" and dtype.itemsize <= 2 and random.random() < 0.3:
            attributes["_Unsigned"] = "true"
            # xarray does not give missing_value the sign of the data, as netCDF4 and h5fs do.
            attributes.pop("missing_value", None)
        for name in ["scale_factor", "add_offset"]:
            if random.random() < 0.5:
                attributes[name] = random.choice([np.float32, np.float64])(random.normal())
        add(nc, f"v{number}", "y x", values, **attributes)
    judged(mount, nc)


def test_what_xarray_writes_reads_back(mount, tmp_path):
    variables = {
        "flag": [True, False, True],
        "gap": [1.5, np.nan, -0.0],
        "when": np.array(["2020-01-01T00:00:00.000000001", "NaT", "2021"], "M8[ns]"),
        "lag": np.array([1, "NaT", 90000], "m8[s]"),
        "word": ["é", "", "abc"],
        "raw": np.array([b"ab", b"", b"c"]),
        "joined": ["é", "", "abc"],
    }
    dataset = xr.Dataset({name: ("x", values) for name, values in variables.items()})
    dataset.to_netcdf(tmp_path / "data.nc", encoding={"joined": {"dtype": "S1"}})
    root = judged(mount, netCDF4.Dataset(tmp_path / "data.nc"))
    assert decoded(root, "gap") == [1.5, None, 0]
    assert np.load(root / "joined.decoded.npy").dtype.kind == "U"


def test_long_integers_keep_every_digit_in_text(mount, nc):
    add(nc, "count", "x", [2**62 + 1, -1], _FillValue=-1)
    assert decoded(judged(mount, nc), "count") == [2**62 + 1, None]


def test_a_plain_dataset_with_the_attributes_is_decoded(mount, file):
    file["packed"] = np.array([[1, -9], [3, 4]], ">i2")
    file["packed"].attrs.update(_FillValue=[-9], scale_factor=[0.5], add_offset=1)
    file["half"] = np.array([1.5, 7], "f2")
    file["half"].attrs["missing_value"] = 7
    file["letters"] = np.array([b"a", b"b"])
    root = mount(file)
    assert decoded(root, "packed") == [[1.5, None], [2.5, 3]]
    assert decoded(root, "packed@:,1") == [None, 3]
    assert decoded(root, "half") == [1.5, None]
    assert decoded(root, "letters") == ["a", "b"]


UNITS = [
    "days since 1850-1-1",
    "day since 2000-01",
    "hours since 1900-01-01 00:00:0.0",
    "Hours since 1800-1-1 6:30",
    "hours since 1-1-1 00:00:0.0",
    "minutes since 2000-01-01T12:00:00Z",
    "seconds since 1970-01-01 00:00:00 UTC",
    "seconds since 1992-10-8 15:15:42.5 -6:00",
    "seconds since 2019-01-01 00:00:00 0:00",
    "seconds since 2019-01-01T00:00:00+05:30",
    "days since 01-JAN-1979 00:00:00",
    "days since 19790101",
    "milliseconds since 2010-06-15 01:02:03.456",
    "microseconds since 1980-01-06",
    "hrs since 2000-01-01",
    "s since 2000-01-01 00:00:00",
    "d since 1582-10-04",
]


def test_times_in_all_their_spellings_are_xarrays(mount, nc):
    random = np.random.default_rng(0)
    for number, units in enumerate(UNITS):
        start = {"hours since 1-1-1 00:00:0.0": 17_500_000, "d since 1582-10-04": 150_000}
        counts = start.get(units, 0) + random.uniform(0, 30_000, 200)
        for dtype in ["i4", "i8", "f4", "f8"]:
            add(nc, f"t{number}{dtype}", "x", counts.astype(dtype), units=units)
    add(nc, "gap", "y", [1.5, -1, np.nan], units=UNITS[0], _FillValue=-1)
    add(nc, "whole_gap", "y", [1, -1, 3], units=UNITS[0], _FillValue=-1)
    add(nc, "packed", "y", np.int16([1, 2, 3]), units=UNITS[0], scale_factor=0.25)
    add(nc, "scalar", "", 5.0, units=UNITS[0])
    judged(mount, nc)


@pytest.mark.filterwarnings("ignore")
def test_other_calendars_give_cftimes_text(mount, nc):
    random = np.random.default_rng(0)
    for calendar in ["noleap", "365_day", "360_day", "all_leap", "366_day", "julian", "standard"]:
        for number, units in enumerate(["days since 1-1-1", "hours since 1500-02-28 12:00"]):
            counts = random.integers(-(10**8), 8 * 10**8, 400) / 1024
            for dtype in ["i4", "f4", "f8"]:
                name = f"t{calendar}{number}{dtype}"
                add(nc, name, "x", counts.astype(dtype), units=units, calendar=calendar)
    add(nc, "months", "y", [0.5, 14], units="months since 0000-01-01", calendar="360_day")
    judged(mount, nc)


def test_a_missing_time_in_another_calendar_is_null(mount, nc):
    add(nc, "t", "x", [59, -1], units="days since 2000-1-1", calendar="360_day", _FillValue=-1)
    assert decoded(mounted(mount, nc)[0], "t") == ["2000-02-30T00:00:00", None]


def test_far_times_get_a_unit_that_holds_them(mount, nc):
    add(nc, "far", "x", [0, 365243.5], units="days since 2000-01-01")
    add(nc, "broken", "x", [0, 1e300], units="days since 2000-01-01")
    root, _ = mounted(mount, nc)
    expected = np.array(["2000-01-01", "3000-01-01T12"], "M8[us]")
    np.testing.assert_array_equal(np.load(root / "far.decoded.npy"), expected, strict=True)
    with fails_with(errno.EIO):
        (root / "broken.decoded").read_bytes()
    assert "1e300 is out of range" in root.log()


def test_bounds_take_the_units_of_their_time(mount, nc):
    units = "days since 2000-01-01"
    add(nc, "time", "time", [1.0, 2], units=units, calendar="noleap", bounds="time_bnds")
    add(nc, "time_bnds", "time nv", [[0.5, 1.5], [1.5, 60]])
    add(nc, "t", "", 4.0, units=units, bounds="edges")
    add(nc, "edges", "nv", [3.0, 5])
    add(nc, "unrelated", "time nv", [[0.5, 1.5], [1.5, 60]])
    assert decoded(judged(mount, nc), "time_bnds")[1][1] == "2000-03-02T00:00:00"


def test_characters_are_joined_only_along_a_dimension_for_text(mount, nc):
    names = np.array([b"Oslo", b"Rio", b""]).view("S1").reshape(3, 4)
    add(nc, "station", "station length", names)
    add(nc, "title", "length", names[0])
    add(nc, "grade", "sample", np.array([b"a", b"b"]))
    add(nc, "value", "sample station", np.arange(6).reshape(2, 3))
    root = judged(mount, nc)
    assert decoded(root, "station") == ["Oslo", "Rio", ""]
    assert decoded(root, "grade") == ["a", "b"]
    assert decoded(root, "value@station=Rio") == [1, 4]


def test_a_short_variable_is_padded_to_its_unlimited_dimension(mount, nc):
    add(nc, "long", "open x", np.ones((7, 2)))
    add(nc, "masked", "open x", np.ones((3, 2), "i2"), _FillValue=-1)
    add(nc, "words", "open", np.array(["a", "b"], object))
    add(nc, "open", "open", [1.0, 2], _FillValue=-1)
    for dtype in [*INTEGERS, "f4", "f8"]:
        add(nc, dtype, "open", np.ones(2, dtype))
    root = judged(mount, nc)
    assert decoded(root, "masked@::2,1") == [1, 1, None, None]
    assert decoded(root, "masked@5") == [None, None]
    assert np.load(root / "masked.npy").shape == (3, 2)


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({"units": "days since 2000-01-01", "month_lengths": [30] * 12}, "its own calendar"),
        ({"units": "days since 0000-01-01"}, "has no such date"),
        ({"units": "months since 2000-01-01"}, "no fixed time"),
        ({"units": "days since launch"}, "the date is not like"),
        ({"units": "days since 2000-01-01", "calendar": "mars"}, "is unknown"),
    ],
)
def test_a_time_that_cannot_be_decoded_stays_a_number(mount, file, attributes, cause):
    file["v"] = [1, 2]
    file["v"].attrs.update(attributes)
    root = mount(file)
    assert decoded(root, "v") == [1, 2]
    assert cause in root.log()


def test_a_long_form_is_xarrays_data_frame(mount, nc):
    add(nc, "time", "time", [0, 31], units="days since 2020-01-01")
    add(nc, "lat", "lat", np.int16([20, 10, 0]), scale_factor=0.5)
    add(nc, "t2m", "time lat member", np.arange(12.0).reshape(2, 3, 2))
    add(nc, "member", "lat", [7, 8, 9])
    add(nc.createGroup("below"), "deep", "lat", [1, 2, 3])
    root, path = mounted(mount, nc)
    with xr.open_dataset(path, drop_variables="member") as dataset:
        expected = dataset.t2m.to_dataframe().reset_index()
    table = pd.read_csv(root / "t2m.table.csv", parse_dates=["time"])
    pd.testing.assert_frame_equal(table, expected, check_dtype=False)
    assert decoded(root, "t2m@time=2020-02,lat=5") == [8, 9]
    assert decoded(root, "lat@lat=4..10") == [10, 5]
    assert decoded(root, "below/deep@lat=0") == 3
    assert decoded(root, "_nc4_non_coord_member@lat=0") == 9


def test_scales_and_labels_of_a_plain_file_name_its_axes(mount, file):
    data = file.create_dataset("a/data", data=np.arange(24).reshape(2, 3, 4))
    scales = {"far/away/depth": [5, 10], "a/zone": [b"top", b"low"], "short": [1], "gone": [1] * 4}
    for (name, values), axis in zip(scales.items(), [0, 0, 2, 2], strict=True):
        file[name] = values
        file[name].make_scale(f"/{name}")
        data.dims[axis].attach_scale(file[name])
    sound = file.create_dataset("a/sound", data=data[..., 0])
    sound.dims[0].attach_scale(file["far/away/depth"])
    data.dims[1].label = sound.dims[1].label = "row"
    del file["gone"]
    root = mount(file)
    assert (root / "a/sound.table.csv").read_text().split()[:2] == ["depth,row,sound", "5,0,0"]
    for name in ("data", "data@...,0"):
        with fails_with(errno.EIO):
            (root / f"a/{name}.table.csv").read_text()
    assert decoded(root, "a/data@depth=low,row=1") == [16, 17, 18, 19]
    assert "the scale short has 1 values for an axis of 4" in root.log()


def test_padding_follows_a_variable_that_grows_through_the_mount(mount, nc):
    add(nc, "long", "open", np.uint8([1, 2]))
    add(nc, "short", "open", np.uint8([1]), _FillValue=9)
    path = nc.filepath()
    nc.close()
    root = mount(path, "rw")
    assert decoded(root, "short") == [1, None]
    with open(root / "long", "ab") as stream:
        stream.write(b"\3")
    wait_until(lambda: decoded(root, "short") == [1, None, None])


@pytest.mark.parametrize("dtype", ["i2", "i4", "f8"])
def test_a_large_read_is_unpacked_rightly_on_all_cores(mount, file, dtype):
    """Its chunks reach through the whole first axis, so all of it is one read."""
    stored = (np.arange(3_000_027) % 30_011).astype(dtype).reshape(3, -1)
    file.create_dataset("x", data=stored, chunks=(3, 100_000))
    file["x"].attrs.update(scale_factor=0.5, add_offset=1.0, _FillValue=stored[0, 7])
    found = np.load(mount(file, "threads=4") / "x.decoded.npy")
    np.testing.assert_array_equal(found, np.where(stored == 7, np.nan, stored * 0.5 + 1))
