"""View names: slices, fields, frames, attributes and descriptions, and how they are looked up."""

import errno
import json
import os
import random
import re
from pathlib import Path

import h5py
import numpy as np
import pytest

from support import fails_with, run
from support.arrays import ramp


def random_term(rng):
    def bound():
        return rng.choice(["", rng.randint(-14, 14)])

    step = rng.choice(["", f":{rng.randint(1, 5)}"])
    return rng.choice([f"{bound()}:{bound()}{step}"] * 4 + [str(rng.randint(-12, 12)), "..."])


@pytest.mark.parametrize("storage", [{}, {"chunks": (4, 3, 5), "compression": "gzip"}], ids=str)
def test_slices_select_what_numpy_does(file, mount, storage):
    values = ramp(11, 7, 12, dtype=">i2")
    file.create_dataset("d", data=values, **storage)
    m, rng = mount(file), random.Random(1)
    for _ in range(400):
        text = ",".join(random_term(rng) for _ in range(rng.randint(1, 3)))
        try:
            want = np.asarray(eval(f"values[{text}]"))
        except IndexError:
            assert not (m / f"d@{text}").exists()
            continue
        got = np.load(m / f"d@{text}.npy")
        assert got.shape == want.shape and np.array_equal(got, want), text
        assert (m / f"d@{text}").read_bytes() == want.astype("=i2").tobytes()


def test_a_time_series_of_a_terabyte_decodes_only_its_chunks(file, mount):
    cube = file.create_dataset("d", (64, 65536, 65536), "f4", chunks=(8, 32, 32), compression=1)
    cube[:, :64, :64] = ramp(64, 64, 64)
    want = cube[:, 40, 5]
    m = mount(file)
    assert np.array_equal(np.load(m / "d@:,40,5.npy"), want)
    assert m.stats()["chunks_decoded"] == 8


def test_fields_cover_nested_array_and_variable_members(file, mount):
    position = [("x", ">f8"), ("y", "f4")]
    table = np.zeros(4, [("pos", position), ("v", "i2", (3,)), ("name", h5py.string_dtype())])
    table["pos"]["x"], table["v"], table["name"] = [0.5, 1, 2, 3], ramp(4, 3), list("abcé")
    file["t"] = table
    m = mount(file)
    assert sorted(os.listdir(m / "t.fields")) == ["name", "pos", "v"]
    assert np.fromfile(m / "t.fields/pos.fields/x").tolist() == [0.5, 1, 2, 3]
    assert np.load(m / "t.fields/v@1:3,-1.npy").tolist() == [6, 9]
    assert (m / "t@2:.fields/name").read_text() == "c\né\n"
    assert os.getxattr(m / "t.fields/v", "user.h5fs.shape") == b"[4,3]"
    assert not (m / "t.fields/v.fields").exists()


def test_frames_are_listed_padded_and_found_with_any_padding(file, mount):
    file["stack"], file["rows"], file["scalar"] = ramp(101, 2, 3), ramp(3, 2), 1
    m = mount(file)
    assert sorted(os.listdir(m / "stack.frames")) == [f"{n:03}.tiff" for n in range(101)]
    assert sorted(os.listdir(m / "rows.frames")) == ["0", "1", "2"]
    for name in "7", "007", "00007":
        assert np.array_equal(np.load(m / f"stack.frames/{name}.npy"), ramp(101, 2, 3)[7])
    for name in "stack.frames/101", "stack.frames/-1", "stack.frames/x", "scalar.frames":
        assert not (m / name).exists()


def test_attributes_are_files_and_arrays(file, mount):
    file.attrs["title"] = "root"
    group = file.create_group("g")
    group.attrs["matrix"], group.attrs["long"] = ramp(2, 3), "x" * 100_000
    m = mount(file)
    assert (m / ".attrs/title").read_text() == "root"
    assert (
        sorted(os.listdir(m / "g.attrs"))
        == sorted(os.listdir(m / "g/.attrs"))
        == ["long", "matrix"]
    )
    assert (m / "g.attrs/matrix").read_bytes() == os.getxattr(m / "g", "user.matrix")
    assert (m / "g.attrs/long").read_text() == "x" * 100_000
    assert np.array_equal(np.load(m / "g.attrs/matrix.npy"), ramp(2, 3))
    assert (m / "g.attrs/matrix@1.json").read_text() == "[4,5,6]\n"


def test_info_describes_a_dataset_and_a_group(file, mount):
    options = {"chunks": (2, 50), "maxshape": (None, 50), "compression": 4, "fillvalue": -1}
    dataset = file.create_dataset("g/d", data=ramp(4, 50), **options)
    dataset.attrs["units"] = "m"
    stored = dataset.id.get_storage_size()
    m = mount(file)
    info = json.loads((m / "g/d.info").read_text())
    want = {"kind": "dataset", "path": "/g/d", "dtype": "<i4", "shape": [4, 50], "size": 800}
    want |= {"maxshape": [None, 50], "layout": "chunked", "chunks": [2, 50], "fill_value": -1}
    assert {key: info[key] for key in want} == want
    assert info["stored_size"] == stored and info["ratio"] == pytest.approx(800 / stored, rel=0.01)
    assert [(each["id"], each["parameters"]) for each in info["filters"]] == [(1, [4])]
    assert "units" in info["attributes"] and info["hdf5_type"] and info["alloc_time"]
    assert run("jq", "-r", ".kind, .path", m / "g.info", m / ".info") == "group\n/g\ngroup\n/\n"


def test_views_are_not_listed_and_real_names_win(file, mount):
    file["a"], file["a.npy"], file["a@1"], file["v1.2@b.csv"] = ramp(3), "real", ramp(2), ramp(4)
    m = mount(file)
    assert sorted(os.listdir(m)) == ["a", "a.npy", "a@1", "v1.2@b.csv"]
    assert (m / "a.npy").read_text() == "real"
    assert (m / "a.npy.json").read_text() == '"real"\n'
    assert (m / "a@1.json").read_text() == "[1,2]\n"
    assert (m / "a@2.json").read_text() == "3\n"
    assert (m / "v1.2@b.csv@1:@::2.tsv").read_text() == "2\n4\n"


def test_list_chooses_the_forms_that_are_shown(file, mount):
    file["image"], file["line"], file["shadowed"] = ramp(2, 2), ramp(3), ramp(2, 2)
    file.create_group("shadowed.png")
    assert sorted(os.listdir(mount(file, "list=png"))) == [
        "image.png",
        "line.png",
        "shadowed",
        "shadowed.png",
    ]


def test_list_takes_several_forms(file, mount):
    file["d"] = ramp(3)
    m = mount(file, "list=npy+info")
    assert sorted(os.listdir(m)) == ["d.info", "d.npy"]
    assert np.load(m / "d.npy").tolist() == np.fromfile(m / "d", "i4").tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("name", "reason"),
    [("d@3", "out of range"), ("d@::0", "zero"), ("d@1;2", "number"), ("d@0.png", "shape")],
)
def test_an_impossible_view_is_enoent_with_the_reason_in_the_log(file, mount, name, reason):
    file["d"] = ramp(3)
    m = mount(file)
    with fails_with(errno.ENOENT):
        os.stat(m / name)
    assert name in m.log() and reason in m.log()


def test_ordinary_probing_logs_nothing(file, mount):
    file["d"], file["g/e"] = ramp(3), 1
    m = mount(file)
    for name in (
        ".git",
        ".Trash-0",
        "autorun.inf",
        "d.swp",
        "d~",
        "d.gz",
        "x.npy",
        "x@1",
        "g/.hidden",
    ):
        assert not (m / name).exists()
    assert m.log() == ""


def test_forgotten_views_free_their_memory(file, mount):
    if os.geteuid() != 0:
        pytest.skip("only root can remount")
    file["d"] = ramp(100_000)
    m = mount(file)

    def resident_after(indices):
        for index in indices:
            os.stat(m / f"d@{index}:.npy")
        # A remount makes the kernel forget the unused names of this mount alone.
        run("mount", "--internal-only", "-o", "remount,ro", m)
        return int(re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{m.pid}/status").read_text())[1])

    sizes = [resident_after(range(start, start + 5000)) for start in range(0, 40_000, 5000)]
    assert sizes[-1] - sizes[2] < 4 << 10, sizes
