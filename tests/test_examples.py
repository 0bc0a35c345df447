"""The programs in `examples/`."""

import sys

import h5py

from arrays import ramp
from support import REPOSITORY, mount_points, run


def test_dask_workers_reduce_a_dataset_through_their_own_mounts(fuse, binary, tmp_path):
    path = tmp_path / "data.h5"
    with h5py.File(path, "w") as file:
        file.create_dataset("scan/x", data=ramp(50, 30, 20), chunks=(4, 30, 20), compression="gzip")
        expected = file["scan/x"][...].sum()
    example = [sys.executable, REPOSITORY / "examples/dask_reduce.py", "--h5fs", binary]
    output = run("env", f"TMPDIR={tmp_path}", *example, "--rows", "7", path, "/scan/x")
    assert float(output) == expected
    assert not [point for point in mount_points() if point.is_relative_to(tmp_path)]
