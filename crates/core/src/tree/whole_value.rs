//! `X.decoded.json` of an object that is more than one array: its whole value, with references followed.

use std::sync::Arc;

use super::{EntryOps, File, ObjectIds, Provenance, Role, Scope, read_access};
use crate::conventions;
use crate::view::Content;
use crate::volume::Found;
use h5fs_base::error::Result;

pub struct WholeValue(pub Found);

impl EntryOps for WholeValue {
    fn depends_on(&self) -> ObjectIds {
        [self.0.object.id].into()
    }

    fn may_rest_on_anything(&self) -> bool {
        true
    }

    fn role(&self, _: Scope) -> Result<Role> {
        Ok(Role::Derived(self.0.object.id))
    }
}

impl File for WholeValue {
    fn open(&self, scope: Scope) -> Result<Arc<dyn Content>> {
        let reader = scope.reader()?;
        Ok(Arc::new(conventions::whole_json(&reader.object(self.0.clone()))?.0))
    }

    fn export(&self, scope: Scope) -> Result<(Arc<dyn Content>, Provenance)> {
        let reader = scope.reader()?;
        let (json, omission) = conventions::whole_json(&reader.object(self.0.clone()))?;
        Ok((Arc::new(json), Provenance { access: read_access(scope, &reader.used())?, omission }))
    }
}
