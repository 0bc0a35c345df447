//! What the threads that copy values share: batches within a budget of memory, and storing chunks in the copy.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::RepackListener;
use super::draft::Draft;
use super::job::Job;
use super::stored::Stored;
use crate::array::Engine;
use crate::catalog::{CatalogFile, Copier};
use h5fs_base::error::{Error, Result};
use h5fs_base::geometry::Grid;
use h5fs_base::model::ChunkToPlace;
use h5fs_base::sync::{Condvar, Mutex};
use h5fs_codec::Scratch;

/// The bytes of elements that a thread takes on at once. Each such *batch* costs a round trip to the worker.
pub const BATCH: u64 = 1 << 20;
pub const MAX_IN_BATCH: u64 = 512;
/// How many copies of a batch are in memory: stored, decoded, between two filters, and encoded.
const COPIES: u64 = 4;
/// Larger working memory of filters goes back to the system after each batch.
const MAX_KEPT_SCRATCH: usize = 8 << 20;

pub struct Transfer<'a> {
    pub original: &'a Arc<CatalogFile>,
    pub copier: &'a Copier,
    pub draft: &'a Draft,
    pub engine: &'a Engine,
    pub listener: &'a dyn RepackListener,
    /// The bytes for all batches together. A tile may take as many again.
    pub budget: u64,
    pub pool: BatchMemory,
}

/// How much of the budget is taken, and the filters' working memory that is kept for reuse.
#[derive(Default)]
pub struct BatchMemory {
    taken: Mutex<u64>,
    freed: Condvar,
    scratch: Mutex<Vec<Scratch>>,
}

/// A batch's share of the budget.
struct Share<'a>(&'a BatchMemory, u64);

impl Drop for Share<'_> {
    fn drop(&mut self) {
        *self.0.taken.lock() -= self.1;
        self.0.freed.notify_all();
    }
}

impl Transfer<'_> {
    /// Distributes `count` chunks, in batches, among the threads.
    pub fn in_batches(
        &self,
        count: u64,
        chunk_bytes: u64,
        work: impl Fn(Range<u64>, &mut Scratch) -> Result<()> + Sync,
    ) -> Result<()> {
        let each = (BATCH / chunk_bytes.max(1)).clamp(1, MAX_IN_BATCH);
        self.engine.threads.for_each(count.div_ceil(each), |batch| {
            let _share = self.take(each * chunk_bytes * COPIES);
            let mut scratch = self.pool.scratch.lock().pop().unwrap_or_default();
            work(batch * each..count.min((batch + 1) * each), &mut scratch)?;
            if scratch.capacity() <= MAX_KEPT_SCRATCH {
                self.pool.scratch.lock().push(scratch);
            }
            Ok(())
        })
    }

    /// Waits for room in the budget. A batch that exceeds the whole budget runs alone.
    fn take(&self, bytes: u64) -> Share<'_> {
        let mut taken = self.pool.taken.lock();
        self.pool.freed.wait_while(&mut taken, |taken| *taken > 0 && *taken + bytes > self.budget);
        *taken += bytes;
        Share(&self.pool, bytes)
    }

    /// Reports that `steps` of `total` equal steps of a job are done.
    pub fn advance(&self, job: &Job, steps: u64, total: u64) {
        self.listener.advance((job.bytes() as f64 * steps as f64 / total as f64) as u64);
    }

    /// Whether every chunk has been written.
    pub fn is_complete(&self, job: &Job, stored: &Stored) -> Result<bool> {
        let found = stored.count_written()?;
        self.check_count(job, found).map(|()| found == stored.grid.count())
    }

    /// Checks that as many chunks were `found` as the index counts. The copy would have fill values for the others.
    pub fn check_count(&self, job: &Job, found: u64) -> Result<()> {
        if job.form.layout.chunking().is_none() || found == job.form.written {
            return Ok(());
        }
        Err(Error::io(format!(
            "its index is damaged: it has {} chunks, but leads to {found}",
            job.form.written
        )))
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
        let room = |((number, skipped), bytes): (_, &Bytes)| ChunkToPlace {
            corner: grid.corner(number),
            len: bytes.len(),
            skipped,
        };
        let to_place = entries.zip(chunks).map(room).collect();
        let offsets = self.copier.place_chunks(job.address, to_place, job.chunk_bytes())?;
        let placed: Vec<(u64, &[u8])> =
            offsets.into_iter().zip(chunks.iter().map(|bytes| &bytes[..])).collect();
        placed.chunk_by(|a, b| a.0 + a.1.len() as u64 == b.0).try_for_each(|run| match run {
            [(offset, bytes)] => self.draft.write(*offset, bytes),
            _ => self.draft.write(run[0].0, &run.iter().map(|chunk| chunk.1).collect::<Vec<_>>().concat()),
        })
    }
}
