//! An array whose elements are computed one for one from another's.

use std::sync::Arc;

use super::Shared;
use crate::array::{Array, Keep};
use crate::error::Result;
use crate::geometry::Hyperslab;
use crate::memory::zeroed;
use crate::model::{Datatype, Elements, Heap};

/// `convert` gets a run of the source's elements, zeroed room for as many of `datatype`, and the heap for any
/// strings among those.
pub fn mapped(
    source: Shared,
    datatype: Datatype,
    convert: impl Fn(&Elements, &mut [u8], &mut Heap) -> Result<()> + Send + Sync + 'static,
) -> Shared {
    Arc::new(Mapped { source, datatype, convert })
}

struct Mapped<F> {
    source: Shared,
    datatype: Datatype,
    convert: F,
}

impl<F: Fn(&Elements, &mut [u8], &mut Heap) -> Result<()> + Send + Sync> Array for Mapped<F> {
    fn datatype(&self) -> &Datatype {
        &self.datatype
    }

    fn shape(&self) -> &[u64] {
        self.source.shape()
    }

    fn grain(&self) -> Vec<u64> {
        self.source.grain()
    }

    fn read(&self, slab: &Hyperslab, out: &mut [u8], keep: Keep) -> Result<()> {
        let source = self.source.elements(slab, keep)?;
        out.fill(0);
        (self.convert)(&source, out, &mut Heap::default())
    }

    fn elements(&self, slab: &Hyperslab, keep: Keep) -> Result<Elements> {
        let mut elements = Elements::from(zeroed(slab.count().saturating_mul(self.datatype.size as u64))?);
        (self.convert)(&self.source.elements(slab, keep)?, &mut elements.bytes, &mut elements.heap)?;
        Ok(elements)
    }
}
