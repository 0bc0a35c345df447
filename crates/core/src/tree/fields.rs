//! `X.fields/`: each member of a compound as an array of its own.

use std::sync::Arc;

use super::listing::Names;
use super::names::find_real;
use super::recipe::Step;
use super::{Directory, Entry, EntryOps, Listing, ObjectIds, Recipe, Scope, views};
use crate::view;
use h5fs_base::error::Result;

pub struct Fields(pub Recipe);

impl Fields {
    fn names(&self, scope: Scope) -> Result<Vec<Vec<u8>>> {
        Ok(view::field_names(&*self.0.array(scope)?).unwrap_or_default())
    }
}

impl EntryOps for Fields {
    fn depends_on(&self) -> ObjectIds {
        self.0.depends_on()
    }
}

impl Directory for Fields {
    fn lookup(&self, scope: Scope, name: &[u8]) -> Result<Entry> {
        let names = self.names(scope)?;
        views::lookup_array(scope, name, |shown| {
            let is_real = names.iter().any(|name| name == shown);
            let name = if is_real { Some(shown.to_vec()) } else { find_real(shown, || Ok(names.clone()))? };
            Ok(name.map(|name| self.0.clone().then(Step::Field(name))))
        })
    }

    fn list(self: Arc<Self>, scope: Scope) -> Result<Box<dyn Listing>> {
        let names = self.names(scope)?;
        Ok(Names::of(self, names))
    }
}
