"""Getting a table into HDF5: `h5fs import` against pandas with h5py."""

import os
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pandas as pd

from benchmark.data import Data, Input
from benchmark.measure import Case, Job, Sample
from benchmark.runners.common import checksum, timed

ROWS = 5_000_000
KINDS = np.array(["electron", "muon", "photon", "pion", "tau"])


def events(data: Data, path: Path) -> None:
    """Two columns of integers, three of floats as instruments round them, and a label."""
    random = np.random.default_rng(0)
    rows = data.scaled(ROWS)
    table = {
        "id": np.arange(rows),
        "channel": random.integers(0, 4096, rows),
        "time": np.cumsum(random.exponential(0.01, rows)).round(6),
        "energy": random.gamma(2, 50, rows).round(4),
        "angle": random.uniform(-180, 180, rows).round(3),
        "kind": random.choice(KINDS, rows),
    }
    pd.DataFrame(table).to_csv(path, index=False)


def result(seconds: float, path: Path) -> Sample:
    with h5py.File(path) as file:
        return Sample(seconds, checksum(file["events"][...].view(np.uint8)))


def with_h5fs(job: Job) -> Sample:
    command = [job.h5fs, "import", job.source, f"{job.scratch}/events"]
    seconds, _ = timed(lambda: subprocess.run(list(map(str, command)), check=True))
    return result(seconds, job.scratch)


def with_pandas(job: Job) -> Sample:
    """It is told the width of the strings. Like h5fs, it ends when the file is on the disk."""

    def convert() -> None:
        frame = pd.read_csv(job.source)
        records = frame.to_records(index=False, column_dtypes={"kind": "S8"})
        with h5py.File(job.scratch, "w") as file:
            file.create_dataset("events", data=records, maxshape=(None,))
        with job.scratch.open("rb") as written:
            os.fsync(written.fileno())

    seconds, _ = timed(convert)
    return result(seconds, job.scratch)


CASES = [
    Case(
        "import-csv",
        "import a CSV of 5 million rows",
        Input("events.csv", events),
        with_h5fs,
        with_pandas,
        "pandas and h5py",
        3,
    )
]
