//! What all arrays of a mount share: memory, threads and counters.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::cache::Cache;
use super::flat::Readers;
use super::workers::Workers;

pub struct Engine {
    pub cache: Cache,
    pub workers: Workers,
    pub(super) readers: Readers,
    chunks_decoded: AtomicU64,
}

impl Engine {
    pub fn new(budget: u64, threads: usize) -> Arc<Self> {
        Arc::new(Self {
            cache: Cache::new(budget),
            workers: Workers::new(threads),
            readers: Readers::default(),
            chunks_decoded: 0.into(),
        })
    }

    pub fn chunks_decoded(&self) -> u64 {
        self.chunks_decoded.load(Relaxed)
    }
}
