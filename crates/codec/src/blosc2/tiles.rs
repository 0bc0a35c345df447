//! b2nd, the n-dimensional form: an array is cut into chunks and each chunk into blocks, both in C order.
//! Those at an edge are padded to the full shape.

use std::borrow::Cow;

use super::BAD_HEADER;
use super::chunk::Blosc2Chunk;
use super::msgpack::{INT_32, INT_64, SHORT_ARRAY, TEXT_32, put_number, take_number};
use crate::filter::{Outcome, take, take_array};
use crate::scratch::{Contexts, RawBuf};
use h5fs_base::geometry::{self, Axes, Hyperslab, Region, Span, contiguous_start, element_count};

const MAX_AXES: u8 = 16;
/// Limits on padding: a block may be this many bytes larger than its array, and all blocks together
/// [`MAX_PADDING`] times larger besides. The reference filter pads no axis by more than its own length.
const SLACK: usize = 16 << 20;
const MAX_PADDING: usize = 256;

pub struct Tiling {
    pub shape: Vec<u64>,
    chunk: Vec<u64>,
    block: Vec<u64>,
    element_size: usize,
}

impl Tiling {
    /// One chunk, in blocks of up to `block_len` bytes that are each a run of the array.
    pub fn new(shape: &[u64], element_size: usize, block_len: usize) -> Self {
        let mut block = shape.to_vec();
        let mut room = (block_len / element_size).max(1) as u64;
        for extent in block.iter_mut().rev() {
            let whole = *extent;
            // Equal parts need the least padding.
            *extent = whole.div_ceil(whole.div_ceil(room));
            room = (room / whole).max(1);
        }
        Self { shape: shape.to_vec(), chunk: shape.to_vec(), block, element_size }
    }

    /// Reads the metalayer: a version, the rank, and the shapes of the array, a chunk and a block. The size of an
    /// element follows from the bytes in a chunk, since a frame may state 1 for any size above 255.
    pub fn parse(mut layer: &[u8], chunk_len: usize) -> Outcome<Self> {
        let [_, _, rank @ ..=MAX_AXES] = take_array(&mut layer)? else { return Err(BAD_HEADER) };
        let mut take_shape = |marker| -> Outcome<Vec<u64>> {
            take(&mut layer, 1)?;
            let extents = (0..rank).map(|_| match take_number(&mut layer, marker)? {
                0 => Err(BAD_HEADER),
                extent => Ok(extent as u64),
            });
            extents.collect()
        };
        let mut tiling = Self {
            shape: take_shape(INT_64)?,
            chunk: take_shape(INT_32)?,
            block: take_shape(INT_32)?,
            element_size: 1,
        };
        tiling.element_size = chunk_len / tiling.padded_lens().1;
        let len = tiling.array_len();
        let is_sane = len <= u32::MAX as usize
            && tiling.block_len() <= len + SLACK
            && tiling.padded_lens().0 <= len * MAX_PADDING + SLACK;
        if is_sane { Ok(tiling) } else { Err(BAD_HEADER) }
    }

    pub fn to_metalayer(&self) -> Vec<u8> {
        const VERSION: u8 = 0;
        const NUMPY_DTYPE: u8 = 0;
        let rank = self.shape.len() as u8;
        let mut layer = vec![SHORT_ARRAY + 7, VERSION, rank];
        for (marker, shape) in [(INT_64, &self.shape), (INT_32, &self.chunk), (INT_32, &self.block)] {
            layer.push(SHORT_ARRAY + rank);
            shape.iter().for_each(|&extent| put_number(&mut layer, marker, extent as usize));
        }
        let dtype = format!("|V{}", self.element_size);
        layer.push(NUMPY_DTYPE);
        put_number(&mut layer, TEXT_32, dtype.len());
        layer.extend(dtype.bytes());
        layer
    }

    pub fn array_len(&self) -> usize {
        self.bytes(&self.shape)
    }

    pub fn block_len(&self) -> usize {
        self.bytes(&self.block)
    }

    /// The bytes in all chunks and in one, with their padding.
    pub fn padded_lens(&self) -> (usize, usize) {
        let count = |whole, part| element_count(&parts(whole, part)) as usize;
        let chunk_len = count(&self.chunk, &self.block).saturating_mul(self.block_len());
        (count(&self.shape, &self.chunk).saturating_mul(chunk_len), chunk_len)
    }

    fn bytes(&self, shape: &[u64]) -> usize {
        (element_count(shape) as usize).saturating_mul(self.element_size)
    }

    /// For each block of a chunk, the part of the array that it holds. That of a block of padding is empty.
    fn blocks_of(&self, chunk: usize) -> impl Iterator<Item = Hyperslab> {
        let origin = corner(chunk, &parts(&self.shape, &self.chunk), &self.chunk);
        let counts = parts(&self.chunk, &self.block);
        (0..element_count(&counts) as usize).map(move |block| {
            let spans = corner(block, &counts, &self.block).into_iter().enumerate().map(|(axis, inside)| {
                let start = origin[axis] + inside;
                let end = (origin[axis] + self.chunk[axis]).min(self.shape[axis]);
                Span::dense(start, end.saturating_sub(start).min(self.block[axis]))
            });
            Hyperslab(spans.collect())
        })
    }

    /// Puts the chunks' blocks together in `out`, which is as long as the array.
    pub fn decode<'a>(
        &self,
        chunks: impl Iterator<Item = Outcome<Blosc2Chunk<'a>>>,
        out: &mut [u8],
        buffer: &mut RawBuf,
        contexts: &mut Contexts,
    ) -> Outcome<()> {
        let (block_len, size) = (self.block_len(), self.element_size);
        let (_, chunk_len) = self.padded_lens();
        for (number, chunk) in chunks.enumerate() {
            let mut chunk = chunk?;
            if chunk.len != chunk_len {
                return Err(BAD_HEADER);
            }
            for (block, slab) in self.blocks_of(number).enumerate().filter(|(_, slab)| slab.count() > 0) {
                let to = Region { shape: &self.shape, slab: &slab };
                let mut decode_into = |into: &mut [u8]| chunk.decode_block(block * block_len, into, contexts);
                if let Some(first) =
                    contiguous_start(to).filter(|_| slab.count() == element_count(&self.block))
                {
                    decode_into(&mut out[first as usize * size..][..block_len])?;
                    continue;
                }
                let tile = buffer.room(block_len);
                decode_into(tile)?;
                let from = Region { shape: &self.block, slab: &Hyperslab::whole(&slab.shape()) };
                geometry::copy(tile, from, out, to, size);
            }
        }
        Ok(())
    }

    /// The blocks of an array, one after the other, for a tiling from [`new`](Self::new).
    pub fn cut<'a>(&self, array: &'a [u8]) -> Cow<'a, [u8]> {
        let (len, _) = self.padded_lens();
        if len == array.len() {
            return array.into();
        }
        let mut blocks = vec![0; len];
        for (slab, tile) in self.blocks_of(0).zip(blocks.chunks_exact_mut(self.block_len())) {
            let to = Region { shape: &self.block, slab: &Hyperslab::whole(&slab.shape()) };
            geometry::copy(array, Region { shape: &self.shape, slab: &slab }, tile, to, self.element_size);
        }
        blocks.into()
    }
}

/// How many of `part` it takes to cover `whole` along each axis.
fn parts(whole: &[u64], part: &[u64]) -> Axes<u64> {
    whole.iter().zip(part).map(|(whole, &part)| whole.div_ceil(part)).collect()
}

/// Where the part with this number begins, among `counts` parts of the shape `part`.
fn corner(number: usize, counts: &[u64], part: &[u64]) -> Axes<u64> {
    let mut rest = number as u64;
    let mut corner: Axes<u64> = part.into();
    for (start, count) in corner.iter_mut().zip(counts).rev() {
        *start *= rest % count;
        rest /= count;
    }
    corner
}
