//! Making files, symlinks and folders so that nothing is ever half there under its final name.
//!
//! Each is made under a temporary name and renamed. Entries of a new folder need no temporary names, as the
//! whole folder is renamed at the end.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File, Metadata, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use nix::sys::statvfs::statvfs;
use nix::unistd::{AccessFlags, access};
use tempfile::TempDir;

use super::fill::{self, CopyError};
use crate::cli::free_space::FreeSpace;
use crate::cli::progress::Progress;
use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_base::read_access::{ReadAccess, group_in};
use h5fs_core::Node;
use h5fs_core::location::{folder_of, is_hdf5};

/// The destination of a copy.
#[derive(Clone)]
pub struct Dest {
    /// Its name once all is done, for messages.
    name: PathBuf,
    /// Its name for now.
    path: PathBuf,
    state: State,
    /// The group that a new file here belongs to.
    group: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// In a folder that others can see, where something may have the name already.
    Visible,
    /// In a folder that still has its temporary name.
    InNewFolder,
    /// A device or a pipe that the user has named, which takes the bytes as they come.
    Stream,
}

/// A folder under a temporary name. Dropping it removes all that is in it.
pub struct NewFolder {
    folder: TempDir,
    dest: Dest,
    /// Whether it is inside an existing folder, into which its entries move at the end.
    is_inside: bool,
}

impl Dest {
    pub fn at(path: &Path) -> Self {
        Self { name: path.into(), path: path.into(), state: State::Visible, group: group_in(folder_of(path)) }
    }

    /// As [`at`](Self::at), but a symlink is followed, and a device is written to.
    pub fn named(path: &Path) -> Self {
        match path.metadata() {
            Ok(found) if !found.is_file() && !found.is_dir() => {
                Self { state: State::Stream, ..Self::at(path) }
            }
            _ => Self { name: path.into(), ..Self::at(&path.canonicalize().unwrap_or_else(|_| path.into())) },
        }
    }

    /// The destination of an entry in this folder.
    pub fn join(&self, name: &[u8]) -> Result<Self> {
        // The tree lists no such name. If it did, the copy could land anywhere.
        if matches!(name, b"" | b"." | b"..") || name.contains(&b'/') {
            return Err(self.failure(Error::invalid("an entry has a name that no file can have")));
        }
        let name = OsStr::from_bytes(name);
        Ok(Self { name: self.name.join(name), path: self.path.join(name), ..*self })
    }

    /// `source` is the file's path, for messages. If the copy marks a part as missing, returns the cause.
    pub fn copy_file(&self, file: &Node, source: &Path, progress: &Progress) -> Result<Option<Error>> {
        let about = |error: Error| error.about(source.display());
        let reader = file.reader().map_err(about)?;
        let blame = |failure| match failure {
            CopyError::Reading(error) => about(error),
            CopyError::Writing(error) => self.failure(error),
        };
        let fill = |out: &File| fill::file(out, &reader, progress).map_err(blame);
        let mask = reader.provenance.access.mask(self.group);
        match self.state {
            State::Stream => {
                let out = self.check(File::options().write(true).open(&self.path))?;
                fill::stream(&out, &reader, progress).map_err(blame)?;
            }
            State::InNewFolder => {
                let new = File::options().write(true).create_new(true).mode(0o666 & mask).open(&self.path);
                fill(&self.check(new)?).inspect_err(|_| drop(fs::remove_file(&self.path)))?;
            }
            State::Visible => {
                let old = self.replaceable()?.filter(Metadata::is_file).map(|old| old.mode() & mask);
                let mode = old.unwrap_or(0o666 & mask);
                let new = self.check(temporary(mode).tempfile_in(folder_of(&self.path)))?;
                // An old file's mode is kept in spite of the umask, on file systems that have modes.
                old.inspect(|&mode| drop(new.as_file().set_permissions(Permissions::from_mode(mode))));
                fill(new.as_file())?;
                self.check(new.persist(&self.path).map(drop).map_err(|failure| failure.error))?;
            }
        }
        Ok(reader.provenance.omission.map(about))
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

    /// Makes a folder unless it is there. Returns it as a destination to [`join`](Self::join) names to, and what has
    /// to be [finished](NewFolder::finish) once it is full. With `may_be_dropped`, even a folder within a new one
    /// has to be finished.
    pub fn make_folder(&self, access: ReadAccess, may_be_dropped: bool) -> Result<(Self, Option<NewFolder>)> {
        let mode = access.mask(self.group);
        if self.state == State::InNewFolder && !may_be_dropped {
            return self
                .check(DirBuilder::new().mode(mode).create(&self.path))
                .map(|()| (self.clone(), None));
        }
        match self.path.symlink_metadata() {
            Ok(found) if found.is_dir() => Ok((Self { group: group_in(&self.path), ..self.clone() }, None)),
            // A symlink counts as no folder: through it, the copy could land anywhere.
            Ok(_) => Err(self.failure(Error::new(ErrorKind::NotADirectory, "it exists, and is no folder"))),
            Err(_) => self.new_folder(mode, false),
        }
    }

    /// As [`make_folder`](Self::make_folder), but even a folder that is there gets no entry before the end.
    pub fn make_whole_folder(&self, access: ReadAccess) -> Result<(Self, Option<NewFolder>)> {
        match self.make_folder(access, true)? {
            (there, None) => there.new_folder(access.mask(there.group), true),
            new => Ok(new),
        }
    }

    fn new_folder(&self, mode: u32, is_inside: bool) -> Result<(Self, Option<NewFolder>)> {
        let parent = if is_inside { &self.path } else { folder_of(&self.path) };
        let folder = self.check(temporary(mode).tempdir_in(parent))?;
        let inside = Self { path: folder.path().into(), state: State::InNewFolder, ..self.clone() };
        Ok((inside, Some(NewFolder { folder, dest: self.clone(), is_inside })))
    }

    /// The free space for a copy that is to be here.
    pub fn free_space(&self) -> FreeSpace {
        FreeSpace::on(statvfs(if self.path.is_dir() { self.path.as_path() } else { folder_of(&self.path) }))
    }

    /// The bytes of disk that a file here takes now. `None` if nothing has this name.
    pub fn stored_size(&self) -> Option<u64> {
        self.path.symlink_metadata().ok().map(|old| old.blocks().saturating_mul(512))
    }

    /// What is here now. Fails if that must not be replaced.
    fn replaceable(&self) -> Result<Option<Metadata>> {
        let Ok(old) = self.path.symlink_metadata() else { return Ok(None) };
        if old.is_dir() {
            return Err(self.failure(Error::quiet(ErrorKind::IsADirectory)));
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

    pub fn failure(&self, error: Error) -> Error {
        error.about(self.name.display())
    }
}

impl NewFolder {
    pub fn finish(mut self) -> Result<()> {
        if self.is_inside {
            let entries = fs::read_dir(self.folder.path()).and_then(Iterator::collect::<io::Result<Vec<_>>>);
            let entries = self.dest.check(entries)?;
            let targets = entries.iter().map(|entry| self.dest.join(entry.file_name().as_bytes()));
            let targets = targets.collect::<Result<Vec<_>>>()?;
            if let Some(taken) = targets.iter().find(|dest| dest.stored_size().is_some()) {
                return Err(taken.failure(Error::quiet(ErrorKind::AlreadyExists)));
            }
            let rename =
                |(entry, dest): (&fs::DirEntry, &Dest)| dest.check(fs::rename(entry.path(), &dest.path));
            return entries.iter().zip(&targets).try_for_each(rename);
        }
        self.dest.check(fs::rename(self.folder.path(), &self.dest.path))?;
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
