"""Filling an empty shuffle+gzip dataset, timed until it is on disk."""

import os
import time
from dataclasses import replace

import h5py
import numpy as np
from numpy.typing import NDArray

from benchmark.measure import Job, Sample
from benchmark.runners.common import checksum, expect, h5py_checksum, with_memory
from harness import mounted


def prepare(job: Job) -> NDArray[np.float32]:
    """Makes the scratch file an empty twin of the source, and returns the values to write."""
    with h5py.File(job.source) as source, h5py.File(job.scratch, "w") as file:
        file.create_dataset_like("data", source["data"])
        return np.asarray(source["data"], np.float32)


def write_through_mount(job: Job) -> Sample:
    values = prepare(job)
    with mounted(job.h5fs, job.scratch, "rw") as mount:
        start = time.perf_counter()
        with (mount.path / "data").open("r+b") as stream:
            values.tofile(stream)
            # Not needed before an unmount, but it puts the commit within the memory reading.
            os.fsync(stream.fileno())
        sample = with_memory(Sample(0), mount)
    seconds = time.perf_counter() - start
    expect(h5py_checksum.__wrapped__(job.scratch) == checksum(values), "wrong bytes written")
    return replace(sample, seconds=seconds, file_size=job.scratch.stat().st_size)


def write_with_h5py(job: Job) -> Sample:
    values = prepare(job)
    start = time.perf_counter()
    with h5py.File(job.scratch, "r+") as file:
        file["data"][...] = values
    with job.scratch.open("rb") as stream:
        os.fsync(stream.fileno())
    return Sample(time.perf_counter() - start, file_size=job.scratch.stat().st_size)
