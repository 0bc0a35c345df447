"""Independent transfers: many processes write one dataset with no coordination."""

import contextlib
import shutil
import subprocess
import sys

import numpy as np
import pytest

from support import SUPPORT, run
from support.arrays import ramp
from support.editing import assert_only_values_changed, fsync, reopened, writable

# Every writer has every fourth piece of the file, and fills it with its own number.
PIECES = """
import os, random
descriptor, piece = os.open(path, os.O_RDWR), int(argument)
places = list(range(rank * piece, os.fstat(descriptor).st_size, 4 * piece))
random.Random(rank).shuffle(places)
for at in places:
    data = bytes([rank + 1]) * piece
    assert os.pwrite(descriptor, data, at) == piece
    assert os.pread(descriptor, piece, at) == data
os.close(descriptor)
"""


@contextlib.contextmanager
def writers(script, path, argument=""):
    """Runs four processes that start together. Yields a function: is any still running?"""
    start = "import sys; path, argument, rank = *sys.argv[1:3], int(sys.argv[3]); sys.stdin.read()"
    command = [sys.executable, "-c", f"{start}\n{script}", path, str(argument)]
    with contextlib.ExitStack() as stack:
        processes = [
            stack.enter_context(subprocess.Popen([*command, str(rank)], stdin=subprocess.PIPE))
            for rank in range(4)
        ]
        for process in processes:
            process.stdin.close()
        yield lambda: any(process.poll() is None for process in processes)
    assert [process.returncode for process in processes] == [0] * 4


def mpich(tool):
    """Where several MPIs are installed, the plain name may be Open MPI's."""
    return shutil.which(f"{tool}.mpich") or tool


def test_four_mpi_ranks_write_one_compressed_dataset(file, mount, tmp_path):
    shape = (400, 37)
    file.create_dataset("x", shape, "<i4", chunks=(64, 20), shuffle=True, compression="gzip")
    m = writable(mount, file)
    run(mpich("mpicc"), "-o", tmp_path / "write_at", SUPPORT / "write_at.c")
    launch = [mpich("mpiexec"), "-launcher", "fork", "-n", 4]
    run(*launch, tmp_path / "write_at", m / "x", shape[0])
    assert_only_values_changed(m, x=ramp(*shape))


@pytest.mark.parametrize(
    ("shape", "chunks", "piece"),
    [
        pytest.param((100,), (100,), 1, id="inside-elements"),
        pytest.param((100,), None, 1, id="inside-contiguous-elements"),
        pytest.param((100, 100), (100, 100), 50, id="inside-one-chunk"),
        pytest.param((600, 600), (40, 100), 40_000, id="more-than-the-cache"),
    ],
)
def test_disjoint_writes_all_land_while_others_read(file, mount, shape, chunks, piece):
    file.create_dataset("x", shape, ">u8", chunks=chunks, compression=chunks and "gzip")
    # The page cache could give a writer its old bytes back, so this option must have no effect.
    m = writable(mount, file, "cache=2M", "kernel_cache")
    expected = (np.arange(file_size := (m / "x").stat().st_size) // piece % 4 + 1).astype("u1")
    seen = np.zeros(file_size, bool)
    with writers(PIECES, m / "x", piece) as running:
        while running():
            for found in [np.fromfile(m / "x", "u1"), np.load(m / "x.npy").view("u1").ravel()]:
                assert np.all((found == expected) | ((found == 0) & ~seen))
                seen = found != 0
            fsync(m / "x")
    assert_only_values_changed(m, x=expected.view("<u8").reshape(shape))


def test_processes_write_their_own_columns_through_slices(file, mount):
    file.create_dataset("x", (200, 4), "u1", chunks=(200, 4), compression="gzip")
    m = writable(mount, file)
    script = "for _ in range(20): open(f'{path}@:,{rank}', 'wb', 0).write(bytes([rank + 1]) * 200)"
    with writers(script, m / "x"):
        pass
    assert_only_values_changed(m, x=[[1, 2, 3, 4]] * 200)


def test_rows_appended_by_several_processes_all_arrive_whole(file, mount):
    file.create_dataset("x", (0, 8), "u1", maxshape=(None, 8), chunks=(16, 8), compression="gzip")
    m = writable(mount, file)
    script = "for n in range(50): open(path, 'ab', 0).write(bytes([rank, n]) * 4)"
    with writers(script, m / "x"):
        pass
    with reopened(m) as after:
        rows = sorted(after["x"][...].tolist())
    assert rows == [[rank, n] * 4 for rank in range(4) for n in range(50)]


def test_processes_grow_a_dataset_at_their_own_offsets(file, mount):
    file.create_dataset("x", (0, 8), "u1", maxshape=(None, 8), chunks=(16, 8), compression="gzip")
    m = writable(mount, file)
    script = """
import os
descriptor = os.open(path, os.O_WRONLY)
for row in range(rank, 200, 4):
    os.pwrite(descriptor, bytes([row]) * 8, row * 8)
"""
    with writers(script, m / "x"):
        pass
    assert_only_values_changed(m, x=[[row] * 8 for row in range(200)])
