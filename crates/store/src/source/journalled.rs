//! The file that a writable volume changes, as its next commit will leave it.
//!
//! It is read through the journal's descriptor alone. On SMB, the journal's lock bars reads through any other.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::RwLock;

use super::{Source, SourceState, Stamp, VfdFile};
use crate::journal::{Journal, Superblock};
use h5fs_base::error::{Error, ErrorKind, Result};

pub type SharedJournal = Arc<RwLock<Journal>>;

pub(super) struct Journalled {
    journal: SharedJournal,
    stamp: Stamp,
    state: Arc<SourceState>,
}

impl Journalled {
    pub fn open(path: &Path, journal: SharedJournal, state: Arc<SourceState>) -> Result<VfdFile> {
        let source = Self { journal, stamp: path.metadata()?.into(), state };
        let superblock =
            Superblock::find_with(source.len(), |offset, out| source.read(offset, out).map(drop))?;
        Ok(VfdFile::new(source, superblock))
    }

    /// Applies `change` to the journal, unless this generation was abandoned. So what libhdf5 writes while it closes a
    /// file that was rolled back is dropped.
    fn change(&self, change: impl FnOnce(&mut Journal)) {
        let is_current = || !self.state.abandoned.load(Relaxed);
        if is_current() {
            let mut journal = self.journal.write();
            // A rollback may have had the lock first.
            if is_current() {
                change(&mut journal);
            }
        }
    }
}

impl Source for Journalled {
    fn read(&self, offset: u64, out: &mut [u8]) -> Result<usize> {
        let journal = self.journal.read();
        if self.state.abandoned.load(Relaxed) {
            return Err(Error::io("the file has been rolled back or opened anew"));
        }
        journal.read(offset, out).map_err(|error| self.state.note_outage(error.with_kind(ErrorKind::Io)))?;
        Ok(journal.len().saturating_sub(offset).min(out.len() as u64) as usize)
    }

    fn len(&self) -> u64 {
        self.journal.read().len()
    }

    fn version(&self) -> Stamp {
        self.stamp
    }

    fn is_written(&self) -> bool {
        true
    }

    fn write(&self, offset: u64, data: &[u8]) {
        self.change(|journal| journal.write(offset, data));
    }

    fn set_len(&self, len: u64) {
        self.change(|journal| journal.set_len(len));
    }

    fn discard_pending(&self) {
        // The error can be ignored, as a journal that failed to roll back refuses to commit.
        self.change(|journal| drop(journal.rollback()));
    }
}
