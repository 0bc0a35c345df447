//! Copying the values of datasets, each in the way that suits it.
//!
//! | Dataset | Way |
//! |---|---|
//! | keeps its form | its stored bytes are copied |
//! | gets other filters | each chunk is decoded and encoded |
//! | gets other chunks | [`rechunk`] |
//! | has variable-length data or references, or is tiny | libhdf5 reads and writes it, in the worker |

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::job::Job;
use super::rechunk;
use super::stored::Stored;
use super::transfer::{BATCH, MAX_IN_BATCH, Transfer};
use h5fs_base::error::{Error, Result};
use h5fs_base::geometry::Hyperslab;
use h5fs_base::model::PointerKind;
use h5fs_codec::Pipeline;

impl Transfer<'_> {
    /// Copies the datasets in parallel, except those whose tiles may each take the whole budget.
    pub fn copy_all(&self, jobs: &[Job]) -> Result<()> {
        self.listener.begin(jobs.iter().fold(0, |sum: u64, job| sum.saturating_add(job.bytes())));
        let share = self.budget / self.engine.threads.count() as u64;
        let (large, others): (Vec<&Job>, Vec<&Job>) =
            jobs.iter().partition(|job| job.needs_tiles() && job.bytes_of(&job.shape) > share.min(4 * BATCH));
        let copy = |job: &Job| {
            self.listener.reached(&job.path);
            self.copy(job).map_err(|error| error.about(&job.path))
        };
        self.engine.threads.for_each(others.len() as u64, |n| copy(others[n as usize]))?;
        large.into_iter().try_for_each(copy)
    }

    pub fn copy(&self, job: &Job) -> Result<()> {
        if job.is_tiny() {
            return self.copier.values(job.address, vec![Hyperslab::whole(&job.shape)], 0).map(drop);
        }
        let stored = Stored::open(self.original, job)?;
        let is_block = job.form.layout.chunking().is_none() && job.chunks.is_none();
        let is_plain = job.form.content == PointerKind::Plain;
        if job.chunks.is_some() || !is_plain {
            stored.check_filters()?;
        }
        if !is_plain || (is_block && (self.original.vfd().is_none() || job.form.offset.is_none())) {
            self.copy_by_library(job, &stored, |slabs| {
                self.copier.values(job.address, slabs, job.chunk_bytes()).map(drop)
            })
        } else if is_block {
            self.copy_block(job, &stored)
        } else if job.needs_tiles() {
            rechunk::copy(self, job, &stored)
        } else {
            self.copy_chunks(job, &stored)
        }
    }

    /// For chunks that keep their shape.
    fn copy_chunks(&self, job: &Job, stored: &Stored) -> Result<()> {
        let encoder = job.chunks.as_ref().and_then(|chunks| Pipeline::new(&chunks.chunking.filters));
        let found = AtomicU64::new(0);
        self.in_batches(stored.candidates(), stored.chunk_bytes(), |batch, scratch| {
            let infos = stored.among(batch.clone())?;
            let mut chunks = Vec::new();
            match &encoder {
                None => chunks = stored.fetch(&infos)?,
                Some(encoder) => stored.decode(&infos, scratch, |_, elements, scratch| {
                    encoder.encode(elements, scratch).map(|encoded| chunks.push(encoded.into()))
                })?,
            }
            let entries =
                infos.iter().map(|info| (info.number, if encoder.is_some() { 0 } else { info.skipped }));
            self.store(job, &stored.grid, entries, &chunks)?;
            found.fetch_add(infos.len() as u64, Relaxed);
            self.advance(job, batch.end - batch.start, stored.candidates());
            Ok(())
        })?;
        self.check_count(job, found.into_inner())
    }

    /// For contiguous data that stays so.
    fn copy_block(&self, job: &Job, stored: &Stored) -> Result<()> {
        let from = job.form.offset.unwrap_or(0);
        // Without this, damage could have the library fill a whole disk first.
        if from.saturating_add(job.bytes()) > self.original.first_vfd().len() {
            return Err(Error::io("the data lies past the end of the file"));
        }
        let to = self.copier.place_block(job.address)?;
        self.in_batches(stored.candidates(), stored.chunk_bytes(), |batch, _| {
            let infos = stored.among(batch)?;
            for (info, bytes) in infos.iter().zip(stored.fetch(&infos)?) {
                self.draft.write_sparsely(to + (info.offset - from), &bytes)?;
                self.listener.advance(bytes.len() as u64);
            }
            Ok(())
        })
    }

    /// Gives `copy` the written chunks, a batch at a time. The worker takes one call at a time, so more threads
    /// would gain nothing here.
    pub fn copy_by_library(
        &self,
        job: &Job,
        stored: &Stored,
        mut copy: impl FnMut(Vec<Hyperslab>) -> Result<()>,
    ) -> Result<()> {
        let grid = job.grid(&job.new_chunk())?;
        let is_complete = self.is_complete(job, stored)?;
        let (count, mut numbers) = rechunk::reached(stored, &grid);
        let each = (BATCH / job.chunk_bytes().max(1)).clamp(1, MAX_IN_BATCH);
        for start in (0..count).step_by(each as usize) {
            let mut slabs = Vec::new();
            for slab in numbers.by_ref().take(each as usize).map(|number| grid.extent(number)) {
                if is_complete || rechunk::holds_any(stored, &slab)? {
                    slabs.push(slab);
                }
            }
            copy(slabs)?;
            self.advance(job, each.min(count - start), count);
        }
        Ok(())
    }
}
