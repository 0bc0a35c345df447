"""Readers roam a folder of sound files, damaged ones, and ones that appear, change and go."""

import errno
import io
import os
import random
import resource
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from harness import MIB, mounted
from soaking.load import CACHE_MIB, Worker, sustain

MEMORY_BOUND = (CACHE_MIB + 256) * MIB
DESCRIPTOR_LIMIT = 1024
# More files than there are descriptors.
SOUND = 1200
DAMAGED = 40
CHANGING = 8
VALUES = 20_000
# A change shows within a second. The rest is for a busy machine.
SEEN_WITHIN = 3
# What a file may give while it changes or goes.
PASSING_ERRORS = (errno.ENOENT, errno.ENOTDIR, errno.EIO, errno.ESTALE)


def values(number: int) -> bytes:
    return (np.arange(VALUES, dtype=np.int64) + number).tobytes()


def image(number: int) -> bytes:
    """An HDF5 file whose `entry/data` holds `values(number)`."""
    stream = io.BytesIO()
    with h5py.File(stream, "w") as file:
        data = np.frombuffer(values(number), np.int64)
        file.create_dataset("entry/data", data=data, chunks=(4000,), shuffle=True, compression=1)
        file["entry/name"] = f"scan {number}"
        file["entry"].attrs["number"] = number
    return stream.getvalue()


def sound_name(number: int) -> str:
    return f"day{number % 10}/{number}.h5"


def damaged(chance: random.Random) -> bytes:
    content = bytearray(image(0))
    at = chance.randrange(8, len(content) - 512)
    match chance.choice(["cut", "zeros", "noise", "bits"]):
        case "cut":
            del content[at:]
        case "zeros":
            content[at : at + 512] = bytes(512)
        case "noise":
            content[at : at + 64] = chance.randbytes(64)
        case _:
            for _ in range(20):
                content[chance.randrange(8, len(content))] ^= 1 << chance.randrange(8)
    return bytes(content)


def make_source(source: Path, chance: random.Random) -> None:
    for name in ["damaged", "changing", *(f"day{day}" for day in range(10))]:
        (source / name).mkdir(parents=True)
    (source / "notes.txt").write_text("not HDF5\n")
    for number in range(SOUND):
        (source / sound_name(number)).write_bytes(image(number))
    for number in range(DAMAGED):
        (source / f"damaged/{number}.h5").write_bytes(damaged(chance))


def read_sound(root: Path, number: int) -> None:
    entry = root / sound_name(number) / "entry"
    assert sorted(os.listdir(entry)) == ["data", "name"], entry
    assert os.getxattr(entry, "user.number") == str(number).encode(), entry
    assert (entry / "name").read_text() == f"scan {number}", entry
    assert (entry / "data").read_bytes() == values(number), entry


def read_damaged(root: Path, number: int) -> None:
    """Any answer will do, as the damage may be in the values themselves."""
    entry = root / f"damaged/{number}.h5/entry"
    with suppress(OSError):
        for name in os.listdir(entry):
            with suppress(OSError), (entry / name).open("rb") as stream:
                stream.read(MIB)


def version_of(file: Path) -> int | None:
    """The number of a changing file, whose bytes must all be of that one version."""
    try:
        content = (file / "entry/data").read_bytes()
    except OSError as error:
        if error.errno not in PASSING_ERRORS:
            raise
        return None
    number = int.from_bytes(content[:8], "little")
    assert content == values(number), f"{file} gave {len(content)} bytes that are not one version"
    return number


def reader(root: Path, seed: int, deadline: float) -> int:
    chance = random.Random(seed)
    actions = 0
    while time.monotonic() < deadline:
        match chance.choice(["sound", "sound", "sound", "damaged", "changing", "list"]):
            case "sound":
                read_sound(root, chance.randrange(SOUND))
            case "damaged":
                read_damaged(root, chance.randrange(DAMAGED))
            case "changing":
                version_of(root / "changing" / chance.choice([*os.listdir(root / "changing"), "-"]))
            case _:
                assert len(os.listdir(root / f"day{chance.randrange(10)}")) == SOUND // 10
                assert (root / "notes.txt").read_text() == "not HDF5\n"
        actions += 1
    return actions


def await_version(file: Path, wanted: int | None, action: str) -> None:
    """Only a look that begins after the deadline counts as late."""
    deadline = time.monotonic() + SEEN_WITHIN
    while True:
        is_late = time.monotonic() > deadline
        if (found := version_of(file)) == wanted:
            return
        assert not is_late, f"{file} is {found}, not {wanted}, {SEEN_WITHIN} s after a {action}"
        time.sleep(0.05)


def changer(source: Path, root: Path, seed: int, deadline: float) -> int:
    """Adds, replaces, rewrites and removes files. Now and then it waits to see its change."""
    chance = random.Random(seed)
    names: list[str] = []
    number = 0
    while time.monotonic() < deadline:
        number += 1
        if len(names) < CHANGING:
            names.append(f"changing/{number}.h5")
            name, action = names[-1], "replace"
        else:
            name, action = chance.choice(names), chance.choice(["replace", "rewrite", "remove"])
        if action == "replace":
            (source.parent / "draft").write_bytes(image(number))
            (source.parent / "draft").rename(source / name)
        elif action == "rewrite":
            (source / name).write_bytes(image(number))
        else:
            (source / name).unlink()
            names.remove(name)
        if number % 10 == 0:
            await_version(root / name, number if name in names else None, action)
        time.sleep(0.02)
    return number


def soak(h5fs: Path, scratch: Path, seeds: range, seconds: float) -> list[str]:
    """Returns the faults found."""
    source = scratch / "scans"
    make_source(source, random.Random(seeds.start))
    resource.setrlimit(resource.RLIMIT_NOFILE, (DESCRIPTOR_LIMIT, DESCRIPTOR_LIMIT))
    with mounted(h5fs, source, f"cache={CACHE_MIB}M") as mount:
        # Each file is visited first, so that even a short run starts at its steady level.
        for number in range(SOUND):
            read_sound(mount.path, number)
        workers: list[Worker] = [partial(reader, mount.path, seed) for seed in seeds]
        workers.append(partial(changer, source, mount.path, seeds.start))
        return sustain(mount, workers, seconds, MEMORY_BOUND, probe=f"{sound_name(0)}/entry/name")
