//! Decodes the scale-offset filter; libhdf5 does the encoding.
//!
//! A chunk starts with a number of bits and its least value. Each element follows as its distance from
//! that value, packed into so many bits from the highest down. For floats the distance has been multiplied
//! by a power of ten and rounded. Where there is a fill value, the largest code stands for it.

use super::filter::{CUT_SHORT, Codec, Fault, Outcome, claim, take, take_array};
use super::scratch::Contexts;
use h5fs_base::error::{Error, Result};

pub const ID: u32 = 6;
pub const NAME: &str = "scaleoffset";
/// The first parameter.
const DECIMAL_SCALING: u32 = 0;
pub const INTEGER_SCALING: u32 = 2;
/// The bytes that a chunk keeps for its least value.
const ROOM_FOR_LEAST: usize = 16;

struct ScaleOffset {
    count: usize,
    size: usize,
    big_endian: bool,
    /// The bits of the value.
    fill: Option<u64>,
    scaling: Scaling,
}

#[derive(Clone, Copy, PartialEq)]
enum Scaling {
    /// Integers that were asked to keep all their bits are stored as they are, with no header.
    None,
    Integer,
    Decimals(i32),
}

pub fn open(parameters: &[u32]) -> Result<Box<dyn Codec>> {
    let unusual = || Error::io("unusual parameters");
    // On a big-endian machine, libhdf5 reads the fill value and unpacked chunks differently.
    let usable = <&[u32; 20]>::try_from(parameters).ok().filter(|_| cfg!(target_endian = "little"));
    let Some(&[method, factor, count, class, size, 0 | 1, order @ (0 | 1), fills @ (0 | 1), low, high, ..]) =
        usable
    else {
        return Err(unusual());
    };
    let scaling = match (method, class, size) {
        (INTEGER_SCALING, 0, 1 | 2 | 4 | 8) if factor == 8 * size => Scaling::None,
        (INTEGER_SCALING, 0, 1 | 2 | 4 | 8) if factor < 8 * size => Scaling::Integer,
        (DECIMAL_SCALING, 1, 4 | 8) => Scaling::Decimals(factor.cast_signed()),
        _ => return Err(unusual()),
    };
    let fill = (fills == 1).then_some(u64::from(high) << 32 | u64::from(low));
    Ok(Box::new(ScaleOffset {
        count: count as usize,
        size: size as usize,
        big_endian: order == 1,
        fill,
        scaling,
    }))
}

impl Codec for ScaleOffset {
    fn decode(&self, mut stored: &[u8], out: &mut [u8], contexts: &mut Contexts) -> Outcome<usize> {
        if self.scaling == Scaling::None {
            claim(out, stored.len())?.copy_from_slice(stored);
            return Ok(stored.len());
        }
        let out = claim(out, self.count.saturating_mul(self.size))?;
        let bits = u32::from_le_bytes(take_array(&mut stored)?) as usize;
        let [least_len] = take_array(&mut stored)?;
        let least = take(&mut stored, ROOM_FOR_LEAST)?[..least_len.min(8).into()].iter();
        let least = least.rfold(0, |value, &byte| value << 8 | u64::from(byte));
        if bits > 8 * self.size {
            return Err(Fault::Damaged("the codes have more bits than the elements"));
        }
        let packed = stored.get(..self.count.saturating_mul(bits).div_ceil(8)).ok_or(CUT_SHORT)?;
        if bits == 8 * self.size {
            out.copy_from_slice(packed);
        } else {
            // With padding behind the codes, each can be cut from one wide load.
            let padded = contexts.block.room(packed.len() + size_of::<u128>());
            padded[..packed.len()].copy_from_slice(packed);
            self.restore(padded, bits, least, out);
        }
        if self.big_endian {
            out.chunks_exact_mut(self.size).for_each(<[u8]>::reverse);
        }
        Ok(out.len())
    }

    fn encode(&self, _: &[u8], _: &mut Contexts) -> Result<Vec<u8>> {
        Err(Error::io("only libhdf5 can encode it"))
    }

    fn can_encode(&self) -> bool {
        false
    }
}

impl ScaleOffset {
    /// The floats are rounded at the same steps as in libhdf5, and so come out the same to the last bit.
    fn restore(&self, packed: &[u8], bits: usize, least: u64, out: &mut [u8]) {
        let integer = |code: u64| code.wrapping_add(least);
        match (self.scaling, self.size) {
            (Scaling::Decimals(decimals), 4) => {
                let (scale, least) = (10f32.powf(decimals as f32), f32::from_bits(least as u32));
                self.unpack::<4>(packed, bits, out, |code| {
                    (code as i32 as f32 / scale + least).to_bits().into()
                });
            }
            (Scaling::Decimals(decimals), _) => {
                let (scale, least) = (10f64.powf(decimals.into()), f64::from_bits(least));
                self.unpack::<8>(packed, bits, out, |code| (code as i64 as f64 / scale + least).to_bits());
            }
            (_, 1) => self.unpack::<1>(packed, bits, out, integer),
            (_, 2) => self.unpack::<2>(packed, bits, out, integer),
            (_, 4) => self.unpack::<4>(packed, bits, out, integer),
            _ => self.unpack::<8>(packed, bits, out, integer),
        }
    }

    /// Stores the `value` of each code, which has fewer than 64 bits, in little-endian order.
    fn unpack<const SIZE: usize>(
        &self,
        packed: &[u8],
        bits: usize,
        out: &mut [u8],
        value: impl Fn(u64) -> u64,
    ) {
        let (fill_code, fill) = self.fill.map_or((u64::MAX, 0), |fill| ((1 << bits) - 1, fill));
        for (index, element) in out.as_chunks_mut::<SIZE>().0.iter_mut().enumerate() {
            let (byte, bit) = (index * bits / 8, index * bits % 8);
            let wide = packed[byte..].first_chunk().map_or(0, |bytes| u128::from_be_bytes(*bytes));
            let code = (wide << bit >> 65) as u64 >> (63 - bits);
            element
                .copy_from_slice(&if code == fill_code { fill } else { value(code) }.to_le_bytes()[..SIZE]);
        }
    }
}

#[cfg(all(test, target_endian = "little"))]
mod tests {
    use super::*;

    fn decode(parameters: &[u32], stored: &[u8]) -> Option<Vec<u8>> {
        let mut all = [0; 20];
        all[..parameters.len()].copy_from_slice(parameters);
        let mut out = vec![0; 1000];
        let len = open(&all).ok()?.decode(stored, &mut out, &mut Contexts::default()).ok()?;
        Some(out[..len].to_vec())
    }

    fn chunk(bits: u32, least: u64, packed: &[u8]) -> Vec<u8> {
        [&bits.to_le_bytes()[..], &[8], &u128::from(least).to_le_bytes(), packed].concat()
    }

    /// h5py cannot make a dataset without a fill value.
    #[test]
    fn the_largest_code_is_a_value_unless_there_is_a_fill_value() {
        let bytes = |fills| [INTEGER_SCALING, 0, 3, 0, 1, 0, 0, fills, 42];
        // The codes 1, 7 and 2.
        let stored = chunk(3, 100, &[0b0011_1101, 0]);
        assert_eq!(decode(&bytes(0), &stored), Some(vec![101, 107, 102]));
        assert_eq!(decode(&bytes(1), &stored), Some(vec![101, 42, 102]));
        assert_eq!(decode(&bytes(0), &chunk(0, 100, &[])), Some(vec![100; 3]));
        assert_eq!(decode(&bytes(0), &stored[..stored.len() - 1]), None);
        assert_eq!(decode(&bytes(0), &chunk(9, 100, &[0; 9])), None);
    }

    #[test]
    fn any_parameters_and_bytes_give_an_error_or_all_elements() {
        let (rng, mut decoded) = (&mut fastrand::Rng::with_seed(1), 0);
        for _ in 0..20_000 {
            let (count, size) = (rng.choice([0, 1, 9, 100, u32::MAX]).unwrap(), rng.u32(..9));
            let (class, factor) = (rng.u32(..2), rng.choice([0, 3, 400, u32::MAX]).unwrap());
            let parameters = [2 - 2 * class, factor, count, class, size, 1, rng.u32(..3), rng.u32(..2)];
            let mut stored = chunk(rng.u32(..70), rng.u64(..), &[rng.u8(..); 800]);
            stored[4] = rng.u8(..);
            if let Some(out) = decode(&parameters, &stored[..rng.usize(..stored.len())]) {
                assert_eq!(out.len(), (count * size) as usize);
                decoded += 1;
            }
        }
        assert!(decoded > 500);
    }
}
