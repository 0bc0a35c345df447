//! Open files, and reading them.

use std::sync::Arc;

use parking_lot::Mutex;

use super::content::version;
use super::nodes::Node;
use super::stat::Measures;
use super::tree::Target;
use super::write::Writer;
use super::{Handle, Inode, Vfs};
use crate::array::{Cursor, Dataset, Piece};
use crate::error::{Error, Result};
use crate::view::Content;
use crate::volume::{ObjectId, Snapshot, Version};

/// Smaller files go through the kernel's page cache, which makes small reads cheap. Larger ones bypass
/// it, which saves a copy and more than doubles the speed of large reads.
const LARGEST_CACHED: u64 = 16 << 20;
/// How much of the latest read is remembered, to tell whether the next one goes on in the same data.
const WITNESS: usize = 256;

#[derive(Clone, Copy, Debug, Default)]
pub struct Opening {
    pub write: bool,
    pub append: bool,
    pub truncate: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Opened {
    pub handle: Handle,
    /// Whether reads are faster if they bypass the page cache.
    pub direct: bool,
    /// Whether what the page cache holds from earlier opens is still right.
    pub keep_cache: bool,
    /// Whether the page cache could give wrong bytes, as the content changes without the kernel knowing.
    pub volatile: bool,
}

pub struct OpenFile {
    pub node: Arc<Node>,
    /// A control file, as it was when opened.
    frozen: Option<Vec<u8>>,
    reader: Mutex<Reader>,
    pub writer: Option<Mutex<Writer>>,
    /// A dataset that is removed while open lives on until it is closed.
    _dataset: Option<Arc<Dataset>>,
}

#[derive(Default)]
struct Reader {
    current: Option<Current>,
    /// The end of the latest read, and the bytes before it.
    witness: (u64, Vec<u8>),
}

#[derive(Clone)]
struct Current {
    /// What the content was rendered from.
    of: (Option<ObjectId>, Version),
    content: Arc<dyn Content>,
    cursor: Arc<Cursor>,
}

impl Vfs {
    pub fn open(&self, inode: Inode, opening: Opening) -> Result<Opened> {
        let node = self.node(inode)?;
        if let Some(target) = node.control_target() {
            if opening.write {
                return Err(Error::quiet(libc::EACCES));
            }
            let frozen = Some(self.control_bytes(&target));
            let handle = self.files.insert(OpenFile {
                node,
                frozen,
                reader: Mutex::default(),
                writer: None,
                _dataset: None,
            });
            return Ok(Opened { handle, direct: true, keep_cache: false, volatile: true });
        }
        if opening.write {
            let opened = self.open_to_write(&node, opening)?;
            if opening.truncate {
                self.truncate(inode, Some(opened.handle), 0).inspect_err(|_| self.release(opened.handle))?;
            }
            return Ok(opened);
        }
        let (file, direct, keep_cache) = self.reading(|snapshot| {
            let target = self.target(snapshot, &node)?;
            let (content, version) = (self.content(snapshot, &node, &target)?, version(snapshot, &target));
            // The kernel would cut the new content to the old size. This error makes it look the file up again.
            let is_outdated = |(_, measures): &mut (Version, Measures)| measures.size != content.size();
            if !self.is_writable() && node.measures.lock().take_if(is_outdated).is_some() {
                return Err(Error::quiet(libc::ESTALE));
            }
            let direct = content.size() > LARGEST_CACHED;
            let keep_cache = node.rendered.lock().in_page_cache.replace(version) == Some(version);
            let file = self.open_file(snapshot, &node, &target, None)?;
            file.reader.lock().current =
                Some(Current { of: (target.object(), version), content, cursor: Arc::default() });
            Ok((file, direct, keep_cache))
        })?;
        Ok(Opened { handle: self.files.insert(file), direct, keep_cache, volatile: self.is_writable() })
    }

    pub(super) fn open_file(
        &self,
        snapshot: &Snapshot,
        node: &Arc<Node>,
        target: &Target,
        writer: Option<Writer>,
    ) -> Result<OpenFile> {
        let dataset = target.array().filter(|(recipe, _)| self.is_writable() && recipe.attribute.is_none());
        let _dataset = dataset.map(|(recipe, _)| snapshot.dataset(recipe.object)).transpose()?;
        Ok(OpenFile {
            node: node.clone(),
            frozen: None,
            reader: Mutex::default(),
            writer: writer.map(Mutex::new),
            _dataset,
        })
    }

    /// A read that comes straight from a program, and not from the page cache, is `direct`. Only that may
    /// be cut short: the page cache would take the rest for zeros.
    pub fn read(&self, handle: Handle, offset: u64, len: usize, direct: bool) -> Result<Vec<Piece>> {
        let file = self.files.get(handle)?;
        if let Some(frozen) = &file.frozen {
            return frozen.read(offset, len, &Cursor::default());
        }
        if let Some(staged) = file.writer.as_ref().and_then(|writer| writer.lock().read_staged(offset, len)) {
            return staged.map(|bytes| vec![Piece::Owned(bytes)]);
        }
        let pieces = self.reading(|snapshot| {
            let Current { content, cursor, .. } = self.content_for(snapshot, &file, offset)?;
            let mut outcome = content.read(offset, len, &cursor);
            // As a disk does, give what lies before the damage, and the error to the read that starts in it.
            let mut shorter = len;
            while outcome.is_err() && direct && shorter > 1 && !snapshot.is_stale() {
                shorter /= 2;
                outcome = content.read(offset, shorter, &Cursor::default()).or(outcome);
            }
            outcome
        })?;
        if let Some(last) = pieces.last().filter(|last| !last.is_empty()) {
            let (end, bytes) = &mut file.reader.lock().witness;
            *end = offset + pieces.iter().map(|piece| piece.len() as u64).sum::<u64>();
            last[last.len().saturating_sub(WITNESS)..].clone_into(bytes);
        }
        Ok(pieces)
    }

    /// The file's present content. A program that reads on after another has rewritten the file gets an
    /// error, rather than half of each. One that follows a growing dataset goes on.
    fn content_for(&self, snapshot: &Snapshot, file: &OpenFile, offset: u64) -> Result<Current> {
        let target = self.target(snapshot, &file.node)?;
        let (mut reader, of) = (file.reader.lock(), (target.object(), version(snapshot, &target)));
        if let Some(current) = reader.current.as_ref().filter(|current| current.of == of) {
            return Ok(current.clone());
        }
        let (content, (end, bytes)) = (self.content(snapshot, &file.node, &target)?, &reader.witness);
        if !self.is_writable() && offset == *end {
            let now = content.read(end - bytes.len() as u64, bytes.len(), &Cursor::default())?;
            if !now.iter().flat_map(|piece| piece.iter()).eq(bytes) {
                return Err(Error::new(libc::ESTALE, "its data was rewritten in the middle of being read"));
            }
        }
        Ok(reader.current.insert(Current { of, content, cursor: Arc::default() }).clone())
    }

    pub fn release(&self, handle: Handle) {
        if let Some(file) = self.files.remove(handle) {
            self.close_writer(&file);
        }
    }
}
