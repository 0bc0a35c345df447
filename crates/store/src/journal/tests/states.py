"""Successive states of HDF5 files, and the check of what a power loss between two of them leaves.

make FOLDER    writes the states, and prints the names of each file's on a line
check FOLDER   reads each N.EXPECTED.crash, and prints how many it read and how many were refused
"""

import shutil
import sys
from pathlib import Path

import h5py
import numpy as np

STEPS = 6
FORMATS = {
    "earliest": {"libver": "earliest"},
    "latest": {"libver": "latest"},
    "user-block": {"libver": "latest", "userblock_size": 1024},
}


def datasets(step):
    """Each step overwrites, appends and adds a name. Even steps drop what odd ones add last."""
    values = {"plain": np.arange(300) * (step + 1), "growing": np.arange(100 * (step + 1)) + step}
    values |= {f"group/{index}": np.full(3, index) for index in range(step + 1)}
    if step % 2:
        values["passing"] = np.arange(2000) - step
    return values


def advance(file, step):
    values = datasets(step)
    if "passing" in file:
        del file["passing"]
    if step == 0:
        file.create_dataset(
            "growing", (0,), "i8", maxshape=(None,), chunks=(64,), compression="gzip"
        )
    file["growing"].resize(values["growing"].shape)
    file.attrs["step"] = step
    for name, data in values.items():
        file.require_dataset(name, data.shape, data.dtype)[...] = data
        file.flush()


def make(folder):
    for name, options in FORMATS.items():
        names = [f"{name}.{step}" for step in range(STEPS)]
        h5py.File(folder / name, "w", **options).close()
        for step, state in enumerate(names):
            with h5py.File(folder / name, "r+", libver=options["libver"]) as file:
                advance(file, step)
            shutil.copy(folder / name, folder / state)
        print(*names)


def verify(path, steps):
    with h5py.File(path) as file:
        step = int(file.attrs["step"])
        assert str(step) in steps, path
        values = datasets(step)
        names = []
        file.visit(names.append)
        assert set(names) == {"group", *values}, path
        for name, data in values.items():
            assert np.array_equal(file[name][...], data), (path, name)


def is_refused(path, mode):
    before = path.read_bytes()
    try:
        h5py.File(path, mode).close()
    except OSError as error:
        return "bad superblock version" in str(error) and path.read_bytes() == before
    return False


def check(folder):
    read = refused = 0
    for path in folder.glob("*.crash"):
        expected = path.name.split(".")[1]
        if expected == "marked":
            assert all(is_refused(path, mode) for mode in ("r", "r+", "a")), path
            refused += 1
        else:
            verify(path, expected.split("-"))
            read += 1
    print(read, refused)


{"make": make, "check": check}[sys.argv[1]](Path(sys.argv[2]))
