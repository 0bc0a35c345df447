//! An array that is held whole, as an attribute's value is.

use super::{Array, Keep, read_fixed};
use h5fs_base::error::Result;
use h5fs_base::geometry::{self, Hyperslab, Region};
use h5fs_base::model::{Datatype, Elements, rehome};

#[derive(Clone, Debug)]
pub struct Memory {
    pub datatype: Datatype,
    pub shape: Vec<u64>,
    pub elements: Elements,
}

impl Array for Memory {
    fn datatype(&self) -> &Datatype {
        &self.datatype
    }

    fn shape(&self) -> &[u64] {
        &self.shape
    }

    fn read(&self, slab: &Hyperslab, out: &mut [u8], _: Keep) -> Result<()> {
        let packed = slab.shape();
        let to = Region { shape: &packed, slab: &Hyperslab::whole(&packed) };
        geometry::copy(
            &self.elements.bytes,
            Region { shape: &self.shape, slab },
            out,
            to,
            self.datatype.size,
        );
        Ok(())
    }

    fn elements(&self, slab: &Hyperslab, keep: Keep) -> Result<Elements> {
        let mut elements = read_fixed(self, slab, keep)?;
        if self.datatype.is_variable() {
            // Copies only the selected strings, not the whole heap.
            rehome(&self.datatype, &mut elements.bytes, &self.elements.heap, &mut elements.heap);
        }
        Ok(elements)
    }
}
