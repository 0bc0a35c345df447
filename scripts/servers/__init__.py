"""Servers on loopback, for the tests, the benchmark and the examples.

    with Server(S3(folder)) as server:      # each subfolder is a bucket
        variables = s3_variables(server.url)
        subprocess.run(["h5fs", "ls", "s3://bucket/"], env={**os.environ, **variables})

`Server` logs requests, and can delay, throttle and fail them. Behind it is a folder (`Files`, `S3`)
or another server (`Relay`), such as one of the real ones in `servers.programs`.

It runs on threads of the calling process. h5py and `numpy.fromfile` hold the GIL while they read,
so they would wait for ever on a mount that needs it: give them or the server another process.
"""

from servers.backends import Files, Limited, Relay
from servers.front import Reply, Request, Server
from servers.s3 import KEY_ID, S3, SECRET, isolated, s3_variables

__all__ = [
    "KEY_ID",
    "S3",
    "SECRET",
    "Files",
    "Limited",
    "Relay",
    "Reply",
    "Request",
    "Server",
    "isolated",
    "s3_variables",
]
