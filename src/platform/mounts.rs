//! Making a FUSE mount, finding it in the kernel's table, and taking it out.

use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::io::ErrorKind;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::errno::Errno;
use nix::mount::{MntFlags, MsFlags, umount2};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::{getgid, getuid};

use crate::error::{Error, Result, lossy};

/// The table shows a mount's type as `fuse.h5fs`.
pub const SUBTYPE: &str = "h5fs";
/// The set-uid programs of FUSE 3 and FUSE 2, through which ordinary users mount and unmount.
const HELPERS: [&str; 2] = ["fusermount3", "fusermount"];

pub struct H5fsMount {
    pub writable: bool,
}

/// Mounts without a helper, and returns the connection to the kernel, or `None` for lack of privilege.
/// `words` are those of mount(8).
///
/// The subtype is given as part of the type, as Linux before 5.4 rejects the option `subtype=`.
pub fn mount_directly(source: &str, point: &Path, words: &[&str]) -> Result<Option<OwnedFd>> {
    const DEVICE: &str = "/dev/fuse";
    let device = File::options().read(true).write(true).open(DEVICE);
    let device = device.map_err(|error| Error::from(error).about(DEVICE))?;
    let mut flags = MsFlags::MS_NODEV | MsFlags::MS_NOSUID;
    let mut data = format!(
        "fd={},rootmode={:o},user_id={},group_id={}",
        device.as_raw_fd(),
        libc::S_IFDIR,
        getuid(),
        getgid()
    );
    for &word in words {
        match word {
            "rw" => {}
            "ro" => flags |= MsFlags::MS_RDONLY,
            "noexec" => flags |= MsFlags::MS_NOEXEC,
            "noatime" => flags |= MsFlags::MS_NOATIME,
            "sync" => flags |= MsFlags::MS_SYNCHRONOUS,
            "dirsync" => flags |= MsFlags::MS_DIRSYNC,
            _ => data.extend([",", word]),
        }
    }
    match nix::mount::mount(Some(source), point, Some(&*format!("fuse.{SUBTYPE}")), flags, Some(&*data)) {
        Ok(()) => Ok(Some(device.into())),
        Err(Errno::EPERM) => Ok(None),
        Err(errno) => Err(errno.into()),
    }
}

/// Whether the kernel still has a mount on this connection.
pub fn is_connected(connection: BorrowedFd) -> bool {
    // With no events asked for, only an error is reported.
    poll(&mut [PollFd::new(connection, PollFlags::empty())], PollTimeout::ZERO) != Ok(1)
}

/// The name of the helper that is installed.
pub fn helper() -> &'static str {
    let is_installed = |name: &&str| {
        !Command::new(name).arg("-V").output().is_err_and(|error| error.kind() == ErrorKind::NotFound)
    };
    HELPERS.into_iter().find(is_installed).unwrap_or(HELPERS[0])
}

/// Whether the mount on a path has lost its server.
pub fn is_dead(point: &Path) -> bool {
    // `statfs`, unlike `stat`, is never answered from the kernel's cache.
    nix::sys::statfs::statfs(point).is_err_and(|errno| errno == Errno::ENOTCONN)
}

/// The real path of a mount point, even of one whose server has died.
pub fn real_path(path: &Path) -> Result<PathBuf> {
    let path = std::path::absolute(path)?;
    Ok(path.canonicalize().or_else(|error| match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) if error.kind() != ErrorKind::NotFound => {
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
    let helper = helper();
    let output = Command::new(helper)
        .env("LC_ALL", "C")
        .args([if lazily { "-uz" } else { "-u" }, "--"])
        .arg(point)
        .output();
    match output.map_err(|error| Error::from(error).about(helper))? {
        done if done.status.success() => Ok(()),
        done if lossy(&done.stderr).contains(Errno::EBUSY.desc()) => Err(busy()),
        done => Err(Error::io(lossy(&done.stderr).trim())),
    }
}
