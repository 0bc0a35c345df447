//! Where a type's elements point elsewhere: to variable-length data, or by a reference to an object.

use std::ffi::{CStr, c_char};

use hdf5::globals::{H5T_STD_REF_DSETREG, H5T_STD_REF_OBJ};
use hdf5_sys::h5r::H5R_ref_t;
use hdf5_sys::h5t::H5T_class_t::{H5T_ARRAY, H5T_COMPOUND, H5T_REFERENCE, H5T_STRING, H5T_VLEN};
use hdf5_sys::h5t::hvl_t;

use super::api;
use crate::hdf5::call::Id;
use crate::hdf5::types::{MAX_DEPTH, size_of};
use h5fs_base::error::{Error, Result};
use h5fs_base::model::PointerKind;

/// What a file stores for variable-length data: its length, and its place in the heap.
const STORED_POINTER: usize = 16;

/// An element as the library gives it when asked for the stored type, so that no number is converted.
pub struct RawElement {
    pub memory: Id,
    pub size: usize,
    /// In the file. A reference of HDF5 1.12 may take a few bytes more.
    pub stored_size: usize,
    pub content: PointerKind,
    inside: Inside,
}

#[derive(Clone, Copy)]
pub enum ReferenceKind {
    Object,
    Region,
    /// Of HDF5 1.12: to an object, a region or an attribute, in any file.
    Current,
}

enum Inside {
    Nothing,
    Reference(ReferenceKind),
    Text,
    Sequence(Box<RawElement>),
    Array(Box<RawElement>),
    /// Those that are not plain, each with its offset.
    Members(Vec<(usize, RawElement)>),
}

impl RawElement {
    pub fn new(stored: &Id) -> Result<Self> {
        Self::at_depth(api::H5Tcopy(stored.raw())?, 0)
    }

    fn at_depth(memory: Id, depth: usize) -> Result<Self> {
        if depth > MAX_DEPTH {
            return Err(Error::io(format!("its type is nested more than {MAX_DEPTH} deep")));
        }
        let id = memory.raw();
        let size = size_of(&memory);
        let base = || Self::at_depth(api::H5Tget_super(id)?, depth + 1).map(Box::new);
        let is = |other| api::H5Tequal(id, other) == Ok(1);
        let (inside, content, stored_size) = match api::H5Tget_class(id) {
            H5T_STRING if api::H5Tis_variable_str(id)? > 0 => {
                (Inside::Text, PointerKind::VariableLength, STORED_POINTER)
            }
            H5T_VLEN => {
                let base = base()?;
                let content = base.content.max(PointerKind::VariableLength);
                (Inside::Sequence(base), content, STORED_POINTER)
            }
            H5T_ARRAY => {
                let base = base()?;
                let (content, stored_size) = (base.content, size / base.size.max(1) * base.stored_size);
                (Inside::Array(base), content, stored_size)
            }
            H5T_COMPOUND => {
                let mut members = Vec::new();
                let mut stored_size = size;
                for n in 0..api::H5Tget_nmembers(id)? as u32 {
                    let member = Self::at_depth(api::H5Tget_member_type(id, n)?, depth + 1)?;
                    let offset = api::H5Tget_member_offset(id, n);
                    if offset.saturating_add(member.size) > size {
                        return Err(Error::io("a member of its type lies outside the record"));
                    }
                    stored_size = (stored_size + member.stored_size).saturating_sub(member.size);
                    members.extend((member.content != PointerKind::Plain).then_some((offset, member)));
                }
                let content = members.iter().map(|(_, member)| member.content).max();
                (Inside::Members(members), content.unwrap_or(PointerKind::Plain), stored_size)
            }
            H5T_REFERENCE => {
                let (kind, stored_size) = match size {
                    _ if is(*H5T_STD_REF_OBJ) => (ReferenceKind::Object, size),
                    _ if is(*H5T_STD_REF_DSETREG) => (ReferenceKind::Region, size),
                    _ if size == std::mem::size_of::<H5R_ref_t>() => (ReferenceKind::Current, STORED_POINTER),
                    _ => return Err(Error::refused("it has references of no known kind")),
                };
                (Inside::Reference(kind), PointerKind::References, stored_size)
            }
            _ => (Inside::Nothing, PointerKind::Plain, size),
        };
        Ok(Self { memory, size, stored_size, content, inside })
    }

    /// Gives `visit` each reference among `count` elements. Returns the bytes of their variable-length data.
    ///
    /// # Safety
    /// `start` points to `count` elements as the library filled them in.
    pub unsafe fn walk(
        &self,
        start: *mut u8,
        count: usize,
        visit: &mut dyn FnMut(ReferenceKind, *mut u8) -> Result<()>,
    ) -> Result<usize> {
        let mut bytes = 0;
        if self.content == PointerKind::Plain {
            return Ok(bytes);
        }
        for n in 0..count {
            // SAFETY: each pointer is to an element or a part of one, or was put there by the library.
            bytes += unsafe {
                let at = start.add(n * self.size);
                match &self.inside {
                    Inside::Nothing => 0,
                    Inside::Reference(kind) => visit(*kind, at).map(|()| 0)?,
                    Inside::Text => match at.cast::<*const c_char>().read_unaligned() {
                        text if text.is_null() => 0,
                        text => CStr::from_ptr(text).count_bytes(),
                    },
                    Inside::Sequence(base) => {
                        let hvl_t { len, p } = at.cast::<hvl_t>().read_unaligned();
                        len * base.size + base.walk(p.cast(), len, visit)?
                    }
                    Inside::Array(base) => base.walk(at, self.size / base.size.max(1), visit)?,
                    Inside::Members(members) => members
                        .iter()
                        .map(|(offset, member)| member.walk(at.add(*offset), 1, visit))
                        .sum::<Result<_>>()?,
                }
            };
        }
        Ok(bytes)
    }
}
