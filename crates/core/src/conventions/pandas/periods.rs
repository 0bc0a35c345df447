//! Periods, which pandas stores as the number of months, quarters or other spans since 1970.

use jiff::SignedDuration;
use jiff::civil::{DateTime, date};

use super::unsupported;
use crate::conventions::pickle::{Pickle, PyValue};
use h5fs_base::error::{Error, Result};

const DAY: i128 = 86_400 * SECOND;
const SECOND: i128 = 1_000_000_000;
const WEEKDAYS: [&str; 7] = ["MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN"];

#[derive(Clone, Copy)]
pub enum Frequency {
    Year,
    Quarter,
    Month,
    /// Monday is 0.
    Week {
        last_day: i64,
    },
    BusinessDay,
    Day,
    Tick {
        nanoseconds: i128,
        format: &'static str,
    },
}

impl Frequency {
    /// From an alias such as `2Q-NOV`, or the name of an offset's class. A multiple does not change the numbering.
    pub fn named(name: &str) -> Result<Self> {
        let (base, anchor) = name.split_once('-').unwrap_or((name, "SUN"));
        let tick = |nanoseconds, format| Self::Tick { nanoseconds, format };
        let weekday = WEEKDAYS.iter().position(|&day| day == anchor);
        Ok(match (base.trim_start_matches(|it: char| it.is_ascii_digit()), weekday) {
            ("Y" | "A" | "YearEnd", _) => Self::Year,
            ("Q" | "QuarterEnd", _) => Self::Quarter,
            ("M" | "MonthEnd", _) => Self::Month,
            ("W", Some(day)) => Self::Week { last_day: day as i64 },
            ("B" | "BusinessDay", _) => Self::BusinessDay,
            ("D" | "Day", _) => Self::Day,
            ("h" | "H" | "Hour", _) => tick(3600 * SECOND, "%F %H:%M"),
            ("min" | "T" | "Minute", _) => tick(60 * SECOND, "%F %H:%M"),
            ("s" | "S" | "Second", _) => tick(SECOND, "%F %T"),
            ("ms" | "L" | "Milli", _) => tick(1_000_000, "%F %T%.3f"),
            ("us" | "U" | "Micro", _) => tick(1000, "%F %T%.6f"),
            ("ns" | "N" | "Nano", _) => tick(1, "%F %T%.9f"),
            _ => return Err(unsupported(format_args!("periods of the frequency {name}"))),
        })
    }

    pub fn pickled(pickle: &Pickle, freq: PyValue) -> Result<Self> {
        let Some(offset) = pickle.instance(freq) else {
            return Self::named(&String::from_utf8_lossy(pickle.text(freq).unwrap_or(b"None")));
        };
        let weekday = offset.arguments.get(2).copied().unwrap_or_else(|| pickle.get(offset.state, "weekday"));
        match (offset.short_name(), weekday) {
            (("pandas", "Week"), PyValue::Integer(last_day @ 0..7)) => Ok(Self::Week { last_day }),
            (("pandas", name), _) => Self::named(name),
            _ => Self::named(&offset.class),
        }
    }

    pub fn print(self, number: i64) -> Result<String> {
        let at = |nanoseconds: i128| -> Result<DateTime> {
            let seconds = i64::try_from(nanoseconds / SECOND).unwrap_or(i64::MAX);
            let since = SignedDuration::new(seconds, (nanoseconds % SECOND) as i32);
            let time = date(1970, 1, 1).at(0, 0, 0, 0).checked_add(since);
            time.map_err(|_| Error::io(format!("the period or date {number} is past the year 9999")))
        };
        let day = |days: i128| at(days * DAY).map(|time| time.date().to_string());
        let n = i128::from(number);
        Ok(match self {
            Self::Year => (1970 + n).to_string(),
            Self::Quarter => format!("{}Q{}", 1970 + n.div_euclid(4), n.rem_euclid(4) + 1),
            Self::Month => format!("{}-{:02}", 1970 + n.div_euclid(12), n.rem_euclid(12) + 1),
            // 1970 began on a Thursday.
            Self::Week { last_day } => {
                let end = n * 7 + i128::from((last_day + 1) % 7) - 4;
                format!("{}/{}", day(end - 6)?, day(end)?)
            }
            Self::BusinessDay => day((n + 3).div_euclid(5) * 7 + (n + 3).rem_euclid(5) - 3)?,
            Self::Day => day(n)?,
            Self::Tick { nanoseconds, format } => at(n * nanoseconds)?.strftime(format).to_string(),
        })
    }
}
