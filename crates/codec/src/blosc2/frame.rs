//! A contiguous frame: a header, the chunks, one more chunk that holds their offsets, and a trailer. Header
//! and trailer are MessagePack, with every number at a fixed offset. Only the header's metalayers, which are
//! named runs of bytes, vary in length.

use super::chunk::{self, Blosc2Chunk, Method};
use super::compressors::Compressor;
use super::msgpack::{
    ARRAY_16, BYTES_32, EXTENSION_16, FALSE, INT_16, INT_32, INT_64, MAP_16, SHORT_ARRAY, SHORT_TEXT,
    UINT_16, UINT_64, put_number, take_number, width,
};
use super::tiles::Tiling;
use super::{BAD_HEADER, filters};
use crate::filter::{CUT_SHORT, Fault, Outcome, take, take_array};
use crate::scratch::Contexts;
use h5fs_base::error::Result;

const MAGIC: &[u8] = b"\xA8b2frame\0";
/// Version 2 of the format, with offsets of 64 bits.
const FORMAT: u8 = 0x12;
/// The bits of the format that stand for chunks or blocks of varying length.
const VARYING_LENGTHS: u8 = 0xC0;
/// Where the list of metalayers begins.
const METALAYERS: usize = 87;
const B2ND: &[u8] = b"b2nd";
/// What b2nd was called at first.
const CATERVA: &[u8] = b"caterva";
/// A version, no metalayers, the trailer's own length, and no fingerprint.
const TRAILER: &[u8; 35] =
    b"\x94\x01\x93\xCD\0\x06\xDE\0\0\xDC\0\0\xCE\0\0\0\x23\xD8\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0";
/// An offset with this bit stands for a chunk of one value, whose kind is in the rest of the top byte.
const SPECIAL_OFFSET: u64 = 1 << 63;
/// The most chunks in a frame. The reference filter writes one.
const MAX_CHUNKS: usize = 1 << 20;

pub struct Frame<'a> {
    /// The decoded bytes in all chunks, and in each but the last.
    pub len: usize,
    pub chunk_len: usize,
    pub tiling: Option<Tiling>,
    element_size: usize,
    chunks: &'a [u8],
    index: &'a [u8],
}

impl<'a> Frame<'a> {
    pub fn parse(stored: &'a [u8]) -> Outcome<Self> {
        let fields = &mut stored.get(1..).ok_or(CUT_SHORT)?;
        if take(fields, MAGIC.len())? != MAGIC {
            return Err(BAD_HEADER);
        }
        let header_len = take_number(fields, INT_32)?;
        // Like the reference filter, ignore what follows the frame.
        let frame = stored.get(..take_number(fields, UINT_64)?).ok_or(CUT_SHORT)?;
        let [_, format, ..] = take_array::<5>(fields)?;
        let len = take_number(fields, INT_64)?;
        let chunks_len = take_number(fields, INT_64)?;
        let element_size = take_number(fields, INT_32)?;
        let _block_len = take_number(fields, INT_32)?;
        let chunk_len = take_number(fields, INT_32)?;
        if format & VARYING_LENGTHS != 0 {
            return Err(Fault::Foreign("its chunks or blocks vary in length"));
        }
        if chunk_len == 0 || element_size == 0 || len.div_ceil(chunk_len) > MAX_CHUNKS {
            return Err(BAD_HEADER);
        }
        let (header, body) = frame.split_at_checked(header_len).ok_or(BAD_HEADER)?;
        let (chunks, index) = body.split_at_checked(chunks_len).ok_or(BAD_HEADER)?;
        let tiling = find_b2nd(header)?.map(|layer| Tiling::parse(layer, chunk_len)).transpose()?;
        if tiling.as_ref().is_some_and(|tiling| tiling.padded_lens() != (len, chunk_len)) {
            return Err(BAD_HEADER);
        }
        Ok(Self { len, chunk_len, tiling, element_size, chunks, index })
    }

    /// As many chunks as the frame's length calls for.
    pub fn chunks(
        &self,
        contexts: &mut Contexts,
    ) -> Outcome<impl Iterator<Item = Outcome<Blosc2Chunk<'a>>> + use<'a>> {
        let Self { len, chunk_len, element_size, chunks, .. } = *self;
        let mut offsets = vec![[0; 8]; len.div_ceil(chunk_len)];
        Blosc2Chunk::parse(self.index)?.decode(offsets.as_flattened_mut(), contexts)?;
        Ok(offsets.into_iter().map(u64::from_le_bytes).enumerate().map(move |(number, offset)| {
            if offset & SPECIAL_OFFSET == 0 {
                return Blosc2Chunk::parse(chunks.get(offset as usize..).ok_or(BAD_HEADER)?);
            }
            let [0, 0, 0, 0, 0, 0, 0, kind] = (offset ^ SPECIAL_OFFSET).to_le_bytes() else {
                return Err(BAD_HEADER);
            };
            Blosc2Chunk::special(kind, element_size, chunk_len.min(len - number * chunk_len), &[])
        }))
    }
}

/// The content of the metalayer that describes an array.
fn find_b2nd(header: &[u8]) -> Outcome<Option<&[u8]>> {
    let list = &mut header.get(METALAYERS + 1..).ok_or(BAD_HEADER)?;
    let _list_len = take_number(list, UINT_16)?;
    for _ in 0..take_number(list, MAP_16)? {
        let [marker] = take_array(list)?;
        let name = take(list, marker.checked_sub(SHORT_TEXT).ok_or(BAD_HEADER)?.into())?;
        let layer = &mut header.get(take_number(list, INT_32)?..).ok_or(BAD_HEADER)?;
        if name == B2ND || name == CATERVA {
            let len = take_number(layer, BYTES_32)?;
            return take(layer, len).map(Some);
        }
    }
    Ok(None)
}

/// A frame of one chunk.
pub fn write(
    data: &[u8],
    block_len: usize,
    method: &Method,
    tiling: Option<&Tiling>,
    contexts: &mut Contexts,
) -> Result<Vec<u8>> {
    const INDEX: Method =
        Method { element_size: 8, level: 0, filter: filters::NONE, compressor: Compressor::BloscLz };
    /// Leaves it to later writers whether to split blocks.
    const SPLIT_MODE: u8 = 3;
    const FIELDS: u8 = 14;

    let metalayers = metalayers(tiling);
    let header_len = METALAYERS + metalayers.len();
    let mut frame = vec![0; header_len];
    chunk::write(data, block_len, method, &mut frame, contexts)?;
    let chunks_len = frame.len() - header_len;
    chunk::write(&0u64.to_le_bytes(), 8, &INDEX, &mut frame, contexts)?;
    frame.extend(TRAILER);

    let mut header = [&[SHORT_ARRAY + FIELDS], MAGIC].concat();
    put_number(&mut header, INT_32, header_len);
    put_number(&mut header, UINT_64, frame.len());
    header.extend([SHORT_TEXT + 4, FORMAT, 0, (method.level << 4) | method.compressor as u8, SPLIT_MODE]);
    put_number(&mut header, INT_64, data.len());
    put_number(&mut header, INT_64, chunks_len);
    put_number(&mut header, INT_32, method.element_size);
    put_number(&mut header, INT_32, block_len);
    put_number(&mut header, INT_32, data.len());
    // The threads to compress and to decompress with, and whether the trailer has metalayers.
    put_number(&mut header, INT_16, 1);
    put_number(&mut header, INT_16, 1);
    header.extend([FALSE, EXTENSION_16, filters::SLOTS as u8]);
    header.extend(method.extended_header());
    header.extend(metalayers);
    frame[..header_len].copy_from_slice(&header);
    Ok(frame)
}

/// The names with the offsets of their contents, and then the contents.
fn metalayers(tiling: Option<&Tiling>) -> Vec<u8> {
    let count = usize::from(tiling.is_some());
    // Three markers with two numbers of 16 bits; for each name a marker, the name and a marked offset.
    let names_len = 7 + count * (1 + B2ND.len() + 5);
    let mut layers = vec![SHORT_ARRAY + 3];
    put_number(&mut layers, UINT_16, names_len);
    put_number(&mut layers, MAP_16, count);
    if tiling.is_some() {
        layers.push(SHORT_TEXT + B2ND.len() as u8);
        layers.extend(B2ND);
        put_number(&mut layers, INT_32, METALAYERS + names_len + 1 + width(ARRAY_16));
    }
    put_number(&mut layers, ARRAY_16, count);
    if let Some(content) = tiling.map(Tiling::to_metalayer) {
        put_number(&mut layers, BYTES_32, content.len());
        layers.extend(content);
    }
    layers
}
