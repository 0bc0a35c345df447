//! The fetched bytes of all slow files. They take up to a quarter of the cache, and count against it.

use std::collections::BTreeMap;
use std::ops::{DerefMut, Range};
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use lru::LruCache;

use super::BLOCK;
use h5fs_base::cancel;
use h5fs_base::error::Result;
use h5fs_base::sync::{Condvar, Mutex};

const SHARE_OF_CACHE: u64 = 4;
/// The bounds on the bytes that are kept. The lower is for a tiny cache. More than the upper would make no reader faster.
const LIMIT: (u64, u64) = (1 << 20, 256 << 20);
/// What an extent costs beside its bytes.
const OVERHEAD: u64 = 256;
/// Bytes that were fetched ahead and then stayed unread for this long count as abandoned, and may be evicted.
const ABANDONED_AFTER: Duration = Duration::from_secs(10);
/// After waiting this long for a server, a request tells the scheduler, so that it can make way for others.
const USUAL_WAIT: Duration = Duration::from_millis(250);

pub type FetchBuffer = Box<dyn DerefMut<Target = [u8]> + Send + Sync>;

/// The cache, as this layer sees it.
pub trait FetchMemory: Send + Sync {
    fn budget(&self) -> u64;

    fn is_overdrawn(&self) -> bool;

    fn allocate(&self, len: usize) -> Result<FetchBuffer>;
}

pub struct FetchCache {
    memory: Arc<dyn FetchMemory>,
    /// How many slow files have been opened.
    pub(super) files: AtomicU64,
    pub(super) extents: Mutex<Extents>,
}

impl FetchCache {
    pub fn new(memory: Arc<dyn FetchMemory>) -> Arc<Self> {
        let [awaited, spent, blocks] = [(); 3].map(|()| LruCache::unbounded());
        let extents =
            Extents { all: BTreeMap::new(), awaited, spent, blocks, weight: 0, weight_of_blocks: 0 };
        Arc::new(Self { memory, files: 0.into(), extents: Mutex::new(extents) })
    }

    /// How many bytes one reader may have in flight. 0 if no slow file has been opened.
    pub fn max_ahead(&self) -> u64 {
        if self.files.load(Relaxed) == 0 { 0 } else { self.limit() / 2 }
    }

    fn limit(&self) -> u64 {
        (self.memory.budget() / SHARE_OF_CACHE).clamp(LIMIT.0, LIMIT.1)
    }

    pub(super) fn allocate(&self, len: usize) -> Result<FetchBuffer> {
        cancel::shield(|| self.memory.allocate(len))
    }
}

/// A file's number, and an offset in it.
type Key = (u64, u64);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum FetchReason {
    /// Metadata, which is read again and again.
    Block,
    /// Bytes that a reader has announced.
    Expected,
    /// A range that is being read from front to back.
    Scanned,
}

/// A range of a file that one request fetches. It exists from the start of the request, so that readers can wait for
/// it.
pub(super) struct Extent {
    file: u64,
    pub range: Range<u64>,
    pub reason: FetchReason,
    /// How many of its wanted bytes have yet to be read.
    unread: AtomicI64,
    outcome: OnceLock<Result<FetchBuffer>>,
    waiters: Mutex<()>,
    ended: Condvar,
}

impl Extent {
    fn key(&self) -> Key {
        (self.file, self.range.start)
    }

    pub fn len(&self) -> u64 {
        self.range.end - self.range.start
    }

    pub fn has_ended(&self) -> bool {
        self.outcome.get().is_some()
    }

    /// Stores the request's outcome and wakes the waiting readers. A failed extent is dropped, so a later read tries
    /// again.
    pub fn finish(&self, cache: &FetchCache, outcome: Result<FetchBuffer>) {
        if outcome.is_err() {
            let mut kept = cache.extents.lock();
            if kept.holds(self) {
                kept.remove(self.key());
            }
        }
        let _ = self.outcome.set(outcome);
        let _nobody_is_about_to_wait = self.waiters.lock();
        self.ended.notify_all();
    }

    pub fn wait(&self) -> Result<&[u8]> {
        let attempt = |time| {
            self.ended.wait_while_for(&mut self.waiters.lock(), |()| !self.has_ended(), time);
            self.outcome.get()
        };
        let since = Instant::now();
        let at_first = |time| Some(attempt(time)).filter(|it| it.is_some() || since.elapsed() > USUAL_WAIT);
        let outcome = match cancel::wait(at_first)? {
            Some(outcome) => outcome,
            None => cancel::wait_behind(self, attempt)?,
        };
        outcome.as_ref().map(|buffer| &buffer[..]).map_err(Clone::clone)
    }

    /// Notes that `read` was read from this extent. Once all its wanted bytes have been, it moves to `spent`, whose
    /// extents are evicted first.
    pub fn note_read(&self, cache: &FetchCache, read: &Range<u64>) {
        let count = match self.reason {
            FetchReason::Block => return,
            FetchReason::Scanned if read.end + BLOCK >= self.range.end => self.len(),
            _ => read.end - read.start,
        } as i64;
        if (1..=count).contains(&self.unread.fetch_sub(count, Relaxed)) {
            let mut kept = cache.extents.lock();
            if kept.holds(self) && kept.awaited.pop(&self.key()).is_some() {
                kept.spent.put(self.key(), Instant::now());
            }
        }
    }
}

pub(super) struct Extents {
    /// All extents. Those of one file do not overlap.
    all: BTreeMap<Key, Arc<Extent>>,
    /// Each extent is in one of three lists, with the time of its last use: `awaited` if it has yet to be read, `spent`
    /// if it has been, and `blocks` if it is metadata.
    awaited: LruCache<Key, Instant>,
    spent: LruCache<Key, Instant>,
    blocks: LruCache<Key, Instant>,
    weight: u64,
    weight_of_blocks: u64,
}

impl Extents {
    fn holds(&self, extent: &Extent) -> bool {
        self.all.get(&extent.key()).is_some_and(|held| std::ptr::eq(&**held, extent))
    }

    pub fn overlapping(&self, file: u64, range: &Range<u64>) -> impl Iterator<Item = &Arc<Extent>> + use<'_> {
        let start = range.start;
        let before = self.all.range((file, 0)..(file, start)).next_back();
        let within = self.all.range((file, start)..(file, range.end));
        before.into_iter().chain(within).map(|(_, extent)| extent).filter(move |it| it.range.end > start)
    }

    /// The extents that hold any of `range`, which now count as just used.
    pub fn touch(&mut self, file: u64, range: &Range<u64>) -> Vec<Arc<Extent>> {
        let extents: Vec<_> = self.overlapping(file, range).cloned().collect();
        let now = Instant::now();
        for key in extents.iter().map(|extent| extent.key()) {
            let lists = [&mut self.awaited, &mut self.spent, &mut self.blocks];
            if let Some(used) = lists.into_iter().find_map(|list| list.get_mut(&key)) {
                *used = now;
            }
        }
        extents
    }

    /// The parts of `range` that no extent holds.
    pub fn holes(&self, file: u64, range: &Range<u64>) -> Vec<Range<u64>> {
        let mut holes = Vec::new();
        let mut at = range.start;
        for extent in self.overlapping(file, range) {
            holes.extend(Some(at..extent.range.start).filter(|hole| !hole.is_empty()));
            at = extent.range.end;
        }
        holes.extend(Some(at..range.end).filter(|hole| !hole.is_empty()));
        holes
    }

    /// Adds an extent that is yet to be fetched, of which `wanted` bytes will be read. `range` must overlap no other.
    pub fn add(&mut self, file: u64, range: Range<u64>, reason: FetchReason, wanted: u64) -> Arc<Extent> {
        let extent = Arc::new(Extent {
            file,
            range,
            reason,
            unread: (wanted as i64).into(),
            outcome: OnceLock::new(),
            waiters: Mutex::new(()),
            ended: Condvar::new(),
        });
        self.weight += extent.len() + OVERHEAD;
        if reason == FetchReason::Block {
            self.weight_of_blocks += extent.len() + OVERHEAD;
            self.blocks.put(extent.key(), Instant::now());
        } else {
            self.awaited.put(extent.key(), Instant::now());
        }
        self.all.insert(extent.key(), extent.clone());
        extent
    }

    fn remove(&mut self, key: Key) {
        let Some(extent) = self.all.remove(&key) else { return };
        self.weight -= extent.len() + OVERHEAD;
        if self.blocks.pop(&key).is_some() {
            self.weight_of_blocks -= extent.len() + OVERHEAD;
        }
        self.awaited.pop(&key);
        self.spent.pop(&key);
    }

    /// Drops old extents until `len` more bytes fit, and returns whether they do. Metadata keeps a quarter of the
    /// limit. Unread bytes are evicted only for an urgent request.
    pub fn make_room(&mut self, cache: &FetchCache, len: u64, is_urgent: bool) -> bool {
        let limit = cache.limit();
        let oldest = |list: &LruCache<Key, Instant>| list.peek_lru().map(|(key, used)| (*key, *used));
        while let Some((key, _)) = oldest(&self.spent)
            && cache.memory.is_overdrawn()
        {
            self.remove(key);
        }
        while self.weight + len + OVERHEAD > limit {
            let awaited = oldest(&self.awaited);
            let victim = oldest(&self.spent)
                .or(awaited.filter(|(_, used)| used.elapsed() > ABANDONED_AFTER))
                .or(oldest(&self.blocks).filter(|_| self.weight_of_blocks > limit / 4))
                .or(awaited.filter(|_| is_urgent));
            let Some((key, _)) = victim else { return false };
            self.remove(key);
        }
        true
    }

    pub fn forget(&mut self, file: u64) {
        let keys: Vec<Key> = self.overlapping(file, &(0..u64::MAX)).map(|extent| extent.key()).collect();
        keys.into_iter().for_each(|key| self.remove(key));
    }
}
