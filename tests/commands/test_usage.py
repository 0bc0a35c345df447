"""What h5fs says to a wrong invocation, its help and man page, and its completions."""

import os
import re
import shutil

import h5py
import pytest

from support import REPOSITORY, assert_refused, run
from support.terminal import read_until, terminal


@pytest.mark.parametrize(
    ("typed", "advice", "status"),
    [
        ("mnt sample.h5", "`h5fs sample.h5 mnt`", 1),
        ("absent sample.h5", "`h5fs sample.h5 absent`", 1),
        ("mnt new.h5", "`h5fs new.h5 mnt`", 1),
        ("sample.h5 ls", "`h5fs ls sample.h5`", 1),
        ("sample.h5/group mnt", "root=/group'? sample.h5 mnt`", 1),
        ("lss sample.h5", "`h5fs ls sample.h5`", 2),
        ("tre sample.h5", "`h5fs tree sample.h5`", 2),
        ("lss sample.h5 mnt", "`h5fs ls sample.h5 mnt`", 2),
        ("-o create shel mnt", "`h5fs shell -o create mnt`", 2),
        ("cta sample.h5/greeting", "`h5fs cat sample.h5/greeting`", 2),
        ("copy -r sample.h5 out", "`h5fs cp -r sample.h5 out`", 2),
        ("unmout mnt", "`h5fs unmount mnt`", 2),
        ("-o cahce=1G sample.h5 mnt", "-o cache=SIZE", 2),
        ("ls -o readonly sample.h5", r"-o ro\?", 2),
        ("ls -o missing=fil sample.h5", r"missing=error\|fill", 2),
        ("cat sample.h5/greting", "mean sample.h5/greeting", 1),
        ("cat sample.h5/Group/numbers", "mean sample.h5/group/numbers", 1),
        ("cat sample.h5/group/nubmers@2:4.csv", "mean '?sample.h5/group/numbers@2:4.csv", 1),
        ("cat sample.h5/group/numbers.cvs", "no such|no view", 1),
        ("cat sample.h5/zzz", "`h5fs ls sample.h5/`", 1),
        ("cat sample.h5/group", "`h5fs tree sample.h5/group`", 1),
        ("cat sample.h5/greeting/x", "not a directory", 1),
        ("cat sample.h5/../sample.h5/greeting", "leads out", 1),
        ("ls smaple.h5/group", "mean sample.h5/group", 1),
        ("ls sample.h5:/group", "mean sample.h5/group", 1),
        ("cat sample.h5 /group/numbers", "sample.h5/group/numbers", 2),
    ],
)
def test_a_wrong_invocation_says_what_to_type(h5fs, sample, point, typed, advice, status):
    assert_refused(h5fs(*typed.split(), cwd=sample.parent), advice, status=status)
    assert sorted(os.listdir(sample.parent)) == ["mnt", "sample.h5"]


@pytest.mark.parametrize(
    ("typed", "advice"),
    [
        ("sample.h5", "`h5fs sample.h5 mnt`, or look inside with `h5fs tree sample.h5`"),
        ("cp sample.h5/greeting", "`h5fs cp sample.h5/greeting .`"),
        ("ls -R sample.h5", "`h5fs tree`"),
        ("cp --recursve sample.h5 out", "--recursive"),
    ],
)
def test_bad_usage_comes_with_a_tip(h5fs, sample, typed, advice):
    done = h5fs(*typed.split(), cwd=sample.parent)
    assert done.returncode == 2
    assert advice in done.stderr


def test_unmounting_the_file_names_its_mount_point(h5fs, sample, mount):
    m = mount(sample)
    assert_refused(h5fs("unmount", sample), f"h5fs unmount {re.escape(str(m))}")


def test_options_may_come_before_a_subcommand(h5fs, sample):
    assert h5fs("-o", "root=group", "ls", sample).stdout == "numbers\n"


@pytest.mark.parametrize("name", ["ls", "diff", "help"])
def test_a_file_named_like_a_subcommand_mounts_by_its_path(
    fuse, h5fs, sample, point, tmp_path, name
):
    shutil.copy(sample, tmp_path / name)
    h5fs(name, "mnt", cwd=tmp_path)
    assert not os.path.ismount(point)
    assert h5fs(f"./{name}", "mnt", cwd=tmp_path).returncode == 0
    assert (point / "greeting").read_text() == "hello"
    assert h5fs("unmount", point).returncode == 0
    assert h5fs("ls", "sample.h5/group", cwd=tmp_path).stdout == "numbers\n"


@pytest.mark.parametrize("name", ["./cat", "./car", "results"])
def test_a_new_file_needs_no_suffix(fuse, h5fs, point, tmp_path, name):
    assert h5fs("-o", "create", name, "mnt", cwd=tmp_path).returncode == 0
    assert h5fs("unmount", point).returncode == 0
    assert h5py.is_hdf5(tmp_path / name)


def test_help_names_the_views_and_the_log(h5fs):
    text = h5fs("--help").stdout
    for word in (".npy", ".parquet", ".png", ".decoded", ".tree", ".index", ".zarr", ".h5fs/log"):
        assert word in text


def test_the_man_page_is_current(h5fs, tmp_path):
    committed = REPOSITORY / "man/h5fs.1"
    page = shutil.copy(committed, tmp_path / "h5fs.1")
    assert h5fs("--update-manual", page).returncode == 0
    advice = "run: cargo run --release -- --update-manual man/h5fs.1"
    assert page.read_text() == committed.read_text(), advice
    assert "cache=SIZE" in page.read_text()


@pytest.mark.parametrize("shell", ["elvish", "powershell"])
def test_other_shells_get_the_subcommands(h5fs, shell):
    assert "unmount" in h5fs("completions", shell).stdout


AWKWARD = "two words; $(x) `y` 'z' \"!w\" end"
COMPLETED = {
    "cat samp": "sample.h5/",
    "cat sample.h5/gro": "sample.h5/group/",
    "ls -l sample.h5/group/n": "sample.h5/group/numbers",
    "cat sample.h5/group/numbers@2:4.np": "sample.h5/group/numbers@2:4.npy",
    "cat sample.h5/.tr": "sample.h5/.tree",
    "cat sample.h5/two": f"sample.h5/{AWKWARD}",
    "cat -o root=group sample.h5/n": "sample.h5/numbers",
    "cat -o ro,byteorder=b": "ro,byteorder=big",
    "unmo": "unmount",
    "samp": "sample.h5",
    "-f sample.h5 scri": "script",
}
IN_QUOTES = {f"cat {quote}sample.h5/two": f"sample.h5/{AWKWARD}" for quote in "'\""}


@pytest.fixture
def typing(binary, h5fs, sample, tmp_path):
    """`typing(shell)` saves the script, and gives the options to run that shell with."""
    with h5py.File(sample, "r+") as file:
        file[AWKWARD], file["two\x1b[2J"] = 1, 2

    def prepare(shell):
        (tmp_path / "script").write_text(h5fs("completions", shell).stdout)
        path = f"{binary.parent}:{os.environ['PATH']}"
        return {"cwd": tmp_path, "env": {"PATH": path, "HOME": str(tmp_path), "TERM": "dumb"}}

    return prepare


@pytest.mark.parametrize(
    ("command", "start"),
    [("bash --norc -i", ""), ("zsh -f -i", "autoload compinit; compinit -u -D; ")],
    ids=["bash", "zsh"],
)
def test_the_tab_key_goes_on_inside_a_file(typing, command, start):
    with terminal(*command.split(), **typing(command.split()[0])) as (_, screen):
        # A key that is typed before the prompt may not reach the line editor.
        os.write(screen, f"{start}source ./script; PS1=$(printf 'go%s' '>')\n".encode())
        read_until(screen, "go>")
        for typed, wanted in {**COMPLETED, **IN_QUOTES}.items():
            # Ctrl-A goes to the start of the line, which then prints its words.
            os.write(screen, f"h5fs {typed}\t\x01printf '[%s]' \n".encode())
            shown = read_until(screen, "[h5fs]")
            if "go>" not in shown.partition("[h5fs]")[2]:
                shown += read_until(screen, "go>")
            assert f"[{wanted}]" in shown


def test_fish_goes_on_inside_a_file(typing):
    script = 'source script; for line in $argv; complete -C "h5fs $line" | head -n 1; end'
    found = run("fish", "--no-config", "-c", script, *COMPLETED, **typing("fish"))
    assert [line.partition("\t")[0] for line in found.splitlines()] == list(COMPLETED.values())
