//! Remembers edits, so that they can be made again after the file has gone back to an earlier state.
//!
//! A flush costs more than a small edit, and in a large group its cost grows with the group. With a record of
//! the edits since one flush, the next change can fail and be undone without a flush of its own. Only edits that
//! make no object are recorded, as libhdf5 would give a new object another address the second time.

use std::sync::Arc;

use super::{File, Object};
use h5fs_base::error::Result;
use h5fs_base::model::Address;

/// These bound the memory that a record holds, and the time that it takes to repeat.
const MAX_EDITS: usize = 1024;
const MAX_BYTES: usize = 4 << 20;

type Edit = Box<dyn Fn(&Object) -> Result<()> + Send>;

/// Edits in their order, each with its object.
#[derive(Default)]
pub struct Redo(Vec<(Address, Edit)>);

#[derive(Default)]
pub(super) struct Record {
    /// The channel's count of edits when the record began. `None` before that.
    start: Option<u64>,
    edits: Redo,
    bytes: usize,
}

impl Record {
    /// Whether it has every edit that the channel has counted since it began.
    fn is_complete(&self, count: u64) -> bool {
        self.start.is_some_and(|start| start + self.edits.0.len() as u64 == count)
    }
}

impl Redo {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Makes the edits again. `file` must be in the state in which the record began.
    pub fn repeat(&self, file: &Arc<File>) -> Result<()> {
        // An object may have been edited after it lost its name, so each stays open until the end.
        let objects: Vec<_> = self.0.iter().map(|edit| Object::open(file, edit.0)).collect();
        self.0.iter().zip(&objects).try_for_each(|((_, edit), object)| edit(object))
    }
}

impl File {
    /// Starts a new record. Call this right after a flush.
    pub fn begin_record(&self) {
        *self.record.lock() = Record { start: Some(self.channel.edit_count()), ..Record::default() };
    }

    /// How many edits have been made since [`begin_record`](Self::begin_record), if all can be repeated.
    pub fn recorded(&self) -> Option<usize> {
        let record = self.record.lock();
        record.is_complete(self.channel.edit_count()).then_some(record.edits.0.len())
    }

    /// Ends the record, and returns its first `count` edits.
    pub fn take_record(&self, count: usize) -> Redo {
        let mut edits = std::mem::take(&mut *self.record.lock()).edits;
        edits.0.truncate(count);
        edits
    }
}

impl Object {
    /// Runs and records an edit that takes one call and makes no object. `bytes` is roughly the size of its data.
    pub(super) fn edit_and_record(
        &self,
        bytes: usize,
        edit: impl Fn(&Self) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        edit(self)?;
        let mut record = self.file().record.lock();
        let has_room = record.edits.0.len() < MAX_EDITS && record.bytes + bytes <= MAX_BYTES;
        // After an edit that is left out, the record never counts as complete again.
        if has_room && record.is_complete(self.file().channel.edit_count() - 1) {
            record.edits.0.push((self.address, Box::new(edit)));
            record.bytes += bytes;
        }
        Ok(())
    }
}
