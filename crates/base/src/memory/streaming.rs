//! Copying runs into memory that will not be read soon, or not by this core.
//!
//! An ordinary store first fetches its cache line, which for scattered runs takes longer than decoding
//! them did. A streaming store of a whole line fetches nothing.

/// The size of a cache line.
pub const LINE: usize = 64;

/// Makes what this thread has streamed safe to read or to hand over.
#[inline]
pub fn finish() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has SSE.
    unsafe {
        std::arch::x86_64::_mm_sfence()
    };
}

/// A series of copies. Their targets are not to be used or handed over until it is dropped.
#[derive(Default)]
pub struct StreamingCopy {
    #[cfg(target_arch = "x86_64")]
    previous: usize,
}

#[cfg(not(target_arch = "x86_64"))]
impl StreamingCopy {
    #[inline]
    pub fn copy(&mut self, source: &[u8], target: &mut [u8]) {
        target.copy_from_slice(source);
    }
}

#[cfg(target_arch = "x86_64")]
mod x86_64 {
    use std::arch::x86_64::*;

    use super::LINE;

    /// How many runs ahead to prefetch. Copying that many takes about as long as memory does to answer.
    const AHEAD: usize = 8;

    impl super::StreamingCopy {
        /// As `copy_from_slice`.
        #[inline(always)]
        pub fn copy(&mut self, source: &[u8], target: &mut [u8]) {
            if (target.as_ptr().addr() | target.len()).is_multiple_of(LINE) {
                // SAFETY: the target starts a line.
                unsafe { stream_lines(source, target) }
            } else {
                self.copy_ragged(source, target);
            }
        }

        /// For a target that starts or ends inside a cache line. Those lines need ordinary stores, so this
        /// prefetches the same lines of a later run.
        #[inline]
        fn copy_ragged(&mut self, source: &[u8], target: &mut [u8]) {
            let start = target.as_ptr();
            let stride = start.addr().wrapping_sub(std::mem::replace(&mut self.previous, start.addr()));
            let head = (start.addr().wrapping_neg() % LINE).min(target.len());
            let tail = head + (target.len() - head) / LINE * LINE;
            for part in [0..head, tail..target.len()] {
                if !part.is_empty() {
                    let later = start.wrapping_add(part.start).wrapping_add(stride.wrapping_mul(AHEAD));
                    // SAFETY: every x86-64 has SSE, and a prefetch may name any address.
                    unsafe { _mm_prefetch::<_MM_HINT_T0>(later.cast()) };
                    target[part.clone()].copy_from_slice(&source[part]);
                }
            }
            // SAFETY: if anything is left, it starts a line.
            unsafe { stream_lines(&source[head..tail], &mut target[head..tail]) };
        }
    }

    /// # Safety
    /// `target` starts a line, or is empty.
    #[inline(always)]
    unsafe fn stream_lines(source: &[u8], target: &mut [u8]) {
        for (from, to) in source.as_chunks::<LINE>().0.iter().zip(target.as_chunks_mut::<LINE>().0) {
            for (from, to) in from.as_chunks::<16>().0.iter().zip(to.as_chunks_mut::<16>().0) {
                // SAFETY: both have a vector's size, the target is aligned, and every x86-64 has SSE2.
                unsafe { _mm_stream_si128(to.as_mut_ptr().cast(), _mm_loadu_si128(from.as_ptr().cast())) };
            }
        }
    }

    impl Drop for super::StreamingCopy {
        fn drop(&mut self) {
            super::finish();
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn it_copies_as_the_plain_copy_does_at_any_alignment() {
        let source: Vec<u8> = (1..=255).collect();
        for (start, len) in (0..70).flat_map(|start| (0..200).map(move |len| (start, len))) {
            let (mut ours, mut plain) = ([0; 300], [0; 300]);
            super::StreamingCopy::default().copy(&source[3..3 + len], &mut ours[start..start + len]);
            plain[start..start + len].copy_from_slice(&source[3..3 + len]);
            assert_eq!(ours, plain);
        }
    }
}
