"""What the benchmark and the soak test share: the Python environment, the binary and mounts."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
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


@dataclass(frozen=True)
class Mount:
    path: Path
    seconds_to_mount: float

    def stat(self, key: str) -> int:
        return int(json.loads((self.path / ".h5fs/stats").read_text())[key])

    def memory(self, field: str) -> int:
        """The serving process's `VmRSS` or `VmHWM`, in bytes."""
        lines = Path(f"/proc/{self.stat('pid')}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024

    def descriptors(self) -> int:
        return len(os.listdir(f"/proc/{self.stat('pid')}/fd"))


@contextmanager
def mounted(h5fs: Path, source: Path, *options: str) -> Iterator[Mount]:
    """A fresh mount, which has ended, with all on disk, when the block is left."""
    point = Path(tempfile.mkdtemp(prefix="h5fs-"))
    words = ["-o", ",".join(options)] if options else []
    try:
        start = time.perf_counter()
        subprocess.run([h5fs, *words, source, point], check=True)
        try:
            yield Mount(point, time.perf_counter() - start)
            subprocess.run([h5fs, "unmount", point], check=True)
        except BaseException:
            subprocess.run([FUSERMOUNT, "-uzq", point], check=False)
            raise
    finally:
        point.rmdir()
