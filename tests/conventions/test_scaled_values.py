"""Numbers that NWB, NXdata, ODIM and CF store scaled or coded, each judged by its own library."""

import errno
from datetime import UTC, datetime

import anndata
import h5py
import netCDF4
import numpy as np
import pandas as pd
import pynwb
import pytest
import xarray as xr
from nexusformat import nexus

from support import fails_with


def write_series(path, random):
    """An electrical series with a rate, and one with timestamps whose data a third links to."""
    nwb = pynwb.NWBFile("test", "id", datetime(2020, 1, 1, tzinfo=UTC))
    shank = nwb.create_electrode_group("shank", "a shank", "CA1", nwb.create_device("probe"))
    for _ in range(3):
        nwb.add_electrode(group=shank, location="CA1")
    dtype = random.choice(["i2", "u1", "f4"])
    scaling = {"conversion": random.uniform(1e-6, 2), "offset": random.uniform(-1, 1)}
    channels = pynwb.ecephys.ElectricalSeries(
        name="channels",
        data=random.uniform(0, 200, (40, 3)).astype(dtype),
        electrodes=nwb.create_electrode_table_region([0, 1, 2], "all"),
        channel_conversion=random.uniform(1, 2, 3),
        starting_time=random.uniform(0, 5),
        rate=random.choice([30.0, 30000.0]),
        **scaling,
    )
    data, times = random.uniform(0, 200, 40).astype(dtype), np.cumsum(random.uniform(1, 2, 40))
    stamped = pynwb.TimeSeries(name="stamped", data=data, unit="V", timestamps=times, **scaling)
    linked = pynwb.TimeSeries(name="linked", data=stamped, unit="V", rate=4.0, **scaling)
    for series in (channels, stamped, linked):
        nwb.add_acquisition(series)
    with pynwb.NWBHDF5IO(path, "w") as io:
        io.write(nwb)


@pytest.mark.parametrize("seed", range(3))
def test_nwb_series_are_in_their_units_and_times(mount, tmp_path, seed):
    write_series(tmp_path / "f.nwb", np.random.default_rng(seed))
    m = mount(tmp_path / "f.nwb") / "acquisition"
    with pynwb.NWBHDF5IO(tmp_path / "f.nwb") as io:
        for name, series in io.read().acquisition.items():
            values, times = series.get_data_in_units(), np.asarray(series.get_timestamps())

            def check(found, expected):
                np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-6)

            check(np.load(m / name / "data.decoded.npy"), values)
            table = pd.read_parquet(m / f"{name}.parquet")
            assert list(table) == ["time", "data"]
            assert np.array_equal(table.time, times)
            check(np.stack(table.data), values)
            between = f"@time={times[5]}..{times[9]}"
            check(np.load(m / name / f"data{between}.npy"), values[5:10])
            assert np.array_equal(pd.read_parquet(m / f"{name}{between}.parquet").time, times[5:10])
            assert np.array_equal(
                np.load(m / name / f"data{between}.stored.npy"), series.data[5:10]
            )
            stored = pd.read_parquet(m / f"{name}{between}.stored.parquet")
            assert np.array_equal(np.stack(stored.data), series.data[5:10])
            near = times[7] + (times[8] - times[7]) / 3
            check(np.load(m / name / f"data@time={near}.npy"), values[7])
            check(np.load(m / name / f"data@::-1@time={near}.npy"), values[7])


def nwb_series(file, **members):
    series = file.create_group("v")
    series.attrs["neurodata_type"] = "TimeSeries"
    series.update(members)
    return series


def test_a_long_recording_is_selected_without_holding_its_times(views, file):
    series = nwb_series(file, starting_time=1.0)
    series["starting_time"].attrs["rate"] = 1000.0
    series.create_dataset("data", (10**11,), "i2", chunks=(1000,))[5 * 10**10] = 7
    file.close()
    assert views.json("data.h5/v/data@time=50000001") == 7
    assert views.json("data.h5/v/data@time=50000000.9985..50000001.0015") == [0, 7, 0]
    assert set(views.json("data.h5/v@:1")[0]) == {"time", "data"}


def test_a_series_that_does_not_add_up_fails_by_name(views, file):
    nwb_series(file, data=np.ones((3, 2)), timestamps=[1.0, 2.0], channel_conversion=[1.0, 2, 3])
    file.close()
    views.refuses("data.h5/v/data.decoded.csv", "channel_conversion")
    views.refuses("data.h5/v.csv", "timestamps")


def test_scaled_values_are_packed_again_or_refused(mount, tmp_path):
    write_series(tmp_path / "f.nwb", np.random.default_rng(1))
    with h5py.File(tmp_path / "f.nwb", "a") as file:
        file["acquisition/stamped/data"].attrs.update(conversion=0.5, offset=1.0)
        start = file["acquisition/channels/starting_time"][()]
    m = mount(tmp_path / "f.nwb", "rw")
    (m / "acquisition/linked/data@time=0.5.csv").write_text("11\n")
    with fails_with(errno.EPERM):
        (m / f"acquisition/channels/data@time={start}.csv").write_text("1\n2\n3\n")
    (m / f"acquisition/channels/data@time={start}.stored.csv").write_text("1\n2\n3\n")
    assert ".stored" in m.unmount(status=1).stderr
    with h5py.File(tmp_path / "f.nwb") as file:
        assert file["acquisition/stamped/data"][2] == 20
        assert file["acquisition/channels/data"][0].tolist() == [1, 2, 3]
        assert not [name for name in file["acquisition/channels"] if "@" in name]


@pytest.mark.parametrize("seed", range(3))
def test_nxdata_corrections_and_the_errors_of_axes(views, tmp_path, seed):
    random = np.random.default_rng(seed)
    y, a, b = random.integers(99, size=(3, 4)), np.arange(3), np.arange(4.0)
    factor, offset = random.random((3, 4) if seed else ()), random.random(4 if seed == 2 else ())
    axes = [nexus.NXfield(a, name="a"), nexus.NXfield(b, name="b")]
    data = nexus.NXdata(nexus.NXfield(y, name="y"), axes)
    data.y_scaling_factor, data.y_offset = factor, offset
    data.a_scaling_factor, data.b_errors = 10, b / 8
    nexus.NXroot(nexus.NXentry(data)).save(tmp_path / "f.nxs")
    corrected = (y + offset) * factor
    for name in ("data", "data/y.decoded"):
        assert np.array_equal(views.array(f"f.nxs/entry/{name}"), corrected)
    assert np.array_equal(views.array("f.nxs/entry/data/y@a=20"), corrected[2])
    assert np.array_equal(views.array("f.nxs/entry/data/y@a=20.stored"), y[2])
    assert np.array_equal(views.array("f.nxs/entry/data@a=20.stored"), y[2])
    assert views.csv("f.nxs/entry/data@a=20.stored").y.tolist() == y[2].tolist()
    expected = {"a": np.repeat(a * 10.0, 4), "b": np.tile(b, 3), "y": corrected.ravel()}
    expected = pd.DataFrame({**expected, "b_errors": np.tile(b / 8, 3)})
    pd.testing.assert_frame_equal(views.csv("f.nxs/entry/data"), expected)


def test_masked_values_of_nxdata_are_missing(views, tmp_path):
    values = np.ma.masked_array([1, 2, 3], [False, True, False])
    nexus.NXroot(nexus.NXentry(nexus.NXdata(nexus.NXfield(values, name="y")))).save(
        tmp_path / "f.nxs"
    )
    expected = nexus.nxload(tmp_path / "f.nxs")["entry/data"].nxsignal.nxdata.tolist()
    assert views.json("f.nxs/entry/data") == expected == [1, None, 3]
    assert views.json("f.nxs/entry/data.stored") == [1, 2, 3]


def data_group(file, name, fields, **attributes):
    group = file.create_group(name)
    group.attrs.update(NX_class="NXdata", **attributes)
    group.update(fields)
    return group


def test_nxdata_corrections_by_their_other_names(views, file, tmp_path):
    with h5py.File(tmp_path / "detector.h5", "w") as detector:
        detector["counts"] = [1, 2]
    file["raw"] = [1, 2]
    data_group(file, "old", {"y": [1, 2], "scaling_factor": 2.0, "offset": 1.0}, signal="y")
    links = {"soft": h5py.SoftLink("/raw"), "external": h5py.ExternalLink("detector.h5", "counts")}
    for name, link in links.items():
        data_group(file, name, {"y": link, "y_scaling_factor": 2.0, "y_offset": 1}, signal="y")
    data_group(file, "motor", {"y": [1, 2], "y_offset": [5, 6]}, signal="y", axes="y_offset")
    data_group(file, "bad", {"y": [1, 2], "y_offset": [1, 2, 3]}, signal="y")
    file.close()
    for name in ("old", *links):
        assert views.json(f"data.h5/{name}") == views.json(f"data.h5/{name}/y.decoded") == [4, 6]
    assert views.json("data.h5/raw.decoded") == [1, 2]
    assert views.lines("data.h5/motor.csv") == ["y_offset,y", "5,1", "6,2"]
    views.refuses("data.h5/bad/y.decoded.csv", "y_offset")


def test_nxcansas(views, file):
    sas = {"canSAS_class": "SASdata", "signal": "I"}
    fields = {"Q": [0.1, 0.2], "I": [4, 5], "Idev": [1, 2], "dQw": [3, 3], "dQl": [7, 7], "k": 2}
    curve = data_group(file, "curve", fields, I_axes="Q", Q_indices=0, mask="Mask", **sas)
    curve["I"].attrs.update(uncertainties="Idev", scaling_factor="k")
    curve["Q"].attrs["resolutions"] = ["dQw", "dQl"]
    grid = np.arange(4).reshape(2, 2)
    fields = {"I": grid, "Qx": grid + 10, "Qy": grid + 20, "Mask": grid == 3}
    data_group(file, "image", fields, I_axes="Q,Q", Q_indices=[0, 1], mask="Mask", **sas)
    fields = {"I": [grid], "Q": grid + 10, "Time": [9]}
    data_group(file, "movie", fields, I_axes=["Time", "Q", "Q"], Q_indices=[1, 2], **sas)
    file.close()
    assert views.lines("data.h5/curve.csv")[::2] == ["Q,I,Idev,dQw,dQl", "0.2,10.0,2,3,7"]
    assert views.lines("data.h5/image.csv")[::4] == ["dim_0,dim_1,Qx,Qy,I,Mask", "1,1,13,23,,true"]
    assert views.lines("data.h5/movie.csv")[::4] == ["Time,dim_1,dim_2,I,Q", "9,1,1,3,13"]


@pytest.mark.parametrize("seed", range(4))
def test_odim_takes_each_attribute_from_the_nearest_what(views, file, seed):
    random = np.random.default_rng(seed)
    dtype, nodata = [("u1", 255), ("u2", 65535), ("f4", -9999.9), ("i2", -1)][seed]
    what = {"gain": random.random(), "offset": -32.0, "nodata": float(nodata), "undetect": 0.0}
    stored = random.choice([0, nodata, 1, 100, 200], (5, 6)).astype(dtype)
    levels = [file.create_group(f"{path}/what") for path in ("dataset1/data1", "dataset1", "")]
    for name, value in what.items():
        nearest = random.integers(3)
        for level in levels[nearest:]:
            level.attrs[name] = 100.0
        levels[nearest].attrs[name] = value
    file["dataset1/data1/data"] = file["dataset1/data1/quality1/data"] = stored
    file.create_group("dataset1/data1/quality1/what").attrs["gain"] = 0.5
    file.close()
    is_code = (stored == 0) | (stored == stored.dtype.type(nodata))
    expected = np.where(is_code, np.nan, what["gain"] * stored.astype("f8") - 32)
    np.testing.assert_array_equal(views.array("data.h5/dataset1/data1/data.decoded"), expected)
    assert views.parquet("data.h5/dataset1/data1/data")["data"].null_count == is_code.sum()
    assert np.array_equal(views.array("data.h5/dataset1/data1/quality1/data.decoded"), stored / 2)


def test_cf_attributes_in_text_are_parsed_and_nonsense_fails(views, file):
    good = {"scale_factor": " 0.5", "add_offset": "1e1", "missing_value": "-999.9f"}
    file.create_dataset("good", data=np.float32([2, -999.9])).attrs.update(good)
    bad = {
        "scale_factor": "0,5",
        "add_offset": [1.0, 2.0],
        "missing_value": "none",
        "_FillValue": "x",
        "_Unsigned": "perhaps",
    }
    for name, value in bad.items():
        file.create_dataset(name, data=[1, 2]).attrs[name] = value
    file.create_dataset("complex", data=[1j]).attrs["scale_factor"] = 2.0
    file.close()
    assert views.json("data.h5/good.decoded") == [11, None]
    for name in bad:
        views.refuses(f"data.h5/{name}.decoded.csv", f"CF: {name}")
        assert views.json(f"data.h5/{name}") == [1, 2]
    views.refuses("data.h5/complex.decoded.csv", "scale_factor")


def test_missing_value_under_unsigned_and_unwritten_times(views, tmp_path):
    with netCDF4.Dataset(tmp_path / "f.nc", "w") as nc:
        nc.createDimension("n", 3)
        unsigned = nc.createVariable("unsigned", "i1", "n")
        unsigned[:] = [1, -2, -3]
        unsigned.setncatts({"_Unsigned": "true", "missing_value": np.int8(-2)})
        for dtype in ("i2", "u2", "i4", "u4", "i8", "f4", "f8"):
            for name, packing in {dtype: {}, f"packed_{dtype}": {"scale_factor": 0.5}}.items():
                time = nc.createVariable(name, dtype, "n")
                time.setncatts({"units": "hours since 2020-01-01", **packing})
                time[1] = 6
    with netCDF4.Dataset(tmp_path / "f.nc") as nc:
        assert views.json("f.nc/unsigned.decoded") == nc["unsigned"][:].tolist() == [1, None, 253]
        for name in set(nc.variables) - {"unsigned"}:
            assert nc[name][:].mask.tolist() == [True, False, True]
            assert views.json(f"f.nc/{name}.decoded") == [None, "2020-01-01T06:00:00", None]


@pytest.mark.filterwarnings("ignore:Can't decode floating point")
@pytest.mark.parametrize("units", ["seconds", "hours", "days"])
def test_durations_keep_their_fractions(views, tmp_path, units):
    counts = np.random.default_rng(0).integers(-9999, 9999, 20) / 1000
    attributes = {"units": units, "dtype": "timedelta64[s]"}
    xr.Dataset({"d": ("n", counts, attributes)}).to_netcdf(tmp_path / "f.nc")
    found = views.array("f.nc/d.decoded")
    assert np.array_equal(found, pd.to_timedelta(counts, units).round("ms"))
    assert abs(found - xr.load_dataset(tmp_path / "f.nc").d.values).max() <= np.timedelta64(1, "ns")


@pytest.mark.parametrize("seed", range(4))
def test_auxiliary_coordinates_are_columns(views, tmp_path, seed):
    random = np.random.default_rng(seed)
    sizes = {"t": 2, "y": 3, "x": 3}
    coordinates = {"name": ("x", ["a", "bc", ""]), "t": pd.date_range("2020", periods=2)}
    for name in ("lat", "lon", "height"):
        own = list(random.permutation(list(sizes))[: random.integers(4)])
        coordinates[name] = (own, random.integers(99, size=[sizes[it] for it in own]) / 2)
    data = xr.Dataset({"p": (list(sizes), random.random((2, 3, 3)))}, coordinates)
    encoding = {"lat": {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -1}}
    data.to_netcdf(tmp_path / "f.nc", encoding={**encoding, "name": {"dtype": "S1"}})
    for text, index in {"": (), "@1,::-1": np.s_[1, ::-1], "@:,1:,2": np.s_[:, 1:, 2]}.items():
        found = views.parquet(f"f.nc/p{text}").to_pandas()
        expected = data.p[index].to_dataframe().reset_index()
        assert list(found)[: data.p[index].ndim + 1] == [*data.p[index].dims, "p"]
        expected = expected.drop(columns=["y", "x"], errors="ignore")
        found = found.drop(columns=["y", "x"], errors="ignore")
        pd.testing.assert_frame_equal(found, expected, check_dtype=False, check_like=True)


def test_auxiliary_coordinates_in_other_groups(views, tmp_path):
    with netCDF4.Dataset(tmp_path / "f.nc", "w") as nc:
        nc.createDimension("n", 1), nc.createDimension("other", 2)
        places = {"/a": 1, "/c": 0, "/geo/b": 2, "/geo/d": 4, "/data/c": 3, "/data/sub/v": 9}
        for path, value in places.items():
            nc.createVariable(path, "i4", "n")[:] = value
        nc.createVariable("unrelated", "i4", "other")
        nc["data/sub/v"].coordinates = "a /geo/b c ../../geo/d absent unrelated"
    assert views.lines("f.nc/data/sub/v.table.csv") == ["n,v,a,b,c,d", "0,9,1,2,3,4"]


def test_none_in_anndata_is_null(views, tmp_path):
    anndata.AnnData(np.eye(1), uns={"log1p": {"base": None}}).write_h5ad(tmp_path / "f.h5ad")
    assert views.json("f.h5ad/uns.decoded") == {"log1p": {"base": None}}
    assert views.json("f.h5ad/uns/log1p/base.decoded") is None


def test_old_anndata_tables_have_labels(views, file):
    file["X"], file["var"] = np.ones((2, 1), "f4"), np.array([(b"g",)], [("index", "S1")])
    columns = [("index", "S1"), ("kind", "i1"), ("batch", "i1")]
    file["obs"] = np.array([(b"a", 1, 0), (b"b", 0, 0)], columns)
    file.update({"uns/kind_categories": [b"B", b"NK"], "uns/batch_categories": b"only"})
    file.close()
    expected = {"index": ["a", "b"], "kind": ["NK", "B"], "batch": ["only", "only"]}
    assert views.parquet("data.h5/obs").to_pydict() == expected
    assert views.csv("data.h5/obs@obs=a..b").to_dict("list") == expected
    assert views.parquet("data.h5/obs.stored")["kind"].to_pylist() == [1, 0]
