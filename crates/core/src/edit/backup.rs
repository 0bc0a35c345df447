//! Saving with a backup: an editor renames the file aside, and then writes a new one under the old name.
//!
//! A new plain file would lose the type, the attributes and the links. So the original comes back for the
//! new content to replace, and a copy stays under the backup's name.

use super::attributes;
use super::editor::{DirSlot, Editor};
use crate::tree::Role;
use h5fs_base::error::{Error, Result};

pub struct Backup {
    name: Vec<u8>,
    /// The original dataset or attribute, which now has the backup's name.
    pub role: Role,
}

/// If `process` is creating this name because it has just renamed the original aside, returns that backup.
pub fn find(editor: &Editor, slot: &DirSlot, process: u32) -> Result<Option<Backup>> {
    let owner = slot.directory.role(editor.scope)?.object();
    let Some(moved) = owner.and_then(|owner| editor.edits().backup_of(owner, &slot.name, process)) else {
        return Ok(None);
    };
    let role = editor.role_at(&DirSlot { name: moved.backup.clone(), ..slot.clone() })?;
    let role = role.filter(|role| match role {
        Role::Attribute(..) => moved.dataset.is_none(),
        Role::Dataset(object) => Some(object.id) == moved.dataset && editor.write_intent(role).is_ok(),
        _ => false,
    });
    Ok(role.map(|role| Backup { name: moved.backup, role }))
}

/// Gives the original its name back and leaves a copy under the backup's name. Returns the original.
pub fn restore(editor: &Editor, slot: &DirSlot, backup: &Backup) -> Result<Role> {
    let owner = match &backup.role {
        Role::Attribute(id, name) => attributes::copy(editor, *id, name, &slot.name).map(|()| *id)?,
        Role::Dataset(object) => {
            let group_path = editor.group(slot)?;
            let (owner, aside) = (group_path.id(), group_path.path_to(&backup.name));
            editor.transaction.make_durable()?;
            let group = editor.transaction.edit_links(owner)?;
            group.move_link(&backup.name, &group, &slot.name)?;
            editor.transaction.copy_dataset(object.id, owner, &backup.name)?;
            let copy = group.child(&backup.name)?.address;
            editor.with_hooks(|hooks| {
                hooks.moved(object.id.address(), &aside, &group_path.path_to(&slot.name))?;
                hooks.copied(object.id.address(), copy, aside)
            })?;
            owner
        }
        _ => return Err(Error::not_found()),
    };
    editor.edits().forget_backups_of(owner, &slot.name);
    editor.lookup(slot)?.role(editor.scope)
}
