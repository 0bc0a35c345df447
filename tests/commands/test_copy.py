"""`h5fs cp`: the mount's bytes, whole or not at all, and only inside DEST."""

import os
import resource
import signal
import stat
import subprocess
import time

import h5py
import numpy as np
import pytest

from support import assert_refused, run, wait_until
from support.arrays import ramp
from support.terminal import read_until, terminal


def copy(h5fs, *words, **options):
    done = h5fs("cp", *words, **options)
    assert done.returncode == 0, done.stderr
    return done


def below(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


@pytest.fixture
def out(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


@pytest.fixture
def damaged(file, tmp_path):
    """`g/bad` fails in its last chunk, after megabytes that are sound."""
    bad = file.create_dataset(
        "g/bad", data=ramp(3, 1 << 18), chunks=(1, 1 << 18), compression="lzf"
    )
    bad.id.write_direct_chunk((2, 0), b"\xff" * 9)
    file["g/good"] = "sound"
    file.close()
    return tmp_path / "data.h5"


@pytest.fixture
def endless(file, tmp_path):
    """Printing `g/x.csv` takes far longer than any test waits."""
    file.create_dataset("g/x", (1 << 32,), "u1", chunks=(1 << 16,))
    file.close()
    return tmp_path / "data.h5"


def test_a_file_gets_the_name_given_or_its_own(h5fs, sample, out):
    copy(h5fs, sample / "group/numbers@2:5.npy", out / "part.npy", umask=0o027)
    copy(h5fs, sample / "greeting", sample / "group/numbers.tsv", out)
    assert below(out) == ["greeting", "numbers.tsv", "part.npy"]
    assert np.load(out / "part.npy").tolist() == [2, 3, 4]
    assert stat.S_IMODE((out / "part.npy").stat().st_mode) == 0o640


def test_large_contiguous_data_is_exact(h5fs, file, tmp_path, out):
    values = file["x"] = np.random.default_rng(0).integers(0, 256, (17 << 20) + 3, "u1")
    file.close()
    copy(h5fs, tmp_path / "data.h5/x", out)
    assert (out / "x").read_bytes() == values.tobytes()


@pytest.mark.parametrize("options", ["ro", "list=npy+info,threads=5"])
@pytest.mark.parametrize("name", ["", "g", ".zarr"])
def test_a_tree_is_that_of_the_mount(h5fs, mount, file, tmp_path, out, options, name):
    file.create_dataset("g/x", data=ramp(40, 9), chunks=(1, 3), compression="gzip")
    file["g/sub/words"], file["g/link"] = ["a", "b"], h5py.SoftLink("/g/sub")
    file["g/sub/up"], file["dangling"] = file["g"], h5py.SoftLink("/nothing")
    file.create_group("g/empty")
    m = mount(file, options)
    copy(h5fs, "-r", "-o", options, tmp_path / "data.h5" / name, out / "copy")
    assert run("diff", "-r", "--no-dereference", m / name, out / "copy") == ""
    assert os.listdir(out) == ["copy"]


def test_a_second_copy_merges_and_keeps_modes(h5fs, sample, out):
    copy(h5fs, "-r", sample / "group", out)
    (out / "group/numbers").write_text("old")
    (out / "group/numbers").chmod(0o600)
    (out / "group/mine").touch()
    copy(h5fs, "-r", f"{sample}/.", out)
    assert below(out) == ["greeting", "group", "group/mine", "group/numbers"]
    assert (out / "group/numbers").read_bytes() == np.arange(10).tobytes()
    assert stat.S_IMODE((out / "group/numbers").stat().st_mode) == 0o600


def test_a_pipe_is_written_to_and_not_replaced(h5fs, sample, out):
    os.mkfifo(out / "pipe")
    with subprocess.Popen(["cat", out / "pipe"], stdout=subprocess.PIPE) as reader:
        copy(h5fs, sample / "greeting", out / "pipe")
        assert reader.stdout.read() == b"hello"
    assert (out / "pipe").is_fifo()


def test_a_failed_read_leaves_the_old_file_and_no_half_one(h5fs, damaged, out):
    (out / "bad").write_text("old")
    assert_refused(h5fs("cp", damaged / "g/bad", out), damaged / "g/bad")
    assert_refused(h5fs("cp", "-r", damaged / "g", out), damaged / "g/bad")
    assert below(out) == ["bad", "g", "g/good"]
    assert (out / "bad").read_text() == "old"


def test_a_failed_write_leaves_no_half_file(h5fs, endless, out):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    done = h5fs("cp", endless / "g/x.csv", out, preexec_fn=limit)
    assert_refused(done, out / "x.csv", "too large")
    assert below(out) == []


def test_a_full_disk_stops_the_copy_and_leaves_no_new_folder(system):
    system.run("mkdir small; mount -t tmpfs -o size=8k tmpfs small")
    done = system.attempt("h5fs cp -r -o list=raw+npy+csv sample.h5 small/copy")
    assert_refused(done, "small/copy/", "no space")
    assert system.run("ls -A small") == ""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("name", ["g/x.csv", "g"])
def test_a_signal_leaves_nothing_under_the_final_name(binary, endless, out, number, name):
    command = [binary, "cp", "-r", "-o", "list=csv", endless / name, out]
    with subprocess.Popen(
        command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        try:
            wait_until(lambda: any(p.is_file() and p.stat().st_size for p in out.rglob("*")), 60)
        finally:
            process.send_signal(number)
        assert process.wait() == -number
    left = os.listdir(out)
    assert all(name.startswith(".h5fs-cp-") for name in left)
    assert len(left) == (number == signal.SIGKILL)


def test_long_work_shows_a_bar_on_a_terminal(binary, file, tmp_path, out):
    file.create_dataset("x", (1 << 22,), "u1", chunks=(1 << 16,))
    file.close()
    os.mkfifo(out / "slow")
    command = [binary, "cp", tmp_path / "data.h5/x", out / "slow"]
    with terminal(*command, env={**os.environ, "TERM": "xterm"}) as (process, screen):
        with open(out / "slow", "rb") as reader:
            # The bar is for work that has taken half a second.
            time.sleep(0.6)
            assert len(reader.read()) == 1 << 22
        assert "/4.00 MiB" in read_until(screen)
        assert process.wait() == 0


def test_no_name_or_link_leads_out_of_the_destination(h5fs, file, tmp_path, out):
    group = file.create_group("g")
    h5py.h5d.create(group.id, b"..", h5py.h5t.STD_U8LE, h5py.h5s.create_simple((1,)))
    file["other/x"] = "wanted"
    group["to_dataset"], group["to_group"] = h5py.SoftLink("/other/x"), h5py.SoftLink("/other")
    group["climbs"] = h5py.SoftLink("../../../etc/passwd")
    group["external"] = h5py.ExternalLink("../../../absent.h5", "/../../../x")
    file.close()
    done = h5fs("cp", "-r", tmp_path / "data.h5/g", out / "part")
    assert (done.returncode, "to_group: left out" in done.stderr) == (1, True)
    assert (out / "part/to_dataset").read_text() == "wanted"
    done = h5fs("cp", "-r", tmp_path / "data.h5", out / "whole")
    assert (done.returncode, "external: left out" in done.stderr) == (1, True)
    assert sorted(os.listdir(out)) == ["part", "whole"]
    for top in out.iterdir():
        assert all(path.resolve().is_relative_to(top) for path in top.rglob("*"))


def test_a_symlink_in_the_destination_is_not_written_through(h5fs, sample, tmp_path, out):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere/precious").write_text("mine")
    (out / "group").symlink_to(tmp_path / "elsewhere")
    (out / "greeting").symlink_to(tmp_path / "elsewhere/precious")
    assert_refused(h5fs("cp", "-r", f"{sample}/.", out), out / "group", "no folder")
    assert below(tmp_path / "elsewhere") == ["precious"]
    assert (tmp_path / "elsewhere/precious").read_text() == "mine"
    assert (out / "greeting").read_text() == "hello"


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("sample.h5/greeting sample.h5", "never replaces"),
        ("-r sample.h5 .", "no folder"),
        ("sample.h5/greeting sample.h5/again", "h5fs import"),
        ("sample.h5/group out", "add -r"),
        ("sample.h5/greeting sample.h5/group/numbers absent", "no folder"),
        ("sample.h5/greeting absent/", "no such folder"),
        ("sample.h5/greeting absent/x", "absent/x: no such"),
        ("-r . out/copy", "into itself"),
    ],
)
def test_a_copy_that_makes_no_sense_changes_nothing(h5fs, sample, tmp_path, out, words, advice):
    before = sample.read_bytes()
    assert_refused(h5fs("cp", *words.split(), cwd=tmp_path), advice)
    assert below(tmp_path) == ["out", "sample.h5"]
    assert sample.read_bytes() == before


def test_one_copy_does_not_replace_another(h5fs, file, tmp_path, out):
    file["a/x"], file["b/x"] = "first", "second"
    file.close()
    assert_refused(h5fs("cp", "data.h5/a/x", "data.h5/b/x", out, cwd=tmp_path), "data.h5/b/x")
    assert (out / "x").read_text() == "first"
