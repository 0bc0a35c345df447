//! Removing what an import replaces, which may be a whole group.

use std::sync::Arc;

use crate::edit::editor::Editor;
use crate::edit::namespace::check_unshared;
use crate::tree::{self, Lineage, Role};
use h5fs_base::error::{Error, Result, lossy};
use h5fs_base::model::{Link, LinkTarget};

/// Removes a link, and everything below it that no other link leads to.
pub fn remove(editor: &Editor, group: &Arc<Lineage>, link: &Link) -> Result<()> {
    check_unshared(group)?;
    check_unreferenced(editor, link)?;
    let mut scales = Vec::new();
    empty(editor, group, link, &mut scales)?;
    scales.into_iter().try_for_each(|(group, name)| editor.remove_link(&group, &name))?;
    editor.remove_link(group, &link.name)
}

fn check_unreferenced(editor: &Editor, link: &Link) -> Result<()> {
    match link.target {
        LinkTarget::Hard(address) if editor.is_referenced(editor.transaction.id_at(address))? => {
            Err(Error::refused(format!("a reference leads to {}, and would dangle", lossy(&link.name))))
        }
        _ => Ok(()),
    }
}

/// Removes the datasets below a link one by one, so that `bookkeeping` sees each go. Dimension scales that
/// are in use can go only after their users, and are left in `scales`.
fn empty(
    editor: &Editor,
    parent: &Arc<Lineage>,
    link: &Link,
    scales: &mut Vec<(Arc<Lineage>, Vec<u8>)>,
) -> Result<()> {
    let transaction = editor.transaction;
    let group = match tree::of_link(transaction, parent, link).role(editor.scope)? {
        Role::Group(group) if !group.is_alias && matches!(link.target, LinkTarget::Hard(_)) => group,
        _ => return Ok(()),
    };
    for link in transaction.links(group.id())? {
        h5fs_base::cancel::check()?;
        check_unreferenced(editor, &link)?;
        match (tree::of_link(transaction, &group, &link).role(editor.scope)?, &link.target) {
            (Role::Dataset(object), LinkTarget::Hard(_))
                if transaction.object(object.id)?.scale_users()?.is_empty() =>
            {
                editor.remove_link(&group, &link.name)?;
            }
            (Role::Dataset(_), LinkTarget::Hard(_)) => scales.push((group.clone(), link.name)),
            _ => empty(editor, &group, &link, scales)?,
        }
    }
    Ok(())
}
