//! Making a new HDF5 file. It is written under a hidden name, and never takes the place of what another program has
//! put at its path meanwhile.

use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_base::read_access::{ReadAccess, group_in};
use h5fs_store::locking::Locking;

pub struct NewFile {
    draft: NamedTempFile,
    path: PathBuf,
    /// The empty file that it replaces, as `mktemp` leaves. Its lock keeps other writers away until then.
    empty: Option<Locked>,
}

struct Locked(File);

impl Drop for Locked {
    fn drop(&mut self) {
        // Closing is not enough, as a forked process may still have the descriptor.
        let _ = self.0.unlock();
    }
}

fn taken() -> Error {
    Error::new(ErrorKind::Busy, "another program has created it meanwhile")
}

impl NewFile {
    /// `None` if the path has anything but an empty file. The new one can be read only by those who have `access`.
    pub fn begin(path: &Path, prefix: &str, access: ReadAccess, locking: Locking) -> Result<Option<Self>> {
        let (path, empty, mode) = match path.metadata() {
            Ok(found) if found.is_file() && found.len() == 0 => {
                let file = File::options().read(true).write(true).open(path)?;
                if file.metadata()?.len() > 0 {
                    return Ok(None);
                }
                locking.take(|| file.try_lock())?;
                (path.canonicalize()?, Some(Locked(file)), 0o666 & found.mode())
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => (path.to_owned(), None, 0o666),
            found => return Ok(found.map(|_| None)?),
        };
        let folder = path.parent().unwrap_or(&path);
        let draft = tempfile::Builder::new()
            .prefix(prefix)
            .permissions(Permissions::from_mode(mode & access.mask(group_in(folder))))
            .tempfile_in(folder)
            .map_err(|error| {
                Error::from(folder.metadata().err().unwrap_or(error)).about("cannot create it")
            })?;
        Ok(Some(Self { draft, path, empty }))
    }

    /// Where to write it.
    pub fn draft(&self) -> &Path {
        self.draft.path()
    }

    /// Gives it its name. Fails with EBUSY if the path is no longer as it was found.
    pub fn publish(self) -> Result<()> {
        self.draft.as_file().sync_all()?;
        let persisted = match &self.empty {
            Some(Locked(empty)) => {
                let (locked, named) = (empty.metadata()?, self.path.metadata()?);
                if (locked.dev(), locked.ino(), 0) != (named.dev(), named.ino(), named.len()) {
                    return Err(taken());
                }
                self.draft.persist(&self.path)
            }
            None => self.draft.persist_noclobber(&self.path),
        };
        persisted.map_err(|failure| match failure.error.kind() {
            io::ErrorKind::AlreadyExists if self.path.exists() => taken(),
            _ => failure.error.into(),
        })?;
        Ok(File::open(self.path.parent().unwrap_or(&self.path))?.sync_all()?)
    }
}
