//! HDF5's general selection on one axis, as virtual datasets use it: evenly spaced blocks of indices.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Span;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BlockSel {
    pub start: u64,
    pub stride: u64,
    pub count: u64,
    pub length: u64,
}

impl BlockSel {
    /// A `count` or `length` without limit.
    pub const ENDLESS: u64 = u64::MAX;

    pub fn one(start: u64, length: u64) -> Self {
        Self { start, stride: 1, count: 1, length }
    }

    /// The same indices, if they are evenly spaced and have an end.
    pub fn as_span(self) -> Option<Span> {
        let span =
            Span { start: self.start, step: self.step()?, count: self.count.checked_mul(self.length)? };
        (span.count.checked_mul(span.step)?.checked_add(span.start)? < Self::ENDLESS).then_some(span)
    }

    /// The distance between the indices, if they are evenly spaced.
    fn step(self) -> Option<u64> {
        let is_dense = self.count == 1 || self.stride == self.length;
        if is_dense { Some(1) } else { (self.length == 1).then_some(self.stride) }
    }

    pub fn is_endless(self) -> bool {
        self.count == Self::ENDLESS || self.length == Self::ENDLESS
    }

    /// For blocks without an end: the indices below `extent`, if they are evenly spaced.
    pub fn span_below(self, extent: u64) -> Option<Span> {
        let step = self.step()?;
        Some(Span { start: self.start, step, count: extent.saturating_sub(self.start).div_ceil(step) })
    }

    /// The numbers of the blocks that hold an index of `span`.
    pub fn hit_by(self, span: Span) -> impl Iterator<Item = u64> {
        let (first, last) = (span.start, span.at(span.count.saturating_sub(1)));
        let from = first
            .saturating_sub(self.start)
            .saturating_sub(self.length - self.length.min(1))
            .div_ceil(self.stride);
        let to =
            last.checked_sub(self.start).map_or(0, |distance| self.count.min(distance / self.stride + 1));
        (from..to).filter(move |&number| span.positions_in(self.block(number)).count > 0)
    }

    /// From the start of the first block to the end of the last.
    pub fn bounds(self) -> Range<u64> {
        let distance = self.count.saturating_sub(1).saturating_mul(self.stride).saturating_add(self.length);
        self.start..self.start.saturating_add(distance)
    }

    fn block(self, number: u64) -> Range<u64> {
        let start = self.start + number * self.stride;
        start..start.saturating_add(self.length)
    }
}
