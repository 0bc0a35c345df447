"""Libraries that make a filter or the system misbehave."""

import pytest

from support import SUPPORT, run

# As in faulty_filter.c.
FILTER = 305
SOUND, CRASH, LOOP, HANG, GREED, EXIT, SLOW, NOISY = range(8)


@pytest.fixture(scope="session")
def plugin(tmp_path_factory):
    """The environment in which h5fs finds the faulty filter."""
    folder = tmp_path_factory.mktemp("plugins")
    source = SUPPORT / "faulty_filter.c"
    run("cc", "-shared", "-fPIC", "-o", folder / "libfaulty.so", source)
    return {"HDF5_PLUGIN_PATH": folder}


def add_filtered(file, name, behaviour, chunks=1):
    storage = {
        "compression": FILTER,
        "compression_opts": (behaviour,),
        "allow_unknown_filter": True,
    }
    size = 1 << 18 if behaviour == SLOW else 8
    dataset = file.create_dataset(name, (chunks * size,), "u1", chunks=(size,), **storage)
    for chunk in range(chunks):
        dataset.id.write_direct_chunk((chunk * size,), b"filtered".ljust(size))


@pytest.fixture(scope="session")
def imitate(tmp_path_factory):
    """`imitate(**variables)` is an environment in which other_systems.c acts on these."""
    library = tmp_path_factory.mktemp("shim") / "other_systems.so"
    run("cc", "-shared", "-fPIC", "-o", library, SUPPORT / "other_systems.c")
    return lambda **variables: {"LD_PRELOAD": library, **variables}
