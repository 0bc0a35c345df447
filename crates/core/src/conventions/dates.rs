//! Dates as they are typed in a slice, where `2020-01` is a whole month, in any calendar.

use std::cmp::Ordering;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use h5fs_base::error::{Error, Result, lossy};
use h5fs_base::model::{Class, Datatype, Decoded, TimeUnit};

/// What comes before the month, the day, the hour, the minute and the second.
const SEPARATORS: [&[char]; 5] = [&['-'], &['-'], &['T', ' ', '_'], &[':'], &[':']];
/// The least and the greatest of each of those. A calendar of 360 days has a 30th of February.
const LIMITS: [(i64, i64); 5] = [(1, 12), (1, 31), (0, 23), (0, 59), (0, 60)];
const NANOSECOND_DIGITS: u32 = 9;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PartialDate {
    /// From the year to the second, and then the nanosecond.
    parts: [i64; 7],
    /// How many of them were given.
    given: usize,
    /// What the last digit of the fraction is worth, in nanoseconds.
    resolution: i64,
}

impl PartialDate {
    pub fn parse(text: &[u8]) -> Option<Self> {
        let text = lossy(text.trim_ascii());
        let text = text.strip_suffix('Z').unwrap_or(&text);
        let digits = |text: &str| text.bytes().take_while(u8::is_ascii_digit).count();
        let sign = usize::from(text.starts_with('-'));
        let (year, mut rest) = text.split_at(sign + digits(&text[sign..]));
        // Read as a year, `20200115`, an index or a count of seconds would select all or nothing.
        if year.len() - sign < 4 || (year.len() - sign > 5 && rest.is_empty()) {
            return None;
        }
        let mut date = Self { parts: [year.parse().ok()?, 1, 1, 0, 0, 0, 0], given: 1, resolution: 1 };
        for (separators, (least, greatest)) in SEPARATORS.into_iter().zip(LIMITS) {
            let Some(after) = rest.strip_prefix(separators) else { break };
            let (number, later) = after.split_at(digits(after));
            date.parts[date.given] =
                number.parse().ok().filter(|number| (least..=greatest).contains(number))?;
            date.given += 1;
            rest = later;
        }
        if let Some(fraction) =
            rest.strip_prefix('.').filter(|fraction| date.given == 6 && digits(fraction) == fraction.len())
        {
            date.resolution = 10i64.pow(NANOSECOND_DIGITS.checked_sub(fraction.len() as u32)?);
            date.parts[6] = fraction.parse::<i64>().ok()? * date.resolution;
            date.given = 7;
            rest = "";
        }
        rest.is_empty().then_some(date)
    }

    /// Whether `instant` lies before this period, in it or after it.
    pub fn compare(&self, instant: &Self) -> Ordering {
        let mut parts = instant.parts;
        parts[6] -= parts[6] % self.resolution;
        parts[..self.given].cmp(&self.parts[..self.given])
    }
}

/// The zone in which a typed date is read: that of its axis, or UTC if it ends in `Z`.
pub fn zone_of(datatype: &Datatype, typed: &[u8]) -> Result<TimeZone> {
    match &datatype.class {
        Class::Decoded(Decoded::Instant { zone: Some(zone), .. }) if !typed.contains(&b'Z') => {
            let unknown =
                |_| Error::unsupported(format!("the time zone {zone} is unknown; end the date with Z"));
            jiff::fmt::temporal::DateTimeParser::new().parse_time_zone(zone).map_err(unknown)
        }
        _ => Ok(TimeZone::UTC),
    }
}

/// `None` beyond the years -9999 to 9999.
pub fn date_in(zone: &TimeZone, ticks: i64, unit: TimeUnit) -> Option<PartialDate> {
    let nanoseconds = i128::from(ticks) * 1000i128.pow(3 - unit as u32);
    let is_in_range =
        (Timestamp::MIN.as_nanosecond()..=Timestamp::MAX.as_nanosecond()).contains(&nanoseconds);
    let time = zone.to_datetime(is_in_range.then(|| Timestamp::from_nanosecond(nanoseconds).ok())??);
    let [month, day, hour, minute, second] =
        [time.month(), time.day(), time.hour(), time.minute(), time.second()].map(i64::from);
    let parts = [time.year().into(), month, day, hour, minute, second, time.subsec_nanosecond().into()];
    Some(PartialDate { parts, given: 7, resolution: 1 })
}
