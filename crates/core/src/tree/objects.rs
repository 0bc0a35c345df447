//! The files that links lead to: datasets, named datatypes, and objects that cannot be opened.

use std::sync::Arc;

use super::{ArrayFile, Details, EntryOps, File, ObjectIds, Recipe, Role, Scope};
use crate::array::is_plain;
use crate::view::{Content, Format, Text};
use crate::volume::ObjectStat;
use h5fs_base::error::{Error, Result};

/// A dataset under its own name, which shows its raw bytes.
pub struct DatasetFile(pub ObjectStat);

/// An empty file with the type in its xattrs.
pub struct NamedType(pub ObjectStat);

/// A link to a damaged object. It is listed as a file, and every other request gives the error.
pub struct Broken(pub Error);

fn link_count(scope: Scope, object: ObjectStat) -> Result<u32> {
    let snapshot = scope.snapshot()?;
    if snapshot.was_edited() { Ok(snapshot.object(object.id)?.header()?.links) } else { Ok(object.links) }
}

impl DatasetFile {
    fn raw(&self) -> ArrayFile {
        ArrayFile { recipe: Recipe::dataset(self.0.id), format: Format::Raw }
    }
}

impl EntryOps for DatasetFile {
    fn depends_on(&self) -> ObjectIds {
        [self.0.id].into()
    }

    fn role(&self, _: Scope) -> Result<Role> {
        Ok(Role::Dataset(self.0))
    }

    fn details(&self, scope: Scope) -> Result<Details> {
        let details = Details { links: link_count(scope, self.0)?, ..self.raw().details(scope)? };
        match scope.snapshot()?.dataset(self.0.id)? {
            dataset if is_plain(&dataset) => details.with_status(scope, self.0.id),
            _ => Ok(details),
        }
    }
}

impl File for DatasetFile {
    fn size(&self, scope: Scope) -> Result<Option<u64>> {
        self.raw().size(scope)
    }

    fn open(&self, scope: Scope) -> Result<Arc<dyn Content>> {
        self.raw().open(scope)
    }

    fn is_quick_to_open(&self, scope: Scope) -> bool {
        let dataset = scope.snapshot().and_then(|snapshot| snapshot.dataset(self.0.id));
        dataset.is_ok_and(|dataset| dataset.handle().is_short_string())
    }

    fn text(&self, scope: Scope) -> Result<Option<Text>> {
        self.raw().text(scope)
    }

    fn is_held_whole(&self) -> bool {
        false
    }
}

impl EntryOps for NamedType {
    fn depends_on(&self) -> ObjectIds {
        [self.0.id].into()
    }

    fn role(&self, _: Scope) -> Result<Role> {
        Ok(Role::Datatype(self.0))
    }

    fn details(&self, scope: Scope) -> Result<Details> {
        Ok(Details { links: link_count(scope, self.0)?, ..Details::of_objects(scope, &[self.0.id])? })
    }
}

impl File for NamedType {
    fn size(&self, _: Scope) -> Result<Option<u64>> {
        Ok(Some(0))
    }

    fn open(&self, _: Scope) -> Result<Arc<dyn Content>> {
        Ok(Arc::new(Vec::new()))
    }
}

impl EntryOps for Broken {
    fn role(&self, _: Scope) -> Result<Role> {
        Ok(Role::Link)
    }

    fn details(&self, _: Scope) -> Result<Details> {
        Err(self.0.clone())
    }
}

impl File for Broken {
    fn size(&self, _: Scope) -> Result<Option<u64>> {
        Err(self.0.clone())
    }

    fn open(&self, _: Scope) -> Result<Arc<dyn Content>> {
        Err(self.0.clone())
    }
}
