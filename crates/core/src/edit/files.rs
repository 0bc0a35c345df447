//! The lifecycle of a file that is written: from `open` or `create` through its writes to its last `close`.

use super::editor::{DirSlot, Editor, Subject};
use super::intent::{self, Intent, NewName, Operand, ValueForm};
use super::rows::partial_row;
pub use super::staging::imported;
use super::staging::{Basis, Staging};
use super::typed_numbers::RawNumbers;
pub use super::writer::Mode;
use super::writer::{Writer, killed};
use super::{attributes, backup, datasets, import, in_place, namespace, replace, retype, values};
use crate::tree::{Entry, Existing, ImportKind, Role};
use crate::view::Format;
use crate::volume::check_editable;
use h5fs_base::error::{Error, ErrorKind, Result};

/// Opens an existing file for writing. `entry` and `subject` are the same file.
pub fn open(editor: &Editor, subject: &mut Subject, entry: &Entry, mode: Mode) -> Result<Writer> {
    // `tar` and `cp` open a named datatype for writing, and write nothing.
    if let Role::Datatype(object) = subject.role {
        return check_editable(object.id).map(|()| Writer::new(mode, editor.transaction.epoch(), None));
    }
    if let Role::Import(_, _, ImportKind::Imported(_)) = subject.role {
        let staging = begin_import(editor, &(subject.slot)()?, mode)?;
        return Ok(Writer::new(mode, editor.transaction.epoch(), Some(staging)));
    }
    let starts_empty = mode.truncate || !(mode.read || mode.append);
    if (mode.truncate && editor.is_taken_over(entry)) || (mode.is_own_view && starts_empty) {
        let slot = (subject.slot)()?;
        datasets::create_plain(editor, &*editor.group(&slot)?, &slot.name)?;
        editor.transaction.finish()?;
        editor.renew(subject)?;
    }
    editor.write_intent(&subject.role)?;
    if !subject.is_being_written() {
        in_place::drop_tail(editor, &subject.role);
    }
    let writer = Writer::new(mode, editor.transaction.epoch(), None);
    if mode.truncate {
        truncate(editor, subject, Some(&writer), 0)?;
    }
    Ok(writer)
}

/// Creates a file and opens it. `process` is needed to recognise an editor that has just renamed the original
/// to a backup.
pub fn create(editor: &Editor, slot: &DirSlot, mode: Mode, process: u32) -> Result<(Entry, Writer)> {
    editor.transaction.check_room()?;
    namespace::check_free(editor, slot)?;
    let backup = backup::find(editor, slot, process)?;
    let destination = NewName {
        inside: editor.inside(slot)?,
        holds: backup.as_ref().map_or(Ok(Operand::Absent), |backup| editor.operand(&backup.role))?,
        is_parsed: import::kind_of(editor, slot)?.is_some(),
    };
    let staging = match (intent::create(destination)?, backup) {
        (Intent::Replace, Some(backup)) => {
            Some(replace::new_staging(editor, backup::restore(editor, slot, &backup)?)?)
        }
        (Intent::Import, _) => Some(begin_import(editor, slot, mode)?),
        (Intent::NewAttribute, _) if is_swap_file(&slot.name) => {
            return Err(Error::refused("an editor's swap file cannot be an attribute"));
        }
        (Intent::NewAttribute, _) => {
            let owner = slot.directory.role(editor.scope)?.object().ok_or(Error::not_found())?;
            attributes::change(editor, owner, &slot.name, |hooks, object| {
                hooks.reserve_attribute(object, &slot.name)
            })?;
            let mut staging = replace::new_staging(editor, Role::Attribute(owner, slot.name.clone()))?;
            staging.is_new_attribute = true;
            if mode.append {
                staging.basis = Some(Basis { revision: editor.revision(&staging.goal)?, len: 0 });
            }
            Some(staging)
        }
        _ => datasets::create_only_plain(editor, &*editor.group(slot)?, &slot.name).map(|_| None)?,
    };
    let entry = match &staging {
        Some(staging @ Staging { goal: Role::Import(..), .. }) => staging.arriving(),
        _ => editor.lookup(slot)?,
    };
    Ok((entry, Writer::new(mode, editor.transaction.epoch(), staging)))
}

fn begin_import(editor: &Editor, slot: &DirSlot, mode: Mode) -> Result<Staging> {
    match import::goal(editor, slot)? {
        Role::Import(_, _, ImportKind::Imported(Existing::Replace)) if mode.append => {
            Err(Error::invalid("a file here replaces all that was there; to add rows, use .import.append/"))
        }
        goal => replace::new_staging(editor, goal),
    }
}

/// Whether this is vim's `.NAME.swp`. Making it as an attribute would change the mtime of the attribute being
/// edited, which vim then refuses to overwrite. If it cannot be made, vim uses a temporary folder.
fn is_swap_file(name: &[u8]) -> bool {
    name.starts_with(b".") && matches!(name, [.., b'.', b's', b'w', b'a'..=b'z'])
}

fn check_epoch(editor: &Editor, writer: &Writer) -> Result<()> {
    match writer.epoch == editor.transaction.epoch() {
        true => Ok(()),
        false => {
            Err(Error::new(ErrorKind::Stale, "another program has changed the file since this was opened"))
        }
    }
}

/// A staging file that starts with the first `keep` bytes of the present content.
fn begin_staging(editor: &Editor, subject: &Subject, intent: Intent, keep: u64) -> Result<Staging> {
    let goal = match (intent, &subject.role) {
        (Intent::Import, Role::Array(..)) => import::goal(editor, &(subject.slot)()?)?,
        (_, role) => role.clone(),
    };
    let mut staging = replace::new_staging(editor, goal)?;
    if keep > 0 {
        staging.raw_numbers = None;
        staging.fill_from(&*editor.content(&subject.role)?, keep)?;
        staging.basis = Some(Basis { revision: editor.revision(&subject.role)?, len: staging.len() });
    }
    Ok(staging)
}

/// For a write that [`Writer::write_staged`] has not taken. Without an offset it appends.
pub fn write(
    editor: &Editor,
    subject: &Subject,
    writer: &Writer,
    offset: Option<u64>,
    data: &[u8],
    thread: u32,
) -> Result<()> {
    check_epoch(editor, writer)?;
    editor.transaction.check_room()?;
    let intent = editor.write_intent(&subject.role)?;
    if intent == Intent::InPlace {
        return match offset.is_none() && editor.operand(&subject.role)? != Operand::Plain {
            true => append_raw(editor, &subject.role, writer, data),
            false => in_place::write(editor, &subject.role, offset, data),
        };
    }
    // Appended lines are staged without the old content, unless this descriptor could read that back.
    let is_addition = offset.is_none() && !writer.mode.read && has_a_row_a_line(editor, &subject.role)?;
    let mut staging = begin_staging(editor, subject, intent, if is_addition { 0 } else { u64::MAX })?;
    staging.is_addition = is_addition;
    writer.state().staging.get_or_insert(staging);
    writer.write_staged(offset, data, thread).unwrap_or(Ok(()))
}

/// Appends to a typed dataset. Refuses to mix two writers' bytes in one row.
fn append_raw(editor: &Editor, role: &Role, writer: &Writer, data: &[u8]) -> Result<()> {
    if !writer.state().has_appended {
        RawNumbers::of(editor, role)?.map_or(Ok(()), |raw| raw.check(data))?;
    }
    if writer.state().is_in_row != in_place::has_tail(editor, role) {
        return Err(Error::new(
            ErrorKind::Busy,
            "two programs are appending, and one is in the middle of a row",
        ));
    }
    let written = in_place::write(editor, role, None, data);
    let (is_in_row, mut state) = (in_place::has_tail(editor, role), writer.state());
    (state.has_appended, state.is_in_row) = (true, is_in_row);
    written
}

/// Whether each line of this file is a row, so that appended lines can be parsed without the earlier ones.
fn has_a_row_a_line(editor: &Editor, role: &Role) -> Result<bool> {
    Ok(match role {
        Role::Dataset(object) => {
            editor.operand(role)? == Operand::Dataset(ValueForm::Text)
                && !editor.transaction.dataset(object.id)?.array().shape().is_empty()
        }
        Role::Array(_, format) => matches!(format, Format::Csv | Format::Tsv),
        _ => false,
    })
}

/// Parses the text written so far, so that the write fails if it is wrong. See [`Writer::has_text_to_check`].
pub fn check_text(editor: &Editor, writer: &Writer) -> Result<()> {
    check_epoch(editor, writer)?;
    let mut state = writer.state();
    let Some(staging) = &mut state.staging else { return Ok(()) };
    values::check_start(editor, staging).map_err(|error| staging.fail(error))
}

/// Sets the file's size. If that begins a replacement, it is applied at once without a `writer`, and
/// otherwise at the writer's `close`.
pub fn truncate(editor: &Editor, subject: &mut Subject, writer: Option<&Writer>, size: u64) -> Result<()> {
    if let Some(writer) = writer {
        check_epoch(editor, writer)?;
        settle(editor, subject, writer, |staging| staging.is_addition)?;
    }
    let is_in_place = editor.write_intent(&subject.role)? == Intent::InPlace;
    let shrinks = !is_in_place || size < editor.content(&subject.role)?.size();
    let intent = intent::truncate(editor.operand(&subject.role)?, shrinks)?;
    if intent == Intent::Resize {
        return in_place::resize(editor, &subject.role, size);
    }
    let mut staging = begin_staging(editor, subject, intent, size)?;
    staging.resize(size)?;
    match writer {
        Some(writer) => writer.state().staging = Some(staging),
        None => apply(editor, subject, &mut staging)?,
    }
    Ok(())
}

/// `fallocate`. Only a plain file grows by it: a replacement must not look complete because its space was
/// reserved.
pub fn allocate(editor: &Editor, role: &Role, end: u64) -> Result<()> {
    editor.transaction.check_room()?;
    editor.write_intent(role)?;
    match (editor.operand(role)?, editor.content(role)?.size()) {
        (Operand::Plain, size) => in_place::resize(editor, role, size.max(end)),
        (_, size) if end <= size => Ok(()),
        _ => Err(Error::quiet(ErrorKind::NotImplemented)),
    }
}

fn apply(editor: &Editor, subject: &mut Subject, staging: &mut Staging) -> Result<()> {
    replace::apply(editor, staging)?;
    editor.transaction.finish()?;
    staging.applied();
    // The name now leads to a new dataset. That is not so in `.import/`, whose files vanish once imported.
    if matches!(staging.goal, Role::Import(_, _, ImportKind::Npy)) {
        editor.renew(subject)?;
    }
    staging.basis = Some(Basis { revision: editor.revision(&subject.role)?, len: staging.len() });
    Ok(())
}

/// Prevents staged content that is based on an earlier revision from undoing what others have written since. What
/// was only appended goes after the present content instead.
fn catch_up(editor: &Editor, subject: &Subject, mode: Mode, staging: &mut Staging) -> Result<()> {
    let Some(basis) = staging.basis else { return Ok(()) };
    if basis.revision == editor.revision(&subject.role)? {
        return Ok(());
    }
    if !mode.append || staging.is_addition || staging.len() <= basis.len {
        return Err(Error::new(
            ErrorKind::Stale,
            "another program has changed it since this one began to write",
        ));
    }
    let mut present = begin_staging(editor, subject, editor.write_intent(&subject.role)?, u64::MAX)?;
    present.append_from(staging, basis.len)?;
    *staging = present;
    Ok(())
}

/// Applies the writer's replacement, if it has one that is `due`.
fn settle(
    editor: &Editor,
    subject: &mut Subject,
    writer: &Writer,
    due: impl Fn(&Staging) -> bool,
) -> Result<()> {
    let mut state = writer.state();
    let Some(staging) = state.staging.as_mut().filter(|staging| staging.is_pending() && due(staging)) else {
        return Ok(());
    };
    check_epoch(editor, writer)?;
    catch_up(editor, subject, writer.mode, staging)?;
    apply(editor, subject, staging)?;
    // The staging file is dropped if later writes can do without it: they append further lines, or go in place.
    let added = if staging.is_addition && staging.ends_with_newline() { staging.len() } else { 0 };
    state.last_addition = added;
    if added > 0 || editor.write_intent(&subject.role) == Ok(Intent::InPlace) {
        state.staging = None;
    }
    Ok(())
}

/// Runs at a `close`, and applies a pending replacement. If that fails the staging file stays, as a duplicate of
/// the descriptor may yet complete it.
pub fn close(editor: &Editor, subject: &mut Subject, writer: &Writer) -> Result<()> {
    writer.state().is_closed = true;
    check_not_abandoned(writer)?;
    // Empty content is not applied yet: for `>`, the shell closes a copy of the descriptor before anything
    // is written.
    settle(editor, subject, writer, |staging| !staging.is_untouched())?;
    match subject.role {
        _ if subject.is_being_written() => Ok(()),
        Role::Dataset(object) if editor.edits().tails.contains_key(&object.id) => Err(partial_row()),
        Role::Dataset(object) => retype::retype_if_described(editor, subject, object.id),
        _ => Ok(()),
    }
}

fn check_not_abandoned(writer: &Writer) -> Result<()> {
    let is_abandoned = writer.state().is_abandoned;
    if is_abandoned && writer.is_replacing() { Err(killed()) } else { Ok(()) }
}

/// Applies a replacement for `fsync`. Fails with EINVAL if it is still incomplete, which is not an error until
/// `close`.
pub fn sync(editor: &Editor, subject: &mut Subject, writer: &Writer) -> Result<()> {
    // An import waits for `close`, as half a table would pass for a whole one.
    settle(editor, subject, writer, |staging| !staging.is_untouched() && !staging.is_import())
}

/// Runs after the last `close`, so its errors reach only the log and the mount's exit status.
/// `subject.writers` no longer includes `writer`.
pub fn release(editor: &Editor, subject: &mut Subject, writer: &Writer) -> Result<()> {
    if subject.writers.is_empty() {
        in_place::drop_tail(editor, &subject.role);
    }
    check_not_abandoned(writer)?;
    // `numpy.savetxt` empties a file and closes it, before it opens it again to write.
    let is_only_emptied = |staging: &Staging| staging.is_text_of_array() && staging.is_untouched();
    if writer.state().staging.as_ref().is_some_and(is_only_emptied) {
        log::warn!("{}: nothing was written, so its values stay", editor.transaction.subject());
    }
    settle(editor, subject, writer, |staging| !is_only_emptied(staging))
}

/// After [`release`] has failed: removes an attribute that exists only because its file was created.
pub fn discard(editor: &Editor, writer: &Writer) -> Result<()> {
    check_epoch(editor, writer)?;
    match writer
        .state()
        .staging
        .as_ref()
        .filter(|staging| staging.is_placeholder_attribute())
        .map(|staging| &staging.goal)
    {
        Some(Role::Attribute(id, name)) => attributes::remove(editor, *id, name),
        _ => Ok(()),
    }
}
