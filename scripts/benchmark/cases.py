"""The cases, by group, with their targets. Titles give the counts at the default size."""

from dataclasses import replace

from benchmark import floors, jobs
from benchmark.measure import Case, Runner
from benchmark.runners import metadata, reads, tools, writes
from benchmark.runners.common import Work, on_mount

FROMFILE = on_mount(reads.fromfile)
CAT = tools.shell('cat "$1"')
DD_4K = tools.shell('dd if="$1" bs=4k status=none')


def read(name: str, title: str, target: float | None, aim: float | None = None) -> Case:
    """`numpy.fromfile` against h5py's `ds[...]`, on the file of the case's name."""
    return Case(name, title, name, FROMFILE, reads.h5py_whole, "h5py", target, aim)


def write(name: str, title: str, file: str) -> Case:
    return Case(
        name, title, file, writes.write_through_mount, writes.write_with_h5py, "h5py", 2.5, 5
    )


def shell(name: str, title: str, work: Work, target: float | None = None) -> Case:
    plain = tools.on_plain_file(work)
    return Case(name, title, "contiguous", on_mount(work), plain, "plain file", target)


def hidefix(file: str) -> Case:
    title = f"{file}, against hidefix"
    return Case(f"hidefix-{file}", title, file, FROMFILE, reads.hidefix_whole, "hidefix", 2.5)


def tenfold(name: str, file: str, runner: Runner, bounded_memory: bool = True) -> Case:
    title = f"{name}, at ten times the size"
    case = Case(f"10x-{name}", title, file, runner, runner, "a tenth", 0.9, scale=10)
    return replace(case, bounded_memory=bounded_memory)


CONTIGUOUS = read("contiguous", "contiguous", 0.6, 1)
READS = [
    read("frames", "shuffle+gzip frames", 5.5, 8),
    read("rounded", "frames rounded to 2 decimals", 4.2, 4.6),
    read("cubes", "chunks (64,64,64)", 4.5, 7),
    read("pencils", "chunks (512,16,16)", 3, 4),
    replace(
        read("small-cache", "chunks (512,16,16), quarter cache", 1.5, 2),
        file="pencils",
        ours=on_mount(reads.fromfile, cache_share=0.25),
    ),
    read("bitshuffle", "bitshuffle+LZ4 frames", 2.2, 3),
    CONTIGUOUS,
    replace(
        read("random", f"{reads.RANDOM_READS} random 4 KiB reads of frames", 4, 5),
        file="frames",
        ours=on_mount(reads.pread_randomly),
        theirs=reads.h5py_randomly,
    ),
    read("tiny-chunks", "a million gzip chunks of 256 bytes", 3, 10),
    read("strings", "a million strings, as lines", 1, 3),
    read("gzip-strings", "the same strings in gzip chunks", 1, 3),
    read("virtual", "virtual dataset over 8 files", 2),
    read("odd-frames", "frames of 487 by 619", 5.5, 8),
    read("odd-cubes", "chunks (50,60,70)", 4.5, 7),
    read("big-endian", "big-endian frames", 5.5, 8),
    replace(
        read("npy", "frames as .npy", 5.5, 8),
        file="frames",
        ours=on_mount(reads.load_npy, "data.npy"),
    ),
    read("automatic", "chunks chosen by h5py", None),
    read("columns", "8 columns, each in its own chunks", None),
    read("scale-offset", "scale-offset frames", None),
    # What is left when h5fs has nothing to do but reply.
    Case(
        "fuse-alone",
        "frames, again from the cache",
        "frames",
        on_mount(reads.fromfile_again, cache_share=2),
    ),
]

JOBS = [
    write("write", "sequential write, shuffle+gzip", "frames"),
    write("write-rounded", "the same, rounded to 2 decimals", "rounded"),
    write("write-odd-cubes", "the same, chunks (50,60,70)", "odd-cubes"),
    Case(
        "csv",
        "5 million records as .csv",
        "table",
        on_mount(tools.copy_csv, "data.csv"),
        tools.pandas_csv,
        "pandas",
        target=3,
    ),
    Case("diff", "diff of two files", "frames", tools.h5fs_diff, tools.h5diff, "h5diff", 4),
]

SHELL = [
    shell("cat", "cat", CAT, 0.4),
    shell("dd-1M", "dd bs=1M", tools.shell('dd if="$1" bs=1M status=none'), 0.4),
    shell("dd-4k", "dd bs=4k", DD_4K),
    replace(shell("dd-4k-frames", "dd bs=4k of frames", DD_4K), file="frames"),
    replace(
        shell("dd-4k-cached", "dd bs=4k, -o kernel_cache", DD_4K),
        ours=on_mount(DD_4K, options=("kernel_cache",)),
    ),
    shell("head", "head -c 1M", tools.shell('head -c 1M "$1"')),
    shell("memmap", "second pass over a numpy.memmap", reads.second_memmap_pass),
]

METADATA = [
    Case(
        "find",
        "find over 100,000 datasets",
        "many",
        on_mount(metadata.find, "."),
        metadata.h5ls,
        "h5ls -r",
        target=1,
        bounded_memory=False,
    ),
    Case(
        "ls",
        "ls -l of 100,000 datasets",
        "many",
        on_mount(metadata.long_listing),
        metadata.h5py_shapes,
        "h5py",
        target=1,
        bounded_memory=False,
    ),
    Case("mount", "until the mount is ready", "many", metadata.mount_time, target=0.05),
    Case(
        "first-byte",
        "first byte of a million chunks",
        "tiny-chunks",
        on_mount(reads.first_byte),
        target=1,
    ),
]

CONCURRENCY = [
    Case(
        "two-datasets",
        "two readers, a dataset each",
        "mixed",
        on_mount(reads.two_datasets(readers=2), "."),
        on_mount(reads.two_datasets(readers=1), "."),
        "one reader",
        target=1,
    ),
    Case(
        "two-halves",
        "two readers, half a dataset each",
        "frames",
        on_mount(reads.two_halves(readers=2)),
        on_mount(reads.two_halves(readers=1)),
        "one reader",
        target=1,
    ),
    Case(
        "busy-ls",
        "slowest ls -l during a bulk read",
        "mixed",
        on_mount(metadata.slowest_listing_during_read, "."),
        target=0.1,
    ),
    replace(read("evicted", "frames, not in the page cache", None), file="frames", evicted=True),
]

PEERS = [
    *map(hidefix, ["frames", "rounded", "cubes", "pencils", "odd-frames", "odd-cubes"]),
    Case(
        "h5dump",
        "frames into a raw file",
        "frames",
        on_mount(tools.shell('cat "$1" >"$2"')),
        tools.h5dump,
        "h5dump -b",
    ),
]

SCALING = [
    tenfold("frames", "frames", on_mount(CAT)),
    tenfold("cubes", "cubes", on_mount(CAT)),
    tenfold("write", "frames", writes.write_through_mount),
    # These two may pass the bound by the cost of each chunk and each entry.
    tenfold("tiny-chunks", "tiny-chunks", on_mount(CAT), bounded_memory=False),
    tenfold("find", "many", on_mount(metadata.find, "."), bounded_memory=False),
]

DEFAULT_GROUPS = {
    "reads": READS,
    "jobs": JOBS,
    "shell": SHELL,
    "metadata": METADATA,
    "concurrency": CONCURRENCY,
    **jobs.groups(),
}
GROUPS = {**DEFAULT_GROUPS, "peers": PEERS, "scaling": SCALING, "floors": floors.cases(CONTIGUOUS)}
