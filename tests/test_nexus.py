"""NXdata groups as signals, axes and tables, judged by nexusformat."""

import errno
import json

import numpy as np
import pandas as pd
import pytest
from nexusformat import nexus

from support import fails_with


def table(path):
    return pd.read_csv(path, float_precision="round_trip")


def value(path):
    return json.loads(path.read_text())


def data_group(file, fields, **attributes):
    group = file.create_group("data")
    group.attrs.update(NX_class="NXdata", **attributes)
    group.update(fields)
    return group


@pytest.mark.parametrize("seed", range(6))
def test_a_group_is_what_nexusformat_plots(mount, tmp_path, seed):
    random = np.random.default_rng(seed)
    shape = random.integers(2, 6, seed % 3 + 1)
    axes = [
        nexus.NXfield(np.sort(random.random(length + random.integers(2))), name=name)
        for name, length in zip("zyx", shape, strict=False)
    ]
    signal = nexus.NXfield(random.integers(99, size=shape), name="counts")
    data = nexus.NXdata(signal, axes, errors=random.random(shape), fit=random.random(shape))
    data.attrs["auxiliary_signals"] = ["fit"]
    saved = nexus.NXroot(nexus.NXentry(data))
    saved["entry/data"].set_default()
    saved.save(tmp_path / "scan.nxs")
    data = nexus.nxload(tmp_path / "scan.nxs").plottable_data
    centres = {
        axis.nxname: nexus.tree.centers(axis.nxdata, length)
        for axis, length in zip(data.nxaxes, shape, strict=True)
    }
    expected = pd.MultiIndex.from_product(centres.values(), names=centres).to_frame(index=False)
    for field in [data.nxsignal, data.nxerrors, *data.nxauxiliary_signals]:
        expected[field.nxname] = field.nxdata.ravel()

    root = mount(tmp_path / "scan.nxs")
    for name in ["entry/data.csv", "entry/data/.table.csv", "entry.csv", ".table.csv"]:
        pd.testing.assert_frame_equal(table(root / name), expected, check_exact=True)
    z = centres["z"][1]
    for name, rows in [
        (f"entry/data@z={z}...csv", expected[expected.z >= z]),
        (f"entry@z={z}.table.csv", expected[expected.z == z].drop(columns="z")),
    ]:
        sliced = table(root / name)
        pd.testing.assert_frame_equal(sliced, rows.reset_index(drop=True), check_exact=True)
    np.testing.assert_array_equal(np.load(root / "entry/data.decoded.npy"), signal, strict=True)
    for name in ["entry/data", "entry/data/counts"]:
        assert value(root / f"{name}@z={centres['z'][1]}.json") == signal.nxdata[1].tolist()
    assert set(value(root / "entry.decoded.json")["data"]) == set(data)


SIGNAL = np.arange(6).reshape(2, 3)
FIELDS = {"s": SIGNAL, "y": [10, 20], "x": [1, 2, 3], "other": [7, 8, 9]}


@pytest.mark.parametrize(
    ("on_group", "on_fields", "first_row"),
    [
        ({"signal": "s", "axes": [".", "x"]}, {}, {"dim_0": 0, "x": 1}),
        ({"signal": "s", "axes": "x", "x_indices": 1}, {}, {"dim_0": 0, "x": 1}),
        ({"signal": "s", "axes": "[y, x]", "x_indices": 2}, {}, {"y": 10, "x": 1}),
        ({}, {"s": {"signal": 1, "axes": "y:x"}}, {"y": 10, "x": 1}),
        ({}, {"s": {"signal": "1"}, "x": {"axis": 1}, "y": {"axis": "2"}}, {"y": 10, "x": 1}),
        (
            {},
            {"s": {"signal": 1}, "x": {"axis": 2, "primary": 1}, "other": {"axis": 2}},
            {"dim_0": 0, "x": 1},
        ),
    ],
)
def test_each_way_of_naming_axes(mount, file, on_group, on_fields, first_row):
    group = data_group(file, FIELDS, **on_group)
    for name, attributes in on_fields.items():
        group[name].attrs.update(attributes)
    root = mount(file)
    assert list(table(root / "data.csv").iloc[0].items()) == [*first_row.items(), ("s", 0)]
    assert value(root / "data/s@x=2.json") == [1, 4]


def test_further_coordinates_select_and_join_the_table(mount, file):
    fields = {**FIELDS, "angle": SIGNAL * 2}
    data_group(file, fields, signal="s", axes=["y", "x"], other_indices=1, angle_indices=[0, 1])
    root = mount(file)
    assert list(table(root / "data.csv").iloc[5]) == [20, 3, 10, 5]
    assert value(root / "data@x=9.json") == [2, 5]


def test_a_field_that_does_not_fit_is_left_out_and_logged(mount, file):
    data_group(file, {**FIELDS, "errors": [1], "far": range(9)}, signal="s", axes=["far", "gone"])
    root = mount(file)
    assert list(table(root / "data.csv")) == ["dim_0", "dim_1", "s"]
    for name in ["far", "gone", "errors"]:
        assert f"{name} is left out" in root.log()


def test_a_missing_signal_fails_only_its_group(mount, file):
    data_group(file, FIELDS, signal="gone")
    file.attrs["default"] = "."
    root = mount(file)
    with fails_with(errno.EIO):
        (root / "data.csv").read_bytes()
    assert "gone, is missing" in root.log()
    assert list(table(root / "data/y.table.csv")["y"]) == [10, 20]
