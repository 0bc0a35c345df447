//! Stream VByte, as VBZ uses it: two bits for each integer, which give its length, and then the integers
//! without their leading zeros. Both parts are filled from the least significant bit on.

use crate::filter::{CUT_SHORT, INVALID, Outcome};
use crate::scratch::RawBuf;
use h5fs_base::error::{Error, Result};

/// The lengths in one byte of keys.
const PER_KEY: usize = 4;
/// The bits that each code stands for in version 1's form for single bytes.
const NIBBLE_BITS: [usize; 4] = [0, 4, 8, 16];
const BYTE_BITS: [usize; 4] = [8, 16, 24, 32];

#[derive(Clone, Copy)]
pub struct Svb {
    /// The bytes in an integer: 1, 2 or 4.
    pub size: usize,
    /// Whether each integer is stored as its difference from the last, with the sign in the lowest bit.
    pub differences: bool,
    /// Whether lengths are those of [`NIBBLE_BITS`].
    pub nibbles: bool,
}

/// How far unpacking has come.
#[derive(Clone, Copy, Default)]
pub struct Unpacked {
    pub integers: usize,
    pub bytes: usize,
    pub last: u32,
}

impl Svb {
    fn bits(self) -> [usize; 4] {
        if self.nibbles { NIBBLE_BITS } else { BYTE_BITS }
    }

    /// Whether `len` bytes of integers can take `packed_len` bytes.
    pub fn may_give(self, len: usize, packed_len: usize) -> bool {
        let count = len / self.size;
        let [least, .., most] = self.bits().map(|bits| count.div_ceil(PER_KEY) + count * bits / 8);
        len.is_multiple_of(self.size) && (least..=most).contains(&packed_len)
    }

    pub fn unpack(self, packed: &[u8], out: &mut [u8]) -> Outcome<()> {
        let keys_len = (out.len() / self.size).div_ceil(PER_KEY);
        let (keys, data) = packed.split_at_checked(keys_len).ok_or(CUT_SHORT)?;
        let done = self.unpack_signal(keys, data, out);
        let read = match self.size {
            1 => self.unpack_rest::<1>(keys, data, out, done),
            2 => self.unpack_rest::<2>(keys, data, out, done),
            _ => self.unpack_rest::<4>(keys, data, out, done),
        };
        if read == data.len() { Ok(()) } else { Err(INVALID) }
    }

    /// Unpacks most of a sequencer's signal with vector instructions, and nothing of other data.
    fn unpack_signal(self, keys: &[u8], data: &[u8], out: &mut [u8]) -> Unpacked {
        #[cfg(target_arch = "x86_64")]
        if self.size == 2 && self.differences && is_x86_feature_detected!("ssse3") {
            // SAFETY: the processor has SSSE3.
            return unsafe { super::ssse3::unpack_signal(keys, data, out) };
        }
        let _ = (keys, data, out);
        Unpacked::default()
    }

    /// Returns the bytes of `data` that the keys call for, which may be more than there are.
    fn unpack_rest<const SIZE: usize>(
        self,
        keys: &[u8],
        data: &[u8],
        out: &mut [u8],
        done: Unpacked,
    ) -> usize {
        let lengths = self.bits();
        let mut position = 8 * done.bytes;
        let mut last = done.last;
        for (index, integer) in out.as_chunks_mut::<SIZE>().0.iter_mut().enumerate().skip(done.integers) {
            let bits = lengths[usize::from((keys[index / PER_KEY] >> (2 * (index % PER_KEY))) & 3)];
            let code = ((word_at(data, position / 8) >> (position % 8)) & ((1 << bits) - 1)) as u32;
            position += bits;
            // Some writers take differences in 32 bits and others in the integer's own. Both add up alike.
            last = if self.differences {
                last.wrapping_add((code >> 1) ^ (code & 1).wrapping_neg())
            } else {
                code
            };
            integer.copy_from_slice(&last.to_le_bytes()[..SIZE]);
        }
        position.div_ceil(8)
    }

    pub fn pack<'a>(self, chunk: &[u8], buffer: &'a mut RawBuf) -> Result<&'a [u8]> {
        if !chunk.len().is_multiple_of(self.size) {
            return Err(Error::io(format!("the chunk is no whole number of {}-byte integers", self.size)));
        }
        let keys_len = (chunk.len() / self.size).div_ceil(PER_KEY);
        // No integer grows, but each is written as a whole word.
        let packed = buffer.room(keys_len + chunk.len() + size_of::<u64>());
        let (keys, data) = packed.split_at_mut(keys_len);
        keys.fill(0);
        let data_len = match self.size {
            1 => self.pack_into::<1>(chunk, keys, data),
            2 => self.pack_into::<2>(chunk, keys, data),
            _ => self.pack_into::<4>(chunk, keys, data),
        };
        Ok(&packed[..keys_len + data_len])
    }

    /// Returns the bytes written to `data`.
    fn pack_into<const SIZE: usize>(self, chunk: &[u8], keys: &mut [u8], data: &mut [u8]) -> usize {
        let lengths = self.bits();
        let unused_bits = 32 - 8 * SIZE;
        let mut position = 0;
        let mut last = 0;
        // What has been written of the byte at `position`.
        let mut pending = 0;
        for (index, integer) in chunk.as_chunks::<SIZE>().0.iter().enumerate() {
            let value =
                u32::from_le_bytes(std::array::from_fn(|byte| if byte < SIZE { integer[byte] } else { 0 }));
            // A difference wraps around in the integer's own bits, as the reference filter for x86 reads no more.
            let difference = (value.wrapping_sub(last) << unused_bits).cast_signed() >> unused_bits;
            let code = if self.differences {
                ((difference << 1) ^ (difference >> 31)).cast_unsigned()
            } else {
                value
            };
            last = value;
            let key = lengths[..3].iter().filter(|&&bits| code >> bits != 0).count();
            keys[index / PER_KEY] |= (key as u8) << (2 * (index % PER_KEY));
            let word = pending | (u64::from(code) << (position % 8));
            data[position / 8..][..size_of::<u64>()].copy_from_slice(&word.to_le_bytes());
            pending = word >> ((position % 8 + lengths[key]) / 8 * 8);
            position += lengths[key];
        }
        position.div_ceil(8)
    }
}

/// The eight bytes from `start` on, with zeros for those past the end.
fn word_at(data: &[u8], start: usize) -> u64 {
    let rest = data.get(start..).unwrap_or_default();
    let padded = || std::array::from_fn(|byte| rest.get(byte).copied().unwrap_or(0));
    u64::from_le_bytes(rest.first_chunk().copied().unwrap_or_else(padded))
}
