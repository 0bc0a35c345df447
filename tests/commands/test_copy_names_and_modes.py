"""`h5fs cp`: a copy is what its suffix says, and is no more readable than its sources."""

import json
import os
import stat

import h5py
import numpy as np
import pandas as pd
import pytest
import tifffile
import zarr

from support import assert_refused
from support.arrays import ramp


@pytest.fixture
def cp(h5fs, file, tmp_path):
    def run(*words):
        file.close()
        return h5fs("cp", *words, cwd=tmp_path, umask=0o022)

    return run


def test_the_destination_names_the_format_if_the_path_does_not(cp, file, tmp_path):
    file["d"], file["t/a"], file["t/b"] = ramp(2, 3), [1, 2], [3, 4]
    file["d"].attrs["units"] = "m"
    file["d.npy"], file["link"] = "another object", h5py.SoftLink("/d")
    copies = {
        **{"d": "d.npy", "link": "l.NPY", "d@1": "row.tsv", "d.tif": "d.tiff", "d.csv": "d.txt"},
        **{"t": "t.csv", "d.attrs/units": "units.json", "d.info": "i.json", ".index": "i.tsv"},
    }
    for path, name in copies.items():
        done = cp(f"data.h5/{path}", name)
        assert done.returncode == 0, done.stderr
    for values in [np.load(tmp_path / "d.npy"), np.load(tmp_path / "l.NPY")]:
        np.testing.assert_array_equal(values, ramp(2, 3), strict=True)
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "d.tiff"), ramp(2, 3))
    assert (tmp_path / "row.tsv").read_text().split() == ["4", "5", "6"]
    assert (tmp_path / "t.csv").read_text().split() == ["a,b", "1,3", "2,4"]
    assert json.loads((tmp_path / "units.json").read_text()) == "m"
    assert json.loads((tmp_path / "i.json").read_text())["shape"] == [2, 3]
    assert (tmp_path / "i.tsv").read_text().startswith("path\tkind")


@pytest.mark.parametrize(
    "words",
    [
        *(f"data.h5/d x.{suffix}" for suffix in ["h5", "NC", "hdf5", "h5ad", "nxs", "mat", "mtx"]),
        *(f"data.h5/d x.{suffix}" for suffix in ["loom", "jld2", "csv.gz", "jpg", "zarr"]),
        "data.h5/d.csv x.npy",
        "data.h5/d.npy x.h5",
        "data.h5/d.info x.csv",
        "data.h5/.tree x.json",
        "data.h5/.zarr/d/c/0 x.npy",
        "-r data.h5 x.h5",
    ],
)
def test_a_suffix_that_would_lie_is_refused(cp, file, tmp_path, words):
    file["d"] = ramp(4)
    assert_refused(cp(*words.split()), "cannot be copied to a")
    assert os.listdir(tmp_path) == ["data.h5"]


def test_files_keep_their_bytes_and_arrays_get_the_format_of_their_name(cp, file, tmp_path):
    file.create_dataset("plain", data=np.frombuffer(b"bytes", "u1"), maxshape=(None,))
    file["config.json"], file["image.tif"] = '{"a": 1}', ramp(2, 3)
    (tmp_path / "notes").write_text("bytes")
    for path, name in [("data.h5/plain", "a.npy"), ("data.h5/plain", "b.h5"), ("notes", "c.csv")]:
        assert cp(path, name).returncode == 0
        assert (tmp_path / name).read_text() == "bytes"
    assert cp("-r", "data.h5", "all").returncode == 0
    assert (tmp_path / "all/config.json").read_text() == '{"a": 1}'
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "all/image.tif"), ramp(2, 3))


def test_raw_bytes_whose_own_name_would_lie_get_another_suffix(cp, file, tmp_path):
    file["run.nc"], file["run.nc.bin"], file["link"] = ramp(4), ramp(2), h5py.SoftLink("run.nc")
    assert cp("-r", "data.h5", "all").returncode == 0
    copies = {path.name: path.read_bytes() for path in (tmp_path / "all").iterdir()}
    four, two = ramp(4).tobytes(), ramp(2).tobytes()
    assert copies == {"run.nc.bin.bin": four, "link": four, "run.nc.bin": two}


def test_a_link_whose_name_would_lie_is_copied(cp, file, tmp_path):
    file["g/d"], file["g/i.tif"], file["l.h5.bin"] = ramp(4), ramp(2, 3), ramp(2)
    links = {"l.npy": "g/d", "l.h5": "g/d", "chain": "l.h5", "j.npy": "g/i.tif", "k.tif": "g/i.tif"}
    file.update({name: h5py.SoftLink(target) for name, target in links.items()})
    assert cp("-r", "data.h5", "all").returncode == 0
    top = tmp_path / "all"
    kept = {path.name: os.readlink(path) for path in top.iterdir() if path.is_symlink()}
    assert kept == {"chain": "l.h5.bin.bin", "k.tif": "g/i.tif"}
    assert (top / "chain").read_bytes() == np.load(top / "l.npy").tobytes() == ramp(4).tobytes()
    np.testing.assert_array_equal(np.load(top / "j.npy"), ramp(2, 3))


def test_other_names_of_a_format_give_that_format(cp, file, tmp_path):
    file["t/a"] = [1, 2]
    for words in ["data.h5/t t.feather", "data.h5/t t.ndjson", "-r data.h5/t t.zarr"]:
        assert cp(*words.split()).returncode == 0
    assert pd.read_feather(tmp_path / "t.feather").a.tolist() == [1, 2]
    assert pd.read_json(tmp_path / "t.ndjson", lines=True).a.tolist() == [1, 2]
    assert zarr.open(tmp_path / "t.zarr")["a"][:].tolist() == [1, 2]


def modes(top):
    paths = [top, *top.rglob("*")]
    return {str(path.relative_to(top)): stat.S_IMODE(path.stat().st_mode) for path in paths}


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o644])
def test_a_copy_has_the_readers_of_its_source(cp, file, tmp_path, mode):
    file["g/x"] = ramp(3)
    (tmp_path / "data.h5").chmod(mode)
    (tmp_path / "old").touch(0o644)
    for words in ["data.h5/g/x new", "data.h5/g/x old", "-r data.h5 all"]:
        assert cp(*words.split()).returncode == 0
    found, searchable = modes(tmp_path), mode | (mode & 0o444) >> 2
    assert [found[name] for name in ["new", "old", "all/g/x"]] == [mode] * 3
    assert [found[name] for name in ["all", "all/g"]] == [searchable] * 2


def test_what_comes_from_a_private_linked_file_is_private(cp, file, mount, tmp_path):
    with h5py.File(tmp_path / "secret.h5", "w") as secret:
        secret["g/x"] = ramp(3)
    file["own"], file["linked"] = ramp(3), h5py.ExternalLink("secret.h5", "/g")
    for name, source in {"virtual": ("secret.h5", "g/x"), "nested": (".", "virtual")}.items():
        layout = h5py.VirtualLayout((3,), "<i4")
        layout[:] = h5py.VirtualSource(*source, (3,))
        file.create_virtual_dataset(name, layout)
    file.create_dataset("external", data=ramp(3), external=str(tmp_path / "secret.bin"))
    file.close()
    for name, mode in {"secret.h5": 0o600, "secret.bin": 0o600, "data.h5": 0o644}.items():
        (tmp_path / name).chmod(mode)
    assert cp("-r", "data.h5", "all").returncode == 0
    views = [".tree", ".index.csv", ".decoded.json", ".zarr/zarr.json", "virtual.npy"]
    assert cp(*(f"data.h5/{view}" for view in views), "all").returncode == 0
    assert {name for name, mode in modes(tmp_path / "all").items() if mode & 0o077} == {".", "own"}
    for name in [*views, "nested", ".zarr/virtual/c/0", "own", ".zarr/own/c/0"]:
        m = mount(tmp_path / "data.h5")
        assert (m / name).stat().st_mode & 0o777 == (0o644 if "own" in name else 0o600), name


def test_a_plain_file_with_a_private_mode_stays_private(cp, file, mount, tmp_path):
    m = mount(file, "rw")
    for name, mode in {"open": 0o644, "secret": 0o600}.items():
        (m / name).write_text("text")
        (m / name).chmod(mode)
    m.unmount()
    (tmp_path / "data.h5").chmod(0o644)
    assert cp("-r", "data.h5", "all").returncode == 0
    assert modes(tmp_path / "all") == {".": 0o755, "open": 0o644, "secret": 0o600}


def test_a_folders_private_entries_stay_private(cp, tmp_path):
    (tmp_path / "top/closed").mkdir(parents=True)
    for name, mode in {"open": 0o644, "secret": 0o600, "closed/inner": 0o644}.items():
        (tmp_path / "top" / name).touch()
        (tmp_path / "top" / name).chmod(mode)
    (tmp_path / "top").chmod(0o755)
    (tmp_path / "top/closed").chmod(0o700)
    assert cp("-r", "top", "copy").returncode == 0
    assert modes(tmp_path / "copy") == modes(tmp_path / "top")
    assert cp("top/.index.csv", "index.csv").returncode == 0
    assert modes(tmp_path)["index.csv"] == 0o600


def test_a_mount_shows_the_readers_of_its_sources(file, mount, sample, tmp_path):
    file["own"], file["linked"] = ramp(3), h5py.ExternalLink("sample.h5", "greeting")
    file.close()
    sample.chmod(0o600)
    (tmp_path / "data.h5").chmod(0o644)
    assert modes(mount(tmp_path / "data.h5").path) == {".": 0o755, "own": 0o644, "linked": 0o600}
    assert set(modes(mount(sample).path).values()) == {0o700, 0o600}
    assert set(modes(mount(sample, "umask=022").path).values()) == {0o755, 0o644}
