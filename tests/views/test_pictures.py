"""The words before .png, lines, and transparent gaps."""

import errno
import os

import numpy as np
import pytest
from PIL import Image

from support import fails_with, peak_memory


def pixels(path):
    with Image.open(path) as image:
        return np.array(image).astype(int)


def comment(path):
    with Image.open(path) as image:
        return image.info["Comment"]


def ink(path):
    """Where a line's picture has the blue of the line."""
    drawn = pixels(path)
    return (drawn[..., 2] - drawn[..., 0] > 100) & (drawn[..., 3] == 255)


def test_a_range_gives_all_frames_one_scale(file, mount):
    movie = np.arange(600).reshape(3, 10, 20) - 50
    file["movie"] = movie
    m = mount(file)
    for n, frame in enumerate(movie):
        assert np.array_equal(pixels(m / f"movie@{n}.range=0..255.png"), frame.clip(0, 255))
    assert np.array_equal(pixels(m / "movie@0.range=-0.5e2..2.05e2.png"), movie[0] + 50)


def test_an_open_end_of_a_range_is_found_from_the_values(file, mount):
    file["d"] = [[0, 10, 20, 30, 40]]
    m = mount(file)
    assert pixels(m / "d.range=20...png").tolist() == [[0, 0, 0, 128, 255]]
    assert pixels(m / "d.range=..20.png").tolist() == [[0, 128, 255, 255, 255]]
    assert pixels(m / "d.range=99...png").tolist() == [[0] * 5]
    assert pixels(m / "d.range=..-1.png").tolist() == [[255] * 5]


def test_log_spaces_decades_evenly_and_takes_a_range_from_zero(file, mount):
    file["d"] = [[-1, 0, 1, 10, 100, 1000]]
    m = mount(file)
    assert pixels(m / "d.log.png").tolist() == [[0, 0, 0, 85, 170, 255]]
    assert pixels(m / "d.range=0.01..1000.log.png").tolist() == [[0, 0, 102, 153, 204, 255]]
    stretched = np.log1p([0, 0, 1, 10, 100, 1000]) / np.log1p(1000) * 255
    assert pixels(m / "d.range=0..1000.log.png").tolist() == [stretched.round().tolist()]


@pytest.mark.parametrize(
    ("name", "colours"),
    [
        ("viridis", [(68, 1, 84), (59, 82, 139), (33, 145, 140), (94, 201, 98), (253, 231, 37)]),
        ("magma", [(0, 0, 4), (81, 18, 124), (183, 55, 121), (252, 137, 97), (252, 253, 191)]),
        (
            "coolwarm",
            [(59, 76, 192), (141, 176, 254), (221, 221, 221), (244, 154, 123), (180, 4, 38)],
        ),
    ],
)
def test_colour_maps_have_their_usual_colours(file, mount, name, colours):
    file["d"] = [[0, 64, 128, 192, 255]]
    assert np.abs(pixels(mount(file) / f"d.{name}.png") - [colours]).max() <= 2


def test_words_come_in_any_order_and_a_real_name_wins(file, mount):
    file["a"], file["a.log"] = [[1, 10, 100]], [[100, 1]]
    m = mount(file)
    one, other = "a.range=1..50.log.magma.png", "a.magma.log.range=1..50.png"
    assert (m / one).read_bytes() == (m / other).read_bytes()
    assert pixels(m / "a.log.png").tolist() == [[255, 0]]
    assert pixels(m / "a@:.log.png").tolist() == [[0, 128, 255]]


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("d.range=5..1.png", "below its end"),
        ("d.range=5.png", "range=0..500"),
        ("d.range=0..inf.png", "range=0..500"),
        ("d.range=0...5.png", "two ways"),
        ("d.range=..0.log.png", "above 0"),
        ("d.range=0..1.range=0..2.png", "only one range"),
        ("d.magma.viridis.png", "only one colour map"),
        ("colour.magma.png", "one value a pixel"),
        ("endless.png", "limited"),
    ],
)
def test_nonsense_is_enoent_with_the_reason(file, mount, name, reason):
    file["d"], file["colour"] = np.ones((2, 2)), np.ones((2, 2, 3))
    file.create_dataset("endless", (1 << 50,), "u1", chunks=(1 << 20,))
    m = mount(file)
    with fails_with(errno.ENOENT):
        os.stat(m / name)
    assert reason in m.log()


def test_missing_values_are_transparent(file, mount):
    file["d"] = [[0, np.nan, 1]]
    file["colour"] = [[[0, 0, 1], [1, np.nan, 0]]]
    m = mount(file)
    for name in ("d.decoded.png", "d.viridis.png", "d.range=0..1.png"):
        assert pixels(m / name)[..., -1].tolist() == [[255, 0, 255]], name
    assert pixels(m / "colour.decoded.png").tolist() == [[[0, 0, 255, 255], [255, 0, 0, 0]]]


def test_colour_takes_a_range_and_keeps_its_alpha(file, mount):
    # More than is read at once, which is not a whole number of pixels.
    colour = np.random.default_rng(1).integers(52, size=(700, 600, 4), dtype="u1")
    file["colour"] = colour
    m = mount(file)
    assert np.array_equal(pixels(m / "colour.range=0..51.png"), colour * [5, 5, 5, 1])
    assert np.array_equal(pixels(m / "colour@...,:3.range=0..51.png"), colour[..., :3] * 5)


def test_a_line_keeps_single_spikes_in_little_memory(file, mount):
    length = 20_000_000
    spikes = file.create_dataset("d", (length,), "f8", chunks=(1 << 16,))
    spikes[length // 4 + 1], spikes[3 * length // 4 + 1] = 5, -5
    m = mount(file, "cache=16M")
    line = ink(m / "d.png")
    rows, columns = np.nonzero(line)
    across = (columns - columns.min()) / np.ptp(columns)
    assert np.allclose(across[rows == rows.min()], 0.25, atol=0.01)
    assert np.allclose(across[rows == rows.max()], 0.75, atol=0.01)
    assert np.ptp(rows) > 300 and comment(m / "d.png") == "range=-5.0..5.0"
    assert peak_memory(m.pid) < length * 8 / 2


def test_a_line_has_labels_and_breaks_at_missing_values(file, mount):
    file["d"] = np.where(np.arange(100) // 20 == 2, np.nan, np.arange(100))
    m = mount(file)
    line, drawn = ink(m / "d.png"), pixels(m / "d.png")
    middle = drawn.shape[1] // 2 + 60
    assert line.any() and not line[:, middle].any() and drawn[200, middle, 3] == 0
    assert comment(m / "d.log.png") == "range=1.0..99.0"
    # The same line, with other numbers beside it.
    assert np.array_equal(ink(m / "d.range=0..99.png"), line)
    assert not np.array_equal(pixels(m / "d.range=0..98.png")[:, :130], drawn[:, :130])


@pytest.mark.parametrize("words", ["", ".log", ".range=0..1e-300.log.magma", ".range=5.."])
def test_any_values_make_a_line(file, mount, words):
    most = np.finfo("f8").max
    lines = [[7], [0, 0], [np.nan], [np.inf, -np.inf, 1], [-most, most], [5e-324, 0], [True, False]]
    for n, values in enumerate(lines):
        file[str(n)] = values
    m = mount(file)
    assert {pixels(m / f"{n}{words}.png").shape for n in range(len(lines))} == {(400, 960, 4)}
