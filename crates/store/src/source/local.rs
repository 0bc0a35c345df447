//! A local file that is only read. Every read is checked against the state in which it was opened.

use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use super::descriptors::Descriptor;
use super::{Source, SourceState, Stamp};
use crate::journal::Superblock;
use crate::locking;
use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_base::platform;

/// The longest wait for a SWMR file's stamp to settle. Its writer's changes do no harm to a reader, so instead of a
/// longer wait the file is opened again later.
const MAX_SWMR_WAIT: Duration = Duration::from_millis(20);

pub struct LocalFile {
    path: PathBuf,
    descriptor: Arc<Descriptor>,
    stamp: Stamp,
    has_swmr_writer: bool,
    state: Arc<SourceState>,
    /// A separate descriptor for the lock. A lock is shared by all copies of a descriptor, and workers get copies of
    /// the usual one.
    locked: OnceLock<File>,
}

fn open(path: &Path) -> std::io::Result<File> {
    // Without O_NONBLOCK, opening a FIFO would wait for a writer.
    File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)
}

fn is_swmr(superblock: Option<&Superblock>) -> bool {
    superblock.is_some_and(|superblock| superblock.swmr)
}

/// Fails with EBUSY while another program is writing the file, so that nothing consistent is on the disk. Only a file
/// whose superblock allows that is examined, as that takes far longer than opening it.
fn check_no_writer(path: &Path, file: &File, superblock: &Superblock) -> Result<()> {
    let busy = |cause: &str| Err(Error::new(ErrorKind::Busy, cause));
    if superblock.interrupted && locking::is_write_locked(file) {
        return busy("another h5fs has it locked, and is in the middle of a commit");
    }
    if !superblock.may_have_writer() {
        return Ok(());
    }
    const ADVICE: &str = "so its data may be half written; -o peek reads it anyway";
    if locking::is_write_locked(file) {
        return busy(&format!("it is locked by a program that is writing it without SWMR, {ADVICE}"));
    }
    // A writer may have turned locks off.
    match (!superblock.is_always_flagged()).then(|| platform::tmpfile::writer_of(path)).flatten() {
        Some((name, number)) => {
            busy(&format!("{name} (process {number}) is writing it without SWMR, {ADVICE}"))
        }
        None => Ok(()),
    }
}

impl LocalFile {
    /// With `peek`, a file that another program is writing is opened too.
    pub(super) fn open(
        path: &Path,
        peek: bool,
        state: Arc<SourceState>,
    ) -> Result<(Self, Option<Superblock>)> {
        let file = open(path)?;
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            let cause = if metadata.is_dir() { "is a directory" } else { "is not a regular file" };
            return Err(Error::invalid(cause));
        }
        let stamp = Stamp::from(metadata);
        let wait = stamp.unsettled_for();
        let mut superblock = Superblock::find(&file)?;
        if wait > MAX_SWMR_WAIT && is_swmr(superblock.as_ref()) {
            state.expires.lock().get_or_insert(Instant::now() + wait);
        } else if !wait.is_zero() {
            std::thread::sleep(wait);
            superblock = Superblock::find(&file)?;
        }
        if let Some(superblock) = superblock.as_ref().filter(|_| !peek) {
            check_no_writer(path, &file, superblock)?;
        }
        Ok((Self::adopt(path, file, stamp, superblock.as_ref(), state), superblock))
    }

    /// An open file, perhaps from another process, that had this stamp and superblock when it was opened.
    pub fn adopt(
        path: &Path,
        file: File,
        stamp: Stamp,
        superblock: Option<&Superblock>,
        state: Arc<SourceState>,
    ) -> Self {
        let descriptor = Descriptor::new(file, state.descriptors.clone());
        let has_swmr_writer = is_swmr(superblock);
        Self { path: path.to_owned(), descriptor, stamp, has_swmr_writer, state, locked: OnceLock::new() }
    }

    fn file(&self) -> Result<Arc<File>> {
        self.descriptor.get(|| self.open_again())
    }

    /// Whether it is on a FUSE mount, and does not grow.
    pub(super) fn is_worth_streaming(&self) -> bool {
        !self.has_swmr_writer && self.file().is_ok_and(|file| platform::files::is_on_fuse(&file))
    }

    /// Another descriptor of the same file.
    pub(super) fn open_again(&self) -> Result<File> {
        match open(&self.path).and_then(|file| Ok((Stamp::from(file.metadata()?), file))) {
            Ok((now, file)) if now.identity == self.stamp.identity => Ok(file),
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(self.failure(error)),
            _ => Err(self.state.note_change(&self.path)),
        }
    }

    /// [`Source::read`] through one of its descriptors.
    pub(super) fn read_through(&self, file: &File, offset: u64, out: &mut [u8]) -> Result<usize> {
        let mut done = 0;
        // A damaged address may lie past any file's end. The system would call that an error, as if the disk had failed.
        let is_possible = offset.checked_add(out.len() as u64).is_some_and(|end| i64::try_from(end).is_ok());
        while done < out.len() && is_possible {
            match file.read_at(&mut out[done..], offset + done as u64) {
                Ok(0) => break,
                Ok(count) => done += count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(self.failure(error)),
            }
        }
        out[done..].fill(0);
        self.check_unchanged(file).map(|()| done)
    }

    /// Fails if the file has changed since it was opened. Call this after a read: a write updates the stamp before its
    /// bytes arrive, so an unchanged stamp proves that the bytes read are of the old state.
    fn check_unchanged(&self, file: &File) -> Result<()> {
        let now = Stamp::from(file.metadata().map_err(|error| self.failure(error))?);
        // A SWMR writer keeps valid whatever it has once published.
        let holds = now == self.stamp
            || (self.has_swmr_writer
                && now.len >= self.stamp.len
                && is_swmr(Superblock::find(file).map_err(|error| self.failure(error))?.as_ref()));
        if holds { Ok(()) } else { Err(self.state.note_change(&self.path)) }
    }

    fn failure(&self, error: impl Into<Error>) -> Error {
        self.state.note_outage(error.into().with_kind(ErrorKind::Io).about(self.path.display()))
    }

    /// For an error from a read on another thread: stops this thread's request too, if that was an outage.
    pub(super) fn pass_on(&self, error: Error) -> Error {
        let is_outage = self.state.outage.get().is_some() && error.kind() == ErrorKind::Io;
        if is_outage { self.state.note_outage(error) } else { error }
    }
}

impl Source for LocalFile {
    fn read(&self, offset: u64, out: &mut [u8]) -> Result<usize> {
        self.read_through(&*self.file()?, offset, out)
    }

    fn present_len(&self) -> u64 {
        let now = || Some(self.file().ok()?.metadata().ok()?.len());
        self.has_swmr_writer.then(now).flatten().unwrap_or(self.stamp.len)
    }

    fn version(&self) -> Stamp {
        self.stamp
    }

    fn descriptor(&self) -> Option<Arc<File>> {
        self.file().ok()
    }

    fn release_descriptor(&self) -> bool {
        self.descriptor.close();
        true
    }

    fn lock_shared(&self) -> std::result::Result<(), TryLockError> {
        let file = open(&self.path).map_err(TryLockError::Error)?;
        self.locked.get_or_init(|| file).try_lock_shared()
    }
}
