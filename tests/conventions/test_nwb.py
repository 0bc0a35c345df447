"""NWB's tables, judged by pynwb."""

import errno
import json
from datetime import UTC, datetime

import h5py
import numpy as np
import pandas as pd
import pyarrow.parquet
import pynwb
import pytest
from hdmf.common import AlignedDynamicTable, DynamicTable, VectorIndex

from support import fails_with

pytestmark = pytest.mark.filterwarnings("ignore:EnumData is experimental")


def rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def write_session(path, seed=0):
    random = np.random.default_rng(seed)
    nwb = pynwb.NWBFile("test", "id", datetime(2020, 1, 1, tzinfo=UTC))
    probe = nwb.create_device("probe")
    shank = nwb.create_electrode_group("shank", "a shank", "CA1", probe)
    for number in range(4):
        nwb.add_electrode(id=10 + number, group=shank, location="CA1", x=random.random())
    nwb.add_acquisition(pynwb.TimeSeries(name="speed", data=np.arange(99), unit="m", rate=1.0))
    nwb.add_trial_column("block", "a column")
    nwb.add_trial_column("block_index", "a column with the name of an index")
    for number in range(5):
        nwb.add_trial(
            start_time=float(number),
            stop_time=number + 2.0,
            tags=["a", "é"][: number % 3],
            timeseries=[nwb.acquisition["speed"]],
            block=number % 2 == 0,
            block_index=number,
        )
    for number in range(7):
        spikes = random.integers(1, 4)
        nwb.add_unit(
            spike_times=random.random(random.integers(50) * (number != 2)),
            obs_intervals=random.random((spikes, 2)),
            electrodes=random.integers(4, size=2).tolist(),
            waveform_mean=random.random((3, 2)),
            waveforms=random.random((spikes, 2, 5)).tolist(),
        )
    stimulus = DynamicTable(name="stimulus", description="a category")
    stimulus.add_column("colour", "an enumeration", enum=True)
    for colour in ["red", "blue", "red"]:
        stimulus.add_row(colour=colour)
    aligned = AlignedDynamicTable(
        name="aligned", description="aligned", id=[5, 6, 7], category_tables=[stimulus]
    )
    nwb.add_acquisition(aligned)
    with pynwb.NWBHDF5IO(path, "w") as io:
        io.write(nwb)
    return path


def plain(value, io):
    """What pynwb gives, as JSON would hold it."""
    if isinstance(value, pynwb.base.TimeSeriesReference):
        return {name: plain(part, io) for name, part in value._asdict().items()}
    if isinstance(value, list | np.ndarray):
        return [plain(item, io) for item in value]
    if hasattr(value, "object_id"):
        return io.manager.get_builder(value).path.removeprefix("root")
    return value.item() if isinstance(value, np.generic) else value


def cell(column, row):
    is_region = hasattr(column.target if isinstance(column, VectorIndex) else column, "table")
    return column.get(row, index=True) if is_region else column[row]


@pytest.mark.parametrize("seed", range(2))
def test_tables_are_pynwbs(mount, tmp_path, seed):
    root = mount(write_session(tmp_path / "session.nwb", seed))
    with pynwb.NWBHDF5IO(tmp_path / "session.nwb") as io:
        nwb = io.read()
        for table in [nwb.units, nwb.trials, nwb.electrodes]:
            name = plain(table, io)[1:]
            expected = [
                {"id": number, **{it: plain(cell(table[it], row), io) for it in table.colnames}}
                for row, number in enumerate(table.id[:])
            ]
            assert rows(root / f"{name}.jsonl") == expected
            assert list(rows(root / f"{name}.jsonl")[0]) == ["id", *table.colnames]
            for text, part in {"::2": np.s_[::2], "1::3": np.s_[1::3], "2:3": np.s_[2:3]}.items():
                assert rows(root / f"{name}@{text}.jsonl") == expected[part]
            assert pyarrow.parquet.read_table(root / f"{name}.parquet").to_pylist() == expected
            assert list(pd.read_csv(root / f"{name}.csv")["id"]) == list(table.id[:])


def test_an_aligned_table_has_a_record_for_each_category(mount, tmp_path):
    root = mount(write_session(tmp_path / "session.nwb"))
    second = rows(root / "acquisition/aligned.jsonl")[1]
    assert second == {"id": 6, "stimulus": {"id": 1, "colour": "blue"}}


@pytest.mark.parametrize(
    ("dataset", "values", "cause"),
    [
        ("units/spike_times_index", [5, 3, 6, 6, 6, 6, 6], "runs backwards, from 5 to 3"),
        ("units/spike_times_index", [-1, 3, 6, 6, 6, 6, 6], "runs backwards"),
        ("units/spike_times_index", [1, 3, 6, 6, 6, 6, 2**40], "runs past its data"),
        ("units/spike_times_index", [1.0] * 7, "is not a list of integers"),
        ("units/spike_times_index", [1, 2], "differ in length"),
        ("acquisition/aligned/stimulus/colour", [0, 1, 2], "a code outside its 2 elements"),
    ],
)
def test_a_broken_table_names_the_cause(mount, tmp_path, dataset, values, cause):
    with h5py.File(write_session(tmp_path / "session.nwb"), "r+") as file:
        attributes = dict(file[dataset].attrs)
        del file[dataset]
        file[dataset] = values
        file[dataset].attrs.update(attributes)
    root = mount(tmp_path / "session.nwb")
    with fails_with(errno.EIO):
        (root / f"{dataset.rpartition('/')[0]}.jsonl").read_bytes()
    assert cause in root.log()
    assert list(np.load(root / f"{dataset}.npy")) == values
