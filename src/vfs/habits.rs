//! Notices a program that looks for the same path in one file of a folder after another, as
//! `grep x */entry/name` does. Another core then looks it up in the rest, so that the answers are at hand.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Weak};
use std::thread;

use parking_lot::Mutex;

use super::nodes::Node;
use super::{Inode, Vfs};
use crate::catalog::calls_made;
use crate::error::Result;
use crate::tree::{Directory, Scope, Style};
use crate::volume::Access;

/// A path is a habit once it has been looked up in so many files in a row.
const FILES_IN_A_ROW: usize = 32;
/// How many files are looked at ahead for each further file that the program visits. This bounds wasted work.
const CREDIT: usize = 8;
/// No work is done ahead in a larger folder, as the answers would be evicted before they are used.
const MOST_FILES: u64 = 8192;

#[derive(Default)]
pub struct Habits(Mutex<State>);

#[derive(Default)]
struct State {
    /// The latest lookup in any HDF5 file: the volume's root, the directory that was searched, and the name.
    latest: Option<(Inode, Arc<Node>, Vec<u8>)>,
    /// The folder of the files visited before the latest, and the last path that was looked up in each of them.
    habit: Option<(Inode, Vec<u8>)>,
    files: usize,
    /// How many calls workers had been given when the habit began.
    calls: u64,
    /// Gives credit to the thread that works ahead.
    credit: Option<Sender<()>>,
    /// The thread that works ahead has a weak reference to this, and stops when it is dropped.
    lasts: Arc<()>,
}

impl Vfs {
    pub(super) fn note_lookup(&self, parent: &Arc<Node>, name: &[u8]) {
        let Some(root) = parent.home.as_ref().map(|home| home.root).filter(|&root| root != Inode::ROOT)
        else {
            return;
        };
        let mut state = self.habits.0.lock();
        let before = state.latest.replace((root, parent.clone(), name.to_vec()));
        let Some((folder, path)) =
            before.filter(|it| it.0 != root).and_then(|it| folder_and_path(it.1, it.2))
        else {
            return;
        };
        if state.habit.as_ref().is_none_or(|habit| (habit.0, &habit.1) != (folder.inode, &path)) {
            let habit = Some((folder.inode, path));
            *state = State { latest: state.latest.take(), habit, calls: calls_made(), ..State::default() };
            return;
        }
        state.files += 1;
        // Lookups that need no worker are too quick to gain from it.
        let needs_workers = || calls_made() - state.calls >= FILES_IN_A_ROW as u64 / 2;
        if state.files == FILES_IN_A_ROW && needs_workers() && self.may_work_ahead() {
            state.credit = start(&self.style, &folder, path, Arc::downgrade(&state.lasts)).ok();
        }
        if let Some(credit) = &state.credit {
            // Sending fails once the thread has done the whole folder and ended.
            let _ = credit.send(());
        }
    }

    /// Whether there is a spare core, and opening a file ahead would neither lock it nor fetch it from a server.
    fn may_work_ahead(&self) -> bool {
        self.source.access == Access::Read
            && self.style.views.engine.threads.count() > 1
            && self.source.path.is_dir()
    }
}

/// The folder of the HDF5 file that `name` of `directory` is in, and its path in that file.
fn folder_and_path(mut directory: Arc<Node>, name: Vec<u8>) -> Option<(Arc<Node>, Vec<u8>)> {
    let mut names = vec![name];
    while !directory.is_volume_root() {
        names.push(directory.place.lock().name.to_vec());
        directory = directory.parent()?;
    }
    names.reverse();
    Some((directory.parent()?, names.join(&b'/')))
}

fn start(style: &Style, folder: &Node, path: Vec<u8>, lasts: Weak<()>) -> Result<Sender<()>> {
    let directory = folder.place.lock().entry.as_directory()?.clone();
    let style = style.clone();
    let path = [&style.root[..], &path].join(&b'/');
    let (sender, credit) = channel();
    thread::Builder::new()
        .name("habits".into())
        .spawn(move || work_ahead(&style, directory, &path, &credit, &lasts))?;
    Ok(sender)
}

fn work_ahead(
    style: &Style,
    folder: Arc<dyn Directory>,
    path: &[u8],
    credit: &Receiver<()>,
    lasts: &Weak<()>,
) -> Option<()> {
    let scope = Scope { style, snapshot: None };
    let listing = folder.list(scope).ok().filter(|listing| listing.count() <= MOST_FILES)?;
    for n in 0..listing.count() {
        lasts.upgrade()?;
        if (n as usize).is_multiple_of(CREDIT) {
            credit.recv().ok()?;
        }
        for (_, entry) in listing.entries(scope, n).ok()? {
            if let Some(volume) = entry.volume() {
                // A failure is ignored here. The program's own lookup will meet it and report it.
                let _ = volume.look_ahead(path);
            }
        }
    }
    Some(())
}
