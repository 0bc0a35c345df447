//! Looks at an array's elements one by one in C order, and reads them a block at a time.

use crate::array::{Array, Keep};
use crate::view::ElemRef;
use h5fs_base::geometry::{cover, element_count};
use h5fs_base::model::Elements;

/// The bytes that are read at a time.
const BLOCK: u64 = 1 << 20;
/// The assumed size in bytes of a variable-length element.
const VARIABLE_WEIGHT: usize = 64;

pub struct InOrder<'a> {
    array: &'a dyn Array,
    count: u64,
    /// The elements in `block`.
    held: std::ops::Range<u64>,
    /// `None` if they could not be read.
    block: Option<Elements>,
}

impl<'a> InOrder<'a> {
    pub fn new(array: &'a dyn Array) -> Self {
        Self { array, count: element_count(array.shape()), held: 0..0, block: None }
    }

    /// `None` past the end, and also for damaged data, so that it can still be overwritten.
    pub fn get(&mut self, index: u64) -> Option<ElemRef<'_>> {
        let datatype = self.array.datatype();
        if index >= self.count {
            return None;
        }
        if !self.held.contains(&index) {
            let weight = datatype.size.max(if datatype.is_variable() { VARIABLE_WEIGHT } else { 1 });
            let end = self.count.min(index.saturating_add((BLOCK / weight as u64).max(1)));
            let slab = cover(self.array.shape(), index..end).into_iter().next()?;
            self.held = index..index + slab.count();
            self.block = self.array.elements(&slab, Keep::Unfinished).ok();
        }
        let Elements { bytes, heap } = self.block.as_ref()?;
        let bytes = bytes.chunks_exact(datatype.size).nth((index - self.held.start) as usize)?;
        Some(ElemRef { datatype, bytes, heap })
    }
}
