"""Converting a compressed netCDF-4 file to Zarr."""

import subprocess
import warnings
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import xarray as xr

from benchmark.data import Data, Input, field
from benchmark.measure import Case, Job, Sample
from benchmark.runners.common import checksum, expect, timed, with_memory
from harness import mounted

SIDE = 512


def climate(data: Data, path: Path) -> None:
    """A field of floats for each hour, shuffled and deflated in chunks of 1 MiB."""
    dataset = xr.Dataset(
        {"t2m": (("time", "lat", "lon"), field(range(data.size), SIDE, SIDE), {"units": "K"})},
        {
            "time": np.datetime64("2020-01-01T00", "ns") + np.arange(data.size).astype("m8[h]"),
            "lat": np.linspace(90, -90, SIDE),
            "lon": np.linspace(0, 360, SIDE, endpoint=False),
        },
    )
    storage = {"zlib": True, "complevel": 4, "shuffle": True, "chunksizes": (1, SIDE, SIDE)}
    dataset.to_netcdf(path, engine="h5netcdf", encoding={"t2m": storage})


def digest(dataset: xr.Dataset) -> int:
    total = 0
    for name in sorted(map(str, dataset.variables)):
        total = checksum(dataset[name].values.view(np.uint8), total)
    return total


@cache
def digest_of_file(path: Path) -> int:
    with xr.open_dataset(path, engine="h5netcdf") as dataset:
        return digest(dataset)


def checked(job: Job, seconds: float) -> Sample:
    with warnings.catch_warnings():
        # That numcodecs' zlib and shuffle are not in Zarr's specification.
        warnings.simplefilter("ignore")
        found = digest(xr.open_zarr(job.scratch, consolidated=True))
    expect(found == digest_of_file(job.source), "the store differs from the file")
    return Sample(seconds)


def copy_store(job: Job) -> Sample:
    """Mounting is included."""
    with mounted(job.h5fs, job.source) as mount:
        command = ["cp", "-r", str(mount.path / ".zarr"), str(job.scratch)]
        seconds, _ = timed(lambda: subprocess.run(command, check=True))
        sample = with_memory(checked(job, seconds), mount)
    return replace(sample, seconds=seconds + mount.seconds_to_mount)


def with_xarray(job: Job) -> Sample:
    def convert() -> None:
        # Dask then converts the file's own chunks on all cores.
        with xr.open_dataset(job.source, engine="h5netcdf", chunks={}) as dataset:
            dataset.to_zarr(job.scratch, zarr_format=3)

    with warnings.catch_warnings():
        # That consolidated metadata is not in Zarr's specification.
        warnings.simplefilter("ignore")
        seconds, _ = timed(convert)
    return checked(job, seconds)


def copy_finished_store(job: Job) -> Sample:
    """What `cp -r` alone takes, from a store that is on the disk and cached."""
    job.scratch.mkdir()
    store, copy = job.scratch / "store", job.scratch / "copy"
    subprocess.run([job.h5fs, "cp", "-r", job.source / ".zarr", store], check=True)
    seconds, _ = timed(
        lambda: subprocess.run(["cp", "-r", "--reflink=never", store, copy], check=True)
    )
    return checked(replace(job, scratch=copy), seconds)


FILE = Input("climate.nc", climate)
PEER = "xarray's to_zarr"
CASES = [
    Case("zarr", "netCDF-4 to Zarr by cp -r", FILE, copy_store, with_xarray, PEER, 8),
    Case("zarr-floor", "cp -r of a finished store", FILE, copy_finished_store, with_xarray, PEER),
]
