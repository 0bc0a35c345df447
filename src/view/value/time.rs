//! Instants and durations as ISO 8601 text.

use std::cell::RefCell;
use std::io::Write;

use jiff::fmt::temporal::DateTimeParser;
use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};

use crate::model::{Decoded, TimeUnit};

/// The Gregorian calendar repeats after 400 years. That brings any year within the ±9999 that `jiff` takes.
const CYCLE_SECONDS: i64 = 146_097 * 86_400;
const CYCLE_YEARS: i64 = 400;

/// Appends an instant or a duration that is not missing.
pub fn write_time(decoded: &Decoded, element: &[u8], out: &mut Vec<u8>) {
    let count = || bytemuck::pod_read_unaligned(element);
    match decoded {
        Decoded::Instant { unit, zone } => write_instant(count(), *unit, zone.as_deref(), out),
        Decoded::Duration { unit } => write_duration(count(), *unit, out),
        Decoded::Category(_) | Decoded::Nullable(_) => {}
    }
}

/// Appends `2020-01-15T06:00:00`, then a fraction if there is one, and the zone's offset if there is a zone.
fn write_instant(count: i64, unit: TimeUnit, zone: Option<&str>, out: &mut Vec<u8>) {
    let (seconds, nanoseconds) = split(count, unit);
    // Shift by whole cycles to within 800 years of 1970. Zones have no history before that, and their future
    // rules repeat with the calendar.
    let cycles = seconds / CYCLE_SECONDS - (seconds / CYCLE_SECONDS).clamp(-2, 2);
    let instant = Timestamp::from_second(seconds - cycles * CYCLE_SECONDS).unwrap_or_default();
    let offset = zone.map(|zone| offset_at(zone, instant));
    let local = offset.unwrap_or(Offset::UTC).to_datetime(instant);
    let year = i64::from(local.year()) + cycles * CYCLE_YEARS;
    // Writing to a vector cannot fail.
    let _ = if (0..=9999).contains(&year) { write!(out, "{year:04}") } else { write!(out, "{year:+05}") };
    let parts = [local.month(), local.day(), local.hour(), local.minute(), local.second()];
    for (&mark, part) in b"--T::".iter().zip(parts) {
        write_pair(mark, part.unsigned_abs().into(), out);
    }
    let _ = match nanoseconds {
        0 => Ok(()),
        _ if nanoseconds % 1_000_000 == 0 => write!(out, ".{:03}", nanoseconds / 1_000_000),
        _ if nanoseconds % 1_000 == 0 => write!(out, ".{:06}", nanoseconds / 1_000),
        _ => write!(out, ".{nanoseconds:09}"),
    };
    if let Some(offset) = offset {
        let seconds = offset.seconds().unsigned_abs();
        write_pair(if offset.is_negative() { b'-' } else { b'+' }, seconds / 3600, out);
        write_pair(b':', seconds / 60 % 60, out);
        if seconds % 60 != 0 {
            write_pair(b':', seconds % 60, out);
        }
    }
}

/// Appends `PT26H3M4.5S` or `-PT1S`. There are no days, as ISO 8601 does not fix their length.
fn write_duration(count: i64, unit: TimeUnit, out: &mut Vec<u8>) {
    let (seconds, nanoseconds) = split(count, unit);
    let _ = write!(out, "{}", SignedDuration::new(seconds, nanoseconds));
}

/// Whole seconds, rounded down, and the nanoseconds after them.
fn split(count: i64, unit: TimeUnit) -> (i64, i32) {
    let per_second = unit.per_second();
    (count.div_euclid(per_second), (count.rem_euclid(per_second) * (1_000_000_000 / per_second)) as i32)
}

fn write_pair(mark: u8, number: u32, out: &mut Vec<u8>) {
    out.extend([mark, b'0' + (number / 10) as u8, b'0' + (number % 10) as u8]);
}

/// A zone that the system does not know counts as UTC, which still names the right instant.
fn offset_at(name: &str, instant: Timestamp) -> Offset {
    /// More zones than a table is likely to have.
    const MOST_KEPT: usize = 32;
    thread_local! {
        /// A look-up in the system's database takes a lock that all threads share.
        static ZONES: RefCell<Vec<(String, TimeZone)>> = const { RefCell::new(Vec::new()) };
    }
    ZONES.with_borrow_mut(|zones| {
        if let Some((_, zone)) = zones.iter().find(|(known, _)| known == name) {
            return zone.to_offset(instant);
        }
        let zone = DateTimeParser::new().parse_time_zone(name).unwrap_or(TimeZone::UTC);
        let offset = zone.to_offset(instant);
        zones.truncate(MOST_KEPT - 1);
        zones.push((name.into(), zone));
        offset
    })
}
