//! The namespace: what each name in a mount means. Nothing here knows of inodes, open files or the kernel.
//!
//! An [`Entry`] is a [`Directory`], a [`File`] or a symlink. It holds no data, only what it takes to find
//! some, so it is cheap to keep. A new kind of directory or file is one file here that implements its trait.
//!
//! To follow a lookup, start at `group`. A name that is no link goes to `views`, which takes it apart with
//! `view_names` into a [`Recipe`] and a format. Opening the file then has `resolve` turn the recipe into an
//! array.

mod array;
mod attributes;
mod base_dir;
mod control;
mod derived;
mod fields;
mod folder;
mod frames;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod group;
mod group_path;
mod help;
mod hidden;
mod import_dir;
mod info;
mod listing;
mod manifest;
mod names;
mod objects;
mod overview;
mod passthrough;
mod picture;
mod provenance;
mod recipe;
mod resolve;
mod role;
mod root;
mod suggestions;
mod summary;
mod versions;
mod view_names;
mod views;
mod whole_value;
pub mod xattr;
mod zarr;

use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use smallvec::SmallVec;

pub use array::ArrayFile;
pub use attributes::{AttributeFile, attribute_bytes};
pub use control::{CONTROL, Control};
pub use derived::{Derivations, axes};
pub use folder::Folder;
pub use group::{Group, link_named};
pub use group_path::{GroupPath, dead_end_target, of_found, of_link};
pub use listing::Listing;
pub use names::MAX_NAME;
pub use overview::tree_of;
pub use provenance::{Provenance, read_access};
pub use recipe::Recipe;
pub use resolve::Decoding;
pub use role::{Existing, ImportKind, Role};
pub use root::Root;
pub use summary::{Summary, printable, type_name};
pub use versions::Versions;
pub use view_names::{ListedForm, split_npy};

use crate::conventions::ObjReader;
use crate::view::{self, Content, Text};
use crate::volume::{ObjectId, Snapshot, Version, Volume, VolumeCache};
use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_base::read_access::ReadAccess;
use h5fs_store::source::{FileIdentity, Stamp};
use provenance::access_to_values;

/// How a mount shows things.
#[derive(Clone)]
pub struct Style {
    pub views: view::ViewContext,
    /// The HDF5 path of the group that is shown as each file's root (`-o root=`).
    pub root: Vec<u8>,
    pub list: Vec<ListedForm>,
    pub is_writable: bool,
    pub derivations: Arc<Derivations>,
    /// `None` in a mount, which follows its files through their changes.
    pub versions: Option<Arc<Versions>>,
}

impl Style {
    /// The scope of a request that reads `volume`. Fails if a command would thereby mix two versions.
    pub fn scope_of<'a>(&'a self, volume: &Volume, snapshot: &'a Snapshot) -> Result<Scope<'a>> {
        self.versions.as_ref().map_or(Ok(()), |versions| versions.admit(volume, snapshot))?;
        Ok(Scope { style: self, snapshot: Some(snapshot) })
    }

    /// Runs a request on one state of `volume`, if there is one. It is run again if that state has changed under it.
    pub fn read<T>(
        &self,
        volumes: &VolumeCache,
        volume: Option<&Arc<Volume>>,
        mut request: impl FnMut(Scope) -> Result<T>,
    ) -> Result<T> {
        let Some(volume) = volume else { return request(Scope { style: self, snapshot: None }) };
        let outcome = volume.read(|snapshot| request(self.scope_of(volume, snapshot)?));
        volumes.note_use(volume);
        match &self.versions {
            Some(versions) => outcome.map_err(|error| versions.explain(volume, error)),
            None => outcome,
        }
    }
}

/// What a request can use: the mount's settings, and a snapshot of the HDF5 file that it is in.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub style: &'a Style,
    /// `None` outside any HDF5 file.
    pub snapshot: Option<&'a Snapshot>,
}

impl<'a> Scope<'a> {
    pub fn snapshot(self) -> Result<&'a Snapshot> {
        self.snapshot.ok_or_else(|| Error::io("internal error: an object was asked for outside its file"))
    }

    /// Access to the file for the [`conventions`](crate::conventions).
    fn reader(self) -> Result<ObjReader<'a>> {
        Ok(ObjReader::new(self.snapshot()?, &self.style.views.engine))
    }
}

pub type ObjectIds = SmallVec<[ObjectId; 1]>;

/// What directories and files have in common.
pub trait EntryOps: Send + Sync {
    /// The objects that the entry is made from. It is unchanged for as long as they are.
    fn depends_on(&self) -> ObjectIds {
        ObjectIds::new()
    }

    /// Whether the entry may also depend on objects that are known only once its content is made. Any change
    /// to the file then counts as a change to it.
    fn may_rest_on_anything(&self) -> bool {
        false
    }

    /// Whether a walk may meet millions of its kind, so that the kernel is to be asked to forget some.
    fn is_one_of_many(&self) -> bool {
        false
    }

    /// The path of a folder of this machine, or of a file in one that is not HDF5.
    fn local_path(&self) -> Option<&Path> {
        None
    }

    /// Which file of this machine it is, if it is one that is not HDF5.
    fn local_identity(&self) -> Option<FileIdentity> {
        None
    }

    /// What the entry is in HDF5's terms, which decides its xattrs and what an edit of it means.
    fn role(&self, _scope: Scope) -> Result<Role> {
        Ok(Role::View(self.depends_on().first().copied()))
    }

    fn details(&self, scope: Scope) -> Result<Details> {
        Details::of_objects(scope, &self.depends_on())
    }
}

pub trait Directory: EntryOps {
    /// ENOENT if there is no such entry, with the reason if the name looks like a view.
    fn lookup(&self, scope: Scope, name: &[u8]) -> Result<Entry>;

    fn list(self: Arc<Self>, scope: Scope) -> Result<Box<dyn Listing>>;

    /// The fewest bytes in all files below it, for a directory that may have too many to walk.
    fn least_size(&self, _scope: Scope) -> Result<Option<u64>> {
        Ok(None)
    }

    fn is_zarr(&self) -> bool {
        false
    }

    /// The HDF5 file whose root this directory is. `lookup`, `list`, `role` and all entries below need a
    /// snapshot of it.
    fn volume(&self) -> Option<&Arc<Volume>> {
        None
    }
}

pub trait File: EntryOps {
    /// `None` if only [`open`](Self::open) can tell the size, which may be slow.
    fn size(&self, _scope: Scope) -> Result<Option<u64>> {
        Ok(None)
    }

    fn open(&self, scope: Scope) -> Result<Arc<dyn Content>>;

    /// As [`open`](Self::open), for a command. The provenance need not cover what the file
    /// [depends on](EntryOps::depends_on).
    fn export(&self, scope: Scope) -> Result<(Arc<dyn Content>, Provenance)> {
        Ok((self.open(scope)?, Provenance::default()))
    }

    /// For a file whose [`size`](Self::size) is `None`: whether opening it is sure to be quick all the same.
    fn is_quick_to_open(&self, _scope: Scope) -> bool {
        false
    }

    /// For text that takes a whole pass to measure: the same bytes as a stream, for a reader that needs no
    /// size.
    fn text(&self, _scope: Scope) -> Result<Option<Text>> {
        Ok(None)
    }

    /// Whether the opened content holds all its bytes in memory, outside the cache's budget.
    fn is_held_whole(&self) -> bool {
        true
    }
}

#[derive(Clone)]
pub enum Entry {
    Directory(Arc<dyn Directory>),
    File(Arc<dyn File>),
    Symlink(Arc<[u8]>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FileKind {
    Directory,
    File,
    Symlink,
}

/// What `stat` says beside the kind and the size.
#[derive(Clone, Copy, Debug)]
pub struct Details {
    pub modified: SystemTime,
    /// 1 for a directory, which tells `find` that its subdirectories are not counted.
    pub links: u32,
    /// The permission bits, if it has its own.
    pub mode: Option<u16>,
    /// Who may read the files that it is made from. The volume's own file need not be counted.
    pub access: ReadAccess,
    /// The bytes that it takes on disk, if that is not its size.
    pub stored: Option<u64>,
    /// Whether these details and the size may be cached until the entry's objects change.
    pub is_settled: bool,
}

impl Details {
    pub fn at(modified: SystemTime) -> Self {
        Self { modified, links: 1, mode: None, access: ReadAccess::Everyone, stored: None, is_settled: true }
    }

    fn of_local(metadata: &std::fs::Metadata) -> Result<Self> {
        Ok(Self { access: ReadAccess::of_metadata(metadata), ..Self::at(metadata.modified()?) })
    }

    /// With one more file that holds its bytes.
    fn with_source(self, stamp: Stamp) -> Self {
        Self { modified: self.modified.max(stamp.modified()), access: self.access.and(stamp.access), ..self }
    }

    /// With the mode and the time that a plain file or a group has of its own.
    fn with_status(self, scope: Scope, id: ObjectId) -> Result<Self> {
        let status = scope.snapshot()?.status(id)?.unwrap_or_default();
        let modified = status.modified.unwrap_or(self.modified);
        Ok(Self { modified, mode: status.mode, ..self })
    }

    /// With the time of the latest change to any of the objects, or else to their file.
    pub fn of_objects(scope: Scope, objects: &[ObjectId]) -> Result<Self> {
        let Some(snapshot) = scope.snapshot else { return Ok(Self::at(SystemTime::now())) };
        let times = objects.iter().map(|&id| snapshot.modified(id)).collect::<Result<SmallVec<[_; 1]>>>()?;
        let modified = times.into_iter().max().unwrap_or_else(|| snapshot.main().modified());
        let access = objects.iter().map(|&id| snapshot.access(id)).collect::<Result<_>>()?;
        Ok(Self { access, ..Self::at(modified) })
    }

    /// As [`of_objects`](Self::of_objects), for a file that shows their values, which may be in further files.
    fn of_values(scope: Scope, objects: &[ObjectId]) -> Result<Self> {
        let access = access_to_values(scope.snapshot()?, objects)?;
        Ok(Self { access, ..Self::of_objects(scope, objects)? })
    }
}

impl Entry {
    pub fn directory(directory: impl Directory + 'static) -> Self {
        Self::Directory(Arc::new(directory))
    }

    pub fn file(file: impl File + 'static) -> Self {
        Self::File(Arc::new(file))
    }

    pub fn kind(&self) -> FileKind {
        match self {
            Self::Directory(_) => FileKind::Directory,
            Self::File(_) => FileKind::File,
            Self::Symlink(_) => FileKind::Symlink,
        }
    }

    pub fn as_directory(&self) -> Result<&Arc<dyn Directory>> {
        match self {
            Self::Directory(directory) => Ok(directory),
            _ => Err(Error::quiet(ErrorKind::NotADirectory)),
        }
    }

    pub fn as_file(&self) -> Result<&Arc<dyn File>> {
        match self {
            Self::File(file) => Ok(file),
            _ => Err(Error::quiet(ErrorKind::IsADirectory)),
        }
    }

    pub fn link_text(&self) -> Result<Vec<u8>> {
        let Self::Symlink(text) = self else { return Err(Error::quiet(ErrorKind::InvalidInput)) };
        Ok(text.to_vec())
    }

    /// Repeats a lookup in this directory after its file has changed. Fails with ESTALE if the kind differs now.
    pub fn lookup_again(&self, scope: Scope, name: &[u8], kind: FileKind) -> Result<Self> {
        let entry = self.as_directory()?.lookup(scope, name)?;
        if entry.kind() == kind { Ok(entry) } else { Err(Error::quiet(ErrorKind::Stale)) }
    }

    fn ops(&self) -> Option<&dyn EntryOps> {
        match self {
            Self::Directory(directory) => Some(&**directory),
            Self::File(file) => Some(&**file),
            Self::Symlink(_) => None,
        }
    }

    /// The HDF5 file whose root this entry is.
    pub fn volume(&self) -> Option<&Arc<Volume>> {
        self.as_directory().ok()?.volume()
    }

    pub fn depends_on(&self) -> ObjectIds {
        self.ops().map(EntryOps::depends_on).unwrap_or_default()
    }

    pub fn local_path(&self) -> Option<&Path> {
        self.ops()?.local_path()
    }

    pub fn local_identity(&self) -> Option<FileIdentity> {
        self.ops()?.local_identity()
    }

    pub fn is_one_of_many(&self) -> bool {
        self.ops().is_some_and(EntryOps::is_one_of_many)
    }

    pub fn role(&self, scope: Scope) -> Result<Role> {
        self.ops().map_or(Ok(Role::Link), |ops| ops.role(scope))
    }

    pub fn details(&self, scope: Scope) -> Result<Details> {
        let Some(ops) = self.ops() else { return Details::of_objects(scope, &[]) };
        let mut details = ops.details(scope)?;
        // An overview shows values of linked files, which measuring it has opened.
        if let (Self::File(_), Some(snapshot)) = (self, scope.snapshot)
            && ops.may_rest_on_anything()
            && !ops.is_one_of_many()
        {
            details.access = details.access.and(snapshot.main().vfds().access_to_all());
        }
        Ok(details)
    }

    /// A value that changes whenever the entry's content or details may have. `None` outside an HDF5 file,
    /// where changes are not tracked.
    pub fn version(&self, scope: Scope) -> Option<Version> {
        if self.ops().is_some_and(EntryOps::may_rest_on_anything) {
            return scope.snapshot.map(Snapshot::version_of_everything);
        }
        Some(version_of(scope.snapshot?, &self.depends_on()))
    }
}

fn version_of(snapshot: &Snapshot, objects: &[ObjectId]) -> Version {
    if objects.len() > derived::MAX_TRACKED {
        return snapshot.version_of_everything();
    }
    objects.iter().map(|&id| snapshot.version(id)).max().unwrap_or_else(|| snapshot.links_version())
}
