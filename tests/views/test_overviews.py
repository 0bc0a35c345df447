"""`.tree`, `.index` and `.h5fs/help`, in groups and in folders."""

import csv
import errno
import json
import os
import re
import subprocess
import unicodedata

import h5py
import numpy as np
import pyarrow.feather
import pyarrow.parquet
import pytest

from support import fails_with, run, wait_until

COLUMNS = ["path", "kind", "dtype", "shape", "size", "value"]
HOSTILE = "\x1b[2J\x07\r\n\t\x9b\u202e"


def rows(directory):
    return [json.loads(line) for line in (directory / ".index.jsonl").read_bytes().splitlines()]


def by_path(directory):
    return {row["path"]: tuple(row.values())[1:] for row in rows(directory)}


def tsv_paths(directory):
    """As bytes, which `.tsv` alone keeps exactly."""
    cells = (line.split(b"\t")[0] for line in (directory / ".index.tsv").read_bytes().split(b"\n"))
    plain = {b"n": b"\n", b"t": b"\t", b"\\": b"\\"}
    return [re.sub(rb"\\(.)", lambda escape: plain[escape[1]], cell) for cell in cells][1:-1]


def assert_opens(directory, path):
    top = os.open(directory, os.O_RDONLY)
    try:
        os.close(os.open(path, os.O_RDONLY, dir_fd=top))
    finally:
        os.close(top)


def add_scan(file, sample="LaB6"):
    file.attrs["creator"] = "beamline 7"
    entry = file.create_group("entry")
    entry.attrs["NX_class"] = "NXentry"
    entry["sample"] = sample
    entry.create_dataset("energy", data=12.5).attrs["units"] = "keV"
    entry["origin"] = np.array([1, 2, 3], "i2")
    frames = entry.create_dataset("frames", (10, 64, 64), "u2", compression="gzip", shuffle=True)
    frames.attrs["units"] = "counts"
    file["latest"] = h5py.SoftLink("/entry/frames")
    file["events"] = np.zeros(100, [("time", "f8"), ("pixel", "i4")])
    return file


def write_scan(path, sample="LaB6"):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        add_scan(file, sample)


@pytest.fixture
def folder(tmp_path):
    top = tmp_path / "scans"
    for name, sample in [("run2.h5", "Si"), ("run10.h5", "LaB6"), ("old/run1.h5", "LaB6")]:
        write_scan(top / name, sample)
    (top / "notes.txt").write_text("hello")
    return top


def damage_header(path, name):
    with h5py.File(path) as file:
        address = h5py.h5o.get_info(file[name].id).addr
    with open(path, "r+b") as stream:
        stream.seek(address)
        stream.write(b"\xff" * 16)


def test_the_index_has_a_row_for_each_object_and_attribute(file, mount):
    file["type"] = np.dtype("f4")
    file["nothing"] = h5py.Empty("f4")
    file["words"] = ["a", "b"]
    file["essay"] = "x" * 5000
    m = mount(add_scan(file))
    assert [tuple(row.values()) for row in rows(m)] == [
        (".", "group", None, None, None, None),
        (".attrs/creator", "attribute", "text", "[]", 10, "beamline 7"),
        ("entry", "group", None, None, None, None),
        ("entry.attrs/NX_class", "attribute", "text", "[]", 7, "NXentry"),
        ("entry/energy", "dataset", "<f8", "[]", 8, "12.5"),
        ("entry/energy.attrs/units", "attribute", "text", "[]", 3, "keV"),
        ("entry/frames", "dataset", "<u2", "[10,64,64]", 81920, None),
        ("entry/frames.attrs/units", "attribute", "text", "[]", 6, "counts"),
        ("entry/origin", "dataset", "<i2", "[3]", 6, "[1,2,3]"),
        ("entry/sample", "dataset", "text", "[]", 4, "LaB6"),
        ("essay", "dataset", "text", "[]", 5000, None),
        ("events", "dataset", "[('time', '<f8'), ('pixel', '<i4')]", "[100]", 1200, None),
        ("latest", "link", None, None, None, "entry/frames"),
        ("nothing", "dataset", "<f4", None, 0, None),
        ("type", "datatype", "<f4", None, None, None),
        ("words", "dataset", "text", "[2]", None, '["a","b"]'),
    ]
    assert list(by_path(m / "entry"))[:3] == [".", ".attrs/NX_class", "energy"]
    assert ".index" not in os.listdir(m)


def test_the_tree_is_drawn_for_people(file, mount):
    file["gone"] = h5py.ExternalLink("other.h5", "/data")
    m = mount(add_scan(file))
    assert (m / ".tree").read_text().splitlines() == [
        "/  (1 attribute)",
        "├── entry/  NXentry",
        "│   ├── energy  float64  = 12.5 keV",
        "│   ├── frames  uint16   (10, 64, 64)  80.00 KiB  [counts]  shuffle+gzip:4 → 0 B",
        "│   ├── origin  int16    (3,) = [1, 2, 3]",
        '│   └── sample  string   = "LaB6"',
        "├── events  {time, pixel}  (100,)  1.17 KiB",
        "├── gone    -> other.h5:/data (missing)",
        "└── latest  -> entry/frames",
        "",
        "5 datasets of 81.19 KiB, 1 group",
    ]


@pytest.mark.parametrize("is_folder", [False, True])
def test_the_index_is_a_table_in_every_format(folder, mount, is_folder):
    m = mount(folder if is_folder else folder / "run2.h5")
    expected = rows(m)
    paths = [row["path"] for row in expected]
    assert list(expected[0]) == COLUMNS
    assert pyarrow.parquet.read_table(m / ".index.parquet").to_pylist() == expected
    assert pyarrow.feather.read_table(m / ".index.arrow").to_pylist() == expected
    assert json.loads((m / ".index@2:9:3.json").read_text()) == expected[2:9:3]
    assert json.loads((m / ".index@-1.json").read_text()) == expected[-1]
    assert (m / ".index").read_bytes() == (m / ".index.jsonl").read_bytes()
    assert list(np.load(m / ".index.npy")["path"]) == paths
    with (m / ".index@:4.csv").open(newline="") as stream:
        assert [row["path"] for row in csv.DictReader(stream)] == paths[:4]
    assert os.listdir(m / ".index.fields") == COLUMNS
    assert (m / ".index.fields/path").read_text().splitlines() == paths
    assert (m / ".index@1:.fields/path@:2.tsv").read_text().splitlines() == paths[1:3]
    sizes = pyarrow.parquet.read_table(m / ".index.fields/size.parquet")["size"].to_pylist()
    assert sizes == [row["size"] for row in expected]
    for name in [".tree", ".index.tsv", ".index.parquet"]:
        assert (m / name).stat().st_size == len((m / name).read_bytes())
    for name in [".index@999.csv", ".index@x.csv", ".index.tiff", ".index.fields/pat", ".tree.csv"]:
        with fails_with(errno.ENOENT):
            (m / name).read_bytes()


def test_each_path_opens_whatever_its_name(file, mount):
    names = ["..", "a b", "tab\t", "line\n", "back\\", "-n", "=1+1", " x", "é", "d@0", "d", "d.csv"]
    names += [b"\xff\xfe", "x" * 252, "y" * 300, "both", "both.attrs", ".attrs", ".info"]
    for group in [file, file.create_group("g"), file.create_group("g.attrs")]:
        group.attrs["own"] = 1
        for name in names:
            group[name] = 5
            for attribute in ["a/b", ".", "z" * 300, "new\nline"]:
                group[name].attrs[attribute] = 7
    m = mount(file)
    for directory in [m.path, m / "g"]:
        paths = tsv_paths(directory)
        for path in paths:
            assert_opens(directory, path)
        for path, row in zip(paths, rows(directory), strict=True):
            if row["kind"] == "attribute":
                assert (directory / os.fsdecode(path)).read_text() == row["value"]
    assert len(rows(m)) == 3 * (2 + 5 * len(names))
    assert ("both", "xattr", "a_b") in {
        (row["path"], row["kind"], (row["value"] or "")[:3]) for row in rows(m)
    }
    with (m / ".index.csv").open(newline="") as stream:
        assert {"./=1+1", "./-n"} <= {row["path"] for row in csv.DictReader(stream)}


def test_text_from_a_file_cannot_drive_a_terminal(tmp_path, mount):
    (tmp_path / "top").mkdir()
    with h5py.File(tmp_path / f"top/{HOSTILE}.h5", "w") as file:
        group = file.create_group(HOSTILE)
        group.attrs["NX_class"] = f"a{HOSTILE}b"
        group.create_dataset(HOSTILE, data=HOSTILE).attrs["units"] = f"a{HOSTILE}b"
        group["list"] = [HOSTILE]
        group["bytes"] = np.bytes_(b"\x9b\0\xff")
        group["record"] = np.zeros(20, [(HOSTILE, "i1")])
        group.create_dataset("enum", (), h5py.enum_dtype({HOSTILE: 0}))
        group["soft"] = h5py.SoftLink(HOSTILE)
        group["external"] = h5py.ExternalLink(HOSTILE, HOSTILE)
    m = mount(tmp_path / "top")
    for directory in [m.path, m / f"{HOSTILE}.h5" / HOSTILE]:
        text = (directory / ".tree").read_bytes().decode()
        assert r"\x1b[2J" in text
        assert {it for it in text if unicodedata.category(it) in ("Cc", "Cf")} == {"\n"}
    assert "\x1b" not in (m / ".h5fs/help").read_text()
    assert b"\0" not in (m / ".index.tsv").read_bytes()


def test_real_entries_win_and_can_still_be_made(file, mount, tmp_path):
    file["real/.tree"] = "mine"
    file["real/.index"] = [1, 2]
    file.create_group("new")
    file["dangling"] = h5py.SoftLink("/.tree")
    m = mount(file, "rw")
    assert (m / "real/.tree").read_text() == "mine"
    assert (m / "real/.index.json").read_text().strip() == "[1,2]"
    assert not (m / "dangling").exists()
    (m / "new/.tree").write_text("written")
    (tmp_path / ".index.csv").write_text("copied")
    run("cp", tmp_path / ".index.csv", m / "new")
    run("mkdir", m / "new/.index")
    m.unmount()
    with h5py.File(tmp_path / "data.h5") as written:
        assert written["new/.tree"][:].tobytes() == b"written"
        assert written["new/.index.csv"][:].tobytes() == b"copied"
        assert isinstance(written["new/.index"], h5py.Group)


def test_cycles_and_shared_groups_end(file, mount):
    below = file.create_group("bottom")
    below.create_dataset("value", data=1).attrs["units"] = "m"
    below["value2"] = below["value"]
    below["root"] = file
    below["outside"] = h5py.ExternalLink("data.h5", "/a")
    for _ in range(60):
        group = file.create_group(None)
        group["left"] = group["right"] = below
        below = group
    file["a"] = below
    m = mount(file)
    index = by_path(m)
    bottom = "a" + "/left" * 60
    assert len(index) == 128
    assert index["bottom"] == ("link", None, None, None, bottom)
    assert index[f"{bottom}/value2"] == index[f"{bottom}/value"]
    assert (m / ".tree").read_text().count("= 1 m") == 2
    for path in tsv_paths(m / "a/right"):
        assert_opens(m / "a/right", path)


def test_nesting_ends_where_paths_do(file, mount):
    file.create_group("/".join(["level"] * 700))
    file["z"] = 1
    *_, deepest, last = rows(mount(file))
    assert (deepest["kind"], last["path"]) == ("error", "z")
    assert "too deep" in deepest["value"]


def test_external_links_are_followed(file, mount, tmp_path):
    write_scan(tmp_path / "other.h5")
    file["linked"] = h5py.ExternalLink("other.h5", "/entry")
    file["lost"] = h5py.SoftLink("/nowhere")
    m = mount(file)
    index = by_path(m)
    assert index["linked/sample"][-1] == "LaB6"
    assert "lost" not in index
    for path in index:
        assert_opens(m, path)


def test_damage_is_a_row_and_takes_nothing_else(folder, mount):
    whole = {path for path in by_path(mount(folder)) if "energy" not in path}
    damage_header(folder / "run2.h5", "entry/energy")
    (folder / "cut.h5").write_bytes((folder / "run10.h5").read_bytes()[:900])
    m = mount(folder)
    index = by_path(m)
    assert [path for path, row in index.items() if row[0] == "error"] == [
        "cut.h5",
        "run2.h5/entry/energy",
    ]
    assert whole <= set(index)
    tree = (m / ".tree").read_text()
    assert len(re.findall(r"(cut\.h5|energy) +error: \S", tree)) == 2
    assert tree.endswith("2 errors\n")


def test_a_damaged_value_keeps_its_type_and_shape(file, mount, tmp_path):
    file.create_dataset("bad", (4,), "i4", compression="gzip").id.write_direct_chunk((0,), b"junk")
    file["good"] = 1
    index = by_path(mount(file))
    assert index["bad"][:3] == ("error", "<i4", "[4]")
    assert index["good"][-1] == "1"


def test_a_folders_index_covers_all_below_it(folder, mount):
    (folder / "newest.h5").symlink_to("run10.h5")
    (folder / "away").symlink_to("/etc")
    m = mount(folder)
    index = by_path(m)
    assert [path for path in index if "/" not in path] == [
        ".", "away", "newest.h5", "notes.txt", "old", "run2.h5", "run10.h5"
    ]  # fmt: skip
    assert [index[path][0] for path in ["old", "newest.h5", "run2.h5"]] == [
        "folder",
        "link",
        "group",
    ]
    assert index["away"] == ("error", None, None, None, "the symlink leads out of the folder")
    assert index["notes.txt"] == ("file", None, None, 5, None)
    found = run("grep", "LaB6", m / ".index.tsv").splitlines()
    assert [line.split("\t")[0] for line in found] == [
        "old/run1.h5/entry/sample",
        "run10.h5/entry/sample",
    ]
    for directory in [m.path, m / "old"]:
        for path in tsv_paths(directory):
            if os.fsdecode(path) != "away":
                assert_opens(directory, path)


def test_many_files_and_many_objects(tmp_path, mount):
    write_scan(tmp_path / "top/0.h5")
    for number in range(1, 300):
        (tmp_path / f"top/{number}.h5").write_bytes((tmp_path / "top/0.h5").read_bytes())
    with h5py.File(tmp_path / "top/wide.h5", "w", libver="latest") as file:
        for number in range(3000):
            file[f"d{number}"] = number
    m = mount(tmp_path / "top")
    index = rows(m)
    assert sum(row["value"] == "LaB6" for row in index) == 300
    assert [row["value"] for row in index[-3000:]] == [str(number) for number in range(3000)]
    assert m.stats()["open_files"] == 0


def test_other_programs_changes_are_seen(folder, mount):
    m = mount(folder)
    assert by_path(m)["run2.h5/entry/sample"][-1] == by_path(m / "run2.h5")["entry/sample"][-1]
    write_scan(folder.parent / "next.h5", "CeO2")
    (folder.parent / "next.h5").replace(folder / "run2.h5")
    (folder / "notes.txt").unlink()
    wait_until(lambda: b"CeO2" in (m / ".index.tsv").read_bytes())
    wait_until(lambda: "CeO2" in (m / "run2.h5/entry/.tree").read_text())
    wait_until(lambda: "notes.txt" not in (m / ".tree").read_text())


def test_changes_through_the_mount_are_seen_at_once(folder, mount):
    with h5py.File(folder / "run2.h5", "a") as file:
        file.create_dataset("small", data=np.zeros(3, "u1"), chunks=(64,), maxshape=(64,))
    m = mount(folder, "rw")
    for number in range(1, 4):
        os.setxattr(m / "run2.h5/entry", "user.count", str(number).encode())
        with (m / "run2.h5/small").open("r+b", buffering=0) as stream:
            stream.write(bytes([number]))
            for directory, start in [(m.path, "run2.h5/"), (m / "run2.h5", "")]:
                index = by_path(directory)
                assert index[f"{start}entry.attrs/count"][-1] == str(number)
                assert index[f"{start}small"][-1] == f"[{number},0,0]"


@pytest.mark.parametrize(
    ("source", "inside", "options"),
    [("run2.h5", "", []), ("", "", []), ("", "old/run1.h5", []), ("run2.h5", "", ["list=npy"])],
)
def test_the_examples_in_the_help_work_as_shown(folder, mount, source, inside, options):
    with h5py.File(folder / "run2.h5", "a") as file:
        file.move("entry", "-it's $odd")
        file.create_dataset("huge", (1 << 40,), "u1", compression=305, allow_unknown_filter=True)
        file["huge"].id.write_direct_chunk((0,), b"needs a plugin")
    directory = mount(folder / source, *options) / inside
    lines = (directory / ".h5fs/help").read_text().splitlines()
    assert len(lines) <= 24
    commands = [line for line in lines if "  # " in line]
    for word in [".tree", ".index", ".info", ".attrs/", "/frames@0", ".png", "events.fields/"]:
        assert any(word in command.replace("'", "").replace('"', "") for command in commands), word
    for command in commands:
        assert subprocess.check_output(["bash", "-c", command], cwd=directory)


def test_the_help_answers_where_there_is_nothing_to_show(file, mount):
    m = mount(file)
    assert "cat .tree" in (m / ".h5fs/help").read_text()
    assert "help" in os.listdir(m / ".h5fs")
