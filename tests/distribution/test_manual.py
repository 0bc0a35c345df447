"""The manual's examples work as typed, and its links lead somewhere.

Each example runs by itself, among fresh files from `examples/sample.py`. Every command of a `sh`
block has to succeed, and each of a `console` block has to print what is shown.
"""

import os
import re
import shutil
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pytest
from PIL import Image

from servers import S3, Files, Server, isolated, s3_variables
from support import REPOSITORY, mount_points, run

README = REPOSITORY / "README.md"
PAGES = [README, *sorted((REPOSITORY / "docs").glob("*.md"))]
MAN_PAGE = REPOSITORY / "man/h5fs.1"

# An example that starts so is not run.
LEFT_OUT = (
    "scripts/",  # builds, tests or times h5fs
    "cargo ",
    "h5fs tiny_XCEPTION_KDEF.hdf5",  # needs a public file
    "h5fs struct_table_datetime.mat",
)
# Every part of a pipeline counts, but one that `head` ends with SIGPIPE has not failed.
STRICT = """set -E -o pipefail
trap 's=$?; ((s == 141)) || { echo "$BASH_COMMAND" >&2; exit $s; }' ERR
"""
# Stands in for `duckdb -c SQL`, as the tests have only DuckDB's Python module.
DUCKDB = """#!/usr/bin/env python
import sys, duckdb
rows = duckdb.sql(sys.argv[2]).fetchall()
sys.exit(None if rows and None not in rows[0] else f"an empty answer: {rows}")
"""


class Example(NamedTuple):
    name: str
    language: str
    text: str


def examples():
    for page in PAGES:
        blocks = re.findall(r"^```(sh|console|python)\n(.*?)^```", page.read_text(), re.M | re.S)
        for number, (language, text) in enumerate(blocks, 1):
            yield Example(f"{page.name}-{number}", language, text)
    blocks = re.findall(r"^\.EX\n(.*?)^\.EE", MAN_PAGE.read_text(), re.M | re.S)
    for number, roff in enumerate(blocks, 1):
        text = roff.replace(r"\-", "-").replace(r"\(aq", "'")
        yield Example(f"{MAN_PAGE.name}-{number}", "console" if text[0] == "$" else "sh", text)


EXAMPLES = [example for example in examples() if not example.text.startswith(LEFT_OUT)]


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served") / "samples"
    run(sys.executable, REPOSITORY / "examples/sample.py", folder)
    return folder


@pytest.fixture(scope="module")
def environment(binary, samples, tmp_path_factory):
    """The programs that the examples use, and the samples as $BUCKET and under $URL."""
    programs = tmp_path_factory.mktemp("bin")
    (programs / "h5fs").symlink_to(binary)
    (programs / "duckdb").write_text(DUCKDB)
    (programs / "duckdb").chmod(0o755)
    path = [str(programs), os.path.dirname(sys.executable), os.environ["PATH"]]
    with Server(S3(samples.parent)) as s3, Server(Files(samples)) as web:
        yield {
            **os.environ,
            **isolated(),
            **s3_variables(s3.url),
            "BUCKET": samples.name,
            "URL": web.url,
            "PATH": os.pathsep.join(path),
            "PYTHONPATH": str(REPOSITORY / "python"),
            "HDF5_PLUGIN_PATH": "",
            "SHELL": "/bin/sh",
            "LC_ALL": "C.UTF-8",
        }


@pytest.fixture
def follow(fuse, h5fs, environment, samples, tmp_path):
    """`follow(example)` does what a reader would, in the test's folder."""
    shutil.copytree(samples, tmp_path, dirs_exist_ok=True)

    def start(*command):
        return subprocess.run(
            command,
            cwd=tmp_path,
            env={**environment, "TMPDIR": str(tmp_path)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )

    def follow(example):
        assert not re.search(r"://(?!\$BUCKET)", example.text), "name servers by $URL or $BUCKET"
        if example.language != "console":
            is_python = example.language == "python"
            program, prelude = (sys.executable, "") if is_python else ("bash", STRICT)
            done = start(program, "-c", prelude + example.text)
            assert done.returncode == 0, done.stdout
            return
        for step in re.split(r"^\$ ", example.text, flags=re.M)[1:]:
            command, shown = step.split("\n", 1)
            done = start("bash", "-c", command)
            assert comparable(done.stdout) == comparable(shown), command
            assert shown or done.returncode == 0, command

    return follow


def comparable(output):
    """Expands tabs, and drops a compressed size, which depends on the zlib that wrote the file."""
    return re.sub("→ .*", "", output).expandtabs()


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_an_example_works_as_typed_and_cleans_up(example, follow, samples, tmp_path):
    follow(example)
    assert not [point for point in mount_points() if point.is_relative_to(tmp_path)]
    # The reader goes on to other examples with the same files.
    for sample in filter(os.path.isfile, samples.rglob("*")):
        copy = tmp_path / sample.relative_to(samples)
        assert copy.read_bytes() == sample.read_bytes(), f"{sample.name} has changed"


def test_the_first_example_makes_the_picture_that_is_shown(follow, tmp_path):
    follow(EXAMPLES[0])
    with (
        Image.open(tmp_path / "frame.png") as made,
        Image.open(REPOSITORY / "docs/frame.png") as kept,
    ):
        np.testing.assert_array_equal(made, kept)


def anchors(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)
    headings = re.findall(r"^#+ (.*)", prose, re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)
