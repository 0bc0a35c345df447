"""Real servers, each bound to loopback with its telemetry off, for as long as a `with` block.

`scripts/setup test` installs them. All but nginx need micromamba or npm, and may be absent.
"""

import base64
import hmac
import json
import os
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from email.utils import formatdate
from pathlib import Path
from urllib.parse import quote

from harness import FUSERMOUNT
from servers.backends import Relay
from servers.front import Request
from servers.s3 import KEY_ID, SECRET, isolated, presigned

# Starting takes a second or two, and far longer on a busy machine.
PATIENCE = 90
AZURE_ACCOUNT = "h5fstests"
AZURE_KEY = base64.b64encode(SECRET.encode()).decode()


def free_ports(count: int) -> list[int]:
    """From below the range that the kernel hands out, so that no client takes one meanwhile."""
    ports: list[int] = []
    while len(ports) < count:
        port = 12_000 + int.from_bytes(os.urandom(2), "big") % 18_000
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            ports += [port] * (port not in ports)
    return ports


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running(
    command: list[str], work: Path, is_ready: Callable[[], bool], **variables: str
) -> Iterator[None]:
    """Runs a program in `work`, which also takes its log."""
    work.mkdir(parents=True, exist_ok=True)
    log = work / "output.log"
    environment = {**os.environ, **isolated(), "HOME": str(work), **variables}
    environment = {name: value for name, value in environment.items() if value}
    with log.open("wb") as output:
        process = subprocess.Popen(command, cwd=work, env=environment, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + PATIENCE
        while not is_ready():
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{command[0]} did not start: {log.read_text()[-2000:]}")
            time.sleep(0.05)
        yield
    finally:
        process.kill()
        process.wait()


def make_certificate(work: Path) -> tuple[Path, Path]:
    """A certificate for 127.0.0.1 that signs itself, and its key."""
    certificate, key = work / "certificate.pem", work / "key.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    subject = "-subj /CN=h5fs -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    files = ["-out", str(certificate), "-keyout", str(key)]
    subprocess.run([*command.split(), *subject.split(), *files], check=True, capture_output=True)
    return certificate, key


@contextmanager
def nginx(folder: Path, work: Path, directives: str = "") -> Iterator[tuple[str, str, Path]]:
    """Serves `folder` with index pages. Gives its http and https URLs, and its certificate."""
    work.mkdir(parents=True, exist_ok=True)
    plain, secure = free_ports(2)
    certificate, key = make_certificate(work)
    kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
    (work / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid {work}/pid; events {{}}
        http {{
            access_log off; {" ".join(f"{kind}_temp_path {work};" for kind in kinds)}
            server {{
                listen 127.0.0.1:{plain}; listen 127.0.0.1:{secure} ssl;
                ssl_certificate {certificate}; ssl_certificate_key {key};
                root {folder}; autoindex on; absolute_redirect off; {directives}
            }}
        }}
    """)
    command = ["nginx", "-e", "stderr", "-p", str(work), "-c", "nginx.conf"]
    with running(command, work, lambda: listens(plain) and listens(secure)):
        yield f"http://127.0.0.1:{plain}", f"https://127.0.0.1:{secure}", certificate


@contextmanager
def rclone_s3(folder: Path, work: Path) -> Iterator[str]:
    """An S3 server for which each subfolder is a bucket."""
    [port] = free_ports(1)
    command = ["rclone", "serve", "s3", "--addr", f"127.0.0.1:{port}", "--dir-cache-time", "0"]
    command += ["--auth-key", f"{KEY_ID},{SECRET}", str(folder)]
    with running(command, work, lambda: listens(port)):
        yield f"http://127.0.0.1:{port}"


@contextmanager
def rclone_mount(server: str, bucket: str, work: Path) -> Iterator[Path]:
    """A bucket of an S3 server as a folder, with no cache."""
    point = work / "mounted"
    point.mkdir(parents=True)
    settings = {"ENDPOINT": server, "ACCESS_KEY_ID": KEY_ID, "SECRET_ACCESS_KEY": SECRET}
    settings |= {"PROVIDER": "Other", "LIST_VERSION": "2", "REGION": "us-east-1"}
    variables = {f"RCLONE_S3_{name}": value for name, value in settings.items()}
    command = ["rclone", "mount", "--read-only", f":s3:{bucket}", str(point)]
    with ExitStack() as stack:
        stack.callback(lambda: subprocess.run([FUSERMOUNT, "-uzq", point], check=False))
        stack.enter_context(running(command, work, point.is_mount, **variables))
        yield point


def objects_in(folder: Path) -> Iterator[tuple[str, bytes]]:
    """The path and the body of a PUT for each subfolder, as a bucket, and each file in one."""
    for path in sorted(folder.rglob("*")):
        if path.is_file() or path.parent == folder:
            yield f"/{path.relative_to(folder)}", path.read_bytes() if path.is_file() else b""


def put(server: str, target: str, body: bytes, headers: dict[str, str]) -> None:
    """A server that has just started may not be ready for it."""
    headers = {"host": server.removeprefix("http://"), "content-length": str(len(body)), **headers}
    deadline = time.monotonic() + PATIENCE
    while (reply := Relay(server)(Request("PUT", target, headers, body))).status >= 300:
        if reply.status < 500 or time.monotonic() > deadline:
            raise RuntimeError(f"PUT {target}: {reply}")
        time.sleep(0.2)


def remove_sockets(ports: list[int]) -> None:
    """SeaweedFS puts these in /tmp, whatever it is told."""
    for port in ports:
        for path in Path("/tmp").glob(f"seaweedfs-*-grpc-{port}.sock"):
            path.unlink()


@contextmanager
def seaweedfs(folder: Path, work: Path) -> Iterator[str]:
    """An S3 server that has a copy of each subfolder as a bucket."""
    work.mkdir(parents=True, exist_ok=True)
    keys = [{"accessKey": KEY_ID, "secretKey": SECRET}]
    identity = {"name": "tests", "credentials": keys, "actions": ["Admin", "Read", "List", "Write"]}
    (work / "s3.json").write_text(json.dumps({"identities": [identity]}))
    parts = ["s3", "master", "volume", "filer"]
    names = [f"{part}.{port}" for part in parts for port in ["port", "port.grpc"]]
    ports = free_ports(len(names))
    command = ["weed", "server", "-s3", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]
    command += ["-master.telemetry=false", "-s3.config=s3.json", "-s3.port.iceberg=0"]
    command += ["-master.volumeSizeLimitMB=64", "-volume.max=32", "-volume.minFreeSpace=0"]
    command += ["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
    command += [f"-{name}={port}" for name, port in zip(names, ports, strict=True)]
    with ExitStack() as stack:
        stack.callback(remove_sockets, ports)
        # By default it makes seven volumes for a bucket, and waits a quarter of a minute to do so.
        growth = {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}
        stack.enter_context(running(command, work, lambda: listens(ports[0]), **growth))
        server = f"http://127.0.0.1:{ports[0]}"
        for path, body in objects_in(folder):
            put(server, presigned(server, path, "PUT").removeprefix(server), body, {})
        yield server


def azure_signature(lines: list[str]) -> str:
    digest = hmac.digest(base64.b64decode(AZURE_KEY), "\n".join(lines).encode(), "sha256")
    return base64.b64encode(digest).decode()


def azure_token(container: str) -> str:
    """A shared access signature to read and list a container."""
    version, expiry = "2018-11-09", "2999-01-01T00:00:00Z"
    resource = f"/blob/{AZURE_ACCOUNT}/{container}"
    signed = azure_signature(["rl", "", expiry, resource, "", "", "", version, "c", *[""] * 6])
    return f"sv={version}&sr=c&sp=rl&se={quote(expiry)}&sig={quote(signed, safe='')}"


@contextmanager
def azurite(folder: Path, work: Path) -> Iterator[str]:
    """Azure's emulator, with a copy of each subfolder. A container named `public` is public."""
    [port] = free_ports(1)
    command = ["azurite-blob", "--blobHost", "127.0.0.1", "--blobPort", str(port), "--silent"]
    command += ["--disableTelemetry", "--inMemoryPersistence", "--skipApiVersionCheck"]
    accounts = f"{AZURE_ACCOUNT}:{AZURE_KEY}"
    with running(command, work, lambda: listens(port), AZURITE_ACCOUNTS=accounts):
        server = f"http://127.0.0.1:{port}"
        for path, body in objects_in(folder):
            is_container = path.count("/") == 1
            headers = {"x-ms-date": formatdate(usegmt=True), "x-ms-version": "2021-08-06"}
            headers |= {"x-ms-blob-public-access": "container"} if path == "/public" else {}
            headers |= {} if is_container else {"x-ms-blob-type": "BlockBlob"}
            target = f"/{AZURE_ACCOUNT}{quote(path)}"
            lines = ["PUT", "", "", str(len(body) or ""), *[""] * 8]
            lines += [f"{name}:{value}" for name, value in sorted(headers.items())]
            lines += [f"/{AZURE_ACCOUNT}{target}", *["restype:container"] * is_container]
            headers["authorization"] = f"SharedKey {AZURE_ACCOUNT}:{azure_signature(lines)}"
            put(server, target + "?restype=container" * is_container, body, headers)
        yield f"{server}/{AZURE_ACCOUNT}"


@contextmanager
def google_emulator(folder: Path, work: Path) -> Iterator[str]:
    """gcp-storage-emulator, with a copy of each subfolder. It holds no empty object, and
    cannot list in XML, as h5fs asks."""
    [port] = free_ports(1)
    command = ["gcp-storage-emulator", "start", "--host", "127.0.0.1", "--port", str(port)]
    with running([*command, "--in-memory"], work, lambda: listens(port)):
        server = f"http://127.0.0.1:{port}"
        for path, body in objects_in(folder):
            bucket, _, key = path[1:].partition("/")
            target = f"/upload/storage/v1/b/{bucket}/o?uploadType=media&name={quote(key, safe='')}"
            kind = "application/octet-stream"
            if not key:
                target, kind = "/storage/v1/b?project=tests", "application/json"
                body = json.dumps({"name": bucket}).encode()
            elif not body:
                continue
            reply = Relay(server)(Request("POST", target, {"content-type": kind}, body))
            if reply.status != 200:
                raise RuntimeError(f"POST {target}: {reply}")
        yield server
