//! Choosing tiles that suit the chunks of both sides.
//!
//! A tile that is a common multiple of both chunk shapes has every chunk decoded once. Where that is too
//! large, as for frames against time series, it is halved along whichever axis cuts the fewest chunks.

use super::Both;
use h5fs_base::geometry::{Axes, Grid, Hyperslab, Span, element_count};

/// Tiles of about `wanted` elements, and of no more than `most` or one chunk. `shape` is not empty.
/// `None` if its elements cannot be numbered.
pub fn cut(shape: &[u64], chunks: Both<&[u64]>, wanted: u64, most: u64) -> Option<Grid> {
    if element_count(shape) > i64::MAX as u64 {
        return None;
    }
    let chunks: Both<Axes<u64>> =
        chunks.map(|chunk| chunk.iter().zip(shape).map(|(&side, &extent)| side.min(extent)).collect());
    let most = most.max(element_count(&chunks[0])).max(element_count(&chunks[1]));
    let mut tile: Axes<u64> = (0..shape.len())
        .map(|axis| common_multiple(chunks[0][axis], chunks[1][axis]).min(shape[axis]))
        .collect();
    while element_count(&tile) > most {
        let halved = (0..tile.len()).filter(|&axis| tile[axis] > 1).flat_map(|axis| {
            let (tile, half) = (&tile, tile[axis].div_ceil(2));
            let aligned = chunks.each_ref().map(|chunk| half - half % chunk[axis]);
            aligned.into_iter().chain([half]).filter(|&side| side > 0).map(move |side| {
                let mut smaller = tile.clone();
                smaller[axis] = side;
                smaller
            })
        });
        let cost = |tile: &[u64]| chunks.iter().map(|chunk| decodes(shape, chunk, tile)).sum::<f64>();
        tile = halved.min_by(|one, other| cost(one).total_cmp(&cost(other)))?;
    }
    Grid::of_tiles(shape, &tile, wanted)
}

/// Cuts a block of whole tiles in two along its first axis that has several. So if its tiles have consecutive
/// numbers, those of each half do too. `None` for a single tile.
pub fn halves(block: &Hyperslab, tile: &[u64]) -> Option<Both<Hyperslab>> {
    let axis = block.0.iter().zip(tile).position(|(span, &side)| span.count > side)?;
    let Span { start, count, .. } = block.0[axis];
    let cut = count.div_ceil(tile[axis]) / 2 * tile[axis];
    let mut halves = [block.clone(), block.clone()];
    halves[0].0[axis] = Span::dense(start, cut);
    halves[1].0[axis] = Span::dense(start + cut, count - cut);
    Some(halves)
}

/// How many tiles the average chunk overlaps.
fn decodes(shape: &[u64], chunk: &[u64], tile: &[u64]) -> f64 {
    let along = |axis: usize| {
        let starts = |side: u64| shape[axis].div_ceil(side) as f64;
        let shared = starts(common_multiple(chunk[axis], tile[axis]));
        1.0 + (starts(tile[axis]) - shared) / starts(chunk[axis])
    };
    (0..shape.len()).map(along).product()
}

/// The least common multiple, or `u64::MAX` if that overflows.
fn common_multiple(one: u64, other: u64) -> u64 {
    let (mut divisor, mut rest) = (one, other);
    while rest > 0 {
        (divisor, rest) = (rest, divisor % rest);
    }
    (one / divisor).saturating_mul(other)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How often each side's chunks are decoded with no cache, by counting.
    fn passes(shape: &[u64], chunks: Both<&[u64]>, most: u64) -> Both<f64> {
        let tiles = cut(shape, chunks, 1 << 17, most).unwrap();
        assert!(element_count(tiles.chunk()) <= most);
        chunks.map(|chunk| {
            let grid = Grid::new(shape, chunk).unwrap();
            let touched: u64 = (0..tiles.count()).map(|n| grid.touched(&tiles.extent(n)).count()).sum();
            touched as f64 / grid.count() as f64
        })
    }

    #[test]
    fn chunks_are_decoded_once_where_a_common_multiple_fits() {
        assert_eq!(passes(&[500, 500, 500], [&[1, 500, 500], &[1, 500, 500]], 1 << 25), [1.0, 1.0]);
        assert_eq!(passes(&[500, 500, 500], [&[10, 30, 64], &[4, 50, 48]], 1 << 25), [1.0, 1.0]);
        assert_eq!(passes(&[500, 500, 500], [&[1, 1, 1], &[500, 16, 16]], 1 << 25), [1.0, 1.0]);
    }

    #[test]
    fn frames_and_time_series_share_the_cost_of_a_tile_that_does_not_fit() {
        assert_eq!(passes(&[512, 512, 512], [&[1, 512, 512], &[512, 16, 16]], 1 << 25), [2.0, 2.0]);
    }

    #[test]
    fn chunks_without_a_common_factor_are_rarely_cut() {
        let [first, second] = passes(&[100_000, 100_000], [&[997, 991], &[1009, 1013]], 1 << 25);
        assert!(first + second < 2.7, "{first} and {second}");
    }

    #[test]
    fn a_chunk_larger_than_the_limit_is_still_one_tile() {
        assert_eq!(cut(&[4000], [&[1000], &[1000]], 10, 100).unwrap().chunk(), [1000]);
    }
}
