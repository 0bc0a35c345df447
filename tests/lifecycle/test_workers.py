"""libhdf5 runs in worker processes, whose crash, loop or greed costs only its own object."""

import contextlib
import errno
import os
import resource
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import numpy as np
import pytest

from support import assert_refused, fails_with, is_running, peak_memory, run, wait_until
from support.faults import CRASH, EXIT, GREED, HANG, LOOP, NOISY, SLOW, SOUND, add_filtered

GETS_A_CORE = pytest.mark.alone(reason="a loop that gets little CPU time is taken for a hang")


def faulty_file(file, behaviour):
    add_filtered(file, "bad", behaviour)
    add_filtered(file, "sound", SOUND)
    file["group/text"] = "fine"
    file["small"] = np.zeros(4, "u1")
    return file


def workers_of(pid):
    found = []
    for task in Path(f"/proc/{pid}/task").iterdir():
        with contextlib.suppress(OSError):
            found += map(int, (task / "children").read_text().split())
    return [worker for worker in found if is_running(worker)]


def is_spinning(pid):
    with contextlib.suppress(OSError):
        user_ticks = int(Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()[11])
        return user_ticks > 20


def descriptors_of(pid):
    targets = []
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            targets.append(os.readlink(link))
    return targets


@contextlib.contextmanager
def reading(path):
    """A `cat` of the path, in the background."""
    with subprocess.Popen(["cat", path], stderr=subprocess.DEVNULL) as reader:
        try:
            yield reader
        finally:
            reader.kill()


def assert_others_answer(m):
    assert os.listdir(m / "group") == ["text"]
    assert (m / "group/text").read_text() == "fine"
    assert (m / "sound").read_bytes() == b"filtered"


@pytest.mark.parametrize("access", ["ro", "rw"])
@pytest.mark.parametrize(
    ("behaviour", "cause"), [(CRASH, "SIGSEGV"), (EXIT, "exit status: 3"), (GREED, "MiB of memory")]
)
def test_a_fault_fails_its_own_object_alone(file, mount, plugin, access, behaviour, cause):
    m = mount(faulty_file(file, behaviour), access, env=plugin)
    with fails_with(errno.EIO):
        (m / "bad").read_bytes()
    assert cause in m.log()
    assert_others_answer(m)
    workers = workers_of(m.pid)
    with fails_with(errno.EIO):
        (m / "bad").read_bytes()
    assert workers_of(m.pid) == workers, "asking again cost another worker"
    m.unmount()


@pytest.mark.parametrize(
    ("access", "behaviour", "cause"),
    [
        pytest.param("ro", LOOP, "endless loop", marks=GETS_A_CORE),
        pytest.param("rw", LOOP, "endless loop", marks=GETS_A_CORE),
        ("ro", HANG, "hanging"),
    ],
)
def test_a_call_that_never_ends_holds_up_nothing(file, mount, plugin, access, behaviour, cause):
    m = mount(faulty_file(file, behaviour), access, env=plugin)
    with contextlib.ExitStack() as stack:
        readers = [stack.enter_context(reading(m / "bad")) for _ in range(3)]
        time.sleep(0.5)
        assert_others_answer(m)
        assert [reader.poll() for reader in readers] == [None] * 3
        assert [reader.wait(30) for reader in readers] == [1] * 3
    assert cause in m.log()
    assert_others_answer(m)


def test_a_plugins_crash_loses_no_pending_write(file, mount, plugin, tmp_path):
    m = mount(faulty_file(file, CRASH), "rw", env=plugin)
    with (m / "small").open("r+b", buffering=0) as stream:
        stream.write(b"kept")
        with fails_with(errno.EIO):
            (m / "bad").read_bytes()
    m.unmount()
    with h5py.File(tmp_path / "data.h5") as written:
        assert written["small"][:].tobytes() == b"kept"


def test_a_plugin_may_use_the_standard_streams(file, mount, plugin):
    assert (mount(faulty_file(file, NOISY), env=plugin) / "bad").read_bytes() == b"filtered"


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
@pytest.mark.parametrize("access", ["ro", "rw"])
@pytest.mark.alone(reason="both cores must be free")
def test_a_plugin_runs_in_several_workers(file, mount, plugin, access):
    add_filtered(file, "x", SLOW, chunks=16)
    chunks = np.fromfile(mount(file, access, env=plugin) / "x", "i4").reshape(16, -1)
    assert len(set(chunks[:, 0])) > 1


@pytest.mark.alone(reason="a call must be answered between two kills")
def test_readers_that_are_killed_are_replaced_unnoticed(file, mount):
    for number in range(300):
        file.create_dataset(f"d{number}", data=np.uint16([number]), chunks=(1,))
    m = mount(file)
    with ThreadPoolExecutor(1) as pool:
        values = pool.submit(lambda: [np.fromfile(m / f"d{n}", "u2")[0] for n in range(300)])
        for _ in range(5):
            for worker in workers_of(m.pid):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(worker, signal.SIGKILL)
            time.sleep(0.05)
        assert values.result() == list(range(300))


@pytest.mark.alone(reason="the kill must come before the next timed commit")
def test_a_killed_writer_leaves_the_last_commit_and_reports_the_loss(file, mount, tmp_path):
    file["x"] = np.zeros(4, "u1")
    m = mount(file, "rw")
    with (m / "x").open("r+b", buffering=0) as stream:
        stream.write(b"kept")
        os.fsync(stream.fileno())
    workers = workers_of(m.pid)
    os.mkdir(m / "lost")
    for worker in workers:
        os.kill(worker, signal.SIGKILL)
    wait_until(lambda: not (m / "lost").exists())
    assert (m / "x").read_bytes() == b"kept"
    os.mkdir(m / "later")
    assert "lost" in m.unmount(status=1).stderr
    with h5py.File(tmp_path / "data.h5") as written:
        assert (list(written), written["x"][:].tobytes()) == (["later", "x"], b"kept")


def test_a_writer_outlasts_the_signals_that_end_a_mount(file, mount, tmp_path):
    m = mount(file, "rw")
    (m / "new").write_text("kept")
    for number in (signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGTERM):
        for worker in workers_of(m.pid):
            os.kill(worker, number)
    m.unmount()
    with h5py.File(tmp_path / "data.h5") as written:
        assert written["new"][()].tobytes() == b"kept"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_no_worker_outlives_the_server_even_in_a_loop(file, mount, plugin, number):
    m = mount(faulty_file(file, LOOP), env=plugin)
    with reading(m / "bad"):
        wait_until(lambda: any(map(is_spinning, workers_of(m.pid))))
        assert_others_answer(m)
        workers = workers_of(m.pid)
        os.kill(m.pid, number)
        wait_until(lambda: not any(map(is_running, [m.pid, *workers])), seconds=5)


def test_a_loop_that_nobody_waits_for_is_stopped(file, mount, plugin):
    m = mount(faulty_file(file, LOOP), env=plugin)
    # The kernel reads a small file ahead, and does not say when nobody waits for that.
    with reading(m / "bad.csv"):
        wait_until(lambda: any(map(is_spinning, workers_of(m.pid))))
    wait_until(lambda: not any(map(is_spinning, workers_of(m.pid))), seconds=5)
    assert "endless loop" not in m.log()


@pytest.mark.parametrize("access", ["lock", "rw"])
def test_a_worker_holds_no_lock_and_nothing_inherited(sample, mount, access):
    ours, theirs = os.pipe()
    m = mount(sample, access, pass_fds=[theirs])
    os.close(ours), os.close(theirs)
    (first,) = workers_of(m.pid)
    os.kill(first, signal.SIGKILL)
    wait_until(lambda: not is_running(first))
    assert (m / "greeting").read_text() == "hello"
    (worker,) = workers_of(m.pid)
    allowed = ("/dev/null", "socket:", f"/proc/{worker}/", *[str(sample)] * (access == "lock"))
    assert [target for target in descriptors_of(worker) if not target.startswith(allowed)] == []
    assert not any("lock:" in info.read_text() for info in Path(f"/proc/{worker}/fdinfo").iterdir())
    m.unmount()
    wait_until(lambda: not is_running(worker))


def test_a_replaced_file_is_let_go(sample, mount):
    m = mount(sample)
    assert (m / "greeting").read_text() == "hello"
    os.replace(shutil.copy(sample, sample.with_name("copy.h5")), sample)
    wait_until(
        lambda: not any("deleted" in path for w in workers_of(m.pid) for path in descriptors_of(w))
    )


def test_workers_start_after_the_program_is_replaced(fuse, binary, h5fs, sample, point, tmp_path):
    program = Path(shutil.copy(binary, tmp_path / "h5fs"))
    run(program, sample, point)
    program.unlink()
    program.write_text("not a program")
    server = int(run("jq", ".pid", point / ".h5fs/stats"))
    (worker,) = workers_of(server)
    os.kill(worker, signal.SIGKILL)
    assert (point / "greeting").read_text() == "hello"
    assert h5fs("unmount", point).returncode == 0


def test_diff_survives_a_crash(file, h5fs, plugin, tmp_path):
    faulty_file(file, CRASH).close()
    shutil.copy(tmp_path / "data.h5", tmp_path / "other.h5")
    with h5py.File(tmp_path / "other.h5", "r+") as other:
        other["small"][0] = 1
    done = h5fs("diff", tmp_path / "data.h5", tmp_path / "other.h5", env=plugin)
    assert_refused(done, "/bad", "SIGSEGV", status=2)
    assert "/small: 1 difference" in done.stdout


@pytest.mark.parametrize("dtype", ["i4", "f8"], ids=["copied", "converted by libhdf5"])
def test_many_virtual_sources_take_little_memory_and_few_descriptors(file, mount, tmp_path, dtype):
    count = 1200
    layout = h5py.VirtualLayout((3, count), dtype)
    for number in range(count):
        with h5py.File(tmp_path / f"{number}.h5", "w") as source:
            source["d"] = np.full(3, number, "i4")
        layout[:, number] = h5py.VirtualSource(f"{number}.h5", "d", (3,))
    file.create_virtual_dataset("d", layout)

    def limit_descriptors():
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))

    m = mount(file, "cache=16M", preexec_fn=limit_descriptors)
    assert np.load(m / "d.npy").tolist() == [list(range(count))] * 3
    assert sum(map(peak_memory, [m.pid, *workers_of(m.pid)])) < 256 << 20
