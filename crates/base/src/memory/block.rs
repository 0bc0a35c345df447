//! Zeroed memory, from the allocator or straight from the system.

use std::ops::{Deref, DerefMut, Range};

use memmap2::MmapMut;

use crate::error::{Error, ErrorKind, Result};
use crate::platform;

pub const HUGE_PAGE: usize = 2 << 20;

/// Zeroed memory, or an error where the system has none.
pub fn zeroed(len: u64) -> Result<Vec<u8>> {
    bytemuck::allocation::try_zeroed_vec(len as usize)
        .map_err(|()| Error::new(ErrorKind::Os(libc::ENOMEM), format!("cannot allocate {len} bytes")))
}

pub enum MemoryBlock {
    Allocated(Vec<u8>),
    /// The range is the usable part. The rest of the mapping is never touched, and so takes no memory.
    Mapped(MmapMut, Range<usize>),
}

impl MemoryBlock {
    /// A page-aligned block, and returns to the system when it is dropped. It asks for the huge pages
    /// that it fills: each takes one fault instead of 512, and is pinned for a reply in half the time.
    pub fn map(len: usize) -> Result<Self> {
        let alignment = if len < HUGE_PAGE { 1 } else { HUGE_PAGE };
        let memory = MmapMut::map_anon(len.saturating_add(alignment - 1))?;
        let start = memory.as_ptr().align_offset(alignment);
        match len {
            ..HUGE_PAGE => platform::populate(&memory),
            _ => platform::prefer_huge_pages(&memory, start, len / HUGE_PAGE * HUGE_PAGE),
        }
        Ok(Self::Mapped(memory, start..start + len))
    }
}

impl Default for MemoryBlock {
    fn default() -> Self {
        Self::Allocated(Vec::new())
    }
}

impl Deref for MemoryBlock {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Allocated(bytes) => bytes,
            Self::Mapped(memory, usable) => &memory[usable.clone()],
        }
    }
}

impl DerefMut for MemoryBlock {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Allocated(bytes) => bytes,
            Self::Mapped(memory, usable) => &mut memory[usable.clone()],
        }
    }
}
