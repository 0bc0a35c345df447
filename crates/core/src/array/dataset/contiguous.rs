//! Reading contiguous data straight from the file.

use std::io::Write;
use std::ops::Range;

use crate::array::for_each_slab_run;
use crate::array::sieve::{NEAR, SIEVE, read_sieved};
use h5fs_base::error::{Error, Result};
use h5fs_base::geometry::{Hyperslab, element_count};
use h5fs_store::source::VfdFile;
use h5fs_store::source::fetch::{BLOCK, Fetcher, MAX_GAP};

/// The most runs that are requested from a remote file at once.
const MAX_RUNS: usize = 1 << 16;

/// Reads `slab` as stored, from an array of `shape` that starts at `offset` and has elements of `size` bytes.
pub(super) fn read(
    vfd: &VfdFile,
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
    if let Some(fetcher) = vfd.fetcher() {
        return read_slow(vfd, fetcher, offset, size, shape, slab, out);
    }
    read_sieved(|at, out| vfd.read(offset + at, out), size, shape, slab, out)
}

/// Calls `visit` with the bytes of the file that each run of `slab` takes, in order.
fn for_each_range(
    offset: u64,
    size: u64,
    shape: &[u64],
    slab: &Hyperslab,
    mut visit: impl FnMut(Range<u64>),
) {
    for_each_slab_run(shape, slab, |from, _, count| {
        visit(offset + from * size..offset + (from + count) * size);
    });
}

/// The ranges to request from a remote file. Runs that lie close together are joined into one.
#[derive(Default)]
struct JoinedRanges {
    ranges: Vec<Range<u64>>,
    bytes: u64,
}

impl JoinedRanges {
    fn add(&mut self, run: Range<u64>) {
        match self.ranges.last_mut().filter(|last| run.start - last.end <= MAX_GAP) {
            Some(last) => self.bytes += run.end - std::mem::replace(&mut last.end, run.end),
            None => {
                self.bytes += run.end - run.start;
                self.ranges.push(run);
            }
        }
    }
}

/// As [`Array::expect`](crate::array::Array::expect).
pub(super) fn expect(
    fetcher: &Fetcher,
    offset: u64,
    size: usize,
    shape: &[u64],
    slab: &Hyperslab,
    room: &mut u64,
) {
    let total = element_count(shape).saturating_mul(size as u64);
    // A small dataset is left to the fetcher, whose block brings the neighbouring datasets too.
    if total <= BLOCK || offset.saturating_add(total) > i64::MAX as u64 {
        return;
    }
    let mut joined = JoinedRanges::default();
    for_each_range(offset, size as u64, shape, slab, |run| {
        if joined.bytes < *room && joined.ranges.len() < MAX_RUNS {
            joined.add(run.start..run.end.min(run.start + (*room - joined.bytes)));
        }
    });
    fetcher.expect(&joined.ranges);
    *room = room.saturating_sub(joined.bytes);
}

/// [`read`] for a remote file. It works in rounds: announce as many runs as may be in flight, then read them.
fn read_slow(
    vfd: &VfdFile,
    fetcher: &Fetcher,
    offset: u64,
    size: u64,
    shape: &[u64],
    slab: &Hyperslab,
    mut out: &mut [u8],
) -> Result<()> {
    let mut sieve = Vec::new();
    let mut flush = |runs: Vec<Range<u64>>, joined: JoinedRanges| {
        // A single run may be part of a scan, which the fetcher detects better if it is not announced.
        if runs.len() > 1 {
            fetcher.expect(&joined.ranges);
        }
        let mut rest = &runs[..];
        while let Some(first) = rest.first() {
            let is_near = |pair: &[Range<u64>]| {
                pair[1].start - pair[0].end < NEAR && pair[1].end - first.start <= SIEVE
            };
            let (near, later) = rest.split_at(1 + rest.windows(2).take_while(|pair| is_near(pair)).count());
            let len = near.iter().map(|run| (run.end - run.start) as usize).sum();
            let (mut these, others) = std::mem::take(&mut out).split_at_mut(len);
            if let [_, .., last] = near {
                sieve.resize((last.end - first.start) as usize, 0);
                vfd.read(first.start, &mut sieve)?;
                for run in near {
                    let bytes = &sieve[(run.start - first.start) as usize..(run.end - first.start) as usize];
                    these.write_all(bytes)?;
                }
            } else {
                vfd.read(first.start, these)?;
            }
            rest = later;
            out = others;
        }
        Ok(())
    };
    let room = fetcher.max_ahead();
    let (mut runs, mut joined) = (Vec::new(), JoinedRanges::default());
    let mut outcome: Result<()> = Ok(());
    for_each_range(offset, size, shape, slab, |run| {
        if outcome.is_ok() {
            joined.add(run.clone());
            runs.push(run);
            if joined.bytes >= room || runs.len() == MAX_RUNS {
                outcome = flush(std::mem::take(&mut runs), std::mem::take(&mut joined));
            }
        }
    });
    outcome.and_then(|()| flush(runs, joined))
}
