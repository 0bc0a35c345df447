"""Mounts HDF5 files for the length of a `with` block.

    with h5fs.mount("data.h5") as root:
        frame = numpy.load(root / "scan/data@7.npy")

This only runs the `h5fs` program that is installed with it. See `h5fs --help` for the rest.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path

__all__ = ["Error", "mount"]


class Error(OSError):
    """A file could not be mounted or unmounted, or something written to it was lost."""


@contextmanager
def mount(
    file: str | os.PathLike[str],
    rw: bool = False,
    *,
    options: str | Iterable[str] = (),
) -> Iterator[Path]:
    """Mounts a file, a folder or a URL on a temporary directory, and gives that directory.

    `options` are the words of `-o`, such as `"cache=2G"`. When the block ends, all that was written
    is on disk, or `Error` says what is not. Files that are still open then stop working, and that
    is an `Error` too if the mount is writable.
    """
    words = [options] if isinstance(options, str) else list(options)
    flags = [part for word in ["rw" if rw else "ro", *words] for part in ("-o", word)]
    point = tempfile.mkdtemp(prefix="h5fs-")
    try:
        _run("mount", *flags, "--", os.path.expanduser(file), point)
        try:
            yield Path(point)
        finally:
            _run("unmount", "--force", point)
    finally:
        # Never more than the empty directory: were it still a mount, that would be the data.
        with suppress(OSError):
            os.rmdir(point)


def _run(*arguments: str) -> None:
    # In a session of its own, Ctrl-C cannot end an unmount that is saving.
    done = subprocess.run(
        [_program(), *arguments],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        start_new_session=True,
    )
    message = done.stderr.decode(errors="backslashreplace")
    if done.returncode != 0:
        raise Error(message.strip().removeprefix("h5fs: ") or f"exit status {done.returncode}")
    sys.stderr.write(message)


def _program() -> str:
    """The program from this package's wheel, which need not be on PATH, or else the one that is."""
    with suppress(metadata.PackageNotFoundError):
        for file in metadata.files("h5fs") or []:
            if file.name == "h5fs" and os.path.isfile(path := str(file.locate())):
                return path
    if found := shutil.which("h5fs"):
        return found
    raise Error("the h5fs program is not installed")
