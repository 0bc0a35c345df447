//! Buffers and library contexts that outlive a chunk, so that decoding one allocates nothing.

use memmap2::{Advice, MmapMut};
use zstd::zstd_safe::{CCtx, DCtx};

/// libdeflate does not tell the size of its contexts. These are about right for levels up to 9.
const INFLATER_BYTES: usize = 12 << 10;
const DEFLATER_BYTES: usize = 660 << 10;
pub const HUGE_PAGE: usize = 2 << 20;

/// One thread's working memory. It may serve any pipeline.
#[derive(Default)]
pub struct Scratch {
    /// Stages read from one and write to the other.
    pub(super) buffers: [Buffer; 2],
    pub(super) contexts: Contexts,
}

impl Scratch {
    /// The bytes held.
    pub fn capacity(&self) -> usize {
        let Contexts { inflater, deflater, zstd, block, planes } = &self.contexts;
        self.buffers.iter().chain([block, planes]).map(|buffer| buffer.bytes().len()).sum::<usize>()
            + inflater.as_ref().map_or(0, |_| INFLATER_BYTES)
            + deflater.as_ref().map_or(0, |_| DEFLATER_BYTES)
            + zstd.decoder.as_ref().map_or(0, DCtx::sizeof)
            + zstd.encoder.as_ref().map_or(0, CCtx::sizeof)
    }
}

/// What a filter may use within one call. Each part is made on first use.
#[derive(Default)]
pub struct Contexts {
    pub inflater: Option<libdeflater::Decompressor>,
    /// With the level that it was made for.
    pub deflater: Option<(u32, libdeflater::Compressor)>,
    pub zstd: ZstdContexts,
    pub block: Buffer,
    pub planes: Buffer,
}

#[derive(Default)]
pub struct ZstdContexts {
    pub decoder: Option<DCtx<'static>>,
    pub encoder: Option<CCtx<'static>>,
}

/// Bytes that are never cleared between uses.
pub enum Buffer {
    Small(Vec<u8>),
    /// Whole huge pages, which spare a decoder hundreds of faults at first and of page walks later.
    Large(MmapMut),
}

impl Default for Buffer {
    fn default() -> Self {
        Self::Small(Vec::new())
    }
}

impl Buffer {
    /// `len` bytes of any content.
    pub fn room(&mut self, len: usize) -> &mut [u8] {
        if self.bytes().len() < len {
            // Fresh zeroed pages cost nothing until touched, whereas `resize` would copy and clear.
            *self = Self::large(len).unwrap_or_else(|| Self::Small(vec![0; len]));
        }
        match self {
            Self::Small(bytes) => &mut bytes[..len],
            Self::Large(memory) => &mut memory[..len],
        }
    }

    fn large(len: usize) -> Option<Self> {
        let pages = len.checked_next_multiple_of(HUGE_PAGE).filter(|_| len >= HUGE_PAGE / 2)?;
        let memory = MmapMut::map_anon(pages).ok()?;
        // Only a hint, which some kernels refuse.
        let _ = memory.advise(Advice::HugePage);
        Some(Self::Large(memory))
    }

    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Small(bytes) => bytes,
            Self::Large(memory) => memory,
        }
    }

    pub fn into_vec(self, len: usize) -> Vec<u8> {
        match self {
            Self::Small(mut bytes) => {
                bytes.truncate(len);
                bytes
            }
            Self::Large(memory) => memory[..len].to_vec(),
        }
    }
}
