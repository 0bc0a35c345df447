//! Makes any number of writes to an HDF5 file take effect all at once, or not at all.
//!
//! Until a commit, no committed byte is touched: writes past the committed end go straight to the file,
//! where HDF5 does not look, and the others wait in an overlay. docs/commit-log.md has the protocol.

mod commit;
mod guarded;
mod log;
mod marker;
mod overlay;
mod savepoint;
mod storage;
mod superblock;
#[cfg(test)]
mod tests;
mod trailer;

use std::{fs::File, io, path::Path};

pub use self::{
    commit::{commit_beside_readers, recover},
    storage::Storage,
    superblock::Superblock,
};
use self::{
    guarded::Guarded,
    marker::{HEAD_LEN, Marker},
    overlay::Overlay,
    savepoint::JournalSavepoint,
    storage::PIECE,
};
use h5fs_base::error::{Error, ErrorKind, Result};

/// Holds the metadata of any ordinary commit, so that only bulk overwrites are spilled.
const MEMORY_CAP: usize = 16 << 20;
/// Write-back is started after each so many appended bytes, which leaves little for the commit's fsync.
const WRITE_BACK_STEP: usize = 8 << 20;
/// The largest `off_t`.
const MAX_LEN: u64 = i64::MAX as u64;

pub struct Journal<S: Storage = Guarded> {
    storage: S,
    overlay: Overlay,
    /// The offset of the superblock.
    superblock: u64,
    /// The file's length, with pending changes and without the trailer.
    len: u64,
    /// With the trailer.
    committed_len: u64,
    trailer: Vec<u8>,
    /// How far the file holds data: `committed_len`, or past the separator if any was written straight to it.
    stored_len: u64,
    /// Whether the file may have leftover bytes past `stored_len`, which must be cut off before it grows.
    surplus: bool,
    /// Whether anything was changed since the file was opened. Until then, even surplus bytes are left alone.
    touched: bool,
    /// Whether anything was changed since the last commit point.
    dirty: bool,
    appended_since_write_back: usize,
    /// A commit whose marker may be on the disk. Nothing else is written to the file until it is finished.
    marked: Option<Marker>,
    /// Why the last commit failed.
    failure: Option<Error>,
    /// Why the pending changes can never be committed, if they cannot.
    lost: Option<Error>,
    savepoint: Option<JournalSavepoint>,
}

impl Journal {
    /// Finishes an interrupted commit, and syncs. The caller holds the file's exclusive lock.
    ///
    /// Large overwrites wait in an unlinked file in `spill_folder`, or else in the system's temporary
    /// folder. It is made now, as the mount may come to hide the folder.
    pub fn open(file: File, spill_folder: &Path) -> Result<Self> {
        let spill = tempfile::tempfile_in(spill_folder).or_else(|_| tempfile::tempfile());
        let spill = spill.map_err(|error| Error::from(error).about("cannot make a temporary file"))?;
        Self::with_overlay(Guarded::new(file)?, Overlay::new(Box::new(spill), MEMORY_CAP))
    }
}

impl<S: Storage> Journal<S> {
    fn with_overlay(storage: S, overlay: Overlay) -> Result<Self> {
        commit::finish_interrupted(&storage)?;
        let superblock = Superblock::find(&storage)?.ok_or_else(|| Error::invalid("not an HDF5 file"))?;
        let size = storage.size()?;
        let trailer = superblock.trailer(size, |offset, out| Ok(storage.load(offset, out)?))?;
        let len = trailer.end;
        if trailer.start < superblock.offset + HEAD_LEN {
            return Err(Error::invalid("the file ends within its superblock"));
        }
        let trailer = trailer::read(&storage, trailer)?;
        if len < size {
            // The surplus may be a log. If the fsync of step 4 failed, the disk still has the marker and
            // needs that log. So the superblock is written and synced again before the surplus can be cut
            // off.
            let mut head = [0; HEAD_LEN as usize];
            storage.load(superblock.offset, &mut head)?;
            storage.store(superblock.offset, &head)?;
        }
        storage.sync()?;
        let mut journal = Self {
            storage,
            overlay,
            superblock: superblock.offset,
            len,
            committed_len: len,
            trailer,
            stored_len: len,
            surplus: len < size,
            touched: false,
            dirty: false,
            appended_since_write_back: 0,
            marked: None,
            failure: None,
            lost: None,
            savepoint: None,
        };
        journal.hide_trailer();
        Ok(journal)
    }

    /// Reads the file as the next commit will leave it, with zeros past its end.
    pub fn read(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        let (inside, past) = out.split_at_mut(part_below(self.len, offset, out.len()));
        past.fill(0);
        self.overlay.read(offset, inside, |offset, out| {
            let (stored, past) = out.split_at_mut(part_below(self.stored_len, offset, out.len()));
            past.fill(0);
            match &self.lost {
                _ if stored.is_empty() => Ok(()),
                Some(error) if offset + stored.len() as u64 > self.committed_len => Err(error.clone()),
                _ => {
                    self.storage.load(offset, stored)?;
                    let [from, to] = [self.committed_len, self.separator_end()]
                        .map(|limit| part_below(limit, offset, stored.len()));
                    stored[from..to].fill(0);
                    Ok(())
                }
            }
        })
    }

    /// Never fails, as libhdf5 does not survive a write error. What the disk will not take is kept in
    /// memory: see `health`.
    pub fn write(&mut self, mut offset: u64, data: &[u8]) {
        if data.is_empty() || !self.admits(offset.saturating_add(data.len() as u64)) {
            return;
        }
        self.remember(offset..offset + data.len() as u64);
        let (overwritten, appended) = data.split_at(part_below(self.separator_end(), offset, data.len()));
        for piece in overwritten.chunks(PIECE).chain(appended.chunks(WRITE_BACK_STEP)) {
            if self.dirty || !self.holds(offset, piece) {
                self.write_piece(offset, piece);
            }
            offset += piece.len() as u64;
        }
    }

    /// The file shrinks at the commit. Bytes that are cut off and then regained are zeros.
    pub fn set_len(&mut self, len: u64) {
        if len == self.len || !self.admits(len) {
            return;
        }
        if len < self.len {
            self.remember(len..self.len);
            self.overlay.remove(len..u64::MAX);
            self.overlay.write_zeros(len..self.committed_len);
            self.forget_stored_past(if len > self.separator_end() { len } else { self.committed_len });
        }
        (self.len, self.dirty, self.touched) = (len, true, true);
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    /// Whether `commit` has anything to do.
    #[cfg(test)]
    pub fn is_dirty(&self) -> bool {
        self.dirty || self.marked.is_some()
    }

    /// Whether a commit has failed after its commit point, so that it can be finished but not undone.
    pub fn is_marked(&self) -> bool {
        self.marked.is_some()
    }

    pub fn has_pending(&self) -> bool {
        self.dirty
    }

    /// Fails if the last commit did, or while too much is held in memory because the disk will not take
    /// it. The caller then makes no further changes until a commit or a rollback succeeds.
    pub fn health(&self) -> Result<()> {
        self.lost.clone().or_else(|| self.failure.clone()).map_or_else(|| self.overlay.health(), Err)
    }

    /// Whether a file can be `len` long. If not, the pending changes are marked as lost.
    fn admits(&mut self, len: u64) -> bool {
        if len > MAX_LEN {
            self.lost = Some(Error::new(ErrorKind::TooLarge, "the file would grow past 8 EiB"));
            self.dirty = true;
        }
        len <= MAX_LEN
    }

    fn holds(&self, offset: u64, data: &[u8]) -> bool {
        offset + data.len() as u64 <= self.len && {
            let mut present = vec![0; data.len()];
            self.read(offset, &mut present).is_ok() && present == data
        }
    }

    /// `data` lies wholly before or wholly after the separator's end.
    fn write_piece(&mut self, offset: u64, data: &[u8]) {
        (self.len, self.dirty, self.touched) = (self.len.max(offset + data.len() as u64), true, true);
        if offset < self.separator_end() || self.marked.is_some() || self.append(offset, data).is_err() {
            for (at, piece) in (offset..).step_by(PIECE).zip(data.chunks(PIECE)) {
                self.overlay.write(at, piece);
            }
        }
    }

    fn append(&mut self, offset: u64, data: &[u8]) -> Result<()> {
        self.separate()?;
        self.storage.store(offset, data).inspect_err(|_| self.surplus = true)?;
        let end = offset + data.len() as u64;
        self.stored_len = self.stored_len.max(end);
        self.overlay.remove(offset..end);
        self.appended_since_write_back += data.len();
        if self.appended_since_write_back >= WRITE_BACK_STEP {
            self.appended_since_write_back = 0;
            self.storage.start_sync();
        }
        Ok(())
    }

    fn forget_stored_past(&mut self, len: u64) {
        if len < self.stored_len {
            (self.stored_len, self.surplus) = (len, true);
        }
    }

    fn trim(&mut self) -> Result<()> {
        if self.surplus {
            self.storage.resize(self.stored_len)?;
            self.surplus = false;
        }
        Ok(())
    }
}

/// How many of the `len` bytes at `offset` lie below `limit`.
fn part_below(limit: u64, offset: u64, len: usize) -> usize {
    limit.saturating_sub(offset).min(len as u64) as usize
}

/// The error after a failed fsync. It is EIO whatever fsync said, as ENOSPC would promise that freeing space
/// helps.
fn changes_lost(error: io::Error) -> Error {
    Error::io(format!("the changes since the last commit are lost, as fsync failed: {}", Error::from(error)))
}
