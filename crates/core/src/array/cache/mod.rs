//! The LRU cache of decoded data, weighed in bytes. Concurrent misses share one load.

#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use lru::LruCache;

use super::buffer::{Buffer, MemoryPool, weight};
use crate::sync::{Condvar, Mutex};
use h5fs_base::cancel;
use h5fs_base::error::{Error, Result};

/// Names the dataset or view that cache entries belong to. When its data changes it takes a new `Owner`, and
/// the old entries age out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Owner(u64);

impl Owner {
    pub fn unique() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

/// An owner and two numbers that the owner chooses: a chunk's number and 0, or a window's start and end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CacheKey(pub Owner, pub u64, pub u64);

/// An entry that was used within this time is assumed to be still in use.
const IN_USE: Duration = Duration::from_secs(2);

/// About how many bytes are decoded in a millisecond.
const FILLED_PER_MILLISECOND: u64 = 500 << 10;

type Loaded = Result<Arc<Buffer>>;

pub struct Cache {
    pool: Arc<MemoryPool>,
    state: Mutex<State>,
    hits: AtomicU64,
    misses: AtomicU64,
}

struct State {
    entries: LruCache<CacheKey, Cached>,
    loading: HashMap<CacheKey, Arc<Load>>,
}

struct Cached {
    buffer: Arc<Buffer>,
    used: Instant,
}

impl State {
    fn get(&mut self, key: CacheKey) -> Option<Arc<Buffer>> {
        let entry = self.entries.get_mut(&key)?;
        entry.used = Instant::now();
        Some(entry.buffer.clone())
    }
}

impl Cache {
    pub fn new(budget: u64) -> Self {
        let state = State { entries: LruCache::unbounded(), loading: HashMap::new() };
        Self { pool: MemoryPool::new(budget), state: Mutex::new(state), hits: 0.into(), misses: 0.into() }
    }

    pub fn budget(&self) -> u64 {
        self.pool.budget
    }

    pub fn used(&self) -> u64 {
        self.pool.used()
    }

    pub fn hits(&self) -> u64 {
        self.hits.load(Relaxed)
    }

    pub fn misses(&self) -> u64 {
        self.misses.load(Relaxed)
    }

    /// A buffer with unspecified contents, for which the oldest entries are evicted. If nothing can be
    /// evicted, the cache exceeds its budget rather than fail the read.
    pub fn buffer(&self, len: usize) -> Result<Buffer> {
        // Filling a large buffer is slow, so the request moves to a slow lane. Those have few threads, which
        // also bounds the number of large buffers in use.
        cancel::forecast(Duration::from_millis(len as u64 / FILLED_PER_MILLISECOND))?;
        loop {
            if let Some(buffer) = self.pool.reuse(len) {
                return Ok(buffer);
            }
            if self.used().saturating_add(weight(len)) <= self.budget() || !self.free_something(len) {
                return self.pool.allocate(len);
            }
        }
    }

    /// A buffer that holds `bytes`.
    pub fn copy_of(&self, bytes: &[u8]) -> Result<Buffer> {
        let mut buffer = self.buffer(bytes.len())?;
        buffer.copy_from_slice(bytes);
        Ok(buffer)
    }

    /// Frees a spare buffer or else the oldest entry, and returns whether there was one. A huge window that
    /// is still being read is not evicted for a much smaller `wanted`, as making it again takes a pass over
    /// many chunks.
    fn free_something(&self, wanted: usize) -> bool {
        let is_protected = |entry: &Cached| {
            entry.buffer.len() as u64 > self.budget() / 4
                && entry.buffer.len() / 8 > wanted
                && entry.used.elapsed() < IN_USE
        };
        self.pool.free_spare() || {
            let mut state = self.state.lock();
            let oldest =
                state.entries.iter().rev().find(|(_, entry)| !is_protected(entry)).map(|(key, _)| *key);
            let freed = oldest.and_then(|key| state.entries.pop(&key));
            drop(state);
            freed.is_some()
        }
    }

    pub fn get(&self, key: CacheKey) -> Option<Arc<Buffer>> {
        let found = self.state.lock().get(key)?;
        self.hits.fetch_add(1, Relaxed);
        Some(found)
    }

    /// Whether the entry is cached or being loaded.
    pub fn expects(&self, key: CacheKey) -> bool {
        let state = self.state.lock();
        state.entries.contains(&key) || state.loading.contains_key(&key)
    }

    /// Errors reach all waiters of this load, and are not cached. If the loader is [cancelled](cancel), a waiter takes
    /// over.
    pub fn get_or_load(&self, key: CacheKey, load: impl FnOnce() -> Result<Buffer>) -> Loaded {
        loop {
            let mut state = self.state.lock();
            if let Some(found) = state.get(key) {
                self.hits.fetch_add(1, Relaxed);
                return Ok(found);
            }
            let Some(other) = state.loading.get(&key).cloned() else {
                state.loading.insert(key, Arc::default());
                break;
            };
            drop(state);
            self.hits.fetch_add(1, Relaxed);
            if let LoadOutcome::Done(loaded) = other.wait()? {
                return loaded;
            }
        }
        self.misses.fetch_add(1, Relaxed);
        let mut guard = LoadGuard { cache: self, key, outcome: None };
        let loaded = cancel::completed(load).map(Arc::new);
        let abandoned = loaded.as_ref().is_err_and(cancel::caused);
        guard.outcome =
            Some(if abandoned { LoadOutcome::Abandoned } else { LoadOutcome::Done(loaded.clone()) });
        // Buffers that were in use when the load began may have been released since, so try again to meet the
        // budget.
        let len = loaded.as_ref().map_or(0, |buffer| buffer.len());
        while self.used() > self.budget() && self.free_something(len) {}
        loaded
    }

    /// Removes the entry if the cache is over its budget.
    pub fn keep_only_if_room(&self, key: CacheKey) {
        if self.used() > self.budget() {
            self.remove(key);
        }
    }

    pub fn remove(&self, key: CacheKey) {
        let _freed_outside_the_lock = self.state.lock().entries.pop(&key);
    }
}

#[derive(Clone)]
enum LoadOutcome {
    Done(Loaded),
    Abandoned,
}

/// A load in progress, as its waiters see it.
#[derive(Default)]
struct Load {
    outcome: Mutex<Option<LoadOutcome>>,
    ended: Condvar,
}

impl Load {
    fn wait(&self) -> Result<LoadOutcome> {
        let mut outcome = self.outcome.lock();
        cancel::wait_behind(self, |time| {
            if outcome.is_none() {
                self.ended.wait_for(&mut outcome, time);
            }
            outcome.clone()
        })
    }
}

/// The loader's side of a [`Load`]. It ends in `drop`, so that a panic leaves nobody waiting.
struct LoadGuard<'a> {
    cache: &'a Cache,
    key: CacheKey,
    outcome: Option<LoadOutcome>,
}

impl Drop for LoadGuard<'_> {
    fn drop(&mut self) {
        let panicked = || LoadOutcome::Done(Err(Error::io("internal error while decoding")));
        let outcome = self.outcome.take().unwrap_or_else(panicked);
        let mut state = self.cache.state.lock();
        if let LoadOutcome::Done(Ok(buffer)) = &outcome {
            state.entries.put(self.key, Cached { buffer: buffer.clone(), used: Instant::now() });
        }
        let load = state.loading.remove(&self.key);
        drop(state);
        if let Some(load) = load {
            *load.outcome.lock() = Some(outcome);
            load.ended.notify_all();
        }
    }
}
