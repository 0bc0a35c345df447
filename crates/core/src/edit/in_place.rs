//! Writing within a dataset, and growing it by whole rows.

use super::editor::Editor;
use super::rows::{Rows, Tail, partial_row};
use crate::array::is_plain;
use crate::tree::Role;
use crate::volume::ObjectId;
use h5fs_base::error::{Error, ErrorKind, Result};

fn cannot_grow() -> Error {
    Error::new(ErrorKind::TooLarge, "a view cannot grow")
}

/// Writes at `offset`, or appends if there is none. Bytes that end in the middle of a new row wait in a
/// [`Tail`].
pub fn write(editor: &Editor, role: &Role, offset: Option<u64>, data: &[u8]) -> Result<()> {
    let id = role.object().ok_or(Error::quiet(ErrorKind::Os(libc::EBADF)))?;
    let content = editor.content(role)?;
    let size = content.size();
    // A tail is stale if the dataset has been resized or rolled back since it was begun.
    if matches!(role, Role::Dataset(_))
        && editor.edits().tails.get(&id).is_some_and(|tail| tail.start != size)
    {
        drop_tail(editor, role);
    }
    let offset = offset.unwrap_or_else(|| size + editor.edits().tails.get(&id).map_or(0, Tail::end));
    let end = offset.saturating_add(data.len() as u64);
    let overwrite = |offset, data| {
        // The write hooks run first, as the write could not be rolled back if they failed.
        editor.data_changed(id)?;
        editor.transaction.edit_values(id)?.write_after_dry_run(|| content.write(offset, data))
    };
    if end <= size {
        return overwrite(offset, data);
    }
    let Role::Dataset(_) = role else { return Err(cannot_grow()) };
    let rows = Rows::in_bytes(&*editor.transaction.dataset(id)?);
    rows.check_room(end)?;
    let whole = end / rows.size * rows.size;
    let (inside, beyond) = data.split_at(whole.saturating_sub(offset) as usize);
    // The tail is written first, so that the dataset is unchanged if its temporary file runs out of space.
    let mut next_tail = None;
    if !beyond.is_empty() {
        let at = end - whole - beyond.len() as u64;
        match editor.edits().tails.get_mut(&id).filter(|_| whole == size) {
            Some(tail) => tail.write(at, beyond)?,
            None => next_tail.insert(Tail::new(whole, editor.temporary_file()?)).write(at, beyond)?,
        }
    }
    if whole > size {
        grow(editor, role, id, whole, offset, inside)?;
    } else if !inside.is_empty() {
        overwrite(offset, inside)?;
    }
    editor.transaction.finish()?;
    let mut edits = editor.edits();
    if whole > size {
        edits.tails.remove(&id);
    }
    edits.tails.extend(next_tail.map(|tail| (id, tail)));
    Ok(())
}

/// Whether the start of the dataset's next row has been written.
pub fn has_tail(editor: &Editor, role: &Role) -> bool {
    let start = role.object().and_then(|id| Some(editor.edits().tails.get(&id)?.start));
    start.is_some_and(|start| editor.content(role).is_ok_and(|content| content.size() == start))
}

/// Grows a dataset to `size` bytes, which are whole rows, and writes its tail and `data`. If a write fails,
/// the old size is restored.
fn grow(editor: &Editor, role: &Role, id: ObjectId, size: u64, offset: u64, data: &[u8]) -> Result<()> {
    editor.with_hooks(|hooks| hooks.growing(id.address()))?;
    let dataset = editor.transaction.edit_rows(id)?;
    let rows = Rows::in_bytes(&dataset);
    dataset.resize(&rows.shape_for(size))?;
    let written = editor.content(role).and_then(|content| {
        dataset.write_after_dry_run(|| {
            if let Some(tail) = editor.edits().tails.get(&id) {
                tail.replay(|offset, block| content.write(rows.total() + offset, block))?;
            }
            if data.is_empty() { Ok(()) } else { content.write(offset, data) }
        })
    });
    written.or_else(|error| dataset.resize(&rows.shape).and(Err(error)))?;
    editor.data_changed(id)
}

/// Grows a dataset by whole rows. Only a plain file can also shrink.
pub fn resize(editor: &Editor, role: &Role, size: u64) -> Result<()> {
    let Role::Dataset(object) = role else {
        return if size == editor.content(role)?.size() { Ok(()) } else { Err(cannot_grow()) };
    };
    let dataset = editor.transaction.dataset(object.id)?;
    let rows = Rows::in_bytes(&dataset);
    if is_plain(&dataset) {
        return editor.transaction.edit_data(object.id)?.resize(&[size]);
    }
    if size == rows.total() {
        return Ok(());
    }
    rows.check_room(size)?;
    if !size.is_multiple_of(rows.size) {
        return Err(Error::invalid(format!("{size} bytes are not whole rows of {} bytes", rows.size)));
    }
    grow(editor, role, object.id, size, 0, &[])?;
    editor.transaction.finish()?;
    editor.edits().tails.remove(&object.id);
    Ok(())
}

/// Drops a row whose end was never written, and reports the loss.
pub fn drop_tail(editor: &Editor, role: &Role) {
    if let Role::Dataset(object) = role
        && editor.edits().tails.remove(&object.id).is_some()
    {
        editor.transaction.lose(partial_row().about("part of a row was dropped"));
    }
}
