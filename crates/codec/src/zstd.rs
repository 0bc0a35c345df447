//! The Zstandard filter: one frame that states its decoded size. Its parameter is the level, which
//! may be negative.

use std::ops::RangeInclusive;

use zstd::zstd_safe::zstd_sys::ZSTD_ErrorCode::ZSTD_error_dstSize_tooSmall;
use zstd::zstd_safe::{self, CCtx, DCtx};

use super::filter::{Codec, Fault, FilterDef, INVALID, Outcome, as_parsed, one_number};
use super::scratch::{Contexts, ZstdContexts};
use h5fs_base::error::{Error, Result};

pub const LEVELS: RangeInclusive<i32> = -(1 << 17)..=22;
pub const DEFAULT_LEVEL: u32 = 3;

pub const FILTER: FilterDef = FilterDef {
    id: 32015,
    name: "zstd",
    open: |parameters| Ok(Box::new(Zstd { level: level(parameters.first()) })),
    parse: |words| one_number(words, "level", LEVELS, DEFAULT_LEVEL),
    complete: as_parsed,
};

struct Zstd {
    level: i32,
}

impl Codec for Zstd {
    fn decode(&self, stored: &[u8], out: &mut [u8], contexts: &mut Contexts) -> Outcome<usize> {
        decompress(stored, out, &mut contexts.zstd)
    }

    fn encode(&self, chunk: &[u8], contexts: &mut Contexts) -> Result<Vec<u8>> {
        let mut stored = Vec::new();
        compress(chunk, self.level, &mut stored, &mut contexts.zstd)?;
        Ok(stored)
    }

    fn settings(&self) -> String {
        format!(":{}", self.level)
    }
}

pub fn level(parameter: Option<&u32>) -> i32 {
    parameter.unwrap_or(&DEFAULT_LEVEL).cast_signed().clamp(*LEVELS.start(), *LEVELS.end())
}

pub fn decompress(stored: &[u8], out: &mut [u8], contexts: &mut ZstdContexts) -> Outcome<usize> {
    contexts.decoder.get_or_insert_with(DCtx::create).decompress(out, stored).map_err(|code| {
        // The library returns its error codes negated.
        if code.wrapping_neg() != ZSTD_error_dstSize_tooSmall as usize {
            return INVALID;
        }
        let stated = zstd_safe::get_frame_content_size(stored).ok().flatten().unwrap_or(0);
        Fault::Needs(usize::try_from(stated).unwrap_or(usize::MAX).max(out.len() + 1))
    })
}

/// Decodes a frame, which must fill `out`.
pub fn decompress_exact(stored: &[u8], out: &mut [u8], contexts: &mut ZstdContexts) -> Outcome<()> {
    if decompress(stored, out, contexts) == Ok(out.len()) { Ok(()) } else { Err(INVALID) }
}

/// Appends a frame to `stored`.
pub fn compress(data: &[u8], level: i32, stored: &mut Vec<u8>, contexts: &mut ZstdContexts) -> Result<()> {
    let start = stored.len();
    stored.resize(start + zstd_safe::compress_bound(data.len()), 0);
    let encoder = contexts.encoder.get_or_insert_with(CCtx::create);
    let len = encoder.compress(&mut stored[start..], data, level);
    stored.truncate(start + len.map_err(|code| Error::io(zstd_safe::get_error_name(code)))?);
    Ok(())
}
