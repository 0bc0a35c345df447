"""Hard and soft links, cycles, and mounting one group."""

import os

import h5py
import pytest

from support import run


def test_hard_links_to_a_dataset_share_an_inode(file, mount):
    file["a"] = "text"
    file["g/b"] = file["a"]
    m = mount(file)
    assert (m / "a").samefile(m / "g/b")
    assert (m / "a").stat().st_nlink == 2


def test_a_group_is_a_directory_of_its_own_under_each_name(file, mount):
    file["one/shared/x"] = "text"
    file["two/shared"] = file["one/shared"]
    m = mount(file)
    assert not (m / "one/shared").samefile(m / "two/shared")
    script = 'cat "$0/two/shared/x" x; env pwd -P'
    assert run("sh", "-c", script, m, cwd=m / "one/shared") == f"texttext{m}/one/shared\n"


def test_a_group_linked_to_its_ancestor_is_a_symlink(file, mount):
    file["a/b/x"] = "text"
    file["a/b/root"], file["a/b/parent"], file["a/b/self"] = file["/"], file["a"], file["a/b"]
    m = mount(file)
    for name, target in [("root", m.path), ("parent", m / "a"), ("self", m / "a/b")]:
        assert not os.path.isabs(os.readlink(m / "a/b" / name))
        assert (m / "a/b" / name).resolve() == target


def test_recursive_tools_end_on_cycles(file, mount, tmp_path):
    file["a/x"], file["b/y"] = "1", "2"
    file["a/b"], file["b/a"], file["a/top"] = file["b"], file["a"], file["/"]
    file["a/soft"] = h5py.SoftLink("/a")
    m = mount(file)
    files = run("find", m, "-type", "f", "-printf", "%P\n").split()
    assert sorted(files) == ["a/b/y", "a/x", "b/a/x", "b/y"]
    run("du", "-s", m)
    run("cp", "-r", m, tmp_path / "copy")
    run("diff", "-r", "--no-dereference", m, tmp_path / "copy")
    run("tar", "-cf", tmp_path / "all.tar", "-C", m, ".")


def test_soft_links_are_relative_symlinks(file, mount):
    file["a/x"] = "text"
    file["a/near"] = h5py.SoftLink("x")
    file["b/c/far"] = h5py.SoftLink("/a/x")
    file["b/chain"] = h5py.SoftLink("c/far")
    file["b/untidy"] = h5py.SoftLink("//a/./x")
    m = mount(file)
    assert os.readlink(m / "a/near") == "x"
    assert os.readlink(m / "b/c/far") == "../../a/x"
    assert (m / "b/c/far").lstat().st_size == len("../../a/x")
    assert (m / "b/chain").read_text() == (m / "b/untidy").read_text() == "text"


def test_a_dangling_link_leaves_its_neighbours_alone(file, mount):
    file["a"], file["z"] = "first", "last"
    file["broken"] = h5py.SoftLink("/no/where")
    file["ping"], file["pong"] = h5py.SoftLink("pong"), h5py.SoftLink("ping")
    m = mount(file)
    assert len(run("ls", "-l", m).splitlines()) == 6
    assert "no/where" in os.readlink(m / "broken")
    assert [name for name in sorted(os.listdir(m)) if (m / name).exists()] == ["a", "z"]


@pytest.mark.parametrize("target", ["{sample}", "../../sample.h5", "/../sample.h5", "..", "../x"])
def test_a_link_that_hdf5_cannot_follow_leads_nowhere(file, mount, sample, point, target):
    file["x"] = 1
    file["g/link"] = h5py.SoftLink(target.format(sample=sample))
    link = mount(file, at=point) / "g/link"
    assert link.is_symlink()
    assert not link.exists()


def test_root_mounts_one_group_with_outside_targets_in_place(file, mount):
    file["outside"], file["run/1/x"] = "far", "near"
    file["run/1"].attrs["title"] = "first"
    file["run/1/in"] = h5py.SoftLink("/run/1/x")
    file["run/1/out"] = h5py.SoftLink("/outside")
    m = mount(file, "root=/run/1")
    assert sorted(os.listdir(m)) == ["in", "out", "x"]
    assert os.getxattr(m, "user.title") == b"first"
    assert os.readlink(m / "in") == "x"
    assert not (m / "out").is_symlink()
    assert (m / "out").read_text() == "far"


def test_a_link_above_the_mounted_group_stays_in_the_mount(file, mount):
    file["run/x"] = "text"
    file["run/top"] = h5py.SoftLink("/")
    m = mount(file, "root=run")
    assert (m / "top/run/x").read_text() == "text"
    assert (m / "top/run").resolve() == m.path
