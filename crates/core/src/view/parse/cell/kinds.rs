//! What a cell can be found to look like, as a set of flags.

use std::ops::{BitOr, BitOrAssign};

use crate::view::parse::date::DateOrder;

/// A set of observations. Those of a column are the union of its cells'.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Kinds(u32);

impl Kinds {
    pub const NONE: Self = Self(0);
    pub const EMPTY: Self = Self(1);
    /// A word for a missing value.
    pub const MISSING: Self = Self(1 << 1);
    pub const INTEGER: Self = Self(1 << 2);
    pub const FLOAT: Self = Self(1 << 3);
    pub const COMPLEX: Self = Self(1 << 4);
    pub const BOOL: Self = Self(1 << 5);
    pub const TIME: Self = Self(1 << 6);
    pub const TEXT: Self = Self(1 << 7);

    pub const NEGATIVE: Self = Self(1 << 8);
    pub const PAST_SIGNED: Self = Self(1 << 9);
    pub const PAST_64_BITS: Self = Self(1 << 10);
    /// An integer that no 64-bit float equals.
    pub const NO_FLOAT: Self = Self(1 << 11);

    pub const POINT: Self = Self(1 << 12);
    pub const COMMA: Self = Self(1 << 13);
    /// A point that must be decimal. In `1.234` it could also group thousands.
    pub const SURE_POINT: Self = Self(1 << 14);
    pub const SURE_COMMA: Self = Self(1 << 15);

    pub const SECONDS: Self = Self(1 << 16);
    pub const MILLISECONDS: Self = Self(1 << 17);
    pub const MICROSECONDS: Self = Self(1 << 18);
    pub const NANOSECONDS: Self = Self(1 << 19);
    /// Outside the years that 64 bits of nanoseconds span.
    pub const FAR: Self = Self(1 << 20);
    pub const ZONED: Self = Self(1 << 21);
    pub const LOCAL: Self = Self(1 << 22);

    /// A date such as `14/03/2026`, `3/14/2026` or `03/04/2026`.
    pub const DAY_FIRST: Self = Self(1 << 23);
    pub const MONTH_FIRST: Self = Self(1 << 24);
    pub const EITHER_FIRST: Self = Self(1 << 25);
    /// Whether the cell has the format of dates that the user has named.
    pub const IN_FORMAT: Self = Self(1 << 26);
    pub const NOT_IN_FORMAT: Self = Self(1 << 27);

    /// Points must group thousands, as in `1.022,5`.
    pub const GROUPING_POINT: Self = Self(1 << 28);
    pub const GROUPING_COMMA: Self = Self(1 << 29);

    pub const ABSENT: Self = Self(Self::EMPTY.0 | Self::MISSING.0);
    pub const NUMBER: Self = Self(Self::INTEGER.0 | Self::FLOAT.0);
    /// Anything but text and missing values.
    pub const VALUE: Self = Self(Self::NUMBER.0 | Self::COMPLEX.0 | Self::BOOL.0 | Self::TIME.0);

    /// Whether it has any of `others`.
    #[inline]
    pub fn has(self, others: Self) -> bool {
        self.0 & others.0 != 0
    }

    /// Whether its cells that are not missing are all among `others`.
    pub fn is_only(self, others: Self) -> bool {
        self.0 & (Self::VALUE.0 | Self::TEXT.0) & !others.0 == 0
    }

    /// The order of day and month that a column's dates show, if they show one.
    pub fn date_order(self) -> Option<DateOrder> {
        match (self.has(Self::DAY_FIRST), self.has(Self::MONTH_FIRST)) {
            (true, false) => Some(DateOrder::DayFirst),
            (false, true) => Some(DateOrder::MonthFirst),
            _ => None,
        }
    }

    #[inline]
    pub fn when(self, condition: bool) -> Self {
        if condition { self } else { Self::NONE }
    }
}

impl BitOr for Kinds {
    type Output = Self;

    #[inline]
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for Kinds {
    #[inline]
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}
