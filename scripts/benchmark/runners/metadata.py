"""Mounting and listing."""

import os
import subprocess
import time
from pathlib import Path

import h5py

from benchmark.data import LISTED_GROUPS
from benchmark.measure import Job, Sample
from benchmark.runners.common import expect, timed, timed_output
from harness import mounted


def mount_time(job: Job) -> Sample:
    with mounted(job.h5fs, job.source) as mount:
        expect(os.listdir(mount.path) == ["data"], "wrong listing")
        return Sample(mount.seconds_to_mount)


def find(job: Job, root: Path) -> Sample:
    seconds, lines = timed_output("find", root)
    expect(len(lines) == job.data.scaled(100_000) + 2, f"find printed {len(lines)} names")
    return Sample(seconds)


def h5ls(job: Job) -> Sample:
    seconds, _ = timed_output("h5ls", "-r", job.source)
    return Sample(seconds)


def long_listing(_: Job, folder: Path) -> Sample:
    seconds, lines = timed_output("ls", "-l", folder)
    return Sample(seconds, sum(int(line.split()[4]) for line in lines[1:]))


def h5py_shapes(job: Job) -> Sample:
    with h5py.File(job.source) as file:
        seconds, shapes = timed(lambda: [dataset.shape for dataset in file["data"].values()])
    return Sample(seconds, sum(4 * length for (length,) in shapes))


def slowest_listing_during_read(_: Job, root: Path) -> Sample:
    """Each group is listed once, so that the kernel's caches cannot answer."""
    times = []
    command = ["cat", str(root / "frames"), str(root / "rounded")]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as reader:
        for group in range(LISTED_GROUPS):
            time.sleep(0.01)
            seconds, lines = timed_output("ls", "-l", root / f"group{group}")
            expect(len(lines) == 21, "wrong listing")
            times.append(seconds)
            if reader.poll() is not None:
                break
    expect(reader.returncode == 0, "the bulk read failed")
    return Sample(max(times))
