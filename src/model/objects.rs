//! A file's objects, the links between them, and their attributes.

use serde::{Deserialize, Serialize};

use super::{Datatype, Elements};

/// Where an object's header lies in its file. No rename changes it.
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

/// The character set that a fixed string is marked with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Characters {
    #[default]
    Ascii,
    Utf8,
}
