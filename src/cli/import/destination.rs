//! The file that an import writes, and what is done about it if the process is killed.
//!
//! A new file is made under a hidden name, and gets its own once it is whole. An existing one changes by one
//! commit, but has new data past its end until then. A killed process can clean up neither, so a second
//! process waits for it to end and cleans up for it.

use std::io::{PipeWriter, Read, Write};
use std::os::fd::AsFd;
use std::path::Path;
use std::time::Duration;

use crate::cli::process;
use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_base::read_access::ReadAccess;
use h5fs_core::Locking;
use h5fs_core::importing::NewFile;

pub struct Destination {
    new: Option<NewFile>,
    /// After the new file, so that it is dropped last.
    _cleaner: Cleaner,
}

impl Destination {
    /// A new file can be read only by those who have `access`. This forks, so call it before any thread is started.
    pub fn prepare(path: &Path, access: ReadAccess, locking: Locking) -> Result<Self> {
        if path.is_dir() {
            return Err(Error::new(
                ErrorKind::IsADirectory,
                "it is a folder; name a file, as in data.h5/table",
            ));
        }
        let new = NewFile::begin(path, ".h5fs-import", access, locking)?;
        let _cleaner = Cleaner::start(|| match &new {
            Some(new) => Ok(std::fs::remove_file(new.draft())?),
            None => h5fs_core::recover(path, locking).map(drop),
        })?;
        Ok(Self { new, _cleaner })
    }

    /// Where to write, if the file is new.
    pub fn draft(&self) -> Option<&Path> {
        self.new.as_ref().map(NewFile::draft)
    }

    pub fn publish(mut self) -> Result<()> {
        self.new.take().map_or(Ok(()), NewFile::publish)
    }
}

/// A process that cleans up unless this is dropped first.
struct Cleaner(PipeWriter);

impl Cleaner {
    fn start(clean_up: impl Fn() -> Result<()>) -> Result<Self> {
        /// The killed process's lock may outlive its pipe by a moment.
        const ATTEMPTS: usize = 200;
        let (mut receiver, sender) = std::io::pipe()?;
        let mut sender = Some(sender);
        // The cleaner keeps stderr open, so that whoever reads the import's messages to their end also waits
        // for the cleaning.
        let _messages = std::io::stderr().as_fd().try_clone_to_owned();
        process::detach(|| {
            sender = None;
            // Out of reach of Ctrl-C, and of a kill of the whole process group.
            let _ = nix::unistd::setsid();
            if receiver.read_exact(&mut [0]).is_err() {
                let is_busy = |_: &_| clean_up().is_err_and(|error| error.kind() == ErrorKind::Busy);
                (0..ATTEMPTS).take_while(is_busy).for_each(|_| std::thread::sleep(Duration::from_millis(10)));
            }
            0
        })?;
        sender.map(Self).ok_or(Error::quiet(ErrorKind::Os(libc::EPIPE)))
    }
}

impl Drop for Cleaner {
    fn drop(&mut self) {
        let _ = self.0.write_all(&[0]);
    }
}
