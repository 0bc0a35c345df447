"""Each way to install h5fs, used from outside the checkout."""

import os
import re
import shlex
import subprocess
import sys
import zipfile

import h5py
import hdf5plugin
import numpy as np
import pytest

from support import REPOSITORY
from support.namespace import OWNER

pytestmark = [pytest.mark.packaging, pytest.mark.timeout(3600)]

TARGET = REPOSITORY / os.environ.get("CARGO_TARGET_DIR", "target")
CRATES = {"h5fs": REPOSITORY} | {f"h5fs-{it.name}": it for it in REPOSITORY.glob("crates/*")}
# These builds test the packaging, and optimising h5fs itself would add minutes to each.
QUICKLY = [f"--config=profile.release.package.{name}.opt-level=0" for name in CRATES]
READ_GREETING = """
import h5fs
with h5fs.mount("sample.h5") as root:
    print((root / "greeting").read_text())
"""


def output(*command, env=None, **options):
    done = subprocess.run(
        command, env={**os.environ, **(env or {})}, capture_output=True, text=True, **options
    )
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stdout


@pytest.fixture(scope="module")
def packages(tmp_path_factory, binary):
    folder = tmp_path_factory.mktemp("packages")
    printed = output(REPOSITORY / "scripts/package", folder, env={"H5FS": str(binary)})
    assert printed == f"{next(folder.glob('*.deb'))}\n"
    return folder


@pytest.fixture(scope="module")
def wheel(packages):
    (path,) = packages.glob("*.whl")
    return path


@pytest.fixture
def venv(tmp_path):
    output(sys.executable, "-m", "venv", tmp_path / "venv")
    return tmp_path / "venv"


def test_the_wheel_needs_no_new_glibc_and_no_particular_python(wheel):
    assert re.fullmatch(r"h5fs-[\d.]+-py3-none-manylinux_2_28_\w+\.whl", wheel.name)
    report = " ".join(output(sys.executable, "-m", "auditwheel", "show", wheel).split())
    tag = re.search(r'consistent with the following platform tag: "manylinux_2_(\d+)', report)
    assert int(tag[1]) <= 28
    assert "h5fs/py.typed" in zipfile.ZipFile(wheel).namelist()


def test_an_ordinary_user_installs_the_wheel_and_mounts(wheel, system):
    system.run(f"umount /usr/local/sbin/h5fs; rm /usr/local/sbin/h5fs; install -m 644 {wheel} .")
    system.run(f"python3 -m venv venv; venv/bin/pip install --no-index {wheel.name}", OWNER)
    script = ". venv/bin/activate; h5fs sample.h5 mnt; cat mnt/greeting; h5fs unmount mnt"
    assert system.run(script, OWNER) == "hello"
    assert system.run("venv/bin/h5fs cat sample.h5/greeting", OWNER) == "hello"
    assert system.run(f"venv/bin/python -c {shlex.quote(READ_GREETING)}", OWNER) == "hello\n"
    manual = system.run("cat venv/share/man/man1/h5fs.1", OWNER)
    assert manual == (REPOSITORY / "man/h5fs.1").read_text()


@pytest.mark.parametrize(
    "storage",
    [{"compression": "gzip"}, hdf5plugin.Blosc(cname="snappy"), hdf5plugin.SZ3(absolute=0.1)],
    ids=["gzip", "C++", "plugin"],
)
def test_the_wheels_program_decodes_what_h5py_does(wheel, tmp_path, storage):
    with zipfile.ZipFile(wheel) as archive:
        (name,) = [name for name in archive.namelist() if name.endswith("scripts/h5fs")]
        program = archive.extract(name, tmp_path)
    os.chmod(program, 0o755)
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file.create_dataset("d", data=np.arange(40000.0).reshape(200, 200), **storage)
    plugins = {"HDF5_PLUGIN_PATH": hdf5plugin.PLUGIN_PATH}
    output(program, "cp", "data.h5/d.npy", "d.npy", cwd=tmp_path, env=plugins)
    with h5py.File(tmp_path / "data.h5") as file:
        np.testing.assert_array_equal(np.load(tmp_path / "d.npy"), file["d"])


def test_the_debian_package_holds_the_program_and_its_manual(packages, sample, tmp_path):
    output("dpkg-deb", "--extract", next(packages.glob("*.deb")), tmp_path / "root")
    assert output(tmp_path / "root/usr/bin/h5fs", "cat", sample / "greeting") == "hello"
    assert (tmp_path / "root/usr/share/man/man1/h5fs.1.gz").is_file()


@pytest.fixture
def cargo(tmp_path):
    """Variables for a build of its own, which starts from a copy of the checkout's libraries."""
    (tmp_path / "target").mkdir()
    output("cp", "-a", TARGET / "release", tmp_path / "target")
    yield {"CARGO_TARGET_DIR": str(tmp_path / "target")}
    output("rm", "-r", tmp_path / "target")


def test_pip_installs_from_git(fuse, venv, cargo, sample):
    variables = {**cargo, "MATURIN_PEP517_ARGS": shlex.join(QUICKLY)}
    output(venv / "bin/pip", "install", f"git+{REPOSITORY.as_uri()}", env=variables)
    assert output(venv / "bin/python", "-c", READ_GREETING, cwd=sample.parent) == "hello\n"


def test_cargo_installs_from_git(cargo, sample, tmp_path):
    install = ["cargo", "install", "--locked", "--root", tmp_path, "--git", REPOSITORY.as_uri()]
    output(*install, *QUICKLY, env=cargo)
    assert output(tmp_path / "bin/h5fs", "cat", sample / "greeting") == "hello"


def test_each_crate_holds_all_its_sources():
    for name, folder in CRATES.items():
        listed = output("cargo", "package", "--list", "--allow-dirty", "-p", name, cwd=folder)
        sources = output("git", "ls-files", "src", "build.rs", "man", cwd=folder)
        assert set(sources.splitlines()) <= set(listed.splitlines()), name
