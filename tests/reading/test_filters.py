"""Every built-in filter against h5py and hdf5plugin, in both directions, with no plugin loaded."""

import h5py
import hdf5plugin
import numpy as np
import pytest

# Edge chunks are partial on both axes, and a chunk holds no multiple of eight elements.
SHAPE = (50, 301)
CHUNKS = (21, 203)
NUMBERS = ["u1", "<i2", ">u2", "<f4", ">i4", "<f8"]
RECORDS = ["S3", [("id", "<u4"), ("position", "<f8", (2,))]]

FILTERS = {
    "gzip": {"compression": "gzip"},
    "gzip-0": {"compression": "gzip", "compression_opts": 0},
    "shuffle": {"shuffle": True},
    "fletcher32": {"fletcher32": True},
    "shuffle-gzip-fletcher32": {"shuffle": True, "compression": "gzip", "fletcher32": True},
    "szip-nn": {"compression": "szip", "compression_opts": ("nn", 8)},
    "szip-nn-10": {"compression": "szip", "compression_opts": ("nn", 10)},
    "szip-ec": {"compression": "szip", "compression_opts": ("ec", 32)},
    "lzf": {"compression": "lzf"},
    "shuffle-lzf": {"shuffle": True, "compression": "lzf"},
    "lz4": hdf5plugin.LZ4(),
    "lz4-blocks": hdf5plugin.LZ4(nbytes=1000),
    "zstd": hdf5plugin.Zstd(),
    "bzip2": hdf5plugin.BZip2(),
    "bitshuffle": hdf5plugin.Bitshuffle(cname="none"),
    "bitshuffle-lz4": hdf5plugin.Bitshuffle(cname="lz4"),
    "bitshuffle-lz4-blocks": hdf5plugin.Bitshuffle(nelems=64, cname="lz4"),
    "bitshuffle-zstd": hdf5plugin.Bitshuffle(cname="zstd"),
    "blosc-noshuffle": hdf5plugin.Blosc(shuffle=hdf5plugin.Blosc.NOSHUFFLE),
    "blosc-bitshuffle": hdf5plugin.Blosc(shuffle=hdf5plugin.Blosc.BITSHUFFLE),
    **{
        f"blosc-{name}": hdf5plugin.Blosc(cname=name)
        for name in ["blosclz", "lz4", "lz4hc", "snappy", "zlib", "zstd"]
    },
    **{
        f"blosc2-{name}": hdf5plugin.Blosc2(cname=name)
        for name in ["blosclz", "lz4", "lz4hc", "zlib", "zstd"]
    },
    "blosc2-0": hdf5plugin.Blosc2(clevel=0),
    "blosc2-noshuffle": hdf5plugin.Blosc2(filters=hdf5plugin.Blosc2.NOFILTER),
    "blosc2-bitshuffle": hdf5plugin.Blosc2("lz4", filters=hdf5plugin.Blosc2.BITSHUFFLE),
    "blosc2-delta": hdf5plugin.Blosc2("zstd", filters=hdf5plugin.Blosc2.DELTA),
    "scaleoffset": {"scaleoffset": 0},
}

# Orders that h5py's keywords cannot give. The first is netCDF's.
STAGES = {
    "fletcher32": lambda plist: plist.set_fletcher32(),
    "shuffle": lambda plist: plist.set_shuffle(),
    "gzip": lambda plist: plist.set_deflate(4),
    "lzf": lambda plist: plist.set_filter(h5py.h5z.FILTER_LZF, h5py.h5z.FLAG_OPTIONAL),
    "zstd": lambda plist: plist.set_filter(hdf5plugin.ZSTD_ID, h5py.h5z.FLAG_OPTIONAL, (3,)),
}
ORDERS = ["fletcher32+shuffle+gzip", "gzip+shuffle", "lzf+fletcher32+zstd"]


def noise(dtype, seed):
    size = np.prod(SHAPE) * np.dtype(dtype).itemsize
    return np.frombuffer(np.random.default_rng(seed).bytes(size), dtype).reshape(SHAPE).copy()


def values(dtype, seed):
    """Small counts, some rows of zeros, and a first chunk that no filter can shrink."""
    data = np.random.default_rng(seed).poisson(3, SHAPE).astype(dtype)
    data[25:35] = np.zeros((), dtype)
    first = np.s_[: CHUNKS[0], : CHUNKS[1]]
    data[first] = noise(dtype, seed)[first]
    return data


def pipeline(dataset):
    plist = dataset.id.get_create_plist()
    return [plist.get_filter(index)[:3] for index in range(plist.get_nfilters())]


def contents(path):
    with h5py.File(path) as file:
        return {name: dataset[...].tobytes() for name, dataset in file.items()}


def create(file, name, case, dtype):
    if case in FILTERS:
        return file.create_dataset(name, SHAPE, dtype, chunks=CHUNKS, **FILTERS[case])
    plist = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    plist.set_chunk(CHUNKS)
    for stage in case.split("+"):
        STAGES[stage](plist)
    return file.create_dataset(name, SHAPE, dtype, chunks=CHUNKS, dcpl=plist)


def dtypes(case):
    if case == "scaleoffset":
        return ["u1", "<i2", "<i4"]
    return NUMBERS if case.startswith("szip") else NUMBERS + RECORDS


@pytest.fixture(params=[*FILTERS, *ORDERS])
def filtered(request, tmp_path):
    """A file with one dataset of each type, all under the same filters."""
    path = tmp_path / "filtered.h5"
    with h5py.File(path, "w") as file:
        for index, dtype in enumerate(dtypes(request.param)):
            dataset = create(file, f"type{index}", request.param, dtype)
            dataset[...] = values(dtype, index)
            assert pipeline(dataset)
    return path


def test_a_filtered_dataset_reads_as_in_h5py(mount, filtered):
    expected = contents(filtered)
    m = mount(filtered, "byteorder=file")
    for name, data in expected.items():
        assert (m / name).read_bytes() == data, name


def test_h5py_reads_what_was_written_in_place(mount, filtered):
    expected = {name: bytearray(data) for name, data in contents(filtered).items()}
    with h5py.File(filtered) as file:
        before = {name: (dataset.dtype, pipeline(dataset)) for name, dataset in file.items()}

    m = mount(filtered, "rw", "byteorder=file")
    for name, (dtype, _) in before.items():
        row = SHAPE[1] * dtype.itemsize
        patches = {
            # Chunks that h5py could not shrink, and so stored unfiltered, become compressible.
            row + 1: bytes(18 * row),
            # Whole chunks become incompressible.
            20 * row + 1: noise(dtype, 99).tobytes()[: 23 * row],
        }
        with open(m / name, "r+b") as stream:
            for offset, patch in patches.items():
                stream.seek(offset)
                stream.write(patch)
                expected[name][offset : offset + len(patch)] = patch
    m.unmount()

    written = contents(filtered)
    with h5py.File(filtered) as file:
        for name, dataset in file.items():
            assert written[name] == expected[name], name
            assert (dataset.dtype, pipeline(dataset)) == before[name]
    assert written.keys() == expected.keys()


def test_nbit_reads_and_writes(mount, tmp_path):
    path = tmp_path / "nbit.h5"
    data = noise("<u2", 0) >> 4
    with h5py.File(path, "w", libver="latest") as file:
        twelve_bits = h5py.h5t.STD_U16LE.copy()
        twelve_bits.set_precision(12)
        plist = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        plist.set_chunk(CHUNKS)
        plist.set_filter(h5py.h5z.FILTER_NBIT, h5py.h5z.FLAG_OPTIONAL)
        h5py.h5d.create(file.id, b"data", twelve_bits, h5py.h5s.create_simple(SHAPE), plist)
        file["data"][...] = data

    m = mount(path, "rw")
    assert (m / "data").read_bytes() == data.tobytes()
    data[:30] = 4095 - data[:30]
    with open(m / "data", "r+b") as stream:
        stream.write(data[:30].tobytes())
    m.unmount()
    assert contents(path) == {"data": data.tobytes()}


def scale_offset_cases(dtype, random):
    """Values, and the filter's setting: spans of every width, and fixed bits or decimals."""
    if dtype.kind == "f":
        for decimals in range(10):
            for spread in (0, 1e-3, 50, 1e9, 1e20):
                yield random.normal(-3, spread, 61), decimals
        yield np.array([2.5, np.nan, -0.0, 0.0, 1.5] * 3), 2
        return
    for bits in range(8 * dtype.itemsize + 1):
        start = random.integers(0, 1 << 64, dtype="u8")
        yield start + random.integers(0, 1 << bits, 61, "u8"), 0
        yield random.integers(0, 1 << bits, 61, "u8"), bits


@pytest.mark.parametrize("kind", ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"])
def test_scale_offset_gives_the_bits_that_h5py_does(mount, tmp_path, kind):
    path, random = tmp_path / "data.h5", np.random.default_rng(0)
    with h5py.File(path, "w") as file:
        for dtype in (np.dtype(f"<{kind}"), np.dtype(f">{kind}")):
            for data, setting in scale_offset_cases(dtype, random):
                data, index = data.astype(dtype), len(file)
                storage = {"chunks": (len(data) // 2,), "fillvalue": data[3] if index % 2 else None}
                if index % 3 == 0:
                    storage |= {"shuffle": True, "compression": "gzip"}
                file.create_dataset(f"d{index}", data=data, scaleoffset=setting, **storage)
    m = mount(path, "byteorder=file")
    for name, data in contents(path).items():
        assert (m / name).read_bytes() == data, name


@pytest.mark.parametrize("case", [case for case in FILTERS if case != "scaleoffset"])
def test_a_filter_works_behind_one_that_libhdf5_runs(mount, tmp_path, case):
    """n-bit leaves full-width numbers as they are, but sends the chunk through libhdf5."""
    path = tmp_path / "mixed.h5"
    data = values("<i2", 0)
    with h5py.File(path, "w") as file:
        plist = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        plist.set_filter(h5py.h5z.FILTER_NBIT, h5py.h5z.FLAG_OPTIONAL)
        dataset = file.create_dataset("data", data=data, chunks=CHUNKS, dcpl=plist, **FILTERS[case])
        assert len(pipeline(dataset)) > 1
    assert (mount(path) / "data").read_bytes() == data.tobytes()


@pytest.mark.parametrize("dtype", ["<f4", "<f8", ">f4", "<u8"])
def test_measured_values_are_written_as_small_as_by_h5py(mount, tmp_path, dtype):
    random = np.random.default_rng(0)
    frames = {
        "noisy": random.normal(280, 0.1, (2, 300, 401)),
        "rounded": random.normal(280, 5, (2, 300, 401)).round(2),
        "equal-rows": random.normal(1e6, 1e4, 401) * np.ones((2, 300, 1)),
        "only-noise": random.integers(0, 1 << 64, (2, 256, 256), "u8"),
    }
    path = tmp_path / "data.h5"
    with h5py.File(path, "w") as file:
        for name, data in frames.items():
            storage = {"chunks": (1, *data.shape[1:]), "shuffle": True, "compression": "gzip"}
            theirs = file.create_dataset(f"{name}-h5py", data=data.astype(dtype), **storage)
            file.create_dataset_like(name, theirs)
    m = mount(path, "rw")
    for name, data in frames.items():
        data.astype(np.dtype(dtype).newbyteorder("=")).tofile(m / name)
    m.unmount()
    with h5py.File(path) as file:
        for name, data in frames.items():
            np.testing.assert_array_equal(file[name], data.astype(dtype))
            ours, theirs = (file[each].id.get_storage_size() for each in (name, f"{name}-h5py"))
            assert ours <= 1.05 * theirs, name
