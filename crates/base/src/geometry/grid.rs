//! The chunks of an array, and the part of each that a hyperslab selects.

use serde::{Deserialize, Serialize};

use super::{Axes, Hyperslab, Span, element_count};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grid {
    shape: Axes<u64>,
    chunk: Axes<u64>,
    /// Chunks along each axis.
    counts: Axes<u64>,
}

impl Grid {
    /// `None` if the ranks differ, a chunk is empty or there are too many chunks to number.
    pub fn new(shape: &[u64], chunk: &[u64]) -> Option<Self> {
        if shape.len() != chunk.len() || chunk.contains(&0) {
            return None;
        }
        let counts: Axes<u64> =
            shape.iter().zip(chunk).map(|(extent, side)| extent.div_ceil(*side)).collect();
        counts.iter().try_fold(1, |product: u64, &count| product.checked_mul(count))?;
        Some(Self { shape: shape.into(), chunk: chunk.into(), counts })
    }

    /// A grid of tiles that are made of whole chunks and hold about `elements` each. Tiles grow along the
    /// last axes first, so that they follow C order if they can.
    pub fn of_tiles(shape: &[u64], chunk: &[u64], elements: u64) -> Option<Self> {
        let mut tile: Axes<u64> =
            shape.iter().zip(chunk).map(|(&extent, &side)| side.min(extent).max(1)).collect();
        for axis in (0..tile.len()).rev() {
            let factor = (elements / element_count(&tile)).max(1);
            tile[axis] = (tile[axis] * factor).min(shape[axis].max(1));
        }
        Self::new(shape, &tile)
    }

    pub fn count(&self) -> u64 {
        self.counts.iter().product()
    }

    pub fn chunk(&self) -> &[u64] {
        &self.chunk
    }

    /// The number, in C order, of the chunk that holds the element at `index`. Growing the first axis
    /// changes no chunk's number.
    pub fn number(&self, index: &[u64]) -> Option<u64> {
        (0..self.shape.len()).try_fold(0, |number, axis| {
            let index = *index.get(axis).filter(|&&index| index < self.shape[axis])?;
            Some(number * self.counts[axis] + index / self.chunk[axis])
        })
    }

    /// The elements of a chunk that are inside the array.
    pub fn extent(&self, mut number: u64) -> Hyperslab {
        let mut extent = Hyperslab::whole(&self.chunk);
        for (axis, span) in extent.0.iter_mut().enumerate().rev() {
            span.start = number % self.counts[axis] * self.chunk[axis];
            span.count = span.count.min(self.shape[axis] - span.start);
            number /= self.counts[axis];
        }
        extent
    }

    /// The index of a chunk's first element.
    pub fn corner(&self, number: u64) -> Axes<u64> {
        self.extent(number).0.iter().map(|span| span.start).collect()
    }

    /// The chunks that hold an element of `slab`, which is inside the array.
    pub fn touched<'a>(&'a self, slab: &'a Hyperslab) -> Touched<'a> {
        let along = |(span, &side): (&Span, &u64)| match span.count {
            0 => 0,
            // Each index has a chunk of its own, and chunks between them are skipped.
            count if span.step >= side => count,
            count => span.at(count - 1) / side - span.start / side + 1,
        };
        Touched { grid: self, slab, counts: slab.0.iter().zip(&self.chunk).map(along).collect() }
    }
}

/// The chunks that a hyperslab touches, in C order, each found without walking the others.
pub struct Touched<'a> {
    grid: &'a Grid,
    slab: &'a Hyperslab,
    counts: Axes<u64>,
}

/// The elements that a hyperslab and a chunk share.
#[derive(Debug)]
pub struct Overlap {
    pub number: u64,
    /// Counted from the chunk's corner.
    pub in_chunk: Hyperslab,
    /// Counted among the elements that the hyperslab selects.
    pub in_slab: Hyperslab,
    /// Whether they are all the elements that the chunk has inside the array.
    pub whole: bool,
}

impl Touched<'_> {
    pub fn count(&self) -> u64 {
        self.counts.iter().product()
    }

    /// The `n`th chunk, for `n` below the count.
    pub fn get(&self, mut n: u64) -> Overlap {
        let mut overlap =
            Overlap { number: 0, in_chunk: self.slab.clone(), in_slab: self.slab.clone(), whole: true };
        let mut stride = 1;
        for (axis, &span) in self.slab.0.iter().enumerate().rev() {
            let (side, nth) = (self.grid.chunk[axis], n % self.counts[axis]);
            let index = if span.step >= side { span.at(nth) / side } else { span.start / side + nth };
            let corner = index * side;
            let inside = side.min(self.grid.shape[axis] - corner);
            let positions = span.positions_in(corner..corner + inside);
            let indices = span.select(positions);
            overlap.in_slab.0[axis] = positions;
            overlap.in_chunk.0[axis] = Span { start: indices.start - corner, ..indices };
            overlap.whole &= positions.count == inside;
            overlap.number += index * stride;
            stride *= self.grid.counts[axis];
            n /= self.counts[axis];
        }
        overlap
    }
}
