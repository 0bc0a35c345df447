"""Checks that `h5fs ls`, `tree`, `cat` and `cp -r` show each file below a folder as its mount does.

Names, sizes, bytes and failures must agree, for objects and for their views. The exit status is 1
if any differs.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

import hdf5plugin

from harness import MIB, build, mounted

# A tiny file can hold a dataset of any size, and groups that share members can multiply names. So
# larger datasets and further names are left out, and a file that has any is not copied whole.
LARGEST = 2 * MIB
MOST_NAMES = 300
# Each dataset gets the next few of these, so that a file's datasets cover them all.
VIEWS = [
    *(".npy", ".csv", ".json", ".info", ".parquet", "@0.tsv", ".decoded.npy", ".jsonl"),
    *(".table.csv", "@::-1.npy", ".arrow", ".png", ".decoded.json", ".tiff"),
]
VIEWS_EACH = 3
OF_DIRECTORIES = [".info", ".index.tsv", ".decoded.json", ".zarr/zarr.json"]


@dataclass(frozen=True)
class Commands:
    """Runs the commands on paths in one file."""

    h5fs: Path
    file: Path
    options: list[str]

    def run(
        self, command: str, names: list[Path], *more: str | Path
    ) -> subprocess.CompletedProcess[bytes]:
        words = [word for option in self.options for word in ("-o", option)]
        paths = [self.file / name for name in names]
        line = [self.h5fs, *command.split(), *words, *paths, *more]
        return subprocess.run(line, capture_output=True)


@dataclass(frozen=True)
class Survey:
    """The first names in a mount, without any large dataset."""

    directories: list[Path]
    files: list[Path]
    links: list[Path]
    is_whole: bool


def contents(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except OSError:
        return None


def listing(path: Path) -> list[str] | None:
    try:
        return sorted(os.listdir(path), key=os.fsencode)
    except OSError:
        return None


def is_small(path: Path) -> bool:
    try:
        return path.stat().st_size <= LARGEST
    except OSError:
        return True


def survey(root: Path) -> Survey:
    directories, files, links, pending = [], [], [], [Path()]
    is_whole = True
    for name in islice(pending, MOST_NAMES):
        if os.path.islink(root / name):
            links.append(name)
        elif os.path.isdir(root / name):
            directories.append(name)
            pending += [name / member for member in listing(root / name) or []]
        elif is_small(root / name):
            files.append(name)
        else:
            is_whole = False
    return Survey(directories, files, links, is_whole and len(pending) <= MOST_NAMES)


def listing_faults(commands: Commands, root: Path, found: Survey) -> Iterator[str]:
    for name in found.directories[:3]:
        wanted = listing(root / name)
        done = commands.run("ls", [name])
        got = None if done.returncode else os.fsdecode(done.stdout).splitlines()
        # `ls` escapes the others.
        is_plain = all(member.isprintable() for member in wanted or [])
        if is_plain and got != wanted:
            yield f"ls {name}: {got!r:.200}, but the mount has {wanted!r:.200}"
    if commands.run("tree", [Path()]).stdout != (contents(root / ".tree") or b""):
        yield "tree differs from .tree"
    rows = os.fsdecode(commands.run("ls -l", [Path()]).stdout).splitlines()
    for name in found.files:
        if len(name.parts) == 1 and name.name.isprintable() and os.path.exists(root / name):
            size = (root / name).stat().st_size
            if size and not any(row.endswith(f" {size}  {name}") for row in rows):
                yield f"ls -l does not give {name} its {size} bytes"


def byte_faults(commands: Commands, root: Path, found: Survey) -> Iterator[str]:
    views = cycle(VIEWS)
    names = found.files + [name for name in found.links if is_small(root / name)]
    names += [Path(f"{name}{next(views)}") for name in found.files for _ in range(VIEWS_EACH)]
    names += [Path(name) for name in OF_DIRECTORIES if found.is_whole]
    wanted = {name: contents(root / name) for name in names}
    readable = {name: value for name, value in wanted.items() if value is not None}
    # One process for all keeps this quick. Only a difference is then looked for name by name.
    if readable:
        done = commands.run("cat", list(readable))
        # An overview that marks a part as absent has the same bytes, but fails the command.
        overviews = tuple(os.fsencode(f"h5fs: {commands.file / name}: ") for name in OF_DIRECTORIES)
        errors = done.stderr.splitlines()
        lacks_a_part = bool(errors) and all(line.startswith(overviews) for line in errors)
        if done.returncode != lacks_a_part or done.stdout != b"".join(readable.values()):
            wrong = (n for n, value in readable.items() if commands.run("cat", [n]).stdout != value)
            yield f"cat {next(wrong, 'of all at once')} differs: {done.stderr[-200:]!r}"
    if unreadable := [name for name in wanted if name not in readable]:
        lines = commands.run("cat", unreadable).stderr.splitlines()
        failures = sum(line.startswith(os.fsencode(f"h5fs: {commands.file}/")) for line in lines)
        if failures != len(unreadable):
            yield f"cat fails for {failures} names, but the mount for {len(unreadable)}"


def copy_faults(commands: Commands, root: Path, found: Survey) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "copy")
        commands.run("cp -r", [Path()], copy)
        # Raw bytes do not get HDF5's suffix.
        for renamed in copy.rglob("*.h5.bin"):
            renamed.rename(renamed.with_suffix(""))
        for name in found.files:
            if contents(copy / name) != contents(root / name):
                yield f"cp -r: {name} differs"
        for name in found.links:
            text = os.readlink(root / name)
            # A text that goes down and then up again is not copied as a link.
            climbs = "/../" in f"/{text.lstrip('./')}/"
            if not climbs and not ((copy / name).is_symlink() and os.readlink(copy / name) == text):
                yield f"cp -r: the link {name} differs"
        for name in found.directories:
            if extra := set(listing(copy / name) or []) - set(listing(root / name) or []):
                yield f"cp -r: {name} also has {extra}"


def faults(commands: Commands) -> list[str]:
    with ExitStack() as stack:
        try:
            mount = mounted(commands.h5fs, commands.file, *commands.options, quiet=True)
            root = stack.enter_context(mount).path
        except subprocess.CalledProcessError:
            opens = commands.run("ls", [Path(".h5fs")]).returncode == 0
            return ["it does not mount, but ls opens it"] if opens else []
        found = survey(root)
        checks = [listing_faults, byte_faults, *([copy_faults] if found.is_whole else [])]
        return [fault for check in checks for fault in check(commands, root, found)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("folder", type=Path)
    add("-o", dest="options", action="append", default=[], help="options for both sides")
    add("--every", type=int, default=1, metavar="N", help="check only every Nth file")
    add("--h5fs", type=Path, metavar="PATH", help="the binary (default: build it)")
    arguments = parser.parse_args()
    h5fs = (arguments.h5fs or build()).absolute()
    folder = arguments.folder.resolve()
    os.environ.setdefault("HDF5_PLUGIN_PATH", hdf5plugin.PLUGIN_PATH)
    files = sorted(path for path in folder.rglob("*") if path.is_file())[:: arguments.every]
    wrong = 0
    with ThreadPoolExecutor(2) as pool:
        results = pool.map(faults, (Commands(h5fs, file, arguments.options) for file in files))
        for file, found in zip(files, results, strict=True):
            wrong += bool(found)
            for fault in found[:3]:
                print(f"{file.relative_to(folder)}: {fault}", flush=True)
    print(f"{len(files) - wrong}/{len(files)} files agree")
    sys.exit(bool(wrong) or not files)
