//! Every shortcut of the geometry against naive indexing.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// The indices that a hyperslab selects, in C order.
fn indices(slab: &Hyperslab) -> Vec<Vec<u64>> {
    slab.0.iter().fold(vec![vec![]], |outer, span| {
        let extend = |index: &Vec<u64>| {
            (0..span.count).map(|n| [&index[..], &[span.at(n)]].concat()).collect::<Vec<_>>()
        };
        outer.iter().flat_map(extend).collect()
    })
}

fn positions(shape: &[u64], slab: &Hyperslab) -> Vec<u64> {
    indices(slab).iter().map(|index| index.iter().zip(shape).fold(0, |at, (i, n)| at * n + i)).collect()
}

/// A shape, a chunk shape and a selection.
fn cases() -> impl Strategy<Value = (Vec<u64>, Vec<u64>, Hyperslab)> {
    prop::collection::vec((1..9u64, 1..6u64, 0..9u64, 1..5u64, 0..9u64), 0..5).prop_map(|axes| {
        let span = |&(extent, _, start, step, count): &(u64, u64, u64, u64, u64)| {
            let start = start % extent;
            Span { start, step, count: count.min((extent - start).div_ceil(step)) }
        };
        (
            axes.iter().map(|a| a.0).collect(),
            axes.iter().map(|a| a.1).collect(),
            axes.iter().map(span).collect(),
        )
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_cover_selects_the_range_in_few_hyperslabs((shape, _, _) in cases(), a: u64, b: u64) {
        let total = element_count(&shape);
        let (a, b) = (a % (total + 1), b % (total + 1));
        let slabs = cover(&shape, a.min(b)..a.max(b));
        let selected: Vec<u64> = slabs.iter().flat_map(|slab| positions(&shape, slab)).collect();
        prop_assert_eq!(selected, (a.min(b)..a.max(b)).collect::<Vec<_>>());
        prop_assert!(slabs.len() < (2 * shape.len()).max(2));
    }

    #[test]
    fn overlaps_place_each_element_once_and_skip_other_chunks((shape, chunk, slab) in cases()) {
        let grid = Grid::new(&shape, &chunk).unwrap();
        let wanted = indices(&slab);
        let mut placed = vec![None; wanted.len()];
        let touched = grid.touched(&slab);
        for overlap in (0..touched.count()).map(|n| touched.get(n)) {
            let extent = grid.extent(overlap.number);
            prop_assert_eq!(overlap.whole, extent.count() == overlap.in_chunk.count());
            for (index, at) in indices(&extent.select(&overlap.in_chunk)).into_iter().zip(positions(&slab.shape(), &overlap.in_slab)) {
                prop_assert!(placed[at as usize].replace(index).is_none());
            }
        }
        let needed: BTreeSet<_> = wanted.iter().map(|index| grid.number(index).unwrap()).collect();
        prop_assert_eq!(touched.count(), needed.len() as u64);
        prop_assert_eq!(placed.into_iter().flatten().collect::<Vec<_>>(), wanted);
    }

    #[test]
    fn runs_pair_the_elements_of_two_selections((shape, _, slab) in cases()) {
        let packed = slab.shape();
        let region = Region { shape: &shape, slab: &slab };
        let mut pairs = Vec::new();
        for_each_run(region, Region { shape: &packed, slab: &Hyperslab::whole(&packed) }, |from, to, count| {
            pairs.extend((0..count).map(|n| (from + n, to + n)));
        });
        let wanted = positions(&shape, &slab);
        if let Some(&first) = wanted.first() {
            let dense = wanted.windows(2).all(|pair| pair[1] == pair[0] + 1);
            prop_assert_eq!(contiguous_start(region), dense.then_some(first));
        }
        prop_assert_eq!(pairs, wanted.into_iter().zip(0..).collect::<Vec<_>>());
    }

    #[test]
    fn a_copy_moves_the_selected_elements_of_any_size((shape, _, slab) in cases(), size in 1..10usize) {
        let (packed, count) = (slab.shape(), element_count(&shape) as usize);
        let source: Vec<u8> = (0..count * size).map(|n| (n % 251) as u8).collect();
        let mut target = vec![255; slab.count() as usize * size];
        let to = Region { shape: &packed, slab: &Hyperslab::whole(&packed) };
        copy(&source, Region { shape: &shape, slab: &slab }, &mut target, to, size);
        let wanted = positions(&shape, &slab).into_iter().flat_map(|at| &source[at as usize * size..][..size]);
        prop_assert_eq!(target, wanted.copied().collect::<Vec<_>>());
    }

    #[test]
    fn spans_meet_in_exactly_their_shared_indices(a in (0..9u64, 1..5u64, 1..9u64), b in (0..9u64, 1..5u64, 1..9u64)) {
        let [a, b] = [a, b].map(|(start, step, count)| Span { start, step, count });
        let list = |span: Span| (0..span.count).map(|n| span.at(n)).collect::<Vec<_>>();
        let shared: Vec<u64> = list(a).into_iter().filter(|index| list(b).contains(index)).collect();
        match a.meet(b) {
            Some((in_a, in_b)) => prop_assert_eq!([list(a.select(in_a)), list(b.select(in_b))], [shared.clone(), shared]),
            None => prop_assert!(shared.is_empty() || (a.step % b.step != 0 && b.step % a.step != 0)),
        }
    }

    #[test]
    fn the_blocks_that_a_span_hits_are_those_that_hold_its_indices(
        (start, length, gap, count) in (0..9u64, 1..4u64, 0..4u64, 1..6u64),
        span in (0..19u64, 1..7u64, 1..6u64),
    ) {
        let (blocks, span) = (BlockSel { start, stride: length + gap, count, length }, Span { start: span.0, step: span.1, count: span.2 });
        let holds = |block: &u64| (0..span.count).any(|n| (0..length).any(|k| start + block * blocks.stride + k == span.at(n)));
        prop_assert_eq!(blocks.hit_by(span).collect::<Vec<_>>(), (0..count).filter(holds).collect::<Vec<_>>());
    }

    #[test]
    fn windows_tile_the_array_and_share_no_chunk_unless_bands_are_cut((shape, chunk, _) in cases(), usual in 1..99u64, most in 1..999u64) {
        let (windows, grid) = (Windows::new(&shape, &chunk, usual, most), Grid::new(&shape, &chunk).unwrap());
        let all = indices(&Hyperslab::whole(&shape));
        let (mut at, mut seen) = (0, BTreeSet::new());
        while at < all.len() as u64 {
            let window = windows.around(at);
            prop_assert!(window.start == at && window.end > at && window.end - at <= most);
            prop_assert_eq!(windows.around(window.end - 1), window.clone());
            let chunks: BTreeSet<_> = window.clone().map(|n| grid.number(&all[n as usize])).collect();
            prop_assert!(windows.cuts_bands() || seen.is_disjoint(&chunks));
            seen.extend(chunks);
            at = window.end;
        }
        prop_assert_eq!(at, all.len() as u64);
    }
}

#[test]
fn a_shape_past_any_integer_still_has_a_cover() {
    let slabs = cover(&[1 << 40, 1 << 40, 1 << 40], (1 << 41)..(1 << 41) + 5);
    assert_eq!(slabs, [Hyperslab::from_iter([Span::dense(0, 1), Span::dense(2, 1), Span::dense(0, 5)])]);
}
