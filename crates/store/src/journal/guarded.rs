//! The file under a journal, guarded against programs that ignore HDF5's lock, such as `cp` and `rm`.
//!
//! Pending changes are valid only for the file as h5fs last left it. Written into a file that has been
//! overwritten, they would destroy that one too.

use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::SystemTime;

use parking_lot::RwLock;

use super::{Journal, Storage};
use h5fs_base::error::{Error, Result};
use h5fs_base::platform::files;

pub struct Guarded {
    file: File,
    trusts_time: bool,
    /// Locked for writing while h5fs itself changes the file.
    expected: RwLock<Expected>,
    overwritten: AtomicBool,
}

#[derive(Default, PartialEq)]
struct Expected {
    len: u64,
    /// `None` between a write and the next fsync, as on NFS the time moves when cached writes arrive. Outside
    /// a commit such writes lie past the committed end, so the length alone tells that the file is ours.
    modified: Option<SystemTime>,
}

impl Journal {
    /// Where the file is now, as it may have been renamed. Fails if it was removed or overwritten.
    pub fn locate(&self) -> Result<PathBuf> {
        // NFS renames an open file instead of removing it.
        let is_parked =
            |path: &PathBuf| path.file_name().is_some_and(|name| name.as_bytes().starts_with(b".nfs"));
        let path = files::path_of(&self.storage.file)?.filter(|path| !is_parked(path));
        let path = path.ok_or_else(|| Error::io("another program has removed or replaced the file"))?;
        self.storage.check(&self.storage.expected.read())?;
        Ok(path)
    }

    /// Gives up HDF5's lock now, as a reader may keep the journal open for a while yet.
    pub fn unlock(&self) {
        // There may be no lock, where the file system has none.
        let _ = self.storage.file.unlock();
    }
}

impl Guarded {
    pub fn new(file: File) -> Result<Self> {
        // SMB servers set a file's time some while after a write, and their locks keep others out anyway.
        let trusts_time = !files::is_on_smb(&file);
        let guarded = Self { file, trusts_time, expected: RwLock::default(), overwritten: false.into() };
        *guarded.expected.write() = guarded.present()?;
        Ok(guarded)
    }

    fn present(&self) -> io::Result<Expected> {
        let metadata = self.file.metadata()?;
        Ok(Expected { len: metadata.len(), modified: metadata.modified().ok().filter(|_| self.trusts_time) })
    }

    fn check(&self, expected: &Expected) -> io::Result<()> {
        let is_ours = match expected.modified {
            Some(_) => self.present()? == *expected,
            // Unlike `fstat`, this does not make NFS send its cached writes.
            None => (&self.file).seek(SeekFrom::End(0))? == expected.len,
        };
        if !is_ours {
            self.overwritten.store(true, Relaxed);
        }
        let changed = || io::Error::other("another program has changed the file");
        if self.overwritten.load(Relaxed) { Err(changed()) } else { Ok(()) }
    }

    /// Runs a change of h5fs's own, if the file is still as h5fs left it.
    fn change(&self, change: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        let mut expected = self.expected.write();
        self.check(&expected)?;
        let outcome = change();
        *expected = Expected { len: (&self.file).seek(SeekFrom::End(0))?, modified: None };
        outcome
    }

    /// Records the file's present time and length as the result of h5fs's own writes.
    fn settle(&self) -> io::Result<()> {
        let mut expected = self.expected.write();
        self.check(&expected)?;
        *expected = self.present()?;
        Ok(())
    }
}

impl Storage for Guarded {
    fn load(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        let outcome = self.file.load(offset, out);
        self.check(&self.expected.read()).and(outcome)
    }

    fn store(&self, offset: u64, data: &[u8]) -> io::Result<()> {
        self.change(|| self.file.store(offset, data))
    }

    fn size(&self) -> io::Result<u64> {
        self.file.size()
    }

    fn resize(&self, size: u64) -> io::Result<()> {
        self.change(|| self.file.resize(size)).and_then(|()| self.settle())
    }

    fn allocate(&self, offset: u64, len: u64) -> io::Result<()> {
        self.change(|| self.file.allocate(offset, len))
    }

    fn check_space_to_overwrite(&self, bytes: u64, ranges: u64) -> io::Result<()> {
        self.file.check_space_to_overwrite(bytes, ranges)
    }

    fn start_sync(&self) {
        self.file.start_sync();
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync().and_then(|()| self.settle())
    }
}
