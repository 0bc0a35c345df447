"""Readers do random reads, listings and xattr calls on one file, and check every byte."""

import json
import os
import random
import time
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin
import numpy as np

from harness import MIB, mounted
from soaking.load import CACHE_MIB, sustain

MEMORY_BOUND = (CACHE_MIB + 96) * MIB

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


def soak(h5fs: Path, scratch: Path, seeds: range, seconds: float) -> list[str]:
    """Returns the faults found."""
    make_source(scratch / "soak.h5")
    with mounted(h5fs, scratch / "soak.h5", f"cache={CACHE_MIB}M") as mount:
        readers = [partial(reader, mount.path, seed) for seed in seeds]
        return sustain(mount, readers, seconds, MEMORY_BOUND, probe="small/0")
