//! Where each open file has been reading, and how many are reading through windows at once.

use std::ops::Range;
use std::sync::{Arc, Weak};
use std::time::Instant;

use super::IDLE;
use super::admission::Permit;
use crate::array::Owner;
use h5fs_base::cancel::Token;
use h5fs_base::sync::Mutex;

/// The kernel's read-ahead requests reach several threads, and so arrive slightly out of order.
const MAX_DISORDER: u64 = 512 << 10;
pub(super) const PAGE: u64 = 4096;
/// The largest request that the kernel sends. It covers at most 256 pages of the reader's memory, so at this
/// size that memory must be page-aligned.
const FULL_REQUEST: u64 = 256 * PAGE;

/// The history of one open file's reads.
#[derive(Default)]
pub struct Cursor(pub(super) Arc<Mutex<ReadHistory>>);

#[derive(Default)]
pub(super) struct ReadHistory {
    /// The array whose windows this reader used last.
    owner: Option<Owner>,
    /// The bytes read without a jump, up to the latest read.
    pub run: Range<u64>,
    /// For the prefetches of this run. It is cancelled when the reader jumps or closes the file.
    pub prefetches: Token,
    /// Whether the latest read was of whole pages, both of the file and of the reader's memory.
    pub page_aligned: bool,
    /// Windows that start before this have been queued.
    pub queued: u64,
    /// Reads that start in this range need not be announced, as an earlier announcement covers them.
    pub announced: Range<u64>,
    /// Windows that end before this have been evicted.
    pub dropped: u64,
    /// A window that failed to load. Reads in it fetch only their own bytes, so that just those of the
    /// damaged chunk fail.
    pub damaged: Range<u64>,
    /// The permit for the current window, if this reader needs one.
    pub permit: Option<Arc<Permit>>,
    /// The share of the cache in the plan that the log last showed.
    pub logged_share: Option<u64>,
    /// When a window was last used, or `None` while one is awaited.
    pub idle_since: Option<Instant>,
}

impl Drop for Cursor {
    fn drop(&mut self) {
        self.0.lock().prefetches.cancel();
    }
}

impl Cursor {
    /// Notes a read, and returns the bytes that were read straight before it.
    pub fn advance(&self, read: Range<u64>) -> Range<u64> {
        let mut history = self.0.lock();
        // Reads much smaller than the gaps between them are random, however close together.
        let slack = MAX_DISORDER.min(4 * (read.end - read.start));
        if read.start.abs_diff(history.run.end) > slack || read.start < history.run.start {
            history.run = read.start..read.start;
            history.permit = None;
            history.announced = 0..0;
            std::mem::take(&mut history.prefetches).cancel();
            (history.queued, history.dropped) = (read.start, read.start);
        }
        history.page_aligned = read.start.is_multiple_of(PAGE) && read.end - read.start == FULL_REQUEST;
        history.run.end = history.run.end.max(read.end);
        history.run.start..read.start
    }
}

/// The cursors that use windows. They divide the cache among them, so that none evicts another's.
#[derive(Default)]
pub(in crate::array) struct Readers(Mutex<Vec<Weak<Mutex<ReadHistory>>>>);

impl Readers {
    /// The number of active readers, counting `cursor` as one.
    pub(super) fn count_with(&self, cursor: &Cursor) -> u64 {
        let mut readers = self.0.lock();
        let active =
            |history: Arc<Mutex<ReadHistory>>| history.lock().idle_since.is_none_or(|at| at.elapsed() < IDLE);
        readers.retain(|reader| reader.upgrade().is_some_and(active));
        1 + readers.iter().filter(|reader| reader.as_ptr() != Arc::as_ptr(&cursor.0)).count() as u64
    }

    /// Whether a reader of `owner` is now somewhere in `bytes`.
    pub(super) fn any_within(&self, owner: Owner, bytes: Range<u64>) -> bool {
        let is_there =
            |history: &ReadHistory| history.owner == Some(owner) && bytes.contains(&history.run.end);
        self.0.lock().iter().filter_map(Weak::upgrade).any(|history| is_there(&history.lock()))
    }

    /// Counts `cursor` as a reader during `work`, and for a while after it.
    pub(super) fn during<T>(&self, cursor: &Cursor, owner: Owner, work: impl FnOnce() -> T) -> T {
        let mut history = cursor.0.lock();
        (history.owner, history.idle_since) = (Some(owner), None);
        drop(history);
        let mut readers = self.0.lock();
        if !readers.iter().any(|reader| reader.as_ptr() == Arc::as_ptr(&cursor.0)) {
            readers.push(Arc::downgrade(&cursor.0));
        }
        drop(readers);
        let result = work();
        cursor.0.lock().idle_since = Some(Instant::now());
        result
    }
}
