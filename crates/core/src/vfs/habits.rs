//! Notices a program that looks for the same path in one file of a folder after another, as
//! `grep x */entry/name` does, and has a [`Forerunner`] work ahead of it.
//!
//! Opening the next file takes about as long as the program takes to wake up after a reply. So that is left as an
//! *errand* for the thread that has replied. Files that need a worker take far longer, and get a thread of their own.

use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};
use std::thread;

use super::nodes::Node;
use super::{Inode, Vfs};
use crate::volume::{Access, Forerunner, Shelf, Volume};
use h5fs_base::error::Result;
use h5fs_base::sync::Mutex;
use h5fs_store::source::remote::is_url;

/// A path is a habit once it has been looked up in so many files in a row.
const FILES_IN_A_ROW: usize = 32;
/// How many files a thread looks at ahead for each further file that the program visits. This bounds wasted work.
const CREDIT: usize = 8;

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
    help: Option<Help>,
    errand: Option<Errand>,
}

enum Help {
    Errands(Arc<Route>),
    /// The thread has a weak reference to `_lasts`, so that it stops at once when the habit ends.
    Thread {
        credit: Sender<()>,
        _lasts: Arc<()>,
    },
}

/// What the errands of one habit share.
struct Route {
    object: Vec<u8>,
    /// `None` until the first errand, and then `Some(None)` if there can be no forerunner.
    forerunner: Mutex<Option<Option<Forerunner>>>,
}

/// Opening the file after the one that the program has just come to.
pub struct Errand {
    route: Arc<Route>,
    visited: Arc<Volume>,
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
            *state = State {
                latest: state.latest.take(),
                habit,
                calls: self.shelf.runtime.catalog().calls(),
                ..State::default()
            };
            return;
        }
        state.files += 1;
        if state.files == FILES_IN_A_ROW && self.may_work_ahead() {
            let object = [&self.style.root[..], &path].join(&b'/');
            state.help = match self.shelf.runtime.catalog().calls() - state.calls >= FILES_IN_A_ROW as u64 / 2
            {
                true => start_thread(self.shelf.clone(), home.volume.clone(), object).ok(),
                false => Some(Help::Errands(Arc::new(Route { object, forerunner: Mutex::default() }))),
            };
        }
        match &state.help {
            Some(Help::Errands(route)) => {
                state.errand = Some(Errand { route: route.clone(), visited: home.volume.clone() });
            }
            // Sending fails once the thread has done the whole folder and ended.
            Some(Help::Thread { credit, .. }) => drop(credit.send(())),
            None => {}
        }
    }

    /// Work that is worth doing just after a reply. It changes nothing, and may be left undone.
    pub fn take_errand(&self) -> Option<Errand> {
        self.habits.0.lock().errand.take()
    }

    /// Does nothing while an earlier errand is still under way.
    pub fn run_errand(&self, Errand { route, visited }: &Errand) {
        let start = || Forerunner::new(&self.shelf, visited.path(), route.object.clone());
        if let Some(mut forerunner) = route.forerunner.try_lock()
            && let Some(forerunner) = forerunner.get_or_insert_with(start)
        {
            forerunner.open_next(visited.path());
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

fn start_thread(shelf: Arc<Shelf>, visited: Arc<Volume>, object: Vec<u8>) -> Result<Help> {
    let (credit, credits) = channel();
    let lasts = Arc::new(());
    let habit = Arc::downgrade(&lasts);
    thread::Builder::new().name("habits".into()).spawn(move || {
        let forerunner = Forerunner::new(&shelf, visited.path(), object);
        drop((shelf, visited));
        let mut turns = credits.iter().flat_map(|()| 0..CREDIT);
        forerunner.map(|it| it.ask_workers(|| turns.next().is_some() && habit.strong_count() > 0))
    })?;
    Ok(Help::Thread { credit, _lasts: lasts })
}
