//! CF's calendars: between dates and numbers of days.
//!
//! Day 0 is 1970-01-01. In the calendars of the real world that is the Gregorian date, so they count alike.

/// The first day of the Gregorian calendar, 1582-10-15. The day before was the Julian 1582-10-04.
pub const REFORM: i64 = -141_427;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Calendar {
    /// Julian until the reform, and Gregorian since.
    Standard,
    Proleptic,
    Julian,
    NoLeap,
    AllLeap,
    Days360,
}

/// Ordered in time. Where a calendar has no year 0, the year before 1 is -1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Date {
    pub year: i64,
    pub month: i64,
    pub day: i64,
}

impl Calendar {
    pub fn named(name: &str) -> Option<Self> {
        Some(match &*name.trim().to_ascii_lowercase() {
            "standard" | "gregorian" => Self::Standard,
            "proleptic_gregorian" => Self::Proleptic,
            "julian" => Self::Julian,
            "noleap" | "365_day" => Self::NoLeap,
            "all_leap" | "366_day" => Self::AllLeap,
            "360_day" => Self::Days360,
            _ => return None,
        })
    }

    /// `None` for a date that the calendar does not have. The year has at most nine digits.
    pub fn day_of(self, date: Date) -> Option<i64> {
        let rules = match self {
            Self::Standard if date < (Date { year: 1582, month: 10, day: 15 }) => Self::Julian,
            Self::Standard => Self::Proleptic,
            other => other,
        };
        let year = date.year + i64::from(rules == Self::Julian && date.year < 0);
        let months: i64 = (1..date.month.min(13)).map(|month| rules.month_length(year, month)).sum();
        let day = rules.new_year(year) + months + date.day - 1;
        (self.date_of(day) == date).then_some(day)
    }

    /// `day` lies within ±2⁵⁰.
    pub fn date_of(self, day: i64) -> Date {
        let rules = match self {
            Self::Standard if day < REFORM => Self::Julian,
            Self::Standard => Self::Proleptic,
            other => other,
        };
        // An estimate from the mean length of a year, which is out by one at most.
        let mut year = 1970 + (day * 400).div_euclid(rules.new_year(400) - rules.new_year(0));
        year += i64::from(rules.new_year(year + 1) <= day) - i64::from(rules.new_year(year) > day);
        let mut rest = day - rules.new_year(year);
        let mut month = 1;
        while rest >= rules.month_length(year, month) {
            rest -= rules.month_length(year, month);
            month += 1;
        }
        Date { year: year - i64::from(rules == Self::Julian && year <= 0), month, day: rest + 1 }
    }

    /// The day on which a year starts, where the year before 1 is 0.
    fn new_year(self, year: i64) -> i64 {
        let multiples = |of: i64| (year + of - 1).div_euclid(of);
        match self {
            Self::Standard | Self::Proleptic => {
                365 * year + multiples(4) - multiples(100) + multiples(400) - 719_528
            }
            Self::Julian => 365 * year + multiples(4) - 719_530,
            Self::NoLeap => 365 * (year - 1970),
            Self::AllLeap => 366 * (year - 1970),
            Self::Days360 => 360 * (year - 1970),
        }
    }

    fn month_length(self, year: i64, month: i64) -> i64 {
        match month {
            _ if self == Self::Days360 => 30,
            2 => self.new_year(year + 1) - self.new_year(year) - 337,
            4 | 6 | 9 | 11 => 30,
            _ => 31,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Calendar::*;
    use super::*;

    #[test]
    fn every_day_has_a_date_that_leads_back_to_it() {
        let mut random = fastrand::Rng::with_seed(1);
        for calendar in [Standard, Proleptic, Julian, NoLeap, AllLeap, Days360] {
            let far: Vec<i64> = (0..5000).map(|_| random.i64(-1 << 38..1 << 38)).collect();
            for day in (-721_000..-718_000).chain(REFORM - 400..REFORM + 400).chain(-800..12_000).chain(far) {
                assert_eq!(calendar.day_of(calendar.date_of(day)), Some(day), "{calendar:?}");
                assert!(calendar.date_of(day) < calendar.date_of(day + 1));
            }
        }
    }

    #[test]
    fn the_standard_calendar_lacks_the_days_of_the_reform_and_year_zero() {
        let day = |year, month, day| Standard.day_of(Date { year, month, day });
        assert_eq!(day(1970, 1, 1), Some(0));
        assert_eq!([day(1582, 10, 4), day(1582, 10, 15)], [Some(REFORM - 1), Some(REFORM)]);
        assert_eq!([day(1582, 10, 10), day(0, 1, 1), day(1900, 2, 29), day(2000, 13, 1)], [None; 4]);
        assert!(day(1500, 2, 29).is_some());
    }
}
