//! Setting, renaming and removing attributes.

use super::editor::Editor;
use super::staging::Staging;
use crate::bookkeeping::HookCtx;
use crate::tree::xattr::{XattrName, real_name};
use crate::tree::{Role, attribute_bytes};
use crate::volume::{ObjectId, check_editable};
use h5fs_base::error::{Error, ErrorKind, Result, lossy};
use h5fs_base::model::{Address, AttributeType, Manifest};

/// Whether `setxattr` needs the attribute to be absent (`XATTR_CREATE`) or present (`XATTR_REPLACE`).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expect {
    Anything,
    Absent,
    Present,
}

/// The process that sets an xattr.
#[derive(Clone, Copy, Debug, Default)]
pub struct Setter {
    pub process: u32,
    /// Whether it is a program such as `cp`, which has read the value from another attribute.
    pub is_copier: bool,
}

/// Runs one change to an attribute, and names it in any error.
pub(super) fn change(
    editor: &Editor,
    id: ObjectId,
    name: &[u8],
    work: impl FnOnce(&HookCtx, Address) -> Result<()>,
) -> Result<()> {
    check_editable(id)?;
    // Fails if the object has been removed, as a new object may have its address by now.
    editor.transaction.object(id)?;
    let outcome = editor.with_hooks(|hooks| work(hooks, id.address()));
    outcome.map_err(|error| error.about(format_args!("attribute {}", lossy(name))))
}

/// Sets an attribute to a value that was read from another attribute, rather than typed.
pub(super) fn set_copied(editor: &Editor, id: ObjectId, name: &[u8], value: &[u8]) -> Result<()> {
    change(editor, id, name, |hooks, object| hooks.for_copy().set_attribute(object, name, value))
}

/// Announces a manifest's types for the attributes that are [copied](set_copied) next.
pub(super) fn expect(editor: &Editor, id: ObjectId, manifest: Option<&Manifest>) -> Result<()> {
    manifest
        .map_or(Ok(()), |it| editor.with_hooks(|hooks| hooks.for_copy().expect(id.address(), &it.attributes)))
}

/// Fails if an attribute whose type a copy has announced has not been set.
pub(super) fn check_expected(editor: &Editor, id: ObjectId) -> Result<()> {
    match editor.with_hooks(|hooks| hooks.missing_attribute(id.address()))? {
        Some(name) => {
            Err(Error::io(format!("the copy lacks attribute {}, which was lost on its way", lossy(&name))))
        }
        None => Ok(()),
    }
}

/// The types of all of an object's attributes.
pub(super) fn types_of(editor: &Editor, id: ObjectId) -> Result<Vec<AttributeType>> {
    let object = editor.transaction.object(id)?;
    let types = object.attribute_types(&object.attribute_names()?)?;
    types.into_iter().map(|typed| Ok(typed?.0)).collect()
}

/// Gives an object the attributes that were set as xattrs on its staging file, before it existed.
pub(super) fn set_staged(editor: &Editor, id: ObjectId, staging: &Staging) -> Result<()> {
    expect(editor, id, staging.manifest.as_ref())?;
    staging.xattrs.iter().try_for_each(|(name, value)| match XattrName::parse(name) {
        Some(XattrName::Attribute(shown)) => {
            set_copied(editor, id, &real_name(&editor.transaction.object(id)?, shown)?, value)
        }
        _ => Ok(()),
    })?;
    check_expected(editor, id)
}

pub(super) fn remove(editor: &Editor, id: ObjectId, name: &[u8]) -> Result<()> {
    change(editor, id, name, |hooks, object| hooks.remove_attribute(object, name))
}

/// Copies an attribute, with its stored type, to another name on the same object.
pub(super) fn copy(editor: &Editor, id: ObjectId, name: &[u8], new_name: &[u8]) -> Result<()> {
    let object = editor.transaction.edit(id)?;
    object.copy_attribute(name, &object, new_name)
}

pub(super) fn owner(role: &Role) -> Result<ObjectId> {
    role.attribute_owner()
        .ok_or_else(|| Error::refused("only groups, datasets and datatypes have attributes"))
}

/// Sets an attribute from an xattr. `shown` is the xattr's name without `user.`.
pub(super) fn set_shown(
    editor: &Editor,
    role: &Role,
    shown: &[u8],
    value: &[u8],
    expect: Expect,
    setter: Setter,
) -> Result<()> {
    let id = owner(role)?;
    let object = editor.transaction.object(id)?;
    let name = real_name(&object, shown)?;
    match (expect, object.has_attribute(&name)?) {
        (Expect::Present, false) => Err(Error::quiet(ErrorKind::NoSuchAttribute)),
        (Expect::Absent, true) => Err(Error::quiet(ErrorKind::AlreadyExists)),
        _ => change(editor, id, &name, |hooks, object| {
            hooks.for_process(setter.process, setter.is_copier).set_attribute(object, &name, value)
        }),
    }
}

pub(super) fn remove_shown(editor: &Editor, role: &Role, shown: &[u8]) -> Result<()> {
    let id = owner(role)?;
    let object = editor.transaction.object(id)?;
    let name = real_name(&object, shown)?;
    if object.has_attribute(&name)? {
        remove(editor, id, &name)
    } else {
        Err(Error::quiet(ErrorKind::NoSuchAttribute))
    }
}

/// Makes the attributes of `to` match those of `from`. Its
/// bookkeeping (such as `DIMENSION_LIST`) stays where that of `from` would be wrong for it.
pub(super) fn take_over(editor: &Editor, from: ObjectId, to: ObjectId) -> Result<()> {
    let names = editor.transaction.object(from)?.attribute_names()?;
    let is_kept = |name: &[u8]| editor.with_hooks(|hooks| hooks.is_kept(to.address(), name));
    for name in editor.transaction.object(to)?.attribute_names()? {
        if !names.contains(&name) && !is_kept(&name)? {
            remove(editor, to, &name)?;
        }
    }
    if editor.edits().described.get(&from).is_some_and(|description| description.manifest.is_some()) {
        expect(editor, to, Some(&Manifest { attributes: types_of(editor, from)?, ..Manifest::default() }))?;
    }
    names.iter().try_for_each(|name| {
        let value = attribute_bytes(editor.transaction, from, name)?.unwrap_or_default();
        match set_copied(editor, to, name, &value) {
            Err(error) if error.kind() == ErrorKind::Refused && is_kept(name)? => Ok(()),
            outcome => outcome,
        }
    })
}
