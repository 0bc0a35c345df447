"""Two writers never undo each other, and a file that several processes write counts only whole."""

import errno
import multiprocessing
import os
import random
import shutil
import signal
import subprocess
import sys

import h5py
import numpy as np
import pandas as pd
import pytest

from support import wait_until
from support.editing import (
    append,
    assert_unchanged,
    refused,
    reopened,
    shell,
    shell_fails,
    writable,
)

ROW = [("who", "i8"), ("n", "i8")]


@pytest.fixture
def m(file, mount):
    file["d"] = np.zeros(4096, "i8")
    file.create_dataset("t", data=np.array([(5, 5)], ROW), maxshape=(None,))
    file.create_dataset("lines", data=["old"], maxshape=(None,))
    file["text"] = "old\n"
    file.attrs["history"] = "made\nchanged\n"
    return writable(mount, file)


@pytest.mark.parametrize(
    "command",
    [
        "echo 7 > d@1.csv",
        r"printf '\7' | dd of=d bs=1 seek=8 conv=notrunc",
        "sed -i 2s/0/7/ d.csv",
        "sed 2s/0/7/ d.csv > new; mv new .import.replace/other.csv; cat other.csv > d.csv",
    ],
)
def test_a_memory_map_keeps_what_is_written_through_another_view(m, command):
    mapped = np.load(m / "d.npy", mmap_mode="r+")
    assert mapped[:4].tolist() == [0] * 4
    mapped[0] = 1
    shell(command, m)
    mapped[2] = 3
    mapped.flush()
    del mapped
    with reopened(m) as after:
        assert after["d"][1:4].tolist() == [7, 3, 0]


@pytest.mark.parametrize("seed", range(3))
def test_maps_of_several_views_can_share_every_page(m, seed):
    chance, wanted = random.Random(seed), np.zeros(4096, "i8")
    maps = [np.load(m / "d.npy", mmap_mode="r+"), np.memmap(m / "d", "i8", "r+")]
    maps.append(np.memmap(m / "d@:", "i8", "r+"))
    for index in chance.sample(range(4096), 600):
        mapped = chance.choice(maps)
        mapped[index] = wanted[index] = chance.getrandbits(62)
        if chance.random() < 0.1:
            mapped.flush()
    for mapped in maps:
        mapped.flush()
    del maps, mapped
    with reopened(m) as after:
        assert after["d"][()].tolist() == wanted.tolist()


@pytest.mark.parametrize("mode", ["a", "a+"])
@pytest.mark.parametrize("name", ["t.csv", "lines", "text", ".attrs/history"])
def test_an_append_survives_the_close_of_another(m, name, mode):
    before = (m / name).read_text()
    with open(m / name, mode) as stream:
        stream.write("1,1\n"), stream.flush()
        append(m / name, b"2,2\n")
    assert (m / name).read_text() == before + "2,2\n1,1\n"
    m.unmount()


def test_an_edit_of_text_that_another_program_has_changed_is_refused(m):
    with refused(m, "another program", errno.ESTALE), open(m / "d.tsv", "r+b", 0) as stream:
        stream.write(b"1")
        shell("echo 7 > d@1.csv", m)
    with reopened(m, status=1) as after:
        assert after["d"][:2].tolist() == [0, 7]


def test_half_a_row_is_not_completed_over_another_programs_row(m):
    with refused(m, "another program", errno.ESTALE), open(m / "t.csv", "ab", 0) as stream:
        stream.write(b"1,1")
        os.close(os.dup(stream.fileno()))
        append(m / "t.csv", b"2,2\n")
        stream.write(b"0\n")
    with reopened(m, status=1) as after:
        assert after["t"][()].tolist() == [(5, 5), (1, 1), (2, 2)]


def test_no_row_is_made_of_the_bytes_of_two_appenders(m):
    with open(m / "t", "ab", 0) as first:
        first.write(np.int64(1).tobytes())
        with refused(m, "middle of a row", errno.EBUSY):
            append(m / "t", np.int64([2, 2]).tobytes())
        first.write(np.int64(1).tobytes())
    with reopened(m) as after:
        assert after["t"][()].tolist() == [(5, 5), (1, 1)]


def test_the_rest_of_a_dropped_row_does_not_begin_another(m):
    with refused(m, "middle of a row", errno.EBUSY, errno.EINVAL), open(m / "t", "ab", 0) as first:
        first.write(np.int64(1).tobytes())
        append(m / "t.csv", b"2,2\n")
        first.write(np.int64([1, 3, 3]).tobytes())
    with reopened(m, status=1) as after:
        assert after["t"][()].tolist() == [(5, 5), (2, 2)]


@pytest.mark.parametrize("name", [".import.replace/t.csv", ".import.append/t.csv", "lines"])
def test_what_several_commands_write_takes_effect_at_the_last_close(m, name, tmp_path):
    look = f"cat t.csv lines > {tmp_path}"
    shell(
        f"{look}/before; {{ echo who,n; /bin/echo 1,1; {look}/during; /bin/echo 2,2; }} > {name}", m
    )
    assert (tmp_path / "during").read_text() == (tmp_path / "before").read_text()
    assert (m / name.split("/")[-1]).read_text().split()[-2:] == ["1,1", "2,2"]
    m.unmount()


def test_an_import_waits_for_writers_that_outlive_the_shell(m, tmp_path):
    wait = f"until [ -e {tmp_path}/go ]; do sleep 0.01; done"
    script = f"{{ echo who,n; echo 1,1; ({wait}; echo 2,2) & }} > .import/new.csv"
    subprocess.run(["bash", "-c", script], cwd=m, check=True)
    assert not (m / "new").exists()
    (tmp_path / "go").touch()
    wait_until((m / "new").exists)
    assert (m / "new.csv").read_text().split() == ["who,n", "1,1", "2,2"]


@pytest.mark.parametrize("name", [".import.replace/t.csv", ".import/new.csv", "lines", "text"])
@pytest.mark.parametrize("victim", ["group", "child"])
def test_an_interrupted_loop_changes_nothing(m, tmp_path, name, victim):
    pause = f"sh -c 'echo $$ > {tmp_path}/pid; exec sleep 30'"
    script = f"{{ echo who,n; /bin/echo 1,1; {pause}; }} > {name}"
    loop = subprocess.Popen(["bash", "-c", script], cwd=m, start_new_session=True)
    child = int(wait_until(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text()))
    os.killpg(loop.pid, signal.SIGINT) if victim == "group" else os.kill(child, signal.SIGKILL)
    loop.wait()
    wait_until(lambda: "killed" in m.log())
    assert_unchanged(m, status=1)


def test_a_kill_counts_while_another_program_has_the_file_open(m):
    with open(m / "t.csv", "a"):
        script = "{ /bin/echo who,n; /bin/echo 1,1; kill -KILL $$; } > t.csv"
        assert shell_fails(script, m)
    wait_until(lambda: "killed" in m.log())
    assert_unchanged(m, status=1)


@pytest.mark.parametrize(
    "script",
    [
        "{ echo who,n; yes 1,1 | head -1; } &> .import.replace/t.csv",
        "{ echo who,n; echo 1,1; timeout 0.01 sleep 9 || true; } > t.csv",
    ],
)
def test_a_program_that_is_ended_as_a_matter_of_course_spoils_nothing(m, script):
    shell(script, m)
    with reopened(m) as after:
        assert after["t"][()].tolist() == [(1, 1)]


def test_rows_are_not_appended_to_a_replacement(m):
    assert shell_fails("echo 1,1 >> .import.replace/t.csv", m)
    assert_unchanged(m)


def test_a_writer_that_catches_its_signal_counts_as_killed(m):
    assert shell_fails("sh -c 'echo who,n; echo 1,1; exit 130' > .import.replace/t.csv", m)
    wait_until(lambda: "killed" in m.log())
    assert_unchanged(m, status=1)


def test_a_writer_that_ends_with_an_error_imports_nothing(m):
    program = f"{sys.executable} -c 'print(\"who,n\\n1,1\"); 1 / 0'"
    assert shell_fails(f"{program} > .import.replace/t.csv", m)
    wait_until(lambda: "ended with an error" in m.log())
    assert_unchanged(m, status=1)


def test_a_program_may_come_back_to_a_file_that_it_has_imported(m, tmp_path):
    (tmp_path / "t.csv").write_text("who,n\n1,1\n")
    for copy in [shutil.copy, shutil.copy2]:
        copy(tmp_path / "t.csv", m / ".import.append")
    shell(f"install t.csv {m}/.import.append; test ! -e {m}/.import.append/t.csv", tmp_path)
    np.savetxt(m / ".import.append/t.csv", [[2, 2]], "%d", ",", header="who,n", comments="")
    pd.DataFrame({"who": [3], "n": [3]}).to_parquet(m / ".import.append/t.parquet")
    with pytest.raises(FileNotFoundError):
        (m / ".import.append/t.csv").read_text()
    with reopened(m) as after:
        assert after["t"]["n"].tolist() == [5, 1, 1, 1, 2, 3]


def test_an_import_that_stays_empty_is_a_loss(m):
    shell("true > .import.replace/t.csv", m)
    assert_unchanged(m, status=1)


def test_the_workers_of_a_pool_neither_delay_nor_spoil_an_import(m):
    with open(m / ".import/new.csv", "w") as stream:
        stream.write("who,n\n1,1\n"), stream.flush()
        multiprocessing.get_context("fork").Pool(1).terminate()
        pool = multiprocessing.get_context("fork").Pool(1)
    with pool:
        assert (m / "new.csv").read_text().split() == ["who,n", "1,1"]
    m.unmount()


def test_two_imports_to_one_name_each_take_effect_at_their_own_close(m):
    with open(m / ".import.append/t.csv", "w") as first:
        first.write("who,n\n1,1\n"), first.flush()
        (m / ".import.append/t.csv").write_text("who,n\n2,2\n")
        assert (m / "t.csv").read_text().split()[1:] == ["5,5", "2,2"]
    assert (m / "t.csv").read_text().split()[1:] == ["5,5", "2,2", "1,1"]


@pytest.mark.parametrize("holder", ["attribute", "dataset", "region"])
def test_a_reference_still_leads_to_its_dataset_after_an_import(file, h5fs, tmp_path, holder):
    t = file.create_dataset("t", data=np.array([(b"ab", 1)], "S2,i8"), maxshape=(None,))
    if holder == "attribute":
        file.attrs["to"] = t.ref
    else:
        dtype = h5py.ref_dtype if holder == "dataset" else h5py.regionref_dtype
        file.create_dataset("g/to", (1,), dtype)[0] = (
            t.ref if holder == "dataset" else t.regionref[:1]
        )
    file.close()
    for flag, row, status in [
        ("--append", "cd,2", 0),
        ("--append", "longer,3", 1),
        ("--replace", "x,0.5", 1),
    ]:
        (tmp_path / "rows.csv").write_text(f"f0,f1\n{row}\n")
        assert (
            h5fs("import", flag, tmp_path / "rows.csv", tmp_path / "data.h5/t").returncode == status
        )
    with h5py.File(tmp_path / "data.h5") as after:
        reference = after.attrs["to"] if holder == "attribute" else after["g/to"][0]
        assert after[reference][()].tolist() == [(b"ab", 1), (b"cd", 2)]


@pytest.mark.parametrize("path", ["g", "g/d"])
def test_an_import_does_not_remove_what_a_reference_leads_to(file, h5fs, tmp_path, path):
    file.attrs["to"] = file.create_dataset("g/d", data=[1]).ref
    file.close()
    np.savez(tmp_path / "new.npz", d=[2])
    done = h5fs("import", "--replace", tmp_path / "new.npz", tmp_path / "data.h5" / path)
    assert (done.returncode, "reference" in done.stderr) == (1, True)
    with h5py.File(tmp_path / "data.h5") as after:
        assert after[after.attrs["to"]].name == "/g/d"
