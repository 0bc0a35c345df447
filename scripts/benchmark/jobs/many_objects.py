"""Jobs on many small things: a folder of scans, and a group of small datasets."""

import os
import zlib
from collections.abc import Iterable
from pathlib import Path

import h5py
import numpy as np

from benchmark.data import Data, Input
from benchmark.measure import Case, Job, Sample
from benchmark.runners.common import on_mount, timed, timed_output

SCANS = 2000
DATASETS = 50_000
SAMPLES = ["LaB6", "CeO2", "Si", "Al2O3", "water", "air", "Kapton"]


def scans(data: Data, folder: Path) -> None:
    """NeXus files of 17 objects and 15 attributes each."""
    folder.mkdir()
    for number in range(data.scaled(SCANS)):
        with h5py.File(folder / f"scan_{number:05}.nxs", "w") as file:
            file.attrs["creator"] = "beamline 7"
            groups = {"": "entry", "/sample": "sample", "/instrument": "instrument"}
            for name, kind in {**groups, "/data": "data"}.items():
                file.create_group(f"entry{name}").attrs["NX_class"] = f"NX{kind}"
            entry = file["entry"]
            entry["title"] = f"scan {number}"
            entry["sample/name"] = SAMPLES[number % len(SAMPLES)]
            entry.create_dataset("sample/temperature", data=290.0 + number % 9).attrs["units"] = "K"
            for motor in range(8):
                entry.create_dataset(f"instrument/motor{motor}", data=motor).attrs["units"] = "mm"
            frame = np.full((64, 64), number, "u2")
            entry.create_dataset("data/frame", data=frame, compression="gzip").attrs["units"] = "1"


def small_datasets(data: Data, path: Path) -> None:
    with h5py.File(path, "w") as file:
        group = file.create_group("data")
        for number in range(data.scaled(DATASETS)):
            group[f"event{number}"] = np.arange(1 + number % 50, dtype="f4")


def digest(names: Iterable[str]) -> int:
    return zlib.crc32("\n".join(sorted(names)).encode())


def grep(_: Job, folder: Path) -> Sample:
    """The shell's search for the names is timed too."""
    script = 'cd "$1" && grep -l LaB6 */entry/sample/name'
    seconds, lines = timed_output("bash", "-c", script, "bash", folder)
    return Sample(seconds, digest(line.decode().split("/")[0] for line in lines))


def grep_with_h5py(job: Job) -> Sample:
    def matches(path: Path) -> bool:
        with h5py.File(path) as file:
            return b"LaB6" in file["entry/sample/name"][()]

    seconds, names = timed(lambda: [path.name for path in job.source.iterdir() if matches(path)])
    return Sample(seconds, digest(names))


def index(_: Job, folder: Path) -> Sample:
    seconds, lines = timed_output("cat", folder / ".index.tsv")
    # After the header comes the folder's own row.
    paths = (line.decode().split("\t")[0] for line in lines[2:])
    return Sample(seconds, digest(paths))


def visit_with_h5py(job: Job) -> Sample:
    """Reads each attribute, and each dataset's shape and dtype. It reads no dataset."""
    rows: dict[str, object] = {}

    def visit_file(path: Path) -> None:
        def visit(name: str, item: h5py.HLObject) -> None:
            is_dataset = isinstance(item, h5py.Dataset)
            own = f"{path.name}/{name}"
            rows[own.rstrip("/")] = (item.shape, item.dtype) if is_dataset else None
            rows.update((f"{own}.attrs/{key}", value) for key, value in item.attrs.items())

        with h5py.File(path) as file:
            visit("", file)
            file.visititems(visit)

    seconds, _ = timed(lambda: list(map(visit_file, job.source.iterdir())))
    return Sample(seconds, digest(rows))


def stat_each(_: Job, group: Path) -> Sample:
    folder = str(group)
    seconds, sizes = timed(lambda: [os.stat(f"{folder}/{it}").st_size for it in os.listdir(folder)])
    return Sample(seconds, sum(sizes))


def sizes_with_h5py(job: Job) -> Sample:
    with h5py.File(job.source) as file:
        seconds, sizes = timed(lambda: [dataset.nbytes for dataset in file["data"].values()])
    return Sample(seconds, sum(sizes))


FOLDER = Input("scans", scans)
GROUP = Input("small-datasets.h5", small_datasets)

GREP = Case(
    "grep",
    f"grep of a string in each of {SCANS} files",
    FOLDER,
    on_mount(grep, ""),
    grep_with_h5py,
    "h5py",
    1,
)
INDEX = Case(
    "index", ".index.tsv of those files", FOLDER, on_mount(index, ""), visit_with_h5py, "h5py", 3
)
STAT = Case(
    "stat",
    f"stat of each of {DATASETS} datasets",
    GROUP,
    on_mount(stat_each),
    sizes_with_h5py,
    "h5py",
    5,
)
CASES = [GREP, INDEX, STAT]
