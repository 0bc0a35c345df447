//! A file's objects, the links between them, and their attributes.

use serde::{Deserialize, Serialize};

use super::{Datatype, Elements, EncodedType};

/// The address of an object's header in its file. No rename changes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Address(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    Group,
    Dataset,
    Datatype,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Header {
    pub address: Address,
    pub kind: Kind,
    /// The number of hard links to the object.
    pub links: u32,
    pub has_comment: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Link {
    pub name: Vec<u8>,
    pub target: LinkTarget,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LinkTarget {
    Hard(Address),
    Soft(Vec<u8>),
    External { file: Vec<u8>, path: Vec<u8> },
    UserDefined(i32),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attribute {
    pub datatype: Datatype,
    /// `None` for a null dataspace.
    pub shape: Option<Vec<u64>>,
    pub elements: Elements,
}

/// What a [`Datatype`] leaves open of the type that a new attribute is stored with.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum StoredAs {
    /// By h5py's conventions, with fixed strings marked as ASCII.
    #[default]
    Usual,
    /// The same, with a fixed string marked as UTF-8.
    Utf8,
    Exactly(EncodedType),
}

/// The attribute by which a dataset names its dimension scales.
pub const DIMENSION_LIST: &[u8] = b"DIMENSION_LIST";
/// The attribute by which a dimension scale names its datasets.
pub const REFERENCE_LIST: &[u8] = b"REFERENCE_LIST";
