//! What all arrays of a runtime share: memory, threads and counters.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::cache::Cache;
use super::flat::{Admission, Readers};
use super::threads::Threads;
use h5fs_base::error::Result;
use h5fs_base::sync::Mutex;
use h5fs_codec as codec;
use h5fs_store::source::fetch::{FetchBuffer, FetchCache, FetchMemory};

/// Larger scratch memory goes back to the system after each use.
const MAX_KEPT_SCRATCH: usize = 24 << 20;

pub struct Engine {
    pub cache: Arc<Cache>,
    /// The stored bytes of slow files, which count against the cache.
    pub fetched: Arc<FetchCache>,
    pub threads: Threads,
    pub(super) readers: Readers,
    pub(super) admission: Admission,
    chunks_decoded: AtomicU64,
    /// Scratch memory that is not in use.
    scratch: Mutex<Vec<ChunkScratch>>,
}

/// Working memory for one chunk at a time.
#[derive(Default)]
pub(super) struct ChunkScratch {
    pub stored: Vec<u8>,
    pub decoded: Vec<u8>,
    pub decoder: ChunkDecoder,
}

#[derive(Default)]
pub(super) struct ChunkDecoder {
    pub codec: codec::Scratch,
    /// Chunks decoded, added to the engine's counter afterwards. Updating a counter that all cores share
    /// would take longer than decoding a small chunk.
    pub chunks: u64,
}

impl Engine {
    pub fn new(budget: u64, threads: usize) -> Arc<Self> {
        let cache = Arc::new(Cache::new(budget));
        Arc::new(Self {
            fetched: FetchCache::new(cache.clone()),
            cache,
            threads: Threads::new(threads),
            readers: Readers::default(),
            admission: Admission::default(),
            chunks_decoded: 0.into(),
            scratch: Mutex::default(),
        })
    }

    pub(super) fn with_scratch<T>(&self, work: impl FnOnce(&mut ChunkScratch) -> T) -> T {
        let mut scratch = self.scratch.lock().pop().unwrap_or_default();
        let result = work(&mut scratch);
        self.chunks_decoded.fetch_add(std::mem::take(&mut scratch.decoder.chunks), Relaxed);
        let size = scratch.stored.capacity() + scratch.decoded.capacity() + scratch.decoder.codec.capacity();
        let mut kept = self.scratch.lock();
        if size <= MAX_KEPT_SCRATCH && kept.len() <= self.threads.count() {
            kept.push(scratch);
        }
        result
    }

    pub(super) fn encode(&self, pipeline: &codec::Pipeline, chunk: &[u8]) -> Result<Vec<u8>> {
        self.with_scratch(|scratch| pipeline.encode(chunk, &mut scratch.decoder.codec))
    }

    pub fn chunks_decoded(&self) -> u64 {
        self.chunks_decoded.load(Relaxed)
    }
}

impl FetchMemory for Cache {
    fn budget(&self) -> u64 {
        self.budget()
    }

    fn is_overdrawn(&self) -> bool {
        self.used() > self.budget()
    }

    fn allocate(&self, len: usize) -> Result<FetchBuffer> {
        Ok(Box::new(self.buffer(len)?))
    }
}
