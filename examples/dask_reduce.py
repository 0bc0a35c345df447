#!/usr/bin/env python3
"""Sums a dataset with Dask workers, each of which reads its slices through a mount of its own.

    examples/dask_reduce.py FILE DATASET
    examples/dask_reduce.py --xarray s3://bucket/2020.nc t2m

Plainly, a slice is a `.npy` file of the stored values. With `--xarray`, workers open the group's
`.zarr`, so that packed values are unpacked and missing ones are skipped.

The workers here are local processes. On a cluster, FILE lies on shared storage or in a bucket, and
the client connects to the cluster's scheduler. Nothing else changes, and no worker needs an HDF5
library.
"""

import argparse
import json
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import xarray as xr
from distributed import Client, LocalCluster, Worker, WorkerPlugin, get_worker


class Mount(WorkerPlugin):
    """Keeps the file mounted for as long as its worker lives."""

    name = "h5fs"

    def __init__(self, h5fs: str, source: str) -> None:
        self.h5fs = h5fs
        self.source = source

    def setup(self, worker: Worker) -> None:
        self.point = Path(tempfile.mkdtemp(prefix="h5fs-"))
        subprocess.run([self.h5fs, self.source, self.point], check=True)

    def teardown(self, worker: Worker) -> None:
        subprocess.run([self.h5fs, "unmount", self.point], check=True)
        self.point.rmdir()


def on_this_worker(name: str) -> Path:
    mount = get_worker().plugins[Mount.name]
    assert isinstance(mount, Mount)
    return mount.point / name.lstrip("/")


def count_rows(dataset: str) -> int:
    return int(json.loads(os.getxattr(on_this_worker(dataset), "user.h5fs.shape"))[0])


def sum_rows(start: int, dataset: str, rows: int) -> float:
    values = np.load(on_this_worker(f"{dataset}@{start}:{start + rows}.npy"))
    return float(values.sum(dtype=np.float64))


def open_variable(dataset: str) -> xr.DataArray:
    path = on_this_worker(dataset)
    # Each task reads its own rows, so xarray is to make no tasks of its own.
    variable: xr.DataArray = xr.open_zarr(path.parent / ".zarr", chunks=None)[path.name]
    return variable


def count_rows_in_xarray(dataset: str) -> int:
    return len(open_variable(dataset))


def sum_rows_in_xarray(start: int, dataset: str, rows: int) -> float:
    return float(open_variable(dataset)[start : start + rows].sum(dtype=np.float64))


def main() -> None:
    parser = argparse.ArgumentParser(description="Sums a dataset with Dask workers.")
    parser.add_argument("file", help="a path or a URL")
    parser.add_argument("dataset")
    parser.add_argument("--xarray", action="store_true", help="read through xarray.open_zarr")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--rows", type=int, default=64, help="rows for each task")
    parser.add_argument("--h5fs", default="h5fs", help="the program on the workers")
    arguments = parser.parse_args()
    source = arguments.file if "://" in arguments.file else os.path.abspath(arguments.file)
    count = count_rows_in_xarray if arguments.xarray else count_rows
    add_up = sum_rows_in_xarray if arguments.xarray else sum_rows

    with (
        LocalCluster(
            host="127.0.0.1",
            n_workers=arguments.workers,
            threads_per_worker=1,
            dashboard_address=None,
            # Even with no dashboard there is a status page, by default on a fixed port.
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster) as client,
    ):
        client.register_plugin(Mount(arguments.h5fs, source))
        starts = range(0, client.submit(count, arguments.dataset).result(), arguments.rows)
        sums = client.map(add_up, starts, dataset=arguments.dataset, rows=arguments.rows)
        print(sum(client.gather(sums)))
        client.unregister_worker_plugin(Mount.name)


if __name__ == "__main__":
    main()
