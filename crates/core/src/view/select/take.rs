//! Some indices of one axis, in any order, as in NumPy's `take`.

use std::sync::Arc;

use crate::array::{Array, Keep};
use crate::view::Shared;
use h5fs_base::cancel;
use h5fs_base::error::Result;
use h5fs_base::geometry::{self, Hyperslab, Region, Span};
use h5fs_base::memory::zeroed;
use h5fs_base::model::{Datatype, Elements, rehome};

/// The indices lie within the axis.
pub fn take(whole: Shared, axis: usize, indices: Arc<[u64]>) -> Shared {
    let mut shape = whole.shape().to_vec();
    shape[axis] = indices.len() as u64;
    Arc::new(Taken { whole, axis, indices, shape })
}

struct Taken {
    whole: Shared,
    axis: usize,
    indices: Arc<[u64]>,
    shape: Vec<u64>,
}

impl Taken {
    /// Cuts a selection into hyperslabs of the whole array, each with its place among the selected elements.
    fn parts(&self, slab: &Hyperslab) -> Vec<(Hyperslab, Hyperslab)> {
        let mut runs: Vec<Span> = Vec::new();
        let wanted = slab.0[self.axis];
        for index in (0..wanted.count.min(slab.count())).map(|n| self.indices[wanted.at(n) as usize]) {
            match runs.last_mut() {
                Some(run) if run.count == 1 && index > run.start => {
                    (run.step, run.count) = (index - run.start, 2)
                }
                Some(run) if run.at(run.count) == index => run.count += 1,
                _ => runs.push(Span::dense(index, 1)),
            }
        }
        let mut done = 0;
        let part = |run: Span| {
            let (mut located, mut place) = (slab.clone(), Hyperslab::whole(&slab.shape()));
            (located.0[self.axis], place.0[self.axis]) = (run, Span::dense(done, run.count));
            done += run.count;
            (located, place)
        };
        runs.into_iter().map(part).collect()
    }
}

impl Array for Taken {
    fn datatype(&self) -> &Datatype {
        self.whole.datatype()
    }

    fn shape(&self) -> &[u64] {
        &self.shape
    }

    fn grain(&self) -> Vec<u64> {
        self.whole.grain()
    }

    fn expect(&self, slab: &Hyperslab, room: &mut u64) {
        self.parts(slab).iter().for_each(|(located, _)| self.whole.expect(located, room));
    }

    fn read(&self, slab: &Hyperslab, out: &mut [u8], keep: Keep) -> Result<()> {
        self.elements(slab, keep).map(|elements| out.copy_from_slice(&elements.bytes))
    }

    fn elements(&self, slab: &Hyperslab, keep: Keep) -> Result<Elements> {
        let (datatype, shape) = (self.datatype(), slab.shape());
        // Two parts may lie in one chunk.
        let keep = if keep == Keep::Nothing { Keep::Unfinished } else { keep };
        let mut all = Elements::from(zeroed(slab.count().saturating_mul(datatype.size as u64))?);
        for (located, place) in self.parts(slab) {
            cancel::check()?;
            let mut part = self.whole.elements(&located, keep)?;
            if datatype.is_variable() {
                rehome(datatype, &mut part.bytes, &part.heap, &mut all.heap);
            }
            let packed = place.shape();
            let from = Region { shape: &packed, slab: &Hyperslab::whole(&packed) };
            geometry::copy(
                &part.bytes,
                from,
                &mut all.bytes,
                Region { shape: &shape, slab: &place },
                datatype.size,
            );
        }
        Ok(all)
    }

    fn write(&self, slab: &Hyperslab, data: &[u8]) -> Result<()> {
        self.write_elements(slab, &data.to_vec().into())
    }

    fn write_elements(&self, slab: &Hyperslab, elements: &Elements) -> Result<()> {
        let (size, shape) = (self.datatype().size, slab.shape());
        for (located, place) in self.parts(slab) {
            let mut part =
                Elements { bytes: zeroed(place.count() * size as u64)?, heap: elements.heap.clone() };
            let packed = place.shape();
            let to = Region { shape: &packed, slab: &Hyperslab::whole(&packed) };
            geometry::copy(
                &elements.bytes,
                Region { shape: &shape, slab: &place },
                &mut part.bytes,
                to,
                size,
            );
            self.whole.write_elements(&located, &part)?;
        }
        Ok(())
    }
}
