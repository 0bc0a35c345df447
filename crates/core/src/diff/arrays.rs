//! Reading two arrays of one shape side by side, a tile at a time on each core, and counting what differs.

use std::ops::ControlFlow::{self, Break, Continue};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::matching::{ElementSlice, Matching};
use super::{Both, DiffListener, Options, tiles};
use crate::array::{Allocation, Array, Engine, Keep};
use h5fs_base::cancel;
use h5fs_base::error::{Error, Result};
use h5fs_base::geometry::{Axes, Grid, Hyperslab, Span, cover, element_count};
use h5fs_base::memory::zeroed;
use h5fs_base::model::Elements;
use h5fs_base::sync::Mutex;

/// The bytes of one side that all threads hold together, unless a single chunk is larger.
const MAX_HELD: u64 = 128 << 20;
/// Two tiles of this size stay in a core's cache between decoding and comparing.
const TILE: u64 = 512 << 10;
/// Where layouts differ, a small tile would take short runs from all over a contiguous side.
const MIXED_TILE: u64 = 16 << 20;
/// How many variable-length elements are read at a time, as their size is not known in advance.
const VARIABLE_RUN: u64 = 128;
/// A smaller read finishes before a second thread has started.
const WORTH_A_THREAD: u64 = 128 << 10;

pub struct Arrays<'a> {
    pub arrays: Both<&'a dyn Array>,
    pub files: Both<&'a str>,
    pub subject: &'a str,
    pub matching: &'a Matching<'a>,
    pub engine: &'a Engine,
    pub listener: &'a dyn DiffListener,
}

pub struct Tally {
    pub count: u64,
    pub tiles: Grid,
    /// The numbers of the tiles that differ, if their values are to be listed.
    pub differing: Vec<u64>,
}

/// Buffers that one thread reuses for each tile.
pub type Buffers = Both<Mutex<Elements>>;

impl Arrays<'_> {
    pub fn shape(&self) -> &[u64] {
        self.arrays[0].shape()
    }

    fn is_variable(&self) -> bool {
        self.arrays.iter().any(|array| array.datatype().is_variable())
    }

    fn bytes(&self, elements: u64) -> u64 {
        elements.saturating_mul(self.arrays[0].datatype().size.max(self.arrays[1].datatype().size) as u64)
    }

    /// The number of differences in the first element of `slab`.
    fn count_in_first(&self, slab: &Hyperslab) -> Result<u64> {
        let (first, mut found) = (slab.0.iter().map(|span| Span::dense(span.start, 1)).collect(), 0);
        let count = |_, values: Both<ElementSlice>| {
            found += self.matching.count(values);
            Continue(())
        };
        self.scan(&first, 0, &Buffers::default(), count).map(|_| found)
    }

    /// Skips regions that neither side has written, which can be huge as they take no space. Returns the numbers of
    /// the tiles that are left to read, and the count of differences in all others.
    fn written_tiles(&self, tiles: &Grid, options: &Options) -> Result<(Vec<Range<u64>>, u64)> {
        let (mut ranges, mut count, mut in_fill) = (Vec::new(), 0u64, None);
        let (mut pending, mut unlisted) = (vec![Hyperslab::whole(self.shape())], options.most_listed);
        while let Some(slab) = pending.pop() {
            cancel::check()?;
            let corner: Axes<u64> = slab.0.iter().map(|span| span.start).collect();
            let (first, length) = (tiles.number(&corner).unwrap_or(0), tiles.touched(&slab).count());
            let is_small = tiles.count() == 1 && self.bytes(slab.count()) <= TILE;
            let sides =
                self.arrays.map(|array| if is_small { Allocation::Written } else { array.allocation(&slab) });
            if sides == [Allocation::Unwritten; 2] {
                let each = in_fill.map_or_else(|| self.count_in_first(&slab), Ok)?;
                in_fill = Some(each);
                // Values that are to be listed have to be read, and the first N of them are within the first N
                // tiles.
                let listed = if each > 0 { unlisted.min(length) } else { 0 };
                unlisted -= listed;
                let read = || (first..first + listed).map(|number| tiles.extent(number).count()).sum::<u64>();
                let skipped = if listed == length { 0 } else { slab.count() - read() };
                ranges.extend((listed > 0).then_some(first..first + listed));
                count = count.saturating_add(each.saturating_mul(skipped));
                self.listener.advance(self.bytes(skipped));
            } else if length == 1 || sides.contains(&Allocation::Written) {
                ranges.push(first..first + length);
            } else {
                pending.extend(tiles::halves(&slab, tiles.chunk()).into_iter().flatten().rev());
            }
        }
        Ok((ranges, count))
    }

    /// If the comparison is to stop at the first difference, the count is only known to be above zero.
    pub fn count(&self, options: &Options) -> Result<Tally> {
        let tiles = self.tiles()?;
        self.listener.begin(self.subject, self.bytes(element_count(self.shape())));
        // libhdf5 reads variable-length data under its lock, and keeps only the latest chunk.
        let room = if self.is_variable() { 1 } else { MAX_HELD / self.bytes(element_count(tiles.chunk())) };
        let threads = room.clamp(1, self.engine.threads.count() as u64).min(tiles.count());
        let (ranges, unwritten) = self.written_tiles(&tiles, options)?;
        let is_settled = unwritten > 0 && options.stop_at_first;
        let numbers = Mutex::new((!is_settled).then(|| ranges.into_iter().flatten()));
        let (count, differing) = (AtomicU64::new(unwritten), Mutex::new(Vec::new()));
        let next = || numbers.lock().as_mut()?.next();
        let give_up = || *numbers.lock() = None;
        self.engine.threads.for_each(threads, |_| {
            let buffers = Buffers::default();
            while let Some(number) = next() {
                let (tile, mut found) = (tiles.extent(number), 0);
                let tally = |_, values: Both<ElementSlice>| {
                    found += self.matching.count(values);
                    if found > 0 && options.stop_at_first { Break(()) } else { Continue(()) }
                };
                if self.scan(&tile, 0, &buffers, tally).inspect_err(|_| give_up())?.is_break() {
                    give_up();
                }
                count.fetch_add(found, Relaxed);
                if found > 0 && options.most_listed > 0 {
                    differing.lock().push(number);
                }
                self.listener.advance(self.bytes(tile.count()));
            }
            Ok(())
        })?;
        Ok(Tally { count: count.into_inner(), tiles, differing: differing.into_inner() })
    }

    fn tiles(&self) -> Result<Grid> {
        let tilings = self.arrays.map(|array| array.tiling());
        let wanted = match self.is_variable() {
            true => VARIABLE_RUN,
            false => (if tilings[0] == tilings[1] { TILE } else { MIXED_TILE }) / self.bytes(1),
        };
        let tilings = tilings.each_ref().map(|tiling| &tiling[..]);
        tiles::cut(self.shape(), tilings, wanted, MAX_HELD / self.bytes(1))
            .ok_or_else(|| Error::io("it has too many elements to compare").about(self.subject))
    }

    /// Calls `visit` with successive runs of a tile in C order, and the position of each in the tile. The
    /// first run begins at `start` or before it.
    pub fn scan(
        &self,
        tile: &Hyperslab,
        start: u64,
        buffers: &Buffers,
        mut visit: impl FnMut(u64, Both<ElementSlice>) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>> {
        let (run, mut at) = if self.is_variable() { (VARIABLE_RUN, start) } else { (tile.count(), 0) };
        let shape = tile.shape();
        let starts = (at..tile.count()).step_by(run as usize);
        for part in starts.flat_map(|start| cover(&shape, start..start + run)) {
            self.read(&tile.select(&part), buffers)?;
            let held = buffers.each_ref().map(Mutex::lock);
            let values = [0, 1].map(|side| {
                let length = part.count() as usize * self.arrays[side].datatype().size;
                ElementSlice { bytes: &held[side].bytes[..length], heap: &held[side].heap }
            });
            if visit(at, values).is_break() {
                return Ok(Break(()));
            }
            at += part.count();
        }
        Ok(Continue(()))
    }

    fn read(&self, slab: &Hyperslab, buffers: &Buffers) -> Result<()> {
        let read = |side: u64| {
            let side = side as usize;
            fill(self.arrays[side], slab, &mut buffers[side].lock())
                .map_err(|error| error.about(self.subject).about(self.files[side]))
        };
        if self.bytes(slab.count()) < WORTH_A_THREAD {
            (0..2).try_for_each(read)
        } else {
            self.engine.threads.for_each(2, read)
        }
    }
}

/// Puts the selected elements at the start of `buffer`.
fn fill(array: &dyn Array, slab: &Hyperslab, buffer: &mut Elements) -> Result<()> {
    if array.datatype().is_variable() {
        return array.elements(slab, Keep::Unfinished).map(|elements| *buffer = elements);
    }
    let length = slab.count().saturating_mul(array.datatype().size as u64);
    if (buffer.bytes.len() as u64) < length {
        buffer.bytes = zeroed(length)?;
    }
    array.read(slab, &mut buffer.bytes[..length as usize], Keep::Unfinished)
}
