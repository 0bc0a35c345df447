//! Records edits, so that they can be replayed after a rollback.
//!
//! A flush costs more than a small edit, and in a large group its cost grows with the group. With a record of
//! the edits since one flush, the next change can fail and be undone without a flush of its own. Only edits that
//! make no object are recorded, as libhdf5 would give a new object another address the second time.

/// These bound the memory that a record holds, and the time that it takes to replay.
const MAX_EDITS: usize = 1024;
const MAX_BYTES: usize = 4 << 20;

/// Each method takes `count`, the number of edits that the file has had, recorded or not.
pub struct EditRecord<E> {
    /// The count when the record began. `None` before that.
    start: Option<u64>,
    pub edits: Vec<E>,
    bytes: usize,
}

impl<E> EditRecord<E> {
    /// With `None`, it records nothing.
    pub fn new(count: Option<u64>) -> Self {
        Self { start: count, edits: Vec::new(), bytes: 0 }
    }

    /// Whether it has every edit since it began.
    pub fn is_complete(&self, count: u64) -> bool {
        self.start.is_some_and(|start| start + self.edits.len() as u64 == count)
    }

    /// Adds the edit that has just been made. After one that is left out, the record is never complete again.
    pub fn push(&mut self, edit: E, bytes: usize, count: u64) {
        let has_room = self.edits.len() < MAX_EDITS && self.bytes + bytes <= MAX_BYTES;
        if has_room && self.is_complete(count - 1) {
            self.edits.push(edit);
            self.bytes += bytes;
        }
    }
}
