//! Regular selections, and the few of them that make up a range of elements in C order.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Axes;

/// The indices `start`, `start + step`, ... on one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub start: u64,
    pub step: u64,
    pub count: u64,
}

impl Span {
    #[inline]
    pub fn dense(start: u64, count: u64) -> Self {
        Self { start, step: 1, count }
    }

    /// The `n`th index.
    #[inline]
    pub fn at(self, n: u64) -> u64 {
        self.start + n * self.step
    }

    /// The indices at the positions that `inner` selects among this span's.
    #[inline]
    pub fn select(self, inner: Self) -> Self {
        let step = if inner.count > 1 { self.step * inner.step } else { 1 };
        Self { start: self.at(inner.start), step, count: inner.count }
    }

    /// The indices that two spans share, as positions among this one's and among `other`'s. `None` if they
    /// share none, or if neither step divides the other.
    pub fn meet(self, other: Self) -> Option<(Self, Self)> {
        if self.step < other.step {
            return other.meet(self).map(|(theirs, ours)| (ours, theirs));
        }
        let ours = self.positions_in(other.start..other.at(other.count.checked_sub(1)?) + 1);
        let shared = self.select(ours);
        let skip = shared.start.checked_sub(other.start).filter(|_| ours.count > 0)?;
        let fits =
            skip.is_multiple_of(other.step) && (ours.count == 1 || shared.step.is_multiple_of(other.step));
        let step = (shared.step / other.step).max(1);
        fits.then_some((ours, Self { start: skip / other.step, step, count: ours.count }))
    }

    /// Which of this span's indices lie in `range`, as positions counted from 0.
    #[inline]
    pub fn positions_in(self, range: Range<u64>) -> Self {
        let position = |index: u64| index.saturating_sub(self.start).div_ceil(self.step).min(self.count);
        Self::dense(position(range.start), position(range.end).saturating_sub(position(range.start)))
    }
}

/// A span for each axis. With no axes it selects a scalar's one element.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hyperslab(pub Axes<Span>);

impl Hyperslab {
    pub fn whole(shape: &[u64]) -> Self {
        shape.iter().map(|&count| Span::dense(0, count)).collect()
    }

    pub fn shape(&self) -> Axes<u64> {
        self.0.iter().map(|span| span.count).collect()
    }

    /// The number of elements selected.
    #[inline]
    pub fn count(&self) -> u64 {
        self.0.iter().fold(1, |product: u64, span| product.saturating_mul(span.count))
    }

    /// Two selections that, one after the other, select the same in C order. `None` for one element or none.
    pub fn halves(&self) -> Option<[Self; 2]> {
        self.0.iter().position(|span| span.count > 1).map(|axis| self.halves_along(axis))
    }

    /// Cuts the selection in two along `axis`, which has at least two indices.
    pub fn halves_along(&self, axis: usize) -> [Self; 2] {
        let span = self.0[axis];
        let mut halves = [self.clone(), self.clone()];
        halves[0].0[axis] = span.select(Span::dense(0, span.count / 2));
        halves[1].0[axis] = span.select(Span::dense(span.count / 2, span.count.div_ceil(2)));
        halves
    }

    /// What `inner` selects from this selection, in the coordinates of the whole array.
    pub fn select(&self, inner: &Self) -> Self {
        self.0.iter().zip(&inner.0).map(|(outer, inner)| outer.select(*inner)).collect()
    }
}

impl FromIterator<Span> for Hyperslab {
    fn from_iter<T: IntoIterator<Item = Span>>(spans: T) -> Self {
        Self(spans.into_iter().collect())
    }
}

/// The number of elements in an array. It saturates, as HDF5 allows shapes past any integer.
#[inline]
pub fn element_count(shape: &[u64]) -> u64 {
    shape.iter().fold(1, |product: u64, &extent| product.saturating_mul(extent))
}

/// The at most 2·rank − 1 hyperslabs that, one after another, select `elements` in C order.
pub fn cover(shape: &[u64], elements: Range<u64>) -> Vec<Hyperslab> {
    let strides: Axes<u64> = (1..=shape.len()).map(|axis| element_count(&shape[axis..])).collect();
    let end = elements.end.min(element_count(shape));
    let mut slabs = Vec::new();
    let mut at = elements.start;
    while at < end {
        // The outermost axis along which whole steps can be taken from here.
        let Some(axis) = strides.iter().position(|&stride| at.is_multiple_of(stride) && end - at >= stride)
        else {
            return vec![Hyperslab::default()];
        };
        let index = |axis: usize| at / strides[axis] % shape[axis];
        let count = ((end - at) / strides[axis]).min(shape[axis] - index(axis));
        let outer = (0..axis).map(|outer| Span::dense(index(outer), 1));
        let inner = shape[axis + 1..].iter().map(|&extent| Span::dense(0, extent));
        slabs.push(outer.chain([Span::dense(index(axis), count)]).chain(inner).collect());
        at += count * strides[axis];
    }
    slabs
}
