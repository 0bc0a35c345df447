"""mount(8), fstab and other users, in a private mount namespace that leaves the machine alone."""

import os
import subprocess

import h5py
import pytest

from support import assert_refused

OWNER, STRANGER = 65534, 65533

# Gives the namespace a FUSE device that all may open, h5fs on the default PATH, and a folder to
# work in. It lasts until `cat` meets the end of its input.
SET_UP = f"""
set -e
mount -t tmpfs tmpfs /usr/local/sbin -o mode=755
touch /usr/local/sbin/h5fs
mount --bind "$1" /usr/local/sbin/h5fs
mount -t tmpfs tmpfs /run -o mode=755,dev
mknod -m 666 /run/fuse c 10 229
mount --bind /run/fuse /dev/fuse
install -m 644 /dev/null /run/fuse.conf
mount --bind /run/fuse.conf /etc/fuse.conf
install -d -o {OWNER} /run/work /run/work/mnt
install -m 644 "$2" /run/work/sample.h5
echo ready
exec cat
"""


class Namespace:
    def __init__(self, pid):
        self.pid = pid

    def attempt(self, script, user=0):
        enter = ["nsenter", f"--target={self.pid}", "--mount"]
        become = ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"]
        return subprocess.run(
            [*enter, *become, "sh", "-ec", f"cd /run/work; {script}"],
            env={"PATH": "/usr/local/sbin:/usr/sbin:/usr/bin:/sbin:/bin"},
            capture_output=True,
            text=True,
        )

    def run(self, script, user=0):
        done = self.attempt(script, user)
        assert done.returncode == 0, done.stderr
        return done.stdout


@pytest.fixture
def system(fuse, binary, sample):
    if os.geteuid() != 0 or subprocess.run(["unshare", "--mount", "true"]).returncode != 0:
        pytest.skip("only root can make a mount namespace with other users in it")
    with h5py.File(sample, "r+") as file, h5py.File(sample.with_name("far.h5"), "w") as far:
        far["x"] = "far"
        file["far"] = h5py.ExternalLink(far.filename, "/x")
    command = ["unshare", "--mount", "--propagation=private", "sh", "-c", SET_UP, "sh"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*command, binary, sample], **pipes) as holder:
        assert holder.stdout.readline() == b"ready\n"
        namespace = Namespace(holder.pid)
        yield namespace
        namespace.attempt("umount --force --lazy /run/work/mnt")


def test_mount_knows_the_type(system):
    system.run("mount -t fuse.h5fs -o ro,cache=8M /run/work/sample.h5 mnt")
    assert system.run("cat mnt/greeting") == "hello"
    assert system.run("findmnt -no FSTYPE,SOURCE mnt").split() == [
        "fuse.h5fs",
        "/run/work/sample.h5",
    ]
    system.run("umount mnt")


def test_an_fstab_line_works(system):
    options = "ro,noauto,nofail,_netdev,noatime,nosuid,nodev,x-systemd.automount,root=/group"
    system.run(f"echo /run/work/sample.h5 /run/work/mnt fuse.h5fs {options} 0 0 >fstab")
    assert system.run("mount -T fstab /run/work/mnt; ls mnt") == "numbers\n"


def test_an_ordinary_user_mounts_and_nobody_else_gets_in(system):
    assert system.run("h5fs sample.h5 mnt; cat mnt/greeting", OWNER) == "hello"
    assert system.run("stat -c %u mnt/greeting", OWNER) == f"{OWNER}\n"
    assert "Permission denied" in system.attempt("cat mnt/greeting", STRANGER).stderr
    assert system.run("h5fs unmount mnt; ls mnt", OWNER) == ""


def test_an_ordinary_users_crash_leaves_no_dead_mount(system):
    system.run("h5fs sample.h5 mnt; kill -KILL $(jq .pid mnt/.h5fs/stats)", OWNER)
    system.run("timeout 10 sh -c 'while grep -q /run/work/mnt /proc/mounts; do sleep 0.05; done'")
    assert system.run("ls mnt", OWNER) == ""


def test_allow_other_lets_others_in(system):
    system.run("echo user_allow_other >/run/fuse.conf")
    system.run("h5fs -o allow_other sample.h5 mnt", OWNER)
    assert system.run("cat mnt/greeting", STRANGER) == "hello"


def test_allow_other_without_the_systems_consent_says_what_is_missing(system):
    assert_refused(system.attempt("h5fs -o allow_other sample.h5 mnt", OWNER), "user_allow_other")


def test_allow_other_enforces_modes(system):
    system.run(f"h5fs -o allow_other,uid={OWNER},umask=077 sample.h5 mnt")
    assert system.run("cat mnt/greeting", OWNER) == "hello"
    assert "Permission denied" in system.attempt("cat mnt/greeting", STRANGER).stderr


def test_allow_other_keeps_links_within_the_files_folder(system):
    assert system.run("h5fs sample.h5 mnt; cat mnt/far; h5fs unmount mnt") == "far"
    system.run("h5fs -o allow_other sample.h5 mnt; test -L mnt/far; test ! -e mnt/far")


def test_an_unreadable_file_is_refused(system):
    system.run("chmod 600 sample.h5")
    assert_refused(system.attempt("h5fs sample.h5 mnt", OWNER), "sample.h5", "permission denied")


def test_a_source_on_read_only_media_mounts_for_reading_only(system):
    system.run("mkdir disc; cp sample.h5 disc; mount --bind -o ro disc disc")
    assert_refused(system.attempt("h5fs -o rw disc/sample.h5 mnt"), "sample.h5", "read-only")
    assert system.run("h5fs -o lock disc/sample.h5 mnt; cat mnt/greeting") == "hello"
