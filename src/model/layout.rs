//! Where a dataset's bytes are kept.

use super::Filter;

#[derive(Clone, Debug, PartialEq)]
pub enum Layout {
    /// In the object's header.
    Compact,
    Contiguous,
    Chunked(Chunking),
    /// In files of raw bytes.
    External(Vec<Segment>),
    /// In other datasets.
    Virtual,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Chunking {
    pub shape: Vec<u64>,
    pub filters: Vec<Filter>,
    /// Whether chunks that reach past the array's edge are stored without filters.
    pub plain_edges: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Segment {
    pub file: Vec<u8>,
    pub offset: u64,
    pub size: u64,
}

/// A dataset's present and greatest extents. An axis without a limit has `None`.
#[derive(Clone, Debug, PartialEq)]
pub struct Dataspace {
    pub shape: Vec<u64>,
    pub maxshape: Vec<Option<u64>>,
}

impl Layout {
    pub fn chunking(&self) -> Option<&Chunking> {
        match self {
            Self::Chunked(chunking) => Some(chunking),
            _ => None,
        }
    }

    pub fn filters(&self) -> &[Filter] {
        self.chunking().map_or(&[], |chunking| &chunking.filters)
    }
}

impl Dataspace {
    pub fn fixed(shape: &[u64]) -> Self {
        Self { shape: shape.to_vec(), maxshape: shape.iter().copied().map(Some).collect() }
    }

    /// Whether `maxshape` leaves room for `shape`.
    pub fn allows(&self, shape: &[u64]) -> bool {
        shape.len() == self.maxshape.len()
            && shape.iter().zip(&self.maxshape).all(|(&extent, most)| most.is_none_or(|most| extent <= most))
    }
}
