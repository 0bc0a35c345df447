//! Going back to a point between two commits, so that a change can fail without taking earlier ones along.

use std::ops::Range;

use super::{Journal, Storage};

/// The most overwritten bytes that a savepoint keeps. A change that overwrites more commits first, and needs
/// no savepoint.
const MAX_BYTES: u64 = 64 << 20;

pub(super) struct JournalSavepoint {
    len: u64,
    /// The bytes at each offset before it was overwritten or cut off, oldest first.
    overwritten: Vec<(u64, Vec<u8>)>,
    bytes: u64,
}

impl<S: Storage> Journal<S> {
    /// Remembers the present state, until the next commit or [`release_savepoint`](Self::release_savepoint).
    pub fn set_savepoint(&mut self) {
        self.savepoint = Some(JournalSavepoint { len: self.len, overwritten: Vec::new(), bytes: 0 });
    }

    pub fn has_savepoint(&self) -> bool {
        self.savepoint.is_some()
    }

    /// Whether there is a savepoint, with most of its capacity left for what a further change overwrites.
    pub fn has_roomy_savepoint(&self) -> bool {
        self.savepoint.as_ref().is_some_and(|savepoint| savepoint.bytes <= MAX_BYTES / 16)
    }

    pub fn release_savepoint(&mut self) {
        self.savepoint = None;
    }

    /// Goes back to the savepoint. Returns false, and changes nothing, if there is none to go back to.
    pub fn rewind(&mut self) -> bool {
        let Some(savepoint) = self.savepoint.take().filter(|_| self.lost.is_none()) else { return false };
        self.set_len(savepoint.len);
        for (offset, bytes) in savepoint.overwritten.iter().rev() {
            self.write(*offset, bytes);
        }
        // The failed change may have filled the disk. If this fails, it is tried again before the file grows.
        if self.marked.is_none() {
            let _ = self.trim();
        }
        true
    }

    /// Call this before changing `range`.
    pub(super) fn remember(&mut self, range: Range<u64>) {
        let Some(mut savepoint) = self.savepoint.take() else { return };
        let count = range.end.min(savepoint.len).min(self.len).saturating_sub(range.start);
        savepoint.bytes += count;
        if savepoint.bytes > MAX_BYTES {
            return;
        }
        if count > 0 {
            let mut bytes = vec![0; count as usize];
            if self.read(range.start, &mut bytes).is_err() {
                return;
            }
            savepoint.overwritten.push((range.start, bytes));
        }
        self.savepoint = Some(savepoint);
    }
}
