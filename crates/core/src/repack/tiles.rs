//! The arithmetic of changing a dataset's chunks. A *tile* is a block of whole new chunks that is put together
//! in memory from all the old chunks that reach into it.

use h5fs_base::geometry::{Axes, Grid, Hyperslab, element_count};

/// The bytes in one of [`pieces`].
const PIECE: u64 = 1 << 20;

/// The shape of equal pieces of a contiguous array, each of which is one run of its bytes.
pub fn pieces(shape: &[u64], element_size: usize) -> Axes<u64> {
    let mut room = (PIECE / element_size.max(1) as u64).max(1);
    let mut piece: Axes<u64> = shape.into();
    for side in piece.iter_mut().rev() {
        let extent = (*side).max(1);
        *side = extent.div_ceil(extent.div_ceil(room));
        room = if *side == extent { room / extent } else { 1 };
    }
    piece
}

fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// How many tiles an old chunk reaches into along one axis, on average.
fn passes_along(extent: u64, old: u64, tile: u64) -> f64 {
    let old = old.min(extent);
    if tile >= extent { 1.0 } else { 1.0 + (old - gcd(old, tile)) as f64 / tile as f64 }
}

/// How often each old chunk is needed, on average.
pub fn passes(shape: &[u64], old: &[u64], tile: &[u64]) -> f64 {
    (0..shape.len()).map(|axis| passes_along(shape[axis], old[axis], tile[axis])).product()
}

/// A tile that cuts few old chunks. It has at least `usual` elements if the array does, and at most `most`
/// unless one new chunk has more.
pub fn choose(shape: &[u64], old: &[u64], new: &[u64], usual: u64, most: u64) -> Axes<u64> {
    let mut tile: Axes<u64> = new.iter().zip(shape).map(|(&side, &extent)| side.min(extent).max(1)).collect();
    loop {
        let longer = |axis: usize| {
            let fitting = most / (element_count(&tile) / tile[axis]);
            let aligned = (old[axis] / gcd(old[axis], new[axis])).saturating_mul(new[axis]);
            let side = tile[axis].saturating_mul(2).min(aligned).min(fitting);
            let side = if side >= shape[axis] { shape[axis] } else { side - side % new[axis] };
            let passes = passes_along(shape[axis], old[axis], tile[axis]);
            (passes > 1.0 && side > tile[axis]).then_some((passes, axis, side))
        };
        match (0..shape.len()).filter_map(longer).max_by(|a, b| a.0.total_cmp(&b.0)) {
            Some((_, axis, side)) => tile[axis] = side,
            None => break,
        }
    }
    Grid::of_tiles(shape, &tile, usual.min(most)).map_or(tile, |grid| grid.chunk().into())
}

/// Where a block starts, in elements, if an array is cut along each axis and its blocks are stored one after
/// another in C order.
pub fn packed_start(shape: &[u64], block: &Hyperslab) -> u64 {
    let sides = block.shape();
    let along =
        |axis: usize| element_count(&sides[..axis]) * block.0[axis].start * element_count(&shape[axis + 1..]);
    (0..shape.len()).map(along).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_are_even_runs() {
        assert_eq!(pieces(&[100, 512, 512], 2)[..], [2, 512, 512]);
        assert_eq!(pieces(&[3, (1 << 20) + 2], 1)[..], [1, (1 << 19) + 1]);
        assert_eq!(pieces(&[5, 7], 8)[..], [5, 7]);
    }

    #[test]
    fn a_tile_holds_whole_new_chunks_within_its_limit() {
        let (shape, frames, series) = ([1000, 512, 512], [1, 512, 512], [1000, 8, 8]);
        let tile = choose(&shape, &frames, &series, 1 << 20, 1 << 24);
        assert!(element_count(&tile) <= 1 << 24 && tile[1].is_multiple_of(8) && tile[2].is_multiple_of(8));
        assert_eq!(passes(&shape, &frames, &tile), 16.0);
        assert_eq!(passes(&shape, &frames, &choose(&shape, &frames, &series, 1 << 20, 1 << 30)), 1.0);
    }

    #[test]
    fn packed_blocks_follow_each_other() {
        let shape = [5, 7, 3];
        let grid = Grid::new(&shape, &[2, 3, 2]).unwrap();
        let mut end = 0;
        for block in (0..grid.count()).map(|number| grid.extent(number)) {
            assert_eq!(packed_start(&shape, &block), end);
            end += block.count();
        }
    }
}
