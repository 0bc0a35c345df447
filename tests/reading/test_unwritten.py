"""What was never written costs no time or disk, and a copy that cannot fit is refused at once."""

import os
import struct

import h5py
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

from support import assert_refused, findings

SIDE = 1 << 19
SPOTS = [(0, 5), (70_000, SIDE - 1), (SIDE - 1, 300_000)]


def scatter(file, name="x", **options):
    dataset = file.create_dataset(name, (SIDE, SIDE), "u1", chunks=(8, 64), **options)
    for spot in SPOTS:
        dataset[spot] = 7
    return dataset


def stored(path):
    return path.stat().st_blocks * 512


@pytest.mark.parametrize(
    ("view", "shape", "spots"),
    [
        ("x", (SIDE, SIDE), SPOTS),
        ("x@::-1,1:", (SIDE, SIDE - 1), [(SIDE - 1 - y, x - 1) for y, x in SPOTS]),
        ("never", (SIDE, SIDE), []),
        ("virtual", (SIDE, SIDE), [(9, 5)]),
        ("mirror", (SIDE, SIDE), SPOTS),
    ],
)
def test_a_copy_has_holes(h5fs, file, tmp_path, view, shape, spots):
    scatter(file, compression="gzip")
    file.create_dataset("never", (SIDE, SIDE), "u1")
    layout = h5py.VirtualLayout((SIDE, SIDE), "u1")
    layout[9, :100] = h5py.VirtualSource(file["x"])[0, :100]
    file.create_virtual_dataset("virtual", layout)
    layout = h5py.VirtualLayout((SIDE, SIDE), "u1")
    layout[:] = h5py.VirtualSource(file["x"])
    file.create_virtual_dataset("mirror", layout)
    file.close()
    done = h5fs("cp", tmp_path / "data.h5" / view, tmp_path / "x.npy")
    assert done.returncode == 0, done.stderr
    assert stored(tmp_path / "x.npy") < 4 << 20
    copy = np.load(tmp_path / "x.npy", mmap_mode="r")
    assert (copy.shape, [copy[spot] for spot in spots]) == (shape, [7] * len(spots))


@pytest.mark.parametrize("seed", range(4))
def test_a_copy_with_holes_has_every_value(h5fs, tmp_path, seed):
    random = np.random.default_rng(seed)
    shape, chunks = (90, 210, 250), tuple(random.integers(3, 40, 3))
    maxshape = [(None, 210, 250), (95, None, 250), (90, 333, None), shape][seed]
    with h5py.File(tmp_path / "data.h5", "w", libver="latest") as file:
        options = {"chunks": chunks, "maxshape": maxshape, "fillvalue": 9 * (seed == 3)}
        dataset = file.create_dataset("x", shape, "<i4", **options)
        for corner in random.integers(0, shape, (12, 3)):
            dataset[tuple(slice(start, start + 9) for start in corner)] = random.integers(1, 99)
        values = dataset[...]
    assert h5fs("cp", tmp_path / "data.h5/x", tmp_path).returncode == 0
    assert (tmp_path / "x").read_bytes() == values.tobytes()
    assert seed == 3 or stored(tmp_path / "x") < values.nbytes


@pytest.mark.parametrize("seed", range(4))
def test_a_virtual_copy_with_holes_has_every_value(h5fs, tmp_path, seed):
    random = np.random.default_rng(seed)
    layout = h5py.VirtualLayout((6, 1000, 1000), "<i4")
    with h5py.File(tmp_path / "data.h5", "w") as file:
        for n, fill in enumerate(random.permutation([0, 0, 0, 0, 9])):
            chunks = tuple(random.integers(20, 90, 2)) if n else None
            source = file.create_dataset(
                f"s{n}", (1100, 1000), "<i4", chunks=chunks, fillvalue=fill
            )
            for y, x in random.integers(0, 1000, (n, 2)):
                source[y : y + 9, x] = n
            layout[n] = h5py.VirtualSource(source)[20 * n : 20 * n + 1000]
        values = file.create_virtual_dataset("x", layout, fillvalue=9 * (seed == 3))[...]
    assert h5fs("cp", tmp_path / "data.h5/x", tmp_path).returncode == 0
    assert (tmp_path / "x").read_bytes() == values.tobytes()
    assert seed == 3 or stored(tmp_path / "x") < values.nbytes / 2


def test_the_holes_of_an_ordinary_file_stay(h5fs, tmp_path):
    with (tmp_path / "image").open("wb") as stream:
        os.pwrite(stream.fileno(), b"data", 1 << 30)
        stream.truncate(1 << 36)
    assert h5fs("cp", tmp_path / "image", tmp_path / "copy").returncode == 0
    with (tmp_path / "copy").open("rb") as stream:
        assert os.pread(stream.fileno(), 5, 1 << 30) == b"data\0"
        assert stream.seek(0, os.SEEK_END) == 1 << 36
    assert stored(tmp_path / "copy") < 1 << 20


@pytest.mark.parametrize("name", ["filled", "filled.npy", "", "filled.frames", ".zarr"])
def test_a_copy_that_cannot_fit_writes_nothing(h5fs, file, tmp_path, name):
    file.create_dataset("filled", (1 << 50, 1 << 10), "u1", chunks=(1, 8), fillvalue=1)
    file.create_virtual_dataset("virtual", h5py.VirtualLayout((1 << 30, 1 << 30), "u1"))
    file.close()
    assert_refused(h5fs("cp", "-r", tmp_path / "data.h5" / name, tmp_path / "copy"), "no space")
    assert os.listdir(tmp_path) == ["data.h5"]


def test_diff_reads_only_what_either_side_has_written(h5fs, tmp_path):
    for name, fill in {"a": 0, "b": 0, "c": 1}.items():
        with h5py.File(tmp_path / f"{name}.h5", "w") as file:
            scatter(file, fillvalue=fill)[1234, 5678] = 3 * (name == "b")
    assert findings(h5fs("diff", "a.h5", "a.h5", cwd=tmp_path)) == []
    listed = findings(h5fs("diff", "-r", "a.h5", "b.h5", cwd=tmp_path))
    assert listed == ["/x: 1 difference", "  [1234,5678]\t0\t3\t3"]
    listed = findings(h5fs("diff", "-rn1", "a.h5", "c.h5", cwd=tmp_path))
    assert listed == [f"/x: {SIDE * SIDE - 4} differences", "  [0,0]\t0\t1\t1"]


def test_a_tiff_whose_one_strip_is_absent_takes_no_room(importer):
    tags = {256: SIDE, 257: SIDE, 258: 8, 259: 1, 262: 1, 273: 0, 277: 1, 278: SIDE, 279: 0}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    tiff = b"II*\0" + struct.pack("<IH", 8, len(tags)) + entries + bytes(4)
    assert importer.run(importer.write("v.tif", tiff)).returncode == 0
    assert importer.file.stat().st_size < 1 << 16
    with h5py.File(importer.file) as file:
        assert (file["t"].shape, file["t"].maxshape, file["t"][9, 9]) == ((SIDE,) * 2,) * 2 + (0,)


@pytest.mark.parametrize("colours", [(), (3,)])
def test_only_the_tiles_that_a_tiff_has_are_stored(importer, tmp_path, colours):
    tiles = [np.full((16, 32, *colours), n + 1, "u2") if n % 3 == 0 else None for n in range(24)]
    options = {"tile": (16, 32), "photometric": "rgb" if colours else "minisblack"}
    path = tmp_path / "v.tif"
    tifffile.imwrite(path, iter(tiles), shape=(2, 40, 100, *colours), dtype="u2", **options)
    values = tifffile.imread(path)
    assert_array_equal(importer(path), values, strict=True)
    assert_array_equal(importer(path, "--append"), np.concatenate([values, values]))
    with h5py.File(importer.file, "r+") as file:
        assert file["t"].id.get_num_chunks() == 16
        file["bound"] = file["other name"] = file.create_dataset(None, data=values + 1)
        file.create_dataset("filled", data=values, maxshape=(None, *values.shape[1:]), fillvalue=9)
    assert_array_equal(importer(path, "--replace", to="bound"), values)
    assert_array_equal(importer(path, "--append", to="filled")[2:], values)
