//! Plain data that describes what an HDF5 file holds. Nothing here does I/O.

mod conversion;
mod copying;
mod datatype;
mod decoded;
mod elements;
mod filter;
mod layout;
mod manifest;
mod mapping;
mod objects;
mod order;
mod relocate;
mod status;
mod summary;

pub use conversion::Conversion;
pub use copying::{ChunkToPlace, Dangling, NewChunks, OriginalLink, PointerKind, Remainder, StoredForm};
pub use datatype::{Class, Datatype, Member, Padding};
pub use decoded::{Decoded, Labels, NOT_A_TIME, TIME_UNITS, TimeUnit};
pub use elements::{Elements, Heap};
pub use filter::Filter;
pub use layout::{
    ChunkInfo, Chunking, Dataspace, Driver, Layout, MAX_CHUNK, NewDataset, Segment, most_stored,
};
pub use manifest::{AttributeType, EncodedType, Manifest, ObjectType};
pub use mapping::{Mapping, Selection};
pub use objects::{
    Address, Attribute, DIMENSION_LIST, Header, Kind, Link, LinkTarget, REFERENCE_LIST, StoredAs,
};
pub use order::{ByteOrder, Endian, Swaps};
pub use relocate::relocate;
pub use status::Status;
pub use summary::{Detail, ObjBody, ObjSummary, Preview, ValueSummary};
