"""Where a bucket's credentials come from. The metadata services here are mocks on loopback."""

# The fixtures are imported, which looks to ruff like unused and redefined names.
# ruff: noqa: F401, F811

import json

import pytest

from servers import KEY_ID, SECRET, Files, Reply, Server
from support import assert_refused, run
from support.remote import bucket, isolation, output, s3

GREETING = "s3://bucket/run.h5/greeting"
NO_KEYS = {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}
USUAL_FILES = {"AWS_CONFIG_FILE": "", "AWS_SHARED_CREDENTIALS_FILE": ""}


def identity(request):
    """What the three clouds' metadata services answer."""
    if request.path.endswith("/security-credentials/") or request.method == "PUT":
        return Reply(200, body=b"role")
    keys = {"AccessKeyId": KEY_ID, "SecretAccessKey": SECRET, "Token": "session"}
    token = {"access_token": "machine", "expires_in": 3600, "expires_on": "32472144000"}
    return Reply(
        200, body=json.dumps({**keys, **token, "Expiration": "2999-01-01T00:00:00Z"}).encode()
    )


@pytest.fixture
def metadata(monkeypatch):
    with Server(identity) as server:
        for name in ["AWS_EC2_METADATA_SERVICE_ENDPOINT", "IDENTITY_ENDPOINT"]:
            monkeypatch.setenv(name, server.url)
        for name in ["GCE_METADATA_HOST", "GCE_METADATA_IP"]:
            monkeypatch.setenv(name, server.url.removeprefix("http://"))
        yield server


def endpoints(url):
    names = ["AWS_ENDPOINT_URL", "STORAGE_EMULATOR_HOST", "AZURE_STORAGE_ENDPOINT"]
    return {**dict.fromkeys(names, url), "AZURE_STORAGE_ACCOUNT": "account"}


@pytest.mark.parametrize(
    ("scheme", "proof"), [("s3", KEY_ID), ("gs", "Bearer machine"), ("az", "Bearer machine")]
)
def test_the_machines_identity_is_used_only_when_asked_for(h5fs, bucket, metadata, scheme, proof):
    path = GREETING.replace("s3", scheme)
    with Server(Files(bucket.parent)) as server:
        assert output(h5fs, "cat", path, env=endpoints(server.url)) == b"hello"
        assert metadata.requests == []
        assert not any("authorization" in request.headers for request in server.requests)
        asked = ["cat", "-o", "credentials=instance", path]
        assert output(h5fs, *asked, env=endpoints(server.url)) == b"hello"
        assert proof in server.requests[-1].headers["authorization"]
        metadata.backend = lambda _: Reply(404)
        assert_refused(h5fs(*asked, env=endpoints(server.url)), "cannot get credentials")


def test_a_refusal_says_whether_there_were_credentials(h5fs, s3, metadata):
    assert_refused(h5fs("cat", GREETING, env=NO_KEYS), "403", "no credentials")
    assert_refused(h5fs("cat", "-o", "credentials=none", GREETING), "403", "no credentials")
    assert_refused(h5fs("cat", GREETING, env={"AWS_SECRET_ACCESS_KEY": ""}), "only one is set")
    done = h5fs("cat", GREETING, env={"AWS_SECRET_ACCESS_KEY": "hush-wrong"})
    assert_refused(done, "403", "SignatureDoesNotMatch")
    assert "hush" not in done.stderr and KEY_ID not in done.stderr
    assert_refused(h5fs("ls", "s3://absent/"), "404", "NoSuchBucket")
    assert metadata.requests == []


def test_a_profile_gives_keys_region_and_endpoint(h5fs, mount, s3, tmp_path):
    s3.backend.region, s3.backend.token = "eu-north-1", "session/token=="
    (tmp_path / ".aws").mkdir()
    (tmp_path / ".aws/credentials").write_text(
        f"# saved on Windows\r\n[lab]\r\naws_access_key_id = {KEY_ID}\r\n"
        f"aws_secret_access_key={SECRET}\r\naws_session_token = session/token==\r\n"
    )
    (tmp_path / ".aws/config").write_text(
        "[default]\nsso_session = work\n\n[profile lab]\nregion = eu-north-1\nservices = mine\n\n"
        "[services mine]\nsts =\n  endpoint_url = http://127.0.0.1:1\n"
        f"s3 =\n  endpoint_url = {s3.url}\n"
    )
    env = {**NO_KEYS, **USUAL_FILES, "AWS_ENDPOINT_URL": "", "AWS_PROFILE": "lab"}
    assert output(h5fs, "cat", GREETING, env=env) == b"hello"
    assert all("eu-north-1" in request.headers["authorization"] for request in s3.requests)
    relative = {**env, "AWS_SHARED_CREDENTIALS_FILE": ".aws/credentials"}
    assert (mount("s3://bucket/run.h5", env=relative, cwd=tmp_path) / "greeting").exists()
    env["AWS_ENDPOINT_URL"] = s3.url
    assert_refused(h5fs("cat", GREETING, env={**env, "AWS_PROFILE": "typo"}), "no AWS profile")
    assert_refused(h5fs("cat", GREETING, env={**env, "AWS_PROFILE": ""}), "export-credentials")


def test_a_web_identity_is_exchanged_for_keys(h5fs, s3, tmp_path):
    s3.backend.token = "session"
    (tmp_path / "token").write_text("web-token")
    keys = (
        f"<AccessKeyId>{KEY_ID}</AccessKeyId><SecretAccessKey>{SECRET}</SecretAccessKey>"
        "<SessionToken>session</SessionToken><Expiration>2999-01-01T00:00:00Z</Expiration>"
    )
    for element in ["Credentials", "AssumeRoleWithWebIdentityResult", "Response"]:
        keys = f"<{element}>{keys}</{element}>"
    with Server(lambda _: Reply(200, body=keys.encode())) as sts:
        env = {"AWS_WEB_IDENTITY_TOKEN_FILE": tmp_path / "token", "AWS_ROLE_ARN": "role"}
        env |= {**NO_KEYS, "AWS_ENDPOINT_URL_STS": sts.url}
        assert output(h5fs, "cat", GREETING, env=env) == b"hello"


def test_a_bucket_in_another_region_is_found(h5fs, s3):
    s3.backend.region = "ap-south-1"
    assert output(h5fs, "cat", GREETING) == b"hello"


def test_google_takes_a_token_or_a_service_accounts_key(h5fs, bucket, tmp_path):
    account = {"private_key_id": "id", "client_email": "tests@localhost"}
    account["private_key"] = run("openssl", "genrsa", "2048")
    (tmp_path / "key.json").write_text(json.dumps(account))
    (tmp_path / "user.json").write_text('{"type": "authorized_user", "private_key": ["hush"]}')
    path = GREETING.replace("s3", "gs")
    with Server(Files(bucket.parent)) as server:
        for name, value, proof in [
            ("GOOGLE_OAUTH_ACCESS_TOKEN", "mine", "Bearer mine"),
            ("GOOGLE_APPLICATION_CREDENTIALS", tmp_path / "key.json", "Bearer ey"),
        ]:
            assert output(h5fs, "cat", path, env={**endpoints(server.url), name: value}) == b"hello"
            assert server.requests[-1].headers["authorization"].startswith(proof)
        env = {**endpoints(server.url), "GOOGLE_APPLICATION_CREDENTIALS": tmp_path / "user.json"}
        assert_refused(h5fs("cat", path, env=env), "print-access-token")
