//! The two attributes of references by which datasets are tied to dimension scales, as addresses.
//!
//! A variable's `DIMENSION_LIST` refers to its scales, and each scale's `REFERENCE_LIST` refers back.

use std::slice;

use hdf5::globals::{H5T_NATIVE_UINT32, H5T_STD_REF_OBJ};
use hdf5_sys::h5a::{H5Aread, H5Awrite};
use hdf5_sys::h5t::{H5T_class_t, H5Treclaim, hvl_t};

use super::call::{DEFAULT, Id, c_string};
use super::{H5Object, api, heap_guard};
use h5fs_base::error::{Error, Result};
use h5fs_base::model::{Address, Class, DIMENSION_LIST, REFERENCE_LIST};

/// A row of `REFERENCE_LIST` is two words: an address, and a 32-bit axis with padding after it.
fn user_type(dataset: &[u8], axis: &[u8]) -> Result<Id> {
    let row = api::H5Tcreate(H5T_class_t::H5T_COMPOUND, size_of::<[u64; 2]>())?;
    for (name, offset, member) in [(dataset, 0, *H5T_STD_REF_OBJ), (axis, 8, *H5T_NATIVE_UINT32)] {
        let name = c_string(name)?;
        api::H5Tinsert(row.raw(), &name, offset, member)?;
    }
    Ok(row)
}

impl H5Object {
    /// The scales of each axis. Empty if the attribute is absent, or is no list of references.
    pub fn scales(&self) -> Result<Vec<Vec<Address>>> {
        let Some(list) = self.open_attribute(DIMENSION_LIST)? else { return Ok(Vec::new()) };
        if !matches!(&list.mapped.datatype.class, Class::Sequence(base) if base.class == Class::Reference) {
            return Ok(Vec::new());
        }
        let memory = api::H5Tvlen_create(*H5T_STD_REF_OBJ)?;
        let space = api::H5Aget_space(list.id.raw())?;
        let mut axes = vec![hvl_t { len: 0, p: std::ptr::null_mut() }; list.count() as usize];
        heap_guard::guarded(|| {
            // SAFETY: there is room for all its elements, of the type that is asked for.
            h5!(unsafe { H5Aread(list.id.raw(), memory.raw(), axes.as_mut_ptr().cast()) })
        })?;
        let of_axis = |axis: &hvl_t| {
            if axis.p.is_null() {
                return Vec::new();
            }
            // SAFETY: an axis that has a pointer has that many addresses behind it.
            let addresses = unsafe { slice::from_raw_parts(axis.p.cast::<u64>(), axis.len) };
            addresses.iter().copied().map(Address).collect()
        };
        let scales = axes.iter().map(of_axis).collect();
        // SAFETY: the buffer holds these elements as the library filled them in, and is not used again.
        h5!(unsafe { H5Treclaim(memory.raw(), space.raw(), DEFAULT, axes.as_mut_ptr().cast()) })?;
        Ok(scales)
    }

    /// With no scale on any axis, the attribute is removed.
    pub fn set_scales(&self, scales: &[Vec<Address>]) -> Result<()> {
        if scales.iter().all(Vec::is_empty) {
            return self.remove_if_present(DIMENSION_LIST);
        }
        let mut addresses: Vec<Vec<u64>> =
            scales.iter().map(|axis| axis.iter().map(|scale| scale.0).collect()).collect();
        let axes: Vec<hvl_t> =
            addresses.iter_mut().map(|axis| hvl_t { len: axis.len(), p: axis.as_mut_ptr().cast() }).collect();
        let stored = api::H5Tvlen_create(*H5T_STD_REF_OBJ)?;
        let list = self.recreate_attribute(DIMENSION_LIST, &stored, Some(&[axes.len() as u64]))?;
        // SAFETY: the buffer holds as many elements as the attribute, of the type that is given.
        h5!(unsafe { H5Awrite(list.raw(), stored.raw(), axes.as_ptr().cast()) }).map(drop)
    }

    /// Each dataset that this scale lists as attached, with the axis.
    pub fn scale_users(&self) -> Result<Vec<(Address, u32)>> {
        let Some(list) = self.open_attribute(REFERENCE_LIST)? else { return Ok(Vec::new()) };
        let Class::Compound(members) = &list.mapped.datatype.class else {
            return Ok(Vec::new());
        };
        let memory = match &members[..] {
            [dataset, axis] if dataset.datatype.class == Class::Reference && dataset.datatype.size == 8 => {
                user_type(&dataset.name, &axis.name)?
            }
            _ => {
                return Err(Error::refused(
                    "its dimension scales are attached in a form that h5fs cannot edit",
                ));
            }
        };
        let mut rows = vec![[0u64; 2]; list.count() as usize];
        // SAFETY: there is room for all its elements, of the type that is asked for.
        h5!(unsafe { H5Aread(list.id.raw(), memory.raw(), rows.as_mut_ptr().cast()) })?;
        Ok(rows.into_iter().map(|[dataset, axis]| (Address(dataset), axis as u32)).collect())
    }

    /// With no user, the attribute is removed.
    pub fn set_scale_users(&self, users: &[(Address, u32)]) -> Result<()> {
        if users.is_empty() {
            return self.remove_if_present(REFERENCE_LIST);
        }
        let rows: Vec<[u64; 2]> = users.iter().map(|&(dataset, axis)| [dataset.0, axis.into()]).collect();
        let stored = user_type(b"dataset", b"dimension")?;
        let list = self.recreate_attribute(REFERENCE_LIST, &stored, Some(&[rows.len() as u64]))?;
        // SAFETY: the buffer holds as many elements as the attribute, of the type that is given.
        h5!(unsafe { H5Awrite(list.raw(), stored.raw(), rows.as_ptr().cast()) }).map(drop)
    }

    fn remove_if_present(&self, name: &[u8]) -> Result<()> {
        if self.has_attribute(name)? { self.remove_attribute(name) } else { Ok(()) }
    }
}
