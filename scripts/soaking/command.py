"""Loads one mount with many readers, who check every answer.

Fails on a wrong answer, if the mount stops answering, or if its memory, handles, descriptors or
threads, summed over its processes, do not stay flat.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from harness import build
from soaking import changing, folder, one_file


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    mode = parser.add_mutually_exclusive_group().add_argument
    mode("--folder", action="store_true", help="mount a folder with damaged and changing files")
    mode("--changing", action="store_true", help="read files in every way while they keep changing")
    add("--seconds", type=float, default=600, help="default: 600")
    add("--readers", type=int, default=32, help="default: 32")
    add("--seed", type=int, default=0, help="of the first reader")
    add("--h5fs", type=Path, metavar="PATH", help="the binary (default: build it)")
    arguments = parser.parse_args()
    h5fs = (arguments.h5fs or build()).absolute()
    seeds = range(arguments.seed, arguments.seed + arguments.readers)
    soak = (changing if arguments.changing else folder if arguments.folder else one_file).soak
    with tempfile.TemporaryDirectory() as scratch:
        faults = soak(h5fs, Path(scratch), seeds, arguments.seconds)
    sys.exit(f"soak: {', '.join(faults)}" if faults else 0)
