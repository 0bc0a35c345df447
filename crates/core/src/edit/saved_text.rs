//! Text as shells and editors save it: which line endings belong to a value, and which were added.

use super::attributes;
use super::editor::Editor;
use super::fill::transfer;
use super::recent_edits::SavedAttribute;
use super::staging::Staging;
use crate::array::Array;
use crate::tree::{Role, attribute_bytes};
use crate::view::{self, BYTE_ORDER_MARK};
use crate::volume::ObjectId;
use h5fs_base::error::Result;
use h5fs_base::model::{AttributeType, Class};

const BLOCK: usize = 4 << 20;
const MAX_SAVED_ATTRIBUTES: usize = 16;
const MAX_SAVED_LEN: usize = 1 << 20;

/// Gives an attribute the value that was saved in its file.
pub fn apply_to_attribute(editor: &Editor, owner: ObjectId, name: &[u8], staging: &Staging) -> Result<()> {
    let saved = staging.read(0, staging.len() as usize)?;
    if let Some([exact]) = staging.manifest.as_ref().map(|manifest| &manifest.attributes[..]) {
        return attributes::change(editor, owner, name, |hooks, object| {
            let hooks = hooks.for_copy();
            hooks.expect(object, &[AttributeType { name: name.to_vec(), ..exact.clone() }])?;
            match staging.is_new_attribute {
                true => hooks.fill_attribute(object, name, &saved),
                false => hooks.set_attribute(object, name, &saved),
            }
        });
    }
    let value = meant_value(editor, owner, name, staging, &saved)?;
    if !staging.is_new_attribute {
        return attributes::change(editor, owner, name, |hooks, object| {
            hooks.set_attribute(object, name, &value)
        });
    }
    attributes::change(editor, owner, name, |hooks, object| match staging.is_copy {
        true => hooks.for_copy().fill_attribute(object, name, &value),
        false => hooks.fill_attribute(object, name, &value),
    })?;
    let shown = attribute_bytes(editor.transaction, owner, name)?.unwrap_or_default();
    let saved_attributes = &mut editor.edits().saved_attributes;
    saved_attributes.retain(|it| it.owner != owner || it.name != name);
    if shown != saved && saved.len() <= MAX_SAVED_LEN {
        saved_attributes.push_front(SavedAttribute { owner, name: name.to_vec(), saved, shown });
        saved_attributes.truncate(MAX_SAVED_ATTRIBUTES);
    }
    Ok(())
}

fn meant_value(
    editor: &Editor,
    owner: ObjectId,
    name: &[u8],
    staging: &Staging,
    saved: &[u8],
) -> Result<Vec<u8>> {
    let form = editor.transaction.object(owner)?.attribute_form(name)?.filter(|_| !staging.is_new_attribute);
    let is_text = match &form {
        Some((datatype, _)) => !matches!(datatype.class, Class::Opaque { .. }),
        None => str::from_utf8(saved).is_ok() && !saved.contains(&0),
    };
    if staging.is_copy || !is_text {
        return Ok(saved.to_vec());
    }
    let present = if form.is_some() { attribute_bytes(editor.transaction, owner, name)? } else { None };
    let value = view::typed_value(saved, &present.unwrap_or_default());
    let is_original = |role: &Role| match role {
        Role::Attribute(id, other) if (*id, &other[..]) != (owner, name) => {
            attribute_bytes(editor.transaction, *id, other).is_ok_and(|it| it.as_deref() == Some(saved))
        }
        _ => false,
    };
    Ok(if *value == *saved || is_being_read(editor, is_original) {
        saved.to_vec()
    } else {
        value.into_owned()
    })
}

/// Whether the original of a copy is open for reading. That distinguishes `cp` from an editor: it still has
/// the original open when it closes the copy.
fn is_being_read(editor: &Editor, is_original: impl Fn(&Role) -> bool) -> bool {
    (editor.being_read)().iter().any(|entry| entry.role(editor.scope).is_ok_and(|role| is_original(&role)))
}

/// Stages the value of an attribute that is renamed over another.
pub fn stage_attribute(editor: &Editor, owner: ObjectId, name: &[u8], staging: &mut Staging) -> Result<()> {
    let shown = attribute_bytes(editor.transaction, owner, name)?.unwrap_or_default();
    let saved_attributes = &editor.edits().saved_attributes;
    let it = saved_attributes.iter().find(|it| it.owner == owner && it.name == name && it.shown == shown);
    staging.is_copy = it.is_none();
    staging.write(0, it.map_or(&shown, |it| &it.saved))
}

/// A copy of staged lines without the CRs and byte-order mark that a Windows editor has added. `None` if
/// there are none. The strings being replaced, `present`, show whether such characters are part of the
/// values.
pub fn trim_lines(editor: &Editor, present: &dyn Array, staging: &Staging) -> Result<Option<Staging>> {
    if staging.is_copy || present.datatype().class != Class::VarText || present.shape().is_empty() {
        return Ok(None);
    }
    let has_mark = staging.read(0, BYTE_ORDER_MARK.len())? == BYTE_ORDER_MARK;
    let (windows, unix) = count_endings(staging)?;
    let is_original = |role: &Role| match role {
        Role::Dataset(object) if Some(object.id) != staging.goal.object() => {
            editor
                .transaction
                .dataset(object.id)
                .is_ok_and(|it| it.handle().datatype().class == Class::VarText)
                && editor.content(role).is_ok_and(|content| content.size() == staging.len())
        }
        _ => false,
    };
    if (!has_mark && windows == 0) || is_being_read(editor, is_original) {
        return Ok(None);
    }
    let (mut count, mut returns, mut marked) = (0, 0, false);
    transfer(present, &present.tiling(), |_, elements| {
        for string in elements.bytes.chunks(present.datatype().size).map(|slot| elements.heap.get(slot)) {
            marked |= string.starts_with(BYTE_ORDER_MARK);
            returns += u64::from(string.ends_with(b"\r"));
            count += 1;
        }
        Ok(())
    })?;
    // The CRs were added if no old string ends in one, or if all lines now do and only some strings did.
    let has_added_returns = returns == 0 || (unix == 0 && !staging.is_addition && returns < count);
    let start = if has_mark && !marked { BYTE_ORDER_MARK.len() as u64 } else { 0 };
    let mut trimmed = Staging::new(staging.goal.clone(), editor.temporary_file()?, u64::MAX);
    for offset in (start..staging.len()).step_by(BLOCK) {
        let block = staging.read(offset, BLOCK + 1)?;
        let is_kept = |&at: &usize| !has_added_returns || !block[at..].starts_with(b"\r\n");
        let kept: Vec<u8> = (0..block.len().min(BLOCK)).filter(is_kept).map(|at| block[at]).collect();
        trimmed.write(trimmed.len(), &kept)?;
    }
    Ok(Some(trimmed))
}

/// How many lines of a text end in CR LF, and how many in LF alone.
fn count_endings(staging: &Staging) -> Result<(u64, u64)> {
    let (mut windows, mut unix) = (0, 0);
    let mut before_block = None;
    for offset in (0..staging.len()).step_by(BLOCK) {
        let block = staging.read(offset, BLOCK)?;
        for at in memchr::memchr_iter(b'\n', &block) {
            match block[..at].last().copied().or(before_block) {
                Some(b'\r') => windows += 1,
                _ => unix += 1,
            }
        }
        before_block = block.last().copied();
    }
    Ok((windows, unix))
}
