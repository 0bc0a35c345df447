//! Saving with a backup: an editor renames the file aside, and then writes a new one under the old name.
//!
//! A new plain file would lose the type, the attributes and the links. So the original comes back for the
//! new content to replace, and a copy stays under the backup's name.

use super::attributes;
use super::editor::{Editor, Spot};
use crate::tree::Role;
use h5fs_base::error::{Error, Result};

pub struct Backup {
    name: Vec<u8>,
    /// The original dataset or attribute, which now has the backup's name.
    pub role: Role,
}

/// If `process` is creating this name because it has just renamed the original aside, returns that backup.
pub fn find(editor: &Editor, spot: &Spot, process: u32) -> Result<Option<Backup>> {
    let owner = spot.directory.role(editor.scope)?.object();
    let Some(moved) = owner.and_then(|owner| editor.notes().backup_of(owner, &spot.name, process)) else {
        return Ok(None);
    };
    let role = editor.role_at(&Spot { name: moved.backup.clone(), ..spot.clone() })?;
    let role = role.filter(|role| match role {
        Role::Attribute(..) => moved.dataset.is_none(),
        Role::Dataset(object) => Some(object.id) == moved.dataset && editor.write_intent(role).is_ok(),
        _ => false,
    });
    Ok(role.map(|role| Backup { name: moved.backup, role }))
}

/// Gives the original its name back and leaves a copy under the backup's name. Returns the original.
pub fn restore(editor: &Editor, spot: &Spot, backup: &Backup) -> Result<Role> {
    let owner = match &backup.role {
        Role::Attribute(id, name) => attributes::copy(editor, *id, name, &spot.name).map(|()| *id)?,
        Role::Dataset(object) => {
            let lineage = editor.group(spot)?;
            let (owner, aside) = (lineage.id(), lineage.path_to(&backup.name));
            editor.transaction.make_durable()?;
            let group = editor.transaction.edit_links(owner)?;
            group.move_link(&backup.name, &group, &spot.name)?;
            editor.transaction.copy_dataset(object.id, owner, &backup.name)?;
            let copy = group.child(&backup.name)?.address;
            editor.keep(|keeper| {
                keeper.moved(object.id.address(), &aside, &lineage.path_to(&spot.name))?;
                keeper.copied(object.id.address(), copy, aside)
            })?;
            owner
        }
        _ => return Err(Error::not_found()),
    };
    editor.notes().forget_backups_of(owner, &spot.name);
    editor.lookup(spot)?.role(editor.scope)
}
