"""Checks `.zarr` of each HDF5 file in a folder against the file itself.

zarr-python must find in it the objects, values and attributes that h5py finds in the file. Of a
type that Zarr lacks, only the shape is compared. xarray must open every group. Of a netCDF-4
file it must see what it sees through netCDF4. The exit status is 1 if any file differs.
"""

import argparse
import json
import math
import multiprocessing
import os
import sys
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin

# After hdf5plugin, as h5py would otherwise find netCDF4's own plugins first.
import netCDF4
import numpy as np
import xarray as xr
import zarr
from numpy.typing import NDArray

from folder_check import is_hdf5
from harness import MIB, build, mounted

# A tiny file can hold a dataset of any size, and zarr-python takes a millisecond for a chunk. So
# only this much is compared at each end of a dataset.
END_BYTES = 8 * MIB
END_CHUNKS = 200
BOOKKEEPING = {
    *("CLASS", "NAME", "DIMENSION_LABELS", "DIMENSION_LIST", "REFERENCE_LIST"),
    *("_NCProperties", "_Netcdf4Coordinates", "_Netcdf4Dimid", "_nc3_strict"),
}
# What h5py and netCDF4 raise for what they cannot read. They are then no judge of it.
UNREADABLE = (OSError, KeyError, TypeError, ValueError, RuntimeError, AttributeError)

tally: Counter[str] = Counter()


def fits_zarr(dtype: np.dtype[Any], is_member: bool = False) -> bool:
    if dtype.subdtype:
        return not is_member and fits_zarr(dtype.base)
    if dtype.names:
        return all(fits_zarr(dtype[name], is_member=True) for name in dtype.names)
    if dtype.kind == "O":
        return not is_member and h5py.check_string_dtype(dtype) is not None
    return dtype.itemsize <= {"f": 8, "c": 16}.get(dtype.kind, dtype.itemsize)


def text(value: object) -> object:
    if isinstance(value, str):
        value = value.encode(errors="surrogateescape")
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def same_values(ours: NDArray[Any], theirs: NDArray[Any]) -> bool:
    if ours.shape != theirs.shape:
        return False
    if theirs.dtype.names:
        names = theirs.dtype.names
        return ours.dtype.names == names and all(same_values(ours[n], theirs[n]) for n in names)
    if {ours.dtype.kind, theirs.dtype.kind} & set("OTU"):
        return list(map(text, ours.flat)) == list(map(text, theirs.flat))
    if ours.dtype.kind != theirs.dtype.kind:
        return False
    return np.array_equal(ours, theirs, equal_nan=theirs.dtype.kind in "fcmM")


def as_json(value: Any) -> object:
    """An attribute's value as the store is to have it, or None for a kind that is not compared."""
    if isinstance(value, h5py.Empty):
        return "" if value.dtype.kind == "S" else []
    array = np.asarray(value)
    if array.size == 0:
        return "" if array.dtype.kind == "S" else []
    items = [text(item) for item in array.astype(object).flat]
    if not all(isinstance(item, str | int | float) for item in items):
        return None
    return np.array(items, object).reshape(() if array.shape == (1,) else array.shape).tolist()


def same_attribute(ours: object, theirs: object) -> bool:
    wanted = as_json(theirs)
    tally["attributes"] += wanted is not None
    return wanted is None or json.dumps(ours) == json.dumps(wanted)


def ends(shape: tuple[int, ...], chunks: tuple[int, ...], size: int) -> list[tuple[slice, ...]]:
    """Selections at the first and the last corner, or one of everything if that is small."""
    part = list(shape)
    while max(part, default=0) > 1 and (
        math.prod(part) * size > END_BYTES
        or math.prod(-(-n // side) for n, side in zip(part, chunks, strict=False)) > END_CHUNKS
    ):
        part[part.index(max(part))] //= 2
    first = tuple(slice(0, n) for n in part)
    last = tuple(slice(whole - n, whole) for n, whole in zip(part, shape, strict=True))
    return [first] if first == last else [first, last]


def attribute_faults(ours: Mapping[str, object], theirs: h5py.HLObject) -> Iterator[str]:
    for name in theirs.attrs:
        # xarray judges `_FillValue`, which it has an encoding of its own for.
        if name in BOOKKEEPING or name == "_FillValue" or isinstance(name, bytes):
            continue
        try:
            # h5py crashes on some sequences of references.
            if not fits_zarr(theirs.attrs.get_id(name).dtype):
                continue
            value = theirs.attrs[name]
        except UNREADABLE:
            continue
        if not same_attribute(ours.get(name), value):
            yield f"attribute {name} is {ours.get(name)!r:.80}, not {value!r:.80}"


def array_faults(ours: "zarr.Array[Any]", theirs: h5py.Dataset) -> Iterator[str]:
    if theirs.shape is None:
        return
    shape = theirs.shape + theirs.dtype.shape
    for ours_long, long, most in zip(ours.shape, theirs.shape, theirs.maxshape, strict=False):
        if ours_long < long or (ours_long > long and most is not None):
            yield f"the shape is {ours.shape}, not {shape}"
            return
    if not fits_zarr(theirs.dtype):
        tally["arrays in another type"] += 1
        return
    for part in ends(theirs.shape, ours.chunks, theirs.dtype.itemsize):
        try:
            wanted = np.asarray(theirs[part] if part else theirs[...])
        except UNREADABLE:
            tally["unreadable by h5py"] += 1
            return
        if not same_values(np.asarray(ours[part]), wanted.astype(wanted.dtype.base)):
            yield f"the values at {part} differ"
    tally["arrays"] += 1


def is_left_out(member: h5py.HLObject | None, above: list[h5py.Group]) -> bool:
    if isinstance(member, h5py.Dataset):
        return str(member.attrs.get("NAME")).startswith("b'This is a netCDF dimension but")
    return not isinstance(member, h5py.Group) or member in above


def group_faults(ours: zarr.Group, theirs: h5py.Group, above: list[h5py.Group]) -> Iterator[str]:
    """How a group of the store, and all below it, differs from what h5py reads."""
    above = [*above, theirs]
    yield from (f"/{ours.path}: {fault}" for fault in attribute_faults(ours.attrs, theirs))
    members = dict(ours.members())
    for link in theirs:
        try:
            member = theirs.get(link)
            left_out = is_left_out(member, above)
            getattr(member, "dtype", None)
        except UNREADABLE:
            tally["unreadable by h5py"] += 1
            continue
        if isinstance(link, bytes) or "\\" in link or len(link.encode()) > 255 or link == "..":
            tally["renamed"] += 1
            continue
        name = link.removeprefix("_nc4_non_coord_")
        path = f"/{ours.path}/{name}".replace("//", "/")
        found = members.get(name)
        if left_out:
            tally["left out"] += 1
        elif isinstance(found, zarr.Group) and isinstance(member, h5py.Group):
            yield from group_faults(found, member, above)
        elif isinstance(found, zarr.Array) and isinstance(member, h5py.Dataset):
            try:
                faults = [*attribute_faults(found.attrs, member), *array_faults(found, member)]
            except Exception as error:
                faults = [f"zarr-python fails: {error!r:.200}"]
            yield from (f"{path}: {fault}" for fault in faults)
        else:
            yield f"{path} is missing"


def xarray_attribute_faults(ours: Mapping[Any, Any], theirs: Mapping[Any, Any]) -> Iterator[str]:
    for name, value in theirs.items():
        # xarray hides such names in a store, as they may be NCZarr's.
        if not name.lower().startswith("_nc") and not same_attribute(ours.get(name), value):
            yield f"attribute {name} is {ours.get(name)!r:.80}, not {value!r:.80}"


def variable_faults(ours: xr.Variable, theirs: xr.Variable) -> Iterator[str]:
    named = [None if str(name).startswith("phony_dim_") else name for name in theirs.dims]
    if ours.shape != theirs.shape or any(
        name not in (None, found) for name, found in zip(named, ours.dims, strict=True)
    ):
        yield f"it has the dimensions {dict(ours.sizes)}, not {dict(theirs.sizes)}"
        return
    wanted = dict(theirs.attrs)
    if theirs.dtype.kind in "OSUV":
        wanted.pop("_FillValue", None)
    yield from xarray_attribute_faults(ours.attrs, wanted)
    for part in ends(theirs.shape, ours.encoding["chunks"], theirs.dtype.itemsize):
        if not same_values(ours[part].values, theirs[part].values):
            yield f"the values at {part} differ"
    tally["netCDF variables"] += 1


def netcdf_faults(ours: xr.Dataset, file: Path, group: str) -> Iterator[str]:
    try:
        theirs = xr.open_dataset(file, group=group or None, engine="netcdf4", decode_cf=False)
    except UNREADABLE:
        return
    with theirs:
        yield from xarray_attribute_faults(ours.attrs, theirs.attrs)
        for name, variable in theirs.variables.items():
            if name in ours.variables:
                faults = variable_faults(ours.variables[name], variable)
                yield from (f"{name}: {fault}" for fault in faults)
        for name in set(theirs.dims) & set(ours.variables) - set(theirs.variables):
            yield f"{name} is only a dimension, and shows as a variable"


def is_netcdf(file: Path, opened: h5py.File) -> bool:
    """netCDF4 tries any HDF5 file, but crashes on some that it did not write."""
    if file.suffix not in (".nc", ".nc4") and "_NCProperties" not in opened.attrs:
        return False
    try:
        netCDF4.Dataset(file).close()
    except UNREADABLE:
        return False
    return True


def faults(file: Path, store: Path) -> Iterator[str]:
    try:
        opened = h5py.File(file, locking=False)
    except OSError:
        tally["files that h5py does not open"] += 1
        return
    with opened:
        root = zarr.open_consolidated(store, mode="r")
        yield from group_faults(root, opened, [])
        compares = is_netcdf(file, opened)
    consolidated = json.loads((store / "zarr.json").read_bytes())["consolidated_metadata"]
    groups = [""]
    for path, metadata in consolidated["metadata"].items():
        if metadata.pop("consolidated_metadata", None):
            groups.append(path)
        elif "h5fs_error" in metadata["attributes"]:
            tally["unreadable by h5fs"] += 1
            continue
        if json.dumps(json.loads((store / path / "zarr.json").read_bytes())) != json.dumps(
            metadata
        ):
            yield f"/{path}: its own metadata differs from the consolidated"
    for group in groups:
        # `open_zarr` would parse the consolidated metadata again for each group.
        backend = xr.backends.ZarrStore(root[group] if group else root, mode="r")
        ours = xr.open_dataset(
            backend, engine="store", decode_cf=False, create_default_indexes=False
        )
        tally["groups in xarray"] += 1
        if compares:
            yield from (f"/{group}: xarray: {it}" for it in netcdf_faults(ours, file, group))


def check(file: Path, store: Path) -> tuple[list[str], Counter[str]]:
    try:
        return list(faults(file, store)), tally
    except Exception as error:
        return [f"{error!r:.300}"], tally


def check_apart(file: Path, store: Path) -> tuple[list[str], Counter[str]]:
    """In a process of its own, as some files crash the libraries that judge them."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
        try:
            return process.submit(check, file, store).result()
        except BrokenProcessPool:
            return ["the check crashed"], Counter()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("folder", type=Path)
    add("--only", default="*", metavar="PATTERN", help="check the files that this matches")
    add("--h5fs", type=Path, metavar="PATH", help="the binary (default: build it)")
    arguments = parser.parse_args()
    h5fs = (arguments.h5fs or build()).absolute()
    folder = arguments.folder.resolve()
    os.environ["HDF5_PLUGIN_PATH"] = hdf5plugin.PLUGIN_PATH
    warnings.simplefilter("ignore")
    paths = folder.rglob(arguments.only)
    files = sorted(path for path in paths if path.is_file() and is_hdf5(path))
    wrong = 0
    total: Counter[str] = Counter()
    with mounted(h5fs, folder) as mount:
        for file in files:
            name = file.relative_to(folder)
            found, counts = check_apart(file, mount.path / name / ".zarr")
            total += counts
            wrong += bool(found)
            for fault in found[:3]:
                print(f"{name}: {fault}", flush=True)
    summary = ", ".join(f"{what}: {count}" for what, count in sorted(total.items()))
    print(f"{len(files) - wrong}/{len(files)} files agree; {summary}")
    sys.exit(bool(wrong) or not files)
