"""File systems without locks or with mandatory ones, automounters, old kernels and FUSE 2."""

import errno
import fcntl
import os
import shutil
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest

from harness import family
from support import assert_refused, fails_with, is_mounted, run, xattr
from support.namespace import OWNER

NO_LOCKS = [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, 524]
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root mounts without a helper")


def assert_can_be_written(m, path):
    (m / "made").mkdir()
    (m / "group/numbers").write_bytes(bytes(80))
    m.unmount()
    with h5py.File(path) as file:
        assert "made" in file
        assert file["group/numbers"][()].tolist() == [0] * 10


@pytest.mark.parametrize("number", NO_LOCKS)
@pytest.mark.parametrize("setting", ["", "BEST_EFFORT", "FALSE"])
def test_a_file_system_without_locks_can_be_written(sample, mount, imitate, number, setting):
    m = mount(sample, "rw", env=imitate(FLOCK_ERRNO=number, HDF5_USE_FILE_LOCKING=setting))
    assert ("has no locks" in m.log()) == (setting != "FALSE")
    assert_can_be_written(m, sample)


def test_the_lock_option_does_without_where_there_are_none(sample, mount, imitate):
    m = mount(sample, "lock", env=imitate(FLOCK_ERRNO=errno.ENOSYS))
    assert (m / "greeting").read_text() == "hello"
    assert "has no locks" in m.log()


@pytest.mark.parametrize("option", ["rw", "lock"])
@pytest.mark.parametrize(
    ("number", "setting"), [(errno.ENOSYS, "TRUE"), (errno.ENOLCK, "1"), (errno.EIO, "")]
)
def test_a_lock_that_is_demanded_or_breaks_stops_the_mount(
    sample, point, h5fs, imitate, option, number, setting
):
    env = imitate(FLOCK_ERRNO=number, HDF5_USE_FILE_LOCKING=setting)
    done = h5fs("-o", option, sample, point, env=env)
    assert_refused(done, sample, "cannot lock", "HDF5_USE_FILE_LOCKING=FALSE")


@pytest.mark.parametrize("option", ["rw", "lock"])
@pytest.mark.parametrize("setting", ["FALSE", "0"])
def test_with_locking_off_locks_are_neither_heeded_nor_taken(sample, mount, option, setting):
    with sample.open("rb") as other:
        fcntl.flock(other, fcntl.LOCK_EX)
        m = mount(sample, option, env={"HDF5_USE_FILE_LOCKING": setting})
    with sample.open("rb") as other:
        fcntl.flock(other, fcntl.LOCK_EX | fcntl.LOCK_NB)
    assert (m / "greeting").read_text() == "hello"


@pytest.mark.parametrize("setting", ["BEST_EFFORT", "false", "no"])
def test_other_settings_heed_a_lock(sample, point, h5fs, setting):
    with sample.open("rb") as other:
        fcntl.flock(other, fcntl.LOCK_SH)
        done = h5fs("-o", "rw", sample, point, env={"HDF5_USE_FILE_LOCKING": setting})
    assert_refused(done, "locked by another")


def test_mandatory_locks_do_not_stop_writing(sample, mount, imitate):
    env = imitate(MANDATORY_LOCKS=1)
    m = mount(sample, "rw", env=env)
    strings = {name: str(value) for name, value in env.items()}
    probe = subprocess.run(["dd", f"if={sample}"], env=strings, capture_output=True, text=True)
    assert "Permission denied" in probe.stderr
    assert_can_be_written(m, sample)


@needs_root
def test_an_automounters_helper_mounts_before_it_leaves_the_process_group(sample, mount, imitate):
    m = mount(sample, env=imitate(AUTOFS_GROUP=os.getpgrp()))
    assert (m / "greeting").read_text() == "hello"
    supervisor = int(Path(f"/proc/{m.pid}/stat").read_text().rpartition(") ")[2].split()[1])
    assert os.getsid(0) not in [os.getsid(pid) for pid in family(supervisor)]


@needs_root
def test_root_mounts_on_a_kernel_without_the_subtype_option(sample, mount, imitate):
    m = mount(sample, "noexec", "sync", env=imitate(OLD_KERNEL=1))
    kind, options = run("findmnt", "-no", "FSTYPE,OPTIONS", m).split()
    assert kind == "fuse.h5fs"
    assert {"ro", "nosuid", "nodev", "noexec", "sync"} <= set(options.split(","))
    m.unmount()
    assert not is_mounted(m.path)


def test_an_ordinary_user_gets_by_with_the_helper_of_fuse_2(system):
    helper = shutil.which("fusermount3")
    system.run(f"mkdir bin; touch bin/fusermount; mount --bind {helper} bin/fusermount")
    h5fs = "PATH=/run/work/bin /usr/local/sbin/h5fs"
    assert system.run(f"{h5fs} sample.h5 mnt; cat mnt/greeting", OWNER) == "hello"
    assert system.run(f"{h5fs} unmount mnt; ls mnt", OWNER) == ""

    system.run("h5fs sample.h5 mnt; p=$(jq .pid mnt/.h5fs/stats); kill -STOP $p; echo $p >pid")
    system.run("p=$(cat pid); kill -KILL $(cut -d' ' -f4 /proc/$p/stat) $p")
    assert_refused(system.attempt(f"{h5fs} sample.h5 mnt"), "`fusermount -u`")


@pytest.mark.parametrize("access", ["ro", "rw"])
@pytest.mark.parametrize(
    ("number", "failing", "is_open"),
    [
        (errno.EIO, "data.h5", True),
        (errno.ESTALE, "linked.h5", True),
        (errno.ENOTCONN, "linked.h5", False),
    ],
)
def test_a_failing_disk_is_not_taken_for_damage(
    file, mount, imitate, tmp_path, access, number, failing, is_open
):
    with h5py.File(tmp_path / "linked.h5", "w", libver="latest") as linked:
        linked["first"] = "first"
        linked["padding"] = np.ones(100_000)
        linked["x"] = [10, 20]
        linked["x"].attrs.update(scale_factor=0.5, units="m")
    file["first"] = h5py.ExternalLink("linked.h5", "first")
    file["padding"] = np.ones(100_000)
    file["scan/y"] = [1, 2]
    file["scan/y"].attrs["signal"] = 1
    file["scan/x"] = h5py.ExternalLink("linked.h5", "x")
    file["scan"].attrs.update(NX_class="NXdata", x_indices=0)
    m = mount(file, access, env=imitate(FAILING_DISK=number))
    if is_open:
        assert (m / "first").read_text() == "first"
    (marker := tmp_path / f"{failing}.failing").touch()
    for view in ["scan.csv", "scan/x.decoded.json"]:
        with fails_with(errno.EIO):
            (m / view).read_bytes()
    marker.unlink()
    assert (m / "scan.csv").read_text() == "x,y\n5.0,1\n10.0,2\n"
    assert xattr(m / "scan/x", "units") == "m"
