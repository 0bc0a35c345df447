//! A file of a mounted folder that is not HDF5. It is shown as it is, and only read.

use std::fs;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use nix::errno::Errno;
use nix::unistd::{Whence, lseek};
use parking_lot::Mutex;

use super::folder::quiet_if_absent;
use super::{Details, File, Item, Scope};
use crate::array::{Cursor, Piece};
use crate::error::{Error, Result};
use crate::source::{Identity, Stamp};
use crate::view::Content;

pub struct Passed {
    path: PathBuf,
    identity: Identity,
    /// While it is open, it can be described though it has lost its name.
    opened: Mutex<Weak<Opened>>,
}

/// As with any descriptor, it stays with the file that was opened and follows that file's growth.
struct Opened(fs::File);

/// Opens a file for reading, unless something else has taken its place.
pub(super) fn open_regular(path: &Path) -> Result<fs::File> {
    // Without O_NONBLOCK, opening a FIFO would wait for a writer.
    let file = fs::File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOFOLLOW).open(path);
    let file = file.map_err(quiet_if_absent)?;
    if file.metadata()?.is_file() { Ok(file) } else { Err(Error::quiet(libc::ENOENT)) }
}

impl Passed {
    pub fn new(path: PathBuf, found: fs::Metadata) -> Self {
        Self { path, identity: Stamp::from(found).identity, opened: Mutex::default() }
    }

    /// Fails with ESTALE for another file, which makes the kernel look the name up again.
    fn check(&self, found: fs::Metadata) -> Result<fs::Metadata> {
        let is_same = Stamp::from(found.clone()).identity == self.identity;
        if is_same { Ok(found) } else { Err(Error::quiet(libc::ESTALE)) }
    }

    fn metadata(&self) -> Result<fs::Metadata> {
        let opened = self.opened.lock().upgrade();
        match opened {
            Some(opened) => Ok(opened.0.metadata()?),
            None => self.check(self.path.symlink_metadata().map_err(quiet_if_absent)?),
        }
    }
}

impl Item for Passed {
    fn local_path(&self) -> Option<&Path> {
        Some(&self.path)
    }

    fn local_identity(&self) -> Option<Identity> {
        Some(self.identity)
    }

    fn details(&self, _: Scope) -> Result<Details> {
        let metadata = self.metadata()?;
        Ok(Details {
            stored: Some(metadata.blocks().saturating_mul(512)),
            ..Details::at(metadata.modified()?)
        })
    }
}

impl File for Passed {
    fn size(&self, _: Scope) -> Result<Option<u64>> {
        Ok(Some(self.metadata()?.len()))
    }

    fn open(&self, _: Scope) -> Result<Arc<dyn Content>> {
        // A folder above it may have become a symlink that leads out of the mount.
        if self.path.canonicalize().map_err(quiet_if_absent)? != self.path {
            return Err(Error::quiet(libc::ESTALE));
        }
        let file = open_regular(&self.path)?;
        self.check(file.metadata()?)?;
        let mut shared = self.opened.lock();
        let opened = shared.upgrade().unwrap_or_else(|| Arc::new(Opened(file)));
        *shared = Arc::downgrade(&opened);
        Ok(opened)
    }
}

impl Content for Opened {
    fn size(&self) -> u64 {
        self.0.metadata().map_or(0, |metadata| metadata.len())
    }

    fn for_each_extent(&self, visit: &mut dyn FnMut(Range<u64>) -> bool) -> Result<()> {
        let mut end = 0;
        loop {
            let start = match lseek(&self.0, end, Whence::SeekData) {
                Err(Errno::ENXIO) => return Ok(()),
                start => start?,
            };
            end = lseek(&self.0, start, Whence::SeekHole)?;
            if !visit(start as u64..end as u64) {
                return Ok(());
            }
        }
    }

    fn read(&self, offset: u64, len: usize, _: &Cursor) -> Result<Vec<Piece>> {
        let mut bytes = vec![0; len];
        let mut done = 0;
        while done < len {
            match self.0.read_at(&mut bytes[done..], offset + done as u64) {
                Ok(0) => break,
                Ok(count) => done += count,
                Err(error) if error.kind() == std::io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error.into()),
            }
        }
        bytes.truncate(done);
        Ok(vec![Piece::Owned(bytes)])
    }
}
