"""A file on a server that takes 30 ms for a request and gives 50 MB/s on a connection."""

import gc
import multiprocessing
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import fsspec  # type: ignore[import-untyped]
import h5py
import numpy as np

from benchmark.data import GZIP, Data, Input, field
from benchmark.measure import Case, Job, Sample
from benchmark.runners.common import checksum, timed, with_memory
from harness import MIB, mounted
from servers import S3, Server, programs

DELAY = 0.03
RATE = 50e6
STEPS = 200
POINT = (100, 100)

# What fsspec may be given. Each run tries them all, and the quickest counts.
FOR_ALL_OF_IT: list[dict[str, Any]] = [
    {"cache_type": "background", "block_size": 16 * MIB},
    {"cache_type": "blockcache", "block_size": 16 * MIB},
    {"cache_type": "all"},
]
FOR_A_SERIES: list[dict[str, Any]] = [
    {"cache_type": "first", "block_size": 64 << 10},
    {"cache_type": "blockcache", "block_size": MIB // 4},
    {"cache_type": "background", "block_size": 16 * MIB},
]


def steps(data: Data, path: Path) -> None:
    """200 planes, each cut into tiles of 256 by 256."""
    width = 256 * max(1, round(data.size * MIB / (STEPS * 512 * 256 * 4)))
    with h5py.File(path, "w") as file:
        shape = (STEPS, 512, width)
        dataset = file.create_dataset("data", shape, "<f4", chunks=(1, 256, 256), **GZIP)
        for step in range(STEPS):
            dataset[step] = field(range(step, step + 1), *shape[1:])[0]


FILE = Input("steps.h5", steps)


def serve(folder: Path, parent: Connection) -> None:
    with Server(S3(folder, is_public=True), DELAY, RATE) as server:
        parent.send(server.url)
        parent.recv()


@contextmanager
def served(file: Path) -> Iterator[str]:
    """The file's URL, in a bucket. The server is a process, so it shares no lock with h5py."""
    os.environ["no_proxy"] = os.environ["NO_PROXY"] = "127.0.0.1"
    # Otherwise the server would collect the sessions that fsspec has left, and stall on each.
    gc.collect()
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    process = context.Process(target=serve, args=(file.parent.parent, theirs), daemon=True)
    process.start()
    try:
        yield f"{ours.recv()}/{file.parent.name}/{file.name}"
    finally:
        process.kill()
        process.join()


def through_mount(name: str, job: Job) -> Sample:
    with served(job.source) as url:
        start = time.perf_counter()
        with mounted(job.h5fs, url) as mount:
            values = np.fromfile(mount.path / name, "<f4")
            seconds = time.perf_counter() - start
            return with_memory(Sample(seconds, checksum(values)), mount)


def through_fsspec(selection: Any, choices: list[dict[str, Any]], job: Job) -> Sample:
    def read(url: str, settings: dict[str, Any]) -> Any:
        web = fsspec.filesystem("http", skip_instance_cache=True)
        with web.open(url, **settings) as stream, h5py.File(stream) as file:
            return file["data"][selection]

    samples = []
    with served(job.source) as url:
        for settings in choices:
            seconds, values = timed(partial(read, url, settings))
            samples.append(Sample(seconds, checksum(values)))
    return min(samples, key=lambda sample: sample.seconds)


def on_rclone(with_h5fs: bool, job: Job) -> Sample:
    def read(path: Path) -> Any:
        if with_h5fs:
            with mounted(job.h5fs, path) as mount:
                return np.fromfile(mount.path / "data", "<f4")
        with h5py.File(path) as file:
            return file["data"][...]

    with served(job.source) as url:
        server, bucket, name = url.rsplit("/", 2)
        with programs.rclone_mount(server, bucket, job.scratch) as folder:
            seconds, values = timed(partial(read, folder / name))
    return Sample(seconds, checksum(values))


def row(name: str, title: str, view: str, selection: Any, choices: list[dict[str, Any]]) -> Case:
    ours, theirs = partial(through_mount, view), partial(through_fsspec, selection, choices)
    return Case(name, title, FILE, ours, theirs, "h5py over fsspec", 4)


CASES = [
    row("remote-whole", "a whole dataset over HTTP, with mounting", "data", ..., FOR_ALL_OF_IT),
    row(
        "remote-series",
        f"a time series across {STEPS} chunks, with mounting",
        f"data@:,{POINT[0]},{POINT[1]}",
        (slice(None), *POINT),
        FOR_A_SERIES,
    ),
]
if shutil.which("rclone"):
    TITLE = "a whole dataset on rclone's mount of that server"
    SIDES = partial(on_rclone, True), partial(on_rclone, False)
    CASES.append(Case("remote-rclone", TITLE, FILE, *SIDES, "h5py", 1))
