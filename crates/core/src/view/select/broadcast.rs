//! An array with its axes in another order, and repeated along further ones.

use std::sync::Arc;

use crate::array::{Array, Keep, repeat_start, zeroed_elements};
use crate::view::Shared;
use h5fs_base::error::Result;
use h5fs_base::geometry::Hyperslab;
use h5fs_base::model::{Datatype, Elements};

/// `axes` names, for each axis of `source`, the axis of `shape` that it lies along. No axis is named twice, and
/// `source` is at least as long as `shape` on each.
pub fn broadcast(source: Shared, axes: &[usize], shape: &[u64]) -> Shared {
    if source.shape() == shape && axes.is_sorted() {
        return source;
    }
    Arc::new(Broadcast { source, axes: axes.to_vec(), shape: shape.to_vec() })
}

struct Broadcast {
    source: Shared,
    axes: Vec<usize>,
    shape: Vec<u64>,
}

impl Broadcast {
    fn locate(&self, slab: &Hyperslab) -> Hyperslab {
        self.axes.iter().map(|&axis| slab.0[axis]).collect()
    }
}

/// Fills `out`. Each axis has a length, and a stride in bytes of `source`, which is 0 where that is repeated.
fn spread(source: &[u8], axes: &[(usize, usize)], out: &mut [u8]) {
    let [(length, stride), inner @ ..] = axes else { return out.copy_from_slice(&source[..out.len()]) };
    let part_len = out.len() / length;
    if *stride == 0 {
        spread(source, inner, &mut out[..part_len]);
        repeat_start(out, part_len);
    } else if inner.is_empty() && *stride == part_len {
        out.copy_from_slice(&source[..out.len()]);
    } else {
        for (index, part) in out.chunks_exact_mut(part_len).enumerate() {
            spread(&source[index * stride..], inner, part);
        }
    }
}

impl Array for Broadcast {
    fn datatype(&self) -> &Datatype {
        self.source.datatype()
    }

    fn shape(&self) -> &[u64] {
        &self.shape
    }

    fn tiling(&self) -> Vec<u64> {
        let mut tiling = vec![1; self.shape.len()];
        self.axes.iter().zip(self.source.tiling()).for_each(|(&axis, side)| tiling[axis] = side);
        tiling
    }

    fn sources(&self, slab: &Hyperslab) -> Vec<(&dyn Array, Hyperslab)> {
        vec![(&*self.source, self.locate(slab))]
    }

    fn elements(&self, slab: &Hyperslab, _: Keep) -> Result<Elements> {
        if slab.count() == 0 {
            return Ok(Elements::default());
        }
        // The same chunks are wanted for each repeat.
        let source = self.source.elements(&self.locate(slab), Keep::All)?;
        let mut axes: Vec<_> = slab.0.iter().map(|span| (span.count as usize, 0)).collect();
        let mut stride = self.datatype().size;
        for &axis in self.axes.iter().rev() {
            axes[axis].1 = stride;
            stride *= axes[axis].0;
        }
        let mut bytes = zeroed_elements(self, slab)?.bytes;
        spread(&source.bytes, &axes, &mut bytes);
        Ok(Elements { bytes, heap: source.heap })
    }
}
