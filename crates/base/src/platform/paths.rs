//! Checking a whole path in one system call.

use std::path::Path;

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};

/// Whether a path exists and leads through no symlink. False also where the kernel cannot tell, as before Linux 5.6.
pub fn is_direct(path: &Path) -> bool {
    openat2(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS).is_ok()
}
