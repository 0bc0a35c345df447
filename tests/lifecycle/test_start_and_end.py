"""How a mount starts and ends, and where it may be placed."""

import os
import signal
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest

from support import assert_refused, is_mounted, is_running, run, wait_until
from support.arrays import assert_holds, ramp


@pytest.fixture
def foreground(fuse, binary, sample, point):
    with subprocess.Popen([binary, "-f", sample, point], stderr=subprocess.PIPE) as process:
        try:
            wait_until(lambda: is_mounted(point))
            assert (point / "greeting").read_text() == "hello"
            assert process.poll() is None
            yield process
        finally:
            subprocess.run(["fusermount3", "-uzq", point], check=False)
            process.kill()


def supervisor_of(pid, binary):
    parent = int(Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()[1])
    assert Path(f"/proc/{parent}/exe").samefile(binary)
    return parent


def test_unmount_ends_the_mount_and_its_processes(sample, mount, binary):
    m = mount(sample)
    supervisor = supervisor_of(m.pid, binary)
    m.unmount()
    assert not is_mounted(m.path)
    wait_until(lambda: not is_running(m.pid) and not is_running(supervisor))


@pytest.mark.parametrize("command", [["fusermount3", "-u"], ["umount"]], ids=str)
def test_the_system_tools_end_a_mount_cleanly(foreground, point, command):
    run(*command, point)
    assert foreground.wait() == 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_foreground_mount_cleanly(foreground, point, number):
    foreground.send_signal(number)
    assert foreground.wait() == 0
    assert not is_mounted(point)


def test_sigterm_ends_a_background_mount_that_is_in_use(sample, mount):
    m = mount(sample)
    with (m / "greeting").open():
        os.kill(m.pid, signal.SIGTERM)
        wait_until(lambda: not is_mounted(m.path))
    wait_until(lambda: not is_running(m.pid))


@pytest.mark.parametrize("number", [signal.SIGABRT, signal.SIGKILL])
def test_a_crash_is_logged_and_leaves_no_dead_mount(sample, mount, tmp_path, number):
    log = tmp_path / "h5fs.log"
    m = mount(sample, f"log={log}")
    os.kill(m.pid, number)
    wait_until(lambda: not is_mounted(m.path))
    assert os.listdir(m) == []
    wait_until(lambda: number.name in log.read_text() or f"signal {number:d}" in log.read_text())


def test_a_stale_mount_point_gets_advice_that_works(sample, mount, h5fs, binary, point):
    m = mount(sample, at=point)
    # Left running, the server would unmount as soon as its supervisor died.
    os.kill(m.pid, signal.SIGSTOP)
    for pid in (supervisor_of(m.pid, binary), m.pid):
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda pid=pid: not is_running(pid))
    assert_refused(h5fs(sample, point), point, "h5fs unmount|fusermount3 -u")
    h5fs("unmount", point)
    assert (mount(sample, at=point) / "greeting").read_text() == "hello"


def test_a_mount_point_in_use_is_not_mounted_over(sample, mount, h5fs, point):
    m = mount(sample, at=point)
    assert_refused(h5fs(sample, point), point, "unmount")
    assert m.stats()["pid"] == m.pid


def test_a_busy_mount_stays_up_and_says_why(sample, mount, h5fs):
    m = mount(sample)
    with (m / "greeting").open() as stream:
        assert_refused(h5fs("unmount", m), m.path, "busy|in use")
        assert stream.read() == "hello"
    m.unmount()


def test_unmounting_a_plain_folder_is_refused(h5fs, point):
    assert_refused(h5fs("unmount", point), point, "not .*mount")


@pytest.mark.parametrize("name", ["a b", "a,b", "a\\b", "100%", "%d", "caf\udce9", "-x"], ids=ascii)
def test_awkward_relative_paths_work(fuse, h5fs, sample, tmp_path, name):
    sample.rename(tmp_path / f"{name}.h5")
    (tmp_path / name).mkdir()
    done = h5fs("--", f"{name}.h5", f"{name}/", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert (tmp_path / name / "greeting").read_text() == "hello"
    assert h5fs("unmount", "--", f"{name}/", cwd=tmp_path).returncode == 0
    assert not is_mounted(tmp_path / name)


def test_both_paths_may_be_symlinks(fuse, h5fs, sample, point, tmp_path):
    (tmp_path / "to-file").symlink_to(sample)
    (tmp_path / "to-folder").symlink_to(point)
    assert h5fs(tmp_path / "to-file", tmp_path / "to-folder").returncode == 0
    assert (point / "greeting").read_text() == "hello"
    assert h5fs("unmount", tmp_path / "to-folder").returncode == 0
    assert not is_mounted(point)


@pytest.mark.parametrize("place", ["mnt/sample.h5", "mnt/below/sample.h5"])
def test_mounting_over_the_sources_own_folder_is_refused(h5fs, sample, point, place):
    (point / "below").mkdir()
    source = sample.rename(point.parent / place)
    assert_refused(h5fs(source, point), point, "hide|inside|contains|holds|cover")
    assert not is_mounted(point)


def test_the_source_may_be_on_another_fuse_mount(file, mount, tmp_path):
    file.create_dataset("x", data=ramp(50, 50), chunks=(7, 7), compression="gzip")
    file.close()
    with h5py.File(tmp_path / "outer.h5", "w") as outer:
        outer["inner.h5"] = np.fromfile(tmp_path / "data.h5", "u1")
        inner = mount(outer) / "inner.h5"
    assert_holds(mount(inner) / "x", ramp(50, 50))
