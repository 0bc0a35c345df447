//! The steps of a commit, and recovery, which repeats the last three. docs/commit-log.md numbers them.

use std::ops::{Deref, Range};

use parking_lot::RwLockUpgradableReadGuard;

use super::{
    Journal, Storage, Superblock, changes_lost, log,
    marker::{HEAD_LEN, Marker, SuperblockHead, is_superblock},
    overlay::Overwrite,
    storage::in_pieces,
    trailer::{SEPARATOR_LEN, separator},
};
use h5fs_base::error::{Error, Result};

/// Access to a journal that keeps out other writers, but keeps out readers only within `alone`. Reads can go
/// on during the slow steps, because the overlay stays until the end and hides what those steps write.
trait JournalLock<S: Storage>: Deref<Target = Journal<S>> {
    fn alone<T>(&mut self, change: impl FnOnce(&mut Journal<S>) -> T) -> T;
}

impl<S: Storage> JournalLock<S> for &mut Journal<S> {
    fn alone<T>(&mut self, change: impl FnOnce(&mut Journal<S>) -> T) -> T {
        change(self)
    }
}

impl<S: Storage> JournalLock<S> for RwLockUpgradableReadGuard<'_, Journal<S>> {
    fn alone<T>(&mut self, change: impl FnOnce(&mut Journal<S>) -> T) -> T {
        self.with_upgraded(change)
    }
}

/// [`Journal::commit`] for a journal that others read meanwhile.
pub fn commit_beside_readers(mut journal: RwLockUpgradableReadGuard<Journal>) -> Result<()> {
    commit(&mut journal)
}

fn commit<S: Storage>(journal: &mut impl JournalLock<S>) -> Result<()> {
    let result = try_commit(journal);
    journal.alone(|journal| journal.failure = result.clone().err());
    result
}

fn try_commit<S: Storage>(journal: &mut impl JournalLock<S>) -> Result<()> {
    finish_marked(journal)?;
    if journal.dirty {
        journal.lost.clone().map_or(Ok(()), Err)?;
        let len = journal.len;
        let (marker, head) = prepare(journal).inspect_err(|_| {
            journal.alone(|journal| {
                journal.set_len(len);
                journal.discard_log();
            });
        })?;
        journal.alone(|journal| {
            // The overlay stays until the end, so that reads are right whichever step fails.
            journal.overlay.remove(journal.len..u64::MAX);
            journal.overlay.write(journal.superblock, &head);
            journal.committed_len = journal.len;
            journal.stored_len = journal.len;
            journal.hide_trailer();
            journal.dirty = false;
            journal.savepoint = None;
            journal.marked = Some(marker);
        });
        finish_marked(journal)?;
    }
    journal.alone(Journal::clear_overlay);
    Ok(())
}

/// Step 1. Whatever happens here, the file still holds the last commit.
fn prepare<S: Storage>(journal: &mut impl JournalLock<S>) -> Result<(Marker, SuperblockHead)> {
    let mut head = [0; HEAD_LEN as usize];
    journal.read(journal.superblock, &mut head)?;
    if !is_superblock(&head) || journal.len < journal.superblock + HEAD_LEN {
        return Err(Error::invalid("the changes would leave the file without its superblock"));
    }
    journal.alone(|journal| -> Result<()> {
        journal.append_trailer();
        journal.separate()?;
        // The log has to replace the whole separator, even where nothing was written.
        let mut bytes =
            vec![0; journal.len.saturating_sub(journal.committed_len).min(SEPARATOR_LEN) as usize];
        if !bytes.is_empty() {
            journal.read(journal.committed_len, &mut bytes)?;
            journal.overlay.write(journal.committed_len, &bytes);
        }
        Ok(())
    })?;

    let storage = &journal.storage;
    for Overwrite { range, .. } in journal.overlay.changes(journal.separator_end()..journal.len) {
        in_pieces(range, |at, piece| {
            journal.read(at, piece)?;
            Ok(storage.store(at, piece)?)
        })?;
    }
    let (mut bytes, mut ranges) = (HEAD_LEN + SEPARATOR_LEN, 2);
    for Overwrite { range, .. } in journal.overwrites() {
        (bytes, ranges) = (bytes + (range.end - range.start), ranges + 1);
        journal.reserve(range)?;
    }
    let log_offset = journal.committed_len.max(journal.len) + SEPARATOR_LEN;
    let (log_len, log_checksum) =
        log::write(storage, log_offset, &head, journal.overwrites(), |at, out| journal.read(at, out))?;
    journal.reserve(journal.len..journal.len + SEPARATOR_LEN)?;
    journal.overlay.verify_spill()?;

    if let Err(error) = storage.sync() {
        // A second fsync would succeed without writing what the first one dropped. What the overlay
        // holds can be written again, but of the data that went straight to the file there is no copy.
        if journal.stored_len == journal.separator_end() {
            return Err(error.into());
        }
        return Err(journal.alone(|journal| journal.lost.insert(changes_lost(error)).clone()));
    }
    storage.check_space_to_overwrite(bytes, ranges)?;
    let (offset, file_len) = (journal.superblock, journal.len);
    Ok((Marker { offset, log_offset, log_len, file_len, log_checksum }, head))
}

fn finish_marked<S: Storage>(journal: &mut impl JournalLock<S>) -> Result<()> {
    if let Some(marker) = journal.marked {
        finish(&journal.storage, &marker).map_err(|error| error.about("the commit is not finished"))?;
        journal.alone(|journal| {
            journal.marked = None;
            journal.discard_log();
        });
    }
    Ok(())
}

impl<S: Storage> Journal<S> {
    /// Puts all that is pending on the disk, or none of it. After an error nothing is dropped and the
    /// commit can be tried again; if the disk has lost pending data, every try fails until `rollback`.
    pub fn commit(mut self: &mut Self) -> Result<()> {
        commit(&mut self)
    }

    /// Drops all that is pending. A commit that failed at or after its commit point cannot be undone, so
    /// it is finished first and becomes the last commit. If that fails, nothing is dropped.
    pub fn rollback(mut self: &mut Self) -> Result<()> {
        finish_marked(&mut self)?;
        self.clear_overlay();
        (self.dirty, self.failure, self.lost) = (false, None, None);
        self.forget_stored_past(self.committed_len);
        if self.touched { self.trim() } else { Ok(()) }
    }

    fn clear_overlay(&mut self) {
        self.overlay.clear();
        self.hide_trailer();
        self.savepoint = None;
    }

    /// The changes to committed bytes and to the separator, apart from the head of the superblock.
    fn overwrites(&self) -> impl Iterator<Item = Overwrite> {
        let rest = self.superblock + HEAD_LEN..self.separator_end().min(self.len);
        self.overlay.changes(0..self.superblock).chain(self.overlay.changes(rest))
    }

    /// Fills the holes of a sparse file now, so that a full disk shows before the commit point.
    fn reserve(&self, range: Range<u64>) -> Result<()> {
        match self.storage.allocate(range.start, range.end - range.start) {
            Err(error) if matches!(error.raw_os_error(), Some(libc::EOPNOTSUPP | libc::ENOSYS)) => {
                in_pieces(range, |at, piece| {
                    self.storage.load(at, piece)?;
                    Ok(self.storage.store(at, piece)?)
                })
            }
            result => Ok(result?),
        }
    }

    /// A log that cannot be cut off now does no harm, and is cut off before the file next grows.
    fn discard_log(&mut self) {
        self.surplus = true;
        let _ = self.trim();
    }
}

/// Steps 2 to 4, short of cutting off the log. They can be repeated after any failure. Each writes its bytes
/// again, since after a failed fsync bytes may read back correctly and yet not be on the disk.
fn finish(storage: &impl Storage, marker: &Marker) -> Result<()> {
    storage.store(marker.offset, &marker.encode())?;
    storage.sync()?;
    let head = log::replay(storage, marker, |offset, piece| storage.store(offset, piece))?;
    // For a crash after step 4, which leaves the log past the end. Not every log leaves room for this.
    if marker.log_offset - marker.file_len >= SEPARATOR_LEN {
        storage.store(marker.file_len, &separator(marker.file_len))?;
    }
    storage.sync()?;
    storage.store(marker.offset, &head).and_then(|()| storage.sync()).map_err(|error| {
        // The disk may still have the marker. Put it back, so that no other program opens the file and cuts
        // off the log.
        let _ = storage.store(marker.offset, &marker.encode());
        error.into()
    })
}

/// Finishes an interrupted commit, and tells whether there was one. A sound file is not written to, nor is
/// one whose log is damaged or too new. The caller holds the file's exclusive lock.
pub fn recover(storage: &impl Storage) -> Result<bool> {
    let finished = finish_interrupted(storage)?;
    if !finished {
        // A process killed in step 4 leaves a file that looks sound while the disk still has the marker.
        storage.sync()?;
    }
    Ok(finished)
}

pub fn finish_interrupted(storage: &impl Storage) -> Result<bool> {
    let Some(Superblock { offset, interrupted: true, .. }) = Superblock::find(storage)? else {
        return Ok(false);
    };
    if storage.size()? < offset + HEAD_LEN {
        return Err(Error::io("the commit marker is damaged: the file ends within it"));
    }
    let mut head = [0; HEAD_LEN as usize];
    storage.load(offset, &mut head)?;
    let marker = Marker::decode(offset, &head)?;
    log::replay(storage, &marker, |_, _| Ok(()))?;
    finish(storage, &marker)?;
    storage.resize(marker.file_len)?;
    Ok(true)
}
