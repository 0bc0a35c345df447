//! The usual cell of a large table: at most 15 digits, with perhaps a minus and a point.
//!
//! All its bytes are tested at once. A loop over them would mispredict each cell's length, which takes longer
//! than the arithmetic. Any other cell is left to [`Notation`](super::Notation), which gives the same results.

use super::Kinds;
use crate::view::parse::number::store_integer;
use h5fs_base::model::{Class, Datatype};

/// A 64-bit float holds any such integer and power of ten exactly, so their quotient is correctly rounded.
const MAX_DIGITS: usize = 15;
const POWERS: [f64; 16] =
    [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15];
const EACH_BYTE: u128 = u128::MAX / 0xff;

pub struct Short {
    /// One digit in each byte, with the last in the highest.
    digits: u128,
    whole_len: usize,
    fraction_len: usize,
    starts_with_zero: bool,
    is_negative: bool,
}

impl Short {
    /// `tail` is the 16 bytes of text that end where `cell` does.
    #[inline(always)]
    pub fn parse(cell: &[u8], tail: &[u8; 16]) -> Option<Self> {
        let is_negative = *cell.first()? == b'-';
        let len = cell.len() - usize::from(is_negative);
        if !(1..=MAX_DIGITS).contains(&len) {
            return None;
        }
        let bytes = (u128::from_le_bytes(*tail) ^ (EACH_BYTE * 0x30)) & (u128::MAX << (8 * (16 - len)));
        // Adding this sets the top bit of any byte past 9.
        let others = (bytes.wrapping_add(EACH_BYTE * 0x76) | bytes) & (EACH_BYTE * 0x80);
        let (digits, whole_len, fraction_len) = if others == 0 {
            (bytes, len, 0)
        } else {
            let point = others.trailing_zeros() as usize / 8 % 16;
            let fraction_len = 15 - point;
            if others & (others - 1) != 0 || tail[point] != b'.' || fraction_len == 0 {
                return None;
            }
            let before = (1 << (8 * point)) - 1;
            ((bytes & before) << 8 | (bytes & !before << 8), len - 1 - fraction_len, fraction_len)
        };
        let starts_with_zero = tail[16 - len] == b'0';
        let is_usual = whole_len == 1 || (whole_len > 1 && !starts_with_zero);
        is_usual.then_some(Self { digits, whole_len, fraction_len, starts_with_zero, is_negative })
    }

    #[inline(always)]
    pub fn kinds(&self) -> Kinds {
        if self.fraction_len == 0 {
            return Kinds::INTEGER | Kinds::NEGATIVE.when(self.is_negative);
        }
        let may_be_grouped = (self.fraction_len == 3) & !self.starts_with_zero & (self.whole_len <= 3);
        Kinds::FLOAT | Kinds::POINT | Kinds::SURE_POINT.when(!may_be_grouped)
    }

    /// Stores the number, and returns whether it could: only the usual types are handled here.
    #[inline(always)]
    pub fn store(&self, datatype: &Datatype, out: &mut [u8]) -> bool {
        let magnitude =
            eight_digits(self.digits as u64) * 100_000_000 + eight_digits((self.digits >> 64) as u64);
        match (&datatype.class, <&mut [u8; 8]>::try_from(&mut *out)) {
            (Class::Float { .. }, Ok(out)) => {
                let value = magnitude as f64 / POWERS[self.fraction_len % 16];
                *out = (value.to_bits() | u64::from(self.is_negative) << 63).to_ne_bytes();
                true
            }
            (Class::Integer { signed, .. }, whole) if self.fraction_len == 0 => {
                let value = if self.is_negative { -magnitude } else { magnitude };
                match whole {
                    Ok(out) if *signed => {
                        *out = value.to_ne_bytes();
                        true
                    }
                    _ => store_integer(value.into(), *signed, out).is_ok(),
                }
            }
            _ => false,
        }
    }
}

/// Joins neighbouring digits into pairs, those into fours, and those into one number.
#[inline(always)]
fn eight_digits(digits: u64) -> i64 {
    let pairs = (digits * 10 + (digits >> 8)) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
    ((fours & 0xffff) * 10_000 + (fours >> 32)) as i64
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::view::cell::Notation;
    use crate::view::parse_descr;

    #[test]
    fn it_agrees_with_the_general_way() {
        let mut random = fastrand::Rng::with_seed(1);
        let notation = Notation::default();
        let mut taken = 0;
        for _ in 0..200_000 {
            let mut byte = || match random.u8(..12) {
                0 => b".-.,+e/: \xff"[random.usize(..10)],
                _ => random.u8(b'0'..=b'9'),
            };
            let text: [u8; 20] = std::array::from_fn(|_| byte());
            let cell = &text[random.usize(..=20)..];
            let Some(short) = Short::parse(cell, text.last_chunk().unwrap()) else { continue };
            assert!(short.kinds() == notation.kinds(cell), "{}", cell.escape_ascii());
            for datatype in [b"=f8", b"=i8", b"=u2"].map(|descr| parse_descr(descr).unwrap()) {
                let (mut quick, mut general) = (vec![0; datatype.size], vec![0; datatype.size]);
                if short.store(&datatype, &mut quick) {
                    notation.store(cell, &datatype, &mut general, &mut Default::default()).unwrap();
                    assert_eq!(quick, general, "{}", cell.escape_ascii());
                    taken += 1;
                }
            }
        }
        assert!(taken > 100_000);
    }
}
