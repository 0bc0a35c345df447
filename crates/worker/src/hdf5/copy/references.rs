//! Translating references, so that they point to the copies of their targets.

use std::ffi::c_void;

use hdf5_sys::h5::herr_t;
use hdf5_sys::h5f::{H5F_libver_t, H5Fget_name};
use hdf5_sys::h5i::hid_t;
use hdf5_sys::h5r::*;

use super::output::CopyOutput;
use super::pointers::ReferenceKind;
use super::{H5Copier, create};
use crate::hdf5::H5Object;
use crate::hdf5::call::{DEFAULT, c_string, sized_string};
use crate::hdf5::file::access_list;
use crate::hdf5::object::header_of;
use crate::hdf5::types::references::{OBJECT, REGION, target_of_region};
use h5fs_base::error::Result;
use h5fs_base::model::{Address, Dangling};
use h5fs_base::platform;

const CURRENT: usize = size_of::<H5R_ref_t>();

unsafe extern "C" {
    /// Says which open file a reference belongs to. It is internal to the library.
    fn H5R__set_loc_id(
        reference: *mut H5R_ref_t,
        file: hid_t,
        adds_use: bool,
        by_application: bool,
    ) -> herr_t;
}

impl H5Copier {
    /// # Safety
    /// `at` points to a reference of this kind, as the library filled it in.
    pub(super) unsafe fn translate(&mut self, kind: ReferenceKind, at: *mut u8) -> Result<()> {
        let len = match kind {
            ReferenceKind::Object => OBJECT,
            ReferenceKind::Region => REGION,
            ReferenceKind::Current => CURRENT,
        };
        // SAFETY: as the caller promises.
        let reference = unsafe { std::slice::from_raw_parts_mut(at, len) };
        // Every kind starts with an address. Writers leave zeros or HDF5's undefined address for null.
        let start = reference.first_chunk().map_or(0, |&start| u64::from_le_bytes(start));
        if start == 0 || start == u64::MAX {
            return Ok(());
        }
        match kind {
            ReferenceKind::Object => {
                let copy = self.target(Address(start)).map_or(0, |copy| copy.0);
                reference.copy_from_slice(&copy.to_le_bytes());
                Ok(())
            }
            ReferenceKind::Region => self.translate_region(reference),
            // SAFETY: as the caller promises. The library gets an aligned copy, which then takes its place.
            ReferenceKind::Current => unsafe {
                let mut aligned = at.cast::<H5R_ref_t>().read_unaligned();
                let outcome = self.translate_current(&raw mut aligned, Address(start));
                at.cast::<H5R_ref_t>().write_unaligned(aligned);
                outcome
            },
        }
    }

    /// Runs `work` under another rule for references to objects without a copy.
    pub(super) fn with_dangling<T>(&mut self, dangling: Dangling, work: impl FnOnce(&mut Self) -> T) -> T {
        let before = std::mem::replace(&mut self.dangling, dangling);
        let result = work(self);
        self.dangling = before;
        result
    }

    /// The address of a target's copy. If there is none, the remainder notes either that the reference is
    /// made null, or that the target must be copied and this call repeated.
    fn target(&mut self, address: Address) -> Option<Address> {
        if let Some(&copy) = self.addresses.get(&address) {
            return Some(copy);
        }
        // A target without a link may be wanted, as in Julia's JLD2, or removed, with its header left behind.
        // The two look the same.
        let open = || H5Object::open(&self.original, address).and_then(|target| target.header()).ok();
        match (self.dangling == Dangling::CopyTarget).then(open).flatten() {
            Some(header) => self.remainder.unmet.push(header),
            None => self.remainder.nulled += 1,
        }
        None
    }

    fn translate_region(&mut self, reference: &mut [u8]) -> Result<()> {
        let file = self.original.id.raw();
        let kind = H5R_type_t::H5R_DATASET_REGION1;
        let pointer = reference.as_mut_ptr().cast::<c_void>();
        // SAFETY: the reference has the size that its kind needs.
        let target = match h5_id!(unsafe { H5Rdereference2(file, DEFAULT, kind, pointer) }) {
            Ok(dataset) => header_of(dataset.raw(), c".")?.address,
            Err(error) => target_of_region(&self.original, reference).ok_or(error)?,
        };
        if self.target(target).is_none() {
            reference.fill(0);
            return Ok(());
        }
        let copy = self.open(target)?;
        let pointer = reference.as_mut_ptr().cast::<c_void>();
        // SAFETY: as above.
        unsafe {
            let region = h5_id!(H5Rget_region(file, kind, pointer))?;
            h5!(H5Rcreate(pointer, copy.raw(), c".".as_ptr(), kind, region.raw())).map(drop)
        }
    }

    /// # Safety
    /// `reference` is aligned, and as the library filled it in.
    unsafe fn translate_current(&mut self, reference: *mut H5R_ref_t, target: Address) -> Result<()> {
        // SAFETY: the reference is valid until it is destroyed, and is then replaced. `sized_string` gives
        // room for `size` bytes, and zeros are a null reference.
        unsafe {
            let file = sized_string(|name, size| H5Rget_file_name(reference, name, size))?;
            if file != sized_string(|name, size| H5Fget_name(self.original.id.raw(), name, size))? {
                let namesake = self.namesake(file)?;
                return h5!(H5R__set_loc_id(reference, namesake, true, true)).map(drop);
            }
            let mut new: H5R_ref_t = std::mem::zeroed();
            if self.target(target).is_some() {
                let copy = self.open(target)?;
                let itself = c".".as_ptr();
                match h5_value!(H5Rget_type(reference)) {
                    H5R_type_t::H5R_DATASET_REGION2 => {
                        let access = access_list(&self.original.vfds)?;
                        let region = h5_id!(H5Ropen_region(reference, access.raw(), DEFAULT))?;
                        h5!(H5Rcreate_region(copy.raw(), itself, region.raw(), DEFAULT, &raw mut new))
                    }
                    H5R_type_t::H5R_ATTR => {
                        let name =
                            c_string(&sized_string(|name, size| H5Rget_attr_name(reference, name, size))?)?;
                        h5!(H5Rcreate_attr(copy.raw(), itself, name.as_ptr(), DEFAULT, &raw mut new))
                    }
                    _ => h5!(H5Rcreate_object(copy.raw(), itself, DEFAULT, &raw mut new)),
                }?;
            }
            let destroyed = h5!(H5Rdestroy(reference));
            reference.write(new);
            destroyed.map(drop)
        }
    }

    /// An empty file in memory with the name of the file that a reference leads to. The library writes such a
    /// reference only while a file of that name is open, and the real one may be absent.
    fn namesake(&mut self, name: Vec<u8>) -> Result<hid_t> {
        if let Some(file) = self.namesakes.get(&name) {
            return Ok(file.raw());
        }
        let output = CopyOutput::new(platform::files::in_memory("namesake")?)?;
        let file = create(&c_string(&name)?, &output, DEFAULT, H5F_libver_t::H5F_LIBVER_EARLIEST)?;
        Ok(self.namesakes.entry(name).or_insert(file).raw())
    }
}
