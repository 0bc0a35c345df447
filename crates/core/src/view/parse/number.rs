//! Decimal text to an integer or a float of any width, exactly: no digit that was written is lost.

use dashu_int::UBig;
use dashu_int::ops::{BitTest, DivRem};

use super::excerpt;
use crate::view::value::{Binary, Float, store_bits, to_f64, write_float};
use h5fs_base::error::{Error, Result};

/// Bounds the arithmetic. The smallest quadruple float is near 1e-4965, and has 11,500 digits in full.
const MAX_DIGITS: usize = 20_000;

/// `digits` × 10^`power`, where the last digit is not 0.
struct Decimal {
    negative: bool,
    digits: UBig,
    power: i32,
}

impl Decimal {
    fn parse(text: &str) -> Option<Self> {
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let all = [whole, fraction].concat();
        if !(1..=MAX_DIGITS).contains(&all.len()) || !all.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let significant = all.trim_end_matches('0');
        let exponent = exponent.parse::<i32>().ok().filter(|e| e.unsigned_abs() as usize <= MAX_DIGITS)?;
        let power = exponent + whole.len() as i32 - significant.len() as i32;
        let (digits, power) =
            if significant.is_empty() { (UBig::ZERO, 0) } else { (significant.parse().ok()?, power) };
        Some(Self { negative: text.starts_with('-'), digits, power })
    }

    /// The nearest float, and whether it is within one unit of this number's last digit.
    fn nearest(&self, binary: Binary) -> (Float, bool) {
        let (unit, below) = (power_of_ten(self.power), power_of_ten(-self.power));
        let above = &self.digits * &unit;
        let estimate = above.bit_len() as i32 - below.bit_len() as i32 - binary.precision as i32;
        let mut exponent = estimate.max(binary.least_exponent());
        loop {
            let (up, down) = ((-exponent).max(0) as usize, exponent.max(0) as usize);
            let divisor = &below << down;
            let (mut significand, mut error) = (&above << up).div_rem(&divisor);
            let twice = &error << 1;
            if twice > divisor || (twice == divisor && significand.bit(0)) {
                (significand, error) = (significand + UBig::ONE, divisor - error);
            }
            match u128::try_from(&significand) {
                Ok(fitting) if significand.bit_len() <= binary.precision as usize => {
                    return (Float::Finite { significand: fitting, exponent }, error < &unit << up);
                }
                _ => exponent += 1,
            }
        }
    }
}

/// 10 to this power, or 1 for a negative power.
fn power_of_ten(power: i32) -> UBig {
    UBig::from(10u8).pow(power.max(0) as usize)
}

#[inline]
pub fn store_integer(value: i128, signed: bool, out: &mut [u8]) -> Result<()> {
    let bits = 8 * out.len();
    let range = if signed { -(1 << (bits - 1))..1 << (bits - 1) } else { 0..1 << bits };
    if !range.contains(&value) {
        return Err(Error::invalid(format!("{value} is outside {} to {}", range.start, range.end - 1)));
    }
    // A length known to the compiler makes the copy one instruction.
    match out.len() {
        8 => out.copy_from_slice(&(value as u64).to_ne_bytes()),
        4 => out.copy_from_slice(&(value as u32).to_ne_bytes()),
        _ => store_bits(value as u128, out),
    }
    Ok(())
}

/// A point or an exponent is fine where the value is whole.
pub fn parse_integer(text: &str) -> Result<i128> {
    let whole = Decimal::parse(text).filter(|decimal| decimal.power >= 0);
    let whole = whole.ok_or_else(|| Error::invalid(format!("{} is not a whole number", excerpt(text))))?;
    let magnitude = i128::try_from(whole.digits * power_of_ten(whole.power));
    let magnitude = magnitude.map_err(|_| Error::invalid(format!("{} is too large", excerpt(text))))?;
    Ok(if whole.negative { -magnitude } else { magnitude })
}

/// Stores the nearest float, and returns whether that agrees with the text in every digit given.
fn store_nearest(text: &str, out: &mut [u8]) -> Result<bool> {
    let binary = Binary::of_size(out.len());
    let width = binary.width();
    let problem = |problem: String| Error::invalid(format!("{} {problem}", excerpt(text)));
    let word = text.strip_prefix(['-', '+']).unwrap_or(text).to_ascii_lowercase();
    let (float, faithful) = match &word[..] {
        "nan" => (Float::NaN, true),
        "inf" | "infinity" => (Float::Infinite, true),
        _ => Decimal::parse(text).ok_or_else(|| problem("is not a number in range".into()))?.nearest(binary),
    };
    let bits = binary.encode(text.starts_with('-'), float);
    store_bits(bits.ok_or_else(|| problem(format!("is too large for a {width}-bit float")))?, out);
    Ok(faithful)
}

fn would_be_rounded(text: &str, float: &[u8]) -> Error {
    let mut nearest = Vec::new();
    write_float(float, &mut nearest);
    let (nearest, width) = (nearest.escape_ascii(), Binary::of_size(float.len()).width());
    Error::invalid(format!("{} would be rounded to {nearest} in a {width}-bit float", excerpt(text)))
}

/// Refuses a number that would be visibly rounded. `0.1` is taken, as the nearest float agrees with it in
/// every digit given. `16777217` is refused in 32 bits.
pub fn parse_float(text: &str, out: &mut [u8]) -> Result<()> {
    if store_nearest(text, out)? { Ok(()) } else { Err(would_be_rounded(text, out)) }
}

/// For values that a program has computed, with more digits than the type holds. It refuses only what is out
/// of range, and a whole number that would become another.
pub fn parse_rounded_float(text: &str, out: &mut [u8]) -> Result<()> {
    if store_usual_float(text.as_bytes(), out) {
        return Ok(());
    }
    match (text, out.len()) {
        ("NaN", 4) => out.copy_from_slice(&f32::NAN.to_ne_bytes()),
        ("NaN", 8) => out.copy_from_slice(&f64::NAN.to_ne_bytes()),
        _ => {
            let is_faithful = store_nearest(text, out)?;
            if !is_faithful && (is_whole(text.as_bytes()) || to_f64(out) == 0.0) {
                return Err(would_be_rounded(text, out));
            }
        }
    }
    Ok(())
}

fn is_whole(text: &[u8]) -> bool {
    text.iter().all(|byte| byte.is_ascii_digit() || matches!(byte, b'+' | b'-'))
}

/// The fast path of [`parse_rounded_float`]. Returns false for all that needs a closer look.
#[inline]
pub fn store_usual_float(text: &[u8], out: &mut [u8]) -> bool {
    let (magnitude, least, precision) = match out.len() {
        8 => {
            let Ok(value) = fast_float2::parse::<f64, _>(text) else { return false };
            out.copy_from_slice(&value.to_ne_bytes());
            (value.abs(), f64::MIN_POSITIVE, f64::MANTISSA_DIGITS)
        }
        4 => {
            let Ok(value) = fast_float2::parse::<f32, _>(text) else { return false };
            out.copy_from_slice(&value.to_ne_bytes());
            (value.abs().into(), f32::MIN_POSITIVE.into(), f32::MANTISSA_DIGITS)
        }
        _ => return false,
    };
    if magnitude < least {
        let mut significand = text.iter().take_while(|byte| !matches!(byte, b'e' | b'E'));
        return significand.all(|byte| b"+-.0".contains(byte));
    }
    magnitude < (1u64 << precision) as f64 || (magnitude.is_finite() && !is_whole(text))
}

#[cfg(test)]
mod tests {
    use super::*;
    use h5fs_testing::python;

    /// Prints the bits and the shortest decimal of quadruple floats, found by search with exact fractions.
    const QUADRUPLES: &str = r#"
import random, sys
from fractions import Fraction
sys.set_int_max_str_digits(0)
def value(bits):
    biased, fraction = divmod(bits, 1 << 112)
    return (fraction + (biased > 0) * (1 << 112)) * Fraction(2) ** (max(biased, 1) - 16495)
random.seed(1)
edges = [1, 2, 1 << 112, 0x3FFB999999999999999999999999999A, (0x7FFF << 112) - 1]
powers = [(biased << 112) - below for biased in range(16283, 16583, 3) for below in (0, 1)]
for bits in edges + powers + [random.randrange(0x7FFF << 112) for _ in range(60)]:
    exact = value(bits)
    low, high = (exact + value(bits - 1)) / 2, (exact + value(bits + 1)) / 2
    power = int((exact.numerator.bit_length() - exact.denominator.bit_length()) * 0.30103) + 3
    while True:
        unit = Fraction(10) ** power
        near = [round(exact / unit), exact // unit, exact // unit + 1]
        fitting = [n for n in near if low < n * unit < high or (bits % 2 == 0 and n * unit in (low, high))]
        if fitting:
            break
        power -= 1
    print(bits, f"{fitting[0]}e{power}")
"#;

    #[test]
    fn quadruple_floats_print_as_the_shortest_decimal_and_parse_back() {
        let cases = python(QUADRUPLES, &[]);
        assert_eq!(cases.lines().count(), 265);
        for (bits, shortest) in cases.lines().filter_map(|line| line.split_once(' ')) {
            let bits: u128 = bits.parse().unwrap();
            let printed = Decimal::parse(&Binary::QUADRUPLE.text(bits)).unwrap();
            let wanted = Decimal::parse(shortest).unwrap();
            assert_eq!((&printed.digits, printed.power), (&wanted.digits, wanted.power), "{bits:x}");
            let (float, faithful) = printed.nearest(Binary::QUADRUPLE);
            assert!(faithful, "{shortest}");
            assert_eq!(Binary::QUADRUPLE.encode(true, float), Some(1 << 127 | bits), "{shortest}");
        }
    }

    #[test]
    fn quadruple_floats_have_ieees_infinity_and_limit() {
        let binary = Binary::QUADRUPLE;
        assert_eq!(binary.encode(false, Float::Infinite), Some(0x7fff << 112));
        assert_eq!(binary.encode(false, Float::NaN), Some(0x7fff8 << 108));
        assert_eq!(binary.encode(false, Decimal::parse("1.2e4932").unwrap().nearest(binary).0), None);
    }
}
