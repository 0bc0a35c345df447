//! A group's links, with what has been learnt of their objects.

use std::ops::Deref;

use super::sweep::{ROOM_FOR_EACH, Sweep};
use h5fs_store::protocol::PackedLinks;

pub struct Listing {
    links: PackedLinks,
    pub headers: Sweep,
    pub descriptions: Sweep,
}

impl Listing {
    pub fn new(links: PackedLinks) -> Self {
        Self { links, headers: Sweep::default(), descriptions: Sweep::default() }
    }

    /// About the bytes of memory that it takes, with what its sweeps will learn.
    pub fn weight(&self) -> usize {
        self.links.weight() + self.len() * ROOM_FOR_EACH
    }
}

impl Deref for Listing {
    type Target = PackedLinks;

    fn deref(&self) -> &PackedLinks {
        &self.links
    }
}
