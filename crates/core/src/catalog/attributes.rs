//! An object's attributes, each read and written whole, and its lists of dimension scales.

use std::sync::Arc;

use super::metadata_cache::{MetaKey, MetaValue};
use super::object::{ObjectHandle, bytes};
use h5fs_base::error::Result;
use h5fs_base::geometry::element_count;
use h5fs_base::model::{Address, Attribute, AttributeType, Datatype, Elements, StoredAs};
use h5fs_base::model::{DIMENSION_LIST, REFERENCE_LIST};
use h5fs_store::protocol::calls::{self, Call, KnownAttribute};

/// A known list of up to this many attributes is kept up to date through edits. Each edit copies it.
const MAX_FOLLOWED: usize = 16;

fn weight(elements: &Elements) -> usize {
    elements.bytes.len() + elements.heap.len()
}

impl ObjectHandle {
    /// The names of the attributes, sorted.
    pub fn attribute_names(&self) -> Result<Vec<Vec<u8>>> {
        let attributes = match self.recall(MetaKey::Attributes) {
            Some(MetaValue::Attributes(attributes)) => attributes,
            _ => self.fetch_attributes(false)?.unwrap_or_default(),
        };
        Ok(attributes.iter().map(|known| known.name.clone()).collect())
    }

    fn fetch_attributes(&self, only_few: bool) -> Result<Option<Arc<[KnownAttribute]>>> {
        let asked = self.file().cache.now();
        let attributes = self.ask(calls::Attributes { only_few })?.map(Arc::from);
        let cached = attributes.clone().map_or(MetaValue::ManyAttributes, MetaValue::Attributes);
        self.file().cache.put(asked, self.address, MetaKey::Attributes, cached);
        Ok(attributes)
    }

    /// Answers from the cache if it can. Returns `Some(Some(_))` with what `pick` takes from the attribute,
    /// `Some(None)` if the attribute does not exist, and `None` if a worker has to be asked.
    fn recall_attribute<T>(
        &self,
        name: &[u8],
        pick: impl FnOnce(&KnownAttribute) -> Option<T>,
    ) -> Option<Option<T>> {
        let attributes = match self.recall(MetaKey::Attributes) {
            Some(MetaValue::Attributes(attributes)) => attributes,
            // Fetch the whole list, as an edit asks for several attributes to learn the object's conventions.
            None if self.file().is_writable() && self.file().channel.may_speculate() => {
                self.fetch_attributes(true).ok()??
            }
            _ => return self.recall(MetaKey::Attribute(name.into())).map(|_| None),
        };
        match attributes.binary_search_by(|known| known.name[..].cmp(name)) {
            Ok(index) => pick(&attributes[index]).map(Some),
            Err(_) => Some(None),
        }
    }

    /// Reads part of one attribute from the cache with `pick`, or else asks a worker. `None` if there is no such
    /// attribute. Each edit asks for the same few that conventions use, so their absence is cached.
    fn about_attribute<T>(
        &self,
        name: &[u8],
        pick: impl FnOnce(&KnownAttribute) -> Option<T>,
        ask: impl FnOnce() -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        if let Some(known) = self.recall_attribute(name, pick) {
            return Ok(known);
        }
        let cache = &self.file().cache;
        let asked = cache.now();
        let reply = ask()?;
        if reply.is_none() && self.file().is_writable() {
            cache.put(asked, self.address, MetaKey::Attribute(name.into()), MetaValue::NoAttribute);
        }
        Ok(reply)
    }

    /// Runs and records a call that leaves one attribute present or absent. `bytes` is roughly the size of its data.
    fn edit_attribute(
        &self,
        name: &[u8],
        is_present: bool,
        bytes: usize,
        call: impl Call<Reply = ()> + Send + 'static,
    ) -> Result<()> {
        let name = name.to_vec();
        self.edit_and_record(name.len() + bytes, move |object| {
            let known = object.recall(MetaKey::Attributes);
            let reply = object.file().channel.ask(object.address, &call);
            object.forget_attribute(&name);
            if let (Some(known), Ok(())) = (known, &reply) {
                object.follow_edit(known, &name, is_present);
            }
            reply
        })
    }

    fn forget_attribute(&self, name: &[u8]) {
        self.forget(MetaKey::Attributes);
        self.forget(MetaKey::Attribute(name.into()));
    }

    /// Caches the list of attributes after an edit, by updating the list that was `known` before. Edits run one at a
    /// time, so nothing else has changed it.
    fn follow_edit(&self, known: MetaValue, name: &[u8], is_present: bool) {
        let cached = match known {
            MetaValue::Attributes(before) if before.len() <= MAX_FOLLOWED => {
                let mut after: Vec<_> = before.iter().filter(|known| known.name != name).cloned().collect();
                if is_present {
                    let position = after.partition_point(|known| known.name[..] < *name);
                    after.insert(position, KnownAttribute { name: name.to_vec(), value: None });
                }
                MetaValue::Attributes(after.into())
            }
            _ => MetaValue::ManyAttributes,
        };
        let cache = &self.file().cache;
        cache.put(cache.now(), self.address, MetaKey::Attributes, cached);
    }

    fn is_known_to_lack(&self, attribute: &[u8]) -> bool {
        self.recall_attribute(attribute, |_| Some(())) == Some(None)
    }

    pub fn has_attribute(&self, name: &[u8]) -> Result<bool> {
        let ask = || Ok(self.ask(calls::HasAttribute { name: bytes(name) })?.then_some(()));
        Ok(self.about_attribute(name, |_| Some(()), ask)?.is_some())
    }

    /// An attribute's type and number of elements, without reading those.
    pub fn attribute_form(&self, name: &[u8]) -> Result<Option<(Datatype, u64)>> {
        let form =
            |value: &Attribute| (value.datatype.clone(), value.shape.as_deref().map_or(0, element_count));
        let ask = || self.ask(calls::AttributeForm { name: bytes(name) });
        self.about_attribute(name, |known| known.value.as_ref().map(form), ask)
    }

    /// The exact type and shape of each of these attributes, and what its elements are in memory.
    pub fn attribute_types(&self, names: &[Vec<u8>]) -> Result<Vec<Result<(AttributeType, Datatype)>>> {
        if names.is_empty() {
            Ok(Vec::new())
        } else {
            self.ask(calls::AttributeTypes { names: names.to_vec() })
        }
    }

    pub fn attribute(&self, name: &[u8]) -> Result<Option<Attribute>> {
        let ask = || self.ask(calls::ReadAttribute { name: bytes(name) });
        self.about_attribute(name, |known| known.value.clone(), ask)
    }

    /// Writes an attribute. An existing one with the same datatype and shape keeps its stored type.
    pub fn set_attribute(
        &self,
        name: &[u8],
        datatype: &Datatype,
        shape: &[u64],
        elements: &Elements,
    ) -> Result<()> {
        let call = calls::SetAttribute {
            name: bytes(name),
            datatype: datatype.clone(),
            shape: shape.to_vec(),
            elements: elements.clone(),
        };
        self.edit_attribute(name, true, weight(elements), call)
    }

    /// Makes an attribute of just this type, in place of any of that name.
    pub fn create_attribute(&self, name: &[u8], value: &Attribute, stored_as: StoredAs) -> Result<()> {
        let call = calls::CreateAttribute { name: bytes(name), value: value.clone(), stored_as };
        self.edit_attribute(name, true, weight(&value.elements), call)
    }

    pub fn remove_attribute(&self, name: &[u8]) -> Result<()> {
        self.edit_attribute(name, false, 0, calls::RemoveAttribute { name: bytes(name) })
    }

    /// Gives `to`, which is in the same file, this object's attributes.
    pub fn copy_attributes(&self, to: &Self) -> Result<()> {
        self.attribute_names()?.iter().try_for_each(|name| self.copy_attribute(name, to, name))
    }

    /// Copies an attribute to an object in the same file, with its stored type and its references intact.
    pub fn copy_attribute(&self, name: &[u8], to: &Self, new_name: &[u8]) -> Result<()> {
        let call =
            calls::CopyAttribute { name: bytes(name), to: self.neighbour(to)?, new_name: bytes(new_name) };
        let outcome = self.ask(call);
        to.forget_attribute(new_name);
        outcome
    }

    /// The dimension scales of each axis. Empty if there is no list of them.
    pub fn scales(&self) -> Result<Vec<Vec<Address>>> {
        if self.is_known_to_lack(DIMENSION_LIST) { Ok(Vec::new()) } else { self.ask(calls::Scales {}) }
    }

    /// Sets the dimension scales of each axis. With no scale on any axis, the list is removed.
    pub fn set_scales(&self, scales: &[Vec<Address>]) -> Result<()> {
        let count: usize = scales.iter().map(Vec::len).sum();
        let call = calls::SetScales { scales: scales.to_vec() };
        self.edit_attribute(DIMENSION_LIST, count > 0, count * size_of::<Address>(), call)
    }

    /// Each dataset that this scale lists as attached, with the axis.
    pub fn scale_users(&self) -> Result<Vec<(Address, u32)>> {
        if self.is_known_to_lack(REFERENCE_LIST) { Ok(Vec::new()) } else { self.ask(calls::ScaleUsers {}) }
    }

    /// Sets the datasets and axes that this scale lists as attached. With none, the list is removed.
    pub fn set_scale_users(&self, users: &[(Address, u32)]) -> Result<()> {
        let call = calls::SetScaleUsers { users: users.to_vec() };
        self.edit_attribute(REFERENCE_LIST, !users.is_empty(), size_of_val(users), call)
    }
}
