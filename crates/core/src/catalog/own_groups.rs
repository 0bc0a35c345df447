//! The groups of a written file whose links were all made since it was opened, as by `cp -r`.
//!
//! Two things are known of such a group without a worker: a name that was never linked is absent, and no damage
//! can make a new link fail.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::num::NonZeroUsize;

use lru::LruCache;

use h5fs_base::model::Address;

/// How many groups are tracked. Few are needed, as a copy fills one group at a time and returns to those above it.
const KEPT: NonZeroUsize = NonZeroUsize::new(64).unwrap();
/// The most names in all groups together. Past this, all groups are forgotten.
const MAX_NAMES: usize = 1 << 20;

pub(super) struct OwnGroups {
    /// The hashes of the names that each has had. `None` for a group that is known to have older links.
    groups: LruCache<Address, Option<HashSet<u64>>>,
    /// How many names have been added since all were last forgotten.
    added: usize,
    hasher: RandomState,
}

impl Default for OwnGroups {
    fn default() -> Self {
        Self { groups: LruCache::new(KEPT), added: 0, hasher: RandomState::new() }
    }
}

impl OwnGroups {
    /// Whether all the group's links were made since the file was opened. `None` if that is not known.
    pub fn is_own(&mut self, group: Address) -> Option<bool> {
        self.groups.get(&group).map(Option::is_some)
    }

    pub fn lacks(&self, group: Address, name: &[u8]) -> bool {
        matches!(self.groups.peek(&group), Some(Some(names)) if !names.contains(&self.hasher.hash_one(name)))
    }

    /// Starts to track a group. One that `is_own` has no names yet.
    pub fn note(&mut self, group: Address, is_own: bool) {
        self.groups.put(group, is_own.then(HashSet::new));
    }

    /// Call this before a link is made.
    pub fn add(&mut self, group: Address, name: &[u8]) {
        if let Some(Some(names)) = self.groups.get_mut(&group) {
            self.added += usize::from(names.insert(self.hasher.hash_one(name)));
        }
        if self.added > MAX_NAMES {
            self.clear();
        }
    }

    pub fn clear(&mut self) {
        self.groups.clear();
        self.added = 0;
    }
}
