//! The numbers from 0 on, as an array. Mapped, they give any axis whose values follow from their position.

use std::sync::Arc;

use super::{Array, Keep, Shared};
use h5fs_base::error::Result;
use h5fs_base::geometry::Hyperslab;
use h5fs_base::model::{Class, Datatype, Endian};

/// They are signed integers of 64 bits.
pub fn indices(count: u64) -> Shared {
    Arc::new(Indices([count]))
}

struct Indices([u64; 1]);

impl Array for Indices {
    fn datatype(&self) -> &Datatype {
        const { &Datatype { size: 8, class: Class::Integer { signed: true, stored: Endian::HOST } } }
    }

    fn shape(&self) -> &[u64] {
        &self.0
    }

    fn read(&self, slab: &Hyperslab, out: &mut [u8], _: Keep) -> Result<()> {
        (0..).zip(out.as_chunks_mut().0).for_each(|(n, out)| *out = slab.0[0].at(n).to_ne_bytes());
        Ok(())
    }
}
