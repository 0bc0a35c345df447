//! What a faithful copy needs beside an object's bytes and the text of its attributes. It travels as an xattr.
//!
//! Archives keep xattrs, so this is a stored format: a version, a colon, and then in Base64 a Zstandard frame with
//! the postcard encoding of a [`Manifest`]. Changing these types needs another version.

use base64::prelude::{BASE64_STANDARD_NO_PAD as BASE64, Engine};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

const VERSION: &str = "1:";
const MAX_DECODED: usize = 64 << 20;

/// A datatype exactly as a file stores it, as `H5Tencode` gives it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EncodedType(#[serde(with = "serde_bytes")] pub Vec<u8>);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    /// `None` for a group, a plain file, and a view whose bytes are not the values.
    pub object: Option<ObjectType>,
    pub attributes: Vec<AttributeType>,
    /// What no copy by xattrs can have, in words.
    pub left_out: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ObjectType {
    /// `fill` is the fill value as the text of an attribute, unless that is zero.
    Dataset {
        datatype: EncodedType,
        is_null: bool,
        fill: Option<Vec<u8>>,
    },
    Named(EncodedType),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AttributeType {
    pub name: Vec<u8>,
    pub datatype: EncodedType,
    /// `None` for a null dataspace.
    pub shape: Option<Vec<u64>>,
}

impl Manifest {
    pub fn to_text(&self) -> Result<String> {
        let plain =
            postcard::to_stdvec(self).map_err(|error| Error::io(format!("internal error: {error}")))?;
        let mut compressor = zstd::bulk::Compressor::new(0)?;
        compressor.include_checksum(true)?;
        Ok(format!("{VERSION}{}", BASE64.encode(compressor.compress(&plain)?)))
    }

    pub fn parse(text: &[u8]) -> Result<Self> {
        let parse = || {
            let frame = BASE64.decode(text.strip_prefix(VERSION.as_bytes())?).ok()?;
            postcard::from_bytes(&zstd::bulk::decompress(&frame, MAX_DECODED).ok()?).ok()
        };
        parse().ok_or_else(|| Error::io("user.h5fs.manifest is damaged, or is from a later h5fs"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_manifest_reads_back_unless_it_is_damaged() {
        let datatype = EncodedType(vec![3, 0, 16, 8]);
        let manifest = Manifest {
            object: Some(ObjectType::Named(datatype.clone())),
            attributes: vec![AttributeType { name: b"a".to_vec(), datatype, shape: Some(vec![300]) }],
            left_out: None,
        };
        // Version 1, which archives hold.
        let stored = [1, 1, 4, 3, 0, 16, 8, 1, 1, b'a', 4, 3, 0, 16, 8, 1, 1, 172, 2, 0];
        assert_eq!(postcard::to_stdvec(&manifest).unwrap(), stored);
        let text = manifest.to_text().unwrap();
        assert_eq!(Manifest::parse(text.as_bytes()), Ok(manifest));
        for cut in 0..text.len() {
            assert!(Manifest::parse(&text.as_bytes()[..cut]).is_err());
        }
    }
}
