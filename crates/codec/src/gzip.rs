//! The deflate filter, which h5py calls gzip: one zlib stream. Its parameter is the level.

use libdeflater::{CompressionLvl, Compressor, DecompressionError, Decompressor};

use super::filter::{Codec, Fault, FilterDef, INVALID, Outcome, as_parsed, one_number, too_large};
use super::noise;
use super::scratch::Contexts;
use h5fs_base::error::Result;

const DEFAULT_LEVEL: u32 = 4;
/// RFC 1950: deflate with a window of 32 KiB. The level that it also hints at is of no consequence.
const HEADER: [u8; 2] = [0x78, 0x9C];

pub const FILTER: FilterDef = FilterDef {
    id: 1,
    name: "gzip",
    open: |parameters| Ok(Box::new(Gzip { level: parameters.first().map_or(DEFAULT_LEVEL, |&n| n.min(9)) })),
    parse: |words| one_number(words, "level", 0..=9, DEFAULT_LEVEL),
    complete: as_parsed,
};

struct Gzip {
    level: u32,
}

impl Codec for Gzip {
    fn decode(&self, stored: &[u8], out: &mut [u8], contexts: &mut Contexts) -> Outcome<usize> {
        decompress(stored, out, &mut contexts.inflater)
    }

    fn encode(&self, chunk: &[u8], contexts: &mut Contexts) -> Result<Vec<u8>> {
        compress(chunk, self.level, contexts)
    }

    fn settings(&self) -> String {
        format!(":{}", self.level)
    }
}

pub fn decompress(stored: &[u8], out: &mut [u8], inflater: &mut Option<Decompressor>) -> Outcome<usize> {
    let inflater = inflater.get_or_insert_with(Decompressor::new);
    inflater.zlib_decompress(stored, out).map_err(|error| match error {
        DecompressionError::InsufficientSpace => Fault::Needs(out.len() + 1),
        DecompressionError::BadData => INVALID,
    })
}

pub fn compress(chunk: &[u8], level: u32, contexts: &mut Contexts) -> Result<Vec<u8>> {
    // Level 0 stores the bytes as they are, and compresses only the zeros that fill up the last chunk of a
    // short dataset.
    let (level, as_it_is) = match level {
        0 => (1, without_last_zeros(chunk)),
        _ => (level, noise::prefix_len(chunk)),
    };
    contexts.deflater.take_if(|(made_for, _)| *made_for != level);
    let (_, deflater) = contexts.deflater.get_or_insert_with(|| {
        (level, Compressor::new(CompressionLvl::new(level.cast_signed()).unwrap_or_default()))
    });
    let (start, rest) = chunk.split_at(as_it_is);
    let mut stored = Vec::with_capacity(deflater.zlib_compress_bound(chunk.len()));
    stored.extend(HEADER);
    // RFC 1951, 3.2.4. Stored blocks end with a whole byte, so any deflate stream can follow them.
    for block in start.chunks(u16::MAX.into()) {
        let len = block.len() as u16;
        stored.push(0);
        stored.extend([len, !len].map(u16::to_le_bytes).as_flattened());
        stored.extend(block);
    }
    let start = stored.len();
    stored.resize(start + deflater.deflate_compress_bound(rest.len()), 0);
    let len = deflater.deflate_compress(rest, &mut stored[start..]).map_err(|_| too_large())?;
    stored.truncate(start + len);
    stored.extend(libdeflater::adler32(chunk).to_be_bytes());
    Ok(stored)
}

/// The length up to the last byte that is not zero, or a few more.
fn without_last_zeros(chunk: &[u8]) -> usize {
    chunk.len() - 16 * chunk.as_rchunks::<16>().1.iter().rev().take_while(|word| **word == [0; 16]).count()
}
