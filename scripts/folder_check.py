"""Checks that a folder, mounted whole, reads as its files do when each is mounted alone.

Names, kinds, sizes, link targets, xattrs, bytes and errors must agree. A file that is not HDF5 must
pass through, and one that does not mount alone must give EIO. The exit status is 1 if any differs.
"""

import argparse
import errno
import os
import stat
import subprocess
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import islice, zip_longest
from pathlib import Path

import hdf5plugin

from harness import MIB, build, mounted

SIGNATURE = b"\x89HDF\r\n\x1a\n"
# A tiny file can hold a dataset of any size, and groups that share members can multiply names. So
# only this much is read at each end of a dataset, and only so many names are visited in a file.
END_BYTES = 4 * MIB
MOST_NAMES = 100_000

# A path in a file, what was asked of it, and the answer.
Fact = tuple[str, str, object]


def is_hdf5(path: Path) -> bool:
    offsets = [0, *(1 << power for power in range(9, path.stat().st_size.bit_length()))]
    with path.open("rb") as stream:
        return any(os.pread(stream.fileno(), 8, offset) == SIGNATURE for offset in offsets)


def answer(question: Callable[[Path], object], path: Path) -> object:
    try:
        return question(path)
    except OSError as error:
        return errno.errorcode.get(error.errno or 0)


def names(path: Path) -> list[str]:
    return sorted(os.listdir(path))


def xattrs(path: Path) -> dict[str, bytes]:
    return {name: os.getxattr(path, name) for name in os.listxattr(path)}


def ends(path: Path) -> tuple[int, int]:
    """The size, and a checksum of the bytes at both ends."""
    with path.open("rb") as stream:
        size = os.fstat(stream.fileno()).st_size
        checksum = zlib.crc32(stream.read(END_BYTES))
        stream.seek(max(stream.tell(), size - END_BYTES))
        return size, zlib.crc32(stream.read(END_BYTES), checksum)


def facts(root: Path) -> Iterator[Fact]:
    pending = [Path()]
    for _ in range(MOST_NAMES):
        if not pending:
            return
        name = pending.pop()
        path = root / name
        kind = answer(lambda path: stat.S_IFMT(path.lstat().st_mode), path)
        yield str(name), "kind", kind
        if kind == stat.S_IFLNK:
            yield str(name), "target", answer(os.readlink, path)
            continue
        yield str(name), "xattrs", answer(xattrs, path)
        if kind == stat.S_IFDIR:
            listing = answer(names, path)
            yield str(name), "listing", listing
            pending += [name / member for member in listing] if isinstance(listing, list) else []
        else:
            yield str(name), "bytes", answer(ends, path)
            yield str(name), ".npy", answer(ends, path.with_name(f"{path.name}.npy"))


def faults(h5fs: Path, file: Path, inside: Path, options: list[str]) -> Iterator[str]:
    """How `inside`, the file's place in the mounted folder, differs from the file."""
    if not is_hdf5(file):
        if answer(ends, inside) != ends(file):
            yield "it does not pass through"
        return
    with ExitStack() as stack:
        try:
            alone = stack.enter_context(mounted(h5fs, file, *options, quiet=True))
        except subprocess.CalledProcessError:
            if (listing := answer(names, inside)) != "EIO":
                yield f"it does not mount alone, but its listing is {listing}"
            return
        for wanted, got in zip_longest(facts(alone.path), facts(inside)):
            if wanted != got:
                yield f"{wanted!r:.200} alone, but {got!r:.200} in the folder"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("folder", type=Path)
    add("-o", dest="options", action="append", default=[], help="options for every mount")
    add("--h5fs", type=Path, metavar="PATH", help="the binary (default: build it)")
    arguments = parser.parse_args()
    h5fs = (arguments.h5fs or build()).absolute()
    folder = arguments.folder.resolve()
    os.environ.setdefault("HDF5_PLUGIN_PATH", hdf5plugin.PLUGIN_PATH)
    files = sorted(path for path in folder.rglob("*") if path.is_file() and not path.is_symlink())
    wrong = 0
    with mounted(h5fs, folder, *arguments.options) as whole:
        for file in files:
            name = file.relative_to(folder)
            found = list(faults(h5fs, file, whole.path / name, arguments.options))
            wrong += bool(found)
            for fault in islice(found, 3):
                print(f"{name}: {fault}", flush=True)
        peak = whole.memory("VmHWM") // MIB
    print(f"{len(files) - wrong}/{len(files)} files agree; sum of the processes' peaks: {peak} MiB")
    sys.exit(bool(wrong) or not files)
