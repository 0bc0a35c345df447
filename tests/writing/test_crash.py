"""Durability: kills at random moments, a full disk, and files left in the middle of a commit."""

import contextlib
import errno
import fcntl
import itertools
import os
import random
import shutil
import signal
import struct
import subprocess
import threading
import time
import zlib
from pathlib import Path

import h5py
import numpy as np
import pytest

from support import assert_refused, fails_with, is_mounted, is_running, run, wait_until
from support.arrays import assert_holds, ramp
from support.editing import (
    append,
    assert_only_values_changed,
    fsync,
    kill,
    noise,
    npy_bytes,
    pwrite,
    set_xattr,
    snapshot,
    writable,
)

FORMATS = {
    "earliest": {},
    "latest": {"libver": "latest"},
    "user-block": {"userblock_size": 1024},
    "paged": {"fs_strategy": "page", "fs_persist": True},
    "free-space": {"fs_strategy": "fsm", "fs_persist": True},
}
KINDS = 5


def frame(turn):
    return np.random.default_rng(turn).integers(0, 100 + 50 * (turn % 7), (60, 500), "<i4")


def take_step(m, step):
    """One change, which a commit holds wholly or not at all. The kinds take turns."""
    turn, kind = divmod(step, KINDS)
    if kind == 0:
        (m / "frame").write_bytes(frame(turn + 1).tobytes())
    elif kind == 1:
        append(m / "rows", np.full(8, turn, "<i4").tobytes())
    elif kind == 2:
        (m / f"saved/{turn + 1}.npy").write_bytes(npy_bytes(frame(turn + 1)[:5]))
    elif kind == 3:
        os.unlink(m / f"saved/{turn}")
    else:
        set_xattr(m / "frame", "turns", str(turn + 1))


def create_steps(path, **options):
    with h5py.File(path, "w", **options) as file:
        file.create_dataset("frame", data=frame(0), chunks=(16, 128), compression="gzip")
        file.create_dataset("rows", (0, 8), "<i4", maxshape=(None, 8), chunks=(3, 8))
        file["frame"].attrs["turns"] = 0
        file["saved/0"], file["untouched"] = frame(0)[:5], ramp(5000)


def holds_steps(file, steps):
    """Whether the file is exactly what this many steps make of it."""
    replaced, appended, saved, removed, counted = (
        len(range(kind, steps, KINDS)) for kind in range(KINDS)
    )
    return (
        np.array_equal(file["frame"], frame(replaced))
        and file["rows"][...].tolist() == [[turn] * 8 for turn in range(appended)]
        and sorted(map(int, file["saved"])) == list(range(removed, saved + 1))
        and all(np.array_equal(data, frame(int(name))[:5]) for name, data in file["saved"].items())
        and file["frame"].attrs["turns"] == counted
        and np.array_equal(file["untouched"], ramp(5000))
    )


def is_unlocked(path):
    with open(path) as stream, contextlib.suppress(BlockingIOError):
        return fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB) is None


@pytest.mark.parametrize("with_supervisor", [False, True], ids=["server", "both"])
@pytest.mark.parametrize("name", FORMATS)
def test_a_kill_leaves_the_last_commit_or_the_next(tmp_path, mount, h5fs, name, with_supervisor):
    path, chance, steps = tmp_path / "data.h5", random.Random(f"{name}{with_supervisor}"), 0
    create_steps(path, **FORMATS[name])
    for round_number in range(4):
        m = mount(path, "rw")
        killer = threading.Timer(chance.uniform(0, 0.06), kill, [m, with_supervisor])
        with fails_with(errno.ENOTCONN, errno.ECONNABORTED, errno.ENOENT):
            # Unlike a path, a descriptor never reaches the folder under a mount that is gone.
            root = os.open(m, os.O_RDONLY)
            for count in itertools.count():
                if count == 2:
                    killer.start()
                take_step(Path(f"/proc/self/fd/{root}"), steps)
                os.fsync(root)
                steps += 1
        os.close(root)
        killer.join()
        wait_until(lambda: is_unlocked(path))
        if with_supervisor:
            run("fusermount3", "-uz", m)
            assert h5fs("recover", path).returncode == 0
        assert not is_mounted(m.path)
        with h5py.File(path, "r+") as file:
            steps += not holds_steps(file, steps)
            assert holds_steps(file, steps)
            # Stale records of free space would make this overwrite something.
            file[f"later/{round_number}"] = ramp(20_000) + round_number
    with h5py.File(path) as file:
        assert holds_steps(file, steps)
        for number, data in file["later"].items():
            assert np.array_equal(data, ramp(20_000) + int(number))


@pytest.mark.parametrize("seed", range(3))
def test_a_kill_never_splits_a_replacement_that_is_larger_than_the_cache(file, mount, seed):
    old, new = ramp(24, 1 << 18), -ramp(24, 1 << 18)
    file.create_dataset("x", data=old, chunks=(1, 1 << 18))
    m = writable(mount, file, "cache=1M")
    killer = threading.Timer(random.Random(seed).uniform(0, 0.1), kill, [m])
    with contextlib.suppress(OSError), open(m / "x", "wb", buffering=0) as stream:
        stream.write(new)
        killer.start()
        os.fsync(stream.fileno())
    killer.join()
    with h5py.File(m.source) as after:
        assert np.array_equal(after["x"], old) or np.array_equal(after["x"], new)


@pytest.fixture
def m(file, mount):
    file.create_dataset("x", data=ramp(100), chunks=(30,), compression="gzip")
    return writable(mount, file)


def test_fsync_commits_a_write_whose_file_is_still_open(m):
    with contextlib.suppress(OSError), open(m / "x", "r+b", buffering=0) as stream:
        stream.write(bytes(400))
        os.fsync(stream.fileno())
        kill(m)
    with h5py.File(m.source) as after:
        assert not after["x"][...].any()


def test_changes_are_committed_without_an_fsync_and_a_stage_is_not(file, mount, tmp_path):
    file.create_dataset("x", data=ramp(100), chunks=(30,), compression="gzip")
    file["staged"] = ramp(100)
    m = writable(mount, file)

    def committed():
        copy = shutil.copy(m.source, tmp_path / "copy.h5")
        with contextlib.suppress(OSError, KeyError), h5py.File(copy) as found:
            return not found["x"][...].any() and np.array_equal(found["staged"], ramp(100))

    with open(m / "x", "r+b", 0) as stream, open(m / "staged", "wb", 0) as stage:
        stage.write(bytes(200))
        stream.write(bytes(400))
        wait_until(committed)
        stage.write(bytes(200))


@pytest.mark.parametrize("ending", ["fusermount3", "SIGTERM", "SIGINT"])
def test_every_clean_ending_commits(m, ending):
    pwrite(m / "x", 0, bytes(400))
    if ending == "fusermount3":
        run("fusermount3", "-u", m)
    else:
        os.kill(m.pid, getattr(signal, ending))
    wait_until(lambda: not is_running(m.pid) and is_unlocked(m.source))
    with h5py.File(m.source) as after:
        assert not after["x"][...].any()


@pytest.fixture
def small(tmp_path, h5fs):
    """A file on a tmpfs of 8 MiB, of which `ballast` takes 6."""
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8M", "tmpfs", disk]).returncode != 0:
        pytest.skip("only root can mount a tmpfs")
    (disk / "ballast").write_bytes(bytes(6 << 20))
    with h5py.File(disk / "data.h5", "w") as file:
        file["kept"] = ramp(1000)
        file.create_dataset("packed", (3 << 20,), "u1", chunks=(1 << 16,), compression="gzip")
        file.create_dataset("flat", (3 << 20,), "u1")
    yield disk / "data.h5"
    run("umount", "--lazy", disk)


def write_durably(path, mode, data):
    with open(path, mode) as stream:
        stream.write(data)
        stream.flush()
        os.fsync(stream.fileno())


@pytest.mark.parametrize(
    ("name", "mode"),
    [("packed", "r+b"), ("flat", "r+b"), ("packed", "wb"), ("plain", "wb"), ("new.npy", "wb")],
)
def test_a_full_disk_is_enospc_and_the_mount_goes_on(small, mount, h5fs, name, mode):
    m = writable(mount, small, "cache=1M")
    values = np.frombuffer(noise(3 << 20), "u1")
    data = npy_bytes(values) if name == "new.npy" else values.tobytes()
    with fails_with(errno.ENOSPC):
        write_durably(m / name, mode, data)
    assert "space" in m.log()
    if mode == "wb" and name == "packed":
        assert (m / name).read_bytes() in (bytes(len(data)), data)
    assert_holds(m / "kept", ramp(1000))
    assert snapshot(shutil.copy(small, small.parent.parent))["kept"] == m.before["kept"]
    run("mount", "-o", "remount,size=32M", small.parent)
    write_durably(m / name, mode, data)
    h5fs("unmount", m)
    with h5py.File(small) as after:
        assert np.array_equal(after[name.removesuffix(".npy")], values)
        assert np.array_equal(after["kept"], ramp(1000))


def test_removing_what_filled_the_disk_lets_small_changes_through(small, mount):
    m = writable(mount, small, "cache=1M")
    with fails_with(errno.ENOSPC):
        write_durably(m / "big", "wb", noise(3 << 20))
    os.unlink(m / "big")
    write_durably(m / "kept", "r+b", bytes(4000))
    assert_only_values_changed(m, kept=np.zeros(1000))


def test_unmounting_on_a_full_disk_fails_and_leaves_the_last_commit(small, mount):
    m = writable(mount, small)
    pwrite(m / "kept", 0, bytes(4000))
    fsync(m / "kept")
    with fails_with(errno.ENOSPC):
        append(small.with_name("ballast"), bytes(8 << 20))
    pwrite(m / "kept", 0, noise(4000))
    assert_only_values_changed(m, status=1, kept=np.zeros(1000))


@pytest.fixture(params=[0, 512], ids=["plain", "user-block"])
def marked(tmp_path, request):
    """A file as docs/commit-log.md describes it halfway through step 3, and what it must become."""
    path, base = tmp_path / "marked.h5", request.param
    with h5py.File(path, "w", userblock_size=base) as file:
        file["x"] = ramp(1000)
    old = path.read_bytes()
    with h5py.File(path, "r+") as file:
        file["x"][...], file["new"] = -ramp(1000), ramp(10)
    new = path.read_bytes()
    body = base + 48
    log = new[base:body] + struct.pack("<QQ", body, len(old) - body) + new[body : len(old)]
    marker = b"\x89HDF\r\n\x1a\n\xff\x01h5fs\0\0"
    marker += struct.pack("<QQQI", len(new), len(log), len(new), zlib.crc32(log))
    marker += struct.pack("<I", zlib.crc32(marker))
    half = len(old) // 2
    path.write_bytes(new[:base] + marker + new[body:half] + old[half:] + new[len(old) :] + log)
    return path, new


def test_recover_finishes_a_commit_that_hdf5_refuses(h5fs, marked):
    path, finished = marked
    with pytest.raises(OSError, match="superblock version"):
        h5py.File(path)
    assert h5fs("recover", path).returncode == 0
    assert path.read_bytes() == finished


def test_a_read_only_mount_of_a_marked_file_says_what_to_run(fuse, h5fs, marked, point):
    path, before = marked[0], marked[0].read_bytes()
    assert_refused(h5fs(path, point), path, "h5fs recover")
    assert path.read_bytes() == before


@pytest.mark.parametrize("option", ["rw", "create"])
def test_a_writable_mount_finishes_the_commit(mount, marked, option):
    path, finished = marked
    m = mount(path, option)
    assert_holds(m / "x", -ramp(1000))
    m.unmount()
    assert path.read_bytes() == finished


@pytest.mark.parametrize("cut", [True, False], ids=["cut", "altered"])
def test_a_damaged_log_is_reported_and_not_applied(fuse, h5fs, marked, point, cut):
    path = marked[0]
    damaged = path.read_bytes()[:-8] + (b"" if cut else b"garbage!")
    path.write_bytes(damaged)
    assert_refused(h5fs("recover", path), path, "log")
    assert_refused(h5fs("-o", "rw", path, point), path, "log")
    assert path.read_bytes() == damaged


def test_recover_leaves_a_sound_file_alone(h5fs, sample):
    os.utime(sample, (past := time.time() - 1000, past))
    before = sample.read_bytes(), sample.stat().st_mtime_ns
    assert h5fs("recover", sample).returncode == 0
    assert (sample.read_bytes(), sample.stat().st_mtime_ns) == before


def test_recover_names_a_file_that_is_absent_or_not_hdf5(h5fs, tmp_path):
    path = tmp_path / "notes.txt"
    assert_refused(h5fs("recover", path), path, "no such file")
    path.write_text("notes\n" * 100)
    assert_refused(h5fs("recover", path), path, "not an HDF5 file")
