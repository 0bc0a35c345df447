//! Open files, and reading them.

use std::sync::{Arc, OnceLock};

use super::nodes::{Dentry, Vnode};
use super::page_cache::PageCache;
use super::read_checksums::ReadChecksums;
use super::{Handle, Inode, Vfs};
use crate::array::{Cursor, Piece};
use crate::edit::Writer;
use crate::tree::{Entry, ObjectIds, Scope};
use crate::view::Content;
use crate::volume::{DataOrigin, KeepAlive, Pin, Version};
use h5fs_base::cancel;
use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_base::platform::last_close::OpeningProcess;
use h5fs_base::sync::Mutex;

/// Smaller files go through the kernel's page cache, which makes small reads cheap. Larger ones bypass
/// it, which saves a copy and more than doubles the speed of large reads.
const MAX_CACHED: u64 = 16 << 20;
/// The most bytes of direct reads that are checksummed for a descriptor. More would slow a bulk read down.
const MAX_CHECKSUMMED: u64 = 16 << 20;

#[derive(Clone, Copy, Debug, Default)]
pub struct OpenRequest {
    pub read: bool,
    pub write: bool,
    pub append: bool,
    pub truncate: bool,
    pub exclusive: bool,
    /// The caller.
    pub thread: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct OpenReply {
    pub handle: Handle,
    /// Whether reads are faster if they bypass the page cache.
    pub direct: bool,
    /// Whether what the page cache holds from earlier opens is still right.
    pub keep_cache: bool,
    /// Whether the page cache could give wrong bytes, as the content changes without the kernel knowing.
    pub volatile: bool,
}

pub struct OpenFile {
    pub node: Arc<Vnode>,
    pub current: Mutex<Option<Current>>,
    /// `None` outside any volume, where a file keeps the content that it was opened with.
    pub tracking: Option<Tracking>,
    pub writer: Option<Arc<Writer>>,
    /// Who opened it for writing, if that can be seen from here.
    pub opener: Option<OpeningProcess>,
}

/// The state needed to follow a file of a volume through changes.
pub struct Tracking {
    /// The checksums of reads that bypass the page cache. `pages` has those of the other reads.
    checksums: Mutex<ReadChecksums>,
    pub pages: Arc<PageCache>,
    /// The version that the reader finishes, once a SWMR writer has changed a view's bytes and not only added some.
    outgrown: OnceLock<Current>,
    /// The volume's count of lost changes when the file was opened.
    pub losses: usize,
    /// A dataset that is removed while open lives on until it is closed.
    pub keep_alive: Mutex<Option<KeepAlive>>,
    _pin: Pin,
}

#[derive(Clone)]
pub struct Current {
    /// What the content was made from.
    of: (ObjectIds, Option<Version>),
    content: Arc<dyn Content>,
    cursor: Arc<Cursor>,
}

impl Current {
    pub fn size(&self) -> u64 {
        self.content.size()
    }

    pub fn read(&self, offset: u64, len: usize) -> Result<Vec<Piece>> {
        self.content.read(offset, len, &self.cursor)
    }
}

fn origin(scope: Scope, entry: &Entry) -> Result<Option<DataOrigin>> {
    let origins =
        entry.depends_on().into_iter().map(|id| scope.snapshot()?.origin(id)).collect::<Result<Vec<_>>>()?;
    let may_be_linked = entry.as_file().is_ok_and(|file| file.may_rest_on_anything())
        && scope.snapshot.is_some_and(|snapshot| !snapshot.main().vfds().is_one_file());
    let is_all_inside = origins.iter().all(|origin| origin.epoch.is_some()) && !may_be_linked;
    Ok(origins.first().map(|first| DataOrigin { epoch: first.epoch.filter(|_| is_all_inside), ..*first }))
}

impl Vfs {
    pub fn open(&self, inode: Inode, request: OpenRequest) -> Result<OpenReply> {
        let node = self.node(inode)?;
        if request.write {
            return self.open_to_write(&node, request);
        }
        self.check_not_imported(&node)?;
        if let Some(home) = &node.home {
            home.volume.notice_change();
            let Dentry { parent, name, .. } = node.dentry.lock().clone();
            parent.inspect(|parent| self.detect_scan(parent, &name));
        }
        let (file, opened) = self.reading(&node, |scope| {
            let entry = self.entry(scope, &node)?;
            let version = entry.version(scope);
            let content = self.content(scope, &node, &entry)?;
            let tracking = self.track(scope, &node, &entry, Some(&*content))?;
            let pages = tracking.as_ref().map(|tracking| &tracking.pages);
            let keep_cache = pages.zip(version).is_some_and(|(pages, now)| pages.can_be_kept(now));
            // Only a lookup can make the kernel's size smaller, and this error brings one about.
            if !self.is_writable() && node.sent_size.lock().shrink_to(content.size()) {
                return Err(Error::quiet(ErrorKind::Stale));
            }
            let is_growing = origin(scope, &entry)?.is_some_and(|origin| origin.is_growing);
            let opened = OpenReply {
                handle: Handle(0),
                direct: content.size() > MAX_CACHED || content.bypasses_page_cache() || version.is_none(),
                keep_cache,
                volatile: node.is_control || is_growing || (version.is_some() && self.is_writable()),
            };
            let current = Current { of: (entry.depends_on(), version), content, cursor: Arc::default() };
            let current = Mutex::new(Some(current));
            Ok((OpenFile { node: node.clone(), current, tracking, writer: None, opener: None }, opened))
        })?;
        Ok(OpenReply { handle: self.files.insert(file), ..opened })
    }

    /// Starts to follow a file that is being opened. `content` is the entry's content, if it is opened for reading.
    pub(super) fn track(
        &self,
        scope: Scope,
        node: &Vnode,
        entry: &Entry,
        content: Option<&dyn Content>,
    ) -> Result<Option<Tracking>> {
        let (Some(home), Some(version)) = (&node.home, entry.version(scope)) else { return Ok(None) };
        let origin = origin(scope, entry)?;
        let size = content.map(Content::size);
        let mut slot = node.pages.lock();
        let blocks = |(pages, size): (&Arc<PageCache>, u64)| {
            pages.are_in_the_way(size) || pages.hold_back(size).is_some()
        };
        let is_in_the_way = !self.is_writable() && slot.as_ref().zip(size).is_some_and(blocks);
        let is_right = |pages: &PageCache| {
            let checksums = pages.checksums.try_lock();
            pages.are_of(version)
                && checksums.is_some_and(|it| it.is_of(version.generation) && it.admit(0).is_ok())
        };
        let shared = slot.take().filter(|pages| pages.descriptors() > 0 || is_right(pages));
        let pages = slot.insert(shared.unwrap_or_else(|| PageCache::new(version, origin, size))).clone();
        drop(slot);
        let share = |content| {
            let mut checksums = cancel::lock(&pages.checksums)?;
            checksums.follow(version.generation, origin, content, None).and_then(|()| checksums.admit(0))
        };
        let shared =
            if is_in_the_way { Err(Error::quiet(ErrorKind::Stale)) } else { content.map_or(Ok(()), share) };
        if shared.as_ref().is_err_and(|error| error.kind() == ErrorKind::Stale) {
            // Descriptors with the old content keep this inode and its pages. The name gets a new inode.
            self.retire(node.inode);
            return Err(Error::quiet(ErrorKind::Stale));
        }
        shared?;
        Ok(Some(Tracking {
            checksums: Mutex::new(ReadChecksums::new(version.generation, origin, size, MAX_CHECKSUMMED)),
            pages,
            outgrown: OnceLock::new(),
            losses: home.volume.loss_count(),
            keep_alive: Mutex::new(self.keep_alive(scope, node, entry)?),
            _pin: home.volume.pin(),
        }))
    }

    pub(super) fn keep_alive(&self, scope: Scope, node: &Vnode, entry: &Entry) -> Result<Option<KeepAlive>> {
        match (&node.home, entry.role(scope)?.array()) {
            (Some(home), Some((recipe, _))) if recipe.attribute.is_none() && !recipe.is_derived() => {
                home.volume.keep_alive(scope.snapshot()?, recipe.object)
            }
            _ => Ok(None),
        }
    }

    /// Reads from an open file. `direct` means that the read comes straight from a program, not from the page cache.
    /// Only such a read may be cut short at damage, as the page cache would take the rest for zeros.
    pub fn read(&self, handle: Handle, offset: u64, len: usize, direct: bool) -> Result<Vec<Piece>> {
        let file = self.0.get()?.files.get(handle)?;
        if let Some(staged) = file.writer.as_ref().and_then(|writer| writer.read_staged(offset, len)) {
            return staged.map(|bytes| vec![Piece::Owned(bytes)]);
        }
        let Some(tracking) = &file.tracking else {
            let current = file.current.lock().clone().ok_or(Error::quiet(ErrorKind::Os(libc::EBADF)))?;
            return current.read(offset, len);
        };
        tracking.pages.note_read();
        if direct && let Some(outgrown) = tracking.outgrown.get() {
            return cancel::until_outage(|| outgrown.read(offset, len));
        }
        let outcome = self.read_tracked(&file, tracking, offset, len, direct);
        // A reader that is past the start of what a SWMR writer has since outgrown can finish it.
        if direct
            && offset > 0
            && outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Stale)
            && cancel::lock(&tracking.checksums)?.is_growing()
            && let Some(old) = file.current.lock().clone()
        {
            return cancel::until_outage(|| tracking.outgrown.get_or_init(|| old).read(offset, len));
        }
        outcome
    }

    pub(super) fn read_tracked(
        &self,
        file: &OpenFile,
        tracking: &Tracking,
        offset: u64,
        len: usize,
        direct: bool,
    ) -> Result<Vec<Piece>> {
        let checksums = if direct { &tracking.checksums } else { &tracking.pages.checksums };
        loop {
            let (generation, pieces) = self.reading(&file.node, |scope| {
                let entry = self.entry(scope, &file.node)?;
                let current = self.current(scope, file, &entry)?;
                let Current { content, cursor, .. } = current.clone();
                let snapshot = scope.snapshot()?;
                let mut checksums = cancel::lock(checksums)?;
                if !checksums.is_of(snapshot.generation()) {
                    // A read for the page cache does not tell which of its bytes the program has had before.
                    let read = direct.then_some(offset..offset.saturating_add(len as u64));
                    checksums.follow(snapshot.generation(), origin(scope, &entry)?, &*content, read)?;
                }
                checksums.resize(content.size());
                checksums.admit(offset)?;
                drop(checksums);
                let closed_outside_the_lock = file.current.lock().replace(current);
                drop(closed_outside_the_lock);
                let mut outcome = content.read(offset, len, &cursor);
                // As a disk does, give what is before the damage, and the error to the read that starts in it.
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
            let mut checksums = cancel::lock(checksums)?;
            // If another read has moved the checksums to a newer generation meanwhile, read again.
            if checksums.is_of(generation) {
                checksums.record(offset, &pieces);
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
        Ok(Current { of, content: self.content(scope, &file.node, entry)?, cursor: Arc::default() })
    }

    pub fn release(&self, handle: Handle) {
        if let Some(file) = self.files.remove(handle) {
            self.release_writer(&file);
        }
    }
}
