//! Works ahead of a program that looks for the same object in one file of a folder after another.
//!
//! Failures are ignored here. The program's own requests will meet them and report them.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use super::{Shelf, Snapshot};
use crate::catalog::Kind;
use h5fs_base::error::Result;

/// A larger folder would take too long to list, as that is done anew for each path.
const MAX_ENTRIES: usize = 1 << 16;
/// Workers are not asked about a larger folder, as the answers would be evicted before they are used.
const MAX_ASKED: usize = 8192;

pub struct Forerunner {
    shelf: Weak<Shelf>,
    /// The HDF5 path that the program looks for.
    object: Vec<u8>,
    folder: PathBuf,
    /// The regular files that have the suffix of the program's, sorted.
    names: Vec<OsString>,
    /// Where the program is among the names, and by how many it moved to get there.
    position: usize,
    step: isize,
}

impl Forerunner {
    /// Starts from the file that the program has come to. `None` if its folder is too large or cannot be listed.
    pub fn new(shelf: &Arc<Shelf>, file: &Path, object: Vec<u8>) -> Option<Self> {
        let folder = file.parent()?.to_owned();
        let entries: Vec<_> = fs::read_dir(&folder).ok()?.flatten().take(MAX_ENTRIES + 1).collect();
        if entries.len() > MAX_ENTRIES {
            return None;
        }
        let files = entries.iter().filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_file()));
        let is_alike = |name: &OsString| Path::new::<OsStr>(name).extension() == file.extension();
        let mut names: Vec<_> = files.map(|entry| entry.file_name()).filter(is_alike).collect();
        names.sort_unstable();
        let position = position_of(file, &names)?;
        Some(Self { shelf: Arc::downgrade(shelf), object, folder, names, position, step: 0 })
    }

    /// If the program has come to `file` by steps of one length through the names, opens the file at its next step and
    /// finds the object there. That also closes a file that it has left behind.
    pub fn open_next(&mut self, file: &Path) {
        let Some(now) = position_of(file, &self.names) else { return };
        let step = now as isize - std::mem::replace(&mut self.position, now) as isize;
        if std::mem::replace(&mut self.step, step) == step
            && let Some(name) = now.checked_add_signed(step).and_then(|next| self.names.get(next))
            && let Some(shelf) = self.shelf.upgrade()
        {
            let volume = shelf.volume_at(&self.folder.join(name));
            let _ = volume.read(|snapshot| self.find(snapshot));
            shelf.note_use(&volume);
        }
    }

    /// For files that need a worker, which takes much longer than opening them: finds the object in each, so that the
    /// catalog has the answers. It starts at the far end, out of the program's way, and asks `may_go_on` for each file.
    pub fn ask_workers(mut self, mut may_go_on: impl FnMut() -> bool) {
        if self.position < self.names.len() / 2 {
            self.names.reverse();
        }
        for name in self.names.iter().take_while(|_| self.names.len() <= MAX_ASKED && may_go_on()) {
            let Some(shelf) = self.shelf.upgrade() else { return };
            let volume = shelf.volume_at(&self.folder.join(name));
            // A separate opening leaves the files that the program uses open.
            let _ =
                Snapshot::open(&volume.settings, &volume.runtime).and_then(|snapshot| self.find(&snapshot));
        }
    }

    fn find(&self, snapshot: &Snapshot) -> Result<()> {
        let object = snapshot.resolve(&snapshot.root()?, &self.object)?.object;
        if object.kind == Kind::Dataset { snapshot.dataset(object.id).map(drop) } else { Ok(()) }
    }
}

fn position_of(file: &Path, names: &[OsString]) -> Option<usize> {
    names.binary_search_by_key(&file.file_name()?, OsString::as_os_str).ok()
}
