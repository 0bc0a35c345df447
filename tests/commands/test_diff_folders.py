"""`h5fs diff` of two folders."""

import os
import resource
import shutil

import h5py
import numpy as np
import pytest

from support import assert_refused, findings
from support.faults import CRASH, add_filtered


@pytest.fixture
def folders(tmp_path):
    """Two empty folders, `old` and `new`."""
    for name in ("old", "new"):
        (tmp_path / name).mkdir()
    return tmp_path / "old", tmp_path / "new"


@pytest.fixture
def diff(h5fs, folders, tmp_path):
    return lambda *words, **options: h5fs("diff", "old", "new", *words, cwd=tmp_path, **options)


def save(path, options=None, **datasets):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w", **(options or {})) as file:
        file.update(datasets)


def test_hdf5_files_are_told_by_signature_and_compared_by_value(folders, diff):
    old, new = folders
    save(old / "deep/scan.dat", x=np.arange(5, dtype="<i4"))
    save(new / "deep/scan.dat", {"userblock_size": 1024}, x=np.arange(5, dtype=">i8"))
    for folder in folders:
        (folder / "notes.h5").write_text("not HDF5")
    assert findings(diff()) == []


def test_each_kind_of_difference_is_named_by_its_path_in_order(folders, diff):
    old, new = folders
    save(old / "a/scan.h5", x=[1, 2], gone=0)
    save(new / "a/scan.h5", x=[1, 5])
    with h5py.File(new / "a/scan.h5", "r+") as file:
        file.attrs["note"] = 1
    save(old / "b.h5")
    (new / "b.h5").write_text("text")
    (old / "c").mkdir()
    (new / "c").touch()
    save(new / "d/e/only.h5")
    for folder, same_size, other_size in [(old, "abc", "a"), (new, "axz", "ab")]:
        (folder / "f").write_text(same_size)
        (folder / "g\n").write_text(other_size)
    assert findings(diff("-r")) == [
        "/a/scan.h5, attribute note: only in new",
        "/a/scan.h5/gone: only in old",
        "/a/scan.h5/x: 1 difference",
        "  [1]\t2\t5\t3",
        "/b.h5: HDF5 file in old, but plain file in new",
        "/c: folder in old, but plain file in new",
        "/d: only in new",
        "/f: 2 differences",
        "  [1]\t98\t120\t22",
        "  [2]\t99\t122\t23",
        "/g\\n: 1-byte file in old, but 2-byte file in new",
    ]
    quiet = diff("-q")
    assert (quiet.returncode, quiet.stdout, quiet.stderr) == (1, "", "")


def test_bytes_are_counted_and_listed_across_blocks(folders, diff):
    content = bytearray(1 << 20)
    (folders[0] / "raw").write_bytes(content)
    for at in (0, 300_000, 600_000, len(content) - 1):
        content[at] = 1
    (folders[1] / "raw").write_bytes(content)
    assert findings(diff("-r", "-n2", "-d5")) == [
        "/raw: 4 differences",
        "  [0]\t0\t1\t1",
        "  [300000]\t0\t1\t1",
    ]


def test_tolerances_objects_and_exclusions_apply_in_each_file(folders, diff):
    for n, folder in enumerate(folders):
        for name in ("a.h5", "sub/b.h5"):
            save(folder / name, x=float(n), time=10 * n)
    every = [f"/{file}/{name}" for file in ("a.h5", "sub/b.h5") for name in ("time", "x")]
    for words, kept in [
        ([], [0, 1, 2, 3]),
        (["-d", "2"], [0, 2]),
        (["/x"], [1, 3]),
        (["--exclude-path", "/time"], [1, 3]),
        (["--exclude-path", "sub/"], [0, 1]),
        (["--exclude-path", "/sub/b.h5/x", "--exclude-path", "a.h5"], [2]),
    ]:
        assert findings(diff(*words)) == [f"{every[n]}: 1 difference" for n in kept], words


def test_a_damaged_file_is_reported_and_the_rest_is_compared(folders, diff):
    for n, folder in enumerate(folders):
        save(folder / "a.h5", x=np.arange(10_000))
        save(folder / "b.h5", x=n)
    os.truncate(folders[1] / "a.h5", 3000)
    done = diff()
    assert_refused(done, "new/a.h5", "truncated", status=2)
    assert done.stdout == "/b.h5/x: 1 difference\n"


def test_a_file_that_crashes_libhdf5_does_not_end_the_comparison(folders, diff, plugin):
    for n, folder in enumerate(folders):
        with h5py.File(folder / "a.h5", "w") as file:
            add_filtered(file, "x", CRASH)
        save(folder / "b.h5", x=n)
    done = diff(env=plugin)
    assert_refused(done, "old/a.h5", "crash", status=2)
    assert done.stdout == "/b.h5/x: 1 difference\n"


def test_links_are_followed_and_nothing_blocks_or_loops(folders, diff, tmp_path):
    old, new = folders
    save(old / "scan.h5", x=1)
    save(tmp_path / "elsewhere.h5", x=1)
    (new / "scan.h5").symlink_to("../elsewhere.h5")
    for folder in folders:
        os.mkfifo(folder / "pipe")
        (folder / "cycle").symlink_to(".")
        (folder / "self").symlink_to("self")
        (folder / "broken").symlink_to(f"absent-{folder.name}")
    assert findings(diff(timeout=20)) == [
        "/broken: broken link to absent-old in old, but broken link to absent-new in new"
    ]


def test_many_files_and_deep_folders_need_few_descriptors(folders, diff):
    old, new = folders
    for n in range(200):
        save(old / ("d/" * n) / "scan.h5", x=n)
    shutil.copytree(old, new, dirs_exist_ok=True)
    save(new / ("d/" * 199) / "scan.h5", x=0)
    done = diff(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64)))
    assert findings(done) == [f"{'/d' * 199}/scan.h5/x: 1 difference"]


def test_a_folder_is_not_compared_with_a_file(folders, h5fs, sample):
    assert_refused(h5fs("diff", sample, folders[0]), folders[0], "two folders", status=2)
    assert_refused(h5fs("diff", folders[0], "absent"), "absent", "no such file", status=2)
