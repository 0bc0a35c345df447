//! The bitshuffle filter: in each block, every element's first bit, then every second bit, and so on.
//!
//! Blocks hold a multiple of eight elements, and up to seven at the end stay as they are. Compressed
//! blocks are framed as in the LZ4 filter. The parameters are two versions, the element size, the
//! elements in a block (0 for the default), the compressor and its level.

use super::filter::{Codec, Fault, FilterDef, FilterInput, Outcome, claim, no_more, one_number, take};
use super::scratch::Contexts;
use super::transpose::{self, Joining};
use super::{lz4, zstd};
use h5fs_base::error::{Error, Result};

pub const FILTER: FilterDef = FilterDef { id: 32008, name: "bitshuffle", open, parse, complete };

const VERSIONS: [u32; 2] = [0, 4];
const PLAIN: u32 = 0;
const LZ4: u32 = 2;
const ZSTD: u32 = 3;

const PARTIAL_ELEMENT: &str = "the data are not a whole number of elements";
const ODD_BLOCK: &str = "the block size is not a multiple of 8";

struct Bitshuffle {
    element_size: usize,
    /// Elements in a block, or 0.
    block: usize,
    compressor: Option<Compressor>,
}

#[derive(Clone, Copy)]
enum Compressor {
    Lz4,
    Zstd(i32),
}

fn open(parameters: &[u32]) -> Result<Box<dyn Codec>> {
    let Some(&element_size @ 1..) = parameters.get(2) else {
        return Err(Error::io("the element size is missing"));
    };
    let compressor = match parameters.get(4).copied().unwrap_or(PLAIN) {
        PLAIN => None,
        LZ4 => Some(Compressor::Lz4),
        ZSTD => Some(Compressor::Zstd(zstd::level(parameters.get(5)))),
        other => return Err(Error::io(format!("compressor {other} is unknown"))),
    };
    let block = parameters.get(3).map_or(0, |&block| block as usize);
    Ok(Box::new(Bitshuffle { element_size: element_size as usize, block, compressor }))
}

fn parse(words: &[&str]) -> Result<Vec<u32>> {
    match words {
        [] | ["none"] => Ok(vec![0, PLAIN]),
        ["lz4", rest @ ..] => no_more(rest).map(|()| vec![0, LZ4]),
        ["zstd", rest @ ..] => {
            Ok([vec![0, ZSTD], one_number(rest, "level", zstd::LEVELS, zstd::DEFAULT_LEVEL)?].concat())
        }
        _ => Err(Error::invalid(format!("the compressor must be lz4 or zstd, not {:?}", words.join(":")))),
    }
}

fn complete(parsed: &[u32], input: &FilterInput) -> Option<Vec<u32>> {
    // The library counts a block's bytes in 31 bits, and a block has at least 128 elements.
    let fits = input.element_size < 1 << 23;
    (fits && input.whole_elements).then(|| [&VERSIONS[..], &[input.element_size], parsed].concat())
}

impl Bitshuffle {
    /// The bytes in a block of so many elements. The default is part of the format.
    fn block_bytes(&self, elements: usize) -> Option<usize> {
        let elements = if elements == 0 { (8192 / self.element_size / 8 * 8).max(128) } else { elements };
        elements.checked_mul(self.element_size).filter(|_| elements.is_multiple_of(8))
    }

    /// How many of `len` bytes are in blocks.
    fn in_blocks(&self, len: usize) -> Option<usize> {
        len.is_multiple_of(self.element_size).then(|| len / self.element_size / 8 * 8 * self.element_size)
    }
}

impl Codec for Bitshuffle {
    fn decode(&self, stored: &[u8], out: &mut [u8], contexts: &mut Contexts) -> Outcome<usize> {
        self.decode_last(stored, out, Joining::default(), contexts)
    }

    fn decode_last(
        &self,
        mut stored: &[u8],
        out: &mut [u8],
        how: Joining,
        contexts: &mut Contexts,
    ) -> Outcome<usize> {
        let (len, block) = match self.compressor {
            None => (stored.len(), self.block),
            Some(_) => lz4::take_header(&mut stored).map(|(len, bytes)| (len, bytes / self.element_size))?,
        };
        let block = self.block_bytes(block).ok_or(Fault::Damaged(ODD_BLOCK))?;
        let in_blocks = self.in_blocks(len).ok_or(Fault::Damaged(PARTIAL_ELEMENT))?;
        let (blocks, rest) = claim(out, len)?.split_at_mut(in_blocks);
        for out in blocks.chunks_mut(block) {
            let bits = match self.compressor {
                None => take(&mut stored, out.len())?,
                Some(compressor) => {
                    let packed = lz4::take_block(&mut stored)?;
                    let bits = contexts.block.room(out.len() + lz4::SLACK);
                    match compressor {
                        Compressor::Lz4 => lz4::decompress(packed, bits, out.len())?,
                        Compressor::Zstd(_) => {
                            zstd::decompress_exact(packed, &mut bits[..out.len()], &mut contexts.zstd)?;
                        }
                    }
                    &bits[..out.len()]
                }
            };
            transpose::bit_unshuffle(bits, out, self.element_size, how.streamed, &mut contexts.planes);
        }
        rest.copy_from_slice(take(&mut stored, rest.len())?);
        Ok(len)
    }

    fn encode(&self, chunk: &[u8], contexts: &mut Contexts) -> Result<Vec<u8>> {
        let block = self.block_bytes(self.block).ok_or_else(|| Error::io(ODD_BLOCK))?;
        let (blocks, rest) =
            chunk.split_at(self.in_blocks(chunk.len()).ok_or_else(|| Error::io(PARTIAL_ELEMENT))?);
        let mut stored =
            if self.compressor.is_some() { lz4::header(chunk.len(), block)? } else { Vec::new() };
        stored.reserve(chunk.len());
        for plain in blocks.chunks(block) {
            let bits = contexts.block.room(plain.len());
            transpose::bit_shuffle(plain, bits, self.element_size, &mut contexts.planes);
            match self.compressor {
                None => stored.extend_from_slice(bits),
                Some(compressor) => lz4::put_block(&mut stored, |stored| match compressor {
                    Compressor::Lz4 => lz4::compress(bits, stored),
                    Compressor::Zstd(level) => zstd::compress(bits, level, stored, &mut contexts.zstd),
                })?,
            }
        }
        stored.extend_from_slice(rest);
        Ok(stored)
    }

    fn settings(&self) -> String {
        match self.compressor {
            None => String::new(),
            Some(Compressor::Lz4) => ":lz4".to_owned(),
            Some(Compressor::Zstd(level)) => format!(":zstd:{level}"),
        }
    }

    fn growth(&self) -> Option<usize> {
        self.compressor.is_none().then_some(0)
    }
}
