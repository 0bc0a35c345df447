"""Plain files and the directories that a mount has made keep their modes and times."""

import os
import stat

import h5py
import pytest

from support import run
from support.editing import append, fsync, kill, shell

THEN = 1_234_567_890_123_456_789


def status(path):
    found = os.stat(path)
    return stat.S_IMODE(found.st_mode), found.st_mtime_ns


@pytest.fixture
def remount(mount, tmp_path):
    """Gives a writable mount of one file, after ending the one before."""
    mounts = []

    def again(option="create"):
        if mounts:
            mounts.pop().unmount()
        mounts.append(mount(tmp_path / "store.h5", option))
        return mounts[0]

    return again


def test_a_second_rsync_sends_nothing(remount, tmp_path):
    shell(
        """
        mkdir -p tree/private/deep; echo 'echo hi' > tree/run.sh; echo key > tree/private/key
        touch tree/empty; chmod 775 tree/run.sh; chmod 700 tree/private; chmod 400 tree/private/key
        touch -d '1969-07-20 20:17' tree/empty; touch -d 2001-01-01 tree/private/deep tree/private
        """,
        tmp_path,
    )
    run("rsync", "-a", tmp_path / "tree", remount())
    assert run("rsync", "-ai", tmp_path / "tree", remount("rw")) == ""
    m = remount("ro")
    for name in ["run.sh", "empty", "private", "private/key"]:
        assert status(m / "tree" / name) == status(tmp_path / "tree" / name)
    assert run("sh", "-c", m / "tree/run.sh") == "hi\n"
    with h5py.File(tmp_path / "store.h5") as file:
        assert not file["tree/run.sh"].attrs and not file["tree/private"].attrs


def test_make_rebuilds_what_is_older_than_its_source_and_nothing_else(remount):
    shell(r"printf 'out: in\n\tcat in >> out\n' > Makefile; echo 1 > in; make", remount())
    shell("make; echo 2 > in", remount("rw"))
    shell("make", remount("rw"))
    m = remount("rw")
    shell("make", m)
    assert (m / "out").read_text() == "1\n2\n"


@pytest.mark.parametrize(
    ("command", "moves"),
    [
        ("echo more >> g/f", True),
        ("truncate -s 1 g/f", True),
        ("printf X | dd of=g/f@1 conv=notrunc", True),
        ("touch g/f", True),
        ("chmod 640 g/f; ln g/f link; setfattr -n user.a -v 1 g/f; cat g/f", False),
    ],
)
def test_the_time_follows_the_content(remount, command, moves):
    m = remount()
    shell("mkdir g; umask 027; echo text > g/f", m)
    os.utime(m / "g/f", ns=(THEN, THEN))
    m = remount("rw")
    shell(command, m)
    seen = status(m / "g/f")
    assert (seen[0], seen[1] > THEN) == (0o640, moves)
    assert status(remount("ro") / "g/f") == seen


def test_a_directorys_time_follows_its_names(remount):
    m = remount()
    shell("mkdir a b; touch a/f; touch -d @0 a b", m)
    shell("rm a/f", remount("rw"))
    m = remount("ro")
    assert (status(m / "a")[1] > THEN, status(m / "b")[1]) == (True, 0)


def test_a_new_directory_keeps_its_time_while_others_change(remount):
    shell("mkdir a", remount())
    made = status(remount("ro") / "a")
    shell("mkdir b", remount("rw"))
    assert status(remount("ro") / "a") == made


def test_a_time_is_committed_with_the_content(mount, tmp_path):
    m = mount(tmp_path / "store.h5", "create")
    (m / "f").write_text("old")
    os.utime(m / "f", ns=(THEN, THEN)), fsync(m / "f")
    append(m / "f", b"er"), fsync(m / "f")
    seen = status(m / "f")
    kill(m)
    assert status(mount(tmp_path / "store.h5") / "f") == seen


@pytest.mark.parametrize("size", [3, 5])
def test_a_file_that_another_program_has_changed_gets_the_time_of_that(
    remount, tmp_path, mount, size
):
    m = remount()
    (m / "f").write_text("old")
    os.utime(m / "f", ns=(THEN, THEN))
    m.unmount()
    with h5py.File(tmp_path / "store.h5", "r+") as file:
        file["f"].resize((size,))
        file["f"][:3] = list(b"new")
    assert (
        status(mount(tmp_path / "store.h5") / "f")[1] == os.stat(tmp_path / "store.h5").st_mtime_ns
    )


def test_repack_keeps_modes_and_times(remount, tmp_path, h5fs, mount):
    m = remount()
    shell("echo text > f; chmod 700 f", m)
    seen = status(m / "f")
    m.unmount()
    assert h5fs("repack", tmp_path / "store.h5").returncode == 0
    assert status(mount(tmp_path / "store.h5") / "f") == seen
