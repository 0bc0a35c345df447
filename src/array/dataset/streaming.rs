//! Copying short runs into memory that is far larger than the CPU's caches.
//!
//! An ordinary store first fetches its cache line, which for scattered runs takes longer than decoding
//! them did. A streaming store of a whole line fetches nothing.

/// The smallest output that is worth it.
pub(super) const WORTHWHILE: u64 = 16 << 20;

/// As `copy_from_slice`. Call [`finish`] before the target is used, or this thread's work is handed over.
#[inline]
pub(super) fn copy(source: &[u8], target: &mut [u8]) {
    // Parts of lines are slower this way, and long runs no faster.
    #[cfg(target_arch = "x86_64")]
    if (target.as_ptr() as usize | target.len()).is_multiple_of(64) && target.len() <= 1024 {
        use std::arch::x86_64::{_mm_loadu_si128, _mm_stream_si128};
        for (from, to) in source.as_chunks::<16>().0.iter().zip(target.as_chunks_mut::<16>().0) {
            // SAFETY: both have a vector's size, the target is aligned, and every x86-64 has SSE2.
            unsafe { _mm_stream_si128(to.as_mut_ptr().cast(), _mm_loadu_si128(from.as_ptr().cast())) };
        }
        return;
    }
    target.copy_from_slice(source);
}

pub(super) fn finish() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has SSE.
    unsafe {
        std::arch::x86_64::_mm_sfence();
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn it_copies_as_the_plain_copy_does_at_any_alignment() {
        let source: Vec<u8> = (1..=255).collect();
        for (start, len) in (0..70).flat_map(|start| (0..200).map(move |len| (start, len))) {
            let (mut ours, mut plain) = ([0; 300], [0; 300]);
            super::copy(&source[3..3 + len], &mut ours[start..start + len]);
            super::finish();
            plain[start..start + len].copy_from_slice(&source[3..3 + len]);
            assert_eq!(ours, plain);
        }
    }
}
