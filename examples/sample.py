"""Writes the files that the manual's examples use. Their values are made up.

    python examples/sample.py [FOLDER]    the default is the current folder

data.h5       a diffraction experiment: frames, temperatures and a table of events
weather.nc    netCDF-4: a year of daily temperatures, packed into integers
cells.h5ad    AnnData: a sparse matrix of 300 cells by 5 genes
results.mat   MATLAB 7.3: a matrix and a struct
session.nwb   two of NWB's tables, without the rest that a valid NWB file has
scans/        three NeXus files
runs.csv      a table to import

It needs only h5py and NumPy, and overwrites nothing.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
import numpy as np


def generator() -> np.random.RandomState:
    # Unlike the newer generators, this one gives the same numbers in every version of NumPy.
    return np.random.RandomState(0)


def write_diffraction(path: Path) -> None:
    random = generator()
    kelvin = np.linspace(280, 475, 40)
    y, x = np.ogrid[-96:96, -128:384]
    radius = np.hypot(x, y)
    # The rings of a cubic crystal, which shrink as it expands.
    orders = np.sqrt([1, 2, 3, 4, 5, 6, 8, 9, 10, 11, 12, 13, 14, 16])
    with h5py.File(path, "x") as file:
        file["notes"] = "A powder, heated in steps of 5 K.\n"
        file["scan/temperature"] = kelvin
        file["scan/temperature"].attrs["units"] = "K"
        shape = (len(kelvin), *radius.shape)
        frames = file.create_dataset(
            "scan/data", shape, "u2", chunks=(1, *radius.shape), compression="gzip"
        )
        frames.attrs["units"] = "counts"
        for index, temperature in enumerate(kelvin):
            rings = orders * (100 - temperature / 40)
            peaks = sum(np.exp(-(((radius - ring) / 2) ** 2)) for ring in rings)
            frames[index] = random.poisson(
                (4 + 300 * peaks) * np.exp(-radius / 150) + 500 / (1 + radius)
            )
        events = np.empty(1000, [("seconds", "f8"), ("keV", "f4"), ("detector", "S5")])
        events["seconds"] = random.exponential(0.4, len(events)).cumsum().round(3)
        events["keV"] = random.normal(17.4, 0.2, len(events)).round(2)
        events["detector"] = random.choice([b"north", b"south"], len(events))
        file["events"] = events


def write_weather(path: Path) -> None:
    axes = {
        "time": (np.arange(366), "days since 2020-01-01"),
        "lat": (np.arange(-90.0, 91, 5), "degrees_north"),
        "lon": (np.arange(0.0, 360, 5), "degrees_east"),
    }
    day, lat, lon = np.ix_(*(values for values, _ in axes.values()))
    summer = -np.cos(2 * np.pi * (day - 15) / 366) * np.sin(np.radians(lat))
    kelvin = 255 + 45 * np.cos(np.radians(lat)) + 15 * summer + 3 * np.sin(np.radians(3 * lon))
    packed = np.round((kelvin - 270) * 4).astype("i2")
    # netCDF can only write to a file that tracks the order of creation.
    with h5py.File(path, "x", track_order=True) as file:
        t2m = file.create_dataset(
            "t2m", data=packed, chunks=(1, *packed.shape[1:]), compression="gzip", shuffle=True
        )
        t2m.attrs.update(units=np.bytes_("K"), scale_factor=[0.25], add_offset=[270.0])
        t2m.attrs["_FillValue"] = np.array([-32767], "i2")
        for axis, (name, (values, units)) in enumerate(axes.items()):
            file[name] = values
            file[name].attrs["units"] = np.bytes_(units)
            file[name].make_scale(name)
            t2m.dims[axis].attach_scale(file[name])


def write_cells(path: Path) -> None:
    def encode(node: Any, kind: str, version: str, **attributes: Any) -> None:
        node.attrs.update({"encoding-type": kind, "encoding-version": version, **attributes})

    def add_strings(group: Any, name: str, values: list[str]) -> None:
        group[name] = values
        encode(group[name], "string-array", "0.2.0")

    def add_frame(file: Any, name: str, index: list[str], columns: list[str]) -> Any:
        frame = file.create_group(name)
        encode(frame, "dataframe", "0.2.0", _index="_index")
        frame.attrs["column-order"] = np.array(columns, h5py.string_dtype())
        add_strings(frame, "_index", index)
        return frame

    random = generator()
    genes = ["ACTB", "CD3E", "CD14", "MS4A1", "NKG7"]
    means = {"B": [9, 0, 0, 6, 0], "T": [9, 6, 0, 0, 1], "monocyte": [9, 0, 6, 0, 0]}
    codes = random.choice(len(means), 300, p=[0.2, 0.5, 0.3]).astype("i1")
    counts = random.poisson(np.array(list(means.values()))[codes]).astype("f4")
    with h5py.File(path, "x") as file:
        encode(file, "anndata", "0.1.0")
        rows, columns = counts.nonzero()
        file["X/data"] = counts[rows, columns]
        file["X/indices"] = columns
        file["X/indptr"] = np.searchsorted(rows, np.arange(len(counts) + 1))
        encode(file["X"], "csr_matrix", "0.1.0", shape=counts.shape)
        add_frame(file, "var", genes, [])
        obs = add_frame(file, "obs", [f"cell{n}" for n in range(len(counts))], ["cell_type"])
        category = obs.create_group("cell_type")
        encode(category, "categorical", "0.2.0", ordered=False)
        add_strings(category, "categories", list(means))
        category["codes"] = codes
        encode(category["codes"], "array", "0.2.0")


def write_matlab(path: Path) -> None:
    # MATLAB stores its axes in reverse, and text as UTF-16.
    def add_numbers(group: Any, name: str, rows: list[list[float]]) -> None:
        group[name] = np.array(rows, "f8").T
        group[name].attrs["MATLAB_class"] = np.bytes_("double")

    def add_text(group: Any, name: str, text: str) -> None:
        group[name] = np.array([[ord(letter)] for letter in text], "u2")
        group[name].attrs.update(MATLAB_class=np.bytes_("char"), MATLAB_int_decode=np.int32(2))

    with h5py.File(path, "x", userblock_size=512) as file:
        add_numbers(file, "A", [[1, 2, 3], [4, 5, 6]])
        settings = file.create_group("settings")
        settings.attrs["MATLAB_class"] = np.bytes_("struct")
        add_numbers(settings, "gain", [[2.5]])
        add_text(settings, "method", "lowpass")
        add_numbers(settings, "window", [[10, 50]])
    with path.open("r+b") as raw:
        raw.write(b"MATLAB 7.3 MAT-file".ljust(116) + bytes(8) + b"\x00\x02IM")


def write_session(path: Path) -> None:
    with h5py.File(path, "x") as file:
        trials = file.create_group("intervals/trials")
        trials.attrs.update(neurodata_type="TimeIntervals", colnames=["start_time", "stop_time"])
        trials.update(id=[0, 1], start_time=[0.0, 2.0], stop_time=[1.5, 3.5])
        units = file.create_group("units")
        units.attrs.update(neurodata_type="Units", colnames=["spike_times"])
        units.update(id=[0, 1], spike_times=[0.1, 0.4, 2.2, 0.9, 3.1], spike_times_index=[3, 5])
        units["spike_times_index"].attrs.update(
            neurodata_type="VectorIndex", target=units["spike_times"].ref
        )


def write_scans(folder: Path) -> None:
    random = generator()
    angle = np.linspace(20, 60, 401).round(1)
    samples = {"LaB6": [21.4, 30.4, 37.4], "Si": [28.4, 47.3, 56.1], "CeO2": [28.6, 33.1, 47.5]}
    folder.mkdir()
    for number, (name, peaks) in enumerate(samples.items(), 1):
        with h5py.File(folder / f"run{number}.nxs", "x") as file:
            file.attrs["default"] = "entry"
            entry = file.create_group("entry")
            entry.attrs.update(NX_class="NXentry", default="data")
            entry["sample/name"] = name
            entry["sample"].attrs["NX_class"] = "NXsample"
            data = entry.create_group("data")
            data.attrs.update(NX_class="NXdata", signal="counts", axes="angle")
            data["angle"] = angle
            data["angle"].attrs["units"] = "degree"
            pattern = sum(np.exp(-(((angle - peak) / 0.2) ** 2)) for peak in peaks)
            data["counts"] = random.poisson(20 + 900 * pattern)


def write_runs(path: Path) -> None:
    path.write_text(
        "run,started,kelvin,state\n"
        "1,2020-01-15T09:00,293.5,done\n"
        "2,2020-01-15T11:30,310,done\n"
        "3,2020-01-16T08:15,,pending\n"
    )


WRITERS: dict[str, Callable[[Path], None]] = {
    "data.h5": write_diffraction,
    "weather.nc": write_weather,
    "cells.h5ad": write_cells,
    "results.mat": write_matlab,
    "session.nwb": write_session,
    "scans": write_scans,
    "runs.csv": write_runs,
}


def main() -> None:
    parser = argparse.ArgumentParser(description="Writes the files for the manual's examples.")
    parser.add_argument("folder", nargs="?", type=Path, default=Path(), help="made if absent")
    folder = parser.parse_args().folder
    if taken := [name for name in WRITERS if (folder / name).exists()]:
        parser.exit(1, f"{folder / taken[0]} exists already: name another folder\n")
    folder.mkdir(parents=True, exist_ok=True)
    for name, write in WRITERS.items():
        write(folder / name)


if __name__ == "__main__":
    main()
