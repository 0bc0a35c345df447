"""Plain helpers for the mount tests: the mount table, waiting, errno and shell commands."""

import contextlib
import os
import re
import subprocess
import time
from pathlib import Path

import pytest

SUPPORT = Path(__file__).resolve().parent
REPOSITORY = SUPPORT.parent.parent


def mount_points():
    """Every mount point, from the kernel's table, which answers even if a mount is dead."""
    rows = Path("/proc/self/mounts").read_bytes().splitlines()
    unescaped = (
        re.sub(rb"\\([0-7]{3})", lambda octal: bytes([int(octal[1], 8)]), row.split(b" ")[1])
        for row in rows
    )
    return [Path(os.fsdecode(point)) for point in unescaped]


def is_mounted(path):
    return Path(path) in mount_points()


def is_running(pid):
    try:
        # The first thread may have ended while another is still in a system call.
        threads = Path(f"/proc/{pid}/task").iterdir()
        return any((it / "stat").read_text().rpartition(") ")[2][0] != "Z" for it in threads)
    except (FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}").exists()


def wait_until(condition, seconds=10):
    """Polls until `condition()` is true, and returns its value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.01)
    return value


@contextlib.contextmanager
def fails_with(*errnos):
    """Expects an OSError with one of these numbers."""
    with pytest.raises(OSError) as caught:
        yield
    assert caught.value.errno in errnos, caught.value


def run(*command, **options):
    """Runs a command that must succeed, and returns its output as text."""
    done = subprocess.run(
        [str(word) for word in command],
        capture_output=True,
        text=True,
        errors="surrogateescape",
        **options,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def xattr(path, name):
    return os.getxattr(path, f"user.{name}").decode()


def pread(path, offset, length):
    with open(path, "rb", buffering=0) as stream:
        return os.pread(stream.fileno(), length, offset)


def peak_memory(pid):
    """The most bytes that the process has had resident."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024


def assert_refused(done, *mentions, status=1):
    """The command failed with one line on stderr, which matches each of these patterns."""
    assert done.returncode == status, done.stderr
    assert len(done.stderr.splitlines()) == 1, done.stderr
    for mention in mentions:
        pattern = re.escape(str(mention)) if isinstance(mention, Path) else mention
        assert re.search(pattern, done.stderr, re.IGNORECASE), done.stderr


def overwrite(path, offset, content):
    with open(path, "r+b") as stream:
        stream.seek(offset)
        stream.write(content)


def eventually(look, expected):
    """Waits for the mount to catch up. A read that meets the change may fail."""

    def caught_up():
        with contextlib.suppress(OSError):
            return look() == expected

    wait_until(caught_up, seconds=5)


def findings(done):
    assert (done.returncode, done.stderr) == (1 if done.stdout else 0, "")
    return done.stdout.splitlines()
