"""Importing CSV, TSV and JSON Lines as people and programs save them."""

import json

import h5py
import numpy as np
import pytest

from support.importing import columns

CLEAN = "name,count,mass,day\nada,1,2.5,2020-01-15\nbob,-2,0.125,1999-12-31\ncy,30,4.0,2024-02-29\n"
VALUES = {
    "name": ["ada", "bob", "cy"],
    "count": [1, -2, 30],
    "mass": [2.5, 0.125, 4.0],
    "day": ["2020-01-15", "1999-12-31", "2024-02-29"],
}
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
QUOTED = "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines())
SAVED = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no-last-newline": CLEAN[:-1],
    "byte-order-mark": "\ufeff" + CLEAN,
    "utf-16": CLEAN.encode("utf-16"),
    "decimal-commas": SEMICOLONS,
    "sep-line": "sep=;\r\n" + SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "quoted": QUOTED,
    "padded": CLEAN.replace(",", ", "),
    "padded-and-quoted": QUOTED.replace(",", ", "),
    "padded-but-for-quotes": CLEAN.replace(",", ", ").replace(", -2", ',"-2"'),
    "trailing-separators": CLEAN.replace("\n", ",\n"),
    "trailing-separators-below-the-header": CLEAN.replace("\n", ",\n").replace("day,", "day"),
    "title": "Results\n" + CLEAN,
    "title-with-commas": "Results, final, really, truly, yes\n\n" + SEMICOLONS,
    "padded-title": "Results,,,\nOperator,ada,,\n,,,\n" + CLEAN,
    "comments": "# made by a, b, c, and d\n# gain 3\n" + CLEAN + "# the end\n",
    "empty-rows": "\n" + CLEAN.replace("bob", "\n,,,\n  \nbob") + "\n\n",
    "unicode-minus": CLEAN.replace(",-2", ",\u22122"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_as_people_save_it_gives_the_clean_result(importer, form):
    table = importer.text(SAVED[form])
    assert columns(table) == VALUES
    assert [table.dtype[n].str for n in range(4)] == ["|S3", "<i8", "<f8", "<M8[D]"]


@pytest.mark.parametrize(
    "cells, dtype, values",
    [
        ("007 8", "|S3", ["007", "8"]),
        ("1 NA n/a 4", "<f8", [1, None, None, 4]),
        ("NA US", "|S2", ["NA", "US"]),
        ("9007199254740993 -1", "<i8", [2**53 + 1, -1]),
        ("18446744073709551615 0", "<u8", [2**64 - 1, 0]),
        ("18446744073709551616 0", "|S20", [str(2**64), "0"]),
        ("9007199254740993 NA", "|S16", [str(2**53 + 1), "NA"]),
        ("9007199254740993 0.5", "|S16", [str(2**53 + 1), "0.5"]),
        ("1e3 .5 -inf NaN +2.", "<f8", [1000, 0.5, -np.inf, None, 2]),
        ("1e999 1", "|S5", ["1e999", "1"]),
        ("TRUE false", "|b1", [True, False]),
        ("True NA", "<f8", [1, None]),
        ("03/04/2020 04/03/2020", "|S10", ["03/04/2020", "04/03/2020"]),
        ("2021-02-29 2021-03-01", "|S10", ["2021-02-29", "2021-03-01"]),
        ("2020/01/15 NA", "<M8[D]", ["2020-01-15", None]),
        (
            "2020-01-15T06:00+02:00 2020-01-15T06:00:01Z",
            "<M8[s]",
            ["2020-01-15T04:00:00", "2020-01-15T06:00:01"],
        ),
        (
            "1969-12-31T23:59:59.5 2020-01-15",
            "<M8[ms]",
            ["1969-12-31T23:59:59.500", "2020-01-15T00:00:00.000"],
        ),
        ("2020-01-15T06:00Z 2020-01-15T06:00", "|S17", ["2020-01-15T06:00Z", "2020-01-15T06:00"]),
        ("zürich bern", "|O", ["zürich", "bern"]),
    ],
)
def test_a_column_gets_a_type_that_holds_all_its_cells(importer, cells, dtype, values):
    table = importer.text("x,n\n" + "".join(f"{cell},1\n" for cell in cells.split()))
    assert (table.dtype["x"].str, columns(table)["x"]) == (dtype, values)


def test_the_last_of_many_rows_decides_a_type_and_rows_keep_their_order(importer):
    rows = 150_000
    body = "".join(f'{n},{n},"a\r\n{n % 7}"\r\n' for n in range(rows))
    table = importer.text(f"n,x,s\r\n{body}{rows},0.5,a longer one\r\n", "-o", "threads=3")
    assert (table["n"] == np.arange(rows + 1)).all()
    assert (table["x"] == [*range(rows), 0.5]).all()
    assert list(table["s"][-2:]) == [b"a\r\n3", b"a longer one"]
    bad = importer.write("bad.csv", f"n,x,s\r\n{body}1,2\r\n3\r\n")
    assert f"line {2 * rows + 2} has 2 cells" in importer.refusal(bad, to="bad")


def test_names_are_made_unique(importer):
    table = importer.text(",a,a,a_2, b \n1,2,3,4,5\n")
    assert table.dtype.names == ("column_1", "a", "a_3", "a_2", "b")
    from_r = importer.text('"a","b"\n"x",1,2\n"y",3,4\n')
    assert columns(from_r) == {"index": ["x", "y"], "a": [1, 3], "b": [2, 4]}


def test_numbers_without_a_header_are_an_array(importer):
    assert importer.text("1,2,3\n4,5,6\n").tolist() == [[1, 2, 3], [4, 5, 6]]
    assert importer.text("1\n2.5\n").tolist() == [1, 2.5]
    assert importer.text("1,5;2,5\n3;4\n").tolist() == [[1.5, 2.5], [3, 4]]
    assert importer.text("  1   2\n 30  40\n", "--separator", "space").tolist() == [
        [1, 2],
        [30, 40],
    ]
    with_gaps = importer.text(",\n1,\n,\n")
    np.testing.assert_array_equal(with_gaps, [[np.nan] * 2, [1, np.nan], [np.nan] * 2])


@pytest.mark.parametrize(
    "content, cause",
    [
        ("", "no rows"),
        ("a,b\n1,2\n3,4\n5\n", "line 4 has 1 cells"),
        ("a,b\n1,2\n\n3,4,5\n6,7\n", "line 4 has 3 cells"),
        ('a,b\n1,"x\n2,y\n', "line 2: a quote is opened and never closed"),
        ('a,b\n1,"x"y\n', "line 2: text follows a closing quote"),
        ("a,b\n1,2\n3,é\n".encode("latin-1"), "line 3 is not UTF-8"),
        ("a,b\n1,x\0\n", "line 2 holds a NUL"),
        ("x\n1,5\n2,5\n", "--separator"),
        ("ada,1,2\nbob,3,4\n", "line 1 could be names or values"),
        ("n,t,m\n,s,kg\n1,2,3\n", "lines 1 and 2 both look like a header"),
        ("t,m\ns,kg\n1,2\n3,4\n", "lines 1 and 2 both look like a header"),
        (",".join(f"c{n}" for n in range(3000)) + "\n" + "0.5," * 2999 + "1\n", "2,000"),
    ],
    ids=range(12),
)
def test_what_is_broken_or_has_two_readings_is_refused_by_line(importer, content, cause):
    assert cause in importer.refusal(importer.write("t.csv", content))


def test_a_column_that_stays_text_by_surprise_is_noted(importer):
    table = importer.text('a,b\n1,"1,234"\n2 kg,"5,678"\n3,9\n')
    assert columns(table) == {"a": ["1", "2 kg", "3"], "b": ["1,234", "5,678", "9"]}
    assert "column `a` stays text, as line 3 has `2 kg`" in importer.notes
    assert "--decimal" in importer.notes
    grouped = importer.text("a;b\n1.234;0,5\n12;1,5\n")
    assert columns(grouped) == {"a": ["1.234", "12"], "b": [0.5, 1.5]}


@pytest.mark.parametrize(
    "content, flags, values",
    [
        ("x\n1,5\n2,5\n", "--separator ;", {"x": [1.5, 2.5]}),
        ("t,m\ns,kg\n1,2\nsum,2\n", "--header 1 --skip 2,4", {"t": [1], "m": [2]}),
        ("a,b\n2019,2020\n1,2\n", "--header 2", {"2019": [1], "2020": [2]}),
        ("ada,1\nbob,3\n", "--no-header", {"column_1": ["ada", "bob"], "column_2": [1, 3]}),
        ("a\né\n".encode("latin-1"), "--encoding latin-1", {"a": ["é"]}),
        ("a;b\n1.234,5;1.000\n", "--decimal ,", {"a": [1234.5], "b": [1000]}),
        ("a,b\n-999,1\n2,3\n", "--missing -999", {"a": [None, 2], "b": [1, 3]}),
        ("a,b\n1.50,007\n", "--type a=text --type b=int16", {"a": ["1.50"], "b": [7]}),
    ],
)
def test_flags_settle_what_cannot_be_told(importer, content, flags, values):
    assert columns(importer.text(content, *flags.split())) == values


def test_a_value_that_does_not_fit_its_given_type_is_refused(importer):
    path = importer.write("t.csv", "a,b\n1,1\n300,2.5\n")
    assert "line 3, column `a`: `300` does not fit uint8" in importer.refusal(
        path, "--type", "a=u1"
    )
    assert "`2.5` does not fit int64" in importer.refusal(path, "--type", "b=int")
    assert "no column is named `c`" in importer.refusal(path, "--type", "c=int")
    assert importer(path, "--type", "float32").dtype == [("a", "f4"), ("b", "f4")]


@pytest.mark.parametrize(
    "content, values",
    [
        ("a\tn\nx\\ty\\\\\t1\n", ["x\ty\\"]),
        ("a\tn\nC:\\temp\\new\t1\n", ["C:\\temp\\new"]),
        ('a\tn\n"x\ty ""z"""\t1\n', ['x\ty "z"']),
        ('"a"\t"n"\n"x"\t1\n', ["x"]),
        ('a\tn\n"x"\t1\n"y\t2\n', ['"x"', '"y']),
    ],
)
def test_tsv_is_read_as_its_writer_meant(importer, content, values):
    assert columns(importer.text(content, suffix="tsv"))["a"] == values


def test_json_lines_keep_their_types_and_nesting(importer):
    records = [
        {
            "id": 1,
            "code": "12",
            "pos": {"x": 1, "y": 2.5},
            "v": [1, 2],
            "hits": [],
            "any": [1, "a"],
        },
        {"code": "7", "id": 2**63 - 1, "pos": None, "v": [3, 4], "hits": [5], "at": "2020-01-15"},
    ]
    table = importer.text("\n\n".join(map(json.dumps, records)), suffix="jsonl")
    assert table.dtype.names == ("id", "code", "pos", "v", "hits", "any", "at")
    assert columns(table[["id", "code", "v", "any", "at"]]) == {
        "id": [1, 2**63 - 1],
        "code": ["12", "7"],
        "v": [[1, 2], [3, 4]],
        "any": ['[1,"a"]', ""],
        "at": [None, "2020-01-15"],
    }
    assert columns(table["pos"]) == {"x": [1, None], "y": [2.5, None]}
    assert [list(hits) for hits in table["hits"]] == [[], [5]]
    assert importer.text("[1,2]\n[3,Infinity]\n", suffix="jsonl").tolist() == [[1, 2], [3, np.inf]]
    assert "line 2: it is not one JSON" in importer.refusal(
        importer.write("t.jsonl", "1\n{\n"), to="u"
    )


STRINGS = [
    "plain",
    "",
    " a ",
    "=1+1",
    "@x",
    "-x",
    "'q",
    'a"b',
    "a,b",
    "a\tb",
    "a\nb",
    "a\r\nb",
    "\\n",
    "é",
    "NA",
]


@pytest.mark.parametrize("suffix", ["csv", "tsv", "jsonl", "parquet", "arrow"])
def test_an_exported_table_comes_back_with_its_values(importer, mount, file, suffix):
    dtype = [("i", "i2"), ("u", "u8"), ("f", "f8"), ("ok", "?"), ("=s", h5py.string_dtype())]
    table = np.zeros(len(STRINGS), dtype)
    table["i"], table["u"], table["=s"] = range(-7, 8), 2**64 - 1, STRINGS
    table["f"][:6] = [0.1, np.nan, np.inf, -np.inf, 5e-324, 1.7976931348623157e308]
    table["ok"][::2] = True
    file["t"] = table
    assert columns(importer(mount(file) / f"t.{suffix}")) == columns(table)


@pytest.mark.parametrize("suffix", ["csv", "tsv", "npy", "tiff"])
def test_an_exported_array_comes_back_with_its_values(importer, mount, file, suffix):
    random = np.random.default_rng(0)
    arrays = {
        "floats": random.normal(size=(4, 3)) * 10.0 ** random.integers(-200, 200, (4, 3)),
        "integers": random.integers(-(2**63), 2**63, (3, 2)),
        "complex": random.normal(size=(2, 2)) + 1j,
        "booleans": np.eye(3, dtype=bool),
    }
    file.update(arrays)
    m = mount(file)
    for name, values in arrays.items():
        assert importer(m / f"{name}.{suffix}", to=name).tolist() == values.tolist()


def test_hashes_totals_and_a_wrong_suffix_are_not_misread_in_silence(importer):
    table = importer.text("#id,n\n#1,2\n#2,3\nTotal,5\n")
    assert columns(table) == {"#id": ["#1", "#2", "Total"], "n": [2, 3, 5]}
    assert "line 4 looks like totals" in importer.notes
    assert "--separator ';'" in importer.refusal(importer.write("t.tsv", "a;b\n1;2\n"), to="u")


def test_imported_times_are_exported_as_times_when_decoded(importer, mount):
    importer.text('day,at,s\n2020-01-15,2020-01-15 06:00:00.25,é\n,,""\n')
    exported = (mount(importer.file) / "t.decoded.tsv").read_text()
    assert exported == "day\tat\ts\n2020-01-15T00:00:00\t2020-01-15T06:00:00.250\té\n\t\t\n"
