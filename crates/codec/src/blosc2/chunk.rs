//! One of Blosc2's own chunks: a header, the offset of each block, and the blocks. A block is one stream,
//! or one for each byte of an element, and each stream follows its length. All numbers are little-endian.

use super::BAD_HEADER;
use super::compressors::{self, Compressor};
use super::filters::{self, Filters};
use crate::filter::{CUT_SHORT, Fault, INVALID, Outcome, take, take_array};
use crate::scratch::Contexts;
use h5fs_base::error::Result;

const HEADER: usize = 32;
/// The versions of the chunk's format and of the compressor's.
const VERSIONS: [u8; 2] = [5, 1];

/// Flags in the header's third byte, whose top three bits name the compressor.
const EXTENDED_HEADER: u8 = 0x05;
const STORED_PLAIN: u8 = 0x02;
const NOT_SPLIT: u8 = 0x10;
/// In the header's last byte. It changes nothing in how a chunk is stored.
const FROM_BIG_ENDIAN: u8 = 0x02;
/// In the header's last byte, these bits give the kind of a chunk that has one value.
const SPECIAL: u8 = 0x70;
const ZEROS: u8 = 1;
const NANS: u8 = 2;
const REPEATED: u8 = 3;
const NEVER_WRITTEN: u8 = 4;
/// After a negative length, this says that the stream repeats one byte: the length without its sign.
const RUN: u8 = 1;

/// A block is split into streams only if its elements have at most this size, and each stream gets
/// [`MIN_STREAM`] bytes.
const MAX_SPLIT_ELEMENT: usize = 16;
const MIN_STREAM: usize = 32;

pub struct Blosc2Chunk<'a> {
    /// The decoded bytes.
    pub len: usize,
    content: Content<'a>,
}

enum Content<'a> {
    Repeated(&'a [u8]),
    Plain(&'a [u8]),
    Blocks(Blocks<'a>),
}

struct Blocks<'a> {
    /// With the header, from which offsets count.
    stored: &'a [u8],
    block_len: usize,
    /// The number of streams in a block of full length. A shorter block is a single stream.
    streams: usize,
    compressor: Compressor,
    filters: Filters,
}

impl<'a> Blosc2Chunk<'a> {
    /// `stored` may go on after the chunk.
    pub fn parse(stored: &'a [u8]) -> Outcome<Self> {
        let fields = &mut &*stored;
        let [_, _, flags, element_size] = take_array(fields)?;
        let len = take_length(fields)?;
        let block_len = take_length(fields)?;
        let stored = stored.get(..take_length(fields)?).ok_or(CUT_SHORT)?;
        if flags & EXTENDED_HEADER != EXTENDED_HEADER {
            return Err(Fault::Foreign("it holds a chunk of Blosc 1"));
        }
        let extension @ [.., more_features, features] = take_array::<16>(fields)?;
        let body = stored.get(HEADER..).filter(|_| block_len > 0 && element_size > 0).ok_or(BAD_HEADER)?;
        let element_size = usize::from(element_size);
        if features & SPECIAL != 0 {
            return Self::special((features & SPECIAL) >> 4, element_size, len, body);
        }
        if flags & STORED_PLAIN != 0 {
            return if body.len() == len {
                Ok(Self { len, content: Content::Plain(body) })
            } else {
                Err(BAD_HEADER)
            };
        }
        if features & !FROM_BIG_ENDIAN != 0 || more_features != 0 {
            return Err(Fault::Foreign("it uses a dictionary or another rare feature"));
        }
        let blocks = Blocks {
            stored,
            block_len: block_len.min(len).max(1),
            streams: if flags & NOT_SPLIT == 0 { element_size } else { 1 },
            compressor: Compressor::from_format(flags >> 5).ok_or(compressors::UNKNOWN)?,
            filters: Filters::parse(&extension, element_size)?,
        };
        Ok(Self { len, content: Content::Blocks(blocks) })
    }

    /// A chunk of one value. `value` is what follows its header, if it has one.
    pub fn special(kind: u8, element_size: usize, len: usize, value: &'a [u8]) -> Outcome<Self> {
        let value: &[u8] = match (kind, element_size) {
            (ZEROS | NEVER_WRITTEN, _) if value.is_empty() => &[0],
            (NANS, 4) if value.is_empty() => &const { 0x7FC0_0000u32.to_le_bytes() },
            (NANS, 8) if value.is_empty() => &const { 0x7FF8_0000_0000_0000u64.to_le_bytes() },
            (REPEATED, _) if !value.is_empty() && len.is_multiple_of(value.len()) => value,
            _ => return Err(BAD_HEADER),
        };
        Ok(Self { len, content: Content::Repeated(value) })
    }

    /// Decodes all of the chunk, which must be as long as `out`.
    pub fn decode(&mut self, out: &mut [u8], contexts: &mut Contexts) -> Outcome<()> {
        if self.len != out.len() {
            return Err(BAD_HEADER);
        }
        let block_len =
            if let Content::Blocks(blocks) = &self.content { blocks.block_len } else { self.len.max(1) };
        let mut blocks = out.chunks_mut(block_len).enumerate();
        blocks.try_for_each(|(number, out)| self.decode_block(number * block_len, out, contexts))
    }

    /// Decodes the block that begins at byte `start` and is as long as `out`. The first block must come first.
    pub fn decode_block(&mut self, start: usize, out: &mut [u8], contexts: &mut Contexts) -> Outcome<()> {
        match &mut self.content {
            Content::Repeated([byte]) => out.fill(*byte),
            Content::Repeated(value)
                if start.is_multiple_of(value.len()) && out.len().is_multiple_of(value.len()) =>
            {
                out.chunks_exact_mut(value.len()).for_each(|element| element.copy_from_slice(value));
            }
            Content::Plain(bytes) => {
                out.copy_from_slice(bytes.get(start..start + out.len()).ok_or(BAD_HEADER)?)
            }
            Content::Blocks(blocks)
                if start.is_multiple_of(blocks.block_len)
                    && out.len() == blocks.block_len.min(self.len.saturating_sub(start)) =>
            {
                blocks.decode(start / blocks.block_len, out, contexts)?;
            }
            _ => return Err(BAD_HEADER),
        }
        Ok(())
    }
}

impl Blocks<'_> {
    fn decode(&mut self, number: usize, out: &mut [u8], contexts: &mut Contexts) -> Outcome<()> {
        let offset = take_length(&mut self.stored.get(HEADER + 4 * number..).ok_or(CUT_SHORT)?)?;
        let rest = &mut self.stored.get(offset..).filter(|_| offset > HEADER).ok_or(INVALID)?;
        let streams = if out.len() == self.block_len { self.streams } else { 1 };
        if out.is_empty() || !out.len().is_multiple_of(streams) {
            return Err(BAD_HEADER);
        }
        let stream_len = out.len() / streams;
        let Contexts { inflater, zstd, block, planes, .. } = contexts;
        let compressor = self.compressor;
        self.filters.undo(number == 0, out, block, planes, |filtered| {
            for stream in filtered.chunks_exact_mut(stream_len) {
                match i32::from_le_bytes(take_array(rest)?) {
                    0 => stream.fill(0),
                    value @ -255..0 if take_array(rest)? == [RUN] => stream.fill(value.unsigned_abs() as u8),
                    ..0 => return Err(INVALID),
                    len if len as usize == stream_len => stream.copy_from_slice(take(rest, stream_len)?),
                    len => compressor.decompress(take(rest, len as usize)?, stream, inflater, zstd)?,
                }
            }
            Ok(())
        })
    }
}

fn take_length(fields: &mut &[u8]) -> Outcome<usize> {
    usize::try_from(i32::from_le_bytes(take_array(fields)?)).map_err(|_| BAD_HEADER)
}

/// How to encode a chunk.
#[derive(Clone, Copy)]
pub struct Method {
    pub element_size: usize,
    pub level: u8,
    pub filter: u8,
    pub compressor: Compressor,
}

impl Method {
    /// The second half of a chunk's header, which a frame's header repeats.
    pub fn extended_header(&self) -> [u8; 16] {
        let mut extension = [0; 16];
        extension[filters::SLOTS - 1] = self.filter;
        extension[filters::SLOTS] = self.compressor as u8;
        extension
    }
}

/// Appends a chunk of less than 2 GiB to `stored`.
pub fn write(
    data: &[u8],
    block_len: usize,
    method: &Method,
    stored: &mut Vec<u8>,
    contexts: &mut Contexts,
) -> Result<()> {
    // Elements too large for the header's one byte count as single bytes.
    let element_size = u8::try_from(method.element_size).unwrap_or(1);
    let size = usize::from(element_size);
    let splits = method.filter == filters::SHUFFLE
        && size <= MAX_SPLIT_ELEMENT
        && block_len.is_multiple_of(size)
        && block_len / size >= MIN_STREAM;
    let mut flags = EXTENDED_HEADER | (method.compressor.format() << 5) | if splits { 0 } else { NOT_SPLIT };
    let start = stored.len();
    let plain_end = start + HEADER + data.len();
    stored.resize(start + HEADER + 4 * data.len().div_ceil(block_len), 0);

    let mut buffer = std::mem::take(&mut contexts.block);
    for (number, block) in data.chunks(block_len).enumerate() {
        if method.level == 0 || stored.len() >= plain_end {
            stored.resize(plain_end, 0);
            break;
        }
        let offset = (stored.len() - start) as u32;
        stored[start + HEADER + 4 * number..][..4].copy_from_slice(&offset.to_le_bytes());
        let first = (number > 0).then(|| &data[..block_len]);
        let filtered = filters::apply(method.filter, size, block, first, &mut buffer, &mut contexts.planes);
        let streams = if splits && block.len() == block_len { size } else { 1 };
        for stream in filtered.chunks(block.len() / streams) {
            write_stream(stream, method, stored, contexts)?;
        }
    }
    contexts.block = buffer;
    if stored.len() >= plain_end {
        flags |= STORED_PLAIN;
        stored.truncate(start + HEADER);
        stored.extend_from_slice(data);
    }

    let lengths = [data.len(), block_len, stored.len() - start].map(|len| (len as u32).to_le_bytes());
    let header = [&VERSIONS, &[flags, element_size], lengths.as_flattened(), &method.extended_header()];
    stored[start..][..HEADER].copy_from_slice(&header.concat());
    Ok(())
}

fn write_stream(stream: &[u8], method: &Method, stored: &mut Vec<u8>, contexts: &mut Contexts) -> Result<()> {
    if let [byte, rest @ ..] = stream
        && *rest == stream[..rest.len()]
    {
        stored.extend((-i32::from(*byte)).to_le_bytes());
        stored.extend((*byte != 0).then_some(RUN));
        return Ok(());
    }
    stored.extend([0; 4]);
    let start = stored.len();
    method.compressor.compress(stream, method.level, stored, contexts)?;
    if !(1..stream.len()).contains(&(stored.len() - start)) {
        stored.truncate(start);
        stored.extend_from_slice(stream);
    }
    let len = (stored.len() - start) as u32;
    stored[start - 4..start].copy_from_slice(&len.to_le_bytes());
    Ok(())
}
