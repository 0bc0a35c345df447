//! Lets programs that copy trees make files whose names are also those of views.
//!
//! Once `cp -r` has made `run`, the view `run.json` exists, and the kernel refuses to create a file of that
//! name without asking h5fs: a lookup does not say what it is for. So a program that is known to copy trees
//! does not see the views of what it has made itself. Every other process sees all views.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::num::NonZeroUsize;
use std::sync::Arc;

use lru::LruCache;
use parking_lot::Mutex;

use super::Vfs;
use super::nodes::Node;
use crate::array::is_plain;
use crate::error::Result;
use crate::platform::callers;
use crate::tree::{Directory, Entry, Role, Scope, split_npy};
use crate::view::Format;

const PROGRAMS: [&str; 18] = [
    "7z",
    "7za",
    "7zz",
    "bsdcpio",
    "bsdtar",
    "cp",
    "cpio",
    "git",
    "gtar",
    "mv",
    "pax",
    "rclone",
    "rsync",
    "scp",
    "sftp",
    "sftp-server",
    "tar",
    "unzip",
];
/// How many copying programs are remembered.
const KEPT: NonZeroUsize = NonZeroUsize::new(64).unwrap();

/// One run of a copying program, with the processes that it forks.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Copier {
    program: String,
    process: u32,
    /// Tells apart two processes that have had the same number.
    started: u64,
}

impl Copier {
    /// The copier that `process` belongs to. `None` if it runs another program, or cannot be seen from here.
    pub fn of(process: u32) -> Option<Self> {
        let (mut copier, mut parent) = Self::with_parent(process)?;
        // `rsync` makes directories in one process and files in another.
        while let Some(above) = Self::with_parent(parent).filter(|above| above.0.program == copier.program) {
            (copier, parent) = above;
        }
        Some(copier)
    }

    fn with_parent(process: u32) -> Option<(Self, u32)> {
        let callers::Process { program, parent, started } = callers::describe(process)?;
        PROGRAMS.contains(&&*program).then_some((Self { program, process, started }, parent))
    }

    /// `git` would take a view for an untracked file in its way, whoever made the object.
    fn never_wants_views(&self) -> bool {
        self.program == "git"
    }
}

/// For each copier, hashes of the paths that it has looked up and found free. A copier always does that before it makes
/// a path, so these stand for what it has made.
pub struct Copiers {
    made: Mutex<LruCache<Copier, HashSet<u64>>>,
    hasher: RandomState,
}

impl Copiers {
    pub fn new() -> Self {
        Self { made: Mutex::new(LruCache::new(KEPT)), hasher: RandomState::new() }
    }

    fn note(&self, copier: Copier, directory: &[Vec<u8>], name: &[u8], is_view: bool) {
        let mut made = self.made.lock();
        let paths = made.get_or_insert_mut(copier, HashSet::new);
        let dataset = split_npy(name).filter(|_| !is_view);
        paths.extend([Some(name), dataset].into_iter().flatten().map(|name| self.hash(directory, name)));
    }

    /// Whether to hide the view `name` from a copier, as it made the viewed object or has removed the view.
    fn hides(&self, copier: &Copier, directory: &[Vec<u8>], name: &[u8]) -> bool {
        let mut made = self.made.lock();
        let Some(paths) = made.get(copier) else { return copier.never_wants_views() };
        let base = |end: usize| match (&name[..end], directory.split_last()) {
            // `.attrs` and `.info` are views of the directory that they are in.
            (b"", Some((own, above))) => self.hash(above, own),
            (base, _) => self.hash(directory, base),
        };
        let mut ends = memchr::memchr2_iter(b'.', b'@', name).chain([name.len()]);
        copier.never_wants_views() || ends.any(|end| paths.contains(&base(end)))
    }

    fn hash(&self, directory: &[Vec<u8>], name: &[u8]) -> u64 {
        self.hasher.hash_one((directory, name))
    }
}

impl Vfs {
    /// Whether `process` should find `name` free although it is a view. `found` is the name's real lookup. If `process`
    /// is a copier and the name is free or hidden, this also notes the name as made by it.
    pub(super) fn hides_view(
        &self,
        scope: Scope,
        parent: &Arc<Node>,
        directory: &dyn Directory,
        name: &[u8],
        found: &Result<Entry>,
        process: u32,
    ) -> bool {
        if !self.is_writable() {
            return false;
        }
        let is_free = found.as_ref().is_err_and(|error| error.errno() == libc::ENOENT);
        let is_view = found.as_ref().is_ok_and(|entry| match entry.role(scope) {
            // `NAME.npy` is how the dataset that was made from such a file reads back.
            Ok(Role::Array(recipe, Format::Npy)) if recipe.is_whole_dataset() => scope
                .snapshot()
                .and_then(|it| it.dataset(recipe.object))
                .is_ok_and(|dataset| is_plain(&dataset)),
            role => {
                matches!(
                    role,
                    Ok(Role::Array(..)
                        | Role::Attributes(_)
                        | Role::Derived(_)
                        | Role::View(_)
                        | Role::Inbox(..))
                )
            }
        });
        let may_hide = (is_view || is_free) && matches!(directory.role(scope), Ok(Role::Group(_)));
        // Hide such a view from `mkdir`, which would fail with EEXIST. `>` can just open the view and replace it.
        let yields = || found.as_ref().is_ok_and(|entry| entry.role(scope).is_ok_and(|role| role.yields()));
        if may_hide && yields() && callers::describe(process).is_some_and(|it| it.program == "mkdir") {
            return true;
        }
        let Some(copier) = may_hide.then(|| Copier::of(process)).flatten() else { return false };
        let path = parent.path();
        let is_hidden = self.copiers.hides(&copier, &path, name);
        if is_free || is_hidden {
            self.copiers.note(copier, &path, name, is_hidden);
        }
        is_hidden
    }

    /// The directory in which `name` is looked up or made: normally `parent`. But `sed -i` makes a temporary file
    /// beside the one that it edits, and a directory of views such as `.fields/` cannot hold one. That file goes to the
    /// nearest group above.
    pub(super) fn directory_for(
        &self,
        scope: Scope,
        parent: &Arc<Node>,
        name: &[u8],
        process: u32,
    ) -> Result<Arc<dyn Directory>> {
        let own = self.entry(scope, parent)?.as_directory()?.clone();
        let is_temporary = self.is_writable()
            && name.len() == "sedXXXXXX".len()
            && name.starts_with(b"sed")
            && matches!(own.role(scope), Ok(Role::View(Some(_))))
            && own.lookup(scope, name).is_err()
            && callers::describe(process).is_some_and(|it| it.program == "sed");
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

    /// Hides a view from a copier that removes it, as `tar` does to make way for a file. Returns false if `process` is
    /// no copier.
    pub(super) fn hide_view(&self, parent: &Arc<Node>, name: &[u8], process: u32) -> bool {
        Copier::of(process).map(|copier| self.copiers.note(copier, &parent.path(), name, true)).is_some()
    }
}
