"""Writes a file with each kind of superblock into the folder given."""

import os
import shutil
import struct
import sys
from pathlib import Path

import h5py

os.chdir(sys.argv[1])


def write(name, **options):
    with h5py.File(name, "w", **options) as file:
        file["data"] = range(100)


for version, libver in {"v0": "earliest", "v2": "v108", "v3": "latest"}.items():
    with h5py.File(version, "w", libver=libver) as file:
        file["data"] = range(100)
        file.flush()
        shutil.copy(version, f"{version}-open")
    Path(f"{version}-prefixed").write_bytes(bytes(1024) + Path(version).read_bytes())

for version, oldest in {"v0": h5py.h5f.LIBVER_EARLIEST, "v3": h5py.h5f.LIBVER_LATEST}.items():
    creation, access = h5py.h5p.create(h5py.h5p.FILE_CREATE), h5py.h5p.create(h5py.h5p.FILE_ACCESS)
    creation.set_sizes(4, 8)
    access.set_libver_bounds(oldest, h5py.h5f.LIBVER_LATEST)
    h5py.h5f.create(f"{version}-narrow".encode(), fcpl=creation, fapl=access).close()

write("v0-user-block", libver="earliest", userblock_size=4096)
write("v3-user-block", libver="latest", userblock_size=512)
write("family%d", libver="earliest", driver="family", memb_size=1024)
write("split", libver="earliest", driver="split")

with h5py.File("writer", "w", libver="latest") as file:
    file.swmr_mode = True
    shutil.copy("writer", "v3-swmr")

# h5py cannot ask for version 1, which has four more bytes. They fit once the root group's cached
# addresses, which end the superblock, are dropped.
old = Path("v0").read_bytes()
fields = old[9:24] + struct.pack("<HH", 32, 0) + old[24:72] + bytes(20)
Path("v1").write_bytes(old[:8] + b"\x01" + fields + old[96:])
h5py.File("v1").close()
