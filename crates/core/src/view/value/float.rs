//! Floats of every width as the shortest decimal that reads back the same.
//!
//! `zmij` prints 32 and 64 bits. Half, x87 extended and quadruple precision are worked out with exact integers.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use dashu_int::UBig;
use dashu_int::ops::DivRem;

use super::bits;

/// The layout of a binary floating-point type.
#[derive(Clone, Copy)]
pub struct Binary {
    /// Bits of the significand, the leading one included.
    pub precision: u32,
    exponent_bits: u32,
    /// x87 stores the leading bit, which IEEE implies.
    fraction_bits: u32,
}

/// A float without its sign.
#[derive(Clone, Copy)]
pub enum Float {
    /// `significand` × 2^`exponent`.
    Finite {
        significand: u128,
        exponent: i32,
    },
    Infinite,
    NaN,
}

impl Binary {
    pub const QUADRUPLE: Self = Self { precision: 113, exponent_bits: 15, fraction_bits: 112 };
    const X87: Self = Self { precision: 64, exponent_bits: 15, fraction_bits: 64 };

    /// 16 bytes are the host's `long double`, as they are to NumPy.
    pub fn of_size(size: usize) -> Self {
        let (precision, exponent_bits, fraction_bits) = match size {
            2 => (11, 5, 10),
            4 => (24, 8, 23),
            8 => (53, 11, 52),
            _ if cfg!(target_arch = "x86_64") => return Self::X87,
            _ => return Self::QUADRUPLE,
        };
        Self { precision, exponent_bits, fraction_bits }
    }

    /// The bits that it uses, without padding.
    pub fn width(self) -> u32 {
        1 + self.exponent_bits + self.fraction_bits
    }

    /// The exponent of the subnormal numbers.
    pub fn least_exponent(self) -> i32 {
        3 - (1 << (self.exponent_bits - 1)) - self.precision as i32
    }

    /// The biased exponent of infinity and NaN.
    fn special(self) -> i32 {
        (1 << self.exponent_bits) - 1
    }

    fn leading_bit(self) -> u128 {
        1 << (self.precision - 1)
    }

    /// Whether a float of any width is negative, and its magnitude.
    pub fn split(bytes: &[u8]) -> (bool, Float) {
        Self::of_size(bytes.len()).decode(bits(bytes))
    }

    /// Whether the number is negative, and its magnitude.
    fn decode(self, bits: u128) -> (bool, Float) {
        let biased = (bits >> self.fraction_bits) as i32 & self.special();
        let implied = if biased > 0 && self.fraction_bits < self.precision { self.leading_bit() } else { 0 };
        let significand = bits & ((1 << self.fraction_bits) - 1) | implied;
        let float = if biased == self.special() && significand == self.leading_bit() {
            Float::Infinite
        } else if biased == self.special() || (biased > 0 && significand < self.leading_bit()) {
            Float::NaN
        } else {
            Float::Finite { significand, exponent: self.least_exponent() + (biased - 1).max(0) }
        };
        (bits >> (self.fraction_bits + self.exponent_bits) & 1 == 1, float)
    }

    /// `None` if a finite number is too large. Only a subnormal significand may lack the leading bit.
    pub fn encode(self, negative: bool, float: Float) -> Option<u128> {
        let (biased, significand) = match float {
            Float::Finite { significand, .. } if significand < self.leading_bit() => (0, significand),
            Float::Finite { significand, exponent } => {
                (Some(exponent - self.least_exponent() + 1).filter(|&e| e < self.special())?, significand)
            }
            Float::Infinite => (self.special(), self.leading_bit()),
            Float::NaN => (self.special(), self.leading_bit() / 2 * 3),
        };
        let top = u128::from(negative) << self.exponent_bits | biased as u128;
        Some(top << self.fraction_bits | significand & ((1 << self.fraction_bits) - 1))
    }

    /// The shortest decimal of a finite number.
    pub fn text(self, bits: u128) -> String {
        let (negative, float) = self.decode(bits);
        let sign = if negative { "-" } else { "" };
        let Float::Finite { significand: significand @ 1.., exponent } = float else {
            return format!("{sign}0.0");
        };
        let (digits, power) = self.shortest(significand, exponent);
        let digits = digits.to_string();
        match digits.len() as i32 + power {
            1..=16 if power >= 0 => format!("{sign}{digits}{}.0", "0".repeat(power as usize)),
            whole @ 1..=16 => format!("{sign}{}.{}", &digits[..whole as usize], &digits[whole as usize..]),
            whole @ -4..=0 => format!("{sign}0.{}{digits}", "0".repeat(-whole as usize)),
            whole => {
                let point = if digits.len() > 1 { "." } else { "" };
                format!("{sign}{}{point}{}e{:+}", &digits[..1], &digits[1..], whole - 1)
            }
        }
    }

    /// The fewest digits, and their power of ten, that lie nearer to this number than to its neighbours.
    fn shortest(self, significand: u128, exponent: i32) -> (u128, i32) {
        // In units of 10^power, the gap between neighbours is some thousands.
        let power = (f64::from(exponent) * std::f64::consts::LOG10_2).floor() as i32 - 3;
        let factor =
            |twos: i32, tens: i32| UBig::from(10u8).pow(tens.max(0) as usize) << twos.max(0) as usize;
        let (above, below) = (factor(exponent - 2, -power), factor(2 - exponent, power));
        let scaled = |quarters: u128| {
            let (units, rest) = (UBig::from(quarters) * &above).div_rem(&below);
            (u128::try_from(units).unwrap_or(u128::MAX), rest.is_zero())
        };
        let (quarters, even) = (4 * significand, significand.is_multiple_of(2));
        let gap_halves = significand == self.leading_bit() && exponent > self.least_exponent();
        let (low, low_exact) = scaled(quarters - if gap_halves { 1 } else { 2 });
        let ((value, exact), (high, high_exact)) = (scaled(quarters), scaled(quarters + 2));
        // A tie reads back as the even neighbour.
        let (low, high) = (low + u128::from(!(low_exact && even)), high - u128::from(high_exact && !even));
        let mut unit = 1u128;
        while let Some(larger) = unit.checked_mul(10).filter(|&larger| low.div_ceil(larger) <= high / larger)
        {
            unit = larger;
        }
        let tie_to_even = exact && (value / unit).is_multiple_of(2);
        let nearest = (value + unit / 2 - u128::from(tie_to_even && unit > 1)) / unit;
        (nearest.clamp(low.div_ceil(unit), high / unit), power + unit.ilog10() as i32)
    }
}

/// The word for a float that is not a finite number.
#[inline]
pub fn non_finite(bytes: &[u8]) -> Option<&'static str> {
    let (negative, float) = match bytes.len() {
        4 if f32::from_bits(bits(bytes) as u32).is_finite() => return None,
        8 if f64::from_bits(bits(bytes) as u64).is_finite() => return None,
        _ => Binary::split(bytes),
    };
    match float {
        Float::Finite { .. } => None,
        Float::Infinite => Some(if negative { "-Infinity" } else { "Infinity" }),
        Float::NaN => Some("NaN"),
    }
}

/// Appends a float. A finite one always has a point or an exponent; the others are `NaN`, `Infinity` and
/// `-Infinity`.
#[inline]
pub fn write_float(bytes: &[u8], out: &mut Vec<u8>) {
    let (mut buffer, bits) = (zmij::Buffer::new(), bits(bytes));
    let text = match (non_finite(bytes), bytes.len()) {
        (Some(word), _) => word,
        (_, 2) => buffer.format_finite(shortest_half(bits as u16)),
        (_, 4) => buffer.format_finite(f32::from_bits(bits as u32)),
        (_, 8) => buffer.format_finite(f64::from_bits(bits as u64)),
        _ => &Binary::of_size(bytes.len()).text(bits),
    };
    out.extend_from_slice(text.as_bytes());
}

/// The `f32` that prints as this half's shortest decimal, worked out once for each.
fn shortest_half(bits: u16) -> f32 {
    static KNOWN: [AtomicU32; 1 << 16] = [const { AtomicU32::new(0) }; 1 << 16];
    let known = &KNOWN[usize::from(bits)];
    if bits != 0 && known.load(Relaxed) == 0 {
        let text = Binary::of_size(2).text(bits.into());
        known.store(text.parse().map_or(0, f32::to_bits), Relaxed);
    }
    f32::from_bits(known.load(Relaxed))
}

/// The value, rounded if it has more precision than a double.
#[inline]
pub fn to_f64(bytes: &[u8]) -> f64 {
    match bytes.len() {
        4 => f32::from_bits(bits(bytes) as u32).into(),
        8 => f64::from_bits(bits(bytes) as u64),
        _ => {
            let (negative, float) = Binary::split(bytes);
            let magnitude = match float {
                // In two steps, as the unit alone may be too small for a double.
                Float::Finite { significand, exponent } => {
                    significand as f64 * 2f64.powi(exponent / 2) * 2f64.powi(exponent - exponent / 2)
                }
                Float::Infinite => f64::INFINITY,
                Float::NaN => f64::NAN,
            };
            if negative { -magnitude } else { magnitude }
        }
    }
}
