//! Which type a column of dates and times gets.

use super::Kinds;
use crate::import::records;
use crate::model::Datatype;
use crate::view::Time;

pub(super) fn kinds(time: Time) -> Kinds {
    let precision = match time.decimals {
        None => Kinds::TIME,
        Some(0) => Kinds::SECONDS,
        Some(1..=3) => Kinds::SECONDS | Kinds::MILLISECONDS,
        Some(4..=6) => Kinds::SECONDS | Kinds::MICROSECONDS,
        Some(_) => Kinds::SECONDS | Kinds::NANOSECONDS,
    };
    let zone = if time.has_zone { Kinds::ZONED } else { Kinds::LOCAL };
    Kinds::TIME | precision | zone | Kinds::FAR.when(time.nanoseconds.abs() > i64::MAX.into())
}

/// The coarsest type that holds times of these kinds, if there is one.
pub(super) fn datatype(kinds: Kinds) -> Option<Datatype> {
    let units = [
        (Kinds::NANOSECONDS, "ns"),
        (Kinds::MICROSECONDS, "us"),
        (Kinds::MILLISECONDS, "ms"),
        (Kinds::SECONDS, "s"),
    ];
    let unit = units.into_iter().find(|&(kind, _)| kinds.has(kind)).map_or("D", |(_, unit)| unit);
    let is_mixed = kinds.has(Kinds::ZONED) && kinds.has(Kinds::LOCAL);
    let is_out_of_range = unit == "ns" && kinds.has(Kinds::FAR);
    (!is_mixed && !is_out_of_range).then(|| records::time(&format!("M8[{unit}]")))
}
