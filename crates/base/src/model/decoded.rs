//! The types that conventions give to values, and that HDF5 itself does not have.

use std::sync::Arc;

use super::{Class, Datatype, Elements};

#[derive(Clone, Debug, PartialEq)]
pub enum Decoded {
    /// An `i64` that counts from 1970 in the proleptic Gregorian calendar: in UTC if there is a zone, which is
    /// an IANA name or an offset such as `+02:00`. [`NOT_A_TIME`] is missing.
    Instant { unit: TimeUnit, zone: Option<String> },
    /// An `i64`. [`NOT_A_TIME`] is missing.
    Duration { unit: TimeUnit },
    /// An `i32` that is an index among the labels. A negative one is missing.
    Category(Arc<Labels>),
    /// A number, boolean or string that may be missing. A missing float is NaN. Any other type is followed by
    /// a byte that is 1 for a missing value.
    Nullable(Box<Datatype>),
}

impl Decoded {
    /// Parses h5py's tag on an opaque type, such as `<M8[D]`. Returns the type of time, and the factor that
    /// takes stored counts to its unit: 86,400 from days to seconds.
    pub fn of_numpy_time(tag: &str) -> Option<(Self, i64)> {
        let (kind, symbol) = tag.strip_suffix(']')?.split_once('[')?;
        let (unit, factor) = match symbol {
            "W" => (TimeUnit::Seconds, 7 * 86_400),
            "D" => (TimeUnit::Seconds, 86_400),
            "h" => (TimeUnit::Seconds, 3600),
            "m" => (TimeUnit::Seconds, 60),
            _ => (TimeUnit::from_symbol(symbol.as_bytes())?, 1),
        };
        match kind {
            "<M8" => Some((Self::Instant { unit, zone: None }, factor)),
            "<m8" => Some((Self::Duration { unit }, factor)),
            _ => None,
        }
    }
}

/// Every unit that NumPy's `datetime64` and `timedelta64` can have.
pub const TIME_UNITS: [&str; 13] = ["Y", "M", "W", "D", "h", "m", "s", "ms", "us", "ns", "ps", "fs", "as"];

/// NumPy's `NaT`.
pub const NOT_A_TIME: i64 = i64::MIN;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TimeUnit {
    Seconds,
    Milliseconds,
    Microseconds,
    Nanoseconds,
}

impl TimeUnit {
    #[inline]
    pub fn per_second(self) -> i64 {
        1000i64.pow(self as u32)
    }

    pub fn from_symbol(symbol: &[u8]) -> Option<Self> {
        let all = [Self::Seconds, Self::Milliseconds, Self::Microseconds, Self::Nanoseconds];
        all.into_iter().find(|unit| unit.symbol().as_bytes() == symbol)
    }

    /// As NumPy writes it.
    pub fn symbol(self) -> &'static str {
        ["s", "ms", "us", "ns"][self as usize]
    }
}

#[derive(Debug, PartialEq)]
pub struct Labels {
    pub datatype: Datatype,
    pub elements: Elements,
    pub is_ordered: bool,
}

impl Labels {
    #[inline]
    pub fn count(&self) -> usize {
        self.elements.bytes.len() / self.datatype.size
    }

    /// The label's element, whose strings are in `self.elements.heap`. `None` for a missing value.
    #[inline]
    pub fn get(&self, code: i32) -> Option<&[u8]> {
        self.elements.bytes.chunks_exact(self.datatype.size).nth(code.try_into().ok()?)
    }
}

impl From<Decoded> for Datatype {
    fn from(decoded: Decoded) -> Self {
        let size = match &decoded {
            Decoded::Instant { .. } | Decoded::Duration { .. } => size_of::<i64>(),
            Decoded::Category(_) => size_of::<i32>(),
            Decoded::Nullable(base) => base.size + usize::from(!matches!(base.class, Class::Float { .. })),
        };
        Self { size, class: Class::Decoded(decoded) }
    }
}
