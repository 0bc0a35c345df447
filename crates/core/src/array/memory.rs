//! An array that is held whole, as an attribute's value is.

use std::sync::Arc;

use super::{Array, Keep, Shared, copy_from_slab, read_fixed};
use h5fs_base::error::Result;
use h5fs_base::geometry::Hyperslab;
use h5fs_base::model::{Datatype, Elements, relocate};

#[derive(Clone, Debug)]
pub struct InMemory {
    pub datatype: Datatype,
    pub shape: Vec<u64>,
    pub elements: Elements,
}

impl InMemory {
    pub fn shared(datatype: Datatype, shape: &[u64], elements: Elements) -> Shared {
        Arc::new(Self { datatype, shape: shape.to_vec(), elements })
    }

    /// The bytes of each element, in C order.
    pub fn iter(&self) -> std::slice::ChunksExact<'_, u8> {
        self.elements.bytes.chunks_exact(self.datatype.size)
    }
}

impl Array for InMemory {
    fn datatype(&self) -> &Datatype {
        &self.datatype
    }

    fn shape(&self) -> &[u64] {
        &self.shape
    }

    fn read(&self, slab: &Hyperslab, out: &mut [u8], _: Keep) -> Result<()> {
        copy_from_slab(&self.elements.bytes, &self.shape, slab, out, self.datatype.size);
        Ok(())
    }

    fn elements(&self, slab: &Hyperslab, keep: Keep) -> Result<Elements> {
        let mut elements = read_fixed(self, slab, keep)?;
        if self.datatype.is_variable() {
            // Copies only the selected strings, not the whole heap.
            relocate(&self.datatype, &mut elements.bytes, &self.elements.heap, &mut elements.heap);
        }
        Ok(elements)
    }
}
