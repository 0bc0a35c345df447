//! Setting and removing xattrs. `user.h5fs.*` resizes a dataset, or makes one of a plain file.

use std::sync::Arc;

use super::attributes::{self, Expect, Setter};
use super::copies;
use super::datasets::{self, WORTH_A_COMMIT};
use super::description::{DatasetSpec, parse_shape};
use super::editor::{Editor, Subject};
use super::fill::{MAX_VALUE, count_lines, fill, is_one_value};
use super::intent::{self, Describing, Intent, Operand};
use super::staging::Staging;
use crate::array::is_plain;
use crate::tree::xattr::{self, Property, XattrName};
use crate::tree::{self, GroupPath, Role};
use crate::view::{self, Format};
use crate::volume::{ObjectId, check_editable};
use h5fs_base::error::{Error, ErrorKind, Result, lossy};
use h5fs_base::geometry::element_count;
use h5fs_base::model::{ByteOrder, Class, NewDataset, ObjectType};
use h5fs_codec::Spec;

/// `full_name` is the xattr's name, with its `user.`.
pub fn set_xattr(
    editor: &Editor,
    subject: &mut Subject,
    full_name: &[u8],
    value: &[u8],
    expect: Expect,
    setter: Setter,
) -> Result<()> {
    editor.transaction.check_room()?;
    let name = XattrName::parse(full_name).ok_or(Error::quiet(ErrorKind::NotImplemented))?;
    let filters =
        (setter.is_copier && matches!(name, XattrName::Property(Property::Filters))).then(|| writable(value));
    let value = filters.as_ref().map_or(value, String::as_bytes);
    match (&subject.role, name) {
        (_, XattrName::Manifest) => copies::receive(editor, subject, value, setter.process),
        (Role::Import(..), _) => {
            subject.for_each_staging(|staging| staging.xattrs.push((full_name.into(), value.into())));
            Ok(())
        }
        (_, XattrName::Property(which)) => set_property(editor, subject, which, value),
        (role, XattrName::Attribute(shown)) => {
            attributes::set_shown(editor, role, shown, value, expect, setter)
        }
    }
}

/// Those of a copy's filters that h5fs can write. Its values are the same without the others.
fn writable(filters: &[u8]) -> String {
    lossy(filters).split('+').filter(|filter| filter.parse::<Spec>().is_ok()).collect::<Vec<_>>().join("+")
}

pub fn remove_xattr(editor: &Editor, role: &Role, name: &XattrName) -> Result<()> {
    match name {
        XattrName::Attribute(shown) => attributes::remove_shown(editor, role, shown),
        XattrName::Manifest => Ok(()),
        // `rsync -X` removes the xattrs that its new file has and the original lacks, so for what was a plain file
        // this succeeds and does nothing.
        XattrName::Property(_) => {
            let id = attributes::owner(role)?;
            let was_plain = matches!(editor.operand(role), Ok(Operand::Plain))
                || matches!(role, Role::Datatype(_))
                || editor.edits().described.contains_key(&id);
            if was_plain { Ok(()) } else { Err(Error::refused("user.h5fs.* cannot be removed")) }
        }
    }
}

fn set_property(editor: &Editor, subject: &mut Subject, which: Property, value: &[u8]) -> Result<()> {
    let present = xattr::property(editor.scope, &subject.role, which)?;
    let operand = editor.operand(&subject.role)?;
    let describing = Describing {
        property: which,
        is_unchanged: present.as_ref().is_some_and(|present| present.as_bytes() == value.trim_ascii()),
        is_being_replaced: subject.is_being_replaced(),
        was_plain: subject.role.object().is_some_and(|id| editor.edits().described.contains_key(&id)),
    };
    let intent = intent::describe(operand, describing)?;
    let Some(id) = subject.role.object().filter(|_| intent != Intent::Nothing) else { return Ok(()) };
    check_editable(id)?;
    match intent {
        Intent::Resize => resize(editor, id, value),
        Intent::Retype => {
            let mut description = editor.edits().described.get(&id).cloned().unwrap_or_default();
            description.set(which, value)?;
            describe(editor, subject, id, description)
        }
        _ => {
            let shape = view::full_shape(&*editor.transaction.dataset(id)?.array());
            if which == Property::Shape
                && parse_shape::<Vec<u64>>(value)?.get(1..) == Some(shape.get(1..).unwrap_or_default())
            {
                return Ok(());
            }
            let present = present.unwrap_or_default();
            let cause = format!("the new content is {}, and the dataset is {present}", lossy(value));
            subject.fail_staged(Error::invalid(cause))
        }
    }
}

/// Records what a plain file is to become, and converts it unless it is being written, as more xattrs may follow.
pub(super) fn describe(
    editor: &Editor,
    subject: &mut Subject,
    id: ObjectId,
    mut description: DatasetSpec,
) -> Result<()> {
    if editor.operand(&subject.role)? != Operand::Plain {
        let shape = xattr::property(editor.scope, &subject.role, Property::Shape)?;
        description.set(Property::Shape, shape.unwrap_or_default().as_bytes())?;
    }
    if subject.is_being_written() || !retype(editor, subject, id, &description)? {
        editor.edits().described.insert(id, description);
    }
    Ok(())
}

fn resize(editor: &Editor, id: ObjectId, value: &[u8]) -> Result<()> {
    let dataset = editor.transaction.dataset(id)?;
    let full_shape = parse_shape::<Vec<u64>>(value)?;
    let inner = dataset.handle().datatype().unfolded().0;
    let rank = dataset.array().shape().len();
    let shape = full_shape.strip_suffix(&inner[..]).filter(|shape| shape.len() == rank);
    let shape = shape.ok_or_else(|| Error::invalid("a dataset keeps its number of axes"))?;
    match dataset.handle().layout().chunking() {
        _ if shape == dataset.array().shape() => Ok(()),
        Some(_) => editor.transaction.edit_data(id)?.resize(shape).and_then(|()| editor.data_changed(id)),
        None => Err(Error::invalid("it is not chunked, so it cannot be resized")),
    }
}

/// Applies the `user.h5fs.*` xattrs that were set while the file was open, now that its last writer has
/// closed it.
pub(super) fn retype_if_described(editor: &Editor, subject: &mut Subject, id: ObjectId) -> Result<()> {
    let description = editor.edits().described.get(&id).filter(|description| !description.applied).cloned();
    let Some(description) = description else { return Ok(()) };
    if retype(editor, subject, id, &description)? {
        return Ok(());
    }
    if description.manifest.is_some_and(|manifest| manifest.object.is_some()) {
        editor.edits().described.remove(&id);
        return Err(Error::io(
            "its bytes do not fit the type and shape that were copied with them, so it is a plain file",
        ));
    }
    editor.with_hooks(|hooks| {
        hooks.stays_plain(id.address());
        Ok(())
    })
}

/// The group and the name under which the plain file `id` can be replaced.
fn only_link(editor: &Editor, subject: &Subject, id: ObjectId) -> Result<(Arc<GroupPath>, Vec<u8>)> {
    let slot = (subject.slot)()?;
    let group = editor.group(&slot)?;
    let link = tree::link_named(editor.transaction, &group, &slot.name)?.ok_or(Error::not_found())?;
    let old = editor.transaction.follow(&group.found, &link)?.object;
    match old.id == id && old.links == 1 {
        true => Ok((group, link.name)),
        false => Err(Error::refused("a file with several hard links cannot change its type")),
    }
}

/// Replaces a plain file with a dataset of the described type, shape and storage, with the same bytes and
/// attributes. Returns false, and replaces nothing, if the type and shape are missing or do not match the
/// file's size.
fn retype(editor: &Editor, subject: &mut Subject, id: ObjectId, description: &DatasetSpec) -> Result<bool> {
    let transaction = editor.transaction;
    let dataset = transaction.dataset(id)?;
    if let Some(ObjectType::Named(encoded)) = description.manifest.as_ref().and_then(|it| it.object.as_ref())
        && dataset.array().shape() == [0]
    {
        let (group, name) = only_link(editor, subject, id)?;
        datasets::add_named_type(editor, &group, &name, encoded, id)?;
        transaction.finish()?;
        editor.edits().described.remove(&id);
        return editor.renew(subject).map(|()| true);
    }
    let Some((new, order)) = description.plan_described(&editor.options.filters)? else { return Ok(false) };
    // An exact type may be another one that reads as bytes, such as PyTables' booleans.
    let is_still_plain = new.exact_type.is_none()
        && new.datatype == *dataset.handle().datatype()
        && new.space.maxshape == [None]
        && new.fill.is_none();
    // One that has been retyped before is read and written in the same order, whichever that is.
    let order = if is_plain(&dataset) { order } else { ByteOrder::Native };
    let content = Format::Raw
        .render(dataset.array(), &view::ViewContext { order, ..editor.scope.style.views.clone() })?;
    let size = content.size();
    if !new.datatype.is_variable()
        && element_count(&new.space.shape).saturating_mul(new.datatype.size as u64) != size
    {
        return Ok(false);
    }
    if is_plain(&dataset) && is_still_plain {
        return editor.with_hooks(|hooks| hooks.typed(id.address())).map(|()| false);
    }
    let mut staging = Staging::new(Role::View(None), editor.temporary_file()?, u64::MAX);
    staging.fill_from(&*content, size)?;
    if new.datatype.is_variable() && !has_its_values(&new, &staging)? {
        return Ok(false);
    }
    let (group, name) = only_link(editor, subject, id)?;
    if size >= WORTH_A_COMMIT {
        transaction.make_durable()?;
    }
    let object =
        datasets::add(editor, &group, &name, &new, Some(id), |_, dataset| fill(dataset, &staging, order))?;
    editor.with_hooks(|hooks| hooks.typed(object.id.address()))?;
    transaction.finish()?;
    let mut edits = editor.edits();
    edits.described.remove(&id);
    edits.described.insert(object.id, description.clone().into_applied());
    drop(edits);
    editor.renew(subject).map(|()| true)
}

/// Whether the staged content has as many variable-length values as the dataset takes.
fn has_its_values(new: &NewDataset, staging: &Staging) -> Result<bool> {
    if is_one_value(&new.datatype, &new.space.shape) {
        return Ok(staging.len() <= MAX_VALUE);
    }
    // The strings of an array datatype have a line each.
    let (inner, element) = new.datatype.unfolded();
    let lines_each = if element.class == Class::VarText { element_count(&inner) } else { 1 };
    Ok(count_lines(staging)? == element_count(&new.space.shape).saturating_mul(lines_each))
}
