"""`with h5fs.mount(...)`, from the module that the wheel holds."""

import importlib
import json
import os
import signal

import h5py
import numpy as np
import pytest

from support import REPOSITORY, is_mounted


@pytest.fixture
def module(fuse, binary, tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/h5fs").symlink_to(binary)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    monkeypatch.syspath_prepend(REPOSITORY / "python")
    return importlib.import_module("h5fs")


def test_the_mount_lasts_for_the_block(module, sample):
    with module.mount(sample) as root:
        assert np.load(root / "group/numbers@2:4.npy").tolist() == [2, 3]
        with pytest.raises(OSError, match="Read-only"):
            (root / "new").mkdir()
    assert not root.exists()


def test_writes_are_on_disk_after_the_block(module, sample):
    with module.mount(str(sample), rw=True, options=["root=/group", "filters=gzip"]) as root:
        np.save(root / "ones.npy", np.ones(5000))
    with h5py.File(sample) as file:
        assert file["group/ones"].compression == "gzip"
        assert file["group/ones"][...].sum() == 5000


def test_a_file_that_does_not_mount_raises_the_cause(module, tmp_path):
    (tmp_path / "-notes.h5").write_text("not HDF5" * 100)
    with pytest.raises(module.Error, match=r"notes.h5.*HDF5"), module.mount(tmp_path / "-notes.h5"):
        pytest.fail("it mounted")


def test_an_exception_passes_and_an_open_file_does_not_keep_the_mount(module, sample):
    with pytest.raises(KeyError), module.mount(sample) as root:
        left_open = (root / "greeting").open()
        raise KeyError
    assert not is_mounted(root)
    with pytest.raises(OSError):
        os.fstatvfs(left_open.fileno())
    left_open.close()


def test_a_lost_write_raises(module, sample):
    with pytest.raises(module.Error), module.mount(sample, rw=True) as root:
        (root / "new").write_text("never committed")
        os.kill(json.loads((root / ".h5fs/stats").read_text())["pid"], signal.SIGKILL)
    assert not is_mounted(root)
    with h5py.File(sample) as file:
        assert file["greeting"][()] == b"hello"
