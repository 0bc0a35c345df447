"""Fixtures and helpers for the tests of object storage. Every server is on loopback."""

import io
import os
import shutil

import h5py
import numpy as np
import pytest

from servers import S3, Files, Server, isolated, s3_variables

FRAME = (128, 128)
CUBE = np.random.default_rng(0).integers(0, 1 << 16, (200, *FRAME), "<u2")


@pytest.fixture(autouse=True)
def isolation(monkeypatch, tmp_path):
    """Hides this machine's credentials, and sends any stray request to a dead port on loopback."""
    for name, value in {**isolated(), "HOME": str(tmp_path)}.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def bucket(tmp_path):
    """The folder that the servers give as /bucket. It has run.h5, whose `cube` is CUBE."""
    folder = tmp_path / "served/bucket"
    folder.mkdir(parents=True)
    with h5py.File(folder / "run.h5", "w") as file:
        file["greeting"] = "hello"
        file.create_dataset("cube", data=CUBE, chunks=(1, *FRAME))
    return folder


@pytest.fixture
def web(bucket):
    with Server(Files(bucket.parent)) as server:
        yield server


@pytest.fixture
def s3(bucket, monkeypatch):
    """A server that checks signatures, with its endpoint and keys in the environment."""
    with Server(S3(bucket.parent)) as server:
        for name, value in s3_variables(server.url).items():
            monkeypatch.setenv(name, value)
        yield server


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


def save(path, **datasets):
    """Writes an HDF5 file, which replaces any other in one step."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.parent.parent / "draft"
    with h5py.File(draft, "w") as file:
        file.update(datasets)
    os.replace(draft, path)


def load(path):
    """As `np.load`, which may hold the GIL while it reads and so stop the server's threads."""
    return np.load(io.BytesIO(path.read_bytes()))


def output(h5fs, *arguments, **options):
    """The bytes that a subcommand prints. It must succeed."""
    done = h5fs(*arguments, text=False, errors=None, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout
