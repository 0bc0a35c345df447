"""Nanopore's VBZ plugin, called directly, as not every release of libhdf5 can use it."""

import ctypes
import importlib.util
import platform
from pathlib import Path

ID = 32020
PLUGIN = (
    Path(importlib.util.find_spec("ont_fast5_api").origin).parent
    / f"vbz_plugin/libvbz_hdf_plugin_{platform.machine()}.so"
)
DECODING = 0x100

SIZE, POINTER = ctypes.c_size_t, ctypes.c_void_p
Function = ctypes.CFUNCTYPE(SIZE, ctypes.c_uint, SIZE, POINTER, SIZE, POINTER, POINTER)


class FilterClass(ctypes.Structure):
    _fields_ = (("numbers", ctypes.c_int * 4), ("pointers", POINTER * 3), ("filter", Function))


libc = ctypes.CDLL(None)
libc.malloc.restype = POINTER
plugin = ctypes.CDLL(PLUGIN)
plugin.H5PLget_plugin_info.restype = ctypes.POINTER(FilterClass)


def _run(flags, parameters, data):
    buffer, capacity = POINTER(libc.malloc(SIZE(len(data)))), SIZE(len(data))
    ctypes.memmove(buffer, data, len(data))
    numbers = (ctypes.c_uint * len(parameters))(*parameters)
    length = plugin.H5PLget_plugin_info().contents.filter(
        flags, len(parameters), numbers, len(data), ctypes.byref(capacity), ctypes.byref(buffer)
    )
    assert 0 < length < 1 << 31, "the plugin failed"
    result = ctypes.string_at(buffer, length)
    libc.free(buffer)
    return result


def encode(parameters, data):
    return _run(0, parameters, data)


def decode(parameters, stored):
    return _run(DECODING, parameters, stored)


def create(file, name, values, chunk, parameters, number=ID):
    """A dataset of one axis, in whole chunks, under the filter with this number."""
    storage = {"compression": number, "compression_opts": parameters, "allow_unknown_filter": True}
    dataset = file.create_dataset(name, values.shape, values.dtype, chunks=(chunk,), **storage)
    for start in range(0, len(values), chunk):
        stored = encode(parameters, values[start : start + chunk].tobytes())
        dataset.id.write_direct_chunk((start,), stored)
    return dataset


def read(dataset):
    """The bytes of a dataset of one axis, none of whose chunks skips the filter."""
    parameters = dataset.id.get_create_plist().get_filter(0)[2]
    starts = range(0, len(dataset), dataset.chunks[0])
    masks, chunks = zip(*(dataset.id.read_direct_chunk((start,)) for start in starts), strict=True)
    assert not any(masks)
    return b"".join(decode(parameters, stored) for stored in chunks)[: dataset.nbytes]
