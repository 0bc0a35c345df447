//! Dates and times as NumPy's `datetime64`. They must start with the year, as other orders can be read two ways.

use jiff::civil::{Date, date};

use crate::model::{Class, Datatype, Endian};
use crate::view::value::order_mark;

const SECOND: i128 = 1_000_000_000;
/// NumPy's units of one length, in nanoseconds.
const TICKS: [(&str, i128); 8] = [
    ("W", 7 * 86_400 * SECOND),
    ("D", 86_400 * SECOND),
    ("h", 3600 * SECOND),
    ("m", 60 * SECOND),
    ("s", SECOND),
    ("ms", 1_000_000),
    ("us", 1000),
    ("ns", 1),
];

#[derive(Clone, Copy)]
pub struct Time {
    /// Since 1970, and in UTC if it has a zone.
    pub nanoseconds: i128,
    /// How many digits its fraction of a second has. `None` for a date without a time of day.
    pub decimals: Option<usize>,
    pub has_zone: bool,
}

/// Takes from `least` to `most` digits off the front.
fn take(text: &mut &[u8], least: usize, most: usize) -> Option<i64> {
    let count = text.iter().take(most).take_while(|byte| byte.is_ascii_digit()).count();
    let digits = text.split_off(..count).filter(|_| count >= least)?;
    Some(digits.iter().fold(0, |number, digit| number * 10 + i64::from(digit - b'0')))
}

fn skip(text: &mut &[u8], marks: &[u8]) -> Option<u8> {
    text.first().filter(|first| marks.contains(first))?;
    text.split_off_first().copied()
}

/// Takes such as `2020-01-15`, `2020/01/15 06:00` and `2020-01-15T06:00:00.5+02:00`.
pub fn parse_time(mut text: &[u8]) -> Option<Time> {
    let text = &mut text;
    let year = take(text, 4, 4)?;
    let mark = skip(text, b"-/")?;
    let month = take(text, 2, 2)?;
    let day = skip(text, &[mark]).and_then(|_| take(text, 2, 2))?;
    let day = Date::new(year as i16, month as i8, day as i8).ok()?;
    let mut seconds = day.duration_since(date(1970, 1, 1)).as_secs();
    let (mut decimals, mut fraction) = (None, 0);
    if skip(text, b"T ").is_some() {
        decimals = Some(0);
        seconds += 3600 * take(text, 1, 2).filter(|hour| *hour < 24)?;
        seconds += 60 * skip(text, b":").and_then(|_| take(text, 2, 2)).filter(|minute| *minute < 60)?;
        if skip(text, b":").is_some() {
            seconds += take(text, 2, 2).filter(|second| *second < 60)?;
            if skip(text, b".,").is_some() {
                let before = text.len();
                fraction = take(text, 1, 9)?;
                let count = before - text.len();
                fraction *= 10i64.pow(9 - count as u32);
                decimals = Some(count);
            }
        }
    }
    let has_zone = !text.is_empty();
    if has_zone {
        seconds -= offset(text.trim_ascii_start()).filter(|_| decimals.is_some())?;
    }
    Some(Time { nanoseconds: i128::from(seconds) * SECOND + i128::from(fraction), decimals, has_zone })
}

fn offset(mut text: &[u8]) -> Option<i64> {
    if matches!(text, b"Z" | b"UTC") {
        return Some(0);
    }
    let text = &mut text;
    let sign = if skip(text, b"+-")? == b'-' { -1 } else { 1 };
    let mut seconds = 3600 * take(text, 2, 2).filter(|hours| *hours < 24)?;
    for unit in [60, 1] {
        if !text.is_empty() {
            skip(text, b":");
            seconds += unit * take(text, 2, 2).filter(|part| *part < 60)?;
        }
    }
    text.is_empty().then_some(sign * seconds)
}

/// The nanoseconds in one count of a `datetime64`.
pub fn tick_of(datatype: &Datatype) -> Option<i128> {
    let Class::Opaque { numpy: Some(tag) } = &datatype.class else { return None };
    let unit = tag
        .strip_prefix(order_mark(Endian::HOST))?
        .strip_prefix("M8[")?
        .strip_suffix(']')
        .filter(|_| datatype.size == 8)?;
    TICKS.iter().find(|(name, _)| *name == unit).map(|&(_, tick)| tick)
}

/// Stores nanoseconds, or NaT. Returns whether the type holds them exactly.
pub fn store_time(nanoseconds: Option<i128>, datatype: &Datatype, out: &mut [u8]) -> bool {
    let count = tick_of(datatype).and_then(|tick| match nanoseconds {
        Some(time) => i64::try_from(time / tick).ok().filter(|&count| i128::from(count) * tick == time),
        None => Some(i64::MIN),
    });
    count.map(|count| out.copy_from_slice(&count.to_ne_bytes())).is_some()
}
