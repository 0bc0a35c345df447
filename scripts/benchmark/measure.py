"""Runs the two sides of a case in turn, checks that they agree, and judges the medians."""

import os
import statistics
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from benchmark.data import Data, Input, remove
from harness import MIB

MEMORY_BEYOND_CACHE = 96 * MIB
LARGEST_SIZE_RATIO = 1.05
LARGEST_BASELINE_RATIO = 1.10


class WrongResultError(Exception):
    """A side gave other bytes than it should."""


@dataclass(frozen=True)
class Job:
    """What one timed run has to work with."""

    h5fs: Path
    data: Data
    source: Path
    # Free for a file or a folder, which is removed after the run.
    scratch: Path


@dataclass(frozen=True)
class Sample:
    seconds: float
    # Stands for the result. None where the runner has checked the result by itself.
    checksum: int | None = None
    peak_memory: int | None = None
    cache_budget: int | None = None
    file_size: int | None = None


Runner = Callable[[Job], Sample]


@dataclass(frozen=True)
class Case:
    name: str
    title: str
    file: str | Input
    ours: Runner
    theirs: Runner | None = None
    against: str = ""
    # The least ratio of speeds; for a case with one side, the most seconds.
    target: float | None = None
    aim: float | None = None
    # Our side gets data this many times as large, and speeds are compared per byte.
    scale: int = 1
    bounded_memory: bool = True
    evicted: bool = False


@dataclass(frozen=True)
class Result:
    name: str
    title: str
    against: str
    target: float | None
    aim: float | None
    seconds: float
    their_seconds: float | None
    ratio: float | None
    peak_memory: int | None
    memory_bound: int | None
    size_ratio: float | None
    runs: list[float]
    their_runs: list[float]
    # Our figures as multiples of the baseline binary's, so less is better.
    time_to_baseline: float | None = None
    memory_to_baseline: float | None = None
    baseline_runs: list[float] = field(default_factory=list)

    def verdicts(self) -> dict[str, bool]:
        """For each target that the case has, whether it was met."""
        met = {}
        if self.target is not None:
            quick = self.seconds <= self.target if self.ratio is None else self.ratio >= self.target
            met["speed"] = quick
        if self.peak_memory and self.memory_bound:
            met["memory"] = self.peak_memory <= self.memory_bound
        if self.size_ratio:
            met["size"] = self.size_ratio <= LARGEST_SIZE_RATIO
        if self.time_to_baseline:
            met["baseline"] = self.time_to_baseline <= LARGEST_BASELINE_RATIO
        return met


def warm(job: Job, evicted: bool) -> None:
    """Puts the source in the page cache, or out of it, and readies free memory."""
    beside = job.source.parent.glob(f"{job.source.stem}-?.h5")
    for path in filter(Path.is_file, [job.source, *beside, *job.source.rglob("*")]):
        with path.open("rb", buffering=0) as stream:
            os.fsync(stream.fileno())
            if evicted:
                os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            else:
                while stream.read(MIB):
                    pass
    ready_memory(job)


def ready_memory(job: Job) -> None:
    """A virtual machine may hand idle memory back to its host; a first touch then costs tenfold."""
    np.ones(min(3 * job.data.size, 2048) * MIB, np.uint8)


def run_once(runner: Runner, job: Job, evicted: bool) -> Sample:
    warm(job, evicted)
    sample = runner(job)
    remove(job.scratch)
    return sample


def measure(
    case: Case, h5fs: Path, baseline: Path | None, data: Data, scratch: Path, runs: int
) -> Result:
    ours: list[Sample] = []
    theirs: list[Sample] = []
    earlier: list[Sample] = []
    scaled = Data(data.folder, data.size * case.scale)
    sides = [(case.ours, h5fs, scaled, ours)]
    if baseline:
        sides.append((case.ours, baseline, scaled, earlier))
    if case.theirs:
        sides.append((case.theirs, h5fs, data, theirs))
    previous = None
    for _ in range(runs):
        for runner, binary, files, samples in sides:
            job = Job(binary, files, files.path(case.file), scratch)
            # A run that follows other work stalls more often, and the same binary would always
            # have that place. So that run is not counted.
            if baseline and runner is case.ours and previous is not runner:
                run_once(runner, job, case.evicted)
            samples.append(run_once(runner, job, case.evicted))
            previous = runner
        # Each side takes each place in turn.
        sides.append(sides.pop(0))
    for others, name in [(theirs, case.against), (earlier, "the baseline")]:
        if len({sample.checksum for sample in ours + others} - {None}) > 1:
            raise WrongResultError(f"h5fs and {name} gave different results")
    result = summarise(case, ours, theirs)
    return beside_baseline(result, summarise(case, earlier, [])) if earlier else result


def beside_baseline(result: Result, baseline: Result) -> Result:
    memory, its_memory = result.peak_memory, baseline.peak_memory
    return replace(
        result,
        time_to_baseline=result.seconds / baseline.seconds,
        memory_to_baseline=memory / its_memory if memory and its_memory else None,
        baseline_runs=baseline.runs,
    )


def summarise(case: Case, ours: list[Sample], theirs: list[Sample]) -> Result:
    seconds = statistics.median(sample.seconds for sample in ours)
    their_seconds = statistics.median(sample.seconds for sample in theirs) if theirs else None
    budget = ours[0].cache_budget if case.bounded_memory else None
    size, their_size = ours[0].file_size, theirs[0].file_size if theirs else None
    return Result(
        name=case.name,
        title=case.title,
        against=case.against,
        target=case.target,
        aim=case.aim,
        seconds=seconds,
        their_seconds=their_seconds,
        ratio=their_seconds * case.scale / seconds if their_seconds else None,
        peak_memory=max(sample.peak_memory or 0 for sample in ours) or None,
        memory_bound=budget + MEMORY_BEYOND_CACHE if budget else None,
        size_ratio=size / their_size / case.scale if size and their_size else None,
        runs=[sample.seconds for sample in ours],
        their_runs=[sample.seconds for sample in theirs],
    )
