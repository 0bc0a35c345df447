//! Making datasets, also in place of old ones.

use std::sync::Arc;
use std::time::SystemTime;

use super::description::DatasetSpec;
use super::editor::Editor;
use super::fill::fill;
use super::staging::Staging;
use crate::array::Dataset;
use crate::tree::GroupPath;
use crate::volume::{ObjectId, ObjectStat};
use h5fs_base::error::{Error, Result};
use h5fs_base::model::{EncodedType, Link, LinkTarget, NewDataset};

/// Before a new dataset of this size is filled, earlier changes are committed. For smaller ones they are not,
/// so that copying many files does not sync for each.
pub const WORTH_A_COMMIT: u64 = 4 << 20;

pub fn create_plain(editor: &Editor, group: &GroupPath, name: &[u8]) -> Result<ObjectStat> {
    let new = DatasetSpec::plan_plain(&editor.options.filters);
    add(editor, group, name, &new, None, |object, _| give_time(editor, object))
}

/// Gives a new plain file a time of its own, which from then on follows its content.
pub fn give_time(editor: &Editor, file: ObjectStat) -> Result<()> {
    editor.transaction.set_status(file.id, None, Some(SystemTime::now()))
}

/// As [`create_plain`], for a request that changes nothing else and so may do without a savepoint.
pub fn create_only_plain(editor: &Editor, group: &GroupPath, name: &[u8]) -> Result<ObjectStat> {
    // libhdf5 may refuse filters that the user has chosen, and undoing that needs a savepoint.
    if editor.options.filters.is_empty() {
        editor.transaction.only_add_to(group.id())?;
    }
    create_plain(editor, group, name)
}

/// Makes a plain file that holds what is staged.
pub fn create_plain_from(editor: &Editor, group: &GroupPath, name: &[u8], staging: &Staging) -> Result<()> {
    if staging.len() >= WORTH_A_COMMIT {
        editor.transaction.make_durable()?;
    }
    let new = DatasetSpec::plan_plain(&editor.options.filters);
    let grow_and_fill = |object, dataset: &Arc<Dataset>| {
        give_time(editor, object)?;
        dataset.resize(&[staging.len()]).and_then(|()| fill(dataset, staging, editor.order()))
    };
    add(editor, group, name, &new, None, grow_and_fill).map(drop)
}

/// Makes and fills a dataset, and only then links it as `name`. If it replaces `old`, it inherits its attributes.
pub fn add(
    editor: &Editor,
    group: &GroupPath,
    name: &[u8],
    new: &NewDataset,
    old: Option<ObjectId>,
    fill: impl FnOnce(ObjectStat, &Arc<Dataset>) -> Result<()>,
) -> Result<ObjectStat> {
    let transaction = editor.transaction;
    let mut new = new.clone();
    if let (Some(old), None) = (old, &new.exact_type) {
        new.fill = editor.with_hooks(|hooks| hooks.fill_value(old.address(), &new.datatype))?;
    }
    let (object, dataset) = transaction.create_dataset(group.id(), &new)?;
    editor.with_hooks(|hooks| hooks.created(object.id.address(), group.path_to(name)))?;
    transaction.edit_data(object.id)?;
    if let Some(old) = old {
        transaction.object(old)?.copy_attributes(dataset.handle().object())?;
    }
    fill(object, &dataset)?;
    // Readers of the group have to wait once its links change, so the slow encoding comes first.
    dataset.flush()?;
    dataset.check_stored()?;
    if let Some(old) = old {
        editor.with_hooks(|hooks| hooks.replacing(old.address(), object.id.address()))?;
        (editor.drop_cached)();
        transaction.unlink(group.id(), name)?;
    }
    transaction.edit_links(group.id())?.link_hard(name, dataset.handle().object())?;
    Ok(ObjectStat { links: 1, ..object })
}

/// Puts a named datatype in the place of the empty plain file `old`, with its attributes.
pub fn add_named_type(
    editor: &Editor,
    group: &GroupPath,
    name: &[u8],
    encoded: &EncodedType,
    old: ObjectId,
) -> Result<()> {
    let transaction = editor.transaction;
    // The handle keeps the file, for its attributes, after it has lost its name.
    let file = transaction.object(old)?;
    transaction.unlink(group.id(), name)?;
    let named = transaction.create_named_type(group.id(), name, encoded)?.id;
    file.copy_attributes(&transaction.object(named)?)?;
    let path = group.path_to(name);
    editor.with_hooks(|hooks| {
        hooks.created(named.address(), path.clone())?;
        hooks.take_over_notes(old.address(), named.address());
        hooks.moved(named.address(), &path, &path)
    })
}

/// Whether other links, dimension scales or references point at a dataset, and so would not point at a new one of its
/// name.
pub fn is_bound(editor: &Editor, link: &Link, dataset: ObjectStat) -> Result<bool> {
    Ok(is_linked(link, dataset)
        || editor.with_hooks(|hooks| hooks.is_tied(dataset.id.address()))?
        || editor.is_referenced(dataset.id)?)
}

/// Whether a dataset has a name other than `link`.
pub fn is_linked(link: &Link, dataset: ObjectStat) -> bool {
    dataset.links > 1 || !matches!(link.target, LinkTarget::Hard(_))
}

/// The error for new content that does not fit a dataset which [`is_bound`].
pub fn keeps_its_form() -> Error {
    Error::refused("other links, dimension scales or references point at it, so it keeps its dtype and shape")
}
