"""`h5fs diff`: verdicts, reports, tolerances, trees and bad input."""

import os
import pty
import signal
import subprocess
import termios
from pathlib import Path

import h5py
import numpy as np
import pytest

from support import assert_refused, findings, wait_until

TEXT = h5py.string_dtype()


@pytest.fixture
def files(tmp_path):
    """Two new, open files: `a.h5` and `b.h5`."""
    with h5py.File(tmp_path / "a.h5", "w") as first, h5py.File(tmp_path / "b.h5", "w") as second:
        yield first, second


@pytest.fixture
def diff(h5fs, files, tmp_path):
    """`diff(*words)` closes the two files and compares them."""

    def run(*words, **options):
        for file in files:
            file.close()
        return h5fs("diff", "a.h5", "b.h5", *words, cwd=tmp_path, **options)

    return run


def rows(done):
    return [line[2:].split("\t") for line in findings(done) if line.startswith("  ")]


def put(files, first, second, name="x"):
    files[0][name], files[1][name] = first, second


def enum(values, base="i1", **names):
    return np.array(values, h5py.enum_dtype(names, basetype=base))


def ragged(*sequences, base="i4"):
    array = np.empty(len(sequences), h5py.vlen_dtype(base))
    for n, sequence in enumerate(sequences):
        array[n] = np.array(sequence, base)
    return array


def padded(filler):
    """Records whose padding holds `filler`."""
    records = np.full(32, filler, "u1").view(np.dtype([("a", "u1"), ("b", "f8")], align=True))
    records["a"], records["b"] = 1, 2.5
    return records


SAME = {
    "byte order": (np.arange(9, dtype="<i4"), np.arange(9, dtype=">i4")),
    "integer width and sign": (np.arange(9, dtype="u1"), np.arange(9, dtype=">i8")),
    "float width": (np.array([0.5, np.inf, np.nan], "f2"), np.array([0.5, np.inf, np.nan], ">f8")),
    "extended": (np.array([0.1, -0.0, np.nan, 5e-324], "g"), np.array([0.1, 0.0, np.nan, 5e-324])),
    "zeros": (np.array([0.0], "f4"), np.array([-0.0], "f4")),
    "nan payloads": (np.array([np.nan]), np.array([2**64 - 1], "u8").view("f8")),
    "complex": (np.array([1j, np.nan], "c8"), np.array([1j, np.nan], "c16")),
    "string storage": (np.array([b"ab", b""], "S7"), np.array(["ab", ""], TEXT)),
    "enum numbering": (enum([0, 1], red=0, blue=1), enum([5, 3], "i4", red=5, blue=3)),
    "padding": (padded(0), padded(255)),
    "member order": (
        np.array([(1, 2.5)], [("a", "i2"), ("b", "f4")]),
        np.array([(2.5, 1)], [("b", ">f8"), ("a", "u8")]),
    ),
    "sequence width": (ragged([1, 2], []), ragged([1, 2], [], base="i8")),
    "empty": (np.zeros((0, 3)), np.zeros((0, 3), "f4")),
    "null": (h5py.Empty("f4"), h5py.Empty("f8")),
}

RECORD = [("id", "i4"), ("pos", [("v", "f4", (2, 2))]), ("name", TEXT)]

ROWS = {
    "scalar": (1, 3, [["[]", "1", "3", "2"]]),
    "past 53 bits": ([2**62], [2**62 + 1], [["[0]", str(2**62), str(2**62 + 1), "1"]]),
    "same bytes": ([-1], np.array([2**64 - 1], "u8"), [["[0]", "-1", str(2**64 - 1), str(2**64)]]),
    "float": ([[1.0, 2.5]], [[1.0, 2.0]], [["[0,1]", "2.5", "2.0", "0.5"]]),
    "nan": ([np.nan], [1.0], [["[0]", '"NaN"', "1.0", "NaN"]]),
    "complex": ([3 + 4j], [0j], [["[0]", "[3.0,4.0]", "[0.0,0.0]", "5.0"]]),
    "bool": ([True, True], [True, False], [["[1]", "true", "false"]]),
    "enum": (enum([0], red=0), enum([0], blue=0), [["[0]", '"red"', '"blue"']]),
    "opaque": (np.void(b"\1\2"), np.void(b"\1\3"), [["[]", '"0102"', '"0103"']]),
    "string": (np.array([b"a\tb"]), np.array(["a"], TEXT), [["[0]", r'"a\tb"', '"a"']]),
    "sequence": (
        ragged([1, 2], [3]),
        ragged([1, 5], [3, 4]),
        [["[0][1]", "2", "5", "3"], ["[1]", "[3]", "[3,4]"]],
    ),
    "compound": (
        np.array([(1, ([[0, 0], [1, 0]],), "p")], RECORD),
        np.array([(1, ([[0, 0], [3, 0]],), "q")], RECORD),
        [["[0].pos.v[1,0]", "1.0", "3.0", "2.0"], ["[0].name", '"p"', '"q"']],
    ),
}

UNLIKE = {
    "class": ([1], [1.0], "int64 of shape [1]", "float64 of shape [1]"),
    "rank": (1, [1], "scalar int64", "int64 of shape [1]"),
    "shape": (np.eye(2, 3), np.eye(3, 2), "float64 of shape [2,3]", "float64 of shape [3,2]"),
    "null": (h5py.Empty("f8"), [], "float64 with a null dataspace", "float64 of shape [0]"),
    "members": (
        np.zeros((), [("a", "i1")]),
        np.zeros((), [("b", "i1")]),
        "scalar {a: int8}",
        "scalar {b: int8}",
    ),
    "kind": (1, np.dtype("i4"), "dataset", "named datatype"),
    "named type": (
        np.dtype("i1"),
        np.dtype("u1"),
        "8-bit integer",
        "8-bit unsigned integer",
    ),
    "soft": (h5py.SoftLink("/p"), h5py.SoftLink("/q"), "soft link to /p", "soft link to /q"),
    "external": (h5py.ExternalLink("c.h5", "/p"), 1, "external link to c.h5:/p", "dataset"),
}


@pytest.mark.parametrize("case", SAME)
def test_storage_does_not_matter(files, diff, case):
    put(files, *SAME[case])
    for file, value in zip(files, SAME[case], strict=True):
        file.attrs["x"] = value
    assert findings(diff("-r")) == []


@pytest.mark.parametrize("case", ROWS)
def test_report_gives_position_values_and_difference(files, diff, case):
    first, second, expected = ROWS[case]
    put(files, first, second)
    assert findings(diff()) == [f"/x: {len(expected)} difference{'s' * (len(expected) > 1)}"]
    assert rows(diff("-r")) == expected


@pytest.mark.parametrize("case", UNLIKE)
def test_unlike_objects_are_both_described(files, diff, case):
    first, second, first_words, second_words = UNLIKE[case]
    put(files, first, second)
    assert findings(diff()) == [f"/x: {first_words} in a.h5, but {second_words} in b.h5"]


@pytest.mark.skipif(np.finfo("g").nmant != 63, reason="needs x87 floats")
def test_extended_floats_are_compared_in_full(files, diff):
    tiny, huge = np.longdouble(2) ** -63, np.longdouble(2) ** 9000
    put(files, np.array([1 + tiny, huge, huge], "g"), np.array([1, 2 * huge, np.inf], "g"))
    assert [row[0] for row in rows(diff("-r", "-d", "1e-19"))] == ["[0]", "[1]", "[2]"]
    assert [row[0] for row in rows(diff("-r", "-d", "2e-19"))] == ["[1]", "[2]"]
    assert [row[0] for row in rows(diff("-r", "-p", "1"))] == ["[2]"]


@pytest.mark.parametrize("dtype", ["i4", "f4", "f8", "g", "c16"])
@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ([], [0, 1, 2, 3]),
        (["-d", "2"], [1, 2]),
        (["--relative=0.25"], [0, 2, 3]),
        (["--delta", "2", "-p", "0.25"], [2]),
    ],
)
def test_a_difference_must_exceed_each_limit(files, diff, dtype, words, expected):
    put(files, np.array([4, 100, -100, 0, 0], dtype), np.array([6, 75, -50, 1, 0], dtype))
    assert [row[0] for row in rows(diff("-r", *words))] == [f"[{n}]" for n in expected]


def test_no_limit_hides_nan_or_infinity(files, diff):
    put(files, [np.nan, np.inf, 1, np.inf, np.inf], [1, 1, np.inf, -np.inf, np.inf])
    assert findings(diff("-d", "1e300", "-p", "1e300")) == ["/x: 4 differences"]


def test_delta_is_exact_for_large_integers(files, diff):
    put(files, [0, 0], [2**60, 2**60 + 1])
    assert [row[0] for row in rows(diff("-r", "-d", 2**60))] == ["[1]"]


@pytest.mark.parametrize(
    "chunks",
    [((150, 7, 9), (150, 7, 9)), ((1, 130, 140), (150, 8, 8)), (None, (11, 13, 17)), (None, None)],
)
def test_rows_come_in_index_order_whatever_the_chunks(files, diff, chunks):
    random = np.random.default_rng(1)
    first = random.integers(100, size=(150, 130, 140), dtype="i4")
    second = first + (random.random(first.shape) < 0.001)
    for file, data, shape in zip(files, (first, second), chunks, strict=True):
        file.create_dataset("x", data=data, chunks=shape, compression=shape and "lzf")
    expected = [
        [f"[{i},{j},{k}]", str(first[i, j, k]), str(second[i, j, k]), "1"]
        for i, j, k in np.argwhere(first != second)
    ]
    assert rows(diff("-r")) == expected
    limited = diff("-r", "-n", 40)
    assert findings(limited)[0] == f"/x: {len(expected)} differences"
    assert rows(limited) == expected[:40]


def test_a_report_too_long_to_hold_is_whole_and_in_order(files, diff):
    shape = (1000, 1200)
    for fill, file in enumerate(files):
        file.create_dataset("x", data=np.full(shape, fill, "i8"), chunks=(1000, 100))
    expected = [f"  [{i},{j}]\t0\t1\t1" for i in range(shape[0]) for j in range(shape[1])]
    whole = findings(diff("-r"))[1:] == expected
    assert whole


def test_variable_strings_are_listed_in_order_across_chunks(files, diff):
    first = np.arange(60 * 50).astype(str).astype(object).reshape(60, 50)
    second = first.copy()
    second[::7, ::9] = "other"
    files[0].create_dataset("x", data=first, dtype=TEXT, chunks=(60, 7))
    files[1].create_dataset("x", data=second, dtype=TEXT, chunks=(20, 7))
    expected = [f"[{i},{j}]" for i, j in np.argwhere(first != second)]
    assert [row[0] for row in rows(diff("-r"))] == expected


def test_unwritten_datasets_are_compared_by_fill_value(files, diff):
    for fill, file in enumerate(files):
        file.create_dataset("vast", (2**40, 2**10), "f8", chunks=(64, 64))
        file.create_dataset("x", (5,), "f8", fillvalue=fill)
    assert findings(diff()) == ["/x: 5 differences"]


def test_references_are_compared_by_target(files, diff):
    files[1]["filler"] = np.zeros(999)
    for file, last, stop in zip(files, "pq", (2, 3), strict=True):
        file["p"] = file["q"] = np.arange(5)
        file["x"] = np.array([file["p"].ref, h5py.Reference(), file[last].ref], h5py.ref_dtype)
        regions = [file["p"].regionref[1:4], file["p"].regionref[:stop]]
        file["y"] = np.array(regions, h5py.regionref_dtype)
    found = rows(diff("-r", "--exclude-path", "filler"))
    assert found[0] == ["[2]", '"/p"', '"/q"']
    assert [row[0] for row in found] == ["[2]", "[1]"]


def test_references_within_a_group_match_those_within_its_copy(files, diff):
    for file, name in zip(files, ("old", "new"), strict=True):
        group = file.create_group(name)
        group["p"] = file["outside"] = file[f"{name}er"] = np.arange(5)
        targets = [group, group["p"], file["outside"], file[f"{name}er"]]
        group["x"] = np.array([target.ref for target in targets], h5py.ref_dtype)
        group.attrs["region"] = group["p"].regionref[1:3]
    assert rows(diff("-r", "old", "new")) == [["[3]", '"/older"', '"/newer"']]


def test_a_reference_to_an_object_of_two_names_ignores_their_order(files, diff):
    for file, names in zip(files, ("pq", "qp"), strict=True):
        group = file.create_group("g", track_order=True)
        group[names[0]] = 1
        group[names[1]] = group[names[0]]
        file.attrs["target"] = group["p"].ref
    assert findings(diff("-r")) == []


def test_lone_objects_and_attributes_are_listed_by_name(files, diff):
    first, second = files
    first["g/deep/x"] = second["h"] = first.attrs["lone"] = 1
    put(files, 1, 1, "both")
    first["both"].attrs["units"], second["both"].attrs["units"] = "m", "s"
    assert findings(diff()) == [
        "/, attribute lone: only in a.h5",
        "/both, attribute units: 1 difference",
        "/g: only in a.h5",
        "/h: only in b.h5",
    ]


def test_control_characters_are_escaped(files, diff):
    files[0][b"a\n\x1b[2J\xff"] = 1
    put(files, "\x9b", "\x7f")
    assert findings(diff("-r")) == [
        r"/a\n\u{1b}[2J\xff: only in a.h5",
        "/x: 1 difference",
        '  []\t"\\u{9b}"\t"\\u{7f}"',
    ]


def test_objects_of_different_names_can_be_compared(files, diff):
    files[0]["p/x"], files[1]["q/x"], files[1]["p/x"] = 1, 2, 1
    assert findings(diff("p")) == []
    assert findings(diff("/p/", "q")) == ["/p/x and /q/x: 1 difference"]


def test_a_named_link_is_followed_only_before_a_slash(files, diff):
    put(files, 1, 2, "g/x")
    put(files, h5py.SoftLink("/g"), h5py.SoftLink("/g"), "link")
    assert findings(diff("link")) == []
    assert findings(diff("link/")) == findings(diff("link/x")) == ["/link/x: 1 difference"]


@pytest.mark.parametrize("path", ["/top/g", "top/g/", "/g", "g"])
def test_an_excluded_path_is_absolute_or_counted_from_the_object(files, diff, path):
    put(files, 1, 2, "top/g/x")
    put(files, 1, 2, "top/gg")
    assert findings(diff("--exclude-path", path, "top")) == ["/top/gg: 1 difference"]


def test_an_excluded_object_is_compared_under_its_other_names(files, diff):
    put(files, 1, 2, "g/x")
    for file in files:
        file["h"], file["g/up"] = file["g"], file["/"]
    assert findings(diff("--exclude-path", "/g/x")) == ["/h/x: 1 difference"]


def test_cycles_and_shared_groups_are_walked_once(files, diff):
    for value, file in enumerate(files):
        group = file["/"]
        for _ in range(60):
            inner = group.create_group("a")
            group["b"], inner["root"] = inner, file["/"]
            group = inner
        group["x"] = value
    assert findings(diff()) == ["/a" * 60 + "/x: 1 difference"]


def test_a_very_deep_tree_is_walked(files, diff):
    for value, file in enumerate(files):
        group = file["/"]
        for _ in range(5000):
            inner = file.create_group(None)
            group["g"] = inner
            group = inner
        group["x"] = value
    assert findings(diff()) == ["/g" * 5000 + "/x: 1 difference"]


def damaged(files, name):
    for file in files:
        file.create_dataset(name, data=np.arange(100), chunks=(50,), compression="gzip")
    files[1][name].id.write_direct_chunk((50,), b"not gzip")


def test_an_unreadable_dataset_is_an_error_and_the_walk_goes_on(files, diff):
    damaged(files, "bad")
    put(files, 1, 2)
    done = diff()
    assert_refused(done, "b.h5: /bad: chunk at .50.", status=2)
    assert done.stdout == "/x: 1 difference\n"


def test_quiet_prints_nothing_and_stops_at_the_first_difference(files, diff):
    put(files, 1, 2)
    damaged(files, "y")
    done = diff("-q", "-r")
    assert (done.returncode, done.stdout, done.stderr) == (1, "", "")


def test_what_cannot_be_opened_is_named(files, diff, tmp_path):
    files[0]["x"] = 1
    assert_refused(diff("x"), "b.h5: there is no object x", status=2)
    assert_refused(diff("x/y"), "a.h5: there is no object x/y", status=2)
    (tmp_path / "b.h5").write_text("plain text")
    assert_refused(diff(), "b.h5", "HDF5", status=2)
    (tmp_path / "a.h5").unlink()
    assert_refused(diff(), "a.h5", "no such file", status=2)


@pytest.mark.parametrize("words", [("-d", "-1"), ("-p", "nan"), ("-d", "1,5"), ("-n", "0")])
def test_a_senseless_limit_is_refused(diff, words):
    done = diff(*words)
    assert done.returncode == 2
    assert f"'{words[1]}'" in done.stderr


def test_a_closed_pipe_is_no_error_but_a_full_disk_is(files, diff):
    put(files, 1, 2)
    streams = {"capture_output": False, "stderr": subprocess.PIPE}
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe, open("/dev/full", "wb") as full:
        done = diff("-r", stdout=pipe, **streams)
        assert (done.returncode, done.stderr) == (1, "")
        assert_refused(diff(stdout=full, **streams), "standard output", "space", status=2)


@pytest.fixture
def endless(binary, files):
    """A command whose comparison would take days."""
    names = []
    for file in files:
        layout = h5py.VirtualLayout((2**50,), "u1")
        layout[:] = h5py.VirtualSource(
            file.create_dataset("source", (2**50,), "u1", chunks=(1 << 20,), fillvalue=1)
        )
        file.create_virtual_dataset("endless", layout)
        names.append(file.filename)
        file.close()
    return [binary, "diff", *names]


def test_long_work_shows_progress_on_a_terminal(endless):
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    with subprocess.Popen(endless, stderr=terminal, env={"TERM": "xterm"}) as process:
        os.close(terminal)
        try:
            shown = b""
            while b"/endless" not in shown:
                shown += os.read(screen, 4096)
        finally:
            process.terminate()
            os.close(screen)
    assert b"/1.00 PiB" in shown


def test_a_crash_is_one_line_and_an_error(endless, tmp_path):
    with subprocess.Popen(endless, stderr=subprocess.PIPE, text=True, cwd=tmp_path) as process:
        try:
            children = Path(f"/proc/{process.pid}/task/{process.pid}/children")
            os.kill(int(wait_until(children.read_text)), signal.SIGABRT)
            message = process.communicate()[1]
        finally:
            process.terminate()
    done = subprocess.CompletedProcess(endless, process.returncode, stderr=message)
    assert_refused(done, "crashed", status=2)
