"""Names and listings."""

import errno
import os

import h5py
import pytest

from support import fails_with, run

LONG = "n" * 300


@pytest.mark.parametrize(
    "name",
    [b"caf\xe9", "温度 °C".encode(), b" a\nb\t", b"-rf", b"a\\b%s", b"...", b"x@1.npy", b"n" * 255],
    ids=lambda name: repr(name[:12]),
)
def test_a_name_passes_unchanged(file, mount, name):
    file.create_group(name)[name] = "text"
    m = mount(file)
    assert os.listdir(os.fsencode(m)) == [name]
    assert (m / os.fsdecode(name) / os.fsdecode(name)).read_text() == "text"


def test_long_names_become_a_prefix_and_a_hash(file, mount, tmp_path):
    file[LONG + "a"], file[LONG + "b"], file["plain"] = "a", "b", "plain"
    m = mount(file)
    shortened = {(m / name).read_text(): name for name in os.listdir(m) if name != "plain"}
    assert sorted(shortened) == ["a", "b"]
    for name in shortened.values():
        assert LONG.startswith(name.rpartition("~")[0]) and name.startswith("nnnn")
    # The second mount is never listed, so the name alone must find the object.
    assert (mount(tmp_path / "data.h5") / shortened["b"]).read_text() == "b"


def test_shortening_does_not_split_a_character(file, mount):
    for prefix in ("", "a", "ab"):
        file[prefix + "温" * 100] = 1
    names = [name.decode("utf-8") for name in os.listdir(os.fsencode(mount(file)))]
    assert len(set(names)) == 3


def test_a_changed_name_never_collides_with_a_sibling(file, mount, tmp_path):
    file[LONG] = "long"
    m = mount(file)
    (shortened,) = os.listdir(m)
    m.unmount()
    with h5py.File(tmp_path / "data.h5", "r+") as again:
        again[shortened] = "real"
        m = mount(again)
    assert (m / shortened).read_text() == "real"
    assert sorted((m / name).read_text() for name in os.listdir(m)) == ["long", "real"]


@pytest.mark.parametrize("name", ["..", LONG], ids=["dots", "long"])
def test_a_soft_link_follows_a_changed_name(file, mount, name):
    file[f"g/{name}/x"] = "text"
    file["link"] = h5py.SoftLink(f"/g/{name}/x")
    m = mount(file)
    (changed,) = os.listdir(m / "g")
    assert "~" in changed
    assert (m / "g" / changed / "x").read_text() == (m / "link").read_text() == "text"


@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_a_large_group_lists_each_entry_once(tmp_path, mount, libver):
    names = [f"entry-{number}" for number in range(3000)]
    with h5py.File(tmp_path / "data.h5", "w", libver=libver) as file:
        file["first"] = 1
        for name in names:
            file[f"g/{name}"] = file["first"]
        m = mount(file)
    assert sorted(os.listdir(m / "g")) == sorted(names)


def test_the_control_folder_is_not_listed(sample, mount):
    m = mount(sample)
    assert run("ls", "-a", m, env={**os.environ, "LC_ALL": "C"}) == ".\n..\ngreeting\ngroup\n"
    assert {"cache_used", "hits", "misses", "chunks_decoded"} <= set(m.stats())


def test_an_absent_name_is_enoent_and_logs_nothing(sample, mount):
    m = mount(sample)
    for name in ("absent", ".git", "group/.hidden"):
        with fails_with(errno.ENOENT):
            (m / name).stat()
    assert m.log() == ""
