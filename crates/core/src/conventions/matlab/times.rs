//! `datetime` and `duration`, which count milliseconds in doubles. An imaginary part adds finer digits.

use bytemuck::pod_read_unaligned;
use jiff::fmt::temporal::DateTimeParser;
use jiff::{Span, Timestamp};

use super::numbers;
use super::objects::ClassInstance;
use super::value::{MatKind, MatValue};
use crate::array::{InMemory, indices, mapped};
use crate::conventions::whole_value::ValueWalk;
use crate::conventions::{Shared, held};
use crate::view::to_f64;
use h5fs_base::error::{Error, Result, lossy};
use h5fs_base::geometry::element_count;
use h5fs_base::model::{Class, Datatype, Decoded, Member, NOT_A_TIME, TimeUnit};

/// Counts of nanoseconds reach only 292 years. An array of up to this many values is read at once, to see
/// whether its times fit.
const MAX_PRESCANNED: u64 = 1 << 20;

pub fn datetime(object: &ClassInstance, walk: &mut ValueWalk) -> Result<Shared> {
    let zone = object.get("tz")?.map(|zone| zone.strings(walk)).transpose()?.unwrap_or_default().pop();
    let zone = zone.filter(|zone| !zone.is_empty()).map(|zone| lossy(&zone).into_owned());
    if zone.as_deref() == Some("UTCLeapSeconds") {
        return Err(Error::unsupported("h5fs does not decode a datetime that counts leap seconds"));
    }
    let millis = millis(object, "data")?;
    // For a date of today, one double has no digits beyond microseconds.
    let is_fine = matches!(millis.datatype().class, Class::Complex { .. });
    let unit = if is_fine { finest_unit(&millis)? } else { TimeUnit::Microseconds };
    Ok(counted(millis, unit, Decoded::Instant { unit, zone }))
}

pub fn duration(object: &ClassInstance) -> Result<Shared> {
    let millis = millis(object, "millis")?;
    let unit = finest_unit(&millis)?;
    Ok(counted(millis, unit, Decoded::Duration { unit }))
}

fn millis(object: &ClassInstance, property: &str) -> Result<Shared> {
    let Some(stored) = object.get(property)? else { return Ok(super::empty(numbers::DOUBLE, vec![0, 0])) };
    let millis = numbers::dense(&stored)?;
    match millis.datatype().class {
        Class::Float { .. } | Class::Complex { .. } => Ok(millis),
        _ => Err(stored.damaged("should be milliseconds as doubles")),
    }
}

fn finest_unit(millis: &Shared) -> Result<TimeUnit> {
    if element_count(millis.shape()) > MAX_PRESCANNED {
        return Ok(TimeUnit::Nanoseconds);
    }
    let values = held(millis)?;

    let fits =
        values.iter().all(|element| ticks(parts(&values.datatype, element), TimeUnit::Nanoseconds).is_ok());
    Ok(if fits { TimeUnit::Nanoseconds } else { TimeUnit::Microseconds })
}

fn counted(millis: Shared, unit: TimeUnit, decoded: Decoded) -> Shared {
    mapped(millis, decoded.into(), move |millis, out, _| {
        out.copy_from_slice(&ticks(parts(millis.datatype, millis.bytes), unit)?.to_ne_bytes());
        Ok(())
    })
}

/// Two numbers of milliseconds that are to be added.
fn parts(datatype: &Datatype, element: &[u8]) -> [f64; 2] {
    match datatype.class {
        Class::Complex { .. } => [&element[..datatype.size / 2], &element[datatype.size / 2..]].map(to_f64),
        _ => [to_f64(element), 0.0],
    }
}

/// `unit` is nanoseconds or microseconds.
fn ticks([coarse, fine]: [f64; 2], unit: TimeUnit) -> Result<i64> {
    if coarse.is_nan() {
        return Ok(NOT_A_TIME);
    }
    let (name, in_one) = if unit == TimeUnit::Nanoseconds { ("nano", 1_000_000) } else { ("micro", 1000) };
    let rest = ((coarse.fract() + fine) * in_one as f64).round();
    let ticks = (coarse as i64).checked_mul(in_one).and_then(|whole| whole.checked_add(rest as i64));
    ticks
        .filter(|&ticks| rest.is_finite() && ticks != NOT_A_TIME)
        .ok_or_else(|| Error::io(format!("the time {coarse:e} ms does not fit in 64 bits of {name}seconds")))
}

/// The fields of a `calendarDuration`, which cannot be added up as months and days vary in length.
const COMPONENTS: [&str; 3] = ["months", "days", "millis"];

/// Records of the [`COMPONENTS`]. One that is the same throughout is stored only once.
pub fn calendar_duration(object: &ClassInstance) -> Result<Shared> {
    let stored = object.require("components")?;
    let read = |name| held(&numbers::dense(&stored.required_field(name)?)?);
    let parts = COMPONENTS.into_iter().map(read).collect::<Result<Vec<_>>>()?;
    let is_one = |part: &InMemory| element_count(&part.shape) == 1;
    let shape = parts.iter().find(|part| !is_one(part)).unwrap_or(&parts[0]).shape.clone();
    let size = numbers::DOUBLE.size;
    let fits = |part: &InMemory| {
        matches!(part.datatype, Datatype { size: 8, class: Class::Float { .. } })
            && (is_one(part) || part.shape == shape)
    };
    if !parts.iter().all(fits) {
        return Err(object.value.damaged("has components that are not doubles of one size"));
    }
    let mut records = Vec::new();
    for n in 0..element_count(&shape) as usize {
        for part in &parts {
            records.extend(&part.elements.bytes[if is_one(part) { 0 } else { n * size }..][..size]);
        }
    }
    let member =
        |(n, name): (usize, &str)| Member { name: name.into(), offset: n * size, datatype: numbers::DOUBLE };
    let class = Class::Compound(COMPONENTS.into_iter().enumerate().map(member).collect());
    Ok(InMemory::shared(Datatype { size: COMPONENTS.len() * size, class }, &shape, records.into()))
}

/// The times of a timetable whose rows are evenly spaced, from the struct that describes them.
pub fn regular(rule: &MatValue, rows: u64, walk: &mut ValueWalk) -> Result<Shared> {
    let object = |name| match rule.required_field(name)? {
        value if value.kind == MatKind::Object => value.object(),
        value => Err(value.damaged("should be a time")),
    };
    let one_time = |object: &ClassInstance, property| match held(&millis(object, property)?)? {
        one if element_count(&one.shape) == 1 => Ok(parts(&one.datatype, &one.elements.bytes)),
        _ => Err(object.value.damaged("should be one time")),
    };
    let start = object("origin")?;
    let (times, origin) = match &start.class[..] {
        "datetime" => (datetime(&start, walk)?, one_time(&start, "data")?),
        _ => (duration(&start)?, one_time(&start, "millis")?),
    };
    let step = match rule.required_field("specifiedAsRate")?.number()? {
        0.0 => match object("stepSize")? {
            step if step.class == "calendarDuration" => {
                let components = step.require("components")?;
                let [months, days, millis] = COMPONENTS.map(|name| components.required_field(name)?.number());
                Step { months: months? as i64, days: days? as i64, millis: millis? }
            }
            step => Step { millis: one_time(&step, "millis")?[0], ..Step::default() },
        },
        _ => Step { millis: 1000.0 / rule.required_field("sampleRate")?.number()?, ..Step::default() },
    };
    let datatype = times.datatype().clone();
    Ok(mapped(indices(rows), datatype.clone(), move |row, out, _| {
        let time = step.time_after(origin, pod_read_unaligned(row.bytes), &datatype)?;
        out.copy_from_slice(&time.to_ne_bytes());
        Ok(())
    }))
}

#[derive(Clone, Copy, Default)]
struct Step {
    months: i64,
    days: i64,
    millis: f64,
}

impl Step {
    /// The time that lies so many steps after `origin`, in the unit of `datatype`.
    fn time_after(self, [mut coarse, fine]: [f64; 2], steps: i64, datatype: &Datatype) -> Result<i64> {
        let is_by_calendar = self.months != 0 || self.days != 0;
        let (unit, zone) = match &datatype.class {
            Class::Decoded(Decoded::Instant { unit, zone }) => (*unit, zone.as_deref()),
            Class::Decoded(Decoded::Duration { unit }) if !is_by_calendar => (*unit, None),
            _ => return Err(Error::io("a timetable steps by the calendar, but starts at no date")),
        };
        if is_by_calendar {
            let offset = self.calendar_offset(coarse, steps, zone.unwrap_or("+00:00"));
            coarse += offset.map_err(|error| Error::io(format!("row {steps} has no time: {error}")))?;
        }
        ticks([coarse, fine + steps as f64 * self.millis], unit)
    }

    /// The milliseconds that the months and days of so many steps take, by the clocks of the zone.
    fn calendar_offset(self, origin: f64, steps: i64, zone: &str) -> std::result::Result<f64, jiff::Error> {
        let start = Timestamp::from_millisecond(origin as i64)?;
        let span = Span::new()
            .try_months(self.months.saturating_mul(steps))?
            .try_days(self.days.saturating_mul(steps))?;
        let end = start.to_zoned_datetime(DateTimeParser::new().parse_time_zone(zone)?).checked_add(span)?;
        Ok((end.timestamp().as_millisecond() - start.as_millisecond()) as f64)
    }
}
