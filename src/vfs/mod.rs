//! The file system, apart from FUSE: inodes, handles, directories and xattrs, with errors as `Result`s.

mod content;
mod control;
mod directory;
mod file;
mod info;
mod nodes;
mod stat;
#[cfg(test)]
mod tests;
mod tree;
mod upkeep;
mod write;
mod xattr;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::{Mutex, RwLock};

pub use file::{Opened, Opening};
pub use stat::{FileKind, Stat};
pub use tree::Listed;
pub use upkeep::Invalidation;

use crate::array::Engine;
use crate::error::{Error, Result, lossy};
use crate::model::ByteOrder;
use crate::volume::{Settings, Snapshot, Volume};
use crate::{codec, view};
use nodes::{Node, Nodes};
use tree::Target;

/// How often a request is tried while the file keeps changing under it.
const ATTEMPTS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Inode(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Handle(pub u64);

impl Inode {
    pub const ROOT: Self = Self(1);
}

#[derive(Clone, Debug)]
pub struct Options {
    pub source: Settings,
    pub cache: u64,
    pub threads: usize,
    /// The HDF5 path of the group that is mounted.
    pub root: Vec<u8>,
    pub order: ByteOrder,
    pub list: Vec<Listed>,
    /// For new datasets.
    pub filters: codec::Spec,
}

pub struct Vfs {
    options: Options,
    context: view::Context,
    volume: Volume,
    /// Requests that read share this, and one that changes anything has it alone.
    session: RwLock<write::Session>,
    nodes: Mutex<Nodes>,
    recent: content::Recent,
    files: Handles<file::OpenFile>,
    directories: Handles<directory::OpenDirectory>,
    /// The state of the file that the kernel was last told of.
    announced: AtomicU64,
}

impl Vfs {
    pub fn new(options: Options) -> Result<Self> {
        let engine = Engine::new(options.cache, options.threads);
        let volume = Volume::open(options.source.clone(), &engine)?;
        tree::root(&*volume.snapshot()?, &options.root)?;
        Ok(Self {
            context: view::Context { engine, order: options.order },
            options,
            volume,
            session: RwLock::default(),
            nodes: Mutex::new(Nodes::new()),
            recent: content::Recent::new(),
            files: Handles::new(),
            directories: Handles::new(),
            announced: 0.into(),
        })
    }

    pub fn is_writable(&self) -> bool {
        self.volume.is_writable()
    }

    pub fn lookup(&self, parent: Inode, name: &[u8]) -> Result<Stat> {
        if name.len() > tree::LONGEST_NAME {
            return Err(Error::quiet(libc::ENAMETOOLONG));
        }
        let parent = self.node(parent)?;
        if let Some(target) = self.control_child(&parent, name)? {
            return self.enter(None, &parent, name, target, true);
        }
        self.reading(|snapshot| {
            let target = tree::child(snapshot, &self.target(snapshot, &parent)?, name)?;
            self.enter(Some(snapshot), &parent, name, target, true)
        })
    }

    pub fn readlink(&self, inode: Inode) -> Result<Vec<u8>> {
        let node = self.node(inode)?;
        self.reading(|snapshot| match self.target(snapshot, &node)? {
            Target::Symlink(text) => Ok(text),
            _ => Err(Error::quiet(libc::EINVAL)),
        })
    }

    /// A path within the mount, for messages.
    pub fn path(&self, inode: Inode, name: Option<&[u8]>) -> String {
        let mut names = self.node(inode).map(|node| node.path()).unwrap_or_default();
        names.extend(name.map(<[u8]>::to_vec));
        format!("/{}", lossy(&names.join(&b'/')))
    }

    fn node(&self, inode: Inode) -> Result<Arc<Node>> {
        self.nodes.lock().get(inode).ok_or(Error::quiet(libc::ESTALE))
    }

    /// Runs a request on one state of the file, and again on the next if it meets a change.
    fn reading<T>(&self, mut request: impl FnMut(&Snapshot) -> Result<T>) -> Result<T> {
        for _ in 0..ATTEMPTS {
            let (shared, seen) = (self.session.read(), self.volume.reopens());
            if let Some(snapshot) = self.volume.snapshot().ok().filter(|snapshot| !snapshot.is_stale()) {
                // Even a success may rest on a read that failed, as for a link that seems to dangle.
                let outcome = request(&snapshot);
                if !snapshot.is_stale() {
                    return outcome;
                }
            }
            drop(shared);
            self.refresh(seen)?;
        }
        Err(Error::io(
            "the file keeps changing; HDF5 has no consistent view while a writer without SWMR is at work",
        ))
    }

    fn refresh(&self, seen: u64) -> Result<()> {
        let _alone = self.is_writable().then(|| self.session.write());
        self.volume.refresh(seen)
    }
}

struct Handles<T> {
    next: AtomicU64,
    open: Mutex<HashMap<Handle, Arc<T>>>,
}

impl<T> Handles<T> {
    fn new() -> Self {
        Self { next: 1.into(), open: Mutex::default() }
    }

    fn insert(&self, value: T) -> Handle {
        let handle = Handle(self.next.fetch_add(1, Relaxed));
        self.open.lock().insert(handle, Arc::new(value));
        handle
    }

    fn get(&self, handle: Handle) -> Result<Arc<T>> {
        self.open.lock().get(&handle).cloned().ok_or(Error::quiet(libc::EBADF))
    }

    fn remove(&self, handle: Handle) -> Option<Arc<T>> {
        self.open.lock().remove(&handle)
    }

    fn all(&self) -> Vec<Arc<T>> {
        self.open.lock().values().cloned().collect()
    }
}
