"""Writes sound inputs for a fuzz target to start from: fuzz_seeds.py TARGET FOLDER."""

import datetime
import io
import itertools
import pickle
import struct
import sys
import tempfile
import zoneinfo
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin
import numpy as np
import pandas as pd

SIGNATURE = b"\x89HDF\r\n\x1a\n"


def chunk(length: int, filters: Sequence[tuple[int, Sequence[int]]], stored: bytes) -> bytes:
    """An input as crates/codec/src/fuzz.rs reads it."""
    packed = [struct.pack(f"<HB{len(words)}I", id, len(words), *words) for id, words in filters]
    return b"".join([struct.pack("<HBB", length, 0, len(filters)), *packed, stored])


def codecs() -> Iterator[bytes]:
    plugin: Any = hdf5plugin
    options: list[Any] = [
        {"compression": "gzip", "shuffle": True, "fletcher32": True},
        *({"compression": name} for name in ("gzip", "lzf", "szip")),
        *({"compression": "szip", "compression_opts": (name, 4)} for name in ("ec", "nn")),
        {"scaleoffset": 0},
        *(plugin.LZ4(), plugin.LZ4(64), plugin.Zstd(), plugin.BZip2(1)),
        *(plugin.Zfp(precision=12), plugin.Zfp(rate=8), plugin.Zfp(reversible=True)),
        *(plugin.Bitshuffle(cname=name) for name in ("none", "lz4", "zstd")),
        *(plugin.Blosc(name) for name in ("blosclz", "lz4", "snappy", "zlib", "zstd")),
        *(plugin.Blosc2(name, 5, n) for n, name in enumerate(("lz4", "blosclz", "zlib", "zstd"))),
    ]
    layouts = [("u1", (300,)), ("<i2", (9, 20)), (">u4", (70,)), ("<f4", (3, 5, 7)), ("<f8", (40,))]
    with h5py.File(io.BytesIO(), "w") as file:
        for option, (dtype, shape) in itertools.product(options, layouts):
            values = (np.arange(np.prod(shape)) // 3 % 17).astype(dtype).reshape(shape)
            if option.get("compression") == plugin.ZFP_ID and values.dtype.kind != "f":
                continue
            dataset = file.create_dataset(None, data=values, chunks=shape, **option)
            creation = dataset.id.get_create_plist()
            filters = [creation.get_filter(n)[:3:2] for n in range(creation.get_nfilters())]
            yield chunk(values.nbytes, filters, dataset.id.read_direct_chunk((0,) * len(shape))[1])
            yield chunk(0, filters, values.tobytes())
    # h5py writes neither LZO nor VBZ.
    yield chunk(342, [(305, [1, 23, 0])], b"\x15abcd\x20\x03\x0c\0\x20\0\x0c\x0e\0xy\x11\0\0")
    for version, size, delta, level in itertools.product((0, 1), (1, 2, 4), (0, 1), (0, 1)):
        filters = [(32020, [version, size, delta, level])]
        yield chunk(64 * size, filters, struct.pack("<I", 64 * size) + bytes(16) + bytes(range(64)))
        yield chunk(0, filters, bytes(range(128)))


def commit_log() -> Iterator[bytes]:
    for start in (0, 512):
        head = SIGNATURE + struct.pack("<4B4QI", 2, 8, 8, 0, start, 2**64 - 1, start + 99, 48, 0)
        log = head + struct.pack("<2Q4s2Q", start + 50, 4, b"data", start + 60, 2**63 + 9)
        # The target fills in the checksums.
        marker = struct.pack("<3Q8x", start + 128, len(log), start + 99)
        for first in (head, SIGNATURE + b"\xff\x01h5fs\0\0" + marker):
            yield bytes(start) + first + b"x" * 80 + log


def csv() -> Iterator[bytes]:
    texts = [
        'a,b\r\n1,"x\r\n""y"""\r\n\r\n2,\'=3\r\n',
        "sep=;\na; b\n1,5; 2\n",
        'a\tb\nC:\\new\t\\t\\\\\n"q"\t2',
        '"a" "b"\r1  2 \r',
    ]
    for text, flags, encoding in itertools.product(texts, (0, 1), ("utf-8", "utf-8-sig", "utf-16")):
        yield bytes([flags, 12]) + text.encode(encoding)


def matlab() -> Iterator[bytes]:
    import matio

    variables = {"table": pd.DataFrame({"x": [1.5], "time": pd.to_datetime(["2020-01-01"])})}
    with tempfile.NamedTemporaryFile(suffix=".mat") as temporary:
        matio.save_to_mat(temporary.name, variables)
        with h5py.File(temporary.name) as file:
            yield file[file["#subsystem#/MCOS"][()].flat[0]][()].tobytes()
    yield struct.pack("<7Q", 1, 2, 1, 3, 2, 2**64 - 1, 2) + "abcd".encode("utf-16le")


def native() -> Iterator[bytes]:
    datasets: list[dict[str, Any]] = [
        {},
        {"chunks": (24, 2)},
        {"chunks": (24, 2), "compression": "gzip"},
        {"chunks": (8, 1), "compression": "gzip", "track_times": True},
        {"chunks": (1, 2), "maxshape": (None, 2)},
    ]
    contents = [*((1, dataset) for dataset in datasets), (9, {}), (60, {})]
    for libver, (links, dataset) in itertools.product(("earliest", "latest"), contents):
        image = io.BytesIO()
        with h5py.File(image, "w", libver=libver, meta_block_size=0) as file:
            file.create_dataset("g/d", data=np.ones((24, 2), "u1"), **dataset).attrs["a"] = range(
                40
            )
            for number in range(links):
                file[f"link {number}"] = file["g"] if number % 2 else h5py.SoftLink("/g")
        yield image.getvalue()


def pickles() -> Iterator[bytes]:
    offset = datetime.timezone(datetime.timedelta(hours=-2))
    values = [
        [None, True, -5, 2**70, 1.5, 1j, "é\n\\", b"ab", ("x",), {"k": {1}}, pd.NA],
        [datetime.date(2020, 2, 29), datetime.time(1), datetime.datetime(1, 2, 3, tzinfo=offset)],
        *(offset, zoneinfo.ZoneInfo("Europe/Oslo"), pd.Timestamp("2020-01-01", tz="Europe/Oslo")),
        *(
            np.int16(-3),
            np.float16(1),
            np.str_("ü"),
            np.datetime64(1, "s"),
            np.timedelta64(1, "ms"),
        ),
        np.arange(4, dtype=">i4").reshape(2, 2).T,
        np.array([["a", 1], ["b", 2]], object),
    ]
    for value, protocol in itertools.product(values, range(6)):
        yield pickle.dumps(value, protocol)


def view_names() -> Iterator[bytes]:
    yield from b"""a@1,::-2,None,...,-3:.decoded.npy a.stored@0@:9.table.csv a.fields a.attrs a.info
        a.range=-.5..1e3.log.viridis.png a@time=1970-01..2020-09-13T13:26:40.5Z a@0,n=0..7,x=91
        a@lon=-100..10,x=..180 a@lon=359,n=0 a@id=aaaaaaaa..a..b%2Cc%2Fd,dim_5=3..9""".split()


TARGETS = {
    "codecs": codecs,
    "commit-log": commit_log,
    "csv": csv,
    "matlab": matlab,
    "native": native,
    "pickle": pickles,
    "view-names": view_names,
}

if __name__ == "__main__":
    target, folder = sys.argv[1], Path(sys.argv[2])
    if target not in TARGETS:
        sys.exit(f"the targets are {', '.join(TARGETS)}")
    seeds = list(TARGETS[target]())
    folder.mkdir(parents=True)
    for number, seed in enumerate(seeds):
        (folder / f"seed-{number}").write_bytes(seed)
