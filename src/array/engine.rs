//! What all arrays of a mount share: memory, threads and counters.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::cache::Cache;
use super::flat::Readers;
use super::workers::Workers;
use crate::codec;

/// Larger scratch memory goes back to the system after each use.
const LARGEST_KEPT_SCRATCH: usize = 24 << 20;

pub struct Engine {
    pub cache: Cache,
    pub workers: Workers,
    pub(super) readers: Readers,
    pub(super) chunks_decoded: AtomicU64,
    /// A stack, so that whichever thread decodes next gets the memory that is still warm.
    scratch: Mutex<Vec<Scratch>>,
}

/// Working memory for one chunk at a time.
#[derive(Default)]
pub(super) struct Scratch {
    pub stored: Vec<u8>,
    pub decoded: Vec<u8>,
    pub codec: codec::Scratch,
}

impl Engine {
    pub fn new(budget: u64, threads: usize) -> Arc<Self> {
        Arc::new(Self {
            cache: Cache::new(budget),
            workers: Workers::new(threads),
            readers: Readers::default(),
            chunks_decoded: 0.into(),
            scratch: Mutex::default(),
        })
    }

    pub(super) fn with_scratch<T>(&self, work: impl FnOnce(&mut Scratch) -> T) -> T {
        let mut scratch = self.scratch.lock().pop().unwrap_or_default();
        let result = work(&mut scratch);
        let size = scratch.stored.capacity() + scratch.decoded.capacity() + scratch.codec.capacity();
        let mut kept = self.scratch.lock();
        if size <= LARGEST_KEPT_SCRATCH && kept.len() <= self.workers.threads() {
            kept.push(scratch);
        }
        result
    }

    pub fn chunks_decoded(&self) -> u64 {
        self.chunks_decoded.load(Relaxed)
    }
}
