"""Rewriting a file with other filters or chunks, beside h5repack."""

import subprocess
from functools import partial

import h5py

from benchmark.data import Input, floats
from benchmark.measure import Case, Job, Runner, Sample
from benchmark.runners.common import expect, h5py_checksum, timed

FRAMES = Input("repack-frames.h5", partial(floats, chunks=(1, 512, 512)))
# A time series spans all frames, of which the smallest benchmark has only a few.
SERIES = "{frames},16,16"


def rewrite(command: str, level: int, chunks: str = "1,512,512") -> Runner:
    """Runs a command, and checks the values, gzip level and chunks of the copy."""

    def run(job: Job) -> Sample:
        shape = chunks.format(frames=job.data.size)
        program, *words = command.format(commas=shape, crosses=shape.replace(",", "x")).split()
        line = [job.h5fs if program == "h5fs" else program, *words, job.source, job.scratch]
        seconds, _ = timed(lambda: subprocess.check_call(line))
        with h5py.File(job.scratch) as file:
            form = (file["data"].compression_opts, ",".join(map(str, file["data"].chunks)))
        expect(form == (level, shape), f"{program} gave the level and chunks {form}")
        # The path is the same for each run, so the checksum must not come from the cache.
        checksum = h5py_checksum.__wrapped__(job.scratch)
        expect(checksum == h5py_checksum(job.source), f"wrong values from {program}")
        return Sample(seconds, file_size=job.scratch.stat().st_size)

    return run


CASES = [
    Case(
        "recompress",
        "frames from shuffle+gzip:4 to shuffle+gzip:6",
        FRAMES,
        rewrite("h5fs repack --filters shuffle+gzip:6", 6),
        rewrite("h5repack -f SHUF -f GZIP=6", 6),
        "h5repack",
        4,
    ),
    Case(
        "rechunk",
        "the same frames into time series",
        FRAMES,
        rewrite("h5fs repack --chunks data={commas}", 4, SERIES),
        rewrite("h5repack -l data:CHUNK={crosses} -f data:SHUF -f data:GZIP=4", 4, SERIES),
        "h5repack",
    ),
]
