"""Where an import goes: stacks, folders, `--append`, `--replace`, `.import/`, and when it fails."""

import errno
import os
import shutil
import signal
import subprocess

import h5py
import netCDF4
import numpy as np
import pytest
import tifffile

from support.editing import fails_with, small_disk
from support.importing import columns

TABLE = "name,n\nada,1\nbob,2\n"
VALUES = {"name": ["ada", "bob"], "n": [1, 2]}


def frame(folder, number, shape=(4, 5)):
    path = folder / f"frame{number}.tif"
    tifffile.imwrite(path, np.full(shape, number, "u2"))
    return path


def test_images_are_stacked_in_natural_order_and_more_can_be_appended(importer, tmp_path):
    stack = importer(*[frame(tmp_path, n) for n in (10, 2, 1)])
    assert (stack.shape, stack[:, 0, 0].tolist()) == ((3, 4, 5), [1, 2, 10])
    more = importer(frame(tmp_path, 30), frame(tmp_path, 20), "--append")
    assert more[:, 0, 0].tolist() == [1, 2, 10, 20, 30]
    odd = frame(tmp_path, 3, (5, 4))
    assert "frame3.tif: its shape is [5, 4]" in importer.refusal(odd, "--append")
    assert "frame3.tif: its shape is [5, 4]" in importer.refusal(odd, frame(tmp_path, 1), to="u")
    assert importer(frame(tmp_path, 1), "--append", to="new").shape == (1, 4, 5)


def test_sources_are_appended_as_they_are_named_unless_they_are_numbered(importer):
    names = ["jan", "feb", "mar10", "mar9", "apr"]
    paths = [importer.write(f"{name}.csv", f"name,n\n{name},1\n") for name in names]
    assert columns(importer(*paths, "--append"))["name"] == ["jan", "feb", "mar9", "mar10", "apr"]


def test_a_part_without_values_takes_the_types_of_the_others(importer):
    parts = ["n,day\n", "n,day\n1,\n", "n,day\n9007199254740993,2026-03-14\n"]
    table = importer(*[importer.write(f"{n}.csv", part) for n, part in enumerate(parts)])
    assert columns(table) == {"n": [1, 2**53 + 1], "day": [None, "2026-03-14"]}


def test_tables_follow_each_other_in_one_type(importer):
    first = importer.write("day2.csv", "code,x\n1.50,1\n")
    second = importer.write("day10.csv", "x,code\n2.5,abcde\n")
    assert columns(importer(second, first)) == {"code": ["1.50", "abcde"], "x": [1, 2.5]}


def test_appended_rows_take_the_datasets_types_and_longer_strings_widen_it(importer):
    importer(importer.write("a.csv", TABLE), "-o", "filters=gzip:4")
    with h5py.File(importer.file, "r+") as file:
        file["t"].attrs["units"] = "none"
    importer(importer.write("b.csv", "n,name\n3.0,007\n"), "--append")
    table = importer(importer.write("c.jsonl", '{"name": "grace hopper", "n": 4}'), "--append")
    assert columns(table) == {"name": ["ada", "bob", "007", "grace hopper"], "n": [1, 2, 3, 4]}
    with h5py.File(importer.file) as file:
        assert (file["t"].attrs["units"], file["t"].compression) == ("none", "gzip")
    for content, cause in [
        ("name,n\nx,5\ny,5.5\n", "line 3, column `n`: `5.5` does not fit int64"),
        ("name,n\nx,NA\n", "int64 has no missing value"),
        ("name\nx\n", "no column `n`"),
        ("name,n,m\nx,1,2\n", "no column `m`"),
    ]:
        assert cause in importer.refusal(importer.write("bad.csv", content), "--append")


def test_parts_of_different_lengths_are_appended_as_they_would_be_one_by_one(importer, tmp_path):
    rows = np.arange(18).reshape(6, 3)
    parts = [tmp_path / f"{n}.npy" for n in range(3)]
    for path, part in zip(parts, [rows[:2], rows[2:5], rows[5]], strict=True):
        np.save(path, part)
    assert importer(*parts, "--append").tolist() == rows.tolist()
    assert importer(*parts, "--append").tolist() == rows.tolist() * 2
    assert importer(parts[0], parts[0], "--append", to="alike").shape == (4, 3)


def test_arrays_are_appended_exactly_or_not_at_all(importer, tmp_path):
    with h5py.File(importer.file, "w") as file:
        file.create_dataset("t", data=[[1, 2]], dtype=">f4", maxshape=(3, 2))
    for name, values in {"row": [3, 4], "inexact": [[0.1, 0]], "rows": [[5, 6]] * 2}.items():
        np.save(tmp_path / name, values)
    assert importer(tmp_path / "row.npy", "--append").tolist() == [[1, 2], [3, 4]]
    assert "`0.1` does not fit float32" in importer.refusal(tmp_path / "inexact.npy", "--append")
    assert "maxshape" in importer.refusal(tmp_path / "rows.npy", "--append")


def test_a_taken_name_is_refused_unless_it_is_replaced(importer):
    table, note = importer.write("a.csv", TABLE), importer.write("dir/note.txt", "hi")
    importer(table, to="deep/t")
    assert "exists; use --append or --replace" in importer.refusal(note, to="deep/t")
    assert "is no group" in importer.refusal(note, to="deep/t/x")
    assert importer(note, "--replace", to="deep/t") == b"hi"
    assert importer(note.parent, "--replace", to="deep") == ["note"]
    assert columns(importer(table, "--replace", to="deep")) == VALUES


def test_netcdf_sees_replaced_and_appended_values(importer, tmp_path):
    with netCDF4.Dataset(importer.file, "w") as file:
        file.createDimension("time", None)
        file.createVariable("t", "f8", ["time"])[:] = [0, 0]
        file["t"].units = "K"
    importer(importer.write("a.csv", "1.5\n2.5\n"), "--replace")
    importer(importer.write("b.csv", "3\n"), "--append")
    with netCDF4.Dataset(importer.file) as file:
        assert (file["t"][:].tolist(), file["t"].units) == ([1.5, 2.5, 3], "K")
        assert file["t"].dimensions == ("time",)


@pytest.fixture
def folder(importer):
    importer.write("run/data.csv", TABLE)
    importer.write("run/data/note.txt", "\ufeffé\r\n")
    importer.write("run/report.pdf", b"%PDF\0\xff")
    importer.write("run/empty", b"")
    frame(importer.folder / "run", 1)
    return importer.folder / "run"


def test_a_folder_becomes_groups_that_hdf5_1_10_opens(importer, folder, mount):
    assert importer(folder) == ["data", "data.csv", "empty", "frame1", "report.pdf"]
    with h5py.File(importer.file) as file:
        assert columns(file["t/data.csv"][...]) == VALUES
        assert file["t/data/note"].asstr()[()] == "é\r\n"
    h5py.File(importer.file, libver=("earliest", "v110")).close()
    if shutil.which("h5dump"):
        assert b'"ada"' in subprocess.check_output(["h5dump", importer.file])
    assert (mount(importer.file) / "t/report.pdf").read_bytes() == b"%PDF\0\xff"


def test_without_a_name_each_source_keeps_its_own(importer, h5fs, folder):
    assert importer(folder / "data.csv", folder / "frame1.tif", to="g/") == ["data", "frame1"]
    assert h5fs("import", ".", "all.h5", cwd=folder).returncode == 0
    with h5py.File(folder / "all.h5") as file:
        assert list(file) == ["data", "data.csv", "empty", "frame1", "report.pdf"]
    assert "--format" in importer.refusal(folder / "report.pdf")
    assert columns(importer("-", "--format", "csv", input=TABLE)) == VALUES


@pytest.mark.parametrize("exists", [False, True])
def test_one_bad_file_in_a_folder_leaves_nothing(importer, folder, sample, exists):
    if exists:
        sample.rename(importer.file)
    np.save(folder / "big.npy", np.ones(3 << 20))
    importer.write("run/z.csv", "a,b\n1,2\n3,4\n5\n")
    assert "z.csv: line 4" in importer.refusal(folder)
    (folder / "z.csv").unlink()
    (folder / "data/loop").symlink_to("..")
    assert "loop" in importer.refusal(folder)


def test_a_mounted_file_is_refused(importer, mount, sample):
    importer.file = sample
    mount(sample, "rw")
    assert "lock" in importer.refusal(importer.write("a.csv", TABLE))


@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_import_leaves_nothing(importer, binary, sample, tmp_path, stop, exists):
    """The import has stored `a` when it waits to write notes to a pipe that is full."""
    importer.write("run/a.bin", bytes(40 << 20))
    for number in range(12):
        names = ",".join(f"{'c' * 50}{n}" for n in range(100))
        importer.write(f"run/b{number}.csv", f"{names}\n" + "1," * 99 + "1\n" + "x," * 99 + "1\n")
    if exists:
        sample.rename(importer.file)
    before = importer.state()
    command = [binary, "import", "--header", "1", tmp_path / "run", f"{importer.file}/t"]
    options = {"stderr": subprocess.PIPE, "start_new_session": True, "pipesize": 4096}
    # A shell starts its background jobs with SIGINT ignored.
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, **options) as running:
        assert b"note" in running.stderr.readline()
        os.killpg(running.pid, stop)
        running.stderr.read()
    assert running.returncode == -stop
    assert importer.state() == before


@pytest.mark.parametrize("exists", [False, True])
def test_a_full_disk_leaves_nothing(importer, sample, tmp_path, exists):
    np.save(tmp_path / "big.npy", np.ones(5 << 20))
    with small_disk(tmp_path, "4M") as disk:
        importer.file = disk / "out.h5"
        if exists:
            shutil.copy(sample, importer.file)
        assert "No space left" in importer.refusal(tmp_path / "big.npy")
        assert columns(importer(importer.write("a.csv", TABLE))) == VALUES


def test_files_copied_into_import_become_objects(importer, mount, sample, folder):
    m = mount(sample, "rw")
    (folder / "data.csv").rename(folder / "table.csv")
    subprocess.run(["cp", folder / "table.csv", m / "group/.import/"], check=True)
    assert (m / "group/table.tsv").read_text() == TABLE.replace(",", "\t")
    subprocess.run(["cp", folder / "table.csv", m / "group/.import.append/"], check=True)
    subprocess.run(["cp", "-r", folder, m / ".import/"], check=True)
    subprocess.run(
        ["bash", "-c", "{ echo a; /bin/echo 1; /bin/echo 2; } > .import/parts.csv"],
        cwd=m,
        check=True,
    )
    (m / ".import.replace/greeting.txt").write_text("bye")
    shutil.copy(folder / "table.csv", m / "plain.csv")
    shutil.copy(folder / "table.csv", m / "moved.csv")
    (m / "moved.csv").rename(m / ".import/moved.csv")
    assert os.listdir(m / ".import") == []
    assert sorted(os.listdir(m / "group")) == ["numbers", "table"]
    m.unmount()
    with h5py.File(sample) as file:
        assert columns(file["group/table"][...])["n"] == [1, 2, 1, 2]
        assert sorted(file["run"]) == ["data", "empty", "frame1", "report.pdf", "table"]
        assert (file["run/frame1"].shape, file["greeting"][()]) == ((4, 5), b"bye")
        assert columns(file["parts"][...]) == {"a": [1, 2]}
        assert columns(file["moved"][...]) == VALUES and "moved.csv" not in file
        assert file["plain.csv"][...].tobytes() == TABLE.encode()


def test_import_in_a_mount_refuses_bad_files_and_taken_names(mount, sample):
    m = mount(sample, "rw")
    with fails_with(errno.EEXIST):
        (m / ".import/greeting.csv").write_text(TABLE)
    with fails_with(errno.EINVAL):
        (m / ".import/bad.csv").write_text(TABLE + "1\n")
    assert "bad.csv: line 4" in m.log()
    assert sorted(os.listdir(m)) == ["greeting", "group"]
    m.unmount(status=1)


def test_a_real_directory_named_import_wins(importer, mount, sample):
    importer.write("tree/.import/a.csv", TABLE)
    assert not (mount(shutil.copy(sample, importer.file)) / ".import").exists()
    m = mount(sample, "rw")
    subprocess.run(["cp", "-r", importer.folder / "tree", m.path], check=True)
    subprocess.run(["mkdir", "-p", m / "group/.import"], check=True)
    m.unmount()
    with h5py.File(sample) as file:
        assert file["tree/.import/a.csv"][...].tobytes() == TABLE.encode()
        assert ".import" not in file["group"]


def test_a_file_that_is_closed_or_synced_in_parts_is_imported_once(mount, sample):
    m = mount(sample, "rw", "sync")
    parts = "{ echo n; /bin/echo -n 1; /bin/echo 2; /bin/echo 3; } > .import.append/t.csv"
    subprocess.run(["bash", "-ec", f"{parts}; {parts}"], cwd=m, check=True)
    with open(m / ".import/u.csv", "wb", buffering=0) as stream:
        stream.write(b"n\n1")
        assert not (m / "u").exists()
        stream.write(b"2\n")
    m.unmount()
    with h5py.File(sample) as file:
        assert (file["t"]["n"].tolist(), file["u"]["n"].tolist()) == ([12, 3, 12, 3], [12])
