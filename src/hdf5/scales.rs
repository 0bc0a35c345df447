//! Dimension scales, by which netCDF-4 ties variables to their dimensions.
//!
//! A variable's `DIMENSION_LIST` attribute refers to its scales, and each scale's `REFERENCE_LIST` refers
//! back. Deleting one side alone leaves references to freed space.

use std::slice;

use hdf5::globals::H5T_STD_REF_OBJ;
use hdf5_sys::h5a::{H5Aget_space, H5Aget_type, H5Aread, H5Awrite};
use hdf5_sys::h5t::{H5Treclaim, H5Tvlen_create, hvl_t};

use super::call::{DEFAULT, Id};
use super::types::Mapped;
use super::{Address, Object, space};
use crate::error::{Error, Result};
use crate::geometry::element_count;
use crate::model::Class;

const SCALES: &[u8] = b"DIMENSION_LIST";
const USERS: &[u8] = b"REFERENCE_LIST";

fn count_of(attribute: &Id) -> Result<usize> {
    Ok(space::extent(&h5_id!(H5Aget_space(attribute.raw()))?)?.map_or(0, |space| element_count(&space.shape))
        as usize)
}

impl Object {
    /// Whether this is a scale that some variable uses.
    pub fn is_attached_scale(&self) -> Result<bool> {
        self.open_attribute(USERS)?.map_or(Ok(false), |users| Ok(count_of(&users)? > 0))
    }

    /// Whether this is a variable with scales, which then refer to it.
    pub fn has_scales(&self) -> Result<bool> {
        Ok(!self.scales()?.is_empty())
    }

    /// Takes this variable off the lists of its scales.
    pub fn detach_scales(&self) -> Result<()> {
        let variable = self.header()?.address;
        self.scales()?
            .into_iter()
            .try_for_each(|scale| Object::open(&self.file, scale)?.forget_user(variable))
    }

    /// For a copy, which no scale or variable knows of.
    pub fn forget_scales(&self) -> Result<()> {
        let of_scale: [&[u8]; 3] = [USERS, b"CLASS", b"_Netcdf4Dimid"];
        let of_variable: [&[u8]; 2] = [SCALES, b"_Netcdf4Coordinates"];
        let is_scale = self
            .attribute(b"CLASS")?
            .is_some_and(|class| class.elements.bytes.starts_with(b"DIMENSION_SCALE"));
        for name in of_scale.into_iter().filter(|_| is_scale).chain(of_variable) {
            if self.has_attribute(name)? {
                self.remove_attribute(name)?;
            }
        }
        Ok(())
    }

    fn scales(&self) -> Result<Vec<Address>> {
        let Some(list) = self.open_attribute(SCALES)? else { return Ok(Vec::new()) };
        // `cp -a` brings the attribute along as text, which ties nothing.
        let datatype = Mapped::new(&h5_id!(H5Aget_type(list.raw()))?)?.datatype;
        if !matches!(&datatype.class, Class::Sequence(base) if base.class == Class::Reference) {
            return Ok(Vec::new());
        }
        let (memory, space) = (h5_id!(H5Tvlen_create(*H5T_STD_REF_OBJ))?, h5_id!(H5Aget_space(list.raw()))?);
        let mut axes = vec![hvl_t { len: 0, p: std::ptr::null_mut() }; count_of(&list)?];
        h5!(H5Aread(list.raw(), memory.raw(), axes.as_mut_ptr().cast()))?;
        // SAFETY: each axis that has a pointer has that many addresses behind it.
        let of_axis =
            |axis: &hvl_t| unsafe { slice::from_raw_parts(axis.p.cast::<u64>(), axis.len) }.to_vec();
        let scales = axes.iter().filter(|axis| !axis.p.is_null()).flat_map(of_axis).map(Address).collect();
        h5!(H5Treclaim(memory.raw(), space.raw(), DEFAULT, axes.as_mut_ptr().cast()))?;
        Ok(scales)
    }

    fn forget_user(&self, variable: Address) -> Result<()> {
        let Some(list) = self.open_attribute(USERS)? else { return Ok(()) };
        let stored = h5_id!(H5Aget_type(list.raw()))?;
        let Mapped { datatype, memory, .. } = Mapped::new(&stored)?;
        let reference = match &datatype.class {
            Class::Compound(members) if members.len() == 2 && !members[1].datatype.is_variable() => {
                Some(&members[0])
            }
            _ => None,
        };
        let reference = reference
            .filter(|member| {
                member.datatype.class == Class::Reference && member.datatype.size == size_of::<u64>()
            })
            .ok_or_else(|| {
                Error::refused("its dimension scales are attached in a form that h5fs cannot undo")
            })?;
        let mut users = vec![0u8; count_of(&list)? * datatype.size];
        h5!(H5Aread(list.raw(), memory.raw(), users.as_mut_ptr().cast()))?;
        drop(list);
        let others: Vec<&[u8]> = users
            .chunks_exact(datatype.size)
            .filter(|user| reference.of(user) != variable.0.to_le_bytes())
            .collect();
        if others.is_empty() {
            return self.remove_attribute(USERS);
        }
        let (list, others) =
            (self.recreate_attribute(USERS, &stored, &[others.len() as u64])?, others.concat());
        h5!(H5Awrite(list.raw(), memory.raw(), others.as_ptr().cast())).map(drop)
    }
}
