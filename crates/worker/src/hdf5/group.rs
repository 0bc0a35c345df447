//! A group's links: listing, reading and changing them. No call here follows a soft or external link.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr::null_mut;

use hdf5::globals::{H5P_GROUP_CREATE, H5P_LINK_CREATE};
use hdf5_sys::h5::{H5_index_t, H5_iter_order_t, herr_t};
use hdf5_sys::h5g::H5G_info_t;
use hdf5_sys::h5i::hid_t;
use hdf5_sys::h5l::*;
use hdf5_sys::h5t::H5T_cset_t;

use super::call::{DEFAULT, Id, bytes_of, c_string, report, until_nul};
use super::object::header_of;
use super::{H5Object, api, heartbeat, types};
use h5fs_base::error::{Error, Result};
use h5fs_base::model::{Address, EncodedType, Header, LinkTarget};

/// `H5L_info2_t`. The bindings make its kind an enum, which cannot hold a user-defined one.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub(super) struct LinkInfo {
    pub kind: c_int,
    creation_order_valid: u8,
    pub creation_order: i64,
    pub character_set: c_int,
    /// A hard link's token, or the size of another's value.
    pub value: [u64; 2],
}

const HARD: c_int = 0;
pub(super) const SOFT: c_int = 1;
pub(super) const EXTERNAL: c_int = 64;

impl H5Object {
    /// Gives `visit` each link's name and target, in the order in which they are stored, which is the quickest.
    pub fn visit_links(&self, visit: &mut dyn FnMut(&[u8], LinkTarget)) -> Result<()> {
        type Each<'a> = &'a mut dyn FnMut(&[u8], LinkInfo) -> herr_t;
        unsafe extern "C" fn pass_on(
            _: hid_t,
            name: *const c_char,
            info: *const H5L_info2_t,
            each: *mut c_void,
        ) -> herr_t {
            // SAFETY: the library passes a name and its information, and `each` is the closure below.
            unsafe { (*each.cast::<Each>())(bytes_of(name), info.cast::<LinkInfo>().read()) }
        }
        // A damaged index may go round in a circle. No link takes less than a byte of the file.
        let mut room = self.file.vfd().map_or(u64::MAX, |vfd| vfd.source().present_len().max(1 << 20) * 2);
        let mut each: Each = &mut |name, info| {
            room -= 1;
            heartbeat::step();
            let target = if room == 0 {
                Err(Error::io("its links go round in a circle"))
            } else {
                self.target(name, info)
            };
            target.map(|target| visit(name, target)).map_err(report).map_or(-1, |()| 0)
        };
        self.make_room_for_links();
        let by_name = H5_index_t::H5_INDEX_NAME;
        let stored_order = H5_iter_order_t::H5_ITER_NATIVE;
        // SAFETY: `pass_on` takes the last argument for the closure that it is.
        h5!(unsafe {
            H5Literate2(
                self.id.raw(),
                by_name,
                stored_order,
                null_mut(),
                Some(pass_on),
                (&raw mut each).cast(),
            )
        })
        .map(drop)
    }

    /// `name` is one name, not a path.
    pub fn link(&self, name: &[u8]) -> Result<Option<LinkTarget>> {
        let c_name = c_string(name)?;
        if api::H5Lexists(self.id.raw(), &c_name, DEFAULT)? == 0 {
            return Ok(None);
        }
        self.target(name, self.link_info(&c_name)?).map(Some)
    }

    pub(super) fn link_info(&self, name: &CStr) -> Result<LinkInfo> {
        let mut info = LinkInfo::default();
        // SAFETY: `LinkInfo` has the layout of `H5L_info2_t`.
        h5!(unsafe { H5Lget_info2(self.id.raw(), name.as_ptr(), (&raw mut info).cast(), DEFAULT) })?;
        Ok(info)
    }

    /// What a link other than a hard one stores.
    pub(super) fn link_value(&self, name: &CStr, info: &LinkInfo) -> Result<Vec<u8>> {
        let mut value = vec![0u8; info.value[0] as usize];
        // SAFETY: the length is that of the buffer.
        h5!(unsafe {
            H5Lget_val(self.id.raw(), name.as_ptr(), value.as_mut_ptr().cast(), value.len(), DEFAULT)
        })?;
        Ok(value)
    }

    fn target(&self, name: &[u8], info: LinkInfo) -> Result<LinkTarget> {
        let value = || self.link_value(&c_string(name)?, &info);
        Ok(match info.kind {
            HARD => LinkTarget::Hard(Address(u64::from_le(info.value[0]))),
            SOFT => LinkTarget::Soft(until_nul(&value()?).to_vec()),
            EXTERNAL => {
                // A byte of version and flags, and two C strings.
                let value = value()?;
                let mut strings =
                    value.get(1..).unwrap_or_default().split(|&byte| byte == 0).map(<[u8]>::to_vec);
                LinkTarget::External {
                    file: strings.next().unwrap_or_default(),
                    path: strings.next().unwrap_or_default(),
                }
            }
            kind => LinkTarget::UserDefined(kind),
        })
    }

    /// The object of a hard link, without opening it.
    pub fn child(&self, name: &[u8]) -> Result<Header> {
        header_of(self.id.raw(), &c_string(name)?)
    }

    pub fn link_count(&self) -> Result<u64> {
        let mut info = H5G_info_t::default();
        api::H5Gget_info(self.id.raw(), &mut info)?;
        Ok(info.nlinks)
    }

    /// How this group tracks the order in which links were made. netCDF needs new objects to do the same.
    pub(super) fn creation_order(&self) -> Result<c_uint> {
        let (properties, mut flags) = (api::H5Gget_create_plist(self.id.raw())?, 0);
        api::H5Pget_link_creation_order(properties.raw(), &mut flags)?;
        Ok(flags)
    }

    pub fn create_group(&self, name: &[u8]) -> Result<()> {
        let (order, properties) = (self.creation_order()?, api::H5Pcreate(*H5P_GROUP_CREATE)?);
        api::H5Pset_link_creation_order(properties.raw(), order)?;
        api::H5Pset_attr_creation_order(properties.raw(), order)?;
        self.add_link(name, |name, link| {
            api::H5Gcreate2(self.id.raw(), name, link.raw(), properties.raw(), DEFAULT).map(|_| 0)
        })
    }

    pub fn create_named_type(&self, name: &[u8], encoded: &EncodedType) -> Result<()> {
        let datatype = types::decode(encoded)?;
        self.add_link(name, |name, link| {
            api::H5Tcommit2(self.id.raw(), name, datatype.raw(), link.raw(), DEFAULT, DEFAULT)
        })
    }

    pub fn link_hard(&self, name: &[u8], target: &H5Object) -> Result<()> {
        self.add_link(name, |name, link| {
            api::H5Olink(target.id.raw(), self.id.raw(), name, link.raw(), DEFAULT)
        })
    }

    pub fn link_soft(&self, name: &[u8], target: &[u8]) -> Result<()> {
        let target = c_string(target)?;
        self.add_link(name, |name, link| {
            api::H5Lcreate_soft(&target, self.id.raw(), name, link.raw(), DEFAULT)
        })
    }

    /// Links a copy of `original`, with its attributes.
    pub fn link_copy(&self, name: &[u8], original: &H5Object) -> Result<()> {
        self.add_link(name, |name, link| {
            api::H5Ocopy(original.id.raw(), c".", self.id.raw(), name, DEFAULT, link.raw())
        })
    }

    /// Copies the link and removes the old one, as `H5Lmove` crashes on a group that was opened by address.
    pub fn move_link(&self, name: &[u8], to: &H5Object, new_name: &[u8]) -> Result<()> {
        let old_name = c_string(name)?;
        to.add_link(new_name, |new_name, link| {
            api::H5Lcopy(self.id.raw(), &old_name, to.id.raw(), new_name, link.raw(), DEFAULT)
        })?;
        self.unlink(name)
    }

    pub fn unlink(&self, name: &[u8]) -> Result<()> {
        let name = c_string(name)?;
        self.file.forget_paths();
        api::H5Ldelete(self.id.raw(), &name, DEFAULT).map(drop)
    }

    fn add_link(&self, name: &[u8], add: impl FnOnce(&CStr, &Id) -> Result<herr_t>) -> Result<()> {
        let properties = api::H5Pcreate(*H5P_LINK_CREATE)?;
        // Marks the name as UTF-8, as h5py does. That moves a group to the format of HDF5 1.8, so ASCII names
        // go unmarked.
        if !name.is_ascii() && str::from_utf8(name).is_ok() {
            api::H5Pset_char_encoding(properties.raw(), H5T_cset_t::H5T_CSET_UTF8)?;
        }
        self.file.forget_paths();
        add(&c_string(name)?, &properties).map(drop)
    }
}
