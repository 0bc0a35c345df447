"""The benchmark's input files, generated from fixed seeds and kept between runs."""

import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin
import numpy as np
from numpy.typing import NDArray

FULL_SIZE = 512
GZIP = {"shuffle": True, "compression": "gzip", "compression_opts": 4}
LISTED_GROUPS = 40


@dataclass(frozen=True)
class Data:
    """A set of files whose bulk datasets, each named `data`, hold about `size` MiB."""

    folder: Path
    size: int

    def scaled(self, count_at_full_size: int) -> int:
        return count_at_full_size * self.size // FULL_SIZE

    def path(self, wanted: "str | Input") -> Path:
        """An input, or the file that `GENERATORS` names. It is generated on first use."""
        if isinstance(wanted, str):
            wanted = Input(f"{wanted}.h5", GENERATORS[wanted])
        path = self.folder / f"{self.size}M" / wanted.name
        if not path.exists():
            print(f"generating {path}", file=sys.stderr)
            path.parent.mkdir(parents=True, exist_ok=True)
            unfinished = path.with_suffix(".part")
            remove(unfinished)
            wanted.generate(self, unfinished)
            unfinished.rename(path)
        return path


@dataclass(frozen=True)
class Input:
    """A file or folder that a case works on, and how to make it at a given path."""

    name: str
    generate: Callable[[Data, Path], None]


def remove(path: Path) -> None:
    """Removes a file or a folder, if there is one."""
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def field(planes: range, height: int, width: int) -> NDArray[np.float32]:
    """Planes of a smooth field near 280, plus noise with a standard deviation of 0.1."""
    y, x = np.ogrid[:height, :width]
    values = np.empty((len(planes), height, width), np.float32)
    for plane, z in zip(values, planes, strict=True):
        smooth = 280 + 10 * np.sin(x / 80 + z / 120) * np.cos(y / 60) + 5 * np.sin(z / 90)
        plane[:] = smooth + np.random.default_rng(z).normal(0, 0.1, plane.shape)
    return values


def floats(
    data: Data,
    path: Path,
    chunks: tuple[int, int, int] | None,
    frame: tuple[int, int] = (512, 512),
    dtype: str = "<f4",
    decimals: int | None = None,
) -> None:
    depth = data.size * 512 * 512 // (frame[0] * frame[1])
    storage = {"chunks": (min(chunks[0], depth), *chunks[1:]), **GZIP} if chunks else {}
    step = chunks[0] if chunks else 1
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("data", (depth, *frame), dtype, **storage)
        for start in range(0, depth, step):
            values = field(range(start, min(start + step, depth)), *frame)
            dataset[start : start + step] = values if decimals is None else values.round(decimals)


def counts(data: Data, path: Path) -> None:
    """Detector frames: Poisson counts that fall off from the centre."""
    y, x = np.ogrid[-512:512, -512:512]
    mean = 0.5 + 20 * np.exp(-(x * x + y * y) / 200**2)
    random = np.random.default_rng(0)
    with h5py.File(path, "w") as file:
        shape = (data.size // 2, 1024, 1024)
        storage = {"chunks": (1, 1024, 1024), **hdf5plugin.Bitshuffle(cname="lz4")}
        dataset = file.create_dataset("data", shape, "<u2", **storage)
        for index in range(len(dataset)):
            dataset[index] = random.poisson(mean).astype("<u2")


def tiny_chunks(data: Data, path: Path) -> None:
    rows, step = data.scaled(1_000_000), 4096
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("data", (rows, 64), "<f4", chunks=(1, 64), **GZIP)
        for index, start in enumerate(range(0, rows, step)):
            values = field(range(index, index + 1), min(step, rows - start), 64)
            dataset[start : start + step] = values[0]


def strings(data: Data, path: Path, compression: str | None = None) -> None:
    lengths = np.random.default_rng(0).integers(0, 24, data.scaled(1_000_000))
    values = [f"cell-{index}-{'ACGT' * 6:.{length}}" for index, length in enumerate(lengths)]
    with h5py.File(path, "w") as file:
        file.create_dataset("data", data=values, dtype=h5py.string_dtype(), compression=compression)


def stored_anew(data: Data, path: Path, shape: tuple[int, ...], storage: dict[str, object]) -> None:
    """The frames' values in another shape and storage."""
    with h5py.File(data.path("contiguous")) as source, h5py.File(path, "w") as file:
        file.create_dataset("data", data=source["data"][...].reshape(shape), **storage)


def virtual(data: Data, path: Path) -> None:
    """The frames, dealt in runs to 8 files."""
    with h5py.File(data.path("frames")) as whole, h5py.File(path, "w") as file:
        frames = whole["data"]
        layout = h5py.VirtualLayout(frames.shape, frames.dtype)
        for number, run in enumerate(np.array_split(np.arange(len(frames)), 8)):
            name, shape = f"virtual-{number}.h5", (len(run), *frames.shape[1:])
            with h5py.File(path.with_name(name), "w") as part:
                dataset = part.create_dataset_like("data", frames, shape=shape)
                for index, frame in enumerate(run):
                    _, chunk = frames.id.read_direct_chunk((frame, 0, 0))
                    dataset.id.write_direct_chunk((index, 0, 0), chunk)
            layout[run[0] : run[-1] + 1] = h5py.VirtualSource(name, "data", shape)
        file.create_virtual_dataset("data", layout)


def altered(data: Data, path: Path) -> None:
    """The frames, with their last value changed."""
    shutil.copyfile(data.path("frames"), path)
    with h5py.File(path, "r+") as file:
        file["data"][-1, -1, -1] = 0


def table(data: Data, path: Path) -> None:
    rows = data.scaled(5_000_000)
    random = np.random.default_rng(0)
    columns: dict[str, NDArray[Any]] = {
        "id": np.arange(rows),
        "time": random.exponential(1e-3, rows).cumsum(),
        "energy": random.gamma(2, 50, rows).astype("<f4"),
        "channel": random.integers(0, 4096, rows, "<u2"),
    }
    dtype = [(name, column.dtype) for name, column in columns.items()]
    records = np.rec.fromarrays(list(columns.values()), dtype)
    with h5py.File(path, "w") as file:
        file.create_dataset("data", data=records, chunks=(min(rows, 32768),), **GZIP)


def many(data: Data, path: Path) -> None:
    with h5py.File(path, "w") as file:
        group = file.create_group("data")
        for index in range(data.scaled(100_000)):
            group[f"d{index:07}"] = np.arange(1 + index % 7, dtype="<i4")


def mixed(data: Data, path: Path) -> None:
    """Two bulk datasets, and small groups to list while they are read."""
    with h5py.File(path, "w") as file:
        for name in ("frames", "rounded"):
            with h5py.File(data.path(name)) as source:
                source.copy("data", file, name)
        for group in range(LISTED_GROUPS):
            for index in range(20):
                file[f"group{group}/d{index}"] = index


GENERATORS: dict[str, Callable[[Data, Path], None]] = {
    "frames": partial(floats, chunks=(1, 512, 512)),
    "rounded": partial(floats, chunks=(1, 512, 512), decimals=2),
    "cubes": partial(floats, chunks=(64, 64, 64)),
    "pencils": partial(floats, chunks=(512, 16, 16)),
    "contiguous": partial(floats, chunks=None),
    "odd-frames": partial(floats, chunks=(1, 487, 619), frame=(487, 619)),
    "odd-cubes": partial(floats, chunks=(50, 60, 70), frame=(487, 619)),
    "big-endian": partial(floats, chunks=(1, 512, 512), dtype=">f4"),
    "bitshuffle": counts,
    "tiny-chunks": tiny_chunks,
    "strings": strings,
    "gzip-strings": partial(strings, compression="gzip"),
    "automatic": partial(stored_anew, shape=(-1, 512, 512), storage={"chunks": True, **GZIP}),
    "columns": partial(stored_anew, shape=(-1, 8), storage={"chunks": True, **GZIP}),
    "scale-offset": partial(
        stored_anew, shape=(-1, 512, 512), storage={"chunks": (1, 512, 512), "scaleoffset": 2}
    ),
    "virtual": virtual,
    "altered": altered,
    "table": table,
    "many": many,
    "mixed": mixed,
}
