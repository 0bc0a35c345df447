"""VBZ, Blosc2, ZFP and LZO as their own writers store them, with no plugin loaded."""

import errno
import itertools
import struct
import zlib

import blosc2
import h5py
import hdf5plugin
import numpy as np
import pytest
import tables

from support import fails_with, peak_memory, vbz, xattr
from support.editing import pwrite, refused

LZO = 305
PLUGINS = {"HDF5_PLUGIN_PATH": hdf5plugin.PLUGIN_PATH}


def walk(shape, dtype, seed=0):
    """Values that change a little from one to the next."""
    steps = np.random.default_rng(seed).normal(0, 20, np.prod(shape))
    values = steps.cumsum().reshape(shape)
    return (
        values.astype(dtype) if np.dtype(dtype).kind == "f" else values.astype("i8").astype(dtype)
    )


def add_stored(file, name, like, number, parameters, stored):
    """A dataset of one chunk with these bytes."""
    storage = {"compression": number, "compression_opts": parameters, "allow_unknown_filter": True}
    dataset = file.create_dataset(name, like.shape, like.dtype, chunks=like.shape, **storage)
    dataset.id.write_direct_chunk((0,) * like.ndim, stored)
    return dataset


def assert_reads_as_in_h5py(mount, file):
    with file:
        path = file.filename
    m = mount(path, "byteorder=file")
    with h5py.File(path) as file:
        assert len(file)
        for name, dataset in file.items():
            assert (m / name).read_bytes() == dataset[...].tobytes(), name


def signal(size, seed):
    """A calm stretch, a constant one, and noise whose differences take every length."""
    random = np.random.default_rng(seed)
    noise = random.integers(0, 1 << 32, 1003) >> random.integers(0, 32, 1003)
    parts = [walk(1003, "i8", seed), np.full(1003, -1), noise]
    return np.concatenate(parts).astype(f"<i{size}")


VBZ_OPTIONS = [*itertools.product((0, 1), (1, 2, 4), (0, 1), (0, 1)), (0, 2, 1), (0, 2, 1, 9)]


def test_vbz_is_read_and_written_as_by_nanopores_plugin(file, mount, tmp_path):
    for options in VBZ_OPTIONS:
        vbz.create(file, str(options), signal(options[1], 0), 1003, options)
    m = mount(file, "rw")
    for options in VBZ_OPTIONS:
        assert (m / str(options)).read_bytes() == signal(options[1], 0).tobytes(), options
        pwrite(m / str(options), 0, signal(options[1], 1).tobytes())
    m.unmount()
    with h5py.File(tmp_path / "data.h5") as written:
        for options in VBZ_OPTIONS:
            assert vbz.read(written[str(options)]) == signal(options[1], 1).tobytes(), options


def test_vbz_without_packing_is_read_and_written(file, mount, tmp_path):
    values = signal(2, 0)
    for level in (0, 1):
        add_stored(file, f"level{level}", values, vbz.ID, (0, 0, 0, level), b"to be replaced")
    m = mount(file, "rw")
    for level in (0, 1):
        pwrite(m / f"level{level}", 0, values.tobytes())
    m.unmount()
    m = mount(tmp_path / "data.h5")
    with h5py.File(tmp_path / "data.h5") as written:
        for name, dataset in written.items():
            assert vbz.read(dataset) == (m / name).read_bytes() == values.tobytes()


def test_vbz_from_a_writer_that_takes_differences_in_32_bits(file, mount):
    """As the plugin does on processors other than x86."""
    values = np.array([-32768, 32767] * 32, "<i2")
    differences = np.diff(values.astype("i4"), prepend=0)
    codes = (differences << 1) ^ (differences >> 31)
    packed = b"\xaa" * 16 + b"".join(int(code).to_bytes(3, "little") for code in codes)
    add_stored(file, "x", values, vbz.ID, (0, 2, 1, 0), struct.pack("<I", 128) + packed)
    assert (mount(file) / "x").read_bytes() == values.tobytes()


@pytest.mark.parametrize("spec", ["vbz:1", "vbz:3:v1:nodelta"])
def test_new_datasets_can_have_vbz(mount, tmp_path, spec):
    m = mount(tmp_path / "new.h5", "create", f"filters={spec}")
    for dtype in ("i1", "i2", "u4", "f8"):
        np.save(m / f"{dtype}.npy", walk(5000, dtype))
        assert xattr(m / dtype, "h5fs.filters") == spec
    m.unmount()
    with h5py.File(tmp_path / "new.h5") as file:
        for dtype in ("i1", "i2", "u4", "f8"):
            assert vbz.read(file[dtype]) == walk(5000, dtype).tobytes()
        assert file["i2"].id.get_storage_size() < file["i2"].nbytes


@pytest.mark.parametrize("filters", range(4))
def test_blosc2_in_many_blocks_is_read_and_written(file, mount, tmp_path, filters):
    shapes = [(5003,), (67, 71), (9, 1, 23, 19), (2, 3, 2, 3, 2, 3, 2, 3, 2)]
    cases = list(itertools.product(shapes, ["u1", "<i2", ">f4", "<f8", "S3", "S24", "S300"]))
    for index, (shape, dtype) in enumerate(cases):
        options = (0, 2400, 0, 0, 5, filters, [0, 1, 2, 4, 5][index % 5])
        storage = {"compression": hdf5plugin.BLOSC2_ID, "compression_opts": options}
        file.create_dataset(f"d{index}", data=walk(shape, dtype), chunks=shape, **storage)
    m = mount(file, "rw", "byteorder=file")
    for index, (shape, dtype) in enumerate(cases):
        assert (m / f"d{index}").read_bytes() == walk(shape, dtype).tobytes(), (shape, dtype)
        pwrite(m / f"d{index}", 0, walk(shape, dtype, 1).tobytes())
    m.unmount()
    m = mount(tmp_path / "data.h5", "byteorder=file")
    with h5py.File(tmp_path / "data.h5") as written:
        for index, (shape, dtype) in enumerate(cases):
            theirs, ours = written[f"d{index}"][...].tobytes(), (m / f"d{index}").read_bytes()
            assert theirs == ours == walk(shape, dtype, 1).tobytes(), (shape, dtype)


@pytest.mark.parametrize("compressor", ["blosclz", "lz4", "lz4hc", "zlib", "zstd"])
def test_new_blosc2_datasets_are_as_small_as_the_plugins(mount, tmp_path, compressor):
    values = walk((300, 701), "<i4")
    m = mount(tmp_path / "new.h5", "create", f"filters=blosc2:{compressor}")
    np.save(m / "ours.npy", values)
    assert xattr(m / "ours", "h5fs.filters") == f"blosc2:{compressor}:5:shuffle"
    m.unmount()
    with h5py.File(tmp_path / "new.h5", "r+") as file:
        ours = file["ours"]
        np.testing.assert_array_equal(ours, values)
        storage = {"chunks": ours.chunks, **hdf5plugin.Blosc2(compressor)}
        theirs = file.create_dataset("theirs", data=values, **storage)
        file.flush()
        assert ours.id.get_storage_size() <= 1.1 * theirs.id.get_storage_size()
        parameters = [each.id.get_create_plist().get_filter(0)[2] for each in (ours, theirs)]
        assert parameters[0] == parameters[1]


@pytest.mark.parametrize("complib", ["blosc2", "blosc2:zstd"])
def test_pytables_slices_blosc2_that_h5fs_has_rewritten(mount, tmp_path, complib):
    """PyTables reads single blocks straight from the file, past its filter."""

    def contents(seed):
        rows = np.rec.fromarrays([walk(60_000, "<i4", seed), walk(60_000, "<f8", seed)])
        return {"rows": rows, "cube": walk((7, 201, 301), "<i4", seed)}

    path, old, new = tmp_path / "tables.h5", contents(0), contents(1)
    with tables.open_file(path, "w", filters=tables.Filters(5, complib)) as file:
        file.create_table("/", "rows", old["rows"], chunkshape=(50_000,))
        file.create_carray("/", "cube", obj=old["cube"], chunkshape=(5, 201, 200))
    m = mount(path, "rw")
    for name in old:
        assert (m / name).read_bytes() == old[name].tobytes()
        pwrite(m / name, 0, new[name].tobytes())
    m.unmount()
    with tables.open_file(path) as file:
        for part in (np.s_[:], np.s_[30_000:30_010], np.s_[21_000:55_000]):
            assert file.root.rows[part].tobytes() == new["rows"][part].tobytes()
        for part in (np.s_[:], np.s_[3:6, 100:150, 190:210], np.s_[6, 200]):
            np.testing.assert_array_equal(file.root.cube[part], new["cube"][part])


def add_frame(file, name, like, frame):
    add_stored(file, name, like, hdf5plugin.BLOSC2_ID, hdf5plugin.Blosc2().filter_options, frame)


def test_blosc2_frames_that_were_stored_directly(file, mount):
    shape, tiles = (21, 34), {"chunks": (10, 20), "blocks": (4, 7)}
    values = walk(shape, "<f4")
    shuffle, delta, bits = blosc2.Filter.SHUFFLE, blosc2.Filter.DELTA, blosc2.Filter.BITSHUFFLE
    pipelines = [[], [delta, shuffle], [shuffle, blosc2.Filter.BYTEDELTA], [shuffle, bits]]
    arrays = [
        blosc2.zeros(shape, "<f4", **tiles),
        blosc2.nans(shape, "<f4", **tiles),
        blosc2.nans(shape, "<f8", **tiles),
        blosc2.full(shape, 2.5, "<f8", **tiles),
        *(
            blosc2.asarray(
                values.round(-2),
                chunks=(20, 30),
                blocks=(8, 16),
                cparams={"filters": each, "filters_meta": [0] * len(each), "nthreads": 1},
            )
            for each in pipelines
        ),
        blosc2.asarray(
            values, cparams={"filters": [blosc2.Filter.TRUNC_PREC], "filters_meta": [5]}
        ),
    ]
    for index, array in enumerate(arrays):
        add_frame(file, f"d{index}", array[...], array.to_cframe())
    add_frame(file, "unwritten", values, blosc2.uninit(shape, "<f4", **tiles).to_cframe())
    m = mount(file)
    for index, array in enumerate(arrays):
        assert (m / f"d{index}").read_bytes() == array[...].tobytes(), index
    assert (m / "unwritten").read_bytes() == bytes(values.nbytes)


def test_a_blosc2_frame_with_a_rare_codec_is_left_to_the_plugin(file, mount, tmp_path):
    values = walk((32, 32), "<f4").round(-2)
    rare = {"codec": blosc2.Codec.NDLZ, "codec_meta": 4, "filters": [], "filters_meta": []}
    ones = np.ones((64, 64), "u1")
    ones[::5] = 2
    add_frame(file, "rare", ones, blosc2.asarray(ones, cparams=rare).to_cframe())
    add_frame(file, "common", values, blosc2.asarray(values).to_cframe())
    m = mount(file, "byteorder=file")
    assert (m / "common").read_bytes() == values.tobytes()
    with fails_with(errno.EIO):
        (m / "rare").read_bytes()
    assert "its compressor is none of" in m.log()
    assert "pip install hdf5plugin" in m.log()
    assert (mount(tmp_path / "data.h5", env=PLUGINS) / "rare").read_bytes() == ones.tobytes()


ZFP_MODES = [
    {},
    {"rate": 7.3},
    {"precision": 13},
    {"accuracy": 0.01},
    {"reversible": True},
    {"minbits": 20, "maxbits": 300, "maxprec": 24, "minexp": -8},
]
ZFP_CHUNKS = [(101,), (7, 13), (5, 6, 7), (3, 5, 2, 6), (1, 6, 1, 5, 3)]


def test_zfp_gives_the_bits_that_its_plugin_does(file, mount):
    for mode, chunks, dtype in itertools.product(ZFP_MODES, ZFP_CHUNKS, ["f4", "f8", "i4", "i8"]):
        values = walk([extent + 2 for extent in chunks], dtype)
        values[0] = 0
        storage = {"chunks": chunks, **hdf5plugin.Zfp(**mode)}
        file.create_dataset(f"{mode} {chunks} {dtype}", data=values, **storage)
    assert_reads_as_in_h5py(mount, file)


@pytest.mark.parametrize("dtype", ["f4", "i8"])
def test_zfp_from_a_big_endian_machine(mount, tmp_path, dtype):
    """Its stream is the same, but the parameters that hold the header have their bytes reversed."""
    path, values = tmp_path / "data.h5", walk((9, 10), dtype)
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("x", data=values, **hdf5plugin.Zfp(reversible=True))
        header = np.array(dataset.id.get_create_plist().get_filter(0)[2][1:], "<u4")
        _, stored = dataset.id.read_direct_chunk((0, 0))
        version = dataset.id.get_create_plist().get_filter(0)[2][0]
    # The plugin would rewrite the parameters, so the dataset is made under a number that it lacks.
    stand_in = 0x7EEE
    with h5py.File(path, "w") as file:
        parameters = (version, *header.byteswap().tolist())
        add_stored(file, "x", values.astype(f">{dtype}"), stand_in, parameters, stored)
    old, new = (struct.pack("<HH", number, 0) for number in (stand_in, hdf5plugin.ZFP_ID))
    assert path.read_bytes().count(old) == 1
    path.write_bytes(path.read_bytes().replace(old, new))
    assert (mount(path) / "x").read_bytes() == values.tobytes()


# LZO1X by hand: four literals, a match of 36 bytes at a distance of 4, and the end.
LZO_VALUES = np.frombuffer(b"abcd" * 10, "u1")
LZO_STREAM = b"\x15abcd" + b"\x20\x03\x0c\x00" + b"\x11\x00\x00"


def lzo_with_sum(order):
    return LZO_STREAM + struct.pack(f"{order}II", zlib.adler32(LZO_VALUES), len(LZO_VALUES))


def test_lzo_is_read_with_and_without_a_checksum(file, mount):
    forms = {"bare": LZO_STREAM, "little": lzo_with_sum("<"), "big": lzo_with_sum(">")}
    for name, stored in forms.items():
        add_stored(file, name, LZO_VALUES, LZO, (1, 23, 0), stored)
    add_stored(file, "wrong", LZO_VALUES, LZO, (1, 23, 0), lzo_with_sum("<").replace(b"a", b"A", 1))
    m = mount(file)
    for name in forms:
        assert (m / name).read_bytes() == LZO_VALUES.tobytes()
    with fails_with(errno.EIO):
        (m / "wrong").read_bytes()
    assert "lzo: the checksum does not match" in m.log()


def add_one_of_each(file):
    """Datasets of one chunk, and their values."""
    values = walk((20, 30), "<f4").round()
    file.create_dataset("zfp", data=values, chunks=(20, 30), **hdf5plugin.Zfp(reversible=True))
    for name, data in {"b2nd": values, "blosc2": values.ravel()}.items():
        file.create_dataset(name, data=data, chunks=data.shape, **hdf5plugin.Blosc2())
    vbz.create(file, "vbz", walk(600, "<i2"), 600, (0, 2, 1, 1))
    vbz.create(file, "nibbles", walk(600, "i1"), 600, (1, 1, 1, 0))
    add_stored(file, "lzo", LZO_VALUES, LZO, (1, 23, 0), LZO_STREAM)
    same = dict.fromkeys(["zfp", "b2nd", "blosc2"], values)
    return {**same, "vbz": walk(600, "<i2"), "nibbles": walk(600, "i1"), "lzo": LZO_VALUES}


def test_lossy_filters_and_lzo_are_not_written(file, mount, tmp_path):
    add_one_of_each(file)
    truncation = (0, 0, 0, 0, 5, hdf5plugin.Blosc2.TRUNC_PREC, 0)
    values = walk((20, 30), "<f4")
    frame = blosc2.asarray(values).to_cframe()
    add_stored(file, "truncated", values, hdf5plugin.BLOSC2_ID, truncation, frame)
    file.close()
    before = (tmp_path / "data.h5").read_bytes()
    m = mount(tmp_path / "data.h5", "rw")
    assert (m / "truncated").read_bytes() == values.tobytes()
    assert xattr(m / "truncated", "h5fs.filters") == "blosc2:blosclz:5:truncate"
    reasons = {"zfp": "zfp may be lossy", "truncated": "blosc2 may be lossy", "lzo": "only reads"}
    for name, reason in reasons.items():
        with refused(m, reason, errno.EPERM):
            pwrite(m / name, 0, bytes(4))
    m.unmount()
    assert (tmp_path / "data.h5").read_bytes() == before


def add_converting_view(file, name):
    """A virtual dataset of another type than its source, which only libhdf5 can read."""
    layout = h5py.VirtualLayout(file[name].shape, "<f8")
    layout[...] = h5py.VirtualSource(".", name, file[name].shape, file[name].dtype)
    file.create_virtual_dataset(f"{name}-view", layout)


def test_libhdf5_reads_virtual_datasets_through_them(file, mount):
    expected = add_one_of_each(file)
    for name in expected:
        add_converting_view(file, name)
    m = mount(file)
    for name, values in expected.items():
        assert (m / f"{name}-view").read_bytes() == values.astype("<f8").tobytes(), name


@pytest.mark.parametrize("spec", ["blosc2", "vbz"])
def test_variable_length_data_goes_through_them(file, mount, tmp_path, spec):
    number, parameters = {
        "blosc2": (hdf5plugin.BLOSC2_ID, (1, 0, 16, 1600, 5, 1, 1)),
        "vbz": (vbz.ID, (0, 4, 1, 1)),
    }[spec]
    storage = {"compression": number, "compression_opts": parameters, "allow_unknown_filter": True}
    file.create_dataset(
        "x", (200,), h5py.string_dtype(), chunks=(100,), maxshape=(None,), **storage
    )
    text = "".join(f"line {n}\n" for n in range(200))
    m = mount(file, "rw")
    (m / "x").write_text(text)
    m.unmount()
    with h5py.File(tmp_path / "data.h5") as written:
        mask, stored = written["x"].id.read_direct_chunk((0,))
        assert mask == 0
        assert len(stored) < 1600
        if spec == "blosc2":
            assert written["x"].asstr()[...].tolist() == text.splitlines()
        else:
            assert len(vbz.decode(parameters, stored)) == 1600
    assert (mount(tmp_path / "data.h5") / "x").read_text() == text


def damaged(stored, random):
    """Changes bytes near the start, where the lengths are, or anywhere."""
    data = bytearray(stored)
    at = random.integers(min(len(data), random.choice([8, 250, len(data)])))
    match random.integers(3):
        case 0:
            data[at] ^= 1 << random.integers(8)
        case 1:
            data[at : at + 4] = random.choice([b"\xff\xff\xff\x7f", b"\x7f\xff\xff\xff"])
        case _:
            data[at:] = random.bytes(len(data) - at)
    return bytes(data)


def test_a_zfp_stream_that_goes_on_after_its_last_block_is_eio(file, mount):
    for name, stored in {"padded": bytes(24), "garbage": b"zfp stream"}.items():
        dataset = file.create_dataset(name, (4,), "f4", chunks=(4,), **hdf5plugin.Zfp())
        dataset.id.write_direct_chunk((0,), stored)
    m = mount(file)
    assert (m / "padded").read_bytes() == bytes(16)
    with fails_with(errno.EIO):
        (m / "garbage").read_bytes()


def test_a_damaged_chunk_is_eio_or_has_its_full_length(file, mount):
    """None of these formats has a checksum, so changed values can go unnoticed. A cut cannot."""
    random, copies = np.random.default_rng(0), {}
    for name in add_one_of_each(file):
        source = file[name]
        corner = (0,) * source.ndim
        _, stored = source.id.read_direct_chunk(corner)
        cuts = [stored[:length] for length in (1, len(stored) // 2, len(stored) - 1)]
        for index, data in enumerate(cuts + [damaged(stored, random) for _ in range(40)]):
            file.copy(source, f"{name}{index}")
            file[f"{name}{index}"].id.write_direct_chunk(corner, data)
            copies[f"{name}{index}"] = None if data in cuts else source.nbytes
            if index % 4 == 0:
                add_converting_view(file, f"{name}{index}")
                copies[f"{name}{index}-view"] = None if data in cuts else 8 * source.size
    m = mount(file)
    for name, length in copies.items():
        try:
            assert len((m / name).read_bytes()) == length, name
        except OSError as error:
            assert error.errno == errno.EIO, name
    assert "internal error" not in m.log()
    assert "at fault" not in m.log()
    assert peak_memory(m.pid) < 300 << 20
