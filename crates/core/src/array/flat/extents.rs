//! Which of an array's bytes hold data, so that a copy can leave holes for the rest.

use std::ops::Range;

use super::Flat;
use crate::array::{Allocation, Keep};
use h5fs_base::cancel;
use h5fs_base::error::Result;
use h5fs_base::geometry::cover;

/// Holes are not looked for in fewer bytes than this.
const MIN_SEARCHED: u64 = 4 << 10;

impl Flat {
    /// Gives `visit` ranges of bytes in order, until it returns false. All other bytes are zeros that were never
    /// written. The time grows with the number of ranges, and not with the size.
    pub fn for_each_extent(&self, visit: &mut dyn FnMut(Range<u64>) -> bool) -> Result<()> {
        let (array, element) = (&self.0.array, self.0.element);
        let mut is_fill_zero = None;
        let mut pending = Vec::from_iter((self.0.size > 0).then(|| self.elements_of(0..self.0.size)));
        while let Some(Range { start, end }) = pending.pop() {
            cancel::check()?;
            let bytes = start * element..end.saturating_mul(element).min(self.0.size);
            let slabs = cover(array.shape(), start..end);
            let each = slabs.iter().map(|slab| array.allocation(slab));
            let is_data = match each.reduce(|all, next| if all == next { all } else { Allocation::Partial }) {
                Some(Allocation::Partial) if end - start > 1 && bytes.end - bytes.start > MIN_SEARCHED => {
                    let middle = start.midpoint(end);
                    pending.extend([middle..end, start..middle]);
                    continue;
                }
                Some(Allocation::Unwritten) => {
                    if is_fill_zero.is_none() {
                        let fill = self.load(bytes.start..bytes.start + 1, Keep::Nothing)?;
                        is_fill_zero = Some(fill.iter().all(|&byte| byte == 0));
                    }
                    is_fill_zero == Some(false)
                }
                _ => true,
            };
            if is_data && !visit(bytes) {
                break;
            }
        }
        Ok(())
    }
}
