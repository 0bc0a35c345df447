"""X.decoded.json: an object's whole value, with references followed."""

import errno
import json

import h5py
import numpy as np
import pytest

from support import fails_with


def whole(m, name):
    return json.loads((m / f"{name}.decoded.json").read_text())


def test_a_group_is_an_object_of_its_members(file, mount):
    big = np.arange(30_000).reshape(100, 300)
    file["g/big"], file["g/name"], file["g/none"] = big, "é", np.zeros((2, 0))
    file["g/h/records"] = np.array([(1, 0.5)], dtype=[("n", "i4"), ("x", "f8")])
    file["g/type"], file["g/link"] = np.dtype("i4"), h5py.SoftLink("/g/name")
    file.create_group("g/empty")
    assert whole(mount(file), "g") == {
        "big": big.tolist(),
        "empty": {},
        "h": {"records": [{"n": 1, "x": 0.5}]},
        "link": "é",
        "name": "é",
        "none": [[], []],
    }


def test_references_are_followed_wherever_they_lie(file, mount):
    file["d"], file["g/x"] = np.arange(6).reshape(2, 3), 7
    d, g = file["d"], file["g"]
    file["refs"] = np.array([[d.ref, g.ref], [h5py.Reference(), g.ref]], h5py.ref_dtype)
    file["records"] = np.array([(1, g.ref)], [("n", "i4"), ("to", h5py.ref_dtype)])
    regions = [d.regionref[:, 1:], d.regionref[d[()] % 5 == 0], d.regionref[:, ::2]]
    file["regions"] = np.array(regions, h5py.regionref_dtype)
    m = mount(file)
    assert whole(m, "refs") == [[[[0, 1, 2], [3, 4, 5]], {"x": 7}], [None, {"x": 7}]]
    assert whole(m, "records") == [{"n": 1, "to": {"x": 7}}]
    assert whole(m, "regions") == [[[1, 2], [4, 5]], [0, 5], [[[0], [3]], [[2], [5]]]]


def test_a_cycle_ends_in_a_path(file, mount):
    file["g/x"] = 1
    file["g/up"] = h5py.SoftLink("/g")
    own = file.create_dataset("own", (1,), h5py.ref_dtype)
    own[0] = own.ref
    m = mount(file)
    assert whole(m, "g") == {"up": "/g", "x": 1}
    assert whole(m, "own") == ["/own"]


def test_a_member_that_is_declined_says_so_and_damage_fails(file, mount):
    file["g/x"], file["g/lost"] = 1, h5py.SoftLink("/nowhere")
    bad = file.create_dataset("h/bad", (4,), "i4", chunks=(4,), compression="gzip")
    bad.id.write_direct_chunk((0,), b"not gzip")
    m = mount(file)
    lost = {"undecoded": "/g/lost", "reason": "the link leads nowhere"}
    assert whole(m, "g") == {"lost": lost, "x": 1}
    with fails_with(errno.EIO):
        whole(m, "h")
    assert "/h/bad" in m.log()


def doubling(file, levels):
    """Makes `top`, each of whose levels holds the next one twice."""
    inner = file.create_group("0")
    for level in range(1, levels):
        outer = file.create_group(str(level))
        outer["a"] = outer["b"] = inner
        inner = outer
    file["top"] = inner


def test_a_shared_part_is_shown_each_time(file, mount):
    doubling(file, 12)
    want = {}
    for _ in range(11):
        want = {"a": want, "b": want}
    assert whole(mount(file), "top") == want


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda file: doubling(file, 60), "256 MiB"),
        (lambda file: file.create_group("top" + "/a" * 64), "64 levels"),
        (lambda file: file.create_dataset("top/d", (1 << 40,), "u1", chunks=True), "256 MiB"),
        (lambda file: file.create_dataset("top", (1 << 40,), h5py.ref_dtype, chunks=True), "refer"),
    ],
)
def test_a_value_past_the_limits_is_refused(file, mount, make, reason):
    make(file)
    m = mount(file)
    with fails_with(errno.ENOENT):
        whole(m, "top")
    assert reason in m.log()
