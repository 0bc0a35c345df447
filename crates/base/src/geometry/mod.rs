//! Pure arithmetic: a range of elements into hyperslabs, a hyperslab into chunks, and two regions
//! into the runs that copy one to the other.

mod blocks;
mod grid;
mod hyperslab;
mod runs;
mod strided;
#[cfg(test)]
mod tests;
mod windows;

pub use blocks::BlockSel;
pub use grid::{Grid, Overlap, Touched};
pub use hyperslab::{Hyperslab, Span, cover, element_count};
pub use runs::{CopyTarget, Region, contiguous_start, copy, copy_to, for_each_run, run_length};
pub use strided::gather;
pub use windows::Windows;

/// One value for each axis, on the stack for the usual ranks.
pub type Axes<T> = smallvec::SmallVec<[T; 4]>;
