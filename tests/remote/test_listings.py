"""A listing is complete, or it is an error."""

# The fixtures are imported, which looks to ruff like unused and redefined names.
# ruff: noqa: F401, F811

import errno
import gzip
import itertools
import os
import tarfile
from dataclasses import replace

import h5py
import pytest

from servers import Files, Reply, Server
from support import assert_refused, fails_with
from support.remote import bucket, isolation, output, s3, save, web

HTML = {"content-type": "text/html"}


@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_a_server_with_only_the_first_version_is_listed_by_marker(h5fs, bucket, s3, scheme):
    names = ["a", "b &+é", "c", "d", "e", "run.h5"]
    for name in ["a", "b &+é", "c/1", "c/2", "d/1", "e"]:
        save(bucket / name, x=1)
    s3.backend.list_version, s3.backend.page_size, s3.backend.is_public = 1, 2, scheme == "gs"
    listed = output(h5fs, "ls", f"{scheme}://bucket/", env={"STORAGE_EMULATOR_HOST": s3.url})
    assert listed.decode().splitlines() == names


def page(rest, key="a"):
    entry = f"<Contents><Key>{key}</Key><Size>1</Size></Contents>" if key else ""
    return Reply(200, body=f"<ListBucketResult>{entry}{rest}</ListBucketResult>".encode())


def token(value):
    return f"<NextContinuationToken>{value}</NextContinuationToken>"


TRUNCATED = "<IsTruncated>true</IsTruncated>"
FAULTY_LISTINGS = {
    "marker ignored": (lambda _: page(TRUNCATED), "does not end"),
    "tokens in a circle": (lambda n: page(token(n % 3)), "does not end"),
    "no way on": (lambda _: page(TRUNCATED, key=None), "stops short"),
    "cut off": (lambda _: replace(page(""), cut_at=0.77, framing="close"), "cut off"),
    "an error": (lambda _: Reply(200, body=b"<Error><Code>Oops</Code></Error>"), "malformed"),
    "a web page": (lambda _: Reply(200, HTML, b"<html></html>"), "malformed"),
    "nothing": (lambda _: Reply(200), "malformed"),
    "a part": (lambda _: replace(page(""), status=206), "a part"),
}


@pytest.mark.parametrize("fault", FAULTY_LISTINGS)
def test_a_buckets_listing_that_may_lack_a_name_is_an_error(h5fs, s3, fault):
    (reply, cause), turns = FAULTY_LISTINGS[fault], itertools.count()
    s3.backend = lambda _: reply(next(turns))
    assert_refused(h5fs("ls", "s3://bucket/"), cause)


def test_every_key_is_listed_though_no_path_can_hold_it(h5fs, mount, bucket, s3, tmp_path):
    long, healthy = "n" * 300, s3.backend
    save(bucket / "top/both/inside.h5", x="folder")
    s3.backend.extra_keys = ("top//stray", "top/../up", "top/tab\t")

    def backend(request):
        if request.path in ["/bucket/top/both", f"/bucket/top/{long}"]:
            return Files(bucket)(replace(request, target="/run.h5"))
        if len(request.path) > 255:
            return Reply(404)
        reply = healthy(request)
        if request.query.get("prefix") == "top/":
            size = (bucket / "run.h5").stat().st_size
            more = [
                f"<Contents><Key>top/{it}</Key><Size>{size}</Size></Contents>"
                for it in ["both", long]
            ]
            reply.body = reply.body.replace(b"<IsTr", "".join(more).encode() + b"<IsTr")
        return reply

    s3.backend = backend
    mounted = mount("s3://bucket/top/")
    shown = {name.partition("~")[0]: mounted / name for name in os.listdir(mounted)}
    assert sorted(shown) == ["", "..", "both", "both_", long[:200], "tab\t"]
    assert (shown["both"] / "greeting").read_text() == "hello"
    assert (shown[long[:200]] / "greeting").read_text() == "hello"
    assert (shown["both_"] / "inside.h5/x").read_text() == "folder"
    for name in ["", "..", "tab\t"]:
        with fails_with(errno.EIO):
            shown[name].read_bytes()
    assert h5fs("cp", "-r", "s3://bucket/top/", tmp_path / "copy").returncode == 1
    assert h5fs("diff", "s3://bucket/top/", "s3://bucket/top/").returncode == 2


def test_a_data_lakes_folders_are_folders_and_its_pages_are_followed(h5fs, bucket):
    def blob(name, kind):
        properties = f"<Properties><ResourceType>{kind}</ResourceType></Properties>"
        return f"<Blob><Name>{name}</Name>{properties}</Blob>"

    pages = {
        ("p/", None): (blob("p/empty", "directory"), "second"),
        ("p/", "second"): ("", "third"),
        ("p/", "third"): (blob("p/run.h5", "file"), ""),
    }

    def lake(request):
        if "comp" in request.query:
            blobs, marker = pages.get(
                (request.query.get("prefix"), request.query.get("marker")), ("", "")
            )
            xml = f"<Blobs>{blobs}</Blobs><NextMarker>{marker}</NextMarker>"
            return Reply(200, body=f"\ufeff<EnumerationResults>{xml}</EnumerationResults>".encode())
        if request.path in ["/box/p", "/box/p/empty"]:
            return Reply(416) if request.range else Reply(200, {"x-ms-resource-type": "directory"})
        return Files(bucket)(replace(request, target=request.target.removeprefix("/box/p")))

    with Server(lake) as server:
        env = {"AZURE_STORAGE_ENDPOINT": server.url, "AZURE_STORAGE_ACCOUNT": "lake"}
        for url in ["az://box/p", "az://box/p/", "abfss://box@lake.dfs.core.windows.net/p"]:
            assert output(h5fs, "ls", url, env=env).split() == [b"empty", b"run.h5"]
            assert output(h5fs, "ls", f"{url}/empty".replace("//e", "/e"), env=env) == b""
        assert output(h5fs, "cat", "az://box/p/run.h5/greeting", env=env) == b"hello"


def with_pages(web, pages):
    files = web.backend
    web.backend = lambda request: pages.get(request.target) or files(request)
    return f"{web.url}/bucket/"


def html(text, **headers):
    return Reply(200, HTML | headers, text.encode())


def test_an_index_is_followed_through_its_pages(h5fs, bucket, web):
    for name in "abc":
        (bucket / name).write_text(name)
    pages = {
        "/bucket/": html("<a href=a>a</a> <a href='?page=2'>2</a>"),
        "/bucket/?page=2": html(f"<a href={web.url}/bucket/b>b</a>", link='</more>; rel="next"'),
        "/more": html("<base href=/bucket/><a href=c>c</a><a rel=next href=last.html>&gt;</a>"),
        "/bucket/last.html": html("<a href=run.h5>run</a>"),
    }
    assert output(h5fs, "ls", with_pages(web, pages)).split() == [b"a", b"b", b"c", b"run.h5"]
    del pages["/more"]
    assert_refused(h5fs("ls", f"{web.url}/bucket/"), "404")


@pytest.mark.parametrize("link", ["?pageNumber=2", "?from=1", "index2.html", "page/2/"])
def test_every_kind_of_pager_is_followed_once(h5fs, bucket, web, link):
    (bucket / "a").write_text("a")
    pager = f"<a href=/bucket/>1</a> <a href=/bucket/{link}>2</a> <a href=/about.html>More</a>"
    pages = {
        "/bucket/": html(f"<a href=a>a</a>{pager}"),
        f"/bucket/{link}": html(f"<a href=/bucket/run.h5>run.h5</a>{pager}"),
    }
    assert output(h5fs, "ls", with_pages(web, pages)).split() == [b"a", b"run.h5"]


@pytest.mark.parametrize("reply", [Reply(302, {"location": "/login/"}), Reply(403), Reply(404)])
def test_a_subfolder_that_is_withheld_is_not_empty(h5fs, mount, web, reply):
    pages = {"/bucket/": html("<a href=sub/>sub/</a>"), "/bucket/sub/": reply}
    url = with_pages(web, pages | {"/login/": html("<a href=sso>Sign in</a>")})
    assert h5fs("tree", url).returncode == 1
    causes = {302: [errno.EIO, errno.ENOENT], 403: [errno.EACCES], 404: [errno.EIO, errno.ENOENT]}
    with fails_with(*causes[reply.status]):
        os.listdir(mount(url) / "sub")


def test_a_login_page_in_place_of_a_file_is_no_data(h5fs, bucket, web):
    (bucket / "table.csv").write_text("<html>Please log in</html>")
    files = web.backend
    web.backend = lambda request: replace(reply := files(request), headers=reply.headers | HTML)
    assert_refused(h5fs("cat", f"{web.url}/bucket/table.csv"), "web page")
    assert output(h5fs, "cat", f"{web.url}/bucket/run.h5/greeting") == b"hello"


WHOLE = "<html><body><a href=run.h5>run</a> <a href=more.h5>more</a></body></html>"
FAULTY_PAGES = {
    "cut off": replace(html(WHOLE), cut_at=0.48, framing="close"),
    "Content-Encoding": Reply(
        200, HTML | {"content-encoding": "gzip"}, gzip.compress(WHOLE.encode())
    ),
    "another server": html("<a href=run.h5>run</a><a rel=next href=//localhost:1/>on</a>"),
    "no index": html("<h1>Down for maintenance</h1>"),
    "login": Reply(302, {"location": "/login/"}),
}


@pytest.mark.parametrize("cause", FAULTY_PAGES)
def test_an_index_page_that_may_lack_a_name_is_an_error(h5fs, web, cause):
    login = html("<a href=help>help</a><input type=password>")
    url = with_pages(web, {"/bucket/": FAULTY_PAGES[cause], "/login/": login})
    assert_refused(h5fs("ls", url), cause)


def test_a_listed_name_that_the_server_does_not_give_is_not_left_out(h5fs, web, tmp_path):
    url = with_pages(web, {"/bucket/": html(WHOLE + "<a href=caf%E9.h5>in Latin-1</a>")})
    assert len(h5fs("ls", url).stdout.splitlines()) == 3
    done = h5fs("cp", "-r", url, tmp_path / "copy")
    assert done.returncode == 1
    assert "more.h5" in done.stderr
    assert (tmp_path / "copy/run.h5/greeting").read_text() == "hello"


def test_an_archive_of_hdf5_files_is_an_ordinary_object(h5fs, bucket, s3):
    with tarfile.open(bucket / "runs", "w", format=tarfile.GNU_FORMAT) as archive:
        archive.add(bucket / "run.h5", "run.h5")
    assert output(h5fs, "cat", "s3://bucket/runs") == (bucket / "runs").read_bytes()


def test_a_large_user_block_is_found_under_any_name_of_no_other_format(h5fs, bucket, s3):
    with h5py.File(bucket / "scan.dat", "w", userblock_size=1 << 17) as file:
        file["x"] = 1
    assert b"scan.dat/x" in output(h5fs, "cat", "s3://bucket/.index.tsv")
