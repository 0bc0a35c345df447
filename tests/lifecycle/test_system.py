"""mount(8), fstab and other users, in a private mount namespace that leaves the machine alone."""

from support import assert_refused
from support.namespace import OWNER, STRANGER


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
