//! An array whose numbers are in the byte order that the user asked for, on their way to a format.

use std::sync::Arc;

use crate::array::{Allocation, Array, Keep};
use crate::view::Shared;
use h5fs_base::error::Result;
use h5fs_base::geometry::Hyperslab;
use h5fs_base::model::{ByteOrder, Datatype, Swaps};

/// The array's type is not variable.
pub fn in_order(array: Shared, order: ByteOrder) -> Shared {
    if order == ByteOrder::Native {
        return array;
    }
    let swaps = Swaps::new(array.datatype(), order);
    if swaps.is_empty() { array } else { Arc::new(Swapped { array, swaps }) }
}

struct Swapped {
    array: Shared,
    swaps: Swaps,
}

impl Array for Swapped {
    fn datatype(&self) -> &Datatype {
        self.array.datatype()
    }

    fn shape(&self) -> &[u64] {
        self.array.shape()
    }

    fn grain(&self) -> Vec<u64> {
        self.array.grain()
    }

    fn allocation(&self, slab: &Hyperslab) -> Allocation {
        self.array.allocation(slab)
    }

    fn expect(&self, slab: &Hyperslab, room: &mut u64) {
        self.array.expect(slab, room);
    }

    fn read(&self, slab: &Hyperslab, out: &mut [u8], keep: Keep) -> Result<()> {
        self.array.read(slab, out, keep).map(|()| self.swaps.apply(out))
    }

    fn write(&self, slab: &Hyperslab, data: &[u8]) -> Result<()> {
        let mut data = data.to_vec();
        self.swaps.apply(&mut data);
        self.array.write(slab, &data)
    }
}
