"""Helpers for the tests of writing: a writable mount, and what h5py then finds in the file."""

import contextlib
import io
import os
import signal
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest

from support import fails_with, is_running, run, wait_until


def comparable(value):
    """A value from h5py in a form that `==` compares exactly."""
    if isinstance(value, h5py.Empty):
        return None
    array = np.asarray(value)
    if not array.dtype.hasobject:
        return array.dtype, array.shape, array.tobytes()
    return array.shape, repr(array.tolist())


def attributes(item):
    return {
        name: (item.attrs.get_id(name).dtype, comparable(item.attrs[name])) for name in item.attrs
    }


def form(dataset):
    """All that describes a dataset apart from its values."""
    plist = dataset.id.get_create_plist()
    return {
        "type": dataset.id.get_type().encode(),
        "shape": dataset.shape,
        "maxshape": dataset.maxshape,
        "layout": (plist.get_layout(), dataset.chunks),
        "filters": [plist.get_filter(index)[:3] for index in range(plist.get_nfilters())],
        "attributes": attributes(dataset),
    }


def snapshot(path):
    """Every link, object and attribute of a file, by name."""
    with h5py.File(path) as file:
        found = {"/": attributes(file)}

        def note(name, link):
            if not isinstance(link, h5py.HardLink):
                found[name] = repr(link)
            elif isinstance(file[name], h5py.Dataset):
                found[name] = form(file[name]), comparable(file[name][()])
            else:
                found[name] = attributes(file[name])

        file.visititems_links(note)
        return found


def writable(mount, file, *options):
    """Mounts an open h5py file or a path for writing. The Mount gains `source` and `before`."""
    if isinstance(file, h5py.File):
        with file:
            file = file.filename
    before = snapshot(file)
    m = mount(file, "rw", *options)
    m.source, m.before = Path(file), before
    return m


def reopened(m, status=0):
    """Unmounts, and opens the file with h5py."""
    m.unmount(status)
    return h5py.File(m.source)


def assert_unchanged(m, status=0):
    m.unmount(status)
    assert snapshot(m.source) == m.before


def assert_only_values_changed(m, status=0, **expected):
    """Unmounts. These datasets have these values, and all else but their shapes is as it was."""
    m.unmount(status)
    wanted = dict(m.before)
    with h5py.File(m.source) as file:
        for name, values in expected.items():
            values = np.asarray(values, file[name].dtype)
            np.testing.assert_array_equal(file[name][()], values, strict=values.ndim > 0)
            wanted[name] = {**wanted[name][0], "shape": values.shape}, comparable(file[name][()])
    assert snapshot(m.source) == wanted


@contextlib.contextmanager
def refused(m, mention, *errnos):
    """Expects one of these errors, and a new line in the log that has `mention`."""
    earlier = m.log()
    with fails_with(*errnos):
        yield
    assert mention in m.log().removeprefix(earlier)


def pwrite(path, offset, data):
    with open(path, "r+b", buffering=0) as stream:
        assert os.pwrite(stream.fileno(), data, offset) == len(data)


def append(path, data):
    with open(path, "ab") as stream:
        stream.write(data)


def fsync(path):
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def set_xattr(path, name, value):
    os.setxattr(path, f"user.{name}", value.encode() if isinstance(value, str) else value)


def npy_bytes(values, version=None):
    stream = io.BytesIO()
    np.lib.format.write_array(stream, values, version)
    return stream.getvalue()


def noise(size, seed=0):
    return np.random.default_rng(seed).bytes(size)


def shell(script, folder):
    return run("bash", "-ec", script, cwd=folder)


def shell_fails(script, folder):
    return subprocess.run(["bash", "-ec", script], cwd=folder, capture_output=True).returncode != 0


def supervisor_of(m):
    return int(Path(f"/proc/{m.pid}/stat").read_text().rpartition(") ")[2].split()[1])


def kill(m, with_supervisor=False):
    """Kills the serving process, and waits until the mount has no process left."""
    supervisor = supervisor_of(m)
    if with_supervisor:
        # Either would tidy up in the moment by which it outlived the other.
        os.kill(supervisor, signal.SIGSTOP)
    for pid in [m.pid, supervisor] if with_supervisor else [m.pid]:
        os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not is_running(m.pid) and not is_running(supervisor))


@contextlib.contextmanager
def small_disk(folder, size):
    """A tmpfs of this size, as `disk` in the folder."""
    disk = folder / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", disk]).returncode:
        pytest.skip("only root can mount a tmpfs")
    try:
        yield disk
    finally:
        run("umount", "--lazy", disk)
