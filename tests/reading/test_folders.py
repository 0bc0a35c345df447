"""A folder of files as one mount."""

import contextlib
import errno
import fcntl
import os
import resource
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

from support import eventually, fails_with, run, wait_until, xattr
from support.arrays import assert_holds, ramp
from support.editing import fsync, pwrite, set_xattr, shell, snapshot


def make(path, value, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w", **options) as file:
        file["entry/name"] = f"sample {value}"
        file.create_dataset("entry/x", data=ramp(100) + value, compression="gzip")
        file["soft"] = h5py.SoftLink("/entry/x")
        file.attrs["value"] = value


@pytest.fixture
def folder(tmp_path):
    make(tmp_path / "scans/a.h5", 1)
    make(tmp_path / "scans/no-suffix", 2, userblock_size=1024)
    make(tmp_path / "scans/deep/er/b.nxs", 3)
    (tmp_path / "scans/notes.h5").write_text("not HDF5, whatever its name\n")
    return tmp_path / "scans"


def is_locked(path):
    with open(path) as stream, contextlib.suppress(BlockingIOError):
        fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return False
    return True


def test_hdf5_files_are_directories_and_others_pass_through(folder, mount):
    m = mount(folder)
    assert sorted(os.listdir(m)) == ["a.h5", "deep", "no-suffix", "notes.h5"]
    assert (m / "notes.h5").read_text() == "not HDF5, whatever its name\n"
    assert (m / "notes.h5").stat().st_mtime_ns == (folder / "notes.h5").stat().st_mtime_ns
    assert run("sh", "-c", "grep -l 'sample 2' */entry/name", cwd=m) == "no-suffix/entry/name\n"
    assert_holds(m / "deep/er/b.nxs/soft", ramp(100) + 3)
    assert xattr(m / "a.h5", "value") == "1"
    run("diff", "-r", m / "a.h5", mount(folder / "a.h5"))
    assert (m / "a.h5/.h5fs/log").read_text() == m.log() == ""


def test_files_open_only_when_entered_and_few_stay_open(tmp_path, mount):
    make(first := tmp_path / "many/0.h5", 0)
    for number in range(1, 1200):
        shutil.copyfile(first, first.with_stem(str(number)))
    limit = resource.RLIMIT_NOFILE, (1024, 1024)
    m = mount(tmp_path / "many", preexec_fn=lambda: resource.setrlimit(*limit))
    assert run("ls", "-l", m).count("drwx") == 1200
    assert m.stats()["open_files"] == 0
    assert run("sh", "-c", "cat */entry/name", cwd=m) == "sample 0" * 1200
    assert 0 < m.stats()["open_files"] <= 64 + 8


def test_more_files_than_descriptors_can_be_open_in_programs(tmp_path, mount):
    make(first := tmp_path / "many/0.h5", 0)
    for number in range(1, 700):
        shutil.copyfile(first, first.with_stem(str(number)))
    limit = resource.RLIMIT_NOFILE, (512, 512)
    m = mount(tmp_path / "many", preexec_fn=lambda: resource.setrlimit(*limit))
    with contextlib.ExitStack() as stack:
        streams = [stack.enter_context(open(m / f"{n}.h5/entry/x", "rb", 0)) for n in range(700)]
        assert {stream.read() for stream in streams} == {ramp(100).tobytes()}


def test_files_that_appear_change_and_go_are_seen_and_leave_others_alone(folder, mount):
    m = mount(folder)
    assert_holds(m / "a.h5/entry/x", ramp(100) + 1)
    assert_holds(m / "no-suffix/entry/x", ramp(100) + 2)
    make(folder / "new.h5", 4)
    make(folder / "a.h5", 5)
    shutil.rmtree(folder / "deep")
    make(folder / "notes.h5", 6)
    eventually((m / "new.h5/entry/name").read_text, "sample 4")
    eventually((m / "a.h5/entry/name").read_text, "sample 5")
    eventually((m / "notes.h5/entry/name").read_text, "sample 6")
    eventually((m / "deep").exists, False)
    decoded = m.stats()["chunks_decoded"]
    assert (m / "no-suffix/entry/x@1:").read_bytes() == (ramp(100) + 2)[1:].tobytes()
    assert m.stats()["chunks_decoded"] == decoded
    (folder / "a.h5").write_text("text now")
    eventually((m / "a.h5").read_text, "text now")


def test_a_file_that_does_not_open_is_a_directory_that_cannot_be_listed(folder, mount):
    os.truncate(folder / "a.h5", 1000)
    m = mount(folder)
    assert (m / "a.h5").is_dir()
    with fails_with(errno.EIO):
        os.listdir(m / "a.h5")
    assert "a.h5" in m.log() and "truncated" in m.log()
    assert_holds(m / "no-suffix/entry/x", ramp(100) + 2)
    make(folder / "a.h5", 7)
    eventually((m / "a.h5/entry/name").read_text, "sample 7")


def test_no_symlink_leads_out_of_the_mount(folder, mount, tmp_path):
    (tmp_path / "secret").write_text("outside")
    links = {
        "relative": "deep/er/b.nxs",
        "deep/absolute": folder / "a.h5",
        "deep/roundabout": "../../scans/notes.h5",
        "up": "../secret",
        "out": tmp_path / "secret",
        "deep/top": "/",
        "loop": "loop",
        "nowhere": "absent",
    }
    for name, target in links.items():
        (folder / name).symlink_to(target)
    os.mkfifo(folder / "pipe")
    (folder / "mnt").mkdir()
    m = mount(folder, at=folder / "mnt")
    assert (m / "relative/entry/name").read_text() == "sample 3"
    assert os.readlink(m / "deep/absolute") == "../a.h5"
    assert (m / "deep/roundabout").read_text().startswith("not HDF5")
    for name in ["up", "out", "deep/top", "loop", "nowhere"]:
        assert (m / name).is_symlink() and not (m / name).exists(), name
        assert Path(os.path.realpath(m / name)).is_relative_to(m.path), name
    assert not {"pipe", "mnt"} & set(os.listdir(m))


def test_options_apply_to_every_file(folder, mount):
    m = mount(folder, "root=/entry", "list=npy")
    assert os.listdir(m / "a.h5") == os.listdir(m / "no-suffix") == ["name.npy", "x.npy"]


def test_a_file_is_locked_from_its_first_change_until_it_is_idle(folder, mount):
    m = mount(folder, "rw")
    assert_holds(m / "a.h5/entry/x", ramp(100) + 1)
    assert not is_locked(folder / "a.h5")
    with open(m / "a.h5/entry/x", "r+b", 0) as stream:
        stream.write(bytes(4))
        assert is_locked(folder / "a.h5") and not is_locked(folder / "no-suffix")
        wait_until(lambda: not is_locked(folder / "a.h5"))
        with h5py.File(folder / "a.h5") as file:
            assert file["entry/x"][:2].tolist() == [0, 3]
        stream.write(bytes(4))
    wait_until(lambda: not is_locked(folder / "a.h5"))
    with h5py.File(folder / "a.h5", "r+") as file:
        assert file["entry/x"][:3].tolist() == [0, 0, 4]
        del file["entry"]
        file["padding"], file["entry/x"] = np.zeros(1000), np.uint8([1, 2])
    eventually((m / "a.h5/entry/x").read_bytes, b"\1\2")
    pwrite(m / "a.h5/entry/x", 0, b"\7")
    m.unmount()
    with h5py.File(folder / "a.h5") as file:
        assert file["entry/x"][...].tolist() == [7, 2] and not file["padding"][...].any()


def test_a_file_that_another_program_has_open_is_read_and_not_written(folder, mount):
    m = mount(folder, "rw")
    with h5py.File(folder / "a.h5"):
        with fails_with(errno.EBUSY):
            set_xattr(m / "a.h5", "note", "no")
        assert_holds(m / "a.h5/entry/x", ramp(100) + 1)
    set_xattr(m / "a.h5", "note", "yes")
    m.unmount()
    assert "note" in snapshot(folder / "a.h5")["/"]


def test_only_the_insides_of_hdf5_files_can_be_changed(folder, mount):
    m = mount(folder, "rw")
    before = sorted(folder.rglob("*"))
    for change in [
        lambda: (m / "new").touch(),
        lambda: (m / "new").mkdir(),
        lambda: (m / "notes.h5").write_text("x"),
        lambda: (m / "notes.h5").unlink(),
        lambda: (m / "a.h5").rmdir(),
        lambda: (m / "a.h5").rename(m / "b.h5"),
    ]:
        with fails_with(errno.EROFS):
            change()
    for across, code in [(os.rename, errno.EPERM), (os.link, errno.EXDEV)]:
        with fails_with(code):
            across(m / "a.h5/entry/x", m / "no-suffix/x")
    shell("cp -a a.h5/entry/x no-suffix/x; rm a.h5/entry/x", m)
    shell(f"ln -s {m}/no-suffix/x no-suffix/entry/link", m)
    m.unmount()
    assert sorted(folder.rglob("*")) == before
    with h5py.File(folder / "a.h5") as source, h5py.File(folder / "no-suffix") as target:
        assert "x" not in source["entry"]
        assert np.array_equal(target["entry/link"], ramp(100) + 1)


def test_many_files_can_be_changed_in_one_go(tmp_path, mount):
    make(first := tmp_path / "many/0.h5", 0)
    for number in range(1, 150):
        shutil.copyfile(first, first.with_stem(str(number)))
    m = mount(tmp_path / "many", "rw")
    for number in range(150):
        set_xattr(m / f"{number}.h5/entry", "number", str(number))
    fsync(m)
    m.unmount()
    for number in range(150):
        with h5py.File(first.with_stem(str(number))) as file:
            assert file["entry"].attrs["number"] == number
