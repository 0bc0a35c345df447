//! Memory that counts against `cache=` for as long as anything holds it, a reply included.

use std::ops::{Deref, DerefMut, Range};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::sync::Mutex;
use h5fs_base::error::Result;
use h5fs_base::memory::{HUGE_PAGE, MemoryBlock, zeroed};
use h5fs_base::platform::fork::ProcessLocal;

/// From this size on a buffer is reused, as fresh pages cost more than decoding into them. It also bypasses
/// the allocator, so that freeing it always returns it to the system.
const LARGE: usize = 128 << 10;
const MAX_SPARES: usize = 16;
/// A buffer may take up to `len / SLACK` bytes more than its length `len`.
const SLACK: usize = 4;
/// What a cache entry costs beside its bytes, so that tiny chunks cannot outgrow the budget.
const OVERHEAD: u64 = 192;

/// A mapped buffer starts this far into its first page. On some CPUs the kernel copies three times slower
/// when source and target have nearly the same offset in their pages, and NumPy's buffers start 16 bytes into
/// one.
const PAGE_OFFSET: usize = 2048;

/// Where in its block a buffer usually starts.
fn margin(block: &MemoryBlock) -> usize {
    if matches!(block, MemoryBlock::Mapped(..)) { PAGE_OFFSET } else { 0 }
}

fn capacity(block: &MemoryBlock) -> usize {
    block.len() - margin(block)
}

/// Rounds a length up to whole huge pages if that wastes little, so that its tail needs no small pages.
fn padded(len: usize) -> usize {
    let worthwhile =
        |&whole: &usize| (2 * HUGE_PAGE..=4 * HUGE_PAGE).contains(&whole) && whole - len <= len / SLACK;
    len.checked_next_multiple_of(HUGE_PAGE).filter(worthwhile).unwrap_or(len)
}

/// How much of the budget a buffer of this length uses.
pub(super) fn weight(len: usize) -> u64 {
    padded(len) as u64 + if len < LARGE { OVERHEAD } else { 0 }
}

/// Counts the memory of all buffers against the budget, and keeps large dropped ones for reuse.
pub(super) struct MemoryPool {
    pub budget: u64,
    used: AtomicU64,
    spares: ProcessLocal<Mutex<Vec<MemoryBlock>>>,
}

impl MemoryPool {
    pub fn new(budget: u64) -> Arc<Self> {
        Arc::new(Self { budget, used: 0.into(), spares: ProcessLocal::new(Mutex::default()) })
    }

    pub fn used(&self) -> u64 {
        self.used.load(Relaxed)
    }

    /// A spare buffer that is little larger than `len`.
    pub fn reuse(self: &Arc<Self>, len: usize) -> Option<Buffer> {
        if len < LARGE {
            return None;
        }
        let mut spares = self.spares.lock();
        let fits = len..=len.saturating_add(len / SLACK);
        let found = spares.iter().rposition(|spare| fits.contains(&capacity(spare)))?;
        Some(self.lend(spares.remove(found), len))
    }

    /// Returns one spare buffer to the system, if there is any.
    pub fn free_spare(&self) -> bool {
        let spare = self.spares.lock().pop();
        spare.map(|block| self.release(block)).is_some()
    }

    pub fn allocate(self: &Arc<Self>, len: usize) -> Result<Buffer> {
        let block = match len {
            ..LARGE => MemoryBlock::Allocated(zeroed(len as u64)?),
            _ => MemoryBlock::map(padded(len).saturating_add(PAGE_OFFSET))?,
        };
        self.used.fetch_add(weight(capacity(&block)), Relaxed);
        Ok(self.lend(block, len))
    }

    fn lend(self: &Arc<Self>, block: MemoryBlock, len: usize) -> Buffer {
        Buffer { start: margin(&block), block, len, pool: self.clone() }
    }

    fn release(&self, block: MemoryBlock) {
        self.used.fetch_sub(weight(capacity(&block)), Relaxed);
    }

    fn take_back(&self, block: MemoryBlock) {
        if capacity(&block) < LARGE || self.used() > self.budget || self.spares.get().is_err() {
            return self.release(block);
        }
        let mut spares = self.spares.lock();
        spares.push(block);
        if spares.len() > MAX_SPARES {
            let oldest = spares.remove(0);
            drop(spares);
            self.release(oldest);
        }
    }
}

pub struct Buffer {
    block: MemoryBlock,
    start: usize,
    len: usize,
    pool: Arc<MemoryPool>,
}

impl Buffer {
    /// Moves a large buffer, without its contents, to the start of a page. The kernel then copies it to
    /// a reader's aligned memory in whole pages rather than in halves.
    pub fn align_to_page(&mut self) {
        self.start = 0;
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.block[self.start..][..self.len]
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.block[self.start..][..self.len]
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.pool.take_back(std::mem::take(&mut self.block));
    }
}

/// A part of a reply. Most borrow from the cache, so that the kernel makes the only copy.
pub enum Piece {
    Shared(Arc<Buffer>, Range<usize>),
    Owned(Vec<u8>),
}

/// Lets `concat` join pieces.
impl std::borrow::Borrow<[u8]> for Piece {
    fn borrow(&self) -> &[u8] {
        self
    }
}

impl Deref for Piece {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Shared(buffer, range) => &buffer[range.clone()],
            Self::Owned(bytes) => bytes,
        }
    }
}
