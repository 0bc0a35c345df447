//! Reading a file for which each request is slow: an object in a bucket, or a file on another FUSE mount.
//!
//! A [`Fetcher`] turns reads into few requests that run concurrently, and keeps what arrives. Callers that know
//! what they will read say so with [`Fetcher::expect`]. Any other small read is most likely of metadata, and
//! brings a whole block. A [`RangeReader`] makes the requests.

mod cache;
mod scans;
mod siblings;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use cache::{Extent, Extents, FetchReason};
pub use cache::{FetchBuffer, FetchCache, FetchMemory};
pub use scans::Scans;
use siblings::Siblings;

use h5fs_base::error::{Error, Result};

/// How much is fetched for a small read. A block takes only about a millisecond more to arrive than a single byte.
pub const BLOCK: u64 = 64 << 10;
/// A block starts at a multiple of this, so that most of it lies after the read. Metadata is written forwards.
const BLOCK_STEP: u64 = 16 << 10;
/// Ranges that are this close share a request.
pub const MAX_GAP: u64 = 32 << 10;
/// One connection is much slower than several, so a long range is cut into this many requests, of a size
/// between these bounds.
const PARTS: u64 = 8;
const PART: (u64, u64) = (512 << 10, 2 << 20);

/// Fetches ranges of one version of one file.
pub trait RangeReader: Send + Sync {
    /// Starts to fetch ranges, which are in order, without waiting for them. Calls come in the order in which the bytes
    /// are needed.
    fn submit(&self, requests: Vec<RangeRequest>);

    /// How much to fetch for a small read, where memory allows it.
    fn block(&self) -> u64 {
        BLOCK
    }
}

/// A range that is to be fetched.
pub struct RangeRequest {
    cache: Arc<FetchCache>,
    extent: Arc<Extent>,
    /// Whether a reader waits for it already.
    pub is_urgent: bool,
}

impl RangeRequest {
    pub fn range(&self) -> Range<u64> {
        self.extent.range.clone()
    }

    /// False once its file has been closed.
    pub fn is_wanted(&self) -> bool {
        Arc::strong_count(&self.extent) > 1
    }

    /// Memory for the bytes, which counts against the cache.
    pub fn buffer(&self) -> Result<FetchBuffer> {
        self.cache.allocate(self.extent.len() as usize)
    }

    pub fn finish(self, outcome: Result<FetchBuffer>) {
        self.extent.finish(&self.cache, outcome);
    }
}

impl Drop for RangeRequest {
    /// Fails an unfinished extent, so that a panic in a `RangeReader` leaves no reader waiting.
    fn drop(&mut self) {
        if !self.extent.has_ended() {
            self.extent.finish(&self.cache, Err(Error::io("internal error: a request was dropped")));
        }
    }
}

pub struct Fetcher {
    cache: Arc<FetchCache>,
    number: u64,
    len: u64,
    reader: Box<dyn RangeReader>,
    /// Finds sequential runs among the reads that nobody announced. Its unit is the block.
    scans: Scans,
    siblings: Siblings,
}

/// A request to make, and how many of its bytes are wanted.
type Part = (Range<u64>, u64);

impl Fetcher {
    pub fn new(cache: &Arc<FetchCache>, len: u64, reader: impl RangeReader + 'static) -> Self {
        Self {
            cache: cache.clone(),
            number: cache.files.fetch_add(1, Relaxed),
            len,
            reader: Box::new(reader),
            scans: Scans::default(),
            siblings: Siblings::default(),
        }
    }

    /// How many bytes one reader may have in flight.
    pub fn max_ahead(&self) -> u64 {
        self.cache.max_ahead()
    }

    /// Keeps the file's first bytes, which came with its size.
    pub fn begin_with(&self, head: &[u8]) {
        if let Ok(mut buffer) = self.cache.allocate(head.len())
            && !head.is_empty()
        {
            buffer.copy_from_slice(head);
            let len = head.len() as u64;
            let mut kept = self.cache.extents.lock();
            kept.make_room(&self.cache, len, true);
            let extent = kept.add(self.number, 0..len, FetchReason::Block, len);
            drop(kept);
            extent.finish(&self.cache, Ok(buffer));
        }
    }

    /// Says where the superblock is, from which the file's addresses count.
    pub fn set_base(&self, base: u64) {
        self.siblings.base.store(base, Relaxed);
    }

    /// As [`Source::read`](super::Source::read). A read that is cancelled leaves its requests running, so
    /// that it finds their bytes when it is run again.
    pub fn read(&self, offset: u64, out: &mut [u8]) -> Result<usize> {
        let inside = self.len.saturating_sub(offset).min(out.len() as u64) as usize;
        let (out, past_the_end) = out.split_at_mut(inside);
        past_the_end.fill(0);
        self.start(&self.siblings.of(offset), FetchReason::Block);
        let step = self.max_ahead() as usize / 4;
        for (n, out) in out.chunks_mut(step).enumerate() {
            self.read_range(offset + (n * step) as u64, out)?;
        }
        self.siblings.learn(out, self.len);
        Ok(inside)
    }

    fn read_range(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        let wanted = offset..offset + out.len() as u64;
        let extents = self.claim(&wanted);
        if extents.iter().all(|extent| extent.reason != FetchReason::Expected && extent.len() >= BLOCK_STEP) {
            let due =
                self.scans.note(wanted.start / BLOCK..wanted.end.div_ceil(BLOCK), self.max_ahead() / BLOCK);
            self.start(std::slice::from_ref(&(due.start * BLOCK..due.end * BLOCK)), FetchReason::Scanned);
        }
        for extent in extents {
            let bytes = extent.wait()?;
            let shared = wanted.start.max(extent.range.start)..wanted.end.min(extent.range.end);
            let from = |start: u64| (shared.start - start) as usize..(shared.end - start) as usize;
            out[from(offset)].copy_from_slice(&bytes[from(extent.range.start)]);
            extent.note_read(&self.cache, &shared);
        }
        Ok(())
    }

    /// The extents that hold `wanted`, in order. Those that were absent have now been requested.
    fn claim(&self, wanted: &Range<u64>) -> Vec<Arc<Extent>> {
        let mut kept = self.cache.extents.lock();
        let mut extents = kept.touch(self.number, wanted);
        let block = self.reader.block().min(self.max_ahead() / 4).max(BLOCK);
        let (around, reason) = if wanted.end - wanted.start <= block {
            let start = wanted.start / BLOCK_STEP * BLOCK_STEP;
            (start..(start + block).max(wanted.end).min(self.len), FetchReason::Block)
        } else {
            (wanted.clone(), FetchReason::Scanned)
        };
        let mut holes = kept.holes(self.number, &around);
        holes.retain(|hole| hole.start < wanted.end && wanted.start < hole.end);
        let present = extents.len();
        for (range, len) in self.parts(&kept, &holes) {
            kept.make_room(&self.cache, len, true);
            extents.push(kept.add(self.number, range, reason, len));
        }
        drop(kept);
        self.request(&extents[present..], true);
        extents.sort_by_key(|extent| extent.range.start);
        extents
    }

    /// Starts to fetch ranges that are about to be read, as far as there is memory for them.
    pub fn expect(&self, ranges: &[Range<u64>]) {
        self.start(ranges, FetchReason::Expected);
    }

    /// As [`expect`](Self::expect), for the headers of the objects at these HDF5 addresses.
    pub fn expect_metadata(&self, addresses: impl Iterator<Item = u64>) {
        self.start(&self.siblings.ranges(addresses, siblings::SMALL_NODE), FetchReason::Block);
    }

    fn start(&self, ranges: &[Range<u64>], reason: FetchReason) {
        let mut ranges: Vec<_> = ranges.iter().map(|range| range.start..range.end.min(self.len)).collect();
        ranges.retain(|range| !range.is_empty());
        if ranges.is_empty() {
            return;
        }
        ranges.sort_unstable_by_key(|range| range.start);
        let mut kept = self.cache.extents.lock();
        let mut holes = Vec::new();
        let mut covered = 0;
        for range in ranges {
            // Ranges overlap where a file is damaged, or a length was a guess.
            let range = range.start.max(covered)..range.end;
            if !range.is_empty() {
                covered = range.end;
                kept.touch(self.number, &range);
                holes.extend(kept.holes(self.number, &range));
            }
        }
        let parts = self.parts(&kept, &holes);
        let add = |(range, wanted): Part| {
            let fits = kept.make_room(&self.cache, range.end - range.start, false);
            fits.then(|| kept.add(self.number, range, reason, wanted))
        };
        let extents: Vec<_> = parts.into_iter().map_while(add).collect();
        drop(kept);
        self.request(&extents, false);
    }

    fn request(&self, extents: &[Arc<Extent>], is_urgent: bool) {
        if !extents.is_empty() {
            let request = |extent| RangeRequest { cache: self.cache.clone(), extent, is_urgent };
            self.reader.submit(extents.iter().cloned().map(request).collect());
        }
    }

    /// The requests for some holes, which are in order: short ones are joined, and long ones cut.
    fn parts(&self, kept: &Extents, holes: &[Range<u64>]) -> Vec<Part> {
        let total: u64 = holes.iter().map(|hole| hole.end - hole.start).sum();
        let size = (total / PARTS).clamp(PART.0, PART.1).min(self.max_ahead() / 4);
        let mut parts: Vec<Part> = Vec::new();
        for hole in holes {
            let len = hole.end - hole.start;
            match parts.last_mut() {
                Some((last, wanted))
                    if hole.start - last.end <= MAX_GAP
                        && hole.end - last.start <= size
                        && kept.overlapping(self.number, &(last.end..hole.start)).next().is_none() =>
                {
                    last.end = hole.end;
                    *wanted += len;
                }
                _ => {
                    let each = len.div_ceil(len.div_ceil(size));
                    let cut = |start: u64| (start..hole.end.min(start + each), each.min(hole.end - start));
                    parts.extend(hole.clone().step_by(each as usize).map(cut));
                }
            }
        }
        parts
    }
}

impl Drop for Fetcher {
    fn drop(&mut self) {
        self.cache.extents.lock().forget(self.number);
    }
}

#[cfg(test)]
mod tests {
    use h5fs_base::sync::Mutex;

    use super::*;

    type Requests = Arc<Mutex<Vec<Range<u64>>>>;

    struct Recorder(Requests);

    struct NoBudget;

    impl FetchMemory for NoBudget {
        fn budget(&self) -> u64 {
            0
        }

        fn is_overdrawn(&self) -> bool {
            false
        }

        fn allocate(&self, len: usize) -> Result<FetchBuffer> {
            Ok(Box::new(vec![0; len]))
        }
    }

    fn byte_at(offset: u64) -> u8 {
        (offset % 251) as u8
    }

    impl RangeReader for Recorder {
        fn submit(&self, requests: Vec<RangeRequest>) {
            for request in requests {
                self.0.lock().push(request.range());
                let bytes: Vec<u8> = request.range().map(byte_at).collect();
                request.finish(Ok(Box::new(bytes)));
            }
        }
    }

    #[test]
    fn any_mix_of_announcements_and_reads_gives_the_file() {
        const LEN: u64 = 3_000_001;
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..8 {
            let requests = Requests::default();
            let fetcher = Fetcher::new(&FetchCache::new(Arc::new(NoBudget)), LEN, Recorder(requests.clone()));
            let mut range = || {
                let start = random.u64(..LEN + 1000);
                let bits = random.u32(..20);
                start..start + random.u64(..1 << bits)
            };
            for _ in 0..30 {
                fetcher.expect(&[range(), range(), range()]);
                let read = range();
                let mut out = vec![1; (read.end - read.start) as usize];
                let inside = fetcher.read(read.start, &mut out).unwrap() as u64;
                assert_eq!(inside, read.end.min(LEN).saturating_sub(read.start));
                assert!(read.map(|at| if at < LEN { byte_at(at) } else { 0 }).eq(out));
            }
            assert!(requests.lock().iter().all(|request| request.start < request.end && request.end <= LEN));
        }
    }
}
