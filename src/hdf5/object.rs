//! Any object of a file, opened by its address, which no rename changes.

use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::sync::Arc;

use hdf5_sys::h5i::hid_t;
use hdf5_sys::h5o::{H5O_INFO_BASIC, H5O_info2_t, H5O_type_t, H5Oget_info_by_name3};
use hdf5_sys::h5r::{H5R_type_t, H5Rdereference2};

use super::call::{DEFAULT, Id};
use super::types::{self, Mapped};
use super::{File, global_heap};
use crate::error::{Error, Result};
use crate::model::Datatype;

/// Where an object's header lies in its file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Address(pub(super) u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Group,
    Dataset,
    Datatype,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub address: Address,
    pub kind: Kind,
    /// The number of hard links to the object.
    pub links: u32,
}

pub struct Object {
    pub(super) id: Id,
    pub(super) file: Arc<File>,
}

impl Object {
    pub fn open(file: &Arc<File>, address: Address) -> Result<Self> {
        Self::open_with(file, address, DEFAULT)
    }

    /// Dereferencing, unlike opening by token, takes a dataset access property list.
    pub(super) fn open_with(file: &Arc<File>, address: Address, access: hid_t) -> Result<Self> {
        let reference = address.0.to_le_bytes();
        // A virtual dataset's mappings are in the global heap.
        let id = global_heap::guarded(|| {
            h5_id!(H5Rdereference2(file.id.raw(), access, H5R_type_t::H5R_OBJECT1, reference.as_ptr().cast()))
        })?;
        Ok(Self { id, file: file.clone() })
    }

    pub fn file(&self) -> &Arc<File> {
        &self.file
    }

    pub fn header(&self) -> Result<Header> {
        header_of(self.id.raw(), c".")
    }

    /// What a named datatype stands for, and the same in words.
    pub fn named_type(&self) -> Result<(Datatype, String)> {
        Ok((Mapped::new(&self.id)?.datatype, types::describe(&self.id)?))
    }
}

pub(super) fn header_of(location: hid_t, name: &CStr) -> Result<Header> {
    let mut info = MaybeUninit::<H5O_info2_t>::zeroed();
    h5!(H5Oget_info_by_name3(location, name.as_ptr(), info.as_mut_ptr(), H5O_INFO_BASIC, DEFAULT))?;
    // SAFETY: zeros are valid for every field. A native token starts with the address, in little-endian.
    let (info, address) =
        unsafe { (info.assume_init(), (&raw const (*info.as_ptr()).token).cast::<[u8; 8]>().read()) };
    let kind = match info.type_ {
        H5O_type_t::H5O_TYPE_GROUP => Kind::Group,
        H5O_type_t::H5O_TYPE_DATASET => Kind::Dataset,
        H5O_type_t::H5O_TYPE_NAMED_DATATYPE => Kind::Datatype,
        _ => return Err(Error::io("the object is of no known kind")),
    };
    Ok(Header { address: Address(u64::from_le_bytes(address)), kind, links: info.rc })
}
