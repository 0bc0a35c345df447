//! A mounted folder or one of its subfolders. HDF5 files are directories in it, and others pass through.
//!
//! Nothing is remembered of a folder, so a change shows as soon as the kernel asks again.

mod remote;

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::base_dir::BaseDir;
use super::hidden::or_hidden;
use super::listing::Names;
use super::objects::Broken;
use super::passthrough::{Passthrough, open_regular};
use super::{CONTROL, Details, Directory, Entry, EntryOps, Listing, Root, Scope};
use crate::catalog::ExternalPolicy;
use crate::volume::{OpenSpec, VolumeCache};
use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_store::journal::Superblock;
use h5fs_store::source::is_transient;
use h5fs_store::source::remote::{Resource, is_folder, refuse_writing};
use remote::RemoteFolder;

/// What all folders of a mount share.
struct Top {
    /// Canonical, as are all paths here.
    path: PathBuf,
    policy: ExternalPolicy,
    volumes: Arc<VolumeCache>,
}

#[derive(Clone)]
pub struct Folder {
    top: Arc<Top>,
    path: PathBuf,
}

impl Folder {
    /// The directory for a mount's source, if that is a folder here or on a server.
    pub fn top(source: &OpenSpec, volumes: &Arc<VolumeCache>) -> Result<Option<Entry>> {
        if source.access.writes() {
            refuse_writing(&source.path)?;
        }
        let servers = &volumes.runtime.store().servers;
        if is_folder(servers, &source.path)? {
            let resource = Resource::at(servers, &source.path)?;
            return Ok(Some(Entry::directory(RemoteFolder::new(resource, volumes.clone()))));
        }
        let real = source.path.is_absolute().then(|| source.policy.real_path(&source.path).ok()).flatten();
        let Some(path) = real.filter(|real| real.is_dir()) else { return Ok(None) };
        fs::read_dir(&path)?;
        let top =
            Arc::new(Top { path: path.clone(), policy: source.policy.clone(), volumes: volumes.clone() });
        Ok(Some(Entry::directory(Self { top, path })))
    }

    /// The mount point may be in the folder. It is left out, as h5fs would wait for its own answer there.
    fn is_hidden(&self, path: &Path) -> bool {
        self.top.policy.mount_point.as_deref() == Some(path)
    }

    /// The text of a symlink that goes where the one at `path` does, or nowhere if that is outside the folder.
    fn symlink_text(&self, path: &Path) -> Result<Vec<u8>> {
        let depth = self.path.components().count() - self.top.path.components().count();
        let target = match self.top.policy.real_path(path) {
            Err(error) if is_transient(&error) => return Err(error),
            target => target,
        };
        let text = match target.as_ref().ok().and_then(|target| target.strip_prefix(&self.top.path).ok()) {
            Some(inside) => {
                let here = self.path.strip_prefix(&self.top.path).unwrap_or(&self.path);
                let shared = here.components().zip(inside.components()).take_while(|(a, b)| a == b).count();
                let up = std::iter::repeat_n(OsStr::new(".."), depth - shared);
                up.chain(inside.iter().skip(shared)).collect()
            }
            None => {
                if target.is_ok() {
                    let path = path.display();
                    log::warn!("{path}: the symlink leads out of the mounted folder, so it dangles");
                }
                let mut control = CONTROL.to_vec();
                while self.top.path.join(OsStr::from_bytes(&control)).symlink_metadata().is_ok() {
                    control.push(b'~');
                }
                let mut text =
                    PathBuf::from("../".repeat(depth)).join(OsStr::from_bytes(&control)).join("dangling");
                let stored = path.read_link()?;
                text.push(stored.strip_prefix("/").unwrap_or(&stored));
                text
            }
        };
        Ok(if text.as_os_str().is_empty() { b".".to_vec() } else { text.into_os_string().into_vec() })
    }

    fn real_entry(&self, name: &[u8]) -> Result<Entry> {
        let path = self.path.join(OsStr::from_bytes(name));
        if matches!(name, b"" | b"." | b"..") || name.contains(&b'/') || self.is_hidden(&path) {
            return Err(Error::not_found());
        }
        self.check_path()?;
        let found = path.symlink_metadata().map_err(quiet_if_absent)?;
        let kind = found.file_type();
        if kind.is_dir() {
            return Ok(Entry::directory(Self { top: self.top.clone(), path }));
        }
        if kind.is_symlink() {
            return Ok(Entry::Symlink(self.symlink_text(&path)?.into()));
        }
        // Devices, sockets and FIFOs mean nothing on this side of the mount.
        if !kind.is_file() {
            return Err(Error::not_found());
        }
        let root = || Entry::directory(Root::new(self.top.volumes.volume_at(&path)));
        // On SMB, the lock of a file that is being written prevents reading its signature.
        if self.top.volumes.is_being_written(&path) {
            return Ok(root());
        }
        match open_regular(&path).and_then(|file| Superblock::find(&file)) {
            Ok(Some(_)) => Ok(root()),
            Ok(None) => Ok(Entry::file(Passthrough::new(path, found))),
            Err(error) if matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::Refused) => {
                Ok(Entry::file(Passthrough::new(path, found)))
            }
            Err(error) if error.is_absent() => Err(error),
            Err(error) => Ok(Entry::file(Broken(error))),
        }
    }

    /// Fails if a symlink has taken the place of this folder or of one above it, and might lead anywhere.
    fn check_path(&self) -> Result<()> {
        match self.top.policy.real_path(&self.path) {
            Ok(real) if real == self.path => Ok(()),
            Err(error) if !error.is_absent() => Err(error),
            _ => Err(Error::not_found()),
        }
    }
}

/// A missing name is not worth logging.
pub(super) fn quiet_if_absent(error: std::io::Error) -> Error {
    if error.kind() == std::io::ErrorKind::NotFound { Error::not_found() } else { error.into() }
}

impl EntryOps for Folder {
    fn local_path(&self) -> Option<&Path> {
        Some(&self.path)
    }

    fn details(&self, _: Scope) -> Result<Details> {
        Details::of_local(&self.path.symlink_metadata().map_err(quiet_if_absent)?)
    }
}

impl Directory for Folder {
    fn lookup(&self, scope: Scope, name: &[u8]) -> Result<Entry> {
        or_hidden(self.real_entry(name), scope, name, || BaseDir::Folder(Arc::new(self.clone())))
    }

    fn list(self: Arc<Self>, _: Scope) -> Result<Box<dyn Listing>> {
        self.check_path()?;
        let names = fs::read_dir(&self.path)?.map(|entry| Ok(entry?.file_name().into_vec()));
        let mut names = names.collect::<Result<Vec<_>>>()?;
        // Programs that keep the listing's order then scan the files in the order that prefetching expects.
        names.sort_unstable();
        Ok(Names::of(self, names))
    }
}
