"""`h5fs shell`, mount points that h5fs makes, and machines where FUSE is missing or forbidden."""

import os
import signal
import subprocess
from pathlib import Path

import h5py
import pytest

from support import assert_refused, is_mounted, wait_until
from support.namespace import OWNER
from support.terminal import read_until, terminal

pytestmark = pytest.mark.usefixtures("fuse")

HIDE_HELPERS = """
for name in fusermount3 fusermount; do
    path=$(command -v $name) && mount --bind /dev/null "$(readlink -f "$path")"
done; true
"""


def test_a_command_runs_in_a_mount_that_ends_with_it(h5fs, sample, tmp_path):
    script = 'cat greeting; echo; pwd; cp group/numbers.npy "$H5FS_ORIGIN"'
    done = h5fs("shell", "sample.h5", "--", "sh", "-c", script, cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    greeting, point = done.stdout.splitlines()
    assert greeting == "hello"
    assert (tmp_path / "numbers.npy").exists()
    assert not Path(point).exists()


@pytest.mark.parametrize(
    ("command", "status"),
    [
        (["sh", "-c", "exit 7"], 7),
        (["sh", "-c", "kill -9 $$"], 137),
        (["no-such-program"], 127),
        (["/dev/null"], 126),
    ],
)
def test_the_status_is_passed_on(h5fs, sample, command, status):
    assert h5fs("shell", sample, "--", *command).returncode == status


def test_the_users_shell_starts_inside_with_their_environment(h5fs, sample):
    env = {"SHELL": "/bin/sh", "HDF5_USE_FILE_LOCKING": "FALSE"}
    script = 'ls; echo "$HDF5_USE_FILE_LOCKING ${HDF5_EXTFILE_PREFIX-unset}"'
    assert h5fs("shell", sample / "group", input=script, env=env).stdout == "numbers\nFALSE unset\n"


def test_changes_are_on_disk_when_it_returns_though_a_job_stays_behind(h5fs, sample, tmp_path):
    os.mkfifo(tmp_path / "gate")
    script = f"printf new >made; cat '{tmp_path}/gate' >/dev/null 2>&1 &"
    try:
        done = h5fs("shell", "-o", "rw", sample, "--", "sh", "-c", script)
    finally:
        (tmp_path / "gate").write_text("")
    assert done.returncode == 0, done.stderr
    with h5py.File(sample, "r+") as file:
        assert file["made"][()].tobytes() == b"new"


def test_a_lost_mount_fails_a_command_that_succeeded(h5fs, sample):
    script = "kill -9 $(jq .pid .h5fs/stats); while ls >/dev/null 2>&1; do sleep 0.01; done"
    assert_refused(h5fs("shell", "-o", "rw", sample, "--", "sh", "-c", script), sample)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_no_mount(binary, sample, number):
    command = [binary, "shell", sample, "--", "sh", "-c", "pwd; exec cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        point = Path(process.stdout.readline().decode().strip())
        process.send_signal(number)
        assert process.wait() == (128 + number if number == signal.SIGTERM else -number)
        wait_until(lambda: not os.path.lexists(point), 60)


def test_ctrl_c_is_the_commands_alone(binary, sample):
    script = "trap 'cat greeting; exit 3' INT; echo ready; while :; do sleep 0.05; done"
    command = ["env", "--default-signal=INT", binary, "shell", sample, "--", "sh", "-c", script]
    with terminal(*command) as (process, screen):
        read_until(screen, "ready")
        os.write(screen, b"\x03")
        assert "hello" in read_until(screen)
        assert process.wait() == 3


def test_a_file_that_cannot_be_mounted_runs_nothing(h5fs, tmp_path):
    done = h5fs("shell", tmp_path / "absent.h5", "--", "echo", "ran", env={"TMPDIR": tmp_path})
    assert_refused(done, "absent.h5", "no such")
    assert (done.stdout, os.listdir(tmp_path)) == ("", [])


def test_an_ordinary_user_gets_a_shell(system):
    assert system.run("h5fs shell sample.h5 -- cat greeting", OWNER) == "hello"


def test_without_a_helper_a_user_namespace_serves(system):
    system.run(HIDE_HELPERS)
    assert_refused(system.attempt("h5fs sample.h5 mnt", OWNER), "missing: fusermount3", "h5fs cat")
    if system.attempt("unshare --user --map-current-user --mount true", OWNER).returncode:
        pytest.skip("this machine allows no user namespaces")
    system.run(f"chown {OWNER}:{OWNER} sample.h5")
    script = "sh -c 'id -u; grep CapEff /proc/self/status; mkdir made'"
    shown = system.run(f"h5fs shell -o rw sample.h5 -- {script}", OWNER)
    assert shown.split() == [str(OWNER), "CapEff:", "0" * 16]
    assert "made" in system.run("h5fs ls sample.h5")
    system.run("chmod 444 sample.h5")
    assert_refused(system.attempt("h5fs shell -o rw sample.h5 -- true", OWNER), "permission denied")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (
            "mount -t tmpfs tmpfs /dev; mknod -m 666 /dev/null c 1 3",
            "missing: there is no /dev/fuse",
        ),
        ("chmod 600 /run/fuse", "forbidden: you may not open /dev/fuse"),
    ],
)
def test_without_fuse_the_cause_is_named_and_cat_works(system, change, cause):
    system.run(change)
    for words in ("sample.h5 new", "shell sample.h5 -- true"):
        assert_refused(system.attempt(f"h5fs {words}", OWNER), cause, "h5fs cat sample.h5/")
    assert system.run("test ! -e new; h5fs cat sample.h5/greeting", OWNER) == "hello"


@pytest.mark.parametrize("command", [[], ["mount"]], ids=str)
def test_an_absent_mount_point_is_made_and_removed(h5fs, sample, tmp_path, command):
    assert h5fs(*command, "sample.h5", "new/", cwd=tmp_path).returncode == 0
    assert (tmp_path / "new/greeting").read_text() == "hello"
    assert h5fs("unmount", tmp_path / "new").returncode == 0
    assert os.listdir(tmp_path) == ["sample.h5"]


def test_a_mount_point_that_was_there_stays(sample, mount, point):
    mount(sample, at=point).unmount()
    assert point.is_dir()


def test_a_made_mount_point_goes_after_a_failure_or_a_crash(h5fs, sample, mount, tmp_path):
    assert_refused(h5fs(tmp_path / "absent.h5", tmp_path / "new"), "absent.h5")
    assert os.listdir(tmp_path) == ["sample.h5"]
    os.kill(mount(sample, at=tmp_path / "new").pid, signal.SIGKILL)
    wait_until(lambda: os.listdir(tmp_path) == ["sample.h5"], 60)


def test_force_ends_a_busy_mount_and_keeps_what_was_written(h5fs, sample, mount):
    m = mount(sample, "rw")
    (m / "made").mkdir()
    held = os.open(m / "greeting", os.O_RDONLY)
    try:
        assert_refused(h5fs("unmount", m), "busy", "--force")
        assert h5fs("unmount", "--force", m).returncode == 0
        assert not is_mounted(m.path)
    finally:
        os.close(held)
    with h5py.File(sample) as file:
        assert "made" in file
