"""NXdata groups as signals, axes and tables, judged by nexusformat."""

import errno
import json

import h5py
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
        (f"entry@z={z}.table.csv", expected[expected.z == z][[*expected.columns.drop("z"), "z"]]),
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
    second = [("other", 7)] if "other" in on_fields else []
    assert list(table(root / "data.csv").iloc[0].items()) == [*first_row.items(), ("s", 0), *second]
    assert value(root / "data/s@x=2.json") == [1, 4]


def test_further_coordinates_select_and_join_the_table(mount, file):
    fields = {**FIELDS, "angle": SIGNAL * 2}
    data_group(file, fields, signal="s", axes=["y", "x"], other_indices=1, angle_indices=[0, 1])
    root = mount(file)
    assert list(table(root / "data.csv").iloc[5]) == [20, 3, 10, 5, 9]
    assert value(root / "data@other=9.json") == [2, 5]
    assert not (root / "data@x=9.json").exists()


@pytest.mark.parametrize("misfit", ["errors", "far"])
def test_a_field_that_does_not_fit_fails_the_table_but_not_the_signal(mount, file, misfit):
    data_group(file, {**FIELDS, misfit: range(9)}, signal="s", axes=["far", "x"])
    root = mount(file)
    with fails_with(errno.EIO):
        (root / "data.csv").read_bytes()
    assert f"the shape of {misfit} does not fit" in root.log()
    assert value(root / "data@x=2.json") == [1, 4]


@pytest.mark.parametrize("is_running", [True, False])
@pytest.mark.parametrize("lengths", [(3, 2, 2), (5, 2, 3), (2, 3, 3), (3, 3, 2)])
def test_an_unfinished_scan_shows_its_complete_rows(mount, tmp_path, is_running, lengths):
    with h5py.File(tmp_path / "scan.nxs", "w", libver="latest") as file:
        group = data_group(file, {"tof": [0, 2, 4]}, signal="s", axes=["angle", "tof"])
        group.create_dataset("angle", data=10 + np.arange(lengths[0]), maxshape=(None,))
        for name, length in zip(["s", "errors"], lengths[1:], strict=True):
            group.create_dataset(
                name, data=np.arange(2 * length).reshape(-1, 2), maxshape=(None, 2)
            )
        if is_running:
            file.swmr_mode = True
        else:
            file.close()
        root = mount(tmp_path / "scan.nxs")
        rows = [[10, 1, 0, 0], [10, 3, 1, 1], [11, 1, 2, 2], [11, 3, 3, 3]]
        assert table(root / "data.csv").to_numpy().tolist() == rows
        assert value(root / "data@angle=11.json") == [2, 3]


def test_edges_that_cannot_grow_are_edges_beside_a_signal_that_can(mount, file):
    group = data_group(file, {"x": [0, 2, 4]}, signal="s", axes="x")
    group.create_dataset("s", data=[5, 6], maxshape=(None,))
    assert table(mount(file) / "data.csv").to_numpy().tolist() == [[1, 5], [3, 6]]


def test_a_missing_signal_fails_only_its_group(mount, file):
    data_group(file, FIELDS, signal="gone")
    file.attrs["default"] = "."
    root = mount(file)
    with fails_with(errno.EIO):
        (root / "data.csv").read_bytes()
    assert "gone, is missing" in root.log()
    assert list(table(root / "data/y.table.csv")["y"]) == [10, 20]
