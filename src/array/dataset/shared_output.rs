//! A read's output, which several threads fill at once, each with the elements of its own chunks.

use std::marker::PhantomData;
use std::slice;

pub(super) struct SharedOutput<'a> {
    start: *mut u8,
    len: usize,
    element: usize,
    borrow: PhantomData<&'a mut [u8]>,
}

// SAFETY: the only access is `run`, whose callers keep to disjoint elements.
unsafe impl Sync for SharedOutput<'_> {}

impl<'a> SharedOutput<'a> {
    pub fn new(out: &'a mut [u8], element: usize) -> Self {
        Self { start: out.as_mut_ptr(), len: out.len(), element, borrow: PhantomData }
    }

    /// # Safety
    /// Nothing else refers to these elements while the result lives.
    #[allow(clippy::mut_from_ref)]
    #[inline]
    pub unsafe fn run(&self, first: u64, count: u64) -> &mut [u8] {
        let (start, len) = (first as usize * self.element, count as usize * self.element);
        assert!(start <= self.len && len <= self.len - start);
        // SAFETY: the range is inside the borrowed slice, and the caller has it to itself.
        unsafe { slice::from_raw_parts_mut(self.start.add(start), len) }
    }
}
