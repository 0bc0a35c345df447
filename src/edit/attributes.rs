//! Setting, renaming and removing attributes.

use super::editor::Editor;
use crate::catalog::Attribute;
use crate::error::{Error, Result, lossy};
use crate::tree::xattr::real_name;
use crate::tree::{Role, attribute_bytes};
use crate::view;
use crate::volume::{ObjectId, check_editable};

/// What `setxattr` asks of the attribute that it sets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expect {
    Anything,
    Absent,
    Present,
}

/// Parses `value` as the attribute's present type, unless there is none or it `is_new`.
pub(super) fn set(editor: &Editor, id: ObjectId, name: &[u8], value: &[u8], is_new: bool) -> Result<()> {
    let transaction = editor.transaction;
    check_editable(id)?;
    // Tools that copy xattrs set even those that could not be parsed, such as references.
    if attribute_bytes(transaction, id, name)?.is_some_and(|present| present == value) {
        return Ok(());
    }
    let set = || {
        let parsed = match transaction.object(id)?.attribute(name)?.filter(|_| !is_new) {
            Some(Attribute { datatype, shape: Some(shape), .. }) => {
                view::parse_attribute(value, &datatype, &shape)?
            }
            Some(_) => return Err(Error::invalid("its dataspace is null, so it has no room for a value")),
            None => view::infer_attribute(value),
        };
        transaction.edit(id)?.set_attribute(name, &parsed.datatype, &parsed.shape, &parsed.elements)
    };
    set().map_err(|error| error.about(format_args!("attribute {}", lossy(name))))
}

pub(super) fn remove(editor: &Editor, id: ObjectId, name: &[u8]) -> Result<()> {
    editor.transaction.edit(id)?.remove_attribute(name)
}

/// The copy has the same stored type.
pub(super) fn copy(editor: &Editor, id: ObjectId, name: &[u8], new_name: &[u8]) -> Result<()> {
    let object = editor.transaction.edit(id)?;
    object.copy_attribute(name, &object, new_name)
}

pub(super) fn owner(role: &Role) -> Result<ObjectId> {
    role.attribute_owner()
        .ok_or_else(|| Error::refused("only groups, datasets and datatypes have attributes"))
}

/// `shown` is the attribute's name among the xattrs, without `user.`.
pub(super) fn set_shown(
    editor: &Editor,
    role: &Role,
    shown: &[u8],
    value: &[u8],
    expect: Expect,
) -> Result<()> {
    let id = owner(role)?;
    let object = editor.transaction.object(id)?;
    let name = real_name(&object, shown)?;
    match (expect, object.has_attribute(&name)?) {
        (Expect::Present, false) => Err(Error::quiet(libc::ENODATA)),
        (Expect::Absent, true) => Err(Error::quiet(libc::EEXIST)),
        _ => set(editor, id, &name, value, false),
    }
}

pub(super) fn remove_shown(editor: &Editor, role: &Role, shown: &[u8]) -> Result<()> {
    let id = owner(role)?;
    let object = editor.transaction.object(id)?;
    let name = real_name(&object, shown)?;
    if object.has_attribute(&name)? { remove(editor, id, &name) } else { Err(Error::quiet(libc::ENODATA)) }
}

/// Gives `to` the attributes of `from` and no others. Those that it has already keep their types.
pub(super) fn take_over(editor: &Editor, from: ObjectId, to: ObjectId) -> Result<()> {
    let names = editor.transaction.object(from)?.attribute_names()?;
    for name in editor.transaction.object(to)?.attribute_names()? {
        if !names.contains(&name) {
            remove(editor, to, &name)?;
        }
    }
    names.iter().try_for_each(|name| {
        set(editor, to, name, &attribute_bytes(editor.transaction, from, name)?.unwrap_or_default(), false)
    })
}
