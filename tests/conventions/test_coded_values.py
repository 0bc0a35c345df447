"""A dataset of codes, ticks or counts is decoded wherever it is reached, or refused by name."""

import errno

import anndata
import h5py
import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hdmf.common import DynamicTable, get_hdf5io

from support import fails_with

pytestmark = pytest.mark.filterwarnings("ignore")

DAYS = ["2020-01-01T00:00:00", "2020-01-02T00:00:00"]


def nexus_group(file, name, fields, kind="NXdata", **attributes):
    group = file.create_group(name)
    group.attrs.update(NX_class=kind, **attributes)
    group.update(fields)
    return group


def test_the_datasets_of_a_pandas_frame(views, tmp_path):
    frame = pd.DataFrame({"lag": pd.to_timedelta([1, 2], "s")}, pd.to_datetime(DAYS))
    frame.to_hdf(tmp_path / "f.h5", key="fixed")
    frame.assign(k=["y", "x"]).set_index("k", append=True).to_hdf(tmp_path / "f.h5", key="multi")
    pd.Series([1, "a"]).to_hdf(tmp_path / "f.h5", key="pickled")
    table = frame.assign(kind=pd.Categorical(["v", None]))
    table.to_hdf(tmp_path / "f.h5", key="t", format="table", data_columns=["kind"])
    assert views.json("f.h5/fixed/axis1.decoded") == DAYS
    assert views.json("f.h5/fixed/block0_values.decoded") == [["PT1S"], ["PT2S"]]
    assert views.json("f.h5/multi/axis1_label1.decoded") == ["y", "x"]
    views.refuses("f.h5/pickled/values.decoded.csv", "read the table /pickled")
    first = {"index": DAYS[0], "values_block_0": ["PT1S"], "kind": "v"}
    assert views.json("f.h5/t/table@0.decoded") == first
    assert views.parquet("f.h5/t/table")["kind"].to_pylist() == ["v", None]
    assert views.parquet("f.h5/t/table.stored")["kind"].to_pylist() == [0, -1]


def test_the_datasets_of_an_anndata_column(views, tmp_path):
    obs = {"kind": pd.Categorical(["T", "B"]), "n": pd.array([None, 3], "Int64")}
    anndata.AnnData(np.eye(2), pd.DataFrame(obs, ["a", "b"])).write_h5ad(tmp_path / "f.h5ad")
    assert views.json("f.h5ad/obs/kind/codes.decoded") == ["T", "B"]
    assert views.json("f.h5ad/obs/n/values.decoded") == [None, 3]
    assert views.json("f.h5ad/obs/kind/codes") == [1, 0]


def test_old_anndata_has_categories_for_raw_and_for_the_names_of_genes(views, file):
    genes = np.array([(b"g1", 1), (b"g2", 0)], [("index", "S2"), ("gene_symbols", "i1")])
    file.update({"X": [[1, 2]], "raw.X": [[3, 4]], "var": genes, "raw.var": genes})
    file["obs"] = np.array([(b"a",)], [("index", "S1")])
    file["uns/gene_symbols_categories"] = [b"CD3E", b"CD4"]
    file["raw.cat/gene_symbols_categories"] = [b"ACTB", b"CD4"]
    file.close()
    assert views.lines("data.h5/raw.var.table.csv") == ["index,gene_symbols", "g1,CD4", "g2,ACTB"]
    assert views.json("data.h5/X@0,var=CD3E") == 2
    assert views.json("data.h5/raw.X@0,var=ACTB") == 4
    views.refuses("data.h5/X@0,var=1.csv", "no label 1")


def test_the_columns_of_an_nwb_table(views, tmp_path):
    table = DynamicTable(name="root", description="trials")
    table.add_column("colour", "an enumeration", enum=True)
    table.add_column("volts", "counts")
    for colour in ["red", "blue", "red"]:
        table.add_row(colour=colour, volts=4)
    with get_hdf5io(path=str(tmp_path / "f.h5"), mode="w") as io:
        io.write(table)
    with h5py.File(tmp_path / "f.h5", "a") as file:
        file.attrs["neurodata_type"], file["volts"].attrs["conversion"] = "DynamicTable", 0.5
    assert views.json("f.h5/colour.decoded") == ["red", "blue", "red"]
    assert views.lines("f.h5/.table.csv")[1] == "0,red,2.0"


def test_the_ticks_of_an_nxlog_are_scaled(views, h5fs, file):
    log = nexus_group(file, "log", {"time": [100, 200], "value": [5, 6]}, "NXlog")
    log["time"].attrs.update(scaling_factor=0.01, units="s")
    nexus_group(file, "plot", dict(log), signal="value", axes="time")
    nexus_group(file, "twice", {**log, "time_scaling_factor": 2.0}, signal="value", axes="time")
    nexus_group(file, "odd", {"y": [1]})["y"].attrs.update(scaling_factor=2.0, offset=1.0)
    path = file.filename
    file.close()
    for group in ("log", "plot"):
        assert views.lines(f"data.h5/{group}.csv") == ["time,value", "1.0,5", "2.0,6"]
    views.refuses("data.h5/twice.csv", "both", "scaling_factor")
    views.refuses("data.h5/odd/y.decoded.csv", "scaling_factor and offset")
    assert "[100, 200]  packed" in h5fs("tree", f"{path}/log").stdout


def test_a_whole_value_scales_a_shared_dataset_by_each_of_its_groups(views, file):
    file["a"] = file["z"] = file.create_dataset("raw", data=[1, 2])
    nexus_group(file, "hard", {"y": file["raw"], "y_scaling_factor": 10.0}, signal="y")
    nexus_group(file, "soft", {"y": h5py.SoftLink("/raw"), "y_offset": 5.0}, signal="y")
    file.close()
    whole = views.json("data.h5/.decoded")
    assert whole["a"] == whole["z"] == [1, 2]
    assert (whole["hard"]["y"], whole["soft"]["y"]) == ([10, 20], [6, 7])


def test_what_nxdata_shows_can_be_written_back_unchanged(mount, tmp_path, file):
    stored = np.random.default_rng(0).random(50) / 1000
    nexus_group(file, "g", {"y": stored, "y_offset": 7.3, "y_scaling_factor": 0.1}, signal="y")
    m = mount(file, "rw")
    (m / "g/y.decoded.csv").write_text((m / "g/y.decoded.csv").read_text())
    with fails_with(errno.EPERM):
        (m / "g@dim_0=1.csv").write_text("5\n")
    m.unmount()
    with h5py.File(tmp_path / "data.h5") as after:
        assert np.array_equal(after["g/y"], stored)
        assert list(after) == ["g"]


def test_an_odim_sweep_without_the_level_of_quantities(views, file):
    file["dataset1/data"] = np.uint8([1, 255])
    file.create_group("dataset1/what").attrs.update(gain=0.5, offset=-32.0, nodata=255.0)
    file.close()
    assert views.json("data.h5/dataset1/data.decoded") == [-31.5, None]


def test_a_netcdf_enum_with_a_fill_value_keeps_its_names(views, tmp_path):
    with netCDF4.Dataset(tmp_path / "f.nc", "w") as nc:
        nc.createDimension("n", 3)
        cloud = nc.createEnumType("u1", "cloud", {"clear": 0, "cumulus": 1, "missing": 255})
        nc.createVariable("sky", cloud, "n", fill_value=255)[:2] = [1, 0]
    assert views.json("f.nc/sky.decoded") == ["cumulus", "clear", None]
    assert views.parquet("f.nc/sky")["sky"].to_pylist() == ["cumulus", "clear", None]
    expected = xr.load_dataset(tmp_path / "f.nc").sky.values
    np.testing.assert_array_equal(views.array("f.nc/sky.decoded"), expected, strict=True)


def test_the_bounds_of_a_climatology_are_times(views, file):
    file["time"], file["time_span"] = [0.5], [[0, 1]]
    file["time"].attrs.update(units="days since 2020-01-01", climatology="time_span")
    file.close()
    assert views.json("data.h5/time_span.decoded") == [DAYS]


def test_a_tree_sets_no_unit_beside_a_number_of_the_wrong_sign(h5fs, file):
    file.create_dataset("t", data=np.int8(-56)).attrs.update(_Unsigned="true", units="K")
    path = file.filename
    file.close()
    assert "= -56  packed" in h5fs("tree", path).stdout
