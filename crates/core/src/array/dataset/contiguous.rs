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

/// An array of `shape` that starts at `offset` in the file, and has elements of `size` bytes.
#[derive(Clone, Copy)]
pub(super) struct Contiguous<'a> {
    pub vfd: &'a VfdFile,
    pub offset: u64,
    pub size: u64,
    pub shape: &'a [u64],
}

impl Contiguous<'_> {
    /// The bytes that it takes, or `None` if no file is that long.
    fn checked_len(self) -> Option<u64> {
        let len = element_count(self.shape).saturating_mul(self.size);
        (self.offset.saturating_add(len) <= i64::MAX as u64).then_some(len)
    }

    /// Reads `slab` as stored.
    pub fn read(self, slab: &Hyperslab, out: &mut [u8]) -> Result<()> {
        self.checked_len().ok_or_else(|| Error::io("the data lies past the end of the file"))?;
        let Self { vfd, offset, size, shape } = self;
        match vfd.fetcher() {
            Some(fetcher) => self.read_remote(fetcher, slab, out),
            None => read_sieved(|at, out| vfd.read(offset + at, out), size, shape, slab, out),
        }
    }

    /// Calls `visit` with the bytes of the file that each run of `slab` takes, in order.
    fn for_each_range(self, slab: &Hyperslab, mut visit: impl FnMut(Range<u64>)) {
        let at = |position| self.offset + position * self.size;
        for_each_slab_run(self.shape, slab, |from, _, count| visit(at(from)..at(from + count)));
    }

    /// As [`Array::expect`](crate::array::Array::expect).
    pub fn expect(self, fetcher: &Fetcher, slab: &Hyperslab, room: &mut u64) {
        // A small dataset is left to the fetcher, whose block brings the neighbouring datasets too.
        if self.checked_len().is_none_or(|len| len <= BLOCK) {
            return;
        }
        let mut joined = JoinedRanges::default();
        self.for_each_range(slab, |run| {
            if joined.bytes < *room && joined.ranges.len() < MAX_RUNS {
                joined.add(run.start..run.end.min(run.start + (*room - joined.bytes)));
            }
        });
        fetcher.expect(&joined.ranges);
        *room = room.saturating_sub(joined.bytes);
    }

    /// Works in rounds: announces as many runs as may be in flight, then reads them.
    fn read_remote(self, fetcher: &Fetcher, slab: &Hyperslab, mut out: &mut [u8]) -> Result<()> {
        let mut sieve = Vec::new();
        let mut flush = |runs: Vec<Range<u64>>, joined: JoinedRanges| {
            // A single run may be part of a scan, which the fetcher detects better if it is not announced.
            if runs.len() > 1 {
                fetcher.expect(&joined.ranges);
            }
            let mut rest = &runs[..];
            while let Some(first) = rest.first() {
                let is_near = |pair: &&[Range<u64>]| {
                    pair[1].start - pair[0].end < NEAR && pair[1].end - first.start <= SIEVE
                };
                let (near, later) = rest.split_at(1 + rest.windows(2).take_while(is_near).count());
                let len = near.iter().map(|run| (run.end - run.start) as usize).sum();
                let (mut these, others) = std::mem::take(&mut out).split_at_mut(len);
                if let [_, .., last] = near {
                    sieve.resize((last.end - first.start) as usize, 0);
                    self.vfd.read(first.start, &mut sieve)?;
                    for run in near {
                        let bytes =
                            &sieve[(run.start - first.start) as usize..(run.end - first.start) as usize];
                        these.write_all(bytes)?;
                    }
                } else {
                    self.vfd.read(first.start, these)?;
                }
                rest = later;
                out = others;
            }
            Ok(())
        };
        let room = fetcher.max_ahead();
        let (mut runs, mut joined) = (Vec::new(), JoinedRanges::default());
        let mut outcome: Result<()> = Ok(());
        self.for_each_range(slab, |run| {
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
}
