//! `X.attrs/`: an object's attributes as files, of any size and number.

use std::sync::Arc;

use super::listing::Names;
use super::names::find_real;
use super::views::{self, Base};
use super::{Directory, Entry, EntryOps, File, Listing, ObjectIds, Recipe, Role, Scope};
use crate::view::{self, Content};
use crate::volume::{ObjectId, Snapshot};
use h5fs_base::error::{Error, Result};

pub struct Attributes(pub ObjectId);

pub struct AttributeFile {
    pub owner: ObjectId,
    pub name: Vec<u8>,
}

/// An attribute's value, as its xattr shows it.
pub fn attribute_bytes(snapshot: &Snapshot, id: ObjectId, name: &[u8]) -> Result<Option<Vec<u8>>> {
    Ok(snapshot.object(id)?.attribute(name)?.map(view::stored_attribute_bytes))
}

impl Attributes {
    fn real_name(&self, scope: Scope, shown: &[u8]) -> Result<Option<Vec<u8>>> {
        let object = scope.snapshot()?.object(self.0)?;
        let is_real = object.has_attribute(shown)?;
        if is_real { Ok(Some(shown.to_vec())) } else { find_real(shown, || object.attribute_names()) }
    }
}

impl EntryOps for Attributes {
    fn depends_on(&self) -> ObjectIds {
        [self.0].into()
    }

    fn role(&self, _: Scope) -> Result<Role> {
        Ok(Role::Attributes(self.0))
    }
}

impl Directory for Attributes {
    fn lookup(&self, scope: Scope, name: &[u8]) -> Result<Entry> {
        if let Some(name) = self.real_name(scope, name)? {
            return Ok(Entry::file(AttributeFile { owner: self.0, name }));
        }
        let array = |name| Base::Array(Recipe { attribute: Some(name), ..Recipe::dataset(self.0) });
        views::lookup(scope, name, |shown| Ok(self.real_name(scope, shown)?.map(array)))
    }

    fn list(self: Arc<Self>, scope: Scope) -> Result<Box<dyn Listing>> {
        let names = scope.snapshot()?.object(self.0)?.attribute_names()?;
        Ok(Names::of(self, names))
    }
}

impl EntryOps for AttributeFile {
    fn depends_on(&self) -> ObjectIds {
        [self.owner].into()
    }

    fn role(&self, _: Scope) -> Result<Role> {
        Ok(Role::Attribute(self.owner, self.name.clone()))
    }
}

impl File for AttributeFile {
    fn size(&self, scope: Scope) -> Result<Option<u64>> {
        Ok(Some(self.open(scope)?.size()))
    }

    fn open(&self, scope: Scope) -> Result<Arc<dyn Content>> {
        let bytes = attribute_bytes(scope.snapshot()?, self.owner, &self.name)?;
        Ok(Arc::new(bytes.ok_or(Error::not_found())?))
    }
}
