"""Reading a dataset from Python: through the mount, with h5py and with hidefix."""

import os
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import numpy as np

from benchmark.measure import Job, Sample, ready_memory
from benchmark.runners.common import Work, checksum, expect, h5py_checksum, timed

RANDOM_READS = 1000
ROW_BYTES = 512 * 4


def fromfile(_: Job, path: Path) -> Sample:
    seconds, values = timed(lambda: np.fromfile(path, np.uint8))
    return Sample(seconds, checksum(values))


def fromfile_again(job: Job, path: Path) -> Sample:
    expect(fromfile(job, path).checksum == h5py_checksum(job.source), "wrong bytes")
    ready_memory(job)
    return fromfile(job, path)


def load_npy(_: Job, path: Path) -> Sample:
    seconds, values = timed(lambda: np.load(path))
    return Sample(seconds, checksum(values))


def h5py_whole(job: Job) -> Sample:
    with h5py.File(job.source) as file:
        seconds, values = timed(lambda: file["data"][...])
    if values.dtype.hasobject:
        return Sample(seconds, zlib.crc32(b"\n".join(values) + b"\n"))
    return Sample(seconds, checksum(values))


def hidefix_whole(job: Job) -> Sample:
    import hidefix

    seconds, values = timed(lambda: hidefix.Index(job.source).dataset("data")[()])
    return Sample(seconds, checksum(values))


def random_rows(job: Job) -> list[int]:
    """Even rows, counted through all frames; each starts 4 KiB within one frame."""
    pairs = np.random.default_rng(0).integers(0, job.data.size * 256, RANDOM_READS)
    return [2 * int(pair) for pair in pairs]


def pread_randomly(job: Job, path: Path) -> Sample:
    offsets = [row * ROW_BYTES for row in random_rows(job)]
    with path.open("rb", buffering=0) as stream:
        seconds, blocks = timed(lambda: [os.pread(stream.fileno(), 4096, at) for at in offsets])
    return Sample(seconds, zlib.crc32(b"".join(blocks)))


def h5py_randomly(job: Job) -> Sample:
    places = [divmod(row, 512) for row in random_rows(job)]
    with h5py.File(job.source) as file:
        dataset = file["data"]
        seconds, blocks = timed(lambda: [dataset[frame, row : row + 2] for frame, row in places])
    return Sample(seconds, checksum(np.stack(blocks)))


def first_byte(job: Job, path: Path) -> Sample:
    def read() -> bytes:
        with path.open("rb", buffering=0) as stream:
            return stream.read(1)

    seconds, byte = timed(read)
    with h5py.File(job.source) as file:
        expect(byte == file["data"][0].tobytes()[:1], "wrong first byte")
    return Sample(seconds)


def second_memmap_pass(_: Job, path: Path) -> Sample:
    words = np.memmap(path, np.uint64, "r")
    words.sum()
    seconds, total = timed(words.sum)
    return Sample(seconds, int(total))


def two_datasets(readers: int) -> Work:
    def work(job: Job, root: Path) -> Sample:
        names = ("frames", "rounded")
        with ThreadPoolExecutor(readers) as pool:
            seconds, arrays = timed(
                lambda: list(pool.map(lambda name: np.fromfile(root / name, np.uint8), names))
            )
        for name, values in zip(names, arrays, strict=True):
            expect(checksum(values) == h5py_checksum(job.source, name), f"wrong bytes in {name}")
        return Sample(seconds)

    return work


def two_halves(readers: int) -> Work:
    def work(job: Job, path: Path) -> Sample:
        half = path.stat().st_size // 2
        with ThreadPoolExecutor(readers) as pool:
            seconds, (first, second) = timed(
                lambda: list(
                    pool.map(lambda at: np.fromfile(path, np.uint8, half, offset=at), (0, half))
                )
            )
        expect(checksum(second, checksum(first)) == h5py_checksum(job.source), "wrong bytes")
        return Sample(seconds)

    return work
