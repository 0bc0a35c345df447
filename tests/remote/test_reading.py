"""Reading from web servers and buckets: the right bytes, in few requests that run side by side."""

# The fixtures are imported, which looks to ruff like unused and redefined names.
# ruff: noqa: F401, F811

import errno
import os
import shutil
import threading

import h5py
import numpy as np
import pytest

from servers import Reply
from support import assert_refused, fails_with, run, wait_until
from support.remote import CUBE, FRAME, bucket, isolation, load, output, s3, save, web

MIB = 1 << 20


def test_a_mount_gives_the_files_values_and_counts_its_requests(mount, s3):
    mounted = mount("s3://bucket/run.h5")
    assert sorted(os.listdir(mounted)) == ["cube", "greeting"]
    assert np.array_equal(load(mounted / "cube.npy"), CUBE)
    stats = mounted.stats()
    assert 0 < stats["requests"] <= len(s3.requests) + 1
    assert CUBE.nbytes <= stats["bytes_fetched"] < CUBE.nbytes * 1.1
    # Neighbours share a request, and none is a HEAD.
    assert len([request for request in s3.requests if len(request.range) > 1]) < len(CUBE) / 4
    assert {request.method for request in s3.requests} == {"GET"}
    assert mounted.log() == ""


@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_every_layout_reads_as_from_a_local_file(h5fs, bucket, web, libver):
    values = np.random.default_rng(1).normal(size=(40, 50, 300))
    with h5py.File(bucket / "all.h5", "w", libver=libver, userblock_size=16384) as file:
        file["plain"] = values
        file.create_dataset("tiles", data=values, chunks=(3, 7, 50), compression="gzip")
        file.create_dataset("grows", data=values, chunks=(1, 5, 100), maxshape=(None, 50, 300))
        file.create_dataset("sideways", data=values, chunks=(9, 2, 300), maxshape=(40, None, 300))
        file.create_dataset("holes", values.shape, "f8", chunks=(2, 10, 300))[5:9] = values[5:9]
        file["words"] = [f"word {n}" * (n % 9) for n in range(3000)]
    slices = ["", "@7", "@:,3,4", "@::-3,5:40:2,::7", "@:,:,0"]
    names = [
        name + cut for name in ["plain", "tiles", "grows", "sideways", "holes"] for cut in slices
    ]
    names += ["words", "tiles@2.csv", ".tree"]
    remote = [f"{web.url}/bucket/all.h5/{name}" for name in names]
    local = [f"{bucket}/all.h5/{name}" for name in names]
    expected = output(h5fs, "cat", *local)
    assert output(h5fs, "cat", *remote) == expected
    small = ["cat", "-o", "cache=2M"]
    assert output(h5fs, *small, *remote[::4]) == output(h5fs, *small, *local[::4])


def test_a_slice_fetches_little_more_than_its_chunks(mount, bucket, web):
    with h5py.File(bucket / "run.h5", "a") as file:
        file["plain"] = CUBE
    mounted = mount(f"{web.url}/bucket/run.h5")
    for name in ["cube", "plain"]:
        before = mounted.stats()["bytes_fetched"]
        assert np.array_equal(load(mounted / f"{name}@50:90.npy"), CUBE[50:90])
        assert mounted.stats()["bytes_fetched"] - before < CUBE[50:90].nbytes + MIB / 2


def test_the_chunks_of_a_time_series_are_fetched_side_by_side(h5fs, bucket, web):
    with h5py.File(bucket / "tiles.h5", "w") as file:
        data = file.create_dataset("data", data=np.tile(CUBE[:64], (1, 2, 2)), chunks=(1, *FRAME))
        offsets = {data.id.get_chunk_info_by_coord((n, 0, 0)).byte_offset for n in range(64)}
    files, arrived, crowd = web.backend, [], threading.Event()

    def hold_chunks_until_many_are_asked_for(request):
        if request.range.start in offsets:
            arrived.append(request)
            if len(arrived) >= 24:
                crowd.set()
            if not crowd.wait(60):
                return Reply(400)
        return files(request)

    web.backend = hold_chunks_until_many_are_asked_for
    series = output(h5fs, "cat", "-o", "threads=1", f"{web.url}/bucket/tiles.h5/data@:,5,6")
    assert series == CUBE[:64, 5, 6].tobytes()
    assert sum(len(request.range) for request in web.requests) < CUBE[:64].nbytes * 1.3


@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_the_nodes_of_a_chunk_index_are_fetched_side_by_side(h5fs, bucket, web, libver):
    values = np.tile(CUBE, (6, 1, 1)).reshape(-1, 32, 128)
    with h5py.File(bucket / "long.h5", "w", libver=libver) as file:
        file.create_dataset("data", data=values, chunks=(1, 32, 128), maxshape=(None, 32, 128))
    stored, files = (bucket / "long.h5").read_bytes(), web.backend
    waiting, crowd = [], threading.Event()

    def hold_nodes_until_several_are_asked_for(request):
        start = request.range.start
        is_midway = 0.25 < start / len(stored) < 0.6
        if is_midway and stored[start : start + 4] in (b"TREE", b"EADB"):
            waiting.append(request)
            if len(waiting) >= 4:
                crowd.set()
            crowd.wait(20)
            waiting.remove(request)
        return files(request)

    web.backend = hold_nodes_until_several_are_asked_for
    assert (
        output(h5fs, "cat", f"{web.url}/bucket/long.h5/data@::100,0,0")
        == values[::100, 0, 0].tobytes()
    )
    assert crowd.is_set()


def test_metadata_comes_in_blocks_that_are_kept(mount, bucket, web):
    save(bucket / "many.h5", **{f"d{n}": n for n in range(1000)})
    mounted = mount(f"{web.url}/bucket/many.h5")
    for _ in range(2):
        assert len(run("ls", "-l", mounted).splitlines()) == 1001
        assert (mounted / "d777.json").read_text().strip() == "777"
    ranges = [request.range for request in web.requests if len(request.range) > 1]
    assert sum(map(len, ranges)) <= (bucket / "many.h5").stat().st_size + 2 * 65536
    assert len(ranges) < 40


def test_fetched_bytes_count_against_the_cache(mount, bucket, s3):
    (bucket / "large.bin").write_bytes(CUBE.tobytes() * 4)
    mounted = mount("s3://bucket/", "cache=8M")
    assert (mounted / "large.bin").read_bytes() == CUBE.tobytes() * 4
    assert MIB <= mounted.stats()["cache_used"] <= 8 * MIB


def test_subcommands_take_a_url_that_runs_on_through_the_file(h5fs, fuse, bucket, s3, tmp_path):
    (bucket / "dir.h5").mkdir()
    shutil.copy(bucket / "run.h5", bucket / "dir.h5/bare")
    (bucket / "notes.txt").write_text("plain")
    assert output(h5fs, "ls", "s3://bucket/run.h5").split() == [b"cube", b"greeting"]
    assert output(h5fs, "cat", "s3://bucket/dir.h5/bare/greeting") == b"hello"
    assert output(h5fs, "cat", "s3://bucket/notes.txt") == b"plain"
    assert b"greeting" in output(h5fs, "tree", "s3://bucket/")
    assert b"dir.h5/bare/cube" in output(h5fs, "cat", "s3://bucket/.index.tsv")
    output(h5fs, "cp", "s3://bucket/run.h5/cube@3.npy", tmp_path)
    assert np.array_equal(np.load(tmp_path / "cube@3.npy"), CUBE[3])
    assert output(h5fs, "shell", "s3://bucket/run.h5", "--", "cat", "greeting") == b"hello"
    output(h5fs, "repack", "s3://bucket/run.h5", tmp_path / "copy.h5")
    output(h5fs, "diff", "s3://bucket/run.h5", tmp_path / "copy.h5")
    assert_refused(h5fs("cat", "s3://bucket/run.h5/absent"), "run.h5/absent")
    assert_refused(h5fs("cat", "s3://bucket/absent.h5/data"), "absent.h5", "404")


def test_diff_compares_a_prefix_with_a_folder(h5fs, bucket, s3, tmp_path):
    save(bucket / "sub/a.h5", x=1)
    (bucket / "sub/notes.txt").write_text("plain")
    copy = shutil.copytree(bucket, tmp_path / "copy")
    output(h5fs, "diff", "s3://bucket/", copy)
    save(copy / "sub/a.h5", x=2)
    (copy / "sub/notes.txt").write_text("plane")
    done = h5fs("diff", "s3://bucket/sub/", copy / "sub")
    assert (done.returncode, len(done.stdout.splitlines())) == (1, 2), done


def test_a_prefix_is_a_folder_whatever_its_keys(mount, bucket, s3):
    odd = ["a b+c%20d.h5", "ü&<é>#?.h5", " padded ", "no-suffix"]
    for name in odd:
        save(bucket / "top" / name, name=name)
    save(bucket / "top/sub/deep.h5", x="deep")
    (bucket / "top/empty").touch()
    (bucket / "top/fake.h5").write_text("text")
    s3.backend.page_size = 2
    s3.backend.extra_keys = ("top/", "top/marked/")
    mounted = mount("s3://bucket/top/")
    assert sorted(os.listdir(mounted)) == sorted([*odd, "sub", "empty", "fake.h5", "marked"])
    assert [(mounted / name / "name").read_text() for name in odd] == odd
    assert (mounted / "sub/deep.h5/x").read_text() == "deep"
    assert (mounted / "empty").read_bytes() == b""
    assert (mounted / "fake.h5").read_text() == "text"
    assert os.listdir(mounted / "marked") == []
    assert not (mounted / "absent").exists()
    save(bucket / "top/new.h5", x="new")
    (bucket / "top/empty").unlink()
    wait_until(lambda: {"new.h5", "empty"} & set(os.listdir(mounted)) == {"new.h5"}, 60)


def test_a_replaced_object_is_a_change(mount, bucket, s3):
    mounted = mount("s3://bucket/run.h5")
    assert (mounted / "greeting").read_text() == "hello"
    save(bucket / "run.h5", greeting="again", other=1)
    wait_until(lambda: (mounted / "other").exists(), 60)
    assert (mounted / "greeting").read_text() == "again"


@pytest.mark.parametrize("heeds_conditions", [True, False])
def test_one_descriptor_never_mixes_two_versions(mount, bucket, web, heeds_conditions):
    large = np.tile(CUBE, (3, 1, 1))
    save(bucket / "large.h5", data=large)
    files = web.backend
    if not heeds_conditions:
        web.backend = lambda request: (request.headers.pop("if-match", None), files(request))[1]
    mounted = mount(f"{web.url}/bucket/large.h5")
    with open(mounted / "data", "rb", buffering=0) as stream:
        assert os.pread(stream.fileno(), 100, 4096) == large.tobytes()[4096:4196]
        save(bucket / "large.h5", data=~large)
        with fails_with(errno.ESTALE):
            os.pread(stream.fileno(), 100, large.nbytes - 100)
    assert (mounted / "data@599").read_bytes() == (~large[599]).tobytes()


def test_links_and_sources_lead_only_beside_the_object(mount, bucket, s3, web, tmp_path):
    save(bucket / "a/be side.h5", x=[1, 2], words=["one", "two"])
    save(bucket / "a/sub/below.h5", x=[3, 4])
    save(bucket / "above.h5", x=[9, 9])
    save(tmp_path / "local/private.h5", x=[9, 9])
    (tmp_path / "raw").write_bytes(b"private!")
    refused = {
        "up": "../above.h5",
        "local": str(tmp_path / "local/private.h5"),
        "host": f"{web.url}/bucket/above.h5",
        "key": "s3://bucket/above.h5",
    }
    links = {"beside": "be side.h5", "below": "sub/../sub/below.h5", "moved": "/old/be side.h5"}
    with h5py.File(bucket / "a/main.h5", "w") as file:
        for name, target in {**links, **refused}.items():
            file[name] = h5py.ExternalLink(target, "x")
            layout = h5py.VirtualLayout((2,), "i8")
            layout[:] = h5py.VirtualSource(target, "x", (2,))
            file.create_virtual_dataset(f"virtual-{name}", layout)
        # libhdf5 opens the source of a variable type by itself.
        layout = h5py.VirtualLayout((2,), h5py.string_dtype())
        layout[:] = h5py.VirtualSource("be side.h5", "words", (2,))
        file.create_virtual_dataset("words", layout)
        file.create_dataset("raw", (1,), "i8", external=[(str(tmp_path / "raw"), 0, 8)])
        layout = h5py.VirtualLayout((1,), ">f8")
        layout[:] = h5py.VirtualSource(".", "raw", (1,))
        file.create_virtual_dataset("virtual-raw", layout)
    mounted = mount("s3://bucket/a/main.h5", "external=any")
    for kind in ["", "virtual-"]:
        for name, values in {"beside": [1, 2], "below": [3, 4], "moved": [1, 2]}.items():
            assert load(mounted / f"{kind}{name}.npy").tolist() == values
        for name in [*refused, "raw"]:
            with fails_with(errno.ENOENT, errno.EIO):
                (mounted / f"{kind}{name}").read_bytes()
    assert (mounted / "words").read_text().split() == ["one", "two"]
    assert web.requests == []
    assert all(request.path.startswith("/bucket/a/") for request in s3.requests if request.range)
    assert not (mount("s3://bucket/a/main.h5", "external=none") / "beside").exists()


def test_a_family_of_objects_opens_by_its_first(h5fs, bucket, s3):
    with h5py.File(bucket / "part%d.h5", "w", driver="family", memb_size=MIB) as file:
        file["cube"] = CUBE[:100]
    assert output(h5fs, "cat", "s3://bucket/part0.h5/cube@99") == CUBE[99].tobytes()


def test_a_url_is_only_read(h5fs, fuse, s3, point, tmp_path):
    (tmp_path / "table.csv").write_text("a\n1\n")
    for arguments in [
        ["-o", "rw", "s3://bucket/run.h5", point],
        ["-o", "rw", "s3://bucket/", point],
        ["recover", "s3://bucket/run.h5"],
        ["repack", "s3://bucket/run.h5"],
        ["import", tmp_path / "table.csv", "s3://bucket/run.h5/table"],
        ["cp", "s3://bucket/run.h5/greeting", "s3://bucket/copy"],
    ]:
        status = 2 if arguments[0] == "repack" else 1
        assert_refused(h5fs(*arguments, cwd=tmp_path), "only be read", status=status)
    assert not (tmp_path / "s3:").exists()
