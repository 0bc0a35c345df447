//! Takes the [`Manifest`] that `cp -a`, `mv`, `rsync -X` and `tar --xattrs` bring from another mount.

use super::editor::{Editor, Subject};
use super::intent::Thing;
use super::retype;
use crate::error::{Error, Result};
use crate::model::{Class, Datatype, Manifest, ObjectType};
use crate::tree::Role;
use crate::volume::{ObjectId, check_editable};

/// Applies what a manifest has, and then fails if the copy lacks anything.
pub fn receive(editor: &Editor, subject: &mut Subject, text: &[u8], process: u32) -> Result<()> {
    let manifest = Manifest::parse(text)?;
    match (&subject.role, subject.role.attribute_owner()) {
        (Role::Import(..) | Role::Attribute(..), _) => {
            for writer in &subject.writers {
                writer.state().stage.iter_mut().for_each(|stage| stage.manifest = Some(manifest.clone()));
            }
        }
        (_, Some(id)) => {
            check_editable(id)?;
            editor.keep(|keeper| {
                keeper.for_process(process, true).expect(id.address(), &manifest.attributes)
            })?;
            describe(editor, subject, id, &manifest)?;
            editor.transaction.finish()?;
        }
        // A slice takes only the values.
        (_, None) => return Ok(()),
    }
    match manifest.left_out {
        Some(what) => Err(Error::io(format!("the copy lacks {what}"))),
        None => Ok(()),
    }
}

fn describe(editor: &Editor, subject: &mut Subject, id: ObjectId, manifest: &Manifest) -> Result<()> {
    if !matches!(subject.role, Role::Dataset(_) | Role::Array(..)) {
        return Ok(());
    }
    let known = editor.notes().described.get(&id).cloned();
    let is_being_replaced = subject.writers.iter().any(|writer| writer.is_replacing());
    if !is_being_replaced && (known.is_some() || editor.thing(&subject.role)? == Thing::Plain) {
        let mut description = known.unwrap_or_default();
        description.set_manifest(editor, manifest)?;
        return retype::describe(editor, subject, id, description);
    }
    // A dataset that exists keeps its type, so that has to give the values the same meaning.
    let Some(ObjectType::Dataset { datatype, .. }) = &manifest.object else { return Ok(()) };
    let (new, present) = (editor.decode_type(datatype)?, editor.transaction.dataset(id)?);
    if is_being_replaced && enum_names(&new) != enum_names(present.handle().datatype()) {
        let error = Error::io("the dataset's enum has other names than the copy's; remove it first");
        for writer in &subject.writers {
            writer.state().stage.iter_mut().for_each(|stage| drop(stage.fail(error.clone())));
        }
        return Err(error);
    }
    Ok(())
}

fn enum_names(datatype: &Datatype) -> Vec<(&[u8], i128)> {
    let mut all = Vec::new();
    datatype.for_each_leaf(0, &mut |_, leaf| {
        if let Class::Enum { names, .. } = &leaf.class {
            all.extend(names.iter().map(|(name, value)| (&name[..], *value)));
        }
    });
    all.sort();
    all
}
