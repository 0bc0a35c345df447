"""The command line, and the options that change how a mount looks."""

import errno
import os
import re
import stat

import h5py
import pytest

from support import assert_refused, fails_with, is_mounted, run, wait_until, xattr
from support.arrays import ramp


def test_version_names_hdf5_and_the_built_in_filters(h5fs):
    done = h5fs("--version")
    assert done.returncode == 0
    assert re.search(r"h5fs \d+\.\d+.*HDF5 \d+\.\d+", done.stdout, re.DOTALL)
    for name in ("gzip", "szip", "lzf", "lz4", "zstd", "bzip2", "blosc", "bitshuffle"):
        assert name in done.stdout.lower()


def test_help_has_examples_and_the_options(h5fs):
    done = h5fs("--help")
    assert done.returncode == 0
    for word in ("example", "unmount", "cache=", "root=", "external="):
        assert word in done.stdout.lower()


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_each_shell_parses_its_completions(h5fs, tmp_path, shell):
    done = h5fs("completions", shell)
    assert done.returncode == 0
    assert "unmount" in done.stdout
    (tmp_path / "script").write_text(done.stdout)
    run(shell, "-n", tmp_path / "script")


@pytest.mark.parametrize("words", [[], ["only.h5"], ["--nonsense", "a", "b"], ["unmount"]], ids=str)
def test_bad_usage_exits_with_2(h5fs, words):
    done = h5fs(*words)
    assert (done.returncode, done.stdout) == (2, "")
    assert "usage" in done.stderr.lower()


@pytest.mark.parametrize(
    "option",
    [
        "nonsense",
        "cache",
        "cache=lots",
        "cache=-1",
        "cache=99999999999999G",
        "threads=0",
        "byteorder=middle",
        "driver=tape",
        "external=some",
        "missing=maybe",
        "umask=999",
        "uid=-",
    ],
)
def test_a_bad_option_is_named(h5fs, sample, point, option):
    assert_refused(h5fs("-o", option, sample, point), option.partition("=")[0], status=2)
    assert not is_mounted(point)


@pytest.mark.parametrize("root", ["/absent", "/greeting"])
def test_root_must_be_a_group(h5fs, sample, point, root):
    assert_refused(h5fs("-o", f"root={root}", sample, point), root)


@pytest.mark.parametrize(
    ("options", "budget"),
    [([], 512 << 20), (["cache=256M"], 256 << 20), (["cache=2g"], 2 << 30)],
)
def test_cache_sizes_are_powers_of_1024(sample, mount, options, budget):
    assert mount(sample, *options).stats()["cache_budget"] == budget


def test_options_may_follow_the_paths_and_be_repeated(fuse, h5fs, sample, point):
    done = h5fs(sample, point, "-o", "ro,dev,suid,noatime", "-oroot=group")
    assert done.returncode == 0, done.stderr
    assert os.listdir(point) == ["numbers"]


@pytest.mark.parametrize(
    ("order", "from_little", "from_big"),
    [("native", "=", "="), ("file", "<", ">"), ("little", "<", "<"), ("big", ">", ">")],
)
def test_byteorder_sets_the_bytes_and_the_dtype(file, mount, order, from_little, from_big):
    file.create_dataset("little", data=ramp(9, dtype="<i4"), compression="gzip")
    file["big"] = ramp(9, dtype=">i4")
    m = mount(file, f"byteorder={order}")
    for name, shown in [("little", from_little), ("big", from_big)]:
        expected = ramp(9, dtype=f"{shown}i4")
        assert (m / name).read_bytes() == expected.tobytes()
        assert xattr(m / name, "h5fs.dtype") == expected.dtype.str


@pytest.mark.parametrize(
    ("options", "owner", "modes"),
    [
        ([], (os.getuid(), os.getgid()), ["-rw-r--r--", "drwxr-xr-x"]),
        (["uid=1234", "gid=5678"], (1234, 5678), ["-rw-r--r--", "drwxr-xr-x"]),
        (["umask=027"], (os.getuid(), os.getgid()), ["-rw-r-----", "drwxr-x---"]),
    ],
)
def test_owner_and_modes(sample, mount, options, owner, modes):
    m = mount(sample, *options)
    found = [(m / name).stat() for name in ("greeting", "group")]
    assert [stat.filemode(each.st_mode) for each in found] == modes
    assert {(each.st_uid, each.st_gid) for each in found} == {owner}


def test_a_mount_is_read_only_by_default(sample, mount):
    before = sample.read_bytes()
    m = mount(sample)
    for change in (
        lambda: (m / "greeting").write_text("x"),
        (m / "greeting").unlink,
        (m / "new").mkdir,
        lambda: os.setxattr(m, "user.x", b"1"),
    ):
        with fails_with(errno.EROFS):
            change()
    m.unmount()
    assert sample.read_bytes() == before


def test_df_shows_the_source_and_its_size(sample, mount):
    m = mount(sample)
    source, kind, size = run("df", "-B1", "--output=source,fstype,size", m).split()[3:]
    assert (source, kind) == (str(sample), "fuse.h5fs")
    assert int(size) >= sample.stat().st_size


def test_log_names_a_file_relative_to_the_working_directory(file, mount, tmp_path):
    dataset = file.create_dataset("damaged", (4,), "u1", compression="gzip")
    dataset.id.write_direct_chunk((0,), b"not gzip")
    m = mount(file, "log=h5fs.log", cwd=tmp_path)
    with fails_with(errno.EIO):
        (m / "damaged").read_bytes()
    wait_until(lambda: "damaged" in (tmp_path / "h5fs.log").read_text())


def test_lock_keeps_writers_out_until_the_unmount(sample, mount):
    m = mount(sample, "lock")
    h5py.File(sample).close()
    with pytest.raises(BlockingIOError):
        h5py.File(sample, "r+")
    m.unmount()
    h5py.File(sample, "r+").close()
