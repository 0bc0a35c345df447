"""Many readers of large chunks, with a cache that holds only a few."""

import os
import zlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmark.data import Input, floats
from benchmark.measure import Case, Job, Sample
from benchmark.runners.common import on_mount, timed

PARTS = 64
READ = 256 << 10


def read_parts(readers: int, _: Job, path: Path) -> Sample:
    length = path.stat().st_size // PARTS

    def read_part(part: int) -> int:
        total = 0
        with path.open("rb", buffering=0) as stream:
            for done in range(0, length, READ):
                block = os.pread(stream.fileno(), min(READ, length - done), part * length + done)
                total = zlib.crc32(block, total)
        return total

    with ThreadPoolExecutor(readers) as pool:
        seconds, sums = timed(lambda: list(pool.map(read_part, range(PARTS))))
    return Sample(seconds, sum(sums))


CASES = [
    Case(
        "crowd",
        f"{PARTS} readers of 8 MiB chunks, with room for 8 of them",
        Input("large-chunks.h5", partial(floats, chunks=(8, 512, 512))),
        on_mount(partial(read_parts, PARTS), options=("cache=64M",)),
        on_mount(partial(read_parts, 1), options=("cache=64M",)),
        "one reader",
    )
]
