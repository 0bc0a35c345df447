//! Memory that counts against `cache=` for as long as anything holds it, a reply included.

use std::ops::{Deref, DerefMut, Range};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::error::{Error, Result};

/// From this size on a buffer is reused, as fresh pages cost more than decoding into them.
const LARGE: usize = 128 << 10;
const MOST_SPARES: usize = 16;
/// What a cache entry costs beside its bytes, so that tiny chunks cannot outgrow the budget.
const OVERHEAD: u64 = 192;
const PAGE: usize = 4096;
/// The kernel copies three times slower on some CPUs when source and target have nearly the same offset
/// in their pages, and NumPy's buffers start 16 bytes into one.
const PAGE_OFFSET: usize = 2048;

/// Zeroed memory, or an error where the system has none.
pub fn zeroed(len: u64) -> Result<Vec<u8>> {
    bytemuck::allocation::try_zeroed_vec(len as usize)
        .map_err(|()| Error::new(libc::ENOMEM, format!("cannot allocate {len} bytes")))
}

/// The account of all buffers, and those that wait to be used again.
pub(super) struct Ledger {
    pub budget: u64,
    used: AtomicU64,
    spares: Mutex<Vec<Vec<u8>>>,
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
        let fits = len + PAGE..=len + len / 4 + PAGE;
        let found = spares.iter().rposition(|spare| fits.contains(&spare.len()))?;
        Some(Buffer::new(spares.remove(found), len, self))
    }

    /// Returns one spare buffer to the system, if there is any.
    pub fn free_spare(&self) -> bool {
        let spare = self.spares.lock().pop();
        spare.inspect(|memory| self.release(memory)).is_some()
    }

    pub fn allocate(self: &Arc<Self>, len: usize) -> Result<Buffer> {
        let mut memory = zeroed(if len < LARGE { len } else { len.saturating_add(PAGE) } as u64)?;
        advise_huge_pages(&mut memory);
        self.used.fetch_add(memory.len() as u64 + OVERHEAD, Relaxed);
        Ok(Buffer::new(memory, len, self))
    }

    fn release(&self, memory: &[u8]) {
        self.used.fetch_sub(memory.len() as u64 + OVERHEAD, Relaxed);
    }

    fn take_back(&self, memory: Vec<u8>) {
        if memory.len() < LARGE || self.used() > self.budget.saturating_add(PAGE as u64 + OVERHEAD) {
            return self.release(&memory);
        }
        let mut spares = self.spares.lock();
        spares.push(memory);
        if spares.len() > MOST_SPARES {
            let oldest = spares.remove(0);
            drop(spares);
            self.release(&oldest);
        }
    }
}

/// One fault for 2 MiB instead of 512, where the system allows it.
fn advise_huge_pages(memory: &mut [u8]) {
    if memory.len() > 2 << 20 {
        let skip = memory.as_ptr().align_offset(PAGE);
        let pages = &mut memory[skip..];
        // SAFETY: the range is ours, and this advice changes no byte of it.
        unsafe { libc::madvise(pages.as_mut_ptr().cast(), pages.len() / PAGE * PAGE, libc::MADV_HUGEPAGE) };
    }
}

pub struct Buffer {
    memory: Vec<u8>,
    range: Range<usize>,
    ledger: Arc<Ledger>,
}

impl Buffer {
    fn new(memory: Vec<u8>, len: usize, ledger: &Arc<Ledger>) -> Self {
        let start = if len < LARGE { 0 } else { PAGE_OFFSET.wrapping_sub(memory.as_ptr() as usize) % PAGE };
        Self { memory, range: start..start + len, ledger: ledger.clone() }
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.memory[self.range.clone()]
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.memory[self.range.clone()]
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.ledger.take_back(std::mem::take(&mut self.memory));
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
