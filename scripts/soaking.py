"""Readers do random reads, listings and xattr calls on one mount, and check every byte.

Fails on a wrong answer, or if the mount's memory, handles or descriptors do not stay flat.
"""

import argparse
import json
import multiprocessing
import os
import random
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin
import numpy as np

from harness import MIB, Mount, build, mounted

# Well below the data's size, so that chunks are evicted all the time.
CACHE_MIB = 16
MEMORY_BOUND = (CACHE_MIB + 96) * MIB
# What memory may gain after the first third of the run: the allocator's slack.
MEMORY_DRIFT = 32 * MIB
REPORTS = 12

STORAGE: dict[str, dict[str, Any]] = {
    "contiguous": {},
    "frames": {"chunks": (1, 200, 300), "shuffle": True, "compression": "gzip"},
    "cubes": {"chunks": (16, 33, 47), "compression": "lzf", "fletcher32": True},
    "pencils": {"chunks": (40, 8, 8), **hdf5plugin.Zstd()},
    "swapped": {"chunks": (2, 200, 300), "dtype": ">i4", **hdf5plugin.Bitshuffle()},
    "scaled": {"chunks": (4, 100, 100), "scaleoffset": 0},
}

# The bytes of each dataset, by path. The readers inherit it when they are forked.
EXPECTED: dict[str, bytes] = {}


def make_source(path: Path) -> None:
    generator = np.random.default_rng(0)
    with h5py.File(path, "w") as file:
        for name, storage in STORAGE.items():
            values = generator.integers(0, 5000, (40, 200, 300), np.int32)
            file.create_dataset(f"bulk/{name}", data=values, **storage)
            EXPECTED[f"bulk/{name}"] = values.tobytes()
        lines = [f"line {number}" for number in range(20_000)]
        file["bulk/text"] = lines
        EXPECTED["bulk/text"] = "".join(f"{line}\n" for line in lines).encode()
        for number in range(300):
            file[f"small/{number}"] = values = np.arange(number + 1, dtype=np.int32)
            EXPECTED[f"small/{number}"] = values.tobytes()
        for name, content in EXPECTED.items():
            file[name].attrs["bytes"] = len(content)


def act(root: Path, name: str, chance: random.Random) -> bool:
    """Does one random thing to a dataset, and tells whether the answer was right."""
    path, content = root / name, EXPECTED[name]
    match chance.choice(["read", "read", "read", "list", "xattr"]):
        case "read":
            offset = chance.randrange(len(content))
            length = chance.randint(1, 1 << chance.randint(0, 20))
            with path.open("rb", buffering=0) as stream:
                got = os.pread(stream.fileno(), length, offset)
            return got == content[offset : offset + length]
        case "list":
            group = f"{path.parent.name}/"
            listed = sorted(group + entry for entry in os.listdir(path.parent))
            siblings = sorted(other for other in EXPECTED if other.startswith(group))
            return listed == siblings and path.stat().st_size == len(content)
        case _:
            size: int = json.loads(os.getxattr(path, "user.bytes"))
            return size == len(content) and "user.bytes" in os.listxattr(path)


def reader(root: Path, seed: int, deadline: float) -> int:
    """Returns the number of actions done."""
    chance = random.Random(seed)
    groups = [[name for name in EXPECTED if name.startswith(g)] for g in ("bulk", "small")]
    actions = 0
    while time.monotonic() < deadline:
        name = chance.choice(chance.choice(groups))
        if not act(root, name, chance):
            raise AssertionError(f"wrong answer for {name}: seed {seed}, action {actions}")
        actions += 1
    return actions


@dataclass(frozen=True)
class Usage:
    memory: int
    handles: int
    descriptors: int

    @classmethod
    def of(cls, mount: Mount) -> "Usage":
        return cls(mount.memory("VmRSS"), mount.stat("open_handles"), mount.descriptors())

    def __str__(self) -> str:
        return f"{self.memory // MIB} MiB, {self.handles} handles, {self.descriptors} descriptors"


def soak(mount: Mount, readers: int, seconds: float, seed: int) -> list[str]:
    """Returns the faults found."""
    idle = Usage.of(mount)
    start = time.monotonic()
    history: list[Usage] = []
    with ProcessPoolExecutor(readers, multiprocessing.get_context("fork")) as pool:
        tasks = [pool.submit(reader, mount.path, seed + n, start + seconds) for n in range(readers)]
        while not history or not all(task.done() for task in tasks):
            wait(tasks, seconds / REPORTS)
            history.append(Usage.of(mount))
            print(f"{time.monotonic() - start:6.1f} s: {history[-1]}", flush=True)
        actions = sum(task.result() for task in tasks)
    # The kernel reports closed files a moment after `close` returns.
    time.sleep(0.5)
    after, peak = Usage.of(mount), mount.memory("VmHWM")
    print(f"{actions} actions, all right; at rest: {after}; peak: {peak // MIB} MiB")
    warm = history[: len(history) // 3 + 1]
    checks = {
        "memory passed its bound": peak > MEMORY_BOUND,
        "memory grew": after.memory > max(usage.memory for usage in warm) + MEMORY_DRIFT,
        "handles stayed open": after.handles > idle.handles,
        "descriptors stayed open": after.descriptors > max(usage.descriptors for usage in warm),
    }
    return [fault for fault, found in checks.items() if found]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600, help="default: 600")
    parser.add_argument("--readers", type=int, default=32, help="default: 32")
    parser.add_argument("--seed", type=int, default=0, help="of the first reader")
    parser.add_argument("--h5fs", type=Path, metavar="PATH", help="the binary (default: build it)")
    arguments = parser.parse_args()
    h5fs = (arguments.h5fs or build()).absolute()
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "soak.h5")
        make_source(source)
        with mounted(h5fs, source, f"cache={CACHE_MIB}M") as mount:
            faults = soak(mount, arguments.readers, arguments.seconds, arguments.seed)
    sys.exit(f"soak: {', '.join(faults)}" if faults else 0)
