"""What a label selects, and that the values come decoded, judged by xarray."""

import errno
import os

import anndata
import h5py
import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from support import fails_with, run, xattr

PACKED = {"dtype": "i2", "scale_factor": 0.25, "add_offset": 270.0, "_FillValue": -1}


def along(path, name, labels, encoding=None, **attributes):
    """A variable v = 0, 1, 2, ... along one coordinate."""
    data = xr.Dataset({"v": (name, np.arange(len(labels)))}, {name: (name, labels, attributes)})
    data.to_netcdf(path, encoding={name: encoding or {}})


@pytest.fixture
def weather(tmp_path):
    """Packed kelvins on a global grid."""
    coordinates = {
        "time": pd.date_range("2020-01-01", periods=2),
        "lat": [40.0, 50.0],
        "lon": ("lon", np.arange(0.0, 360, 60), {"units": "degrees_east"}),
    }
    values = 270 + np.arange(24.0).reshape(2, 2, 6) / 4
    data = xr.Dataset({"t": (("time", "lat", "lon"), values, {"units": "K"})}, coordinates)
    data.to_netcdf(tmp_path / "f.nc", encoding={"t": PACKED})
    return data.t


def test_a_label_decodes_and_stored_does_not(views, weather):
    kelvins = weather.sel(lat=50).values
    packed = (kelvins - 270) * 4
    assert np.array_equal(views.array("f.nc/t@lat=50"), kelvins)
    assert views.bytes("f.nc/t@lat=50") == kelvins.tobytes()
    assert views.json("f.nc/t@lat=50") == kelvins.tolist()
    assert np.array_equal(views.array("f.nc/t@lat=50.frames/1"), kelvins[1])
    for name in ("t@lat=50.stored", "t.stored@lat=50", "t@:,1", "t@:,1.stored"):
        found = views.array(f"f.nc/{name}")
        assert found.dtype == "i2" and np.array_equal(found, packed)
    assert views.parquet("f.nc/t@lat=50.stored")["t"].to_pylist() == packed.ravel().tolist()
    assert views.parquet("f.nc/t.stored.frames/0")["t"].to_pylist() == list(range(12))
    assert views.lines("f.nc/t@time=2020-01-02,lat=50,lon=0.stored.table.csv") == [
        "t,time,lat,lon",
        "18,2020-01-02T00:00:00,50.0,0.0",
    ]
    views.refuses("f.nc/t.decoded.stored.csv", "either")


def test_a_table_ends_with_the_coordinates_that_were_picked(views, weather):
    found = views.parquet("f.nc/t@1,lon=120").to_pandas()
    assert list(found) == ["lat", "t", "time", "lon"]
    expected = weather.isel(time=1).sel(lon=120).to_dataframe().reset_index()
    pd.testing.assert_frame_equal(found, expected[list(found)], check_dtype=False)
    assert views.lines("f.nc/lat@lat=50.table.csv") == ["lat", "50.0"]


def test_text_for_a_label_is_packed_again(mount, tmp_path, weather):
    m = mount(tmp_path / "f.nc", "rw")
    (m / "t@time=2020-01-01,lat=50,lon=0.csv").write_text("281.5\n")
    (m / "t@time=2020-01-01,lat=40,lon=0.stored.csv").write_text("100\n")
    (m / "t@time=2020-01-02,lat=40,lon=300..60.csv").write_text("290\n291\n292\n")
    m.unmount()
    weather[0, :, 0] = [295, 281.5]
    weather[1, 0, [5, 0, 1]] = [290, 291, 292]
    xr.testing.assert_identical(xr.load_dataset(tmp_path / "f.nc").t, weather)


def test_only_packed_values_are_copied_with_their_packing(mount, h5fs, tmp_path, weather):
    h5py.File(tmp_path / "to.h5", "w").close()
    source, target = mount(tmp_path / "f.nc"), mount(tmp_path / "to.h5", "rw")
    assert xattr(source / "t@lat=50.stored.npy", "scale_factor") == "[0.25]"
    for name, view in {"decoded": "t@lat=50", "packed": "t@lat=50.stored"}.items():
        run("cp", "-a", source / f"{view}.npy", target / f"{name}.npy")
        run("cp", "-a", source / view, target / f"raw_{name}")
    target.unmount()
    with h5py.File(tmp_path / "to.h5") as copy:
        for prefix in ("", "raw_"):
            assert np.array_equal(copy[f"{prefix}decoded"], weather.sel(lat=50))
            assert not set(PACKED) & set(copy[f"{prefix}decoded"].attrs)
            packed = copy[f"{prefix}packed"]
            unpacked = packed[...] * packed.attrs["scale_factor"] + packed.attrs["add_offset"]
            assert np.array_equal(unpacked, weather.sel(lat=50))
    assert h5fs("cp", tmp_path / "f.nc/t@lat=50", tmp_path / "t.npy").returncode == 0
    assert np.array_equal(np.load(tmp_path / "t.npy"), weather.sel(lat=50))
    assert "user.scale_factor" not in os.listxattr(tmp_path / "t.npy")


@pytest.mark.parametrize("seed", range(6))
def test_longitudes_are_cyclic(mount, tmp_path, seed):
    random = np.random.default_rng(seed)
    tenths = np.arange(0, 3600, random.choice([25, 36, 100])) - [0, 1800, 3][seed % 3]
    tenths = tenths[::-1] if seed == 5 else tenths
    units = ["degrees_east", "degree_E", "degreesE"][seed % 3]
    along(tmp_path / "f.nc", "lon", (tenths / 10).astype(["f4", "f8"][seed % 2]), units=units)
    m = mount(tmp_path / "f.nc")
    for _ in range(12):
        west, east = random.choice(tenths, 2) + random.choice([0, 0, 7], 2)
        west, east = west % 3600 - 3600 * random.integers(2), east % 3600
        eastward = (tenths - west) % 3600
        width = east - west if east >= west else (east - west) % 3600
        order = np.argsort(eastward if width <= 3600 else tenths)
        inside = [at for at in order if eastward[at] <= width]
        assert np.load(m / f"v@lon={west / 10}..{east / 10}.npy").tolist() == inside
        wanted = random.uniform(-400, 400)
        nearest = np.argmin(abs((tenths / 10 - wanted + 180) % 360 - 180))
        assert np.load(m / f"v@lon={wanted}.npy") == nearest


def test_a_band_across_the_seam_keeps_its_coordinates(views, weather):
    found = views.parquet("f.nc/t@lon=-120..60@:,:,::-1").to_pandas()
    expected = weather.sel(lon=[60, 0, 300, 240]).to_dataframe().reset_index()
    pd.testing.assert_frame_equal(found, expected, check_dtype=False)


def test_regional_and_closed_grids(views, tmp_path):
    along(tmp_path / "region.nc", "lon", [340.0, 350, 0, 10], units="degrees_east")
    assert [views.json(f"region.nc/v@lon={lon}") for lon in (-24, 356, 14)] == [0, 2, 3]
    for lon in (16, 180, -26):
        views.refuses(f"region.nc/v@lon={lon}.csv", "half a step")
    along(tmp_path / "closed.nc", "lon", [0.0, 90, 180, 270, 360], units="degrees_east")
    bands = {"0..360": [0, 1, 2, 3, 4], "0..90": [0, 1], "-90..90": [3, 0, 1], "0": 0, "360": 4}
    assert {band: views.json(f"closed.nc/v@lon={band}") for band in bands} == bands


@pytest.mark.parametrize("encoding", [{}, {"_FillValue": -1}])
def test_an_integer_matches_exactly(views, tmp_path, encoding):
    along(tmp_path / "f.nc", "station", np.int32([10637, 10384, 10410, 7, 7]), encoding)
    assert views.json("f.nc/v@station=10410") == 2
    assert views.json("f.nc/v@station=10409.5") == 2
    assert views.json("f.nc/v@station=10000..10500") == [1, 2]
    views.refuses("f.nc/v@station=10400.csv", "no label 10400", "10384 and 10410")
    views.refuses("f.nc/v@station=10638.csv", "nearest is 10637")
    views.refuses("f.nc/v@station=7.csv", r"\[3, 4\]")


def test_the_nearest_is_taken_up_to_half_a_step_outside(views, tmp_path):
    along(tmp_path / "f.nc", "lat", [0.3, 0.2, 0.1])
    assert [views.json(f"f.nc/v@lat={lat}") for lat in (0.35, 0.24, 0.05)] == [0, 1, 2]
    for lat in (0.36, 0.04, "inf"):
        views.refuses(f"f.nc/v@lat={lat}.csv", "half a step")


def test_a_label_that_matches_nothing_is_percent_decoded(views, tmp_path):
    names = ["HLA-A,B", "TCRa/b", "a%2Cb", "a,b", "x@y.csv", "1..2", "50%"]
    anndata.AnnData(np.arange(7.0)[None], var=pd.DataFrame(index=names)).write_h5ad(
        tmp_path / "f.h5ad"
    )
    typed = ["HLA-A%2CB", "TCRa%2fb", "a%2Cb", "%61%2Cb", "x%40y%2Ecsv", "1%2E%2E2", "50%"]
    assert [views.json(f"f.h5ad/X@0,var={name}") for name in typed] == list(range(7))
    assert views.json("f.h5ad/X@0,var=HLA-A%2CB..TCRa%2Fb") == [0, 1]


def test_a_coordinate_that_cannot_be_used_fails_only_what_needs_it(mount, tmp_path, weather):
    with netCDF4.Dataset(tmp_path / "f.nc", "a") as nc:
        nc["lat"].scale_factor = "x"
    m = mount(tmp_path / "f.nc")
    assert np.array_equal(np.load(m / "t@lon=60.npy"), weather.sel(lon=60))
    for name in ("t@lat=1.npy", "t.table.csv"):
        with fails_with(errno.EIO):
            (m / name).read_bytes()
    assert "the coordinate lat: CF: scale_factor" in m.log()
    with fails_with(errno.EIO):
        (m / "t@:,0.table.csv").read_bytes()


def test_a_number_is_not_looked_for_in_another_coordinate(views, file):
    file["v"] = [0, 1, 2]
    scales = {"angle": [1.0, 2, 3], "energy": [7e3, 8e3, 9e3], "name": [b"a", b"b", b"c"]}
    for name, labels in scales.items():
        file.create_dataset(name, data=labels).make_scale()
        file["v"].dims[0].attach_scale(file[name])
    file.close()
    views.refuses("data.h5/v@angle=8000.csv", "half a step")
    views.refuses("data.h5/v@angle=2,energy=8000.csv", "twice")
    assert [views.json(f"data.h5/v@{it}") for it in ("energy=8100", "angle=b", "name=b")] == [1] * 3
    assert views.json("data.h5/v@:0:-1@energy=8000..9000") == [2, 1]


def test_a_gene_name_that_occurs_twice_is_no_other_genes_alias(views, tmp_path):
    var = pd.DataFrame({"gene_symbols": ["x", "y", "A"], "gene_ids": ["B", "B", "z"]}, list("AAC"))
    with pytest.warns(UserWarning, match="not unique"):
        anndata.AnnData(np.eye(3), var=var).write_h5ad(tmp_path / "f.h5ad")
    for name in "AB":
        views.refuses(f"f.h5ad/X@var={name}.csv", r"\[0, 1\]")


@pytest.mark.parametrize("typed", ["..20200101", "0..1", "1577836800..", "20-01-02.."])
def test_a_number_that_is_no_year_selects_no_times(views, weather, typed):
    views.refuses(f"f.nc/t@time={typed}.csv", "is not a date")


def test_numpy_times_are_coordinates_and_follow_records_in_their_table(views, file):
    days = np.array(["2020-01-01", "2020-01-02"], "M8[s]")
    file["day"] = days.astype(h5py.opaque_dtype(days.dtype))
    file["day"].make_scale()
    file["wind"] = np.array([(1, 2), (3, 4)], [("u", "i1"), ("v", "i1")])
    file["wind"].dims[0].attach_scale(file["day"])
    file.close()
    assert views.json("data.h5/wind@day=2020-01-02") == {"u": 3, "v": 4}
    assert views.lines("data.h5/wind@1:.table.csv") == ["u,v,day", "3,4,2020-01-02T00:00:00"]
