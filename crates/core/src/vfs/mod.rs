//! The file system, apart from FUSE: inodes and open files over the tree, with errors as `Result`s.

mod change;
mod content;
mod created_names;
mod directory;
mod file;
mod handles;
mod leases;
mod lookup;
mod maintenance;
mod mapped;
mod nodes;
mod page_cache;
mod prefetch;
mod read_checksums;
mod stat;
#[cfg(test)]
mod tests;
mod write;
mod xattrs;

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub use change::{Creation, NewStat, NewTime};
pub use file::{OpenReply, OpenRequest};
pub use leases::LEASE;
pub use maintenance::Invalidation;
pub use page_cache::OutdatedSize;
pub use stat::{Stat, Trust};
pub use write::WriteOrigin;

pub use crate::array::Piece;
pub use crate::edit::attributes::Expect;
pub use crate::tree::FileKind;
pub use crate::volume::{Access, OpenSpec as Source};

use crate::options::{self, OpenOptions};
use crate::tree::{self, CONTROL, Control, Scope, Style};
use crate::volume::{OpenSpec, VolumeCache};
use crate::{Runtime, edit};
use h5fs_base::error::{Error, ErrorKind, Result, lossy};
use h5fs_base::platform::callers::Client;
use h5fs_base::platform::fork::ProcessLocal;
use h5fs_base::sync::Mutex;
use h5fs_codec as codec;
use handles::Handles;
use nodes::{Vnode, Vnodes};
use stat::Precision;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Inode(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Handle(pub u64);

impl Inode {
    pub const ROOT: Self = Self(1);
}

/// Which changes are on the disk before their requests return.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Synchronous {
    #[default]
    Nothing,
    /// Those that make, remove or rename entries.
    Names,
    Everything,
}

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// What is mounted: an HDF5 file, or a folder of them. It is absolute, or a URL.
    pub path: PathBuf,
    pub access: Access,
    pub open: OpenOptions,
    /// The filters that new datasets get.
    pub filters: codec::Spec,
    pub synchronous: Synchronous,
}

type EpochEdits = (u64, Arc<Mutex<edit::RecentEdits>>);

/// Like its [`Runtime`], it belongs to the process that made it.
pub struct Vfs(ProcessLocal<VfsState>);

impl std::ops::Deref for Vfs {
    type Target = VfsState;

    fn deref(&self) -> &VfsState {
        &self.0
    }
}

/// The contents of a [`Vfs`].
pub struct VfsState {
    source: OpenSpec,
    style: Style,
    editing: edit::Options,
    synchronous: Synchronous,
    volumes: Arc<VolumeCache>,
    nodes: Arc<Mutex<Vnodes>>,
    recent: content::Recent,
    files: Arc<Handles<file::OpenFile>>,
    directories: Arc<Handles<directory::OpenDirectory>>,
    /// The recent edits of each changed volume, by its number, with the epoch in which they are valid.
    edits: Mutex<HashMap<u64, EpochEdits>>,
    created_names: created_names::CreatedNames,
    /// The paths in `.import/` that have been opened and not yet written to.
    empty_imports: Mutex<HashSet<String>>,
    mappings: mapped::Mappings,
    scans: prefetch::ScanDetector,
    leases: leases::Leases,
    control: Control,
    /// Whether the root of a writable file is known to have no real `.h5fs`. Looking that name up then needs no
    /// libhdf5, so the log can be read during a long change.
    control_is_free: AtomicBool,
}

impl Vfs {
    pub fn new(options: Options, runtime: &Runtime) -> Result<Self> {
        let Options { path, access, open, filters, synchronous } = options;
        let (source, style) = (open.source(path, access), open.style(access, runtime));
        let (top, volumes) = options::open_top(&source, &style, runtime)?;
        let control_is_free = match top.volume().filter(|volume| volume.is_writable()) {
            Some(volume) => volume.read(|snapshot| {
                Ok(top.as_directory()?.lookup(style.scope_of(volume, snapshot)?, CONTROL).is_err())
            })?,
            None => false,
        };
        let nodes = Arc::new(Mutex::new(Vnodes::new(top)));
        let files = Arc::new(Handles::new());
        let directories = Arc::new(Handles::new());
        let stats = {
            // Weak references avoid a cycle: the vnodes own the control directory, which owns this closure.
            let (nodes, files, directories) =
                (Arc::downgrade(&nodes), Arc::downgrade(&files), Arc::downgrade(&directories));
            let volumes = volumes.clone();
            move || {
                let open_handles = files.upgrade().map_or(0, |files: Arc<Handles<_>>| files.count())
                    + directories.upgrade().map_or(0, |directories: Arc<Handles<_>>| directories.count());
                let inodes = nodes.upgrade().map_or(0, |nodes| nodes.lock().count());
                options::stats(&volumes, inodes, open_handles)
            }
        };
        Ok(Self(ProcessLocal::new(VfsState {
            source,
            style,
            editing: edit::Options { filters },
            synchronous,
            volumes,
            nodes,
            recent: content::Recent::new(),
            files,
            directories,
            edits: Mutex::default(),
            created_names: created_names::CreatedNames::new(),
            empty_imports: Mutex::default(),
            mappings: mapped::Mappings::default(),
            scans: prefetch::ScanDetector::default(),
            leases: leases::Leases::default(),
            control: Control::new(stats, open.log),
            control_is_free: control_is_free.into(),
        })))
    }

    pub fn is_writable(&self) -> bool {
        self.source.access.writes()
    }

    pub fn lookup(&self, parent: Inode, name: &[u8], thread: u32) -> Result<Stat> {
        if name.len() > tree::MAX_NAME {
            return Err(Error::quiet(ErrorKind::NameTooLong));
        }
        let parent = self.node(parent)?;
        parent.searches.fetch_add(1, Relaxed);
        self.detect_scan(&parent, name);
        let client = &Client::new(thread);
        let real = || {
            self.reading(&parent, |scope| {
                let since = scope.snapshot.map(|snapshot| snapshot.links_version());
                let directory = self.directory_for(scope, &parent, name, client)?;
                let found = directory
                    .lookup(scope, name)
                    .or_else(|error| self.own_import(scope, &parent, &*directory, name, client).ok_or(error));
                if self.hides_view(scope, &parent, &*directory, name, &found, client) {
                    return Err(Error::not_found());
                }
                self.enter(scope, &parent, name, found?, since)?.described(scope, Precision::Lookup)
            })
        };
        let is_root = parent.inode == Inode::ROOT;
        if name != CONTROL || !(is_root || parent.is_volume_root()) {
            return real().map(lookup::Entered::keep);
        }
        let is_free = is_root && self.control_is_free.load(Relaxed);
        if !is_free && let Ok(entered) = real() {
            return Ok(entered.keep());
        }
        h5fs_base::cancel::check()?;
        Ok(self.enter_control(&parent).described(self.outside(), Precision::Lookup)?.keep())
    }

    pub fn readlink(&self, inode: Inode) -> Result<Vec<u8>> {
        let node = self.node(inode)?;
        self.reading(&node, |scope| self.entry(scope, &node)?.link_text())
    }

    /// A path within the mount, for messages.
    pub fn path(&self, inode: Inode, name: Option<&[u8]>) -> String {
        let mut names = self.node(inode).map(|node| node.path()).unwrap_or_default();
        names.extend(name.map(<[u8]>::to_vec));
        format!("/{}", lossy(&names.join(&b'/')))
    }

    /// Changes to inodes with the same number wait for each other. `None` outside any volume.
    pub fn volume_number(&self, inode: Inode) -> Option<u64> {
        Some(self.node(inode).ok()?.home.as_ref()?.volume.number)
    }

    fn node(&self, inode: Inode) -> Result<Arc<Vnode>> {
        self.0.get()?.nodes.lock().get(inode).ok_or(Error::quiet(ErrorKind::Stale))
    }

    /// The scope outside any HDF5 file.
    fn outside(&self) -> Scope<'_> {
        Scope { style: &self.style, snapshot: None }
    }

    fn reading<T>(&self, node: &Vnode, request: impl FnMut(Scope) -> Result<T>) -> Result<T> {
        self.style.read(&self.volumes, node.home.as_ref().map(|home| &home.volume), request)
    }
}
