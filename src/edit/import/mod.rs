//! Storing what [`import`](crate::import) has opened, for `h5fs import` and for files copied into a mount.

mod existing;
mod npy;
mod placing;
mod storage;

use std::sync::Arc;

pub use placing::Importing;

use super::attributes;
use super::datasets::WORTH_A_COMMIT;
use super::editor::{Editor, Spot};
use super::stage::Stage;
use crate::error::{Error, Result};
use crate::import::{self, Context, Input, Report};
use crate::tree::xattr::Name;
use crate::tree::{self, Arrival, Existing, Lineage, Role};

/// How a new file at this spot becomes an object, and that object's name. `None` for a plain file.
fn arrival<'a>(editor: &Editor, spot: &'a Spot) -> Result<Option<(Arrival, &'a [u8])>> {
    Ok(match spot.directory.role(editor.scope)? {
        Role::Inbox(_, existing) => import::stem(&spot.name).map(|stem| (Arrival::Imported(existing), stem)),
        _ => tree::split_npy(&spot.name).map(|stem| (Arrival::Npy, stem)),
    })
}

/// Whether a new file at this spot is parsed, rather than kept as bytes.
pub(super) fn is_parsed(editor: &Editor, spot: &Spot) -> Result<bool> {
    Ok(arrival(editor, spot)?.is_some())
}

/// What a file at this spot is staged for. A name that is taken is refused now, before the copy.
pub(super) fn goal(editor: &Editor, spot: &Spot) -> Result<Role> {
    let group = editor.group(spot)?;
    let (arrival, stem) = arrival(editor, spot)?.unwrap_or((Arrival::Npy, &spot.name));
    if arrival == Arrival::Npy {
        npy::predecessor(editor, &group, stem)?;
        return Ok(Role::Import(group, stem.to_vec(), arrival));
    }
    if arrival == Arrival::Imported(Existing::Refuse)
        && tree::link_named(editor.transaction, &group, stem)?.is_some()
    {
        return Err(placing::taken(stem, ".import.append/ or .import.replace/"));
    }
    Ok(Role::Import(group, spot.name.clone(), arrival))
}

struct Log;

impl Report for Log {
    fn note(&self, text: &str) {
        log::warn!("{text}");
    }
}

pub(super) fn apply(
    editor: &Editor,
    group: &Arc<Lineage>,
    name: &[u8],
    arrival: Arrival,
    stage: &Stage,
) -> Result<()> {
    let existing = match arrival {
        Arrival::Npy => return npy::apply(editor, group, name, stage),
        // A shell closes the file after each command of `{ a; b; } > .import/t.csv`.
        Arrival::Imported(Existing::Refuse) if stage.was_applied() => Existing::Replace,
        Arrival::Imported(Existing::Append) if stage.was_applied() => {
            return Err(Error::refused("its first part was appended when it was closed; copy whole files"));
        }
        Arrival::Imported(existing) => existing,
    };
    if existing != Existing::Refuse || stage.len() >= WORTH_A_COMMIT {
        editor.transaction.make_durable()?;
    }
    let context = Context {
        options: &Default::default(),
        report: &Log,
        threads: editor.scope.style.views.engine.workers.threads(),
        destination: editor.transaction.main().path(),
    };
    let (input, stem) = (Input::unnamed(name, stage.file()?.clone())?, import::stem(name).unwrap_or(name));
    Importing { editor, context, existing }.put_file(group, stem, &input)?;
    let Some(link) = tree::link_named(editor.transaction, group, stem)? else { return Ok(()) };
    let id = editor.transaction.follow(&group.found, &link)?.object.id;
    stage.xattrs.iter().try_for_each(|(name, value)| match Name::parse(name) {
        Some(Name::Attribute(name)) => attributes::set_copied(editor, id, name, value),
        _ => Ok(()),
    })
}
