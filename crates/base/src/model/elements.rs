//! A run of elements in memory, with the variable-length data that they name.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Elements {
    /// The elements in C order, each of its datatype's size.
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
    pub heap: Heap,
}

impl From<Vec<u8>> for Elements {
    fn from(bytes: Vec<u8>) -> Self {
        Self { bytes, heap: Heap::default() }
    }
}

/// Byte strings, each named by a slot in an element. A slot of zeros names the empty string.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Heap(#[serde(with = "serde_bytes")] Vec<u8>);

impl Heap {
    /// The bytes at the start of a variable-length part that name its data.
    pub const SLOT: usize = 8;

    /// Stores `data` and returns the slot that names it.
    #[inline]
    pub fn push(&mut self, data: &[u8]) -> [u8; Self::SLOT] {
        self.0.extend_from_slice(&(data.len() as u64).to_ne_bytes());
        let start = self.0.len() as u64;
        self.0.extend_from_slice(data);
        start.to_ne_bytes()
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// The data named by the slot at the start of `part`.
    #[inline]
    pub fn get(&self, part: &[u8]) -> &[u8] {
        let find = || {
            let (before, data) = self.0.split_at_checked(u64::from_ne_bytes(*part.first_chunk()?) as usize)?;
            data.get(..u64::from_ne_bytes(*before.last_chunk()?) as usize)
        };
        find().unwrap_or_default()
    }
}
