"""Seeded random edits of typed datasets among renames, signals and a disk that keeps filling up.

The model changes only when an operation succeeds, so this also checks that failures leave nothing.
"""

import contextlib
import errno
import os
import random
import signal
import subprocess
import sys

import h5py
import numpy as np
import pytest

from support import is_mounted, is_running, wait_until
from support.editing import fsync, kill, npy_bytes, set_xattr, small_disk

NAMES = ["a", "b", "c", "g/d", "g/e"]
KILLED_WRITER = """
import os, sys
os.write(os.open(sys.argv[1], os.O_WRONLY | os.O_TRUNC), bytes(int(sys.argv[2])))
os.kill(os.getpid(), 9)
"""


def random_array(chance, dtype=None, shape=None):
    dtype = np.dtype(dtype or chance.choice(["<i2", "<u4", "<i8"]))
    shape = shape or (chance.randint(1, 60), chance.choice([1, 7, 900]))
    size = dtype.itemsize * shape[0] * shape[1]
    return np.frombuffer(chance.randbytes(size), dtype).reshape(shape)


def write(path, flags, data, offset=0):
    descriptor = os.open(path, os.O_WRONLY | flags)
    try:
        assert os.pwrite(descriptor, data, offset) == len(data)
    finally:
        os.close(descriptor)


def operate(chance, m, model):
    """One operation. The model maps each name to its values and its attributes."""
    name, other = chance.sample(NAMES, 2)
    kinds = ["save", "replace", "pwrite", "sync", "xattr", "rename", "rename", "remove", "killed"]
    kind = chance.choice(kinds) if name in model else "save"
    values, attributes = model.get(name, (None, {}))
    if kind == "save":
        values = random_array(chance)
        write(m / f"{name}.npy", os.O_CREAT | os.O_TRUNC, npy_bytes(values))
    elif kind == "replace":
        values = random_array(chance, values.dtype, values.shape)
        write(m / name, os.O_TRUNC, values.tobytes())
    elif kind in ("pwrite", "sync"):
        flat = bytearray(values.tobytes())
        at = chance.randrange(len(flat))
        data = chance.randbytes(chance.randint(1, min(len(flat) - at, 50_000)))
        write(m / name, os.O_SYNC * (kind == "sync"), data, at)
        flat[at : at + len(data)] = data
        values = np.frombuffer(flat, values.dtype).reshape(values.shape)
    elif kind == "xattr":
        attributes = {**attributes, (key := chance.choice("xyz")): chance.randrange(1000)}
        set_xattr(m / name, key, str(attributes[key]))
    elif kind == "rename":
        os.rename(m / name, m / other)
        del model[name]
        name = other
    elif kind == "remove":
        os.unlink(m / name)
        del model[name]
        return
    else:
        command = [sys.executable, "-S", "-c", KILLED_WRITER, m / name, str(values.nbytes)]
        subprocess.run(command, capture_output=True)
    model[name] = values, attributes


def summary(model):
    return {
        name: (values.dtype, values.shape, values.tobytes(), attributes)
        for name, (values, attributes) in model.items()
    }


def mounted(m):
    def attributes(name):
        folder = m / f"{name}.attrs"
        return {key: int((folder / key).read_text()) for key in os.listdir(folder)}

    present = [name for name in NAMES if (m / name).exists()]
    return {name: (np.load(m / f"{name}.npy"), attributes(name)) for name in present}


def stored(path):
    with h5py.File(path) as file:
        assert {*file, *(f"g/{name}" for name in file["g"])} <= {*NAMES, "g"}
        return {name: (file[name][...], dict(file[name].attrs)) for name in NAMES if name in file}


def leave_room(disk, size):
    (disk / "ballast").unlink(missing_ok=True)
    room = os.statvfs(disk)
    with contextlib.suppress(OSError):
        (disk / "ballast").write_bytes(bytes(max(0, room.f_bavail * room.f_bsize - size)))


@pytest.mark.parametrize("seed", range(4))
def test_the_file_holds_exactly_what_was_acknowledged(tmp_path, mount, h5fs, seed):
    chance, model, failures = random.Random(seed), {}, 0
    with small_disk(tmp_path, "24M") as disk:
        with h5py.File(path := disk / "data.h5", "w", libver=["earliest", "latest"][seed % 2]) as f:
            f.create_group("g")
        for ending in ["unmount", "SIGTERM", "SIGKILL"]:
            m = mount(path, "rw", "cache=1M", *["filters=lzf"] * (seed // 2))
            for step in range(60):
                if chance.random() < 0.2:
                    leave_room(disk, chance.choice([0, 20_000, 300_000, 24 << 20, 24 << 20]))
                try:
                    operate(chance, m, model)
                except OSError as error:
                    assert error.errno == errno.ENOSPC, m.log()
                    failures += 1
                assert summary(mounted(m)) == summary(model), (ending, step)
            (disk / "ballast").unlink(missing_ok=True)
            if ending == "SIGKILL":
                fsync(m)
                kill(m)
            elif ending == "SIGTERM":
                os.kill(m.pid, signal.SIGTERM)
            else:
                h5fs("unmount", m)
            wait_until(lambda m=m: not is_mounted(m.path) and not is_running(m.pid))
            assert summary(stored(path)) == summary(model), ending
    assert failures > 0
