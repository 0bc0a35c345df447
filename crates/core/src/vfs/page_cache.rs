//! What the kernel may hold of one file: its pages and its size. All descriptors of an inode share both.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::read_checksums::ReadChecksums;
use super::{OpenReply, Vfs};
use crate::volume::{DataOrigin, Snapshot, Version};
use h5fs_base::sync::Mutex;

/// How long after a new size is sent the kernel may still go by the old one, as replies can overtake each other.
const SIZE_IN_TRANSIT: Duration = Duration::from_secs(1);

/// A file of up to this size bypasses the page cache. Its reads then show where they start, so a program that polls a
/// value through one descriptor can be given the next version.
const MAX_POLLED: u64 = 4096;

/// The size that the kernel was last sent for an inode.
#[derive(Default)]
pub struct SentSize {
    size: u64,
    /// False if the kernel was told not to rely on it.
    is_trusted: bool,
    changed: Option<Instant>,
}

impl SentSize {
    pub fn note(&mut self, size: u64, is_trusted: bool) {
        if self.is_trusted && self.size != size {
            self.changed = Some(Instant::now());
        }
        (self.size, self.is_trusted) = (size, is_trusted);
    }

    /// Notes a size if it is smaller, and returns whether it is.
    pub fn shrink_to(&mut self, size: u64) -> bool {
        let is_smaller = size < self.size;
        if is_smaller {
            (self.size, self.changed) = (size, Some(Instant::now()));
        }
        is_smaller
    }

    /// Whether the kernel may have another size than this, and would cut a read to that.
    pub fn may_differ_from(&self, size: u64) -> bool {
        self.size != size || self.changed.is_some_and(|changed| changed.elapsed() < SIZE_IN_TRANSIT)
    }
}

/// The state of one inode's cached pages. The vnode has one reference to this, and each descriptor another.
pub struct PageCache {
    pub checksums: Mutex<ReadChecksums>,
    state: Mutex<State>,
    is_growing: bool,
    /// The kernel drops the pages of an earlier version only once it has the reply to an `open`. A read shows that it
    /// has.
    was_read: AtomicBool,
}

struct State {
    /// The kernel has been told to drop the pages of all earlier versions.
    version: Version,
    /// The kernel fills the last page up with zeros. If it were sent a greater size while it had that page,
    /// a reader would get them. So a size goes from `wanted` to `announced`, when the pages are dropped, and
    /// only then to `told`.
    told: u64,
    announced: u64,
    wanted: u64,
    /// On a writable mount, the epoch of `told`. `None` for bytes from other files, which go by `generation`.
    epoch: Option<u64>,
    generation: u64,
}

impl PageCache {
    pub fn new(version: Version, origin: Option<DataOrigin>, size: Option<u64>) -> Arc<Self> {
        let told = size.unwrap_or(0);
        Arc::new(Self {
            // Checksums cost little beside the page cache, and a mapped file gets SIGBUS without them.
            checksums: Mutex::new(ReadChecksums::new(version.generation, origin, size, u64::MAX)),
            state: Mutex::new(State {
                version,
                told,
                announced: told,
                wanted: told,
                epoch: origin.and_then(|origin| origin.epoch),
                generation: version.generation,
            }),
            is_growing: origin.is_some_and(|origin| origin.is_growing),
            was_read: false.into(),
        })
    }

    pub fn descriptors(self: &Arc<Self>) -> usize {
        Arc::strong_count(self) - 1
    }

    pub fn are_of(&self, version: Version) -> bool {
        self.state.lock().version == version
    }

    /// Whether all that the kernel has is of this version.
    pub fn can_be_kept(&self, version: Version) -> bool {
        self.was_read.load(Relaxed) && self.are_of(version)
    }

    pub fn note_read(&self) {
        self.was_read.store(true, Relaxed);
    }

    /// The size that open descriptors go by.
    pub fn size(&self) -> u64 {
        self.state.lock().told
    }

    /// Whether descriptors are open on a file of another size than this, and so cannot share an inode with it.
    pub fn are_in_the_way(self: &Arc<Self>, size: u64) -> bool {
        let told = self.size();
        self.descriptors() > 0 && (size < told || (size > told && !self.is_growing))
    }

    /// On a writable mount: whether another program has made the file smaller under open descriptors. Any other size is
    /// noted, as descriptors follow the mount's own edits.
    pub fn are_cut_from_outside(self: &Arc<Self>, snapshot: &Snapshot, size: u64) -> bool {
        let mut state = self.state.lock();
        let is_outside =
            state.epoch.map_or(state.generation != snapshot.generation(), |epoch| epoch != snapshot.epoch());
        let is_cut = is_outside && size < state.told && self.descriptors() > 0;
        if !is_cut {
            (state.told, state.announced, state.wanted) = (size, size, size);
            (state.epoch, state.generation) = (state.epoch.map(|_| snapshot.epoch()), snapshot.generation());
        }
        is_cut
    }

    /// Notes that the file has `size` bytes. Returns the smaller, earlier size if the kernel must be told that until
    /// its pages are dropped.
    pub fn hold_back(self: &Arc<Self>, size: u64) -> Option<u64> {
        // If the checksums are locked, a read for the page cache is under way.
        let has_pages = self.checksums.try_lock().is_none_or(|checksums| checksums.has_given_anything());
        let mut state = self.state.lock();
        state.wanted = size;
        if size <= state.told || self.descriptors() == 0 || !has_pages {
            state.told = size;
            state.announced = size;
        }
        (state.told < size).then_some(state.told)
    }

    /// Whether the kernel is to drop the pages. The caller has it do so before calling this again.
    pub fn are_outdated(&self, now: Version) -> bool {
        let mut state = self.state.lock();
        state.told = state.announced;
        let has_grown = state.announced < state.wanted;
        state.announced = state.wanted;
        std::mem::replace(&mut state.version, now) != now || has_grown
    }
}

/// The kernel may have another size for a file than the one that it was opened with.
pub struct OutdatedSize {
    /// Its offset and value, if the file has one that can be read.
    pub last_byte: Option<(u64, u8)>,
}

impl Vfs {
    /// Settles how the kernel is to cache a file that was just opened for reading. Failures are left for `read` to
    /// report.
    pub fn prepare_caching(&self, opened: &mut OpenReply) -> Option<OutdatedSize> {
        let file = self.files.get(opened.handle).ok()?;
        let current = file.current.lock().clone()?;
        let size = current.size();
        if !opened.direct && !opened.volatile && size <= MAX_POLLED {
            opened.direct = true;
            // Reading it whole lets the descriptor tell later whether the file has only grown.
            let _ = file.tracking.as_ref().map(|it| self.read_tracked(&file, it, 0, size as usize, true));
        }
        if !file.node.sent_size.lock().may_differ_from(size) {
            return None;
        }
        let last_byte =
            size.checked_sub(1).and_then(|at| Some((at, *current.read(at, 1).ok()?.concat().first()?)));
        opened.keep_cache &= last_byte.is_none();
        Some(OutdatedSize { last_byte })
    }
}
