"""`.zarr/`: a group as a Zarr 3 store, judged by zarr-python and xarray."""

import errno
import json
import os
import zlib

import h5netcdf
import h5py
import hdf5plugin
import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_array_equal

from support import assert_refused, fails_with, run, wait_until
from support.arrays import call_libhdf5, creation_list, ramp, store_bytes

pytestmark = [
    pytest.mark.filterwarnings("ignore:Numcodecs codecs are not in the Zarr version 3"),
    pytest.mark.filterwarnings("ignore:The data type .* does not have a Zarr V3 specification"),
]

GZIP = {"compression": "gzip"}


def store(mounted, group=""):
    return zarr.open_consolidated(mounted / group / ".zarr", mode="r")


def metadata(array):
    return json.loads((array / "zarr.json").read_text())


def chunk_files(array):
    files = (path for path in (array / "c").rglob("*") if path.is_file())
    return sorted(str(path.relative_to(array / "c")) for path in files)


def test_chunks_with_zarrs_codecs_are_the_stored_bytes_and_a_copy_decodes_none(
    mount, file, tmp_path
):
    values = ramp(10, 700) % 50
    kinds = {
        "plain": {},
        "gzip": GZIP,
        "shuffled": {"shuffle": True, "fletcher32": True, **GZIP},
        "big-endian": {"dtype": ">f8", "shuffle": True, **GZIP},
        "zstd": hdf5plugin.Zstd(),
        "bzip2": hdf5plugin.BZip2(),
        "blosc": hdf5plugin.Blosc("zstd", shuffle=hdf5plugin.Blosc.BITSHUFFLE),
    }
    stored = {}
    for name, options in kinds.items():
        dataset = file.create_dataset(name, data=values, chunks=(4, 400), **options)
        stored[name] = dataset.id.read_direct_chunk((8, 400))[1]
    mounted = mount(file)
    run("cp", "-r", mounted / ".zarr", tmp_path / "out.zarr")
    assert mounted.stats()["chunks_decoded"] == 0
    copy = zarr.open_consolidated(tmp_path / "out.zarr", mode="r")
    for name in kinds:
        assert (tmp_path / "out.zarr" / name / "c/2/1").read_bytes() == stored[name], name
        assert_array_equal(copy[name][...], values, name)
    codecs = [codec["name"] for codec in metadata(mounted / ".zarr/shuffled")["codecs"]]
    assert codecs == ["bytes", "numcodecs.shuffle", "numcodecs.zlib", "numcodecs.fletcher32"]


def test_other_filters_and_layouts_are_encoded_on_demand(mount, file, tmp_path):
    values = ramp(10, 70, dtype=">i4")
    kinds = {
        "lzf": {"compression": "lzf"},
        "scaled": {"scaleoffset": 0},
        "lz4": hdf5plugin.LZ4(),
        "bitshuffle": hdf5plugin.Bitshuffle(),
        "snappy": hdf5plugin.Blosc("snappy"),
    }
    for name, options in kinds.items():
        file.create_dataset(name, data=values, chunks=(4, 40), **options)
    file["contiguous"] = values
    file.create_dataset("external", data=values, external=str(tmp_path / "values.bin"))
    layout = h5py.VirtualLayout((12, 70), ">i4")
    layout[:10] = h5py.VirtualSource(file["lzf"])
    file.create_virtual_dataset("virtual", layout, fillvalue=-1)
    mounted = mount(file)
    opened = store(mounted)
    for name in [*kinds, "contiguous", "external"]:
        assert_array_equal(opened[name][...], values, name)
    assert_array_equal(opened["virtual"][...], np.vstack([values, np.full((2, 70), -1)]))
    assert (mounted / ".zarr/lzf/c/2/1").stat().st_size == 4 * 40 * 4


def test_contiguous_data_is_cut_into_even_pieces(mount, file):
    file["x"] = values = ramp(1101, 1000)
    array = store(mount(file))["x"]
    assert array.chunks == (551, 1000)
    assert_array_equal(array[...], values)


def test_a_chunk_that_skips_a_filter_is_encoded_again(mount, file):
    values = ramp(10, dtype=">i4")
    masked = file.create_dataset("masked", (10,), ">i4", chunks=(4,), shuffle=True, **GZIP)
    masked[4:] = values[4:]
    masked.id.write_direct_chunk((0,), zlib.compress(values[:4].tobytes()), filter_mask=1)
    plist = creation_list((4,))
    plist.set_deflate(4)
    call_libhdf5("H5Pset_chunk_opts", plist, 2)  # Chunks at the edge are not filtered.
    file.create_dataset("edges", data=values, dcpl=plist)
    mounted = mount(file)
    for name, key in [("masked", "c/0"), ("edges", "c/2")]:
        assert_array_equal(store(mounted)[name][...], values)
        chunk = mounted / ".zarr" / name / key
        assert chunk.stat().st_size == len(chunk.read_bytes())


def test_an_unwritten_chunk_is_absent_however_large_the_array(mount, file):
    for name, options in {"gzip": GZIP, "lzf": {"compression": "lzf"}}.items():
        sparse = file.create_dataset(
            name, (10**7, 10**7), "<i2", chunks=(2, 2), fillvalue=-7, **options
        )
        sparse[5, 9_000_001] = sparse[9_999_999, 0] = sparse[5, 3] = 1
    across = file.create_dataset("across", (4, 6), "i1", chunks=(2, 2), maxshape=(4, None))
    across[3, 2] = 1
    file.create_dataset("strings", (9,), h5py.string_dtype(), chunks=(3,))[4] = "x"
    file.create_dataset("never", (10**6, 10**6), "<f4", fillvalue=np.nan)
    mounted = mount(file)
    opened = store(mounted)
    for name in ["gzip", "lzf"]:
        assert chunk_files(mounted / ".zarr" / name) == ["2/1", "2/4500000", "4999999/0"]
        assert_array_equal(opened[name][5, :5], [-7, -7, -7, 1, -7])
    assert chunk_files(mounted / ".zarr/across") == ["1/1"]
    assert chunk_files(mounted / ".zarr/strings") == ["1"]
    assert os.listdir(mounted / ".zarr/never") == ["zarr.json"]
    assert np.isnan(opened["never"][5, 5])
    for name in ["0/0", "2/01", "2/+1", "2/5000000", "5000000", "2/x", "2/" + "9" * 30]:
        assert not (mounted / ".zarr/gzip/c" / name).exists(), name


RECORD = np.dtype([("n", "<i2"), ("text", "S3"), ("inner", [("x", "<f8"), ("ok", "?")])])
RECORDS = np.array([(n, b"ab", (n / 2, n % 2)) for n in range(5)], RECORD)
TYPED = {
    "bool": np.array([True, False, True, True, False]),
    "half": ramp(5, dtype=">f2"),
    "largest": np.full(5, 2**64 - 1, ">u8"),
    "complex": (ramp(5) * (1 + 2j)).astype(">c16"),
    "bytes": np.array([b"", b"a", b"a\0b", b"\xff", b"abcd"]),
    "opaque": np.frombuffer(bytes(range(15)), "V3"),
    "records": RECORDS,
    "big-endian records": RECORDS.astype(RECORD.newbyteorder(">")),
    "records with gaps": RECORDS.astype(np.dtype(RECORD.descr, align=True)),
}


@pytest.mark.parametrize("storage", [{}, {"chunks": (2,), **GZIP}], ids=["contiguous", "chunked"])
def test_every_type_that_zarr_has_keeps_its_values(mount, file, storage):
    for name, values in TYPED.items():
        file.create_dataset(name, data=values, **storage)
    strings = ["", "größe", "a\nb", "x" * 999, "€"]
    file.create_dataset("strings", data=strings, dtype=h5py.string_dtype(), **storage)
    colours = h5py.enum_dtype({"red": -1, "green": 300}, ">i2")
    file.create_dataset("enum", data=[-1, 300, -1], dtype=colours, **storage)
    times = np.array([0, "NaT", 86400], "M8[10s]")
    file.create_dataset("times", data=times.astype(h5py.opaque_dtype(times.dtype)), **storage)
    file.create_dataset("vectors", (5,), np.dtype((">i4", (2, 3))), **storage)[...] = ramp(5, 2, 3)
    opened = store(mount(file))
    for name, values in TYPED.items():
        assert opened[name][...].tolist() == values.tolist(), name
        assert opened[name].dtype.kind == values.dtype.kind
    assert opened["strings"][...].tolist() == strings
    assert opened["enum"][...].tolist() == [-1, 300, -1]
    names, numbers = (opened["enum"].attrs[f"h5fs_enum_{word}"] for word in ["names", "values"])
    assert dict(zip(names, numbers, strict=True)) == {"red": -1, "green": 300}
    assert_array_equal(opened["times"][...], times, strict=True)
    assert_array_equal(opened["vectors"][...], ramp(5, 2, 3))


def test_fill_values_of_every_kind_stand_for_what_is_unwritten(mount, file):
    fills = {name: values[3] for name, values in TYPED.items() if name != "opaque"}
    fills |= {"infinite": np.float32("-inf"), "tenth": np.float32(0.1)}
    for name, fill in fills.items():
        file.create_dataset(name, (3,), fill.dtype, chunks=(2,), fillvalue=fill)
    file.create_dataset("string", (3,), h5py.string_dtype(), chunks=(2,), fillvalue="n/a")
    opened = store(mount(file))
    for name, fill in fills.items():
        assert opened[name][...].tolist() == [fill.tolist()] * 3, name
    assert opened["string"][...].tolist() == ["n/a"] * 3


def test_what_pads_a_string_is_not_taken_for_text(mount, file):
    for name, padding in {"spaces": h5py.h5t.STR_SPACEPAD, "ends": h5py.h5t.STR_NULLTERM}.items():
        datatype = h5py.h5t.C_S1.copy()
        datatype.set_size(4)
        datatype.set_strpad(padding)
        stored = b"ab  " if name == "spaces" else b"ab\0x"
        store_bytes(file, name, datatype, stored)
        space = h5py.h5s.create_simple((1,))
        chunked = h5py.h5d.create(
            file.id, f"chunked {name}".encode(), datatype, space, creation_list((1,))
        )
        chunked.write_direct_chunk((0,), stored)
    file.create_dataset("latin", data=[b"caf\xe9"], dtype=h5py.string_dtype("ascii"))
    mounted = mount(file)
    arrays = {name: array[...].tolist() for name, array in store(mounted).arrays()}
    assert arrays.pop("latin") == [b"caf\xe9"]
    assert list(arrays.values()) == [[b"ab"]] * 4


def test_too_many_strings_to_examine_fail_where_they_are_not_utf8(mount, file):
    words = [b"tea"] * 5000 + [b"caf\xe9"]
    file.create_dataset("x", data=words, dtype=h5py.string_dtype("ascii"), chunks=(1000,))
    array = store(mount(file))["x"]
    assert array[:2].tolist() == ["tea"] * 2
    with fails_with(errno.EIO):
        array[-1]


def test_scalars_and_empty_arrays(mount, file):
    file["number"], file["text"], file["none"] = 2.5, "hello", np.zeros((3, 0))
    file.create_dataset("not yet", (0, 4), "<i4", maxshape=(None, 4), **GZIP)
    mounted = mount(file)
    opened = xr.open_zarr(mounted / ".zarr", chunks=None)
    assert (opened["number"].item(), opened["text"].item()) == (2.5, "hello")
    assert (opened["none"].values.shape, opened["not yet"].values.shape) == ((3, 0), (0, 4))
    assert (mounted / ".zarr/number/c").read_bytes() == np.float64(2.5).tobytes()


def test_types_that_zarr_lacks_are_held_as_json_or_as_fields(mount, file, tmp_path):
    file["kept"] = 1
    file["null"] = h5py.Empty("<f4")
    file["long"] = np.array([0.5, 2], np.longdouble)
    file["reference"] = file.attrs["pointer"] = file["kept"].ref
    file.create_dataset("unwritten", (2,), h5py.ref_dtype, chunks=(1,))
    file.create_dataset("ragged", (3,), h5py.vlen_dtype("<i4"), chunks=(2,))[0] = [1, 2]
    file["worded"] = np.array([("a", 1)], [("word", h5py.string_dtype()), ("n", "i1")])
    nested = np.array([(1, [[2, 3]]), (4, [[5, 6]])], [("t", "<f8"), ("m", "<f4", (1, 2))])
    file.create_dataset("nested", data=nested, **GZIP)
    file["dangling"], file["loop"] = h5py.SoftLink("/nowhere"), h5py.SoftLink("/loop")
    file["cycle"] = file["/"]
    file["type"] = np.dtype("<i4")
    run("cp", "-r", mount(file) / ".zarr", tmp_path / "out.zarr")
    copy = zarr.open_consolidated(tmp_path / "out.zarr", mode="r")
    assert {
        name: [json.loads(text) for text in np.ravel(array[...])]
        for name, array in copy.arrays()
        if array.attrs.get("h5fs_encoding") == "json"
    } == {
        **{"long": [0.5, 2], "reference": ["/kept"], "unwritten": [None, None]},
        **{"ragged": [[1, 2], [], []], "worded": [{"word": "a", "n": 1}]},
    }
    assert copy["nested"].dtype.names == ("t", "m[0][0]", "m[0][1]")
    assert copy["nested"][...].tolist() == [(1, 2, 3), (4, 5, 6)]
    assert (copy["null"].shape, copy.attrs["pointer"]) == ((0,), "/kept")
    links = ["cycle -> .", "dangling -> /nowhere", "loop -> /loop"]
    assert sorted(copy.attrs["h5fs_links"]) == links


def test_links_are_followed_and_any_group_is_a_store(mount, file, sample, tmp_path):
    file["a/b/x"] = ramp(3)
    file.create_group("a/empty")
    file["a/b/up"] = h5py.SoftLink("/a")
    file["hard"], file["soft"] = file["a/b"], h5py.SoftLink("/a/b/x")
    file["outside"] = h5py.ExternalLink(sample.name, "/group")
    mounted = mount(file)
    names = {name for name, _ in store(mounted).members(max_depth=None)}
    assert names == {
        *("a", "a/b", "a/b/x", "a/empty", "soft", "outside", "outside/numbers"),
        *("hard", "hard/x", "hard/up", "hard/up/empty"),
    }
    unconsolidated = zarr.open_group(mounted / ".zarr", mode="r", use_consolidated=False)
    assert {name for name, _ in unconsolidated.members(max_depth=None)} == names
    assert_array_equal(store(mounted)["outside/numbers"][...], range(10))
    assert_array_equal(store(mounted, "a")["b/x"][...], ramp(3))
    assert ".zarr" not in os.listdir(mounted)
    whole = mount(tmp_path)
    assert_array_equal(store(whole, "data.h5")["soft"][...], ramp(3))
    assert not (whole / ".zarr").exists()


def test_links_that_multiply_names_cost_only_the_consolidated_metadata(mount, file):
    group = file
    for _ in range(40):
        group["again"] = group = group.create_group("next")
    mounted = mount(file)
    assert "consolidated_metadata" not in metadata(mounted / ".zarr")
    assert "links repeat more than" in mounted.log()


def test_names_that_zarr_cannot_hold_get_stand_ins(mount, file):
    odd = ["zarr.json", "..", "back\\slash", "€" * 100, b"caf\xe9"]
    plain = ["c", "__x", ".zarray", 'a "b"\n', "x.npy", "..."]
    for number, name in enumerate(odd + plain):
        file[name] = number
    arrays = {array[()].item(): name for name, array in store(mount(file)).arrays()}
    assert [arrays[number] for number in range(len(odd), len(arrays))] == plain
    assert arrays[0] == f"zarr.json~{zlib.crc32(b'zarr.json'):08x}"
    assert arrays[2].startswith("back_slash~")
    assert len(arrays) == len(odd + plain)


def test_attributes_are_json_as_zarr_python_writes_it(mount, file):
    file.attrs.update(nan=np.nan, range=[-np.inf, 2.0], tenth=np.float32(0.1), one=[7], flag=True)
    file.attrs.update(words=["a", 'b"'], matrix=ramp(2, 2), largest=np.uint64(2**64 - 1))
    file.attrs.update(no_text=h5py.Empty("S1"), nothing=h5py.Empty("<f4"), CLASS="kept")
    file.attrs.create("colour", 3, dtype=h5py.enum_dtype({"red": 3}))
    found = dict(store(mount(file)).attrs)
    assert np.isnan(found.pop("nan"))
    assert found == {
        **{"range": [-np.inf, 2.0], "tenth": float(np.float32(0.1)), "one": 7, "flag": True},
        **{"words": ["a", 'b"'], "matrix": [[1, 2], [3, 4]], "largest": 2**64 - 1},
        **{"no_text": "", "nothing": [], "CLASS": "kept", "colour": 3},
    }


def write_netcdf(path):
    with netCDF4.Dataset(path, "w") as file:
        file.title, file.empty = "Größe", ""
        for name, length in {"time": None, "lat": 3, "station": 2, "letter": 4, "x": 2}.items():
            file.createDimension(name, length)
        time = file.createVariable("time", "i4", "time")
        time.units, time[:] = "days since 2020-01-01", range(7)
        file.createVariable("lat", "f4", "lat", fill_value=np.nan)[:] = [10, 20, 30]
        packed = file.createVariable(
            "packed", "i2", ("time", "lat"), zlib=True, chunksizes=(2, 3), fill_value=-9
        )
        packed.scale_factor, packed.add_offset = 0.25, 100.0
        packed[:7] = np.ma.masked_equal(ramp(7, 3), 4) + 100
        for name, fill in {"short": 1e20, "unfilled": False, "default": None}.items():
            file.createVariable(name, "f4", "time", zlib=True, chunksizes=(2,), fill_value=fill)
            file[name][:3] = [1, 2, 3]
        file.createVariable("checked", "f8", "lat", zlib=True, fletcher32=True)[:] = [1, 2, 3]
        file.createVariable("summed", "f4", "lat", zlib=True, fletcher32=True)[:] = [1, 2, 3]
        names = file.createVariable("name", "S1", ("station", "letter"))
        names[:] = np.array([list("Bern"), list("Oslo")], "S1")
        file.createVariable("note", str, "time")[1] = "short"
        file.createVariable("remark", str, "station")[0] = "fine"
        # It has a dimension's name and is not its coordinate.
        file.createVariable("x", "i1", "lat")[:] = [4, 5, 6]
        file.createVariable("height", "f8")[...] = 2.0
        packed.coordinates = "height"
        inner = file.createGroup("inner")
        inner.createVariable("wind", "f4", ("time", "station"))[:2] = [[1, 2], [3, 4]]


@pytest.mark.parametrize("decode_cf", [True, False])
def test_xarray_sees_what_it_sees_in_the_netcdf_file(mount, tmp_path, decode_cf):
    write_netcdf(tmp_path / "data.nc")
    mounted = mount(tmp_path / "data.nc")
    for group in [None, "inner"]:
        options = {"group": group, "decode_cf": decode_cf}
        expected = xr.load_dataset(tmp_path / "data.nc", engine="netcdf4", **options)
        found = xr.open_zarr(mounted / ".zarr", consolidated=True, chunks=None, **options).load()
        xr.testing.assert_identical(found, expected)
    assert chunk_files(mounted / ".zarr/short") == ["0", "1"]
    assert mounted.log() == ""


def test_a_variable_may_be_short_along_its_last_axis(mount, tmp_path):
    """netCDF-C misplaces such values when it reads them all, so it is no judge here."""
    with netCDF4.Dataset(tmp_path / "data.nc", "w") as file:
        file.createDimension("x", 3)
        file.createDimension("time", None)
        file.createVariable("time", "i4", "time")[:] = range(7)
        late = file.createVariable("late", "i2", ("x", "time"), chunksizes=(2, 2), fill_value=0)
        late[:, :3] = ramp(3, 3)
    mounted = mount(tmp_path / "data.nc")
    assert_array_equal(store(mounted)["late"][...], np.pad(ramp(3, 3), [(0, 0), (0, 4)]))
    assert chunk_files(mounted / ".zarr/late") == ["0/0", "0/1", "1/0", "1/1"]


def test_a_short_variable_is_padded_as_netcdf_pads_it_where_hdf5s_fill_differs(mount, tmp_path):
    with h5netcdf.File(tmp_path / "data.nc", "w") as file:
        file.dimensions = {"time": None}
        file.resize_dimension("time", 9)
        for name in ["long", "short"]:
            file.create_variable(name, ("time",), "i4", chunks=(2,))[2:] = 1
    with h5py.File(tmp_path / "data.nc", "r+") as file:
        file["short"].resize((5,))
    found = store(mount(tmp_path / "data.nc"))["short"][...]
    assert found.tolist() == [0, 0, 1, 1, 1] + [netCDF4.default_fillvals["i4"]] * 4


def test_a_fill_value_that_xarray_cannot_decode_does_not_keep_it_out(mount, file):
    cases = {
        "complex": ([1j, 2], 1j),
        "whole": ([1, 2], 1.0),
        "widened": ([1.0, 2], 1),
        "strings": (["?", "b"], "?"),
        "bytes": (np.array([b"?", b"b"]), np.bytes_("?")),
        "word": ([1.0, 2], "none"),
        "nan": ([1, 2], np.nan),
    }
    for name, (values, fill) in cases.items():
        file[name] = values
        file[name].attrs["_FillValue"] = fill
    mounted = mount(file)
    opened = xr.open_zarr(mounted / ".zarr", chunks=None)
    masked = {name for name in cases if opened[name].isnull().values.tolist() == [True, False]}
    assert masked == {"complex", "whole", "widened", "strings"}
    for name in set(cases) - masked:
        assert "h5fs_FillValue" in opened[name].attrs


def test_axes_without_names_or_with_clashing_ones_open_in_xarray(mount, file):
    file["a"], file["b"], file["c"], file["inner/d"] = ramp(3, 3), ramp(4, 3), ramp(5), ramp(6)
    file["x"] = ramp(2)
    file["x"].make_scale()
    file["c"].dims[0].attach_scale(file["x"])
    file["b"].dims[0].label = "row"
    file["a"].dims[0].label = file["scalar"] = "scalar"
    mounted = mount(file)
    tree = xr.open_datatree(mounted / ".zarr", engine="zarr")
    assert [tree[name].dims for name in ["a", "b", "c", "x", "inner/d"]] == [
        ("phony_dim_0", "phony_dim_1"),
        ("row", "phony_dim_0"),
        ("phony_dim_2",),
        ("x",),
        ("phony_dim_3",),
    ]
    assert "/c: its axis x is renamed" in mounted.log()


def test_a_user_block_and_a_family_of_files_keep_their_chunks(mount, tmp_path):
    kinds = {
        "block.h5": {"userblock_size": 512},
        "part%d.h5": {"driver": "family", "memb_size": 2048},
    }
    for name, options in kinds.items():
        with h5py.File(tmp_path / name, "w", **options) as file:
            file.create_dataset("x", (4000,), "<i4", chunks=(1000,), **GZIP)[:3000] = ramp(3000)
            file["y"] = ramp(5)
        mounted = mount(tmp_path / name.replace("%d", "0"))
        assert_array_equal(store(mounted)["x"][...], np.pad(ramp(3000), (0, 1000)))
        assert_array_equal(store(mounted)["y"][...], ramp(5))
        assert chunk_files(mounted / ".zarr/x") == ["0", "1", "2"]


def test_a_chunk_that_cannot_be_read_is_an_error_and_not_fill(mount, file):
    layout = h5py.VirtualLayout((4,), "<i4")
    layout[:] = h5py.VirtualSource("absent.h5", "x", (4,))
    file.create_virtual_dataset("virtual", layout)
    unknown = file.create_dataset(
        "unknown", (4,), "<i4", compression=499, allow_unknown_filter=True
    )
    unknown.id.write_direct_chunk((0,), bytes(16))
    opened = store(mount(file))
    for name in ["virtual", "unknown"]:
        with fails_with(errno.EIO):
            opened[name][...]


def test_damage_fails_a_copy_and_spares_the_other_arrays(mount, file, tmp_path):
    file["good"], file["bad"] = ramp(3), ramp(3)
    header = h5py.h5o.get_info(file["bad"].id).addr
    file.close()
    with (tmp_path / "data.h5").open("r+b") as stream:
        stream.seek(header)
        stream.write(b"\xff" * 16)
    mounted = mount(tmp_path / "data.h5")
    assert_array_equal(store(mounted)["good"][...], ramp(3))
    assert "bad" in os.listdir(mounted / ".zarr")
    with fails_with(errno.EIO):
        os.listdir(mounted / ".zarr/bad")
    opened = xr.open_zarr(mounted / ".zarr", chunks=None)
    assert_array_equal(opened["good"], ramp(3))
    assert "h5fs_error" in opened["bad"].attrs
    with fails_with(errno.EIO):
        opened["bad"].load()


def test_no_reader_takes_the_gaps_of_a_failed_copy_for_fill(h5fs, file, tmp_path):
    file["good"], file["far"] = ramp(3), h5py.ExternalLink("absent.h5", "/x")
    bad = file.create_dataset("bad", data=ramp(4), chunks=(2,), compression="lzf")
    bad.id.write_direct_chunk((2,), b"\xff" * 9)
    file.close()
    done = h5fs("cp", "-r", tmp_path / "data.h5/.zarr", tmp_path / "out.zarr")
    assert done.returncode == 1
    assert "bad/c/1" in done.stderr and "absent.h5" in done.stderr
    copy = zarr.open_consolidated(tmp_path / "out.zarr", mode="r")
    assert (copy["good"][...].tolist(), copy["bad"][:2].tolist()) == ([1, 2, 3], [1, 2])
    for name in ["far", "bad"]:
        with fails_with(errno.ELOOP):
            copy[name][...]


def test_a_store_is_not_copied_over_another(h5fs, sample, tmp_path):
    words = ["cp", "-r", f"{sample}/.zarr/.", tmp_path / "out.zarr"]
    (tmp_path / "out.zarr").mkdir()
    assert h5fs(*words).returncode == 0
    assert sorted(os.listdir(tmp_path / "out.zarr")) == ["greeting", "group", "zarr.json"]
    assert_refused(h5fs(*words), "holds a Zarr store")


def test_the_store_follows_edits_and_takes_none(mount, file):
    file.create_dataset("x", (8,), "<i4", chunks=(2,), **GZIP)[:2] = 5
    file["group/y"] = 1
    mounted = mount(file, "rw")
    assert store(mounted)["x"][...].tolist() == [5, 5, 0, 0, 0, 0, 0, 0]
    with (mounted / "x").open("r+b", buffering=0) as stream:
        os.pwrite(stream.fileno(), ramp(4).tobytes(), 4)
        assert store(mounted)["x"][...].tolist() == [5, 1, 2, 3, 4, 0, 0, 0]
        os.fsync(stream.fileno())
    assert store(mounted)["x"][...].tolist() == [5, 1, 2, 3, 4, 0, 0, 0]
    assert chunk_files(mounted / ".zarr/x") == ["0", "1", "2"]
    os.setxattr(mounted / "group/y", "user.units", b"m")
    assert store(mounted)["group/y"].attrs["units"] == "m"
    for change in [
        lambda: (mounted / ".zarr/x/c/0").write_bytes(b"0"),
        lambda: (mounted / ".zarr/x/c/0").unlink(),
        lambda: (mounted / ".zarr/group/new").write_text("new"),
        lambda: os.setxattr(mounted / ".zarr", "user.units", b"m"),
    ]:
        with fails_with(errno.EPERM, errno.EROFS, errno.EACCES):
            change()
    # To `mkdir`, the name `.zarr` is free.
    with fails_with(errno.EPERM, errno.ENOENT):
        (mounted / ".zarr/new").mkdir()


def test_a_real_object_of_that_name_wins_and_can_be_made(mount, file, tmp_path):
    file["has/.zarr"] = "real"
    file.create_group("lacks")
    (tmp_path / "tree/.zarr").mkdir(parents=True)
    (tmp_path / "tree/.zarr/note").write_text("mine")
    mounted = mount(file, "rw")
    assert (mounted / "has/.zarr").read_text() == "real"
    run("mkdir", mounted / "lacks/.zarr")
    assert os.listdir(mounted / "lacks/.zarr") == []
    run("cp", "-r", tmp_path / "tree", mounted)
    assert (mounted / "tree/.zarr/note").read_text() == "mine"


def test_a_file_that_is_replaced_gives_a_new_store(mount, file, tmp_path):
    file.create_dataset("x", data=ramp(4), **GZIP)
    mounted = mount(file)
    assert_array_equal(store(mounted)["x"][...], ramp(4))
    with h5py.File(tmp_path / "new.h5", "w") as new:
        new.create_dataset("x", data=ramp(9, 9), chunks=(3, 3), **GZIP)
    os.replace(tmp_path / "new.h5", tmp_path / "data.h5")
    wait_until(lambda: (mounted / ".zarr/x/c/2/2").exists(), 60)
    wait_until(lambda: (mounted / ".zarr/x/c/0").is_dir(), 60)
    assert_array_equal(store(mounted)["x"][...], ramp(9, 9))


def test_the_kernel_is_asked_to_forget_chunks_that_were_listed(mount, file):
    count = 20_000
    file.create_dataset("x", data=ramp(count), chunks=(1,))
    mounted = mount(file)
    with os.scandir(mounted / ".zarr/x/c") as entries:
        assert sum(entry.stat().st_size for entry in entries) == 4 * count
    wait_until(lambda: mounted.stats()["inodes"] < count // 2, 60)
