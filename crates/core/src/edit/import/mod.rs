//! Storing what [`import`](crate::import) has opened, for `h5fs import` and for files copied into a mount.

mod existing;
mod importing;
mod npy;
mod placing;
mod removal;
mod storage;

use std::sync::Arc;

pub use importing::Importing;

use super::attributes;
use super::editor::{DirSlot, Editor};
use super::staging::Staging;
use crate::import::{self, Context, Input, Report};
use crate::tree::{self, Existing, GroupPath, ImportKind, Role};
use h5fs_base::error::Result;

/// How a new file in this slot becomes an object, and that object's name. `None` for a plain file.
pub(super) fn kind_of<'a>(editor: &Editor, slot: &'a DirSlot) -> Result<Option<(ImportKind, &'a [u8])>> {
    Ok(match slot.directory.role(editor.scope)? {
        Role::ImportDir(_, existing) => {
            import::stem(&slot.name).map(|stem| (ImportKind::Imported(existing), stem))
        }
        _ => tree::split_npy(&slot.name).map(|stem| (ImportKind::Npy, stem)),
    })
}

/// The [`Staging::goal`] for a new file in this slot. A name that is taken is refused now, before any data is
/// copied.
pub(super) fn goal(editor: &Editor, slot: &DirSlot) -> Result<Role> {
    let group = editor.group(slot)?;
    let (kind, stem) = kind_of(editor, slot)?.unwrap_or((ImportKind::Npy, &slot.name));
    if kind == ImportKind::Npy {
        npy::predecessor(editor, &group, stem)?;
        return Ok(Role::Import(group, stem.to_vec(), kind));
    }
    if kind == ImportKind::Imported(Existing::Refuse)
        && tree::link_named(editor.transaction, &group, stem)?.is_some()
    {
        return Err(placing::taken(stem, ".import.append/ or .import.replace/"));
    }
    Ok(Role::Import(group, slot.name.clone(), kind))
}

struct Log;

impl Report for Log {
    fn note(&self, text: &str) {
        log::warn!("{text}");
    }
}

pub(super) fn apply(
    editor: &Editor,
    group: &Arc<GroupPath>,
    name: &[u8],
    kind: ImportKind,
    staging: &Staging,
) -> Result<()> {
    let ImportKind::Imported(existing) = kind else { return npy::apply(editor, group, name, staging) };
    let stem = import::stem(name).unwrap_or(name);
    editor.transaction.make_durable()?;
    let context = Context {
        options: &Default::default(),
        report: &Log,
        threads: editor.scope.style.views.engine.threads.count(),
        destination: editor.transaction.main().path(),
    };
    let input = Input::unnamed(name, staging.file()?.clone())?;
    Importing { editor, context, existing }.put_file(group, stem, &input)?;
    let Some(link) = tree::link_named(editor.transaction, group, stem)? else { return Ok(()) };
    let id = editor.transaction.follow(&group.found, &link)?.object.id;
    attributes::set_staged(editor, id, staging)
}
