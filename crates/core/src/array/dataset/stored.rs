//! A dataset's chunks as the file holds them: which were written, and their bytes with the filters still applied.

use super::Dataset;
use super::index::{ChunkIndex, WORTH_INDEXING};
use crate::array::{Allocation, Buffer};
use h5fs_base::error::Result;
use h5fs_base::geometry::{Axes, Grid, Hyperslab, Span, element_count};
use h5fs_base::model::{ChunkInfo, Layout};

/// Finds the chunks of a dataset. It is valid until the dataset changes.
pub struct StoredChunks {
    grid: Grid,
    plain_edges: bool,
    index: ChunkIndex,
}

#[derive(Clone, Copy)]
pub enum StoredChunk {
    Unwritten,
    /// In one range of the file, with every filter applied.
    At(ChunkInfo),
    /// The chunk skips a filter, is dirty, or is in a file that is split into several. It has to be read as values.
    Otherwise,
}

impl StoredChunks {
    /// `None` unless the dataset has chunks that can be numbered.
    pub fn of(dataset: &Dataset) -> Option<Self> {
        let chunking = dataset.handle.layout().chunking()?;
        // The size is only a bound. A variable-length element is stored in up to twice the bytes that it
        // takes in memory.
        let element = (dataset.handle.datatype().size as u64).saturating_mul(2);
        let chunk_bytes = element_count(&chunking.shape).saturating_mul(element).min(u32::MAX.into());
        Some(Self {
            grid: Grid::new(&dataset.space()?.shape, &chunking.shape)?,
            plain_edges: chunking.plain_edges,
            index: ChunkIndex::new(chunk_bytes, dataset.file().vfd().is_some()),
        })
    }

    /// The chunk that holds the element at `position`. One outside the dataset is unwritten.
    pub fn find(&self, dataset: &Dataset, position: &[u64]) -> Result<StoredChunk> {
        let Some(number) = self.grid.number(position) else { return Ok(StoredChunk::Unwritten) };
        let handle = &dataset.handle;
        let state = dataset.state.read();
        if state.dirty.get(number).is_some() {
            return Ok(StoredChunk::Otherwise);
        }
        if handle.object().file().vfd().is_none() {
            let chunk = handle.read_chunk(&self.grid.corner(number), self.index.limit)?;
            return Ok(chunk.map_or(StoredChunk::Unwritten, |_| StoredChunk::Otherwise));
        }
        // A written dataset is not indexed, as storing a dirty chunk would leave the index out of date.
        if !state.written {
            self.index.prepare(handle, &self.grid, 1)?;
        }
        let is_plain = self.plain_edges && *self.grid.extent(number).shape() != *self.grid.chunk();
        Ok(match self.index.get(handle, &self.grid, number)? {
            None => StoredChunk::Unwritten,
            Some(info) if info.skipped == 0 && !is_plain => StoredChunk::At(info),
            Some(_) => StoredChunk::Otherwise,
        })
    }

    /// Every chunk that was written, in order of number. `None` if they cannot be listed, so that
    /// [`Self::find`] is needed for each.
    pub fn all(&self, dataset: &Dataset) -> Result<Option<&[ChunkInfo]>> {
        let state = dataset.state.read();
        if state.written {
            return Ok(None);
        }
        self.index.all(&dataset.handle, &self.grid)
    }

    /// Whether listing all chunks costs little beside reading `slab`. On a server it takes many requests.
    pub(super) fn are_worth_listing(&self, dataset: &Dataset, slab: &Hyperslab) -> bool {
        !dataset.file().vfds().are_remote()
            || self.grid.touched(slab).count() > self.grid.count() / WORTH_INDEXING
    }

    pub(super) fn allocation(&self, dataset: &Dataset, slab: &Hyperslab) -> Allocation {
        let number = |end: fn(&Span) -> u64| self.grid.number(&slab.0.iter().map(end).collect::<Axes<u64>>());
        let ends = number(|span| span.start).zip(number(|span| span.at(span.count - 1)));
        // A read meets any error again, and reports it.
        let (Some((first, last)), Ok(Some(chunks))) = (ends, self.all(dataset)) else {
            return Allocation::Written;
        };
        let chunks = &chunks[chunks.partition_point(|info| info.number < first)..];
        let between = &chunks[..chunks.partition_point(|info| info.number <= last)];
        let is_touched = |info: &ChunkInfo| {
            let overlaps = |(chunk, span): (&Span, &Span)| {
                span.positions_in(chunk.start..chunk.at(chunk.count)).count > 0
            };
            self.grid.extent(info.number).0.iter().zip(&slab.0).all(overlaps)
        };
        if between.len() as u64 > last - first {
            Allocation::Written
        } else if between.iter().any(is_touched) {
            Allocation::Partial
        } else {
            Allocation::Unwritten
        }
    }
}

impl Dataset {
    /// Whether the dataset is contiguous and has no storage allocated, so that all of it is fill.
    pub fn is_unallocated(&self) -> bool {
        *self.handle.layout() == Layout::Contiguous
            && self.handle.offset().is_none()
            && self.file().vfd().is_some_and(|vfd| !vfd.is_written())
            && self.handle.stored_size() == 0
    }

    /// Bytes of the file that holds a [`StoredChunk::At`].
    pub fn read_stored(&self, offset: u64, len: usize) -> Result<Buffer> {
        let mut buffer = self.engine.cache.buffer(len)?;
        self.file().first_vfd().read(offset, &mut buffer).map(|()| buffer)
    }
}
