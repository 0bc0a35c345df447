"""Logging in to web servers, and where a secret may go. All servers and proxies are on loopback."""

# The fixtures are imported, which looks to ruff like unused and redefined names.
# ruff: noqa: F401, F811

import base64
import itertools
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

import h5py
import pytest

from servers import KEY_ID, SECRET, Files, Reply, Server
from support import assert_refused
from support.remote import CUBE, bucket, isolation, output, save, web

PASSWORD = "Basic " + base64.b64encode(b"me:hush word").decode()
NETRC = (
    "#old\nmachine LocalHost login me password hush\\ word\ndefault login me password hush-any\n"
)
TOKEN = {"H5FS_BEARER_TOKEN": "hush-token"}


def secrets(server):
    names = ["authorization", "cookie"]
    return {it.headers[name] for it in server.requests for name in names if name in it.headers}


class Earthdata:
    """Data on `web`, which sends strangers to log in at another host, and then on to storage."""

    def __init__(self, web, login, storage):
        self.web, self.login, self.storage = web, login, storage
        self.states, self.session, self.logins = itertools.count(), "hush-1", 0
        web.backend, login.backend = self.data, self.gate

    def data(self, request):
        cookies = request.headers.get("cookie", "").split("; ")
        if request.path == "/back":
            if f"state={request.query['state']}" not in cookies:
                return Reply(400)
            session = {"set-cookie": f"session={self.session}; Path=/; HttpOnly"}
            return Reply(302, {"location": request.query["to"], **session})
        has_token = request.headers.get("authorization") == "Bearer hush-token"
        if has_token or f"session={self.session}" in cookies:
            return Reply(303, {"location": f"{self.storage.url}{request.path}?sig={self.session}"})
        state, gate = next(self.states), self.login.url.replace("127.0.0.1", "localhost")
        cookie = {"set-cookie": f"state={state}; Path=/"}
        return Reply(302, {"location": f"{gate}/?state={state}&to={request.path}", **cookie})

    def gate(self, request):
        if request.headers.get("authorization") != PASSWORD:
            return Reply(401)
        self.logins += 1
        return Reply(302, {"location": f"{self.web.url}/back{request.target[1:]}"})


@pytest.fixture
def earthdata(bucket, web):
    def stored(request):
        return Files(bucket)(request) if request.query == {"sig": site.session} else Reply(403)

    with Server(None) as login, Server(stored) as storage:
        site = Earthdata(web, login, storage)
        yield site


def test_netrc_logs_in_once_and_again_when_the_session_ends(mount, earthdata, tmp_path):
    (tmp_path / "logins").write_text(NETRC)
    mounted = mount(f"{earthdata.web.url}/run.h5", env={"NETRC": "logins"}, cwd=tmp_path)
    assert (mounted / "cube@3").read_bytes() == CUBE[3].tobytes()
    assert earthdata.logins == 1
    earthdata.session = "hush-2"
    assert (mounted / "cube").read_bytes() == CUBE.tobytes()
    assert earthdata.logins == 2
    assert secrets(earthdata.login) == {PASSWORD}
    assert not any("authorization" in request.headers for request in earthdata.web.requests)
    assert secrets(earthdata.storage) == set()
    told = [mounted.log(), (mounted / "cube.info").read_text(), Path("/proc/mounts").read_text()]
    assert not [text for text in told if "hush" in text]


def test_a_token_goes_only_to_the_host_that_was_named_first(h5fs, bucket, earthdata):
    save(bucket / "main.h5", link=h5py.ExternalLink("run.h5", "greeting"))
    url = f"{earthdata.web.url}/main.h5/link"
    with Server(Files(bucket)) as other:
        public = f"{other.url}/run.h5/greeting"
        assert output(h5fs, "cat", url, public, env=TOKEN) == b"hellohello"
        host = {"H5FS_BEARER_HOST": urlsplit(url).netloc}
        assert output(h5fs, "cat", public, url, env=TOKEN | host) == b"hellohello"
        assert secrets(other) == secrets(earthdata.storage) == set()
    assert_refused(h5fs("cat", url, env={"H5FS_BEARER_TOKEN": "expired"}), "401")
    assert secrets(earthdata.login) == set()


def test_a_failed_login_says_why_and_tells_no_secret(h5fs, earthdata, tmp_path):
    url = f"{earthdata.web.url}/run.h5"
    for netrc, cause in [
        ("default login me password hush\\ word", "no credentials for localhost"),
        ("machine localhost login me password hush", r"localhost:\d+ refuses the credentials"),
        ("machine localhost login me password hush hush", ".netrc is malformed"),
    ]:
        (tmp_path / ".netrc").write_text(netrc)
        done = h5fs("ls", url)
        assert_refused(done, "401", cause)
        assert "hush" not in done.stderr
    earthdata.login.backend = lambda _: Reply(200, {"content-type": "text/html"}, b"Log in")
    assert_refused(h5fs("ls", url), "login")


def test_credentials_none_sends_no_secret(h5fs, earthdata, tmp_path):
    (tmp_path / ".netrc").write_text(NETRC)
    done = h5fs("ls", "-o", "credentials=none", f"{earthdata.web.url}/run.h5", env=TOKEN)
    assert_refused(done, "no credentials")
    assert secrets(earthdata.web) == secrets(earthdata.login) == set()


@pytest.fixture
def proxy(bucket, monkeypatch):
    """Stands for every other machine, so that no name is looked up."""

    def answer(request):
        reply = Files(bucket.parent)(replace(request, target=urlsplit(request.target).path))
        reply.headers["set-cookie"] = "session=hush"
        return Reply(401) if "private" in request.target else reply

    with Server(answer) as server:
        for name in ["HTTP_PROXY", "http_proxy"]:
            monkeypatch.setenv(name, server.url)
        for name in ["NO_PROXY", "no_proxy"]:
            monkeypatch.setenv(name, "")
        yield server


def test_no_secret_leaves_the_machine_in_the_clear(h5fs, web, proxy, tmp_path):
    (tmp_path / ".netrc").write_text("machine far.invalid login me password hush")
    (tmp_path / "token").write_text("hush")
    far, path = "http://far.invalid", "bucket/run.h5/cube@199"
    keys = {"AWS_ENDPOINT_URL": far, "AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET}
    role = {"AWS_WEB_IDENTITY_TOKEN_FILE": tmp_path / "token", "AWS_ROLE_ARN": "role"}
    for url, env in [
        (f"{far}/{path}", {}),
        (f"{far}/{path}?download=1", TOKEN),
        (f"{web.url}/{path}", TOKEN),
    ]:
        assert output(h5fs, "cat", url, env=env) == CUBE[199].tobytes()
    for url, env in [
        (f"{far}/private.h5", TOKEN),
        (f"http://me:hush@far.invalid/{path}", {}),
        (f"{far}/{path}?X-Amz-Signature=hush", {}),
        (f"s3://{path}", keys | {"AWS_SESSION_TOKEN": "hush"}),
        (f"s3://{path}", role | {"AWS_ENDPOINT_URL_STS": far}),
        (f"gs://{path}", {"STORAGE_EMULATOR_HOST": far, "GOOGLE_OAUTH_ACCESS_TOKEN": "hush"}),
        (f"az://{path}", {"AZURE_STORAGE_ENDPOINT": far, "AZURE_STORAGE_SAS_TOKEN": "sig=hush"}),
    ]:
        assert_refused(h5fs("cat", url, env=env), "use https")
    assert secrets(web) == {"Bearer hush-token"}
    assert secrets(proxy) == set()
    assert output(h5fs, "cat", f"s3://{path}", env=keys) == CUBE[199].tobytes()
    assert "hush" not in str(proxy.requests)


def test_azures_variables_serve_only_their_own_account(h5fs, proxy):
    env = {"AZURE_STORAGE_ACCOUNT": "mine", "AZURE_STORAGE_KEY": "aHVzaA=="}
    url = "http://other.blob.core.windows.net/bucket/run.h5/greeting"
    assert output(h5fs, "cat", url, env=env) == b"hello"
    assert secrets(proxy) == set()
