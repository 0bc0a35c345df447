//! HDF5's locks on whole files, by libhdf5's rules for `HDF5_USE_FILE_LOCKING`.

use std::ffi::OsStr;
use std::fs::{File, TryLockError};

use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_base::platform;

const VARIABLE: &str = "HDF5_USE_FILE_LOCKING";
/// What `flock` gives where there are no locks, as on Lustre without `-o flock` or NFS without lockd.
const UNSUPPORTED: [i32; 4] = [libc::ENOSYS, libc::ENOLCK, libc::EOPNOTSUPP, platform::ENOTSUPP];

/// When files are locked.
#[derive(Clone, Copy, Debug)]
pub enum Locking {
    Never,
    WhereSupported,
    Always,
}

/// Whether another program holds the lock for writing. This takes no lock, and so is asked even where locks are turned off.
pub fn is_write_locked(file: &File) -> bool {
    platform::locks::is_locked_exclusively(file)
}

impl Locking {
    pub fn from_environment() -> Self {
        // As in libhdf5, case matters, and any other word means the default.
        match std::env::var_os(VARIABLE).as_deref().and_then(OsStr::to_str) {
            Some("FALSE" | "0") => Self::Never,
            Some("TRUE" | "1") => Self::Always,
            _ => Self::WhereSupported,
        }
    }

    /// Takes a lock with `try_lock`, unless locks are turned off. Fails with EBUSY if another program has it.
    pub fn take(self, try_lock: impl FnOnce() -> std::result::Result<(), TryLockError>) -> Result<()> {
        if let Self::Never = self {
            return Ok(());
        }
        let error = match try_lock() {
            Ok(()) => return Ok(()),
            Err(error) => std::io::Error::from(error),
        };
        let errno = error.raw_os_error().unwrap_or(libc::EIO);
        // SMB reports a conflict as EACCES.
        if error.kind() == std::io::ErrorKind::WouldBlock || errno == libc::EACCES {
            return Err(Error::new(ErrorKind::Busy, "it is locked by another program or mount"));
        }
        if matches!(self, Self::WhereSupported) && UNSUPPORTED.contains(&errno) {
            log::warn!("the file system has no locks ({error}), so nothing keeps other writers out");
            return Ok(());
        }
        let cause = format!("cannot lock it: {error}; {VARIABLE}=FALSE does without locks");
        Err(Error::new(ErrorKind::from_errno(errno), cause))
    }
}
