"""`h5fs repack` replaces a file whole or not at all, and leaves nothing beside it."""

import contextlib
import os
import pty
import resource
import signal
import struct
import subprocess
import time
from pathlib import Path

import h5py
import numpy as np
import pytest

from support import assert_refused, is_running, run, wait_until

# A plugin whose decoder creates the file $REACHED, and then crashes or waits until that is removed.
PLUGIN = """
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>
static size_t filter(unsigned flags, size_t count, const unsigned *values, size_t length) {
    if (!getenv("REACHED")) abort();
    close(creat(getenv("REACHED"), 0600));
    while (access(getenv("REACHED"), F_OK) == 0) usleep(10000);
    return length;
}
static const struct { int version, id; unsigned encodes, decodes; const void *rest[4]; } class =
    {1, 45678, 1, 1, {"gate", 0, 0, filter}};
int H5PLget_plugin_type(void) { return 0; }
const void *H5PLget_plugin_info(void) { return &class; }
"""
# Stands for a file system such as NFS, which has no files without a name.
NO_UNNAMED_FILES = """
#define _GNU_SOURCE
#include <errno.h>
#include <sys/syscall.h>
#include <linux/fcntl.h>
long syscall(long, ...);
int open64(const char *path, int flags, unsigned mode) {
    if ((flags & O_TMPFILE) == O_TMPFILE) return errno = EOPNOTSUPP, -1;
    return syscall(SYS_openat, AT_FDCWD, path, flags, mode);
}
"""


def build(folder, source):
    run("cc", "-shared", "-fPIC", "-o", folder / "libtest.so", "-xc", "-", input=source)
    return folder / "libtest.so"


@pytest.fixture(scope="module")
def plugin(tmp_path_factory):
    return {"HDF5_PLUGIN_PATH": str(build(tmp_path_factory.mktemp("plugin"), PLUGIN).parent)}


@pytest.fixture(scope="module", params=["local", "like NFS"])
def disk(request, tmp_path_factory):
    if request.param == "local":
        return {}
    return {"LD_PRELOAD": str(build(tmp_path_factory.mktemp("nfs"), NO_UNNAMED_FILES))}


@pytest.fixture
def path(tmp_path):
    """A file alone in its folder. Decoding its dataset `gated` takes the plugin."""
    (tmp_path / "folder").mkdir()
    with h5py.File(tmp_path / "folder/data.h5", "w") as file:
        file["kept"] = np.arange(100_000)
        file["scalar"] = 1
        storage = {"chunks": (4,), "compression": 45678, "allow_unknown_filter": True}
        file.create_dataset("gated", (4,), "u1", **storage).id.write_direct_chunk((0,), b"gate")
    return tmp_path / "folder/data.h5"


@contextlib.contextmanager
def unchanged(folder):
    def contents():
        return {file.name: file.read_bytes() for file in folder.iterdir()}

    before = contents()
    yield
    assert contents() == before


@pytest.fixture
def halfway(binary, path, plugin, tmp_path):
    """`with halfway() as process` holds a repack among its values until the block ends."""

    @contextlib.contextmanager
    def start(*more, env=None, stderr=subprocess.PIPE):
        reached = tmp_path / "reached"
        with subprocess.Popen(
            [binary, "repack", "--filters", "gzip", path, *more],
            env={**os.environ, **plugin, **(env or {}), "REACHED": str(reached)},
            stderr=stderr,
            text=True,
            start_new_session=True,
            # A shell starts its background jobs with this signal ignored.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process:
            try:
                wait_until(reached.exists, 60)
                yield process
            finally:
                reached.unlink(missing_ok=True)
            process.message = process.communicate()[1]

    return start


def test_the_file_is_replaced_with_its_mode_owner_and_xattrs(h5fs, path, disk, tmp_path):
    path.chmod(0o640)
    if os.geteuid() == 0:
        os.chown(path, 65534, 65533)
    with contextlib.suppress(OSError):
        os.setxattr(path, "user.origin", b"beamline")
    before, names = path.stat(), os.listxattr(path)
    (tmp_path / "link.h5").symlink_to(path)
    assert h5fs("repack", tmp_path / "link.h5", env=disk).returncode == 0
    after = path.stat()
    assert after.st_ino != before.st_ino and (tmp_path / "link.h5").is_symlink()
    assert (after.st_mode, after.st_uid, after.st_gid) == (
        before.st_mode,
        before.st_uid,
        before.st_gid,
    )
    assert (os.listxattr(path), os.listdir(path.parent)) == (names, ["data.h5"])


def test_out_is_overwritten_only_on_request(h5fs, path, disk):
    out = path.with_name("out.h5")
    path.chmod(0o600)
    assert h5fs("repack", path, out, env=disk).returncode == 0
    assert out.stat().st_mode & 0o777 == 0o600
    out.write_text("precious")
    with unchanged(path.parent):
        assert_refused(h5fs("repack", path, out, env=disk), out, "--replace")
    assert h5fs("repack", "--replace", path, out, env=disk).returncode == 0
    assert h5py.is_hdf5(out)
    assert h5fs("repack", path, path, env=disk).returncode == 0
    assert sorted(os.listdir(path.parent)) == ["data.h5", "out.h5"]


@pytest.mark.parametrize(
    ("flags", "status", "mention"),
    [
        (["--filters", "zip"], 2, "not a filter"),
        (["--chunks", "kept"], 2, "entry/data=1,512,512"),
        (["--chunks", "kept=0"], 2, "at least 1"),
        (["-o", "salvage"], 2, "whole, sound file"),
        (["--chunks", "typo=4"], 1, "typo"),
        (["--chunks", "/=4"], 1, "not a dataset"),
        (["--chunks", "scalar=1"], 1, "no axes"),
        (["--chunks", "kept=4,4"], 1, "each axis"),
        (["--chunks", "kept=100001"], 1, "at most 100000"),
        (["--chunks", "kept=4", "--chunks", "/kept=5"], 1, "two shapes"),
        (["--filters", "gzip"], 1, "/gated.*missing"),
    ],
)
def test_bad_arguments_change_nothing(h5fs, path, flags, status, mention):
    with unchanged(path.parent):
        assert_refused(h5fs("repack", *flags, path), mention, status=status)


def test_bad_files_change_nothing(h5fs, path, disk):
    whole = path.read_bytes()
    with h5py.File(path) as file:
        header = h5py.h5o.get_info(file["scalar"].id).addr
    for content, mention in [
        (b"text", "not an HDF5 file"),
        (whole[:-1000], "truncated"),
        (whole[:8] + b"\xff" + whole[9:], "h5fs recover"),
        (whole[:header] + bytes(40) + whole[header + 40 :], "scalar"),
    ]:
        path.write_bytes(content)
        with unchanged(path.parent):
            assert_refused(h5fs("repack", path, env=disk), path, mention)
    assert_refused(h5fs("repack", path.parent), "directory")
    assert_refused(h5fs("repack", path, "http://127.0.0.1/out.h5"), "only be read", status=2)
    assert_refused(h5fs("repack", path.with_name("absent.h5")), "No such file")


def test_a_crash_in_libhdf5_is_a_refusal(h5fs, path, plugin):
    with unchanged(path.parent):
        assert_refused(h5fs("repack", "--filters", "gzip", path, env=plugin), "/gated", "crashed")


def test_a_file_in_use_is_refused(h5fs, path):
    for mode, locking in ("r", True), ("r+", True), ("r+", False):
        with h5py.File(path, mode, locking=locking), unchanged(path.parent):
            assert_refused(h5fs("repack", path), "in use")
    os.link(path, path.with_name("twin.h5"))
    with unchanged(path.parent):
        assert_refused(h5fs("repack", path), "2 hard links")


def test_a_read_only_mount_moves_on_to_the_new_file(h5fs, mount, path):
    mounted = mount(path)
    before = (mounted / "kept").read_bytes()
    assert h5fs("repack", "--chunks", "kept=999", path).returncode == 0
    wait_until(lambda: "999" in (mounted / "kept.info").read_text())
    assert (mounted / "kept").read_bytes() == before


def test_a_writable_mount_keeps_its_file(h5fs, mount, path):
    mount(path, "rw")
    assert_refused(h5fs("repack", path), "in use")
    assert_refused(h5fs("repack", path, path.with_name("out.h5")), "locked")


@pytest.mark.parametrize("limit", [100, 3000, 400_000])
def test_a_full_disk_changes_nothing(h5fs, path, disk, limit):
    def shrink():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    with unchanged(path.parent):
        assert_refused(h5fs("repack", path, env=disk, preexec_fn=shrink), "cannot write the copy")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_changes_nothing(halfway, path, disk, number):
    with unchanged(path.parent), halfway(env=disk) as process:
        children = Path(f"/proc/{process.pid}/task").glob("*/children")
        children = [int(pid) for task in children for pid in contents(task).split()]
        assert len(os.listdir(path.parent)) == (2 if disk else 1)
        os.killpg(process.pid, number)
        assert process.wait() == -number
        wait_until(lambda: not any(map(is_running, children)), 60)


def contents(path):
    """A thread may end while its file in /proc is read."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return path.read_text()
    return ""


def test_others_are_kept_out_and_their_changes_are_not_lost(halfway, path):
    with halfway() as process:
        with pytest.raises(OSError, match="lock"):
            h5py.File(path, "r+", locking=True)
        with h5py.File(path, "r+", locking=False) as file:
            file["late"] = 1
    assert process.returncode == 1 and "changed" in process.message
    with h5py.File(path) as file:
        assert file["late"][()] == 1


def test_a_copy_to_another_name_makes_no_writer_fail(halfway, path):
    with halfway(path.with_name("out.h5")) as process, h5py.File(path, "r+", locking=True) as file:
        file["late"] = 1
    assert process.returncode == 1 and "changed" in process.message
    assert not path.with_name("out.h5").exists()


def test_a_terminal_shows_progress(halfway):
    screen, terminal = pty.openpty()
    with halfway(env={"TERM": "xterm"}, stderr=terminal) as process:
        # The bar appears only once the work has taken half a second.
        time.sleep(0.6)
    os.set_blocking(screen, False)
    shown = bytearray()

    def has_all():
        with contextlib.suppress(BlockingIOError):
            shown.extend(os.read(screen, 1 << 16))
        return b", from " in shown

    wait_until(has_all)
    assert process.returncode == 0 and b" left" in shown
    os.close(screen)
    os.close(terminal)


def test_a_damaged_index_that_hides_a_chunk_stops_the_copy(h5fs, tmp_path):
    with h5py.File(path := tmp_path / "hidden.h5", "w") as file:
        file.create_dataset("x", data=np.ones(8, "u1"), chunks=(4,))
    # A key of the B-tree: the chunk's size, its filter mask, and where it starts.
    second, outside = (struct.pack("<IIQ", 4, 0, start) for start in (4, 400))
    path.write_bytes(path.read_bytes().replace(second, outside))
    assert_refused(h5fs("repack", path, tmp_path / "out.h5"), "index is damaged")
    assert not (tmp_path / "out.h5").exists()
