"""Many small reads: a data loader that picks images at random."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from benchmark.data import Data, Input
from benchmark.measure import Case, Job, Sample
from benchmark.runners.common import checksum, on_mount, timed

IMAGE = (96, 96, 3)
IMAGES = 20_000
LOADS = 4000


def images(data: Data, path: Path, compression: str | None) -> None:
    """Gradients with a little noise, which gzip takes to about half."""
    random = np.random.default_rng(0)
    y, x, _ = np.ogrid[: IMAGE[0], : IMAGE[1], : IMAGE[2]]
    shape = (data.scaled(IMAGES), *IMAGE)
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset(
            "data", shape, "u1", chunks=(1, *IMAGE), compression=compression
        )
        for index in range(len(dataset)):
            dataset[index] = (x + y + index % 50) // 2 + random.integers(0, 8, IMAGE)


def picks(job: Job) -> list[int]:
    indices = np.random.default_rng(1).integers(0, job.data.scaled(IMAGES), LOADS)
    return [int(index) for index in indices]


def load_npy(job: Job, path: Path) -> Sample:
    names = [f"{path}@{index}.npy" for index in picks(job)]
    seconds, loaded = timed(lambda: [np.load(name) for name in names])
    return Sample(seconds, checksum(np.stack(loaded)))


def load_with_h5py(job: Job) -> Sample:
    indices = picks(job)
    with h5py.File(job.source) as file:
        dataset = file["data"]
        seconds, loaded = timed(lambda: [dataset[index] for index in indices])
    return Sample(seconds, checksum(np.stack(loaded)))


def save_images(job: Job, folder: Path) -> None:
    with h5py.File(job.source) as file:
        for index in set(picks(job)):
            np.save(folder / f"data@{index}.npy", file["data"][index])


def load_plain_files(job: Job) -> Sample:
    """What `numpy.load` alone takes, with each image a cached file on the disk."""
    job.scratch.mkdir()
    save_images(job, job.scratch)
    return load_npy(job, job.scratch / "data")


def loader(name: str, title: str, compression: str | None, target: float | None) -> Case:
    file = Input(f"{name}.h5", partial(images, compression=compression))
    return Case(name, title, file, on_mount(load_npy), load_with_h5py, "h5py", target)


LOADER = loader("loader", f"{LOADS} random gzip images of 27 KB, as .npy", "gzip", 0.7)
CASES = [
    LOADER,
    replace(
        LOADER,
        name="loader-files",
        title="the same, from plain files",
        ours=load_plain_files,
        target=None,
    ),
    loader("loader-plain", "the same images, not compressed", None, None),
]
