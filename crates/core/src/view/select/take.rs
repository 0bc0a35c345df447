//! Some indices of one axis, in any order, as in NumPy's `take`.

use std::sync::Arc;

use crate::array::{Array, Keep, copy_from_slab, copy_to_slab, zeroed_elements};
use crate::view::Shared;
use h5fs_base::cancel;
use h5fs_base::error::Result;
use h5fs_base::geometry::{Hyperslab, Span};
use h5fs_base::model::{Datatype, Elements, relocate};

/// The indices must be within the axis.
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
    /// Cuts a selection into hyperslabs of the whole array, each with its position among the selected elements.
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
            let (mut located, mut target) = (slab.clone(), Hyperslab::whole(&slab.shape()));
            (located.0[self.axis], target.0[self.axis]) = (run, Span::dense(done, run.count));
            done += run.count;
            (located, target)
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

    fn tiling(&self) -> Vec<u64> {
        self.whole.tiling()
    }

    fn sources(&self, slab: &Hyperslab) -> Vec<(&dyn Array, Hyperslab)> {
        self.parts(slab).into_iter().map(|(located, _)| (&*self.whole, located)).collect()
    }

    fn elements(&self, slab: &Hyperslab, keep: Keep) -> Result<Elements> {
        let (datatype, shape) = (self.datatype(), slab.shape());
        // Two parts may be in one chunk.
        let keep = keep.at_least_unfinished();
        let mut all = zeroed_elements(self, slab)?;
        for (located, target) in self.parts(slab) {
            cancel::check()?;
            let mut part = self.whole.elements(&located, keep)?;
            if datatype.is_variable() {
                relocate(datatype, &mut part.bytes, &part.heap, &mut all.heap);
            }
            copy_to_slab(&part.bytes, &mut all.bytes, &shape, &target, datatype.size);
        }
        Ok(all)
    }

    fn write(&self, slab: &Hyperslab, data: &[u8]) -> Result<()> {
        self.write_elements(slab, &data.to_vec().into())
    }

    fn write_elements(&self, slab: &Hyperslab, elements: &Elements) -> Result<()> {
        let (size, shape) = (self.datatype().size, slab.shape());
        for (located, target) in self.parts(slab) {
            let mut part = Elements { heap: elements.heap.clone(), ..zeroed_elements(self, &target)? };
            copy_from_slab(&elements.bytes, &shape, &target, &mut part.bytes, size);
            self.whole.write_elements(&located, &part)?;
        }
        Ok(())
    }
}
