"""HDF5 data inside another file, and other bytes before or after it."""

import contextlib
import errno
import os
import tarfile

import h5py
import numpy as np
import pytest

from support import assert_refused, fails_with, wait_until
from support.editing import kill

TRAILER = b"a signature, or an appended archive " * 100


@pytest.fixture(
    params=["tar", "tar of a user block", "tar, unjammed", "cut-off tar", "wrapped", "signature"]
)
def container(request, sample, tmp_path):
    """A file, alone in its folder, that has HDF5's signature where libhdf5 looks for one."""
    (path := tmp_path / "folder/runs").parent.mkdir()
    if request.param in ["tar of a user block", "tar, unjammed"]:
        h5py.File(sample, "w", userblock_size=512).close()
    if request.param == "tar, unjammed":
        sample.write_bytes(sample.read_bytes()[512:])
    if "tar" in request.param:
        with tarfile.open(path, "w", format=tarfile.GNU_FORMAT) as archive:
            archive.add(sample, "a.h5")
            archive.add(sample, "b.h5")
        if request.param == "cut-off tar":
            os.truncate(path, 2000)
    else:
        inside = sample.read_bytes() if request.param == "wrapped" else b"\x89HDF\r\n\x1a\n"
        path.write_bytes(b"x" * 512 + inside + b"and then some text")
    return path


def test_a_file_that_only_contains_hdf5_is_an_ordinary_one(container, h5fs, mount, point, tmp_path):
    before = container.read_bytes()
    np.save(tmp_path / "x.npy", [1])
    for command in [
        (container, point),
        ("-o", "create", container, point),
        ("repack", container),
        ("recover", container),
        ("import", tmp_path / "x.npy", container / "x"),
    ]:
        assert_refused(h5fs(*command), "not an HDF5 file")
    assert (mount(container.parent, "rw") / "runs").read_bytes() == before
    assert container.read_bytes() == before


@pytest.mark.parametrize("padding", [b"", b"\n" * 6])
def test_a_user_block_that_was_put_in_front_later_opens(sample, h5fs, padding):
    sample.write_bytes(b"jammed".ljust(512, b"\0") + sample.read_bytes() + padding)
    assert h5fs("cat", sample / "greeting").stdout == "hello"


@pytest.mark.parametrize("how", ["mount", "import", "repack", "repack to"])
def test_a_trailer_follows_the_file_through_a_change(sample, h5fs, mount, tmp_path, how):
    sample.write_bytes(sample.read_bytes() + TRAILER)
    np.save(source := tmp_path / "new.npy", np.arange(5000))
    if how == "mount":
        m = mount(sample, "rw", "sync")
        (m / "new.npy").write_bytes(source.read_bytes())
        (m / "gone.npy").write_bytes(source.read_bytes())
        (m / "gone").unlink()
        m.unmount()
    elif how == "import":
        assert h5fs("import", source, sample / "new").returncode == 0
    else:
        out = [tmp_path / "out.h5"] if how == "repack to" else []
        assert h5fs("repack", sample, *out).returncode == 0
        sample = (out or [sample])[0]
    assert sample.read_bytes().endswith(TRAILER)
    assert sample.read_bytes().count(TRAILER) == 1
    with h5py.File(sample) as file:
        assert file["greeting"][()] == b"hello"
        assert "repack" in how or file["new"][...].tolist() == list(range(5000))


@pytest.mark.parametrize(
    ("before", "after"), [(b"", b""), (b"", TRAILER), (b"x" * 512, b"")], ids=len
)
def test_what_a_kill_leaves_past_the_end_goes_with_the_next_change(sample, mount, before, after):
    sample.write_bytes(before + sample.read_bytes() + after)
    size = sample.stat().st_size
    m = mount(sample, "rw")
    (m / "large").write_bytes(b"\xee" * (3 << 20))
    wait_until(lambda: sample.stat().st_size > size + (1 << 20))
    kill(m, with_supervisor=True)
    m = mount(sample, "rw")
    is_committed = (m / "large").exists()
    (m / "note").write_text("kept")
    m.unmount()
    assert sample.read_bytes().startswith(before)
    assert sample.read_bytes().endswith(after)
    assert is_committed or b"\xee" * 100 not in sample.read_bytes()


def test_recover_cuts_off_what_a_kill_has_left(sample, h5fs, mount):
    sample.write_bytes(before := sample.read_bytes() + TRAILER)
    m = mount(sample, "rw")
    with (m / "large").open("wb", buffering=0) as large, contextlib.suppress(OSError):
        large.write(b"\xee" * (3 << 20))
        wait_until(lambda: sample.stat().st_size > len(before) + (1 << 20))
        kill(m, with_supervisor=True)
        large.close()
    assert h5fs("recover", sample).returncode == 0
    assert sample.read_bytes().endswith(TRAILER)


def test_a_refused_import_leaves_a_paged_file_as_it_was(h5fs, tmp_path):
    with h5py.File(path := tmp_path / "f.h5", "w", fs_strategy="page", fs_persist=True) as file:
        file["x"] = 1
    before = path.read_bytes()
    np.save(tmp_path / "x.npy", [1])
    assert h5fs("import", tmp_path / "x.npy", path / "x").returncode == 1
    assert path.read_bytes() == before


def test_a_trailer_too_long_to_carry_along_keeps_the_file_from_being_written(sample, mount):
    end = sample.stat().st_size
    os.truncate(sample, end + (65 << 20))
    m = mount(sample.parent, "rw")
    with fails_with(errno.EPERM):
        (m / sample.name / "new").mkdir()
    assert f"truncate -s {end}" in m.log()
    assert sample.stat().st_size == end + (65 << 20)
