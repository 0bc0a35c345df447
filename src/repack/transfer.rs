//! Copying the values of datasets, on all cores and in bounded memory.
//!
//! | Dataset | Way |
//! |---|---|
//! | keeps its form | its stored bytes are copied |
//! | gets other filters | each chunk is decoded and encoded |
//! | gets other chunks | [`rechunk`](super::rechunk) |
//! | has variable-length data or references, or is tiny | libhdf5 reads and writes it, in the worker |

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use parking_lot::{Condvar, Mutex};

use super::draft::Draft;
use super::stored::Stored;
use super::{Listener, Request, rechunk, tiles};
use crate::array::Engine;
use crate::catalog::{Copier, File};
use crate::codec::{Pipeline, Scratch};
use crate::error::{Error, Result};
use crate::geometry::{Axes, Grid, Hyperslab, element_count};
use crate::model::{Address, ChunkRoom, Content, LARGEST_CHUNK, NewChunks, StoredForm};

/// The bytes of elements that a thread takes on at once. Each such *batch* costs a round trip to the worker.
const BATCH: u64 = 1 << 20;
const MOST_IN_BATCH: u64 = 512;
/// How many copies of a batch are in memory: stored, decoded, between two filters, and encoded.
const COPIES: u64 = 4;
/// A dataset without chunks of up to this many bytes is copied by the worker alone.
const TRIFLE: u64 = 64 << 10;
/// Larger working memory of filters goes back to the system after each batch.
const LARGEST_KEPT_SCRATCH: usize = 8 << 20;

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
            ..=LARGEST_CHUNK => Ok(job),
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

    /// Whether it is too small to be worth more than one call.
    pub fn is_trifle(&self) -> bool {
        self.form.layout.chunking().is_none() && self.chunks.is_none() && self.bytes() <= TRIFLE
    }

    fn needs_tiles(&self) -> bool {
        self.form.content == Content::Plain
            && self
                .chunks
                .as_ref()
                .is_some_and(|chunks| chunks.fits_filters || self.old_chunk() != self.new_chunk())
    }

    /// Sets elements to what unwritten ones read as.
    pub fn fill(&self, elements: &mut [u8]) {
        match &self.form.fill[..] {
            [] => elements.fill(0),
            fill => elements.chunks_exact_mut(fill.len()).for_each(|element| element.copy_from_slice(fill)),
        }
    }
}

pub struct Transfer<'a> {
    pub original: &'a Arc<File>,
    pub copier: &'a Copier,
    pub draft: &'a Draft,
    pub engine: &'a Engine,
    pub listener: &'a dyn Listener,
    /// The bytes for all batches together. A tile may take as many again.
    pub budget: u64,
    taken: Mutex<u64>,
    freed: Condvar,
    scratch: Mutex<Vec<Scratch>>,
    /// Whether the copy will replace the original.
    pub in_place: bool,
}

/// A batch's share of the budget.
struct Share<'a>(&'a Transfer<'a>, u64);

impl Drop for Share<'_> {
    fn drop(&mut self) {
        *self.0.taken.lock() -= self.1;
        self.0.freed.notify_all();
    }
}

impl<'a> Transfer<'a> {
    pub fn new(
        original: &'a Arc<File>,
        copier: &'a Copier,
        draft: &'a Draft,
        engine: &'a Engine,
        request: &Request,
        listener: &'a dyn Listener,
    ) -> Self {
        Self {
            original,
            copier,
            draft,
            engine,
            listener,
            budget: request.cache / 2,
            taken: Mutex::default(),
            freed: Condvar::new(),
            scratch: Mutex::default(),
            in_place: request.is_in_place(),
        }
    }

    /// Copies the datasets in parallel, except those whose tiles may each take the whole budget.
    pub fn copy_all(&self, jobs: &[Job]) -> Result<()> {
        self.listener.begin(jobs.iter().fold(0, |sum: u64, job| sum.saturating_add(job.bytes())));
        let share = self.budget / self.engine.workers.threads() as u64;
        let (large, others): (Vec<&Job>, Vec<&Job>) =
            jobs.iter().partition(|job| job.needs_tiles() && job.bytes_of(&job.shape) > share.min(4 * BATCH));
        let copy = |job: &Job| {
            self.listener.reached(&job.path);
            self.copy(job).map_err(|error| error.about(&job.path))
        };
        self.engine.workers.for_each(others.len() as u64, |n| copy(others[n as usize]))?;
        large.into_iter().try_for_each(copy)
    }

    pub fn copy(&self, job: &Job) -> Result<()> {
        if job.is_trifle() {
            return self.copier.values(job.address, vec![Hyperslab::whole(&job.shape)], 0).map(drop);
        }
        let stored = Stored::open(self.original, job)?;
        let is_block = job.form.layout.chunking().is_none() && job.chunks.is_none();
        let is_plain = job.form.content == Content::Plain;
        if job.chunks.is_some() || !is_plain {
            stored.check_filters()?;
        }
        if !is_plain || (is_block && (self.original.disk().is_none() || job.form.offset.is_none())) {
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

    /// Shares out `count` chunks of so many bytes each among the threads.
    pub fn in_batches(
        &self,
        count: u64,
        chunk_bytes: u64,
        work: impl Fn(Range<u64>, &mut Scratch) -> Result<()> + Sync,
    ) -> Result<()> {
        let each = (BATCH / chunk_bytes.max(1)).clamp(1, MOST_IN_BATCH);
        self.engine.workers.for_each(count.div_ceil(each), |batch| {
            let _share = self.take(each * chunk_bytes * COPIES);
            let mut scratch = self.scratch.lock().pop().unwrap_or_default();
            work(batch * each..count.min((batch + 1) * each), &mut scratch)?;
            if scratch.capacity() <= LARGEST_KEPT_SCRATCH {
                self.scratch.lock().push(scratch);
            }
            Ok(())
        })
    }

    /// Waits for room in the budget. What exceeds all of it gets to run alone.
    fn take(&self, bytes: u64) -> Share<'_> {
        let mut taken = self.taken.lock();
        self.freed.wait_while(&mut taken, |taken| *taken > 0 && *taken + bytes > self.budget);
        *taken += bytes;
        Share(self, bytes)
    }

    /// Reports that `steps` of `total` equal steps of a job are done.
    pub fn advance(&self, job: &Job, steps: u64, total: u64) {
        self.listener.advance((job.bytes() as f64 * steps as f64 / total as f64) as u64);
    }

    /// For chunks that keep their shape.
    fn copy_chunks(&self, job: &Job, stored: &Stored) -> Result<()> {
        let encoder = job.chunks.as_ref().and_then(|chunks| Pipeline::new(&chunks.chunking.filters));
        let found = AtomicU64::new(0);
        self.in_batches(stored.candidates(), stored.chunk_bytes(), |batch, scratch| {
            let places = stored.among(batch.clone())?;
            let mut chunks = Vec::new();
            match &encoder {
                None => chunks = stored.fetch(&places)?,
                Some(encoder) => stored.decode(&places, scratch, |_, elements, scratch| {
                    encoder.encode(elements, scratch).map(|encoded| chunks.push(encoded.into()))
                })?,
            }
            let entries =
                places.iter().map(|place| (place.number, if encoder.is_some() { 0 } else { place.skipped }));
            self.store(job, &stored.grid, entries, &chunks)?;
            found.fetch_add(places.len() as u64, Relaxed);
            self.advance(job, batch.end - batch.start, stored.candidates());
            Ok(())
        })?;
        self.check_count(job, found.into_inner())
    }

    /// Whether every chunk has been written.
    pub fn is_complete(&self, job: &Job, stored: &Stored) -> Result<bool> {
        let found = stored.count_written()?;
        self.check_count(job, found).map(|()| found == stored.grid.count())
    }

    /// Checks that as many chunks were `found` as the index counts. A missing one might yet be rescued, so
    /// the original must not be replaced then.
    fn check_count(&self, job: &Job, found: u64) -> Result<()> {
        if job.form.layout.chunking().is_none() || found == job.form.written {
            return Ok(());
        }
        let fault = format!("its index is damaged: it has {} chunks, but leads to {found}", job.form.written);
        if self.in_place {
            return Err(Error::io(format!("{fault}; give OUT to copy those")));
        }
        self.listener.warn(&format!("{}: {fault}, and only those are copied", job.path));
        Ok(())
    }

    /// Adds encoded chunks to the copy. `entries` has each one's number and the filters that it skips.
    pub fn store(
        &self,
        job: &Job,
        grid: &Grid,
        entries: impl Iterator<Item = (u64, u32)>,
        chunks: &[Bytes],
    ) -> Result<()> {
        if chunks.is_empty() {
            return Ok(());
        }
        let room = |((number, skipped), bytes): (_, &Bytes)| ChunkRoom {
            corner: grid.corner(number),
            len: bytes.len(),
            skipped,
        };
        let offsets = self.copier.place_chunks(
            job.address,
            entries.zip(chunks).map(room).collect(),
            job.chunk_bytes(),
        )?;
        let placed: Vec<(u64, &[u8])> =
            offsets.into_iter().zip(chunks.iter().map(|bytes| &bytes[..])).collect();
        placed.chunk_by(|a, b| a.0 + a.1.len() as u64 == b.0).try_for_each(|run| match run {
            [(offset, bytes)] => self.draft.write(*offset, bytes),
            _ => self.draft.write(run[0].0, &run.iter().map(|chunk| chunk.1).collect::<Vec<_>>().concat()),
        })
    }

    /// For contiguous data that stays so.
    fn copy_block(&self, job: &Job, stored: &Stored) -> Result<()> {
        let from = job.form.offset.unwrap_or(0);
        // Without this, damage could have the library fill a whole disk first.
        if from.saturating_add(job.bytes()) > self.original.first_disk().len() {
            return Err(Error::io("the data lies past the end of the file"));
        }
        let to = self.copier.place_block(job.address)?;
        self.in_batches(stored.candidates(), stored.chunk_bytes(), |batch, _| {
            let places = stored.among(batch)?;
            for (place, bytes) in places.iter().zip(stored.fetch(&places)?) {
                self.draft.write_sparsely(to + (place.offset - from), &bytes)?;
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
        let grid =
            Grid::new(&job.shape, &job.new_chunk()).ok_or_else(|| Error::io("its chunks make no sense"))?;
        let is_complete = self.is_complete(job, stored)?;
        let numbers = rechunk::Reached::new(stored, &grid);
        let each = (BATCH / job.chunk_bytes().max(1)).clamp(1, MOST_IN_BATCH);
        for start in (0..numbers.count()).step_by(each as usize) {
            let batch = start..numbers.count().min(start + each);
            let mut slabs = Vec::new();
            for slab in batch.clone().map(|n| grid.extent(numbers.get(n))) {
                if is_complete || rechunk::holds_any(stored, &slab)? {
                    slabs.push(slab);
                }
            }
            copy(slabs)?;
            self.advance(job, batch.end - start, numbers.count());
        }
        Ok(())
    }

    pub fn copy_user_block(&self) -> Result<()> {
        let disk = self.original.first_disk();
        let len = disk.superblock().map_or(0, |superblock| superblock.offset);
        let mut piece = vec![0; len.min(BATCH) as usize];
        // The user block's length is a power of two, so all pieces are whole.
        (0..len).step_by(BATCH as usize).try_for_each(|offset| {
            disk.read(offset, &mut piece).and_then(|()| self.draft.write_sparsely(offset, &piece))
        })
    }
}
