//! Reading chunked data: each chunk comes from the dirty ones, the cache or the file, on all cores.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::ahead::{Announcer, ReadAhead};
use super::index::{ChunkIndex, Fetched};
use super::route::NEEDS_CONVERSION;
use super::shared_output::{OutputShare, SharedOutput};
use super::{Dataset, State, repeat};
use crate::array::engine::{ChunkDecoder, ChunkScratch};
use crate::array::{Buffer, CacheKey, Keep, copy_from_slab, copy_to_slab};
use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_base::geometry::{
    self, Axes, CopyTarget, Grid, Hyperslab, Overlap, Region, Touched, contiguous_start, element_count,
    for_each_run, run_length,
};
use h5fs_base::memory::streaming::{LINE, StreamingCopy};
use h5fs_base::memory::zeroed;
use h5fs_base::model::Chunking;
use h5fs_codec::{self as codec, Joining, Pipeline};
use h5fs_store::source::fetch::Fetcher;

/// A thread takes chunks of about this many decoded bytes at a time: enough to outweigh the cost of handing
/// them out.
const BATCH: u64 = 256 << 10;
/// The smallest output that is worth streaming stores.
const STREAMED_OUTPUT: u64 = 2 << 20;
/// The fewest bytes from one chunk that are streamed. For less, the fence that ends a stream costs more than
/// is saved.
const STREAMED_PART: usize = 32 << 10;

pub(super) struct Chunked {
    pub grid: Grid,
    pub chunk_bytes: usize,
    pub fill: Vec<u8>,
    /// The error says why a filter or the datatype needs libhdf5, which then reads one chunk at a time.
    pub pipeline: std::result::Result<Pipeline, &'static str>,
    plain_edges: bool,
    index: ChunkIndex,
    /// No chunk from this number on has been cached, so a scan need not contend for the cache's lock.
    kept_below: AtomicU64,
    read_ahead: ReadAhead,
}

/// Reads a dataset, whose state is locked, by its chunked route.
#[derive(Clone, Copy)]
pub(super) struct ChunkReader<'a>(pub &'a Dataset, pub &'a State, pub &'a Chunked);

/// One thread's share of a read.
struct Batch<'a> {
    reader: ChunkReader<'a>,
    out: &'a SharedOutput<'a>,
    packed: &'a [u64],
    fetched: Fetched<'a>,
    decoded: &'a mut Vec<u8>,
    decoder: &'a mut ChunkDecoder,
}

impl Chunked {
    /// `None` if the chunks cannot be numbered, or the fill value cannot be read.
    pub fn new(dataset: &Dataset, state: &State, chunking: &Chunking) -> Option<Self> {
        let pipeline = match dataset.handle.conversion().map(|_| Pipeline::new(&chunking.filters)) {
            None => Err(NEEDS_CONVERSION),
            Some(None) => Err("h5fs lacks one of its filters"),
            Some(Some(it)) if state.written && !it.can_encode() => Err("h5fs cannot encode with its filters"),
            Some(Some(pipeline)) => Ok(pipeline),
        };
        Self::with(dataset, state, chunking, pipeline, dataset.handle.fill_value().ok()?.bytes)
    }

    /// Each element is as long as `fill`. `None` if the chunks cannot be numbered.
    pub fn with(
        dataset: &Dataset,
        state: &State,
        chunking: &Chunking,
        pipeline: std::result::Result<Pipeline, &'static str>,
        fill: Vec<u8>,
    ) -> Option<Self> {
        let chunk_bytes = element_count(&chunking.shape) * fill.len() as u64;
        Some(Self {
            grid: Grid::new(&state.space.as_ref()?.shape, &chunking.shape)?,
            chunk_bytes: chunk_bytes as usize,
            fill,
            pipeline,
            plain_edges: chunking.plain_edges,
            index: ChunkIndex::new(chunk_bytes, !state.written && dataset.file().vfd().is_some()),
            kept_below: 0.into(),
            read_ahead: ReadAhead::default(),
        })
    }

    /// Fills `out` with a chunk's decoded elements. `joining` says whether it may use streaming stores, and which bytes
    /// at either end the caller does not need.
    pub fn load(
        &self,
        dataset: &Dataset,
        number: u64,
        out: &mut [u8],
        joining: Joining,
        fetched: &mut Fetched,
        scratch: &mut ChunkDecoder,
    ) -> Result<()> {
        let handle = &dataset.handle;
        let mut load = || {
            match &self.pipeline {
                Ok(pipeline) => {
                    let Some((stored, skipped)) = self.index.fetch(handle, &self.grid, number, fetched)?
                    else {
                        repeat(&self.fill, out);
                        return Ok(());
                    };
                    let skipped = if self.is_plain(number) { u32::MAX } else { skipped };
                    let conversion = handle.conversion().filter(|conversion| !conversion.changes_nothing());
                    let width = conversion.and_then(|conversion| conversion.as_reversal());
                    let reversed = width.is_some_and(|width| pipeline.can_reverse(skipped, width));
                    let streamed = joining.streamed && (reversed || conversion.is_none());
                    let how = Joining { reversed, streamed, ..joining };
                    match pipeline.decode(stored, skipped, out, how, &mut scratch.codec) {
                        // A dataset without a conversion is one of strings. `Strings` falls back to libhdf5
                        // by itself.
                        Err(error) if codec::needs_plugin(&error) && handle.conversion().is_some() => {
                            self.load_by_library(dataset, number, out)?
                        }
                        Err(error) => return Err(error),
                        Ok(()) => conversion.filter(|_| !reversed).map_or((), |it| it.after_reading(out)),
                    }
                }
                Err(_) => self.load_by_library(dataset, number, out)?,
            }
            scratch.chunks += 1;
            Ok(())
        };
        load().map_err(|error: Error| error.about(format_args!("chunk at {:?}", self.grid.corner(number))))
    }

    /// How many of a chunk's bytes lie before and after the planes that `part` selects from.
    fn margins(&self, part: &Hyperslab) -> (usize, usize) {
        let (Some(span), Some(&planes)) = (part.0.first(), self.grid.chunk().first()) else { return (0, 0) };
        let plane = self.chunk_bytes / planes as usize;
        (span.start as usize * plane, (planes - 1 - span.at(span.count - 1)) as usize * plane)
    }

    fn is_plain(&self, number: u64) -> bool {
        self.plain_edges && *self.grid.extent(number).shape() != *self.grid.chunk()
    }

    fn load_by_library(&self, dataset: &Dataset, number: u64, out: &mut [u8]) -> Result<()> {
        let extent = self.grid.extent(number);
        let (shape, size) = (extent.shape(), self.fill.len());
        if *shape == *self.grid.chunk() {
            return dataset.handle.read(&extent, out);
        }
        let mut inside = zeroed(extent.count() * size as u64)?;
        dataset.handle.read(&extent, &mut inside)?;
        repeat(&self.fill, out);
        copy_to_slab(&inside, out, self.grid.chunk(), &Hyperslab::whole(&shape), size);
        Ok(())
    }

    /// The reverse of [`load`](Self::load). Chunks that h5fs can encode are added to `encoded` for the caller
    /// to write, and the others go to libhdf5 at once. All are tried, and the first failure is returned.
    pub fn encode(
        &self,
        dataset: &Dataset,
        chunks: Vec<(u64, Buffer)>,
        encoded: &mut Vec<(Axes<u64>, Vec<u8>)>,
    ) -> Result<()> {
        let handle = &dataset.handle;
        let mut outcome = Ok(());
        for (number, mut chunk) in chunks {
            let stored = match (&self.pipeline, handle.conversion(), self.is_plain(number)) {
                (Ok(pipeline), Some(conversion), false) => {
                    conversion.before_writing(&mut chunk);
                    dataset
                        .engine
                        .encode(pipeline, &chunk)
                        .map(|stored| encoded.push((self.grid.corner(number), stored)))
                }
                _ => self.store_by_library(dataset, number, &chunk),
            };
            outcome = outcome.and(stored);
        }
        outcome
    }

    fn store_by_library(&self, dataset: &Dataset, number: u64, chunk: &[u8]) -> Result<()> {
        let extent = self.grid.extent(number);
        let (shape, size) = (extent.shape(), self.fill.len());
        let mut inside = zeroed(extent.count() * size as u64)?;
        copy_from_slab(chunk, self.grid.chunk(), &Hyperslab::whole(&shape), &mut inside, size);
        dataset.handle.write_bytes(&extent, &inside)
    }

    /// Tries the filters on a chunk of zeros. Real chunks are encoded after `write` has returned, too late to
    /// fail it.
    pub fn check_encoder(&self, dataset: &Dataset) -> Result<()> {
        let encoder = self.pipeline.as_ref().ok().filter(|pipeline| pipeline.can_encode());
        let Some(pipeline) = encoder else { return Ok(()) };
        let trial = dataset.engine.encode(pipeline, &zeroed(self.chunk_bytes as u64)?).map(drop);
        trial.map_err(|error| error.with_kind(ErrorKind::Refused).about("its filters cannot encode"))
    }
}

impl ChunkReader<'_> {
    pub fn read(self, slab: &Hyperslab, out: &mut [u8], keep: Keep) -> Result<()> {
        let Self(dataset, _, route) = self;
        let (engine, touched, packed) = (&dataset.engine, route.grid.touched(slab), slab.shape());
        let (count, chunk_bytes) = (touched.count(), route.chunk_bytes as u64);
        route.index.prepare(&dataset.handle, &route.grid, count)?;
        // A read that is larger than the cache keeps only its first chunks. Otherwise the last would evict
        // the first, and a repeat of the read would find none.
        let room = (engine.cache.budget() / 4 * 3 / chunk_bytes).max(1);
        let (out, per_batch) = (SharedOutput::new(out), (BATCH / chunk_bytes).max(1));
        let locate = |positions: Range<u64>| self.ranges_of(positions.map(|n| touched.get(n).number));
        let announcer = dataset.file().vfd().and_then(|vfd| vfd.fetcher()).map(|fetcher| {
            let announcer = Announcer::new(fetcher, 0..count, &locate);
            self.read_ahead(fetcher, &touched, announcer.reach(0, fetcher.max_ahead()));
            announcer
        });
        engine.threads.for_each(count.div_ceil(per_batch), |nth| {
            if let Some(announcer) = &announcer {
                announcer.reach(nth * per_batch, engine.fetched.max_ahead());
            }
            engine.with_scratch(|ChunkScratch { stored, decoded, decoder }| {
                let fetched = Fetched::new(stored);
                let mut batch = Batch { reader: self, out: &out, packed: &packed, fetched, decoded, decoder };
                let end = count.min((nth + 1) * per_batch);
                (nth * per_batch..end).try_for_each(|n| {
                    let overlap = touched.get(n);
                    let is_wanted = keep == Keep::All || (keep == Keep::Unfinished && !overlap.whole);
                    batch.fetched.upcoming = Some((&touched, n + 1..end));
                    batch.deliver(&overlap, is_wanted && n < room)
                })
            })
        })
    }

    /// As [`Array::expect`](crate::array::Array::expect).
    pub fn expect(self, fetcher: &Fetcher, slab: &Hyperslab, room: &mut u64) {
        let Self(dataset, _, route) = self;
        route.read_ahead.note_announced();
        let touched = route.grid.touched(slab);
        if route.index.prepare(&dataset.handle, &route.grid, touched.count()).is_ok() {
            let locate = |positions: Range<u64>| self.ranges_of(positions.map(|n| touched.get(n).number));
            *room = room.saturating_sub(Announcer::new(fetcher, 0..touched.count(), &locate).reach(0, *room));
        }
    }

    /// Prefetches the chunks that follow `touched`, if this read continues an earlier one. `bytes` is the
    /// stored size of `touched`.
    fn read_ahead(self, fetcher: &Fetcher, touched: &Touched, bytes: u64) {
        let (Self(.., route), Some(last)) = (self, touched.count().checked_sub(1)) else { return };
        let numbers = touched.get(0).number..touched.get(last).number + 1;
        if numbers.end - numbers.start == touched.count() {
            let due = route.read_ahead.after(fetcher, numbers, bytes);
            let locate = |numbers: Range<u64>| self.ranges_of(numbers);
            Announcer::new(fetcher, due.start..due.end.min(route.grid.count()), &locate)
                .reach(due.start, fetcher.max_ahead());
        }
    }

    /// Where each of these chunks is stored, unless the cache has it decoded.
    fn ranges_of(self, numbers: impl Iterator<Item = u64>) -> Vec<Option<Range<u64>>> {
        let numbers: Vec<u64> = numbers.collect();
        let Self(dataset, _, route) = self;
        let ranges = route.index.ranges(&dataset.handle, &route.grid, &numbers).into_iter();
        ranges.zip(numbers).map(|(range, number)| range.filter(|_| !self.is_cached(number))).collect()
    }

    fn is_cached(self, number: u64) -> bool {
        let Self(dataset, state, route) = self;
        number < route.kept_below.load(Relaxed)
            && dataset.engine.cache.expects(CacheKey(state.owner, number, 0))
    }
}

impl Batch<'_> {
    fn deliver(&mut self, overlap: &Overlap, keep: bool) -> Result<()> {
        let ChunkReader(dataset, state, route) = self.reader;
        let (cache, key, size) =
            (&dataset.engine.cache, CacheKey(state.owner, overlap.number, 0), route.fill.len());
        let from = Region { shape: route.grid.chunk(), slab: &overlap.in_chunk };
        let to = Region { shape: self.packed, slab: &overlap.in_slab };
        // SAFETY: every element of the output is in one chunk's overlap, and every chunk is in one batch.
        let mut output = unsafe { self.out.share() };
        let bytes = |elements: u64| elements as usize * size;
        let count = overlap.in_slab.count();
        let streams =
            element_count(self.packed) * size as u64 >= STREAMED_OUTPUT && bytes(count) >= STREAMED_PART;
        let scatter = |chunk: &[u8], mut output: OutputShare| {
            if !streams || bytes(run_length(from, to)) < LINE {
                return geometry::copy_to(chunk, from, output, to, size);
            }
            let mut stream = StreamingCopy::default();
            for_each_run(from, to, |from, to, count| {
                stream.copy(&chunk[bytes(from)..][..bytes(count)], output.run(bytes(to), bytes(count)));
            });
        };
        let mut load = |into: &mut [u8], joining| {
            route.load(dataset, overlap.number, into, joining, &mut self.fetched, self.decoder)
        };
        if let Some(chunk) = state.dirty.get(overlap.number) {
            scatter(chunk, output);
        } else if route.index.lacks(overlap.number) {
            for_each_run(to, to, |_, to, count| repeat(&route.fill, output.run(bytes(to), bytes(count))));
        } else if keep || self.reader.is_cached(overlap.number) {
            route.kept_below.fetch_max(overlap.number + 1, Relaxed);
            let chunk = cache.get_or_load(key, || {
                let mut buffer = cache.buffer(route.chunk_bytes)?;
                load(&mut buffer, Joining::default()).map(|()| buffer)
            })?;
            scatter(&chunk, output);
            // A read within one chunk keeps it even over budget, as the next small read likely wants it too.
            if count < element_count(self.packed) {
                cache.keep_only_if_room(key);
            }
        } else if let Some(first) = contiguous_start(to).filter(|_| bytes(count) == route.chunk_bytes) {
            let joining = Joining { streamed: streams, ..Joining::default() };
            load(output.run(bytes(first), bytes(count)), joining)?;
        } else {
            if self.decoded.len() < route.chunk_bytes {
                *self.decoded = zeroed(route.chunk_bytes as u64)?;
            }
            let joining = Joining { margins: route.margins(&overlap.in_chunk), ..Joining::default() };
            load(&mut self.decoded[..route.chunk_bytes], joining)?;
            scatter(&self.decoded[..route.chunk_bytes], output);
        }
        Ok(())
    }
}
