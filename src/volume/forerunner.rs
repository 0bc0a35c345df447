//! Works on another core for a program that looks for the same object in one file of a folder after another.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Weak};
use std::{fs, thread};

use super::{Shelf, Snapshot};
use crate::catalog::Kind;
use crate::error::Result;

/// The forerunner hears of one visit in so many, as waking it takes time from the program's request.
const STRIDE: usize = 8;
/// How many files it keeps open ahead of the program. This is well below what the shelf keeps open.
const LEAD: usize = 3 * STRIDE;
/// How many files are asked about for each visit that is heard of. This bounds wasted work.
const CREDIT: usize = 8 * STRIDE;
/// Workers are not asked about a larger folder, as the answers would be evicted before they are used.
const MOST_ASKED: usize = 8192;

#[derive(Clone, Copy)]
pub enum Help {
    /// Opens the next files by name, upwards or downwards as the program goes, and closes those that it has left.
    OpenNext,
    /// For files that need a worker, which takes much longer than opening them. Asks about them all, so that the
    /// catalog has the answers, and starts at the far end so as to keep out of the program's way.
    AskWorkers,
}

/// Its thread ends when this is dropped.
pub struct Forerunner {
    visits: Sender<PathBuf>,
    count: usize,
    /// The thread has a weak reference to this, so that it stops without using up its credit.
    _alive: Arc<()>,
}

impl Forerunner {
    /// `object` is the HDF5 path that the program looks for in each file.
    pub fn start(shelf: &Arc<Shelf>, object: Vec<u8>, help: Help) -> Result<Self> {
        let (visits, heard) = channel::<PathBuf>();
        let alive = Arc::new(());
        let (shelf, lasts) = (Arc::downgrade(shelf), Arc::downgrade(&alive));
        thread::Builder::new().name("forerunner".into()).spawn(move || {
            let run = Run::around(&heard.recv().ok()?, shelf, object)?;
            match help {
                Help::AskWorkers if run.names.len() <= MOST_ASKED => run.ask_workers(&heard, &lasts),
                _ => run.open_next(&heard),
            }
        })?;
        Ok(Self { visits, count: 0, _alive: alive })
    }

    /// Notes that the program has come to this file.
    pub fn note_visit(&mut self, file: &Path) {
        if self.count.is_multiple_of(STRIDE) {
            // This fails once the thread has ended.
            let _ = self.visits.send(file.to_owned());
        }
        self.count += 1;
    }
}

/// What the thread works on. It ignores failures, which the program's own requests will meet and report. Its methods
/// give `None` when the program has stopped or the mount has ended.
struct Run {
    shelf: Weak<Shelf>,
    object: Vec<u8>,
    folder: PathBuf,
    /// The regular files that have the suffix of the first one visited, sorted.
    names: Vec<OsString>,
    first: usize,
}

impl Run {
    fn around(file: &Path, shelf: Weak<Shelf>, object: Vec<u8>) -> Option<Self> {
        let folder = file.parent()?.to_owned();
        let entries = fs::read_dir(&folder).ok()?.flatten();
        let files = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_file()));
        let is_alike = |name: &OsString| Path::new::<OsStr>(name).extension() == file.extension();
        let mut names: Vec<_> = files.map(|entry| entry.file_name()).filter(is_alike).collect();
        names.sort_unstable();
        Some(Self { first: position(&names, file)?, shelf, object, folder, names })
    }

    fn open_next(&self, visits: &Receiver<PathBuf>) -> Option<()> {
        let (mut before, mut opened) = (self.first, Vec::new());
        loop {
            let mut wanted = Vec::new();
            for file in [visits.recv().ok()?].into_iter().chain(visits.try_iter()) {
                let Some(now) = position(&self.names, &file) else { continue };
                wanted = positions_ahead(std::mem::replace(&mut before, now), now, self.names.len());
            }
            let shelf = self.shelf.upgrade()?;
            for &next in wanted.iter().filter(|next| !opened.contains(*next)) {
                let volume = shelf.volume_at(&self.folder.join(&self.names[next]));
                let _ = volume.read(|snapshot| self.find(snapshot));
                shelf.note_use(&volume);
            }
            opened = wanted;
        }
    }

    fn ask_workers(&self, visits: &Receiver<PathBuf>, lasts: &Weak<()>) -> Option<()> {
        let mut names: Vec<_> = self.names.iter().collect();
        if self.first < names.len() / 2 {
            names.reverse();
        }
        for batch in names.chunks(CREDIT) {
            visits.recv().ok()?;
            for name in batch {
                lasts.upgrade()?;
                // A separate opening leaves the files that the program uses open.
                let volume = self.shelf.upgrade()?.volume_at(&self.folder.join(name));
                let _ = Snapshot::open(&volume.settings, &volume.engine).and_then(|it| self.find(&it));
            }
        }
        Some(())
    }

    fn find(&self, snapshot: &Snapshot) -> Result<()> {
        let object = snapshot.resolve(&snapshot.root()?, &self.object)?.object;
        if object.kind == Kind::Dataset { snapshot.dataset(object.id).map(drop) } else { Ok(()) }
    }
}

fn position(names: &[OsString], file: &Path) -> Option<usize> {
    names.binary_search_by_key(&file.file_name()?, OsString::as_os_str).ok()
}

/// Where a program goes next that has gone from `before` to `now`. Nowhere, if it has jumped.
fn positions_ahead(before: usize, now: usize, count: usize) -> Vec<usize> {
    // The very next file is left to the program, which would otherwise wait for the forerunner there.
    match now.abs_diff(before) {
        0 | LEAD.. => Vec::new(),
        _ if now > before => (now..count).skip(2).take(LEAD).collect(),
        _ => (0..=now).rev().skip(2).take(LEAD).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_keeps_the_direction_and_stays_in_the_folder() {
        assert_eq!(positions_ahead(0, 8, 13), [10, 11, 12]);
        assert_eq!(positions_ahead(12, 4, 13), [2, 1, 0]);
        assert_eq!(positions_ahead(0, 8, 1000).len(), LEAD);
        for (before, now) in [(5, 5), (0, 500), (500, 0), (8, 1), (992, 999)] {
            assert!(positions_ahead(before, now, 1000).is_empty());
        }
    }
}
