//! Buffers and library contexts that outlive a chunk, so that decoding one allocates nothing.

use zstd::zstd_safe::{CCtx, DCtx};

use h5fs_base::memory::{HUGE_PAGE, MemoryBlock};

/// libdeflate does not tell the size of its contexts. These are about right for levels up to 9.
const INFLATER_BYTES: usize = 12 << 10;
const DEFLATER_BYTES: usize = 660 << 10;

/// One thread's working memory. It may serve any pipeline.
#[derive(Default)]
pub struct Scratch {
    /// Each step of a pipeline reads from one and writes to the other.
    pub(super) buffers: [RawBuf; 2],
    pub(super) contexts: Contexts,
}

impl Scratch {
    /// The bytes held.
    pub fn capacity(&self) -> usize {
        let Contexts { inflater, deflater, zstd, block, planes, tile } = &self.contexts;
        self.buffers.iter().chain([block, planes, tile]).map(|buffer| buffer.bytes().len()).sum::<usize>()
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
    pub block: RawBuf,
    pub planes: RawBuf,
    pub tile: RawBuf,
}

#[derive(Default)]
pub struct ZstdContexts {
    pub decoder: Option<DCtx<'static>>,
    pub encoder: Option<CCtx<'static>>,
}

/// Bytes that are never cleared between uses.
#[derive(Default)]
pub struct RawBuf(MemoryBlock);

impl RawBuf {
    /// `len` bytes of any content.
    pub fn room(&mut self, len: usize) -> &mut [u8] {
        if self.0.len() < len {
            // Whole huge pages save a decoder hundreds of page faults at first, and TLB misses later.
            let pages = len.checked_next_multiple_of(HUGE_PAGE).filter(|_| len >= HUGE_PAGE / 2);
            let mapped = pages.and_then(|pages| MemoryBlock::map(pages).ok());
            self.0 = mapped.unwrap_or_else(|| MemoryBlock::Allocated(vec![0; len]));
        }
        &mut self.0[..len]
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }
}
