//! What the kernel's page cache may hold of one file. All descriptors of an inode share those pages.

use std::sync::Arc;

use parking_lot::Mutex;

use super::witness::Witness;
use super::{Handle, Vfs};
use crate::volume::{Origin, Version};

/// The state of one inode's cached pages. The node has one reference to this, and each descriptor another.
pub struct Pages {
    pub witness: Mutex<Witness>,
    state: Mutex<State>,
}

struct State {
    /// The kernel has been told to drop the pages of all earlier versions.
    version: Version,
    /// The kernel fills the last page up with zeros. If it learnt of a greater size while it had that page,
    /// a reader would get them. So a size goes from `wanted` to `announced`, when the pages are dropped, and
    /// only then to `told`.
    told: u64,
    announced: u64,
    wanted: u64,
}

impl Pages {
    pub fn new(version: Version, origin: Option<Origin>, size: u64) -> Arc<Self> {
        Arc::new(Self {
            // Checksums cost little beside the page cache, and a mapped file gets SIGBUS without them.
            witness: Mutex::new(Witness::new(version.generation, origin, u64::MAX)),
            state: Mutex::new(State { version, told: size, announced: size, wanted: size }),
        })
    }

    pub fn descriptors(self: &Arc<Self>) -> usize {
        Arc::strong_count(self) - 1
    }

    pub fn are_of(&self, version: Version) -> bool {
        self.state.lock().version == version
    }

    /// Notes that the file has `size` bytes. Returns the smaller, earlier size if the kernel must be told that until
    /// its pages are dropped.
    pub fn hold_back(self: &Arc<Self>, size: u64) -> Option<u64> {
        // If the witness is locked, a read for the page cache is under way.
        let has_pages = self.witness.try_lock().is_none_or(|witness| witness.has_given_anything());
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

impl Vfs {
    /// Has `store` put a file that was just opened into the page cache, if it has at most `most` bytes and
    /// nobody else has it open. Returns whether those pages are right. A failure is left for `read` to report.
    pub fn fill_pages(&self, handle: Handle, most: u64, store: impl FnOnce(&[u8]) -> bool) -> bool {
        let Ok(file) = self.files.get(handle) else { return false };
        let Some(pages) = file.tracking.as_ref().map(|tracking| &tracking.pages) else { return false };
        let State { version, told: size, .. } = *pages.state.lock();
        if pages.descriptors() != 1 || !(1..=most).contains(&size) {
            return false;
        }
        let Ok(pieces) = self.read(handle, 0, size as usize + 1, false) else { return false };
        let bytes = pieces.iter().map(|piece| &piece[..]).collect::<Vec<_>>().concat();
        // After a change, the kernel may have been told to drop the pages before these arrived.
        bytes.len() as u64 == size && store(&bytes) && pages.are_of(version)
    }
}
