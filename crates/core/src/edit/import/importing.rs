//! One import, and storing one of its inputs as a new dataset.

use super::storage;
use crate::array::Dataset;
use crate::edit::editor::Editor;
use crate::edit::{attributes, datasets};
use crate::import::{Context, Form, Incoming};
use crate::tree::{Existing, GroupPath};
use crate::volume::ObjectId;
use h5fs_base::error::Result;
use h5fs_base::model::NewDataset;

/// One import. The caller finishes its transaction.
pub struct Importing<'a> {
    pub editor: &'a Editor<'a>,
    pub context: Context<'a>,
    pub existing: Existing,
}

/// Whether the input omits blocks, and their value is the dataset's fill value.
pub(super) fn can_skip_fill(incoming: &Incoming, dataset: &Dataset) -> bool {
    let is_same = |fill: &[u8]| dataset.handle().fill_value().is_ok_and(|own| own.bytes == fill);
    incoming.sparse.as_ref().is_some_and(|sparse| is_same(&sparse.fill))
}

impl Importing<'_> {
    /// Makes a dataset, which takes the name and the attributes of any `old` one.
    pub(super) fn add(
        &self,
        group: &GroupPath,
        name: &[u8],
        new: &NewDataset,
        old: Option<ObjectId>,
        incoming: &Incoming,
    ) -> Result<()> {
        let editor = self.editor;
        storage::check_type_fits(&new.datatype).map_err(|error| error.about(&incoming.subject))?;
        let object = datasets::add(editor, group, name, new, old, |_, dataset| {
            incoming.pour(&self.context, can_skip_fill(incoming, dataset), |slab, elements| {
                dataset.write_elements(&slab, elements)?;
                editor.transaction.check_room()
            })
        })?;
        self.describe(object.id, incoming)?;
        match incoming.form {
            Form::Plain => datasets::give_time(editor, object)?,
            _ => editor.with_hooks(|hooks| hooks.typed(object.id.address()))?,
        }
        editor.transaction.done_with(object.id)
    }

    /// Gives a dataset the attributes that come with its values.
    pub(super) fn describe(&self, id: ObjectId, incoming: &Incoming) -> Result<()> {
        let mut all = incoming.attributes.iter();
        all.try_for_each(|(name, value)| {
            attributes::set_copied(self.editor, id, name.as_bytes(), value.as_bytes())
        })
    }
}
