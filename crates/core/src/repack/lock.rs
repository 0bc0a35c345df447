//! Making sure that a file can be replaced: nobody is writing it, and no other name would keep the old one.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_base::platform::{files, tmpfile};
use h5fs_store::locking::Locking;

/// HDF5's lock on a file, for as long as this lives.
pub struct Lock {
    /// With no symlink in it, so that a symlink to the file stays one.
    pub path: PathBuf,
    pub file: File,
    len: u64,
}

impl Lock {
    pub fn take(path: &Path, locking: Locking) -> Result<Self> {
        let path = path.canonicalize()?;
        match path.metadata()? {
            found if found.is_dir() => return Err(Error::invalid("is a directory")),
            found if !found.is_file() => return Err(Error::invalid("is not a regular file")),
            _ => {}
        }
        // Nothing is written through it, but a file that the user may not write is not to be replaced.
        let file = File::options().read(true).write(true).open(&path)?;
        let in_use =
            |error: Error| if error.kind() == ErrorKind::Busy { error.about("it is in use") } else { error };
        locking.take(|| file.try_lock()).map_err(in_use)?;
        // On SMB the exclusive lock would bar h5fs's own reads, so it is made a shared one.
        if files::is_on_smb(&file) {
            locking.take(|| file.try_lock_shared()).map_err(in_use)?;
        }
        let lock = Self { path, len: file.metadata()?.len(), file };
        lock.check().map(|()| lock)
    }

    /// Fails if the file has been replaced, has other hard links or is being written, none of which the lock
    /// prevents.
    pub fn check(&self) -> Result<()> {
        let (locked, named) = (self.file.metadata()?, self.path.metadata()?);
        if (locked.dev(), locked.ino()) != (named.dev(), named.ino()) {
            return Err(Error::new(ErrorKind::Busy, "another program has replaced it"));
        }
        if locked.len() != self.len {
            return Err(Error::new(ErrorKind::Busy, "another program has written to it"));
        }
        if let links @ 2.. = locked.nlink() {
            return Err(Error::refused(format!(
                "it has {links} hard links, and the others would keep the old file; write the copy to a new name"
            )));
        }
        // A SWMR writer holds no lock, nor does any with HDF5_USE_FILE_LOCKING=FALSE.
        tmpfile::writer_of(&self.path).map_or(Ok(()), |(name, number)| {
            Err(Error::new(
                ErrorKind::Busy,
                format!("it is in use: {name} (process {number}) has it open for writing"),
            ))
        })
    }
}
