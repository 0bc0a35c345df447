//! A `.png` whose colours h5fs chooses: one named with words such as `viridis`, one of decoded values, or the
//! plot of one axis.

use std::sync::Arc;

use super::{Details, EntryOps, File, ObjectIds, Recipe, Role, Scope};
use crate::view::{Content, Picture};
use h5fs_base::error::Result;

pub struct PictureFile {
    pub recipe: Recipe,
    pub picture: Picture,
}

impl EntryOps for PictureFile {
    fn depends_on(&self) -> ObjectIds {
        self.recipe.depends_on()
    }

    fn role(&self, _: Scope) -> Result<Role> {
        Ok(Role::Derived(self.recipe.object))
    }

    fn details(&self, scope: Scope) -> Result<Details> {
        self.recipe.details(scope)
    }
}

impl File for PictureFile {
    fn open(&self, scope: Scope) -> Result<Arc<dyn Content>> {
        self.picture.render(self.recipe.array(scope)?, &scope.style.views)
    }
}
