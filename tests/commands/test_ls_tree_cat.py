"""`h5fs ls`, `tree` and `cat`, which show what a mount does without making one."""

import io
import os
import shutil
import subprocess

import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest

from support import assert_refused
from support.arrays import ramp
from support.terminal import on_terminal

ESCAPE = "\x1b[2J"


@pytest.fixture
def rich(file, tmp_path):
    file.create_dataset("scan/image", data=ramp(4, 30, 20), chunks=(1, 7, 20), compression="gzip")
    file["scan/image"].attrs["units"] = "K"
    file["scan/big_endian"] = ramp(9, dtype=">i2")
    file["scan/words"] = ["one", "two\nlines", "é"]
    file["events"] = np.array([(n, n / 4) for n in range(200_000)], [("id", "i4"), ("e", "f8")])
    file["title"], file["none"] = "hello", np.zeros((0, 3))
    file["soft"], file["far"] = h5py.SoftLink("/scan"), h5py.SoftLink("/soft/image")
    file["dangling"] = h5py.SoftLink("/nothing")
    file["scan/up"] = file["/"]
    file.close()
    return tmp_path / "data.h5"


def cat(h5fs, *words, **options):
    done = h5fs("cat", *words, text=False, errors=None, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def output(h5fs, *words, **options):
    done = h5fs(*words, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


VIEWS = """
    title none.csv none.json events events.csv events.jsonl events.parquet events.arrow
    events@:5.tsv events.fields/e.npy scan/image scan/image.npy scan/image.json
    scan/image@1,::-2.csv scan/image.tiff scan/image@0.log.viridis.png scan/image.frames/2
    scan/image.info scan/image.attrs/units scan/words scan/words.npy scan/image.table.csv
    scan/image.decoded.npy scan/big_endian scan/.info .tree .index.tsv far far@0.csv soft/words
    scan/up/title scan/../title ./title
""".split()  # noqa: SIM905


@pytest.mark.parametrize("options", ["ro", "byteorder=file,cache=1M,threads=3"])
def test_cat_gives_the_bytes_of_the_mount(h5fs, mount, rich, options):
    m = mount(rich, options)
    for name in VIEWS:
        assert cat(h5fs, "-o", options, f"{rich}/{name}") == (m / name).read_bytes(), name


def test_cat_joins_its_paths_and_goes_on_after_one_that_fails(h5fs, rich, sample):
    done = h5fs("cat", rich / "title", rich / "absent", sample / "greeting")
    assert done.stdout == "hellohello"
    assert_refused(done, rich / "absent", "no such file")


@pytest.mark.parametrize("options", ["ro", "list=npy+info", "root=scan"])
def test_ls_gives_the_names_of_the_mount(h5fs, mount, rich, options):
    listed = output(h5fs, "ls", "-o", options, rich).splitlines()
    assert listed == sorted(os.listdir(mount(rich, options)))


def test_ls_l_shows_types_shapes_and_sizes(h5fs, rich):
    assert output(h5fs, "ls", "-l", rich / "scan").splitlines() == [
        "int16   (9,)           18  big_endian",
        "int32   (4, 30, 20)  9600  image",
        "link    -               -  up -> ..",
        "string  (3,)           18  words",
    ]
    assert output(h5fs, "ls", "-lah", rich / "scan/image@0.npy").split()[:5] == [
        *("int32", "(30,", "20)", "2.47", "KiB")
    ]


def test_ls_names_each_of_several_directories(h5fs, sample):
    listed = output(h5fs, "ls", "sample.h5", "sample.h5/group", cwd=sample.parent)
    assert listed == "sample.h5:\ngreeting\ngroup\n\nsample.h5/group:\nnumbers\n"


def test_ls_lists_what_is_beside_a_damaged_object(h5fs, file, tmp_path):
    file["a"], file["broken"], file["z"] = "first", np.zeros(3), "last"
    header = h5py.h5o.get_info(file["broken"].id).addr
    file.close()
    with open(tmp_path / "data.h5", "r+b") as stream:
        stream.seek(header)
        stream.write(b"\xff" * 16)
    done = h5fs("ls", "-l", tmp_path / "data.h5")
    assert [line.split()[-1] for line in done.stdout.splitlines()] == ["a", "broken", "z"]
    assert_refused(done, "data.h5/broken")


def test_tree_prints_the_tree_of_the_mount(h5fs, mount, rich):
    assert output(h5fs, "tree", rich / "scan") == (mount(rich) / "scan/.tree").read_text()
    assert "(4, 30, 20)" in output(h5fs, "tree", rich / "scan/image")


def test_a_folder_shows_as_in_its_mount(h5fs, mount, sample, tmp_path):
    folder = tmp_path / "runs"
    (folder / "sub").mkdir(parents=True)
    shutil.copy(sample, folder / "sub/a.h5")
    (folder / "notes.txt").write_text("plain")
    m = mount(folder)
    assert output(h5fs, "ls", folder).split() == ["notes.txt", "sub"]
    assert "HDF5 file" in output(h5fs, "ls", "-l", folder / "sub")
    for name in ("notes.txt", "sub/a.h5/greeting", ".index.tsv", "sub/.index.tsv"):
        assert cat(h5fs, folder / name) == (m / name).read_bytes(), name
    assert cat(h5fs, ".index.tsv", cwd=folder) == (m / ".index.tsv").read_bytes()


def test_a_set_of_files_is_named_by_its_pattern_or_stem(h5fs, tmp_path):
    with h5py.File(tmp_path / "cats%05d.h5", "w", driver="family", memb_size=1024) as file:
        file["x"] = ramp(1000)
    for name in ("cats%05d.h5", "cats", "cats00001.h5"):
        assert cat(h5fs, f"{name}/x", cwd=tmp_path) == ramp(1000).tobytes()


def test_the_commands_never_write(h5fs, sample, tmp_path):
    with h5py.File(sample):
        assert cat(h5fs, "-o", "rw", sample / "greeting") == b"hello"
    assert h5fs("ls", "-o", "create", tmp_path / "new.h5").returncode == 1
    assert not (tmp_path / "new.h5").exists()
    before = sample.read_bytes()
    assert_refused(h5fs("ls", "-o", f"log={sample}", sample), "HDF5 file")
    assert sample.read_bytes() == before


def test_text_streams_before_the_rest_is_read(binary, file, tmp_path):
    """A pass to learn the size would meet the damaged last chunk, and print nothing."""
    count = 4_000_000
    dataset = file.create_dataset("x", data=np.arange(count), chunks=(50_000,), compression="lzf")
    dataset.id.write_direct_chunk((count - 50_000,), b"\xff" * 9)
    file.close()
    command = [binary, "cat", "-o", "threads=2", tmp_path / "data.h5/x.tsv"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout.startswith("0\n1\n2\n")
    assert_refused(done, "x.tsv")


@pytest.mark.parametrize("is_same", [True, False])
def test_text_of_a_file_that_changes_is_never_of_two_states(binary, file, tmp_path, is_same):
    count, path = 2_000_000, tmp_path / "data.h5"
    offset = file.create_dataset("x", data=np.arange(count)).id.get_offset()
    file.close()
    whole = "".join(f"{n}\n" for n in range(count)).encode()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([binary, "cat", "-o", "threads=1", path / "x.tsv"], **pipes) as process:
        start = process.stdout.read(1)
        with path.open("r+b") as stream:
            stream.seek(offset)
            stream.write(np.int64(0 if is_same else 7).tobytes())
        rest, errors = process.communicate()
    if is_same:
        assert (process.returncode, start + rest == whole) == (0, True), errors
    else:
        assert (process.returncode, whole.startswith(start + rest)) == (1, True)
        assert b"changed" in errors


@pytest.mark.parametrize("name", ["x", "x.csv", "x.frames"])
def test_a_closed_pipe_is_no_error(binary, file, tmp_path, name):
    file.create_dataset("x", (1 << 10, 1 << 21), "u1", chunks=(1, 1 << 16))
    file.close()
    words = ["ls" if name == "x.frames" else "cat", tmp_path / "data.h5" / name]
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as closed:
        done = subprocess.run([binary, *words], stdout=closed, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (0, b"")


def test_a_full_output_is_an_error(h5fs, sample):
    with open("/dev/full", "w") as full:
        pipes = {"capture_output": False, "stdout": full, "stderr": subprocess.PIPE}
        assert_refused(h5fs("cat", sample / "greeting", **pipes), "standard output", "no space")


def test_text_from_a_file_cannot_drive_a_terminal(binary, h5fs, file, tmp_path):
    file[f"name{ESCAPE}\n\x9b"] = np.zeros(1, [(f"field{ESCAPE}", "u1")])
    file["link"], file["text"] = h5py.SoftLink(f"/{ESCAPE}"), f"a\tb\r\n{ESCAPE}\rc"
    file["g/.tree"] = ESCAPE
    file.close()
    path = tmp_path / "data.h5"
    for words in (["ls", path], ["ls", "-l", path], ["tree", path], ["tree", path / "g"]):
        done = h5fs(*words)
        assert r"\x1b[2J" in done.stdout
        assert not set(done.stdout + done.stderr) & {"\x1b", "\x9b"}
    assert "\x1b" not in h5fs("cat", path / "link", path / "name").stderr
    assert on_terminal(binary, "cat", path / "text") == (0, "a\tb\r\n\\x1b[2J\\rc")
    assert cat(h5fs, path / "text") == f"a\tb\r\n{ESCAPE}\rc".encode()


@pytest.mark.parametrize("suffix", ["parquet", "arrow"])
def test_columnar_bytes_depend_on_neither_cache_nor_threads(h5fs, file, tmp_path, suffix):
    file["fixed"] = np.arange(2 * 700_000).view([("a", "i8"), ("b", "i8")])
    words = [f"{n:05}" * (1 + n // 4) for n in range(8000)]
    file.create_dataset("g/words", data=words, chunks=(70,))
    file["g/n"] = np.arange(len(words))
    file.close()
    for name in ("fixed", "g"):
        path = tmp_path / f"data.h5/{name}.{suffix}"
        usual = cat(h5fs, path)
        for options in ("cache=1M,threads=1", "cache=4G,threads=64"):
            assert cat(h5fs, "-o", options, path) == usual, (name, options)
        if suffix == "parquet":
            assert pq.read_metadata(io.BytesIO(usual)).num_row_groups > 1
