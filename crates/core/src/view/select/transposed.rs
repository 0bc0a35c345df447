//! An array with its axes in reverse. In MATLAB and in Fortran the first axis varies fastest, so a file in C
//! order has it last.

use std::sync::Arc;

use super::for_each_tile;
use crate::array::{Array, Keep, read_fixed};
use crate::view::Shared;
use h5fs_base::cancel;
use h5fs_base::error::Result;
use h5fs_base::geometry::{Axes, Hyperslab, element_count};
use h5fs_base::memory::zeroed;
use h5fs_base::model::{Datatype, Elements};

/// A square of this side stays in the processor's cache while it is transposed.
const SQUARE: usize = 32;

/// With sizes that suit a dataset.
pub fn transposed(stored: Shared) -> Shared {
    const MIN_RUN: u64 = 4096;
    /// Enough chunks for all cores.
    const TILE: u64 = 8 << 20;
    Transposed::shared(stored, MIN_RUN, TILE)
}

pub struct Transposed {
    stored: Shared,
    shape: Vec<u64>,
    /// Data that is not chunked is best read in runs of at least this many bytes.
    min_run: u64,
    /// The bytes that are read at a time, unless a chunk has more.
    tile: u64,
}

impl Transposed {
    pub fn shared(stored: Shared, min_run: u64, tile: u64) -> Shared {
        Arc::new(Self { shape: stored.shape().iter().rev().copied().collect(), stored, min_run, tile })
    }
}

impl Array for Transposed {
    fn datatype(&self) -> &Datatype {
        self.stored.datatype()
    }

    fn shape(&self) -> &[u64] {
        &self.shape
    }

    fn tiling(&self) -> Vec<u64> {
        let tiling = self.stored.tiling();
        if element_count(&tiling) > 1 || self.shape.iter().filter(|&&extent| extent > 1).count() < 2 {
            return tiling.into_iter().rev().collect();
        }
        let mut wanted = self.min_run.div_ceil(self.datatype().size as u64);
        let side = |&extent: &u64| {
            let side = wanted.min(extent).max(1);
            wanted = wanted.div_ceil(side);
            side
        };
        self.shape.iter().map(side).collect()
    }

    fn sources(&self, slab: &Hyperslab) -> Vec<(&dyn Array, Hyperslab)> {
        vec![(&*self.stored, reversed(slab))]
    }

    fn read(&self, slab: &Hyperslab, out: &mut [u8], keep: Keep) -> Result<()> {
        let located = reversed(slab);
        if slab.0.iter().filter(|span| span.count > 1).count() < 2 {
            return self.stored.read(&located, out, keep);
        }
        let size = self.datatype().size;
        let tiling = self.stored.tiling();
        let most = (self.tile / size as u64).max(element_count(&tiling));
        let mut scratch = Vec::new();
        for_each_tile(&located, &tiling, most, |tile| {
            cancel::check()?;
            let len = tile.count() as usize * size;
            if scratch.len() < len {
                scratch = zeroed(len as u64)?;
            }
            self.stored.read(&located.select(tile), &mut scratch[..len], keep)?;
            transpose(&scratch[..len], &reversed(tile), &slab.shape(), size, out);
            Ok(())
        })
    }

    fn elements(&self, slab: &Hyperslab, keep: Keep) -> Result<Elements> {
        if !self.datatype().is_variable() {
            return read_fixed(self, slab, keep);
        }
        let Elements { bytes: stored, heap } = self.stored.elements(&reversed(slab), keep)?;
        let mut bytes = vec![0; stored.len()];
        transpose(&stored, &Hyperslab::whole(&slab.shape()), &slab.shape(), self.datatype().size, &mut bytes);
        Ok(Elements { bytes, heap })
    }
}

fn reversed(slab: &Hyperslab) -> Hyperslab {
    slab.0.iter().rev().copied().collect()
}

/// One axis of a copy, with the bytes between neighbours on either side.
#[derive(Clone, Copy)]
struct Run {
    count: usize,
    from: usize,
    to: usize,
}

/// Copies `stored`, whose first axis varies fastest, to the region `tile` of `out`, which has `shape` in C order.
fn transpose(stored: &[u8], tile: &Hyperslab, shape: &[u64], size: usize, out: &mut [u8]) {
    if stored.is_empty() {
        return;
    }
    let mut runs = Axes::new();
    let mut corner = 0;
    let mut from = size;
    for (axis, span) in tile.0.iter().enumerate() {
        let run =
            Run { count: span.count as usize, from, to: element_count(&shape[axis + 1..]) as usize * size };
        corner += span.start as usize * run.to;
        from *= run.count;
        runs.extend((run.count > 1).then_some(run));
    }
    let none = Run { count: 1, from: 0, to: 0 };
    let across = runs.pop().unwrap_or(none);
    let (down, between) = runs.split_first().unwrap_or((&none, &[]));
    for mut plane in 0..between.iter().map(|run| run.count).product() {
        let (mut from, mut to) = (0, corner);
        for run in between {
            from += plane % run.count * run.from;
            to += plane % run.count * run.to;
            plane /= run.count;
        }
        let (stored, out) = (&stored[from..], &mut out[to..]);
        // With a constant size, each copy is one instruction.
        match size {
            1 => transpose_plane(stored, *down, across, 1, out),
            2 => transpose_plane(stored, *down, across, 2, out),
            4 => transpose_plane(stored, *down, across, 4, out),
            8 => transpose_plane(stored, *down, across, 8, out),
            16 => transpose_plane(stored, *down, across, 16, out),
            _ => transpose_plane(stored, *down, across, size, out),
        }
    }
}

#[inline(always)]
fn transpose_plane(stored: &[u8], down: Run, across: Run, size: usize, out: &mut [u8]) {
    for top in (0..down.count).step_by(SQUARE) {
        for left in (0..across.count).step_by(SQUARE) {
            for row in top..down.count.min(top + SQUARE) {
                for column in left..across.count.min(left + SQUARE) {
                    let element = &stored[row * down.from + column * across.from..][..size];
                    out[row * down.to + column * across.to..][..size].copy_from_slice(element);
                }
            }
        }
    }
}
