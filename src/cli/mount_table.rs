//! The kernel's table of mounts, and taking a mount out of it.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::errno::Errno;
use nix::mount::{MntFlags, umount2};

use crate::error::{Error, Result, lossy};
use crate::fuse::SUBTYPE;

pub struct H5fsMount {
    pub writable: bool,
}

/// The real path of a mount point, even of one whose server has died.
pub fn real_path(path: &Path) -> Result<PathBuf> {
    let path = std::path::absolute(path)?;
    Ok(path.canonicalize().or_else(|error| match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) if error.kind() != std::io::ErrorKind::NotFound => {
            Ok(parent.canonicalize()?.join(name))
        }
        _ => Err(error),
    })?)
}

/// The topmost mount on a real path, if that is h5fs.
pub fn find(point: &Path) -> Option<H5fsMount> {
    let mut found = None;
    // SAFETY: each entry's strings are used before the next call, and only this thread reads the table.
    unsafe {
        let table = libc::setmntent(c"/proc/self/mounts".as_ptr(), c"r".as_ptr());
        while let Some(entry) = table.as_mut().and_then(|table| libc::getmntent(table).as_ref()) {
            let [directory, kind, options] =
                [entry.mnt_dir, entry.mnt_type, entry.mnt_opts].map(|text| CStr::from_ptr(text).to_bytes());
            if Path::new(OsStr::from_bytes(directory)) == point {
                found = (kind.strip_prefix(b"fuse.") == Some(SUBTYPE.as_bytes()))
                    .then(|| H5fsMount { writable: options.starts_with(b"rw") });
            }
        }
        libc::endmntent(table);
    }
    found
}

/// With `lazily`, even a mount that is in use leaves the table.
pub fn unmount(point: &Path, lazily: bool) -> Result<()> {
    let busy = || {
        Error::new(
            libc::EBUSY,
            "it is busy: leave it and close its files first (`fuser -vm` shows who has not)",
        )
    };
    match umount2(point, if lazily { MntFlags::MNT_DETACH } else { MntFlags::empty() }) {
        Err(Errno::EPERM) => {}
        Err(Errno::EBUSY) => return Err(busy()),
        outcome => return Ok(outcome?),
    }
    let helper = Command::new("fusermount3")
        .env("LC_ALL", "C")
        .args([if lazily { "-uz" } else { "-u" }, "--"])
        .arg(point)
        .output();
    match helper.map_err(|error| Error::from(error).about("fusermount3"))? {
        done if done.status.success() => Ok(()),
        done if lossy(&done.stderr).contains(Errno::EBUSY.desc()) => Err(busy()),
        done => Err(Error::io(lossy(&done.stderr).trim())),
    }
}
