//! An object's attributes, each read and written whole.

use std::ffi::{CString, c_char, c_void};
use std::ptr::null_mut;
use std::sync::Arc;

use hdf5_sys::h5::{H5_index_t, H5_iter_order_t, herr_t};
use hdf5_sys::h5a::*;
use hdf5_sys::h5i::hid_t;
use hdf5_sys::h5t::H5T_cset_t;

use super::call::{DEFAULT, Id, bytes_of, c_string};
use super::types::{self, MappedType};
use super::{H5File, H5Object, api, heartbeat, space};
use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_base::geometry::element_count;
use h5fs_base::model::{Attribute, AttributeType, Class, Dataspace, Datatype, Elements, StoredAs};

/// An attribute of this size always fits the 64 KiB of the oldest format, even though its pointers to
/// variable-length data are wider in the file.
const SURE_TO_FIT: u64 = 16 << 10;

/// The metadata cache is widened for an object with this many attributes.
const MANY: usize = 1024;

/// The creation order of each attribute, if that is tracked, and its name.
type Listed = Vec<(Option<u32>, CString)>;

/// An open attribute, with its type and shape.
pub(super) struct OpenAttribute {
    pub id: Id,
    stored: Id,
    pub mapped: MappedType,
    /// `None` for a null dataspace.
    pub shape: Option<Vec<u64>>,
}

impl OpenAttribute {
    pub fn new(object: &H5Object, name: &[u8]) -> Result<Self> {
        let name = c_string(name)?;
        let id = api::H5Aopen(object.id.raw(), &name, DEFAULT)?;
        let stored = api::H5Aget_type(id.raw())?;
        let mapped = MappedType::new(&stored)?;
        let shape = space::shape(&api::H5Aget_space(id.raw())?)?;
        Ok(Self { id, stored, mapped, shape })
    }

    pub fn count(&self) -> u64 {
        self.shape.as_deref().map_or(0, element_count)
    }

    pub fn read(&self, file: &Arc<H5File>) -> Result<Elements> {
        self.mapped.receive(file, self.count(), |out| {
            // SAFETY: there is room for all its elements, of the type that is asked for.
            h5!(unsafe { H5Aread(self.id.raw(), self.mapped.memory.raw(), out) }).map(drop)
        })
    }
}

impl H5Object {
    /// Sorted.
    pub fn attribute_names(&self) -> Result<Vec<Vec<u8>>> {
        let mut names: Vec<_> =
            self.stored_attributes()?.into_iter().map(|(_, name)| name.into_bytes()).collect();
        names.sort();
        Ok(names)
    }

    /// In the order of their creation if that is tracked, and otherwise as they are stored.
    pub(super) fn attribute_names_in_order(&self) -> Result<Vec<CString>> {
        let mut attributes = self.stored_attributes()?;
        attributes.sort_by_key(|(order, _)| *order);
        Ok(attributes.into_iter().map(|(_, name)| name).collect())
    }

    fn stored_attributes(&self) -> Result<Listed> {
        let first = self.first_attributes(MANY)?;
        if first.len() < MANY {
            return Ok(first);
        }
        self.make_room_for_attributes();
        self.first_attributes(usize::MAX)
    }

    fn first_attributes(&self, most: usize) -> Result<Listed> {
        unsafe extern "C" fn collect(
            _: hid_t,
            name: *const c_char,
            info: *const H5A_info_t,
            walk: *mut c_void,
        ) -> herr_t {
            // SAFETY: the library passes a C string and its information, and `walk` is the pair below.
            unsafe {
                let order = ((*info).corder_valid != 0).then_some((*info).corder);
                let name = CString::new(bytes_of(name)).unwrap_or_default();
                let (listed, most) = &mut *walk.cast::<(Listed, usize)>();
                listed.push((order, name));
                heartbeat::step();
                // A positive number ends the walk.
                (listed.len() >= *most).into()
            }
        }
        let mut walk = (Listed::new(), most);
        let by_name = H5_index_t::H5_INDEX_NAME;
        let stored_order = H5_iter_order_t::H5_ITER_NATIVE;
        // SAFETY: `collect` takes the last argument for the pair that it is.
        h5!(unsafe {
            H5Aiterate2(
                self.id.raw(),
                by_name,
                stored_order,
                null_mut(),
                Some(collect),
                (&raw mut walk).cast(),
            )
        })?;
        Ok(walk.0)
    }

    pub fn has_attribute(&self, name: &[u8]) -> Result<bool> {
        let name = c_string(name)?;
        Ok(!name.is_empty() && api::H5Aexists(self.id.raw(), &name)? > 0)
    }

    pub(super) fn open_attribute(&self, name: &[u8]) -> Result<Option<OpenAttribute>> {
        self.has_attribute(name)?.then(|| OpenAttribute::new(self, name)).transpose()
    }

    /// An attribute's type and number of elements, without reading those.
    pub fn attribute_form(&self, name: &[u8]) -> Result<Option<(Datatype, u64)>> {
        Ok(self.open_attribute(name)?.map(|open| (open.mapped.datatype.clone(), open.count())))
    }

    pub fn attribute(&self, name: &[u8]) -> Result<Option<Attribute>> {
        self.attribute_if(name, |_, _| true)
    }

    /// An attribute that is quick to read and safe to cache. `None` if it is absent, takes more than `most`
    /// bytes, or has variable-length data other than a single string. Such data can be slow to read, and a
    /// reference's path may change.
    pub fn small_attribute(&self, name: &[u8], most: u64) -> Result<Option<Attribute>> {
        let attribute = self.attribute_if(name, |datatype, count| match datatype.is_variable() {
            true => datatype.class == Class::VarText && count == 1,
            false => count.saturating_mul(datatype.size as u64) <= most,
        })?;
        Ok(attribute.filter(|attribute| attribute.elements.heap.len() as u64 <= most))
    }

    /// An attribute's exact type and shape, and what its elements are in memory.
    pub fn attribute_type(&self, name: &[u8]) -> Result<(AttributeType, Datatype)> {
        let OpenAttribute { stored, mapped, shape, .. } =
            self.open_attribute(name)?.ok_or(Error::not_found())?;
        Ok((AttributeType { name: name.to_vec(), datatype: types::encode(&stored)?, shape }, mapped.datatype))
    }

    pub(super) fn attribute_if(
        &self,
        name: &[u8],
        is_wanted: impl FnOnce(&Datatype, u64) -> bool,
    ) -> Result<Option<Attribute>> {
        let open = self.open_attribute(name)?.filter(|open| is_wanted(&open.mapped.datatype, open.count()));
        let Some(open) = open else { return Ok(None) };
        let elements = open.read(&self.file)?;
        Ok(Some(Attribute { datatype: open.mapped.datatype, shape: open.shape, elements }))
    }

    /// An attribute whose datatype and shape are as given keeps its stored type. If this fails, the old
    /// value is still there.
    pub fn set_attribute(
        &self,
        name: &[u8],
        datatype: &Datatype,
        shape: &[u64],
        elements: &Elements,
    ) -> Result<()> {
        let mut stored = None;
        if let Some(OpenAttribute { id, stored: old_type, mapped, shape: old_shape }) =
            self.open_attribute(name)?
        {
            if mapped.datatype == *datatype && old_shape.as_deref() == Some(shape) {
                mapped.check_fits(&old_type, &elements.bytes)?;
                return write(&id, &mapped, elements);
            }
            if mapped.datatype == *datatype {
                stored = Some(old_type);
            } else if matches!(
                (&mapped.datatype.class, &datatype.class),
                (Class::Text { .. }, Class::Text { .. })
            ) {
                // A longer string keeps its padding and character set.
                api::H5Tset_size(mapped.memory.raw(), datatype.size)?;
                stored = Some(mapped.memory);
            }
        }
        self.store_attribute(name, &stored.map_or_else(|| types::build(datatype), Ok)?, Some(shape), elements)
    }

    /// Makes an attribute of just this type, in place of any of that name.
    pub fn create_attribute(&self, name: &[u8], value: &Attribute, stored_as: &StoredAs) -> Result<()> {
        let stored = match stored_as {
            StoredAs::Exactly(encoded) => types::decode(encoded)?,
            _ => types::build(&value.datatype)?,
        };
        if *stored_as == StoredAs::Utf8 && matches!(value.datatype.class, Class::Text { .. }) {
            api::H5Tset_cset(stored.raw(), H5T_cset_t::H5T_CSET_UTF8)?;
        }
        self.store_attribute(name, &stored, value.shape.as_deref(), &value.elements)
    }

    fn store_attribute(
        &self,
        name: &[u8],
        stored: &Id,
        shape: Option<&[u64]>,
        elements: &Elements,
    ) -> Result<()> {
        let mapped = MappedType::new(stored)?;
        let count = shape.map_or(0, element_count);
        if count.checked_mul(mapped.datatype.size as u64) != Some(elements.bytes.len() as u64) {
            return Err(Error::io("internal error: an attribute's values do not match its type"));
        }
        mapped.check_fits(stored, &elements.bytes)?;
        mapped.send(elements, |_| Ok(()))?;
        let attribute = self.recreate_attribute(name, stored, shape)?;
        if count == 0 { Ok(()) } else { write(&attribute, &mapped, elements) }
    }

    /// Makes an attribute in place of any of that name. The old one is removed only once the new one is sure
    /// to fit. Without a `shape`, its dataspace is null.
    pub(super) fn recreate_attribute(&self, name: &[u8], stored: &Id, shape: Option<&[u64]>) -> Result<Id> {
        let space = shape.map_or_else(space::create_null, |shape| space::create(&Dataspace::fixed(shape)))?;
        let create = |name: &[u8]| {
            let name = c_string(name)?;
            api::H5Acreate2(self.id.raw(), &name, stored.raw(), space.raw(), DEFAULT, DEFAULT).map_err(
                |error| match error.to_string().contains("too large") {
                    true => Error::new(
                        ErrorKind::Os(libc::E2BIG),
                        "in this object's old format, only a string attribute can pass 64 KiB",
                    ),
                    false => error,
                },
            )
        };
        if self.has_attribute(name)? {
            // Only a large one is first made under a trial name, as each trial uses up one of the object's
            // 65,535 creation-order numbers.
            let size = shape.map_or(0, element_count).saturating_mul(types::size_of(stored) as u64);
            if size.saturating_add(name.len() as u64) > SURE_TO_FIT {
                let trial = [name, b"\x01"].concat();
                drop(create(&trial)?);
                self.remove_attribute(&trial)?;
            }
            self.remove_attribute(name)?;
        }
        create(name)
    }

    pub fn remove_attribute(&self, name: &[u8]) -> Result<()> {
        let name = c_string(name)?;
        api::H5Adelete(self.id.raw(), &name).map(drop)
    }

    /// The copy has the same stored type, and its references are intact.
    pub fn copy_attribute(&self, name: &[u8], to: &H5Object, new_name: &[u8]) -> Result<()> {
        let open = self.open_attribute(name)?.ok_or(Error::not_found())?;
        let OpenAttribute { id, stored, mapped, .. } = &open;
        let (space, new_name) = (api::H5Aget_space(id.raw())?, c_string(new_name)?);
        let copy = api::H5Acreate2(to.id.raw(), &new_name, stored.raw(), space.raw(), DEFAULT, DEFAULT)?;
        let copied = mapped.receive(&self.file, open.count(), |values| {
            // SAFETY: there is room for all its elements, of the type that is asked for.
            h5!(unsafe { H5Aread(id.raw(), mapped.memory.raw(), values) })?;
            // SAFETY: the buffer holds as many elements as the attribute, of the type that is given.
            h5!(unsafe { H5Awrite(copy.raw(), mapped.memory.raw(), values) }).map(drop)
        });
        copied.map(drop)
    }
}

/// `elements` must have as many elements as the attribute.
fn write(attribute: &Id, mapped: &MappedType, elements: &Elements) -> Result<()> {
    // SAFETY: the buffer holds as many elements as the attribute, of the type that is given.
    mapped
        .send(elements, |data| h5!(unsafe { H5Awrite(attribute.raw(), mapped.memory.raw(), data) }).map(drop))
}
