//! An array in a format, such as `data@0.csv`.

use std::sync::Arc;

use super::{Details, EntryOps, File, ObjectIds, Recipe, Role, Scope};
use crate::view::{Content, Format, Text};
use h5fs_base::error::Result;

pub struct ArrayFile {
    pub recipe: Recipe,
    pub format: Format,
}

impl EntryOps for ArrayFile {
    fn depends_on(&self) -> ObjectIds {
        self.recipe.depends_on()
    }

    fn role(&self, _: Scope) -> Result<Role> {
        Ok(Role::Array(self.recipe.clone(), self.format))
    }

    fn details(&self, scope: Scope) -> Result<Details> {
        if self.recipe.attribute.is_some() || self.recipe.is_derived() {
            return self.recipe.details(scope);
        }
        // Listings ask this of every dataset, so its sources are opened only if they have sources themselves.
        let mut details = Details::of_objects(scope, &self.depends_on())?;
        let dataset = scope.snapshot()?.dataset(self.recipe.object)?;
        details = dataset.source_stamps().into_iter().fold(details, Details::with_source);
        if dataset.has_indirect_sources() {
            details.access = details.access.and(dataset.sources_access());
        }
        if self.recipe.is_whole_dataset() && matches!(self.format, Format::Raw | Format::Npy) {
            let dirty = dataset.dirty_bytes();
            let dirty = if dirty == 0 { 0 } else { dirty.min(self.size(scope)?.unwrap_or(dirty)) };
            details.stored = Some(dataset.handle().stored_size().saturating_add(dirty));
            details.is_settled = dirty == 0;
        }
        Ok(details)
    }
}

impl File for ArrayFile {
    fn size(&self, scope: Scope) -> Result<Option<u64>> {
        let array = self.recipe.array(scope)?;
        let is_known = !self.format.is_costly(&*array);
        is_known.then(|| Ok(self.format.render(array, &scope.style.views)?.size())).transpose()
    }

    fn open(&self, scope: Scope) -> Result<Arc<dyn Content>> {
        self.format.render(self.recipe.array(scope)?, &scope.style.views)
    }

    fn text(&self, scope: Scope) -> Result<Option<Text>> {
        self.format.text(self.recipe.array(scope)?, &scope.style.views)
    }

    fn is_held_whole(&self) -> bool {
        self.recipe.attribute.is_some() || self.format == Format::Png
    }
}
