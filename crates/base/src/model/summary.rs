//! Summaries of objects, which are fetched in batches: type, shape, attributes, and previews of short values.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::{Class, Datatype, Elements, Header, Layout, LinkTarget};
use crate::error::{Error, Result};

/// The most elements in a short value.
const FEW_ELEMENTS: u64 = 16;
/// The most bytes in a short value, with the padding of fixed strings.
const FEW_BYTES: usize = 4096;

/// How much of an object an [`ObjSummary`] has.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Detail {
    /// No attributes and no values.
    Bare,
    Values,
    /// Also the stored size of filtered data, which takes a walk of its chunks.
    ValuesAndStoredSize,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ObjSummary {
    pub header: Header,
    pub body: Result<ObjBody>,
    /// Sorted by name.
    pub attributes: Result<Vec<(ByteBuf, Result<ValueSummary>)>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum ObjBody {
    Group(Vec<(ByteBuf, LinkTarget)>),
    Dataset { outline: ValueSummary, layout: Layout, stored_size: Option<u64> },
    Datatype(Datatype),
}

/// The type, shape and perhaps the value of a dataset or an attribute.
#[derive(Clone, Serialize, Deserialize)]
pub struct ValueSummary {
    pub datatype: Datatype,
    /// `None` for a null dataspace.
    pub shape: Option<Vec<u64>>,
    pub value: Preview,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Preview {
    Unread,
    Short(Elements),
    /// One string of so many bytes.
    LongText(u64),
    Failed(Error),
}

impl Preview {
    /// Reads `count` elements if they may be short. References are never read, as finding their paths takes a
    /// walk of the whole file, and neither are sequences, which may have any length.
    pub fn take(datatype: &Datatype, count: u64, read: impl FnOnce() -> Result<Elements>) -> Self {
        if !(1..=FEW_ELEMENTS).contains(&count) || count as usize * datatype.size > FEW_BYTES {
            return Self::Unread;
        }
        let mut is_simple = true;
        datatype.for_each_leaf(0, &mut |_, leaf| {
            is_simple &= !matches!(leaf.class, Class::Reference | Class::Sequence(_));
        });
        match is_simple.then(read) {
            Some(Ok(elements)) if elements.heap.len() <= FEW_BYTES => Self::Short(elements),
            Some(Ok(elements)) if count == 1 && datatype.class == Class::VarText => {
                Self::LongText(elements.heap.get(&elements.bytes).len() as u64)
            }
            Some(Err(error)) => Self::Failed(error),
            Some(Ok(_)) | None => Self::Unread,
        }
    }
}
