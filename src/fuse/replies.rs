//! Sending each kind of result as a FUSE reply.

use std::io::IoSlice;

use fuser::*;

use super::Options;
use super::translate::{attributes, ttls};
use h5fs_core::vfs::{Handle, Piece, Stat, Vfs};

/// The way to reply to a request whose answer is a `T`.
pub trait Respond<T>: Fail + Send + 'static {
    fn send(self, answer: T, options: &Options);

    /// Releases the lookups and handles in an answer that will not be sent. The kernel would never release them.
    fn discard(_answer: T, _vfs: &Vfs) {}
}

pub trait Fail {
    fn fail(self, errno: i32);
}

/// Every reply of fuser's fails in the same way, but they share no trait for it.
macro_rules! fail_as_usual {
    ($($reply:ty)*) => {$(
        impl Fail for $reply {
            fn fail(self, errno: i32) {
                self.error(Errno::from_i32(errno));
            }
        }
    )*};
}

fail_as_usual!(ReplyAttr ReplyCreate ReplyData ReplyDirectory ReplyEmpty ReplyEntry ReplyOpen);
fail_as_usual!(ReplyStatfs ReplyWrite ReplyXattr);

pub struct OpenedFile(pub Handle, pub FopenFlags);
pub struct OpenedDirectory(pub Handle);

/// An xattr's value, or a list of xattr names. `room` is the caller's buffer size; 0 asks only for the length.
pub struct Xattr {
    pub bytes: Vec<u8>,
    pub room: u32,
}

impl Respond<()> for ReplyEmpty {
    fn send(self, (): (), _: &Options) {
        self.ok();
    }
}

impl Respond<Stat> for ReplyAttr {
    fn send(self, stat: Stat, options: &Options) {
        self.attr(&ttls(&stat).1, &attributes(&stat, options));
    }
}

impl Respond<Stat> for ReplyEntry {
    fn send(self, stat: Stat, options: &Options) {
        let (for_name, for_attributes) = ttls(&stat);
        self.entry_with_ttls(&for_attributes, &for_name, &attributes(&stat, options), Generation(0));
    }

    fn discard(stat: Stat, vfs: &Vfs) {
        vfs.forget(stat.inode, 1);
    }
}

impl Respond<OpenedFile> for ReplyOpen {
    fn send(self, OpenedFile(handle, flags): OpenedFile, _: &Options) {
        self.opened(FileHandle(handle.0), flags);
    }

    fn discard(OpenedFile(handle, _): OpenedFile, vfs: &Vfs) {
        vfs.release(handle);
    }
}

impl Respond<OpenedDirectory> for ReplyOpen {
    fn send(self, OpenedDirectory(handle): OpenedDirectory, _: &Options) {
        self.opened(FileHandle(handle.0), FopenFlags::empty());
    }

    fn discard(OpenedDirectory(handle): OpenedDirectory, vfs: &Vfs) {
        vfs.release_directory(handle);
    }
}

impl Respond<(Stat, OpenedFile)> for ReplyCreate {
    fn send(self, (stat, OpenedFile(handle, flags)): (Stat, OpenedFile), options: &Options) {
        self.created(&ttls(&stat).1, &attributes(&stat, options), Generation(0), FileHandle(handle.0), flags);
    }
}

impl Respond<Vec<u8>> for ReplyData {
    fn send(self, bytes: Vec<u8>, _: &Options) {
        self.data(&bytes);
    }
}

impl Respond<Vec<Piece>> for ReplyData {
    fn send(self, pieces: Vec<Piece>, _: &Options) {
        self.data_vectored(&pieces.iter().map(|piece| IoSlice::new(piece)).collect::<Vec<_>>());
    }
}

impl Respond<usize> for ReplyWrite {
    fn send(self, count: usize, _: &Options) {
        self.written(count as u32);
    }
}

impl Respond<Xattr> for ReplyXattr {
    fn send(self, Xattr { bytes, room }: Xattr, _: &Options) {
        match room as usize {
            0 => self.size(bytes.len() as u32),
            room if room < bytes.len() => self.error(Errno::ERANGE),
            _ => self.data(&bytes),
        }
    }
}

/// The bytes used, and the bytes free.
impl Respond<(u64, u64)> for ReplyStatfs {
    fn send(self, (used, free): (u64, u64), _: &Options) {
        const BLOCK: u32 = 4096;
        const MAX_NAME: u32 = 255;
        let free = free / u64::from(BLOCK);
        // No count of inodes: there is no limit, and counting objects would read the whole file.
        self.statfs(used.div_ceil(BLOCK.into()) + free, free, free, 0, 0, BLOCK, MAX_NAME, BLOCK);
    }
}
