"""Other people's servers: nginx, rclone, SeaweedFS, and the emulators of Azure and Google."""

# The fixtures are imported, which looks to ruff like unused and redefined names.
# ruff: noqa: F401, F811

import itertools
import os
import shutil
from dataclasses import replace

import numpy as np
import pytest

from servers import Relay, Reply, Server, programs, s3_variables
from servers.s3 import presigned
from support import assert_refused, wait_until
from support.remote import CUBE, bucket, isolation, load, needs, output, s3, save

ODD = "a b+c%d=é.h5"


@pytest.fixture(autouse=True)
def more_files(bucket):
    save(bucket / "sub" / ODD, x="odd")
    (bucket / "notes.txt").write_text("plain")
    (bucket / "empty").touch()


def unreliable(url):
    """Relays to a server, but fails some first attempts and cuts off others."""
    seen, turns = set(), itertools.count()

    def relay(request):
        key = (request.target, request.range and request.range.stop)
        turn = None if key in seen else next(turns) % 4
        seen.add(key)
        if turn == 1:
            return Reply(503)
        return replace(Relay(url)(request), cut_at=0.7 if turn == 2 else None)

    return Server(relay, delay=0.002)


def check_folder(mounted):
    assert sorted(os.listdir(mounted)) == ["empty", "notes.txt", "run.h5", "sub"]
    assert os.listdir(mounted / "sub") == [ODD]
    assert (mounted / "sub" / ODD / "x").read_text() == "odd"
    assert (mounted / "notes.txt").read_text() == "plain"
    assert (mounted / "empty").read_bytes() == b""
    assert np.array_equal(load(mounted / "run.h5/cube.npy"), CUBE)
    assert not (mounted / "absent").exists()
    assert mounted.log() == ""


@needs("nginx")
def test_nginx(h5fs, mount, bucket, tmp_path):
    rules = """
        location /moved { return 302 /bucket/run.h5; }
        location /down { return 302 http://127.0.0.1:1/; }
        location /whole/ { alias BUCKET/; max_ranges 0; }
        location /untagged/ { alias BUCKET/; etag off; }
    """.replace("BUCKET", str(bucket))
    with programs.nginx(bucket.parent, tmp_path / "nginx", rules) as (plain, secure, certificate):
        trust = {"SSL_CERT_FILE": certificate}
        check_folder(mount(f"{secure}/bucket/", env=trust))
        with unreliable(plain) as server:
            check_folder(mount(f"{server.url}/bucket"))
        assert output(h5fs, "cat", f"{secure}/moved/greeting", env=trust) == b"hello"
        assert output(h5fs, "cat", f"{plain}/bucket/notes.txt") == b"plain"
        assert b"bucket/run.h5/cube" in output(h5fs, "cat", f"{plain}/.index.tsv")
        assert output(h5fs, "cat", f"{plain}/untagged/run.h5/cube") == CUBE.tobytes()
        assert_refused(h5fs("ls", f"{secure}/bucket/run.h5"), "certificate")
        assert_refused(h5fs("ls", f"{secure}/down", env=trust), "insecure")
        assert_refused(h5fs("ls", f"{plain}/whole/run.h5"), "ignores range")


@pytest.mark.parametrize(
    "start",
    [
        pytest.param(programs.rclone_s3, marks=needs("rclone")),
        pytest.param(programs.seaweedfs, marks=needs("weed")),
    ],
)
def test_an_s3_server(h5fs, mount, bucket, tmp_path, start):
    with start(bucket.parent, tmp_path / "server") as url, unreliable(url) as server:
        check_folder(mount("s3://bucket/", env=s3_variables(server.url)))
        wrong = {**s3_variables(url), "AWS_SECRET_ACCESS_KEY": "wrong"}
        assert_refused(h5fs("ls", "s3://bucket/run.h5", env=wrong), "403")
        assert output(h5fs, "cat", presigned(url, f"/bucket/sub/{ODD}") + "/x") == b"odd"


@needs("azurite-blob")
def test_azurite(h5fs, mount, bucket, tmp_path):
    shutil.copytree(bucket / "sub", bucket.parent / "public")
    with programs.azurite(bucket.parent, tmp_path / "server") as url:
        account = f"AccountName={programs.AZURE_ACCOUNT};AccountKey={programs.AZURE_KEY}"
        connection = {"AZURE_STORAGE_CONNECTION_STRING": f"{account};BlobEndpoint={url};"}
        check_folder(mount("az://bucket/", env=connection))
        env = {"AZURE_STORAGE_ENDPOINT": url, "AZURE_STORAGE_ACCOUNT": programs.AZURE_ACCOUNT}
        assert output(h5fs, "cat", f"az://public/{ODD}/x", env=env) == b"odd"
        assert_refused(h5fs("ls", "az://bucket/run.h5", env=env), "no credentials")
        env["AZURE_STORAGE_SAS_TOKEN"] = "?" + programs.azure_token("bucket")
        check_folder(mount("az://bucket/", env=env))
        # The endpoint in the variables is this account's, so its own URLs lead there too.
        token, host = (
            env.pop("AZURE_STORAGE_SAS_TOKEN"),
            f"{programs.AZURE_ACCOUNT}.%s.core.windows.net",
        )
        check_folder(mount(f"https://{host % 'blob'}/bucket{token}", env=env))
        check_folder(mount(f"abfss://bucket@{host % 'dfs'}/", env=connection))
        for path in [
            f"/run.h5{token}/greeting",
            f"/run.h5/greeting{token}",
            f"{token}/run.h5/greeting",
        ]:
            assert output(h5fs, "cat", f"https://{host % 'dfs'}/bucket{path}", env=env) == b"hello"


@needs("gcp-storage-emulator")
def test_googles_objects_in_an_emulator(h5fs, mount, bucket, tmp_path):
    with programs.google_emulator(bucket.parent, tmp_path / "server") as url:
        env = {"STORAGE_EMULATOR_HOST": url}
        assert np.array_equal(load(mount("gs://bucket/run.h5", env=env) / "cube.npy"), CUBE)
        assert_refused(h5fs("ls", "gs://bucket/absent.h5", env=env), "404")


def test_googles_listings_which_are_written_as_s3s(mount, s3):
    s3.backend.is_public = True
    check_folder(mount("gs://bucket/", env={"STORAGE_EMULATOR_HOST": s3.url}))


@needs("rclone")
def test_a_file_on_rclones_mount_is_read_in_order(mount, s3, tmp_path):
    with programs.rclone_mount(s3.url, "bucket", tmp_path / "rclone") as folder:
        mounted = mount(folder / "run.h5")
        assert np.array_equal(load(mounted / "cube.npy"), CUBE)
        assert np.array_equal(load(mounted / "cube@:,3,4.npy"), CUBE[:, 3, 4])
        mounted.unmount()
    # Each jump makes rclone start a new download.
    assert len([request for request in s3.requests if request.path.endswith("run.h5")]) < 40


def test_a_file_on_another_fuse_mount_is_seen_to_change(mount, bucket, tmp_path):
    # The other mount is h5fs too, of a file that holds the inner one as a dataset.
    def wrap(name):
        save(tmp_path / "outer/outer.h5", inner=np.fromfile(bucket / name, "u1"))

    wrap("run.h5")
    mounted = mount(mount(tmp_path / "outer/outer.h5") / "inner")
    assert np.array_equal(load(mounted / "cube.npy"), CUBE)
    wrap(f"sub/{ODD}")
    wait_until(lambda: os.path.exists(mounted / "x"), 60)
    assert (mounted / "x").read_text() == "odd"
