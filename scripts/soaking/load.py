"""Runs the readers, and watches what the mount uses and how soon it answers."""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness import MIB, Mount

# Well below the data's size, so that chunks are evicted all the time.
CACHE_MIB = 16
# What may be gained after the first third of the run: the allocator's slack, and a few files or
# threads that happened not to be in use at any earlier look.
MEMORY_DRIFT = 32 * MIB
COUNT_DRIFT = 16
# The slowest that a listing, a small read and the log may be together, in seconds.
SLOWEST_ANSWER = 2
# A mount that has not let its readers finish this many seconds after the end is hung.
HUNG = 90
REPORTS = 12

# Works until the given `time.monotonic()`, and returns the number of actions done.
Worker = Callable[[float], int]


@dataclass(frozen=True)
class Usage:
    memory: int
    handles: int
    descriptors: int
    threads: int

    @classmethod
    def of(cls, mount: Mount) -> "Usage":
        handles = mount.stat("open_handles")
        return cls(mount.memory("VmRSS"), handles, mount.descriptors(), mount.threads())

    def __str__(self) -> str:
        return (
            f"{self.memory // MIB} MiB, {self.handles} handles, "
            f"{self.descriptors} descriptors, {self.threads} threads"
        )


def slowest_answer(root: Path, probe: str, deadline: float) -> float:
    slowest = 0.0
    while (start := time.monotonic()) < deadline:
        os.listdir(root)
        (root / probe).read_bytes()
        (root / ".h5fs/log").read_bytes()
        slowest = max(slowest, time.monotonic() - start)
        time.sleep(0.1)
    return slowest


@contextmanager
def killed_if_hung(mount: Mount, seconds: float) -> Iterator[None]:
    """Ends the server after `seconds`, which frees and fails whoever waits on it."""
    timer = threading.Timer(seconds, os.kill, [mount.stat("pid"), signal.SIGKILL])
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def sustain(
    mount: Mount, workers: Sequence[Worker], seconds: float, memory_bound: int, probe: str
) -> list[str]:
    """Runs each worker in a process, and returns the faults found. `probe` is a small file."""
    idle = Usage.of(mount)
    start = time.monotonic()
    deadline = start + seconds
    history: list[Usage] = []
    with ProcessPoolExecutor(len(workers) + 1, multiprocessing.get_context("fork")) as pool:
        tasks = [pool.submit(worker, deadline) for worker in workers]
        prober = pool.submit(slowest_answer, mount.path, probe, deadline)
        with killed_if_hung(mount, seconds + HUNG):
            while not history or not all(task.done() for task in tasks):
                wait(tasks, seconds / REPORTS)
                history.append(Usage.of(mount))
                print(f"{time.monotonic() - start:6.1f} s: {history[-1]}", flush=True)
            actions = sum(task.result() for task in tasks)
            slowest = prober.result()
    # The kernel reports closed files a moment after `close` returns.
    time.sleep(0.5)
    after, peak = Usage.of(mount), mount.memory("VmHWM")
    print(f"{actions} actions, all right; slowest answer: {slowest:.2f} s")
    print(f"at rest: {after}; peak: {peak // MIB} MiB")
    warm = history[: len(history) // 3 + 1]
    checks = {
        "an answer was slow": slowest > SLOWEST_ANSWER,
        "memory passed its bound": peak > memory_bound,
        "memory grew": after.memory > max(usage.memory for usage in warm) + MEMORY_DRIFT,
        "handles stayed open": after.handles > idle.handles,
        "descriptors grew": after.descriptors > max(u.descriptors for u in warm) + COUNT_DRIFT,
        "threads grew": after.threads > max(usage.threads for usage in warm) + COUNT_DRIFT,
    }
    return [fault for fault, found in checks.items() if found]
