//! Listing differing values in index order, though tiles do not come in that order.
//!
//! Each round reads the tiles that may hold the earliest values not yet listed, and keeps as many of those
//! as fit in memory. Most listings take one round.

use std::collections::BinaryHeap;
use std::ops::ControlFlow::{self, Break, Continue};

use super::arrays::{Arrays, Buffers, Tally};
use super::text;
use h5fs_base::error::Result;
use h5fs_base::geometry::{Axes, Hyperslab};

/// The memory for one round's rows, and what a row costs beside its text.
const MAX_BYTES: usize = 64 << 20;
const ROW_OVERHEAD: usize = 48;
/// Elements are first compared in runs of this length, which skips equal runs quickly.
const STRIDE: usize = 256;

/// An element of a tile. These are ordered as the array is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Position {
    in_array: u64,
    tile: u64,
    in_tile: u64,
}

/// The earliest differing elements seen in a round.
#[derive(Default)]
struct Round {
    /// An element's rows, each ending in a newline.
    kept: BinaryHeap<(Position, Box<str>)>,
    bytes: usize,
    /// From here on, elements wait for a later round.
    horizon: Option<Position>,
    /// Where each unfinished tile resumes.
    postponed: std::collections::HashMap<u64, Position>,
}

impl Round {
    /// Postpones the rest of a tile if it is past the horizon.
    fn admit(&mut self, position: Position) -> ControlFlow<()> {
        if self.horizon.is_none_or(|horizon| position < horizon) {
            return Continue(());
        }
        self.postpone(position);
        Break(())
    }

    fn postpone(&mut self, position: Position) {
        let resumption = self.postponed.entry(position.tile).or_insert(position);
        *resumption = position.min(*resumption);
    }

    fn keep(&mut self, position: Position, rows: &str, most: u64) {
        self.bytes += rows.len() + ROW_OVERHEAD;
        self.kept.push((position, rows.into()));
        while (self.kept.len() as u64 > most || (self.bytes > MAX_BYTES && self.kept.len() > 1))
            && let Some((latest, rows)) = self.kept.pop()
        {
            self.bytes -= rows.len() + ROW_OVERHEAD;
            self.horizon = Some(latest);
            self.postpone(latest);
        }
    }
}

impl Arrays<'_> {
    pub fn list(&self, Tally { tiles, differing, count }: Tally, most: u64) -> Result<ControlFlow<()>> {
        let start = |tile| Position { in_array: self.locate(&tiles.extent(tile), 0).1, tile, in_tile: 0 };
        let mut pending: Vec<Position> = differing.into_iter().map(start).collect();
        let (buffers, mut left) = (Buffers::default(), most.min(count));
        while left > 0 && !pending.is_empty() {
            let mut round = Round::default();
            pending.sort_unstable();
            for &position in &pending {
                if round.admit(position).is_continue() {
                    self.gather(&tiles.extent(position.tile), position, &buffers, &mut round, left)?;
                }
            }
            pending = round.postponed.into_values().collect();
            let mut kept = round.kept.into_vec();
            kept.sort_unstable_by_key(|(position, _)| *position);
            let rows = kept.iter().flat_map(|(_, rows)| rows.lines()).take(left as usize);
            if self.listener.rows(&mut rows.inspect(|_| left -= 1)).is_break() {
                return Ok(Break(()));
            }
        }
        Ok(Continue(()))
    }

    /// Adds a tile's differing elements to `round`, beginning at `from`.
    fn gather(
        &self,
        tile: &Hyperslab,
        from: Position,
        buffers: &Buffers,
        round: &mut Round,
        most: u64,
    ) -> Result<()> {
        let (matching, mut rows) = (self.matching, String::new());
        let flow = self.scan(tile, from.in_tile, buffers, |first, values| {
            let (skipped, length) = (from.in_tile.saturating_sub(first) as usize, matching.length(values));
            let differs = |range| matching.count(matching.slice(values, range)) > 0;
            let strides = (skipped..length).step_by(STRIDE).map(|start| start..length.min(start + STRIDE));
            for n in strides.filter(|stride| differs(stride.clone())).flatten().filter(|&n| differs(n..n + 1))
            {
                let in_tile = first + n as u64;
                let (index, in_array) = self.locate(tile, in_tile);
                let position = Position { in_array, in_tile, ..from };
                round.admit(position)?;
                rows.clear();
                matching.write_rows(matching.slice(values, n..n + 1), &mut text::index(&index), &mut rows);
                round.keep(position, &rows, most);
            }
            Continue(())
        });
        flow.map(drop)
    }

    /// The index of a tile's `n`th element, and its position in the array.
    fn locate(&self, tile: &Hyperslab, n: u64) -> (Axes<u64>, u64) {
        let mut index = text::unravel(&tile.shape(), n);
        index.iter_mut().zip(&tile.0).for_each(|(index, span)| *index += span.start);
        let position =
            index.iter().zip(self.shape()).fold(0, |before, (index, extent)| before * extent + index);
        (index, position)
    }
}
