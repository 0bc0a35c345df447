"""Importing the TIFFs of microscopes and of maps. tifffile is the judge."""

import random
import re
import struct

import h5py
import numpy as np
import pytest
import tifffile

GREY = {"photometric": "minisblack"}


def noise(shape, dtype="u2", seed=0):
    return np.random.default_rng(seed).integers(0, 250, shape).astype(dtype)


def same(found, wanted):
    np.testing.assert_array_equal(found, wanted, strict=True)


def attributes(importer, name="t"):
    with h5py.File(importer.file) as file:
        return dict(file[name].attrs)


def write_random(path, chance):
    """A file of one of the kinds that tifffile writes, with a random shape and coding."""
    kind = chance.choice(["shaped", "ome", "imagej", "volume"])
    letters = chance.sample("TZC", chance.randint(0, 3))
    how = {"byteorder": chance.choice("<>"), **GREY}
    dtype = chance.choice(["u1", "u2", "f4"])
    if kind == "imagej":
        letters = [letter for letter in "TZC" if letter in letters]
    elif kind == "volume":
        letters = [letter for letter in letters if letter == "T"] + ["Z"]
    shape = [chance.randint(1, 5) for _ in letters] + [chance.randint(2, 40), chance.randint(5, 40)]
    axes = "".join(letters) + "YX"
    if chance.random() < 0.3:
        dtype, how["photometric"] = "u1", "rgb"
        if kind != "imagej" and chance.random() < 0.5:
            at = -3 if kind == "volume" else -2
            shape.insert(at, 3)
            axes, how["planarconfig"] = axes[:at] + "S" + axes[at:], "separate"
        else:
            shape, axes = [*shape, 3], axes + "S"
    if chance.random() < 0.5:
        how |= {"compression": "zlib", "predictor": dtype != "f4" and chance.random() < 0.5}
    if kind != "imagej" and chance.random() < 0.5:
        how["tile"] = (chance.randint(1, 3), 16, 32) if kind == "volume" else (16, 32)
    else:
        how["rowsperstrip"] = chance.randint(1, 50)
    how |= {
        "shaped": {"bigtiff": chance.random() < 0.5},
        "ome": {"ome": True},
        "imagej": {"imagej": True},
        "volume": {"volumetric": True},
    }[kind]
    tifffile.imwrite(path, noise(shape, dtype), metadata={"axes": axes}, **how)


def test_random_files_have_the_values_and_axes_that_tifffile_finds(importer, tmp_path):
    chance, folder = random.Random(1), tmp_path / "files"
    folder.mkdir()
    for n in range(120):
        write_random(folder / f"{n}.tif", chance)
    importer(folder)
    with h5py.File(importer.file) as file:
        for name, dataset in file["t"].items():
            with tifffile.TiffFile(folder / f"{name}.tif") as tiff:
                same(dataset[()], tiff.asarray())
                assert dataset.attrs["axes"] == tiff.series[0].axes, name
                assert dataset.attrs["description"].strip() == tiff.pages[0].description


def test_a_users_description_is_kept_beside_the_shape(importer, tmp_path):
    values = noise((2, 3, 5, 7))
    tifffile.imwrite(tmp_path / "a.tif", values, description=b"5 \xb5m", **GREY)
    same(importer(tmp_path / "a.tif"), values)
    assert attributes(importer) == {"description": "5 µm"}


def by_hand(path, data, tags):
    """One page of 16-bit samples, after `data`, which starts at offset 8."""
    tags = sorted([(258, 3, 1, 16), (259, 3, 1, 1), (262, 3, 1, 1), *tags])
    entries = b"".join(struct.pack("<HHII", *tag) for tag in tags)
    header = b"II*\0" + struct.pack("<I", 8 + len(data))
    path.write_bytes(header + data + struct.pack("<H", len(tags)) + entries + bytes(4))
    return path


@pytest.mark.parametrize("distance, step, axes", [(1, 0, "ZYX"), (0, 5, "TYX"), (0, 0, "IYX")])
def test_a_metamorph_stack_has_all_its_planes(importer, tmp_path, distance, step, axes):
    planes = noise((4, 3, 5), "<u2")
    times = b"".join(struct.pack("<6I", distance, 1, 2459000, n * step, 0, 0) for n in range(4))
    end = 8 + planes.nbytes
    tags = [(256, 4, 1, 5), (257, 4, 1, 3), (273, 4, 1, 8), (279, 4, 1, 30)]
    tags += [(33628, 4, 1, end + 96), (33629, 5, 4, end)]
    path = by_hand(tmp_path / "a.stk", planes.tobytes() + times + bytes(8), tags)
    same(importer(path), planes)
    assert attributes(importer)["axes"] == axes


def with_description(path, change):
    tifffile.tiffcomment(path, change(tifffile.tiffcomment(path)).encode())


def test_the_planes_of_an_ome_tiff_go_where_its_xml_says(importer, tmp_path):
    path, values = tmp_path / "a.ome.tif", noise((2, 3, 4, 5))
    tifffile.imwrite(path, values, metadata={"axes": "TZYX", "Name": "5 µm " * 20_000}, **GREY)
    runs = "".join(f'<TiffData IFD="{n}" FirstT="{n % 2}" FirstZ="{n // 2}"/>' for n in range(6))
    with_description(path, lambda xml: re.sub("<TiffData.*?/>", runs, xml))
    assert not np.array_equal(tifffile.imread(path), values)
    same(importer(path), tifffile.imread(path))
    assert attributes(importer)["description"] == tifffile.tiffcomment(path)
    assert importer(path, path, to="two").shape == (2, 2, 3, 4, 5)
    assert attributes(importer, "two")["axes"] == "ITZYX"
    tifffile.imwrite(tmp_path / "b.ome.tif", values[:1], metadata={"axes": "TZYX"}, **GREY)
    assert importer(path, tmp_path / "b.ome.tif", "--append", to="more").shape == (3, 3, 4, 5)
    assert attributes(importer, "more")["axes"] == "TZYX"


def test_several_images_of_an_ome_tiff_get_an_axis_and_a_part_is_no_whole(importer, tmp_path):
    path, values = tmp_path / "a.ome.tif", noise((2, 3, 4, 5))
    with tifffile.TiffWriter(path) as tiff:
        for position in values:
            tiff.write(position, metadata={"axes": "ZYX"}, **GREY)
    same(importer(path), values)
    assert attributes(importer)["axes"] == "IZYX"
    tifffile.imwrite(path, values[0, 0], metadata={"axes": "YX"})
    runs = "".join(
        f'<TiffData FirstZ="{n}"><UUID FileName="{name}.ome.tif">urn:uuid:{n}</UUID></TiffData>'
        for n, name in enumerate("ab")
    )
    with_description(path, lambda xml: re.sub("<TiffData.*?/>", runs, xml))
    assert "`b.ome.tif` is another" in importer.refusal(path, to="part")
    same(importer(path, "--append", to="part"), values[0, :1])


@pytest.mark.parametrize("axes", ["HYX", "TEYX", "ATZYX", "TAZYX", "RYX", "ZCTQYX"])
def test_an_ome_tiff_keeps_the_axes_that_are_folded_into_others(importer, tmp_path, axes):
    values = noise([2, 3, 2, 3, 5, 7][-len(axes) :])
    tifffile.imwrite(tmp_path / "a.ome.tif", values, metadata={"axes": axes}, **GREY)
    same(importer(tmp_path / "a.ome.tif"), values)
    assert attributes(importer)["axes"] == axes


def test_an_ome_image_keeps_its_axes_beside_a_thumbnail_or_other_files(importer, tmp_path):
    path, values = tmp_path / "a.ome.tif", noise((2, 3, 8, 9))
    with tifffile.TiffWriter(path) as tiff:
        tiff.write(values, metadata={"axes": "TZYX"}, **GREY)
        tiff.write(noise((4, 4), "u1"), subfiletype=1)
    same(importer(path), values)
    tifffile.imwrite(path, values, metadata={"axes": "TZYX"}, **GREY)
    xml = re.sub(' UUID=".*?"', "", tifffile.tiffcomment(path))
    image = re.search("<Image.*</Image>", xml)[0]
    run = '<TiffData PlaneCount="6"><UUID FileName="{0}.ome.tif">{0}</UUID></TiffData>'
    both = "".join(re.sub("<TiffData.*?/>", run.format(name), image) for name in "ab")
    with_description(path, lambda _: xml.replace(image, both))
    other = importer.write("b.ome.tif", path.read_bytes())
    same(importer(path, other, to="both"), np.stack([values, values]))
    assert attributes(importer, "both")["axes"] == "ITZYX"


def test_the_checksum_of_a_tile_that_reaches_past_the_edge_is_verified(importer, tmp_path):
    path, values = tmp_path / "a.tif", noise((10, 16), "u1")
    tifffile.imwrite(path, values, tile=(16, 16), compression="zlib", compressionargs={"level": 0})
    same(importer(path), values)
    path.write_bytes(path.read_bytes().replace(values[0].tobytes(), values[1].tobytes()))
    assert "damaged" in importer.refusal(path, to="u")


def test_a_tile_of_no_size_is_absent_and_one_with_no_offset_is_damaged(importer, tmp_path):
    def without(tag):
        tifffile.imwrite(tmp_path / "a.tif", noise((32, 16)), tile=(16, 16))
        with tifffile.TiffFile(tmp_path / "a.tif", mode="r+b") as tiff:
            tiff.pages[0].tags[tag].overwrite((tiff.pages[0].tags[tag].value[0], 0))
        return tmp_path / "a.tif"

    assert "no offset" in importer.refusal(without("TileOffsets"))
    same(importer(without("TileByteCounts")), tifffile.imread(tmp_path / "a.tif"))


@pytest.mark.parametrize(
    "tag, text",
    [
        (270, "ImageJ=1\nmax={0}\ncf=0\nc0=0\nc1={1}\n"),
        (42112, '<Item name="MAX">{0}</Item><Item name="SCALE" sample="0" role="scale">{1}</Item>'),
    ],
)
def test_a_stack_keeps_a_calibration_and_cannot_have_two(importer, tmp_path, tag, text):
    a, b, c = paths = [tmp_path / f"{name}.tif" for name in "abc"]
    for path, numbers in zip(paths, [(1, 0.5), (2, 0.5), (3, 0.25)], strict=True):
        own = text.format(*numbers)
        how = {"description": own} if tag == 270 else {"extratags": [(tag, "s", 0, own, True)]}
        tifffile.imwrite(path, noise((4, 4)), metadata=None, **how)
    assert "differ in their calibration" in importer.refusal(a, c)
    importer(a, b)
    assert "0.5" in attributes(importer)["calibration"]
    assert "differ in their calibration" in importer.refusal(c, "--append")
    assert len(importer(a, "--append")) == 3


@pytest.mark.parametrize(
    "description", ['{"shape": [7, 5]}', '{"shape": [9, 5, 7]}', "ImageJ=1\nimages=9\nslices=9\n"]
)
def test_a_description_that_is_left_from_another_file_shapes_nothing(importer, description):
    path, values = importer.folder / "a.tif", noise((5, 7))
    tifffile.imwrite(path, values, description=description, metadata=None, compression="zlib")
    same(importer(path), values)
    assert "axes" not in attributes(importer)


def write_sparse(path, dtype, nodata):
    tiles = iter([noise((16, 16), dtype), None, None, noise((16, 16), dtype), None, None])
    tags = [(42113, "s", 0, nodata, True)] if nodata else []
    tifffile.imwrite(path, tiles, shape=(30, 40), dtype=dtype, tile=(16, 16), extratags=tags)
    return path


@pytest.mark.parametrize(
    "dtype, nodata",
    [
        ("i2", "-9999"),
        ("f4", "nan"),
        ("f4", "-2147483647"),
        ("f4", "-3.40282346638529e+38"),
        ("u1", ""),
    ],
)
def test_absent_tiles_hold_the_value_for_no_data_and_take_no_room(importer, dtype, nodata):
    path = write_sparse(importer.folder / "a.tif", dtype, nodata)
    found = importer(path)
    fill = np.array(float(nodata or 0)).astype(dtype)
    same(found[:16, :16], noise((16, 16), dtype))
    same(found[:, 16:], np.full((30, 24), fill))
    with h5py.File(importer.file, "a") as file:
        assert file["t"].id.get_num_chunks() == 2
        same(np.array(file["t"].attrs.get("nodata", 0)).astype(dtype), fill)
        file.create_dataset("old", (1, 30, 40), dtype, maxshape=(None, 30, 40), fillvalue=7)
    same(importer(path, "--append", to="old")[1], found)
    same(importer(path, path, "--type", "f8", to="wide")[1], found.astype("f8"))


def test_images_whose_values_mean_different_things_do_not_share_a_dataset(importer, tmp_path):
    a, b = (write_sparse(tmp_path / f"{n}.tif", "i2", nodata) for n, nodata in enumerate("12"))
    assert "differ in their nodata" in importer.refusal(a, b)
    importer(a, "--append")
    assert "differ in their nodata" in importer.refusal(b, "--append")
    with tifffile.TiffWriter(tmp_path / "c.tif") as tiff:
        for seed in range(2):
            tiff.write(noise((4, 4), "u1"), colormap=noise((3, 256), seed=seed))
    assert "differ in their palette" in importer.refusal(tmp_path / "c.tif", to="c")


def test_a_grey_image_gets_no_other_images_palette(importer, tmp_path):
    tifffile.imwrite(a := tmp_path / "a.tif", noise((4, 4), "u1"), colormap=noise((3, 256)))
    tifffile.imwrite(b := tmp_path / "b.tif", noise((4, 4), "u1", seed=1))
    importer(a, "--append")
    assert "differ in their palette" in importer.refusal(b, "--append")
    with h5py.File(importer.file, "a") as file:
        file["t"].attrs["orientation"] = "sagittal"
    same(importer(b, "--replace"), tifffile.imread(b))
    with h5py.File(importer.file) as file:
        assert ("palette" in file["t"].attrs, file["t"].attrs["orientation"]) == (False, "sagittal")


def test_a_sound_file_that_cannot_come_in_whole_is_refused_by_its_cause(importer, tmp_path):
    image = noise((8, 8), "u1")
    files = {
        "a mask": [(image, {}), (image > 9, {"subfiletype": 4, "photometric": "mask"})],
        "SubIFD": [(image[:2], {"subfiletype": 1, "subifds": 1}), (image, {})],
        "has fewer": [
            (image, {"description": "ImageJ=1\nimages=3\n", "metadata": None}),
            (image, {}),
        ],
        "LZMA": [(image, {"compression": "lzma"})],
        "a stack of its own": [(image, {}), (noise((5, 8, 8), "u1"), {"truncate": True})],
    }
    for cause, pages in files.items():
        with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
            for values, how in pages:
                tiff.write(values, **how)
        refusal = importer.refusal(tmp_path / "a.tif")
        assert cause in refusal and "damaged" not in refusal


def test_pages_that_are_all_marked_as_reduced_are_all_kept(importer, tmp_path):
    values = noise((5, 6, 7))
    tifffile.imwrite(tmp_path / "a.tif", values, subfiletype=1, metadata=None)
    same(importer(tmp_path / "a.tif"), values)
