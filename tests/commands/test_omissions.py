"""A command that leaves anything out goes on with the rest, and exits with 1."""

import json
import os

import h5py
import numpy as np
import pytest

from support import assert_refused, overwrite


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "top").mkdir()
    for name in "ab":
        with h5py.File(tmp_path / f"top/{name}.h5", "w") as file:
            file[f"in_{name}"] = np.arange(9999)
    return tmp_path / "top"


def cut(folder):
    os.truncate(folder / "b.h5", 3000)


def damage_header(folder):
    with h5py.File(folder / "b.h5") as file:
        header = h5py.h5o.get_info(file["in_b"].id).addr
    overwrite(folder / "b.h5", header, b"\xff" * 16)


def forbid(folder):
    if os.geteuid() == 0:
        pytest.skip("root reads any file")
    (folder / "b.h5").chmod(0)


def link_to_an_absent_file(folder):
    with h5py.File(folder / "b.h5", "r+") as file:
        file["far"] = h5py.ExternalLink("absent.h5", "/x")


def move_out(folder):
    (folder / "b.h5").rename(folder.parent / "b.h5")
    (folder / "b.h5").symlink_to("../b.h5")


@pytest.mark.parametrize("spoil", [cut, damage_header, forbid, link_to_an_absent_file, move_out])
def test_overviews_and_copies_give_the_rest_and_fail(h5fs, folder, tmp_path, spoil):
    assert h5fs("tree", folder).returncode == 0
    spoil(folder)
    for words in [("tree", folder), ("cat", folder / ".index.fields/path.tsv")]:
        done = h5fs(*words)
        assert (done.returncode, "cannot be read" in done.stderr) == (1, True)
        assert "in_a" in done.stdout
    assert h5fs("cp", folder / ".index", tmp_path / "index.jsonl").returncode == 1
    rows = map(json.loads, (tmp_path / "index.jsonl").read_text().splitlines())
    assert [row["path"][:4] for row in rows if row["kind"] == "error"] == ["b.h5"]
    done = h5fs("cp", "-r", folder, tmp_path / "copy")
    assert (done.returncode, "b.h5" in done.stderr) == (1, True)
    assert (tmp_path / "copy/a.h5/in_a").read_bytes() == np.arange(9999).tobytes()


def test_a_link_that_names_nothing_is_no_omission(h5fs, file, tmp_path):
    file["x"], file["soft"], file["loop"] = 1, h5py.SoftLink("/x/y"), h5py.SoftLink("/loop")
    file["g/far"], file["h/near"] = h5py.ExternalLink("absent.h5", "/"), h5py.SoftLink("/g/far/x")
    file.close()
    assert_refused(h5fs("tree", tmp_path / "data.h5"), "2 entries cannot be read, such as g/far")
    assert_refused(h5fs("tree", tmp_path / "data.h5/h"), "near cannot be read: absent.h5")


def test_a_whole_value_with_an_undecoded_member_fails(h5fs, file, tmp_path):
    file["g/x"], file["g/far"] = 1, h5py.ExternalLink("absent.h5", "/")
    file.close()
    done = h5fs("cat", tmp_path / "data.h5/g.decoded.json")
    assert_refused(done, "/g/far is not decoded")
    assert json.loads(done.stdout)["x"] == 1


def test_a_long_listing_gives_no_size_for_what_it_cannot_measure(h5fs, file, tmp_path):
    words = file.create_dataset("words", (4,), h5py.string_dtype(), compression="gzip")
    words.id.write_direct_chunk((0,), b"not gzip")
    file["x"] = np.uint8([1, 2])
    file.close()
    done = h5fs("ls", "-l", tmp_path / "data.h5")
    assert_refused(done, "words")
    assert [line.split()[2:] for line in done.stdout.splitlines()] == [["?", "words"], ["2", "x"]]


def test_an_object_named_like_the_view_does_not_stand_in_for_the_tree(h5fs, file, tmp_path):
    file[".tree"], file["other"] = "stale", 1
    file.close()
    assert "other" in h5fs("tree", tmp_path / "data.h5").stdout
