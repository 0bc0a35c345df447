//! The Blosc2 filter. An HDF5 chunk is stored as a [`frame`], which holds Blosc2's own [`chunk`]s, usually
//! one. Those are cut into blocks, each of which is [`filters`]ed and then goes to one of the [`compressors`].
//! In the n-dimensional form, b2nd, a block is one of the [`tiles`] of an array rather than a run of bytes.
//!
//! A frame describes itself, so the parameters matter only for encoding: a version, the block size, the
//! element size, the chunk size, the level, the filter, the compressor and, for b2nd, the rank and the shape.

mod chunk;
mod compressors;
mod filters;
mod frame;
mod msgpack;
mod tiles;

use std::mem;

use super::blosc::{self, COMPRESSORS};
use super::filter::{Codec, Fault, FilterDef, FilterInput, Outcome, claim, compressed_limit, too_large};
use super::scratch::Contexts;
use chunk::Method;
use compressors::Compressor;
use frame::Frame;
use h5fs_base::error::{Error, Result};
use h5fs_base::geometry::element_count;
use tiles::Tiling;

pub const FILTER: FilterDef = FilterDef { id: 32026, name: "blosc2", open, parse, complete };

const VERSION: u32 = 1;
/// In the order of their codes. The code after these truncates precision, which loses data.
const LOSSLESS_FILTERS: [&str; 4] = ["noshuffle", "shuffle", "bitshuffle", "delta"];
const DEFAULT_LEVEL: u32 = 5;
/// Blosc2 counts bytes in 31 bits, headers and padding included.
const MAX_CHUNK: usize = 2000 << 20;
/// A block and its filtered copy fit the processor's L2 cache.
const DEFAULT_BLOCK: usize = 256 << 10;
/// Blosc2 reads no block of 512 MiB, and a tiny one is mostly overhead.
const BLOCKS: std::ops::RangeInclusive<usize> = 128..=256 << 20;
/// A frame up to this size is believed whatever the parameters say, as those may come from another dataset.
const MODEST_FRAME: usize = 64 << 20;
/// The ranks that every release of the reference filter reads as b2nd.
const B2ND_RANKS: std::ops::RangeInclusive<usize> = 2..=8;

const BAD_HEADER: Fault = Fault::Damaged("a header is invalid");

struct Blosc2 {
    method: Method,
    block_len: usize,
    /// The most that a frame may hold.
    limit: usize,
    /// The shape of the HDF5 chunk, if it is to be stored as b2nd.
    shape: Option<Vec<u64>>,
}

fn open(parameters: &[u32]) -> Result<Box<dyn Codec>> {
    let parameter = |index: usize, default: u32| parameters.get(index).copied().unwrap_or(default);
    let compressor = Compressor::from_code(parameter(6, 0)).ok_or(compressors::UNKNOWN)?;
    let extents = parameters.get(8..).unwrap_or_default();
    let has_shape = extents.len() > 1 && extents.len() == parameter(7, 0) as usize;
    Ok(Box::new(Blosc2 {
        method: Method {
            // libhdf5 fills in no sizes for variable-length elements.
            element_size: parameter(2, 1).max(1) as usize,
            level: parameter(4, DEFAULT_LEVEL).min(9) as u8,
            filter: u8::try_from(parameter(5, filters::SHUFFLE.into())).unwrap_or(u8::MAX),
            compressor,
        },
        block_len: Some(parameter(1, 0) as usize).filter(|len| BLOCKS.contains(len)).unwrap_or(DEFAULT_BLOCK),
        limit: match parameter(3, 0) {
            0 => usize::MAX,
            len => compressed_limit(len as usize).max(MODEST_FRAME),
        },
        shape: has_shape.then(|| extents.iter().map(|&extent| extent.into()).collect()),
    }))
}

/// Whether the parameters ask for a filter or a compressor that may change values, such as JPEG 2000.
pub fn is_lossy(parameters: &[u32]) -> bool {
    let parameter = |index: usize| parameters.get(index).copied().unwrap_or(0);
    parameter(5) as usize >= LOSSLESS_FILTERS.len() || Compressor::from_code(parameter(6)).is_none()
}

/// The defaults are hdf5plugin's.
fn parse(words: &[&str]) -> Result<Vec<u32>> {
    let parsed = blosc::parse_settings(FILTER.name, words, &LOSSLESS_FILTERS, Compressor::BloscLz as u32)?;
    match Compressor::from_code(parsed[2]) {
        Some(_) => Ok(parsed),
        None => Err(Error::invalid("only blosc has snappy")),
    }
}

fn complete(parsed: &[u32], input: &FilterInput) -> Option<Vec<u32>> {
    if input.bytes() > MAX_CHUNK as u64 || input.element_size as usize > *BLOCKS.end() {
        return None;
    }
    let mut parameters = [&[VERSION, 0, input.element_size, input.bytes() as u32], parsed].concat();
    if B2ND_RANKS.contains(&input.shape.len()) {
        parameters.push(input.shape.len() as u32);
        parameters.extend(input.shape.iter().map(|&extent| extent as u32));
    }
    Some(parameters)
}

impl Codec for Blosc2 {
    fn decode(&self, stored: &[u8], out: &mut [u8], contexts: &mut Contexts) -> Outcome<usize> {
        let frame = Frame::parse(stored)?;
        let len = frame.tiling.as_ref().map_or(frame.len, Tiling::array_len);
        if len > self.limit {
            return Err(BAD_HEADER);
        }
        let out = claim(out, len)?;
        let chunks = frame.chunks(contexts)?;
        match &frame.tiling {
            Some(tiling) => {
                // Another shape of the same size would put the values in the wrong places.
                if self.shape.as_ref().is_some_and(|shape| *shape != tiling.shape) {
                    return Err(Fault::Damaged("the array's shape is not the chunk's"));
                }
                let mut tile = mem::take(&mut contexts.tile);
                let outcome = tiling.decode(chunks, out, &mut tile, contexts);
                contexts.tile = tile;
                outcome?;
            }
            None => {
                for (chunk, out) in chunks.zip(out.chunks_mut(frame.chunk_len)) {
                    chunk?.decode(out, contexts)?;
                }
            }
        }
        Ok(len)
    }

    fn encode(&self, chunk: &[u8], contexts: &mut Contexts) -> Result<Vec<u8>> {
        let size = self.method.element_size;
        if !self.can_encode() {
            return Err(Error::io("h5fs does not write lossy data"));
        }
        // An earlier filter may have changed the length, and the chunk is then no array.
        let is_array =
            |shape: &&Vec<u64>| element_count(shape).checked_mul(size as u64) == Some(chunk.len() as u64);
        let tiling =
            self.shape.as_ref().filter(is_array).map(|shape| Tiling::new(shape, size, self.block_len));
        let padded = tiling.as_ref().map(|tiling| tiling.cut(chunk));
        let data = padded.as_deref().unwrap_or(chunk);
        // PyTables reads single blocks of a table, and counts on each to hold whole rows.
        let whole_elements = (self.block_len.min(data.len()) / size).max(1) * size;
        let block_len = tiling.as_ref().map_or(whole_elements.min(data.len()), Tiling::block_len);
        if data.len() > MAX_CHUNK || chunk.len() > self.limit || block_len > *BLOCKS.end() {
            return Err(too_large());
        }
        frame::write(data, block_len.max(1), &self.method, tiling.as_ref(), contexts)
    }

    fn can_encode(&self) -> bool {
        usize::from(self.method.filter) < LOSSLESS_FILTERS.len()
    }

    fn settings(&self) -> String {
        let Method { level, filter, compressor, .. } = self.method;
        let filter = match LOSSLESS_FILTERS.get(usize::from(filter)) {
            Some(name) => (*name).to_owned(),
            None if filter == filters::TRUNCATE => "truncate".to_owned(),
            None => format!("filter{filter}"),
        };
        format!(":{}:{level}:{filter}", COMPRESSORS[compressor as usize].to_string_lossy())
    }
}
