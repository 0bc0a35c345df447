"""Running `h5fs import` on a test's files, and reading the result with h5py."""

import h5py
import numpy as np
import pytest


class Importer:
    """`importer(*sources_and_flags, to="t")` imports into `out.h5`, and gives the values."""

    def __init__(self, h5fs, folder):
        self.h5fs = h5fs
        self.folder = folder
        self.file = folder / "out.h5"
        self.notes = ""

    def run(self, *arguments, to="t", **options):
        return self.h5fs("import", *arguments, f"{self.file}/{to}", **options)

    def __call__(self, *arguments, to="t", **options):
        done = self.run(*arguments, to=to, **options)
        assert done.returncode == 0, done.stderr
        self.notes = done.stderr
        with h5py.File(self.file) as file:
            made = file[to or "/"]
            return made[()] if isinstance(made, h5py.Dataset) else list(made)

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def text(self, content, *flags, suffix="csv"):
        """Imports a file with this content into a new HDF5 file."""
        self.file.unlink(missing_ok=True)
        return self(self.write(f"table.{suffix}", content), *flags)

    def refusal(self, *arguments, to="t"):
        """The one line of error of an import that must fail, and leave everything as it was."""
        before = self.state()
        done = self.run(*arguments, to=to)
        assert done.returncode == 1, done.stderr
        assert self.state() == before
        (line,) = [line for line in done.stderr.splitlines() if "h5fs: note: " not in line]
        return line

    def state(self):
        names = sorted(path.name for path in self.file.parent.iterdir())
        return names, self.file.read_bytes() if self.file.exists() else None


@pytest.fixture
def importer(h5fs, tmp_path):
    return Importer(h5fs, tmp_path)


def columns(table):
    """A table as plain lists, with strings decoded, times as text, and None for NaN and NaT."""

    def plain(column):
        if column.dtype.kind == "M":
            return [None if np.isnat(time) else str(time) for time in column]
        values = [
            value.decode() if isinstance(value, bytes) else value for value in column.tolist()
        ]
        return [None if value != value else value for value in values]

    return {name: plain(table[name]) for name in table.dtype.names}
