"""The reading half of S3 over a folder, which checks Signature Version 4 as AWS documents it."""

import hashlib
import hmac
import re
import time
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote
from xml.sax.saxutils import escape

from servers.backends import Files, etag
from servers.front import Reply, Request

KEY_ID = "TESTKEYID"
SECRET = "hush-secret/key+0123456789"
# Nothing listens here, and nothing can without privilege.
NOWHERE = "http://127.0.0.1:1"


def isolated() -> dict[str, str]:
    """Variables that hide this machine's credentials, and keep every request on loopback."""
    unset = """
        AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY AWS_SESSION_TOKEN AWS_PROFILE AWS_DEFAULT_PROFILE
        AWS_REGION AWS_DEFAULT_REGION AWS_ENDPOINT_URL_S3 AWS_CA_BUNDLE AWS_REQUEST_PAYER
        AWS_WEB_IDENTITY_TOKEN_FILE AWS_CONTAINER_CREDENTIALS_RELATIVE_URI
        AWS_CONTAINER_CREDENTIALS_FULL_URI GOOGLE_APPLICATION_CREDENTIALS GOOGLE_SERVICE_ACCOUNT
        GOOGLE_OAUTH_ACCESS_TOKEN AZURE_STORAGE_CONNECTION_STRING AZURE_STORAGE_KEY
        AZURE_STORAGE_ACCOUNT_KEY AZURE_STORAGE_SAS_TOKEN AZURE_CLIENT_ID
        H5FS_BEARER_TOKEN H5FS_BEARER_HOST NETRC
    """
    dead_ends = """
        HTTP_PROXY HTTPS_PROXY ALL_PROXY http_proxy https_proxy all_proxy AWS_ENDPOINT_URL
        AWS_ENDPOINT_URL_STS AWS_EC2_METADATA_SERVICE_ENDPOINT STORAGE_EMULATOR_HOST
        AZURE_STORAGE_ENDPOINT IDENTITY_ENDPOINT
    """
    return {
        **dict.fromkeys(unset.split(), ""),
        **dict.fromkeys(dead_ends.split(), NOWHERE),
        **dict.fromkeys(["GCE_METADATA_HOST", "GCE_METADATA_IP"], NOWHERE.removeprefix("http://")),
        **dict.fromkeys(["AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"], "/dev/null"),
        **dict.fromkeys(["NO_PROXY", "no_proxy"], "127.0.0.1,localhost"),
    }


def s3_variables(url: str) -> dict[str, str]:
    """What h5fs needs to read from the S3 server at `url`."""
    keys = {"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET}
    return {**isolated(), "AWS_ENDPOINT_URL": url, **keys}


def signature(request: Request, scope: str, names: str, secret: str = SECRET) -> str:
    """`scope` is DATE/REGION/s3/aws4_request, and `names` the signed headers."""
    pairs = [(name, value) for name, value in request.query.items() if name != "X-Amz-Signature"]
    query = sorted((quote(name, safe=""), quote(value, safe="")) for name, value in pairs)
    canonical = [
        request.method,
        quote(request.path),
        "&".join(f"{name}={value}" for name, value in query),
        "".join(f"{name}:{request.headers[name].strip()}\n" for name in names.split(";")),
        names,
        request.headers.get("x-amz-content-sha256", "UNSIGNED-PAYLOAD"),
    ]
    moment = request.headers.get("x-amz-date") or request.query["X-Amz-Date"]
    digest = hashlib.sha256("\n".join(canonical).encode()).hexdigest()
    key = f"AWS4{secret}".encode()
    for part in [*scope.split("/"), f"AWS4-HMAC-SHA256\n{moment}\n{scope}\n{digest}"]:
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex()


def presigned(server: str, path: str, method: str = "GET") -> str:
    """A URL that allows only `method`, for an hour."""
    moment = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    scope = f"{moment[:8]}/us-east-1/s3/aws4_request"
    target = (
        f"{quote(path)}?X-Amz-Algorithm=AWS4-HMAC-SHA256"
        f"&X-Amz-Credential={quote(f'{KEY_ID}/{scope}', safe='')}"
        f"&X-Amz-Date={moment}&X-Amz-Expires=3600&X-Amz-SignedHeaders=host"
    )
    request = Request(method, target, {"host": server.removeprefix("http://")})
    return f"{server}{target}&X-Amz-Signature={signature(request, scope, 'host')}"


def refusal(status: int, code: str, request: Request) -> Reply:
    """As S3's, the page quotes the request."""
    echo = escape(f"{request.target} {request.headers}")
    return Reply(status, body=f"<Error><Code>{code}</Code><Echo>{echo}</Echo></Error>".encode())


@dataclass
class S3:
    """Each subfolder of `folder` is a bucket."""

    folder: Path
    is_public: bool = False
    region: str = "us-east-1"
    # The session token that requests must have, if any.
    token: str | None = None
    page_size: int = 1000
    # Keys that are listed as empty objects, for those that no file can stand for.
    extra_keys: tuple[str, ...] = ()
    # With 1, pages follow each other by `marker`, and the reply names none.
    list_version: int = 2

    def __call__(self, request: Request) -> Reply:
        bucket, _, key = request.path[1:].partition("/")
        if refused := self.check(request):
            return refused
        if not (self.folder / bucket).is_dir():
            return refusal(404, "NoSuchBucket", request)
        if not key:
            return self.listing(self.folder / bucket, request.query)
        reply = Files(self.folder)(request)
        return refusal(404, "NoSuchKey", request) if reply.status == 404 else reply

    def check(self, request: Request) -> Reply | None:
        header = request.headers.get("authorization", "")
        given = dict(re.findall(r"(\w+)=([^, ]+)", header))
        given |= {name.removeprefix("X-Amz-"): value for name, value in request.query.items()}
        if "Signature" not in given:
            return None if self.is_public else refusal(403, "AccessDenied", request)
        key_id, _, scope = given["Credential"].partition("/")
        if key_id != KEY_ID or request.headers.get("x-amz-security-token") != self.token:
            return refusal(403, "InvalidAccessKeyId", request)
        if scope.split("/")[1] != self.region:
            return Reply(301, {"x-amz-bucket-region": self.region})
        if given["Signature"] != signature(request, scope, given["SignedHeaders"]):
            return refusal(403, "SignatureDoesNotMatch", request)
        return None

    def listing(self, bucket: Path, query: dict[str, str]) -> Reply:
        prefix = query.get("prefix", "")
        keys = [str(path.relative_to(bucket)) for path in bucket.rglob("*") if path.is_file()]
        below = [key[len(prefix) :] for key in [*keys, *self.extra_keys] if key.startswith(prefix)]
        names = sorted({prefix + "".join(rest.partition("/")[:2]) for rest in below})
        if self.list_version == 1:
            start = sum(name <= query.get("marker", "") for name in names)
        else:
            start = int(query.get("continuation-token", 0))
        end = start + min(self.page_size, int(query.get("max-keys", 1000)))
        entries = []
        for name in names[start:end]:
            if name.endswith("/") and name != prefix:
                entries.append(f"<CommonPrefixes><Prefix>{escape(name)}</Prefix></CommonPrefixes>")
                continue
            status = (bucket if name in self.extra_keys else bucket / name).stat()
            moment = time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime(status.st_mtime))
            size = 0 if name in self.extra_keys else status.st_size
            entries.append(
                f"<Contents><Key>{escape(name)}</Key><Size>{size}</Size><ETag>{etag(status)}</ETag>"
                f"<LastModified>{moment}</LastModified></Contents>"
            )
        entries.append(f"<IsTruncated>{str(end < len(names)).lower()}</IsTruncated>")
        if end < len(names) and self.list_version == 2:
            entries.append(f"<NextContinuationToken>{end}</NextContinuationToken>")
        return Reply(200, body=f"<ListBucketResult>{''.join(entries)}</ListBucketResult>".encode())
