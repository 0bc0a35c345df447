//! Whether two numbers of any widths differ, and by how much.

use super::Both;
use crate::view::{Binary, Float, to_f64, write_float};

/// A difference counts only if it exceeds each limit that is given.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tolerance {
    pub absolute: Option<f64>,
    /// As a share of the first number's magnitude.
    pub relative: Option<f64>,
}

/// How far apart two unequal numbers are. It is NaN or infinite if one of them is.
#[derive(Clone, Copy)]
pub struct Gap {
    absolute: f64,
    relative: f64,
}

impl Tolerance {
    #[inline]
    pub fn is_exceeded(self, gap: Option<Gap>) -> bool {
        let within = |limit: Option<f64>, size: f64| limit.is_some_and(|limit| size <= limit);
        gap.is_some_and(|gap| !within(self.absolute, gap.absolute) && !within(self.relative, gap.relative))
    }

    #[inline]
    pub fn integers_differ(self, [first, second]: Both<i128>) -> bool {
        // The distance is compared as an integer, since a float could not hold it. Rounding the limit down
        // changes nothing.
        let distance = first.abs_diff(second);
        distance > 0
            && self.absolute.is_none_or(|limit| distance > limit as u128)
            && self.relative.is_none_or(|limit| distance as f64 / first.unsigned_abs() as f64 > limit)
    }
}

impl Gap {
    /// `None` for equal numbers. Two NaNs count as equal, and so do 0 and -0.
    #[inline]
    pub fn of_doubles(first: f64, second: f64) -> Option<Self> {
        let absolute = (first - second).abs();
        (first != second && !(first.is_nan() && second.is_nan()))
            .then(|| Self { absolute, relative: absolute / first.abs() })
    }

    #[inline]
    pub fn of_floats(floats: Both<&[u8]>) -> Option<Self> {
        if floats.iter().all(|float| float.len() <= size_of::<f64>()) {
            return Self::of_doubles(to_f64(floats[0]), to_f64(floats[1]));
        }
        match floats.map(Exact::of) {
            [Some(first), Some(second)] => first.gap_to(second),
            // One is NaN or infinite, so the other's size does not matter. It is taken as 0, since rounding
            // could make it infinite too.
            exact => {
                let [first, second] = [0, 1].map(|n| exact[n].map_or_else(|| to_f64(floats[n]), |_| 0.0));
                Self::of_doubles(first, second)
            }
        }
    }

    /// The distance in the complex plane.
    pub fn of_complex(numbers: Both<&[u8]>) -> Option<Self> {
        let [first, second] = numbers.map(|number| number.split_at(number.len() / 2));
        let gaps = [Self::of_floats([first.0, second.0]), Self::of_floats([first.1, second.1])];
        let absolute = gaps.into_iter().flatten().map(|gap| gap.absolute).reduce(f64::hypot)?;
        let magnitude = to_f64(first.0).hypot(to_f64(first.1));
        // An infinite part that both share must not make every change in the other part look small.
        Some(Self { absolute, relative: if magnitude.is_finite() { absolute / magnitude } else { f64::NAN } })
    }

    /// The distance, with no more digits than floats of `width` bytes have.
    pub fn text(self, width: usize) -> Vec<u8> {
        let (single, mut text) = (self.absolute as f32, Vec::new());
        if width <= size_of::<f32>() && single.is_finite() {
            write_float(&single.to_ne_bytes(), &mut text);
        } else {
            write_float(&self.absolute.to_ne_bytes(), &mut text);
        }
        text
    }
}

/// A finite float of any width: `significand` × 2^`exponent`, where the significand is 0 or has
/// [`Exact::BITS`] bits.
#[derive(Clone, Copy)]
struct Exact {
    significand: i128,
    exponent: i32,
}

impl Exact {
    /// More than any float has, and few enough to subtract in 128 bits.
    const BITS: i32 = 126;

    fn of(float: &[u8]) -> Option<Self> {
        let (negative, Float::Finite { significand, exponent }) = Binary::split(float) else { return None };
        if significand == 0 {
            return Some(Self { significand: 0, exponent: i32::MIN / 2 });
        }
        let shift = significand.leading_zeros() as i32 - (128 - Self::BITS);
        let magnitude = (significand << shift) as i128;
        Some(Self { significand: if negative { -magnitude } else { magnitude }, exponent: exponent - shift })
    }

    fn gap_to(self, other: Self) -> Option<Gap> {
        let top = self.exponent.max(other.exponent);
        let [first, second] =
            [self, other].map(|number| number.significand >> (top - number.exponent).min(127));
        let distance = first.abs_diff(second) as f64;
        // In two steps, as the unit alone may be too small for a double.
        let absolute = distance * 2f64.powi(-Self::BITS) * 2f64.powi(top + Self::BITS);
        (first != second).then(|| Gap {
            absolute: absolute.max(f64::from_bits(1)),
            relative: distance / first.unsigned_abs() as f64,
        })
    }
}
