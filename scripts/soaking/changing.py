"""Readers of a folder whose files keep changing. Each read gives one whole version, or an error."""

import errno
import io
import mmap
import multiprocessing
import os
import random
import resource
import shutil
import signal
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import h5py
import numpy as np

from harness import MIB, mounted
from soaking.load import HUNG, killed_if_hung

FILES = 12
# The fewest values of each dataset: within a page, in the page cache, and past it.
LENGTHS = {"tiny": 20, "small": 3000, "medium": 60_000, "large": 2 * MIB + 1}
PAUSE_BETWEEN_CHANGES = 0.05
# What a file may give while it changes. It is no HDF5 file while it is empty.
PASSING_ERRORS = (errno.EBUSY, errno.EIO, errno.ENOENT, errno.ENOTDIR, errno.ESTALE)
MIN_SUCCESS = 0.8


def values(name: str, version: int) -> np.ndarray:
    """The first value tells the version. The length goes up and down, or stays."""
    length = LENGTHS[name] + version % 3 * min(LENGTHS[name] // 2, 5000)
    return np.full(length, version) if name == "large" else np.arange(length) + version


def store(file: h5py.File, version: int) -> None:
    """Takes its time, so that readers meet it at work."""
    for name in LENGTHS:
        data = values(name, version)
        if name == "large":
            file.pop(name, None)
            file.create_dataset(name, data.shape, data.dtype, fillvalue=version)
            continue
        if name not in file:
            file.create_dataset(name, (0,), data.dtype, maxshape=(None,), chunks=(4096,))
        file[name].resize(data.shape)
        file.flush()
        file[name][...] = data
        time.sleep(0.003)


def changer(source: Path, seed: int, deadline: float) -> Counter[str]:
    """h5py fails here if h5fs ever takes a lock."""
    chance, draft, version = random.Random(seed), source.parent / "draft", 0
    while time.monotonic() < deadline:
        version += 1
        path, how = source / f"{chance.randrange(FILES)}.h5", chance.choice(["mv", "cp", "w", "r+"])
        with h5py.File(*((path, how) if how in ("w", "r+") else (draft, "w"))) as file:
            store(file, version)
        if how == "mv":
            draft.rename(path)
        elif how == "cp":
            shutil.copyfile(draft, path)
        time.sleep(PAUSE_BETWEEN_CHANGES)
    return Counter(changes=version)


def to_the_end(descriptor: int) -> bytes:
    return b"".join(iter(lambda: os.read(descriptor, MIB), b""))


def part(descriptor: int, start: int, end: int) -> bytes:
    """A read that meets an error may be short, and the next one then fails."""
    content = b""
    while start < end and (more := os.pread(descriptor, end - start, start)):
        content, start = content + more, start + len(more)
    return content


def by_size(descriptor: int) -> bytes:
    return part(descriptor, 0, os.fstat(descriptor).st_size)


def with_a_pause(descriptor: int) -> bytes:
    start = os.read(descriptor, 16)
    time.sleep(0.05)
    return start + to_the_end(descriptor)


def end_first(descriptor: int) -> bytes:
    size = os.fstat(descriptor).st_size
    end = part(descriptor, size // 2, size)
    time.sleep(0.02)
    return part(descriptor, 0, size // 2) + end


def sent(descriptor: int) -> bytes:
    with tempfile.TemporaryFile() as copy:
        while os.sendfile(copy.fileno(), descriptor, None, 32 * MIB):
            pass
        copy.seek(0)
        return copy.read()


def mapped(descriptor: int) -> bytes:
    """In a child, as the error of a mapped file is SIGBUS."""
    size = os.fstat(descriptor).st_size
    with tempfile.TemporaryFile(buffering=0) as copy:
        if (child := os.fork()) == 0:
            try:
                with mmap.mmap(descriptor, size, prot=mmap.PROT_READ) as memory:
                    start = memory[:16]
                    time.sleep(0.02)
                    copy.write(start + memory[16:])
            except OSError as error:
                os._exit(error.errno or 1)
            except ValueError:
                # The file is empty or has shrunk, which is for the caller to judge.
                pass
            os._exit(0)
        if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
            raise OSError(errno.ESTALE if status == -signal.SIGBUS else status, "in a memory map")
        copy.seek(0)
        return copy.read()


WAYS: list[Callable[[int], bytes]] = [to_the_end, by_size, with_a_pause, end_first, sent, mapped]


def is_one_version(name: str, suffix: str, content: bytes) -> bool:
    try:
        if suffix == ".npy":
            stream = io.BytesIO(content)
            found = np.load(stream)
            if stream.read():
                return False
        elif suffix == ".tsv":
            found = np.array(content.decode().split("\n")[:-1], int)
        else:
            found = np.frombuffer(content, int)
        return bool(np.array_equal(found, values(name, int(found[0]))))
    except (ValueError, IndexError, EOFError):
        return False


def reader(root: Path, seed: int, deadline: float) -> Counter[str]:
    chance, counts = random.Random(seed), Counter[str]()
    while time.monotonic() < deadline:
        [name] = chance.choices(list(LENGTHS), [20, 20, 10, 1])
        suffix = chance.choice(["", ".npy"] if name == "large" else ["", ".npy", ".tsv"])
        path, way = root / f"{chance.randrange(FILES)}.h5/{name}{suffix}", chance.choice(WAYS)
        try:
            with path.open("rb", buffering=0) as stream:
                content = way(stream.fileno())
        except OSError as error:
            if error.errno not in PASSING_ERRORS:
                raise
            counts[errno.errorcode[error.errno]] += 1
            continue
        is_right = is_one_version(name, suffix, content)
        counts["right" if is_right else "wrong"] += 1
        if not is_right and counts["wrong"] <= 3:
            print(f"wrong: {len(content)} bytes of {name}{suffix}, {way.__name__}", flush=True)
    return counts


def soak(h5fs: Path, scratch: Path, seeds: range, seconds: float) -> list[str]:
    """Returns the faults found."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    (source := scratch / "scans").mkdir()
    for number in range(FILES):
        with h5py.File(source / f"{number}.h5", "w") as file:
            store(file, 0)
    with (
        mounted(h5fs, source) as mount,
        ProcessPoolExecutor(len(seeds) + 1, multiprocessing.get_context("fork")) as pool,
    ):
        deadline = time.monotonic() + seconds
        tasks = [pool.submit(reader, mount.path, seed, deadline) for seed in seeds]
        tasks.append(pool.submit(changer, source, seeds.start, deadline))
        with killed_if_hung(mount, seconds + HUNG):
            counts = sum((task.result() for task in tasks), Counter[str]())
    changes = counts.pop("changes")
    errors = {name: count for name, count in counts.items() if name not in ("right", "wrong")}
    print(f"{changes} changes, {counts.total()} reads: {counts['wrong']} wrong, errors {errors}")
    checks = {
        "reads were wrong": counts["wrong"] > 0,
        "too many reads failed": counts["right"] < MIN_SUCCESS * counts.total(),
    }
    return [fault for fault, found in checks.items() if found]
