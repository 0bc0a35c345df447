"""Filters that only a plugin has."""

import errno

import h5py
import hdf5plugin
import numpy as np
import pytest

from support import SUPPORT, fails_with, run, vbz

# In the range that HDF5 leaves for private use.
RENUMBERED = 40020
SIGNAL = np.random.default_rng(0).normal(500, 30, 4000).astype("<i2")


@pytest.fixture(scope="module")
def nanopore(tmp_path_factory):
    """An environment with Nanopore's plugin, under a number that is not built in."""
    folder = tmp_path_factory.mktemp("plugins")
    source = SUPPORT / "renumbered_filter.c"
    settings = [f'-DORIGINAL="{vbz.PLUGIN}"', f"-DID={RENUMBERED}"]
    run("cc", "-shared", "-fPIC", *settings, "-o", folder / "librenumbered.so", source, "-ldl")
    return {"HDF5_PLUGIN_PATH": folder}


def add_signal(file):
    return vbz.create(file, "signal", SIGNAL, 1000, (0, 2, 1, 1), RENUMBERED)


def test_a_plugin_may_take_a_buffers_capacity_for_its_length(file, mount, nanopore, tmp_path):
    add_signal(file)
    assert (mount(file, env=nanopore) / "signal").read_bytes() == SIGNAL.tobytes()
    with fails_with(errno.EIO):
        (mount(tmp_path / "data.h5") / "signal").read_bytes()


def test_such_a_plugin_works_for_the_source_of_a_virtual_dataset(file, mount, nanopore):
    layout = h5py.VirtualLayout(SIGNAL.shape, "<f8")
    layout[...] = h5py.VirtualSource(add_signal(file))
    file.create_virtual_dataset("view", layout)
    assert (mount(file, env=nanopore) / "view").read_bytes() == SIGNAL.astype("<f8").tobytes()


def test_such_a_plugins_failure_is_eio(file, mount, nanopore):
    dataset = add_signal(file)
    dataset.id.write_direct_chunk((0,), dataset.id.read_direct_chunk((0,))[1][:-5])
    m = mount(file, env=nanopore)
    with fails_with(errno.EIO):
        (m / "signal").read_bytes()
    assert (m / "signal@1000:").read_bytes() == SIGNAL[1000:].tobytes()


def test_a_plugin_decodes_each_chunk_of_a_scan_once(file, mount, tmp_path):
    values = np.random.default_rng(0).normal(0, 1, (24, 200, 300)).cumsum(2).astype("<f4")
    file.create_dataset("x", data=values, chunks=(4, 100, 300), **hdf5plugin.SZ3(absolute=0.01))
    m = mount(file, env={"HDF5_PLUGIN_PATH": hdf5plugin.PLUGIN_PATH})
    with h5py.File(tmp_path / "data.h5") as written:
        assert (m / "x").read_bytes() == written["x"][...].tobytes()
    assert m.stats()["chunks_decoded"] == 12
