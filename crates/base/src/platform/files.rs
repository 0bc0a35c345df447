//! Calls on open files that POSIX lacks.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, fallocate};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::statfs::fstatfs;

/// The `statfs` types that may put overwritten data in new blocks, which `fallocate` does not reserve:
/// Btrfs, ZFS, bcachefs, NILFS, and XFS (after `cp --reflink`).
const COPY_ON_WRITE: [u32; 5] = [0x9123_683e, 0x2fc1_2fc1, 0xca45_1a4e, 0x3434, 0x5846_5342];

/// Gives disk blocks to the holes in a range. Fails with EOPNOTSUPP where the file system cannot.
pub fn allocate(file: &File, offset: u64, len: u64) -> io::Result<()> {
    let signed = |value: u64| value.try_into().map_err(|_| Errno::EFBIG);
    loop {
        match fallocate(file, FallocateFlags::empty(), signed(offset)?, signed(len)?) {
            Err(Errno::EINTR) => {}
            result => return Ok(result?),
        }
    }
}

/// Gives disk blocks to so many bytes past the end of a file, whose size stays as it is. It is only a hint.
pub fn reserve_at_end(file: &File, len: u64) {
    if let Some(end) = file.metadata().ok().filter(|it| it.is_file()).map(|it| it.len()) {
        let _ = fallocate(file, FallocateFlags::FALLOC_FL_KEEP_SIZE, end as libc::off_t, len as libc::off_t);
    }
}

/// Fails with ENOSPC if overwriting `bytes` in so many `ranges` takes new blocks that the disk lacks.
pub fn check_space_to_overwrite(file: &File, bytes: u64, ranges: u64) -> io::Result<()> {
    let disk = fstatfs(file)?;
    if !COPY_ON_WRITE.contains(&(disk.filesystem_type().0 as u32)) {
        return Ok(());
    }
    // Each range may touch a partial block at both ends. No block is copied twice.
    let block = (disk.block_size() as u64).max(1);
    let blocks = (bytes.div_ceil(block) + 2 * ranges).min(file.metadata()?.len().div_ceil(block));
    if disk.blocks_available() < blocks { Err(Errno::ENOSPC.into()) } else { Ok(()) }
}

/// Starts writing to the disk without waiting.
pub fn start_writeback(file: &File) {
    // Without a WAIT flag this call does not consume the write-back error that fsync must see.
    // SAFETY: it takes no pointer, and the descriptor is open while `file` is borrowed.
    unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
}

/// The path that an open file has now, or `None` if that name has been removed.
pub fn path_of(file: &File) -> io::Result<Option<std::path::PathBuf>> {
    use std::os::unix::{ffi::OsStrExt, fs::MetadataExt};
    let path = std::fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
    // The kernel marks a removed name so, but a file may also be called that.
    let is_marked = path.as_os_str().as_bytes().ends_with(b" (deleted)");
    let is_removed =
        is_marked && path.symlink_metadata().ok().map(|it| it.ino()) != Some(file.metadata()?.ino());
    Ok((!is_removed).then_some(path))
}

pub fn is_on_smb(file: &File) -> bool {
    fstatfs(file).is_ok_and(|disk| [0xff53_4d42, 0xfe53_4d42].contains(&(disk.filesystem_type().0 as u32)))
}

pub fn is_on_fuse(file: &File) -> bool {
    fstatfs(file).is_ok_and(|disk| disk.filesystem_type() == nix::sys::statfs::FUSE_SUPER_MAGIC)
}

/// An anonymous file in memory. The name is only for /proc to show.
pub fn in_memory(name: &str) -> io::Result<File> {
    Ok(memfd_create(name, MFdFlags::MFD_CLOEXEC)?.into())
}

/// A path by which the user's other processes can open the file, while this one has it open.
pub fn path_for_others(file: &File) -> String {
    format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd())
}
