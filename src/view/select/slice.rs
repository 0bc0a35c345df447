//! A hyperslab of an array, as an array. Every request becomes one request to the array beneath.

use std::sync::Arc;

use super::notation::{Pick, picks};
use super::{full_shape, unfold};
use crate::array::{Array, Keep};
use crate::error::Result;
use crate::geometry::{Hyperslab, Span};
use crate::model::{Datatype, Elements};
use crate::view::{Shared, impossible};

/// `text` is what follows the `@`, in NumPy's notation.
pub fn slice(array: Shared, text: &[u8]) -> Result<Shared> {
    let whole = unfold(array);
    let picks = picks(text, whole.shape())?;
    let extent = |pick: &Pick| match pick {
        Pick::Index(_) => None,
        Pick::Range(span) => Some(span.count),
        Pick::New => Some(1),
    };
    Ok(Arc::new(Slice { shape: picks.iter().filter_map(extent).collect(), whole, picks }))
}

/// The length of the first axis; `None` for a scalar.
pub fn frame_count(array: &dyn Array) -> Option<u64> {
    full_shape(array).first().copied()
}

pub fn frame(array: Shared, index: u64) -> Result<Shared> {
    frame_count(&*array).ok_or_else(|| impossible("a scalar has no frames"))?;
    slice(array, index.to_string().as_bytes())
}

struct Slice {
    whole: Shared,
    picks: Vec<Pick>,
    shape: Vec<u64>,
}

impl Slice {
    /// `slab` in the coordinates of the whole array; `None` if it is empty.
    fn locate(&self, slab: &Hyperslab) -> Option<Hyperslab> {
        let mut spans = slab.0.iter();
        let located = self.picks.iter().filter_map(|pick| match *pick {
            Pick::Index(index) => Some(Span::dense(index, 1)),
            Pick::Range(range) => spans.next().map(|&span| range.select(span)),
            Pick::New => spans.next().and(None),
        });
        (slab.count() > 0).then(|| located.collect())
    }
}

impl Array for Slice {
    fn datatype(&self) -> &Datatype {
        self.whole.datatype()
    }

    fn shape(&self) -> &[u64] {
        &self.shape
    }

    fn grain(&self) -> Vec<u64> {
        let mut sides = self.whole.grain().into_iter();
        let side = |pick: &Pick| match pick {
            Pick::Index(_) => sides.next().and(None),
            Pick::Range(range) => sides.next().map(|side| side.div_ceil(range.step)),
            Pick::New => Some(1),
        };
        self.picks.iter().filter_map(side).collect()
    }

    fn read(&self, slab: &Hyperslab, out: &mut [u8], keep: Keep) -> Result<()> {
        self.locate(slab).map_or(Ok(()), |slab| self.whole.read(&slab, out, keep))
    }

    fn elements(&self, slab: &Hyperslab, keep: Keep) -> Result<Elements> {
        self.locate(slab).map_or(Ok(Elements::default()), |slab| self.whole.elements(&slab, keep))
    }

    fn write(&self, slab: &Hyperslab, data: &[u8]) -> Result<()> {
        self.locate(slab).map_or(Ok(()), |slab| self.whole.write(&slab, data))
    }
}
