"""Running a program on a terminal of its own."""

import contextlib
import os
import pty
import subprocess


@contextlib.contextmanager
def terminal(*command, **options):
    """Gives the process, and the descriptor of its keyboard and screen."""
    screen, inside = pty.openpty()
    ends = {"stdin": inside, "stdout": inside, "stderr": inside}
    # `setsid -c` makes it the controlling terminal, so that Ctrl-C works.
    words = ["setsid", "-c", *map(str, command)]
    subprocess.run(["stty", "rows", "40", "cols", "200"], stdin=inside, check=True)
    with subprocess.Popen(words, **ends, **options) as process:
        os.close(inside)
        try:
            yield process, screen
        finally:
            process.kill()
            os.close(screen)


def read_until(screen, mark=None):
    """The text that comes up to `mark`, or until nobody has the terminal open."""
    seen = b""
    with contextlib.suppress(OSError):
        while not (mark and mark.encode() in seen) and (more := os.read(screen, 4096)):
            seen += more
    return seen.decode(errors="replace")


def on_terminal(*command, **options):
    """The exit status, and all that was shown."""
    with terminal(*command, **options) as (process, screen):
        shown = read_until(screen)
        return process.wait(), shown
