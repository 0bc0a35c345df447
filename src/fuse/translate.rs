//! The file system's answers in fuser's terms.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use fuser::{FileAttr, FileType, FopenFlags, INodeNo};

use super::Options;
use h5fs_base::error::{Error, Result};
use h5fs_core::vfs::{FileKind, LEASE, OpenReply, Stat, Trust, Vfs};

/// How long the kernel may rely on a name or a size.
pub const TTL: Duration = Duration::from_millis(600);
/// Programs size their reads by this.
const BLOCK_SIZE: u32 = 1 << 20;
const USUAL_UMASK: u16 = 0o022;

/// Turns a panic into an error. On a writable mount it may have left a change half made, which must never
/// be committed, so there the process ends as in a crash.
pub fn guarded<T>(vfs: &Vfs, work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| match vfs.is_writable() {
        true => std::process::abort(),
        false => Err(Error::io("internal error")),
    })
}

/// How long the kernel may rely on an entry's name, and on its attributes.
pub fn ttls(stat: &Stat) -> (Duration, Duration) {
    match stat.trust {
        Trust::Nothing => (Duration::ZERO, Duration::ZERO),
        Trust::Name => (TTL, Duration::ZERO),
        Trust::Measures => (TTL, TTL),
        Trust::Leased => (LEASE, LEASE),
    }
}

pub fn kind(kind: FileKind) -> FileType {
    match kind {
        FileKind::Directory => FileType::Directory,
        FileKind::File => FileType::RegularFile,
        FileKind::Symlink => FileType::Symlink,
    }
}

pub fn attributes(stat: &Stat, options: &Options) -> FileAttr {
    let (measures, time) = (stat.measures, stat.measures.modified);
    let allowed = !options.umask.unwrap_or(USUAL_UMASK);
    let of_sources =
        if options.umask.is_some() { u16::MAX } else { !0o777 | measures.access.mask(options.gid) as u16 };
    FileAttr {
        ino: INodeNo(stat.inode.0),
        size: measures.size,
        // `tar -S` takes a file without blocks for one of zeros.
        blocks: measures.stored.div_ceil(512).max(measures.size.min(1)),
        atime: time,
        mtime: time,
        ctime: time,
        crtime: time,
        kind: kind(stat.kind),
        perm: match (measures.mode, stat.kind) {
            // Where other users have access, the mount's umask always applies.
            (Some(mode), _) if options.allow_other => mode & allowed & of_sources,
            (Some(mode), _) => mode & of_sources,
            (None, FileKind::Directory) => 0o777 & allowed & of_sources,
            (None, FileKind::File) => 0o666 & allowed & of_sources,
            (None, FileKind::Symlink) => 0o777,
        },
        nlink: measures.links,
        uid: options.uid,
        gid: options.gid,
        rdev: 0,
        blksize: BLOCK_SIZE,
        flags: 0,
    }
}

/// The flags for the reply to an `open`. `maps_direct` says whether the kernel can map a file that bypasses the page
/// cache, as it can from Linux 6.6. Without that, only volatile files bypass the cache.
pub fn open_flags(opened: &OpenReply, maps_direct: bool, access_mode: i32) -> FopenFlags {
    let mut flags = FopenFlags::empty();
    flags.set(FopenFlags::FOPEN_DIRECT_IO, opened.volatile || (opened.direct && maps_direct));
    flags.set(FopenFlags::FOPEN_KEEP_CACHE, opened.keep_cache);
    flags.set(FopenFlags::FOPEN_NOFLUSH, access_mode == libc::O_RDONLY);
    flags
}
