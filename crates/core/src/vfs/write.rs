//! The requests on files that are open for writing.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use super::created_names::Made;
use super::file::OpenFile;
use super::nodes::Vnode;
use super::stat::{Measures, Precision};
use super::{Creation, Handle, Inode, OpenReply, OpenRequest, Stat, Synchronous, Vfs};
use crate::edit::files::{self, Mode};
use crate::edit::{Closer, Editor, Writer};
use crate::tree::{Entry, Role};
use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_base::platform::callers::{self, Client, Program};
use h5fs_base::platform::last_close::OpeningProcess;

/// How a write came about.
#[derive(Clone, Copy, Debug, Default)]
pub struct WriteOrigin {
    /// The kernel is writing back a mapped page.
    pub is_mapped: bool,
    /// `O_SYNC` or `O_DSYNC`.
    pub is_synchronous: bool,
    pub thread: u32,
}

impl From<OpenRequest> for Mode {
    fn from(request: OpenRequest) -> Self {
        Self { read: request.read, append: request.append, truncate: request.truncate, is_own_view: false }
    }
}

/// Runs `apply`, and works out the new size of strings to which it has appended lines. `echo >>` asks for the
/// size each time, and measuring it would read all the strings.
fn follow_size(
    editor: &Editor,
    node: &Vnode,
    entry: &Entry,
    writer: &Writer,
    apply: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let Some(added) = writer.verbatim_addition() else { return apply() };
    let version = entry.version(editor.scope);
    let before = node.known.lock().measures.filter(|known| Some(known.0) == version);
    apply()?;
    // Another thread may have written more in the meantime.
    if let (Some((_, before)), true) = (before, writer.last_addition() == added)
        && let (Some(version), Ok(details)) = (entry.version(editor.scope), entry.details(editor.scope))
    {
        node.known.lock().measures = Some((version, Measures::new(before.size + added, details)));
    }
    Ok(())
}

/// Whether the thread's process has made the latest write.
fn has_written(writer: &Writer, thread: u32) -> bool {
    thread == writer.last_thread()
        || callers::process_of(thread).is_some_and(|it| callers::process_of(writer.last_thread()) == Some(it))
}

/// What a thread that is dying of `signal` had to do with a file. `None` if its death says nothing about the content:
/// for a fork that has not written, such as a worker of a pool, and for a program that is routinely killed that way.
fn closer(file: &OpenFile, writer: &Writer, thread: u32, signal: i32) -> Option<Closer> {
    let process = callers::process_of(thread)?;
    if has_written(writer, thread) || file.opener.is_some_and(|opener| opener.process == process) {
        return Some(Closer::Writer);
    }
    // Any part of an import would pass for the whole, so there only the end of a pipe is ordinary.
    let is_ordinary = signal == libc::SIGPIPE || (signal == libc::SIGTERM && !writer.is_importing());
    Program::of(thread)
        .is_some_and(|program| program.process == process && !is_ordinary)
        .then_some(Closer::Inheritor)
}

impl Vfs {
    pub(super) fn open_to_write(&self, node: &Arc<Vnode>, request: OpenRequest) -> Result<OpenReply> {
        if node.is_control {
            return Err(Error::quiet(ErrorKind::PermissionDenied));
        }
        let file = self.change_file(node, Synchronous::Everything, |editor, subject, entry| {
            let (mut mode, client) = (Mode::from(request), &Client::new(request.thread));
            match (&subject.role, node.parent()) {
                (Role::Dataset(_), Some(parent)) if mode.truncate => {
                    self.check_no_clash(editor, &parent, &node.name(), client, Made::AsCopy)?;
                }
                (Role::Dataset(_), _) | (_, None) => {}
                (_, Some(parent)) => {
                    self.check_no_edit(editor, &parent, &node.name(), client)?;
                    mode.is_own_view = self.is_own_view(editor.scope, &parent, &node.name(), client)
                }
            }
            let writer = files::open(editor, subject, entry, mode)?;
            self.file_for(editor, node, subject.renewed.as_ref().unwrap_or(entry), writer)
        })?;
        Ok(self.add_writer(file, request))
    }

    /// Makes a file and opens it for writing.
    pub fn create(
        &self,
        parent: Inode,
        name: &[u8],
        request: OpenRequest,
        by: Creation,
    ) -> Result<(Stat, OpenReply)> {
        let how = match (request.exclusive, by.has_own_mode()) {
            (true, _) => Made::Exclusively,
            (false, true) => Made::AsCopy,
            (false, false) => Made::Plainly,
        };
        let (parent, client) = (self.node(parent)?, &Client::new(by.thread));
        let (entered, file) = self.change(&parent, Some(name), Synchronous::Names, |editor| {
            self.created_names.note_file(client, parent.inode, name, how);
            let slot = self.slot_for(editor, &parent, name, client)?;
            let (entry, writer) = files::create(editor, &slot, request.into(), by.thread)?;
            editor.set_status(&entry.role(editor.scope)?, Some(by.permissions()), None)?;
            let entered = self.enter(editor.scope, &parent, name, entry.clone(), None)?;
            let file = self.file_for(editor, &entered.node, &entry, writer)?;
            Ok((entered.described(editor.scope, Precision::Listing)?, file))
        })?;
        Ok((entered.keep(), self.add_writer(file, request)))
    }

    fn file_for(
        &self,
        editor: &Editor,
        node: &Arc<Vnode>,
        entry: &Entry,
        writer: Writer,
    ) -> Result<OpenFile> {
        let (tracking, current) = (self.track(editor.scope, node, entry, None)?, Default::default());
        if writer.is_importing() {
            // Each import has an inode of its own, by which its descriptors are known.
            self.retire(node.inode);
            self.empty_imports.lock().insert(self.path(node.inode, None));
        }
        Ok(OpenFile { node: node.clone(), current, tracking, writer: Some(Arc::new(writer)), opener: None })
    }

    fn add_writer(&self, mut file: OpenFile, request: OpenRequest) -> OpenReply {
        file.opener = OpeningProcess::of(request.thread);
        file.node.writers.lock().extend(file.writer.clone());
        OpenReply { handle: self.files.insert(file), direct: true, keep_cache: false, volatile: true }
    }

    pub fn write(&self, handle: Handle, offset: u64, data: &[u8], how: WriteOrigin) -> Result<()> {
        let file = self.files.get(handle)?;
        let writer = file.writer.as_ref().ok_or(Error::quiet(ErrorKind::Os(libc::EBADF)))?;
        let offset = writer.place(offset, how.is_mapped);
        let synchronous_from =
            if how.is_synchronous { Synchronous::Nothing } else { Synchronous::Everything };
        writer.write_staged(offset, data, how.thread).unwrap_or_else(|| {
            self.change_file(&file.node, synchronous_from, |editor, subject, _| {
                let write = |data: &[u8]| files::write(editor, subject, writer, offset, data, how.thread);
                match offset.filter(|_| how.is_mapped) {
                    Some(offset) => {
                        self.write_pages(editor, &file.node, &subject.role, (offset, data), write)
                    }
                    None => write(data),
                }
            })
        })?;
        if writer.has_text_to_check(data) {
            self.change(&file.node, None, Synchronous::Everything, |editor| {
                files::check_text(editor, writer)
            })?;
        }
        let must_sync = self.synchronous >= synchronous_from && writer.is_replacing();
        if must_sync { self.fsync(handle) } else { Ok(()) }
    }

    pub(super) fn truncate(&self, inode: Inode, handle: Option<Handle>, size: u64) -> Result<()> {
        let writer = handle.and_then(|handle| self.files.get(handle).ok()?.writer.clone());
        writer.as_ref().and_then(|writer| writer.resize_staged(size)).unwrap_or_else(|| {
            self.change_file(&self.node(inode)?, Synchronous::Everything, |editor, subject, _| {
                files::truncate(editor, subject, writer.as_deref(), size)?;
                self.mappings.truncate(inode, size)
            })
        })
    }

    /// Call this when a file is given a particular time. `cp -p` and `tar` do so before they close a copy.
    pub(super) fn mark_as_copy(&self, node: &Vnode, thread: u32) {
        let writers = node.writers.lock().clone();
        writers.iter().for_each(|writer| writer.mark_as_copy());
        if let Some(parent) = node.parent() {
            let at = (parent.inode, &*node.name());
            self.created_names.note_again(&Client::new(thread), at, at, Made::AsCopy);
        }
    }

    pub fn allocate(&self, handle: Handle, end: u64) -> Result<()> {
        let file = self.files.get(handle)?;
        self.change_file(&file.node, Synchronous::Everything, |editor, subject, _| {
            files::allocate(editor, &subject.role, end)
        })
    }

    /// Handles a `close` by `thread`. It is called for each duplicate of a descriptor, so more writes may follow.
    pub fn flush(&self, handle: Handle, thread: u32) -> Result<()> {
        let file = self.files.get(handle)?;
        let Some(writer) = &file.writer else { return Ok(()) };
        if let Some(signal) = writer.is_replacing().then(|| callers::fatal_signal(thread)).flatten() {
            closer(&file, writer, thread, signal).into_iter().for_each(|closer| writer.abandon(closer));
            return Ok(());
        }
        if writer.is_importing() && callers::is_failing(thread) && has_written(writer, thread) {
            writer.refuse(&Error::io("its writer ended with an error before it closed the file"));
            return Ok(());
        }
        if writer.waits_for_last_close() && !self.is_last_close(&file, writer) {
            return Ok(());
        }
        let copied = self.end_copy(&file.node, thread);
        self.change_file(&file.node, Synchronous::Everything, |editor, subject, entry| {
            follow_size(editor, &file.node, entry, writer, || files::close(editor, subject, writer))
        })
        .inspect_err(|error| writer.refuse(error))?;
        self.tell_losses(&file).and(copied)
    }

    /// Whether no other duplicate of a descriptor is left. Where that cannot be told, an import waits for the kernel's
    /// release, and other content is applied at each `close`.
    fn is_last_close(&self, file: &Arc<OpenFile>, writer: &Writer) -> bool {
        let all = if file.node.writers.lock().len() > 1 { self.files.all() } else { Vec::new() };
        let others =
            all.iter().filter(|(_, other)| other.node.inode == file.node.inode && !Arc::ptr_eq(other, file));
        let others: Vec<u32> = others.filter_map(|(_, other)| Some(other.opener?.process)).collect();
        match file.opener.filter(|opener| !others.contains(&opener.process)) {
            Some(opener) => {
                !opener.is_still_open(OsStr::from_bytes(&file.node.name()), file.node.inode.0, &others)
            }
            None => !writer.is_importing(),
        }
    }

    pub fn fsync(&self, handle: Handle) -> Result<()> {
        let file = self.files.get(handle)?;
        let Some(home) = file.node.home.as_ref().filter(|_| self.is_writable()) else { return Ok(()) };
        if let Some(writer) = file.writer.as_ref().filter(|writer| writer.is_replacing()) {
            let synced = self.change_file(&file.node, Synchronous::Nothing, |editor, subject, entry| {
                follow_size(editor, &file.node, entry, writer, || files::sync(editor, subject, writer))
            });
            if let Some(error) = synced.err().filter(|error| error.kind() != ErrorKind::InvalidInput) {
                writer.refuse(&error);
                return Err(error);
            }
        }
        home.volume.commit().and(self.tell_losses(&file))
    }

    fn tell_losses(&self, file: &OpenFile) -> Result<()> {
        let object = file.node.dentry.lock().entry.depends_on().first().copied();
        match (&file.node.home, &file.tracking, object) {
            (Some(home), Some(tracking), Some(_)) => home.volume.tell_losses(tracking.losses, object),
            _ => Ok(()),
        }
    }

    /// Finishes a written file at its last close. Errors reach only the log and the mount's exit status.
    pub(super) fn release_writer(&self, file: &OpenFile) {
        let (node, Some(writer), Some(home)) = (&file.node, &file.writer, &file.node.home) else { return };
        let mut writers = node.writers.lock();
        writers.retain(|other| !Arc::ptr_eq(other, writer));
        if writers.is_empty() {
            self.mappings.remove(node.inode);
        }
        drop(writers);
        let released = self.change_file(node, Synchronous::Everything, |editor, subject, _| {
            files::release(editor, subject, writer)
        });
        // `numpy.savetxt` and pandas open a file twice, and write to it once. So an empty import is a loss only if no
        // other of that name has any content.
        if let (Err(error), true) = (&released, writer.is_empty_import()) {
            return log::warn!("{}: {error}", self.path(node.inode, None));
        }
        if writer.is_importing() {
            self.empty_imports.lock().remove(&self.path(node.inode, None));
        }
        if let (Err(error), true) = (released, writer.is_replacing()) {
            let _ = self.change(node, None, Synchronous::Everything, |editor| files::discard(editor, writer));
            home.volume.lose(error.about("the new content was dropped").about(self.path(node.inode, None)));
        }
        let entry = node.dentry.lock().entry.clone();
        if matches!(entry.role(self.outside()), Ok(Role::Import(..))) {
            self.retire(node.inode);
        }
    }
}
