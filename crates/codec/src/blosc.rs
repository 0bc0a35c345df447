//! The Blosc filter: one Blosc 1 buffer, which describes itself. The parameters matter only for
//! encoding: two versions, the element size, the chunk size, the level, the shuffle and the compressor.

use std::ffi::{CStr, c_int};

use blosc_src::{blosc_cbuffer_validate, blosc_compress_ctx, blosc_decompress_ctx};

use super::filter::{
    CUT_SHORT, Codec, Fault, FilterDef, FilterInput, INVALID, Outcome, claim, number, too_large,
};
use super::scratch::Contexts;
use h5fs_base::error::{Error, Result};

pub const FILTER: FilterDef = FilterDef { id: 32001, name: "blosc", open, parse, complete };

/// The versions of the filter and of the buffer's format.
const VERSIONS: [u32; 2] = [2, 2];
/// In the order of their codes.
pub const COMPRESSORS: [&CStr; 6] = [c"blosclz", c"lz4", c"lz4hc", c"snappy", c"zlib", c"zstd"];
const SHUFFLES: [&str; 3] = ["noshuffle", "shuffle", "bitshuffle"];
const DEFAULT_LEVEL: u32 = 5;
const BYTE_SHUFFLE: u32 = 1;
/// Also the most that Blosc adds to data that it cannot compress.
const HEADER: usize = 16;
const MAX_CHUNK: usize = i32::MAX as usize - HEADER;
const MAX_ELEMENT: u32 = 255;

struct Blosc {
    element_size: usize,
    level: u32,
    shuffle: usize,
    compressor: &'static CStr,
}

fn open(parameters: &[u32]) -> Result<Box<dyn Codec>> {
    let parameter = |index: usize, default: u32| parameters.get(index).copied().unwrap_or(default);
    Ok(Box::new(Blosc {
        element_size: shuffled_size(parameter(2, 1)) as usize,
        level: parameter(4, DEFAULT_LEVEL).min(9),
        shuffle: (parameter(5, BYTE_SHUFFLE) as usize).min(SHUFFLES.len() - 1),
        compressor: COMPRESSORS.get(parameter(6, 0) as usize).unwrap_or(&COMPRESSORS[0]),
    }))
}

/// Elements too large for the header's one byte count as single bytes.
fn shuffled_size(element_size: u32) -> u32 {
    if (1..=MAX_ELEMENT).contains(&element_size) { element_size } else { 1 }
}

/// The defaults are hdf5plugin's.
fn parse(words: &[&str]) -> Result<Vec<u32>> {
    const LZ4: u32 = 1;
    parse_settings(FILTER.name, words, &SHUFFLES, LZ4)
}

/// Takes a level, one of `shuffles` and a compressor in any order. Gives their codes in the order level,
/// shuffle, compressor.
pub fn parse_settings(
    filter: &str,
    words: &[&str],
    shuffles: &[&str],
    default_compressor: u32,
) -> Result<Vec<u32>> {
    let (mut level, mut shuffle, mut compressor) = (None, None, None);
    for &word in words {
        // The spec's parser has replaced `zlib` by its alias `gzip`, so undo that.
        let word = if word == "gzip" { "zlib" } else { word };
        let earlier =
            if let Some(code) = COMPRESSORS.iter().position(|name| name.to_bytes() == word.as_bytes()) {
                compressor.replace(code as u32)
            } else if let Some(code) = shuffles.iter().position(|name| *name == word) {
                shuffle.replace(code as u32)
            } else if word.parse::<i64>().is_ok() {
                level.replace(number(word, "level", 0..=9)?)
            } else {
                let compressors = COMPRESSORS.map(CStr::to_string_lossy).join(", ");
                let shuffles = shuffles.join(", ");
                return Err(Error::invalid(format!(
                    "{word:?} is not a level or one of {compressors}, {shuffles}"
                )));
            };
        if earlier.is_some() {
            return Err(Error::invalid(format!(
                "{word:?} repeats a setting; write it as {filter}:lz4:5:shuffle"
            )));
        }
    }
    Ok(vec![
        level.unwrap_or(DEFAULT_LEVEL),
        shuffle.unwrap_or(BYTE_SHUFFLE),
        compressor.unwrap_or(default_compressor),
    ])
}

fn complete(parsed: &[u32], input: &FilterInput) -> Option<Vec<u32>> {
    (input.bytes() <= MAX_CHUNK as u64)
        .then(|| [&VERSIONS, &[shuffled_size(input.element_size), input.bytes() as u32], parsed].concat())
}

impl Codec for Blosc {
    fn decode(&self, stored: &[u8], out: &mut [u8], _: &mut Contexts) -> Outcome<usize> {
        // The header ends with the buffer's length. Like the reference filter, ignore what follows it.
        let &[.., a, b, c, d] = stored.first_chunk::<HEADER>().ok_or(CUT_SHORT)?;
        let stored = stored.get(..u32::from_le_bytes([a, b, c, d]) as usize).ok_or(CUT_SHORT)?;
        let mut len = 0;
        // SAFETY: the length is that of the slice, and the header is read only if it fits.
        if unsafe { blosc_cbuffer_validate(stored.as_ptr().cast(), stored.len(), &mut len) } != 0 {
            return Err(Fault::Damaged("the header is invalid"));
        }
        let out = claim(out, len)?;
        // SAFETY: Blosc stays within a validated buffer, and within the `len` bytes of `out`.
        let written =
            unsafe { blosc_decompress_ctx(stored.as_ptr().cast(), out.as_mut_ptr().cast(), len, 1) };
        if usize::try_from(written) == Ok(len) { Ok(len) } else { Err(INVALID) }
    }

    fn encode(&self, chunk: &[u8], _: &mut Contexts) -> Result<Vec<u8>> {
        const AUTOMATIC_BLOCKS: usize = 0;
        if chunk.len() > MAX_CHUNK {
            return Err(too_large());
        }
        let mut stored = vec![0u8; chunk.len() + HEADER];
        // SAFETY: the lengths are those of the buffers, and the compressor's name ends in a NUL.
        let written = unsafe {
            blosc_compress_ctx(
                self.level as c_int,
                self.shuffle as c_int,
                self.element_size,
                chunk.len(),
                chunk.as_ptr().cast(),
                stored.as_mut_ptr().cast(),
                stored.len(),
                self.compressor.as_ptr(),
                AUTOMATIC_BLOCKS,
                1,
            )
        };
        if written <= 0 {
            return Err(Error::io(format!("compression failed with code {written}")));
        }
        stored.truncate(written as usize);
        Ok(stored)
    }

    fn settings(&self) -> String {
        format!(":{}:{}:{}", self.compressor.to_string_lossy(), self.level, SHUFFLES[self.shuffle])
    }
}
