"""The jobs in which FUSE itself takes most of the time, on a file system that does nothing else.

`floor.rs` serves a copy of a folder from memory. Each case here fills such a folder with what h5fs
would show, and runs the work of h5fs's own case on it, beside the same peer.
"""

import os
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path

import h5py

from benchmark.jobs import many_objects, small_reads
from benchmark.measure import Case, Job, Sample, ready_memory
from benchmark.runners import reads
from benchmark.runners.common import Work, expect
from harness import FUSERMOUNT, REPOSITORY

# Puts plain files into a folder.
Fill = Callable[[Job, Path], None]


@cache
def program() -> Path:
    """The file system, brought up to date, or the one that $H5FS_FLOOR names."""
    if given := os.environ.get("H5FS_FLOOR"):
        return Path(given)
    build = ["cargo", "build", "--quiet", "--release", "--locked", "--example", "floor"]
    subprocess.run(build, cwd=REPOSITORY, check=True)
    return REPOSITORY / os.environ.get("CARGO_TARGET_DIR", "target") / "release/examples/floor"


@contextmanager
def served(folder: Path, point: Path) -> Iterator[None]:
    with subprocess.Popen([program(), folder, point], stdout=subprocess.PIPE) as server:
        expect(bool(server.stdout and server.stdout.readline()), "the floor did not mount")
        try:
            yield
        finally:
            subprocess.run([FUSERMOUNT, "-uz", point], check=True)


def floor(case: Case, fill: Fill, work: Work, name: str = "data") -> Case:
    def run(job: Job) -> Sample:
        folder, point = job.scratch / "files", job.scratch / "mount"
        folder.mkdir(parents=True)
        point.mkdir()
        fill(job, folder)
        os.sync()
        with served(folder, point):
            ready_memory(job)
            return work(job, point / name)

    return replace(case, name=f"{case.name}-floor", ours=run, target=None, aim=None)


def sample_names(job: Job, folder: Path) -> None:
    for path in job.source.iterdir():
        sample = folder / path.name / "entry/sample"
        sample.mkdir(parents=True)
        with h5py.File(path) as file:
            (sample / "name").write_bytes(file["entry/sample/name"][()] + b"\n")


def members(job: Job, folder: Path) -> None:
    (folder / "data").mkdir()
    with h5py.File(job.source) as file:
        for name, dataset in file["data"].items():
            dataset[()].tofile(folder / "data" / name)


def whole(job: Job, folder: Path) -> None:
    with h5py.File(job.source) as file:
        file["data"][()].tofile(folder / "data")


def cases(contiguous: Case) -> list[Case]:
    return [
        floor(many_objects.GREP, sample_names, many_objects.grep, ""),
        floor(many_objects.STAT, members, many_objects.stat_each),
        floor(small_reads.LOADER, small_reads.save_images, small_reads.load_npy),
        floor(contiguous, whole, reads.fromfile),
    ]
