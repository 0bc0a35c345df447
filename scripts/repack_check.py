"""Repacks every HDF5 file below a folder, as it is and with other filters, and checks each copy.

`h5fs diff` must find nothing that it does not find between the original and itself. h5py must see
the same types, links, order, properties and stored chunks. netCDF4, PyTables, anndata and mat73
must open what they opened before. A file may be refused only if it is damaged, so that h5py or
`h5fs diff` cannot read all of it. The exit status is 1 if any check fails.
"""

import argparse
import contextlib
import logging
import multiprocessing
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from multiprocessing.connection import Connection
from pathlib import Path

import h5py
import hdf5plugin

from file_facts import differences, facts
from folder_check import is_hdf5
from harness import build

FILTERS = "shuffle+gzip:1"
# The other libraries trust their files, and a damaged one can make them take all memory or time.
MEMORY = 3 << 30
SECONDS = 120
# PyTables and netCDF4 never get out of groups that go round in a circle. One that needs more than
# this on a core for an original is no judge of its copy.
PATIENCE = 2


def reachable_chunks(dataset: h5py.Dataset) -> int:
    """How many stored chunks a read of all its values meets."""
    count = 0
    for chunk in dataset.iter_chunks() if dataset.size else ():
        with contextlib.suppress(OSError, RuntimeError):
            dataset.id.read_direct_chunk(tuple(span.start for span in chunk))
            count += 1
    return count


def with_h5py(path: Path) -> bool:
    def read(name: str, member: object) -> None:
        if isinstance(member, h5py.Dataset):
            member[()]
            if member.chunks and reachable_chunks(member) < member.id.get_num_chunks():
                raise OSError(f"the index of {name} hides chunks")

    with h5py.File(path) as file:
        file.visititems(read)
    return True


def with_netcdf(path: Path) -> object:
    import netCDF4

    def contents(group: netCDF4.Dataset) -> object:
        sizes = [(name, len(dimension)) for name, dimension in group.dimensions.items()]
        variables = [
            (name, variable.dimensions, variable.shape, sorted(variable.ncattrs()))
            for name, variable in group.variables.items()
        ]
        below = [(name, contents(member)) for name, member in group.groups.items()]
        return sizes, variables, sorted(group.ncattrs()), below

    with netCDF4.Dataset(path) as root:
        return contents(root)


def with_pytables(path: Path) -> object:
    import tables

    with tables.open_file(path) as file:
        # An array that gets filters gets chunks too, and PyTables then calls it a CArray.
        return [
            (
                node._v_pathname,
                type(node).__name__.replace("CArray", "Array"),
                node._v_attrs._f_list(),
            )
            for node in file.walk_nodes()
        ]


def with_anndata(path: Path) -> object:
    import anndata

    return repr(anndata.read_h5ad(path))


def with_mat73(path: Path) -> object:
    import mat73

    return repr(mat73.loadmat(path))


def libraries(path: Path) -> dict[str, Callable[[Path], object]]:
    """The libraries that made this kind of file, or that people open any file with."""
    own = {".h5ad": {"anndata": with_anndata}, ".mat": {"mat73": with_mat73}}
    return {"netCDF4": with_netcdf, "PyTables": with_pytables, **own.get(path.suffix, {})}


def apart(question: Callable[[], object], seconds: int = SECONDS) -> object:
    """The answer from a process of its own, or None if that fails or crashes."""

    def reply(pipe: Connection) -> None:
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
        resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
        pipe.send(question())
        os._exit(0)

    ours, theirs = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=reply, args=(theirs,))
    child.start()
    theirs.close()
    try:
        return ours.recv() if ours.poll(SECONDS) else None
    except EOFError:
        return None
    finally:
        child.kill()
        child.join()


class Original:
    """A file, and what each judge makes of it."""

    def __init__(self, h5fs: Path, path: Path) -> None:
        self.h5fs = h5fs
        self.path = path
        self.unreadable = self.diff(path)
        self.h5py_reads_it = apart(lambda: bool(facts(path))) is not None
        self.seen = {
            name: apart(partial(read, path), PATIENCE) for name, read in libraries(path).items()
        }

    def run(self, *words: str | Path) -> subprocess.CompletedProcess[str]:
        command = [self.h5fs, *words]
        return subprocess.run(command, capture_output=True, text=True, errors="replace")

    def diff(self, other: Path) -> list[str]:
        done = self.run("diff", self.path, other)
        return (done.stdout + done.stderr).replace(str(other), str(self.path)).splitlines()

    def faults_of(self, copy: Path, *, same_storage: bool) -> Iterator[str]:
        yield from (f"diff: {line}" for line in self.diff(copy) if line not in self.unreadable)
        if self.h5py_reads_it:
            found = apart(lambda: differences(self.path, copy, same_storage=same_storage))
            yield from found if isinstance(found, list) else ["h5py cannot read the copy"]
        for name, read in libraries(self.path).items():
            before = self.seen[name]
            if before is not None and (after := apart(partial(read, copy))) != before:
                yield f"{name} saw {before!r:.300}, but sees {after!r:.300}"

    def check(self, *options: str) -> tuple[str | None, list[str]]:
        """Why the file was refused, if it was, and what is wrong."""
        # Beside the original, as other files are named by relative paths.
        copy = self.path.with_name(f"repacked-{self.path.name}")
        done = self.run("repack", *options, self.path, copy)
        if done.returncode == 0:
            found = list(self.faults_of(copy, same_storage=not options))
            copy.unlink()
            return None, found
        reason = done.stderr.strip().replace(f"h5fs: {self.path}: ", "")
        is_damaged = self.unreadable or apart(partial(with_h5py, self.path)) is None
        is_fair = done.returncode == 1 and is_damaged and not copy.exists()
        return reason, [] if is_fair else [f"refused with status {done.returncode}: {reason}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("folder", type=Path)
    add("pattern", nargs="?", default="*", help="check only the files that match this")
    add("-v", "--verbose", action="store_true", help="say why each damaged file was refused")
    add("--h5fs", type=Path, metavar="PATH", help="the binary (default: build it)")
    arguments = parser.parse_args()
    h5fs = (arguments.h5fs or build()).absolute()
    os.environ.setdefault("HDF5_PLUGIN_PATH", hdf5plugin.PLUGIN_PATH)
    warnings.simplefilter("ignore")
    logging.disable()
    # Loaded once here, rather than in each process.
    for library in ("netCDF4", "tables", "anndata", "mat73"):
        __import__(library)
    count = refused = wrong = 0
    with tempfile.TemporaryDirectory(prefix="h5fs-") as scratch:
        folder = Path(shutil.copytree(arguments.folder, Path(scratch).resolve() / "files"))
        for path in sorted(folder.rglob(arguments.pattern)):
            if not (path.is_file() and is_hdf5(path)):
                continue
            path.parent.chmod(0o700)
            original = Original(h5fs, path)
            reason, found = original.check()
            if reason is None:
                _, more = original.check("--filters", FILTERS)
                found += [f"with --filters: {fault}" for fault in more]
            elif arguments.verbose and not found:
                print(f"{path.relative_to(folder)}: damaged, and refused: {reason}", flush=True)
            for fault in islice(found, 3):
                print(f"{path.relative_to(folder)}: {fault}", flush=True)
            count += 1
            refused += reason is not None and not found
            wrong += bool(found)
    print(f"of {count} files, {count - refused - wrong} are copied faithfully, ", end="")
    print(f"{refused} are damaged and refused, and {wrong} fail")
    sys.exit(bool(wrong) or not count)
