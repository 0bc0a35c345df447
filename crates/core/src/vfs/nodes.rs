//! The table of the inodes that the kernel knows.

use std::collections::VecDeque;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::iter;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use foldhash::HashMap;

use super::Inode;
use super::content::Known;
use super::page_cache::{PageCache, SentSize};
use super::xattrs::Copying;
use crate::edit::Writer;
use crate::tree::{Entry, FileKind};
use crate::volume::{ObjectId, Version, Volume};
use h5fs_base::sync::Mutex;
use h5fs_store::source;

/// An object of a writable volume's own file, and the epoch in which it has that id.
pub type EpochObject = (ObjectId, u64);

/// What makes two lookups the same inode.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum InodeKey {
    Name {
        parent: Inode,
        name: Box<[u8]>,
        kind: FileKind,
        /// Set in a writable volume, where a name can pass from one object to another.
        identity: Option<EpochObject>,
    },
    /// An object that has, or may get, several hard links. `age` is the epoch or generation in which `id` is valid.
    Object {
        volume_root: Inode,
        id: ObjectId,
        age: u64,
    },
    /// An HDF5 file of a mounted folder.
    Volume(Inode, Box<[u8]>),
    /// Any other file of a local folder. The one that takes its name is another inode.
    Passthrough(Inode, Box<[u8]>, source::FileIdentity),
    Control(Inode),
}

pub struct Vnode {
    pub inode: Inode,
    /// `None` outside any HDF5 file.
    pub home: Option<HomeVolume>,
    /// Whether it is `.h5fs` or in it.
    pub is_control: bool,
    pub dentry: Mutex<Dentry>,
    pub known: Mutex<Known>,
    /// Held while its content is made, so that concurrent requests share the work.
    pub rendering: Mutex<()>,
    pub pages: Mutex<Option<Arc<PageCache>>>,
    pub sent_size: Mutex<SentSize>,
    pub writers: Mutex<Vec<Arc<Writer>>>,
    pub copying: Mutex<Option<Copying>>,
    /// Counts the lookups of names in it.
    pub searches: AtomicU32,
}

#[derive(Clone)]
pub struct HomeVolume {
    pub volume: Arc<Volume>,
    /// The directory that is the volume's root.
    pub root: Inode,
}

/// The name under which a vnode was found, and what that represented.
#[derive(Clone)]
pub struct Dentry {
    /// `None` for the root.
    pub parent: Option<Arc<Vnode>>,
    pub name: Box<[u8]>,
    pub entry: Entry,
    pub identity: Option<EpochObject>,
    pub valid: Valid,
}

/// How long a dentry is valid without its name being looked up again.
#[derive(Clone, Copy, PartialEq)]
pub enum Valid {
    Always,
    ForEpoch(u64),
    ForLinks(Version),
    No,
}

impl Dentry {
    pub fn permanent(parent: Option<Arc<Vnode>>, name: &[u8], entry: Entry) -> Self {
        Self { parent, name: name.into(), entry, identity: None, valid: Valid::Always }
    }
}

impl Vnode {
    fn new(inode: Inode, dentry: Dentry, is_control: bool) -> Arc<Self> {
        let is_control = is_control || dentry.parent.as_ref().is_some_and(|parent| parent.is_control);
        let own = dentry.entry.volume().map(|volume| HomeVolume { volume: volume.clone(), root: inode });
        let home = own.or_else(|| dentry.parent.as_ref()?.home.clone()).filter(|_| !is_control);
        let (known, rendering, pages, sent_size, writers, copying, searches) = Default::default();
        let dentry = Mutex::new(dentry);
        Arc::new(Self {
            inode,
            home,
            is_control,
            dentry,
            known,
            rendering,
            pages,
            sent_size,
            writers,
            copying,
            searches,
        })
    }

    pub fn is_volume_root(&self) -> bool {
        self.home.as_ref().is_some_and(|home| home.root == self.inode)
    }

    pub fn parent(&self) -> Option<Arc<Self>> {
        self.dentry.lock().parent.clone()
    }

    pub fn name(&self) -> Box<[u8]> {
        self.dentry.lock().name.clone()
    }

    pub fn path(self: &Arc<Self>) -> Vec<Vec<u8>> {
        let ancestors = iter::successors(Some(self.clone()), |node| node.parent());
        let mut names: Vec<_> = ancestors.map(|node| node.dentry.lock().name.to_vec()).collect();
        names.pop();
        names.reverse();
        names
    }
}

struct Slot {
    node: Arc<Vnode>,
    key: Option<InodeKey>,
    lookups: u64,
}

pub struct Vnodes {
    slots: HashMap<Inode, Slot>,
    by_key: HashMap<InodeKey, Inode>,
    /// The inodes of view files, oldest first. Their number is unbounded, so the kernel is asked to forget old ones.
    pub views: VecDeque<Inode>,
}

impl Vnodes {
    pub fn new(top: Entry) -> Self {
        let dentry = Dentry::permanent(None, b"", top);
        let root = Slot { node: Vnode::new(Inode::ROOT, dentry, false), key: None, lookups: u64::MAX };
        let slots = HashMap::from_iter([(Inode::ROOT, root)]);
        Self { slots, by_key: HashMap::default(), views: VecDeque::new() }
    }

    pub fn count(&self) -> usize {
        self.slots.len()
    }

    pub fn get(&self, inode: Inode) -> Option<Arc<Vnode>> {
        self.slots.get(&inode).map(|slot| slot.node.clone())
    }

    pub fn find(&self, key: &InodeKey) -> Option<Arc<Vnode>> {
        self.get(*self.by_key.get(key)?)
    }

    /// The inode number for `key`. A new number is a hash of the key, so that a file gets the same number again after
    /// the kernel has forgotten it.
    pub fn number(&self, key: &InodeKey) -> Inode {
        self.by_key.get(key).copied().unwrap_or_else(|| {
            let mut inode = Inode((BuildHasherDefault::<DefaultHasher>::new().hash_one(key) >> 1).max(2));
            while self.slots.contains_key(&inode) {
                inode.0 += 1;
            }
            inode
        })
    }

    /// Returns the vnode for `key`, making it if need be, and counts one lookup of it.
    pub fn enter(&mut self, key: InodeKey, dentry: Dentry, is_view: bool) -> Arc<Vnode> {
        let inode = self.number(&key);
        if let Some(slot) = self.slots.get_mut(&inode) {
            slot.lookups += 1;
            // A volume's root keeps its old entry, which is for the same volume and has its group cached. A
            // passthrough file's entry knows its descriptor.
            if !matches!(key, InodeKey::Volume(..) | InodeKey::Passthrough(..)) {
                *slot.node.dentry.lock() = dentry;
            }
            return slot.node.clone();
        }
        if is_view {
            self.views.push_back(inode);
        }
        let node = Vnode::new(inode, dentry, matches!(key, InodeKey::Control(_)));
        self.by_key.insert(key.clone(), inode);
        self.slots.insert(inode, Slot { node: node.clone(), key: Some(key), lookups: 1 });
        node
    }

    /// Changes the key under which lookups find a vnode. With `None`, later lookups of its name get a new inode.
    pub fn rekey(&mut self, inode: Inode, key: Option<InodeKey>) {
        if let Some(displaced) = key.as_ref().and_then(|key| self.by_key.get(key).copied()) {
            self.rekey(displaced, None);
        }
        if let Some(slot) = self.slots.get_mut(&inode) {
            if let Some(old) = std::mem::replace(&mut slot.key, key.clone()) {
                self.by_key.remove(&old);
            }
            self.by_key.extend(key.map(|key| (key, inode)));
        }
    }

    /// Takes back `lookups` lookups, and removes the vnode if none are left. Returns whether it was removed.
    pub fn forget(&mut self, inode: Inode, lookups: u64) -> bool {
        let Some(slot) = self.slots.get_mut(&inode).filter(|_| inode != Inode::ROOT) else { return false };
        slot.lookups = slot.lookups.saturating_sub(lookups);
        if slot.lookups > 0 {
            return false;
        }
        self.rekey(inode, None);
        self.slots.remove(&inode).is_some()
    }
}
