//! Applying the [`Manifest`] that `cp -a`, `mv`, `rsync -X` and `tar --xattrs` bring from another mount.

use super::editor::{Editor, Subject};
use super::intent::Operand;
use super::{attributes, retype};
use crate::tree::Role;
use crate::volume::{ObjectId, check_editable};
use h5fs_base::error::{Error, Result, lossy};
use h5fs_base::model::{Class, Datatype, Manifest, ObjectType};

/// The attributes that change what stored values mean.
const DECODING: [&str; 7] =
    ["scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned", "units", "calendar"];

/// Applies what a manifest has, and then fails if the copy lacks anything.
pub fn receive(editor: &Editor, subject: &mut Subject, text: &[u8], process: u32) -> Result<()> {
    let manifest = Manifest::parse(text)?;
    match (&subject.role, subject.role.attribute_owner()) {
        (Role::Import(..) | Role::Attribute(..), _) => {
            subject.for_each_staging(|staging| staging.manifest = Some(manifest.clone()));
        }
        (_, Some(id)) => {
            check_editable(id)?;
            editor.with_hooks(|hooks| {
                hooks.for_process(process, true).expect(id.address(), &manifest.attributes)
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

/// Fails if an attribute that a copy's manifest names has not arrived, as when an intermediate file system had no
/// space for it.
pub fn check_arrived(editor: &Editor, subject: &Subject) -> Result<()> {
    let Some(id) = subject.role.attribute_owner() else { return Ok(()) };
    attributes::check_expected(editor, id)
}

fn describe(editor: &Editor, subject: &mut Subject, id: ObjectId, manifest: &Manifest) -> Result<()> {
    if !matches!(subject.role, Role::Dataset(_) | Role::Array(..)) {
        return Ok(());
    }
    let known = editor.edits().described.get(&id).cloned();
    let is_being_replaced = subject.is_being_replaced();
    if !is_being_replaced && (known.is_some() || editor.operand(&subject.role)? == Operand::Plain) {
        let mut description = known.unwrap_or_default();
        description.set_manifest(editor, manifest)?;
        return retype::describe(editor, subject, id, description);
    }
    // A dataset that exists keeps its type and its attributes, so those have to give the values the same meaning.
    let (Some(ObjectType::Dataset { datatype, .. }), true) = (&manifest.object, is_being_replaced) else {
        return Ok(());
    };
    let (new, present) = (editor.decode_type(datatype)?, editor.transaction.dataset(id)?);
    let own = present.handle().object().attribute_names()?;
    let is_copied = |name: &[u8]| manifest.attributes.iter().any(|it| it.name == name);
    let difference =
        match own.iter().find(|name| DECODING.iter().any(|it| it.as_bytes() == *name) && !is_copied(name)) {
            Some(name) => format!("has a {} that the copy lacks", lossy(name)),
            None if enum_names(&new) != enum_names(present.handle().datatype()) => {
                "has other names for its values".into()
            }
            None => return Ok(()),
        };
    subject.fail_staged(Error::io(format!("the dataset that is there {difference}; remove it first")))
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
