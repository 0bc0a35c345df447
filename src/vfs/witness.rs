//! Making sure that one descriptor never gives bytes of two different files.
//!
//! A program that writes an HDF5 file anew keeps its inode, just as one that adds an attribute does. Only
//! the data tells them apart. So a witness keeps a checksum of all that a reader has been given, and after a
//! change lets it go on only if the file still has those bytes.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::array::{Cursor, Piece};
use crate::error::{Error, Result};
use crate::view::Content;
use crate::volume::Origin;

/// Consecutive reads are merged into one *stretch*, with one checksum, up to this length.
const LONGEST_STRETCH: u64 = 256 << 10;
const MOST_STRETCHES: usize = 1 << 16;

pub struct Witness {
    generation: u64,
    origin: Option<Origin>,
    /// The start and the CRC-32 of each stretch that was given, by its end.
    stretches: BTreeMap<u64, (u64, u32)>,
    /// How many more bytes may be checksummed before the witness gives up and sets `has_gaps`.
    allowance: u64,
    most_bytes: u64,
    /// Whether something was given that has no checksum.
    has_gaps: bool,
}

impl Witness {
    /// A reader that is given more than `most_bytes` cannot go on after a change.
    pub fn new(generation: u64, origin: Option<Origin>, most_bytes: u64) -> Self {
        Self {
            generation,
            origin,
            stretches: BTreeMap::new(),
            allowance: most_bytes,
            most_bytes,
            has_gaps: false,
        }
    }

    pub fn is_of(&self, generation: u64) -> bool {
        self.generation == generation
    }

    pub fn has_given_anything(&self) -> bool {
        self.has_gaps || !self.stretches.is_empty()
    }

    fn forget(&mut self) {
        *self = Self::new(self.generation, self.origin, self.most_bytes);
    }

    pub fn record(&mut self, offset: u64, pieces: &[Piece]) {
        let len: u64 = pieces.iter().map(|piece| piece.len() as u64).sum();
        let end = offset + len;
        if len == 0 || self.stretches.get(&end).is_some_and(|&(start, _)| start <= offset) {
            return;
        }
        // A SWMR writer never changes published data, so the latest read is enough to recognise the file.
        if self.origin.is_some_and(|origin| origin.is_growing) {
            self.forget();
        }
        self.has_gaps |= len > self.allowance || self.stretches.len() == MOST_STRETCHES;
        if self.has_gaps {
            return self.stretches.clear();
        }
        self.allowance -= len;
        let continued =
            self.stretches.get(&offset).filter(|(start, _)| end - start <= LONGEST_STRETCH).copied();
        if continued.is_some() {
            self.stretches.remove(&offset);
        }
        let (start, so_far) = continued.unwrap_or((offset, 0));
        self.stretches.insert(end, (start, checksum(so_far, pieces)));
    }

    /// Moves on to the content of another generation, or fails with ESTALE.
    ///
    /// The bytes given so far are not compared if the next `read` starts at offset 0 or covers all of them, as the
    /// reader then cannot mix old and new bytes.
    pub fn follow(
        &mut self,
        generation: u64,
        origin: Option<Origin>,
        content: &dyn Content,
        read: Option<Range<u64>>,
    ) -> Result<()> {
        let is_unchanged =
            origin.is_some_and(|new| new.era.is_some() && self.origin.is_some_and(|old| old.era == new.era));
        if self.generation != generation && self.has_given_anything() && !is_unchanged {
            if self.origin.map(|origin| origin.file) != origin.map(|origin| origin.file) {
                return Err(Error::new(libc::ESTALE, "its HDF5 file was replaced while it was open"));
            }
            if read.is_some_and(|read| self.starts_over(read)) {
                self.forget();
            } else if self.has_gaps || !self.agrees_with(content)? {
                return Err(Error::new(
                    libc::ESTALE,
                    "its HDF5 file was rewritten in the middle of being read",
                ));
            }
        }
        self.generation = generation;
        self.origin = origin;
        Ok(())
    }

    fn starts_over(&self, read: Range<u64>) -> bool {
        let is_covered = |(&end, &(start, _)): (&u64, &(u64, u32))| read.start <= start && end <= read.end;
        read.start == 0 || (!self.has_gaps && self.stretches.iter().all(is_covered))
    }

    fn agrees_with(&self, content: &dyn Content) -> Result<bool> {
        let cursor = Cursor::default();
        for (&end, &(start, given)) in &self.stretches {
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
