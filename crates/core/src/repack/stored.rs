//! A dataset of the original, as chunks: which have been written, their stored bytes, and their elements.
//! Data that has no chunks is cut into [pieces](super::tiles::pieces), which are treated as chunks.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::job::Job;
use crate::catalog::{self, CatalogFile};
use h5fs_base::error::{Error, Result};
use h5fs_base::geometry::{self, Grid, Hyperslab, Region};
use h5fs_base::memory::zeroed;
use h5fs_base::model::{ChunkInfo, most_stored};
use h5fs_codec::{self as codec, Joining, Pipeline, Scratch};

/// Up to this many chunks are listed at once. More are looked up as they are needed, which takes no memory.
const MAX_LISTED: u64 = 1 << 16;
/// Where fewer than one in this many chunks has been written, asking for each would take too long.
const SPARSE: u64 = 16;
/// The most unwritten chunks that are looked up one by one, where libhdf5 cannot list those of a sparse
/// dataset.
const MAX_IN_VAIN: u64 = 1 << 28;
/// Chunks this close together are fetched by one read. Nodes of their index are stored between them.
const GAP: u64 = 8 << 10;

pub struct Stored<'a> {
    file: &'a Arc<CatalogFile>,
    job: &'a Job,
    pub grid: Grid,
    /// All written chunks, sorted by number. `None` if they are looked up as needed, or there are no chunks.
    listed: Option<Vec<ChunkInfo>>,
    /// `None` for a dataset without chunks.
    dataset: Option<catalog::DatasetHandle>,
    /// `None` where libhdf5 has to decode.
    pipeline: Option<Pipeline>,
}

impl<'a> Stored<'a> {
    pub fn open(file: &'a Arc<CatalogFile>, job: &'a Job) -> Result<Self> {
        let grid = job.grid(&job.old_chunk())?;
        let Some(chunking) = job.form.layout.chunking() else {
            let pipeline = Pipeline::new(&[]).filter(|_| file.vfd().is_some() && job.form.offset.is_some());
            return Ok(Self { file, job, grid, listed: None, dataset: None, pipeline });
        };
        let dataset = catalog::DatasetHandle::open(file, job.address)?;
        let written = job.form.written;
        let is_listed = written <= MAX_LISTED || written < grid.count() / SPARSE;
        let listed = is_listed.then(|| dataset.chunk_places(&grid)).transpose()?.flatten();
        if listed.is_none() && grid.count().saturating_sub(written) > MAX_IN_VAIN {
            return Err(Error::refused(format!(
                "more than {MAX_IN_VAIN} unwritten chunks would have to be looked up"
            )));
        }
        let pipeline = Pipeline::new(&chunking.filters);
        Ok(Self { file, job, grid, listed, dataset: Some(dataset), pipeline })
    }

    /// Fails if a filter is missing.
    pub fn check_filters(&self) -> Result<()> {
        self.dataset.as_ref().map_or(Ok(()), catalog::DatasetHandle::check_filters)
    }

    /// The written chunks, if they are a small part of all.
    pub fn sparse(&self) -> Option<&[ChunkInfo]> {
        self.listed.as_deref().filter(|listed| (listed.len() as u64) < self.grid.count() / SPARSE)
    }

    /// How many chunks may have been written.
    pub fn candidates(&self) -> u64 {
        self.listed.as_ref().map_or_else(|| self.grid.count(), |listed| listed.len() as u64)
    }

    pub fn count_written(&self) -> Result<u64> {
        const AT_ONCE: u64 = 4096;
        let all = self.candidates();
        let count = |start: u64| Ok(self.among(start..all.min(start + AT_ONCE))?.len() as u64);
        let is_looked_up = self.listed.is_none() && self.dataset.is_some();
        if is_looked_up { (0..all).step_by(AT_ONCE as usize).map(count).sum() } else { Ok(all) }
    }

    /// Those of these [candidates](Self::candidates) that have been written.
    pub fn among(&self, candidates: Range<u64>) -> Result<Vec<ChunkInfo>> {
        match &self.listed {
            Some(infos) => Ok(infos[candidates.start as usize..candidates.end as usize].to_vec()),
            _ => Ok(self.locate(&candidates.collect::<Vec<_>>())?.into_iter().flatten().collect()),
        }
    }

    /// The location of each chunk, or `None` for one that was never written.
    pub fn locate(&self, numbers: &[u64]) -> Result<Vec<Option<ChunkInfo>>> {
        match (&self.listed, &self.dataset) {
            (Some(infos), _) => {
                let find =
                    |number| infos.binary_search_by_key(number, |info| info.number).ok().map(|at| infos[at]);
                Ok(numbers.iter().map(find).collect())
            }
            (None, Some(dataset)) => {
                dataset.locate_chunks(&self.grid, numbers, self.limit())?.into_iter().collect()
            }
            _ => Ok(numbers.iter().map(|&number| Some(self.piece(number))).collect()),
        }
    }

    fn piece(&self, number: u64) -> ChunkInfo {
        let extent = self.grid.extent(number);
        let element = self.job.form.element_size as u64;
        let start = geometry::contiguous_start(Region { shape: &self.job.shape, slab: &extent }).unwrap_or(0);
        let offset = self.job.form.offset.unwrap_or(0).saturating_add(start.saturating_mul(element));
        ChunkInfo { number, offset, size: (extent.count() * element) as u32, skipped: 0 }
    }

    /// The bytes of a chunk's elements.
    pub fn chunk_bytes(&self) -> u64 {
        self.job.bytes_of(self.grid.chunk())
    }

    /// The largest stored size that a chunk may claim.
    fn limit(&self) -> u64 {
        most_stored(self.chunk_bytes())
    }

    /// The stored bytes of each chunk.
    pub fn fetch(&self, infos: &[ChunkInfo]) -> Result<Vec<Bytes>> {
        if let Some(info) = infos.iter().find(|info| u64::from(info.size) > self.limit()) {
            return Err(self.about(Error::io(format!("it claims {} stored bytes", info.size)), info));
        }
        let Some(vfd) = self.file.vfd() else {
            let fetch = |info| self.fetch_from_set(info).map_err(|error| self.about(error, info));
            return infos.iter().map(fetch).collect();
        };
        let end = |info: &ChunkInfo| info.offset.saturating_add(info.size.into());
        let mut chunks = Vec::with_capacity(infos.len());
        for run in infos.chunk_by(|a, b| (end(a)..=end(a).saturating_add(GAP)).contains(&b.offset)) {
            let start = run[0].offset;
            let mut bytes = zeroed(end(&run[run.len() - 1]) - start)?;
            vfd.read(start, &mut bytes).map_err(|error| self.about(error, &run[0]))?;
            let bytes = Bytes::from(bytes);
            let range = |info: &ChunkInfo| (info.offset - start) as usize..(end(info) - start) as usize;
            chunks.extend(run.iter().map(|info| bytes.slice(range(info))));
        }
        Ok(chunks)
    }

    fn fetch_from_set(&self, info: &ChunkInfo) -> Result<Bytes> {
        let corner = self.grid.corner(info.number);
        let chunk =
            self.dataset.as_ref().map(|dataset| dataset.read_chunk(&corner, self.limit())).transpose()?;
        chunk.flatten().map(|(_, stored)| stored.into()).ok_or_else(|| Error::io("it has no stored bytes"))
    }

    /// Gives `visit` the position among `places` and the elements of each chunk, in the full shape of one.
    pub fn decode(
        &self,
        infos: &[ChunkInfo],
        scratch: &mut Scratch,
        mut visit: impl FnMut(usize, &[u8], &mut Scratch) -> Result<()>,
    ) -> Result<()> {
        let fetched = if self.pipeline.is_some() { self.fetch(infos)? } else { Vec::new() };
        let mut decoded = Vec::new();
        for (n, info) in infos.iter().enumerate() {
            let stored = fetched.get(n).map(|stored| &stored[..]);
            match stored.filter(|stored| {
                self.job.form.layout.filters().is_empty() && stored.len() as u64 == self.chunk_bytes()
            }) {
                Some(plain) => visit(n, plain, scratch)?,
                None => {
                    if decoded.is_empty() {
                        decoded = zeroed(self.chunk_bytes())?;
                    }
                    self.decode_one(info, stored, &mut decoded, scratch)
                        .map_err(|error| self.about(error, info))?;
                    visit(n, &decoded, scratch)?;
                }
            }
        }
        Ok(())
    }

    fn decode_one(
        &self,
        info: &ChunkInfo,
        stored: Option<&[u8]>,
        out: &mut [u8],
        scratch: &mut Scratch,
    ) -> Result<()> {
        let extent = self.grid.extent(info.number);
        if let (Some(pipeline), Some(stored)) = (&self.pipeline, stored) {
            let Some(chunking) = self.job.form.layout.chunking() else {
                self.job.fill(out);
                out[..stored.len()].copy_from_slice(stored);
                return Ok(());
            };
            let is_plain = chunking.plain_edges && extent.shape()[..] != *self.grid.chunk();
            let skipped = if is_plain { u32::MAX } else { info.skipped };
            match pipeline.decode(stored, skipped, out, Joining::default(), scratch) {
                Err(error) if codec::needs_plugin(&error) => {}
                outcome => return outcome,
            }
        }
        let shape = extent.shape();
        let slab = &Hyperslab::whole(&shape);
        let elements = self.file.read_unconverted(self.job.address, extent, self.chunk_bytes())?;
        self.job.fill(out);
        let (from, to) = (Region { shape: &shape, slab }, Region { shape: self.grid.chunk(), slab });
        geometry::copy(&elements, from, out, to, self.job.form.element_size);
        Ok(())
    }

    fn about(&self, error: Error, info: &ChunkInfo) -> Error {
        match self.dataset {
            Some(_) => error.about(format_args!("the chunk at {:?}", self.grid.corner(info.number))),
            None => error,
        }
    }
}
