//! The state of a file that is open for writing.

use super::staging::Staging;
use crate::view::BYTE_ORDER_MARK;
use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_base::sync::{Mutex, MutexGuard};

/// The flags of `open` that affect writing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mode {
    pub read: bool,
    pub append: bool,
    pub truncate: bool,
    /// Whether the name is a view of something that the opener created, so that the opener means a new file.
    pub is_own_view: bool,
}

/// The process that closes a descriptor as a signal kills it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Closer {
    /// It opened the file, or made the latest write.
    Writer,
    /// A program that was handed the descriptor, and may or may not have been meant to write.
    Inheritor,
}

/// A text that comes in one write of less than this is parsed during that write. See
/// [`Writer::has_text_to_check`].
const MAX_CHECKED: usize = 4096;
/// The most bytes of appended lines that are searched for escapes.
const MAX_MEASURED: usize = 1 << 20;

pub struct Writer {
    pub(super) mode: Mode,
    /// The volume's address epoch when the file was opened. Staged addresses are valid only in that epoch.
    pub(super) epoch: u64,
    state: Mutex<WriteState>,
}

#[derive(Default)]
pub(super) struct WriteState {
    pub staging: Option<Staging>,
    /// Whether a `close` has come since the last write. The kernel reports the last close only later.
    pub is_closed: bool,
    /// Whether a process that had the descriptor has been killed since the last write.
    pub is_abandoned: bool,
    /// The length in bytes of the lines that were last appended.
    pub last_addition: u64,
    /// The thread that made the latest write.
    last_thread: u32,
    /// Whether raw bytes have been appended in place.
    pub has_appended: bool,
    /// Whether those end in the middle of a row.
    pub is_in_row: bool,
}

impl Writer {
    pub(super) fn new(mode: Mode, epoch: u64, staging: Option<Staging>) -> Self {
        Self { mode, epoch, state: Mutex::new(WriteState { staging, ..WriteState::default() }) }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, WriteState> {
        self.state.lock()
    }

    /// Reads from the replacement under way, if there is one. Only its writer sees it until it is applied.
    pub fn read_staged(&self, offset: u64, len: usize) -> Option<Result<Vec<u8>>> {
        self.state().staging.as_ref().map(|staging| staging.read(offset, len))
    }

    /// Writes to the replacement under way, appending if there is no offset. `None` if there is no
    /// replacement. This needs no transaction, so a long copy holds nobody up.
    pub fn write_staged(&self, offset: Option<u64>, data: &[u8], thread: u32) -> Option<Result<()>> {
        let mut state = self.state();
        state.is_closed = false;
        state.is_abandoned = false;
        state.last_thread = thread;
        state.staging.as_mut().map(|staging| staging.write(offset.unwrap_or(staging.len()), data))
    }

    pub fn resize_staged(&self, size: u64) -> Option<Result<()>> {
        self.state()
            .staging
            .as_mut()
            .filter(|staging| !staging.is_addition)
            .map(|staging| staging.resize(size))
    }

    /// Whether `data`, which has just been written, is all of a short text for an array's values, and ends a row.
    /// Shells ignore what `close` returns, so this is the only time at which `echo` can get an error.
    pub fn has_text_to_check(&self, data: &[u8]) -> bool {
        let is_all = |staging: &Staging| staging.is_text_of_array() && staging.len() == data.len() as u64;
        // Within quotes, a line break ends no row.
        data.len() < MAX_CHECKED
            && data.ends_with(b"\n")
            && self.state().staging.as_ref().is_some_and(is_all)
            && memchr::memchr_iter(b'"', data).count().is_multiple_of(2)
    }

    /// The length of the lines that wait to be appended to a dataset of strings, if they will read back
    /// exactly as written.
    pub fn verbatim_addition(&self) -> Option<u64> {
        let state = self.state();
        let staging = state
            .staging
            .as_ref()
            .filter(|staging| staging.is_new_addition() && !staging.is_text_of_array())?;
        let text = staging.read(0, MAX_MEASURED).ok().filter(|text| text.len() as u64 == staging.len())?;
        let is_verbatim = text.ends_with(b"\n")
            && !text.starts_with(BYTE_ORDER_MARK)
            && memchr::memchr2(b'\\', b'\r', &text).is_none();
        is_verbatim.then_some(staging.len())
    }

    pub fn last_addition(&self) -> u64 {
        self.state().last_addition
    }

    /// Says that the new content is a copy, and not text that somebody has typed.
    pub fn mark_as_copy(&self) {
        self.state().staging.iter_mut().for_each(|staging| staging.is_copy = true);
    }

    /// Where a write at `offset` goes: `None` to append. A page of a memory map goes to its offset even with
    /// `O_APPEND`.
    pub fn place(&self, offset: u64, is_mapped: bool) -> Option<u64> {
        (is_mapped || !self.mode.append).then_some(offset)
    }

    /// Whether there is new content that has not been applied.
    pub fn is_replacing(&self) -> bool {
        self.state().staging.as_ref().is_some_and(Staging::is_pending)
    }

    /// The thread that made the latest write.
    pub fn last_thread(&self) -> u32 {
        self.state().last_thread
    }

    /// Whether the new content counts only as a whole, and so waits for the last `close`. What is appended does not.
    pub fn waits_for_last_close(&self) -> bool {
        let state = self.state();
        let staging =
            state.staging.as_ref().filter(|staging| staging.is_pending() && !staging.is_untouched());
        staging.is_some_and(|staging| staging.file().is_ok() && (staging.is_import() || !self.mode.append))
    }

    pub fn is_importing(&self) -> bool {
        self.state().staging.as_ref().is_some_and(Staging::is_import)
    }

    /// Whether it is an import to which nothing has been written.
    pub fn is_empty_import(&self) -> bool {
        self.state().staging.as_ref().is_some_and(|staging| staging.is_import() && staging.is_untouched())
    }

    /// Notes that a signal has killed a process that had the file open. Half a text would pass for a whole one,
    /// so this is the only sign that the new content is cut off. After an inheritor's death, a later write shows
    /// that the writer goes on without it; but any part of an import would pass for the whole.
    pub fn abandon(&self, closer: Closer) {
        let mut state = self.state();
        state.is_abandoned |= !self.mode.append;
        if let Some(staging) =
            state.staging.as_mut().filter(|staging| closer == Closer::Writer || staging.is_import())
        {
            staging.fail(killed());
        }
    }

    /// Fails the staged content after the program has been given `error`, so that no later `close` applies it after
    /// all. EINVAL is exempt, as content that is short or malformed may yet be completed.
    pub fn refuse(&self, error: &Error) {
        let may_be_completed = error.kind() == ErrorKind::InvalidInput;
        if let Some(staging) = self.state().staging.as_mut().filter(|it| it.is_pending() && !may_be_completed)
        {
            staging.fail(error.clone());
        }
    }

    /// Whether a `close` has come since the last write.
    pub fn is_closed(&self) -> bool {
        self.state().is_closed
    }

    /// Fails the staged content because the mount is ending while the file is open, so its content may be
    /// incomplete.
    pub fn cut_off(&self) {
        self.refuse(&Error::io("the mount ended while it was being written"));
    }
}

pub(super) fn killed() -> Error {
    Error::io("its writer was killed by a signal")
}
