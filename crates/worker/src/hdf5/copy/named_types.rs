//! Named datatypes, each of which gets one copy that all its users share.

use hdf5_sys::h5i::hid_t;

use super::{H5Copier, api, properties};
use crate::hdf5::H5Object;
use crate::hdf5::call::{DEFAULT, Id};
use crate::hdf5::object::header_of;
use h5fs_base::error::Result;
use h5fs_base::model::Address;

impl H5Copier {
    /// The copy of a named datatype, which is made when it is first asked for.
    pub(super) fn named_type(&mut self, address: Address) -> Result<hid_t> {
        if let Some(copy) = self.types.get(&address) {
            return Ok(copy.raw());
        }
        let object = H5Object::open(&self.original, address)?;
        let copy = api::H5Tcopy(object.id.raw())?;
        let list = api::H5Tget_create_plist(object.id.raw())?;
        properties::copy_time_tracking(&object, &list)?;
        let format = self.format;
        self.use_format(properties::format_of(&object, self.base_format)?)?;
        api::H5Tcommit_anon(self.file.raw(), copy.raw(), list.raw(), DEFAULT)?;
        self.use_format(format)?;
        self.note(address, &copy)?;
        self.bare_types.insert(address);
        Ok(self.types.entry(address).or_insert(copy).raw())
    }

    /// The type for the copy of a dataset or an attribute that has the type `stored`, if that is a named one.
    pub(super) fn shared_type(&mut self, stored: &Id) -> Result<Option<hid_t>> {
        let is_named = api::H5Tcommitted(stored.raw())? > 0;
        is_named.then(|| self.named_type(header_of(stored.raw(), c".")?.address)).transpose()
    }

    /// Copies a named datatype's attributes, unless that has been done.
    pub(super) fn finish_type(&mut self, address: Address) -> Result<()> {
        if !self.bare_types.remove(&address) {
            return Ok(());
        }
        let copy = self.named_type(address)?;
        self.copy_attributes(&H5Object::open(&self.original, address)?, copy)
    }

    /// Copies the attributes of the datatypes that are shared without a name.
    pub fn finish_unnamed_types(&mut self) -> Result<()> {
        while let Some(&address) = self.bare_types.first() {
            self.finish_type(address)?;
        }
        Ok(())
    }
}
