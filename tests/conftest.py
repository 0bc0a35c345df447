"""Fixtures that run the h5fs binary and mount files with it, leaving no mount behind."""

import json
import os
import signal
import subprocess
import warnings
from pathlib import Path

import h5py

# Before any test imports netCDF4, whose own Blosc plugin h5py would otherwise find first.
import hdf5plugin  # noqa: F401
import pytest

from support import REPOSITORY, is_mounted, mount_points
from support.faults import imitate, plugin  # noqa: F401
from support.importing import importer  # noqa: F401
from support.namespace import system  # noqa: F401
from support.reading import views  # noqa: F401

# No signal ends a call that waits on a stuck FUSE server, and such a call may hold the GIL, so
# only another process can free a hung test. It also acts if pytest dies, which closes its input.
WATCHDOG = 'read -r -t "$1" || { kill -KILL "$2"; fusermount3 -uzq "$3"; }'

# A shell ignores SIGINT in a job that it starts with `&`, and the programs that tests interrupt
# would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_itemcollected(item):
    # A new mount namespace has a copy of every other test's mount, and so keeps that from ending.
    if "system" in item.fixturenames:
        item.add_marker("alone")


class Mount:
    """A live mount. `mount / "name"` is a path in it, and `pid` is the serving process."""

    def __init__(self, h5fs, path, seconds):
        self._h5fs = h5fs
        self.path = path
        self.pid = self.stats()["pid"]
        self._watchdog = subprocess.Popen(
            ["bash", "-c", WATCHDOG, "watchdog", str(seconds), str(self.pid), path],
            stdin=subprocess.PIPE,
            start_new_session=True,
        )

    def __truediv__(self, name):
        return self.path / name

    def __fspath__(self):
        return str(self.path)

    def __str__(self):
        return str(self.path)

    def log(self):
        return (self / ".h5fs/log").read_text(errors="replace")

    def stats(self):
        return json.loads((self / ".h5fs/stats").read_text())

    def unmount(self, status=0):
        done = self._h5fs("unmount", self.path)
        assert done.returncode == status, done.stderr
        return done

    def clean_up(self):
        if is_mounted(self.path):
            self._h5fs("unmount", self.path)
        self._watchdog.communicate(b"" if is_mounted(self.path) else b"stand down\n")


@pytest.fixture(scope="session")
def binary():
    """The path of the program under test."""
    path = Path(os.environ.get("H5FS", REPOSITORY / "target/release/h5fs")).absolute()
    if not path.is_file():
        pytest.exit(f"{path} does not exist: run scripts/test, or set H5FS", returncode=1)
    return path


@pytest.fixture(scope="session")
def fuse():
    """Skips the test where mounts are impossible; under CI that is a failure."""
    try:
        os.close(os.open("/dev/fuse", os.O_RDWR))
    except OSError as error:
        message = f"MOUNT TESTS CANNOT RUN: {error}"
        if os.environ.get("CI"):
            pytest.fail(message, pytrace=False)
        warnings.warn(message, stacklevel=1)
        pytest.skip(message)


@pytest.fixture
def file(tmp_path):
    """A new, open HDF5 file: `data.h5` in the test's folder."""
    with h5py.File(tmp_path / "data.h5", "w") as opened:
        yield opened


@pytest.fixture
def sample(tmp_path):
    """The path of a file whose dataset `greeting` reads "hello"."""
    with h5py.File(tmp_path / "sample.h5", "w") as opened:
        opened["greeting"] = "hello"
        opened["group/numbers"] = range(10)
    return tmp_path / "sample.h5"


@pytest.fixture
def point(tmp_path):
    """An empty folder to mount on."""
    (tmp_path / "mnt").mkdir()
    return tmp_path / "mnt"


@pytest.fixture
def h5fs(binary, tmp_path):
    """`h5fs(*args, env=None)` runs the binary and returns the CompletedProcess, as text."""

    def run(*args, env=None, **options):
        variables = {**os.environ, "HDF5_PLUGIN_PATH": "", **(env or {})}
        defaults = {"capture_output": True, "text": True, "errors": "surrogateescape"}
        return subprocess.run(
            [binary, *map(str, args)],
            env={name: str(value) for name, value in variables.items()},
            **{**defaults, **options},
        )

    yield run
    for left in reversed(mount_points()):
        if left.is_relative_to(tmp_path):
            subprocess.run(["fusermount3", "-uzq", left], check=False)


@pytest.fixture
def mount(fuse, h5fs, request, tmp_path_factory):
    """`mount(path, *options, env=None, at=None)` mounts in the background and returns a Mount.

    `path` may be an open h5py file, which is closed first.
    """
    marker = request.node.get_closest_marker("timeout")
    seconds = float(marker.args[0] if marker else request.config.getini("timeout")) + 5
    mounts = []

    def start(path, *options, env=None, at=None, **run_options):
        if isinstance(path, h5py.File):
            with path:
                path = path.filename
        point = at or tmp_path_factory.mktemp("mnt")
        words = ["-o", ",".join(options)] if options else []
        done = h5fs(*words, path, point, env=env, **run_options)
        assert done.returncode == 0, done.stderr
        try:
            mounts.append(Mount(h5fs, point, seconds))
        except BaseException:
            subprocess.run(["fusermount3", "-uzq", point], check=False)
            raise
        return mounts[-1]

    yield start
    for each in reversed(mounts):
        each.clean_up()
