//! Notices a program that looks for the same path in one file of a folder after another, as
//! `grep x */entry/name` does, and sends a [`Forerunner`] ahead of it.

use std::sync::Arc;

use parking_lot::Mutex;

use super::nodes::Node;
use super::{Inode, Vfs};
use crate::catalog::calls_made;
use crate::source::remote::is_url;
use crate::volume::{Access, Forerunner, Help};

/// A path is a habit once it has been looked up in so many files in a row.
const FILES_IN_A_ROW: usize = 32;

#[derive(Default)]
pub struct Habits(Mutex<State>);

#[derive(Default)]
struct State {
    /// The latest name that was used in any HDF5 file: the volume's root, the name's directory, and the name.
    latest: Option<(Inode, Arc<Node>, Vec<u8>)>,
    /// The folder of the files visited before the latest, and the last path that was used in each of them.
    habit: Option<(Inode, Vec<u8>)>,
    files: usize,
    /// How many calls workers had been given when the habit began.
    calls: u64,
    forerunner: Option<Forerunner>,
}

impl Vfs {
    /// Call this when a name is looked up or opened.
    pub(super) fn note_name(&self, parent: &Arc<Node>, name: &[u8]) {
        let Some(home) = parent.home.as_ref().filter(|home| home.root != Inode::ROOT) else { return };
        let mut state = self.habits.0.lock();
        let before = state.latest.replace((home.root, parent.clone(), name.to_vec()));
        let Some((folder, path)) =
            before.filter(|it| it.0 != home.root).and_then(|it| folder_and_path(it.1, it.2))
        else {
            return;
        };
        if state.habit.as_ref().is_none_or(|habit| (habit.0, &habit.1) != (folder.inode, &path)) {
            let habit = Some((folder.inode, path));
            *state = State { latest: state.latest.take(), habit, calls: calls_made(), ..State::default() };
            return;
        }
        state.files += 1;
        if state.files == FILES_IN_A_ROW && self.may_work_ahead() {
            let needs_workers = calls_made() - state.calls >= FILES_IN_A_ROW as u64 / 2;
            let help = if needs_workers { Help::AskWorkers } else { Help::OpenNext };
            let object = [&self.style.root[..], &path].join(&b'/');
            state.forerunner = Forerunner::start(&self.shelf, object, help).ok();
        }
        if let Some(forerunner) = &mut state.forerunner {
            forerunner.note_visit(home.volume.path());
        }
    }

    /// Whether there is a spare core, and opening a file ahead would neither lock it nor fetch it from a server.
    fn may_work_ahead(&self) -> bool {
        self.source.access == Access::Read
            && self.style.views.engine.threads.count() > 1
            && !is_url(&self.source.path)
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
