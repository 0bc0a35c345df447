//! Making sure that one descriptor never gives bytes of two different files.
//!
//! A program that rewrites an HDF5 file keeps its inode, just as one that adds an attribute does. Only
//! the data tells them apart. So all that a reader has been given is checksummed, and after a
//! change it may go on only if the file still has those bytes. A reader may also have been told the size, so that
//! counts as given from the start.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::array::{Cursor, Piece};
use crate::view::Content;
use crate::volume::DataOrigin;
use h5fs_base::error::{Error, ErrorKind, Result};

/// Consecutive reads are merged into one range, with one checksum, up to this length.
const MAX_RANGE: u64 = 256 << 10;
const MAX_RANGES: usize = 1 << 16;

#[derive(Default)]
pub struct ReadChecksums {
    generation: u64,
    origin: Option<DataOrigin>,
    /// The start and the CRC-32 of each range that was given, by its end.
    ranges: BTreeMap<u64, (u64, u32)>,
    /// How many bytes have been checksummed. Past `max_bytes`, `has_gaps` is set.
    recorded: u64,
    max_bytes: u64,
    /// Whether something was given that has no checksum.
    has_gaps: bool,
    /// `None` until a file that was opened for writing is read.
    size: Option<u64>,
    /// The file has grown, and its bytes below this offset may have changed unseen.
    floor: u64,
}

fn rewritten() -> Error {
    Error::new(ErrorKind::Stale, "its HDF5 file was rewritten in the middle of being read")
}

impl ReadChecksums {
    /// A reader that is given more than `max_bytes` cannot go on after a change.
    pub fn new(generation: u64, origin: Option<DataOrigin>, size: Option<u64>, max_bytes: u64) -> Self {
        Self { generation, origin, size, max_bytes, ..Self::default() }
    }

    pub fn is_of(&self, generation: u64) -> bool {
        self.generation == generation
    }

    pub fn has_given_anything(&self) -> bool {
        self.has_gaps || !self.ranges.is_empty()
    }

    /// Whether the version that was read stays valid though the file changes, as a SWMR writer only adds to it.
    pub fn is_growing(&self) -> bool {
        self.origin.is_some_and(|origin| origin.is_growing)
    }

    /// Fails with ESTALE if a read at this offset could give new bytes to a reader that stops at the old size.
    pub fn admit(&self, offset: u64) -> Result<()> {
        if offset < self.floor { Err(rewritten()) } else { Ok(()) }
    }

    /// Notes the size within the same generation, which only this mount's own edits change.
    pub fn resize(&mut self, size: u64) {
        self.size = Some(size);
    }

    fn forget(&mut self) {
        self.ranges.clear();
        (self.recorded, self.has_gaps) = (0, false);
    }

    pub fn record(&mut self, offset: u64, pieces: &[Piece]) {
        let len: u64 = pieces.iter().map(|piece| piece.len() as u64).sum();
        let end = offset + len;
        if len == 0 || self.ranges.get(&end).is_some_and(|&(start, _)| start <= offset) {
            return;
        }
        // A SWMR writer never changes published data. So the latest read is enough to recognise the file, with the
        // first, where a view has its header.
        if self.is_growing() {
            let first = self.ranges.pop_first();
            self.forget();
            self.ranges.extend(first);
        }
        self.has_gaps |= len > self.max_bytes - self.recorded || self.ranges.len() == MAX_RANGES;
        if self.has_gaps {
            return self.ranges.clear();
        }
        self.recorded += len;
        let continued = self.ranges.get(&offset).filter(|(start, _)| end - start <= MAX_RANGE).copied();
        if continued.is_some() {
            self.ranges.remove(&offset);
        }
        let (start, so_far) = continued.unwrap_or((offset, 0));
        self.ranges.insert(end, (start, checksum(so_far, pieces)));
    }

    /// Moves on to the content of another generation, or fails with ESTALE.
    ///
    /// The bytes given so far are not compared if the size is the same and the next `read` covers all of them, as the
    /// reader then cannot mix old and new bytes.
    pub fn follow(
        &mut self,
        generation: u64,
        origin: Option<DataOrigin>,
        content: &dyn Content,
        read: Option<Range<u64>>,
    ) -> Result<()> {
        let is_unchanged = origin
            .is_some_and(|new| new.epoch.is_some() && self.origin.is_some_and(|old| old.epoch == new.epoch));
        let (old_size, size) = (self.size.unwrap_or(content.size()), content.size());
        if self.generation != generation && !is_unchanged {
            if self.has_given_anything() && self.origin.map(|it| it.file) != origin.map(|it| it.file) {
                return Err(Error::new(ErrorKind::Stale, "its HDF5 file was replaced while it was open"));
            }
            if size == old_size && read.is_some_and(|read| self.is_covered_by(read)) {
                self.forget();
            } else if size < old_size || self.has_gaps || !self.agrees_with(content)? {
                return Err(rewritten());
            } else if size > old_size && !self.is_growing() {
                self.floor = self.floor.max(self.start_of_run_to(old_size));
            }
        }
        (self.generation, self.origin, self.size) = (generation, origin, Some(size));
        Ok(())
    }

    fn is_covered_by(&self, read: Range<u64>) -> bool {
        !self.has_gaps && self.ranges.iter().all(|(&end, &(start, _))| read.start <= start && end <= read.end)
    }

    /// From where on every byte up to `end` has been given.
    fn start_of_run_to(&self, end: u64) -> u64 {
        let ranges = self.ranges.iter().rev();
        ranges.fold(end, |run, (&end, &(start, _))| if end >= run { run.min(start) } else { run })
    }

    fn agrees_with(&self, content: &dyn Content) -> Result<bool> {
        let cursor = Cursor::default();
        for (&end, &(start, given)) in &self.ranges {
            if end > content.size()
                || checksum(0, &content.read(start, (end - start) as usize, &cursor)?) != given
            {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

fn checksum(so_far: u32, pieces: &[Piece]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(so_far);
    pieces.iter().for_each(|piece| hasher.update(piece));
    hasher.finalize()
}
