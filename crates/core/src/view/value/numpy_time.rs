//! NumPy's `datetime64` and `timedelta64`, which h5py stores as opaque bytes with a tag, as ISO 8601 text and back.

use std::io::Write;

use jiff::civil::{Date, date};

use super::time::{
    CYCLE_SECONDS, CYCLE_YEARS, SECOND, Seconds, write_duration, write_instant, write_pair, write_year,
};
use h5fs_base::model::{Class, Datatype, NOT_A_TIME};

const DAY: i128 = 86_400;

#[derive(Clone, Copy)]
pub struct NumpyTime {
    is_duration: bool,
    is_big_endian: bool,
    unit: Unit,
    /// The 10 of `[10ms]`.
    multiple: i128,
}

#[derive(Clone, Copy)]
enum Unit {
    /// A `timedelta64` may have none.
    Generic,
    Months(i128),
    Seconds(i128),
    Attoseconds(i128),
}

impl NumpyTime {
    /// `None` for any other type.
    pub fn of(datatype: &Datatype) -> Option<Self> {
        let Datatype { size: 8, class: Class::Opaque { numpy: Some(tag) } } = datatype else { return None };
        let (kind, rest) = tag.split_at_checked(3)?;
        let [order @ (b'<' | b'>'), kind @ (b'M' | b'm'), b'8'] = *kind.as_bytes() else { return None };
        let named = if rest.is_empty() { rest } else { rest.strip_prefix('[')?.strip_suffix(']')? };
        let (digits, symbol) = named.split_at(named.bytes().take_while(u8::is_ascii_digit).count());
        let multiple = if digits.is_empty() { 1 } else { digits.parse::<i32>().ok().filter(|&it| it > 0)? };
        let unit = match symbol {
            "" => Unit::Generic,
            "Y" => Unit::Months(12),
            "M" => Unit::Months(1),
            "W" => Unit::Seconds(7 * DAY),
            "D" => Unit::Seconds(DAY),
            "h" => Unit::Seconds(3600),
            "m" => Unit::Seconds(60),
            "s" => Unit::Seconds(1),
            _ => {
                let power = ["as", "fs", "ps", "ns", "us", "ms"].iter().position(|known| *known == symbol)?;
                Unit::Attoseconds(1000i128.pow(power as u32))
            }
        };
        Some(Self {
            is_duration: kind == b'm',
            is_big_endian: order == b'>',
            unit,
            multiple: multiple.into(),
        })
    }

    /// The stored count. `None` for NaT.
    pub fn count(self, element: &[u8]) -> Option<i64> {
        let bytes = *element.first_chunk()?;
        let count = if self.is_big_endian { i64::from_be_bytes(bytes) } else { i64::from_le_bytes(bytes) };
        (count != NOT_A_TIME).then_some(count)
    }

    /// The element for a count, or for NaT.
    pub fn element(self, count: Option<i64>) -> [u8; 8] {
        let count = count.unwrap_or(NOT_A_TIME);
        if self.is_big_endian { count.to_be_bytes() } else { count.to_le_bytes() }
    }

    /// An instant in days or a longer unit has no time of day, as in NumPy.
    pub fn write(self, count: i64, out: &mut Vec<u8>) {
        let count = i128::from(count) * self.multiple;
        let seconds = match self.unit {
            Unit::Generic => return drop(write!(out, "{count}")),
            Unit::Months(months) if self.is_duration => {
                let (sign, mark) = (if count < 0 { "-" } else { "" }, if months == 1 { 'M' } else { 'Y' });
                return drop(write!(out, "{sign}P{}{mark}", count.abs()));
            }
            Unit::Months(1) => {
                write_year(1970 + count.div_euclid(12), out);
                return write_pair(b'-', count.rem_euclid(12) as u32 + 1, out);
            }
            Unit::Months(_) => return write_year(1970 + count, out),
            Unit::Seconds(seconds) => Seconds(count * seconds, 0),
            Unit::Attoseconds(tick) => {
                let per_second = SECOND / tick;
                Seconds(count.div_euclid(per_second), (count.rem_euclid(per_second) * tick) as u64)
            }
        };
        if self.is_duration {
            return write_duration(seconds, out);
        }
        write_instant(seconds, None, out);
        if matches!(self.unit, Unit::Seconds(DAY..)) {
            out.truncate(out.len() - "T00:00:00".len());
        }
    }

    /// The count for a text of the form that [`write`](Self::write) gives. `None` for any other text, and if the unit
    /// cannot hold the time exactly.
    pub fn parse(self, text: &str) -> Option<i64> {
        let (sign, rest) =
            text.strip_prefix('-').map_or((1, text.trim_start_matches('+')), |rest| (-1, rest));
        let count = match self.unit {
            Unit::Generic => sign * number(rest)?,
            Unit::Months(months) if self.is_duration => {
                let [years, more] = parts(rest.strip_prefix('P')?, ['Y', 'M'])?.map(number);
                exactly(sign * (12 * years? + more?), months)?
            }
            Unit::Months(months) => {
                let (year, month) = rest.split_once('-').unwrap_or((rest, "1"));
                let month = number(month).filter(|month| (1..=12).contains(month))?;
                exactly(12 * (sign * number(year)? - 1970) + month - 1, months)?
            }
            Unit::Seconds(tick) => {
                let (seconds, _) = self.seconds(sign, rest).filter(|(_, fraction)| *fraction == 0)?;
                exactly(seconds, tick)?
            }
            Unit::Attoseconds(tick) => {
                let (seconds, fraction) = self.seconds(sign, rest)?;
                seconds.checked_mul(SECOND / tick)?.checked_add(exactly(fraction, tick)?)?
            }
        };
        exactly(count, self.multiple)?.try_into().ok().filter(|&count| count != NOT_A_TIME)
    }

    /// Seconds and attoseconds, which add up.
    fn seconds(self, sign: i128, text: &str) -> Option<(i128, i128)> {
        let (start, sign, [hours, minutes, seconds]) = if self.is_duration {
            let (days, clock) = text.strip_prefix('P')?.split_once('T').unwrap_or((&text[1..], "0S"));
            let days = if days.is_empty() { 0 } else { number(days.strip_suffix('D')?)? };
            (sign * days * DAY, sign, parts(clock, ['H', 'M', 'S'])?)
        } else {
            let (day, clock) = text.split_once('T').unwrap_or((text, "00:00:00"));
            let clock: [&str; 3] = clock.split(':').collect::<Vec<_>>().try_into().ok()?;
            let is_valid = clock.iter().zip(["24", "60", "60"]).all(|(part, end)| *part < end);
            (midnight(sign, day).filter(|_| is_valid)?, 1, clock)
        };
        let (seconds, fraction) = seconds.split_once('.').unwrap_or((seconds, "0"));
        let fraction = number(fraction)? * 10i128.pow(18u32.checked_sub(fraction.len() as u32)?);
        Some((
            start + sign * (3600 * number(hours)? + 60 * number(minutes)? + number(seconds)?),
            sign * fraction,
        ))
    }
}

/// The seconds from 1970 to a date such as `2020-01-15`. The sign is that of the year.
fn midnight(sign: i128, text: &str) -> Option<i128> {
    let [year, month, day] = text.split('-').collect::<Vec<_>>().try_into().ok()?;
    let year = sign * number(year).filter(|_| year.len() >= 4)?;
    let day = Date::new(year.rem_euclid(CYCLE_YEARS) as i16, month.parse().ok()?, day.parse().ok()?).ok()?;
    Some(
        i128::from(day.duration_since(date(1970, 1, 1)).as_secs())
            + year.div_euclid(CYCLE_YEARS) * CYCLE_SECONDS,
    )
}

/// The text before each mark, as in `1H30M`. It is `0` for a mark that is absent.
fn parts<const N: usize>(text: &str, marks: [char; N]) -> Option<[&str; N]> {
    let mut rest = text;
    let parts = marks.map(|mark| {
        let part;
        (part, rest) = rest.split_once(mark).unwrap_or(("0", rest));
        part
    });
    (rest.is_empty() && !text.is_empty()).then_some(parts)
}

/// Digits, and few enough that no sum here overflows.
fn number(text: &str) -> Option<i128> {
    text.parse().ok().filter(|_| text.len() <= 30 && text.bytes().all(|byte| byte.is_ascii_digit()))
}

fn exactly(count: i128, step: i128) -> Option<i128> {
    (count % step == 0).then_some(count / step)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_count_comes_back_from_its_text() {
        let mut random = fastrand::Rng::with_seed(1);
        for kind in ["<M8", ">M8", "<m8"] {
            for unit in h5fs_base::model::TIME_UNITS.into_iter().chain(["25ms", "3M"]) {
                let class = Class::Opaque { numpy: Some(format!("{kind}[{unit}]")) };
                let time = NumpyTime::of(&Datatype { size: 8, class }).unwrap();
                let counts = (0..63).map(|shift| random.i64(..) >> shift);
                for count in counts.chain([0, i64::MAX, -i64::MAX]) {
                    let mut text = Vec::new();
                    time.write(count, &mut text);
                    let text = String::from_utf8(text).unwrap();
                    assert_eq!(time.parse(&text), Some(count), "{text} in {kind}[{unit}]");
                    assert_eq!(time.count(&time.element(Some(count))), Some(count));
                }
            }
        }
    }
}
