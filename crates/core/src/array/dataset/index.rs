//! Locates and fetches stored chunks. A worker locates them on demand until enough are read, then lists them all.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::catalog::DatasetHandle;
use h5fs_base::cancel::OnceCell;
use h5fs_base::error::{Error, Result};
use h5fs_base::geometry::{Grid, Touched};
use h5fs_base::model::{ChunkInfo, most_stored};

/// Asking a worker for one chunk costs as much as indexing some twenty, and does not run in parallel.
/// A dataset is indexed once one in this many of its chunks has been asked for.
pub(super) const WORTH_INDEXING: u64 = 256;
/// Small chunks that follow each other in the file are fetched together, up to this much.
const MAX_FETCH: u64 = 512 << 10;
/// Without an index, a worker is asked where up to this many chunks lie at once.
const MAX_LOCATED: usize = 256;

pub(super) struct ChunkIndex {
    chunks: OnceCell<Option<Vec<ChunkInfo>>>,
    stable: bool,
    asked: AtomicU64,
    /// The most that a chunk may claim as its stored size.
    pub limit: u64,
}

/// Stored bytes, which may hold the next few chunks too.
pub(super) struct Fetched<'a> {
    bytes: &'a mut Vec<u8>,
    in_file: Range<u64>,
    /// The chunks that the caller is about to ask for, as positions among those that its read touches.
    pub upcoming: Option<(&'a Touched<'a>, Range<u64>)>,
    /// The locations of some upcoming chunks, each with its number.
    located: VecDeque<(u64, Result<Option<ChunkInfo>>)>,
}

impl<'a> Fetched<'a> {
    pub fn new(bytes: &'a mut Vec<u8>) -> Self {
        Self { bytes, in_file: 0..0, upcoming: None, located: VecDeque::new() }
    }
}

impl ChunkIndex {
    /// `stable` is false if chunks may move, or if addresses are not offsets in one file. The chunks are then
    /// never listed.
    pub fn new(chunk_bytes: u64, stable: bool) -> Self {
        Self { chunks: OnceCell::default(), stable, asked: 0.into(), limit: most_stored(chunk_bytes) }
    }

    /// Notes that `count` chunks are about to be read, and lists all chunks if that now pays.
    pub fn prepare(&self, dataset: &DatasetHandle, grid: &Grid, count: u64) -> Result<()> {
        if self.stable
            && self.chunks.get().is_none()
            && self.asked.fetch_add(count, Relaxed) + count > grid.count() / WORTH_INDEXING
        {
            self.chunks.get_or_load_alone(|| dataset.chunk_places(grid))?;
        }
        Ok(())
    }

    /// Every stored chunk, by number. `None` where they cannot be listed.
    pub fn all(&self, dataset: &DatasetHandle, grid: &Grid) -> Result<Option<&[ChunkInfo]>> {
        self.prepare(dataset, grid, grid.count() / WORTH_INDEXING + 1)?;
        Ok(self.chunks.get().and_then(Option::as_deref))
    }

    /// A chunk's location, or `None` if it was never written. Only for a single file.
    pub fn get(&self, dataset: &DatasetHandle, grid: &Grid, number: u64) -> Result<Option<ChunkInfo>> {
        let chunk = match self.chunks.get() {
            Some(Some(chunks)) => position(chunks, number).map(|at| chunks[at]),
            _ => self.locate(dataset, grid, number, &mut Fetched::new(&mut Vec::new()))?,
        };
        chunk.map(|chunk| self.checked(chunk)).transpose()
    }

    fn checked(&self, chunk: ChunkInfo) -> Result<ChunkInfo> {
        match u64::from(chunk.size) <= self.limit {
            true => Ok(chunk),
            false => Err(Error::io(format!("it claims {} stored bytes", chunk.size))),
        }
    }

    /// The bytes that each of these chunks takes in the file: `None` for one that is unwritten or damaged.
    pub fn ranges(&self, dataset: &DatasetHandle, grid: &Grid, numbers: &[u64]) -> Vec<Option<Range<u64>>> {
        let range = |chunk: Option<ChunkInfo>| {
            let ChunkInfo { offset, size, .. } = chunk.filter(|chunk| u64::from(chunk.size) <= self.limit)?;
            Some(offset..offset.checked_add(size.into())?)
        };
        match self.chunks.get() {
            Some(Some(chunks)) => {
                numbers.iter().map(|&number| range(position(chunks, number).map(|at| chunks[at]))).collect()
            }
            _ if numbers.is_empty() => Vec::new(),
            _ => {
                let located = dataset.locate_chunks(grid, numbers, self.limit).unwrap_or_default();
                located.into_iter().map(|chunk| range(chunk.ok()?)).collect()
            }
        }
    }

    /// Whether the chunk is known never to have been written.
    pub fn lacks(&self, number: u64) -> bool {
        matches!(self.chunks.get(), Some(Some(chunks)) if position(chunks, number).is_none())
    }

    /// A chunk's stored bytes and the filters that it skips, or `None` if it was never written.
    pub fn fetch<'a>(
        &self,
        dataset: &DatasetHandle,
        grid: &Grid,
        number: u64,
        fetched: &'a mut Fetched,
    ) -> Result<Option<(&'a [u8], u32)>> {
        let Some(vfd) = dataset.object().file().vfd() else {
            let Some((skipped, stored)) = dataset.read_chunk(&grid.corner(number), self.limit)? else {
                return Ok(None);
            };
            *fetched.bytes = stored;
            return Ok(Some((fetched.bytes, skipped)));
        };
        let (chunk, following) = match self.chunks.get() {
            Some(Some(chunks)) => {
                let Some(at) = position(chunks, number) else { return Ok(None) };
                let upcoming =
                    fetched.upcoming.as_ref().map_or(0, |(_, positions)| positions.end - positions.start);
                (chunks[at], &chunks[at + 1..chunks.len().min(at + 1 + upcoming as usize)])
            }
            _ => match self.locate(dataset, grid, number, fetched)? {
                Some(chunk) => (chunk, &[][..]),
                None => return Ok(None),
            },
        };
        let ChunkInfo { offset, size, skipped, .. } = self.checked(chunk)?;
        let end = offset.saturating_add(size.into());
        if offset < fetched.in_file.start || end > fetched.in_file.end {
            // A remote file has been told which chunks are needed, and has already joined their requests.
            let longest = if vfd.fetcher().is_some() { 0 } else { MAX_FETCH };
            let reach = offset.saturating_add(longest).min(vfd.len());
            let located = fetched.located.iter().filter_map(|(_, chunk)| chunk.as_ref().ok()?.as_ref());
            let ends =
                following.iter().chain(located).map(|next| next.offset.saturating_add(next.size.into()));
            let last = ends.take_while(|&next| next > end && next <= reach).max().unwrap_or(end);
            let len = (last - offset) as usize;
            if fetched.bytes.len() < len {
                fetched.bytes.resize(len, 0);
            }
            fetched.in_file = 0..0;
            vfd.read(offset, &mut fetched.bytes[..len])?;
            fetched.in_file = offset..last;
        }
        let start = fetched.in_file.start;
        Ok(Some((&fetched.bytes[(offset - start) as usize..(end - start) as usize], skipped)))
    }

    /// Asks a worker for the location of a chunk, and of the upcoming ones.
    fn locate(
        &self,
        dataset: &DatasetHandle,
        grid: &Grid,
        number: u64,
        fetched: &mut Fetched,
    ) -> Result<Option<ChunkInfo>> {
        while let Some((next, chunk)) = fetched.located.pop_front() {
            if next == number {
                return chunk;
            }
        }
        let upcoming = fetched.upcoming.iter();
        let upcoming =
            upcoming.flat_map(|(touched, positions)| positions.clone().map(|n| touched.get(n).number));
        let numbers: Vec<u64> = [number].into_iter().chain(upcoming).take(MAX_LOCATED).collect();
        let chunks = dataset.locate_chunks(grid, &numbers, self.limit)?;
        fetched.located = numbers.into_iter().zip(chunks).collect();
        fetched.located.pop_front().ok_or_else(|| Error::io("internal error: no place"))?.1
    }
}

fn position(chunks: &[ChunkInfo], number: u64) -> Option<usize> {
    match chunks.get(number as usize) {
        Some(chunk) if chunk.number == number => Some(number as usize),
        _ => chunks.binary_search_by_key(&number, |chunk| chunk.number).ok(),
    }
}
