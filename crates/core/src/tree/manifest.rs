//! Makes an entry's [`Manifest`], by which a copy into another mount gets the same types.

use std::sync::Arc;

use super::xattr::{self, MAX_SIZE};
use super::{Role, Scope};
use crate::array::{Dataset, InMemory, is_plain};
use crate::bookkeeping;
use crate::catalog::ObjectHandle;
use crate::view::{self, Format};
use h5fs_base::error::{Result, lossy};
use h5fs_base::geometry::element_count;
use h5fs_base::model::{AttributeType, Datatype, Manifest, ObjectType};

/// In the oldest format, an attribute's name, type and values have to fit in 64 KiB.
const MAX_IN_OLD_FORMAT: u64 = 60 << 10;

/// The typed dataset whose stored values, or a slice of them, are this file's bytes.
fn typed_dataset(scope: Scope, role: &Role) -> Result<Option<Arc<Dataset>>> {
    match (role.array(), role.attribute_source()) {
        (Some((_, Format::Raw | Format::Npy)), Some(id)) => {
            let snapshot = scope.snapshot()?;
            let dataset = snapshot.dataset(id)?;
            // Bitfields read as bytes too. A file stored through a mount is never one, which saves a worker call.
            let is_bytes = is_plain(&dataset)
                && (snapshot.status(id)?.is_some()
                    || !dataset.handle().describe_type()?.contains("bitfield"));
            Ok((!is_bytes).then_some(dataset))
        }
        _ => Ok(None),
    }
}

/// Whether an entry without attributes has a manifest all the same.
pub fn is_typed(scope: Scope, role: &Role) -> bool {
    matches!(role, Role::Datatype(_) | Role::Attribute(..)) || !matches!(typed_dataset(scope, role), Ok(None))
}

/// `None` for an entry that has neither a type nor attributes.
pub fn manifest(scope: Scope, role: &Role) -> Result<Option<Manifest>> {
    let mut manifest = Manifest::default();
    if let Role::Attribute(owner, name) = role {
        add_attributes(&mut manifest, &scope.snapshot()?.object(*owner)?, vec![name.clone()], false)?;
        return Ok(Some(manifest));
    }
    let Some(id) = role.attribute_source() else { return Ok(None) };
    let object = scope.snapshot()?.object(id)?;
    let names = xattr::attributes_of(role, &object)?;
    if names.is_empty() && !is_typed(scope, role) {
        return Ok(None);
    }
    if let Role::Datatype(_) = role {
        manifest.object = Some(ObjectType::Named(object.encoded_type()?));
    } else if let Some(dataset) = typed_dataset(scope, role)? {
        let datatype = dataset.handle().datatype().clone();
        let is_npy = matches!(role, Role::Array(_, Format::Npy));
        if datatype.has_references() {
            manifest.left_out = Some("its references".into());
        } else if is_npy && datatype.is_variable() && datatype != Datatype::VAR_TEXT {
            manifest.left_out = Some("its type, as a .npy gives strings a fixed length".into());
        } else {
            let text = |elements| {
                view::attribute_bytes(&InMemory { datatype: datatype.clone(), shape: Vec::new(), elements })
            };
            manifest.object = Some(ObjectType::Dataset {
                datatype: object.encoded_type()?,
                is_null: dataset.space().is_none(),
                fill: Some(text(dataset.handle().fill_value()?))
                    .filter(|fill| *fill != text(vec![0; datatype.size].into())),
            });
        }
    }
    let (listed, unlisted) = xattr::split_listed(&object, names);
    if let Some(name) = unlisted.iter().find(|name| !bookkeeping::is_derived(name)) {
        leave_out(&mut manifest, name, "for which Linux's 64 KiB of xattrs have no room");
    }
    if let Some(name) = listed.iter().find(|name| !xattr::can_name(name)) {
        leave_out(&mut manifest, name, "whose name is too long for an xattr");
    }
    add_attributes(&mut manifest, &object, listed, matches!(role, Role::Group(_)))?;
    if manifest.to_text()?.len() > MAX_SIZE {
        manifest =
            Manifest { left_out: Some("its types, which take over 64 KiB".into()), ..Manifest::default() };
    }
    Ok(Some(manifest))
}

fn leave_out(manifest: &mut Manifest, attribute: &[u8], cause: &str) {
    manifest
        .left_out
        .get_or_insert_with(|| format!("attribute {}, {cause}", view::excerpt(lossy(attribute))));
}

fn add_attributes(
    manifest: &mut Manifest,
    object: &ObjectHandle,
    names: Vec<Vec<u8>>,
    is_group: bool,
) -> Result<()> {
    let names: Vec<_> = names.into_iter().filter(|name| !bookkeeping::is_by_path(name)).collect();
    for (name, typed) in names.iter().zip(object.attribute_types(&names)?) {
        let checked = typed.and_then(|(exact, datatype)| {
            Ok((why_not_copyable(object, &exact, &datatype, is_group)?, exact))
        });
        match checked {
            Ok((None, exact)) => manifest.attributes.push(exact),
            Ok((Some(cause), _)) => leave_out(manifest, name, cause),
            Err(error) if h5fs_base::cancel::caused(&error) => return Err(error),
            Err(error) => leave_out(manifest, name, &format!("which cannot be read: {error}")),
        }
    }
    Ok(())
}

/// Why an attribute cannot be made again from its text, if it cannot.
fn why_not_copyable(
    object: &ObjectHandle,
    exact: &AttributeType,
    datatype: &Datatype,
    is_group: bool,
) -> Result<Option<&'static str>> {
    let Some(shape) = &exact.shape else { return Ok(None) };
    if datatype.has_references() {
        return Ok(Some("which holds references"));
    }
    // `mv` would not notice that the other file refuses it, as a directory is never closed.
    if is_group && element_count(shape).saturating_mul(datatype.size as u64) > MAX_IN_OLD_FORMAT {
        return Ok(Some("which is too large for a group of the oldest format"));
    }
    let mut has_text = datatype.is_variable();
    datatype.for_each_leaf(0, &mut |_, leaf| has_text |= view::is_string(leaf));
    // A lone string is its bytes. In JSON, U+FFFD represents those that are not UTF-8.
    if !has_text || (shape.is_empty() && view::is_string(datatype)) {
        return Ok(None);
    }
    let text = xattr::bytes_of(object, &exact.name)?.unwrap_or_default();
    Ok(view::has_replaced_text(&text).then_some("whose strings are not UTF-8"))
}
