//! Which other files an HDF5 file may lead to.

use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_base::platform::paths;

/// As many as Linux follows.
const MAX_SYMLINKS: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Allow {
    None,
    /// In or below the mounted file's folder, and not hidden.
    Beside,
    /// Anywhere that is not hidden.
    Visible,
    Any,
}

#[derive(Clone, Debug)]
pub struct ExternalPolicy {
    /// For external links and virtual sources, which have to be HDF5 files.
    pub linked: Allow,
    /// For external raw storage, which can name any file at all.
    pub raw: Allow,
    /// The mount point, which paths must not enter: h5fs would wait for its own answer.
    pub mount_point: Option<PathBuf>,
    /// Whether a file that is cut off is opened all the same.
    pub salvage: bool,
    /// Whether a file that another program is writing is opened all the same.
    pub peek: bool,
}

impl Default for ExternalPolicy {
    fn default() -> Self {
        Self { linked: Allow::Visible, raw: Allow::Beside, mount_point: None, salvage: false, peek: false }
    }
}

impl ExternalPolicy {
    /// `realpath` of an absolute path. Fails with EBUSY if it leads through the mount point.
    pub fn real_path(&self, path: &Path) -> Result<PathBuf> {
        // Most paths are real already, and each request for a file in a folder checks several.
        let is_plain = path.is_absolute()
            && !path.components().any(|part| part == Component::ParentDir)
            && !self.mount_point.as_ref().is_some_and(|point| path.starts_with(point));
        if is_plain && paths::is_direct(path) {
            return Ok(path.components().collect());
        }
        let parts = |path: &Path| {
            path.components().rev().map(|part| part.as_os_str().into()).collect::<Vec<OsString>>()
        };
        let (mut real, mut pending, mut symlinks) = (PathBuf::new(), parts(path), 0);
        while let Some(part) = pending.pop() {
            if part == Component::ParentDir.as_os_str() {
                real.pop();
                continue;
            }
            real.push(part);
            if self.mount_point.as_ref() == Some(&real) {
                return Err(Error::new(ErrorKind::Busy, "it lies under the mount point, which hides it"));
            }
            if real.symlink_metadata()?.is_symlink() {
                symlinks += 1;
                if symlinks > MAX_SYMLINKS {
                    return Err(nix::errno::Errno::ELOOP.into());
                }
                pending.extend(parts(&real.read_link()?));
                real.pop();
            }
        }
        Ok(real)
    }
}

impl Allow {
    /// Fails with EACCES unless a file may be opened. `is_beside` means in or below the mounted file's folder.
    pub(super) fn check(self, is_beside: bool, is_hidden: bool) -> Result<()> {
        let refusal = match self {
            Self::None => "-o external=none allows no other file",
            Self::Beside if !is_beside => {
                "it is outside the mounted file's folder; mount with -o external=any to allow it"
            }
            Self::Beside | Self::Visible if is_hidden => {
                "it is hidden, or in a hidden folder; mount with -o external=any to allow it"
            }
            _ => return Ok(()),
        };
        Err(Error::new(ErrorKind::PermissionDenied, refusal))
    }
}

/// Whether the path from `folder` to `file` leads down into a name that starts with a dot. That is where keys and
/// tokens are kept. Hidden folders that contain `folder` itself do not count.
pub(super) fn is_hidden(file: &Path, folder: &Path) -> bool {
    let shared = file.iter().zip(folder).take_while(|(one, other)| one == other).count();
    file.iter().skip(shared).any(|name| name != ".." && name.as_encoded_bytes().starts_with(b"."))
}

/// Whether git-annex or DVC keeps the file. They show each of their files as a symlink into a hidden folder.
pub(super) fn is_in_store(file: &Path) -> bool {
    file.ancestors().any(|folder| folder.ends_with(".git/annex") || folder.ends_with(".dvc/cache"))
}
