//! Copying between selections of two arrays in C order, by the longest runs that are dense in both.

use super::{Axes, Hyperslab};

/// A selection, with the shape of the array that it selects from.
#[derive(Clone, Copy)]
pub struct Region<'a> {
    pub shape: &'a [u64],
    pub slab: &'a Hyperslab,
}

impl Region<'_> {
    /// The first element's position, and the distance between selected elements along each axis.
    #[inline]
    fn placement(self) -> (u64, Axes<u64>) {
        let mut steps: Axes<u64> = self.shape.into();
        let (mut first, mut stride) = (0, 1u64);
        for (axis, span) in self.slab.0.iter().enumerate().rev() {
            first += span.start * stride;
            steps[axis] = span.step.saturating_mul(stride);
            stride = stride.saturating_mul(self.shape[axis]);
        }
        (first, steps)
    }
}

/// The position of the first element, if the region is one dense run.
pub fn contiguous_start(region: Region) -> Option<u64> {
    let (first, steps) = region.placement();
    let mut run = 1;
    for (span, step) in region.slab.0.iter().zip(steps).rev().filter(|(span, _)| span.count != 1) {
        if step != run {
            return None;
        }
        run *= span.count;
    }
    Some(first)
}

#[derive(Clone, Copy)]
struct Loop {
    count: u64,
    from: u64,
    to: u64,
}

/// Returns the first position in each region, the nested loops that visit all runs, and the length of a run.
#[inline]
fn plan(from: Region, to: Region) -> ((u64, u64), Axes<Loop>, u64) {
    let ((from_at, from_steps), (to_at, to_steps)) = (from.placement(), to.placement());
    let mut loops: Axes<Loop> = (from.slab.0.iter().enumerate())
        .filter(|(_, span)| span.count > 1)
        .map(|(axis, span)| Loop { count: span.count, from: from_steps[axis], to: to_steps[axis] })
        .collect();
    let mut run = 1;
    while let Some(last) = loops.last().filter(|last| last.from == run && last.to == run) {
        run *= last.count;
        loops.pop();
    }
    ((from_at, to_at), loops, run)
}

/// The length that [`for_each_run`] gives every run.
pub fn run_length(from: Region, to: Region) -> u64 {
    plan(from, to).2
}

/// Calls `visit(position in from, position in to, length)`, in elements, for two selections of one shape.
#[inline]
pub fn for_each_run(from: Region, to: Region, mut visit: impl FnMut(u64, u64, u64)) {
    if from.slab.count() == 0 {
        return;
    }
    let ((mut from_at, mut to_at), mut loops, run) = plan(from, to);
    let inner = loops.pop().unwrap_or(Loop { count: 1, from: 0, to: 0 });
    let mut done: Axes<u64> = loops.iter().map(|_| 0).collect();
    'rows: loop {
        for n in 0..inner.count {
            visit(from_at + n * inner.from, to_at + n * inner.to, run);
        }
        for (outer, done) in loops.iter().zip(&mut done).rev() {
            if *done + 1 < outer.count {
                (*done, from_at, to_at) = (*done + 1, from_at + outer.from, to_at + outer.to);
                continue 'rows;
            }
            (from_at, to_at, *done) = (from_at - *done * outer.from, to_at - *done * outer.to, 0);
        }
        return;
    }
}

/// A destination that gives access to one run of bytes at a time.
pub trait CopyTarget {
    fn run(&mut self, start: usize, len: usize) -> &mut [u8];
}

impl CopyTarget for &mut [u8] {
    #[inline]
    fn run(&mut self, start: usize, len: usize) -> &mut [u8] {
        &mut self[start..][..len]
    }
}

/// Copies the elements, of `size` bytes each, that `from` selects in `source` to those that `to` selects.
pub fn copy(source: &[u8], from: Region, target: &mut [u8], to: Region, size: usize) {
    copy_to(source, from, target, to, size);
}

/// [`copy`] to any target, of which it takes only what `to` selects.
pub fn copy_to(source: &[u8], from: Region, target: impl CopyTarget, to: Region, size: usize) {
    // In a column or a colour channel each run is one number. A constant length copies it without calling
    // `memcpy`.
    let copy = match run_length(from, to) as usize * size {
        1 => copy_runs::<1>,
        2 => copy_runs::<2>,
        4 => copy_runs::<4>,
        8 => copy_runs::<8>,
        _ => copy_runs::<0>,
    };
    copy(source, from, target, to, size);
}

/// `LEN` is the bytes in a run, or 0 for any number.
fn copy_runs<const LEN: usize>(
    source: &[u8],
    from: Region,
    mut target: impl CopyTarget,
    to: Region,
    size: usize,
) {
    for_each_run(from, to, move |from, to, count| {
        let len = if LEN == 0 { count as usize * size } else { LEN };
        target.run(to as usize * size, len).copy_from_slice(&source[from as usize * size..][..len]);
    });
}
