//! Seeing another process's lock without taking one, which would make that process's next lock fail.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;

use nix::fcntl::{FcntlArg, fcntl};

/// Whether another process holds an exclusive `flock` on the file.
pub fn is_locked_exclusively(file: &File) -> bool {
    has_record_lock(file) || is_in_table(file).unwrap_or(false)
}

/// NFS and SMB make a record lock of `flock`, and their servers know those of all machines.
fn has_record_lock(file: &File) -> bool {
    let mut lock = libc::flock { l_type: libc::F_RDLCK as _, l_whence: 0, l_start: 0, l_len: 0, l_pid: 0 };
    fcntl(file, FcntlArg::F_OFD_GETLK(&mut lock)).is_ok() && lock.l_type == libc::F_WRLCK as libc::c_short
}

/// The kernel's table has the locks of this machine or container. Reading it can take some milliseconds.
fn is_in_table(file: &File) -> Option<bool> {
    let (inode, own) = (file.metadata().ok()?.ino().to_string(), std::process::id().to_string());
    let table = fs::read_to_string("/proc/locks").ok()?;
    Some(table.lines().any(|line| {
        // As in `1: FLOCK  ADVISORY  WRITE 5936 fe:00:5309846 0 EOF`.
        let words: Vec<_> = line.split_whitespace().collect();
        let [_, "FLOCK", _, "WRITE", process, file_id, ..] = words[..] else { return false };
        let Some((device, number)) = file_id.rsplit_once(':') else { return false };
        number == inode && process != own && device_of(file).is_none_or(|own| own == device)
    }))
}

/// The device as the table writes it. On Btrfs and overlays, that is not the one that `stat` gives.
fn device_of(file: &File) -> Option<String> {
    let details = fs::read_to_string(format!("/proc/self/fdinfo/{}", file.as_raw_fd())).ok()?;
    let mount = super::procfs::field(&details, "mnt_id:")?;
    let mounts = String::from_utf8_lossy(&fs::read("/proc/self/mountinfo").ok()?).into_owned();
    let row = mounts.lines().find(|row| row.split(' ').next() == Some(mount))?;
    let (major, minor) = row.split(' ').nth(2)?.split_once(':')?;
    Some(format!("{:02x}:{:02x}", major.parse::<u32>().ok()?, minor.parse::<u32>().ok()?))
}
