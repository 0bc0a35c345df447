"""The benchmark's command line."""

import argparse
import os
import subprocess
import sys
import textwrap
from importlib.util import find_spec
from pathlib import Path

from benchmark import report
from benchmark.cases import DEFAULT_GROUPS, GROUPS
from benchmark.data import FULL_SIZE, Data, remove
from benchmark.measure import Case, Result, WrongResultError, measure
from harness import REPOSITORY, build

DESCRIPTION = """\
Times h5fs beside h5py and other tools. Each figure is a median of interleaved runs, with a fresh
mount and checked bytes. The exit status is 1 if a case fails or gives wrong bytes; a missed
target is only reported. Memory is the sum of the peaks of all the mount's processes. With
--baseline, time and memory are also given as multiples of that binary's, and a time of more than
1.10x is a missed target."""

SELECTIONS = {**GROUPS, **{case.name: [case] for group in GROUPS.values() for case in group}}


def parse_arguments() -> argparse.Namespace:
    groups = (f"{name}: {' '.join(case.name for case in cases)}" for name, cases in GROUPS.items())
    parser = argparse.ArgumentParser(
        description=DESCRIPTION,
        epilog="\n".join(
            textwrap.fill(group, 96, subsequent_indent="    ", break_on_hyphens=False)
            for group in groups
        ),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="cases or groups, as listed below")
    add("--all", action="store_true", help="also the slow groups: peers, scaling and floors")
    add("--runs", type=int, default=3, help="runs of each side (default: 3)")
    add("--size", type=int, default=FULL_SIZE, metavar="MIB", help="of a dataset (default: 512)")
    add("--h5fs", type=Path, metavar="PATH", help="the binary (default: build it)")
    add("--baseline", type=Path, metavar="PATH", help="another binary to time in the same runs")
    add("--data", type=Path, default=REPOSITORY / "target/bench", help="folder for the files")
    add("--generate", action="store_true", help="make the files, and time nothing")
    add("--json", type=Path, metavar="FILE", help="save all figures")
    add("--chart", type=Path, metavar="FILE", help="save the ratios to h5py as an SVG")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(SELECTIONS):
        parser.error(f"no such case or group: {', '.join(sorted(unknown))}")
    if arguments.size < 8 or arguments.runs < 1:
        parser.error("--size must be at least 8, and --runs at least 1")
    if arguments.baseline and not os.access(arguments.baseline, os.X_OK):
        parser.error(f"--baseline: {arguments.baseline} is not a program")
    return arguments


def run(
    cases: list[Case], h5fs: Path, baseline: Path | None, data: Data, runs: int
) -> tuple[list[Result], bool]:
    """Prints a row for each case. Returns the results, and whether any case failed."""
    results, failed = [], False
    scratch = data.folder / f"scratch-{os.getpid()}"
    print(f"{report.machine()}; {data.size} MiB, median of {runs}\n")
    print(report.heading(baseline is not None), flush=True)
    for case in cases:
        if case.against == "hidefix" and not find_spec("hidefix"):
            print(f"{case.name:<18} skipped: `scripts/setup peers` installs hidefix", flush=True)
            continue
        try:
            results.append(measure(case, h5fs, baseline, data, scratch, runs))
            print(report.row(results[-1]), flush=True)
        except (WrongResultError, OSError, subprocess.CalledProcessError) as error:
            print(f"{case.name:<18} FAILED: {error}", flush=True)
            failed = True
        finally:
            remove(scratch)
    return results, failed


def main() -> None:
    arguments = parse_arguments()
    data = Data(arguments.data.absolute(), arguments.size)
    names = GROUPS if arguments.all else arguments.names or DEFAULT_GROUPS
    cases = {case.name: case for name in names for case in SELECTIONS[name]}
    if arguments.generate:
        for case in cases.values():
            data.path(case.file)
        return
    h5fs = (arguments.h5fs or build()).absolute()
    baseline = arguments.baseline and arguments.baseline.absolute()
    results, failed = run(list(cases.values()), h5fs, baseline, data, arguments.runs)
    if arguments.json:
        arguments.json.write_text(report.as_json(results, data.size))
    if arguments.chart:
        arguments.chart.write_text(report.as_chart(results), encoding="utf-8")
    sys.exit(failed)
