//! The parser of `UNIT since DATE`.
//!
//! It takes a date with the year first, or with the month by name. It refuses any that could be read two ways.

use super::calendar::{Calendar, Date};
use crate::view::MONTHS;
use h5fs_base::error::lossy;
use h5fs_base::model::TimeUnit;

/// In nanoseconds.
pub const SECOND: i64 = 1_000_000_000;
pub const DAY: i64 = 86_400 * SECOND;

/// What the numbers of a time variable count.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TimeUnits {
    pub calendar: Calendar,
    /// Nanoseconds in one unit.
    pub step: i64,
    /// Nanoseconds from the calendar's day 0 to the reference date, in UTC.
    pub epoch: i128,
    /// Whether the unit has a name that pandas knows. xarray rounds times in any other to microseconds.
    pub is_spelled_out: bool,
}

pub fn is_time(units: &[u8]) -> bool {
    units.split(u8::is_ascii_whitespace).any(|word| word == b"since")
}

/// The error is worded to follow "its units are ..., but".
pub fn parse(units: &[u8], calendar: Option<&[u8]>) -> Result<TimeUnits, String> {
    let calendar_name = lossy(calendar.unwrap_or(b"standard"));
    let calendar = Calendar::named(&calendar_name)
        .ok_or_else(|| format!("the calendar {calendar_name:?} is unknown"))?;
    let units = lossy(units).to_ascii_lowercase();
    let (unit, reference) = units.split_once("since").ok_or("they name no date")?;
    let unit = unit.trim();
    let step = spelled_out(unit).or_else(|| other_step(unit, calendar));
    let step = step.ok_or_else(|| format!("{unit:?} is no fixed time in the {calendar_name} calendar"))?;
    let (date, time) =
        Scanner(reference.trim()).reference().ok_or("the date is not like 1970-01-01 00:00:00 +00:00")?;
    let day =
        calendar.day_of(date).ok_or_else(|| format!("the {calendar_name} calendar has no such date"))?;
    let epoch = i128::from(day) * i128::from(DAY) + i128::from(time);
    Ok(TimeUnits { calendar, step, epoch, is_spelled_out: spelled_out(unit).is_some() })
}

/// The nanoseconds from a calendar's day 0 to a date, which is read as a reference date is.
pub fn instant(text: &str, calendar: Calendar) -> Option<i128> {
    // Digits alone are more likely a count than a year.
    let text = Some(text.to_ascii_lowercase()).filter(|text| text.parse::<f64>().is_err())?;
    let (date, time) = Scanner(text.strip_prefix('+').unwrap_or(&text)).reference()?;
    Some(i128::from(calendar.day_of(date)?) * i128::from(DAY) + i128::from(time))
}

/// The nanoseconds in a unit, and the resolution, if xarray wrote this variable from a `timedelta64`.
pub fn duration(units: &[u8], dtype: &[u8]) -> Option<(i64, TimeUnit)> {
    let resolution = match dtype.strip_prefix(b"timedelta64[")? {
        b"D]" | b"h]" | b"m]" | b"s]" => TimeUnit::Seconds,
        b"ms]" => TimeUnit::Milliseconds,
        b"us]" => TimeUnit::Microseconds,
        _ => TimeUnit::Nanoseconds,
    };
    Some((spelled_out(&lossy(units))?, resolution))
}

fn spelled_out(unit: &str) -> Option<i64> {
    Some(match unit.strip_suffix('s').unwrap_or(unit) {
        "nanosecond" => 1,
        "microsecond" => 1000,
        "millisecond" => 1_000_000,
        "second" => SECOND,
        "minute" => 60 * SECOND,
        "hour" => 3600 * SECOND,
        "day" => DAY,
        _ => return None,
    })
}

fn other_step(unit: &str, calendar: Calendar) -> Option<i64> {
    Some(match unit {
        "ns" | "nsec" | "nsecs" | "nanosec" | "nanosecs" => 1,
        "us" | "usec" | "usecs" | "microsec" | "microsecs" => 1000,
        "ms" | "msec" | "msecs" | "millisec" | "millisecs" => 1_000_000,
        "s" | "sec" | "secs" => SECOND,
        "min" | "mins" => 60 * SECOND,
        "h" | "hr" | "hrs" => 3600 * SECOND,
        "d" => DAY,
        "week" | "weeks" => 7 * DAY,
        "month" | "months" if calendar == Calendar::Days360 => 30 * DAY,
        "common_year" | "common_years" if calendar == Calendar::NoLeap => 365 * DAY,
        _ => return None,
    })
}

/// What is left of a reference date, in lower case.
struct Scanner<'a>(&'a str);

impl<'a> Scanner<'a> {
    /// The date, and the nanoseconds after its start in UTC.
    fn reference(mut self) -> Option<(Date, i64)> {
        let whole = self.0;
        let date = self.date_with_month_name().or_else(|| {
            self.0 = whole;
            self.numeric_date()
        })?;
        self.skip(" ,");
        if self.eat("t") || self.eat("_") {
            self.skip(" ");
        }
        let has_time = self.0.starts_with(|it: char| it.is_ascii_digit());
        let time = if has_time { self.time()? } else { 0 };
        // An offset needs a time before it, as `-06:00` alone might be a time itself.
        let offset = self.zone().filter(|&offset| has_time || offset == 0)?;
        self.0.is_empty().then_some((date, time - offset))
    }

    /// `1970-1-1`, `1970/01/01`, `19700101`, `1970-01` or `1970`.
    fn numeric_date(&mut self) -> Option<Date> {
        let sign = if self.eat("-") { -1 } else { 1 };
        let first = self.digits();
        let Some(separator) = ["-", "/", "."].into_iter().find(|separator| self.eat(separator)) else {
            return match first.len() {
                8 => Some(Date {
                    year: sign * number(&first[..4], 4)?,
                    month: number(&first[4..6], 2)?,
                    day: number(&first[6..], 2)?,
                }),
                4 if self.0.is_empty() => Some(Date { year: sign * number(first, 4)?, month: 1, day: 1 }),
                _ => None,
            };
        };
        let month = number(self.digits(), 2)?;
        let has_day = self.eat(separator);
        // `01/02/03` could have its year at either end, and the 5 in `1970.5` is no month.
        if separator != "-" && (first.len() != 4 || !has_day) {
            return None;
        }
        let day = if has_day { number(self.digits(), 2)? } else { 1 };
        Some(Date { year: sign * number(first, 9)?, month, day })
    }

    /// `01-jan-1970`, `january 1, 1970` or `1970-jan-01`.
    fn date_with_month_name(&mut self) -> Option<Date> {
        let before = self.digits();
        self.skip(" -");
        let name = self.take(|it| it.is_ascii_alphabetic());
        let month = MONTHS.iter().position(|month| name.len() >= 3 && month.starts_with(name))? as i64 + 1;
        let mut next = || {
            self.skip(" -,.");
            self.digits()
        };
        let (year, day) = match (if before.is_empty() { next() } else { before }, next()) {
            (year, day) | (day, year) if year.len() == 4 => (year, day),
            _ => return None,
        };
        Some(Date { year: number(year, 4)?, month, day: number(day, 2)? })
    }

    /// `6`, `6:30`, `06:30:15.25`, `0630` or `063015`, in nanoseconds.
    fn time(&mut self) -> Option<i64> {
        let first = self.digits();
        let mut parts = match first.len() {
            4 | 6 => (0..first.len()).step_by(2).map(|at| &first[at..at + 2]).collect(),
            _ => vec![first],
        };
        while parts.len() < 3 && self.eat(":") {
            parts.push(self.digits());
        }
        let fraction = if parts.len() == 3 && self.eat(".") { self.digits() } else { "" };
        parts.resize(3, "0");
        let mut seconds = 0;
        for (part, limit) in parts.into_iter().zip([24, 60, 60]) {
            seconds = seconds * 60 + number(part, 2).filter(|&value| value < limit)?;
        }
        Some(seconds * SECOND + number(&format!("{fraction:0<9.9}"), 9)?)
    }

    /// Nanoseconds ahead of UTC: nothing, `z`, `utc`, `-6`, `+05:30` or `+0530`.
    fn zone(&mut self) -> Option<i64> {
        let is_named = self.utc();
        if self.0.is_empty() {
            return Some(0);
        }
        let sign = [("+", 1), ("-", -1)].into_iter().find(|(sign, _)| self.eat(sign)).map(|(_, sign)| sign);
        let first = self.digits();
        let (hours, minutes) = match first.len() {
            3 | 4 => first.split_at(first.len() - 2),
            _ => (first, if self.eat(":") { self.digits() } else { "0" }),
        };
        let minutes =
            number(hours, 2).filter(|&it| it < 24)? * 60 + number(minutes, 2).filter(|&it| it < 60)?;
        self.utc();
        // Programs differ on the sign of `utc+2`, and of an offset that has none.
        let sign = sign.filter(|_| !is_named).or((minutes == 0).then_some(0))?;
        Some(sign * minutes * 60 * SECOND)
    }

    fn utc(&mut self) -> bool {
        self.skip(" ");
        let is_named = ["z", "utc", "(utc)", "ut", "gmt"].into_iter().any(|name| self.eat(name));
        self.skip(" ");
        is_named
    }

    fn eat(&mut self, start: &str) -> bool {
        self.0.strip_prefix(start).map(|rest| self.0 = rest).is_some()
    }

    fn skip(&mut self, any_of: &str) {
        self.take(|it| any_of.contains(it));
    }

    fn digits(&mut self) -> &'a str {
        self.take(|it| it.is_ascii_digit())
    }

    fn take(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let taken;
        (taken, self.0) = self.0.split_at(self.0.find(|it| !wanted(it)).unwrap_or(self.0.len()));
        taken
    }
}

fn number(digits: &str, most: usize) -> Option<i64> {
    digits.parse().ok().filter(|_| digits.len() <= most)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SPELLINGS: [&str; 14] = [
        "1970-01-02",
        "1970-1-2 0:0:0.0",
        "1970-01-02T00:00:00Z",
        "1970-01-02 00:00:00 UTC",
        "1970-01-02 00:00:00 0:00",
        "1970-01-02 05:30+05:30",
        "1970-01-01 18:00:00 -6",
        "1970-01-01T23:00:00.000-0100",
        "19700102T000000Z",
        "1970/01/02 00",
        "1970-01-02_00:00:00",
        "02-JAN-1970 00:00",
        "January 2, 1970",
        "1970-01-02 UTC",
    ];

    #[test]
    fn the_spellings_of_a_date_agree() {
        for date in SPELLINGS {
            let time_units = parse(format!("Hours  since {date} ").as_bytes(), None);
            assert_eq!(time_units.map(|it| (it.step, it.epoch)), Ok((3600 * SECOND, DAY.into())), "{date}");
        }
    }

    #[test]
    fn a_date_that_could_be_read_two_ways_is_refused() {
        let dates = [
            "01/02/03",
            "01-02-1970",
            "1970.5",
            "1970-1-1 0:0 UTC+2",
            "1970-1-1 0:0 2:00",
            "1970-1-1 0:0 EST",
        ];
        for date in dates.into_iter().chain(["", "launch", "0-1-1", "1970-2-30", "1970-1-1 25:00"]) {
            assert!(parse(format!("days since {date}").as_bytes(), None).is_err(), "{date}");
        }
    }

    #[test]
    fn mutated_units_give_an_error_or_an_epoch_in_range() {
        let mut random = fastrand::Rng::with_seed(7);
        let pieces =
            ["-", ":", ".", " ", "T", "Z", "+", "/", "0", "9", "99999999", "é", "since", "may", "\0"];
        let calendars = ["standard", "julian", "noleap", "all_leap", "360_day", "proleptic_gregorian"];
        let mut accepted = 0;
        for _ in 0..200_000 {
            let mut units = format!("days since {}", SPELLINGS[random.usize(..SPELLINGS.len())]).into_bytes();
            for _ in 0..random.usize(1..5) {
                let at = random.usize(..=units.len());
                let end = units.len().min(at + random.usize(..3));
                let byte = [random.u8(..)];
                let piece =
                    pieces.get(random.usize(..pieces.len() + 3)).map_or(&byte[..], |it| it.as_bytes());
                units.splice(at..end, piece.iter().copied());
            }
            if let Ok(time_units) = parse(&units, Some(calendars[random.usize(..calendars.len())].as_bytes()))
            {
                assert!(time_units.step > 0 && (time_units.epoch / i128::from(DAY)).abs() < 1 << 40);
                accepted += 1;
            }
        }
        assert!(accepted > 1000);
    }
}
