//! Copying an object's attributes and its comment.
//!
//! An attribute with references is created with the others, which keeps their order, but is written only once all
//! objects have their copies.

use std::ffi::CStr;

use hdf5_sys::h5a::{H5Aread, H5Awrite};
use hdf5_sys::h5i::hid_t;

use super::pointers::RawElement;
use super::{H5Copier, api};
use crate::hdf5::call::{DEFAULT, Id, c_string};
use crate::hdf5::{H5Object, space};
use h5fs_base::error::{Error, Result};
use h5fs_base::model::{Dangling, PointerKind, REFERENCE_LIST};

impl H5Copier {
    pub(super) fn copy_attributes(&mut self, object: &H5Object, copy: hid_t) -> Result<()> {
        let comment = object.comment()?;
        if !comment.is_empty() {
            let comment = c_string(&comment)?;
            api::H5Oset_comment(copy, &comment)?;
        }
        let mut waits = false;
        for name in object.attribute_names_in_order()? {
            waits |= self.copy_attribute(object, copy, &name).map_err(|error| about(error, &name))?;
        }
        if waits {
            self.remainder.referring.push(object.header()?.address);
        }
        Ok(())
    }

    /// Returns whether the attribute holds references, and so is left for
    /// [`copy_references`](Self::copy_references) to write.
    fn copy_attribute(&mut self, object: &H5Object, owner: hid_t, name: &CStr) -> Result<bool> {
        let original = api::H5Aopen(object.id.raw(), name, DEFAULT)?;
        let stored = api::H5Aget_type(original.raw())?;
        let element = RawElement::new(&stored)?;
        let datatype = self.shared_type(&stored)?.unwrap_or(element.memory.raw());
        let space = api::H5Aget_space(original.raw())?;
        let list = api::H5Aget_create_plist(original.raw())?;
        let copy = api::H5Acreate2(owner, name, datatype, space.raw(), list.raw(), DEFAULT)?;
        if element.content == PointerKind::References {
            return Ok(true);
        }
        self.copy_value(&element, &original, &copy).map(|()| false)
    }

    /// Writes an object's attributes that hold references.
    pub fn copy_references(&mut self, object: &H5Object) -> Result<()> {
        self.use_format(self.base_format)?;
        let owner = self.open(object.header()?.address)?;
        let mut copy = |name: &CStr| {
            let original = api::H5Aopen(object.id.raw(), name, DEFAULT)?;
            let element = RawElement::new(&api::H5Aget_type(original.raw())?)?;
            if element.content != PointerKind::References {
                return Ok(());
            }
            let copy = api::H5Aopen(owner.raw(), name, DEFAULT)?;
            // A scale goes on listing a dataset that h5py has removed. That reference is made null, so that
            // the dataset is not revived.
            let dangling = if name.to_bytes() == REFERENCE_LIST { Dangling::MakeNull } else { self.dangling };
            self.with_dangling(dangling, |copier| copier.copy_value(&element, &original, &copy))
        };
        object
            .attribute_names_in_order()?
            .iter()
            .try_for_each(|name| copy(name).map_err(|error| about(error, name)))
    }

    fn copy_value(&mut self, element: &RawElement, original: &Id, copy: &Id) -> Result<()> {
        let memory = element.memory.raw();
        self.transfer(
            element,
            space::count(&api::H5Aget_space(original.raw())?)?,
            // SAFETY: there is room for all its elements, of the type that is asked for.
            |values| h5!(unsafe { H5Aread(original.raw(), memory, values) }),
            // SAFETY: these are as many elements as the attribute has, of the type that is given.
            |values| h5!(unsafe { H5Awrite(copy.raw(), memory, values) }),
        )
        .map(drop)
    }
}

fn about(error: Error, name: &CStr) -> Error {
    error.about(format_args!("attribute {}", name.to_string_lossy()))
}
