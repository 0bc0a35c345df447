//! Which of an array's `.csv`, `.tsv` and `.json` take values, and which leave their names to plain files.

use super::editor::Editor;
use crate::array::is_plain;
use crate::tree::{Decoding, Entry, Role};
use crate::view::Format;
use h5fs_base::model::Kind;

/// Whether people write a slice's values in this format, rather than save a picture or a table under its name.
pub fn holds_values(format: Format) -> bool {
    matches!(format, Format::Raw | Format::Npy | Format::Csv | Format::Tsv | Format::Json)
}

impl Editor<'_> {
    /// Whether text that is written to this view becomes the array's values.
    pub(super) fn takes_values(&self, role: &Role) -> bool {
        let Role::Array(recipe, Format::Csv | Format::Tsv | Format::Json) = role else { return false };
        if recipe.attribute.is_some() {
            return recipe.steps.is_empty() && !recipe.is_derived();
        }
        recipe.found.as_ref().is_none_or(|found| found.object.kind == Kind::Dataset)
            && !recipe.is_long_form()
            && self.transaction.dataset(recipe.object).is_ok_and(|dataset| !is_plain(&dataset))
            // Text for a selection by label is meant as values, so it is refused if they cannot be packed.
            && recipe.decoding(self.scope).is_ok_and(|it| it != Decoding::Other || recipe.has_labels())
    }

    /// Whether new content for this entry becomes a plain file of its name, rather than an array's values. Whoever
    /// writes to a slice such as `t@lat=50` means to set values, so that is refused instead.
    pub fn is_taken_over(&self, entry: &Entry) -> bool {
        let stays_view = |role: Role| match &role {
            Role::Array(recipe, format) if recipe.is_slice() && holds_values(*format) => {
                !self.transaction.dataset(recipe.object).is_ok_and(|dataset| is_plain(&dataset))
            }
            _ => self.takes_values(&role),
        };
        self.gives_way(entry) && !entry.role(self.scope).is_ok_and(stays_view)
    }
}
