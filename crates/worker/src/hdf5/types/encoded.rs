//! A stored datatype as bytes that another file can make it from.

use std::ptr::null_mut;

use hdf5_sys::h5t::{H5Tdecode2, H5Tencode};

use super::MappedType;
use crate::hdf5::api;
use crate::hdf5::call::Id;
use h5fs_base::error::Result;
use h5fs_base::model::{Datatype, EncodedType};

pub fn encode(stored: &Id) -> Result<EncodedType> {
    // A copy is not tied to the file, as a named type and one of variable length are.
    let (datatype, mut size) = (api::H5Tcopy(stored.raw())?, 0);
    // SAFETY: without a buffer, the library only says how large one has to be.
    h5!(unsafe { H5Tencode(datatype.raw(), null_mut(), &mut size) })?;
    let mut bytes = vec![0u8; size];
    // SAFETY: `size` is the length of `bytes`.
    h5!(unsafe { H5Tencode(datatype.raw(), bytes.as_mut_ptr().cast(), &mut size) })?;
    Ok(EncodedType(bytes))
}

pub fn decode(EncodedType(bytes): &EncodedType) -> Result<Id> {
    // SAFETY: the length is that of `bytes`.
    h5_id!(unsafe { H5Tdecode2(bytes.as_ptr().cast(), bytes.len()) })
}

/// What the elements of an encoded type are in memory.
pub fn decode_type(encoded: &EncodedType) -> Result<Datatype> {
    Ok(MappedType::new(&decode(encoded)?)?.datatype)
}
