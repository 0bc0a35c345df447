//! Replies to READDIR and READDIRPLUS.
//!
//! The kernel asks for names alone (READDIR), or for names with their attributes (READDIRPLUS), which spares it a
//! lookup for each. A writable mount lets the kernel choose. A read-only one is always asked for attributes, and
//! leaves them out where [the file system](Vfs::is_worth_describing) finds them too costly.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use fuser::{Errno, Generation, INodeNo, ReplyDirectory, ReplyDirectoryPlus, RequestId};

use super::Options;
use super::replies::{Fail, Respond};
use super::translate::{attributes, kind, ttls};
use h5fs_base::error::Result;
use h5fs_core::vfs::{FileKind, Handle, Stat, Vfs};

// The sizes of `fuse_out_header`, `fuse_entry_out` and `fuse_dirent` in <linux/fuse.h>.
const OUT_HEADER: usize = 16;
const ENTRY_OUT: usize = 128;
const DIRENT: usize = 24;

pub struct BatchItem {
    name: Vec<u8>,
    stat: Stat,
    next: u64,
}

pub struct Batch {
    entries: Vec<BatchItem>,
    /// Whether the entries have attributes, and so count as lookups.
    is_described: bool,
}

impl Batch {
    /// The entries from `offset` on that fit in `room` bytes, for READDIRPLUS if `is_plus` and otherwise for READDIR.
    pub fn read(vfs: &Vfs, handle: Handle, offset: u64, mut room: usize, is_plus: bool) -> Result<Self> {
        let is_described = is_plus && vfs.is_worth_describing(handle, offset)?;
        let extra = if is_plus { ENTRY_OUT } else { 0 };
        let mut entries = Vec::new();
        let outcome = vfs.read_directory(handle, offset, is_described, |entry| {
            let size = extra + (DIRENT + entry.name.len()).next_multiple_of(8);
            let Some(left) = room.checked_sub(size) else { return false };
            room = left;
            entries.push(BatchItem { name: entry.name.to_vec(), stat: entry.stat, next: entry.next });
            true
        });
        // After some entries, an error is left for the next request, which starts at it.
        if entries.is_empty() {
            outcome?;
        }
        Ok(Self { entries, is_described })
    }

    /// A whole reply to READDIRPLUS in which each entry's attributes are zeros, which tells the kernel to skip them.
    fn without_attributes(&self, request: RequestId) -> Vec<u8> {
        let mut reply = vec![0; OUT_HEADER];
        for BatchItem { name, stat, next } in &self.entries {
            let kind = match stat.kind {
                FileKind::Directory => libc::DT_DIR,
                FileKind::File => libc::DT_REG,
                FileKind::Symlink => libc::DT_LNK,
            };
            reply.extend([0; ENTRY_OUT]);
            reply.extend([stat.inode.0, *next].map(u64::to_ne_bytes).as_flattened());
            reply.extend([name.len() as u32, kind.into()].map(u32::to_ne_bytes).as_flattened());
            reply.extend(name);
            reply.resize(reply.len().next_multiple_of(8), 0);
        }
        let len = reply.len() as u32;
        reply[..4].copy_from_slice(&len.to_ne_bytes());
        reply[8..OUT_HEADER].copy_from_slice(&request.0.to_ne_bytes());
        reply
    }
}

impl Respond<Batch> for ReplyDirectory {
    fn send(mut self, batch: Batch, _: &Options) {
        for BatchItem { name, stat, next } in batch.entries {
            if self.add(INodeNo(stat.inode.0), next, kind(stat.kind), OsStr::from_bytes(&name)) {
                break;
            }
        }
        self.ok();
    }
}

/// fuser cannot leave an entry's attributes out and still give its inode number. So such a reply is written
/// straight to the connection.
pub struct PlusReply {
    pub reply: ReplyDirectoryPlus,
    pub request: RequestId,
    pub connection: Arc<File>,
}

impl Fail for PlusReply {
    fn fail(self, errno: i32) {
        self.reply.error(Errno::from_i32(errno));
    }
}

impl Respond<Batch> for PlusReply {
    fn send(self, batch: Batch, options: &Options) {
        let Self { mut reply, request, connection } = self;
        if !batch.is_described {
            let _ = (&*connection).write(&batch.without_attributes(request));
            // fuser must answer each request itself. The kernel ignores this second answer, unless the first failed.
            return reply.error(Errno::EIO);
        }
        for BatchItem { name, stat, next } in batch.entries {
            let attr = attributes(&stat, options);
            let (for_name, for_attributes) = ttls(&stat);
            let name = OsStr::from_bytes(&name);
            if reply.add_with_ttls(attr.ino, next, name, &for_attributes, &for_name, &attr, Generation(0)) {
                break;
            }
        }
        reply.ok();
    }

    fn discard(batch: Batch, vfs: &Vfs) {
        // `.` and `..` do not count as lookups.
        let counts = |entry: &&BatchItem| batch.is_described && !matches!(&entry.name[..], b"." | b"..");
        batch.entries.iter().filter(counts).for_each(|entry| vfs.forget(entry.stat.inode, 1));
    }
}
