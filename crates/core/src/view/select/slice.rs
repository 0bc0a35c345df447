//! A hyperslab of an array, as an array. Every request becomes one request to the array beneath.

use std::sync::Arc;

use super::notation::{Indexer, indexers};
use super::take::take;
use super::{full_shape, unfold};
use crate::array::{Allocation, Array, Keep};
use crate::view::Shared;
use h5fs_base::error::{Error, Result};
use h5fs_base::geometry::{Hyperslab, Span, element_count};
use h5fs_base::model::{Datatype, Elements};

/// `text` is what follows the `@`, in NumPy's notation.
pub fn slice(array: Shared, text: &[u8]) -> Result<Shared> {
    let indexers = indexers(text, &full_shape(&*array))?;
    Ok(select(array, indexers))
}

/// `indexers` has one for each axis of the full shape, within its extent, and any new axes among them.
pub fn select(array: Shared, mut indexers: Vec<Indexer>) -> Shared {
    let mut whole = unfold(array);
    for (axis, indexer) in indexers.iter_mut().filter(|indexer| !matches!(indexer, Indexer::New)).enumerate()
    {
        if let Indexer::List(indices) = indexer {
            whole = take(whole, axis, indices.clone());
            *indexer = Indexer::whole(indices.len() as u64);
        }
    }
    let shape = indexers.iter().filter_map(Indexer::extent).collect();
    Arc::new(Slice { shape, whole, indexers })
}

/// The length of the first axis; `None` for a scalar.
pub fn frame_count(array: &dyn Array) -> Option<u64> {
    full_shape(array).first().copied()
}

pub fn frame(array: Shared, index: u64) -> Result<Shared> {
    frame_count(&*array).ok_or_else(|| Error::unsupported("a scalar has no frames"))?;
    slice(array, index.to_string().as_bytes())
}

struct Slice {
    whole: Shared,
    /// Has no [`Indexer::List`], as those are already applied to `whole`.
    indexers: Vec<Indexer>,
    shape: Vec<u64>,
}

impl Slice {
    /// `slab` in the coordinates of the whole array, where every axis runs forwards; `None` if it is empty.
    fn locate(&self, slab: &Hyperslab) -> Option<Hyperslab> {
        let mut spans = slab.0.iter();
        let located = self.indexers.iter().filter_map(|indexer| match *indexer {
            Indexer::Index(index) => Some(Span::dense(index, 1)),
            Indexer::Range(range) => spans.next().map(|&span| range.select(span)),
            Indexer::Reversed(range) => spans
                .next()
                .map(|&span| range.select(Span { start: range.count - 1 - span.at(span.count - 1), ..span })),
            Indexer::List(_) => spans.next().copied(),
            Indexer::New => spans.next().and(None),
        });
        (slab.count() > 0).then(|| located.collect())
    }

    fn is_reversed(&self) -> bool {
        self.indexers.iter().any(|indexer| matches!(indexer, Indexer::Reversed(_)))
    }

    /// Reverses the packed elements of `slab` along each axis that runs backwards.
    fn flip(&self, slab: &Hyperslab, elements: &mut [u8]) {
        let shape = slab.shape();
        let kept = self.indexers.iter().filter(|indexer| indexer.extent().is_some());
        for (axis, _) in kept.enumerate().filter(|(_, indexer)| matches!(indexer, Indexer::Reversed(_))) {
            let stride = element_count(&shape[axis + 1..]) as usize * self.datatype().size;
            for run in elements.chunks_exact_mut(stride * shape[axis] as usize) {
                let (front, back) = run.split_at_mut(shape[axis] as usize / 2 * stride);
                front
                    .chunks_exact_mut(stride)
                    .zip(back.rchunks_exact_mut(stride))
                    .for_each(|(a, b)| a.swap_with_slice(b));
            }
        }
    }
}

impl Array for Slice {
    fn datatype(&self) -> &Datatype {
        self.whole.datatype()
    }

    fn shape(&self) -> &[u64] {
        &self.shape
    }

    fn tiling(&self) -> Vec<u64> {
        let mut sides = self.whole.tiling().into_iter();
        let side = |indexer: &Indexer| match indexer {
            Indexer::Index(_) => sides.next().and(None),
            Indexer::Range(range) | Indexer::Reversed(range) => {
                sides.next().map(|side| side.div_ceil(range.step))
            }
            Indexer::List(_) => sides.next(),
            Indexer::New => Some(1),
        };
        self.indexers.iter().filter_map(side).collect()
    }

    fn allocation(&self, slab: &Hyperslab) -> Allocation {
        self.locate(slab).map_or(Allocation::Written, |located| self.whole.allocation(&located))
    }

    fn sources(&self, slab: &Hyperslab) -> Vec<(&dyn Array, Hyperslab)> {
        Vec::from_iter(self.locate(slab).map(|located| (&*self.whole, located)))
    }

    fn read(&self, slab: &Hyperslab, out: &mut [u8], keep: Keep) -> Result<()> {
        let Some(located) = self.locate(slab) else { return Ok(()) };
        self.whole.read(&located, out, keep).map(|()| self.flip(slab, out))
    }

    fn elements(&self, slab: &Hyperslab, keep: Keep) -> Result<Elements> {
        let Some(located) = self.locate(slab) else { return Ok(Elements::default()) };
        let mut elements = self.whole.elements(&located, keep)?;
        self.flip(slab, &mut elements.bytes);
        Ok(elements)
    }

    fn column(&self, member: usize) -> Option<Shared> {
        let column = unfold(self.whole.column(member)?);
        let cells = column.shape().iter().skip(self.whole.shape().len());
        let indexers =
            self.indexers.iter().cloned().chain(cells.map(|&extent| Indexer::whole(extent))).collect();
        Some(select(column, indexers))
    }

    fn write(&self, slab: &Hyperslab, data: &[u8]) -> Result<()> {
        let Some(located) = self.locate(slab) else { return Ok(()) };
        if !self.is_reversed() {
            return self.whole.write(&located, data);
        }
        let mut data = data.to_vec();
        self.flip(slab, &mut data);
        self.whole.write(&located, &data)
    }

    fn write_elements(&self, slab: &Hyperslab, elements: &Elements) -> Result<()> {
        let Some(located) = self.locate(slab) else { return Ok(()) };
        if !self.is_reversed() {
            return self.whole.write_elements(&located, elements);
        }
        let mut elements = elements.clone();
        self.flip(slab, &mut elements.bytes);
        self.whole.write_elements(&located, &elements)
    }
}
