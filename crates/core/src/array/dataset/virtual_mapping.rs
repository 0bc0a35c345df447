//! The geometry of one mapping of a virtual dataset: which sources a read needs, and which box of each.

use std::sync::Arc;

use super::Dataset;
use h5fs_base::geometry::{BlockSel, Hyperslab};
use h5fs_base::model::{Mapping, Selection};

/// One mapping, with its place in the virtual dataset.
pub(super) struct PlacedMapping {
    pub mapping: Mapping,
    /// The target along each axis, or the box around an irregular one.
    pub blocks: Vec<BlockSel>,
}

/// What one source supplies to one read.
pub(super) struct SourceRead {
    pub source: Arc<Dataset>,
    pub in_source: Hyperslab,
    pub in_slab: Hyperslab,
}

fn as_box(selection: &Selection, shape: &[u64]) -> Option<Hyperslab> {
    match selection {
        Selection::All => Some(Hyperslab::whole(shape)),
        Selection::Regular(blocks) if blocks.len() == shape.len() => {
            let span = |(blocks, &extent): (&BlockSel, _)| {
                if blocks.is_endless() { blocks.span_below(extent) } else { blocks.as_span() }
            };
            blocks.iter().zip(shape).map(span).collect()
        }
        _ => None,
    }
}

/// The axis along which a selection grows with its dataset.
fn endless_axis(selection: &Selection) -> Option<usize> {
    match selection {
        Selection::Regular(blocks) => blocks.iter().position(|blocks| blocks.is_endless()),
        _ => None,
    }
}

/// The axes on which `slab` selects more or less than one index.
pub(super) fn long_axes(slab: &Hyperslab) -> impl Iterator<Item = usize> {
    (0..slab.0.len()).filter(|&axis| slab.0[axis].count != 1)
}

/// A name with `%b` replaced by `block`, and whether it had one.
fn expand(pattern: &[u8], block: u64) -> (Vec<u8>, bool) {
    let (mut name, mut numbered, mut rest) = (Vec::new(), false, pattern);
    loop {
        rest = match rest {
            [b'%', b'b', rest @ ..] => {
                name.extend(block.to_string().bytes());
                numbered = true;
                rest
            }
            [b'%', byte @ b'%', rest @ ..] | [byte, rest @ ..] => {
                name.push(*byte);
                rest
            }
            [] => return (name, numbered),
        };
    }
}

impl PlacedMapping {
    /// `None` for a mapping that covers nothing of a dataset of this shape.
    pub fn new(mapping: Mapping, shape: &[u64]) -> Option<Self> {
        let blocks = match &mapping.target {
            Selection::All => shape.iter().map(|&extent| BlockSel::one(0, extent)).collect(),
            Selection::Regular(blocks) | Selection::Within(blocks) => blocks.clone(),
            Selection::Nothing => return None,
        };
        (blocks.len() == shape.len()).then_some(Self { mapping, blocks })
    }

    /// The file and dataset of each source that `slab` needs.
    pub fn names(&self, slab: &Hyperslab) -> Vec<(Vec<u8>, Vec<u8>)> {
        let hits = |axis: usize| self.blocks[axis].hit_by(slab.0[axis]);
        if !(0..slab.0.len()).all(|axis| hits(axis).next().is_some()) {
            return Vec::new();
        }
        let both = |block| (expand(&self.mapping.file, block), expand(&self.mapping.dataset, block));
        let (file, dataset) = both(0);
        match self.blocks.iter().position(|blocks| blocks.count == BlockSel::ENDLESS) {
            Some(axis) if file.1 || dataset.1 => {
                hits(axis).map(both).map(|(file, dataset)| (file.0, dataset.0)).collect()
            }
            _ => vec![(file.0, dataset.0)],
        }
    }

    /// The mapping's target and source as hyperslabs. `None` unless they have the same shape, ignoring axes
    /// of length 1.
    pub fn boxes(&self, shape: &[u64], source: &Dataset) -> Option<(Hyperslab, Hyperslab)> {
        let state = source.state.read_recursive();
        let mut from = as_box(&self.mapping.source, &state.space.as_ref()?.shape)?;
        state.shape_around(&from).ok()?;
        let mut to = as_box(&self.mapping.target, shape)?;
        match (endless_axis(&self.mapping.target), endless_axis(&self.mapping.source)) {
            (None, None) => {}
            (Some(to_axis), Some(from_axis)) => {
                let (to, from) = (&mut to.0[to_axis], &mut from.0[from_axis]);
                // A source that is growing may have been longer when the virtual dataset's shape was found.
                if from.count < to.count && source.file().first_vfd().has_swmr_writer() {
                    return None;
                }
                to.count = to.count.min(from.count);
                from.count = to.count;
            }
            // Only one side is unlimited, as when each block of the target has a source of its own.
            _ => return None,
        }
        long_axes(&to)
            .map(|axis| to.0[axis].count)
            .eq(long_axes(&from).map(|axis| from.0[axis].count))
            .then_some((to, from))
    }

    /// `None` unless the source's elements can be copied as they are.
    pub fn share(
        &self,
        dataset: &Dataset,
        shape: &[u64],
        source: Arc<Dataset>,
        slab: &Hyperslab,
    ) -> Option<SourceRead> {
        let (to, from) =
            self.boxes(shape, &source).filter(|_| source.handle.datatype() == dataset.handle.datatype())?;
        let (mut in_slab, mut positions) = (slab.clone(), slab.clone());
        for (axis, (&wanted, &target)) in slab.0.iter().zip(&to.0).enumerate() {
            (in_slab.0[axis], positions.0[axis]) = wanted.meet(target)?;
        }
        let mut in_source = from.clone();
        for (to_axis, from_axis) in long_axes(&to).zip(long_axes(&from)) {
            in_source.0[from_axis] = from.0[from_axis].select(positions.0[to_axis]);
        }
        Some(SourceRead { source, in_source, in_slab })
    }
}
