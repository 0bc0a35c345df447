//! Instants and durations as ISO 8601 text.

use std::cell::RefCell;
use std::io::Write;

use jiff::Timestamp;
use jiff::fmt::temporal::DateTimeParser;
use jiff::tz::{Offset, TimeZone};

use h5fs_base::model::{Decoded, TimeUnit};

/// Attoseconds, which are NumPy's finest unit, in a second.
pub const SECOND: i128 = 10i128.pow(18);

/// The Gregorian calendar repeats after 400 years. That brings any year within the ±9999 that `jiff` takes.
pub const CYCLE_SECONDS: i128 = 146_097 * 86_400;
pub const CYCLE_YEARS: i128 = 400;

/// Whole seconds, rounded down, and the attoseconds after them.
#[derive(Clone, Copy)]
pub struct Seconds(pub i128, pub u64);

/// Appends an instant or a duration that is not missing.
pub fn write_time(decoded: &Decoded, element: &[u8], out: &mut Vec<u8>) {
    let count = || bytemuck::pod_read_unaligned(element);
    match decoded {
        Decoded::Instant { unit, zone } => write_instant(split(count(), *unit), zone.as_deref(), out),
        Decoded::Duration { unit } => write_duration(split(count(), *unit), out),
        Decoded::Category(_) | Decoded::Nullable(_) => {}
    }
}

/// Appends `2020-01-15T06:00:00`, then a fraction if there is one, and the zone's offset if there is a zone.
pub fn write_instant(Seconds(seconds, fraction): Seconds, zone: Option<&str>, out: &mut Vec<u8>) {
    // Shift by whole cycles to within 800 years of 1970. Zones have no history before that, and their future
    // rules repeat with the calendar.
    let cycles = if seconds.abs() < CYCLE_SECONDS { 0 } else { seconds / CYCLE_SECONDS };
    let cycles = cycles - cycles.clamp(-2, 2);
    let instant = Timestamp::from_second((seconds - cycles * CYCLE_SECONDS) as i64).unwrap_or_default();
    let offset = zone.map(|zone| offset_at(zone, instant));
    let local = offset.unwrap_or(Offset::UTC).to_datetime(instant);
    write_year(i128::from(local.year()) + cycles * CYCLE_YEARS, out);
    let parts = [local.month(), local.day(), local.hour(), local.minute(), local.second()];
    for (&mark, part) in b"--T::".iter().zip(parts) {
        write_pair(mark, part.unsigned_abs().into(), out);
    }
    write_fraction(fraction, 3, out);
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
pub fn write_duration(Seconds(seconds, fraction): Seconds, out: &mut Vec<u8>) {
    out.extend_from_slice(if seconds < 0 { b"-PT" } else { b"PT" });
    let (seconds, fraction) = match seconds < 0 && fraction > 0 {
        true => ((seconds + 1).unsigned_abs(), SECOND as u64 - fraction),
        false => (seconds.unsigned_abs(), fraction),
    };
    for (count, mark) in [(seconds / 3600, 'H'), (seconds / 60 % 60, 'M')] {
        if count > 0 {
            let _ = write!(out, "{count}{mark}");
        }
    }
    if seconds == 0 || seconds % 60 > 0 || fraction > 0 {
        let _ = write!(out, "{}", seconds % 60);
        write_fraction(fraction, 1, out);
        out.push(b'S');
    }
}

pub fn write_year(year: i128, out: &mut Vec<u8>) {
    // Writing to a vector cannot fail.
    let _ = if (0..=9999).contains(&year) { write!(out, "{year:04}") } else { write!(out, "{year:+05}") };
}

/// Appends the attoseconds after a point, with as few groups of so many digits as they need.
fn write_fraction(mut fraction: u64, group: u32, out: &mut Vec<u8>) {
    if fraction == 0 {
        return;
    }
    let mut digits = 18;
    while fraction.is_multiple_of(10u64.pow(group)) {
        (fraction, digits) = (fraction / 10u64.pow(group), digits - group as usize);
    }
    let _ = write!(out, ".{fraction:0digits$}");
}

fn split(count: i64, unit: TimeUnit) -> Seconds {
    let per_second = unit.per_second();
    let fraction = count.rem_euclid(per_second) * (SECOND as i64 / per_second);
    Seconds(count.div_euclid(per_second).into(), fraction as u64)
}

pub fn write_pair(mark: u8, number: u32, out: &mut Vec<u8>) {
    out.extend([mark, b'0' + (number / 10) as u8, b'0' + (number % 10) as u8]);
}

/// A zone that the system does not know counts as UTC, which still names the right instant.
fn offset_at(name: &str, instant: Timestamp) -> Offset {
    /// More zones than a table is likely to have.
    const MAX_KEPT: usize = 32;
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
        zones.truncate(MAX_KEPT - 1);
        zones.push((name.into(), zone));
        offset
    })
}
