//! A file of a mounted folder that is not HDF5. It is shown as it is, and only read.

use std::fs;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::errno::Errno;
use nix::unistd::{Whence, lseek};

use super::folder::quiet_if_absent;
use super::{Details, File, Item, Scope};
use crate::array::{Cursor, Piece};
use crate::error::{Error, Result};
use crate::view::Content;

pub struct Passed(pub PathBuf);

/// As with any descriptor, it stays with the file that was opened and follows that file's growth.
struct Opened(fs::File);

/// Opens a file for reading, unless something else has taken its place.
pub(super) fn open_regular(path: &Path) -> Result<fs::File> {
    // Without O_NONBLOCK, opening a FIFO would wait for a writer.
    let file = fs::File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOFOLLOW).open(path);
    let file = file.map_err(quiet_if_absent)?;
    if file.metadata()?.is_file() { Ok(file) } else { Err(Error::quiet(libc::ENOENT)) }
}

impl Item for Passed {
    fn local_path(&self) -> Option<&Path> {
        Some(&self.0)
    }

    fn details(&self, _: Scope) -> Result<Details> {
        let metadata = self.0.symlink_metadata().map_err(quiet_if_absent)?;
        Ok(Details {
            stored: Some(metadata.blocks().saturating_mul(512)),
            ..Details::at(metadata.modified()?)
        })
    }
}

impl File for Passed {
    fn size(&self, _: Scope) -> Result<Option<u64>> {
        Ok(Some(self.0.symlink_metadata().map_err(quiet_if_absent)?.len()))
    }

    fn open(&self, _: Scope) -> Result<Arc<dyn Content>> {
        // A folder above it may have become a symlink that leads out of the mount.
        if self.0.canonicalize().map_err(quiet_if_absent)? != self.0 {
            return Err(Error::quiet(libc::ESTALE));
        }
        Ok(Arc::new(Opened(open_regular(&self.0)?)))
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
