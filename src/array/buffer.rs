//! Memory that counts against `cache=` for as long as anything holds it, a reply included.

use std::ops::{Deref, DerefMut, Range};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use memmap2::{Advice, MmapMut};
use parking_lot::Mutex;

use crate::codec::HUGE_PAGE;
use crate::error::{Error, Result};

/// From this size on a buffer is reused, as fresh pages cost more than decoding into them.
const LARGE: usize = 128 << 10;
const MOST_SPARES: usize = 16;
/// What a cache entry costs beside its bytes, so that tiny chunks cannot outgrow the budget.
const OVERHEAD: u64 = 192;

/// The kernel copies three times slower on some CPUs when source and target have nearly the same offset
/// in their pages, and NumPy's buffers start 16 bytes into one.
const PAGE_OFFSET: usize = 2048;

/// Zeroed memory, or an error where the system has none.
pub fn zeroed(len: u64) -> Result<Vec<u8>> {
    bytemuck::allocation::try_zeroed_vec(len as usize)
        .map_err(|()| Error::new(libc::ENOMEM, format!("cannot allocate {len} bytes")))
}

/// Large blocks bypass the allocator, so that freeing one always returns it to the system.
enum Block {
    Small(Vec<u8>),
    /// It starts a page, and has [`PAGE_OFFSET`] bytes beyond its capacity. The rest of the mapping is never
    /// touched, and so takes no memory.
    Large(MmapMut, Range<usize>),
}

impl Block {
    fn new(len: usize) -> Result<Self> {
        if len < LARGE {
            return zeroed(len as u64).map(Self::Small);
        }
        // Huge pages take one fault instead of 512, and the kernel pins them for a reply in half the time.
        let alignment = if len < HUGE_PAGE { 1 } else { HUGE_PAGE };
        let memory = MmapMut::map_anon(len.saturating_add(alignment + PAGE_OFFSET))?;
        let aligned = memory.as_ptr().align_offset(alignment);
        // Either is only a hint, which older kernels refuse.
        let _ = match len {
            // One call is much cheaper than a fault for each page.
            ..HUGE_PAGE => memory.advise(Advice::PopulateWrite),
            _ => memory.advise_range(Advice::HugePage, aligned, len / HUGE_PAGE * HUGE_PAGE),
        };
        Ok(Self::Large(memory, aligned..aligned + PAGE_OFFSET + len))
    }

    fn bytes(&self) -> &[u8] {
        match self {
            Self::Small(bytes) => bytes,
            Self::Large(memory, usable) => &memory[usable.clone()],
        }
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Small(bytes) => bytes,
            Self::Large(memory, usable) => &mut memory[usable.clone()],
        }
    }

    /// Where a buffer usually starts.
    fn margin(&self) -> usize {
        if matches!(self, Self::Large(..)) { PAGE_OFFSET } else { 0 }
    }

    fn capacity(&self) -> usize {
        self.bytes().len() - self.margin()
    }

    fn weight(&self) -> u64 {
        weight(self.capacity())
    }
}

/// What a buffer of this length counts for.
pub(super) fn weight(len: usize) -> u64 {
    (len as u64).saturating_add(if len < LARGE { OVERHEAD } else { 0 })
}

/// The account of all buffers, and those that wait to be used again.
pub(super) struct Ledger {
    pub budget: u64,
    used: AtomicU64,
    spares: Mutex<Vec<Block>>,
}

impl Ledger {
    pub fn new(budget: u64) -> Arc<Self> {
        Arc::new(Self { budget, used: 0.into(), spares: Mutex::default() })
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
        let fits = len..=len.saturating_add(len / 4);
        let found = spares.iter().rposition(|spare| fits.contains(&spare.capacity()))?;
        Some(self.lend(spares.remove(found), len))
    }

    /// Returns one spare buffer to the system, if there is any.
    pub fn free_spare(&self) -> bool {
        let spare = self.spares.lock().pop();
        spare.map(|block| self.release(block)).is_some()
    }

    pub fn allocate(self: &Arc<Self>, len: usize) -> Result<Buffer> {
        let block = Block::new(len)?;
        self.used.fetch_add(block.weight(), Relaxed);
        Ok(self.lend(block, len))
    }

    fn lend(self: &Arc<Self>, block: Block, len: usize) -> Buffer {
        Buffer { start: block.margin(), block, len, ledger: self.clone() }
    }

    fn release(&self, block: Block) {
        self.used.fetch_sub(block.weight(), Relaxed);
    }

    fn take_back(&self, block: Block) {
        if block.capacity() < LARGE || self.used() > self.budget {
            return self.release(block);
        }
        let mut spares = self.spares.lock();
        spares.push(block);
        if spares.len() > MOST_SPARES {
            let oldest = spares.remove(0);
            drop(spares);
            self.release(oldest);
        }
    }
}

pub struct Buffer {
    block: Block,
    start: usize,
    len: usize,
    ledger: Arc<Ledger>,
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
        &self.block.bytes()[self.start..][..self.len]
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.block.bytes_mut()[self.start..][..self.len]
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.ledger.take_back(std::mem::replace(&mut self.block, Block::Small(Vec::new())));
    }
}

/// A part of a reply. Most borrow from the cache, so that the kernel makes the only copy.
pub enum Piece {
    Shared(Arc<Buffer>, Range<usize>),
    Owned(Vec<u8>),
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
