//! `datetime` and `duration`, which count milliseconds in doubles. An imaginary part adds finer digits.

use std::sync::Arc;

use super::numbers;
use super::objects::Object;
use super::value::{Kind, Value};
use crate::array::{Array, Keep};
use crate::error::{Error, Result, lossy};
use crate::geometry::{Hyperslab, element_count};
use crate::meaning::whole::Walk;
use crate::meaning::{Shared, held, mapped};
use crate::model::{Class, Datatype, Decoded, NOT_A_TIME, TimeUnit};
use crate::view::to_f64;

/// Nanoseconds reach only 292 years. An array of up to this many values is read at once, to see if they do.
const MOST_SURVEYED: u64 = 1 << 20;

pub fn datetime(object: &Object, walk: &mut Walk) -> Result<Shared> {
    let zone = object.get("tz")?.map(|zone| zone.strings(walk)).transpose()?.unwrap_or_default().pop();
    let zone = zone.filter(|zone| !zone.is_empty()).map(|zone| lossy(&zone).into_owned());
    if zone.as_deref() == Some("UTCLeapSeconds") {
        return Err(Error::new(libc::ENOENT, "h5fs does not decode a datetime that counts leap seconds"));
    }
    let millis = millis(object, "data")?;
    // For a date of today, one double has no digits beyond microseconds.
    let is_fine = matches!(millis.datatype().class, Class::Complex { .. });
    let unit = if is_fine { finest_unit(&millis)? } else { TimeUnit::Microseconds };
    Ok(counted(millis, unit, Decoded::Instant { unit, zone }))
}

pub fn duration(object: &Object) -> Result<Shared> {
    let millis = millis(object, "millis")?;
    let unit = finest_unit(&millis)?;
    Ok(counted(millis, unit, Decoded::Duration { unit }))
}

fn millis(object: &Object, property: &str) -> Result<Shared> {
    let Some(stored) = object.get(property)? else { return Ok(super::empty(numbers::DOUBLE, vec![0, 0])) };
    let millis = numbers::dense(&stored)?;
    match millis.datatype().class {
        Class::Float { .. } | Class::Complex { .. } => Ok(millis),
        _ => Err(stored.damaged("should be milliseconds as doubles")),
    }
}

fn finest_unit(millis: &Shared) -> Result<TimeUnit> {
    if element_count(millis.shape()) > MOST_SURVEYED {
        return Ok(TimeUnit::Nanoseconds);
    }
    let values = held(millis)?;
    let mut elements = values.elements.bytes.chunks_exact(values.datatype.size);
    let fits = elements.all(|element| ticks(parts(&values.datatype, element), TimeUnit::Nanoseconds).is_ok());
    Ok(if fits { TimeUnit::Nanoseconds } else { TimeUnit::Microseconds })
}

fn counted(millis: Shared, unit: TimeUnit, decoded: Decoded) -> Shared {
    let stored = millis.datatype().clone();
    mapped(millis, decoded.into(), move |millis, out, _| {
        for (element, out) in millis.bytes.chunks_exact(stored.size).zip(out.as_chunks_mut().0) {
            *out = ticks(parts(&stored, element), unit)?.to_ne_bytes();
        }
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

/// The times of a timetable whose rows are evenly spaced, from the struct that describes them.
pub fn regular(rule: &Value, rows: u64, walk: &mut Walk) -> Result<Shared> {
    let one_time = |name, walk: &mut Walk| {
        let value = rule.required_field(name)?;
        let wrong = || value.damaged("should be one datetime or duration");
        let object = (value.kind == Kind::Object).then(|| value.object()).ok_or_else(wrong)??;
        let (property, times) = match &object.class[..] {
            "datetime" => ("data", datetime(&object, walk)?),
            "duration" => ("millis", duration(&object)?),
            _ => return Err(wrong()),
        };
        let millis =
            (element_count(times.shape()) == 1).then(|| millis(&object, property)).ok_or_else(wrong)??;
        Ok((times.datatype().clone(), parts(millis.datatype(), &held(&millis)?.elements.bytes)))
    };
    let (datatype, origin) = one_time("origin", walk)?;
    let step = match rule.required_field("specifiedAsRate")?.number()? {
        0.0 => one_time("stepSize", walk)?.1[0],
        _ => 1000.0 / rule.required_field("sampleRate")?.number()?,
    };
    Ok(Arc::new(Regular { datatype, origin, step, rows: [rows] }))
}

struct Regular {
    datatype: Datatype,
    origin: [f64; 2],
    /// In milliseconds.
    step: f64,
    rows: [u64; 1],
}

impl Array for Regular {
    fn datatype(&self) -> &Datatype {
        &self.datatype
    }

    fn shape(&self) -> &[u64] {
        &self.rows
    }

    fn read(&self, slab: &Hyperslab, out: &mut [u8], _: Keep) -> Result<()> {
        let Class::Decoded(Decoded::Instant { unit, .. } | Decoded::Duration { unit }) = self.datatype.class
        else {
            return Err(Error::io("the rows of a timetable need times"));
        };
        let [coarse, fine] = self.origin;
        for (n, out) in (0..).zip(out.as_chunks_mut().0) {
            *out = ticks([coarse, fine + slab.0[0].at(n) as f64 * self.step], unit)?.to_ne_bytes();
        }
        Ok(())
    }
}
