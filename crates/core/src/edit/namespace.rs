//! Making and removing directories and links.

use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::time::SystemTime;

use super::editor::{DirSlot, Editor};
use super::text_views::holds_values;
use super::{attributes, datasets};
use crate::tree::{self, GroupPath, Role};
use crate::view::Format;
use crate::volume::{ObjectId, components};
use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_base::model::{Kind, Link};

/// Refuses to remove an entry from below a group that has several hard links, as it would vanish under the
/// other names too.
pub(super) fn check_unshared(group: &GroupPath) -> Result<()> {
    match group.ancestry().any(|ancestor| ancestor.is_alias) {
        true => {
            Err(Error::refused("it is below a group that has other names too; rmdir removes one such name"))
        }
        false => Ok(()),
    }
}

/// Fails if the name exists, or if it looks like a mistyped slice of an existing dataset.
pub(super) fn check_free(editor: &Editor, slot: &DirSlot) -> Result<()> {
    match editor.lookup(slot) {
        Ok(_) => Err(Error::quiet(ErrorKind::AlreadyExists)),
        Err(error) if !error.is_absent() || (!error.is_quiet() && is_slice_of_values(&slot.name)) => {
            Err(error)
        }
        Err(_) => Ok(()),
    }
}

/// Whether a name looks like a writable slice, such as `d@99.csv` and `t@lat=99`.
fn is_slice_of_values(name: &[u8]) -> bool {
    let Some(at) = memchr::memrchr(b'@', name) else { return false };
    let slice = &name[at + 1..];
    let suffixed =
        memchr::memrchr(b'.', slice).and_then(|dot| Some((dot, Format::from_suffix(&slice[dot + 1..])?)));
    let (slice, format) = suffixed.map_or((slice, Format::Raw), |(dot, format)| (&slice[..dot], format));
    let slice = slice.strip_suffix(b".decoded").unwrap_or(slice);
    holds_values(format)
        && (slice.contains(&b'=') || slice.iter().all(|byte| b"0123456789:,.- ".contains(byte)))
}

/// The group in which something new is to get the slot's name.
fn group_for_new(editor: &Editor, slot: &DirSlot) -> Result<Arc<GroupPath>> {
    editor.transaction.check_room()?;
    let group = editor.group(slot)?;
    check_free(editor, slot).map(|()| group)
}

pub fn make_directory(editor: &Editor, slot: &DirSlot, mode: u16) -> Result<()> {
    let group = group_for_new(editor, slot)?;
    editor.transaction.only_add_to(group.id())?;
    let new = add_group(editor, &group, &slot.name)?;
    editor.transaction.set_status(new, Some(mode), Some(SystemTime::now()))
}

pub(super) fn add_group(editor: &Editor, parent: &GroupPath, name: &[u8]) -> Result<ObjectId> {
    editor.transaction.create_group(parent.id(), name)?;
    let address = editor.transaction.group(parent.id())?.child(name)?.address;
    editor.with_hooks(|hooks| hooks.created(address, parent.path_to(name)))?;
    Ok(editor.transaction.id_at(address))
}

pub fn make_file(editor: &Editor, slot: &DirSlot, mode: u16) -> Result<()> {
    let new = datasets::create_only_plain(editor, &*group_for_new(editor, slot)?, &slot.name)?;
    editor.transaction.set_status(new.id, Some(mode), None)
}

pub fn link(editor: &Editor, original: &Role, slot: &DirSlot) -> Result<()> {
    let group = group_for_new(editor, slot)?;
    match original {
        Role::Dataset(object) | Role::Datatype(object) if object.id.is_in_main_file() => {
            editor.with_hooks(|hooks| {
                hooks.check_link(Some(object.id.address()), &group.path_to(&slot.name))
            })?;
            let object = editor.transaction.edit(object.id)?;
            editor.transaction.edit_links(group.id())?.link_hard(&slot.name, &object)
        }
        Role::Dataset(_) | Role::Datatype(_) => Err(Error::quiet(ErrorKind::CrossesFiles)),
        _ => Err(Error::refused("HDF5 has hard links to objects only, not to views or symlinks")),
    }
}

pub fn symlink(editor: &Editor, slot: &DirSlot, text: &[u8]) -> Result<()> {
    let group = group_for_new(editor, slot)?;
    if tree::dead_end_target(text).is_some() {
        return Err(Error::refused(
            "it stands for a link that leads nowhere, which a symlink cannot make again",
        ));
    }
    let path = link_path(editor, &group, text);
    let path = path.ok_or_else(|| Error::refused("the symlink would lead out of the HDF5 file"))?;
    let found = editor.transaction.resolve(&group.found, &path).ok().map(|found| found.object.id);
    let address = found.filter(|id| id.is_in_main_file()).map(|id| id.address());
    editor.with_hooks(|hooks| hooks.check_link(address, &group.path_to(&slot.name)))?;
    editor.transaction.edit_links(group.id())?.link_soft(&slot.name, &path)
}

/// The HDF5 path for a symlink's text. HDF5 has no `..`, so such a path is made absolute.
fn link_path(editor: &Editor, group: &GroupPath, text: &[u8]) -> Option<Vec<u8>> {
    let (mut start, mut rest) = (group, text);
    if text.starts_with(b"/") {
        let mount_point = (editor.mounted_at)()?;
        let path = std::path::Path::new(std::ffi::OsStr::from_bytes(text));
        rest = path.strip_prefix(mount_point).ok()?.as_os_str().as_bytes();
        start = group.ancestry().last()?;
    } else if components(text).all(|name| name != b"..") {
        return Some(text.to_vec());
    }
    let mut names = Vec::new();
    for name in components(rest) {
        match name {
            b".." if names.pop().is_none() => start = start.parent.as_deref()?,
            b".." => {}
            _ => names.push(name.to_vec()),
        }
    }
    let path = [&start.found.path[..], &names].concat().join(&b'/');
    start.id().is_in_main_file().then(|| [&b"/"[..], &path].concat())
}

/// The link behind a name: the link of that name, or for a form that `list=` shows (`x.npy`), the
/// link to its dataset.
pub(super) fn link_behind(editor: &Editor, group: &GroupPath, name: &[u8]) -> Result<Option<Link>> {
    let snapshot = editor.transaction;
    if let Some(link) = tree::link_named(snapshot, group, name)? {
        return Ok(Some(link));
    }
    for stem in editor.scope.style.list.iter().filter_map(|form| name.strip_suffix(form.ending())) {
        if let Some(link) = tree::link_named(snapshot, group, stem)?
            && snapshot.follow(&group.found, &link).is_ok_and(|found| found.object.kind == Kind::Dataset)
        {
            return Ok(Some(link));
        }
    }
    Ok(None)
}

/// Whether removing this name would remove something, and not be refused as that of a view.
pub fn is_removable(editor: &Editor, slot: &DirSlot) -> Result<bool> {
    Ok(match slot.directory.role(editor.scope)? {
        Role::Group(group) => link_behind(editor, &group, &slot.name)?.is_some(),
        _ => matches!(editor.role_at(slot)?, Some(Role::Attribute(..) | Role::Link)),
    })
}

pub fn unlink(editor: &Editor, slot: &DirSlot) -> Result<()> {
    if let Role::Attribute(id, name) = editor.lookup(slot)?.role(editor.scope)? {
        return attributes::remove(editor, id, &name);
    }
    let group = editor.group(slot)?;
    let link =
        link_behind(editor, &group, &slot.name)?.ok_or_else(|| Error::refused("a view cannot be removed"))?;
    check_unshared(&group)?;
    editor.remove_link(&group, &link.name)
}

pub fn remove_directory(editor: &Editor, slot: &DirSlot) -> Result<()> {
    let group = editor.group(slot)?;
    let link = tree::link_named(editor.transaction, &group, &slot.name)?;
    let link = link.ok_or_else(|| Error::refused("a view cannot be removed"))?;
    let Role::Group(child) = tree::of_link(editor.transaction, &group, &link).role(editor.scope)? else {
        return Err(Error::quiet(ErrorKind::NotADirectory));
    };
    check_unshared(&group)?;
    if !child.is_alias && editor.transaction.group(child.id())?.link_count()? > 0 {
        return Err(Error::quiet(ErrorKind::DirectoryNotEmpty));
    }
    editor.remove_link(&group, &link.name)
}
