//! Lets a program make files whose names are also those of views.
//!
//! Once a program has made `run.npy`, the view `run.json` exists. If it goes on to write that name, it means a second
//! file, not new values for the first. And the kernel refuses `O_EXCL` and `mkdir` for a name that a lookup has found,
//! without asking h5fs. So h5fs remembers what each program has made, and how.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::num::NonZeroUsize;
use std::sync::Arc;

use lru::LruCache;

use super::nodes::Vnode;
use super::{Inode, Vfs};
use crate::array::is_plain;
use crate::edit::{Editor, files};
use crate::import;
use crate::tree::{Directory, Entry, ImportKind, Role, Scope, split_npy};
use crate::view::Format;
use crate::volume::Snapshot;
use h5fs_base::error::{Error, ErrorKind, Result, lossy};
use h5fs_base::platform::callers::{self, Client, LookupIntent, Program};
use h5fs_base::sync::Mutex;

const MAX_PROGRAMS: NonZeroUsize = NonZeroUsize::new(256).unwrap();

/// How a program has made an entry. Each later variant frees more of that entry's view names for the program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Made {
    /// If it writes to the name of a view, other than a slice, that makes a file.
    Plainly,
    /// With a mode or a time of its own. Writing a slice's name makes a file too, and only `open` finds the views.
    AsCopy,
    /// With `O_EXCL`, or as a directory with a mode of its own, which shows that the program is copying.
    Exclusively,
}

#[derive(Default)]
struct Creator {
    /// By the hash of the directory's inode and the name.
    made: HashMap<u64, Made>,
    /// The entries whose manifests it has read, as `mv` does before it removes them.
    copied: HashSet<u64>,
    /// What the first of those copies that is not whole lacks.
    lacking: Option<String>,
    /// The views that it has read, other than raw bytes and `.npy`.
    read: HashSet<u64>,
    /// How it made its latest file.
    latest: Option<Made>,
}

pub struct CreatedNames {
    programs: Mutex<LruCache<Program, Creator>>,
    hasher: RandomState,
}

impl CreatedNames {
    pub fn new() -> Self {
        Self { programs: Mutex::new(LruCache::new(MAX_PROGRAMS)), hasher: RandomState::new() }
    }

    fn key(&self, directory: Inode, name: &[u8]) -> u64 {
        self.hasher.hash_one((directory, name))
    }

    fn with<T>(&self, client: &Client, work: impl FnOnce(&mut Creator) -> Option<T>) -> Option<T> {
        let is_any_known = !self.programs.lock().is_empty();
        let program = is_any_known.then(|| client.program())??;
        work(self.programs.lock().get_mut(&program)?)
    }

    fn change(&self, client: &Client, work: impl FnOnce(&mut Creator)) {
        if let Some(program) = client.program() {
            work(self.programs.lock().get_or_insert_mut(program, Creator::default));
        }
    }

    fn note(&self, client: &Client, directory: Inode, name: &[u8], how: impl FnOnce(&mut Creator) -> Made) {
        self.change(client, |creator| {
            let how = how(creator);
            let names = [Some(name), split_npy(name)].into_iter().flatten();
            creator.made.extend(names.map(|name| (self.key(directory, name), how)));
        });
    }

    pub fn note_file(&self, client: &Client, directory: Inode, name: &[u8], how: Made) {
        self.note(client, directory, name, |creator| {
            creator.latest = Some(how);
            how
        });
    }

    /// It counts as made exclusively if the program's latest file was.
    pub fn note_directory(&self, client: &Client, directory: Inode, name: &[u8], how: Made) {
        self.note(client, directory, name, |it| {
            it.latest.filter(|&it| it == Made::Exclusively).unwrap_or(how)
        });
    }

    /// It counts as made like the program's latest file.
    pub fn note_link(&self, client: &Client, directory: Inode, name: &[u8]) {
        self.note(client, directory, name, |it| it.latest.unwrap_or(Made::Plainly));
    }

    /// Call this when a program has renamed an entry, or has given one a time. It counts only if the program has made
    /// that entry.
    pub fn note_again(&self, client: &Client, from: (Inode, &[u8]), to: (Inode, &[u8]), at_least: Made) {
        if let Some(how) = self.how(client, from.0, from.1) {
            self.note(client, to.0, to.1, |_| how.max(at_least));
        }
    }

    pub fn note_copy(&self, client: &Client, directory: Inode, name: &[u8], lacking: Option<String>) {
        self.change(client, |creator| {
            creator.copied.insert(self.key(directory, name));
            creator.lacking = creator.lacking.take().or(lacking);
        });
    }

    /// If the program has copied one of these entries, what any of its copies lacks.
    pub fn lacking(&self, client: &Client, entries: &[(Inode, Box<[u8]>)]) -> Option<String> {
        self.with(client, |creator| {
            let is_copied =
                |(directory, name): &(Inode, Box<[u8]>)| creator.copied.contains(&self.key(*directory, name));
            creator.lacking.clone().filter(|_| entries.iter().any(is_copied))
        })
    }

    pub fn has_read(&self, client: &Client, directory: Inode, name: &[u8]) -> bool {
        self.with(client, |creator| creator.read.get(&self.key(directory, name)).copied()).is_some()
    }

    /// How the program has made this entry, if it has.
    pub fn how(&self, client: &Client, directory: Inode, name: &[u8]) -> Option<Made> {
        self.with(client, |creator| creator.made.get(&self.key(directory, name)).copied())
    }

    /// How the program has made what `name` may be a view of, and whether that view is a slice.
    fn how_base(&self, client: &Client, directory: &Vnode, name: &[u8]) -> Option<(Made, bool)> {
        let dentry = directory.dentry.lock().clone();
        let key = |end: usize| match (&name[..end], &dentry.parent) {
            // `.attrs` and `.info` are views of the directory that they are in.
            (b"", Some(above)) => self.key(above.inode, &dentry.name),
            (base, _) => self.key(directory.inode, base),
        };
        self.with(client, |creator| {
            let how = |end| creator.made.get(&key(end)).copied();
            // The name itself counts if the program has removed the view.
            let removed = how(name.len()).filter(|&how| how == Made::Exclusively).map(|how| (how, false));
            let mut ends = memchr::memchr2_iter(b'.', b'@', name).rev();
            removed.or_else(|| ends.find_map(|end| Some((how(end)?, name[end..].contains(&b'@')))))
        })
    }
}

/// Whether an entry of a group is a view. `NAME.npy` does not count, as that is how a dataset that was made from such
/// a file reads back.
fn is_view(scope: Scope, entry: &Entry) -> bool {
    match entry.role(scope) {
        Ok(Role::Array(recipe, Format::Npy)) if recipe.is_whole_dataset() => {
            scope.snapshot().and_then(|it| it.dataset(recipe.object)).is_ok_and(|dataset| is_plain(&dataset))
        }
        Ok(
            Role::Array(..) | Role::Attributes(_) | Role::Derived(_) | Role::View(_) | Role::ImportDir(..),
        ) => true,
        _ => false,
    }
}

/// Whether it is a format, such as `run.json`, of a file that was stored through a mount. Nobody wants those, and `git`
/// and `make` would take them for files.
fn is_format_of_stored_file(scope: Scope, entry: &Entry, name: &[u8]) -> bool {
    let object = match entry.role(scope) {
        Ok(Role::Array(recipe, format)) if !matches!(format, Format::Raw | Format::Npy) => recipe.object,
        Ok(Role::Derived(object)) => object,
        _ => return false,
    };
    let is_stored = |snapshot: &Snapshot| {
        matches!(snapshot.status(object), Ok(Some(_)))
            && snapshot.dataset(object).is_ok_and(|it| is_plain(&it))
    };
    !name.contains(&b'@') && scope.snapshot.is_some_and(is_stored)
}

impl Vfs {
    fn is_view_in_group(&self, scope: Scope, directory: &dyn Directory, entry: &Entry) -> bool {
        self.is_writable() && is_view(scope, entry) && matches!(directory.role(scope), Ok(Role::Group(_)))
    }

    /// Whether the client should find `name` free although it is a view. `found` is the name's real lookup.
    pub(super) fn hides_view(
        &self,
        scope: Scope,
        parent: &Arc<Vnode>,
        directory: &dyn Directory,
        name: &[u8],
        found: &Result<Entry>,
        client: &Client,
    ) -> bool {
        let how = || self.created_names.how_base(client, parent, name).map(|(how, _)| how);
        let entry = match found {
            Ok(entry) => entry,
            // To a program that copies, `run@99` is a name like any other, and no slice that is out of range.
            Err(error) => {
                return error.is_absent() && !error.is_quiet() && how() >= Some(Made::AsCopy);
            }
        };
        // `.import/` may be on the way to what is made.
        let yields =
            || entry.role(scope).is_ok_and(|role| role.yields() && !matches!(role, Role::ImportDir(..)));
        if !self.is_view_in_group(scope, directory, entry) {
            return false;
        }
        match how() >= Some(Made::AsCopy) {
            _ if is_format_of_stored_file(scope, entry, name) => true,
            // Programs that copy take a name that `stat` finds for a file, which they may skip or enter.
            true => callers::purpose(client.thread) != LookupIntent::Open,
            false => yields() && callers::purpose(client.thread) == LookupIntent::CreateExclusively,
        }
    }

    /// A file that the client's program has put into `.import/`. It is gone for all others, but `shutil.copy` and
    /// `install` go on to set its mode.
    pub(super) fn own_import(
        &self,
        scope: Scope,
        parent: &Vnode,
        directory: &dyn Directory,
        name: &[u8],
        client: &Client,
    ) -> Option<Entry> {
        import::stem(name).filter(|_| self.is_writable())?;
        let Role::ImportDir(group, existing) = directory.role(scope).ok()? else { return None };
        let is_found =
            match (self.created_names.how(client, parent.inode, name)?, callers::purpose(client.thread)) {
                (_, LookupIntent::ChangeMode) => true,
                // `cp` refuses to write twice to a name that it finds.
                (how, purpose) => how < Made::Exclusively && purpose == LookupIntent::Unknown,
            };
        is_found.then(|| files::imported(Role::Import(group, name.to_vec(), ImportKind::Imported(existing))))
    }

    /// Fails for an [imported file](Self::own_import), which has no bytes to read and takes no more attributes.
    pub(super) fn check_not_imported(&self, node: &Vnode) -> Result<()> {
        let entry = self.is_writable().then(|| node.dentry.lock().entry.clone());
        match entry.filter(|_| node.writers.lock().is_empty()).map(|entry| entry.role(self.outside())) {
            Some(Ok(Role::Import(_, _, ImportKind::Imported(_)))) => Err(Error::not_found()),
            _ => Ok(()),
        }
    }

    /// Whether `name` is a view of something that the client's program has made, so that writing it makes a file.
    pub(super) fn is_own_view(
        &self,
        scope: Scope,
        parent: &Arc<Vnode>,
        name: &[u8],
        client: &Client,
    ) -> bool {
        let is_file_view = || {
            let directory = self.entry(scope, parent).ok()?.as_directory().ok()?.clone();
            let entry = directory.lookup(scope, name).ok()?;
            Some(matches!(entry, Entry::File(_)) && self.is_view_in_group(scope, &*directory, &entry))
        };
        let how = self.created_names.how_base(client, parent, name);
        how.is_some_and(|(how, is_slice)| how > Made::Plainly || !is_slice) && is_file_view() == Some(true)
    }

    /// Call this when a program starts to read a file.
    pub fn note_read(&self, inode: Inode, thread: u32) {
        let Some(Ok(node)) = self.is_writable().then(|| self.node(inode)) else { return };
        let dentry = node.dentry.lock().clone();
        let is_view = dentry.entry.role(self.outside()).is_ok_and(|role| match role {
            Role::Array(_, format) => role.yields() || !matches!(format, Format::Raw | Format::Npy),
            role => matches!(role, Role::Derived(_) | Role::View(Some(_))),
        });
        if let (true, Some(parent)) = (is_view, dentry.parent) {
            let key = self.created_names.key(parent.inode, &dentry.name);
            self.created_names.change(&Client::new(thread), |creator| creator.read.extend([key]));
        }
    }

    /// Fails if the program has read this view and would now put a file in its place, as `sed -i` of a group's table
    /// does. It means to change the data, which would stay as it is.
    pub(super) fn check_no_edit(
        &self,
        editor: &Editor,
        parent: &Arc<Vnode>,
        name: &[u8],
        client: &Client,
    ) -> Result<()> {
        if self.created_names.has_read(client, parent.inode, name)
            && editor.lookup(&self.slot(editor, parent, name)?).is_ok_and(|it| editor.is_taken_over(&it))
        {
            let cause = "this view cannot be edited; write the .csv of each dataset that it shows";
            return Err(Error::refused(cause));
        }
        Ok(())
    }

    /// Hides a view from a program that removes it, as `tar` does to make way for a file. If the program opens the
    /// name all the same, that makes a file too.
    pub(super) fn hide_view(&self, parent: &Vnode, name: &[u8], client: &Client) {
        self.created_names.note(client, parent.inode, name, |_| Made::Exclusively);
    }

    /// Fails if the program has copied in `NAME.npy`, made at least as `least` says, and would now put another file
    /// in the place of the dataset `NAME`.
    pub(super) fn check_no_clash(
        &self,
        editor: &Editor,
        parent: &Arc<Vnode>,
        name: &[u8],
        client: &Client,
        least: Made,
    ) -> Result<()> {
        let exists = || self.slot(editor, parent, name).and_then(|slot| editor.lookup(&slot)).is_ok();
        let how = self.created_names.how(client, parent.inode, &[name, b".npy"].concat());
        let cause =
            || format!("this program has just copied in {0}.npy, which is the dataset {0}", lossy(name));
        if how >= Some(least) && exists() {
            Err(Error::new(ErrorKind::AlreadyExists, cause()))
        } else {
            Ok(())
        }
    }

    /// The directory in which `name` is looked up or made: normally `parent`. But `sed -i` makes a temporary file
    /// beside the one that it edits, and a directory of views such as `.fields/` cannot hold one. That file goes to the
    /// nearest group above.
    pub(super) fn directory_for(
        &self,
        scope: Scope,
        parent: &Arc<Vnode>,
        name: &[u8],
        client: &Client,
    ) -> Result<Arc<dyn Directory>> {
        let own = self.entry(scope, parent)?.as_directory()?.clone();
        let is_temporary = self.is_writable()
            && name.len() == "sedXXXXXX".len()
            && name.starts_with(b"sed")
            && matches!(own.role(scope), Ok(Role::View(Some(_))))
            && own.lookup(scope, name).is_err()
            && self.created_names.how(client, parent.inode, name) == Some(Made::Exclusively);
        let mut above = parent.parent().filter(|_| is_temporary);
        while let Some(node) = above {
            let entry = self.entry(scope, &node)?;
            if let Role::Group(_) = entry.role(scope)? {
                return entry.as_directory().cloned();
            }
            above = node.parent();
        }
        Ok(own)
    }
}
