"""Command-line tools on the mount, and their counterparts among HDF5's tools and in pandas."""

import subprocess
from pathlib import Path

import h5py
import pandas

from benchmark.measure import Job, Runner, Sample
from benchmark.runners.common import (
    Work,
    checksum,
    expect,
    file_checksum,
    h5py_checksum,
    timed,
)


def shell(command: str) -> Work:
    """Runs a command on the file `$1`, which is then checked. `$2` is a scratch file."""

    def work(job: Job, path: Path) -> Sample:
        words = ["sh", "-c", command, "sh", str(path), str(job.scratch)]
        seconds, _ = timed(lambda: subprocess.check_call(words, stdout=subprocess.DEVNULL))
        result = job.scratch if "$2" in command else path
        expect(file_checksum(result) == h5py_checksum(job.source), f"wrong bytes from {command}")
        return Sample(seconds)

    return work


def on_plain_file(work: Work) -> Runner:
    """Does `work` on an ordinary file, in the page cache, that has the dataset's bytes."""

    def run(job: Job) -> Sample:
        plain = job.source.with_suffix(".raw")
        if not plain.exists():
            with h5py.File(job.source) as file:
                file["data"][...].tofile(job.scratch)
            job.scratch.rename(plain)
        file_checksum(plain)
        return work(job, plain)

    return run


def h5dump(job: Job) -> Sample:
    return shell('h5dump -d data -b NATIVE -o "$2" "$1"')(job, job.source)


def timed_diff(job: Job, *program: str | Path) -> Sample:
    other = job.data.path("altered")
    file_checksum(other)
    seconds, done = timed(
        lambda: subprocess.run([*program, job.source, other], capture_output=True, check=False)
    )
    expect(done.returncode == 1, f"{program[0]} exited with {done.returncode}, not 1")
    return Sample(seconds)


def h5fs_diff(job: Job) -> Sample:
    return timed_diff(job, job.h5fs, "diff")


def h5diff(job: Job) -> Sample:
    return timed_diff(job, "h5diff")


def copy_csv(job: Job, path: Path) -> Sample:
    with job.scratch.open("wb") as output:
        seconds, _ = timed(lambda: subprocess.check_call(["cat", path], stdout=output))
    with h5py.File(job.source) as file:
        dtype = file["data"].dtype
    types = {name: dtype[name] for name in dtype.names}
    table = pandas.read_csv(job.scratch, dtype=types, float_precision="round_trip")
    records = table.to_records(index=False).astype(dtype)
    expect(checksum(records) == h5py_checksum(job.source), "wrong values in the CSV")
    return Sample(seconds)


def pandas_csv(job: Job) -> Sample:
    with h5py.File(job.source) as file:
        seconds, _ = timed(
            lambda: pandas.DataFrame(file["data"][...]).to_csv(job.scratch, index=False)
        )
    return Sample(seconds)
