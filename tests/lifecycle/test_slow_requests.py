"""Slow requests beside quick ones, signals to a program that waits, and ending a busy mount."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import numpy as np
import pytest

from harness import family
from support import is_mounted, is_running, peak_memory, run, wait_until
from support.faults import LOOP, add_filtered

# Far more than any answer takes, and far less than a slow request, which takes minutes.
PATIENCE = 10
# A row of `big` as CSV: 17 characters and a comma for each value, and CR LF for the last comma.
ROW_SIZE = 60000 * 18 + 1


@pytest.fixture
def source(tmp_path):
    with h5py.File(tmp_path / "slow.h5", "w") as file:
        file.create_dataset("big", (60000, 60000), "f8", chunks=(100, 1000), fillvalue=np.pi)
        file["small"] = np.zeros(8, "u1")
        file["group/row"] = np.arange(3)
    return tmp_path / "slow.h5"


@pytest.fixture
def start():
    """`start(*command)` runs a command in the background, until the test ends."""
    started = []

    def start(*command, **options):
        started.append(subprocess.Popen([*map(str, command)], **options))
        return started[-1]

    yield start
    for process in started:
        process.kill()
    for process in started:
        process.communicate(timeout=PATIENCE)


def waits_for_the_mount(pid):
    def sleeps_there(task):
        with contextlib.suppress(OSError):
            return any(word in task.read_text() for word in ("request", "fuse", "folio", "d_alloc"))

    return any(map(sleeps_there, Path(f"/proc/{pid}/task").glob("*/wchan")))


def wait_until_stuck(process):
    for _ in range(3):
        wait_until(lambda: waits_for_the_mount(process.pid), 30)
        time.sleep(0.1)


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def wait_until_idle(m):
    def is_idle():
        before = cpu_seconds(m.pid)
        time.sleep(0.5)
        return cpu_seconds(m.pid) - before < 0.03

    wait_until(is_idle, PATIENCE)


def flood(start, paths):
    """One program that asks for the size of each path on a thread of its own."""
    script = """
import os, sys, threading
for path in sys.argv[1:]:
    threading.Thread(target=os.stat, args=[path]).start()
print(flush=True)"""
    process = start(
        sys.executable, "-c", script, *paths, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    )
    process.stdout.readline()
    wait_until_stuck(process)
    return process


@pytest.mark.parametrize("access", ["ro", "rw"])
@pytest.mark.parametrize("distinct", [True, False], ids=["many views", "one view"])
def test_hundreds_of_slow_requests_leave_the_rest_answering(source, mount, start, access, distinct):
    m = mount(source, access, "cache=64M")
    waiting = flood(start, [m / f"big@{n * distinct}:.csv" for n in range(500)])
    assert run("ls", m, timeout=PATIENCE).split() == ["big", "group", "small"]
    assert run("cat", m / "small", m / ".h5fs/log", timeout=PATIENCE) == "\0" * 8
    assert run("cat", m / "group/row.csv", timeout=PATIENCE) == "0\n1\n2\n"
    assert int(run("stat", "-c%s", m / "big@:20.csv", timeout=PATIENCE)) == 20 * ROW_SIZE
    if access == "rw":
        script = "printf 12345678 >small && mkdir made && sync small"
        run("sh", "-c", script, cwd=m, timeout=PATIENCE)
        assert (m / "small").read_bytes() == b"12345678"
    assert len(os.listdir(f"/proc/{m.pid}/task")) < 100
    assert sum(map(peak_memory, family(m.pid))) < (64 + 256) << 20
    waiting.kill()
    waiting.wait(PATIENCE)
    wait_until_idle(m)
    assert m.log() == ""


def test_hundreds_of_waiting_changes_leave_the_rest_answering(tmp_path, mount, start, imitate):
    (tmp_path / "scans").mkdir()
    for name in ("busy.h5", "other.h5"):
        with h5py.File(tmp_path / "scans" / name, "w") as file:
            file.update({str(n): np.zeros(4, "u1") for n in range(200)})
    stall = tmp_path / "scans/busy.h5.stalled"
    m = mount(tmp_path / "scans", "rw", env=imitate(STALLED_DISK=1))
    script = """
import os, sys
from concurrent.futures import ThreadPoolExecutor
files = [os.open(f"{sys.argv[1]}/{n}", os.O_WRONLY) for n in range(200)]
open(sys.argv[2], "w").close()
def write(n):
    os.write(files[n], b"%4d" % n)
    os.fsync(files[n])
list(ThreadPoolExecutor(200).map(write, range(200)))"""
    try:
        writer = start(sys.executable, "-c", script, m / "busy.h5", stall)
        wait_until(lambda: len(os.listdir(f"/proc/{writer.pid}/task")) > 200, 30)
        wait_until_stuck(writer)
        assert run("ls", m, timeout=PATIENCE).split() == ["busy.h5", stall.name, "other.h5"]
        assert run("cat", m / "other.h5/7", m / ".h5fs/log", timeout=PATIENCE) == "\0" * 4
        assert start("mkdir", m / "other.h5/made").wait(PATIENCE) == 0
        assert len(os.listdir(f"/proc/{m.pid}/task")) < 100
    finally:
        stall.unlink(missing_ok=True)
    assert writer.wait() == 0
    m.unmount()
    with h5py.File(tmp_path / "scans/busy.h5") as file:
        assert [int(file[str(n)][()].tobytes()) for n in range(200)] == list(range(200))


def test_hundreds_of_reads_of_huge_chunks_leave_the_rest_answering(file, mount, start):
    data = file.create_dataset("x", (300, 32 << 20), "u1", chunks=(1, 32 << 20), compression=1)
    data[0] = 1
    _, chunk = data.id.read_direct_chunk((0, 0))
    for row in range(1, 300):
        data.id.write_direct_chunk((row, 0), chunk)
    file["small"] = "hello"
    m = mount(file, "cache=128M")
    script = """
import os, sys
from concurrent.futures import ThreadPoolExecutor
file = os.open(sys.argv[1], os.O_RDONLY)
while True:
    got = ThreadPoolExecutor(300).map(lambda row: os.pread(file, 1, row << 25), range(300))
    assert set(got) == {b"\\1"}"""
    reader = start(sys.executable, "-c", script, m / "x")
    wait_until_stuck(reader)
    for _ in range(10):
        assert run("cat", m / "small", m / ".h5fs/log", timeout=PATIENCE) == "hello"
        time.sleep(0.2)
    assert reader.poll() is None
    # A dozen chunks may be under way beside the cache.
    assert sum(map(peak_memory, family(m.pid))) < (128 + 256 + 12 * 32) << 20
    reader.kill()
    wait_until_idle(m)


@pytest.mark.parametrize("objects", [1, 4])
def test_many_requests_for_objects_that_loop_leave_the_rest_answering(
    file, mount, start, plugin, objects
):
    for n in range(objects):
        add_filtered(file, f"bad/{n}", LOOP)
    file["good/greeting"] = "hello"
    m = mount(file, env=plugin)
    waiting = flood(start, [m / f"bad/{n % objects}@:{n + 1}.csv" for n in range(100)])
    assert run("ls", m / "good", timeout=PATIENCE) == "greeting\n"
    assert run("cat", m / "good/greeting", timeout=PATIENCE) == "hello"
    waiting.kill()
    waiting.wait(PATIENCE)


def test_requests_that_are_put_off_get_the_right_answers(file, mount):
    values = np.random.default_rng(0).integers(0, 10, (1200, 1000), "u1")
    file.create_dataset("x", data=values, chunks=(600, 500), compression="gzip")
    text = "".join(",".join(map(str, row)) + "\r\n" for row in values).encode()
    m = mount(file, "cache=32M")
    with ThreadPoolExecutor(100) as pool:
        right = pool.map(lambda n: (m / f"x@{n}:.csv").read_bytes() == text[2001 * n :], range(100))
        assert all(right)
    assert m.log() == ""
    wait_until(lambda: m.stats()["open_handles"] == 0)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL, signal.SIGUSR1])
@pytest.mark.parametrize("command", [["stat"], ["head", "-1"]], ids=str)
def test_a_fatal_signal_ends_a_waiting_program_and_its_work(source, mount, start, command, number):
    m = mount(source)
    reader = start("env", "--default-signal", *command, m / "big.csv")
    wait_until_stuck(reader)
    reader.send_signal(number)
    assert reader.wait(PATIENCE) == -number
    wait_until_idle(m)
    assert m.log() == ""
    m.unmount()


def test_ctrl_c_reaches_pythons_handler(source, mount, start):
    m = mount(source)
    command = ["env", "--default-signal", sys.executable, "-c", "import sys; open(sys.argv[1])"]
    reader = start(*command, m / "big.csv", stderr=subprocess.PIPE)
    wait_until_stuck(reader)
    reader.send_signal(signal.SIGINT)
    assert b"KeyboardInterrupt" in reader.communicate(timeout=PATIENCE)[1]


TICKING = """
import os, signal, sys
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 0.0002, 0.0002)
for path in sys.argv[1:]:
    print(os.stat(path).st_size)
signal.setitimer(signal.ITIMER_REAL, 0)
"""


def test_a_timers_signals_fail_neither_quick_nor_slow_requests(source, mount):
    m = mount(source)
    sizes = {m / f"big@0,:{n}": 8 * n for n in range(1, 2000)} | {
        m / "big@:300.csv": 300 * ROW_SIZE
    }
    assert [*map(int, run(sys.executable, "-c", TICKING, *sizes).split())] == [*sizes.values()]


def test_a_kill_after_a_harmless_signal_still_ends_the_program(source, mount, start):
    m = mount(source)
    reader = start(sys.executable, "-c", TICKING, m / "big.csv")
    wait_until_stuck(reader)
    time.sleep(1.5)
    assert reader.poll() is None
    reader.terminate()
    assert reader.wait(PATIENCE) == -signal.SIGTERM


def test_one_readers_interruption_does_not_fail_another_of_the_same_view(source, mount, start):
    m = mount(source)
    first = start("stat", m / "big@:1500.csv")
    wait_until_stuck(first)
    second = start("stat", "-c%s", m / "big@:1500.csv", stdout=subprocess.PIPE)
    time.sleep(0.1)
    first.kill()
    assert int(second.communicate()[0]) == 1500 * ROW_SIZE


@pytest.mark.parametrize("access", ["ro", "rw"])
def test_sigterm_does_not_wait_for_slow_work(source, mount, start, access):
    m = mount(source, access)
    if access == "rw":
        (m / "small").write_bytes(b"12345678")
    readers = [start("stat", m / f"big@{n}:.csv", stderr=subprocess.DEVNULL) for n in range(20)]
    wait_until_stuck(readers[-1])
    os.kill(m.pid, signal.SIGTERM)
    wait_until(lambda: not is_running(m.pid), PATIENCE)
    assert not is_mounted(m.path)
    assert [reader.wait(PATIENCE) for reader in readers] == [1] * 20
    with h5py.File(source) as file:
        assert file["small"][()].tobytes() == (b"12345678" if access == "rw" else bytes(8))


def test_unmount_says_at_once_that_a_slow_request_keeps_the_mount_busy(source, mount, start, h5fs):
    m = mount(source)
    wait_until_stuck(start("stat", m / "big.csv"))
    assert "busy" in h5fs("unmount", m, timeout=PATIENCE).stderr


def test_pages_that_a_killed_program_asked_for_are_not_made(file, mount, start):
    # Each byte of this column lies in a chunk of its own, which takes a millisecond to decode.
    data = file.create_dataset("x", (1 << 17, 1 << 20), "u1", chunks=(1, 1 << 20), compression=9)
    data[0] = 1
    _, chunk = data.id.read_direct_chunk((0, 0))
    for row in range(1, 1 << 15):
        data.id.write_direct_chunk((row, 0), chunk)
    m = mount(file, "cache=16M", "threads=1")
    readers = [start("cat", m / f"x@:,{n}", stdout=subprocess.DEVNULL) for n in range(40)]
    wait_until_stuck(readers[-1])
    assert run("od", "-An", "-tu1", m / "x@0,:2", timeout=PATIENCE).split() == ["1", "1"]
    for reader in readers:
        reader.kill()
    wait_until_idle(m)
    m.unmount()
