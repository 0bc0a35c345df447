//! A group's links, packed so that a million take some 40 MB. They answer lookups without a worker.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::OnceLock;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::model::{Address, Link, LinkTarget};

const SHORTEST_RUN: usize = 32;
const LONGEST_RUN: usize = 512;

#[derive(Default, Serialize, Deserialize)]
pub struct Listing {
    #[serde(with = "serde_bytes")]
    names: Vec<u8>,
    /// Where each name ends, and the address of a hard link's object.
    entries: Vec<(usize, Address)>,
    /// The links that are not hard, by position.
    others: HashMap<usize, LinkTarget>,
    /// Positions, sorted by name.
    #[serde(skip)]
    by_name: OnceLock<Vec<u32>>,
    #[serde(skip)]
    pub header_walk: Walk,
    #[serde(skip)]
    pub description_walk: Walk,
}

impl Listing {
    pub fn push(&mut self, name: &[u8], target: LinkTarget) {
        self.names.extend_from_slice(name);
        let address = match target {
            LinkTarget::Hard(address) => address,
            other => {
                self.others.insert(self.entries.len(), other);
                Address(0)
            }
        };
        self.entries.push((self.names.len(), address));
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// About the bytes of memory that it takes.
    pub fn weight(&self) -> usize {
        self.names.len() + self.len() * 20 + self.others.len() * 160
    }

    pub fn name(&self, position: usize) -> &[u8] {
        let start = position.checked_sub(1).map_or(0, |before| self.entries[before].0);
        self.names.get(start..self.entries[position].0).unwrap_or_default()
    }

    pub fn target(&self, position: usize) -> LinkTarget {
        self.others.get(&position).cloned().unwrap_or(LinkTarget::Hard(self.entries[position].1))
    }

    /// `None` unless the link is hard.
    pub fn address(&self, position: usize) -> Option<Address> {
        (!self.others.contains_key(&position)).then(|| self.entries[position].1)
    }

    pub fn links(&self) -> Vec<Link> {
        (0..self.len()).map(|at| Link { name: self.name(at).to_vec(), target: self.target(at) }).collect()
    }

    pub fn position(&self, name: &[u8]) -> Option<usize> {
        let by_name = self.by_name.get_or_init(|| {
            let mut positions: Vec<u32> = (0..self.len() as u32).collect();
            positions.sort_unstable_by_key(|&at| self.name(at as usize));
            positions
        });
        let found = by_name.binary_search_by_key(&name, |&at| self.name(at as usize));
        found.ok().map(|index| by_name[index] as usize)
    }
}

/// Notices that something is wanted of one entry after another, so that it pays to ask for several at once.
#[derive(Default)]
pub struct Walk(Mutex<Range<usize>>);

impl Walk {
    /// The positions to ask about, now that `position` of `len` is wanted. `None` for that one alone.
    pub fn run_from(&self, position: usize, len: usize) -> Option<Range<usize>> {
        let mut last = self.0.lock();
        // A walk passes over links that are not hard, and over objects that are known.
        let follows = position == 0 || (last.end..last.end + 4).contains(&position);
        let count = if follows { (last.len() * 4).clamp(SHORTEST_RUN, LONGEST_RUN) } else { 1 };
        *last = position..len.min(position + count);
        follows.then(|| last.clone())
    }

    /// Notes where the last run really ended.
    pub fn reached(&self, end: usize) {
        self.0.lock().end = end;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_are_found_by_name_in_any_order() {
        let links = [
            Link { name: b"z".into(), target: LinkTarget::Hard(Address(7)) },
            Link { name: b"soft".into(), target: LinkTarget::Soft(b"/z".into()) },
            Link { name: b"a".into(), target: LinkTarget::Hard(Address(9)) },
        ];
        let mut listing = Listing::default();
        links.iter().for_each(|link| listing.push(&link.name, link.target.clone()));
        assert_eq!(listing.links(), links);
        assert_eq!(
            [&b"a"[..], b"soft", b"z", b"zs"].map(|name| listing.position(name)),
            [Some(2), Some(1), Some(0), None]
        );
        assert_eq!([0, 1].map(|at| listing.address(at)), [Some(Address(7)), None]);
    }

    #[test]
    fn runs_grow_for_a_walk_and_not_for_jumps() {
        let walk = Walk::default();
        assert_eq!(
            [0, 32, 160, 900, 5].map(|at| walk.run_from(at, 1000)),
            [Some(0..32), Some(32..160), Some(160..672), None, None]
        );
    }
}
