//! Where a dataset's bytes are kept.

use serde::{Deserialize, Serialize};

use super::{Datatype, Elements, EncodedType, Filter};

/// The most that one chunk may hold: HDF5's own limit before version 2.
pub const MAX_CHUNK: u64 = u32::MAX as u64;

/// The most bytes that a chunk of `chunk_bytes` may claim to be stored in. No filter comes near to doubling its input.
pub fn most_stored(chunk_bytes: u64) -> u64 {
    4 * chunk_bytes + (64 << 10)
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Chunking {
    pub shape: Vec<u64>,
    pub filters: Vec<Filter>,
    /// Whether chunks that extend past the array's edge are stored without filters.
    pub plain_edges: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Segment {
    pub file: Vec<u8>,
    pub offset: u64,
    pub size: u64,
}

/// A dataset's present and greatest extents. An axis without a limit has `None`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dataspace {
    pub shape: Vec<u64>,
    pub maxshape: Vec<Option<u64>>,
}

/// Where a chunk is stored.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ChunkInfo {
    pub number: u64,
    /// From the start of the file, any user block included.
    pub offset: u64,
    pub size: u32,
    /// A bit for each filter that was not applied.
    pub skipped: u32,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct NewDataset {
    pub datatype: Datatype,
    pub space: Dataspace,
    pub chunking: Option<Chunking>,
    /// The element that unwritten parts read as, if that is not zeros.
    pub fill: Option<Elements>,
    /// The stored form of `datatype`, if that is not to follow h5py's conventions.
    pub exact_type: Option<EncodedType>,
    /// Whether it has a null dataspace in place of `space`.
    pub is_null: bool,
}

/// How an HDF5 file is spread over files on the disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Driver {
    Sec2,
    Family,
    Split,
    Multi,
}

impl NewDataset {
    pub fn new(datatype: Datatype, space: Dataspace, chunking: Option<Chunking>) -> Self {
        Self { datatype, space, chunking, fill: None, exact_type: None, is_null: false }
    }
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
