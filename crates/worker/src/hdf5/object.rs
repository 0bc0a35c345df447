//! Any object of a file, opened by its address, which no rename changes.

use std::cell::Cell;
use std::ffi::{CStr, c_uint};
use std::mem::MaybeUninit;
use std::sync::Arc;

use hdf5_sys::h5i::hid_t;
use hdf5_sys::h5o::*;
use hdf5_sys::h5r::{H5R_type_t, H5Rdereference2};

use super::call::{DEFAULT, Id, c_string, sized_string};
use super::types::{self, MappedType};
use super::{H5File, api, heap_guard};
use h5fs_base::error::{Error, Result};
use h5fs_base::model::{Address, Datatype, EncodedType, Header, Kind};

/// The header message that holds a comment.
const COMMENT: u64 = 1 << 0x0d;

pub struct H5Object {
    pub(super) id: Id,
    pub(super) file: Arc<H5File>,
    /// How often its links have been searched.
    searches: Cell<u64>,
}

/// `H5O_native_info_t`, whose fields the bindings keep private.
#[repr(C)]
#[derive(Default)]
pub(super) struct NativeInfo {
    pub header: H5O_hdr_info_t,
    /// The bytes of the index and of the heap of a group's links.
    pub link_storage: [u64; 2],
    attribute_storage: [u64; 2],
}

impl H5Object {
    pub fn open(file: &Arc<H5File>, address: Address) -> Result<Self> {
        Self::open_with(file, address, DEFAULT)
    }

    pub(super) fn open_with(file: &Arc<H5File>, address: Address, access: hid_t) -> Result<Self> {
        // A virtual dataset's mappings are in the global heap.
        heap_guard::guarded(|| open_at(&file.id, address, access)).map(|id| Self::new(id, file))
    }

    pub(super) fn new(id: Id, file: &Arc<H5File>) -> Self {
        Self { id, file: file.clone(), searches: Cell::new(0) }
    }

    pub(super) fn native_info(&self, fields: c_uint) -> Result<NativeInfo> {
        let mut info = NativeInfo::default();
        // SAFETY: `NativeInfo` has the layout of `H5O_native_info_t`.
        h5!(unsafe { H5Oget_native_info(self.id.raw(), (&raw mut info).cast(), fields) }).map(|_| info)
    }

    /// Widens the metadata cache to hold this group's names. Call it before searching the group: names are
    /// read in no order, so unless they all fit, each costs a read and a checksum of up to 64 KiB.
    pub fn make_room_for_links(&self) {
        /// The size is measured again after this many searches, as a group may grow and the cache shrinks
        /// when entries go unused.
        const MEASURED_EVERY: u64 = 4096;
        if self.searches.replace(self.searches.get() + 1).is_multiple_of(MEASURED_EVERY)
            && let Ok(info) = self.native_info(H5O_NATIVE_INFO_META_SIZE)
        {
            let _ = self.file.widen_cache(info.link_storage[1]);
        }
    }

    /// As [`make_room_for_links`](Self::make_room_for_links). For a dataset, this walks the index of its chunks.
    pub(super) fn make_room_for_attributes(&self) {
        if let Ok(info) = self.native_info(H5O_NATIVE_INFO_META_SIZE) {
            let _ =
                self.file.widen_cache(info.attribute_storage[0].saturating_add(info.attribute_storage[1]));
        }
    }

    pub fn header(&self) -> Result<Header> {
        header_of(self.id.raw(), c".")
    }

    pub fn attribute_count(&self) -> Result<u64> {
        Ok(info_of(self.id.raw(), c".", H5O_INFO_NUM_ATTRS)?.num_attrs)
    }

    pub fn comment(&self) -> Result<Vec<u8>> {
        // SAFETY: `sized_string` gives room for `size` bytes.
        sized_string(|text, size| unsafe { H5Oget_comment(self.id.raw(), text, size) })
    }

    pub fn set_comment(&self, comment: &[u8]) -> Result<()> {
        let comment = c_string(comment)?;
        api::H5Oset_comment(self.id.raw(), &comment).map(drop)
    }

    /// The type of a dataset, or of a named datatype.
    pub fn encoded_type(&self) -> Result<EncodedType> {
        match self.header()?.kind {
            Kind::Dataset => types::encode(&api::H5Dget_type(self.id.raw())?),
            _ => types::encode(&self.id),
        }
    }

    /// A named datatype's type, and its description.
    pub fn named_type(&self) -> Result<(Datatype, String)> {
        Ok((MappedType::new(&self.id)?.datatype, types::describe(&self.id)?))
    }
}

/// Dereferencing, unlike opening by token, takes a dataset access property list.
pub(super) fn open_at(file: &Id, address: Address, access: hid_t) -> Result<Id> {
    let reference = address.0.to_le_bytes();
    // SAFETY: the reference has the size that its kind needs.
    h5_id!(unsafe { H5Rdereference2(file.raw(), access, H5R_type_t::H5R_OBJECT1, reference.as_ptr().cast()) })
}

pub(super) fn info_of(location: hid_t, name: &CStr, fields: c_uint) -> Result<H5O_info2_t> {
    let mut info = MaybeUninit::<H5O_info2_t>::zeroed();
    // SAFETY: the name is a C string, and `info` has room for the result.
    h5!(unsafe { H5Oget_info_by_name3(location, name.as_ptr(), info.as_mut_ptr(), fields, DEFAULT) })?;
    // SAFETY: zeros are valid for every field.
    Ok(unsafe { info.assume_init() })
}

pub(super) fn header_of(location: hid_t, name: &CStr) -> Result<Header> {
    let info = info_of(location, name, H5O_INFO_BASIC)?;
    // SAFETY: a token has 16 bytes. A native one starts with the address, in little-endian.
    let address = unsafe { (&raw const info.token).cast::<[u8; 8]>().read() };
    let messages = kinds_of_message(location, name)?;
    let kind = match info.type_ {
        H5O_type_t::H5O_TYPE_GROUP => Kind::Group,
        H5O_type_t::H5O_TYPE_DATASET => Kind::Dataset,
        H5O_type_t::H5O_TYPE_NAMED_DATATYPE => check_named_type(messages).map(|()| Kind::Datatype)?,
        _ => return Err(Error::io("the object is of no known kind")),
    };
    Ok(Header {
        address: Address(u64::from_le_bytes(address)),
        kind,
        links: info.rc,
        has_comment: messages & COMMENT != 0,
    })
}

/// Fails if a supposed named datatype is really a damaged dataset. The library takes any header with a
/// datatype and no dataspace for a named datatype.
fn check_named_type(messages: u64) -> Result<()> {
    /// The messages for a dataspace, the two kinds of fill value, external files, a layout and filters.
    const OF_A_DATASET: u64 = 1 << 1 | 1 << 4 | 1 << 5 | 1 << 7 | 1 << 8 | 1 << 11;
    match messages & OF_A_DATASET {
        0 => Ok(()),
        _ => Err(Error::io("it is a dataset whose header is damaged: it has no dataspace")),
    }
}

/// A bit for each kind of message in an object's header.
fn kinds_of_message(location: hid_t, name: &CStr) -> Result<u64> {
    let mut info = NativeInfo::default();
    let out = (&raw mut info).cast();
    // SAFETY: the name is a C string, and `NativeInfo` has the layout of `H5O_native_info_t`.
    h5!(unsafe { H5Oget_native_info_by_name(location, name.as_ptr(), out, H5O_NATIVE_INFO_HDR, DEFAULT) })?;
    Ok(info.header.mesg.present)
}
