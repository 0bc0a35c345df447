"""External links and external raw storage, and which other files a mount may open."""

import errno
import os

import h5py
import numpy as np
import pytest

from support import fails_with, run, xattr
from support.arrays import assert_holds, ramp

REFUSED = (errno.EIO, errno.EACCES, errno.EPERM)


@pytest.fixture
def inner(tmp_path):
    """An open file in a folder of its own, so that `tmp_path` is outside that folder."""
    (tmp_path / "inner").mkdir()
    with h5py.File(tmp_path / "inner/data.h5", "w") as file:
        yield file


def test_an_external_link_is_its_object_in_place(file, mount, sample):
    file["text"] = h5py.ExternalLink(sample.name, "/greeting")
    file["group"] = h5py.ExternalLink(sample, "/group")
    m = mount(file, cwd="/")
    assert not (m / "text").is_symlink()
    assert (m / "text").read_text() == "hello"
    assert_holds(m / "group/numbers", np.arange(10))


def test_a_link_is_relative_to_the_file_that_names_it(file, mount, tmp_path):
    (tmp_path / "sub").mkdir()
    for folder, word in [(tmp_path, "wrong"), (tmp_path / "sub", "right")]:
        with h5py.File(folder / "last.h5", "w") as last:
            last["x"] = word
    with h5py.File(tmp_path / "sub/middle.h5", "w") as middle:
        middle["x"] = h5py.ExternalLink("last.h5", "/x")
    file["next"] = h5py.ExternalLink("sub/middle.h5", "/")
    assert (mount(file, cwd=tmp_path) / "next/x").read_text() == "right"


def test_the_working_directory_is_not_searched(inner, mount, sample):
    inner["x"] = h5py.ExternalLink(sample.name, "/greeting")
    assert not (mount(inner, cwd=sample.parent) / "x").exists()


def test_objects_at_one_address_in_two_files_stay_apart(file, mount, tmp_path):
    for number in (1, 2):
        with h5py.File(tmp_path / f"{number}.h5", "w") as other:
            other.create_dataset("x", data=ramp(9) * number, compression="gzip")
        file[f"x{number}"] = h5py.ExternalLink(f"{number}.h5", "/x")
    m = mount(file)
    assert_holds(m / "x1", ramp(9))
    assert_holds(m / "x2", ramp(9) * 2)
    assert not (m / "x1").samefile(m / "x2")


def test_a_link_that_does_not_resolve_dangles_and_shows_its_target(file, mount, sample):
    file["no-file"] = h5py.ExternalLink("gone.h5", "/x")
    file["no-object"] = h5py.ExternalLink(sample.name, "/nothing")
    m = mount(file)
    assert "gone.h5" in os.readlink(m / "no-file")
    assert "nothing" in os.readlink(m / "no-object")
    assert not (m / "no-file").exists()
    assert not (m / "no-object").exists()


def test_files_that_link_to_each_other_make_no_endless_tree(file, mount, tmp_path):
    with h5py.File(tmp_path / "other.h5", "w") as other:
        other["back"] = h5py.ExternalLink("data.h5", "/")
    file["there"] = h5py.ExternalLink("other.h5", "/")
    m = mount(file)
    assert (m / "there/back").resolve() == m.path
    assert run("find", m, "-mindepth", "1", "-printf", "%P ") == "there there/back "


def test_a_soft_link_in_a_linked_file_stays_in_that_file(file, mount, sample):
    with h5py.File(sample, "r+") as other:
        other["group/link"] = h5py.SoftLink("/greeting")
    file["greeting"] = "wrong"
    file["group"] = h5py.ExternalLink(sample.name, "/group")
    assert (mount(file) / "group/link").read_text() == "hello"


@pytest.mark.parametrize(
    ("options", "reachable"),
    [
        ([], ["near", "far"]),
        (["external=any"], ["near", "far"]),
        (["external=beside"], ["near"]),
        (["external=none"], []),
    ],
)
def test_the_external_option_limits_links(inner, mount, sample, options, reachable):
    (sample.parent / "inner/near.h5").write_bytes(sample.read_bytes())
    inner["near"] = h5py.ExternalLink("near.h5", "/greeting")
    inner["far"] = h5py.ExternalLink("../sample.h5", "/greeting")
    m = mount(inner, *options)
    assert sorted(os.listdir(m)) == ["far", "near"]
    assert [name for name in ("near", "far") if (m / name).exists()] == reachable


def test_raw_storage_is_joined_from_its_segments(file, mount, tmp_path):
    stored = ramp(10, 10, dtype=">i4").tobytes()
    (tmp_path / "raw").mkdir()
    (tmp_path / "a.bin").write_bytes(b"header" + stored[:150] + b"trailer")
    (tmp_path / "raw/b.bin").write_bytes(stored[150:])
    segments = [("a.bin", 6, 150), ("raw/b.bin", 0, h5py.h5f.UNLIMITED)]
    file.create_dataset("x", (10, 10), ">i4", external=segments)
    assert_holds(mount(file, cwd="/") / "x", ramp(10, 10))


def test_absent_raw_storage_fails_and_is_named(file, mount):
    file.create_dataset("x", (4,), "u1", external=[("gone.bin", 0, 4)])
    m = mount(file)
    assert xattr(m / "x", "h5fs.shape") == "[4]"
    with fails_with(errno.EIO):
        (m / "x").read_bytes()
    assert "gone.bin" in m.log()


def test_raw_storage_that_is_cut_short_gives_no_zeros(file, mount, tmp_path):
    (tmp_path / "x.bin").write_bytes(b"abc")
    file.create_dataset("x", (4,), "u1", external=[("x.bin", 0, 4)])
    m = mount(file)
    assert (m / "x@:3").read_bytes() == b"abc"
    with fails_with(errno.EIO):
        (m / "x").read_bytes()
    assert (mount(tmp_path / "data.h5", "missing=fill") / "x").read_bytes() == b"abc\0"


@pytest.mark.parametrize("name", ["../outside.bin", "{folder}/outside.bin", "symlink.bin"])
def test_raw_storage_outside_the_folder_needs_external_any(inner, mount, tmp_path, name):
    (tmp_path / "outside.bin").write_bytes(b"mine")
    (tmp_path / "inner/symlink.bin").symlink_to("../outside.bin")
    inner.create_dataset("x", (4,), "u1", external=[(name.format(folder=tmp_path), 0, 4)])
    m = mount(inner)
    with fails_with(*REFUSED):
        (m / "x").read_bytes()
    assert "external=" in m.log()
    assert (mount(tmp_path / "inner/data.h5", "external=any") / "x").read_bytes() == b"mine"


def test_mtime_is_the_newest_among_the_files_that_hold_the_bytes(file, mount, tmp_path):
    (tmp_path / "x.bin").write_bytes(b"data")
    file.create_dataset("outside", (4,), "u1", external=[("x.bin", 0, 4)])
    file["inside"] = 1
    file.close()
    os.utime(tmp_path / "data.h5", (1_000_000, 1_000_000))
    os.utime(tmp_path / "x.bin", (2_000_000, 2_000_000))
    m = mount(tmp_path / "data.h5")
    assert (m / "inside").stat().st_mtime == 1_000_000
    assert (m / "outside").stat().st_mtime == 2_000_000


@pytest.mark.parametrize("name", [".private/secret.h5", ".secret.h5", "symlink.h5"])
def test_what_is_hidden_needs_external_any(file, mount, tmp_path, name):
    (tmp_path / ".private").mkdir()
    for path in [".private/secret.h5", ".secret.h5"]:
        with h5py.File(tmp_path / path, "w") as secret:
            secret["x"] = np.uint8([1, 2])
    (tmp_path / "symlink.h5").symlink_to(".private/secret.h5")
    layout = h5py.VirtualLayout((2,), "u1")
    layout[...] = h5py.VirtualSource(name, "x", (2,))
    file.create_virtual_dataset("virtual", layout)
    file["link"] = h5py.ExternalLink(name, "x")
    file.create_dataset("raw", (4,), "u1", external=[(name, 0, 4)])
    m, allowed = mount(file), mount(tmp_path / "data.h5", "external=any")
    for each, content in {"virtual": b"\1\2", "link": b"\1\2", "raw": b"\x89HDF"}.items():
        with fails_with(errno.ENOENT, *REFUSED):
            (m / each).read_bytes()
        assert (allowed / each).read_bytes() == content
    assert "hidden" in m.log()


def test_a_file_that_git_annex_keeps_is_reached_by_its_symlink(file, mount, sample, tmp_path):
    kept = ".git/annex/objects/key"
    (tmp_path / kept).parent.mkdir(parents=True)
    sample.rename(tmp_path / kept)
    sample.symlink_to(kept)
    file["link"] = h5py.ExternalLink("sample.h5", "greeting")
    assert (mount(file) / "link").read_text() == "hello"


def test_a_file_in_a_hidden_folder_finds_its_neighbours(mount, tmp_path, sample):
    (tmp_path / ".cache/a").mkdir(parents=True)
    sample.rename(tmp_path / ".cache/sample.h5")
    (tmp_path / ".cache/a/x.bin").write_bytes(b"data")
    with h5py.File(tmp_path / ".cache/a/data.h5", "w") as file:
        file["link"] = h5py.ExternalLink("../sample.h5", "greeting")
        file.create_dataset("raw", (4,), "u1", external=[("x.bin", 0, 4)])
    m = mount(tmp_path / ".cache/a/data.h5")
    assert [(m / name).read_text() for name in ["link", "raw"]] == ["hello", "data"]


def test_short_storage_of_an_odd_type_gives_no_zeros(h5fs, file, tmp_path):
    odd, settings = h5py.h5t.STD_I32LE.copy(), h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    odd.set_size(3)
    settings.set_external(b"raw", 0, 12)
    h5py.h5d.create(file.id, b"x", odd, h5py.h5s.create_simple((4,)), settings)
    file.close()
    (tmp_path / "raw").write_bytes(b"\1\0\0" * 4)
    assert h5fs("cat", tmp_path / "data.h5/x.json").stdout == "[1,1,1,1]\n"
    os.truncate(tmp_path / "raw", 11)
    assert h5fs("cat", tmp_path / "data.h5/x@:3.json").stdout == "[1,1,1]\n"
    assert "ends after 11 bytes" in h5fs("cat", tmp_path / "data.h5/x.json").stderr
