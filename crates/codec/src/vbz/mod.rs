//! Nanopore's VBZ filter: the decoded length (32 bits, little-endian), then the chunk as [`Svb`] leaves
//! it, in one Zstandard frame. The parameters are the version, the size of an integer (0 for no packing),
//! whether differences are packed, and the level (0 for no Zstandard).

mod packing;
#[cfg(target_arch = "x86_64")]
mod ssse3;

use ::zstd::zstd_safe::get_frame_content_size;

use super::filter::{
    Codec, Fault, FilterDef, FilterInput, INVALID, Outcome, claim, number, take_array, too_large,
};
use super::scratch::Contexts;
use super::zstd;
use h5fs_base::error::{Error, Result};
use packing::Svb;

pub const FILTER: FilterDef = FilterDef { id: 32020, name: "vbz", open, parse, complete };

const DEFAULT_LEVEL: u32 = 1;
/// The reference filter counts bytes in 32 bits, and sets aside 4.25 for each integer.
const MAX_CHUNK: usize = 960 << 20;

struct Vbz {
    version: u32,
    packing: Option<Svb>,
    level: i32,
}

fn open(parameters: &[u32]) -> Result<Box<dyn Codec>> {
    let &[version @ (0 | 1), size @ (0 | 1 | 2 | 4), differences, ref rest @ ..] = parameters else {
        return Err(Fault::Foreign("the parameters are not those of version 0 or 1").into());
    };
    let packing =
        Svb { size: size as usize, differences: differences != 0, nibbles: version == 1 && size == 1 };
    let level = zstd::level(rest.first().or(Some(&DEFAULT_LEVEL)));
    Ok(Box::new(Vbz { version, packing: (size > 0).then_some(packing), level }))
}

/// Takes a level, `v1` and `nodelta` in any order. The defaults are those of Nanopore's fast5 files.
fn parse(words: &[&str]) -> Result<Vec<u32>> {
    let (mut version, mut differences, mut level) = (None, None, None);
    for &word in words {
        let earlier = match word {
            "v0" | "v1" => version.replace(u32::from(word == "v1")),
            "delta" | "nodelta" => differences.replace(u32::from(word == "delta")),
            _ if word.parse::<i64>().is_ok() => level.replace(number(word, "level", zstd::LEVELS)?),
            _ => return Err(Error::invalid(format!("{word:?} is not a level, v0, v1, delta or nodelta"))),
        };
        if earlier.is_some() {
            return Err(Error::invalid(format!("{word:?} repeats a setting; write it as vbz:1:v0:delta")));
        }
    }
    Ok(vec![version.unwrap_or(0), differences.unwrap_or(1), level.unwrap_or(DEFAULT_LEVEL)])
}

fn complete(parsed: &[u32], input: &FilterInput) -> Option<Vec<u32>> {
    let &[version, differences, level] = parsed else { return None };
    let divides = |size: &u32| input.whole_elements && input.element_size.is_multiple_of(*size);
    let size = [4, 2].into_iter().find(divides).unwrap_or(1);
    (input.bytes() <= MAX_CHUNK as u64).then(|| vec![version, size, differences, level])
}

impl Codec for Vbz {
    fn decode(&self, mut stored: &[u8], out: &mut [u8], contexts: &mut Contexts) -> Outcome<usize> {
        let len = u32::from_le_bytes(take_array(&mut stored)?) as usize;
        let packed_len = match self.level {
            0 => stored.len(),
            _ => get_frame_content_size(stored).ok().flatten().ok_or(INVALID)? as usize,
        };
        // Checked before memory is allocated for either length.
        if !self.packing.map_or(packed_len == len, |packing| packing.may_give(len, packed_len)) {
            return Err(Fault::Damaged("the lengths in the header disagree"));
        }
        let out = claim(out, len)?;
        match (self.packing, self.level) {
            (None, 0) => out.copy_from_slice(stored),
            (None, _) => zstd::decompress_exact(stored, out, &mut contexts.zstd)?,
            (Some(packing), 0) => packing.unpack(stored, out)?,
            (Some(packing), _) => {
                let packed = contexts.block.room(packed_len);
                zstd::decompress_exact(stored, packed, &mut contexts.zstd)?;
                packing.unpack(packed, out)?;
            }
        }
        Ok(len)
    }

    fn encode(&self, chunk: &[u8], contexts: &mut Contexts) -> Result<Vec<u8>> {
        if chunk.len() > MAX_CHUNK {
            return Err(too_large());
        }
        let packed = match self.packing {
            Some(packing) => packing.pack(chunk, &mut contexts.block)?,
            None => chunk,
        };
        let mut stored = (chunk.len() as u32).to_le_bytes().to_vec();
        match self.level {
            0 => stored.extend_from_slice(packed),
            level => zstd::compress(packed, level, &mut stored, &mut contexts.zstd)?,
        }
        Ok(stored)
    }

    fn settings(&self) -> String {
        let version = if self.version == 1 { ":v1" } else { "" };
        let delta = if self.packing.is_some_and(|packing| packing.differences) { "" } else { ":nodelta" };
        format!(":{}{version}{delta}", self.level)
    }
}
