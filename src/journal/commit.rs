//! The steps of a commit, and recovery, which repeats the last three. docs/commit-log.md numbers them.

use std::ops::Range;

use super::{
    Journal, Storage, Superblock, changes_lost, log,
    marker::{HEAD_LEN, Head, Marker, is_superblock},
    overlay::Change,
    storage::in_pieces,
};
use crate::error::{Error, Result};

impl<S: Storage> Journal<S> {
    /// Puts all that is pending on the disk, or none of it. After an error nothing is dropped and the
    /// commit can be tried again; if the disk has lost pending data, every try fails until `rollback`.
    pub fn commit(&mut self) -> Result<()> {
        let result = self.try_commit();
        self.failure = result.clone().err();
        result
    }

    /// Drops all that is pending. A commit that failed at or after its commit point cannot be undone, so
    /// it is finished first and becomes the last commit. If that fails, nothing is dropped.
    pub fn rollback(&mut self) -> Result<()> {
        self.finish_marked()?;
        self.overlay.clear();
        (self.len, self.dirty) = (self.committed_len, false);
        (self.failure, self.lost) = (None, None);
        self.forget_stored_past(self.committed_len);
        if self.touched { self.trim() } else { Ok(()) }
    }

    fn try_commit(&mut self) -> Result<()> {
        self.finish_marked()?;
        if self.dirty {
            self.lost.clone().map_or(Ok(()), Err)?;
            let (marker, head) = self.prepare().inspect_err(|_| self.discard_log())?;
            // The overlay stays until the end, so that reads are right whichever step fails.
            self.overlay.remove(self.len..u64::MAX);
            self.overlay.write(self.superblock, &head);
            (self.committed_len, self.stored_len, self.dirty) = (self.len, self.len, false);
            self.marked = Some(marker);
            self.finish_marked()?;
        }
        self.overlay.clear();
        Ok(())
    }

    /// Step 1. Whatever happens here, the file still holds the last commit.
    fn prepare(&mut self) -> Result<(Marker, Head)> {
        let mut head = [0; HEAD_LEN as usize];
        self.read(self.superblock, &mut head)?;
        if !is_superblock(&head) || self.len < self.superblock + HEAD_LEN {
            return Err(Error::invalid("the changes would leave the file without its superblock"));
        }
        self.trim()?;

        for Change { range, .. } in self.overlay.changes(self.committed_len..self.len) {
            in_pieces(range.start, range.end, |at, piece| -> Result<()> {
                self.read(at, piece)?;
                Ok(self.storage.store(at, piece)?)
            })?;
        }
        let (mut bytes, mut places) = (HEAD_LEN, 1);
        for Change { range, .. } in self.overwrites() {
            (bytes, places) = (bytes + (range.end - range.start), places + 1);
            self.reserve(range)?;
        }
        let log_offset = self.committed_len.max(self.len);
        let (log_len, log_checksum) =
            log::write(&self.storage, log_offset, &head, self.overwrites(), |at, out| self.read(at, out))?;
        self.overlay.vouch()?;

        if let Err(error) = self.storage.sync() {
            // A second fsync would succeed without writing what the first one dropped. What the overlay
            // holds can be written again, but of the data that went straight to the file there is no copy.
            if self.stored_len == self.committed_len {
                return Err(error.into());
            }
            return Err(self.lost.insert(changes_lost(error)).clone());
        }
        self.storage.check_room_to_overwrite(bytes, places)?;
        Ok((Marker { offset: self.superblock, log_offset, log_len, file_len: self.len, log_checksum }, head))
    }

    /// The changes to committed bytes, apart from the head of the superblock.
    fn overwrites(&self) -> impl Iterator<Item = Change> {
        let rest = self.superblock + HEAD_LEN..self.committed_len.min(self.len);
        self.overlay.changes(0..self.superblock).chain(self.overlay.changes(rest))
    }

    /// Fills the holes of a sparse file now, so that a full disk shows before the commit point.
    fn reserve(&self, range: Range<u64>) -> Result<()> {
        match self.storage.allocate(range.start, range.end - range.start) {
            Err(error) if matches!(error.raw_os_error(), Some(libc::EOPNOTSUPP | libc::ENOSYS)) => {
                in_pieces(range.start, range.end, |at, piece| {
                    self.storage.load(at, piece)?;
                    Ok(self.storage.store(at, piece)?)
                })
            }
            result => Ok(result?),
        }
    }

    fn finish_marked(&mut self) -> Result<()> {
        if let Some(marker) = self.marked {
            finish(&self.storage, &marker).map_err(|error| error.about("the commit is not finished"))?;
            self.marked = None;
            self.discard_log();
        }
        Ok(())
    }

    /// A log that cannot be cut off now does no harm, and is cut off before the file next grows.
    fn discard_log(&mut self) {
        self.surplus = true;
        let _ = self.trim();
    }
}

/// Steps 2 to 4, short of cutting off the log. They can be repeated after any failure: each writes its
/// bytes anew, as bytes that read back well after a failed fsync need not be on the disk.
fn finish(storage: &impl Storage, marker: &Marker) -> Result<()> {
    storage.store(marker.offset, &marker.encode())?;
    storage.sync()?;
    let head = log::replay(storage, marker, |offset, piece| storage.store(offset, piece))?;
    storage.sync()?;
    storage.store(marker.offset, &head).and_then(|()| storage.sync()).map_err(|error| {
        // The disk may still have the marker, so no other program may take the file and cut off the log.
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
