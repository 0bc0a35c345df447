"""`h5fs repack` keeps all that a file holds, and changes filters and chunks as asked."""

import ctypes
import struct
import sys
import zlib
from pathlib import Path

import h5py
import hdf5plugin
import netCDF4
import numpy as np
import pytest
import tables
from h5py import h5d, h5o, h5p, h5s, h5t

from file_facts import differences
from support import assert_refused, run

LIBRARY = ctypes.CDLL(h5p.__file__)
PLUGINS = {"HDF5_PLUGIN_PATH": hdf5plugin.PLUGIN_PATH}
VALUES = np.arange(24 * 20 * 18, dtype=">i4").reshape(24, 20, 18)


@pytest.fixture
def repack(h5fs):
    """`repack(file, *flags)` returns the path of a copy that `h5fs diff` and h5py find faithful."""

    def start(path, *flags, env=None, compare=True):
        if isinstance(path, h5py.File):
            with path:
                path = path.filename
        path = Path(path)
        copy = path.with_name(f"copy-{path.name}")
        done = h5fs("repack", "--replace", *flags, path, copy, env=env)
        assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
        if compare:
            done = h5fs("diff", path, copy, env=env)
            assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
        assert differences(path, copy, same_storage=not flags) == []
        return copy

    return start


def call(function, *arguments):
    """Calls libhdf5 where h5py has no way to. An h5py object stands for its identifier."""
    plain = [ctypes.c_int64(each.id) if hasattr(each, "id") else each for each in arguments]
    function = getattr(LIBRARY, function)
    assert function(*plain) >= 0


def everything(file):
    # Removed later, so that no object keeps its address.
    file["ballast"] = np.zeros(10_000)
    ordered = file.create_group("ordered", track_order=True)
    for name in "zebra", "apple", "größe", *(f"n{n}" for n in range(20, 0, -1)):
        ordered[name] = len(name)
        ordered.attrs[name] = name
    del ordered["n7"], ordered.attrs["n7"]
    ordered.attrs["large"] = np.arange(20_000)
    file["type"] = np.dtype([("a", "<i2"), ("b", h5py.string_dtype())])
    file["type"].attrs.create("own", (1, "x"), dtype=file["type"])
    for name in "first", "second":
        file.create_dataset(name, data=[(1, "one"), (2, "")], dtype=file["type"])
    file["nameless"] = np.dtype(">u2")
    file["nameless"].attrs["note"] = "kept"
    file.attrs.create("of_nameless", 3, dtype=file["nameless"])
    del file["nameless"]
    file["ordered/loop"] = file["/"]
    file["again"] = file["first"]
    file["soft"], file["broken"] = h5py.SoftLink("/first"), h5py.SoftLink("/nowhere")
    file["outside"] = h5py.ExternalLink("absent.h5", "/x")
    file["null"] = file.attrs["null"] = h5py.Empty("f4")
    file["no rows"] = np.zeros((0, 3))
    file["block"] = np.arange(400_001.0)
    file.create_dataset("unwritten", (1000,), "i2", fillvalue=7)
    file.create_dataset("grows", data=VALUES, chunks=(5, 7, 4), maxshape=(30, None, 18))
    file.create_dataset("packed", data=VALUES, shuffle=True, compression=4, fletcher32=True)
    file.create_dataset("sparse", (1000, 100), "f4", chunks=(10, 10), fillvalue=-1)[500, 50] = 1
    words = file.create_dataset("words", (100,), h5py.string_dtype(), chunks=(8,), compression=1)
    words[20:30] = "word"
    file.create_dataset("filled", (3,), h5py.string_dtype(), fillvalue="none")[1] = "one"
    compact = h5p.create(h5p.DATASET_CREATE)
    compact.set_layout(h5d.COMPACT)
    file.create_dataset("compact", data=np.arange(500), dcpl=compact)
    file.create_dataset("raw", data=np.arange(9), external=f"{file.filename}.raw")
    layout = h5py.VirtualLayout((2, 20, 18), ">i4")
    layout[0] = h5py.VirtualSource(".", "packed", VALUES.shape)[3]
    file.create_virtual_dataset("virtual", layout, fillvalue=-5)
    file["x"] = np.arange(24.0)
    file["x"].make_scale("x")
    file["grows"].dims[0].attach_scale(file["x"])
    call("H5Oset_comment", file["block"].id, b"a comment")
    del file["ballast"]


@pytest.mark.parametrize("flags", [(), ("--filters", "shuffle+gzip:1"), ("--filters", "none")])
@pytest.mark.parametrize("libver", ["earliest", "v108", "v110", "latest"])
def test_everything_is_kept(repack, tmp_path, libver, flags):
    path = tmp_path / "data.h5"
    with h5py.File(path, "w", libver=(libver, "latest"), userblock_size=1024) as file:
        everything(file)
    with path.open("r+b") as stream:
        stream.write(b"a user block")
    with h5py.File(repack(path, *flags)) as copy:
        assert list(copy["ordered"])[:3] == ["zebra", "apple", "größe"]
        assert copy["grows"].dims[0][0] == copy["x"]
        assert copy["sparse"].id.get_num_chunks() == 1
        assert copy["words"].id.get_num_chunks() == 2
        assert copy["words"].compression == (None if flags else "gzip")
        assert copy["filled"].fillvalue == b"none"
        assert h5o.get_info(copy["first"].id.get_type()).addr == h5o.get_info(copy["type"].id).addr
        named = copy.attrs.get_id("of_nameless").get_type()
        assert h5py.Datatype(named).attrs["note"] == "kept"
        assert copy["block"].compression == ("gzip" if "shuffle+gzip:1" in flags else None)


@pytest.mark.parametrize("libver", ["earliest", "v108"])
def test_an_old_file_gets_no_newer_headers_or_indexes(repack, tmp_path, libver):
    with h5py.File(tmp_path / "old.h5", "w", libver=(libver, "v108")) as file:
        file["group/data"] = VALUES
    with h5py.File(repack(tmp_path / "old.h5", "--filters", "gzip")) as copy:
        index = ctypes.c_int(-1)
        call("H5Dget_chunk_index_type", copy["group/data"].id, ctypes.byref(index))
        assert index.value == 0
        for name in "group", "group/data":
            assert h5o.get_info(copy[name].id).hdr.version == (1 if libver == "earliest" else 2)


def test_a_user_defined_link_keeps_its_bytes(repack, file):
    # An H5L_class_t of version 1 and kind 187. Nothing follows the link, so any function will do.
    traverse = ctypes.cast(LIBRARY.H5open, ctypes.c_void_p).value
    call("H5Lregister", struct.pack("iiPPPPPPP", 1, 187, 0, 0, 0, 0, traverse, 0, 0))
    default = ctypes.c_int64(0)
    call("H5Lcreate_ud", file.id, b"link", 187, b"its bytes", ctypes.c_size_t(9), default, default)
    call("H5Lunregister", 187)
    assert b"its bytes" in repack(file).read_bytes()


def test_space_comes_back(repack, file):
    file["gone"] = np.ones(1 << 18)
    file["kept"] = np.ones(100)
    del file["gone"]
    assert repack(file).stat().st_size < 10_000


def test_references_are_followed_wherever_they_lie(repack, file):
    file["ballast"] = np.zeros(10_000)
    target = file.create_dataset("z/target", data=VALUES)
    region = target.regionref[2:5, ::3, 1]
    record = np.dtype([("n", "u1"), ("to", h5py.ref_dtype), ("part", h5py.regionref_dtype)])
    file["records"] = file.attrs["records"] = np.array([(1, target.ref, region)], record)
    chunked = file.create_dataset("chunked", (50,), h5py.ref_dtype, chunks=(4,), compression=1)
    chunked[7] = file["z"].ref
    file.create_dataset("arrays", (1,), (h5py.ref_dtype, (2,)))[0] = [file.ref, target.ref]
    lists = file.create_dataset("lists", (2,), h5py.vlen_dtype(h5py.ref_dtype))
    lists[1] = np.array([target.ref, chunked.ref, file.ref], h5py.ref_dtype)
    del file["ballast"]
    with h5py.File(repack(file, "--chunks", "chunked=10")) as copy:
        for _, to, part in copy["records"][0], copy.attrs["records"][0]:
            assert np.array_equal(copy[to][part].ravel(), VALUES[2:5, ::3, 1].ravel())
        assert [copy[each].name for each in copy["chunked"] if each] == ["/z"]
        assert copy["chunked"].id.get_num_chunks() == 1
        assert [copy[each].name for each in copy["arrays"][0]] == ["/", "/z/target"]
        assert [copy[each].name for each in copy["lists"][1]] == ["/z/target", "/chunked", "/"]


def test_references_of_the_newer_kind_are_kept(repack, file, tmp_path):
    file["ballast"] = np.zeros(10_000)
    file["target"] = VALUES
    file["target"].attrs["unit"] = "m"
    region = file["target"].id.get_space()
    region.select_hyperslab((1, 2, 3), (2, 2, 2))
    references = [ctypes.create_string_buffer(64) for _ in range(5)]
    default = ctypes.c_int64(0)
    kind = ctypes.c_int64.in_dll(LIBRARY, "H5T_STD_REF_g")
    with h5py.File(tmp_path / "other.h5", "w") as other:
        call("H5Rcreate_object", file.id, b"target", default, references[0])
        call("H5Rcreate_region", file.id, b"target", region, default, references[1])
        call("H5Rcreate_attr", file.id, b"target", b"unit", default, references[2])
        call("H5Rcreate_object", other.id, b"/", default, references[3])
        space = h5s.create_simple((5,))
        call("H5Dcreate2", file.id, b"references", kind, space, default, default, default)
        values = b"".join(each.raw for each in references)
        dataset = h5o.open(file.id, b"references")
        call("H5Dwrite", dataset, kind, default, default, default, values)
        for each in references[:4]:
            call("H5Rdestroy", each)
    del file["ballast"]
    (tmp_path / "other.h5").unlink()
    assert b"other.h5" in repack(file).read_bytes()


def test_nameless_objects_are_dropped_only_on_request(h5fs, file, tmp_path):
    group, inner = file.create_group(None), file.create_dataset(None, data=VALUES, compression=1)
    for nameless in group, inner:
        call("H5Oincr_refcount", nameless.id)
    group["references"] = np.array([inner.ref, group.ref, file.ref], h5py.ref_dtype)
    file.attrs["hidden"] = group.ref
    file.close()
    paths = tmp_path / "data.h5", tmp_path / "copy.h5"
    done = h5fs("repack", *paths)
    assert done.returncode == 0 and "are kept: 2" in done.stderr
    with h5py.File(paths[1]) as copy:
        group = copy[copy.attrs["hidden"]]
        inner, *others = (copy[each] for each in group["references"])
        assert np.array_equal(inner, VALUES) and others == [group, copy["/"]]
    done = h5fs("repack", "--replace", "--null-dangling", *paths)
    assert done.returncode == 0 and "null in the copy: 1" in done.stderr
    with h5py.File(paths[1]) as copy:
        assert not copy.attrs["hidden"]


def test_a_scale_does_not_keep_a_removed_dataset(h5fs, file, tmp_path):
    file["gone"], file["x"] = np.ones(1 << 16), np.ones(4)
    file["x"].make_scale()
    file["gone"].dims[0].attach_scale(file["x"])
    file.flush()
    del file["gone"]
    file.close()
    assert h5fs("repack", tmp_path / "data.h5").returncode == 0
    assert (tmp_path / "data.h5").stat().st_size < 10_000


def test_a_fill_value_may_refer_to_an_object_that_comes_later(repack, file):
    file["z/empty"] = 0
    properties = h5p.create(h5p.DATASET_CREATE)
    address = ctypes.c_uint64(h5o.get_info(file["z/empty"].id).addr)
    call("H5Pset_fill_value", properties, h5t.STD_REF_OBJ, ctypes.byref(address))
    h5d.create(file.id, b"cell", h5t.STD_REF_OBJ, h5s.create_simple((2,)), properties)
    with h5py.File(repack(file)) as copy:
        assert copy[copy["cell"][1]].name == "/z/empty"
        assert h5o.get_info(copy["z/empty"].id).rc == 1


@pytest.mark.parametrize("env", [None, PLUGINS])
def test_chunks_of_any_filter_are_copied_as_stored(h5fs, repack, file, tmp_path, env):
    properties = h5p.create(h5p.DATASET_CREATE)
    properties.set_chunk((4,))
    properties.set_filter(45678, 1, (1, 2, 3))
    unknown = h5d.create(file.id, b"unknown", h5t.STD_U8LE, h5s.create_simple((12,)), properties)
    unknown.write_direct_chunk((0,), b"opaque")
    unknown.write_direct_chunk((8,), b"bare", filter_mask=1)
    floats = VALUES.astype("f4")
    file.create_dataset("sz", data=floats, **hdf5plugin.SZ3(absolute=0.5))
    file.create_dataset("zfp", data=floats, **hdf5plugin.Zfp(accuracy=0.5))
    file.create_dataset("bits", data=floats, **hdf5plugin.Bitshuffle())
    file.create_dataset("scaled", data=floats, scaleoffset=1)
    repack(file, env=env, compare=False)
    done = h5fs("repack", "--filters", "gzip", tmp_path / "data.h5", env=PLUGINS)
    assert_refused(done, "/unknown", "45678")


@pytest.mark.parametrize("time", [h5d.ALLOC_TIME_EARLY, h5d.ALLOC_TIME_LATE])
def test_chunks_that_were_allocated_at_once_keep_their_masks(repack, file, time):
    properties = h5p.create(h5p.DATASET_CREATE)
    properties.set_alloc_time(time)
    early = file.create_dataset("early", (8,), "<i2", chunks=(4,), shuffle=True, dcpl=properties)
    for stored in b"resized first", np.arange(4, dtype="<i2").tobytes():
        early.id.write_direct_chunk((4,), stored, filter_mask=1)
    with h5py.File(repack(file)) as copy:
        assert list(copy["early"][4:]) == [0, 1, 2, 3]


@pytest.mark.parametrize("flags", [(), ("--filters", "lzf"), ("--chunks", "edges=3,3,3")])
def test_edges_without_filters_are_understood(repack, file, flags):
    properties = h5p.create(h5p.DATASET_CREATE)
    properties.set_chunk((5, 7, 4))
    properties.set_deflate(1)
    call("H5Pset_chunk_opts", properties, 2)
    space = h5s.create_simple(VALUES.shape)
    h5py.Dataset(h5d.create(file.id, b"edges", h5t.STD_I32BE, space, properties))[...] = VALUES
    with h5py.File(repack(file, *flags)) as copy:
        assert np.array_equal(copy["edges"], VALUES)


def test_the_same_filters_do_not_encode_again(repack, file):
    data = file.create_dataset("data", (100,), "u1", chunks=(100,), compression=4)
    data.id.write_direct_chunk((0,), stored := zlib.compress(bytes(100), 0))
    with h5py.File(repack(file, "--filters", "gzip:4")) as copy:
        assert copy["data"].id.read_direct_chunk((0,)) == (0, stored)


@pytest.mark.parametrize(
    "storage",
    [
        {},
        {"compression": "lzf", "shuffle": True, "fletcher32": True},
        {"compression": "szip"},
        {"scaleoffset": 0, "compression": "gzip"},
        hdf5plugin.Blosc("zstd"),
        hdf5plugin.Blosc2(),
        hdf5plugin.Bitshuffle(),
    ],
)
def test_new_chunks_keep_the_filters(repack, file, storage):
    filters = list(file.create_dataset("data", data=VALUES.astype("i4"), **storage)._filters)
    with h5py.File(repack(file, "--chunks", "/data=24,3,16")) as copy:
        assert (copy["data"].chunks, list(copy["data"]._filters)) == ((24, 3, 16), filters)
        assert np.array_equal(copy["data"], VALUES)


def test_a_lossy_filter_is_not_applied_twice(h5fs, repack, file, tmp_path):
    file.create_dataset("data", data=np.sqrt(VALUES), **hdf5plugin.SZ3(absolute=0.5))
    file.close()
    path, flags = tmp_path / "data.h5", ("--chunks", "data=2,3,4")
    assert_refused(h5fs("repack", *flags, path, env=PLUGINS), "/data", "lossy", "--filters")
    repack(path, *flags, "--filters", "gzip", env=PLUGINS)


@pytest.mark.parametrize("cache", ["1M", "512M"])
def test_any_chunks_become_any_others(repack, tmp_path, cache):
    random = np.random.default_rng(0)
    flags, expected = ["-o", f"cache={cache},threads=3"], {}
    with h5py.File(tmp_path / "data.h5", "w", libver="v110") as file:
        for name in map(str, range(30)):
            shape = random.integers(1, 30, random.integers(1, 4))
            old, new = (tuple(map(int, random.integers(1, shape + 3))) for _ in range(2))
            # Wide elements, so that the small cache holds only a part of the dataset.
            storage = {"chunks": old, "maxshape": (*(shape[:-1] + 3), None), "fillvalue": b"fill"}
            data = file.create_dataset(name, shape, "S400", **storage)
            written = np.zeros(shape, bool)
            for _ in range(random.integers(0, 4)):
                part = tuple(slice(*sorted(random.integers(0, side + 1, 2))) for side in shape)
                part = part if random.random() < 0.7 else ...
                data[part] = random.integers(0, 10**6, written[part].shape).astype("S400")
                written[part] = True
            cells = {tuple(index) for index in np.argwhere(written) // old}
            covered = [
                index for index in np.ndindex(*shape) if tuple(index // np.array(old)) in cells
            ]
            expected[name] = (new, len({tuple(index // np.array(new)) for index in covered}))
            flags += ["--chunks", f"{name}={','.join(map(str, new))}"]
    with h5py.File(repack(tmp_path / "data.h5", *flags), "r+") as copy:
        for name, data in copy.items():
            assert (data.chunks, data.id.get_num_chunks()) == expected[name]
            data.resize(data.shape[-1] + 1, data.ndim - 1)
            assert np.all(data[..., -1] == b"fill")


def test_frames_become_time_series_within_the_cache(binary, file, tmp_path):
    frames = file.create_dataset(
        "frames", (384, 256, 256), "<u8", chunks=(1, 256, 256), compression="lzf"
    )
    for n in range(len(frames)):
        frames[n] = (np.arange(256)[:, None] << 16) + (np.arange(256) // 64 << 32) + n
    expected = frames[:, 37, 60:70]
    file.close()
    flags = ["-o", "cache=16M,threads=2", "--filters", "lz4", "--chunks", "frames=384,16,16"]
    # A child's peak includes its parent's memory before exec, so a small process starts it.
    measure = "import os, sys; pid = os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]); "
    measure += "print(os.wait4(pid, 0)[2].ru_maxrss)"
    peak = run(sys.executable, "-c", measure, binary, "repack", *flags, tmp_path / "data.h5")
    assert int(peak) << 10 < 96 << 20
    with h5py.File(tmp_path / "data.h5") as copy:
        assert copy["frames"].chunks == (384, 16, 16)
        assert np.array_equal(copy["frames"][:, 37, 60:70], expected)


def test_many_chunks_and_a_vast_empty_dataset(repack, file, tmp_path):
    file.create_dataset("many", data=np.arange(70_000), chunks=(1,))
    file.create_dataset("vast", (10**9, 10**9), "u1", chunks=(10, 10))[5, -1] = 1
    file.close()
    for flags in ("--filters", "none"), ("--chunks", "vast=4,25"):
        with h5py.File(repack(tmp_path / "data.h5", *flags, compare=False)) as copy:
            assert np.array_equal(copy["many"], np.arange(70_000))
            assert copy["vast"][5, -1] == 1 and copy["vast"].id.get_num_chunks() <= 3


def test_a_family_becomes_one_file(h5fs, tmp_path):
    with h5py.File(tmp_path / "part%d.h5", "w", driver="family", memb_size=50_000) as file:
        file["block"] = np.arange(20_000)
        file.create_dataset("chunks", data=VALUES, compression="gzip")
    first, copy = tmp_path / "part0.h5", tmp_path / "copy.h5"
    assert_refused(h5fs("repack", first), "several files")
    for flags in (), ("--filters", "lzf"):
        assert h5fs("repack", "--replace", *flags, first, copy).returncode == 0
        assert h5fs("diff", first, copy).returncode == 0


def test_netcdf_reads_and_extends_the_copy(repack, tmp_path):
    with netCDF4.Dataset(tmp_path / "data.nc", "w") as root:
        for name, size in ("time", None), ("y", 20), ("x", 18):
            root.createDimension(name, size)
        root.createVariable("x", "f4", "x")[:] = np.arange(18)
        root.createVariable("t", "i4", ("time", "y", "x"), fill_value=-1)[:] = VALUES
        root.createGroup("inner").createVariable("a", str, "y")[3] = "text"
    copy = repack(tmp_path / "data.nc", "--filters", "shuffle+gzip:2", "--chunks", "t=100,2,2")
    with netCDF4.Dataset(copy, "a") as root:
        assert list(root.variables) == ["x", "t"]
        assert (root["t"].chunking(), root["t"].filters()["complevel"]) == ([100, 2, 2], 2)
        root["t"][25] = 1
        assert np.array_equal(root["t"][:24], VALUES) and root["t"][24].mask.all()
        assert (root["inner/a"].dimensions, root["inner/a"][3]) == (("y",), "text")


def test_pytables_sees_the_new_filters_and_uses_its_index(h5fs, repack, tmp_path):
    path = tmp_path / "data.h5"
    rows = np.rec.fromarrays([np.arange(20_000) % 977, np.arange(20_000)], names="key,n")
    with tables.open_file(path, "w", filters=tables.Filters(1, "zlib")) as file:
        file.create_table("/", "table", rows).cols.key.create_index()
        file.create_array("/", "array", VALUES)
    for chunks in "table=300", "_i_table/key/sorted=1,5":
        assert_refused(h5fs("repack", "--chunks", chunks, path), "PyTables index")
    with tables.open_file(repack(path, "--filters", "blosc:lz4:7"), "a") as copy:
        table = copy.root.table
        assert (table.filters.complib, table.filters.complevel) == ("blosc:lz4", 7)
        assert table.will_query_use_indexing("key == 5")
        assert list(table.read_where("key == 5")["n"]) == list(range(5, 20_000, 977))
        assert np.array_equal(copy.root.array, VALUES)
        assert copy.filters.complib == "zlib"
