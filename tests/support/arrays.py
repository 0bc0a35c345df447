"""Making datasets that h5py's high-level API cannot, and comparing a mounted one with an array."""

import ast
import ctypes
import json
import math
import os
import random

import h5py
import numpy as np

from support import xattr


def call_libhdf5(function, handle, *arguments):
    """Calls a function that h5py does not wrap, in the library that h5py has loaded."""
    library = ctypes.CDLL(h5py.h5p.__file__)
    assert getattr(library, function)(ctypes.c_int64(handle.id), *arguments) >= 0


def ramp(*shape, dtype="<i4"):
    """An array in which no two neighbours are equal and which does not start with a zero."""
    return np.arange(1, math.prod(shape) + 1).astype(dtype).reshape(shape)


def creation_list(chunks=None):
    plist = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    if chunks:
        plist.set_chunk(chunks)
    return plist


def store_bytes(group, name, datatype, stored):
    """A 1-D dataset of this HDF5 type, holding exactly these bytes."""
    elements = np.frombuffer(stored, f"V{datatype.get_size()}")
    space = h5py.h5s.create_simple(elements.shape)
    dataset = h5py.h5d.create(group.id, name.encode(), datatype, space)
    dataset.write(h5py.h5s.ALL, h5py.h5s.ALL, elements, mtype=datatype)


def declared_dtype(path):
    text = xattr(path, "h5fs.dtype")
    return np.lib.format.descr_to_dtype(ast.literal_eval(text) if text[0] == "[" else text)


def json_lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def assert_holds(path, values):
    """The file has these values in native order, read at random offsets and then whole."""
    values = np.asarray(values)
    expected = values.astype(values.dtype.newbyteorder("=")).tobytes()
    assert path.stat().st_size == len(expected)
    chance = random.Random(0)
    with path.open("rb", buffering=0) as stream:
        for _ in range(20):
            at, length = chance.randint(0, len(expected)), chance.randint(1, 9000)
            assert os.pread(stream.fileno(), length, at) == expected[at : at + length], at
    assert path.read_bytes() == expected
