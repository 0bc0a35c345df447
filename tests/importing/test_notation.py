"""Dates, decimal marks, names and spaces in imported text: read one way, or not guessed."""

import random
from datetime import datetime, timedelta

import h5py
import numpy as np
import pytest

from support.importing import columns

FORMATS = [
    "%d %b %Y",
    "%-d %B %Y %H:%M",
    "%d-%b-%Y %H:%M:%S",
    "%b %-d, %Y",
    "%B %d, %Y, %-I:%M %p",
    "%a, %d %b %Y %H:%M:%S GMT",
    "%d.%m.%Y",
    "%-d.%-m.%Y %H:%M:%S.%f",
    "%-m/%-d/%Y",
    "%m/%d/%Y %I:%M:%S %p",
    "%d/%m/%Y %H:%M",
    "%d-%m-%Y",
    "%Y/%-m/%-d",
    "%Y.%m.%d",
    "%Y-%b-%d",
]


@pytest.mark.parametrize("suffix", ["tsv", "jsonl"])
def test_random_dates_are_those_that_strptime_reads(importer, suffix):
    chance = random.Random(3)
    times = [datetime(1900, 1, 1) + timedelta(seconds=chance.uniform(0, 6e9)) for _ in range(200)]
    rows = [[time.strftime(form) for form in FORMATS] for time in times]
    lines = ["\t".join(f"c{n}" for n in range(len(FORMATS))), *map("\t".join, rows)]
    if suffix == "jsonl":
        lines = ["{" + ",".join(f'"c{n}":"{c}"' for n, c in enumerate(row)) + "}" for row in rows]
    table = importer.text("\n".join(lines), suffix=suffix)
    for n, form in enumerate(FORMATS):
        wanted = [datetime.strptime(row[n], form.replace("%-", "%")) for row in rows]
        assert table.dtype[n].kind == "M", form
        assert table[f"c{n}"].astype("M8[us]").tolist() == wanted, form


@pytest.mark.parametrize(
    "cells, form, values",
    [
        ("3/4/2026 3/14/2026 NA", None, ["2026-03-04", "2026-03-14", None]),
        ("03.04.2026", None, ["2026-04-03"]),
        ("3/14/2026 14/3/2026", None, None),
        ("03.14.2026 03.04.2026", None, None),
        ("14/03/26 14-Mar-26", None, None),
        ("03/04/2026 2026-01-02", "%d/%m/%Y", ["2026-04-03", "2026-01-02"]),
        ("03.04.2026", "%m.%d.%Y", ["2026-03-04"]),
        ("14-Mar-26", "%d-%b-%y", ["2026-03-14"]),
        ("20260314 NA", "%Y%m%d", ["2026-03-14", None]),
        ("20260314 20261399", "%Y%m%d", [20260314, 20261399]),
        ("03/04/2026 03/14/2026", "%d/%m/%Y", None),
        ("03/04/2026 03/04/26", "%d/%m/%Y", None),
        ("03.04.2026 03.04.2026T06:00", "%m.%d.%Y", None),
        ("31/12/16_23:59:59 31/12/16_23:59:60", "%d/%m/%y_%H:%M:%S", None),
        ("3/4/26_06:00+0200", "%d/%m/%y_%H:%M%z", ["2026-04-03T04:00:00"]),
    ],
)
def test_a_date_has_one_reading_or_a_format_or_stays_text(importer, cells, form, values):
    text = "d,n\n" + "".join(f"{cell},123412\n" for cell in cells.split())
    table = columns(importer.text(text, *(["--date-format", form] if form else [])))
    assert table == {"d": values or cells.split(), "n": [123412] * len(cells.split())}


def test_a_date_with_two_readings_is_not_appended_without_its_format(importer):
    importer.text("d\n3/14/2026\n")
    more = importer.write("more.csv", "d\n3/4/2026\n")
    assert "--date-format" in importer.refusal(more, "--append")
    assert "no cell has" in importer.refusal(more, "--date-format", "%Y%m%d", to="u")
    table = importer(more, "--append", "--date-format", "%m/%d/%Y")
    assert columns(table) == {"d": ["2026-03-14", "2026-03-04"]}
    assert importer.run(more, "--date-format", "%d/%m", to="u").returncode == 2


def test_dates_can_be_names_and_titles(importer):
    table = importer.text("place,1/22/2020,1/23/2020\nOslo,1,2\nRome,3,4\n")
    assert table.dtype.names == ("place", "1/22/2020", "1/23/2020")
    assert columns(importer.text("14 Mar 2026\na,b,c\n1,2,3\n")) == {"a": [1], "b": [2], "c": [3]}


@pytest.mark.parametrize(
    "content, values",
    [
        ("a;b\n21,5;1.200\n1.022,0;15\n", {"a": [21.5, 1022], "b": ["1.200", "15"]}),
        ("a;b\n1.022,5;x\n1.200;y\n", {"a": [1022.5, 1200], "b": ["x", "y"]}),
        ("a;b\n21,5;1.200\nn.d.;1.500\n", {"a": ["21,5", "n.d."], "b": ["1.200", "1.500"]}),
        ('a,b\n"21,5",1.200\n', {"a": ["21,5"], "b": ["1.200"]}),
        ("a;b\nx;1.200\ny;15\n", {"a": ["x", "y"], "b": ["1.200", "15"]}),
        ("a;b\n1,022.5;1,200\n", {"a": [1022.5], "b": ["1,200"]}),
        ("a;b\nx;1.200\ny;34.500\n", {"a": ["x", "y"], "b": ["1.200", "34.500"]}),
        ("a\tb\n21,500\t1.200\n", {"a": ["21,500"], "b": ["1.200"]}),
        ('a,b\n"21,500",1.200\n', {"a": ["21,500"], "b": ["1.200"]}),
        ("a;b\n1\xa0022,125;-1\u202f200\n", {"a": [1022.125], "b": [-1200]}),
        ("a;b\n1\xa02;x\n", {"a": ["1\xa02"], "b": ["x"]}),
        ("a;b\n0.5;1.200\n2;15\n", {"a": [0.5, 2], "b": [1.2, 15]}),
        ("a,b\nx,1.200\ny,15\n", {"a": ["x", "y"], "b": [1.2, 15]}),
    ],
)
def test_a_mark_that_could_group_thousands_is_not_taken_for_a_decimal_one(
    importer, content, values
):
    assert columns(importer.text(content)) == values


def test_nor_is_it_when_the_type_is_known(importer):
    importer.text("a;b\n0,5;0,5\n")
    more = importer.write("more.csv", "a;b\n21,5;1.200\n")
    assert "--decimal" in importer.refusal(more, "--append")
    assert "--decimal" in importer.refusal(more, "--type", "b=float", to="u")
    assert columns(importer(more, "--append", "--decimal", ","))["b"] == [0.5, 1200]


@pytest.mark.parametrize(
    "content",
    [
        "a,b\nx,1,2\ny,3,4\n",
        "a,b\n\nx,1,2\ny,3,4\n",
        "a,b\nx,1,2\n",
        "a,b\nx,n.d.,2\ny,3,4\n",
        "a,b\n\nx,y,z\nu,v,w\n",
        '"a","b"\n"x","1","2"\n"y","3","4"\n',
        '"a","b"\n"x",1,2\n"x",3,4\n',
    ],
)
def test_a_header_with_a_name_too_few_is_refused_until_the_column_is_named(importer, content):
    assert "--unnamed first or --unnamed last" in importer.refusal(importer.write("t.csv", content))
    assert importer.text(content, "--unnamed", "first").dtype.names == ("index", "a", "b")
    assert importer.text(content, "--unnamed", "last").dtype.names == ("a", "b", "column_3")


@pytest.mark.parametrize("suffix", ["csv", "tsv"])
def test_columns_between_spaces_are_found(importer, suffix):
    def read(content):
        return importer.text(content, suffix=suffix)

    assert read("# made by savetxt\n1.5e+00 2.0e+00\n3.0e+00 4.0e+00\n").tolist() == [
        [1.5, 2],
        [3, 4],
    ]
    assert columns(read("  t    x \n  1  2.5 \n 10  3.5 \n")) == {"t": [1, 10], "x": [2.5, 3.5]}
    assert columns(read("n t x\na 1,5 2,5\nb 3,5 4\n"))["x"] == [2.5, 4]
    assert columns(read("room\nHall 1\nHall 2\n")) == {"room": ["Hall 1", "Hall 2"]}
    assert columns(read("the day\n14 Mar 2026\n")) == {"the day": ["2026-03-14"]}


@pytest.mark.parametrize(
    "content, cause",
    [
        ("phone\n555 123 4567\n555 123 4568\n", "--separator space"),
        ("at x\n2020-01-01 12:00 3.5\n", "--separator space"),
        ("city  country\nOslo  Norway\n", "--separator space"),
        ("a b\tc\n1 2\t3\n4 5\t6\n", "--separator tab"),
        ("A 1.5\nB 2.5\n", "--separator space"),
        ('city n\n"New York" 1\n', "--separator space"),
        ("1 200\n2 400\n", "--separator space"),
        ("sample name\nHall 1\nHall 2\n", "--separator space"),
        ("Temp (C)  Count\n21.5      3\n22.5      4\n", "--separator space"),
    ],
)
def test_spaces_with_two_readings_are_refused(importer, content, cause):
    assert cause in importer.refusal(importer.write("t.csv", content))


def test_missing_values_and_the_quoted_names_of_r_lie_between_spaces_too(importer):
    np.testing.assert_array_equal(importer.text("1 nan\n2 nan\n"), [[1, np.nan], [2, np.nan]])
    table = importer.text('"a b" "n"\n"x" "New York" 1\n"y" "Oslo" 2\n')
    assert columns(table) == {"index": ["x", "y"], "a b": ["New York", "Oslo"], "n": [1, 2]}


def test_random_tables_whose_cells_have_spaces_are_split_at_their_commas(importer):
    chance, wanted = random.Random(6), {}
    kinds = [
        {"14 Mar 2026": "2026-03-14", "1 May 2026": "2026-05-01"},
        {"5": 5, "1200": 1200},
        {text: text for text in ["5 kg", "12 Main St 5", "10 20 30", "Hall  7"]},
    ]
    for n in range(150):
        names = chance.sample(["id", "net weight", "T (K)"], chance.randint(2, 3))
        own = [chance.choice(kinds) for _ in names]
        rows = [[chance.choice(list(kind)) for kind in own] for _ in range(chance.randint(1, 4))]
        importer.write(f"all/{n}.csv", "".join(",".join(row) + "\n" for row in [names, *rows]))
        wanted[str(n)] = {name: [own[at][row[at]] for row in rows] for at, name in enumerate(names)}
    importer(importer.folder / "all")
    with h5py.File(importer.file) as file:
        assert {name: columns(table[()]) for name, table in file["t"].items()} == wanted


@pytest.mark.parametrize("cell", ["a;b;c", "a|b|c", "a;"])
def test_one_column_of_strings_is_not_split_at_what_they_hold(importer, cell):
    content = f"tags\n{cell}\n{cell}\n"
    assert "--separator ','" in importer.refusal(importer.write("t.csv", content))
    assert columns(importer.text(content, "--separator", ",")) == {"tags": [cell, cell]}


def test_neither_a_header_nor_a_gap_below_a_title_is_taken_for_a_row(importer):
    assert "line 2 has 2" in importer.refusal(importer.write("t.csv", "a,b,c\nx,1\n2,3\n4,5\n"))
    assert importer.text("Results,,\n,,\n1,2,3\n").tolist() == [[1, 2, 3]]
    assert importer.text("# results\n,,\n1,2,3\n").shape == (2, 3)


def test_a_code_for_a_missing_value_may_have_further_zeros(importer):
    table = importer.text("a,b\n-999.00,-9990\n-999.01,-999\n", "--missing", "-999")
    assert columns(table) == {"a": [None, -999.01], "b": [-9990, None]}


def test_a_blank_cell_between_spaces_does_not_move_the_next(importer):
    path = importer.write("t.csv", "a  b  c\n1\t2  3\n4  5  6\n7     9 \n")
    assert "line 4 has 2 cells" in importer.refusal(path, "--separator", "space")


def test_a_row_of_missing_values_keeps_its_place(importer):
    table = importer.text("x,day,s\n0.5,2020-01-15,a\n,,\n\n1.0,2020-01-17,\n")
    assert columns(table) == {
        "x": [0.5, None, 1],
        "day": ["2020-01-15", None, "2020-01-17"],
        "s": ["a", "", ""],
    }


def test_a_short_row_is_no_comment_among_rows_that_start_with_a_hash(importer):
    content = "colour,n,m\n#f00,1,2\n#0f0,3\n#00f,5,6\n"
    assert "line 3 has 2 cells" in importer.refusal(importer.write("t.csv", content))


def test_random_text_comes_back_from_csv(importer, mount, file):
    chance = random.Random(4)
    texts = ["".join(chance.choices("''=+-@ \t1a,\"", k=chance.randint(0, 4))) for _ in range(2000)]
    dtype = [("'=s", h5py.string_dtype()), ("n", "i4")]
    file["t"] = np.array([(text, 0) for text in texts], dtype)
    assert columns(importer(mount(file) / "t.csv"))["'=s"] == texts


@pytest.mark.parametrize("text", ["1;2;3", "a;b", "a|b", "a\tb", "1 2 3", "a  b", "Sample 1"])
def test_a_single_column_of_text_comes_back_from_csv(importer, mount, file, text):
    file["t"] = np.array([(text,)] * 3, [("tags", h5py.string_dtype())])
    assert columns(importer(mount(file) / "t.csv")) == {"tags": [text] * 3}
