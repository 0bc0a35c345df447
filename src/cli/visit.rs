//! Going through the file system by path, as the kernel would, for the commands that mount nothing.

use std::sync::Arc;

use h5fs_base::error::{Error, ErrorKind, Result, lossy};
use h5fs_core::tree::Summary;
use h5fs_core::vfs::{DirectoryFacts, Export, FileKind, Form, Handle, Inode, Stat, Vfs};

/// As many as Linux follows.
const MAX_SYMLINKS: usize = 40;
/// Only a writable mount asks which process a lookup is for.
const NO_PROCESS: u32 = 0;
/// A directory such as `.frames/` can have more names than fit in memory.
const MAX_BATCH: usize = 1 << 20;

/// An entry that has been looked up. Its inode is forgotten when this is dropped.
pub struct Visit {
    vfs: Arc<Vfs>,
    stat: Stat,
    parent: Option<Arc<Visit>>,
    name: Vec<u8>,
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
        Ok(Arc::new(Self { vfs, stat, parent: None, name: Vec::new() }))
    }

    pub fn kind(&self) -> FileKind {
        self.stat.kind
    }

    /// The size, which for text takes a pass over the data.
    pub fn size(&self) -> Result<u64> {
        self.known_size().map_or_else(|| self.vfs.exact_size(self.stat.inode), Ok)
    }

    /// The size, if it is known without reading the data and is not zero.
    pub fn known_size(&self) -> Option<u64> {
        Some(self.stat.measures.size).filter(|&size| size > 0)
    }

    /// Its name in its directory. Empty for the root.
    pub fn name(&self) -> &[u8] {
        &self.name
    }

    pub fn parent(&self) -> Option<&Arc<Self>> {
        self.parent.as_ref()
    }

    pub fn link_text(&self) -> Result<Vec<u8>> {
        self.vfs.readlink(self.stat.inode)
    }

    /// What one name of a path leads to from this directory. A symlink is not followed.
    pub fn step(self: &Arc<Self>, name: &[u8]) -> Result<Arc<Self>> {
        match name {
            _ if self.kind() != FileKind::Directory => Err(Error::quiet(ErrorKind::NotADirectory)),
            b"" | b"." => Ok(self.clone()),
            b".." => {
                self.parent.clone().ok_or_else(|| Error::new(ErrorKind::NotFound, ".. leads out of the file"))
            }
            _ => {
                let stat = self.vfs.lookup(self.stat.inode, name, NO_PROCESS)?;
                Ok(Arc::new(Self {
                    vfs: self.vfs.clone(),
                    stat,
                    parent: Some(self.clone()),
                    name: name.to_vec(),
                }))
            }
        }
    }

    /// Where a symlink leads in the end. Any other entry leads to itself.
    pub fn follow(self: &Arc<Self>) -> Result<Arc<Self>> {
        self.follow_counting(&mut 0).map_err(|error| match (error.kind(), self.link_text()) {
            (ErrorKind::NotFound | ErrorKind::Unsupported, Ok(text)) => {
                error.about(format_args!("it is a link to {}", lossy(&text)))
            }
            _ => error,
        })
    }

    fn follow_counting(self: &Arc<Self>, followed: &mut usize) -> Result<Arc<Self>> {
        let (FileKind::Symlink, Some(parent)) = (self.kind(), &self.parent) else { return Ok(self.clone()) };
        *followed += 1;
        if *followed > MAX_SYMLINKS {
            return Err(Error::quiet(ErrorKind::LinkLoop));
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

    pub fn form(&self) -> Result<Form> {
        self.vfs.form(self.stat.inode)
    }

    pub fn directory_facts(&self) -> Result<DirectoryFacts> {
        self.vfs.directory_facts(self.stat.inode)
    }

    /// The fewest bytes that a copy of a directory takes, if that is known without a walk.
    pub fn least_size(&self) -> Result<Option<u64>> {
        self.vfs.least_size(self.stat.inode)
    }

    /// Whether this is an object of the file, and no view.
    pub fn is_object(&self) -> Result<bool> {
        self.vfs.is_object(self.stat.inode)
    }

    pub fn export(&self) -> Result<Export<'_>> {
        self.vfs.export(self.stat.inode, None)
    }

    /// A directory's `.tree`.
    pub fn tree(&self, max_depth: Option<usize>) -> Result<Export<'_>> {
        self.vfs.export(self.stat.inode, max_depth)
    }

    pub fn is_raw_numbers(&self) -> Result<bool> {
        self.vfs.is_raw_numbers(self.stat.inode)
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
                if batch.len() == MAX_BATCH {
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
