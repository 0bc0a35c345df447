"""Trees that ordinary tools bring in, and text as shells and editors save it."""

import json
import os
import shutil
import subprocess
import sys

import h5py
import numpy as np
import pytest

from support import run
from support.arrays import ramp
from support.editing import append, reopened, set_xattr, shell, writable

NAMES = [
    *["run", "run.json", "run.csv", "run.info", "run@1", "run@99", "run@0:2.tsv"],
    *["run.attrs/a", "run.frames/0", "data/a", "data/.info", "data/.attrs/a", "data.csv"],
    *["data.info", "data.attrs/b", "data@1/c"],
]
ARCHIVE = "(cd tree; find . | sort {}) | tar c --no-recursion -C tree -T - | tar x -C {{}}"


@pytest.fixture
def tree(tmp_path):
    for name in NAMES:
        path = tmp_path / "tree" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{name}\n")
    return tmp_path / "tree"


@pytest.mark.parametrize(
    "command",
    [
        "cp -r tree/. {}",
        "cp -r $(ls -d tree/*) {}",
        "cp -a $(ls -rd tree/*) {}",
        ARCHIVE.format(""),
        ARCHIVE.format("-r"),
        "rsync -a tree/ {}",
        "(cd tree; find . | sort) | tar cf t.tar --no-recursion -C tree -T -;"
        f" {sys.executable} -m tarfile -e t.tar {{}}",
        "cp $(command -v cp) other; ./other -r tree/. {}",
        "git -C tree init -q; git -C tree add .;"
        " git -C tree -c user.name=a -c user.email=a@b commit -qm a; git clone -q tree {}",
    ],
    ids=[
        "cp",
        "cp-sorted",
        "cp-reversed",
        "tar",
        "tar-reversed",
        "rsync",
        "tarfile",
        "renamed",
        "git",
    ],
)
def test_a_tree_whose_names_look_like_views_arrives_whole(tree, mount, tmp_path, command):
    m = mount(tmp_path / "new.h5", "create")
    (m / "in").mkdir()
    shell(command.format(m / "in"), tmp_path)
    run("diff", "-r", "-x", ".git", tree, m / "in")
    assert (m / "in/run@0:3").read_text() == "run"
    m.unmount()
    with h5py.File(tmp_path / "new.h5") as file:
        for name in NAMES:
            assert file["in"][name][()].tobytes() == f"{name}\n".encode()


def test_a_later_archive_takes_over_the_views_of_a_plain_file(tree, mount, tmp_path):
    m = mount(tmp_path / "new.h5", "create")
    shutil.copyfile(tree / "run", m / "run")
    shutil.copyfile(tree / "run@1", m / "run@1")
    shell(f"tar c -C tree run.json run.info | tar x -C {m}", tmp_path)
    for name in ["run", "run@1", "run.json", "run.info"]:
        assert (m / name).read_text() == f"{name}\n"
    assert not (m / "run.csv").exists()


def test_an_array_arrives_beside_its_description(mount, tmp_path):
    np.save(tmp_path / "a.npy", ramp(3))
    (tmp_path / "a.json").write_text("{}")
    m = mount(tmp_path / "new.h5", "create")
    shell(f"tar c a.npy a.json | tar x -C {m}; cp {m}/a.tsv out", tmp_path)
    assert (m / "a.json").read_text() == "{}"
    assert (tmp_path / "out").read_text() == "1\n2\n3\n"


SIDECARS = {"d.csv": "7\n8\n9\n", "d.json": "{}", "d.info": "x", "d.png": "x", "d@0.csv": "5\n"}
PYTHON = f"{sys.executable} -c 'import shutil, sys, tarfile; "


@pytest.mark.parametrize(
    "command",
    [
        "cp $(command -v cp) other; cd tree; ../other $names $to",
        "tar c -C tree $names | tar x -C $to",
        "rsync -a tree/ $to",
        PYTHON + "[shutil.copy2(name, sys.argv[1]) for name in sys.argv[2:]]' $to $paths",
        "tar cf t.tar -C tree $names; "
        + PYTHON
        + 'tarfile.open("t.tar").extractall(sys.argv[1])\' $to',
    ],
    ids=["cp", "tar", "rsync", "shutil", "tarfile"],
)
def test_a_program_that_copies_an_array_in_keeps_the_files_beside_it(mount, tmp_path, command):
    (tmp_path / "tree").mkdir()
    np.save(tmp_path / "tree/d.npy", [1.0, 2.0, 3.0])
    for name, text in SIDECARS.items():
        (tmp_path / "tree" / name).write_text(text)
    names = ["d.npy", *SIDECARS]
    if command.startswith("rsync"):
        # It goes by the order of names, in which the array comes after some of the others.
        (tmp_path / "tree/d.tsv").write_text("7\n8\n9\n")
    m = mount(tmp_path / "new.h5", "create")
    paths = " ".join(f"tree/{name}" for name in names)
    shell(f"names='{' '.join(names)}' paths='{paths}' to={m}; {command}", tmp_path)
    m.unmount()
    with h5py.File(tmp_path / "new.h5") as file:
        assert file["d"][()].tolist() == [1, 2, 3]
        assert {name: file[name][()].tobytes().decode() for name in SIDECARS} == SIDECARS


def test_a_program_still_has_the_views_of_an_array_that_it_has_saved(mount, tmp_path):
    m = mount(tmp_path / "new.h5", "create")
    np.save(m / "d.npy", [1, 2, 3])
    (m / "d@0.csv").write_text("5\n")
    (m / "d.attrs/units").write_text("K")
    assert (m / "d.json").read_text().strip() == "[5,2,3]"
    (m / "d.json").write_text("[7,8,9]")
    shell("seq 4 6 > d.csv", m)
    m.unmount()
    with h5py.File(tmp_path / "new.h5") as file:
        assert (file["d"][()].tolist(), dict(file["d"].attrs)) == ([4, 5, 6], {"units": "K"})
        assert file["d.json"][()].tobytes() == b"[7,8,9]"


def test_a_hard_link_in_a_copy_leaves_the_names_of_its_views_free(mount, tmp_path):
    m = mount(tmp_path / "new.h5", "create")
    # As cpio does, which skips a name that it finds.
    os.close(os.open(m / "first", os.O_CREAT | os.O_WRONLY, 0o600))
    os.link(m / "first", m / "run")
    assert not (m / "run.info").exists()


def test_a_program_that_copies_can_still_open_the_views_of_its_copies(mount, tmp_path):
    np.save(tmp_path / "d.npy", [1, 2])
    m = mount(tmp_path / "new.h5", "create")
    os.mkdir(m / "g", 0o755)
    (m / "g/.attrs/title").write_text("new")
    shutil.copy2(tmp_path / "d.npy", m / "g")
    assert ((m / "g/d.tsv").read_text(), os.getxattr(m / "g", "user.title")) == ("1\n2\n", b"new")


@pytest.mark.parametrize("command", ["cp d.npy d $to", "tar c d.npy d | tar x -C $to"])
def test_a_file_never_takes_the_place_of_an_array_that_came_with_it(mount, tmp_path, command):
    np.save(tmp_path / "d.npy", [1.0])
    (tmp_path / "d").write_text("8 bytes!")
    m = mount(tmp_path / "new.h5", "create")
    assert subprocess.run(f"to={m}; {command}", shell=True, cwd=tmp_path).returncode
    assert np.load(m / "d.npy").tolist() == [1]


def test_git_and_make_do_not_take_a_view_of_a_stored_file_for_a_file(mount, tmp_path):
    m = mount(tmp_path / "new.h5", "create")
    shell(
        """
        mkdir work; cd work; git init -qb main; git config user.name a; git config user.email a@b
        echo 1 > run; git add .; git commit -qm one; git switch -qc more
        echo 2 > run.json; git add .; git commit -qm two
        git switch -q main; git switch -q more
        printf 'run.csv: run\\n\\techo 3 > $@\\n' | make -sf -
        """,
        m,
    )
    assert [(m / "work" / name).read_text() for name in ["run.json", "run.csv"]] == ["2\n", "3\n"]


def test_only_the_xattrs_that_fit_are_listed(tmp_path, mount):
    many = {f"instrument.channel{n:04}.gain": n for n in range(2500)}
    with h5py.File(tmp_path / "data.h5", "w", libver="latest") as file:
        file.create_dataset("many", data=[1]).attrs.update(many)
        file["many"].make_scale()
        file.attrs.update(
            text="x" * 65537, numbers=np.full(20_000, 1000), fits=np.zeros(20_000, "i8")
        )
    m = mount(tmp_path / "data.h5")
    assert os.listxattr(m) == ["user.h5fs.manifest", "user.fits"]
    listed = os.listxattr(m / "many")
    assert {"user.h5fs.dtype", "user.CLASS", "user.instrument.channel0000.gain"} <= set(listed)
    assert set(os.listdir(m / "many.attrs")) >= set(many)
    assert os.getxattr(m / "many", "user.instrument.channel2499.gain") == b"2499"
    shutil.copy2(m / "many", tmp_path / "copy")


@pytest.fixture
def m(file, mount):
    file["words"], file["returns"] = ["a", "b"], ["\ufeffa\r", "b\r"]
    file.create_dataset("log", data=["a"], maxshape=(None,))
    file["other"] = ["a", "b"]
    file.create_group("g")
    file.attrs.update(plain="old", line="old\n", windows="old\r\n", numbers=np.zeros(4, "f4"))
    return writable(mount, file)


def test_a_value_loses_the_line_ending_that_a_shell_or_editor_adds(m):
    shell(
        r"""
        echo new > .attrs/plain
        echo 5 > g.attrs/count
        printf '\xef\xbb\xbfnoleap\r\n' > g.attrs/calendar
        printf 'a\r\nb\r\n' > g.attrs/lines
        echo 7 > g.attrs/draft; mv g.attrs/draft g.attrs/final
        """,
        m,
    )
    set_xattr(m / "g", "exact", "a\n")
    with reopened(m) as after:
        assert after.attrs["plain"] == "new"
        wanted = {"count": 5, "calendar": "noleap", "lines": "a\nb\n", "final": 7, "exact": "a\n"}
        assert dict(after["g"].attrs) == wanted


@pytest.mark.parametrize(("name", "ending"), [("line", "\n"), ("windows", "\r\n")])
def test_a_value_that_really_ends_in_a_newline_keeps_it(m, tmp_path, name, ending):
    path = m / ".attrs" / name
    path.write_bytes(path.read_bytes())
    shell(f"sed -i s/old/new/ {path}; cp {path} g.attrs/copy", m)
    shell(f"cp {path} outside; cp -p outside {m}/g.attrs/back", tmp_path)
    with reopened(m) as after:
        assert after.attrs[name] == f"new{ending}"
        assert dict(after["g"].attrs) == {"copy": f"new{ending}", "back": f"new{ending}"}


def test_lines_lose_what_windows_adds_unless_the_strings_have_it(m):
    (m / "words").write_bytes(b"\xef\xbb\xbfone\r\ntwo")
    append(m / "log", b"b\r\nc\r\n")
    shell("sed -i s/b/c/ returns; cp -a returns copy; cp returns other", m)
    with reopened(m) as after:
        assert after["words"].asstr()[()].tolist() == ["one", "two"]
        assert after["log"].asstr()[()].tolist() == ["a", "b", "c"]
        for name in ["returns", "copy", "other"]:
            assert after[name].asstr()[()].tolist() == ["\ufeffa\r", "c\r"]


def test_numbers_that_are_not_finite_are_taken_as_python_writes_them(m):
    values = [1.5, np.nan, np.inf, -np.inf]
    set_xattr(m, "numbers", json.dumps(values))
    with reopened(m) as after:
        np.testing.assert_array_equal(after.attrs["numbers"], np.float32(values), strict=True)
