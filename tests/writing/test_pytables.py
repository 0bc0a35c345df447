"""After any edit, PyTables and pandas give right answers and can go on writing."""

import os

import h5py
import numpy as np
import pandas as pd
import pytest
import tables

from support.arrays import ramp
from support.editing import append, pwrite, set_xattr, shell, shell_fails

ROWS = 5000
ROW = np.dtype([("index", "<i8"), ("n", "<i8")])


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "frame.h5"
    pd.DataFrame({"n": np.arange(ROWS)}).to_hdf(path, key="df", format="table", data_columns=True)
    return path


@pytest.fixture
def m(path, mount):
    return mount(path, "rw")


def rows(count):
    """As the fixture's rows, but the last `n` is -1."""
    values = np.array([(n, n) for n in range(count)], ROW)
    values["n"][-1] = -1
    return values


EDITS = {
    "append": (ROWS + 1, lambda table: append(table, rows(ROWS + 1)[-1].tobytes())),
    "in-place": (ROWS, lambda table: pwrite(table, 16 * ROWS - 8, np.int64(-1).tobytes())),
    "field": (ROWS, lambda table: rows(ROWS)["n"].tofile(f"{table}.fields/n")),
    "replace": (ROWS + 7, lambda table: table.write_bytes(rows(ROWS + 7).tobytes())),
    "npy": (10, lambda table: np.save(f"{table}.npy", rows(10))),
}


@pytest.mark.parametrize("edit", EDITS)
def test_queries_see_a_changed_table(path, m, edit):
    count, change = EDITS[edit]
    change(m / "df/table")
    assert os.getxattr(m / "df/table", "user.NROWS") == str(count).encode()
    m.unmount()
    assert pd.read_hdf(path, where="n < 0").index.tolist() == [count - 1]
    more = pd.DataFrame({"n": [-2]}, index=[9999])
    more.to_hdf(path, key="df", format="table", append=True)
    assert pd.read_hdf(path, where="n < 0")["n"].tolist() == [-1, -2]


def test_queries_see_a_resized_table(path, m):
    set_xattr(m / "df/table", "h5fs.shape", "[10]")
    m.unmount()
    assert pd.read_hdf(path, where="n > 7")["n"].tolist() == [8, 9]
    with h5py.File(path) as file:
        assert file["df/table"].attrs["NROWS"] == 10


def test_a_renamed_table_takes_its_indexes_along(path, m):
    shell("mv df/table moved", m)
    append(m / "moved", rows(ROWS + 1)[-1].tobytes())
    m.unmount()
    with tables.open_file(path) as file:
        assert file.root.moved.cols.n.index.dirty
        assert file.root.moved.get_where_list("n < 0").tolist() == [ROWS]


def test_bookkeeping_cannot_be_made_wrong(path, m):
    append(m / "df/table", rows(ROWS + 1)[-1].tobytes())
    for command in [
        "setfattr -n user.NROWS -v 3 df/table",
        "setfattr -n user.CLASS -v ARRAY df/table",
        "setfattr -n user.FIELD_0_NAME -v other df/table",
        "setfattr -n user.DIRTY -v 0 df/_i_table/n",
        "rm df/_i_table/n.attrs/DIRTY",
        "rm df/table.attrs/VERSION",
        "mv df/table.attrs/CLASS df/table.attrs/other",
    ]:
        assert shell_fails(command, m), command
    m.unmount()
    assert pd.read_hdf(path, where="n < 0").index.tolist() == [ROWS]


@pytest.mark.parametrize(
    "command",
    ["cp -a {0}/. {1}", "rsync -rX {0}/ {1}", "tar c --xattrs -C {0} . | tar x --xattrs -C {1}"],
    ids=["cp", "rsync", "tar"],
)
def test_pandas_reads_and_extends_a_copy(path, mount, tmp_path, command):
    frame = pd.DataFrame({"x": [0.5, 1.5], "word": ["a", "bc"]})
    frame.to_hdf(path, key="words", format="table")
    frame[["x"]].to_hdf(path, key="fixed")
    source, copy = mount(path), mount(tmp_path / "copy.h5", "create")
    shell(command.format(source, copy), tmp_path)
    copy.unmount()
    path = tmp_path / "copy.h5"
    frame.to_hdf(path, key="words", format="table", append=True)
    pd.testing.assert_frame_equal(pd.read_hdf(path, "words"), pd.concat([frame, frame]))
    pd.testing.assert_frame_equal(pd.read_hdf(path, "fixed"), frame[["x"]])
    assert pd.read_hdf(path, "df", where="n > 4997")["n"].tolist() == [4998, 4999]


def test_new_strings_are_pytables_strings(path, m):
    shell("echo 'a title' > df/table.attrs/TITLE; echo 'Één zin.' > df.attrs/note", m)
    m.unmount()
    with tables.open_file(path) as file:
        assert (file.root.df.table.title, file.root.df._v_attrs.note) == ("a title", "Één zin.")
    with h5py.File(path) as file:
        assert file["df"].attrs.get_id("note").dtype.kind == "S"


def test_an_array_that_can_no_longer_grow_is_no_earray(tmp_path, mount):
    with tables.open_file(tmp_path / "arrays.h5", "w") as file:
        file.create_earray("/", "a", obj=ramp(3))
    m = mount(tmp_path / "arrays.h5", "rw")
    np.save(m / "a.npy", np.ones((2, 2)))
    m.unmount()
    with tables.open_file(tmp_path / "arrays.h5") as file:
        assert file.root.a.read().tolist() == [[1, 1], [1, 1]]
