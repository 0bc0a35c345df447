"""Replacing a dataset's content, by hand and with the tools that people use."""

import contextlib
import errno
import os

import numpy as np
import pytest

from support import fails_with, run, wait_until
from support.arrays import assert_holds, ramp
from support.editing import (
    append,
    assert_only_values_changed,
    assert_unchanged,
    attributes,
    noise,
    refused,
    reopened,
    shell,
    shell_fails,
    writable,
)

OLD, NEW = ramp(40, 100), -ramp(40, 100)
VIM = "vim.tiny -u NONE -i NONE -N -es"


@pytest.fixture
def m(file, mount, tmp_path):
    """A mount of numbers `x`, also named `alias`, and `grows`; `new` lies beside the source."""
    storage = {"data": OLD, "dtype": ">i4", "chunks": (7, 30), "compression": "gzip"}
    file.create_dataset("x", **storage).attrs["units"] = "K"
    file.create_dataset("grows", maxshape=(None, 100), fillvalue=-7, **storage)
    file["alias"] = file["x"]
    NEW.tofile(tmp_path / "new")
    return writable(mount, file)


@pytest.mark.parametrize(
    "command",
    [
        "cat new > $x",
        "cp new $x",
        "cp -p new $x",
        "dd if=new of=$x bs=999",
        "dd if=new of=$x bs=999 conv=notrunc",
        "dd if=new of=$x bs=4k conv=fsync",
        "tee $x < new > /dev/null",
        "rsync -I new $x",
        "rsync -aI --no-whole-file new $x",
        "rsync -I --inplace new $x",
        "cp new $x.part; mv $x.part $x",
    ],
)
def test_a_tool_replaces_the_values_and_nothing_else(m, tmp_path, command):
    shell(f"x={m}/x; {command}", tmp_path)
    assert_holds(m / "x", NEW)
    assert_only_values_changed(m, x=NEW, alias=NEW)


def test_a_replacement_may_be_completed_after_a_short_close_of_its_descriptor(m, tmp_path):
    shell(f"{{ head -c 1001 new || true; tail -c +1002 new; }} > {m}/x", tmp_path)
    assert_only_values_changed(m, x=NEW, alias=NEW)


def test_tofile_replaces_the_values(m):
    NEW.tofile(m / "x")
    assert_only_values_changed(m, x=NEW, alias=NEW)


def test_tofile_of_an_array_large_enough_to_be_preallocated(file, mount):
    values = ramp(5, 1 << 20)
    file.create_dataset("x", values.shape, values.dtype, chunks=(1, 1 << 18))
    m = writable(mount, file)
    values.tofile(m / "x")
    assert_only_values_changed(m, x=values)


def test_zeros_that_cp_seeks_over_are_zeros_and_not_old_values(m, tmp_path):
    sparse = np.zeros((50, 100), "<i4")
    sparse[21, 5] = 1
    sparse.tofile(tmp_path / "sparse")
    run("cp", "--sparse=always", tmp_path / "sparse", m / "grows")
    assert_only_values_changed(m, grows=sparse)


def test_dd_with_seek_keeps_what_lies_before(m, tmp_path):
    shell(f"dd if=new of={m}/grows bs=400 skip=30 seek=30", tmp_path)
    assert_only_values_changed(m, grows=[*OLD[:30], *NEW[30:]])


def test_a_slice_and_a_field_are_replaced(file, mount):
    table = ramp(6, dtype=[("id", "<i2"), ("x", ">f8")])
    file["t"], file["x"] = table, OLD
    m = writable(mount, file)
    np.arange(6.0).tofile(m / "t.fields/x")
    NEW[3:9, ::4].tofile(m / "x@3:9,::4")
    expected = OLD.copy()
    table["x"], expected[3:9, ::4] = np.arange(6), NEW[3:9, ::4]
    assert_only_values_changed(m, t=table, x=expected)


def test_more_whole_rows_append(m):
    ramp(45, 100).tofile(m / "grows")
    assert_only_values_changed(m, grows=ramp(45, 100))


def test_a_replacement_is_seen_only_by_its_writer_until_it_is_complete(m):
    data = NEW.tobytes()
    with open(m / "x", "w+b", buffering=0) as stream:
        stream.write(data[:5000])
        assert os.pread(stream.fileno(), 5000, 0) == data[:5000]
        assert (m / "x").read_bytes() == OLD.tobytes()
        assert np.array_equal(np.load(m / "x.npy"), OLD)
        stream.write(data[5000:])
        os.fsync(stream.fileno())
        assert_holds(m / "x", NEW)
    assert_only_values_changed(m, x=NEW, alias=NEW)


@pytest.mark.parametrize(
    ("name", "size"), [("x", 1), ("x", 15999), ("grows", 400), ("x@3", 396)], ids=str
)
def test_a_short_replacement_fails_close_and_the_unmount(m, name, size):
    stream = open(m / name, "wb", buffering=0)  # noqa: SIM115
    stream.write(noise(size))
    with fails_with(errno.EINVAL):
        stream.close()
    wait_until(lambda: f"/{name}".partition("@")[0] in m.log())
    assert_holds(m / "x", OLD)
    assert_unchanged(m, status=1)


@pytest.mark.parametrize("name", ["x", "x@:"])
def test_a_long_replacement_fails_its_write(m, name):
    with contextlib.suppress(OSError), open(m / name, "wb", buffering=0) as stream:
        stream.write(NEW.tobytes())
        with refused(m, "/x", errno.EFBIG):
            stream.write(bytes(400))
    assert_unchanged(m, status=1)


@pytest.mark.parametrize(
    "command",
    ["head -c 100 new > $x", "cat new new > $x", "head -c 100 new > short; cp short $x"],
)
def test_a_tool_reports_a_replacement_of_the_wrong_size(m, tmp_path, command):
    assert shell_fails(f"x={m}/x; {command}", tmp_path)
    assert_unchanged(m, status=1)


def test_an_empty_redirection_empties_nothing(m):
    shell(": > x", m)
    assert_unchanged(m, status=1)


def test_renaming_a_file_of_the_wrong_size_over_a_dataset_keeps_both(m):
    (m / "short").write_bytes(b"short")
    with refused(m, "/x", errno.EINVAL):
        os.rename(m / "short", m / "x")
    assert (m / "short").read_bytes() == b"short"
    with reopened(m) as after:
        assert np.array_equal(after["x"], OLD)


def test_removing_and_then_creating_makes_a_new_object(m):
    shell("rm x; printf new > x", m)
    with reopened(m) as after:
        assert after["x"][...].tobytes() == b"new"
        assert not after["x"].attrs
        assert np.array_equal(after["alias"], OLD)


@pytest.fixture
def text(file, mount):
    file["note"] = "one fish\n"
    file["lines"] = ["one", "two", "three"]
    file["fixed"] = np.bytes_("12345")
    file.create_dataset("log", data=["first"], maxshape=(None,))
    for name in ["note", "lines"]:
        file[name].attrs["scale"] = np.float32(2)
    file["alias"] = file["note"]
    return writable(mount, file)


@pytest.mark.parametrize("new", ["x", "much longer than it was: é\n" * 5000], ids=len)
def test_a_string_is_replaced_by_one_of_any_length(text, new):
    (text / "note").write_text(new)
    assert (text / "alias").read_text() == new
    assert_only_values_changed(text, note=new.encode(), alias=new.encode())


@pytest.mark.parametrize("end", [b"\n", b""])
def test_an_array_of_strings_takes_a_string_for_each_line(text, end):
    (text / "lines").write_bytes(b"a\\nb\n\nc\\\\" + end)
    assert_only_values_changed(text, lines=[b"a\nb", b"", b"c\\"])


def test_lines_are_appended_to_strings(text):
    shell("echo second >> log; echo third >> log; echo more >> note", text)
    note = b"one fish\nmore\n"
    assert_only_values_changed(text, log=[b"first", b"second", b"third"], note=note, alias=note)


def test_a_fixed_string_is_padded(text):
    (text / "fixed").write_bytes(b"ab")
    assert_only_values_changed(text, fixed=b"ab")


@pytest.mark.parametrize(
    ("name", "content"),
    [("lines", b"a\nb\n"), ("lines", b"a\nb\nc\nd\n"), ("note", b"a\0b"), ("fixed", b"123456")],
)
def test_text_that_does_not_fit_changes_nothing(text, name, content):
    with fails_with(errno.EINVAL, errno.EFBIG):
        (text / name).write_bytes(content)
    wait_until(lambda: name in text.log())
    assert_unchanged(text, status=1)


@pytest.mark.parametrize(
    "command",
    [
        "sed -i s/one/many/ $f",
        f"{VIM} -c %s/one/many/ -c wq $f",
        f"{VIM} -c 'set backupskip= backupcopy=no' -c %s/one/many/ -c wq $f",
        f"{VIM} -c 'set backupskip= backupcopy=yes' -c %s/one/many/ -c wq $f",
    ],
    ids=["sed", "vim", "vim-renames", "vim-copies"],
)
def test_an_editor_keeps_the_object_its_type_and_its_attributes(text, command):
    shell(f"for f in note lines; do {command}; done", text)
    note = b"many fish\n"
    assert_only_values_changed(text, note=note, alias=note, lines=[b"many", b"two", b"three"])


def save_like_emacs(folder, backup):
    os.rename(folder / "note", folder / backup)
    (folder / "note").write_text("many fish\n")


@pytest.mark.parametrize(
    ("backup", "command"),
    [
        ("note.bak", "sed -i.bak s/one/many/ note"),
        ("note_old", "sed -i_old s/one/many/ note"),
        ("note~", f"{VIM} -c 'set backup backupskip= bkc=no' -c s/one/many/ -c wq note"),
        ("note.orig", "mv note note.orig; sed s/one/many/ note.orig > note"),
        ("note~", None),
        ("note.~1~", None),
    ],
    ids=["sed", "sed-suffix", "vim", "mv", "emacs", "emacs-numbered"],
)
def test_saving_with_a_backup_keeps_the_object_and_leaves_a_copy(text, backup, command):
    if command:
        shell(command, text)
    else:
        save_like_emacs(text, backup)
    assert (text / backup).read_text() == "one fish\n"
    assert (text / "note").read_text() == "many fish\n"
    with reopened(text) as after:
        assert after["note"] == after["alias"] != after[backup]
        assert after["note"][()] == b"many fish\n"
        assert attributes(after["note"]) == text.before["note"][0]["attributes"]


def test_a_backup_survives_a_new_file_that_does_not_fit(m):
    shell("mv x x.bak; printf short > x || true", m)
    assert_holds(m / "x.bak", OLD)
    assert_holds(m / "alias", OLD)


def test_a_dataset_that_was_simply_renamed_is_not_a_backup(text):
    shell("mv note story; printf new > note", text)
    with reopened(text) as after:
        assert after["story"] == after["alias"]
        assert after["story"][()] == b"one fish\n"
        assert after["note"][...].tobytes() == b"new"


def test_appending_nothing_changes_nothing(text):
    for name in ["note", "lines", "fixed"]:
        append(text / name, b"")
    assert_unchanged(text)
