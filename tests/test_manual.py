"""The README's first example prints what it shows, and the manual's links lead somewhere."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from support import REPOSITORY

README = REPOSITORY / "README.md"
PAGES = [README, *sorted((REPOSITORY / "docs").glob("*.md"))]


@pytest.mark.usefixtures("fuse", "h5fs")
def test_the_first_example_works_as_shown(binary, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/h5fs").symlink_to(binary)
    path = os.pathsep.join([f"{tmp_path}/bin", os.path.dirname(sys.executable), os.environ["PATH"]])
    subprocess.run([sys.executable, REPOSITORY / "examples/sample.py"], cwd=tmp_path, check=True)
    session = re.search(r"```console\n(.*?)```", README.read_text(), re.DOTALL)[1]
    for step in re.split(r"^\$ ", session, flags=re.MULTILINE)[1:]:
        command, shown = step.split("\n", 1)
        printed = subprocess.check_output(
            command, shell=True, cwd=tmp_path, env={**os.environ, "PATH": path}, text=True
        )
        # The compressed size depends on the zlib that wrote the file.
        assert re.sub("→ .*", "", printed) == re.sub("→ .*", "", shown), command
    with (
        Image.open(tmp_path / "frame.png") as made,
        Image.open(REPOSITORY / "docs/frame.png") as kept,
    ):
        np.testing.assert_array_equal(made, kept)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)
