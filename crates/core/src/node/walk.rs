//! Going from node to node: lookups, symlinks and listings.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::{fmt, iter, vec};

use crate::array::{Cursor, MAX_FILE_SIZE};
use crate::options::{self, Consistency, OpenOptions};
use crate::runtime::Runtime;
use crate::tree::{CONTROL, Control, Entry, FileKind, Listing, MAX_NAME, Scope, Style};
use crate::view::Content;
use crate::volume::{Access, Pin, Snapshot, Version, Volume, VolumeCache};
use h5fs_base::cancel;
use h5fs_base::error::{Error, ErrorKind, Result, lossy};
use h5fs_base::platform::fork::ProcessLocal;
use h5fs_base::sync::Mutex;

/// As many as Linux follows.
const MAX_SYMLINKS: usize = 40;

/// A directory, a file or a symlink, as a mount would show it: a folder, a group, a dataset or any view.
///
/// Clones are cheap, and can be used from any thread. All nodes that come from one [`Runtime::open`] keep to one version
/// of each file: see [`Consistency`]. In a forked child, every call that needs the file fails.
#[derive(Clone)]
pub struct Node(pub(super) Arc<ProcessLocal<Inner>>);

pub(super) struct Inner {
    name: Vec<u8>,
    kind: FileKind,
    pub known_size: Option<u64>,
    /// The entry, and the version of its file's links in which it was found. `None` if no change can invalidate it.
    found: Mutex<(Entry, Option<Version>)>,
    /// A file's bytes, from the first call that needs random access.
    pub opened: cancel::OnceCell<OpenContent>,
    /// The HDF5 file that it is in, or is the root of.
    volume: Option<Arc<Volume>>,
    pub is_volume_root: bool,
    parent: Option<Node>,
    tree: Arc<Tree>,
}

pub(super) struct OpenContent {
    pub content: Arc<dyn Content>,
    pub cursor: Cursor,
    pub _pin: Option<Pin>,
}

/// What the nodes from one `open` share.
struct Tree {
    style: Style,
    control: Control,
    volumes: Arc<VolumeCache>,
}

/// A name in a directory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DirEntry {
    /// What [`Node::child`] takes. It need not be UTF-8.
    pub name: Vec<u8>,
    /// A symlink is not followed.
    pub kind: FileKind,
}

/// The iterator of [`Node::list`]. It ends after an error.
pub struct List {
    listing: ProcessLocal<Box<dyn Listing>>,
    positions: Range<u64>,
    /// One position gives several entries if datasets are listed in several forms.
    pending: vec::IntoIter<DirEntry>,
    directory: Node,
}

impl Node {
    /// The root of a folder or an HDF5 file.
    pub(crate) fn root(path: &Path, options: &OpenOptions, runtime: &Runtime) -> Result<Self> {
        let source = options.source(h5fs_store::source::absolute(path)?, Access::Read);
        let versions = match &options.consistency {
            Consistency::OneVersion => Some(Arc::default()),
            Consistency::Shared(versions) => Some(versions.clone()),
            Consistency::Follow => None,
        };
        let style = Style { versions, ..options.style(source.access, runtime) };
        let (top, volumes) = options::open_top(&source, &style, runtime)?;
        let counted = volumes.clone();
        let control = Control::new(move || options::stats(&counted, 0, 0), options.log);
        let tree = Arc::new(Tree { style, control, volumes });
        Ok(Inner::new(top, tree).into())
    }

    /// Whether it is a directory, a file or a symlink. An HDF5 file is a directory.
    pub fn kind(&self) -> FileKind {
        self.0.kind
    }

    /// Its name in its directory. Empty for the file or folder that was opened.
    pub fn name(&self) -> &[u8] {
        &self.0.name
    }

    /// The directory that it was found in. `None` for the file or folder that was opened.
    pub fn parent(&self) -> Option<&Self> {
        self.0.parent.as_ref()
    }

    /// What a path leads to from this directory, with all symlinks followed. Its names may be views, as in
    /// `scan/image@0.csv`. A path that starts with a slash starts at the root of this node's HDF5 file.
    pub fn lookup(&self, path: impl AsRef<[u8]>) -> Result<Self> {
        let path = path.as_ref();
        let is_start = |node: &&Self| !path.starts_with(b"/") || node.is_root();
        let start = iter::successors(Some(self), |node| node.parent()).find(is_start).unwrap_or(self);
        path.split(|&byte| byte == b'/').try_fold(start.clone(), |at, name| at.child(name)?.follow())
    }

    /// What one name leads to from this directory. It may be `.` or `..`. A symlink is not followed.
    pub fn child(&self, name: impl AsRef<[u8]>) -> Result<Self> {
        self.0.get()?;
        match name.as_ref() {
            _ if self.kind() != FileKind::Directory => Err(Error::quiet(ErrorKind::NotADirectory)),
            b"" | b"." => Ok(self.clone()),
            b".." => self
                .parent()
                .cloned()
                .ok_or_else(|| Error::new(ErrorKind::NotFound, ".. leads out of the file")),
            name if name.len() > MAX_NAME => Err(Error::quiet(ErrorKind::NameTooLong)),
            name if name.contains(&b'/') || name.contains(&0) => Err(Error::not_found()),
            CONTROL if self.is_root() => self.real_child(CONTROL).or_else(|error| {
                cancel::check()?;
                if error.kind() == ErrorKind::Stale {
                    return Err(error);
                }
                let control = self.0.tree.control.inside(&self.0.found.lock().0);
                Ok(self.below(CONTROL, control).into())
            }),
            name => self.real_child(name),
        }
    }

    fn is_root(&self) -> bool {
        self.0.is_volume_root || self.0.parent.is_none()
    }

    fn below(&self, name: &[u8], entry: Entry) -> Inner {
        Inner { name: name.to_vec(), parent: Some(self.clone()), ..Inner::new(entry, self.0.tree.clone()) }
    }

    fn real_child(&self, name: &[u8]) -> Result<Self> {
        self.with_entry(|scope, directory| {
            let version = scope.snapshot.map(Snapshot::links_version);
            let entry = directory.as_directory()?.lookup(scope, name)?;
            let mut child = Inner { known_size: measure(scope, &entry)?, ..self.below(name, entry) };
            if child.known_size == Some(MAX_FILE_SIZE) {
                log::warn!(
                    "{}: its size is past what Linux can express, and is cut to 2^63 - 1",
                    lossy(name)
                );
            }
            child.found.get_mut().1 = version;
            child.volume = child.volume.or_else(|| self.0.volume.clone());
            Ok(child.into())
        })
    }

    /// The text of a symlink, which is a relative path. Any other node gives `InvalidInput`.
    pub fn link_text(&self) -> Result<Vec<u8>> {
        self.with_entry(|_, entry| entry.link_text())
    }

    /// Where a symlink leads in the end. Any other node leads to itself.
    pub fn follow(&self) -> Result<Self> {
        self.follow_counting(&mut 0).map_err(|error| match self.link_text() {
            Ok(text) if error.is_absent() => error.about(format_args!("it is a link to {}", lossy(&text))),
            _ => error,
        })
    }

    fn follow_counting(&self, followed: &mut usize) -> Result<Self> {
        let (FileKind::Symlink, Some(parent)) = (self.kind(), self.parent()) else { return Ok(self.clone()) };
        *followed += 1;
        if *followed > MAX_SYMLINKS {
            return Err(Error::quiet(ErrorKind::LinkLoop));
        }
        let text = self.link_text()?;
        let mut names = text.split(|&byte| byte == b'/');
        names.try_fold(parent.clone(), |at, name| at.child(name)?.follow_counting(followed))
    }

    /// The entries of a directory, in the order of a mount. Views and hidden names such as `.tree` are not listed. A
    /// directory such as `.frames/` can have more entries than fit in memory.
    pub fn list(&self) -> Result<List> {
        let listing = self.with_entry(|scope, entry| entry.as_directory()?.clone().list(scope))?;
        let (positions, pending) = (0..listing.count(), Vec::new().into_iter());
        Ok(List { listing: ProcessLocal::new(listing), positions, pending, directory: self.clone() })
    }

    /// Keeps the node's HDF5 file open among the many of a folder.
    pub(super) fn pin(&self) -> Option<Pin> {
        self.0.volume.as_ref().map(|volume| volume.pin())
    }

    pub(super) fn reading<T>(&self, request: impl FnMut(Scope) -> Result<T>) -> Result<T> {
        let Inner { volume, tree, .. } = self.0.get()?;
        tree.style.read(&tree.volumes, volume.as_ref(), request)
    }

    pub(super) fn with_entry<T>(&self, mut request: impl FnMut(Scope, &Entry) -> Result<T>) -> Result<T> {
        self.reading(|scope| request(scope, &self.entry(scope)?))
    }

    /// The present entry. Once the file has been reopened, the addresses in an entry are invalid, so its name and its
    /// ancestors' are looked up again.
    pub(super) fn entry(&self, scope: Scope) -> Result<Entry> {
        let now = scope.snapshot.map(Snapshot::links_version);
        let (mut at, mut outdated) = (self, Vec::new());
        let mut entry = loop {
            let (entry, version) = at.0.found.lock().clone();
            let Some(parent) = at.parent().filter(|_| version.is_some() && version != now) else {
                break entry;
            };
            outdated.push(std::mem::replace(&mut at, parent));
        };
        for node in outdated.into_iter().rev() {
            entry = entry.lookup_again(scope, node.name(), node.kind())?;
            let _closed_outside_the_lock = std::mem::replace(&mut *node.0.found.lock(), (entry.clone(), now));
        }
        Ok(entry)
    }
}

/// A file's size, if that needs no reading. This is where a view turns out to be impossible.
fn measure(scope: Scope, entry: &Entry) -> Result<Option<u64>> {
    let Entry::File(file) = entry else { return Ok(None) };
    file.size(scope).or_else(|error| {
        let is_found = entry.role(scope)?.exists_despite(scope, &error, false) && !cancel::caused(&error);
        if is_found { Ok(None) } else { Err(error) }
    })
}

impl Inner {
    fn new(entry: Entry, tree: Arc<Tree>) -> Self {
        Self {
            name: Vec::new(),
            kind: entry.kind(),
            known_size: None,
            opened: Default::default(),
            volume: entry.volume().cloned(),
            is_volume_root: entry.volume().is_some(),
            found: Mutex::new((entry, None)),
            parent: None,
            tree,
        }
    }
}

impl From<Inner> for Node {
    fn from(inner: Inner) -> Self {
        Self(Arc::new(ProcessLocal::new(inner)))
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Node").field(&self.kind()).field(&lossy(self.name())).finish()
    }
}

impl Iterator for List {
    type Item = Result<DirEntry>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.pending.as_slice().is_empty() {
            let position = self.positions.next()?;
            let entries = match self.directory.reading(|scope| self.listing.entries(scope, position)) {
                Ok(entries) => entries.into_iter().map(|(name, entry)| DirEntry { name, kind: entry.kind() }),
                Err(error) => {
                    self.positions = 0..0;
                    return Some(Err(error));
                }
            };
            self.pending = entries.collect::<Vec<_>>().into_iter();
        }
        self.pending.next().map(Ok)
    }
}
