//! Going through the file system by path, as the kernel would, for the commands that mount nothing.

use std::sync::Arc;

use crate::error::{Error, Result, lossy};
use crate::tree::Summary;
use crate::vfs::{FileKind, Handle, Inode, Opening, Stat, Vfs};
use crate::view::Sink;

/// As many as Linux follows.
const MOST_SYMLINKS: usize = 40;
/// Only a writable mount asks which process a lookup is for.
const NO_PROCESS: u32 = 0;
/// The bytes asked for at a time: what the kernel would ask for in a mount.
const READ_SIZE: usize = 1 << 20;
/// A directory such as `.frames/` can have more names than fit in memory.
const LARGEST_BATCH: usize = 1 << 20;

/// An entry that has been looked up. Its inode is forgotten when this is dropped.
pub struct Visit {
    vfs: Arc<Vfs>,
    stat: Stat,
    parent: Option<Arc<Visit>>,
}

/// The names in a directory and their kinds, in batches that are each sorted.
pub struct Batches<'a> {
    vfs: &'a Vfs,
    handle: Handle,
    offset: u64,
}

impl Visit {
    pub fn root(vfs: Arc<Vfs>) -> Result<Arc<Self>> {
        let stat = vfs.stat(Inode::ROOT)?;
        Ok(Arc::new(Self { vfs, stat, parent: None }))
    }

    pub fn kind(&self) -> FileKind {
        self.stat.kind
    }

    /// The size, which for text takes a pass over the data.
    pub fn size(&self) -> Result<u64> {
        Ok(self.vfs.stat(self.stat.inode)?.measures.size)
    }

    /// The size, if it is known without reading the data and is not zero.
    pub fn known_size(&self) -> Option<u64> {
        Some(self.stat.measures.size).filter(|&size| size > 0)
    }

    pub fn link_text(&self) -> Result<Vec<u8>> {
        self.vfs.readlink(self.stat.inode)
    }

    /// What one name of a path leads to from this directory. A symlink is not followed.
    pub fn step(self: &Arc<Self>, name: &[u8]) -> Result<Arc<Self>> {
        match name {
            _ if self.kind() != FileKind::Directory => Err(Error::quiet(libc::ENOTDIR)),
            b"" | b"." => Ok(self.clone()),
            b".." => self.parent.clone().ok_or_else(|| Error::new(libc::ENOENT, ".. leads out of the file")),
            _ => {
                let stat = self.vfs.lookup(self.stat.inode, name, NO_PROCESS)?;
                Ok(Arc::new(Self { vfs: self.vfs.clone(), stat, parent: Some(self.clone()) }))
            }
        }
    }

    /// Where a symlink leads in the end. Any other entry leads to itself.
    pub fn follow(self: &Arc<Self>) -> Result<Arc<Self>> {
        self.follow_counting(&mut 0).map_err(|error| match (error.errno(), self.link_text()) {
            (libc::ENOENT, Ok(text)) => error.about(format_args!("it is a link to {}", lossy(&text))),
            _ => error,
        })
    }

    fn follow_counting(self: &Arc<Self>, followed: &mut usize) -> Result<Arc<Self>> {
        let (FileKind::Symlink, Some(parent)) = (self.kind(), &self.parent) else { return Ok(self.clone()) };
        *followed += 1;
        if *followed > MOST_SYMLINKS {
            return Err(Error::quiet(libc::ELOOP));
        }
        let text = self.link_text()?;
        let mut names = text.split(|&byte| byte == b'/');
        names.try_fold(parent.clone(), |at, name| at.step(name)?.follow_counting(followed))
    }

    pub fn list(&self) -> Result<Batches<'_>> {
        Ok(Batches { vfs: &self.vfs, handle: self.vfs.open_directory(self.stat.inode)?, offset: 0 })
    }

    pub fn summary(&self) -> Result<Summary> {
        self.vfs.summary(self.stat.inode)
    }

    /// Gives `out` all the bytes of a file, in order.
    pub fn read(&self, out: Sink) -> Result<()> {
        if self.vfs.stream_text(self.stat.inode, out)? {
            return Ok(());
        }
        let open = || self.vfs.open(self.stat.inode, Opening::default());
        // ESTALE asks the kernel to drop the size that it knows, and to try again.
        let opened =
            open().or_else(|error| if error.errno() == libc::ESTALE { open() } else { Err(error) })?;
        let outcome = self.read_open(opened.handle, out);
        self.vfs.release(opened.handle);
        outcome
    }

    fn read_open(&self, handle: Handle, out: Sink) -> Result<()> {
        let mut offset = 0;
        loop {
            let start = offset;
            for piece in self.vfs.read(handle, start, READ_SIZE, true)? {
                out(&piece)?;
                offset += piece.len() as u64;
            }
            if offset == start {
                return Ok(());
            }
        }
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        if self.parent.is_some() {
            self.vfs.forget(self.stat.inode, 1);
        }
    }
}

impl Iterator for Batches<'_> {
    type Item = Result<Vec<(Vec<u8>, FileKind)>>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut batch = Vec::new();
        // A call that adds nothing tells the end of the listing from an error, which ends a call too.
        loop {
            let start = self.offset;
            let outcome = self.vfs.read_directory(self.handle, start, false, |entry| {
                if batch.len() == LARGEST_BATCH {
                    return false;
                }
                if !matches!(entry.name, b"." | b"..") {
                    batch.push((entry.name.to_vec(), entry.stat.kind));
                }
                self.offset = entry.next;
                true
            });
            match outcome {
                Err(error) if batch.is_empty() => return Some(Err(error)),
                _ if self.offset == start => break,
                _ => {}
            }
        }
        batch.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        (!batch.is_empty()).then_some(Ok(batch))
    }
}

impl Drop for Batches<'_> {
    fn drop(&mut self) {
        self.vfs.release_directory(self.handle);
    }
}
