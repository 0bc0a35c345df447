//! Making files, symlinks and folders so that nothing is ever half there under its final name.
//!
//! Each is made under a temporary name and renamed. Entries of a new folder need no temporary names, as the
//! whole folder is renamed at the end.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use nix::sys::statvfs::fstatvfs;
use nix::unistd::{AccessFlags, access};
use tempfile::TempDir;

use crate::cancel;
use crate::cli::browse::folder_of;
use crate::cli::location::is_hdf5;
use crate::cli::progress::Progress;
use crate::cli::visit::Visit;
use crate::error::{Error, Result};
use crate::platform::files;

/// From this size on, a file is written faster if its blocks are allocated first.
const LARGE: u64 = 16 << 20;

/// Where a copy is to be.
#[derive(Clone)]
pub struct Place {
    /// Its name once all is done, for messages.
    name: PathBuf,
    /// Its name for now.
    path: PathBuf,
    state: State,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// In a folder that others can see, where something may have the name already.
    InView,
    /// It lies in a folder that has yet to get its name.
    InNewFolder,
    /// A device or a pipe that the user has named, which takes the bytes as they come.
    Stream,
}

/// A folder under a temporary name. Dropping it removes all that is in it.
pub struct NewFolder {
    folder: TempDir,
    place: Place,
}

impl Place {
    pub fn at(path: &Path) -> Self {
        Self { name: path.into(), path: path.into(), state: State::InView }
    }

    /// As [`at`](Self::at), but a symlink is followed, and a device is written to.
    pub fn named(path: &Path) -> Self {
        match path.metadata() {
            Ok(found) if !found.is_file() && !found.is_dir() => {
                Self { state: State::Stream, ..Self::at(path) }
            }
            _ => Self { path: path.canonicalize().unwrap_or_else(|_| path.into()), ..Self::at(path) },
        }
    }

    /// The place of an entry of this folder.
    pub fn join(&self, name: &[u8]) -> Result<Self> {
        // The tree lists no such name. If it did, the copy could land anywhere.
        if matches!(name, b"" | b"." | b"..") || name.contains(&b'/') {
            return Err(self.failure(Error::invalid("an entry has a name that no file can have")));
        }
        let name = OsStr::from_bytes(name);
        Ok(Self { name: self.name.join(name), path: self.path.join(name), state: self.state })
    }

    /// `source` is the file's path, for messages.
    pub fn copy_file(&self, file: &Visit, source: &Path, progress: &Progress) -> Result<()> {
        let fill = |out: &File| self.fill(out, file, source, progress);
        match self.state {
            State::Stream => fill(&self.check(File::options().write(true).open(&self.path))?),
            State::InNewFolder => fill(&self.check(File::create_new(&self.path))?).inspect_err(|_| {
                let _ = fs::remove_file(&self.path);
            }),
            State::InView => {
                let old = self.replaceable()?;
                let new = self.check(temporary(0o666).tempfile_in(folder_of(&self.path)))?;
                if let Some(old) = old.filter(Metadata::is_file) {
                    // Some file systems have no modes.
                    let _ = new
                        .as_file()
                        .set_permissions(Permissions::from_mode(old.permissions().mode() & 0o777));
                }
                fill(new.as_file())?;
                self.check(new.persist(&self.path).map(drop).map_err(|failure| failure.error))
            }
        }
    }

    fn fill(&self, mut out: &File, file: &Visit, source: &Path, progress: &Progress) -> Result<()> {
        let has_room = |size: &u64| {
            fstatvfs(out).is_ok_and(|disk| size / disk.fragment_size().max(1) < disk.blocks_available())
        };
        let allocated = file.known_size().filter(|&size| size >= LARGE && self.state != State::Stream);
        let allocated = allocated.filter(has_room).inspect(|&size| drop(files::allocate(out, 0, size)));
        let mut written = 0;
        let mut write_failure = None;
        let outcome = file.read(&mut |bytes| {
            cancel::check()?;
            self.check(out.write_all(bytes)).inspect_err(|error| write_failure = Some(error.clone()))?;
            written += bytes.len() as u64;
            progress.advance(bytes.len() as u64);
            Ok(())
        });
        outcome.map_err(|error| write_failure.unwrap_or_else(|| error.about(source.display())))?;
        if allocated.is_some_and(|size| size != written) {
            self.check(out.set_len(written))?;
        }
        // A network file system reports a failed write only when a descriptor is closed.
        self.check(out.try_clone().and_then(|copy| Ok(nix::unistd::close(copy)?)))
    }

    pub fn make_symlink(&self, text: &[u8]) -> Result<()> {
        let make = |path: &Path| symlink(OsStr::from_bytes(text), path);
        if self.state == State::InNewFolder {
            return self.check(make(&self.path));
        }
        self.replaceable()?;
        let new = self.check(temporary(0o777).make_in(folder_of(&self.path), make))?;
        self.check(new.persist(&self.path).map_err(|failure| failure.error))
    }

    /// Makes a folder unless it is there. Returns it as a place to [`join`](Self::join) names to, and what has
    /// to be [finished](NewFolder::finish) once it is full.
    pub fn make_folder(&self) -> Result<(Self, Option<NewFolder>)> {
        if self.state == State::InNewFolder {
            return self.check(fs::create_dir(&self.path)).map(|()| (self.clone(), None));
        }
        match self.path.symlink_metadata() {
            Ok(found) if found.is_dir() => Ok((self.clone(), None)),
            // A symlink counts as no folder: through it, the copy could land anywhere.
            Ok(_) => Err(self.failure(Error::new(libc::ENOTDIR, "it exists, and is no folder"))),
            Err(_) => {
                let folder = self.check(temporary(0o777).tempdir_in(folder_of(&self.path)))?;
                let inside =
                    Self { name: self.name.clone(), path: folder.path().into(), state: State::InNewFolder };
                Ok((inside, Some(NewFolder { folder, place: self.clone() })))
            }
        }
    }

    /// What is here now. Fails if that must not be replaced.
    fn replaceable(&self) -> Result<Option<Metadata>> {
        let Ok(old) = self.path.symlink_metadata() else { return Ok(None) };
        if old.is_dir() {
            return Err(self.failure(Error::quiet(libc::EISDIR)));
        }
        if old.is_file() && is_hdf5(&self.path) {
            let cause = "it is an HDF5 file, which cp never replaces; remove it first, or add to it with `h5fs import`";
            return Err(self.failure(Error::refused(cause)));
        }
        if old.is_file() {
            access(&self.path, AccessFlags::W_OK).map_err(|errno| self.failure(errno.into()))?;
        }
        Ok(Some(old))
    }

    fn check<T>(&self, outcome: io::Result<T>) -> Result<T> {
        outcome.map_err(|error| self.failure(error.into()))
    }

    fn failure(&self, error: Error) -> Error {
        error.about(self.name.display())
    }
}

impl NewFolder {
    pub fn finish(mut self) -> Result<()> {
        self.place.check(fs::rename(self.folder.path(), &self.place.path))?;
        self.folder.disable_cleanup(true);
        Ok(())
    }
}

/// The umask applies to `mode`.
fn temporary(mode: u32) -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(".h5fs-cp-").permissions(Permissions::from_mode(mode));
    builder
}
