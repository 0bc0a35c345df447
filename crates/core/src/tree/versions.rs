//! Keeps nodes to one version of each file. A mount follows a file through its changes, but what a
//! program reads would then be part old and part new.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::catalog;
use crate::volume::{Snapshot, Volume};
use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_base::sync::Mutex;
use h5fs_store::source::remote::is_url;
use h5fs_store::source::{Stamp, VfdSet};

/// The version in which each file was first read. It outlives the closing of a file.
#[derive(Default)]
pub struct Versions {
    /// The version in which each file was first read, and whether a SWMR writer had it open.
    stamps: Mutex<HashMap<PathBuf, (Stamp, bool)>>,
    /// Each time that a volume was opened, with the files that it linked to then. The latest is last.
    openings: Mutex<HashMap<PathBuf, Vec<Arc<VfdSet>>>>,
}

impl std::fmt::Debug for Versions {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Versions").finish_non_exhaustive()
    }
}

fn changed(path: &Path) -> Error {
    let cause = format!("{}, or a file that it links to, changed while it was being read", path.display());
    Error::new(ErrorKind::Stale, cause)
}

impl Versions {
    /// ESTALE if the volume, or a file that it links to, has been read in another version.
    pub(crate) fn admit(&self, volume: &Volume, snapshot: &Snapshot) -> Result<()> {
        let vfds = snapshot.main().vfds();
        let mut openings = self.openings.lock();
        let openings = openings.entry(volume.path().to_owned()).or_default();
        if !openings.iter().any(|known| Arc::ptr_eq(known, vfds)) {
            self.admit_file(snapshot.main())?;
            // An earlier opening is dropped only if it has a single file, whose stamp is enough to detect a change.
            openings.retain(|earlier| !earlier.release_descriptor());
            openings.push(vfds.clone());
        }
        // A SWMR writer changes the stamp, and nothing that has been read.
        let has_changed = |earlier: &Arc<VfdSet>| {
            earlier.is_stale() || (!earlier.has_swmr_writer() && earlier.have_changed(None))
        };
        let mut earlier = openings.iter().take_while(|known| !Arc::ptr_eq(known, vfds));
        if earlier.any(has_changed) { Err(changed(volume.path())) } else { Ok(()) }
    }

    /// As [`admit`](Self::admit), for one HDF5 file.
    pub(crate) fn admit_file(&self, file: &catalog::CatalogFile) -> Result<()> {
        let vfd = file.first_vfd();
        self.admit_stamp(file.path(), vfd.source().version(), vfd.has_swmr_writer())
    }

    /// As [`admit`](Self::admit), for any file. One that is growing may have any later stamp.
    pub(crate) fn admit_stamp(&self, path: &Path, stamp: Stamp, is_growing: bool) -> Result<()> {
        let real = path.is_absolute().then(|| path.canonicalize().ok()).flatten();
        let mut stamps = self.stamps.lock();
        for path in real.into_iter().chain([path.to_owned()]) {
            let (first, was_growing) = *stamps.entry(path.clone()).or_insert((stamp, is_growing));
            if first != stamp && !(was_growing && is_growing && first.identity == stamp.identity) {
                return Err(changed(&path));
            }
        }
        Ok(())
    }

    /// Whether every local file is still [like](Stamp::is_like) what was read, so that it is worth reading them again.
    pub fn seem_unchanged(&self) -> bool {
        let is_like = |path: &Path, first| Stamp::at(path).is_some_and(|now| now.is_like(first));
        let stamps = self.stamps.lock();
        stamps
            .iter()
            .all(|(path, (first, is_growing))| *is_growing || (!is_url(path) && is_like(path, first)))
    }

    /// The error of a request, or ESTALE if it failed because the volume has changed into something unreadable.
    pub(crate) fn explain(&self, volume: &Volume, error: Error) -> Error {
        let openings = self.openings.lock();
        let is_stale = openings.get(volume.path()).is_some_and(|all| all.iter().any(|it| it.is_stale()));
        if is_stale && !h5fs_base::cancel::caused(&error) { changed(volume.path()) } else { error }
    }
}
