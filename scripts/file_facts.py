"""What h5py says of how a file is built, in a form that is equal for a file and a faithful copy.

Values are left to `h5fs diff`. An object is known by the first path that leads to it, so that
addresses play no part.
"""

import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from h5py import h5, h5a, h5d, h5g, h5l, h5o, h5p, h5s, h5t

# An object's path and what was asked of it, and the answer.
Facts = dict[tuple[bytes, str], object]

# What other filters or chunks may change.
STORAGE = {"layout", "chunks", "filters", "stored chunks", "allocation", "is allocated"}
# Listing more chunks than this takes h5py too long.
MOST_CHUNKS = 2000


def answer(question: Callable[[], object]) -> object:
    try:
        return question()
    except (OSError, RuntimeError, TypeError, ValueError, KeyError) as error:
        return type(error).__name__


def datatype(stored: Any) -> object:
    """The parts of a type, which unlike its encoding do not depend on the format's version."""
    kind = stored.get_class()
    parts: list[object] = [kind, stored.get_size()]
    for name in ("order", "sign", "precision", "offset", "fields", "ebias", "cset", "strpad"):
        parts += [answer(getattr(stored, f"get_{name}"))] if hasattr(stored, f"get_{name}") else []
    if kind in (h5t.COMPOUND, h5t.ENUM):
        for n in range(stored.get_nmembers()):
            parts.append(stored.get_member_name(n))
            if kind == h5t.ENUM:
                parts.append(stored.get_member_value(n))
            else:
                parts += [stored.get_member_offset(n), datatype(stored.get_member_type(n))]
    if kind in (h5t.ARRAY, h5t.VLEN, h5t.ENUM):
        parts.append(datatype(stored.get_super()))
    parts += [stored.get_array_dims()] if kind == h5t.ARRAY else []
    parts += [stored.get_tag()] if kind == h5t.OPAQUE else []
    return parts


def extent(space: Any) -> object:
    return space.get_simple_extent_type(), space.shape, space.get_simple_extent_dims(True)


def selection(space: Any) -> object:
    if space.get_select_type() != h5s.SEL_HYPERSLABS:
        return space.get_select_type()
    if space.is_regular_hyperslab():
        return space.get_regular_hyperslab()
    return space.get_select_hyper_blocklist().tolist()


def points_elsewhere(stored: Any) -> bool:
    kinds = (h5t.VLEN, h5t.REFERENCE)
    if stored.get_class() == h5t.STRING:
        return bool(stored.is_variable_str())
    if stored.get_class() == h5t.COMPOUND:
        members = range(stored.get_nmembers())
        return any(points_elsewhere(stored.get_member_type(n)) for n in members)
    if stored.get_class() == h5t.ARRAY:
        return points_elsewhere(stored.get_super())
    return stored.get_class() in kinds


def stored_chunks(dataset: Any) -> object:
    """What each chunk holds or, if they are many or not plain, how many were written."""
    count = dataset.get_num_chunks()
    sides = dataset.get_create_plist().get_chunk()
    grid = [-(-extent // side) for extent, side in zip(dataset.shape, sides, strict=True)]
    if points_elsewhere(dataset.get_type()) or np.prod(grid, dtype=float) > MOST_CHUNKS:
        return count

    def chunk(index: tuple[int, ...]) -> object:
        corner = tuple(n * side for n, side in zip(index, sides, strict=True))
        skipped, stored = dataset.read_direct_chunk(corner)
        return skipped, len(stored), zlib.crc32(stored)

    return count and [answer(partial(chunk, index)) for index in np.ndindex(*grid)]


def fill_value(dataset: Any) -> object:
    properties = dataset.get_create_plist()
    state = properties.fill_value_defined()
    if state != h5d.FILL_VALUE_USER_DEFINED or points_elsewhere(dataset.get_type()):
        return state
    value = np.zeros(1, dataset.dtype)
    properties.get_fill_value(value)
    return value.tobytes()


def dataset_questions(dataset: Any) -> dict[str, Callable[[], object]]:
    properties = dataset.get_create_plist()
    layout = properties.get_layout()
    questions: dict[str, Callable[[], object]] = {
        "shape": lambda: extent(dataset.get_space()),
        "layout": lambda: layout,
        "filters": lambda: [properties.get_filter(n)[:3] for n in range(properties.get_nfilters())],
        "fill value": lambda: fill_value(dataset),
        "fill time": properties.get_fill_time,
        "allocation": properties.get_alloc_time,
        "is allocated": lambda: dataset.get_storage_size() > 0,
        "external": lambda: [
            properties.get_external(n) for n in range(properties.get_external_count())
        ],
    }
    if layout == h5d.CHUNKED:
        questions["chunks"] = properties.get_chunk
        questions["stored chunks"] = lambda: stored_chunks(dataset)
    if layout == h5d.VIRTUAL:
        questions["mappings"] = lambda: [
            (
                properties.get_virtual_filename(n),
                properties.get_virtual_dsetname(n),
                selection(properties.get_virtual_vspace(n)),
                answer(lambda n=n: selection(properties.get_virtual_srcspace(n))),  # type: ignore[misc]
            )
            for n in range(properties.get_virtual_count())
        ]
    return questions


class Survey:
    def __init__(self) -> None:
        self.facts: Facts = {}
        # By address: each object's first path, and a number for each datatype that is shared.
        self.paths: dict[int, bytes] = {}
        self.shared: dict[int, int] = {}

    def ask(self, path: bytes, questions: dict[str, Callable[[], object]]) -> None:
        self.facts |= {(path, name): answer(question) for name, question in questions.items()}

    def type_of(self, stored: Any) -> object:
        address = h5o.get_info(stored).addr if stored.committed() else None
        return datatype(stored), address and self.shared.setdefault(address, len(self.shared))

    def attributes(self, owner: Any) -> object:
        is_tracked = owner.get_create_plist().get_attr_creation_order()
        names: list[bytes] = []
        h5a.iterate(owner, names.append, index_type=h5.INDEX_CRT_ORDER if is_tracked else 0)

        def describe(name: bytes) -> object:
            attribute = h5a.open(owner, name)
            cset = h5a.get_info(attribute).cset
            return cset, self.type_of(attribute.get_type()), extent(attribute.get_space())

        return is_tracked, [(name, answer(partial(describe, name))) for name in names]

    def links(self, group: Any, path: bytes) -> object:
        is_tracked = group.get_create_plist().get_link_creation_order()
        names: list[bytes] = []
        group.links.iterate(names.append)
        if is_tracked:
            names.sort(key=lambda name: group.links.get_info(name).corder)

        def describe(name: bytes) -> object:
            info = group.links.get_info(name)
            if info.type != h5l.TYPE_HARD:
                return info.cset, info.type, answer(lambda: group.links.get_val(name))
            return info.cset, group.get_comment(name), self.visit(group, name, path + name)

        return is_tracked, [(name, answer(partial(describe, name))) for name in names]

    def visit(self, group: Any, name: bytes, path: bytes) -> bytes:
        """Returns the object's first path."""
        opened = h5o.open(group, name)
        address = h5o.get_info(opened).addr
        if address not in self.paths:
            self.paths[address] = path
            self.ask(path, {"attributes": lambda: self.attributes(opened)})
            if isinstance(opened, h5g.GroupID):
                self.ask(path, {"links": lambda: self.links(opened, path.rstrip(b"/") + b"/")})
            elif isinstance(opened, h5d.DatasetID):
                self.ask(path, {"type": lambda: self.type_of(opened.get_type())})
                self.ask(path, dataset_questions(opened))
            else:
                self.ask(path, {"type": lambda: self.type_of(opened)})
        return self.paths[address]


def facts(path: Path) -> Facts:
    survey = Survey()
    with h5py.File(path, locking=False) as file, path.open("rb") as stream:
        creation: h5p.PropFCID = file.id.get_create_plist()
        user_block = stream.read(file.userblock_size)
        survey.ask(
            b"/",
            {
                "user block": lambda: user_block,
                "sizes": creation.get_sizes,
                "space strategy": creation.get_file_space_strategy,
                "comment": lambda: h5o.open(file.id, b"/").get_comment(b"."),
            },
        )
        survey.visit(file.id, b"/", b"/")
    return survey.facts


def superblock_version(path: Path) -> int:
    with h5py.File(path, locking=False) as file:
        return int(file.id.get_create_plist().get_version()[0])


def differences(original: Path, copy: Path, *, same_storage: bool = True) -> list[str]:
    before, after = facts(original), facts(copy)
    found = [
        f"{path.decode(errors='replace')}: {name}: "
        f"{before.get((path, name))!r:.300} became {after.get((path, name))!r:.300}"
        for path, name in sorted(before.keys() | after.keys())
        if before.get((path, name)) != after.get((path, name))
        and (same_storage or name not in STORAGE)
    ]
    if superblock_version(copy) > superblock_version(original):
        found.append("its superblock is of a newer version")
    return found
