//! A read's output, which several threads fill at once, each with the elements of its own chunks.

use std::marker::PhantomData;
use std::slice;

use h5fs_base::geometry::CopyTarget;

pub(super) struct SharedOutput<'a>(OutputShare<'a>);

// SAFETY: the only access is through `share`, whose callers keep to disjoint bytes.
unsafe impl Sync for SharedOutput<'_> {}

/// One thread's access to its part of the output.
pub(super) struct OutputShare<'a> {
    start: *mut u8,
    len: usize,
    borrow: PhantomData<&'a mut [u8]>,
}

impl<'a> SharedOutput<'a> {
    pub fn new(out: &'a mut [u8]) -> Self {
        Self(OutputShare { start: out.as_mut_ptr(), len: out.len(), borrow: PhantomData })
    }

    /// # Safety
    /// No other share takes any of the bytes that this one does.
    pub unsafe fn share(&self) -> OutputShare<'_> {
        OutputShare { ..self.0 }
    }
}

impl CopyTarget for OutputShare<'_> {
    #[inline]
    fn run(&mut self, start: usize, len: usize) -> &mut [u8] {
        assert!(start <= self.len && len <= self.len - start);
        // SAFETY: the range is inside the borrowed slice, and this share has it to itself.
        unsafe { slice::from_raw_parts_mut(self.start.add(start), len) }
    }
}
