//! Fetching a chunk's stored bytes: through the library at first, and by `pread` once an index pays.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::catalog::{self, ChunkPlace};
use crate::error::{Error, Result};
use crate::geometry::{Axes, Grid};

/// Asking the library for one chunk costs as much as indexing some twenty, and does not run in parallel.
/// A dataset is indexed once one in this many of its chunks has been asked for.
const WORTH_INDEXING: u64 = 256;
/// Small chunks that follow each other in the file are fetched together, up to this much.
const LONGEST_FETCH: u64 = 512 << 10;

pub(super) struct Index {
    places: OnceLock<Option<Vec<ChunkPlace>>>,
    asked: AtomicU64,
    /// The most that a chunk may claim to be stored in.
    limit: u64,
}

/// Stored bytes, which may hold the next few chunks too.
pub(super) struct Fetched<'a> {
    bytes: &'a mut Vec<u8>,
    in_file: Range<u64>,
    /// How many more chunks the caller is about to ask for.
    pub upcoming: usize,
}

impl<'a> Fetched<'a> {
    pub fn new(bytes: &'a mut Vec<u8>) -> Self {
        Self { bytes, in_file: 0..0, upcoming: 0 }
    }
}

impl Index {
    /// Where chunks may move, or addresses are not offsets in one file, `stable` is false.
    pub fn new(chunk_bytes: u64, stable: bool) -> Self {
        let places = if stable { OnceLock::new() } else { OnceLock::from(None) };
        // No filter comes near to doubling its input.
        Self { places, asked: 0.into(), limit: 4 * chunk_bytes + (64 << 10) }
    }

    /// Notes that `count` chunks are about to be read.
    pub fn prepare(&self, dataset: &catalog::Dataset, grid: &Grid, count: u64) {
        if self.places.get().is_none()
            && self.asked.fetch_add(count, Relaxed) + count > grid.count() / WORTH_INDEXING
        {
            self.places.get_or_init(|| dataset.chunk_places(grid));
        }
    }

    /// Whether the chunk is known never to have been written.
    pub fn lacks(&self, number: u64) -> bool {
        matches!(self.places.get(), Some(Some(places)) if position(places, number).is_none())
    }

    /// A chunk's stored bytes and the filters that it skips, or `None` if it was never written.
    pub fn fetch<'a>(
        &self,
        dataset: &catalog::Dataset,
        grid: &Grid,
        number: u64,
        fetched: &'a mut Fetched,
    ) -> Result<Option<(&'a [u8], u32)>> {
        let Some(Some(places)) = self.places.get() else {
            fetched.in_file = 0..0;
            let skipped = dataset.read_chunk(&corner(grid, number), self.limit, fetched.bytes)?;
            return Ok(skipped.map(|skipped| (&fetched.bytes[..], skipped)));
        };
        let Some(at) = position(places, number) else { return Ok(None) };
        let ChunkPlace { offset, size, skipped, .. } = places[at];
        let end = offset.saturating_add(size.into());
        if u64::from(size) > self.limit {
            return Err(Error::io(format!("it claims {size} stored bytes")));
        }
        if offset < fetched.in_file.start || end > fetched.in_file.end {
            let disk = dataset.object().file().first_disk();
            let reach = offset.saturating_add(LONGEST_FETCH).min(disk.len());
            let ends = places[at + 1..]
                .iter()
                .take(fetched.upcoming)
                .map(|next| next.offset.saturating_add(next.size.into()));
            let last = ends.take_while(|&next| next > end && next <= reach).max().unwrap_or(end);
            let len = (last - offset) as usize;
            if fetched.bytes.len() < len {
                fetched.bytes.resize(len, 0);
            }
            fetched.in_file = 0..0;
            disk.read(offset, &mut fetched.bytes[..len])?;
            fetched.in_file = offset..last;
        }
        let start = fetched.in_file.start;
        Ok(Some((&fetched.bytes[(offset - start) as usize..(end - start) as usize], skipped)))
    }
}

pub(super) fn corner(grid: &Grid, number: u64) -> Axes<u64> {
    grid.extent(number).0.iter().map(|span| span.start).collect()
}

fn position(places: &[ChunkPlace], number: u64) -> Option<usize> {
    match places.get(number as usize) {
        Some(place) if place.number == number => Some(number as usize),
        _ => places.binary_search_by_key(&number, |place| place.number).ok(),
    }
}
