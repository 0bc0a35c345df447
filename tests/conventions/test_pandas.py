"""Files of pandas' HDFStore, judged by pandas."""

import datetime
import errno
import fractions
import json

import h5py
import numpy as np
import pandas as pd
import pytest

from support import fails_with
from support.frames import assert_table

pytestmark = pytest.mark.filterwarnings("ignore")

TIMES = pd.date_range("2020-03-28", periods=3).as_unit("ns")
INDEXES = [
    pd.RangeIndex(3),
    pd.Index(["é", "", "c"], name="key"),
    pd.Index([0.5, 1.5, 2.5], name=7),
    pd.Index([day.date() for day in TIMES]),
    TIMES.as_unit("ms"),
    TIMES.tz_localize("Europe/Paris"),
    TIMES.tz_localize(datetime.timezone(datetime.timedelta(minutes=-90))),
    *(
        pd.period_range("1969-12-30", periods=3, freq=freq)
        for freq in ["Y", "Q-NOV", "M", "W", "W-TUE", "D", "h", "s", "ms"]
    ),
    pd.MultiIndex.from_arrays([["a", "a", "b"], TIMES, [3, 1, 2]], names=["x", None, "y"]),
]


def mixed():
    return pd.DataFrame(
        {
            "f": [0.5, np.nan, 2],
            "s": ["é", None, "-X"],
            3: np.int16([1, 2, 3]),
            "g": [4.0, 5, 6],
            "b": [True, False, True],
            "u": np.uint8([0, 1, 1]),
            "c": [1j, 2, 3],
            "t": [TIMES[0], pd.NaT, TIMES[2]],
            "z": TIMES.tz_localize("Asia/Tokyo"),
            "d": TIMES - TIMES[1],
            "s2": ["a", "b", "c"],
        }
    )


def check(mount, path, values, **options):
    for number, value in enumerate(values):
        value.to_hdf(path, key=f"k{number}", **options)
    expected = [pd.read_hdf(path, f"k{number}") for number in range(len(values))]
    mnt = mount(path)
    for number, value in enumerate(expected):
        if values[number].index.inferred_type == "date":
            # From a table, pandas gives back the dates' ordinals.
            value = value.set_axis(values[number].index)
        if isinstance(value, pd.Series):
            value = value.to_frame(value.name or "values")
        names = value.index.names
        unnamed = ["index"] if len(names) == 1 else [f"level_{n}" for n in range(len(names))]
        names = [str(name or other) for name, other in zip(names, unnamed, strict=True)]
        assert_table(mnt / f"k{number}", value, names)


@pytest.mark.parametrize("layout", ["fixed", "table"])
@pytest.mark.parametrize("options", [{}, {"complevel": 1, "encoding": "latin-1"}])
def test_types_and_indexes_match_pandas(mount, tmp_path, layout, options):
    frames = [mixed().set_axis(index) for index in INDEXES]
    series = [mixed()["s"], mixed()["z"], pd.Series([1, 2, 3], INDEXES[-1])]
    if layout == "fixed" and options and pd.__version__.startswith("2."):
        # pandas 2 fails to write a compressed column of times or durations.
        frames = [frame.drop(columns=["t", "z", "d"]) for frame in frames]
        del series[1]
    wide = [
        pd.DataFrame(np.arange(9).reshape(3, 3), columns=columns)
        for columns in (None, pd.MultiIndex.from_tuples([("b", 1), ("a", 2), ("a", 1)]))
    ]
    check(mount, tmp_path / "a.h5", frames + series + wide, format=layout, **options)


def test_data_columns_and_categoricals_match_pandas(mount, tmp_path):
    frame = mixed().assign(
        k=pd.Categorical(["b", None, "a"], ordered=True),
        n=pd.Categorical([5, 7, 5]),
        w=pd.Categorical(TIMES),
    )
    options = {"format": "table", "data_columns": ["s", "k", "z", "b"], "nan_rep": "?"}
    check(mount, tmp_path / "a.h5", [frame], **options)


def test_empty_frames_and_objects_match_pandas(mount, tmp_path):
    objects = pd.DataFrame(
        {"i": [1, None, 2**60], "b": [True, np.nan, False], "f": [1, np.float32(2.5), pd.NA]},
        dtype=object,
    ).assign(day=[day.date() for day in TIMES])
    empty = [mixed()[:0].drop(columns="z"), mixed()[[]], pd.DataFrame(), pd.Series([], dtype="f4")]
    check(mount, tmp_path / "a.h5", [objects, *empty])


@pytest.mark.parametrize("layout", ["fixed", "table"])
def test_slices_of_a_long_frame_match_pandas(mount, tmp_path, layout):
    frame = pd.DataFrame(np.random.default_rng(0).random((50_000, 4)), columns=list("abcd"))
    frame.to_hdf(tmp_path / "a.h5", key="df", format=layout, complevel=1)
    mnt = mount(tmp_path / "a.h5")
    for start, step in [(0, 1), (8191, 3), (5, 20_000)]:
        shown = np.load(mnt / f"df@{start}::{step}.npy")
        for name in frame:
            np.testing.assert_array_equal(shown[name], frame[name].to_numpy()[start::step])


def test_an_odd_pickle_is_refused_by_name_and_leaves_other_columns(mount, tmp_path):
    pd.DataFrame({"n": [1], "odd": [fractions.Fraction(1, 2)]}).to_hdf(tmp_path / "a.h5", key="df")
    mnt = mount(tmp_path / "a.h5")
    with fails_with(errno.ENOENT):
        (mnt / "df.csv").read_bytes()
    assert "fractions.Fraction" in mnt.log()
    assert json.loads((mnt / "df.fields/n.json").read_text()) == [1]


def test_nan_is_missing(mount, tmp_path):
    pd.Series([0.5, np.nan]).to_hdf(tmp_path / "a.h5", key="s")
    assert (mount(tmp_path / "a.h5") / "s.csv").read_text() == "index,values\n0,0.5\n1,\n"


def test_a_tables_parquet_is_sized_unread_and_a_query_decodes_each_chunk_once(mount, tmp_path):
    rows = np.arange(50_000)
    words = np.array(["é", "", "longer", None], object)[rows % 4]
    frame = pd.DataFrame({"word": words, "price": rows / 4, "volume": rows % 7})
    frame.to_hdf(tmp_path / "t.h5", key="t", format="table", index=False, complevel=1)
    with h5py.File(tmp_path / "t.h5") as file:
        chunks = file["t/table"].id.get_num_chunks()
    mounted = mount(tmp_path / "t.h5")
    (mounted / "t.parquet").stat()
    assert mounted.stats()["chunks_decoded"] == 0
    found = pd.read_parquet(mounted / "t.parquet").drop(columns="index")
    pd.testing.assert_frame_equal(found, frame, check_dtype=False)
    assert mounted.stats()["chunks_decoded"] == chunks
