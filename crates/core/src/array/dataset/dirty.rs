//! Chunks that have been written to and not yet encoded.
//!
//! Writes from any process meet here, so they need no coordination even inside one chunk. A chunk waits
//! until it is complete, memory runs short or a commit is due, so a sequential write encodes each once.

use std::collections::BTreeMap;

use super::chunked::Chunked;
use super::index::Fetched;
use super::{Dataset, repeat};
use crate::array::pipeline::{Emit, Producers};
use crate::array::{Buffer, CacheKey, Owner};
use h5fs_base::cancel;
use h5fs_base::error::{Error, Result};
use h5fs_base::geometry::{self, Hyperslab, Overlap, Region};
use h5fs_base::sync::Mutex;
use h5fs_codec::Joining;

/// Complete chunks are encoded once there is this much for each thread, and at least a chunk.
const WORK_PER_THREAD: u64 = 8 << 20;
/// Small chunks go to the worker together, as one round trip costs more than storing ten.
const BATCH: usize = 256 << 10;
const MAX_IN_BATCH: usize = 512;
/// What a dirty chunk costs beside its bytes, so that tiny chunks cannot outgrow the budget.
const OVERHEAD: u64 = 256;

#[derive(Default)]
pub(super) struct Dirty {
    chunks: BTreeMap<u64, Chunk>,
    pub bytes: u64,
    complete_bytes: u64,
    /// Why a chunk could not be stored. The chunk may hold earlier writes, so the failure goes to
    /// [`Dataset::check_stored`] rather than to the write that caused the flush.
    pub failure: Option<Error>,
}

struct Chunk {
    data: Buffer,
    /// Counts down with each element written. Writing an element twice only makes the chunk get encoded
    /// early.
    unwritten: u64,
}

impl Dirty {
    pub fn get(&self, number: u64) -> Option<&[u8]> {
        self.chunks.get(&number).map(|chunk| &chunk.data[..])
    }

    /// Decodes into the cache each chunk that `slab` covers only in part, so that a damaged one fails before
    /// anything is written.
    pub fn dry_run(&self, dataset: &Dataset, route: &Chunked, owner: Owner, slab: &Hyperslab) -> Result<()> {
        let (engine, touched) = (&dataset.engine, route.grid.touched(slab));
        let kept: Vec<u64> = (0..touched.count())
            .map(|n| touched.get(n))
            .filter(|overlap| !overlap.whole && !self.chunks.contains_key(&overlap.number))
            .map(|overlap| overlap.number)
            .collect();
        engine.threads.for_each(kept.len() as u64, |n| {
            let number = kept[n as usize];
            let decode = || {
                let mut data = engine.cache.buffer(route.chunk_bytes)?;
                load(dataset, route, number, &mut data).map(|()| data)
            };
            engine.cache.get_or_load(CacheKey(owner, number, 0), decode).map(drop)
        })
    }

    pub fn write(
        &mut self,
        dataset: &Dataset,
        route: &Chunked,
        owner: Owner,
        slab: &Hyperslab,
        data: &[u8],
    ) -> Result<()> {
        let (engine, touched, packed) = (&dataset.engine, route.grid.touched(slab), slab.shape());
        let weight = route.chunk_bytes as u64 + OVERHEAD;
        let most = engine.cache.budget() / 4 * 3;
        let round = (WORK_PER_THREAD.max(weight) * engine.threads.count() as u64).min(most / 2).max(weight);
        for first in (0..touched.count()).step_by((round / weight) as usize) {
            let overlaps: Vec<Overlap> =
                (first..touched.count().min(first + round / weight)).map(|n| touched.get(n)).collect();
            if self.bytes > most.max(weight)
                && overlaps.iter().any(|overlap| !self.chunks.contains_key(&overlap.number))
            {
                self.flush_all(dataset, route)?;
            }
            let clean: Vec<&Overlap> =
                overlaps.iter().filter(|overlap| !self.chunks.contains_key(&overlap.number)).collect();
            let opened =
                engine.threads.map(clean.len() as u64, |n| open(dataset, route, owner, clean[n as usize]))?;
            self.bytes += weight * opened.len() as u64;
            self.chunks.extend(clean.iter().map(|overlap| overlap.number).zip(opened));
            for overlap in &overlaps {
                let Some(chunk) = self.chunks.get_mut(&overlap.number) else { continue };
                let to = Region { shape: route.grid.chunk(), slab: &overlap.in_chunk };
                let from = Region { shape: &packed, slab: &overlap.in_slab };
                geometry::copy(data, from, &mut chunk.data, to, route.fill.len());
                let before = chunk.unwritten;
                chunk.unwritten = before.saturating_sub(overlap.in_chunk.count());
                self.complete_bytes += if before > 0 && chunk.unwritten == 0 { weight } else { 0 };
            }
            if self.complete_bytes >= round {
                self.flush(dataset, route, |chunk| chunk.unwritten == 0)?;
            }
        }
        Ok(())
    }

    pub fn flush_all(&mut self, dataset: &Dataset, route: &Chunked) -> Result<()> {
        self.flush(dataset, route, |_| true)
    }

    /// Encodes and stores the chunks that are `due`. One that fails is dropped, so the file keeps its old
    /// values.
    fn flush(&mut self, dataset: &Dataset, route: &Chunked, due: impl Fn(&Chunk) -> bool) -> Result<()> {
        let (leaving, staying): (Vec<_>, Vec<_>) =
            std::mem::take(&mut self.chunks).into_iter().partition(|(_, chunk)| due(chunk));
        self.bytes = staying.len() as u64 * (route.chunk_bytes as u64 + OVERHEAD);
        (self.chunks, self.complete_bytes) = (staying.into_iter().collect(), 0);
        let per_batch = (BATCH / route.chunk_bytes.max(1)).clamp(1, MAX_IN_BATCH);
        let batches = leaving.len().div_ceil(per_batch) as u64;
        let leaving = Mutex::new(leaving.into_iter());
        let failure = Mutex::new(&mut self.failure);
        let note = |outcome: Result<()>| {
            if let Err(error) = outcome {
                failure.lock().get_or_insert(error.about("a written chunk could not be stored"));
            }
        };
        let encode = |_, emit: Emit<_>| {
            let batch =
                leaving.lock().by_ref().take(per_batch).map(|(number, chunk)| (number, chunk.data)).collect();
            let mut encoded = Vec::new();
            note(route.encode(dataset, batch, &mut encoded));
            emit(encoded)
        };
        // This thread waits for libhdf5, so that the others go on encoding.
        let write = |encoded: Vec<_>| {
            note(dataset.handle.write_chunks(&encoded));
            Ok(())
        };
        let threads = dataset.engine.threads.count();
        let producers = Producers { producers: if batches > 1 { threads } else { 0 }, capacity: threads };
        // A read of a virtual dataset flushes its sources, and reads can be cancelled. That would lose
        // these chunks, which exist nowhere else.
        cancel::shield(|| producers.run(batches, encode, write))
    }
}

/// Makes a dirty chunk. It starts with the present values, unless `overlap` is about to replace them all.
fn open(dataset: &Dataset, route: &Chunked, owner: Owner, overlap: &Overlap) -> Result<Chunk> {
    let (engine, key) = (&dataset.engine, CacheKey(owner, overlap.number, 0));
    let mut data = engine.cache.buffer(route.chunk_bytes)?;
    if let Some(cached) = engine.cache.get(key) {
        data.copy_from_slice(&cached);
        engine.cache.remove(key);
    } else if !overlap.whole {
        load(dataset, route, overlap.number, &mut data)?;
    } else if overlap.in_chunk.count() as usize * route.fill.len() < route.chunk_bytes {
        // The part past the array's edge needs the fill value, as it shows when the array grows.
        repeat(&route.fill, &mut data);
    }
    // Count the rows past the array's end too, so that the last chunk stays dirty while a program appends.
    let mut extent = route.grid.extent(overlap.number);
    if let Some(rows) = extent.0.first_mut() {
        rows.count = route.grid.chunk()[0];
    }
    Ok(Chunk { data, unwritten: extent.count() })
}

fn load(dataset: &Dataset, route: &Chunked, number: u64, out: &mut [u8]) -> Result<()> {
    dataset.engine.with_scratch(|scratch| {
        let mut fetched = Fetched::new(&mut scratch.stored);
        route.load(dataset, number, out, Joining::default(), &mut fetched, &mut scratch.decoder)
    })
}
