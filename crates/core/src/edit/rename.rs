//! Renaming, which is also how `sed -i`, `rsync` and editors save.

use std::sync::Arc;

use super::editor::{DirSlot, Editor};
use super::fill::same_type;
use super::intent::{self, Intent, Moved, NewName, Operand};
use super::namespace::{check_unshared, link_behind};
use super::recent_edits::is_backup_name;
use super::staging::Staging;
use super::{attributes, backup, datasets, import, replace, saved_text};
use crate::tree::{self, GroupPath, ListedForm, Role, attribute_bytes, xattr};
use crate::view;
use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_base::model::{Link, LinkTarget, Manifest};

/// `process` is needed to recognise an editor that renames a file to a backup and then reuses its name.
pub fn rename(editor: &Editor, from: &DirSlot, to: &DirSlot, may_replace: bool, process: u32) -> Result<()> {
    editor.transaction.check_room()?;
    let source = editor.role_at(from)?.ok_or(Error::not_found())?;
    if !may_replace && editor.role_at(to)?.is_some() {
        return Err(Error::quiet(ErrorKind::AlreadyExists));
    }
    // Only a plain file, or an editor's temporary attribute, can supply the values of a text view. Anything
    // else takes over the view's name, or is refused.
    let is_text = editor.operand(&source) == Ok(Operand::Plain)
        || (matches!(source, Role::Attribute(..)) && is_temporary_name(&from.name, &to.name));
    let occupant = editor.occupant(to, if is_text { Editor::is_taken_over } else { Editor::gives_way })?;
    let backup = if occupant.is_none() { backup::find(editor, to, process)? } else { None };
    // Renaming the backup itself back to its old name is an ordinary rename.
    let backup = backup.filter(|backup| !is_same(&backup.role, &source));
    let holder = occupant.as_ref().or(backup.as_ref().map(|backup| &backup.role));
    let moved = moved(editor, &source, from, holder, to)?;
    let destination = NewName {
        inside: editor.inside(to)?,
        // A dataset that cannot be opened can still be renamed over.
        holds: match holder.map_or(Operand::Absent, |role| editor.operand(role).unwrap_or(Operand::Link)) {
            Operand::TextView if !is_text => Operand::View,
            operand => operand,
        },
        is_parsed: import::kind_of(editor, to)?.is_some(),
    };
    let goal = match (intent::rename(moved, destination)?, &source) {
        (Intent::Move, Role::Attribute(id, name)) => {
            attributes::change(editor, *id, name, |hooks, object| {
                hooks.rename_attribute(object, name, &to.name)
            })?;
            editor.edits().displace(*id, [name, &to.name], None, process);
            return Ok(());
        }
        (Intent::Move, _) => return move_link(editor, &source, from, to, process),
        (Intent::Copy, _) => return copy_view(editor, &source, to),
        (Intent::Import, _) => import::goal(editor, to)?,
        _ => match (occupant, backup, to.directory.role(editor.scope)?) {
            (Some(occupant), ..) => editor.write_intent(&occupant).map(|_| occupant)?,
            (None, Some(backup), _) => backup::restore(editor, to, &backup)?,
            (None, None, directory) => {
                Role::Attribute(directory.object().ok_or(Error::not_found())?, to.name.clone())
            }
        },
    };
    let mut staging = replace::new_staging(editor, goal)?;
    // A twin's bytes have come with their type.
    staging.raw_numbers.take_if(|_| moved == Moved::Twin);
    match &source {
        Role::Attribute(id, name) => saved_text::stage_attribute(editor, *id, name, &mut staging)?,
        _ => staging.fill_from(&*editor.content(&source)?, u64::MAX)?,
    }
    save(editor, &source, moved, from, staging)
}

/// For an editor that renames a text view to a backup before it saves. A view cannot move, so it stays, and
/// the backup is a plain file with its text.
fn copy_view(editor: &Editor, view: &Role, to: &DirSlot) -> Result<()> {
    let mut staging = Staging::new(Role::View(None), editor.temporary_file()?, u64::MAX);
    staging.fill_from(&*editor.content(view)?, u64::MAX)?;
    let group = editor.group(to)?;
    if let Some(link) = tree::link_named(editor.transaction, &group, &to.name)? {
        evict(editor, &group, &link, false)?;
    }
    datasets::create_plain_from(editor, &group, &to.name, &staging)
}

fn is_same(one: &Role, other: &Role) -> bool {
    match (one, other) {
        (Role::Attribute(one, one_name), Role::Attribute(other, other_name)) => {
            (one, one_name) == (other, other_name)
        }
        (Role::Dataset(one), Role::Dataset(other)) => one.id == other.id,
        _ => false,
    }
}

fn moved(
    editor: &Editor,
    source: &Role,
    from: &DirSlot,
    holder: Option<&Role>,
    to: &DirSlot,
) -> Result<Moved> {
    Ok(match (source, holder) {
        (Role::Attribute(id, _), _) => match to.directory.role(editor.scope)? {
            Role::Attributes(owner) if owner == *id => Moved::Attribute,
            _ => Moved::ForeignAttribute,
        },
        (Role::Array(..), _) if is_backup_name(&to.name, &from.name) && editor.takes_values(source) => {
            Moved::ViewToBackup
        }
        (Role::Dataset(_), _) if editor.operand(source) == Ok(Operand::Plain) => Moved::Plain,
        (Role::Dataset(object), _) if !editor.edits().described.contains_key(&object.id) => Moved::Other,
        (Role::Dataset(one), Some(Role::Dataset(other))) if is_temporary_name(&from.name, &to.name) => {
            // A dimension scale that is in use cannot be swapped for a new dataset, so a longer copy counts
            // as its twin too, and is written in place.
            let keeps_its_place = editor.with_hooks(|hooks| hooks.is_tied(other.id.address()))?;
            let space = editor.transaction.dataset(other.id)?.space();
            let one = editor.transaction.dataset(one.id)?.array();
            let other = editor.transaction.dataset(other.id)?.array();
            let has_grown = keeps_its_place
                && one.shape().get(1..) == other.shape().get(1..)
                && one.shape() > other.shape()
                && space.is_some_and(|space| space.allows(one.shape()));
            let is_twin = same_type(&*one, &*other)
                && (has_grown || view::full_shape(&*one) == view::full_shape(&*other));
            if is_twin { Moved::Twin } else { Moved::Retyped }
        }
        (Role::Dataset(_), _) => Moved::Retyped,
        _ => Moved::Other,
    })
}

/// Whether `name` is a temporary file for saving `of`. `rsync` uses `.NAME.XXXXXX`, where it cuts a long NAME
/// and drops a leading dot. `sed -i` uses `sedXXXXXX`.
fn is_temporary_name(name: &[u8], of: &[u8]) -> bool {
    let Some((stem, _)) = name.split_last_chunk::<6>() else { return false };
    let start = stem.strip_prefix(b".").and_then(|stem| stem.strip_suffix(b"."));
    stem == b"sed" || start.is_some_and(|start| of.strip_prefix(b".").unwrap_or(of).starts_with(start))
}

/// Applies the staged copy of the source's content, and removes the source.
fn save(editor: &Editor, source: &Role, moved: Moved, from: &DirSlot, mut staging: Staging) -> Result<()> {
    let transaction = editor.transaction;
    if let Role::Attribute(id, name) = source {
        replace::apply(editor, &staging)?;
        return attributes::remove(editor, *id, name);
    }
    let id = source.object().ok_or(Error::not_found())?;
    let group = editor.group(from)?;
    let link = tree::link_named(transaction, &group, &from.name)?.ok_or(Error::not_found())?;
    if let Role::Import(..) = staging.goal {
        for name in transaction.object(id)?.attribute_names()? {
            let value = attribute_bytes(transaction, id, &name)?.unwrap_or_default();
            staging.xattrs.push((xattr::xattr_name(&name), value));
        }
        let manifest = editor.edits().described.get(&id).and_then(|it| it.manifest.clone());
        if let Some(manifest) = manifest {
            staging.manifest = Some(Manifest { attributes: attributes::types_of(editor, id)?, ..manifest });
        }
        let noted = editor.with_hooks(|hooks| Ok(hooks.noted_attributes(id.address())))?;
        staging.xattrs.extend(noted.into_iter().map(|(name, value)| (xattr::xattr_name(&name), value)));
    }
    replace::apply(editor, &staging)?;
    if let (Moved::Twin, Role::Dataset(kept)) = (moved, &staging.goal) {
        attributes::take_over(editor, id, kept.id)?;
    }
    editor.remove_link(&group, &link.name)
}

fn move_link(editor: &Editor, source: &Role, from: &DirSlot, to: &DirSlot, process: u32) -> Result<()> {
    let transaction = editor.transaction;
    let (from_group, to_group) = (editor.group(from)?, editor.group(to)?);
    let link = link_behind(editor, &from_group, &from.name)?
        .ok_or_else(|| Error::refused("a view cannot be renamed"))?;
    // With `list=npy`, `mv a.npy b.npy` renames the dataset `a` to `b`.
    let is_form = matches!(source, Role::Array(..) | Role::Derived(_) | Role::View(_));
    let endings = editor.scope.style.list.iter().map(ListedForm::ending);
    let ending =
        endings.filter(|ending| is_form && from.name.ends_with(ending)).max_by_key(|ending| ending.len());
    let ending = ending.unwrap_or_default();
    let name = to.name.strip_suffix(ending).filter(|stem| !matches!(*stem, b"" | b".")).unwrap_or(&to.name);
    let stays_in_group = from_group.id() == to_group.id();
    if !stays_in_group {
        check_unshared(&from_group)?;
    }
    let is_group = matches!(source, Role::Group(_));
    if is_group && to_group.ancestry().any(|ancestor| Some(ancestor.id()) == source.object()) {
        return Err(Error::quiet(ErrorKind::InvalidInput));
    }
    if let (LinkTarget::Hard(address), false) = (&link.target, stays_in_group) {
        editor.with_hooks(|hooks| hooks.check_move(*address, &to_group.path_to(name)))?;
    }
    let replaced = tree::link_named(transaction, &to_group, name)?;
    match &replaced {
        Some(replaced) if stays_in_group && replaced.name == link.name => return Ok(()),
        Some(replaced) => evict(editor, &to_group, replaced, is_group)?,
        None if name == to.name && editor.occupant(to, Editor::gives_way)?.is_some() => {
            return Err(Error::refused("the new name is a view"));
        }
        None => {}
    }
    let name = replaced.as_ref().map_or(name, |replaced| &replaced.name);
    let links = transaction.edit_links(from_group.id())?;
    links.move_link(&link.name, &*transaction.edit_links(to_group.id())?, name)?;
    if let (LinkTarget::Hard(address), false) = (&link.target, is_group) {
        editor.with_hooks(|hooks| {
            hooks.moved(*address, &from_group.path_to(&link.name), &to_group.path_to(name))
        })?;
    }
    if let (Role::Dataset(object), LinkTarget::Hard(_), true) = (source, &link.target, stays_in_group)
        && matches!(editor.operand(source), Ok(Operand::Dataset(_)))
    {
        editor.edits().displace(from_group.id(), [&link.name, name], Some(object.id), process);
    }
    Ok(())
}

/// Removes what a rename replaces.
fn evict(editor: &Editor, group: &Arc<GroupPath>, link: &Link, for_group: bool) -> Result<()> {
    check_unshared(group)?;
    match tree::of_link(editor.transaction, group, link).role(editor.scope)? {
        Role::Group(_) if !for_group => Err(Error::quiet(ErrorKind::IsADirectory)),
        Role::Group(child) if editor.transaction.group(child.id())?.link_count()? > 0 => {
            Err(Error::quiet(ErrorKind::DirectoryNotEmpty))
        }
        _ => editor.remove_link(group, &link.name),
    }
}
