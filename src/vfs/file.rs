//! Open files, and reading them.

use std::sync::Arc;

use parking_lot::Mutex;

use super::nodes::{Node, Place};
use super::pages::Pages;
use super::witness::Witness;
use super::{Handle, Inode, Vfs};
use crate::array::{Cursor, Piece};
use crate::cancel;
use crate::edit::Writer;
use crate::error::{Error, Result};
use crate::tree::{Entry, Objects, Scope};
use crate::view::Content;
use crate::volume::{Hold, Origin, Pin, Version};

/// Smaller files go through the kernel's page cache, which makes small reads cheap. Larger ones bypass
/// it, which saves a copy and more than doubles the speed of large reads.
const LARGEST_CACHED: u64 = 16 << 20;
/// The most bytes of direct reads that a descriptor's witness checksums. More would slow a bulk read down.
const MOST_WITNESSED: u64 = 16 << 20;

#[derive(Clone, Copy, Debug, Default)]
pub struct Opening {
    pub read: bool,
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
    pub current: Mutex<Option<Current>>,
    /// `None` outside any volume, where a file keeps the content that it was opened with.
    pub tracking: Option<Tracking>,
    pub writer: Option<Arc<Writer>>,
}

/// What it takes to follow a file of a volume through changes.
pub struct Tracking {
    /// The witness for reads that bypass the page cache. `pages` has the one for the other reads.
    witness: Mutex<Witness>,
    pub pages: Arc<Pages>,
    /// How many losses the volume had had when the file was opened.
    pub losses: usize,
    /// A dataset that is removed while open lives on until it is closed.
    pub hold: Mutex<Option<Hold>>,
    _pin: Pin,
}

#[derive(Clone)]
pub struct Current {
    /// What the content was made from.
    of: (Objects, Option<Version>),
    content: Arc<dyn Content>,
    cursor: Arc<Cursor>,
}

fn origin(scope: Scope, entry: &Entry) -> Result<Option<Origin>> {
    let origins =
        entry.depends_on().into_iter().map(|id| scope.snapshot()?.origin(id)).collect::<Result<Vec<_>>>()?;
    let is_all_inside = origins.iter().all(|origin| origin.era.is_some());
    Ok(origins.first().map(|first| Origin { era: first.era.filter(|_| is_all_inside), ..*first }))
}

impl Vfs {
    pub fn open(&self, inode: Inode, opening: Opening) -> Result<Opened> {
        let node = self.node(inode)?;
        if opening.write {
            return self.open_to_write(&node, opening);
        }
        if let Some(home) = &node.home {
            home.volume.notice_change();
            let Place { parent, name, .. } = node.place.lock().clone();
            parent.inspect(|parent| self.note_name(parent, &name));
        }
        let (file, opened) = self.reading(&node, |scope| {
            let entry = self.entry(scope, &node)?;
            let version = entry.version(scope);
            let content = self.content(scope, &node, &entry)?;
            let keep_cache =
                version.is_some_and(|now| node.pages.lock().as_ref().is_some_and(|pages| pages.are_of(now)));
            let mut file = self.open_file(scope, &node, &entry, Some(&*content))?;
            // The kernel would cut the new content to the old size. This error makes it look the file up again.
            if !self.is_writable()
                && node.known.lock().measures.take_if(|known| known.1.size != content.size()).is_some()
            {
                return Err(Error::quiet(libc::ESTALE));
            }
            let is_growing = origin(scope, &entry)?.is_some_and(|origin| origin.is_growing);
            let opened = Opened {
                handle: Handle(0),
                direct: content.size() > LARGEST_CACHED || content.bypasses_page_cache() || version.is_none(),
                keep_cache,
                volatile: node.is_control || is_growing || (version.is_some() && self.is_writable()),
            };
            *file.current.get_mut() =
                Some(Current { of: (entry.depends_on(), version), content, cursor: Arc::default() });
            Ok((file, opened))
        })?;
        Ok(Opened { handle: self.files.insert(file), ..opened })
    }

    /// Builds the state of an open file. `content` is the entry's content, if it is opened for reading.
    pub(super) fn open_file(
        &self,
        scope: Scope,
        node: &Arc<Node>,
        entry: &Entry,
        content: Option<&dyn Content>,
    ) -> Result<OpenFile> {
        let mut file =
            OpenFile { node: node.clone(), current: Mutex::default(), tracking: None, writer: None };
        let (Some(home), Some(version)) = (&node.home, entry.version(scope)) else { return Ok(file) };
        let origin = origin(scope, entry)?;
        let shared =
            node.pages.lock().clone().filter(|pages| pages.are_of(version) || pages.descriptors() > 1);
        if let (Some(pages), Some(content)) = (&shared, content)
            && let Err(error) =
                cancel::lock(&pages.witness)?.follow(version.generation, origin, content, None)
        {
            if error.errno() != libc::ESTALE {
                return Err(error);
            }
            // Descriptors with the old content keep this inode and its pages. The name gets a new inode.
            self.retire(node.inode);
            return Err(Error::quiet(libc::ESTALE));
        }
        let pages = shared.unwrap_or_else(|| {
            let mut slot = node.pages.lock();
            // A concurrent `open` may have just made pages for this version.
            let fresh = slot.take().filter(|pages| pages.are_of(version));
            slot.insert(
                fresh.unwrap_or_else(|| Pages::new(version, origin, content.map_or(0, Content::size))),
            )
            .clone()
        });
        file.tracking = Some(Tracking {
            witness: Mutex::new(Witness::new(version.generation, origin, MOST_WITNESSED)),
            pages,
            losses: home.volume.loss_count(),
            hold: Mutex::new(self.hold(scope, node, entry)?),
            _pin: home.volume.pin(),
        });
        Ok(file)
    }

    pub(super) fn hold(&self, scope: Scope, node: &Node, entry: &Entry) -> Result<Option<Hold>> {
        match (&node.home, entry.role(scope)?.array()) {
            (Some(home), Some((recipe, _))) if recipe.attribute.is_none() && !recipe.is_derived() => {
                home.volume.hold(scope.snapshot()?, recipe.object)
            }
            _ => Ok(None),
        }
    }

    /// Reads from an open file. `direct` means that the read comes straight from a program, not from the page cache.
    /// Only such a read may be cut short at damage, as the page cache would take the rest for zeros.
    pub fn read(&self, handle: Handle, offset: u64, len: usize, direct: bool) -> Result<Vec<Piece>> {
        let file = self.files.get(handle)?;
        if let Some(staged) = file.writer.as_ref().and_then(|writer| writer.read_staged(offset, len)) {
            return staged.map(|bytes| vec![Piece::Owned(bytes)]);
        }
        let Some(tracking) = &file.tracking else {
            let current = file.current.lock().clone().ok_or(Error::quiet(libc::EBADF))?;
            return current.content.read(offset, len, &current.cursor);
        };
        let witness = if direct { &tracking.witness } else { &tracking.pages.witness };
        loop {
            let (generation, pieces) = self.reading(&file.node, |scope| {
                let entry = self.entry(scope, &file.node)?;
                let Current { of: (_, version), content, cursor } = self.current(scope, &file, &entry)?;
                let snapshot = scope.snapshot()?;
                let mut witness = cancel::lock(witness)?;
                if !witness.is_of(snapshot.generation()) {
                    // A read for the page cache may start over on new content only if the old pages were dropped and no
                    // other descriptor shares them.
                    let pages = &tracking.pages;
                    let is_alone =
                        direct || (pages.descriptors() == 1 && version.is_some_and(|now| pages.are_of(now)));
                    let read = is_alone.then_some(offset..offset.saturating_add(len as u64));
                    witness.follow(snapshot.generation(), origin(scope, &entry)?, &*content, read)?;
                }
                drop(witness);
                let mut outcome = content.read(offset, len, &cursor);
                // As a disk does, give what lies before the damage, and the error to the read that starts in it.
                let mut shorter = len;
                while outcome.as_ref().is_err_and(|error| !cancel::caused(error))
                    && direct
                    && shorter > 1
                    && !snapshot.is_stale()
                {
                    shorter /= 2;
                    outcome = content.read(offset, shorter, &Cursor::default()).or(outcome);
                }
                Ok((snapshot.generation(), outcome?))
            })?;
            let mut witness = cancel::lock(witness)?;
            // If another read has moved the witness to a newer generation meanwhile, read again.
            if witness.is_of(generation) {
                witness.record(offset, &pieces);
                return Ok(pieces);
            }
        }
    }

    /// The file's present content.
    fn current(&self, scope: Scope, file: &OpenFile, entry: &Entry) -> Result<Current> {
        let of = (entry.depends_on(), entry.version(scope));
        if let Some(current) = file.current.lock().as_ref().filter(|current| current.of == of) {
            return Ok(current.clone());
        }
        let current =
            Current { of, content: self.content(scope, &file.node, entry)?, cursor: Arc::default() };
        if !cancel::has_stopped_work() {
            let _closed_outside_the_lock = file.current.lock().replace(current.clone());
        }
        Ok(current)
    }

    pub fn release(&self, handle: Handle) {
        if let Some(file) = self.files.remove(handle) {
            self.release_writer(&file);
        }
    }
}
