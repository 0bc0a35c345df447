//! Dates and times that start with the year, which are the only ones with one reading.

use jiff::civil::{Date, date};

use super::Kinds;
use crate::import::records;
use crate::model::{Class, Datatype};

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

/// Nanoseconds since 1970, in UTC if there is an offset: `2020-01-15`, `2020/01/15 06:00`,
/// `2020-01-15T06:00:00.5+02:00`.
pub(super) fn parse(mut text: &[u8]) -> Option<(i128, Kinds)> {
    let text = &mut text;
    let year = take(text, 4, 4)?;
    let mark = skip(text, b"-/")?;
    let month = take(text, 2, 2)?;
    let day = skip(text, &[mark]).and_then(|_| take(text, 2, 2))?;
    let day = Date::new(year as i16, month as i8, day as i8).ok()?;
    let mut seconds = day.duration_since(date(1970, 1, 1)).as_secs();
    let (mut kinds, mut fraction) = (Kinds::TIME, 0);
    if skip(text, b"T ").is_some() {
        kinds |= Kinds::SECONDS;
        seconds += 3600 * take(text, 1, 2).filter(|hour| *hour < 24)?;
        seconds += 60 * skip(text, b":").and_then(|_| take(text, 2, 2)).filter(|minute| *minute < 60)?;
        if skip(text, b":").is_some() {
            seconds += take(text, 2, 2).filter(|second| *second < 60)?;
            if skip(text, b".,").is_some() {
                let before = text.len();
                fraction = take(text, 1, 9)?;
                let count = before - text.len();
                fraction *= 10i64.pow(9 - count as u32);
                kinds |= [Kinds::MILLISECONDS, Kinds::MICROSECONDS, Kinds::NANOSECONDS][(count - 1) / 3];
            }
        }
    }
    if text.is_empty() {
        kinds |= Kinds::LOCAL;
    } else {
        seconds -= offset(text.trim_ascii_start()).filter(|_| kinds.has(Kinds::SECONDS))?;
        kinds |= Kinds::ZONED;
    }
    let nanoseconds = i128::from(seconds) * SECOND + i128::from(fraction);
    Some((nanoseconds, kinds | Kinds::FAR.when(nanoseconds.abs() > i64::MAX.into())))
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

/// The coarsest type that holds times of these kinds, if there is one.
pub(super) fn datatype(kinds: Kinds) -> Option<Datatype> {
    let units = [
        (Kinds::NANOSECONDS, "ns"),
        (Kinds::MICROSECONDS, "us"),
        (Kinds::MILLISECONDS, "ms"),
        (Kinds::SECONDS, "s"),
    ];
    let unit = units.into_iter().find(|&(kind, _)| kinds.has(kind)).map_or("D", |(_, unit)| unit);
    let is_mixed = kinds.has(Kinds::ZONED) && kinds.has(Kinds::LOCAL);
    let is_out_of_range = unit == "ns" && kinds.has(Kinds::FAR);
    (!is_mixed && !is_out_of_range).then(|| records::time(&format!("M8[{unit}]")))
}

/// The nanoseconds in one count of a `datetime64`.
pub fn tick_of(datatype: &Datatype) -> Option<i128> {
    let Class::Opaque { numpy: Some(tag) } = &datatype.class else { return None };
    let unit = tag
        .strip_prefix(records::HOST_ORDER)?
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
