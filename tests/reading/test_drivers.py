"""HDF5 files that are stored as several files."""

import h5py
import pytest

from support import assert_refused
from support.arrays import assert_holds, call_libhdf5, ramp

VALUES = ramp(60, 70)


def create(folder, driver):
    if driver == "family":
        return h5py.File(folder / "run%05d.h5", "w", driver="family", memb_size=8192)
    access = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
    if driver == "split":
        access.set_fapl_split(meta_ext=b"-m.h5", raw_ext=b"-r.h5")
    else:
        call_libhdf5("H5Pset_fapl_multi", access, None, None, None, None, True)
    return h5py.File(h5py.h5f.create(bytes(folder / "run"), fapl=access))


@pytest.fixture
def members(tmp_path, driver):
    """The folder of a set called `run`, stored by the test's driver."""
    folder = tmp_path / "set"
    folder.mkdir()
    with create(folder, driver) as file:
        file["contiguous"] = VALUES
        file.create_dataset("chunked", data=VALUES, chunks=(16, 16), compression="gzip")
        file["text"] = "hello"
    return folder


@pytest.mark.parametrize("named", [False, True], ids=["tried", "named"])
@pytest.mark.parametrize(
    ("driver", "name"),
    [
        ("family", "run%05d.h5"),
        ("family", "run00000.h5"),
        ("family", "run00002.h5"),
        ("split", "run"),
        ("split", "run-m.h5"),
        ("split", "run-r.h5"),
        ("multi", "run"),
        ("multi", "run-s.h5"),
        ("multi", "run-r.h5"),
    ],
)
def test_a_set_mounts_by_its_pattern_or_any_member(members, mount, driver, name, named):
    m = mount(members / name, *([f"driver={driver}"] if named else []))
    assert_holds(m / "contiguous", VALUES)
    assert_holds(m / "chunked", VALUES)
    assert (m / "text").read_text() == "hello"


@pytest.mark.parametrize(
    ("driver", "name", "lost"),
    [
        ("family", "run%05d.h5", "run00001.h5"),
        ("family", "run00001.h5", "run00000.h5"),
        ("split", "run-m.h5", "run-r.h5"),
        ("multi", "run", "run-b.h5"),
    ],
)
def test_a_missing_member_is_named(members, h5fs, point, name, lost):
    (members / lost).unlink()
    assert_refused(h5fs(members / name, point), lost)


@pytest.mark.parametrize("driver", ["family"])
def test_a_named_driver_is_the_only_one_tried(members, h5fs, point):
    assert_refused(h5fs("-o", "driver=sec2", members / "run00000.h5", point), "run00000.h5")


def test_numbered_files_that_are_whole_are_not_taken_for_a_family(tmp_path, mount):
    for number in range(2):
        with h5py.File(tmp_path / f"scan{number:05}.h5", "w") as file:
            file["number"] = str(number)
    assert (mount(tmp_path / "scan00001.h5") / "number").read_text() == "1"
