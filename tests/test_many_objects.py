"""What is learnt ahead of a program, or kept after a file is closed, is never wrong."""

import os
import random

import h5py
import numpy as np
import pytest

from support import run, wait_until

COUNT = 3000


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """A group of datasets of many sizes, among other links, and the sizes by name."""
    path = tmp_path_factory.mktemp("wide") / "wide.h5"
    sizes = {}
    # So wide a type fills the room for answers, which then starts over.
    record = np.dtype([(f"column_with_a_long_name_{number}", "u1") for number in range(20)])
    with h5py.File(path, "w", libver="latest") as file:
        for number in range(COUNT):
            dtype = record if number % 3 == 0 else "f4"
            sizes[f"d{number}"] = file.create_dataset(f"d{number}", (number,), dtype).nbytes
            if number % 50 == 0:
                file.create_group(f"group{number}")
                file[f"soft{number}"] = h5py.SoftLink("d0")
    return path, sizes


@pytest.mark.parametrize("order", ["listed", "shuffled"])
def test_each_member_of_a_large_group_has_its_own_size(wide, mount, order):
    path, sizes = wide
    m = mount(path)
    names = [name for name in os.listdir(m) if name in sizes]
    if order == "shuffled":
        random.Random(0).shuffle(names)
    assert {name: (m / name).stat().st_size for name in names} == sizes


def test_an_edit_outdates_what_was_learnt_ahead(file, mount):
    for number in range(300):
        file.create_dataset(f"d{number:03}", (4,), "u1", maxshape=(None,))
    m = mount(file, "rw")
    run("ls", "-l", m)
    os.truncate(m / "d001", 9)
    sizes = [(m / f"d{number:03}").stat().st_size for number in [*range(300), 1]]
    assert sizes == [4, 9, *[4] * 298, 9]


def write_named(path, text):
    with h5py.File(path, "w") as file:
        # The text's place in the file differs with its length.
        file["padding"] = np.zeros(len(text))
        file["entry/name"] = np.bytes_(text)


def test_a_file_that_changed_while_it_was_closed_is_read_anew(tmp_path, mount):
    (tmp_path / "top").mkdir()
    names = {f"{number}.h5": f"sample {number}" for number in range(150)}
    for name, text in names.items():
        write_named(tmp_path / "top" / name, text)
    m = mount(tmp_path / "top")

    def read_all():
        return {name: (m / name / "entry/name").read_text() for name in names}

    assert read_all() == names
    for name in list(names)[::7]:
        names[name] += " after annealing"
        write_named(tmp_path / "top" / name, names[name])
    wait_until(lambda: read_all() == names, seconds=30)


def test_a_virtual_dataset_follows_its_sources_when_opened_anew(tmp_path, mount):
    with h5py.File(tmp_path / "part.h5", "w") as part:
        part.create_dataset("data", data=np.arange(2, dtype="u1"), maxshape=(None,))
    layout = h5py.VirtualLayout((2,), "u1", maxshape=(None,))
    source = h5py.VirtualSource("part.h5", "data", (2,), maxshape=(None,))
    layout[: h5py.h5s.UNLIMITED] = source[: h5py.h5s.UNLIMITED]
    with h5py.File(tmp_path / "whole.h5", "w") as whole:
        whole.create_virtual_dataset("data", layout)
    m = mount(tmp_path / "whole.h5")
    assert (m / "data").read_bytes() == b"\0\1"
    with h5py.File(tmp_path / "part.h5", "a") as part:
        part["data"].resize((5,))
    wait_until(lambda: (m / "data").stat().st_size == 5)


def test_many_slices_of_one_dataset_need_few_calls_to_a_worker(file, mount):
    file["d"] = range(2000)
    file["d@1999"] = [7, 8]
    m = mount(file)
    assert [(m / f"d@{index}").stat().st_size for index in range(2000)] == [8] * 1999 + [16]
    assert m.stats()["worker_calls"] < 200
