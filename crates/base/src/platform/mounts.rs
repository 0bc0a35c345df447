//! Making a FUSE mount, also in namespaces of its own, finding it in the kernel's table, and taking it out.

use std::ffi::{CStr, OsStr};
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::errno::Errno;
use nix::mount::{MntFlags, MsFlags, umount2};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::{getgid, getuid};

use crate::error::{Error, ErrorKind, Result, lossy};

/// The table shows a mount's type as `fuse.h5fs`.
pub const SUBTYPE: &str = "h5fs";
/// The set-uid programs of FUSE 3 and FUSE 2, through which ordinary users mount and unmount.
const HELPERS: [&str; 2] = ["fusermount3", "fusermount"];
const DEVICE: &str = "/dev/fuse";

pub struct H5fsMount {
    pub source: PathBuf,
    pub point: PathBuf,
    pub writable: bool,
}

fn open_device() -> std::io::Result<File> {
    File::options().read(true).write(true).open(DEVICE)
}

/// Mounts without a helper, and returns the connection to the kernel, or `None` for lack of privilege.
/// `words` are those of mount(8).
///
/// The subtype is given as part of the type, as Linux before 5.4 rejects the option `subtype=`.
pub fn mount_directly(source: &str, point: &Path, words: &[&str]) -> Result<Option<OwnedFd>> {
    let device = open_device().map_err(|error| Error::from(error).about(DEVICE))?;
    let mut flags = MsFlags::MS_NODEV | MsFlags::MS_NOSUID;
    let (fd, user, group) = (device.as_raw_fd(), getuid(), getgid());
    let mut data = format!("fd={fd},rootmode={:o},user_id={user},group_id={group}", libc::S_IFDIR);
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

/// After a mount has failed with `error`, says whether FUSE is missing or forbidden. `None` if it is neither.
/// The errno is EPERM where [a user namespace](enter_user_namespace) may help.
pub fn why_fuse_is_unusable(error: &Error) -> Option<Error> {
    let missing = |cause: &str| Error::new(ErrorKind::Os(libc::ENODEV), format!("FUSE is missing: {cause}"));
    let no_driver = "this kernel has no driver for it (root can try `modprobe fuse`)";
    let text = error.to_string();
    // Why a helper failed is known only from the message.
    let is_denied = [Errno::EPERM, Errno::EACCES].iter().any(|errno| text.contains(errno.desc()));
    Some(match open_device().map_err(Error::from) {
        Err(error) if error.is_absent() => {
            missing("there is no /dev/fuse (a container gets it by --device /dev/fuse)")
        }
        Err(error) if matches!(error.kind(), ErrorKind::Os(libc::ENODEV | libc::ENXIO)) => missing(no_driver),
        Err(error) if matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::Refused) => Error::new(
            ErrorKind::PermissionDenied,
            format!("FUSE is forbidden: you may not open /dev/fuse ({error})"),
        ),
        Ok(_) if error.kind() == ErrorKind::Os(libc::ENODEV) => missing(no_driver),
        Ok(_) if text.contains("no FUSE mount helper") => {
            missing("fusermount3 is not installed (it is in the package fuse3; `h5fs shell` can do without)")
                .with_kind(ErrorKind::Refused)
        }
        Ok(_) if is_denied => {
            Error::refused(format!("FUSE is forbidden: you may not mount here ({})", text.trim()))
        }
        _ => return None,
    })
}

/// Gives this process and its children their own mount table. The process must be privileged and have one thread.
pub fn enter_mount_namespace() -> Result<()> {
    unshare(libc::CLONE_NEWNS)?;
    // Mounts that are made outside, as by an automounter, still show inside.
    let flags = MsFlags::MS_REC | MsFlags::MS_SLAVE;
    Ok(nix::mount::mount(None::<&str>, "/", None::<&str>, flags, None::<&str>)?)
}

/// Lets an ordinary user mount without a helper, in a table of their own. They keep their user and group,
/// and programs that they start have no privilege. The process has one thread.
pub fn enter_user_namespace() -> Result<()> {
    let (user, group) = (getuid(), getgid());
    unshare(libc::CLONE_NEWUSER)?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
    fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
    enter_mount_namespace()?;
    keep_only_the_right_to_mount()
}

fn unshare(namespace: libc::c_int) -> Result<()> {
    // SAFETY: it takes no pointer, and these namespaces leave descriptors and memory as they are.
    Ok(Errno::result(unsafe { libc::unshare(namespace) }).map(drop)?)
}

/// A new user namespace gives all capabilities. With those, h5fs could write a file that its owner has
/// made read-only.
fn keep_only_the_right_to_mount() -> Result<()> {
    const VERSION_3: u32 = 0x2008_0522;
    const SYS_ADMIN: u32 = 1 << 21;
    // The version, and 0 for this process.
    let mut header = [VERSION_3, 0];
    // The effective, permitted and inheritable sets: their low halves, and then their high ones.
    let sets = [SYS_ADMIN, SYS_ADMIN, 0, 0, 0, 0];
    // SAFETY: both arrays have the layout that this version of the call takes.
    Ok(Errno::result(unsafe { libc::syscall(libc::SYS_capset, header.as_mut_ptr(), sets.as_ptr()) })
        .map(drop)?)
}

/// Whether the kernel still has a mount on this connection.
pub fn is_connected(connection: BorrowedFd) -> bool {
    // With no events asked for, only an error is reported.
    poll(&mut [PollFd::new(connection, PollFlags::empty())], PollTimeout::ZERO) != Ok(1)
}

/// Whether reading this connection would return at once.
pub fn has_request(connection: BorrowedFd) -> bool {
    poll(&mut [PollFd::new(connection, PollFlags::POLLIN)], PollTimeout::ZERO) != Ok(0)
}

/// The name of the helper that is installed.
pub fn helper() -> &'static str {
    let is_installed = |name: &&str| {
        !Command::new(name).arg("-V").output().is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
    };
    HELPERS.into_iter().find(is_installed).unwrap_or(HELPERS[0])
}

/// Whether the mount on a path has lost its server.
pub fn is_dead(point: &Path) -> bool {
    // `statfs`, unlike `stat`, is never answered from the kernel's cache.
    nix::sys::statfs::statfs(point).is_err_and(|errno| errno == Errno::ENOTCONN)
}

/// The real path of a mount point, even of one that is absent or whose server has died.
pub fn real_path(path: &Path) -> Result<PathBuf> {
    let path = std::path::absolute(path)?;
    Ok(path.canonicalize().or_else(|error| match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) => Ok(parent.canonicalize()?.join(name)),
        _ => Err(error),
    })?)
}

/// The topmost mount on a real path, if that is h5fs.
pub fn find(point: &Path) -> Option<H5fsMount> {
    table().into_iter().find(|mount| mount.point == point)
}

/// The h5fs mounts that have no other mount on top of them.
pub fn table() -> Vec<H5fsMount> {
    let mut found: Vec<H5fsMount> = Vec::new();
    // SAFETY: each entry's strings are used before the next call, and only this thread reads the table.
    unsafe {
        let table = libc::setmntent(c"/proc/self/mounts".as_ptr(), c"r".as_ptr());
        while let Some(entry) = table.as_mut().and_then(|table| libc::getmntent(table).as_ref()) {
            let [source, point, kind, options] =
                [entry.mnt_fsname, entry.mnt_dir, entry.mnt_type, entry.mnt_opts]
                    .map(|text| CStr::from_ptr(text).to_bytes());
            let [source, point] = [source, point].map(|path| PathBuf::from(OsStr::from_bytes(path)));
            found.retain(|below| below.point != point);
            if kind.strip_prefix(b"fuse.") == Some(SUBTYPE.as_bytes()) {
                found.push(H5fsMount { source, point, writable: options.starts_with(b"rw") });
            }
        }
        libc::endmntent(table);
    }
    found
}

/// With `lazily`, even a mount that is in use leaves the table.
pub fn unmount(point: &Path, lazily: bool) -> Result<()> {
    let advice = "leave it and close its files first (`fuser -vm` shows who has not), or add --force";
    let busy = || Error::new(ErrorKind::Busy, format!("it is busy: {advice}"));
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
