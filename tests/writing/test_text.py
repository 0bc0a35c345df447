"""Writing an array's values as text, through its `.csv`, `.tsv` and `.json`."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys

import h5py
import numpy as np
import pandas as pd
import pytest

from support import fails_with, wait_until
from support.arrays import ramp
from support.editing import (
    append,
    assert_only_values_changed,
    assert_unchanged,
    kill,
    refused,
    reopened,
    shell,
    shell_fails,
    small_disk,
    snapshot,
    writable,
)

TEXT = h5py.string_dtype()
COLOUR = h5py.enum_dtype({"red": 0, "=green": 1, "deep blue": 7}, "u1")
RECORD = np.dtype([("id", "<i4"), ("x", "<f8"), ("name", "S8")])
RECORDS = np.array([(1, 0.5, b"a"), (2, 1e-5, b"=b"), (3, -2.0, b"c;d, e")], RECORD)
AWKWARD = ['"q"', "=1+1", "'plain", "-", "-5", "@x", "\tx", " y ", "", "a,b;c", "l1\nl2", "C:\nx"]
AWKWARD += ["back\\n", "cr\r", "é€", "NA", "007", ""]


@pytest.fixture
def m(file, mount):
    file["d"] = ramp(3, 4)
    file["floats"] = np.array([[1.5, np.nan], [-0.25, 1e-7]], "<f4")
    file.create_dataset("log", data=ramp(2, 3), maxshape=(None, 3))
    file["records"] = RECORDS
    file["words"] = np.array(["a", "", "c"], TEXT)
    file["colours"] = np.array([0, 1], COLOUR)
    file["d"].attrs["matrix"] = np.eye(2)
    return writable(mount, file)


def test_slices_fields_records_strings_and_enums_take_text(m):
    shell(
        r"""
        echo 50 > d@0,0.csv
        echo '[7, 8]' > d@1,1:3.json
        printf '1\t2\n3\t4\n' > d@::-2,2:.tsv
        echo 9,8,7 > d@:,1.csv
        seq 7 9 > records.fields/id.csv
        echo 5,2.5,new > records@0.csv
        printf 'name,id,x\n"p,q",6,1e3\n' > records@1:2.csv
        echo 'b b' > words@1.csv
        echo '"z\n"' > words@-1.json
        echo deep blue > colours@0.tsv
        echo 0.123456789012 > floats@0,0.csv
        """,
        m,
    )
    assert_only_values_changed(
        m,
        d=[[50, 9, 3, 4], [5, 8, 8, 8], [9, 7, 1, 2]],
        records=[(5, 2.5, b"new"), (6, 1000, b"p,q"), (9, -2, b"c;d, e")],
        words=[b"a", b"b b", b"z\n"],
        colours=[7, 1],
        floats=[[0.123456789012, np.nan], [-0.25, 1e-7]],
    )


def arrays_of_every_type():
    random = np.random.default_rng(0)
    nested = np.dtype([("pos", [("x", "f4"), ("y", ">i2")]), ("v", "u1", (2, 2)), ("c", COLOUR)])
    mixed = np.dtype([("n", "i8"), ("text", TEXT), ("list", h5py.vlen_dtype("i4")), ("on", "?")])
    sequences = np.array([np.arange(n, dtype="f4") / 3 for n in range(3)], h5py.vlen_dtype("f4"))
    return {
        "scalar": np.float64(0.1),
        "string": np.array("two\nlines", TEXT),
        "extremes": np.array([-(2**63), 2**63 - 1]),
        "unsigned": np.array([[2**64 - 1, 0]], ">u8"),
        "doubles": np.array([5e-324, -0.0, np.inf, -np.inf, np.nan, 2.0**70, 1 / 3]),
        "singles": (random.normal(size=(2, 3, 4)) * 10.0 ** random.integers(-40, 38, 4)).astype(
            "f4"
        ),
        "halves": random.normal(size=5).astype("f2"),
        "complex": np.array([1 + 2j, -0.5j], "c8"),
        "booleans": np.array([[True, False]]),
        "colours": np.array([7, 1, 0, 5], COLOUR),
        "opaque": np.array([b"\x01\xff", b"\x00\x10"], "V2"),
        "texts": np.array(AWKWARD, TEXT),
        "grid": np.array(AWKWARD, TEXT).reshape(-1, 2),
        "semicolons": np.array([["a;b", " c;d"], ["e;f", " g;h"]], "S4"),
        "nested": np.array([((0.1, -3), [[1, 2], [3, 4]], 1)] * 2, nested),
        "mixed": np.array(
            [(1, "x,y", np.int32([1, 2]), True), (2, "", np.int32([]), False)], mixed
        ),
        "sequences": sequences,
    }


@pytest.mark.parametrize("suffix", ["csv", "tsv", "json"])
def test_what_is_exported_gives_another_array_the_same_values(tmp_path, mount, suffix):
    arrays = arrays_of_every_type()
    with h5py.File(tmp_path / "data.h5", "w") as file:
        for name, values in arrays.items():
            file[name] = values
            file.create_dataset(f"{name}2", values.shape, values.dtype)
        for name in ["texts2", "grid2"]:
            # Without a value that starts with one, quotes in TSV are a spreadsheet's.
            file[name][(0,) * file[name].ndim] = '"'
    m = writable(mount, tmp_path / "data.h5")
    for name in arrays:
        shutil.copyfile(m / f"{name}.{suffix}", m / f"{name}2.{suffix}")
    m.unmount()
    after = snapshot(m.source)
    for name in arrays:
        assert after[f"{name}2"][1] == m.before[name][1], name


@pytest.mark.parametrize("suffix", ["csv", "tsv", "json"])
def test_a_cell_that_is_unchanged_keeps_what_text_cannot_show(file, mount, suffix):
    file["bytes"] = np.array([b"cr\r", b"caf\xe9", b"'=x", b"old"], "S4")
    file["nans"] = np.array([0x7FF00000000007A2, 0xFFF8000000000000], "u8").view("f8")
    m = writable(mount, file)
    for name in ["bytes", "nans"]:
        path = m / f"{name}.{suffix}"
        path.write_bytes(path.read_bytes().replace(b"old", b"new"))
    with reopened(m) as after:
        assert after["bytes"][...].tolist() == [b"cr\r", b"caf\xe9", b"'=x", b"new"]
    assert snapshot(m.source)["nans"] == m.before["nans"]


@pytest.mark.parametrize(
    ("suffix", "saved"),
    [
        ("csv", b'\xef\xbb\xbfid,x,name\r\n1,0.5,a\r\n2,1.00E-05,\'=b\r\n30,-2,"c;d, e"\r\n,,\r\n'),
        ("csv", b'id;x;name\r\n1;0,5;a\r\n2;1E-05;=b\r\n30;-2;"c;d, e"'),
        ("csv", b'ID;X;Name\r\n1;0,5;a\r\n2;1E-05;=b\r\n30;-2;"c;d, e"'),
        ("csv", b'sep=;\nid;x;name;\n1;0,500;a;\n\n2;0,00001;=b;\n30;-2;"c;d, e";\n\n\n'),
        ("csv", b'"id","x","name"\r"1","0,5","a"\r"2","1e-5","\'=b"\r"30.0"," -2 ","c;d, e"\r'),
        ("tsv", b'id\tx\tname\r\n1\t0,5\ta\r\n2\t1E-05\t=b\r\n30\t-2\t"c;d, e"\r\n\t\t\r\n'),
        ("tsv", "id\tx\tname\r\n1\t.5\ta\r\n2\t1e-5\t=b\r\n30\t-2\tc;d, e\r\n".encode("utf-16")),
    ],
    ids=["excel", "semicolons", "other-case", "stray-rows", "all-quoted", "tabs", "utf-16"],
)
def test_a_table_is_taken_as_spreadsheets_save_it(m, suffix, saved):
    (m / f"records.{suffix}").write_bytes(saved)
    assert_only_values_changed(m, records=[*RECORDS[:2].tolist(), (30, -2, b"c;d, e")])


def test_empty_cells_are_taken_as_spreadsheets_and_pandas_save_them(file, mount):
    file["words"] = np.array(["a", "", "c", "", ""], TEXT)
    file["floats"] = [[1.0, np.nan], [np.nan, np.nan], [3.0, 4.0]]
    file["on"] = [False, True]
    m = writable(mount, file)
    (m / "words.csv").write_bytes(b"A\r\n\r\nC\r\n")
    (pd.read_csv(m / "floats.csv", header=None) * 2).to_csv(
        m / "floats.csv", header=False, index=False
    )
    (m / "on.csv").write_text("TRUE\nFALSE\n")
    assert_only_values_changed(
        m,
        words=[b"A", b"", b"C", b"", b""],
        floats=[[2, np.nan], [np.nan, np.nan], [6, 8]],
        on=[True, False],
    )


def test_json_is_taken_as_python_writes_it(m):
    values = [[np.inf, np.nan], [2, -np.inf]]
    (m / "floats.json").write_text(json.dumps(values, indent=2), encoding="utf-8-sig")
    assert_only_values_changed(m, floats=values)


@pytest.mark.parametrize("listing", ["raw", "csv"])
@pytest.mark.parametrize(
    "command",
    [
        "sed -i s/11/99/ d.csv",
        "sed -i s/11/99/ d@2.json",
        "sed -i.bak s/11/99/ d.csv; grep -q 11 d.csv.bak; rm d.csv.bak",
        "sed s/11/99/ d.tsv > draft; mv draft d.tsv",
        "vim -u NONE -N -i NONE -es -c 'set writebackup bkc=no bsk=' -c %s/11/99/ -c wq d.csv",
        "vim -u NONE -N -i NONE -es -c 'set writebackup bkc=yes bsk=' -c %s/11/99/ -c wq d.csv",
    ],
    ids=["sed", "sed-slice", "sed-backup", "mv", "vim-rename", "vim-copy"],
)
def test_editors_save_values(file, mount, command, listing):
    if not shutil.which(command.split()[0]):
        pytest.skip("the editor is not installed")
    file["d"] = ramp(3, 4)
    file["d"].attrs["units"] = "K"
    m = writable(mount, file, f"list={listing}")
    shell(command, m)
    assert_only_values_changed(m, d=np.where(ramp(3, 4) == 11, 99, ramp(3, 4)))


def test_sed_edits_a_field_and_a_frame(m):
    shell("sed -i s/2/20/ records.fields/id.csv; sed -i s/6/0/ log.frames/1.json", m)
    assert shell_fails("sed -i s/1/x/ records.fields/id.csv", m)
    records = RECORDS.copy()
    records["id"][1] = 20
    assert_only_values_changed(m, records=records, log=[[1, 2, 3], [4, 5, 0]])


def test_an_attribute_is_an_array_too(m):
    shell(r"printf '1,2\n3,4\n' > d.attrs/matrix.csv; sed -i s/4/5/ d.attrs/matrix.tsv", m)
    with reopened(m) as after:
        assert {name: value.tolist() for name, value in after["d"].attrs.items()} == {
            "matrix": [[1, 2], [3, 5]]
        }


def test_more_rows_grow_a_dataset_that_can_grow(m):
    shell("echo 7,8,9 >> log.csv; { cat log.tsv; printf '0\\t0\\t1\\n'; } > t; mv t log.tsv", m)
    shell("{ /bin/echo -n 1,1,1; /bin/echo 0; } >> log.csv", m)
    assert_only_values_changed(m, log=[[1, 2, 3], [4, 5, 6], [7, 8, 9], [0, 0, 1], [1, 1, 10]])


FAULTS = [
    ("d@0,0.csv", "five\n", "line 1: five is not a whole number"),
    ("d@0,0.csv", "1.5", "line 1: 1.5 is not a whole number"),
    ("d@0,0.csv", "3000000000\n", "is outside"),
    ("d@0,0.csv", "1,5\n", "line 1: it has 2 cells"),
    ("d@0,0.tsv", "1,000\n", "separator of thousands"),
    ("d@0,0.csv", "1\n2\n", "line 2: there are more values"),
    ("d@0.csv", "1\n2\n3\n", "3 of 4 lines"),
    ("d.csv", "1,2,3\n" * 4, "line 1: it has 3 cells"),
    ("d.csv", "1,2,3,4\n1,2,,4\n1,2,3,4\n", "line 2: cell 3: the cell is empty"),
    ("d.csv", '1,2,3,4\n1,"2\n', "line 2: a quote is opened"),
    ("d.csv", "\n", "0 of 3 lines"),
    ("d.json", "[[1,2,3,4],\n[1,2,3],\n[1,2,3,4]]", "line 2: a list has 3 of 4 items"),
    ("d.json", "[[1,2,3,4],\n[1,2,3,4],\n[1,2,3,true]]", "line 3: expected a number"),
    ("d.json", "[[1,2,3,4],", "cut off"),
    ("d@0,0.json", "[" * 100_000, "recursion limit"),
    ("floats@0,0.csv", "1e39\n", "too large"),
    ("floats@0,0.csv", "16777217\n", "would be rounded"),
    ("records.csv", "1;0,5;a\n2;1.200;b\n3;4;c\n", "line 2: column x: 1.200 could have"),
    ("records.csv", "1;0.5;a\n2;1,200;b\n3;4;c\n", "line 2: column x: 1,200 could have"),
    ("records.csv", "1;3.400;a\n2;1.200;b\n3;4;c\n", "line 1: column x: 3.400 could have"),
    ("floats@0,0.json", "null\n", "write nan"),
    ("records@0.csv", "1,2,far too long\n", "line 1: column name: a string of 12 bytes"),
    ("records@0.csv", "id,y,name\n1,2,a\n", 'the header\'s "y"'),
    ("records@0.csv", "id,x\n1,2\n", 'lacks the column "name"'),
    ("records@0.json", '{"id": 1, "x": 2}', "name is missing"),
    ("colours@0.csv", "pink\n", "enum's names"),
    ("words.csv", "a\n", "of 3 lines"),
    ("words@0.csv", "caf\udce9\n", "not UTF-8"),
    ("words@0.csv", "a\0b\n", "NUL"),
]


def test_a_wrong_count_or_a_bad_cell_changes_nothing_and_is_logged(m):
    for name, text, cause in FAULTS:
        earlier = m.log()
        with fails_with(errno.EINVAL):
            (m / name).write_text(text, errors="surrogateescape")
        wait_until(lambda earlier=earlier: "dropped" in m.log().removeprefix(earlier))
        assert cause in m.log().removeprefix(earlier), (name, text[:40])
    assert m.stats()["reopens"] == 0
    assert_unchanged(m, status=1)


def test_echo_and_sed_fail_for_a_bad_cell(m):
    assert shell_fails("sed -i s/7/x/ d.csv", m)
    assert "line 2: cell 3" in m.log()
    assert shell_fails("echo five > d@0,0.csv", m)
    assert shell_fails("echo 1,2,3,4 >> d.csv", m)
    assert_unchanged(m, status=1)


@pytest.mark.parametrize(
    "command",
    [
        "echo 293.150 > f8",
        "printf 293.1500 > f8",
        "echo 293.1 K > f8",
        "echo 5 > i2@0",
        "printf 42 > i2@0",
        "printf 0 > flag",
        "echo 123 > i4@1",
        "echo 5 > u1",
        "echo 1234567 >> series",
        "seq 1000000 1001999 > series",
        "echo 1,2,3,4 >> table",
        "echo 123 > table.fields/a@0",
        "echo 293.150 > draft; mv draft f8 || { rm draft; false; }",
    ],
)
def test_numbers_typed_into_raw_data_are_refused_with_a_pointer_to_csv(file, mount, command):
    for dtype in ["u1", "i2", "i4"]:
        file[dtype] = np.zeros(2, dtype)
    file["f8"], file["flag"] = 100.5, False
    file.create_dataset("series", data=[1.0], maxshape=(None,))
    file.create_dataset("table", (1,), [("a", "i4"), ("b", "i4")], maxshape=(None,))
    m = writable(mount, file)
    assert shell_fails(command, m)
    assert "add .csv" in m.log()
    assert_unchanged(m)


def test_numbers_that_are_typed_in_pieces_are_refused_at_close(file, mount):
    file["f8"] = 100.5
    m = writable(mount, file)
    assert shell_fails("echo 293.150 | dd bs=1 of=f8", m)
    assert_unchanged(m, status=1)


def test_bytes_that_hold_text_can_be_edited_as_text(file, mount):
    file["bytes"] = np.frombuffer(b"1,2\n", "u1")
    m = writable(mount, file)
    shell("sed -i s/2/3/ bytes", m)
    assert_only_values_changed(m, bytes=np.frombuffer(b"1,3\n", "u1"))


@pytest.mark.parametrize(
    "command",
    [
        "echo 5 > g/a@99.csv",
        "echo 5 > g/a@0,0.decoded.json",
        "echo five > g/a.decoded.csv",
        "sed -i s/1/5/ g.csv",
        "sed -i s/1/5/ g/a.jsonl",
        "read row < g.csv; echo $row > g.csv",
    ],
)
def test_text_that_is_meant_as_values_never_becomes_a_file(file, mount, command):
    file["g/a"] = ramp(2)
    m = writable(mount, file)
    assert shell_fails(command, m)
    assert os.listdir(m) == ["g"] and os.listdir(m / "g") == ["a"]
    assert (m / "g/a.tsv").read_text() == "1\n2\n"


def test_files_named_like_text_views_still_arrive(file, mount, tmp_path):
    for name in "abcd":
        file[name] = ramp(2)
    m = writable(mount, file)
    shell(
        f"""
        mkdir tree; echo one > tree/w.csv; echo two > tree/w@0.decoded.json
        cp {m}/a.npy tree/w.npy; cp -r tree/w.npy tree/w.csv tree/w@0.decoded.json {m}
        echo three > {m}/a.table.csv
        echo four > {m}/draft; mv {m}/draft {m}/b.jsonl
        echo five > c@0.decoded.csv; tar c c@0.decoded.csv | tar x -C {m}
        echo six > outside; mv outside {m}/c@1.decoded.csv
        echo 1 > {m}/notes; echo seven > {m}/notes.csv
        seq 8 9 > {m}/d.decoded.csv
        """,
        tmp_path,
    )
    shell("echo eight >> notes.tsv", m)
    names = ["w.csv", "w@0.decoded.json", "a.table.csv", "b.jsonl", "c@0.decoded.csv"]
    names += ["c@1.decoded.csv", "notes.csv", "notes.tsv"]
    with reopened(m) as after:
        texts = b"".join(after[name][...].tobytes() for name in names)
        assert texts.split() == b"one two three four five six seven eight".split()
        assert [after[name][...].tolist() for name in "abcdw"] == [[1, 2]] * 3 + [[8, 9], [1, 2]]


def test_text_of_many_blocks_reaches_compressed_chunks_and_strings(file, mount):
    file.create_dataset("x", (300, 2000), "f8", chunks=(64, 64), compression="gzip")
    file.create_dataset("words", (300, 2), TEXT)
    m = writable(mount, file)
    values = np.arange(600_000).reshape(300, 2000) % 1009
    words = np.array([f"{n}{'x' * 8000}" for n in range(600)], TEXT).reshape(300, 2)
    np.savetxt(m / "x.csv", values, "%d", ",")
    np.savetxt(m / "words@::-1.tsv", words, "%s", "\t")
    with reopened(m) as after:
        np.testing.assert_array_equal(after["x"][...], values)
        assert after["words"].asstr()[...].tolist() == words[::-1].tolist()


def test_a_writer_that_is_killed_changes_nothing(m):
    # What it has written is as valid as the rest would have made it.
    script = (
        "import os, sys; s = open(sys.argv[1], 'wb', 0); s.write(b'12'); os.kill(os.getpid(), 9)"
    )
    done = subprocess.run([sys.executable, "-c", script, m / "d@0,0.csv"], check=False)
    assert done.returncode == -signal.SIGKILL
    assert_unchanged(m, status=1)


def test_a_killed_mount_keeps_the_text_that_was_closed_and_none_that_was_open(m):
    shell("echo 50 > d@0,0.csv", m)
    descriptor = os.open(m / "log.csv", os.O_WRONLY | os.O_TRUNC)
    os.write(descriptor, b"0,0,0\n0,0,0\n")
    kill(m)
    with fails_with(errno.ENOTCONN, errno.ECONNABORTED):
        os.close(descriptor)
    with h5py.File(m.source) as after:
        assert (after["d"][0, 0], after["log"][...].tolist()) == (50, ramp(2, 3).tolist())


def test_a_full_disk_refuses_the_text_as_a_whole(tmp_path, mount):
    with small_disk(tmp_path, "3M") as disk:
        with h5py.File(disk / "data.h5", "w") as file:
            file.create_dataset(
                "x", data=np.zeros((1, 1000)), maxshape=(None, 1000), chunks=(1, 1000)
            )
        m = writable(mount, disk / "data.h5")
        # The text fits, and its values do not.
        with fails_with(errno.ENOSPC):
            append(m / "x.csv", (b"1," * 999 + b"1\n") * 400)
        assert (m / "x").stat().st_size == 8000
        assert_unchanged(m, status=1)


def test_a_datetime64_takes_a_date_as_well_as_its_hex(file, mount):
    row = np.dtype([("at", h5py.opaque_dtype(np.dtype("M8[m]"))), ("count", "i4")])
    file.create_dataset("runs", data=np.array([("2020-01-15T06:00", 1)], row), maxshape=(None,))
    m = writable(mount, file)
    printed = (m / "runs.csv").read_bytes().splitlines(keepends=True)[1]
    append(m / "runs.csv", printed + b"2020-02-29,2\n2020-03-01T02:30+02:00,3\nNaT,4\n")
    append(m / "runs.csv", b"3/4/2020,5\n \n3/14/2020,6\n")
    for cell, cause in [("2020-03-01T00:00:30", "exactly"), ("03/01/2020", "a date such as")]:
        with refused(m, cause, errno.EINVAL):
            append(m / "runs.csv", f"{cell},5\n".encode())
    with reopened(m, status=1) as after:
        times = ["2020-01-15T06:00"] * 2 + ["2020-02-29T00:00", "2020-03-01T00:30", "NaT"]
        times += ["2020-03-04T00:00", "2020-03-14T00:00"]
        assert [str(time) for time in after["runs"]["at"]] == times
        assert list(after["runs"]["count"]) == [1, 1, 2, 3, 4, 5, 6]


def test_a_cell_that_is_written_has_the_value_that_it_is_imported_with(file, mount, h5fs, tmp_path):
    cases = {
        "f4": [
            ("NA", np.nan),
            ("TRUE", 1),
            ("\u22122,5", -2.5),
            ("1.022,5", 1022.5),
            ("1,022.5", 1022.5),
            ("1\xa0022,5", 1022.5),
            ("1e-50", None),
            ("16777217", None),
        ],
        "i2": [("1e3", 1000), ("007", 7), ("NA", None), ("1,200", None), ("40000", None)],
        "M8[D]": [("14 Mar 2026", "2026-03-14"), ("3/14/2026", "2026-03-14"), ("3/4/2026", None)],
    }
    cases = [(dtype, *case) for dtype, each in cases.items() for case in each]
    with h5py.File(tmp_path / "imported.h5", "w") as imported:
        for n, (dtype, cell, _) in enumerate(cases):
            stored = h5py.opaque_dtype(np.dtype(dtype)) if dtype[0] == "M" else dtype
            for each in file, imported:
                each.create_dataset(str(n), (0,), [("x", stored)], maxshape=(None,))
            (tmp_path / f"{n}.tsv").write_text(f"x\n{cell}\n")
    m = writable(mount, file)
    for n in range(len(cases)):
        h5fs("import", "--append", tmp_path / f"{n}.tsv", f"{tmp_path}/imported.h5/{n}")
        subprocess.run(
            ["cp", tmp_path / f"{n}.tsv", m / f"{n}.tsv"], check=False, capture_output=True
        )
    with reopened(m, status=1) as written, h5py.File(tmp_path / "imported.h5") as imported:
        for n, (dtype, cell, value) in enumerate(cases):
            wanted = np.array([] if value is None else [value], dtype)
            for each in written, imported:
                np.testing.assert_array_equal(each[str(n)][()]["x"], wanted, err_msg=cell)
