//! Setting and removing xattrs. `user.h5fs.*` resizes a dataset, or makes one of a plain file.

use super::attributes::{self, Expect, Setter};
use super::datasets::{self, WORTH_A_COMMIT};
use super::description::{Description, parse_shape};
use super::editor::{Editor, Subject};
use super::fill::{LARGEST_VALUE, count_lines, fill};
use super::intent::{self, Aspect, Describing, Intent, Request, Thing};
use super::stage::Stage;
use crate::array::is_plain;
use crate::error::{Error, Result, lossy};
use crate::geometry::element_count;
use crate::model::ByteOrder;
use crate::tree::xattr::{self, Name, Property};
use crate::tree::{self, Role};
use crate::view::{self, Format};
use crate::volume::{ObjectId, check_editable};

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
    match (&subject.role, Name::parse(full_name).ok_or(Error::quiet(libc::EOPNOTSUPP))?) {
        (Role::Import(..), _) => {
            for writer in &subject.writers {
                writer
                    .state()
                    .stage
                    .iter_mut()
                    .for_each(|stage| stage.xattrs.push((full_name.into(), value.into())));
            }
            Ok(())
        }
        (_, Name::Property(which)) => set_property(editor, subject, which, value),
        (role, Name::Attribute(shown)) => attributes::set_shown(editor, role, shown, value, expect, setter),
    }
}

pub fn remove_xattr(editor: &Editor, role: &Role, name: &Name) -> Result<()> {
    let Name::Attribute(shown) = name else {
        // `rsync -X` removes the xattrs that its new file has and the original lacks, so for a plain file
        // this succeeds and does nothing.
        let id = attributes::owner(role)?;
        let was_plain = editor.thing(role) == Ok(Thing::Plain) || editor.notes().described.contains_key(&id);
        return if was_plain { Ok(()) } else { Err(Error::refused("user.h5fs.* cannot be removed")) };
    };
    attributes::remove_shown(editor, role, shown)
}

fn set_property(editor: &Editor, subject: &mut Subject, which: Property, value: &[u8]) -> Result<()> {
    let present = xattr::property(editor.scope, &subject.role, which)?;
    let thing = editor.thing(&subject.role)?;
    let describing = Describing {
        aspect: match which {
            Property::Dtype => Aspect::Dtype,
            Property::Shape => Aspect::Shape,
            Property::Chunks | Property::Maxshape | Property::Filters => Aspect::Storage,
        },
        is_unchanged: present.as_ref().is_some_and(|present| present.as_bytes() == value.trim_ascii()),
        is_being_replaced: subject.writers.iter().any(|writer| writer.is_replacing()),
        was_plain: subject.role.object().is_some_and(|id| editor.notes().described.contains_key(&id)),
    };
    let intent = intent::decide(Request::Describe(thing, describing))?;
    let Some(id) = subject.role.object().filter(|_| intent != Intent::Nothing) else { return Ok(()) };
    check_editable(id)?;
    match intent {
        Intent::Resize => resize(editor, id, value),
        Intent::Retype => {
            let mut description = editor.notes().described.get(&id).cloned().unwrap_or_default();
            description.set(which, value)?;
            if thing != Thing::Plain {
                let shape = xattr::property(editor.scope, &subject.role, Property::Shape)?;
                description.set(Property::Shape, shape.unwrap_or_default().as_bytes())?;
            }
            // While the file is open for writing, more xattrs may follow, so retyping waits for its `close`.
            if subject.is_being_written() || !retype(editor, subject, id, &description)? {
                editor.notes().described.insert(id, description);
            }
            Ok(())
        }
        _ => {
            let shape = view::full_shape(&*editor.transaction.dataset(id)?.array());
            if which == Property::Shape
                && parse_shape::<Vec<u64>>(value)?.get(1..) == Some(shape.get(1..).unwrap_or_default())
            {
                return Ok(());
            }
            let present = present.unwrap_or_default();
            let error =
                Error::invalid(format!("the new content is {}, and the dataset is {present}", lossy(value)));
            for writer in &subject.writers {
                writer.state().stage.iter_mut().for_each(|stage| drop(stage.fail(error.clone())));
            }
            Err(error)
        }
    }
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
    let description = editor.notes().described.get(&id).filter(|description| !description.applied).cloned();
    if let Some(description) = description
        && !retype(editor, subject, id, &description)?
    {
        editor.keep(|keeper| {
            keeper.stays_plain(id.address());
            Ok(())
        })?;
    }
    Ok(())
}

/// Replaces a plain file with a dataset of the described type, shape and storage, with the same bytes and
/// attributes. Returns false, and replaces nothing, if the type and shape are missing or do not match the
/// file's size.
fn retype(editor: &Editor, subject: &mut Subject, id: ObjectId, description: &Description) -> Result<bool> {
    let transaction = editor.transaction;
    let (Some(datatype), Some(shape)) = (&description.datatype, &description.shape) else { return Ok(false) };
    let new = description.plan(datatype.clone(), shape, &editor.options.filters);
    let dataset = transaction.dataset(id)?;
    // The bytes are in the byte order that the dtype names, and are stored in that order too.
    let as_stored = view::Context { order: ByteOrder::File, ..editor.scope.style.views.clone() };
    let content = Format::Raw.render(dataset.array(), &as_stored)?;
    let count = element_count(shape);
    let size = content.size();
    let stays_plain =
        is_plain(&dataset) && *datatype == *dataset.handle().datatype() && new.space.maxshape == [None];
    if !datatype.is_variable() && count.saturating_mul(datatype.size as u64) != size {
        return Ok(false);
    }
    if stays_plain {
        return editor.keep(|keeper| keeper.typed(id.address())).map(|()| false);
    }
    let mut stage = Stage::new(Role::View(None), editor.temporary_file()?, u64::MAX);
    stage.fill_from(&*content, size)?;
    if datatype.is_variable()
        && if shape.is_empty() { size > LARGEST_VALUE } else { count_lines(&stage)? != count }
    {
        return Ok(false);
    }
    let spot = (subject.spot)()?;
    let group = editor.group(&spot)?;
    let link = tree::link_named(transaction, &group, &spot.name)?.ok_or(Error::quiet(libc::ENOENT))?;
    let old = transaction.follow(&group.found, &link)?.object;
    if old.id != id || old.links > 1 {
        return Err(Error::refused("a file with several hard links cannot change its type"));
    }
    if size >= WORTH_A_COMMIT {
        transaction.make_durable()?;
    }
    let object = datasets::add(editor, &group, &link.name, &new, Some(id), |_, dataset| {
        fill(dataset, &stage, ByteOrder::File)
    })?;
    editor.keep(|keeper| keeper.typed(object.id.address()))?;
    transaction.finish()?;
    let mut notes = editor.notes();
    notes.described.remove(&id);
    notes.described.insert(object.id, description.clone().into_applied());
    drop(notes);
    editor.renew(subject).map(|()| true)
}
