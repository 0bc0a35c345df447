"""Timing, checksums, and running a piece of work on a fresh mount."""

import subprocess
import time
import zlib
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import h5py
import numpy as np
from numpy.typing import NDArray

from benchmark.measure import Job, Runner, Sample, WrongResultError
from harness import MIB, Mount, mounted

T = TypeVar("T")

# Work on a file or folder, which may be in a mount or not.
Work = Callable[[Job, Path], Sample]


def timed(work: Callable[[], T]) -> tuple[float, T]:
    start = time.perf_counter()
    value = work()
    return time.perf_counter() - start, value


def timed_output(*command: str | Path) -> tuple[float, list[bytes]]:
    seconds, output = timed(lambda: subprocess.check_output(command))
    return seconds, output.splitlines()


def expect(condition: bool, fault: str) -> None:
    if not condition:
        raise WrongResultError(fault)


def checksum(values: NDArray[Any], previous: int = 0) -> int:
    native = np.ascontiguousarray(values, values.dtype.newbyteorder("="))
    return zlib.crc32(native.data, previous)


def file_checksum(path: Path) -> int:
    total = 0
    with path.open("rb", buffering=0) as stream:
        while block := stream.read(MIB):
            total = zlib.crc32(block, total)
    return total


@cache
def h5py_checksum(path: Path, name: str = "data") -> int:
    total = 0
    with h5py.File(path) as file:
        dataset = file[name]
        step = dataset.chunks[0] if dataset.chunks else 1
        step *= 4096 if dataset.ndim < 3 else 1
        for start in range(0, len(dataset), step):
            total = checksum(dataset[start : start + step], total)
    return total


def with_memory(sample: Sample, mount: Mount) -> Sample:
    peak, budget = mount.memory("VmHWM"), mount.stat("cache_budget")
    return replace(sample, peak_memory=peak, cache_budget=budget)


def on_mount(
    work: Work, name: str = "data", cache_share: float | None = None, options: tuple[str, ...] = ()
) -> Runner:
    """Does `work` on `name` in a fresh mount. `cache_share` is a part of the dataset's size."""

    def run(job: Job) -> Sample:
        budget = [f"cache={int(job.data.size * 1024 * cache_share)}K"] if cache_share else []
        with mounted(job.h5fs, job.source, *budget, *options) as mount:
            return with_memory(work(job, mount.path / name), mount)

    return run
