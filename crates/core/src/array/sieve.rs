//! Reading a selection of an array that is in a local file in C order, with few system calls.

use super::for_each_slab_run;
use h5fs_base::error::Result;
use h5fs_base::geometry::{Hyperslab, element_count};

/// Runs of bytes that lie this close together are cut from one read of [`SIEVE`] bytes, which is cheaper than
/// a system call for each.
pub(super) const NEAR: u64 = 4096;
pub(super) const SIEVE: u64 = 64 << 10;
/// Longer reads are split. Some kernels do not preempt a copy from the page cache, and the reading program
/// may be waiting for this core.
const MAX_READ: usize = 128 << 10;

/// `read_at` reads at an offset within the array, whose elements have `size` bytes.
pub fn read_sieved(
    read_at: impl Fn(u64, &mut [u8]) -> Result<()>,
    size: u64,
    shape: &[u64],
    slab: &Hyperslab,
    out: &mut [u8],
) -> Result<()> {
    let total = element_count(shape).saturating_mul(size);
    let (mut sieve, mut sieve_start, mut last_end) = (Vec::new(), 0, None);
    let mut fetch = |start: u64, out: &mut [u8]| {
        let end = start + out.len() as u64;
        let near = last_end.replace(end).is_some_and(|last_end| start - last_end < NEAR);
        if end > sieve_start + sieve.len() as u64 {
            if !near || out.len() as u64 > NEAR {
                let offsets = (start..).step_by(MAX_READ);
                return offsets.zip(out.chunks_mut(MAX_READ)).try_for_each(|(at, out)| read_at(at, out));
            }
            sieve.resize(SIEVE.min(total - start) as usize, 0);
            sieve_start = start;
            read_at(start, &mut sieve)?;
        }
        out.copy_from_slice(&sieve[(start - sieve_start) as usize..][..out.len()]);
        Ok(())
    };
    let mut outcome = Ok(());
    for_each_slab_run(shape, slab, |from, to, count| {
        if outcome.is_ok() {
            outcome = fetch(from * size, &mut out[(to * size) as usize..][..(count * size) as usize]);
        }
    });
    outcome
}
