//! A folder on a server: a prefix in a bucket, or a web server's index. As in any folder, HDF5 files are
//! directories in it, and other objects pass through.

use std::sync::Arc;
use std::time::SystemTime;

use crate::array::{Cursor, Piece};
use crate::tree::base_dir::BaseDir;
use crate::tree::hidden::or_hidden;
use crate::tree::listing::looked_up;
use crate::tree::names::{Aliases, MAX_NAME, looks_like_alias};
use crate::tree::objects::Broken;
use crate::tree::{CONTROL, Details, Directory, Entry, EntryOps, File, Listing, Root, Scope};
use crate::view::Content;
use crate::volume::VolumeCache;
use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_store::source::remote::{FolderContents, RemoteObject, Resolved, Resource, is_addressable};

#[derive(Clone)]
pub struct RemoteFolder {
    resource: Arc<Resource>,
    volumes: Arc<VolumeCache>,
    /// A server keeps no time for a folder, so this is when the mount began.
    modified: SystemTime,
}

struct RemoteListing {
    folder: Arc<RemoteFolder>,
    contents: FolderContents,
    aliases: Aliases,
}

/// An object that is not HDF5.
struct Plain(Arc<Resource>);

/// It stays with the version that was opened, and gives ESTALE once that has been replaced.
struct Opened(Arc<RemoteObject>);

impl RemoteFolder {
    pub fn new(resource: Arc<Resource>, volumes: Arc<VolumeCache>) -> Self {
        // With this answer cached, the log can be read even if the server goes away.
        resource.child(CONTROL).inspect(|control| control.prepare());
        Self { resource, volumes, modified: SystemTime::now() }
    }

    fn entry(&self, resource: Arc<Resource>) -> Result<Entry> {
        let path = resource.path();
        Ok(match resource.probe()? {
            Resolved::Folder => Entry::directory(Self { resource, ..self.clone() }),
            Resolved::Object(object) => match object.is_hdf5() {
                Ok(true) => Entry::directory(Root::new(self.volumes.volume_at(&path))),
                Ok(false) => Entry::file(Plain(resource)),
                Err(error) if h5fs_base::cancel::caused(&error) => return Err(error),
                Err(error) => Entry::file(Broken(error)),
            },
        })
    }

    /// The entry behind an [alias](crate::tree::names).
    fn aliased(&self, shown: &[u8]) -> Result<Entry> {
        let contents = FolderContents::of(&self.resource).map_err(|error| about(error, &self.resource))?;
        let name = aliases(&contents).real(shown).ok_or(Error::not_found())?;
        let folder = name.strip_suffix(b"/").filter(|_| contents.is_folder(&name));
        match self.resource.child(folder.unwrap_or(&name)) {
            Some(resource) if folder.is_some() => Ok(Entry::directory(Self { resource, ..self.clone() })),
            Some(resource) => self.entry(resource.clone()).map_err(|error| about(error, &resource)),
            None => {
                let cause =
                    format!("no request can be made for the name {:?}", String::from_utf8_lossy(&name));
                Ok(Entry::file(Broken(about(Error::io(cause), &self.resource))))
            }
        }
    }
}

fn aliases(contents: &FolderContents) -> Aliases {
    Aliases::new(contents.names(), |name| name.len() <= MAX_NAME && is_addressable(name))
}

/// Names the resource in an error. A missing name is not worth logging.
fn about(error: Error, resource: &Resource) -> Error {
    match error.kind() {
        ErrorKind::NotFound | ErrorKind::Unsupported => Error::not_found(),
        ErrorKind::Interrupted => error,
        _ => error.about(resource.path().display()),
    }
}

impl EntryOps for RemoteFolder {
    fn details(&self, _: Scope) -> Result<Details> {
        Ok(Details::at(self.modified))
    }
}

impl Directory for RemoteFolder {
    fn lookup(&self, scope: Scope, name: &[u8]) -> Result<Entry> {
        let ask = |resource: Arc<Resource>| {
            self.entry(resource.clone()).map_err(|error| match error.kind() {
                // Many web servers refuse all names that start with a dot, which would hide `.tree` and the like.
                ErrorKind::PermissionDenied if name.starts_with(b".") => Error::not_found(),
                _ => about(error, &resource),
            })
        };
        let found = match self.resource.child(name).map_or(Err(Error::not_found()), ask) {
            Err(error) if error.is_absent() && looks_like_alias(name) => self.aliased(name),
            found => found,
        };
        or_hidden(found, scope, name, || BaseDir::Folder(Arc::new(self.clone())))
    }

    fn list(self: Arc<Self>, _: Scope) -> Result<Box<dyn Listing>> {
        // The C library takes ENOENT from a listing for its end, and an overview for a folder that was removed.
        let contents = FolderContents::of(&self.resource).map_err(|error| match error.kind() {
            ErrorKind::NotFound | ErrorKind::Unsupported => {
                about(error.with_kind(ErrorKind::Io), &self.resource)
            }
            _ => about(error, &self.resource),
        })?;
        Ok(Box::new(RemoteListing { folder: self, aliases: aliases(&contents), contents }))
    }
}

impl Listing for RemoteListing {
    fn count(&self) -> u64 {
        self.contents.names().len() as u64
    }

    fn entries(&self, scope: Scope, n: u64) -> Result<Vec<(Vec<u8>, Entry)>> {
        let Some(name) = self.contents.prepared_name(n as usize) else { return Ok(Vec::new()) };
        let shown = self.aliases.shown(name);
        let mut entries = looked_up(&*self.folder, scope, shown.into())?;
        if entries.is_empty() {
            let cause =
                format!("{} is listed, but the server does not give it", String::from_utf8_lossy(name));
            entries.push((shown.into(), Entry::file(Broken(about(Error::io(cause), &self.folder.resource)))));
        }
        // A lookup that was cancelled would show as a broken entry.
        h5fs_base::cancel::check().map(|()| entries)
    }
}

impl Plain {
    fn object(&self) -> Result<Arc<RemoteObject>> {
        self.0.object().map_err(|error| about(error, &self.0))
    }
}

impl EntryOps for Plain {
    fn details(&self, _: Scope) -> Result<Details> {
        Ok(Details::at(self.object()?.stamp().modified()))
    }
}

impl File for Plain {
    fn size(&self, _: Scope) -> Result<Option<u64>> {
        Ok(Some(self.object()?.stamp().len))
    }

    fn open(&self, _: Scope) -> Result<Arc<dyn Content>> {
        Ok(Arc::new(Opened(self.object()?)))
    }
}

impl Content for Opened {
    fn size(&self) -> u64 {
        self.0.stamp().len
    }

    fn read(&self, offset: u64, len: usize, _: &Cursor) -> Result<Vec<Piece>> {
        let mut bytes = vec![0; len];
        let inside = self.0.fetcher().read(offset, &mut bytes)?;
        bytes.truncate(inside);
        Ok(vec![Piece::Owned(bytes)])
    }
}
