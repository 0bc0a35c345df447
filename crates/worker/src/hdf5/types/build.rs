//! From the model's datatype to one to store, by h5py's conventions.

use hdf5::globals::H5T_C_S1;
use hdf5_sys::h5t::H5T_class_t::{H5T_COMPOUND, H5T_OPAQUE};
use hdf5_sys::h5t::*;

use super::numbers::{standard_float, standard_integer};
use crate::hdf5::api;
use crate::hdf5::call::{Id, c_string};
use h5fs_base::error::{Error, Result};
use h5fs_base::model::{Class, Datatype, Endian, Padding};

pub fn build(datatype: &Datatype) -> Result<Id> {
    let size = datatype.size;
    match &datatype.class {
        Class::Integer { signed, stored } => standard_integer(size, *signed, *stored),
        Class::Float { stored } => standard_float(size, *stored),
        Class::Complex { stored } => {
            let half = || standard_float(size / 2, *stored);
            compound(size, [Ok((&b"r"[..], 0, half()?)), Ok((b"i", size / 2, half()?))])
        }
        Class::Bool => boolean(),
        Class::Enum { signed, stored, names } => enumeration(size, *signed, *stored, names),
        Class::Text { stored } => string(size, *stored, H5T_cset_t::H5T_CSET_ASCII),
        Class::VarText => string(H5T_VARIABLE, Padding::Terminated, H5T_cset_t::H5T_CSET_UTF8),
        Class::Opaque { numpy } => {
            let id = api::H5Tcreate(H5T_OPAQUE, size)?;
            if let Some(descr) = numpy {
                let tag = c_string(format!("NUMPY:{descr}").as_bytes())?;
                api::H5Tset_tag(id.raw(), &tag)?;
            }
            Ok(id)
        }
        Class::Compound(members) => compound(
            size,
            members.iter().map(|member| Ok((&member.name[..], member.offset, build(&member.datatype)?))),
        ),
        Class::Array { shape, base } => {
            let base = build(base)?;
            // SAFETY: the rank is the length of `shape`.
            h5_id!(unsafe { H5Tarray_create2(base.raw(), shape.len() as u32, shape.as_ptr()) })
        }
        Class::Sequence(base) => {
            let base = build(base)?;
            api::H5Tvlen_create(base.raw())
        }
        Class::Decoded(_) => Err(Error::refused("decoded values cannot be written")),
        Class::Reference => Err(Error::refused("references cannot be written")),
    }
}

pub fn boolean() -> Result<Id> {
    enumeration(1, true, Endian::Little, &[(b"FALSE".to_vec(), 0), (b"TRUE".to_vec(), 1)])
}

fn enumeration(size: usize, signed: bool, stored: Endian, names: &[(Vec<u8>, i128)]) -> Result<Id> {
    let base = standard_integer(size, signed, stored)?;
    let id = api::H5Tenum_create(base.raw())?;
    for (name, value) in names {
        let (name, mut value) = (c_string(name)?, value.to_le_bytes());
        if stored == Endian::Big {
            value[..size].reverse();
        }
        // SAFETY: the name is a C string, and `value` is longer than any base type.
        h5!(unsafe { H5Tenum_insert(id.raw(), name.as_ptr(), value.as_ptr().cast()) })?;
    }
    Ok(id)
}

fn string(size: usize, padding: Padding, characters: H5T_cset_t) -> Result<Id> {
    let id = api::H5Tcopy(*H5T_C_S1)?;
    let padding = match padding {
        Padding::Terminated => H5T_str_t::H5T_STR_NULLTERM,
        Padding::Nuls => H5T_str_t::H5T_STR_NULLPAD,
        Padding::Spaces => H5T_str_t::H5T_STR_SPACEPAD,
    };
    api::H5Tset_size(id.raw(), size)?;
    api::H5Tset_strpad(id.raw(), padding)?;
    api::H5Tset_cset(id.raw(), characters)?;
    Ok(id)
}

fn compound<'a>(size: usize, members: impl IntoIterator<Item = Result<(&'a [u8], usize, Id)>>) -> Result<Id> {
    let id = api::H5Tcreate(H5T_COMPOUND, size)?;
    for member in members {
        let (name, offset, member) = member?;
        let name = c_string(name)?;
        api::H5Tinsert(id.raw(), &name, offset, member.raw())?;
    }
    Ok(id)
}
