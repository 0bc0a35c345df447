//! A dataset whose values are yet to be copied, and the sizes of its old and new chunks.

use std::sync::Arc;

use super::tiles;
use h5fs_base::error::{Error, Result};
use h5fs_base::geometry::{Axes, Grid, element_count};
use h5fs_base::model::{Address, MAX_CHUNK, NewChunks, PointerKind, StoredForm};

/// A dataset without chunks of up to this many bytes is copied by the worker alone.
const MAX_TINY: u64 = 64 << 10;

/// A dataset whose copy has been made, and has yet to get its values.
pub struct Job {
    pub address: Address,
    pub path: Arc<str>,
    pub form: StoredForm,
    pub shape: Axes<u64>,
    /// `None` if it keeps its form.
    pub chunks: Option<NewChunks>,
}

impl Job {
    pub fn new(
        address: Address,
        path: Arc<str>,
        chunks: Option<NewChunks>,
        form: StoredForm,
    ) -> Result<Self> {
        let shape = form.space.as_ref().map_or(Axes::from_slice(&[0]), |space| space.shape[..].into());
        let job = Self { address, path, form, shape, chunks };
        match job.chunk_bytes() {
            ..=MAX_CHUNK => Ok(job),
            size => Err(Error::refused(format!("a chunk claims {size} bytes; the limit is 4 GiB"))),
        }
    }

    pub fn old_chunk(&self) -> Axes<u64> {
        let pieces = || tiles::pieces(&self.shape, self.form.element_size);
        self.form.layout.chunking().map_or_else(pieces, |chunking| chunking.shape[..].into())
    }

    pub fn new_chunk(&self) -> Axes<u64> {
        self.chunks.as_ref().map_or_else(|| self.old_chunk(), |chunks| chunks.chunking.shape[..].into())
    }

    pub fn grid(&self, cell: &[u64]) -> Result<Grid> {
        Grid::new(&self.shape, cell).ok_or_else(|| Error::io("its chunks make no sense"))
    }

    pub fn bytes_of(&self, shape: &[u64]) -> u64 {
        element_count(shape).saturating_mul(self.form.element_size as u64)
    }

    /// The bytes in an old chunk or in a new one, whichever is larger.
    pub fn chunk_bytes(&self) -> u64 {
        self.bytes_of(&self.old_chunk()).max(self.bytes_of(&self.new_chunk()))
    }

    /// The size of the elements that have been written.
    pub fn bytes(&self) -> u64 {
        let in_chunks = |_| self.bytes_of(&self.old_chunk()).saturating_mul(self.form.written);
        self.bytes_of(&self.shape).min(self.form.layout.chunking().map_or(u64::MAX, in_chunks))
    }

    /// Whether it is small enough for the worker to copy in one call.
    pub fn is_tiny(&self) -> bool {
        self.form.layout.chunking().is_none() && self.chunks.is_none() && self.bytes() <= MAX_TINY
    }

    pub fn needs_tiles(&self) -> bool {
        let needs = |chunks: &NewChunks| chunks.fits_filters || self.old_chunk() != self.new_chunk();
        self.form.content == PointerKind::Plain && self.chunks.as_ref().is_some_and(needs)
    }

    /// Sets elements to what unwritten ones read as.
    pub fn fill(&self, elements: &mut [u8]) {
        match &self.form.fill[..] {
            [] => elements.fill(0),
            fill => elements.chunks_exact_mut(fill.len()).for_each(|element| element.copy_from_slice(fill)),
        }
    }
}
