//! Fetching the nodes of an index concurrently.
//!
//! The nodes of a chunk index are scattered among the chunks, and libhdf5 reads one at a time. So the nodes
//! that are read are searched for their children. Once a second child of a node is read, the index is being
//! walked, and all its later children are fetched at once. A wrong guess here only wastes a request.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::source::global_heap::number;
use h5fs_base::sync::Mutex;

/// Holds a group's B-tree node or symbol table node, and most object headers.
pub(super) const SMALL_NODE: u64 = 4 << 10;
/// Holds a data block of an extensible array with up to some hundred thousand chunks.
const ARRAY_BLOCK: u64 = 15 << 10;
/// A version 1 B-tree node has this many bytes before its first key, and for chunks nearly always room for
/// this many children.
const TREE_HEADER: usize = 24;
const TREE_CHILDREN: usize = 64;
/// The signature, version, client and header's address of an extensible array's block.
const ARRAY_HEADER: usize = 14;
const CHECKSUM: usize = 4;
/// If a node has at most this many children, reading one fetches all later ones, which saves a round trip.
const FEW_CHILDREN: usize = 16;
const MAX_PARENTS: usize = 8;

#[derive(Default)]
pub(super) struct Siblings {
    /// Addresses count from the superblock.
    pub base: AtomicU64,
    parents: Mutex<Vec<Parent>>,
}

struct Parent {
    children: Vec<u64>,
    child_len: u64,
    first_read: Option<usize>,
}

impl Siblings {
    /// The `len` bytes at each of these addresses, as ranges of the file.
    pub fn ranges(&self, addresses: impl Iterator<Item = u64>, len: u64) -> Vec<Range<u64>> {
        let base = self.base.load(Relaxed);
        addresses.map(|address| address.saturating_add(base)).map(|at| at..at.saturating_add(len)).collect()
    }

    /// What to fetch now that `offset` is about to be read.
    pub fn of(&self, offset: u64) -> Vec<Range<u64>> {
        let mut parents = self.parents.lock();
        let address = offset.wrapping_sub(self.base.load(Relaxed));
        let find_child = |parent: &Parent| parent.children.iter().position(|&child| child == address);
        let found = parents.iter().enumerate().rev().find_map(|(n, parent)| Some((n, find_child(parent)?)));
        let Some((n, position)) = found else { return Vec::new() };
        let mut parent = parents.remove(n);
        let is_walked =
            *parent.first_read.get_or_insert(position) != position || parent.children.len() <= FEW_CHILDREN;
        let due = &parent.children[position..if is_walked { parent.children.len() } else { position + 1 }];
        let ranges = self.ranges(due.iter().copied(), parent.child_len);
        if !is_walked {
            parents.push(parent);
        }
        ranges
    }

    /// Remembers the children of `bytes`, if those are a node of an index. `len` is the file's length.
    pub fn learn(&self, bytes: &[u8], len: u64) {
        let found = match bytes.first_chunk() {
            Some(b"TREE") => in_tree_node(bytes),
            Some(b"EAIB" | b"EASB") => in_array_block(bytes, len),
            _ => None,
        };
        let Some((children, child_len)) = found else { return };
        let mut parents = self.parents.lock();
        if parents.iter().all(|parent| parent.children != children) {
            if parents.len() == MAX_PARENTS {
                parents.remove(0);
            }
            parents.push(Parent { children, child_len, first_read: None });
        }
    }
}

/// The children of a version 1 B-tree node, and how many bytes to fetch of each. Keys and children's addresses
/// alternate. A key's size depends on the dataset's rank, and is worked out from the node's size.
fn in_tree_node(node: &[u8]) -> Option<(Vec<u64>, u64)> {
    let (&[kind, level], count) = (node.get(4..)?.first_chunk()?, number(node.get(6..8)?));
    let (key, child_len) = match (kind, level) {
        (0, _) => (8, SMALL_NODE),
        (1, 1..) => {
            let keys = node.len().checked_sub(TREE_HEADER + 8 * TREE_CHILDREN)?;
            (keys / (TREE_CHILDREN + 1), node.len() as u64)
        }
        _ => return None,
    };
    let entries = node.get(TREE_HEADER..)?.chunks_exact(key + 8).take(count as usize);
    Some((entries.map(|entry| number(&entry[key..])).collect(), child_len))
}

/// The children of an extensible array's block, and how many bytes to fetch of each. The addresses are read from the
/// end, as only the array's header tells the size of what precedes them.
fn in_array_block(block: &[u8], len: u64) -> Option<(Vec<u64>, u64)> {
    let addresses = block.get(ARRAY_HEADER..block.len().checked_sub(CHECKSUM)?)?.rchunks_exact(8).map(number);
    let mut children: Vec<u64> =
        addresses.filter(|&address| address != u64::MAX).take_while(|&address| address < len).collect();
    children.reverse();
    Some((children, ARRAY_BLOCK))
}
