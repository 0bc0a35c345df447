//! The compressors of Blosc2's streams, from the libraries that the other filters use.

use std::ffi::{c_int, c_void};

use libdeflater::Decompressor;

use crate::filter::{Fault, INVALID, Outcome, too_large};
use crate::scratch::{Contexts, ZstdContexts};
use crate::{gzip, lz4, zstd};
use h5fs_base::error::Result;

// BloscLZ is the same in both versions of Blosc. These are Blosc 1's, which `blosc-src` builds but does not declare.
unsafe extern "C" {
    fn blosclz_compress(
        level: c_int,
        input: *const c_void,
        len: c_int,
        output: *mut c_void,
        room: c_int,
        is_split: c_int,
    ) -> c_int;
    fn blosclz_decompress(input: *const c_void, len: c_int, output: *mut c_void, room: c_int) -> c_int;
}

pub const UNKNOWN: Fault = Fault::Foreign("its compressor is none of blosclz, lz4, lz4hc, zlib and zstd");

/// A run of so many bytes of 255 is refused. BloscLZ adds them up to a match's length in an `int`, which
/// twice as many would overflow, and no sound match is that long.
const ENDLESS_MATCH: usize = 4 << 20;

/// Each with its code in the filter's parameters.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Compressor {
    BloscLz = 0,
    Lz4 = 1,
    Lz4Hc = 2,
    Zlib = 4,
    Zstd = 5,
}

impl Compressor {
    const ALL: [Self; 5] = [Self::BloscLz, Self::Lz4, Self::Lz4Hc, Self::Zlib, Self::Zstd];

    pub fn from_code(code: u32) -> Option<Self> {
        Self::ALL.into_iter().find(|&compressor| compressor as u32 == code)
    }

    pub fn from_format(format: u8) -> Option<Self> {
        Self::ALL.into_iter().find(|compressor| compressor.format() == format)
    }

    /// Its code in a chunk's header.
    pub fn format(self) -> u8 {
        match self {
            Self::BloscLz => 0,
            Self::Lz4 | Self::Lz4Hc => 1,
            Self::Zlib => 3,
            Self::Zstd => 4,
        }
    }

    /// Decodes a stream, which must fill `out`.
    pub fn decompress(
        self,
        packed: &[u8],
        out: &mut [u8],
        inflater: &mut Option<Decompressor>,
        zstd: &mut ZstdContexts,
    ) -> Outcome<()> {
        let written = match self {
            Self::BloscLz => expand_blosclz(packed, out),
            Self::Lz4 | Self::Lz4Hc => return lz4::decompress(packed, out, out.len()),
            Self::Zlib => gzip::decompress(packed, out, inflater).ok(),
            Self::Zstd => return zstd::decompress_exact(packed, out, zstd),
        };
        if written == Some(out.len()) { Ok(()) } else { Err(INVALID) }
    }

    /// Appends a stream to `stored`, at a level from 1 to 9. It may append nothing if `plain` would not shrink.
    pub fn compress(
        self,
        plain: &[u8],
        level: u8,
        stored: &mut Vec<u8>,
        contexts: &mut Contexts,
    ) -> Result<()> {
        let level = c_int::from(level);
        match self {
            Self::BloscLz => append(plain, stored, |room, len| {
                // SAFETY: `plain` and `room` both have `len` bytes.
                unsafe { blosclz_compress(level, plain.as_ptr().cast(), len, room.cast(), len, 1) }
            }),
            Self::Lz4 => lz4::compress(plain, stored),
            Self::Lz4Hc => append(plain, stored, |room, len| {
                // SAFETY: `plain` and `room` both have `len` bytes.
                unsafe { lz4_sys::LZ4_compress_HC(plain.as_ptr().cast(), room.cast(), len, len, level) }
            }),
            Self::Zlib => {
                gzip::compress(plain, level.cast_unsigned(), contexts).map(|packed| stored.extend(packed))
            }
            // Blosc2 spreads its levels over Zstandard's.
            Self::Zstd => {
                let level = if level < 9 { 2 * level - 1 } else { *zstd::LEVELS.end() };
                zstd::compress(plain, level, stored, &mut contexts.zstd)
            }
        }
    }
}

fn expand_blosclz(packed: &[u8], out: &mut [u8]) -> Option<usize> {
    if packed.chunks_exact(ENDLESS_MATCH).any(|part| part.iter().all(|&byte| byte == u8::MAX)) {
        return None;
    }
    let (len, room) = (c_int::try_from(packed.len()).ok()?, c_int::try_from(out.len()).ok()?);
    // SAFETY: the lengths are those of the slices, and the decoder stays within them unless a length overflows.
    let written = unsafe { blosclz_decompress(packed.as_ptr().cast(), len, out.as_mut_ptr().cast(), room) };
    usize::try_from(written).ok()
}

/// Gives `compress` as much room at the end of `stored` as `plain` takes, and keeps what it says it wrote.
fn append(plain: &[u8], stored: &mut Vec<u8>, compress: impl FnOnce(*mut u8, c_int) -> c_int) -> Result<()> {
    let len = c_int::try_from(plain.len()).map_err(|_| too_large())?;
    let start = stored.len();
    stored.resize(start + plain.len(), 0);
    let written = compress(stored[start..].as_mut_ptr(), len);
    stored.truncate(start + usize::try_from(written).unwrap_or(0));
    Ok(())
}
