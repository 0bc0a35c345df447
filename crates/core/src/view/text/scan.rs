//! A pass over an array in C order, on all cores, in blocks of bounded size that follow its chunks.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use crate::array::{CacheKey, Engine, Keep, Owner, range_elements, read_range};
use crate::view::Shared;
use h5fs_base::cancel;
use h5fs_base::error::Result;
use h5fs_base::geometry::{Windows, element_count};
use h5fs_base::model::{Datatype, Heap};

/// A block has about this many values, which print in a few milliseconds.
const VALUES: u64 = 64 << 10;
/// A block has about this many bytes at most, as elements and as what is made of them.
const BYTES: u64 = 2 << 20;
/// Variable-length elements may be of any size, so their blocks start at this length and grow while they stay
/// small in bytes.
const FIRST_LENGTH: u64 = 8;
const GROWTH: u64 = 8;
/// Blocks are visited in parallel in rounds of this many for each thread. Each round adjusts their length.
const ROUND: usize = 16;
/// The same for a stream, which holds the output of a whole round at once.
const STREAM_ROUND: usize = 4;
/// About how long one thread takes to print a value.
const NANOSECONDS_PER_VALUE: u64 = 20;

/// Consecutive elements.
#[derive(Clone, Copy)]
pub struct Run<'a> {
    /// The first one's position in C order.
    pub first: u64,
    pub datatype: &'a Datatype,
    pub bytes: &'a [u8],
    pub heap: &'a Heap,
}

impl<'a> Run<'a> {
    pub fn elements(self) -> std::slice::ChunksExact<'a, u8> {
        self.bytes.chunks_exact(self.datatype.size)
    }
}

pub struct Scan {
    array: Shared,
    engine: Arc<Engine>,
    owner: Owner,
    /// Whole rows of chunks where they fit in memory. No block crosses from one into the next.
    windows: Windows,
    /// The most elements in a block.
    longest: u64,
}

impl Scan {
    pub fn new(array: Shared, engine: &Arc<Engine>) -> Self {
        let (size, budget) = (array.datatype().size as u64, engine.cache.budget());
        let values = VALUES.min(budget / 256).max(256) / super::values_in_element(&*array);
        let longest = values.min(BYTES / size).max(1);
        let windows = Windows::new(array.shape(), &array.tiling(), longest, longest.max(budget / 4 / size));
        Self { array, engine: engine.clone(), owner: Owner::unique(), windows, longest }
    }

    /// Calls `visit` with each block's number and elements, and returns each block's range and weight:
    /// the bytes that `visit` made of it.
    pub fn run(&self, visit: impl Fn(usize, Run) -> Result<u64> + Sync) -> Result<Vec<(Range<u64>, u64)>> {
        let threads = self.engine.threads.count();
        cancel::forecast(Duration::from_nanos(
            (self.values() / threads as u64).saturating_mul(NANOSECONDS_PER_VALUE),
        ))?;
        let mut blocks = Vec::new();
        let widths = std::iter::repeat(ROUND * threads);
        let finish = |ranges: Vec<_>, weights| {
            blocks.extend(ranges.into_iter().zip(weights));
            Ok(())
        };
        self.in_rounds(widths, visit, |&weight| weight, finish)?;
        Ok(blocks)
    }

    /// Gives `take` the bytes that `print` makes of the blocks, in order and some at a time. The first come
    /// soon, for a reader that wants no more.
    pub fn stream(
        &self,
        print: impl Fn(Run) -> Vec<u8> + Sync,
        mut take: impl FnMut(Vec<Vec<u8>>) -> Result<()>,
    ) -> Result<()> {
        let widest = STREAM_ROUND * self.engine.threads.count();
        let widths = std::iter::successors(Some(1), |width| Some(widest.min(2 * width)));
        self.in_rounds(widths, |_, run| Ok(print(run)), |text| text.len() as u64, |_, texts| take(texts))
    }

    /// Whether the whole pass takes only a few milliseconds.
    pub fn is_short(&self) -> bool {
        self.values() <= VALUES
    }

    fn values(&self) -> u64 {
        element_count(self.array.shape()).saturating_mul(super::values_in_element(&*self.array))
    }

    /// Visits blocks in parallel, a round at a time, and gives `finish` the ranges and results of each round.
    /// `widths` has the number of blocks in each. The sizes from `weigh` decide the length of later blocks.
    fn in_rounds<T: Send>(
        &self,
        mut widths: impl Iterator<Item = usize>,
        visit: impl Fn(usize, Run) -> Result<T> + Sync,
        weigh: impl Fn(&T) -> u64,
        mut finish: impl FnMut(Vec<Range<u64>>, Vec<T>) -> Result<()>,
    ) -> Result<()> {
        let total = element_count(self.array.shape());
        let mut growing = self.array.datatype().is_variable();
        let mut length = if growing { FIRST_LENGTH.min(self.longest) } else { self.longest };
        let (mut done, mut at) = (0, 0);
        while at < total {
            let width = if growing { 1 } else { widths.next().unwrap_or(1) };
            let mut round = Vec::new();
            while at < total && round.len() < width {
                let left = self.windows.around(at).end - at;
                let count = left.div_ceil(left.div_ceil(length));
                round.push(at..at + count);
                at += count;
            }
            let results = self.engine.threads.map(round.len() as u64, |n| {
                self.with(round[n as usize].clone(), |run| visit(done + n as usize, run))?
            })?;
            let each =
                round.iter().zip(&results).map(|(block, result)| weigh(result) / (block.end - block.start));
            let fitting = (BYTES / each.fold(1, u64::max)).clamp(1, self.longest);
            (length, growing) = (fitting.min(length * GROWTH), fitting > length * GROWTH);
            done += round.len();
            finish(round, results)?;
        }
        Ok(())
    }

    /// Calls `visit` with the elements of one block.
    pub fn with<T>(&self, block: Range<u64>, visit: impl FnOnce(Run) -> T) -> Result<T> {
        let (datatype, first) = (self.array.datatype(), block.start);
        if datatype.is_variable() {
            let elements = range_elements(&*self.array, block, Keep::Unfinished)?;
            return Ok(visit(Run { first, datatype, bytes: &elements.bytes, heap: &elements.heap }));
        }
        let (cache, window) = (&self.engine.cache, self.windows.around(first));
        let key = CacheKey(self.owner, window.start, window.end);
        let buffer = cache.get_or_load(key, || {
            let keep = if self.windows.cuts_bands() { Keep::Nothing } else { Keep::Unfinished };
            read_range(&*self.array, &self.engine, window.clone(), keep)
        })?;
        if block.end == window.end {
            cache.remove(key);
        }
        let offset = |element| (element - window.start) as usize * datatype.size;
        let bytes = &buffer[offset(block.start)..offset(block.end)];
        Ok(visit(Run { first, datatype, bytes, heap: &Heap::default() }))
    }
}
