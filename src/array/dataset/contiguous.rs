//! Reading contiguous data straight from the file.

use crate::catalog::Disk;
use crate::error::{Error, Result};
use crate::geometry::{Hyperslab, Region, element_count, for_each_run};

/// Runs this close together are cut from one read of [`SIEVE`] bytes, which is cheaper than a call each.
const NEAR: u64 = 4096;
const SIEVE: u64 = 64 << 10;
/// Some kernels do not interrupt a copy from the page cache, and the reader may be waiting for this core.
const LONGEST_READ: usize = 128 << 10;

/// The stored bytes of elements of `size` bytes each, in an array that starts at `offset`.
pub(super) fn read(
    disk: &Disk,
    offset: u64,
    size: usize,
    shape: &[u64],
    slab: &Hyperslab,
    out: &mut [u8],
) -> Result<()> {
    let size = size as u64;
    let total = element_count(shape).saturating_mul(size);
    if offset.saturating_add(total) > i64::MAX as u64 {
        return Err(Error::io("the data lies past the end of the file"));
    }
    let (mut sieve, mut sieve_start, mut last_end) = (Vec::new(), 0, None);
    let mut fetch = |start: u64, out: &mut [u8]| {
        let end = start + out.len() as u64;
        let near = last_end.replace(end).is_some_and(|last_end| start - last_end < NEAR);
        if end > sieve_start + sieve.len() as u64 {
            if !near || out.len() as u64 > NEAR {
                let places = (offset + start..).step_by(LONGEST_READ);
                return places.zip(out.chunks_mut(LONGEST_READ)).try_for_each(|(at, out)| disk.read(at, out));
            }
            sieve.resize(SIEVE.min(total - start) as usize, 0);
            sieve_start = start;
            disk.read(offset + start, &mut sieve)?;
        }
        out.copy_from_slice(&sieve[(start - sieve_start) as usize..][..out.len()]);
        Ok(())
    };
    let (packed, mut outcome) = (slab.shape(), Ok(()));
    for_each_run(
        Region { shape, slab },
        Region { shape: &packed, slab: &Hyperslab::whole(&packed) },
        |from, to, count| {
            if outcome.is_ok() {
                outcome = fetch(from * size, &mut out[(to * size) as usize..][..(count * size) as usize]);
            }
        },
    );
    outcome
}
