"""The programs in `examples/`."""

import os
import sys

import h5py
import numpy as np
import xarray as xr

from servers import S3, Server, s3_variables
from support import REPOSITORY, mount_points, run
from support.arrays import ramp


def test_dask_workers_reduce_a_dataset_through_their_own_mounts(fuse, binary, tmp_path):
    path = tmp_path / "data.h5"
    with h5py.File(path, "w") as file:
        file.create_dataset("scan/x", data=ramp(50, 30, 20), chunks=(4, 30, 20), compression="gzip")
        expected = file["scan/x"][...].sum()
    example = [sys.executable, REPOSITORY / "examples/dask_reduce.py", "--h5fs", binary]
    output = run("env", f"TMPDIR={tmp_path}", *example, "--rows", "7", path, "/scan/x")
    assert float(output) == expected
    assert not [point for point in mount_points() if point.is_relative_to(tmp_path)]


def test_dask_workers_reduce_a_variable_in_a_bucket_through_open_zarr(fuse, binary, tmp_path):
    path = tmp_path / "buckets/climate/2020.nc"
    path.parent.mkdir(parents=True)
    values = ramp(50, 30, 20) / 4
    values[::3, 5] = np.nan
    packing = {"dtype": "i2", "scale_factor": 0.25, "_FillValue": -1}
    encoding = {"t2m": {**packing, "zlib": True, "chunksizes": (4, 30, 20)}}
    xr.Dataset({"t2m": (("time", "lat", "lon"), values)}).to_netcdf(path, encoding=encoding)
    example = [sys.executable, REPOSITORY / "examples/dask_reduce.py", "--h5fs", binary]
    with Server(S3(tmp_path / "buckets")) as server:
        variables = {**os.environ, **s3_variables(server.url), "TMPDIR": str(tmp_path)}
        words = ["--xarray", "--rows", "8", "s3://climate/2020.nc", "t2m"]
        output = run(*example, *words, env=variables)
    assert float(output) == np.nansum(values)
    assert not [point for point in mount_points() if point.is_relative_to(tmp_path)]
