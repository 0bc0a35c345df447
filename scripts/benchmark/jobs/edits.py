"""Many small edits. Each row compares the time for ten times as many with the time for a tenth."""

import os
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

import h5py
import numpy as np

from benchmark.data import Data, Input
from benchmark.measure import Case, Job, Sample
from benchmark.runners.common import expect, timed
from harness import mounted

# Each is a tenth of what the larger side does.
ATTRIBUTES = 1000
ENTRIES = 2000
LINES = 20_000
APPENDS = 10
FILE_SIZE = 400
# What the file may take for each small file, with its header, its index and its name.
MOST_STORED = 2000

Edit = Callable[[Job, Path], object]
Check = Callable[[Job, h5py.File], bool]


def count(job: Job, at_full_size: int) -> int:
    return max(1, job.data.scaled(at_full_size))


def new_file(path: Path) -> h5py.File:
    """In the format of the files that h5fs makes."""
    return h5py.File(path, "w", libver=("v108", "v108"), track_order=True)


def empty(_: Data, path: Path) -> None:
    """h5fs makes a new file in its place."""
    path.touch()


def entries(data: Data, path: Path) -> None:
    with new_file(path) as file:
        group = file.create_group("data", track_order=True)
        for index in range(data.scaled(ENTRIES)):
            values = np.zeros(FILE_SIZE, "u1")
            group.create_dataset(f"f{index}", data=values, maxshape=(None,), chunks=values.shape)


def lines(data: Data, path: Path) -> None:
    values = [f"line {index}" for index in range(data.scaled(LINES))]
    with new_file(path) as file:
        file.create_dataset("data", data=values, dtype=h5py.string_dtype(), maxshape=(None,))


def content(index: int) -> bytes:
    return np.random.default_rng(index).bytes(FILE_SIZE)


def set_attributes(job: Job, root: Path) -> None:
    for index in range(count(job, ATTRIBUTES)):
        os.setxattr(root, f"user.a{index}", b"%d" % index)


def has_attributes(job: Job, file: h5py.File) -> bool:
    return dict(file.attrs) == {f"a{index}": index for index in range(count(job, ATTRIBUTES))}


def make_directories(job: Job, root: Path) -> None:
    for index in range(count(job, ENTRIES)):
        (root / f"g{index}").mkdir()


def write_files(job: Job, root: Path) -> None:
    for index in range(count(job, ENTRIES)):
        (root / f"f{index}").write_bytes(content(index))


def has_files(job: Job, file: h5py.File) -> bool:
    total = count(job, ENTRIES)
    is_compact = job.scratch.stat().st_size < (total + 100) * MOST_STORED
    return is_compact and all(file[f"f{n}"][...].tobytes() == content(n) for n in range(total))


def append_lines(_: Job, root: Path) -> None:
    script = f'for n in $(seq {APPENDS}); do echo more >> "$0"; done'
    subprocess.run(["sh", "-ec", script, root / "data"], check=True)


def has_lines(job: Job, file: h5py.File) -> bool:
    return bool(file["data"][job.data.scaled(LINES) :].tolist() == [b"more"] * APPENDS)


def tenfold(name: str, title: str, file: Input, edit: Edit, check: Check) -> Case:
    """Edits a copy of the file. The time includes the unmount, after which all is on the disk."""

    def on_copy(job: Job) -> None:
        with mounted(job.h5fs, job.scratch, "create") as mount:
            edit(job, mount.path)

    def run(job: Job) -> Sample:
        shutil.copyfile(job.source, job.scratch)
        seconds, _ = timed(lambda: on_copy(job))
        with h5py.File(job.scratch) as edited:
            expect(check(job, edited), f"the file is not as {name} should leave it")
        return Sample(seconds)

    return Case(name, title, file, run, run, "a tenth", 0.9, scale=10, bounded_memory=False)


EMPTY = Input("nothing.h5", empty)

CASES = [
    tenfold("attributes", "10,000 attributes on one object", EMPTY, set_attributes, has_attributes),
    tenfold(
        "mkdir",
        "20,000 directories in one",
        EMPTY,
        make_directories,
        lambda job, file: len(file) == count(job, ENTRIES),
    ),
    tenfold("small-files", "20,000 files of 400 bytes", EMPTY, write_files, has_files),
    tenfold(
        "remove",
        "rm -r of 20,000 files",
        Input("entries.h5", entries),
        lambda _, root: subprocess.run(["rm", "-r", root / "data"], check=True),
        lambda _, file: len(file) == 0,
    ),
    tenfold(
        "append",
        f"{APPENDS} lines appended to 200,000 strings",
        Input("lines.h5", lines),
        append_lines,
        has_lines,
    ),
]
