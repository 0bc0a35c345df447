"""`-v` logs the route that reads of each dataset take, and a sequential reader's windows."""

import h5py
import numpy as np
import pytest

from support import pread

NUMBERS = np.arange(100_000, dtype="f8")


@pytest.fixture
def mount_verbosely(fuse, h5fs, point, tmp_path):
    """Mounts an open file on `point`, and returns a function that searches the log."""

    def start(file, *flags):
        path, log = file.filename, tmp_path / "verbose.log"
        file.close()
        done = h5fs(*flags, "-o", f"log={log}", path, point)
        assert done.returncode == 0, done.stderr
        return lambda text: [line for line in log.read_text().splitlines() if text in line]

    return start


def test_each_dataset_logs_its_route_once(file, mount_verbosely, point, tmp_path):
    file["plain"] = NUMBERS
    file.create_dataset("group/gzip", data=NUMBERS, chunks=(1000,), compression="gzip")
    file.create_dataset("strings", data=["one", "two"], dtype=h5py.string_dtype())
    file.create_dataset("lists", (2,), dtype=h5py.vlen_dtype("i4"))[0] = [1, 2]
    file.create_dataset("outside", data=NUMBERS, external=str(tmp_path / "outside.raw"))
    layout = h5py.VirtualLayout(NUMBERS.shape, NUMBERS.dtype)
    layout[:] = h5py.VirtualSource(file["plain"])
    file.create_virtual_dataset("virtual", layout)
    lines = mount_verbosely(file, "-v")
    routes = {
        "plain": "contiguous",
        "group/gzip": "chunks decoded by h5fs",
        "strings": "strings, straight from the file's heap",
        "lists": "through libhdf5 in a worker, as its type has a variable length",
        "outside": "through libhdf5 in a worker, as its storage is external",
        "virtual": "virtual",
    }
    for name in routes:
        for suffix in ["", ".json", "@1.json"]:
            assert (point / f"{name}{suffix}").read_bytes()
    for name, route in routes.items():
        [line] = lines(f"data.h5: /{name}: route: ")
        assert f"route: {route}" in line


def test_only_a_sequential_reader_logs_its_windows(file, mount_verbosely, point):
    frames = np.arange(1 << 22, dtype="i4").reshape(16, 512, 512)
    file.create_dataset("frames", data=frames, chunks=(1, 512, 512))
    lines = mount_verbosely(file, "-v")
    assert pread(point / "frames", 8 << 20, 4) == frames[8, 0, 0].tobytes()
    assert lines("sequential read") == []
    assert (point / "frames").read_bytes() == frames.tobytes()
    [line] = lines("sequential read")
    assert f"shape [16, 512, 512]: windows of {4 << 20} bytes" in line


def test_routes_are_not_logged_without_the_flag(file, mount_verbosely, point):
    file["plain"] = NUMBERS
    lines = mount_verbosely(file)
    assert (point / "plain").read_bytes() == NUMBERS.tobytes()
    assert lines("route") == []
