//! The inodes that the kernel knows.
//!
//! A node remembers the name under which it was found, and looks that up again when the file has changed.
//! So open files and working directories follow their paths, never an address that something else now has.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::iter;
use std::sync::Arc;

use parking_lot::Mutex;

use super::content::Rendered;
use super::stat::Measures;
use super::tree::{self, Target};
use super::{FileKind, Inode, Stat, Vfs};
use crate::error::{Error, Result};
use crate::volume::{ObjectId, Snapshot, Version};

/// What makes two lookups the same inode.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Key {
    /// With the object, on a writable mount, where a name can pass from one to another.
    Name(Inode, Box<[u8]>, FileKind, Option<ObjectId>),
    /// An object that has, or may get, several hard links, and the state of the file that this holds for.
    Object(ObjectId, u64),
}

pub struct Node {
    pub inode: Inode,
    pub place: Mutex<Place>,
    pub measures: Mutex<Option<(Version, Measures)>>,
    /// Held while rendering, so that concurrent requests share the work.
    pub rendered: Mutex<Rendered>,
}

#[derive(Clone)]
pub struct Place {
    /// `None` for the root.
    pub parent: Option<Arc<Node>>,
    pub name: Box<[u8]>,
    pub target: Target,
    valid: Valid,
}

#[derive(Clone, Copy, PartialEq)]
enum Valid {
    Always,
    For(Version),
    No,
}

impl Node {
    pub fn parent(&self) -> Option<Arc<Self>> {
        self.place.lock().parent.clone()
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
    /// The files that are views, oldest first. There is no end to them, so the kernel is asked to forget some.
    pub views: VecDeque<Inode>,
}

fn new_node(inode: Inode, place: Place) -> Arc<Node> {
    Arc::new(Node { inode, place: Mutex::new(place), measures: Mutex::default(), rendered: Mutex::default() })
}

impl Nodes {
    pub fn new() -> Self {
        let root = new_node(
            Inode::ROOT,
            Place { parent: None, name: [].into(), target: Target::Control, valid: Valid::No },
        );
        let slots = HashMap::from([(Inode::ROOT, Slot { node: root, key: None, lookups: u64::MAX })]);
        Self { slots, by_key: HashMap::new(), views: VecDeque::new() }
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

    /// A hash, so that a file keeps its number after the kernel has forgotten it.
    pub fn number(&self, key: &Key) -> Inode {
        self.by_key.get(key).copied().unwrap_or_else(|| {
            let mut inode = Inode((BuildHasherDefault::<DefaultHasher>::new().hash_one(key) >> 1).max(2));
            while self.slots.contains_key(&inode) {
                inode.0 += 1;
            }
            inode
        })
    }

    fn enter(&mut self, key: Key, place: Place) -> Arc<Node> {
        let inode = self.number(&key);
        if let Some(slot) = self.slots.get_mut(&inode) {
            slot.lookups += 1;
            *slot.node.place.lock() = place;
            return slot.node.clone();
        }
        if matches!(place.target, Target::View(..)) {
            self.views.push_back(inode);
        }
        let node = new_node(inode, place);
        self.by_key.insert(key.clone(), inode);
        self.slots.insert(inode, Slot { node: node.clone(), key: Some(key), lookups: 1 });
        node
    }

    /// With no key, later lookups of the node's name get a new inode.
    fn rekey(&mut self, inode: Inode, key: Option<Key>) {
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

    /// Returns whether the node is gone.
    fn forget(&mut self, inode: Inode, lookups: u64) -> bool {
        let Some(slot) = self.slots.get_mut(&inode).filter(|_| inode != Inode::ROOT) else { return false };
        slot.lookups = slot.lookups.saturating_sub(lookups);
        if slot.lookups > 0 {
            return false;
        }
        self.rekey(inode, None);
        self.slots.remove(&inode).is_some()
    }
}

impl Vfs {
    /// On a writable mount only h5fs changes the main file, so its objects are known for what they are.
    fn lasting_identity(&self, target: &Target) -> Option<ObjectId> {
        target.object().filter(|id| self.is_writable() && id.is_in_main_file())
    }

    pub(super) fn key(
        &self,
        snapshot: Option<&Snapshot>,
        parent: Inode,
        name: &[u8],
        target: &Target,
    ) -> Key {
        match (target, self.lasting_identity(target), snapshot) {
            (Target::Dataset(_) | Target::Datatype(_), Some(id), _) => Key::Object(id, 0),
            (Target::Dataset(object) | Target::Datatype(object), None, Some(snapshot))
                if object.links > 1 =>
            {
                Key::Object(object.id, snapshot.generation())
            }
            (_, identity, _) => Key::Name(parent, name.into(), target.kind(), identity),
        }
    }

    fn place(&self, snapshot: Option<&Snapshot>, parent: &Arc<Node>, name: &[u8], target: Target) -> Place {
        let valid = match (&target, snapshot) {
            (Target::Group(_) | Target::Info(_), Some(snapshot)) => Valid::For(snapshot.links_version()),
            (Target::Import(..), _) | (_, None) => Valid::Always,
            _ if self.lasting_identity(&target).is_some() => Valid::Always,
            (_, Some(snapshot)) => Valid::For(snapshot.links_version()),
        };
        Place { parent: Some(parent.clone()), name: name.into(), target, valid }
    }

    /// Counts one lookup. Unless `exact`, a size that would take reading the data may be left out.
    pub(super) fn enter(
        &self,
        snapshot: Option<&Snapshot>,
        parent: &Arc<Node>,
        name: &[u8],
        target: Target,
        exact: bool,
    ) -> Result<Stat> {
        let (key, place) = (
            self.key(snapshot, parent.inode, name, &target),
            self.place(snapshot, parent, name, target.clone()),
        );
        let node = self.nodes.lock().enter(key, place);
        let stat = self.describe(snapshot, &node, &target, exact);
        if stat.is_err() || snapshot.is_some_and(Snapshot::is_stale) {
            self.forget(node.inode, 1);
        }
        stat
    }

    /// Gives a node another name or target.
    pub(super) fn reseat(
        &self,
        snapshot: &Snapshot,
        node: &Node,
        parent: &Arc<Node>,
        name: &[u8],
        target: Target,
    ) {
        let (key, mut place) = (
            self.key(Some(snapshot), parent.inode, name, &target),
            self.place(Some(snapshot), parent, name, target),
        );
        if place.valid != Valid::Always {
            place.valid = Valid::No;
        }
        *node.place.lock() = place;
        (*node.measures.lock(), *node.rendered.lock()) = Default::default();
        self.nodes.lock().rekey(node.inode, Some(key));
    }

    /// Keeps later lookups away from a node whose name is gone.
    pub(super) fn retire(&self, inode: Inode) {
        self.nodes.lock().rekey(inode, None);
    }

    pub fn forget(&self, inode: Inode, lookups: u64) {
        if self.nodes.lock().forget(inode, lookups) {
            self.recent.remove(inode);
        }
    }

    /// What a node stands for now.
    pub(super) fn target(&self, snapshot: &Snapshot, node: &Arc<Node>) -> Result<Target> {
        let now = Valid::For(snapshot.links_version());
        // The node and those of its ancestors that are out of date, the outermost last.
        let mut outdated = Vec::new();
        let mut at = node.clone();
        let mut target = loop {
            let place = at.place.lock().clone();
            match &place.parent {
                _ if place.valid == Valid::Always || place.valid == now => break place.target,
                Some(parent) => outdated.push((std::mem::replace(&mut at, parent.clone()), place)),
                None => {
                    let target = Target::Group(tree::root(snapshot, &self.options.root)?);
                    *at.place.lock() = Place { target: target.clone(), valid: now, ..place };
                    break target;
                }
            }
        };
        for (node, old) in outdated.into_iter().rev() {
            target = tree::child(snapshot, &target, &old.name)?;
            if target.kind() != old.target.kind()
                || self.lasting_identity(&target) != self.lasting_identity(&old.target)
            {
                // The kernel then looks the path up again.
                return Err(Error::quiet(libc::ESTALE));
            }
            *node.place.lock() = Place { target: target.clone(), valid: now, ..old };
        }
        Ok(target)
    }
}
