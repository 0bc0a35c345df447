"""Making, removing, renaming and linking groups and datasets."""

import errno
import os

import numpy as np
import pytest

from support import fails_with
from support.arrays import assert_holds, ramp
from support.editing import assert_unchanged, pwrite, refused, reopened, shell, snapshot, writable


@pytest.fixture
def m(file, mount):
    file["a/b/x"], file["y"] = ramp(4), ramp(3, dtype="<f8")
    file["a/b/x"].attrs["units"] = "K"
    file.create_group("empty")
    return writable(mount, file)


def test_mkdir_and_rmdir_make_and_remove_groups(m):
    shell("mkdir -p new/deep/er; rmdir empty new/deep/er", m)
    m.unmount()
    assert set(snapshot(m.source)) == {"/", "a", "a/b", "a/b/x", "y", "new", "new/deep"}


def test_rm_r_removes_a_tree(m):
    shell("ln -s ../y a/link; rm -r a", m)
    m.unmount()
    assert snapshot(m.source) == {name: m.before[name] for name in ["/", "y", "empty"]}


def test_rm_r_empties_a_group_too_large_for_one_listing(file, mount):
    for index in range(1500):
        file[f"many/dataset-{index}"] = index
    m = mount(file, "rw")
    shell("rm -r many", m)
    assert os.listdir(m) == []


def test_mv_keeps_objects_as_they_are(m):
    inode = (m / "a/b/x").stat().st_ino
    shell("mv a/b empty/c; mv empty/c/x z; mv -T a empty/c", m)
    assert (m / "z").stat().st_ino == inode
    m.unmount()
    after = snapshot(m.source)
    assert set(after) == {"/", "empty", "empty/c", "y", "z"}
    assert after["z"] == m.before["a/b/x"]


def test_a_typed_dataset_renamed_over_another_takes_its_place(m):
    os.rename(m / "a/b/x", m / "y")
    m.unmount()
    assert snapshot(m.source)["y"] == m.before["a/b/x"]


def test_an_open_file_and_a_working_directory_follow_a_rename(m):
    with open(m / "a/b/x", "r+b", buffering=0) as stream:
        assert shell(f"mv {m}/a {m}/moved; touch new; ls", m / "a/b").split() == ["new", "x"]
        stream.write(bytes(4))
    with reopened(m) as after:
        assert after["moved/b/x"][...].tolist() == [0, 2, 3, 4]


def test_a_view_follows_its_name_when_the_dataset_is_swapped(m):
    assert np.load(m / "y.npy").tolist() == [1, 2, 3]
    os.rename(m / "a/b/x", m / "y")
    assert np.load(m / "y.npy").tolist() == [1, 2, 3, 4]
    os.unlink(m / "y")
    assert not (m / "y.npy").exists()


def test_a_removed_dataset_is_read_until_it_is_closed(m):
    with open(m / "y", "rb") as stream:
        os.unlink(m / "y")
        np.save(m / "other.npy", -ramp(3, dtype="<f8"))
        assert stream.read() == ramp(3, dtype="<f8").tobytes()


def test_ln_gives_one_dataset_two_names(m):
    os.link(m / "a/b/x", m / "second")
    assert os.path.samefile(m / "a/b/x", m / "second")
    assert (m / "a/b/x").stat().st_nlink == 2
    pwrite(m / "second", 0, bytes(4))
    assert_holds(m / "a/b/x", np.int32([0, 2, 3, 4]))
    os.unlink(m / "a/b/x")
    assert (m / "second").stat().st_nlink == 1
    with reopened(m) as after:
        assert after["second"][...].tolist() == [0, 2, 3, 4]


@pytest.mark.parametrize(
    ("target", "stored"), [("b/x", "b/x"), ("../y", "/y"), ("b/../../y", "/y"), ("later", "later")]
)
def test_ln_s_stores_a_path_that_hdf5_can_follow(m, target, stored):
    os.symlink(target, m / "a/link")
    assert (m / "a/link").resolve() == (m / "a" / target).resolve()
    with reopened(m) as after:
        assert after.get("a/link", getlink=True).path == stored


def test_a_symlink_made_before_its_target_leads_to_it_at_once(m):
    os.symlink("later", m / "link")
    assert not (m / "link").exists()
    (m / "later").write_text("here")
    assert (m / "link").read_text() == "here"


def test_a_symlink_with_dots_leads_to_its_target_after_its_group_has_moved(m):
    os.symlink("../../y", m / "a/b/link")
    assert (m / "a/b/link").resolve() == m / "y"
    os.rename(m / "a/b", m / "b")
    assert (m / "b/link").resolve() == m / "y"


def test_a_new_object_and_its_group_are_dated_now(m):
    before = (m / "a").stat().st_mtime_ns
    shell("mkdir a/group; touch a/file", m)
    for name in ["a", "a/group", "a/file"]:
        assert (m / name).stat().st_mtime_ns > before, name


def test_a_link_made_below_root_is_stored_with_its_whole_path(file, mount):
    file["top/x"] = ramp(3)
    m = writable(mount, file, "root=/top")
    shell("mkdir g; ln -s ../x g/link", m)
    with reopened(m) as after:
        assert after["top/g/link"] == after["top/x"]


@pytest.mark.parametrize("target", ["../../outside", "/outside/the/mount"])
def test_a_symlink_cannot_lead_out_of_the_mount(m, target):
    with refused(m, "link", errno.EPERM):
        os.symlink(target, m / "a/link")
    assert_unchanged(m)


@pytest.mark.parametrize("name", ["é", "caf\udce9", "a b\n", "y@0", "y.info", "n" * 255], ids=ascii)
def test_a_new_name_passes_unchanged(m, name):
    (m / "empty" / name).write_bytes(b"1")
    assert os.listdir(m / "empty") == [name]
    with reopened(m) as after:
        assert list(after["empty"].id) == [os.fsencode(name)]


@pytest.mark.parametrize(
    ("call", "names", "code"),
    [
        (os.mkdir, ["y"], errno.EEXIST),
        (os.mkdir, ["absent/new"], errno.ENOENT),
        (os.mkdir, ["n" * 256], errno.ENAMETOOLONG),
        (os.rmdir, ["a"], errno.ENOTEMPTY),
        (os.rmdir, ["y"], errno.ENOTDIR),
        (os.unlink, ["a"], errno.EISDIR),
        (os.rename, ["empty", "a"], errno.ENOTEMPTY),
        (os.rename, ["a", "a/b/c"], errno.EINVAL),
        (os.rename, ["y", "empty"], errno.EISDIR),
        (os.rename, ["empty", "y"], errno.ENOTDIR),
        (os.link, ["y", "a/b/x"], errno.EEXIST),
        (os.link, ["a", "new"], errno.EPERM),
        (os.mkfifo, ["pipe"], errno.EPERM),
    ],
    ids=lambda value: getattr(value, "__name__", None),
)
def test_mistakes_get_the_errors_of_posix(m, call, names, code):
    with fails_with(code):
        call(*(m / name for name in names))
    assert_unchanged(m)


def test_chmod_chown_and_touch_leave_a_files_own_datasets_and_groups_alone(m):
    before = m.source.read_bytes()
    shell("chmod 600 y; chmod 700 a; chown $(id -u):$(id -g) y a; touch y a; touch -d @0 y", m)
    m.unmount()
    assert m.source.read_bytes() == before
