//! Removing what an import replaces, which may be a whole group.

use std::sync::Arc;

use crate::edit::editor::Editor;
use crate::edit::namespace::check_unshared;
use crate::tree::{self, GroupPath, Role};
use crate::volume::{ObjectStat, Visit};
use h5fs_base::error::{Error, Result, lossy};
use h5fs_base::model::{Kind, Link, LinkTarget};

/// Removes a link, and everything below it that no other link leads to.
pub fn remove(editor: &Editor, parent: &Arc<GroupPath>, link: &Link) -> Result<()> {
    check_unshared(parent)?;
    check_unreferenced(editor, link)?;
    match tree::of_link(editor.transaction, parent, link).role(editor.scope)? {
        Role::Group(group) if !group.is_alias => remove_datasets(editor, &group)?,
        _ => {}
    }
    editor.remove_link(parent, &link.name)
}

fn check_unreferenced(editor: &Editor, link: &Link) -> Result<()> {
    match link.target {
        LinkTarget::Hard(address) if editor.is_referenced(editor.transaction.id_at(address))? => {
            Err(Error::refused(format!("a reference leads to {}, and would dangle", lossy(&link.name))))
        }
        _ => Ok(()),
    }
}

/// Removes datasets one by one, so that the write hooks see each. Dimension scales are removed after their users.
fn remove_datasets(editor: &Editor, top: &GroupPath) -> Result<()> {
    let (mut walk, mut scales) = (editor.transaction.walk(top.id()), Vec::new());
    while let Some(Visit { group, link, object, .. }) = walk.next().transpose()? {
        check_unreferenced(editor, &link)?;
        let Ok(Some(ObjectStat { id, kind, links })) = object else { continue };
        if kind == Kind::Dataset {
            let path = [&top.found.path, walk.path()].concat();
            match editor.transaction.object(id)?.scale_users()?.is_empty() {
                true => editor.remove_path(group, &path)?,
                false => scales.push((group, path)),
            }
        } else if links > 1 || top.ancestry().any(|above| above.id() == id) {
            walk.skip_below();
        }
    }
    scales.into_iter().try_for_each(|(group, path)| editor.remove_path(group, &path))
}
