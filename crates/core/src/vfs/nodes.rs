//! The table of the inodes that the kernel knows.

use std::collections::VecDeque;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::iter;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use foldhash::HashMap;

use super::Inode;
use super::content::Known;
use super::pages::{Pages, SentSize};
use super::xattrs::Copying;
use crate::edit::Writer;
use crate::tree::{Entry, FileKind};
use crate::volume::{ObjectId, Version, Volume};
use h5fs_base::sync::Mutex;
use h5fs_store::source;

/// An object of a writable volume's own file, and the era in which it has that id.
pub type Identity = (ObjectId, u64);

/// What makes two lookups the same inode.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Key {
    Name {
        parent: Inode,
        name: Box<[u8]>,
        kind: FileKind,
        /// Set in a writable volume, where a name can pass from one object to another.
        identity: Option<Identity>,
    },
    /// An object that has, or may get, several hard links. `age` is the era or generation in which `id` is valid.
    Object {
        volume_root: Inode,
        id: ObjectId,
        age: u64,
    },
    /// An HDF5 file of a mounted folder.
    Volume(Inode, Box<[u8]>),
    /// Any other file of a local folder. The one that takes its name is another inode.
    Passed(Inode, Box<[u8]>, source::FileIdentity),
    Control(Inode),
}

pub struct Node {
    pub inode: Inode,
    /// `None` outside any HDF5 file.
    pub home: Option<Home>,
    /// Whether it is `.h5fs` or in it.
    pub is_control: bool,
    pub place: Mutex<Place>,
    pub known: Mutex<Known>,
    /// Held while its content is made, so that concurrent requests share the work.
    pub rendering: Mutex<()>,
    pub pages: Mutex<Option<Arc<Pages>>>,
    pub sent_size: Mutex<SentSize>,
    pub writers: Mutex<Vec<Arc<Writer>>>,
    pub copying: Mutex<Option<Copying>>,
    /// Counts the lookups of names in it.
    pub searches: AtomicU32,
}

#[derive(Clone)]
pub struct Home {
    pub volume: Arc<Volume>,
    /// The directory that is the volume's root.
    pub root: Inode,
}

/// The name under which a node was found, and what that stood for.
#[derive(Clone)]
pub struct Place {
    /// `None` for the root.
    pub parent: Option<Arc<Node>>,
    pub name: Box<[u8]>,
    pub entry: Entry,
    pub identity: Option<Identity>,
    pub valid: Valid,
}

/// For how long a place's entry holds without its name being looked up again.
#[derive(Clone, Copy, PartialEq)]
pub enum Valid {
    Always,
    ForEra(u64),
    ForLinks(Version),
    No,
}

impl Node {
    fn new(inode: Inode, place: Place, is_control: bool) -> Arc<Self> {
        let is_control = is_control || place.parent.as_ref().is_some_and(|parent| parent.is_control);
        let own = place.entry.volume().map(|volume| Home { volume: volume.clone(), root: inode });
        let home = own.or_else(|| place.parent.as_ref()?.home.clone()).filter(|_| !is_control);
        let (known, rendering, pages, sent_size, writers, copying, searches) = Default::default();
        let place = Mutex::new(place);
        Arc::new(Self {
            inode,
            home,
            is_control,
            place,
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
        self.place.lock().parent.clone()
    }

    pub fn name(&self) -> Box<[u8]> {
        self.place.lock().name.clone()
    }

    pub fn path(self: &Arc<Self>) -> Vec<Vec<u8>> {
        let line = iter::successors(Some(self.clone()), |node| node.parent());
        let mut names: Vec<_> = line.map(|node| node.place.lock().name.to_vec()).collect();
        names.pop();
        names.reverse();
        names
    }
}

struct Slot {
    node: Arc<Node>,
    key: Option<Key>,
    lookups: u64,
}

pub struct Nodes {
    slots: HashMap<Inode, Slot>,
    by_key: HashMap<Key, Inode>,
    /// The inodes of view files, oldest first. Their number is unbounded, so the kernel is asked to forget old ones.
    pub views: VecDeque<Inode>,
}

impl Nodes {
    pub fn new(top: Entry) -> Self {
        let place = Place { parent: None, name: [].into(), entry: top, identity: None, valid: Valid::Always };
        let root = Slot { node: Node::new(Inode::ROOT, place, false), key: None, lookups: u64::MAX };
        let slots = HashMap::from_iter([(Inode::ROOT, root)]);
        Self { slots, by_key: HashMap::default(), views: VecDeque::new() }
    }

    pub fn count(&self) -> usize {
        self.slots.len()
    }

    pub fn get(&self, inode: Inode) -> Option<Arc<Node>> {
        self.slots.get(&inode).map(|slot| slot.node.clone())
    }

    pub fn find(&self, key: &Key) -> Option<Arc<Node>> {
        self.get(*self.by_key.get(key)?)
    }

    /// The inode number for `key`. A new number is a hash of the key, so that a file gets the same number again after
    /// the kernel has forgotten it.
    pub fn number(&self, key: &Key) -> Inode {
        self.by_key.get(key).copied().unwrap_or_else(|| {
            let mut inode = Inode((BuildHasherDefault::<DefaultHasher>::new().hash_one(key) >> 1).max(2));
            while self.slots.contains_key(&inode) {
                inode.0 += 1;
            }
            inode
        })
    }

    /// Returns the node for `key`, making it if need be, and counts one lookup of it.
    pub fn enter(&mut self, key: Key, place: Place, is_view: bool) -> Arc<Node> {
        let inode = self.number(&key);
        if let Some(slot) = self.slots.get_mut(&inode) {
            slot.lookups += 1;
            // A volume's root keeps its old entry, which is for the same volume and has its group cached. A passed
            // file's knows its descriptor.
            if !matches!(key, Key::Volume(..) | Key::Passed(..)) {
                *slot.node.place.lock() = place;
            }
            return slot.node.clone();
        }
        if is_view {
            self.views.push_back(inode);
        }
        let node = Node::new(inode, place, matches!(key, Key::Control(_)));
        self.by_key.insert(key.clone(), inode);
        self.slots.insert(inode, Slot { node: node.clone(), key: Some(key), lookups: 1 });
        node
    }

    /// Changes the key under which lookups find a node. With `None`, later lookups of its name get a new inode.
    pub fn rekey(&mut self, inode: Inode, key: Option<Key>) {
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

    /// Takes back `lookups` lookups, and removes the node if none are left. Returns whether it was removed.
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
