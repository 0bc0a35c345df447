//! What the server and a worker tell each other while a file is copied into a new one.

use serde::{Deserialize, Serialize};

use super::{Address, Chunking, Dataspace, Header, Layout, LinkTarget};
use crate::geometry::Axes;

/// A link of the original.
#[derive(Clone, Serialize, Deserialize)]
pub struct OriginalLink {
    #[serde(with = "serde_bytes")]
    pub name: Vec<u8>,
    pub target: LinkTarget,
    /// Of a hard link's object.
    pub header: Option<Header>,
}

/// Whether a type's elements point to other data in their file. Only plain ones can be copied as bytes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum PointerKind {
    Plain,
    VariableLength,
    /// With or without variable-length data.
    References,
}

/// How a dataset of the original is stored.
#[derive(Clone, Serialize, Deserialize)]
pub struct StoredForm {
    pub layout: Layout,
    /// `None` for a null dataspace.
    pub space: Option<Dataspace>,
    pub content: PointerKind,
    /// The stored size of an element. For content that is not plain it may be a few bytes off.
    pub element_size: usize,
    /// How many chunks have been written. Data that is not chunked counts as one.
    pub written: u64,
    /// Where contiguous data begins.
    pub offset: Option<u64>,
    /// The fill value as stored, for plain content. Empty means zeros.
    pub fill: Vec<u8>,
}

/// The chunks of a dataset's copy, where they differ from the original's.
#[derive(Clone, Serialize, Deserialize)]
pub struct NewChunks {
    pub chunking: Chunking,
    /// Whether libhdf5 is to fit the filters' parameters to the dataset. Otherwise they are stored as given.
    pub fits_filters: bool,
}

/// A chunk for which the copy needs file space.
#[derive(Serialize, Deserialize)]
pub struct ChunkToPlace {
    pub corner: Axes<u64>,
    pub len: usize,
    /// A bit for each filter that was not applied.
    pub skipped: u32,
}

/// What becomes of a reference to an object that opens, though no link leads to it.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Dangling {
    CopyTarget,
    MakeNull,
}

/// What a step of the copy leaves to be done or reported.
#[derive(Default, Serialize, Deserialize)]
pub struct Remainder {
    /// Objects that references lead to, and that have no copy yet. If there are any, the step has not been
    /// done, and is to be repeated once they have.
    pub unmet: Vec<Header>,
    /// Copied objects whose attributes hold references, and so have yet to be written.
    pub referring: Vec<Address>,
    /// How many references were made null.
    pub nulled: u64,
}
