"""Data out of a file with no mount: `h5fs cp` and `h5fs cat`."""

import subprocess
from pathlib import Path

import h5py

from benchmark.measure import Case, Job, Sample
from benchmark.runners.common import file_checksum, timed


def copy(job: Job) -> Sample:
    command: list[str | Path] = [job.h5fs, "cp", job.source / "data", job.scratch]
    seconds, _ = timed(lambda: subprocess.check_call(command))
    return Sample(seconds, file_checksum(job.scratch))


def cat(job: Job) -> Sample:
    def work() -> None:
        with job.scratch.open("wb") as output:
            subprocess.check_call([job.h5fs, "cat", job.source / "data"], stdout=output)

    seconds, _ = timed(work)
    return Sample(seconds, file_checksum(job.scratch))


def save_with_h5py(job: Job) -> Sample:
    def work() -> None:
        with h5py.File(job.source) as file:
            file["data"][()].tofile(job.scratch)

    seconds, _ = timed(work)
    return Sample(seconds, file_checksum(job.scratch))


PEER = "h5py, tofile"
CASES = [
    Case("cp", "contiguous data by h5fs cp", "contiguous", copy, save_with_h5py, PEER, 1),
    Case(
        "cat", "contiguous data by h5fs cat, to a file", "contiguous", cat, save_with_h5py, PEER, 1
    ),
]
