//! The LRU cache of decoded data, weighed in bytes. Concurrent misses share one load.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use lru::LruCache;
use parking_lot::Mutex;

use super::buffer::{Buffer, Ledger, weight};
use crate::error::{Error, Result};

/// Whose entries these are. An owner whose data changes takes a new identity, and the old entries age out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Owner(u64);

impl Owner {
    pub fn unique() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

/// An owner, and two numbers whose meaning is its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key(pub Owner, pub u64, pub u64);

/// An entry that was used within this time is still being read.
const IN_USE: Duration = Duration::from_secs(2);

type Loaded = Result<Arc<Buffer>>;

pub struct Cache {
    ledger: Arc<Ledger>,
    state: Mutex<State>,
    hits: AtomicU64,
    misses: AtomicU64,
}

struct State {
    entries: LruCache<Key, Entry>,
    loading: HashMap<Key, Arc<OnceLock<Loaded>>>,
}

struct Entry {
    buffer: Arc<Buffer>,
    used: Instant,
}

impl State {
    fn get(&mut self, key: Key) -> Option<Arc<Buffer>> {
        let entry = self.entries.get_mut(&key)?;
        entry.used = Instant::now();
        Some(entry.buffer.clone())
    }
}

impl Cache {
    pub fn new(budget: u64) -> Self {
        let state = State { entries: LruCache::unbounded(), loading: HashMap::new() };
        Self { ledger: Ledger::new(budget), state: Mutex::new(state), hits: 0.into(), misses: 0.into() }
    }

    pub fn budget(&self) -> u64 {
        self.ledger.budget
    }

    pub fn used(&self) -> u64 {
        self.ledger.used()
    }

    pub fn hits(&self) -> u64 {
        self.hits.load(Relaxed)
    }

    pub fn misses(&self) -> u64 {
        self.misses.load(Relaxed)
    }

    /// A buffer with unspecified contents, for which the oldest entries make room. Where all memory is
    /// in use, the budget is passed rather than a read refused.
    pub fn buffer(&self, len: usize) -> Result<Buffer> {
        loop {
            if let Some(buffer) = self.ledger.reuse(len) {
                return Ok(buffer);
            }
            if self.used().saturating_add(weight(len)) <= self.budget() || !self.free_something(len) {
                return self.ledger.allocate(len);
            }
        }
    }

    /// A buffer that holds `bytes`.
    pub fn copy_of(&self, bytes: &[u8]) -> Result<Buffer> {
        let mut buffer = self.buffer(bytes.len())?;
        buffer.copy_from_slice(bytes);
        Ok(buffer)
    }

    /// A window may fill the cache, and take a pass over many chunks to make. While it is being read, it does
    /// not give way to something small.
    fn free_something(&self, wanted: usize) -> bool {
        let is_precious = |entry: &Entry| {
            entry.buffer.len() as u64 > self.budget() / 4
                && entry.buffer.len() / 8 > wanted
                && entry.used.elapsed() < IN_USE
        };
        self.ledger.free_spare() || {
            let mut state = self.state.lock();
            let oldest =
                state.entries.iter().rev().find(|(_, entry)| !is_precious(entry)).map(|(key, _)| *key);
            let freed = oldest.and_then(|key| state.entries.pop(&key));
            drop(state);
            freed.is_some()
        }
    }

    pub fn get(&self, key: Key) -> Option<Arc<Buffer>> {
        let found = self.state.lock().get(key)?;
        self.hits.fetch_add(1, Relaxed);
        Some(found)
    }

    /// Whether the entry is there or on its way.
    pub fn expects(&self, key: Key) -> bool {
        let state = self.state.lock();
        state.entries.contains(&key) || state.loading.contains_key(&key)
    }

    /// Errors reach all who wait for this load, and are not kept.
    pub fn get_or_load(&self, key: Key, load: impl FnOnce() -> Result<Buffer>) -> Loaded {
        let mut state = self.state.lock();
        if let Some(found) = state.get(key) {
            self.hits.fetch_add(1, Relaxed);
            return Ok(found);
        }
        if let Some(other) = state.loading.get(&key).cloned() {
            drop(state);
            self.hits.fetch_add(1, Relaxed);
            return other.wait().clone();
        }
        let mut flight = Flight { cache: self, key, outcome: None };
        state.loading.insert(key, Arc::default());
        drop(state);
        self.misses.fetch_add(1, Relaxed);
        flight.outcome.insert(load().map(Arc::new)).clone()
    }

    pub fn remove(&self, key: Key) {
        let _freed_outside_the_lock = self.state.lock().entries.pop(&key);
    }
}

/// A load in progress. It ends in `drop`, so that a panic leaves nobody waiting.
struct Flight<'a> {
    cache: &'a Cache,
    key: Key,
    outcome: Option<Loaded>,
}

impl Drop for Flight<'_> {
    fn drop(&mut self) {
        let outcome = self.outcome.take().unwrap_or_else(|| Err(Error::io("internal error while decoding")));
        let mut state = self.cache.state.lock();
        if let Ok(buffer) = &outcome {
            state.entries.put(self.key, Entry { buffer: buffer.clone(), used: Instant::now() });
        }
        if let Some(waiting) = state.loading.remove(&self.key) {
            waiting.get_or_init(|| outcome);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_recently_used_entry_makes_room() {
        let (cache, owner) = (Cache::new(35_000), Owner::unique());
        for n in [0, 1, 2, 0, 3] {
            cache.get_or_load(Key(owner, n, 0), || cache.buffer(10_000)).unwrap();
        }
        assert_eq!([0, 1, 2, 3].map(|n| cache.expects(Key(owner, n, 0))), [true, false, true, true]);
        assert!(cache.used() <= cache.budget());
    }

    #[test]
    fn an_evicted_buffer_counts_until_its_last_holder_lets_go() {
        let (cache, key) = (Cache::new(1 << 20), Key(Owner::unique(), 0, 0));
        let held = cache.get_or_load(key, || cache.buffer(1000)).unwrap();
        cache.remove(key);
        assert!(cache.used() >= 1000);
        drop(held);
        assert_eq!(cache.used(), 0);
    }

    #[test]
    fn concurrent_misses_share_one_load() {
        let (cache, key) = (Cache::new(1 << 20), Key(Owner::unique(), 0, 0));
        let load = || {
            while cache.hits() < 7 {
                std::thread::yield_now();
            }
            cache.copy_of(b"chunk")
        };
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| assert_eq!(&cache.get_or_load(key, load).unwrap()[..], b"chunk"));
            }
        });
        assert_eq!(cache.misses(), 1);
    }
}
