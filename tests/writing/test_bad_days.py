"""A change that fails leaves nothing, and one that was acknowledged is never lost in silence."""

import contextlib
import errno
import os
import shutil
import signal
import subprocess
import sys

import h5py
import numpy as np
import pytest

from support import fails_with, is_mounted, is_running, wait_until, xattr
from support.arrays import assert_holds, ramp
from support.editing import (
    assert_unchanged,
    kill,
    noise,
    pwrite,
    reopened,
    set_xattr,
    shell,
    small_disk,
    snapshot,
    writable,
)

# Any part of the new content would be valid for each of these.
REPLACEABLE = ["text", "lines", "text.attrs/note", "text.attrs/new"]


@pytest.fixture
def texts(file, mount):
    file["text"], file["lines"] = "the whole old text", ["old"]
    file["text"].attrs["note"] = "the old note"
    return writable(mount, file)


def damage(path, signature, offset=0, last=False):
    image = bytearray(path.read_bytes())
    at = image.rindex(signature) if last else image.index(signature)
    image[at + offset] ^= 1
    path.write_bytes(image)


@pytest.mark.parametrize("written", [b"", b"first ha"])
@pytest.mark.parametrize("name", REPLACEABLE)
def test_a_signal_to_the_mount_drops_a_replacement_under_way(texts, name, written):
    descriptor = os.open(texts / name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    # As the shell does for `>`.
    os.close(os.dup(descriptor))
    os.write(descriptor, written)
    os.kill(texts.pid, signal.SIGTERM)
    wait_until(lambda: not is_mounted(texts.path) and not is_running(texts.pid))
    with contextlib.suppress(OSError):
        os.close(descriptor)
    assert snapshot(texts.source) == texts.before


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.parametrize("name", REPLACEABLE)
def test_a_writer_that_is_killed_leaves_the_old_content(texts, name, number):
    script = """
import os, signal, sys
signal.signal(signal.SIGINT, signal.SIG_DFL)
os.write(os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT | os.O_TRUNC), b"first ha")
os.kill(os.getpid(), int(sys.argv[2]))
"""
    done = subprocess.run([sys.executable, "-c", script, texts / name, str(int(number))])
    assert done.returncode == -number
    wait_until(lambda: "killed" in texts.log())
    assert name in texts.unmount(1).stderr
    assert snapshot(texts.source) == texts.before


def test_a_killed_child_does_not_spoil_its_parents_replacement(texts):
    with open(texts / "text", "wb", 0) as stream:
        stream.write(b"first half, ")
        subprocess.run(["sh", "-c", "kill -KILL $$"], pass_fds=[stream.fileno()])
        assert (texts / "text").read_text() == "the whole old text"
        stream.write(b"second half")
    with reopened(texts) as after:
        assert after["text"][()] == b"first half, second half"


@pytest.mark.parametrize("failing", [os.close, os.fsync], ids=["close", "fsync"])
def test_a_replacement_refused_for_a_full_disk_is_not_applied_later(tmp_path, mount, failing):
    with small_disk(tmp_path, "16M") as disk:
        with h5py.File(disk / "data.h5", "w") as file:
            file["x"] = np.zeros(1 << 20, "u1")
        m = writable(mount, disk / "data.h5")
        room = os.statvfs(disk)
        (disk / "ballast").write_bytes(bytes(room.f_bavail * room.f_bsize - (3 << 19)))
        descriptor = os.open(m / "x", os.O_WRONLY | os.O_TRUNC)
        os.write(descriptor, noise(1 << 20))
        with fails_with(errno.ENOSPC):
            failing(descriptor)
        (disk / "ballast").unlink()
        for each in [os.dup(descriptor), descriptor] if failing is os.fsync else []:
            with fails_with(errno.ENOSPC):
                os.close(each)
        assert (m / "x").read_bytes() == bytes(1 << 20)
        assert_unchanged(m, status=1)


@pytest.fixture
def bad_index(tmp_path, mount):
    """The last leaf of `x`'s chunk index is damaged."""
    path = tmp_path / "data.h5"
    with h5py.File(path, "w") as file:
        file["healthy"] = np.zeros(8, "u1")
        file.create_dataset("x", data=np.ones(40_000, "u1"), chunks=(100,), compression="gzip")
    damage(path, b"TREE\1\0", last=True)
    m = mount(path, "rw")
    m.source = path
    return m


def test_a_replacement_that_meets_damage_leaves_the_rest_and_earlier_changes(bad_index):
    pwrite(bad_index / "healthy", 0, b"\7")
    with fails_with(errno.EIO):
        (bad_index / "x").write_bytes(b"\2" * 40_000)
    with reopened(bad_index, status=1) as after:
        assert (after["x"][:1000] == 1).all()
        assert after["healthy"][0] == 7


def test_a_chunk_that_cannot_be_stored_is_reported_to_its_writer_and_by_name(bad_index):
    pwrite(bad_index / "healthy", 0, b"\7")
    with open(bad_index / "x", "r+b", 0) as stream:
        os.pwrite(stream.fileno(), b"\2" * 100, 39_900)
        with fails_with(errno.EIO):
            os.fsync(stream.fileno())
        with contextlib.suppress(OSError):
            stream.close()
    message = bad_index.unmount(1).stderr
    assert "/x" in message and "healthy" not in message
    with h5py.File(bad_index.source) as after:
        assert after["healthy"][0] == 7


def test_a_write_in_place_that_reaches_a_damaged_chunk_changes_no_other(file, mount, tmp_path):
    dataset = file.create_dataset("x", data=np.ones((3, 90), "u1"), chunks=(1, 90), fletcher32=True)
    offset = dataset.id.get_chunk_info(2).byte_offset
    file.close()
    pwrite(tmp_path / "data.h5", offset, b"damage")
    m = mount(tmp_path / "data.h5", "rw")
    with fails_with(errno.EIO):
        pwrite(m / "x", 50, b"\2" * 150)
    assert (m / "x@:2").read_bytes() == b"\1" * 180


def test_a_value_that_does_not_fit_keeps_the_others_of_its_write_out(file, mount):
    narrow = h5py.h5t.STD_U8LE.copy()
    narrow.set_precision(4)
    file.create_dataset("x", (3, 4), h5py.Datatype(narrow))[...] = 1
    m = writable(mount, file)
    with fails_with(errno.EINVAL):
        pwrite(m / "x", 2, bytes([2] * 8 + [200]))
    assert_unchanged(m)


@pytest.mark.parametrize(
    "command", ["touch bad/a", "mkdir bad/a", "ln -s x bad/a", "mv moved bad/a", "rm bad/*"]
)
def test_a_damaged_group_takes_no_change_to_a_healthy_one_along(tmp_path, mount, command):
    path = tmp_path / "data.h5"
    with h5py.File(path, "w", libver="latest") as file:
        file["healthy/x"], file["moved"] = np.zeros(8, "u1"), [1]
        file.update({f"bad/x{number}": [number] for number in range(12)})
    damage(path, b"FHDB", offset=12)
    m = mount(path, "rw")
    (m / "healthy/before").write_bytes(b"one")
    pwrite(m / "healthy/x", 0, b"\7")
    assert subprocess.run(["sh", "-c", command], cwd=m, capture_output=True).returncode != 0
    (m / "healthy/after").write_bytes(b"two")
    m.unmount()
    with h5py.File(path) as after:
        healthy = {name: data[()].tobytes() for name, data in after["healthy"].items()}
        assert healthy == {"before": b"one", "after": b"two", "x": b"\7" + bytes(7)}
        assert after["moved"][0] == 1


def test_a_rollback_spares_other_programs_open_files(file, mount):
    file["x"] = ramp(10)
    file["x"].attrs["kept"] = 1
    m = writable(mount, file)
    with open(m / "scratch", "w+b", 0) as scratch, open(m / "named", "w+b", 0) as named:
        os.unlink(m / "scratch")
        scratch.write(b"A" * 100_000), named.write(b"B" * 100_000)
        reopens = m.stats()["reopens"]
        # In the oldest format, this fails only inside libhdf5.
        with fails_with(errno.E2BIG):
            (m / "x.attrs/huge").write_text(str(list(range(20_000))).replace(" ", ""))
        assert m.stats()["reopens"] > reopens
        scratch.write(b"a"), named.write(b"b")
        assert os.pread(scratch.fileno(), 200_000, 0) == b"A" * 100_000 + b"a"
    with reopened(m, status=1) as after:
        assert after["named"][()].tobytes() == b"B" * 100_000 + b"b"
        assert (sorted(after), list(after["x"].attrs)) == (["named", "x"], ["kept"])


@pytest.mark.alone(reason="the source must be taken away before the next timed commit")
@pytest.mark.parametrize("pending", [False, True], ids=["idle", "pending"])
@pytest.mark.parametrize(
    "command",
    ["cp other.h5 data.h5", "cp twin.h5 data.h5", "mv other.h5 data.h5", "rm data.h5"],
)
def test_writing_stops_when_the_source_is_taken_away(tmp_path, mount, command, pending):
    for name, size, value in [("data", 1000, 0), ("twin", 1000, 1), ("other", 3000, 2)]:
        with h5py.File(tmp_path / f"{name}.h5", "w") as file:
            file["x"] = np.full(size, value, "u1")
    m = mount(tmp_path / "data.h5", "rw")
    if pending:
        pwrite(m / "x", 0, b"\7")
    shell(command, tmp_path)
    left = (tmp_path / "data.h5").read_bytes() if (tmp_path / "data.h5").exists() else None
    with fails_with(errno.EROFS, errno.EIO):
        (m / "new").write_bytes(noise(50_000))
    wait_until(lambda: "another program has" in m.log())
    done = m.unmount(1 if pending else 0)
    assert not pending or "writing has stopped" in done.stderr
    assert left is None or (tmp_path / "data.h5").read_bytes() == left


def test_writing_follows_a_source_that_is_renamed(file, mount, tmp_path):
    file["x"] = np.zeros(8, "u1")
    m = writable(mount, file)
    shutil.copy(m.source.rename(tmp_path / "moved.h5"), m.source)
    # This is rolled back, after which the file is opened anew.
    with fails_with(errno.E2BIG):
        (m / "x.attrs/huge").write_text(str(list(range(20_000))).replace(" ", ""))
    pwrite(m / "x", 0, b"\7")
    assert_unchanged(m, status=1)
    with h5py.File(tmp_path / "moved.h5") as moved:
        assert moved["x"][0] == 7


@pytest.mark.parametrize("truncate", [0, os.O_TRUNC], ids=["in-place", "replacing"])
@pytest.mark.parametrize(
    ("flag", "options"), [(os.O_SYNC, []), (os.O_DSYNC, []), (0, ["sync"])], ids=str
)
def test_a_synchronous_write_is_on_the_disk_when_it_returns(file, mount, flag, options, truncate):
    file.create_dataset("x", data=np.zeros(8, "u1"), chunks=(100,), maxshape=(None,))
    m = writable(mount, file, *options)
    descriptor = os.open(m / "x", os.O_WRONLY | flag | truncate)
    os.write(descriptor, b"\1" * 8)
    kill(m)
    with contextlib.suppress(OSError):
        os.close(descriptor)
    with h5py.File(m.source) as after:
        assert after["x"][...].all()


@pytest.mark.parametrize("option", ["sync", "dirsync"])
def test_a_synchronous_mount_commits_new_names(file, mount, option):
    m = writable(mount, file, option)
    (m / "made").mkdir()
    os.rename(m / "made", m / "moved")
    kill(m)
    assert list(snapshot(m.source)) == ["/", "moved"]


@pytest.mark.parametrize(
    "command",
    ["cp -a $other/a a && mv a b", "rsync -IX $other/a b", "cp -a $other/a b.tmp; mv b.tmp b"],
)
def test_a_dataset_moved_over_another_has_its_own_attributes(file, mount, tmp_path, command):
    with h5py.File(tmp_path / "other.h5", "w") as other:
        other.create_dataset("a", data=ramp(4) + 1).attrs["units"] = "m"
    file.create_dataset("b", data=ramp(4)).attrs.update(units="ft", obsolete=1)
    m = writable(mount, file)
    shell(f"other={mount(tmp_path / 'other.h5')}; {command}", m)
    assert_holds(m / "b", ramp(4) + 1)
    assert xattr(m / "b", "units") == "m"
    with reopened(m) as after:
        assert (list(after), dict(after["b"].attrs)) == (["b"], {"units": "m"})


def test_unmount_names_every_replacement_that_was_dropped(file, mount):
    file["first"], file["second"], file["third"] = ramp(10), ramp(10), ramp(10)
    m = writable(mount, file)
    shell("printf x > first; printf y > third; true", m)
    message = m.unmount(1).stderr
    assert "/first" in message and "/third" in message and "second" not in message


def test_unmount_names_every_change_that_a_full_disk_kept_out(tmp_path, mount):
    with small_disk(tmp_path, "1M") as disk:
        with h5py.File(disk / "data.h5", "w") as file:
            file["x"], file["y"], file["z"] = ramp(10), ramp(10), ramp(10)
        m = writable(mount, disk / "data.h5")
        with fails_with(errno.ENOSPC):
            (disk / "ballast").write_bytes(bytes(1 << 20))
        pwrite(m / "x", 0, b"\7")
        set_xattr(m / "y", "note", "lost")
        message = m.unmount(1).stderr
        assert "/x" in message and "/y" in message and "/z" not in message
        assert snapshot(m.source) == m.before


@pytest.mark.alone(reason="the reader must get its turn during the replacement")
def test_readers_of_other_objects_go_on_during_a_large_replacement(file, mount, tmp_path):
    """They are counted, not timed: under one lock, none would finish while it is applied."""
    file.create_dataset("big", (48, 1 << 20), "u1", chunks=(1, 1 << 20), compression="gzip")
    file["small"] = ramp(10)
    m = writable(mount, file)
    script = """
import os, sys, numpy as np
descriptor = os.open(sys.argv[1], os.O_WRONLY | os.O_TRUNC)
os.write(descriptor, np.random.default_rng(0).integers(0, 16, 48 << 20, "u1"))
print(flush=True)
os.close(descriptor)
os._exit(0)
"""
    with subprocess.Popen([sys.executable, "-c", script, m / "big"], stdout=subprocess.PIPE) as big:
        big.stdout.readline()
        size, reads = m.source.stat().st_size, 0
        wait_until(lambda: m.source.stat().st_size > size)
        while big.poll() is None and m.source.stat().st_size < 20 << 20:
            assert_holds(m / "small", ramp(10))
            assert sorted(os.listdir(m)) == ["big", "small"]
            reads += 1
    assert big.returncode == 0
    assert reads > 1
