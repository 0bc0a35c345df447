//! The LZ4 filter: the decoded size (64 bits) and the block size (32 bits), then each block after its
//! stored length (32 bits), all big-endian. A block that did not shrink is stored as it is.
//! The parameter is the block size, or 0 for the default.

use std::ffi::c_int;
use std::ops::RangeInclusive;

use super::filter::{
    Codec, Fault, FilterDef, INVALID, Outcome, claim, one_number, take, take_array, too_large,
};
use super::scratch::Contexts;
use h5fs_base::error::Result;

/// Spare room after a block's output. liblz4 is several times slower on a match that ends near the end of its
/// output. Bitshuffled counts end each block in a long run, and decode twice as fast with this room.
pub const SLACK: usize = 128;

const DEFAULT_BLOCK: usize = 1 << 30;
/// What a user may ask for. A smaller number is most likely meant as a level, and would inflate the data.
const BLOCKS: RangeInclusive<i32> = 64..=DEFAULT_BLOCK as i32;

pub const FILTER: FilterDef = FilterDef {
    id: 32004,
    name: "lz4",
    open: |parameters| Ok(Box::new(Lz4 { block: parameters.first().map_or(0, |&n| n as usize) })),
    parse: |words| one_number(words, "block size in bytes (there are no levels)", BLOCKS, 0),
    // The reference filter refuses to write larger chunks.
    complete: |parsed, input| (input.bytes() <= i32::MAX as u64).then(|| parsed.to_vec()),
};

struct Lz4 {
    block: usize,
}

impl Codec for Lz4 {
    fn decode(&self, mut stored: &[u8], out: &mut [u8], _: &mut Contexts) -> Outcome<usize> {
        let (len, block) = take_header(&mut stored)?;
        if block == 0 && len > 0 {
            return Err(Fault::Damaged("the block size is 0"));
        }
        for out in claim(out, len)?.chunks_mut(block.max(1)) {
            match take_block(&mut stored)? {
                plain if plain.len() == out.len() => out.copy_from_slice(plain),
                packed => decompress(packed, out, out.len())?,
            }
        }
        Ok(len)
    }

    fn encode(&self, chunk: &[u8], _: &mut Contexts) -> Result<Vec<u8>> {
        let block = if self.block == 0 { DEFAULT_BLOCK } else { self.block.min(DEFAULT_BLOCK) };
        let mut stored = header(chunk.len(), block.min(chunk.len()))?;
        for plain in chunk.chunks(block) {
            put_block(&mut stored, |stored| {
                let start = stored.len();
                compress(plain, stored)?;
                if stored.len() - start >= plain.len() {
                    stored.truncate(start);
                    stored.extend_from_slice(plain);
                }
                Ok(())
            })?;
        }
        Ok(stored)
    }

    fn settings(&self) -> String {
        if i32::try_from(self.block).is_ok_and(|block| BLOCKS.contains(&block)) {
            format!(":{}", self.block)
        } else {
            String::new()
        }
    }
}

/// The decoded size and the block size. Bitshuffle frames its blocks in the same way.
pub fn take_header(stored: &mut &[u8]) -> Outcome<(usize, usize)> {
    let len = usize::try_from(u64::from_be_bytes(take_array(stored)?)).unwrap_or(usize::MAX);
    Ok((len, u32::from_be_bytes(take_array(stored)?) as usize))
}

pub fn take_block<'a>(stored: &mut &'a [u8]) -> Outcome<&'a [u8]> {
    let len = u32::from_be_bytes(take_array(stored)?);
    take(stored, len as usize)
}

pub fn header(len: usize, block: usize) -> Result<Vec<u8>> {
    let block = u32::try_from(block).map_err(|_| too_large())?;
    Ok([&(len as u64).to_be_bytes()[..], &block.to_be_bytes()].concat())
}

/// Puts the length of what `append` adds in front of it.
pub fn put_block(stored: &mut Vec<u8>, append: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<()> {
    stored.extend([0; 4]);
    let start = stored.len();
    append(stored)?;
    let len = u32::try_from(stored.len() - start).map_err(|_| too_large())?;
    stored[start - 4..start].copy_from_slice(&len.to_be_bytes());
    Ok(())
}

/// Decodes one block, which must give `len` bytes. The rest of `out` may be overwritten.
pub fn decompress(packed: &[u8], out: &mut [u8], len: usize) -> Outcome<()> {
    let (Ok(packed_len), Ok(room)) = (c_int::try_from(packed.len()), c_int::try_from(out.len())) else {
        return Err(INVALID);
    };
    // SAFETY: the lengths are those of the slices, and this function stays within them on any input.
    let written = unsafe {
        lz4_sys::LZ4_decompress_safe(packed.as_ptr().cast(), out.as_mut_ptr().cast(), packed_len, room)
    };
    if usize::try_from(written) == Ok(len) { Ok(()) } else { Err(INVALID) }
}

/// Appends one block to `stored`.
pub fn compress(plain: &[u8], stored: &mut Vec<u8>) -> Result<()> {
    let len = c_int::try_from(plain.len()).map_err(|_| too_large())?;
    // SAFETY: plain arithmetic, which gives 0 for a block that is too large.
    let bound = unsafe { lz4_sys::LZ4_compressBound(len) };
    let start = stored.len();
    stored.resize(start + bound as usize, 0);
    let room = stored[start..].as_mut_ptr();
    // SAFETY: `plain` has `len` bytes and `room` has `bound`.
    let written = unsafe { lz4_sys::LZ4_compress_default(plain.as_ptr().cast(), room.cast(), len, bound) };
    if written <= 0 {
        return Err(too_large());
    }
    stored.truncate(start + written as usize);
    Ok(())
}
