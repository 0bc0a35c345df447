"""What the scripts in Python share: the Python environment, the binary and mounts."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parent.parent
MIB = 1 << 20
FUSERMOUNT = shutil.which("fusermount3") or "fusermount"


def enter_environment() -> None:
    """Restarts the script in the project's Python environment, unless it already runs in one."""
    if sys.prefix == sys.base_prefix:
        script = '"$0/setup" test && source "$0/environment.sh" && exec python "$@"'
        os.execvp("bash", ["bash", "-c", script, str(REPOSITORY / "scripts"), *sys.argv])


def build() -> Path:
    """The release binary, brought up to date, or the one that $H5FS names."""
    script = 'set -e; source "$0"; build; echo "$H5FS"'
    command = ["bash", "-c", script, str(REPOSITORY / "scripts/environment.sh")]
    return Path(subprocess.check_output(command, text=True).removesuffix("\n"))


def entries(folder: str) -> list[str]:
    """The names in a folder of /proc, or none if its process has ended."""
    with suppress(FileNotFoundError, ProcessLookupError):
        return os.listdir(folder)
    return []


def contents(path: str) -> str:
    """The text of a file in /proc, or nothing if its process has ended."""
    with suppress(FileNotFoundError, ProcessLookupError):
        return Path(path).read_text()
    return ""


def status_field(pid: int, field: str) -> int:
    lines = contents(f"/proc/{pid}/status").splitlines()
    return next((int(line.split()[1]) for line in lines if line.startswith(f"{field}:")), 0)


def family(pid: int) -> list[int]:
    """A process and its descendants."""
    found = [pid]
    for task in entries(f"/proc/{pid}/task"):
        for child in contents(f"/proc/{pid}/task/{task}/children").split():
            found += family(int(child))
    return found


@dataclass(frozen=True)
class Mount:
    path: Path
    seconds_to_mount: float

    def stat(self, key: str) -> int:
        return int(json.loads((self.path / ".h5fs/stats").read_text())[key])

    def processes(self) -> list[int]:
        """The supervising process, the serving one, and all that these have started."""
        return family(status_field(self.stat("pid"), "PPid"))

    def memory(self, field: str) -> int:
        """The sum of `VmRSS` or `VmHWM` over all processes, in bytes. Shared pages recur."""
        return sum(status_field(pid, field) for pid in self.processes()) * 1024

    def threads(self) -> int:
        return sum(status_field(pid, "Threads") for pid in self.processes())

    def descriptors(self) -> int:
        return sum(len(entries(f"/proc/{pid}/fd")) for pid in self.processes())


@contextmanager
def mounted(h5fs: Path, source: Path | str, *options: str, quiet: bool = False) -> Iterator[Mount]:
    """A fresh mount, which has ended, with all on disk, when the block is left."""
    point = Path(tempfile.mkdtemp(prefix="h5fs-"))
    words = ["-o", ",".join(options)] if options else []
    try:
        start = time.perf_counter()
        subprocess.run([h5fs, *words, source, point], check=True, capture_output=quiet)
        try:
            yield Mount(point, time.perf_counter() - start)
            subprocess.run([h5fs, "unmount", point], check=True)
        except BaseException:
            subprocess.run([FUSERMOUNT, "-uzq", point], check=False)
            raise
    finally:
        point.rmdir()
