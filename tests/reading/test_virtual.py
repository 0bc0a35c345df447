"""Virtual datasets, whose parts lie in other datasets."""

import errno

import h5py
import numpy as np
import pytest
from h5py import VirtualLayout, VirtualSource, h5s

from support import fails_with, pread
from support.arrays import assert_holds, creation_list, ramp

# A row is several pages, so that the kernel can read one without its neighbours.
ROW = 16384
ROW_BYTES = 4 * ROW


def write_part(path, values):
    path.parent.mkdir(exist_ok=True)
    with h5py.File(path, "w") as file:
        maxshape = (None, *values.shape[1:])
        file.create_dataset("x", data=values, maxshape=maxshape, compression="gzip")


@pytest.fixture
def rows(file, tmp_path):
    """A file whose `v` takes row N from `parts/N.h5`, and has a last row that nothing maps."""
    layout = VirtualLayout((4, ROW), "i4")
    for number, row in enumerate(ramp(3, ROW)):
        write_part(tmp_path / f"parts/{number}.h5", row)
        layout[number] = VirtualSource(f"parts/{number}.h5", "x", (ROW,))
    file.create_virtual_dataset("v", layout, fillvalue=-1)
    return file


def test_sources_are_found_beside_the_file_and_gaps_are_filled(rows, mount):
    assert_holds(mount(rows, cwd="/") / "v", np.vstack([ramp(3, ROW), np.full(ROW, -1, "i4")]))


@pytest.mark.parametrize("lost", ["file", "dataset"])
def test_an_absent_source_fails_its_own_bytes_and_is_named(rows, mount, tmp_path, lost):
    (tmp_path / "parts/1.h5").unlink()
    if lost == "dataset":
        h5py.File(tmp_path / "parts/1.h5", "w").close()
    m = mount(rows)
    with fails_with(errno.EIO):
        pread(m / "v", ROW_BYTES, 4096)
    assert "1.h5" in m.log()
    for row in (0, 2):
        assert pread(m / "v", row * ROW_BYTES, ROW_BYTES) == ramp(3, ROW)[row].tobytes()


def test_missing_fill_gives_the_fill_value(rows, mount, tmp_path):
    (tmp_path / "parts/1.h5").unlink()
    expected = ramp(4, ROW)
    expected[[1, 3]] = -1
    assert_holds(mount(rows, "missing=fill") / "v", expected)


def test_external_none_opens_no_source(rows, mount):
    path = mount(rows, "external=none") / "v"
    with fails_with(errno.EIO, errno.EACCES, errno.EPERM):
        path.read_bytes()


def test_strided_sources_interleave(file, mount, tmp_path):
    write_part(tmp_path / "even.h5", ramp(5, 12))
    write_part(tmp_path / "odd.h5", -ramp(5, 6))
    layout = VirtualLayout((10, 6), "i4")
    layout[0::2] = VirtualSource("even.h5", "x", (5, 12))[:, 1::2]
    layout[1::2] = VirtualSource("odd.h5", "x", (5, 6))
    file.create_virtual_dataset("v", layout)
    expected = np.stack([ramp(5, 12)[:, 1::2], -ramp(5, 6)], axis=1)
    assert_holds(mount(file) / "v", expected)


def test_a_source_in_the_same_file_may_differ_in_type_and_shape(file, mount):
    file["x"] = ramp(24, dtype=">i2")
    layout = VirtualLayout((4, 6), "f8")
    layout[...] = VirtualSource(".", "x", (24,))
    file.create_virtual_dataset("v", layout)
    assert_holds(mount(file) / "v", ramp(4, 6, dtype="f8"))


def test_an_unlimited_mapping_takes_its_length_from_the_source(file, mount, tmp_path):
    write_part(tmp_path / "log.h5", ramp(7, 3))
    layout = VirtualLayout((1, 3), "i4", maxshape=(None, 3))
    source = VirtualSource("log.h5", "x", (1, 3), maxshape=(None, 3))
    layout[: h5py.UNLIMITED] = source[: h5py.UNLIMITED]
    file.create_virtual_dataset("v", layout)
    assert_holds(mount(file) / "v", ramp(7, 3))


def test_a_name_pattern_maps_as_many_files_as_there_are(file, mount, tmp_path):
    for number, block in enumerate(ramp(3, 2, 5)):
        write_part(tmp_path / f"part-{number}.h5", block)
    space = h5s.create_simple((0, 5), (h5s.UNLIMITED, 5))
    space.select_hyperslab((0, 0), (h5s.UNLIMITED, 1), stride=(2, 1), block=(2, 5))
    plist = creation_list()
    plist.set_virtual(space, b"part-%b.h5", b"x", h5s.create_simple((2, 5)))
    h5py.h5d.create(file.id, b"v", h5py.h5t.STD_I32LE, space, plist)
    assert_holds(mount(file) / "v", ramp(6, 5))


def test_an_absent_source_is_noticed_through_another_virtual_dataset(file, mount):
    for name, source in [("inner", ("gone.h5", "x")), ("outer", (".", "inner"))]:
        layout = VirtualLayout((4,), "i4")
        layout[...] = VirtualSource(*source, (4,))
        file.create_virtual_dataset(name, layout)
    path = mount(file) / "outer"
    with fails_with(errno.EIO):
        path.read_bytes()
