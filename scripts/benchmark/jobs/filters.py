"""Whole datasets under the filters that take most time to decode, and under a plugin."""

import os
from functools import partial
from pathlib import Path
from unittest import mock

import hdf5plugin

from benchmark.data import Input, stored_anew
from benchmark.measure import Case, Job, Sample
from benchmark.runners import reads
from benchmark.runners.common import on_mount


def fromfile(job: Job, plugins: Path | str) -> Sample:
    with mock.patch.dict(os.environ, HDF5_PLUGIN_PATH=str(plugins)):
        return on_mount(reads.fromfile)(job)


def read(
    name: str, title: str, compression: object, target: float | None, plugins: Path | str = ""
) -> Case:
    """`numpy.fromfile` against h5py's `ds[...]`. The mount has no plugins but those given."""
    storage = {"chunks": (4, 256, 256), "compression": compression}
    file = Input(f"{name}.h5", partial(stored_anew, shape=(-1, 512, 512), storage=storage))
    ours = partial(fromfile, plugins=plugins)
    return Case(name, title, file, ours, reads.h5py_whole, "h5py", target)


CASES = [
    read("zfp", "ZFP", hdf5plugin.Zfp(accuracy=0.01), 1.7),
    read("zfp-rate", "ZFP at a fixed rate", hdf5plugin.Zfp(rate=8), 1.7),
    read("blosc2", "Blosc2 with LZ4", hdf5plugin.Blosc2("lz4"), None),
    read(
        "sz3", "a plugin filter (SZ3)", hdf5plugin.SZ3(absolute=0.01), 1.5, hdf5plugin.PLUGIN_PATH
    ),
]
