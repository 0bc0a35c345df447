"""Random files that xarray, pandas and anndata write, each judged by the library that wrote it."""

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr

from support.frames import assert_table

pytestmark = pytest.mark.filterwarnings("ignore")

WORDS = ["a", "é", "x y", "-1", "1.5", "日本", "a,b", "a/b", "50%", "p@q", "k=v", "1..2"]


def escaped(label):
    return "".join(it if it.isalnum() else f"%{ord(it):02X}" for it in label)


def any_axis(random, kind, length):
    """Coordinates in order, the way to store them, and the way to type one."""
    steps = np.cumsum(random.integers(1, 9, length))[:: random.choice([1, -1])]
    match kind:
        case "time":
            times = pd.Timestamp("1999-12-30") + pd.to_timedelta(np.sort(steps) * 6, "h")
            stored = {"units": "days since 1900-01-01", "dtype": "f8"}
            return times.as_unit("ns"), stored, lambda it: str(it)
        case "level":
            return steps.astype(random.choice(["i2", "u4", "i8"])), {}, str
        case "depth":
            packed = {"dtype": "i2", "scale_factor": 0.25, "add_offset": -3.0, "_FillValue": None}
            return steps / 4, packed, str
        case "lat":
            return (steps / 10 - 2).astype(random.choice(["f4", "f8"])), {}, str
    return random.choice(WORDS, length, replace=False), {}, escaped


@pytest.mark.parametrize("seed", range(6))
def test_selections_by_label_are_xarrays(mount, tmp_path, seed):
    random = np.random.default_rng(seed)
    names = list(random.choice(["time", "level", "depth", "lat", "site"], 3, replace=False))
    axes = {name: any_axis(random, name, random.integers(2, 7)) for name in names}
    values = random.uniform(250, 300, [len(labels) for labels, _, _ in axes.values()])
    values[random.random(values.shape) < 0.2] = np.nan
    number = random.choice([np.float32, np.float64])
    packed = {"scale_factor": number(0.01), "add_offset": number(275), "_FillValue": -32768}
    encoding = {name: stored for name, (_, stored, _) in axes.items()}
    data = xr.Dataset({"t": (names, values)}, {name: axis[0] for name, axis in axes.items()})
    data.to_netcdf(tmp_path / "f.nc", encoding={**encoding, "t": {"dtype": "i2", **packed}})
    t = xr.load_dataset(tmp_path / "f.nc").t
    m = mount(tmp_path / "f.nc")
    for _ in range(10):
        terms, selection = [], {}
        for name in random.choice(names, random.integers(1, 4), replace=False):
            first, last = t[name].values[np.sort(random.integers(t.sizes[name], size=2))]
            typed = axes[name][2]
            is_range = random.random() < 0.5
            terms.append(f"{name}={typed(first)}" + (f"..{typed(last)}" if is_range else ""))
            selection[name] = slice(first, last) if is_range else first
        name, expected = f"t@{','.join(terms)}", t.sel(selection)
        np.testing.assert_array_equal(np.load(m / f"{name}.npy"), expected, name, strict=True)
        rows = (expected if expected.ndim else expected.expand_dims("one")).to_dataframe()
        rows = rows.reset_index().drop(columns="one", errors="ignore")
        found = pd.read_parquet(m / f"{name}.parquet")
        pd.testing.assert_frame_equal(found, rows, check_dtype=False, check_like=True)


def any_column(random, kind, rows):
    counts = random.integers(-(10**6), 10**6, rows)
    is_missing = random.random(rows) < 0.3
    match kind:
        case "integer":
            return counts.astype(random.choice(["i1", "u1", "u2", "i4", "i8", "u8"]))
        case "float":
            return np.where(is_missing, np.nan, counts / 7).astype(random.choice(["f4", "f8"]))
        case "bool":
            return is_missing
        case "text":
            return random.choice(WORDS, rows).astype(object)
        case "category":
            labels = [WORDS[:4], [30, 10, 20, 0], [0.5, -1.0, 2.0, 8.0]][random.integers(3)]
            codes = np.where(is_missing, -1, counts % 4)
            return pd.Categorical.from_codes(codes, labels, ordered=random.random() < 0.5)
        case "nullable":
            dtype = random.choice(["Int64", "UInt8", "boolean"])
            return pd.Series(counts % 2).astype(dtype).mask(is_missing).array
    unit = str(random.choice(["s", "ms", "us", "ns"]))
    spans = pd.to_timedelta(counts * 99, "s").where(~is_missing).as_unit("ns")
    if kind == "duration":
        # pandas cannot parse a duration of 100 hours or more.
        return (spans / 1000).array
    times = (pd.Timestamp("2020", tz="UTC") + spans).as_unit(unit)
    return times.tz_convert(random.choice([None, "UTC", "America/New_York"])).array


def any_frame(random, kinds, rows):
    chosen = random.choice(kinds, random.integers(1, 9))
    return pd.DataFrame({f"{it}{n}": any_column(random, it, rows) for n, it in enumerate(chosen)})


@pytest.mark.parametrize("layout", ["fixed", "table"])
@pytest.mark.parametrize("seed", range(3))
def test_frames_are_what_pandas_wrote(mount, tmp_path, seed, layout):
    random = np.random.default_rng(seed)
    kinds = ["integer", "float", "bool", "text", "time", "duration"]
    kinds += ["category"] * (layout == "table")
    # pandas 2 itself reads columns of times as nanoseconds, whatever unit it has stored.
    expected = []
    for number in range(6):
        frame = any_frame(random, kinds, rows := random.integers(1, 12))
        frame.index = pd.Index(any_column(random, random.choice(["float", "text", "time"]), rows))
        apart = [name for name in frame if random.random() < 0.3] if layout == "table" else None
        options = {"format": layout, "data_columns": apart, "index": False}
        frame.to_hdf(tmp_path / "f.h5", key=f"k{number}", **options)
        expected.append(frame)
    m = mount(tmp_path / "f.h5")
    for number, frame in enumerate(expected):
        assert_table(m / f"k{number}", frame, ["index"])


@pytest.mark.parametrize("seed", range(4))
def test_cells_are_what_anndata_reads(mount, tmp_path, seed):
    random = np.random.default_rng(seed)
    kinds = ["integer", "float", "bool", "text", "category", "nullable"]
    shape = random.integers(1, len(WORDS), 2)
    obs, var = (
        any_frame(random, kinds, rows).set_axis(random.choice(WORDS, rows, replace=False))
        for rows in shape
    )
    forms = [np.asarray, scipy.sparse.csr_matrix, scipy.sparse.csc_matrix]
    counts = random.poisson(0.5, shape).astype(random.choice(["f4", "i8"]))
    anndata.AnnData(forms[seed % 3](counts), obs, var).write_h5ad(
        tmp_path / "f.h5ad", compression=[None, "gzip"][seed % 2]
    )
    data, m = anndata.read_h5ad(tmp_path / "f.h5ad"), mount(tmp_path / "f.h5ad")
    assert_table(m / "obs", data.obs, ["_index"])
    assert_table(m / "var", data.var, ["_index"])
    for cell, gene in zip(data.obs_names, data.var_names, strict=False):
        found = np.load(m / f"X@var={escaped(gene)}.npy")
        np.testing.assert_array_equal(found, data.obs_vector(gene), strict=True)
        found = np.load(m / f"X@obs={escaped(cell)}.npy")
        np.testing.assert_array_equal(found, data.var_vector(cell), strict=True)
