//! What follows the end of an HDF5 file: another program's *trailer*, which is kept, and h5fs's own uncommitted
//! bytes, which a crash leaves behind. h5fs writes a *separator* before its own, so that the two can be told apart.

use std::ops::Range;

use super::{Journal, Storage, storage::PIECE};
use h5fs_base::error::{Error, Result};

const TAG: &[u8; 16] = b"h5fs uncommitted";
pub(super) const SEPARATOR_LEN: u64 = 24;
/// Each commit rewrites the trailer, so a file with a longer one is not written.
pub(super) const MAX_TRAILER: u64 = 64 << 20;

/// It holds its own offset, so that a copy of it elsewhere means nothing.
pub(super) fn separator(offset: u64) -> Vec<u8> {
    [&TAG[..], &offset.to_le_bytes()].concat()
}

/// The part of `past_end` that lies before a separator. One is looked for only in the first `limit` bytes.
pub(super) fn find(
    past_end: Range<u64>,
    limit: u64,
    load: impl Fn(u64, &mut [u8]) -> Result<()>,
) -> Result<Range<u64>> {
    let end = past_end.end.min(past_end.start.saturating_add(limit + SEPARATOR_LEN));
    for offset in (past_end.start..end).step_by(PIECE) {
        let mut piece = vec![0; (end - offset).min(PIECE as u64 + SEPARATOR_LEN) as usize];
        load(offset, &mut piece)?;
        let is_separator = |&at: &usize| piece[at..].starts_with(&separator(offset + at as u64));
        if let Some(at) = memchr::memmem::find_iter(&piece, TAG).find(is_separator) {
            return Ok(past_end.start..offset + at as u64);
        }
    }
    Ok(past_end)
}

pub(super) fn read(storage: &impl Storage, range: Range<u64>) -> Result<Vec<u8>> {
    let len = range.end - range.start;
    if len > MAX_TRAILER {
        return Err(Error::refused(format!(
            "{len} bytes of something else follow its HDF5 data, and a change can keep only {} MiB; \
             if they are not wanted, `truncate -s {}` cuts them off",
            MAX_TRAILER >> 20,
            range.start
        )));
    }
    let mut bytes = vec![0; len as usize];
    storage.load(range.start, &mut bytes)?;
    Ok(bytes)
}

impl<S: Storage> Journal<S> {
    /// Puts the trailer after the pending changes, for their commit.
    pub(super) fn append_trailer(&mut self) {
        let trailer = std::mem::take(&mut self.trailer);
        self.write(self.len, &trailer);
        self.trailer = trailer;
    }

    /// Takes the file's length back to that of the last commit without its trailer, which libhdf5 never sees.
    pub(super) fn hide_trailer(&mut self) {
        self.len = self.committed_len - self.trailer.len() as u64;
        self.overlay.write_zeros(self.len..self.committed_len);
    }

    /// Where uncommitted bytes may start. Data for the separator's range waits in the overlay.
    pub(super) fn separator_end(&self) -> u64 {
        self.committed_len + SEPARATOR_LEN
    }

    /// Call this before anything is stored past the committed end.
    pub(super) fn separate(&mut self) -> Result<()> {
        self.trim()?;
        if self.stored_len == self.committed_len {
            let stored = self.storage.store(self.committed_len, &separator(self.committed_len));
            stored.inspect_err(|_| self.surplus = true)?;
            self.stored_len = self.separator_end();
        }
        Ok(())
    }
}
