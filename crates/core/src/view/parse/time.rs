//! Dates and times as NumPy's `datetime64`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use jiff::civil::{Date, date};
use jiff::fmt::strtime;
use jiff::tz::TimeZone;

use super::date::{DateOrder, skip, skip_word, take, take_date};
use super::excerpt;
use h5fs_base::error::{Error, Result, lossy};
use h5fs_base::model::{Class, Datatype, Decoded};

const SECOND: i128 = 1_000_000_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Time {
    /// Since 1970, and in UTC if it has a zone.
    pub nanoseconds: i128,
    /// How many digits its fraction of a second has. `None` for a date without a time of day.
    pub decimals: Option<usize>,
    pub has_zone: bool,
}

fn midnight(day: Date) -> i64 {
    day.duration_since(date(1970, 1, 1)).as_secs()
}

/// Parses times such as `2020-01-15`, `15 Jan 2020 6:00 PM` and `2020-01-15T06:00:00.5+02:00`. With an `order` it also
/// takes `01/02/2020`.
pub fn parse_time(mut text: &[u8], order: Option<DateOrder>) -> Option<Time> {
    let text = &mut text;
    let mut seconds = midnight(take_date(text, order)?);
    let (mut decimals, mut fraction) = (None, 0);
    if skip(text, b"T ,").is_some() {
        *text = text.trim_ascii_start();
        decimals = Some(0);
        let hour = take(text, 1, 2).filter(|hour| *hour < 24)?;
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
        *text = text.trim_ascii_start();
        seconds += 3600
            * match skip_word(text, &["am", "pm"]) {
                Some(half) => (1..=12).contains(&hour).then_some(hour % 12 + 12 * half as i64)?,
                None => hour,
            };
    }
    let has_zone = !text.is_empty();
    if has_zone {
        seconds -= offset(text.trim_ascii_start()).filter(|_| decimals.is_some())?;
    }
    Some(Time { nanoseconds: i128::from(seconds) * SECOND + i128::from(fraction), decimals, has_zone })
}

/// A format of `strptime`, which the user has named.
#[derive(Clone)]
pub struct DateFormat {
    format: Arc<str>,
    overrules_usual_order: bool,
    was_used: Arc<AtomicBool>,
}

impl DateFormat {
    pub fn new(format: &str) -> Result<Self> {
        let trial = Self { format: format.into(), overrules_usual_order: false, was_used: Arc::default() };
        let day = date(2026, 3, 4);
        let printed = day.to_zoned_datetime(TimeZone::UTC).and_then(|time| strtime::format(format, &time));
        let printed = printed.map_err(|error| Error::invalid(error.to_string()))?;
        // `%s` would make times of all integers.
        match trial.parse(printed.as_bytes()).filter(|_| !format.contains("%s")) {
            Some(time) if time.nanoseconds == i128::from(midnight(day)) * SECOND => {
                let usual = take_date(&mut printed.as_bytes(), None);
                let overrules_usual_order = usual.is_some_and(|usual| usual != day);
                Ok(Self { overrules_usual_order, was_used: Arc::default(), ..trial })
            }
            _ => {
                Err(Error::invalid("expected a year, a month and a day, as in %d/%m/%Y or '%m/%d/%y %H:%M'"))
            }
        }
    }

    pub fn parse(&self, text: &[u8]) -> Option<Time> {
        let fields = strtime::parse(&*self.format, text).ok()?;
        let (day, clock) = (fields.to_date().ok()?, fields.to_time().ok()?);
        // `strptime` takes fields that are too short: `26` for `%Y`, and `123412` for `%Y%m%d`.
        let may_be_short = day.year() < 1000 || text.iter().all(u8::is_ascii_digit);
        if may_be_short && fields.to_string(&*self.format).ok()?.len() != text.len() {
            return None;
        }
        // jiff takes a leap second for the second before it.
        if fields.second() == Some(59) && memchr::memmem::find(text, b":60").is_some() {
            return None;
        }
        if !self.was_used() {
            self.was_used.store(true, Relaxed);
        }
        let offset = fields.offset().map(|offset| i64::from(offset.seconds()));
        let fraction = clock.subsec_nanosecond();
        let decimals =
            [1_000_000_000, 1_000_000, 1000].iter().filter(|&unit| fraction % unit != 0).count() * 3;
        Some(Time {
            nanoseconds: i128::from(midnight(day) - offset.unwrap_or(0)) * SECOND
                + clock.duration_since(jiff::civil::Time::midnight()).as_nanos(),
            decimals: (fields.hour().is_some() || offset.is_some()).then_some(decimals),
            has_zone: offset.is_some(),
        })
    }

    /// Whether the usual rules would misread its dates, as for `%m.%d.%Y`. They then apply to no cell.
    pub fn overrules_usual_order(&self) -> bool {
        self.overrules_usual_order
    }

    /// Whether any cell has had this format.
    pub fn was_used(&self) -> bool {
        self.was_used.load(Relaxed)
    }
}

fn offset(mut text: &[u8]) -> Option<i64> {
    if matches!(text, b"Z" | b"UTC" | b"GMT") {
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
    let Datatype { size: 8, class: Class::Opaque { numpy: Some(tag) } } = datatype else { return None };
    let (Decoded::Instant { unit, .. }, factor) = Decoded::of_numpy_time(tag)? else { return None };
    Some((factor * (SECOND as i64 / unit.per_second())).into())
}

/// Stores nanoseconds, or NaT. Returns whether the type holds them exactly.
pub fn store_time(nanoseconds: Option<i128>, datatype: &Datatype, out: &mut [u8]) -> bool {
    let count = tick_of(datatype).and_then(|tick| match nanoseconds {
        Some(time) => i64::try_from(time / tick).ok().filter(|&count| i128::from(count) * tick == time),
        None => Some(i64::MIN),
    });
    count.map(|count| out.copy_from_slice(&count.to_ne_bytes())).is_some()
}

/// Stores the time that `text` was parsed as, or NaT.
pub fn store_exact_time(text: &[u8], time: Option<Time>, datatype: &Datatype, out: &mut [u8]) -> Result<()> {
    match store_time(time.map(|time| time.nanoseconds), datatype, out) {
        true => Ok(()),
        false => Err(Error::invalid(format!(
            "the unit of this datetime64 cannot hold {} exactly",
            excerpt(lossy(text))
        ))),
    }
}
