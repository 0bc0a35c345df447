//! Counts of time as instants, as durations, or as ISO text where the dates are not Gregorian.

use std::io::{Cursor, Write};

use super::calendar::{Calendar, REFORM};
use super::number::{Element, Number};
use super::packing::Packing;
use super::units::{self, DAY, SECOND, TimeUnits};
use crate::array::{Keep, mapped};
use crate::bookkeeping::DEFAULT_FLOAT;
use crate::conventions::Shared;
use crate::conventions::coded::text_type;
use crate::view::excerpt;
use h5fs_base::error::{Error, Result, lossy};
use h5fs_base::geometry::{cover, element_count};
use h5fs_base::model::{Class, Datatype, Decoded, NOT_A_TIME, TimeUnit};

/// A variable's decoded type depends on how far its times reach. To tell, this many values are read from each
/// of its ends.
const PRESCANNED: u64 = 1 << 19;
/// Each unit with its nanoseconds, finest first.
const UNITS: [(TimeUnit, i64); 4] = [
    (TimeUnit::Nanoseconds, 1),
    (TimeUnit::Microseconds, 1000),
    (TimeUnit::Milliseconds, 1_000_000),
    (TimeUnit::Seconds, SECOND),
];

/// Turns elements into nanoseconds.
struct Counter {
    datatype: Datatype,
    fills: Vec<Number>,
    step: i64,
    epoch: i128,
    /// Whether fractions are rounded to microseconds, as by cftime, rather than cut to nanoseconds, as by
    /// pandas.
    rounds: bool,
    /// A duration is rounded to the nearest nanosecond, so that 8.2 s is not a nanosecond short.
    is_duration: bool,
}

impl Counter {
    fn new(datatype: Datatype, fills: &[Number], step: i64, epoch: i128) -> Self {
        // netCDF's default fill values and xarray's NaT count as missing, since they are too far off to be
        // meant as times.
        let unwritten = match datatype {
            Datatype { class: Class::Float { .. }, .. } => vec![Number::Float(DEFAULT_FLOAT)],
            Datatype { size: 8, .. } => [NOT_A_TIME.into(), (1 - i64::MAX).into(), (u64::MAX - 1).into()]
                .map(Number::Integer)
                .to_vec(),
            _ => Vec::new(),
        };
        let like_stored = |fill: &Number| match (&datatype.class, *fill) {
            (Class::Float { .. }, _) => Number::Float(fill.as_f64()),
            (_, Number::Float(value)) if value.fract() == 0.0 => Number::Integer(value as i128),
            _ => *fill,
        };
        let fills = fills.iter().map(like_stored).chain(unwritten).collect();
        Self { datatype, fills, step, epoch, rounds: false, is_duration: false }
    }

    /// `None` for a missing value. One that is too large saturates.
    #[inline]
    fn nanoseconds(&self, element: &[u8]) -> Option<i128> {
        self.time_of(Number::of(&self.datatype, element)?, self.rounds)
    }

    #[inline]
    fn time_of(&self, count: Number, rounds: bool) -> Option<i128> {
        let elapsed = match Some(count).filter(|count| !self.fills.contains(count))? {
            Number::Integer(count) => count * i128::from(self.step),
            Number::Float(count) if count.is_nan() => return None,
            Number::Float(count) if rounds => self.microseconds(count).saturating_mul(1000),
            // Converting to `i64` is one instruction, and to `i128` a call.
            Number::Float(count) => match count * self.step as f64 {
                elapsed if self.is_duration => elapsed.round() as i128,
                elapsed if elapsed.abs() < i64::MAX as f64 => (elapsed as i64).into(),
                elapsed => elapsed as i128,
            },
        };
        Some(elapsed.saturating_add(self.epoch))
    }

    fn microseconds(&self, count: f64) -> i128 {
        let step = self.step / 1000;
        // The whole part is multiplied apart, as a double cannot count the microseconds of centuries.
        let whole = (count as i128).saturating_mul(step.into());
        let fraction = count.fract() * step as f64;
        let plus = |fraction: f64| whole.saturating_add(fraction as i128);
        let nearest = plus(fraction.round_ties_even());
        // A time that is one microsecond off a whole second is taken to be that second, with the float's
        // rounding error.
        match nearest.rem_euclid(1_000_000) {
            1 if self.step >= SECOND => plus(fraction.floor()),
            999_999 if self.step >= SECOND => plus(fraction.ceil()),
            _ => nearest,
        }
    }

    fn out_of_range(&self, element: &[u8]) -> Error {
        let count = Number::of(&self.datatype, element).map_or(f64::NAN, Number::as_f64);
        Error::io(format!("CF: the time {count:e} is out of range, and is not marked as missing"))
    }
}

/// Turns times, as text, into stored elements.
pub struct Timing {
    packing: Packing,
    counter: Counter,
    /// `None` for durations.
    calendar: Option<Calendar>,
}

impl Timing {
    /// A count that is a float seldom hits a time exactly. It may be off by this many nanoseconds.
    const TOLERANCE: u128 = 1_000_000;

    pub fn of_dates(packing: Packing, time_units: TimeUnits) -> Self {
        let counter = Counter::new(packing.count_type(), &[], time_units.step, time_units.epoch);
        Self { packing, counter, calendar: Some(time_units.calendar) }
    }

    pub fn of_durations(packing: Packing, step: i64) -> Self {
        let counter = Counter { is_duration: true, ..Counter::new(packing.count_type(), &[], step, 0) };
        Self { counter, packing, calendar: None }
    }

    fn time_in(&self, element: &[u8], rounds: bool) -> Option<i128> {
        self.counter.time_of(self.packing.unpacked(element)?, rounds && self.counter.step >= 1000)
    }

    fn parse(&self, text: &str) -> Result<i128> {
        let time = match self.calendar {
            Some(calendar) => {
                units::instant(text, calendar).ok_or("a date of this calendar, like 2020-01-15T06:00")
            }
            None => {
                text.parse().map(|it: jiff::SignedDuration| it.as_nanos()).or(Err("a duration like PT1H30M"))
            }
        };
        time.map_err(|wanted| Error::invalid(format!("{:?} is not {wanted}", excerpt(text))))
    }

    /// The stored element for a time. `None` if the element `old` already decodes to that time.
    pub fn pack(&self, text: Option<&[u8]>, old: Option<&[u8]>) -> Result<Option<Element>> {
        let text = lossy(text.unwrap_or_default().trim_ascii());
        let time = (!matches!(&*text, "" | "NaT" | "NA")).then(|| self.parse(&text)).transpose()?;
        if old.is_some_and(|old| [false, true].into_iter().any(|rounds| self.time_in(old, rounds) == time)) {
            return Ok(None);
        }
        let Some(time) = time else {
            // This is what xarray stores for a missing time.
            let not_a_time = Number::Integer(NOT_A_TIME.into());
            let is_understood = self.packing.is_whole() && self.counter.fills.contains(&not_a_time);
            let unmarked =
                |error| if is_understood { self.packing.pack(Some(not_a_time)) } else { Err(error) };
            return self.packing.pack(None).or_else(unmarked).map(Some);
        };
        let step = i128::from(self.counter.step);
        let elapsed = time - self.counter.epoch;
        let count = match elapsed % step {
            rest if rest == 0 || self.packing.is_whole() => Number::Integer(elapsed / step),
            rest => Number::Float((elapsed / step) as f64 + rest as f64 / step as f64),
        };
        let element = self.packing.pack(Some(count)).map_err(|error| error.about(excerpt(&text)))?;
        let tolerance = if self.packing.is_whole() { 0 } else { Self::TOLERANCE };
        match self.time_in(&element, true).is_some_and(|stored| stored.abs_diff(time) <= tolerance) {
            true => Ok(Some(element)),
            false => Err(Error::invalid(format!(
                "{} lies between two times that the variable's type and units can hold",
                excerpt(&text)
            ))),
        }
    }
}

struct TimeStats {
    /// The earliest and the latest, in nanoseconds. Empty if all are missing.
    extremes: Vec<i128>,
    may_miss: bool,
    /// The nanoseconds of the coarsest unit that is known to hold them all exactly.
    tick: i64,
}

fn prescan(array: &Shared, counter: &Counter) -> Result<TimeStats> {
    let count = element_count(array.shape());
    let ends = [0..PRESCANNED, count.saturating_sub(PRESCANNED).max(PRESCANNED)..count];
    let mut extremes: Option<[i128; 2]> = None;
    let mut may_miss = count > 2 * PRESCANNED && !counter.fills.is_empty();
    let mut tick = if count > 2 * PRESCANNED { 1 } else { SECOND };
    for slab in ends.into_iter().flat_map(|end| cover(array.shape(), end)) {
        for element in array.elements(&slab, Keep::All)?.bytes.chunks_exact(counter.datatype.size) {
            match counter.nanoseconds(element) {
                Some(time) => {
                    extremes = extremes.map(|[a, b]| [time.min(a), time.max(b)]).or(Some([time; 2]));
                    while tick > 1 && time % i128::from(tick) != 0 {
                        tick /= 1000;
                    }
                }
                None => may_miss = true,
            }
        }
    }
    Ok(TimeStats { extremes: extremes.map_or(Vec::new(), Vec::from), may_miss, tick })
}

pub fn dates(stored: Shared, packing: Packing, time_units: TimeUnits) -> Result<Shared> {
    let (counts, fills) = packing.counts(stored);
    let mut counter = Counter::new(counts.datatype().clone(), &fills, time_units.step, time_units.epoch);
    let TimeStats { extremes, may_miss, .. } = prescan(&counts, &counter)?;
    let is_gregorian = match time_units.calendar {
        Calendar::Proleptic => true,
        Calendar::Standard => extremes.iter().all(|&time| time >= i128::from(REFORM) * i128::from(DAY)),
        _ => false,
    };
    let fits = |time: i128, tick: i64| ticks(time, tick).is_some();
    let suits_pandas = is_gregorian
        && time_units.is_spelled_out
        && fits(time_units.epoch, 1)
        && extremes.iter().all(|&time| fits(time, 1) && fits(time - time_units.epoch, 1));
    counter.rounds = !suits_pandas && time_units.step >= 1000;
    if !is_gregorian {
        return Ok(texts(counts, counter, time_units.calendar, may_miss));
    }
    // If no unit holds them all, some are damaged. Microseconds are used then, and only reading the damaged
    // ones fails.
    let holds_all = |&(_, tick): &(TimeUnit, i64)| extremes.iter().all(|&time| fits(time, tick));
    let (unit, tick) = UNITS.into_iter().find(holds_all).unwrap_or(UNITS[1]);
    Ok(counted(counts, counter, Decoded::Instant { unit, zone: None }, tick))
}

/// The unit is `resolution`, or a finer one if the counts or their fractions are finer.
pub fn durations(stored: Shared, packing: Packing, step: i64, resolution: TimeUnit) -> Result<Shared> {
    let (counts, fills) = packing.counts(stored);
    let counter = Counter { is_duration: true, ..Counter::new(counts.datatype().clone(), &fills, step, 0) };
    let (mut coarsest, mut finest) = (step, 1);
    if matches!(counter.datatype.class, Class::Float { .. }) {
        let TimeStats { extremes, tick, .. } = prescan(&counts, &counter)?;
        let holds_all = |tick: &i64| extremes.iter().all(|&time| ticks(time, *tick).is_some());
        finest = UNITS.into_iter().map(|(_, tick)| tick).find(holds_all).unwrap_or(1);
        coarsest = coarsest.min(tick);
    }
    let suits = |&(unit, tick): &(TimeUnit, i64)| tick <= finest || (unit >= resolution && tick <= coarsest);
    let (unit, tick) = UNITS.into_iter().rfind(suits).unwrap_or(UNITS[0]);
    Ok(counted(counts, counter, Decoded::Duration { unit }, tick))
}

#[inline]
fn ticks(nanoseconds: i128, tick: i64) -> Option<i64> {
    let ticks = if tick == 1 { nanoseconds } else { nanoseconds.div_euclid(tick.into()) };
    i64::try_from(ticks).ok().filter(|&ticks| ticks != NOT_A_TIME)
}

fn counted(counts: Shared, counter: Counter, decoded: Decoded, tick: i64) -> Shared {
    mapped(counts, decoded.into(), move |count, out, _| {
        let time = counter.nanoseconds(count.bytes).map_or(Some(NOT_A_TIME), |time| ticks(time, tick));
        out.copy_from_slice(&time.ok_or_else(|| counter.out_of_range(count.bytes))?.to_ne_bytes());
        Ok(())
    })
}

fn texts(counts: Shared, counter: Counter, calendar: Calendar, may_miss: bool) -> Shared {
    mapped(counts, text_type(may_miss), move |count, out, heap| {
        let (slot, flag) = out.split_at_mut(Datatype::VAR_TEXT.size);
        let Some(time) = counter.nanoseconds(count.bytes) else {
            flag.fill(1);
            return Ok(());
        };
        let day = ticks(time, SECOND).ok_or_else(|| counter.out_of_range(count.bytes))?.div_euclid(86_400);
        let mut text = Cursor::new([0; 64]);
        write_iso(calendar, day, time.rem_euclid(DAY.into()) as i64, &mut text)?;
        slot.copy_from_slice(&heap.push(&text.get_ref()[..text.position() as usize]));
        Ok(())
    })
}

/// As cftime's `isoformat` does.
fn write_iso(calendar: Calendar, day: i64, nanoseconds: i64, out: &mut impl Write) -> std::io::Result<()> {
    let date = calendar.date_of(day);
    let sign = if date.year < 0 { "-" } else { "" };
    let seconds = nanoseconds / SECOND;
    write!(out, "{sign}{:04}-{:02}-{:02}", date.year.abs(), date.month, date.day)?;
    write!(out, "T{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)?;
    match nanoseconds % SECOND {
        0 => Ok(()),
        fraction if fraction % 1000 == 0 => write!(out, ".{:06}", fraction / 1000),
        fraction => write!(out, ".{fraction:09}"),
    }
}
