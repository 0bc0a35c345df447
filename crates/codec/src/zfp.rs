//! The ZFP filter, for reading: a ZFP stream without its header. The first parameter holds versions, and the
//! others hold the header, which gives the type, the shape and the mode.

use bytemuck::{cast_slice, cast_slice_mut, try_cast_slice_mut};
use zfp_rs::{
    ZfpBitStreamRef, ZfpConfig, ZfpFieldMetadata, ZfpFieldMut, ZfpHeaderMask, ZfpScalar, ZfpScalarType,
};

use super::filter::{CUT_SHORT, Codec, DecodeOnlyDef, Fault, INVALID, Outcome, claim};
use super::scratch::{Contexts, RawBuf};
use h5fs_base::error::Result;

pub const FILTER: DecodeOnlyDef = DecodeOnlyDef { id: 32013, name: "zfp", open };

/// zfp-rs reads a stream in words of this many bytes. The filter writes it in single bytes.
const WORD: usize = size_of::<u64>();
/// ZFP codes blocks of this many values along each axis.
const BLOCK_SIDE: usize = 4;

struct Zfp {
    field: ZfpFieldMetadata,
    config: ZfpConfig,
    /// Whether a big-endian machine wrote the dataset, whose numbers are then expected in that order.
    is_big_endian: bool,
}

fn open(parameters: &[u32]) -> Result<Box<dyn Codec>> {
    let header = parameters.get(1..).unwrap_or_default();
    let zfp = read_header(header, false).or_else(|| read_header(header, true));
    Ok(Box::new(zfp.ok_or(Fault::Foreign("the parameters hold no header of ZFP 0.5 to 1.0"))?))
}

/// The writer took the header's bytes for numbers in its own byte order.
fn read_header(numbers: &[u32], is_big_endian: bool) -> Option<Zfp> {
    let order = if is_big_endian { u32::to_be_bytes } else { u32::to_le_bytes };
    let bytes: Vec<u8> = numbers.iter().copied().flat_map(order).collect();
    let mut buffer = RawBuf::default();
    let header = stream(&bytes, &mut buffer).read_header(ZfpHeaderMask::all()).ok()?;
    let zfp = Zfp { field: header.metadata?, config: header.config?, is_big_endian };
    (header.bits_read <= 8 * bytes.len()).then_some(zfp)
}

/// A stream over a copy of `bytes` that ends exactly at a word's end, so that the decoder notices even one
/// missing byte.
fn stream<'a>(bytes: &[u8], buffer: &'a mut RawBuf) -> ZfpBitStreamRef<'a> {
    let words = aligned(buffer, bytes.len().next_multiple_of(WORD));
    let start = words.len() - bytes.len();
    words[start..].copy_from_slice(bytes);
    let mut stream = ZfpBitStreamRef::from_words(cast_slice(words));
    stream.seek_read(8 * start as u64);
    stream
}

/// `len` bytes that start at a word.
fn aligned(buffer: &mut RawBuf, len: usize) -> &mut [u8] {
    let room = buffer.room(len + WORD);
    let start = room.as_ptr().addr().wrapping_neg() % WORD;
    &mut room[start..][..len]
}

impl Zfp {
    /// The product of the extents, each divided by `side`.
    fn count(&self, side: usize) -> usize {
        let extents = self.field.dims.into_iter().filter(|&extent| extent > 0);
        extents.fold(1, |product, extent| product.saturating_mul(extent.div_ceil(side)))
    }

    fn decode_as<T: ZfpScalar>(&self, stored: &[u8], out: &mut [u8], contexts: &mut Contexts) -> Outcome<()> {
        let mut stream = stream(stored, &mut contexts.block);
        let mut decode_into = |values: &mut [T]| {
            let mut field = ZfpFieldMut::new(values, self.field.dims).map_err(|_| INVALID)?;
            stream.decompress(&self.config, &mut field).map_err(|_| CUT_SHORT)
        };
        let read = match try_cast_slice_mut(out) {
            Ok(values) => decode_into(values)?,
            Err(_) => {
                let values = aligned(&mut contexts.planes, out.len());
                let read = decode_into(cast_slice_mut(values))?;
                out.copy_from_slice(values);
                read
            }
        };
        // There is no checksum, but damage tends to change where the stream ends. Only zeros, a writer's
        // padding, may be left over.
        let unread = stream.capacity().checked_sub(read).ok_or(CUT_SHORT)?;
        if stored[stored.len().saturating_sub(unread)..].iter().any(|&byte| byte != 0) {
            return Err(INVALID);
        }
        if self.is_big_endian {
            out.chunks_exact_mut(size_of::<T>()).for_each(<[u8]>::reverse);
        }
        Ok(())
    }
}

impl Codec for Zfp {
    fn decode(&self, stored: &[u8], out: &mut [u8], contexts: &mut Contexts) -> Outcome<usize> {
        // Every block takes a bit at least.
        if self.count(BLOCK_SIDE).div_ceil(8) > stored.len() {
            return Err(CUT_SHORT);
        }
        let out = claim(out, self.count(1).saturating_mul(self.field.scalar_type.size()))?;
        match self.field.scalar_type {
            ZfpScalarType::I32 => self.decode_as::<i32>(stored, out, contexts),
            ZfpScalarType::I64 => self.decode_as::<i64>(stored, out, contexts),
            ZfpScalarType::F32 => self.decode_as::<f32>(stored, out, contexts),
            ZfpScalarType::F64 => self.decode_as::<f64>(stored, out, contexts),
        }?;
        Ok(out.len())
    }

    fn can_encode(&self) -> bool {
        false
    }
}
