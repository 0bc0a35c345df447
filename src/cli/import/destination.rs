//! The file that an import writes, and what is done about it if the process is killed.
//!
//! A new file is made under a hidden name, and gets its own once it is whole. An existing one changes by one
//! commit, but has new data past its end until then. A killed process can clean up neither, so a second
//! process waits for it to end and cleans up for it.

use std::fs::{File, Permissions};
use std::io::{ErrorKind, PipeWriter, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::NamedTempFile;

use crate::cli::process::{self, Group};
use crate::error::{Error, Result};
use crate::journal::Superblock;
use crate::{catalog, locking, volume};

pub struct Destination {
    path: PathBuf,
    draft: Option<NamedTempFile>,
    /// Whether the draft takes the place of an empty file, as `mktemp` leaves.
    replaces_empty: bool,
    /// After the draft, so that it is dropped last.
    _cleaner: Cleaner,
}

impl Destination {
    /// This forks, so call it before any thread is started.
    pub fn prepare(path: &Path) -> Result<Self> {
        let empty = match path.metadata() {
            Ok(metadata) if metadata.is_dir() => {
                return Err(Error::new(libc::EISDIR, "it is a folder; name a file, as in data.h5/table"));
            }
            Ok(metadata) if metadata.len() > 0 || !metadata.is_file() => {
                let _cleaner = Cleaner::start(|| restore(path, metadata.len()))?;
                return Ok(Self { path: path.into(), draft: None, replaces_empty: false, _cleaner });
            }
            Ok(metadata) => Some(metadata.permissions()),
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            Err(error) => return Err(error.into()),
        };
        let (replaces_empty, path) =
            if empty.is_some() { (true, path.canonicalize()?) } else { (false, path.into()) };
        let folder = path.parent().unwrap_or(&path);
        let draft = tempfile::Builder::new()
            .prefix(".h5fs-import")
            .permissions(empty.unwrap_or(Permissions::from_mode(0o666)))
            .tempfile_in(folder)
            .map_err(|error| {
                Error::from(folder.metadata().err().unwrap_or(error)).about("cannot create it")
            })?;
        let _cleaner = Cleaner::start(|| Ok(std::fs::remove_file(draft.path())?))?;
        Ok(Self { path, draft: Some(draft), replaces_empty, _cleaner })
    }

    /// The HDF5 file to write to.
    pub fn create(&self) -> Result<&Path> {
        let Some(draft) = &self.draft else { return Ok(&self.path) };
        catalog::create_file(draft.path()).map(|()| draft.path())
    }

    pub fn publish(mut self) -> Result<()> {
        let Some(draft) = self.draft.take() else { return Ok(()) };
        if self.replaces_empty { draft.persist(&self.path) } else { draft.persist_noclobber(&self.path) }
            .map_err(|error| error.error)?;
        Ok(File::open(self.path.parent().unwrap_or(&self.path))?.sync_all()?)
    }
}

/// A process that cleans up unless this is dropped first.
struct Cleaner(PipeWriter);

impl Cleaner {
    fn start(clean_up: impl Fn() -> Result<()>) -> Result<Self> {
        /// The killed process's lock may outlast its pipe by a moment.
        const ATTEMPTS: usize = 200;
        let (mut news, sender) = std::io::pipe()?;
        let mut sender = Some(sender);
        // The cleaner keeps stderr open, so that whoever reads the import's messages to their end also waits
        // for the cleaning.
        let _messages = std::io::stderr().as_fd().try_clone_to_owned();
        process::detach(|| {
            sender = None;
            // Out of reach of Ctrl-C, and of a kill of the whole process group.
            let _ = Group::Leave.settle();
            if news.read_exact(&mut [0]).is_err() {
                let is_busy = |_: &_| clean_up().is_err_and(|error| error.errno() == libc::EBUSY);
                (0..ATTEMPTS).take_while(is_busy).for_each(|_| std::thread::sleep(Duration::from_millis(10)));
            }
            0
        })?;
        sender.map(Self).ok_or(Error::quiet(libc::EPIPE))
    }
}

impl Drop for Cleaner {
    fn drop(&mut self) {
        let _ = self.0.write_all(&[0]);
    }
}

/// Finishes a commit that had passed its commit point, or else cuts off what was written past the old `length`.
fn restore(path: &Path, length: u64) -> Result<()> {
    if volume::recover(path)? {
        return Ok(());
    }
    let file = File::options().read(true).write(true).open(path)?;
    // A shared lock keeps writers out. Readers never look past the end that the superblock claims.
    locking::take(|| file.try_lock_shared())?;
    let is_unused =
        |it: &Superblock| !it.interrupted && !it.open_for_write && !it.swmr && it.driver.is_none();
    let end = Superblock::find(&file)?.filter(is_unused).and_then(|superblock| superblock.end_of_file);
    if end.is_some_and(|end| end <= length) && file.metadata()?.len() > length {
        file.set_len(length)?;
    }
    Ok(())
}
