//! Cuts a large request into pieces of bounded size, between chunks where that is possible.

use h5fs_base::error::Result;
use h5fs_base::geometry::{Hyperslab, Span};

/// Calls `visit` with tiles of at most `most` elements (at least one) that together make up `slab`.
/// Tiles are counted among the elements that `slab` selects.
pub fn for_each_tile(
    slab: &Hyperslab,
    tiling: &[u64],
    most: u64,
    mut visit: impl FnMut(&Hyperslab) -> Result<()>,
) -> Result<()> {
    let mut pending = vec![Hyperslab::whole(&slab.shape())];
    while let Some(mut tile) = pending.pop() {
        match tile.count() {
            0 => {}
            count if count <= most.max(1) => visit(&tile)?,
            _ => {
                let (axis, before) = cut(&slab.select(&tile), tiling);
                let (mut rest, Span { start, count, .. }) = (tile.clone(), tile.0[axis]);
                (tile.0[axis].count, rest.0[axis]) = (before, Span::dense(start + before, count - before));
                pending.extend([rest, tile]);
            }
        }
    }
    Ok(())
}

/// Where to halve a selection: the axis, and how many of its indices go to the first half. The cut is between
/// chunks if possible.
fn cut(slab: &Hyperslab, tiling: &[u64]) -> (usize, u64) {
    let between_chunks = slab.0.iter().zip(tiling).enumerate().find_map(|(axis, (span, &side))| {
        let (first, last) = (span.start / side, span.at(span.count - 1) / side);
        let middle = (first + (last - first).div_ceil(2)) * side;
        (first < last).then(|| (axis, span.positions_in(0..middle).count))
    });
    between_chunks.unwrap_or_else(|| {
        let axis = slab.0.iter().position(|span| span.count > 1).unwrap_or(0);
        (axis, slab.0[axis].count / 2)
    })
}
