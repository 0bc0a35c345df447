"""A private mount namespace in which other users can mount, and which leaves the machine alone."""

import os
import subprocess

import h5py
import pytest

OWNER, STRANGER = 65534, 65533

# Gives the namespace a FUSE device that all may open, h5fs on the default PATH, and a folder to
# work in. It lasts until `cat` meets the end of its input.
SET_UP = f"""
set -e
mount -t tmpfs tmpfs /usr/local/sbin -o mode=755
touch /usr/local/sbin/h5fs
mount --bind "$1" /usr/local/sbin/h5fs
mount -t tmpfs tmpfs /run -o mode=755,dev
mknod -m 666 /run/fuse c 10 229
mount --bind /run/fuse /dev/fuse
install -m 644 /dev/null /run/fuse.conf
mount --bind /run/fuse.conf /etc/fuse.conf
install -d -o {OWNER} /run/work /run/work/mnt
install -m 644 "$2" /run/work/sample.h5
echo ready
exec cat
"""


class Namespace:
    def __init__(self, pid):
        self.pid = pid

    def attempt(self, script, user=0):
        enter = ["nsenter", f"--target={self.pid}", "--mount"]
        become = ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"]
        return subprocess.run(
            [*enter, *become, "sh", "-ec", f"cd /run/work; {script}"],
            env={"PATH": "/usr/local/sbin:/usr/sbin:/usr/bin:/sbin:/bin"},
            capture_output=True,
            text=True,
        )

    def run(self, script, user=0):
        done = self.attempt(script, user)
        assert done.returncode == 0, done.stderr
        return done.stdout


@pytest.fixture
def system(fuse, binary, sample):
    if os.geteuid() != 0 or subprocess.run(["unshare", "--mount", "true"]).returncode != 0:
        pytest.skip("only root can make a mount namespace with other users in it")
    with h5py.File(sample, "r+") as file, h5py.File(sample.with_name("far.h5"), "w") as far:
        far["x"] = "far"
        file["far"] = h5py.ExternalLink(far.filename, "/x")
    command = ["unshare", "--mount", "--propagation=private", "sh", "-c", SET_UP, "sh"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*command, binary, sample], **pipes) as holder:
        assert holder.stdout.readline() == b"ready\n"
        namespace = Namespace(holder.pid)
        yield namespace
        namespace.attempt("umount --force --lazy /run/work/mnt")
