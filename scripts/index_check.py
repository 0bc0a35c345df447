"""Checks the `.index` of a folder of HDF5 files against what its paths show in the mount.

Each path must open. A dataset's dtype and shape must be those of its xattrs, an attribute's value
must be its file's text, and each directory's entries must have rows. Rows of the kind `error` are
printed. The exit status is 1 if anything differs.
"""

import argparse
import json
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness import build, mounted

ESCAPES = {b"n": b"\n", b"\\": b"\\"}


def read_index(top: Path) -> dict[Path, dict[str, Any]]:
    """The paths come from the column's own file, which keeps bytes that are not UTF-8."""
    lines = (top / ".index.fields/path").read_bytes().split(b"\n")[:-1]
    paths = (re.sub(rb"\\(.)", lambda escape: ESCAPES[escape[1]], line) for line in lines)
    rows = map(json.loads, (top / ".index.jsonl").read_bytes().splitlines())
    pairs = zip(paths, rows, strict=True)
    return {top / os.fsdecode(path): row for path, row in pairs if row["kind"] != "xattr"}


def differences(path: Path, index: dict[Path, dict[str, Any]]) -> Iterator[str]:
    row = index[path]
    path.stat()
    if row["kind"] in ("group", "folder"):
        yield from (
            f"no row for {it.name}" for it in path.iterdir() if it not in index and it.exists()
        )
    elif row["kind"] == "dataset":
        for name in ["dtype", "shape"]:
            if (shown := os.getxattr(path, f"user.h5fs.{name}").decode()) != (row[name] or "null"):
                yield f"its {name} is {shown}, not {row[name]}"
        is_json = row["value"] is not None and row["shape"] != "[]"
        if is_json and json.loads(row["value"]) != json.loads(Path(f"{path}.json").read_bytes()):
            yield f"its value is not {row['value']}"
    elif row["kind"] == "attribute" and row["value"] is not None and row["dtype"][:2] != "|V":
        text = path.read_bytes().decode(errors="replace").replace("\0", "\ufffd")
        if text != row["value"]:
            yield f"its value is {text!r}, not {row['value']!r}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--h5fs", type=Path, help="the binary (default: build it)")
    arguments = parser.parse_args()
    count = 0
    with mounted((arguments.h5fs or build()).absolute(), arguments.folder) as mount:
        index = read_index(mount.path)
        for path, row in index.items():
            if row["kind"] == "error":
                print(f"error row: {row['path']!r}: {row['value']}")
                continue
            try:
                found = list(differences(path, index))
            except OSError as error:
                found = [str(error.strerror)]
            count += len(found)
            for difference in found:
                print(f"DIFFERS: {row['path']!r}: {difference}")
    print(f"{len(index)} rows, {count} differences")
    sys.exit(count > 0)
