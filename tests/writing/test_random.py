"""Seeded random operations against references: a real folder, NumPy arrays, and fsx's own model."""

import os
import random
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

from support import run
from support.editing import append, fsync, pwrite, reopened, set_xattr, writable

NAMES = ["a", "b", "c"]


def random_operation(chance):
    """A name for the operation, and a function that applies it below a folder."""
    first, second = ("/".join(chance.choices(NAMES, k=chance.choice([1, 1, 2, 3]))) for _ in "12")
    size = chance.choice([0, 10, 5000, 300_000])
    at, data = chance.randint(0, size), chance.randbytes(chance.randint(0, size))
    operations = {
        "mkdir": lambda top: (top / first).mkdir(),
        "rmdir": lambda top: (top / first).rmdir(),
        "unlink": lambda top: (top / first).unlink(),
        "rename": lambda top: os.rename(top / first, top / second),
        "link": lambda top: os.link(top / first, top / second),
        "write": lambda top: (top / first).write_bytes(data),
        "append": lambda top: append(top / first, data),
        "pwrite": lambda top: pwrite(top / first, at, data),
        "truncate": lambda top: os.truncate(top / first, at),
        "read": lambda top: (top / first).read_bytes(),
        "fsync": lambda top: fsync(top / first),
    }
    name = chance.choice(list(operations))
    return (name, first, second), operations[name]


def outcome(operation, top):
    try:
        return operation(top)
    except OSError as error:
        return os.strerror(error.errno)


def tree(top):
    return {
        str(path.relative_to(top)): path.is_file() and (path.stat().st_nlink, path.read_bytes())
        for path in Path(top).rglob("*")
    }


@pytest.mark.parametrize("seed", range(4))
def test_plain_files_and_groups_behave_as_on_a_real_file_system(tmp_path, mount, seed):
    chance, model, path = random.Random(seed), tmp_path / "model", tmp_path / "data.h5"
    model.mkdir()
    for _ in range(3):
        m = mount(path, "create", "cache=1M", *["filters=lzf"] * (seed % 2))
        for step in range(300):
            label, operation = random_operation(chance)
            assert outcome(operation, m.path) == outcome(operation, model), label
            if step % 20 == 0:
                assert tree(m) == tree(model), label
        m.unmount()
        with h5py.File(path) as file:
            names = []
            file.visit_links(names.append)
            assert set(names) == set(tree(model))
            for name, found in tree(model).items():
                assert not found or file[name][...].tobytes() == found[1]


def random_values(chance, shape):
    return np.frombuffer(chance.randbytes(4 * int(np.prod(shape))), "<i4").reshape(shape).copy()


def edit_array(chance, path, model):
    """Makes one random change to the dataset, and returns what it should then hold."""
    kind = chance.choice(["bytes", "slice", "replace-slice", "append", "resize", "save", "fsync"])
    if kind == "bytes" and model.size:
        flat = model.reshape(-1).view("u1")
        at = chance.randrange(flat.size)
        data = chance.randbytes(chance.randint(1, min(flat.size - at, 3000)))
        pwrite(path, at, data)
        flat[at : at + len(data)] = list(data)
    elif kind.endswith("slice") and model.size:
        starts = [chance.randrange(extent) for extent in model.shape]
        index = tuple(slice(at, at + chance.randint(1, 30), chance.randint(1, 3)) for at in starts)
        model[index] = values = random_values(chance, model[index].shape)
        text = ",".join(f"{part.start}:{part.stop}:{part.step}" for part in index)
        with open(f"{path}@{text}", "r+b" if kind == "slice" else "wb") as stream:
            stream.write(values.tobytes())
    elif kind == "append":
        rows = random_values(chance, (chance.randint(1, 9), *model.shape[1:]))
        append(path, rows.tobytes())
        model = np.concatenate([model, rows])
    elif kind == "resize":
        shape = [chance.randint(0, 40), *(chance.randint(1, 20) for _ in model.shape[1:])]
        set_xattr(path, "h5fs.shape", str(shape))
        common = tuple(slice(min(pair)) for pair in zip(shape, model.shape, strict=True))
        old, model = model, np.full(shape, -7, "<i4")
        model[common] = old[common]
    elif kind == "save":
        model = random_values(chance, model.shape)
        np.save(f"{path}.npy", model)
    elif kind == "fsync":
        fsync(path)
    return model


@pytest.mark.parametrize("seed", range(4))
def test_typed_datasets_behave_as_numpy_arrays(tmp_path, mount, seed):
    chance, path = random.Random(seed), tmp_path / "data.h5"
    storages = {"bare": {}, "gzip": {"compression": "gzip"}, "checked": {"fletcher32": True}}
    models = {}
    with h5py.File(path, "w", libver="latest" if seed % 2 else None) as file:
        for rank, (name, storage) in enumerate(storages.items(), 1):
            rank = (rank + seed) % 3 + 1
            models[name] = np.full((12,) * rank, -7, "<i4")
            chunks = tuple(chance.randint(3, 9) for _ in range(rank))
            growing = {"chunks": chunks, "maxshape": (None,) * rank, "fillvalue": -7}
            file.create_dataset(
                name, (12,) * rank, chance.choice("<>") + "i4", **growing, **storage
            )
    for _ in range(2):
        m = writable(mount, path, "cache=1M")
        for step in range(80):
            name = chance.choice(list(models))
            models[name] = edit_array(chance, m / name, models[name])
            if chance.random() < 0.5:
                assert (m / name).read_bytes() == models[name].tobytes(), (name, step)
        with reopened(m) as after:
            for name, model in models.items():
                assert np.array_equal(after[name], model), name


@pytest.mark.parametrize("filters", [[], ["filters=lzf"]], ids=["bare", "lzf"])
def test_fsx_finds_nothing_wrong_with_a_plain_file(tmp_path, mount, filters):
    tools = Path(os.environ.get("XDG_DATA_HOME", Path.home() / ".local/share")) / "h5fs/bin"
    fsx = shutil.which("fsx") or tools / "fsx"
    settings = tmp_path / "fsx.toml"
    settings.write_text(
        "flen = 3000000\n[weights]\nclose_open = 1\ninvalidate = 1\nfsync = 0.3\ntruncate = 3\n"
    )
    m = mount(tmp_path / "data.h5", "create", "cache=2M", *filters)
    run(fsx, "-N", 600, "-S", 1, "-f", settings, "-P", tmp_path, m / "file")
    content = (m / "file").read_bytes()
    m.unmount()
    with h5py.File(tmp_path / "data.h5") as after:
        assert after["file"][...].tobytes() == content
